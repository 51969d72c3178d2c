"""A range of one instance's changes as Arrow, with a row for each change.

A table has one schema and a range can have several, so the pages are put aside until all are
known. Columns are then matched by id. Each has its last name, its fill before it was added, and
NULL after it was dropped. One whose Arrow type differs within the range is text.

A net range has one schema, its last, and no row for one that was merely filled or renamed. So it
is right for a copy only together with the alteration from that copy's layout.
"""

from __future__ import annotations

import io
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import pyarrow as pa

from . import _arrow
from ._changes import Source
from ._errors import InvalidError
from ._gaps import facts, gaps_of
from ._layout import Alteration, Layout, alteration, check_key, lacks, write_layout
from ._page import is_mirrored, read_op
from ._values import Column, read_column, with_text
from .v1 import change_pb2 as pb
from .v1.value_pb2 import Value

# No column of a table can start with "__$".
_HEAD = [
    ("__$lsn", pa.string()),
    ("__$seqval", pa.int64()),
    ("__$time", pa.timestamp("us", "UTC")),
    ("__$op", pa.string()),
    ("__$user", pa.string()),
    ("__$context", pa.string()),
]
_ORIGIN = [
    ("__$source_time", pa.timestamp("us", "UTC")),
    ("__$source_position", pa.string()),
    ("__$source_transaction", pa.string()),
    ("__$source_resync", pa.bool_()),
]
_EVENTS = {pb.CHANGE_KIND_SCHEMA, pb.CHANGE_KIND_GAP}
_LENGTH_BYTES = 4


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a caller asks of a range.

    Attributes:
        as_text: The columns to give as text.
        copy: The layout of the copy that the range is for, if any.
        must_be_unaltered: Whether it is for a copy whose layout is not known.
        with_origin: Whether rows have the columns of their origin.
    """

    as_text: list[str]
    copy: Layout | None
    must_be_unaltered: bool
    with_origin: bool


@dataclass(frozen=True)
class Range:
    rows: pa.RecordBatchReader
    position: str
    layout: Layout
    alteration: Alteration | None


@contextmanager
def read(
    pages: Iterable[pb.Page], source: Source, request: Request, folder: Path | None
) -> Iterator[Range]:
    """Puts the pages aside in `folder`, or with None in memory, and then converts them."""
    with io.BytesIO() if folder is None else tempfile.TemporaryFile(dir=folder) as spool:
        seen: dict[int, pb.ChangeSchema] = {}
        gaps: list[dict[str, str]] = []
        for page in pages:
            gaps.extend(map(facts, gaps_of(page)))
            # Copies, as a part of a message keeps all of it in memory.
            copies = {schema.id: deepcopy(schema) for schema in page.schemas}
            for change in page.changes:
                seen.setdefault(change.schema_id, copies[change.schema_id])
                if request.must_be_unaltered and change.kind == pb.CHANGE_KIND_SCHEMA:
                    raise _altered(change)
            data = page.SerializeToString()
            spool.write(len(data).to_bytes(_LENGTH_BYTES, "big") + data)
            lsn, position = page.through_lsn, page.position

        copy, schemas = request.copy, list(seen.values())
        if copy and not schemas:
            # The instance's present schema may be later than the range.
            layout, fills = write_layout(with_text(copy.columns, request.as_text), copy.key), {}
        else:
            schemas = schemas or [source.schema()]
            layout = write_layout(with_text(_merge(schemas), request.as_text), schemas[-1].key)
            fills = dict(schemas[-1].fills)
            if copy and is_mirrored(schemas[-1]):
                check_key(copy, layout)
        altered = _alteration(copy, layout, fills, source) if copy else None
        metadata = {"sillage.lsn": lsn, "sillage.position": position, "sillage.layout": layout}
        if gaps:
            metadata["sillage.gaps"] = json.dumps(gaps)
        head = _HEAD + _ORIGIN if request.with_origin else _HEAD
        fields = [_arrow.field(c, fills.get(c.id)) for c in layout.columns]
        schema = pa.schema([*head, *fields], metadata)
        batches = (
            pa.record_batch(_arrays(page, schemas, layout, request), schema=schema)
            for page in _replay(spool)
            if page.changes
        )
        yield Range(pa.RecordBatchReader.from_batches(schema, batches), position, layout, altered)


def _altered(event: pb.Change) -> InvalidError:
    return InvalidError(
        f"the table was altered in this net range, at {event.lsn}, so its rows alone would leave "
        "a copy wrong; pass the copy's layout, and apply Changes.alteration as in docs/python.md, "
        'or pass layout="" if you keep no copy',
        "INVALID_REQUEST",
        {"lsn": event.lsn},
    )


def _alteration(
    copy: Layout, layout: Layout, fills: Mapping[int, Value], source: Source
) -> Alteration | None:
    known = {column.id for column in copy.columns}
    added = [column for column in layout.columns if column.id not in known]
    # A list of columns goes by names, so a rename can bring in one that is not new.
    if added and source.filter().columns:
        raise lacks(added[0].name)
    values = {c.name: _arrow.read_fill(c, fills[c.id]) for c in added if c.id in fills}
    return alteration(copy, layout, values)


def _replay(spool: IO[bytes]) -> Iterator[pb.Page]:
    spool.seek(0)
    while length := spool.read(_LENGTH_BYTES):
        yield pb.Page.FromString(spool.read(int.from_bytes(length, "big")))


def _merge(schemas: list[pb.ChangeSchema]) -> list[Column]:
    merged: dict[int, Column] = {}
    for schema in schemas:
        for column in map(read_column, schema.columns):
            is_same = _arrow.arrow_type(merged.get(column.id, column)) == _arrow.arrow_type(column)
            merged[column.id] = column if is_same else replace(column, type="text")
    # Of the columns that end with one name, the one that lasted longest keeps it.
    owners = {merged[c.id].name.lower(): c.id for schema in schemas for c in schema.columns}
    return [
        c if owners[c.name.lower()] == c.id else replace(c, name=f"__$dropped_{c.id}_{c.name}")
        for c in merged.values()
    ]


def _origin_arrays(changes: list[pb.Change]) -> list[pa.Array]:
    origins = (c.origin if c.HasField("origin") else None for c in changes)
    rows = [
        (o.time.ToMicroseconds(), o.position, o.transaction or None, o.resync) if o else None
        for o in origins
    ]
    return [pa.array([row and row[n] for row in rows], of) for n, (_, of) in enumerate(_ORIGIN)]


def _arrays(
    page: pb.Page, schemas: list[pb.ChangeSchema], layout: Layout, request: Request
) -> list[pa.Array]:
    changes = [change for change in page.changes if change.kind not in _EVENTS]
    head = [
        (c.lsn, c.seqval, c.time.ToMicroseconds(), read_op(c), c.user, c.context) for c in changes
    ]
    arrays = [pa.array([row[place] for row in head], of) for place, (_, of) in enumerate(_HEAD)]
    if request.with_origin:
        arrays += _origin_arrays(changes)
    images = [(c.schema_id, (c.after if c.HasField("after") else c.before).values) for c in changes]
    for column in layout.columns:
        places = {s.id: n for s in schemas for n, c in enumerate(s.columns) if c.id == column.id}
        first = next(n for n, schema in enumerate(schemas) if schema.id in places)
        null = Value()
        fills = {s.id: schemas[first].fills.get(column.id, null) for s in schemas[:first]}
        cells = (image[places[of]] if of in places else fills.get(of, null) for of, image in images)
        if request.copy and column.name not in layout.key:
            # A copy needs only a deleted row's key, and the rest can be of a former type.
            kept = zip(cells, changes, strict=True)
            cells = (cell if change.HasField("after") else null for cell, change in kept)
        arrays.append(_arrow.array(column, cells))
    return arrays
