"""Connections and failover.

All calls go to the current node. An attempt that finds it unavailable moves on to the next, and
the other calls with it. A dead node shows at once, and a frozen or cut-off one by unanswered
pings. The time limit of an attempt is only for a node that answers pings and not the call, so it
can be generous. A request is encoded once, and each attempt sends the same bytes.
"""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from ._errors import InvalidError, UnavailableError, from_connection, from_node
from .v1.catalog_pb2 import ListDatabasesResponse

T = TypeVar("T")
M = TypeVar("M", bound=Message)

# The seconds that an attempt may take: for a small answer, for rows, and for work that grows with
# the data.
QUICK, PAGE, LONG = 15.0, 120.0, 3600.0

_REQUEST_BYTES = 128 << 20
_OPTIONS = [
    # An update of the largest row, and the schemas of its page.
    ("grpc.max_receive_message_length", 144 << 20),
    ("grpc.keepalive_time_ms", 1000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
    # gRPC sizes its window by pings whose answers queue behind the data, and so time out on a slow
    # link. A fixed window needs none.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is the time limit of a connection attempt.
    ("grpc.min_reconnect_backoff_ms", 2000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
]
# gRPC tells of a refused certificate only in words.
_BAD_CERTIFICATE = re.compile("certificate|peer name|hostname verification", re.IGNORECASE)


def encode(request: Message) -> bytes:
    data = request.SerializeToString()
    if len(data) > _REQUEST_BYTES:
        raise InvalidError(
            f"the request has {len(data)} bytes, and the limit is 128 MiB; send it with "
            "write_stream, in smaller parts",
            "LIMIT_EXCEEDED",
            {"limit": str(_REQUEST_BYTES)},
        )
    return data


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    address: str
    channel: grpc.Channel
    metadata: tuple[tuple[str, str], ...]

    def unary(self, method: str, request: bytes, answer: type[M], seconds: float) -> M:
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        call = self.channel.unary_unary(f"/sillage.v1.{method}")
        return answer.FromString(call(request, timeout=seconds, metadata=self.metadata))


class Transport:
    """The endpoints of a client. Threads can share it."""

    def __init__(
        self,
        addresses: list[str],
        tls: grpc.ChannelCredentials | None,
        authorization: str | None,
        retry_for: float,
    ) -> None:
        def connect(address: str) -> grpc.Channel:
            # Without a scheme, gRPC would read a host named "unix" as one.
            target = f"dns:///{address}"
            if tls is None:
                return grpc.insecure_channel(target, _OPTIONS)
            return grpc.secure_channel(target, tls, _OPTIONS)

        metadata = (("authorization", authorization),) if authorization else ()
        self._nodes = [Node(address, connect(address), metadata) for address in addresses]
        self._current = self._nodes[0]
        self._retry_for = retry_for

    def close(self) -> None:
        for node in self._nodes:
            node.channel.close()

    def call(self, method: str, request: Message, answer: type[M], seconds: float = QUICK) -> M:
        """Makes a call that is safe to repeat."""
        data = encode(request)
        # A request is sent and applied at 1 MB a second or better.
        seconds += len(data) / 1e6
        return self.retry(lambda node: node.unary(method, data, answer, seconds))

    def retry(self, attempt: Callable[[Node], T]) -> T:
        """Runs `attempt` on node after node, until it works, fails for good or is out of time."""
        node, since, failures = self._current, None, 0
        answer: UnavailableError | None = None
        broken: dict[Node, str] = {}
        while True:
            try:
                return attempt(node)
            except grpc.RpcError as failure:
                sent = from_node(failure)
                error = sent or from_connection(failure, node.address)
            if not isinstance(error, UnavailableError):
                raise error
            if sent:
                answer = error
            else:
                broken[node] = str(error)
            # A lock is the same on every node.
            if error.reason != "LOCKED":
                node = self._leave(node)
            failures += 1
            since = since or time.monotonic()
            lasted = time.monotonic() - since
            refused = sum(bool(_BAD_CERTIFICATE.search(text)) for text in broken.values())
            is_late = lasted >= self._retry_for and failures >= len(self._nodes)
            if is_late or refused == len(self._nodes):
                # What a node said tells more than a broken connection does.
                raise answer or _unreachable(list(broken.values()))
            time.sleep(_pause(failures, lasted))

    @contextmanager
    def once(self, advice: str) -> Iterator[Node]:
        """For a call that cannot be repeated: gives a node that has just answered a read."""

        def probe(node: Node) -> Node:
            node.unary("CatalogService/ListDatabases", b"", ListDatabasesResponse, QUICK)
            return node

        node = self.retry(probe)
        try:
            yield node
        except grpc.RpcError as failure:
            error = from_node(failure)
            if error is None:
                error = from_connection(failure, node.address)
                error.args = (f"{error}; {advice}",)
            if error.reason == "UNAVAILABLE":
                self._leave(node)
            raise error from None

    def _leave(self, node: Node) -> Node:
        """Gives the next node, and makes it current unless another call has moved on already."""
        following = self._nodes[(self._nodes.index(node) + 1) % len(self._nodes)]
        if self._current is node:
            self._current = following
        return following


def _unreachable(causes: list[str]) -> UnavailableError:
    return UnavailableError(
        f"no Sillage node answered ({'; '.join(causes)}); check that one runs there and, if it "
        "has TLS, that tls_ca, tls_cert and tls_key fit it",
        "UNAVAILABLE",
    )


def _pause(failures: int, lasted: float) -> float:
    """Stays short for the time that an election takes, and grows to 1 s in a long outage."""
    longest = min(max(lasted / 10, 0.1), 1.0)
    return min(0.005 * (1 << min(failures, 8)), longest) * random.uniform(0.5, 1.0)
