"""Named consumers. The cluster stores the committed position, and reads run ahead of it."""

from datetime import datetime

from google.protobuf.duration_pb2 import Duration

from ._changes import Changes, Source, patience
from ._range import End, write_end, write_mode
from ._transport import Transport
from .v1 import change_pb2
from .v1 import consumer_pb2 as pb


class Consumer:
    """A consumer that this process holds, from `Client.acquire_consumer`.

    Once it is acquired again or moved, its calls raise `FencedError`.

    Attributes:
        name: Its name.
        lease: An LSN. A later holder's is greater, so a target can refuse an earlier holder.
    """

    def __init__(
        self, transport: Transport, database: str, held: pb.AcquireConsumerResponse
    ) -> None:
        self._transport, self._database, self._consumer = transport, database, held.consumer
        self.name: str = held.consumer.name
        self.lease: str = held.lease

    def changes(
        self,
        *,
        to: str | datetime | End | None = None,
        net: bool = False,
        follow: bool = False,
        gaps: bool = False,
    ) -> Changes:
        """Reads on from the committed position, as `Client.changes` does. It commits nothing.

        A read of all changes raises `GapError` at a gap, until `Client.accept_gap`.
        """
        transport, end = self._transport, write_end(to, follow=follow)

        def fetch(position: str, wait: Duration | None) -> change_pb2.Page:
            request = pb.PullRequest(
                database=self._database,
                name=self.name,
                lease=self.lease,
                position=position,
                mode=write_mode(net=net),
                wait=wait,
                to=end,
            )
            seconds = patience(net=net)
            return transport.call("ConsumerService/Pull", request, pb.PullResponse, seconds).page

        instances, filters = self._consumer.instances, self._consumer.filters
        source = Source(transport, self._database, instances, filters, fetch, stops_at_gaps=True)
        return Changes(source, follow=follow, net=net, from_oldest=False, gaps=gaps)

    def commit(self, position: str) -> None:
        """Stores a position on a majority of the nodes. An earlier one changes nothing."""
        request = pb.CommitPositionRequest(
            database=self._database, name=self.name, lease=self.lease, position=position
        )
        self._transport.call("ConsumerService/CommitPosition", request, pb.CommitPositionResponse)

    def release(self) -> None:
        """Ends the lease. Its shards, if it has any, pass to the other holders at once."""
        request = pb.ReleaseConsumerRequest(
            database=self._database, name=self.name, lease=self.lease
        )
        self._transport.call("ConsumerService/ReleaseConsumer", request, pb.ReleaseConsumerResponse)
