"""A cursor over changes, for a plain read and a consumer alike.

Each page is a call of its own from the position before it, so it fails over by itself, and
following is a long poll. The cursor passes a page only once the caller has had all of it, so after
an exception nothing is skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.duration_pb2 import Duration

from ._errors import NotFoundError, need_pyarrow
from ._page import Change, Page, read_page
from ._settings import File
from ._transport import LONG, PAGE, Transport
from ._values import names
from .v1 import change_pb2 as pb

if TYPE_CHECKING:
    import pyarrow as pa

_WAIT = Duration(seconds=5)


@dataclass(frozen=True)
class Source:
    """Where pages come from. `fetch` takes a position, which is empty at first, and a wait."""

    transport: Transport
    database: str
    instances: Sequence[str]
    filters: Sequence[pb.ChangeFilter]
    fetch: Callable[[str, Duration | None], pb.Page]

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
        # A filter that names the instance hides one that names none.
        chosen = max(self.filters, key=lambda f: bool(f.instance), default=pb.ChangeFilter())
        if chosen.columns:
            wanted = {column.lower() for column in (*chosen.columns, *schema.key)}
            return pb.ChangeSchema(columns=[c for c in schema.columns if c.name.lower() in wanted])
        return schema


def patience(*, net: bool) -> float:
    """The seconds that a page may take. The first of a net range sorts all of the range."""
    return LONG if net else PAGE


class Changes:
    """Changes in commit order, from `Client.changes` or `Consumer.changes`.

    Iterate over it, or call one of its methods. Each goes on from `position`, so a second reading
    gives what came since the first.
    """

    def __init__(self, source: Source, *, follow: bool) -> None:
        self._source, self._follow, self._position = source, follow, ""
        # Read at once, so that the start is fixed and a bad range fails here.
        self._first: pb.Page | None = source.fetch("", None)

    @property
    def position(self) -> str:
        """The position of the last page that was read to its end, to store or to commit."""
        if not self._position:
            raise RuntimeError("no page was read to its end; read on, or use Page.position")
        return self._position

    def __iter__(self) -> Iterator[Change]:
        for page in self.pages():
            yield from page.changes

    def pages(self) -> Iterator[Page]:
        """Gives pages of about 1 MiB. While it follows, an empty one comes every 5 seconds."""
        for page in self._wire_pages():
            yield read_page(page)
            self._pass(page.position)

    def to_arrow(self, *, as_text: str | Iterable[str] = ()) -> pa.Table:
        """Reads the rest of one instance's changes into an Arrow table, with a row for each.

        Args:
            as_text: Columns to give as exact text, as one with nanoseconds or `infinity` needs.
        """
        need_pyarrow()
        from . import _change_table  # noqa: PLC0415

        with _change_table.reader(self._to_end(), self._source, names(as_text), None) as reader:
            table = reader.read_all()
        self._pass(table.schema.metadata[b"sillage.position"].decode())
        return table

    def to_parquet(self, path: File, *, as_text: str | Iterable[str] = ()) -> int:
        """As `to_arrow`, but into a file and in bounded memory. Gives the number of rows."""
        need_pyarrow()
        from . import _arrow, _change_table  # noqa: PLC0415

        folder = Path(path).parent
        with _change_table.reader(self._to_end(), self._source, names(as_text), folder) as reader:
            rows = _arrow.write_parquet(reader, Path(path))
            self._pass(reader.schema.metadata[b"sillage.position"].decode())
        return rows

    def _to_end(self) -> Iterator[pb.Page]:
        if self._follow:
            raise ValueError("a read that follows never ends, so it makes no table; drop follow")
        if len(self._source.instances) != 1:
            raise ValueError("a table holds the changes of one instance; read each by itself")
        return self._wire_pages()

    def _wire_pages(self) -> Iterator[pb.Page]:
        wait = _WAIT if self._follow else None
        page = self._first or self._source.fetch(self._position, wait)
        yield page
        while page.more or self._follow:
            page = self._source.fetch(page.position, wait)
            yield page

    def _pass(self, position: str) -> None:
        self._first, self._position = None, position
