"""The client: every call of the package starts here, and turns its arguments into a request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from google.protobuf.duration_pb2 import Duration

from . import _settings, _sql, _write
from ._changes import Changes, Source, patience
from ._consumer import Consumer
from ._range import End, Start, write_end, write_filters, write_mode, write_start, write_time
from ._settings import File
from ._snapshot import Snapshot
from ._sql import Result
from ._transaction import Transaction, operations
from ._transport import PAGE, Transport
from ._values import Key, StoredRow, Value, names, read_column, read_stored, write_key
from ._write import Commit, RequestId, read_commit, write_id
from .v1 import change_pb2, consumer_pb2, sql_pb2, table_pb2

if TYPE_CHECKING:
    from typing_extensions import Self


class Client:
    """A client of one database of a cluster. Threads can share it; a forked process cannot.

    It connects at its first call, stays with a node while that works, and then takes the next.

    Args:
        endpoints: Each as host:port, in a list or with commas. Else SILLAGE_ENDPOINTS, or
            127.0.0.1:7400. With `https://` before one, all use TLS.
        database: The database that calls are about.
        user: Else SILLAGE_USER, or admin.
        password: Else SILLAGE_PASSWORD.
        token: Instead of a user and a password. Else SILLAGE_TOKEN.
        tls_ca: A PEM file of the CAs to trust, which turns TLS on. Else SILLAGE_TLS_CA.
        tls_cert: A PEM file of the client's certificate. Else SILLAGE_TLS_CERT.
        tls_key: A PEM file of that certificate's key. Else SILLAGE_TLS_KEY.
        retry_for: For how many seconds after its first failure a call is tried again.
    """

    def __init__(
        self,
        endpoints: str | Iterable[str] | None = None,
        *,
        database: str = "main",
        user: str | None = None,
        password: str | None = None,
        token: str | None = None,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        retry_for: float = 30.0,
    ) -> None:
        addresses, https = _settings.addresses(endpoints)
        tls = _settings.credentials(tls_ca, tls_cert, tls_key, https=https)
        login = _settings.authorization(user, password, token)
        self._transport = Transport(addresses, tls, login, retry_for)
        self._database = database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections, as leaving a `with` block does."""
        self._transport.close()

    def write(
        self, transaction: Transaction, *, context: str = "", request_id: RequestId | None = None
    ) -> Commit:
        """Runs a transaction of up to 128 MiB. It takes effect once, whatever fails meanwhile.

        Args:
            transaction: What to do.
            context: Text that each change carries, such as a ticket number.
            request_id: To send it again yourself, after `UnavailableError` or a crash.
        """
        request = table_pb2.WriteRequest(
            database=self._database,
            operations=operations(transaction),
            request_id=write_id(request_id),
            context=context,
        )
        answer = self._transport.call("TableService/Write", request, table_pb2.WriteResponse)
        return read_commit(answer.commit)

    def write_stream(
        self,
        parts: Iterable[Transaction],
        *,
        context: str = "",
        request_id: RequestId | None = None,
    ) -> Commit:
        """Runs parts of about 1 MiB as one transaction of any size, which locks its tables.

        An exception from `parts`, or 30 seconds without one, aborts it. Parts are not kept, so
        after `AbortedError` or `UnavailableError`, send all again with the same `request_id`.
        """
        first = table_pb2.WriteStreamRequest(
            database=self._database, request_id=write_id(request_id), context=context
        )
        return _write.stream(self._transport, first, parts)

    def get(self, table: str, key: Key, *, index: str = "") -> StoredRow | None:
        """Reads the row with a key of the primary key, or of the unique index `index`."""
        request = table_pb2.GetRequest(database=self._database, table=table, index=index)
        write_key(key, request.key)
        answer = self._transport.call("TableService/Get", request, table_pb2.GetResponse, PAGE)
        if not answer.HasField("row"):
            return None
        return read_stored(answer.row.row, answer.row.lsn, list(map(read_column, answer.columns)))

    def scan(self, table: str, *, from_key: Key = None, to_key: Key = None) -> Iterator[StoredRow]:
        """Gives rows in key order, between two keys or their leading columns, inclusive.

        Each page sees the latest commit. For a table as of one commit, use `snapshot`.
        """
        request = table_pb2.ScanRequest(database=self._database, table=table)
        if from_key is not None:
            write_key(from_key, request.from_key)
        if to_key is not None:
            write_key(to_key, request.to_key)
        while True:
            page = self._transport.call("TableService/Scan", request, table_pb2.ScanResponse, PAGE)
            columns = list(map(read_column, page.columns))
            yield from (read_stored(stored.row, stored.lsn, columns) for stored in page.rows)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def sql(
        self,
        text: str,
        parameters: Sequence[Value] | Mapping[str, Value] = (),
        *,
        context: str = "",
        request_id: RequestId | None = None,
    ) -> list[Result]:
        """Runs SQL, and gives a result for each statement. The first that fails ends it.

        Args:
            text: One statement, or many.
            parameters: A list for `$1`, `$2` and so on, or a dict for `@name`.
            context: As in `write`.
            request_id: Makes all of the text one transaction that takes effect once, and is
                retried. If an earlier try has committed, the only result is that commit.
        """
        request = sql_pb2.ExecuteRequest(
            database=self._database,
            sql=text,
            request_id=None if request_id is None else write_id(request_id),
            context=context,
        )
        _sql.bind(parameters, request)
        return _sql.execute(self._transport, request)

    def snapshot(
        self, tables: str | Iterable[str], *, at: str | datetime | None = None
    ) -> Snapshot:
        """Holds tables as of one commit, until they are released or left unread for an hour.

        Args:
            tables: Their names.
            at: An LSN or a time, to have captured tables as they were then.
        """
        tables = names(tables)
        request = table_pb2.CreateSnapshotRequest(
            database=self._database, tables=tables, request_id=write_id()
        )
        if isinstance(at, datetime):
            request.time.CopyFrom(write_time(at))
        elif at is not None:
            request.lsn = at
        answer = self._transport.call(
            "TableService/CreateSnapshot", request, table_pb2.CreateSnapshotResponse
        )
        return Snapshot(self._transport, tables, answer.snapshot)

    def changes(
        self,
        instances: str | Iterable[str],
        *,
        start: Start | None = None,
        to: str | datetime | End | None = None,
        net: bool = False,
        follow: bool = False,
        where: str = "",
        columns: str | Iterable[str] = (),
        gaps: bool = False,
    ) -> Changes:
        """Reads the changes of capture instances.

        Args:
            instances: Their names, such as "dbo_orders".
            start: Where to start. Else at the oldest change.
            to: The last LSN or time, or an `End`. Else the read ends when it has caught up.
            net: Give one change for each key: its net effect over the range.
            follow: Wait for new changes, for ever.
            where: A SQL condition. A row that moves in or out comes as an insert or a delete.
            columns: The columns to give, beside the key's. Else all.
            gaps: Give each gap as a change whose `op` is "gap". Else a gap raises `GapError`, or in
                a net range warns with `GapWarning`.
        """
        transport, database, instances = self._transport, self._database, names(instances)
        first, end = write_start(start), write_end(to, follow=follow)
        filters = write_filters(where, columns)

        def fetch(position: str, wait: Duration | None) -> change_pb2.Page:
            request = change_pb2.ReadChangesRequest(
                database=database,
                instances=instances,
                to=end,
                mode=write_mode(net=net),
                wait=wait,
                filters=filters,
            )
            # The field's name is a keyword.
            origin: change_pb2.Start = getattr(request, "from")
            origin.CopyFrom(change_pb2.Start(position=position) if position else first)
            answer, seconds = change_pb2.ReadChangesResponse, patience(net=net)
            return transport.call("ChangeService/ReadChanges", request, answer, seconds).page

        source = Source(transport, database, instances, filters, fetch)
        from_oldest = first.HasField("oldest")
        return Changes(source, follow=follow, net=net, from_oldest=from_oldest, gaps=gaps)

    def create_consumer(
        self,
        name: str,
        instances: str | Iterable[str],
        *,
        start: Start | None = None,
        where: str = "",
        columns: str | Iterable[str] = (),
        if_not_exists: bool = False,
        accept_gaps: bool = False,
        shards: int = 0,
        holder_timeout: float = 30,
    ) -> None:
        """Creates a named consumer, with arguments as in `changes`.

        With `if_not_exists`, one of this name and these instances is left where it is. With
        `accept_gaps`, it never stops at a gap. With `shards`, it is split by key into that
        many, which all who acquire it share. One of those loses its shards after `holder_timeout`
        seconds without a read or a commit.
        """
        request = consumer_pb2.CreateConsumerRequest(
            database=self._database,
            name=name,
            instances=names(instances),
            start=write_start(start),
            if_not_exists=if_not_exists,
            accept_gaps=accept_gaps,
            shards=shards,
            holder_timeout=timedelta(seconds=holder_timeout),
            request_id=write_id(),
            filters=write_filters(where, columns),
        )
        answer = consumer_pb2.CreateConsumerResponse
        self._transport.call("ConsumerService/CreateConsumer", request, answer)

    def acquire_consumer(self, name: str) -> Consumer:
        """Takes a consumer over. From then on, its earlier holder gets `FencedError`.

        A consumer with shards keeps its other holders, and this one gets a share.
        """
        request = consumer_pb2.AcquireConsumerRequest(
            database=self._database, name=name, request_id=write_id()
        )
        answer = consumer_pb2.AcquireConsumerResponse
        held = self._transport.call("ConsumerService/AcquireConsumer", request, answer)
        return Consumer(self._transport, self._database, held)

    def seek_consumer(self, name: str, start: Start) -> None:
        """Moves a consumer anywhere. Its holder must acquire it again."""
        request = consumer_pb2.SeekConsumerRequest(
            database=self._database, name=name, to=write_start(start), request_id=write_id()
        )
        answer = consumer_pb2.SeekConsumerResponse
        self._transport.call("ConsumerService/SeekConsumer", request, answer)

    def accept_gap(self, name: str) -> str:
        """Lets a consumer read past the gap that it waits at, and gives that gap's LSN."""
        request = consumer_pb2.AcceptGapRequest(
            database=self._database, name=name, request_id=write_id()
        )
        answer = consumer_pb2.AcceptGapResponse
        return self._transport.call("ConsumerService/AcceptGap", request, answer).lsn

    def drop_consumer(self, name: str, *, if_exists: bool = False) -> None:
        """Drops a consumer, which then holds no changes back from cleanup."""
        request = consumer_pb2.DropConsumerRequest(
            database=self._database, name=name, if_exists=if_exists, request_id=write_id()
        )
        answer = consumer_pb2.DropConsumerResponse
        self._transport.call("ConsumerService/DropConsumer", request, answer)
