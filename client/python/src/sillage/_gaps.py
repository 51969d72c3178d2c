"""Gaps, where a source has missed changes.

A program that has not asked for gap events never gets one among its changes, where it could take it
for a row, and never passes one in silence: its read raises or, where it may go on, warns.
"""

from dataclasses import asdict, dataclass
from datetime import datetime

from ._errors import GapError
from ._values import read_time
from .v1 import change_pb2 as pb


class GapWarning(UserWarning):
    """A net range, or a consumer that has accepted the gap, has gone past a gap."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Gap:
    """An interval of a source's log, of which changes may be missing.

    Attributes:
        instance: The capture instance that lacks them.
        lsn: The LSN of the gap event.
        cause: Why.
        from_position: No change before this place in the source's log was missed.
        to_position: None after this one was. Empty if the interval had not ended yet.
        from_time: About when the interval began, if that is known.
        to_time: About when it ended, if it had.
    """

    instance: str
    lsn: str
    cause: str
    from_position: str
    to_position: str
    from_time: datetime | None
    to_time: datetime | None

    def __str__(self) -> str:
        after = f" after {self.from_position}" if self.from_position else ""
        up_to = f" up to {self.to_position}" if self.to_position else ""
        return (
            f"a gap in instance {self.instance!r} at {self.lsn}, where the source may have missed "
            f"changes{after}{up_to}: {self.cause}"
        )


def read_gap(event: pb.Change, instance: str) -> Gap:
    gap = event.gap
    return Gap(
        instance=instance,
        lsn=event.lsn,
        cause=gap.cause,
        from_position=gap.from_position,
        to_position=gap.to_position,
        from_time=read_time(gap.from_time) if gap.HasField("from_time") else None,
        to_time=read_time(gap.to_time) if gap.HasField("to_time") else None,
    )


def gaps_of(page: pb.Page) -> list[Gap]:
    instances = {schema.id: schema.instance for schema in page.schemas}
    events = (change for change in page.changes if change.kind == pb.CHANGE_KIND_GAP)
    return [read_gap(event, instances[event.schema_id]) for event in events]


def facts(gap: Gap) -> dict[str, str]:
    """What is known of it, as a node's error has it."""
    known = {name: value for name, value in asdict(gap).items() if value}
    return {name: v.isoformat() if isinstance(v, datetime) else v for name, v in known.items()}


def refusal(gap: Gap) -> GapError:
    message = f"the range has {gap}; to read on, pass gaps=True, or read net changes"
    return GapError(message, "GAP_NOT_ACCEPTED", facts(gap))
