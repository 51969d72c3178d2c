"""Pages and changes as Python values. A page brings the schemas that its changes need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

from ._errors import Error
from ._gaps import Gap, read_gap
from ._layout import Alteration, Layout, alteration, check_key, read_layout, write_layout
from ._values import Column, read_column, read_row, read_time, read_value
from .v1 import change_pb2 as pb

Op: TypeAlias = Literal["insert", "update", "delete", "schema", "gap"]

_OPS: dict[int, Op] = {
    pb.CHANGE_KIND_INSERT: "insert",
    pb.CHANGE_KIND_UPDATE: "update",
    pb.CHANGE_KIND_DELETE: "delete",
    pb.CHANGE_KIND_SCHEMA: "schema",
    pb.CHANGE_KIND_GAP: "gap",
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Schema:
    """The shape of a capture instance at the time of a change.

    Attributes:
        instance: The instance's name.
        table_schema: The schema of its table, such as "dbo".
        table_name: The name of its table.
        columns: The captured columns.
        key: The names of the key's columns. Empty if it has no key.
        fills: For added columns, the value that the rows which existed got, unless that is NULL.
        keys_only: Whether rows hold only the key, and None in the other columns.
        layout: Its columns and key, to keep with a copy of the table.
    """

    instance: str
    table_schema: str
    table_name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    fills: Mapping[str, Any]
    keys_only: bool
    layout: Layout
    # Only a mirror's key can change. Any other instance's can differ from its table's for good.
    _is_mirrored: bool = field(default=False, repr=False, compare=False)

    def since(self, layout: str) -> Alteration | None:
        """What a copy with this layout must do before it takes a change of this schema.

        Raises:
            InvalidError: If the copy must be loaded again, as when a mirror has another key.
        """
        if layout == self.layout:
            return None
        old = read_layout(layout)
        if self._is_mirrored:
            check_key(old, self.layout)
        return alteration(old, self.layout, self.fills)


@dataclass(frozen=True, kw_only=True, slots=True)
class Origin:
    """The transaction of another database that a commit stands for.

    Attributes:
        position: Its place in that database's log, as that database writes it.
        time: When it committed there. For a resync, when the source wrote the differences.
        resync: Whether the commit holds the differences from a fresh copy, in no useful order,
            and not one transaction. Apply it with constraints deferred.
        transaction: Its id there. Empty for a resync.
    """

    position: str
    time: datetime
    resync: bool
    transaction: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class Change:
    """One change of a row, or of the table's definition.

    Attributes:
        lsn: The LSN of its commit.
        seqval: Its ordinal in that commit.
        time: The time of that commit.
        op: What happened. "schema" means that the table was altered, and has no rows. Nor has
            "gap", which only a read with `gaps=True` gives.
        before: The row before an update or a delete.
        after: The row after an insert or an update.
        changed: The columns that an update changed. For an insert or a delete, all.
        user: Who committed it.
        context: The context text of its transaction.
        origin: Where its commit came from, if a source made that.
        statement: For "schema", the statement that altered the table.
        schema: Its instance and columns. For "schema", the new ones.
        gap: For "gap", what was missed.
    """

    lsn: str
    seqval: int
    time: datetime
    op: Op
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    changed: tuple[str, ...]
    user: str
    context: str
    origin: Origin | None
    statement: str
    schema: Schema
    gap: Gap | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Page:
    """Some changes, and the place that they reach.

    Attributes:
        changes: In commit order. There may be none.
        position: Where to go on from. Everything up to it has been delivered.
        through_lsn: Every change with this LSN or a lower one has been delivered.
        more: Whether more changes may be ready. A page without it ends a net range.
        partial_transaction: Whether it ends inside a transaction that is too large for a page.
        capture_stopped: Whether the capture job is stopped, so that later commits are held back.
        consumer_paused: Whether it is empty because its consumer is paused.
    """

    changes: list[Change]
    position: str
    through_lsn: str
    more: bool
    partial_transaction: bool
    capture_stopped: bool
    consumer_paused: bool


def read_op(change: pb.Change) -> Op:
    if change.kind not in _OPS:
        raise Error(f"the change at {change.lsn} is of a later kind; upgrade this package")
    return _OPS[change.kind]


def read_page(page: pb.Page, *, gaps: bool = False) -> Page:
    schemas = {schema.id: _read_schema(schema) for schema in page.schemas}
    wanted = (change for change in page.changes if gaps or change.kind != pb.CHANGE_KIND_GAP)
    return Page(
        changes=[_read_change(change, schemas[change.schema_id]) for change in wanted],
        position=page.position,
        through_lsn=page.through_lsn,
        more=page.more,
        partial_transaction=page.partial_transaction,
        capture_stopped=page.capture_stopped,
        consumer_paused=page.consumer_paused,
    )


def is_mirrored(schema: pb.ChangeSchema) -> bool:
    return any(c.source_type and not c.source_type.startswith("sql:") for c in schema.columns)


def _read_schema(schema: pb.ChangeSchema) -> Schema:
    columns = tuple(map(read_column, schema.columns))
    fills = schema.fills
    return Schema(
        instance=schema.instance,
        table_schema=schema.table_schema,
        table_name=schema.table_name,
        columns=columns,
        key=tuple(schema.key),
        fills={c.name: read_value(fills[c.id], c.type) for c in columns if c.id in fills},
        keys_only=schema.keys_only,
        layout=write_layout(columns, schema.key),
        _is_mirrored=is_mirrored(schema),
    )


def _read_origin(origin: pb.Origin) -> Origin:
    return Origin(
        position=origin.position,
        time=read_time(origin.time),
        resync=origin.resync,
        transaction=origin.transaction,
    )


def _read_change(change: pb.Change, schema: Schema) -> Change:
    op, columns = read_op(change), schema.columns
    # A net insert or delete has no mask.
    mask = -1 if op in {"insert", "delete"} else int.from_bytes(change.update_mask, "big")
    return Change(
        lsn=change.lsn,
        seqval=change.seqval,
        time=read_time(change.time),
        op=op,
        before=read_row(change.before, columns) if change.HasField("before") else None,
        after=read_row(change.after, columns) if change.HasField("after") else None,
        changed=tuple(column.name for bit, column in enumerate(columns) if mask >> bit & 1),
        user=change.user,
        context=change.context,
        origin=_read_origin(change.origin) if change.HasField("origin") else None,
        statement=change.statement,
        schema=schema,
        gap=read_gap(change, schema.instance) if op == "gap" else None,
    )
