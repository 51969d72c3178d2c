"""The operations of a transaction. Each is encoded as it is added, whole or not at all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

from ._values import Key, Value, write_key, write_row, write_value
from .v1 import operation_pb2 as pb

_OPERATORS = {
    "=": pb.COMPARE_OPERATOR_EQUAL,
    "<>": pb.COMPARE_OPERATOR_NOT_EQUAL,
    "<": pb.COMPARE_OPERATOR_LESS,
    "<=": pb.COMPARE_OPERATOR_LESS_OR_EQUAL,
    ">": pb.COMPARE_OPERATOR_GREATER,
    ">=": pb.COMPARE_OPERATOR_GREATER_OR_EQUAL,
}


class Transaction:
    """Operations for `Client.write`, which take effect in order, all or none.

    Each method adds one and gives the transaction back. A key is a value or, for several columns,
    a tuple. It is of the primary key, or of the unique index that `index` names.
    """

    def __init__(self) -> None:
        self._operations: list[pb.Operation] = []

    def insert(self, table: str, rows: Iterable[Mapping[str, Value]]) -> Transaction:
        """Adds rows, which all give the same columns. The other columns get their defaults."""
        operation = pb.Operation(insert=pb.Insert(table=table))
        _write_rows(rows, operation.insert)
        return self._add(operation)

    def upsert(
        self, table: str, rows: Iterable[Mapping[str, Value]], *, index: str = ""
    ) -> Transaction:
        """Sets the given columns of each row whose key exists, and adds the other rows."""
        operation = pb.Operation(upsert=pb.Upsert(table=table, index=index))
        _write_rows(rows, operation.upsert)
        return self._add(operation)

    def update(
        self, table: str, key: Key, values: Mapping[str, Value], *, index: str = ""
    ) -> Transaction:
        """Sets columns of the row with this key, if there is one."""
        operation = pb.Operation(update=pb.Update(table=table, index=index, columns=list(values)))
        row = operation.update.rows.add()
        write_key(key, row.key)
        write_row(values.values(), row.values)
        return self._add(operation)

    def delete(self, table: str, key: Key, *, index: str = "") -> Transaction:
        """Removes the row with this key, if there is one."""
        operation = pb.Operation(delete=pb.Delete(table=table, index=index))
        write_key(key, operation.delete.keys.add())
        return self._add(operation)

    def check(
        self,
        table: str,
        key: Key,
        *,
        exists: bool | None = None,
        lsn: str | None = None,
        compare: tuple[str, Literal["=", "<>", "<", "<=", ">", ">="], Value] | None = None,
        index: str = "",
    ) -> Transaction:
        """Fails the transaction with `ConstraintError` unless a row meets one condition.

        Args:
            table: The table.
            key: The row's key.
            exists: Whether the row exists.
            lsn: The row is as it was when it had this `StoredRow.lsn`.
            compare: A column, an operator and a value, such as `("amount", ">=", 1)`.
            index: The unique index that the key is of.
        """
        if sum(given is not None for given in (exists, lsn, compare)) != 1:
            raise ValueError("a check has one condition; give one of exists, lsn and compare")
        check = pb.Check(table=table, index=index, lsn=lsn)
        write_key(key, check.key)
        if exists is not None:
            check.exists = exists
        if compare is not None:
            check.compare.column, operator, value = compare
            if operator not in _OPERATORS:
                raise ValueError(f"{operator!r} is no operator; use one of {' '.join(_OPERATORS)}")
            check.compare.operator = _OPERATORS[operator]
            write_value(value, check.compare.value)
        return self._add(pb.Operation(check=check))

    def _add(self, operation: pb.Operation) -> Transaction:
        self._operations.append(operation)
        return self


def operations(transaction: Transaction) -> list[pb.Operation]:
    if not isinstance(transaction, Transaction):
        kind = type(transaction).__name__
        raise TypeError(f"a {kind} is no transaction; give one, as Transaction().insert(...)")
    return transaction._operations  # noqa: SLF001


def _write_rows(rows: Iterable[Mapping[str, Value]], into: pb.Insert | pb.Upsert) -> None:
    columns: dict[str, None] = {}
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(
                f"row {number} is of type {type(row).__name__}; give a list of dicts, as "
                "[{'id': 1}]"
            )
        if number == 0:
            columns = dict.fromkeys(row)
            into.columns.extend(columns)
        elif row.keys() != columns.keys():
            raise ValueError(
                f"row {number} has the columns {list(row)}, and row 0 has {list(columns)}; give "
                "rows with other columns in an operation of their own"
            )
        write_row([row[name] for name in columns], into.rows.add())
