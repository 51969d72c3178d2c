//! The server side of the peers' service. A call that is addressed to another cluster, or to
//! another node, is refused.

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use prost::Message;
use sillage_core::replication::NodeId;
use sillage_proto::{Error, Reason};
use tokio::runtime::Handle;
use tonic::{Request, Response, Status, Streaming};

use super::Answer;
use crate::{
    Failure,
    jobs::Jobs,
    net::{self, Incoming},
    node::{Node, Purpose, compare, disk, raft_snapshots, snapshots},
    peer,
    peer::wire::{
        Ask, Call, Envelope, Greeting, Nothing, Reply,
        peer_server::{Peer, PeerServer},
    },
};

/// All work but passing on Raft's messages is done on the runtime `calls`.
pub async fn serve(node: Arc<Node>, jobs: Arc<Jobs>, incoming: Incoming, calls: Handle) {
    let service = PeerServer::new(Service { node: node.clone(), jobs, calls })
        .max_decoding_message_size(peer::MESSAGE_BYTES);
    let (service, never) = (tower::util::BoxCloneService::new(service), std::future::pending());
    if let Err(error) = net::serve(service, incoming, false, Box::pin(never)).await {
        node.fail(Failure::internal(error));
    }
}

struct Service {
    node: Arc<Node>,
    jobs: Arc<Jobs>,
    calls: Handle,
}

async fn answer(node: Arc<Node>, jobs: Arc<Jobs>, ask: Option<Ask>) -> Result<Vec<u8>, Error> {
    let unknown = || Error::invalid("a peer runs an older release; upgrade every node");
    Ok(match ask.ok_or_else(unknown)? {
        Ask::Submit(request) => {
            node.writes.submit_here(request.len(), peer::decode(request)?).await.encode_to_vec()
        }
        Ask::ReadSnapshot(request) => snapshots::read_own(&node, request).await?.0.encode_to_vec(),
        Ask::ChangeMembers(change) => node.membership.change(change).await.map(|()| Vec::new())?,
        Ask::HandOver(to) => {
            let to = Some(to).filter(|&to| to != 0);
            node.membership.hand_over_here(to).await.map(|()| Vec::new())?
        }
        Ask::Job(call) => jobs.answer(*call).await?,
        Ask::Fingerprint(at) => compare::fingerprint(&node, at.lsn()).await?.encode_to_vec(),
    })
}

impl Service {
    fn check_addressee(&self, cluster: u64, to: NodeId) -> Result<(), Error> {
        let problem = match (cluster == self.node.raft.cluster, to == self.node.raft.profile.id) {
            (true, true) => return Ok(()),
            (true, false) => "has another id now",
            (false, _) => "belongs to another cluster",
        };
        let message = format!("the node at {} {problem}", self.node.raft.profile.peer_address);
        Err(Error::new(Reason::Unavailable, message))
    }
}

#[tonic::async_trait]
impl Peer for Service {
    async fn hello(&self, _: Request<Nothing>) -> Answer<Greeting> {
        Ok(Response::new(self.node.membership.greeting()))
    }

    async fn raft(&self, request: Request<Streaming<Envelope>>) -> Answer<Nothing> {
        let mut envelopes = request.into_inner();
        let opening =
            envelopes.message().await?.and_then(|envelope| envelope.opening).unwrap_or_default();
        self.check_addressee(opening.cluster, opening.to)?;
        self.node.raft.peers.heard_at.lock().insert(opening.from, opening.from_address);
        self.node.raft.peers.levels.lock().insert(opening.from, opening.level);
        while let Some(Envelope { message: Some(message), disk_full, .. }) =
            envelopes.message().await?
        {
            disk::note(&self.node, opening.from, disk_full);
            self.node.raft.deliver(opening.from, message).await;
        }
        Ok(Response::new(Nothing {}))
    }

    async fn call(&self, request: Request<Call>) -> Answer<Reply> {
        let Call { cluster, to, ask, .. } = request.into_inner();
        self.check_addressee(cluster, to)?;
        let answer =
            crate::task::spawn_on(&self.calls, answer(self.node.clone(), self.jobs.clone(), ask))
                .await;
        let answer = answer
            .map_err(|_| Error::new(Reason::Unavailable, "the peer is stopping; try again"))??;
        Ok(Response::new(Reply { answer: answer.into() }))
    }

    type ImageStream = BoxStream<'static, Result<Reply, Status>>;

    async fn raft_snapshot(&self, request: Request<Call>) -> Answer<Self::ImageStream> {
        self.check_addressee(request.get_ref().cluster, request.get_ref().to)?;
        let _inside = self.calls.enter();
        let parts = raft_snapshots::export(&self.node, Purpose::Peer(request.get_ref().from))?
            .map(|part| Ok(Reply { answer: part?.0 }));
        Ok(Response::new(parts.boxed()))
    }
}
