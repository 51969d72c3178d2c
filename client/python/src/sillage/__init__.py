"""The client of Sillage, a change-stream broker. Start from `Client`.

The names here are the public API, with the stock gRPC stubs in `sillage.v1`. An LSN is a `str`
that sorts as LSNs do. A position is an opaque `str`.
"""

from ._changes import Changes
from ._client import Client
from ._consumer import Consumer
from ._errors import (
    AbortedError,
    AccessError,
    ConstraintError,
    Error,
    ExpiredError,
    FencedError,
    GapError,
    InvalidError,
    NotFoundError,
    UnavailableError,
)
from ._gaps import Gap, GapWarning
from ._layout import Alteration, Layout
from ._page import Change, Origin, Page, Schema
from ._range import End, Start
from ._snapshot import Snapshot
from ._sql import Result
from ._transaction import Transaction
from ._values import Column, Key, StoredRow, Value, Verbatim
from ._write import Commit, RequestId

__all__ = [
    "AbortedError",
    "AccessError",
    "Alteration",
    "Change",
    "Changes",
    "Client",
    "Column",
    "Commit",
    "ConstraintError",
    "Consumer",
    "End",
    "Error",
    "ExpiredError",
    "FencedError",
    "Gap",
    "GapError",
    "GapWarning",
    "InvalidError",
    "Key",
    "Layout",
    "NotFoundError",
    "Origin",
    "Page",
    "RequestId",
    "Result",
    "Schema",
    "Snapshot",
    "Start",
    "StoredRow",
    "Transaction",
    "UnavailableError",
    "Value",
    "Verbatim",
]
