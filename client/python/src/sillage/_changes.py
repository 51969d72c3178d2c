"""A cursor over changes, for a plain read and a consumer alike.

Each page is a call of its own from the position before it, so it fails over by itself, and
following is a long poll. The cursor passes a page only once the caller has had all of it, so after
an exception nothing is skipped.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.duration_pb2 import Duration

from ._errors import NotFoundError, need_pyarrow
from ._gaps import Gap, GapWarning, gaps_of, refusal
from ._layout import Alteration, Layout, read_layout
from ._page import Change, Page, read_page
from ._settings import File
from ._transport import LONG, PAGE, Transport
from ._values import names
from .v1 import change_pb2 as pb

if TYPE_CHECKING:
    import pyarrow as pa

    from ._change_table import Range

_WAIT = Duration(seconds=5)


@dataclass(frozen=True)
class Source:
    """Where pages come from. `fetch` takes a position, which is empty at first, and a wait.

    With `stops_at_gaps`, the node sends only the gaps that have been accepted.
    """

    transport: Transport
    database: str
    instances: Sequence[str]
    filters: Sequence[pb.ChangeFilter]
    fetch: Callable[[str, Duration | None], pb.Page]
    stops_at_gaps: bool = False

    def filter(self) -> pb.ChangeFilter:
        """That of the one instance. A filter that names it hides one that names none."""
        return max(self.filters, key=lambda f: bool(f.instance), default=pb.ChangeFilter())

    def schema(self) -> pb.ChangeSchema:
        """What a new change of the one instance would have."""
        request = pb.ListInstancesRequest(database=self.database)
        answer = self.transport.call(
            "ChangeService/ListInstances", request, pb.ListInstancesResponse
        )
        schemas = {i.schema.instance.lower(): i.schema for i in answer.instances}
        [name] = self.instances
        if (schema := schemas.get(name.lower())) is None:
            message = f"the capture instance {name!r} was dropped; enable capture again"
            raise NotFoundError(message, "UNKNOWN_INSTANCE", {"instance": name})
        if chosen := self.filter().columns:
            wanted = {column.lower() for column in (*chosen, *schema.key)}
            columns = [c for c in schema.columns if c.name.lower() in wanted]
            return pb.ChangeSchema(columns=columns, key=schema.key, fills=schema.fills)
        return schema


def patience(*, net: bool) -> float:
    """The seconds that a page may take. The first of a net range sorts all of the range."""
    return LONG if net else PAGE


class Changes:
    """Changes in commit order, from `Client.changes` or `Consumer.changes`.

    Iterate over it, or call one of its methods. Each goes on from `position`, so a second reading
    gives what came since the first.
    """

    def __init__(
        self, source: Source, *, follow: bool, net: bool, from_oldest: bool, gaps: bool
    ) -> None:
        self._source, self._follow, self._position = source, follow, ""
        self._net, self._from_oldest = net, from_oldest
        self._gives_gaps = gaps
        self._gaps: dict[Gap, None] = {}
        self._table: tuple[Layout, Alteration | None] | None = None
        # Read at once, so that the start is fixed and a bad range fails here.
        self._first: pb.Page | None = source.fetch("", None)

    @property
    def position(self) -> str:
        """The position of the last page that was read to its end, to store or to commit."""
        if not self._position:
            raise RuntimeError("no page was read to its end; read on, or use Page.position")
        return self._position

    @property
    def gaps(self) -> list[Gap]:
        """The gaps that it has come to so far."""
        return list(self._gaps)

    @property
    def layout(self) -> Layout:
        """The columns of the last `to_arrow` or `to_parquet`, to store with the copy."""
        return self._last_table()[0]

    @property
    def alteration(self) -> Alteration | None:
        """How those differ from the `layout` that it was given, if they do."""
        return self._last_table()[1]

    def __iter__(self) -> Iterator[Change]:
        for page in self.pages():
            yield from page.changes

    def pages(self) -> Iterator[Page]:
        """Gives pages of about 1 MiB. While it follows, an empty one comes every 5 seconds."""
        for page in self._wire_pages():
            yield read_page(page, gaps=self._gives_gaps)
            self._pass(page.position)

    def to_arrow(
        self,
        *,
        as_text: str | Iterable[str] = (),
        layout: str | bytes | None = None,
        origin: bool = False,
    ) -> pa.Table:
        """Reads the rest of one instance's changes into an Arrow table, with a row for each.

        Args:
            as_text: Columns to give as exact text, as one with nanoseconds or `infinity` needs.
            layout: That of the copy which a net range is for, or "" if there is none. A delete
                then has only its key, and `alteration` says what to do to the copy's other rows.
                Without it, a net range that follows on earlier data and alters the table raises
                `InvalidError`.
            origin: Add the time, position and id of each change's transaction at its source.
        """
        with self._range(names(as_text), layout, None, origin=origin) as whole:
            return whole.rows.read_all()

    def to_parquet(
        self,
        path: File,
        *,
        as_text: str | Iterable[str] = (),
        layout: str | bytes | None = None,
        origin: bool = False,
    ) -> int:
        """As `to_arrow`, but into a file and in bounded memory. Gives the number of rows."""
        with self._range(names(as_text), layout, Path(path).parent, origin=origin) as whole:
            from . import _arrow  # noqa: PLC0415

            return _arrow.write_parquet(whole.rows, Path(path))

    @contextmanager
    def _range(
        self, as_text: list[str], layout: str | bytes | None, folder: Path | None, *, origin: bool
    ) -> Iterator[Range]:
        need_pyarrow()
        from . import _change_table  # noqa: PLC0415

        if layout and not self._net:
            raise ValueError("only a net range is loaded by a layout; read with net=True")
        follows_on = bool(self._position) or not self._from_oldest
        request = _change_table.Request(
            as_text=as_text,
            copy=read_layout(layout) if layout else None,
            must_be_unaltered=self._net and follows_on and layout is None,
            with_origin=origin,
        )
        with _change_table.read(self._to_end(), self._source, request, folder) as whole:
            yield whole
        self._table = whole.layout, whole.alteration
        self._pass(whole.position)

    def _last_table(self) -> tuple[Layout, Alteration | None]:
        if self._table is None:
            raise RuntimeError("no table was made; call to_arrow first, or use Change.schema")
        return self._table

    def _to_end(self) -> Iterator[pb.Page]:
        if self._follow:
            raise ValueError("a read that follows never ends, so it makes no table; drop follow")
        if len(self._source.instances) != 1:
            raise ValueError("a table holds the changes of one instance; read each by itself")
        return self._wire_pages()

    def _wire_pages(self) -> Iterator[pb.Page]:
        wait = _WAIT if self._follow else None
        page = self._first or self._source.fetch(self._position, wait)
        yield self._screen(page)
        while page.more or self._follow:
            page = self._source.fetch(page.position, wait)
            yield self._screen(page)

    def _screen(self, page: pb.Page) -> pb.Page:
        """Tells of the page's gaps, unless the caller has asked to get them."""
        for gap in gaps_of(page):
            self._gaps[gap] = None
            if self._gives_gaps:
                continue
            if not (self._net or self._source.stops_at_gaps):
                raise refusal(gap)
            warnings.warn(f"the range has {gap}", GapWarning, stacklevel=1)
        return page

    def _pass(self, position: str) -> None:
        self._first, self._position = None, position
