"""How a copy of a table follows changes of its columns.

A copy keeps the layout that it was last loaded with. Columns are matched with it by id, never by
name, as a name can pass from one column to another. A row that no change names keeps its values,
and has its fill in each new column. A change of type updates every row whose value becomes another
on the wire, so the rest need only be read as the new type.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import time
from functools import cached_property, lru_cache
from typing import Any

from ._errors import InvalidError
from ._values import Column, Value, read_value, write_value
from .v1 import value_pb2 as pb


class Layout(str):  # noqa: SLOT000
    """The columns of a copy of a table, as text to store with it. Any `str` of one will do."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """Its columns."""
        return tuple(Column(**column) for column in json.loads(self)["columns"])

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The names of its key's columns."""
        return tuple(json.loads(self)["key"])


@dataclass(frozen=True, kw_only=True, slots=True)
class Alteration:
    """What to do to the rows that a copy has, before it takes changes with other columns.

    A column of the copy that `sources` does not name is dropped.

    Attributes:
        columns: The columns that the copy must get. One of `sources` may have a new type.
        sources: For each that the copy has, by its new name, its name in the copy.
        fills: For each that it lacks, the value for its rows, which may be None.
    """

    columns: tuple[Column, ...]
    sources: Mapping[str, str]
    fills: Mapping[str, Any]

    def apply(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Gives a row of the copy with the new columns."""
        sources, fills = self.sources, self.fills
        return {
            c.name: _as_type(row[sources[c.name]], c.type) if c.name in sources else fills[c.name]
            for c in self.columns
        }


def _as_type(value: Value, type_name: str) -> Value:
    wire = pb.Value()
    write_value(value, wire)
    if isinstance(value, time) and value.microsecond:
        wire.text_value = wire.text_value.rstrip("0")
    return read_value(wire, type_name)


def write_layout(columns: Iterable[Column], key: Iterable[str]) -> Layout:
    return _write_layout(tuple(columns), tuple(key))


@lru_cache
def _write_layout(columns: tuple[Column, ...], key: tuple[str, ...]) -> Layout:
    return Layout(json.dumps({"columns": [asdict(column) for column in columns], "key": key}))


def read_layout(text: str | bytes) -> Layout:
    try:
        layout = Layout(text.decode() if isinstance(text, bytes) else text)
        return write_layout(layout.columns, layout.key)
    except (ValueError, TypeError, KeyError):
        raise ValueError(
            f"{text!r:.60} is no layout; give the one of the snapshot or the changes that the "
            "copy was last loaded from"
        ) from None


def alteration(old: Layout, new: Layout, fills: Mapping[str, Any]) -> Alteration | None:
    if old.columns == new.columns:
        return None
    names = {column.id: column.name for column in old.columns}
    added = [column for column in new.columns if column.id not in names]
    # Ids rise, so such a column was there already, with values that the copy never got.
    if missed := [column for column in added if column.id < max(names, default=0)]:
        raise lacks(missed[0].name)
    return Alteration(
        columns=new.columns,
        sources={column.name: names[column.id] for column in new.columns if column.id in names},
        fills={column.name: fills.get(column.name) for column in added},
    )


def check_key(old: Layout, new: Layout) -> None:
    """Refuses changes whose key has other columns than the copy's, as they name other rows."""

    def ids(layout: Layout) -> set[int]:
        return {column.id for column in layout.columns if column.name in layout.key}

    if ids(old) != ids(new):
        raise InvalidError(
            f"the table's key has changed from {old.key} to {new.key}; load the copy again from a "
            "snapshot",
            "INVALID_REQUEST",
        )


def lacks(name: str) -> InvalidError:
    return InvalidError(
        f"the copy lacks the column {name!r}, and these changes do not have its values in all "
        "rows; load the copy again from a snapshot",
        "INVALID_REQUEST",
        {"column": name},
    )
