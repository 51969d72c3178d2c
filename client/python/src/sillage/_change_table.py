"""A range of one instance's changes as Arrow, with a row for each change.

A table has one schema and a range can have several, so the pages are put aside until all are
known. Columns are then matched by id. Each has its last name, its fill before it was added, and
NULL after it was dropped. One whose Arrow type differs within the range is text.
"""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import IO

import pyarrow as pa

from . import _arrow
from ._changes import Source
from ._page import read_op
from ._values import Column, read_column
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
_LENGTH_BYTES = 4


@contextmanager
def reader(
    pages: Iterable[pb.Page], source: Source, as_text: list[str], folder: Path | None
) -> Iterator[pa.RecordBatchReader]:
    """Puts the pages aside in `folder`, or with None in memory, and then converts them."""
    with io.BytesIO() if folder is None else tempfile.TemporaryFile(dir=folder) as spool:
        seen: dict[int, pb.ChangeSchema] = {}
        for page in pages:
            # Copies, as a part of a message keeps all of it in memory.
            copies = {schema.id: deepcopy(schema) for schema in page.schemas}
            for change in page.changes:
                seen.setdefault(change.schema_id, copies[change.schema_id])
            data = page.SerializeToString()
            spool.write(len(data).to_bytes(_LENGTH_BYTES, "big") + data)
            metadata = {"sillage.lsn": page.through_lsn, "sillage.position": page.position}
        schemas = list(seen.values()) or [source.schema()]
        columns = _arrow.with_text(_merge(schemas), as_text)
        schema = pa.schema([*_HEAD, *((c.name, _arrow.arrow_type(c)) for c in columns)], metadata)
        batches = (
            pa.record_batch(_arrays(page, schemas, columns), schema=schema)
            for page in _replay(spool)
        )
        yield pa.RecordBatchReader.from_batches(schema, batches)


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


def _arrays(page: pb.Page, schemas: list[pb.ChangeSchema], columns: list[Column]) -> list[pa.Array]:
    changes = [change for change in page.changes if change.kind != pb.CHANGE_KIND_SCHEMA]
    head = [
        (c.lsn, c.seqval, c.time.ToMicroseconds(), read_op(c), c.user, c.context) for c in changes
    ]
    arrays = [pa.array([row[place] for row in head], of) for place, (_, of) in enumerate(_HEAD)]
    images = [(c.schema_id, (c.after if c.HasField("after") else c.before).values) for c in changes]
    for column in columns:
        places = {s.id: n for s in schemas for n, c in enumerate(s.columns) if c.id == column.id}
        first = next(n for n, schema in enumerate(schemas) if schema.id in places)
        null = Value()
        fills = {s.id: schemas[first].fills.get(column.id, null) for s in schemas[:first]}
        cells = (image[places[of]] if of in places else fills.get(of, null) for of, image in images)
        arrays.append(_arrow.array(column, cells))
    return arrays
