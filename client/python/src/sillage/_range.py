"""What a read of changes asks for: its two ends, its mode and its filter."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timezone

from google.protobuf.timestamp_pb2 import Timestamp

from ._values import names
from .v1 import change_pb2 as pb


class Start:
    """Where a read or a consumer starts. Make one with a method of this class."""

    def __init__(self, _wire: pb.Start) -> None:
        self._wire = _wire

    @staticmethod
    def oldest() -> Start:
        """At the oldest change that is kept."""
        return Start(pb.Start(oldest=pb.Start.Oldest()))

    @staticmethod
    def now() -> Start:
        """After all that is committed when the read or the consumer is made."""
        return Start(pb.Start(now=pb.Start.Now()))

    @staticmethod
    def lsn(lsn: str) -> Start:
        """At this LSN, inclusive."""
        return Start(pb.Start(lsn=lsn))

    @staticmethod
    def after(lsn: str) -> Start:
        """Just after this LSN."""
        return Start(pb.Start(after_lsn=lsn))

    @staticmethod
    def time(time: datetime) -> Start:
        """At the first commit at or after this time, which needs a zone."""
        return Start(pb.Start(time=write_time(time)))

    @staticmethod
    def source_time(time: datetime) -> Start:
        """At the first transaction that its source committed at or after this time."""
        return Start(pb.Start(source_time=write_time(time)))

    @staticmethod
    def position(position: str) -> Start:
        """After the position of an earlier read of the same instances."""
        return Start(pb.Start(position=position))

    @staticmethod
    def snapshot(snapshot_id: str) -> Start:
        """Just after the snapshot with this `Snapshot.id`."""
        return Start(pb.Start(snapshot=snapshot_id))


class End:
    """An end of a range that is neither an LSN nor a commit time. Make one with its method."""

    def __init__(self, _wire: pb.End) -> None:
        self._wire = _wire

    @staticmethod
    def source_time(time: datetime) -> End:
        """Just before the first transaction that its source committed after this time."""
        return End(pb.End(source_time=write_time(time)))


def write_time(time: datetime) -> Timestamp:
    if time.utcoffset() is None:
        raise ValueError(f"the time {time} has no zone; give it one, as with tzinfo=timezone.utc")
    stamp = Timestamp()
    stamp.FromDatetime(time.astimezone(timezone.utc))
    return stamp


def write_start(start: Start | None) -> pb.Start:
    start = Start.oldest() if start is None else start
    if not isinstance(start, Start):
        raise TypeError(f"{start!r} is no Start; give one such as Start.lsn() or Start.position()")
    return start._wire  # noqa: SLF001


def write_end(to: str | datetime | End | None, *, follow: bool) -> pb.End | None:
    if to is None:
        return None
    if follow:
        raise ValueError("a read that follows has no end; give either to or follow")
    if isinstance(to, End):
        return to._wire  # noqa: SLF001
    if isinstance(to, datetime):
        return pb.End(time=write_time(to))
    if not isinstance(to, str):
        raise TypeError(f"{to!r} is no end; give an LSN as text, or a datetime with a zone")
    return pb.End(lsn=to)


def write_mode(*, net: bool) -> pb.ReadMode:
    return pb.READ_MODE_NET_WITH_MASK if net else pb.READ_MODE_ALL


def write_filters(where: str, columns: str | Iterable[str]) -> list[pb.ChangeFilter]:
    chosen = names(columns)
    return [pb.ChangeFilter(condition=where, columns=chosen)] if where or chosen else []
