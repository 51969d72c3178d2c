"""The errors of calls. The class says what to do next, and `reason` says exactly what happened.

A node's error gets its class from its gRPC code, but for a few reasons, so a reason of a later
release has a fitting class too. A status without details is not a node's: it tells of the
connection.
"""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import cast

import grpc
from google.rpc import error_details_pb2, status_pb2


class Error(Exception):
    """A call failed. Its text gives the cause and the next step.

    Attributes:
        reason: A name from error.proto without its prefix, such as "LSN_EXPIRED".
        facts: What error.proto lists for that reason, such as "min_lsn" or "sqlstate".
    """

    def __init__(
        self, message: str, reason: str = "UNSPECIFIED", facts: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.facts = dict(facts or {})


class UnavailableError(Error):
    """No node could take the call in time. A write may yet take effect."""


class AbortedError(Error):
    """The transaction wrote nothing, and can be run again from its start."""


class ConstraintError(Error):
    """A key, a constraint or a `Transaction.check` refused the transaction."""


class ExpiredError(Error):
    """The changes or the snapshot are gone. Load a new snapshot, and go on from that."""


class FencedError(Error):
    """The consumer was acquired by another process, or moved. Stop."""


class GapError(Error):
    """A source has missed changes here. Accept the gap, if you can do without them."""


class NotFoundError(Error):
    """There is no such database, table, column, instance, consumer or other object."""


class AccessError(Error):
    """The login is missing or wrong, or its user lacks a right."""


class InvalidError(Error):
    """The request, its SQL or one of its values is malformed, or past a limit."""


_BY_REASON: dict[str, type[Error]] = {
    "CHECK_FAILED": ConstraintError,
    "CONSTRAINT_VIOLATED": ConstraintError,
    "DUPLICATE_KEY": ConstraintError,
    "LSN_EXPIRED": ExpiredError,
    "POSITION_DIVERGED": ExpiredError,
    "SNAPSHOT_EXPIRED": ExpiredError,
    "CONSUMER_FENCED": FencedError,
    "GAP_NOT_ACCEPTED": GapError,
}
_BY_CODE: dict[grpc.StatusCode, type[Error]] = {
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    grpc.StatusCode.ABORTED: AbortedError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
    grpc.StatusCode.UNAUTHENTICATED: AccessError,
    grpc.StatusCode.PERMISSION_DENIED: AccessError,
    grpc.StatusCode.INVALID_ARGUMENT: InvalidError,
}
# A connection that breaks shows as any of these, by how far the call had come.
_BROKEN = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
}


def from_node(failure: grpc.RpcError) -> Error | None:
    """The error that a node sent, if one did."""
    for name, value in cast("Iterable[tuple[str, bytes]]", failure.trailing_metadata() or ()):
        if name != "grpc-status-details-bin":
            continue
        for detail in status_pb2.Status.FromString(value).details:
            info = error_details_pb2.ErrorInfo()
            if detail.Unpack(info) and info.domain == "sillage":
                kind = _BY_REASON.get(info.reason) or _BY_CODE.get(failure.code(), Error)
                return kind(failure.details() or "", info.reason, info.metadata)
    return None


def from_connection(failure: grpc.RpcError, address: str) -> Error:
    """The error for a status that no node wrote."""
    message = f"{address}: {failure.details() or failure.code().name}"
    if failure.code() in _BROKEN:
        return UnavailableError(message, "UNAVAILABLE")
    return Error(f"{message}; check that this is the API port of a Sillage node")


def need_pyarrow() -> None:
    if find_spec("pyarrow") is None:
        raise ModuleNotFoundError(
            "Arrow and Parquet need pyarrow; install it, or this package with its extra, [arrow]"
        )
