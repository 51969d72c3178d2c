//! Answers peers. A node of another cluster, or one that means another node, is turned away.

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use prost::Message;
use sillage_core::replication::NodeId;
use sillage_proto::{Error, Reason};
use tokio::runtime::Handle;
use tonic::{Request, Response, Status, Streaming};

use super::wire::{
    Ask, Call, Envelope, Greeting, Nothing, Reply,
    peer_server::{Peer, PeerServer},
};
use crate::{
    Failure,
    jobs::Jobs,
    life,
    net::Incoming,
    node::{Node, Purpose},
};

/// All work but passing on Raft's messages is done on the runtime `calls`.
pub async fn serve(node: Arc<Node>, jobs: Arc<Jobs>, incoming: Incoming, calls: Handle) {
    let service = PeerServer::new(Service(node.clone(), calls, jobs))
        .max_decoding_message_size(super::MESSAGE_BYTES);
    if let Err(error) = life::server().serve_with_incoming(service, incoming).await {
        node.fail(Failure::internal(error));
    }
}

struct Service(Arc<Node>, Handle, Arc<Jobs>);

async fn answer(node: Arc<Node>, jobs: Arc<Jobs>, ask: Option<Ask>) -> Result<Vec<u8>, Error> {
    Ok(
        match ask
            .ok_or_else(|| Error::invalid("a peer runs an older release; upgrade every node"))?
        {
            Ask::Submit(request) => {
                node.submit_here(request.len(), super::decode(request)?).await.encode_to_vec()
            }
            Ask::ReadSnapshot(request) => node.read_own_snapshot(request).await?.0.encode_to_vec(),
            Ask::ChangeMembers(change) => node.change_members(change).await.map(|()| Vec::new())?,
            Ask::HandOver(to) => {
                node.hand_over_here(Some(to).filter(|&to| to != 0)).await.map(|()| Vec::new())?
            }
            Ask::Job(call) => jobs.answer(*call).await?,
            Ask::Fingerprint(at) => node.fingerprint(at.lsn()).await?.encode_to_vec(),
        },
    )
}

impl Service {
    fn check_addressee(&self, cluster: u64, to: NodeId) -> Result<(), Error> {
        let problem = match (cluster == self.0.cluster, to == self.0.profile.id) {
            (true, true) => return Ok(()),
            (true, false) => "has another id now",
            (false, _) => "belongs to another cluster",
        };
        Err(Error::new(
            Reason::Unavailable,
            format!("the node at {} {problem}", self.0.profile.peer_address),
        ))
    }
}

#[tonic::async_trait]
impl Peer for Service {
    async fn hello(&self, _: Request<Nothing>) -> Result<Response<Greeting>, Status> {
        Ok(Response::new(self.0.greeting()))
    }

    async fn raft(
        &self,
        request: Request<Streaming<Envelope>>,
    ) -> Result<Response<Nothing>, Status> {
        let mut envelopes = request.into_inner();
        let opening =
            envelopes.message().await?.and_then(|envelope| envelope.opening).unwrap_or_default();
        self.check_addressee(opening.cluster, opening.to)?;
        self.0.peers.heard_at.lock().insert(opening.from, opening.from_address);
        self.0.peers.levels.lock().insert(opening.from, opening.level);
        while let Some(Envelope { message: Some(message), disk_full, .. }) =
            envelopes.message().await?
        {
            self.0.note_disk(opening.from, disk_full);
            self.0.deliver(opening.from, message).await;
        }
        Ok(Response::new(Nothing {}))
    }

    async fn call(&self, request: Request<Call>) -> Result<Response<Reply>, Status> {
        let Call { cluster, to, ask, .. } = request.into_inner();
        self.check_addressee(cluster, to)?;
        let answer = self.1.spawn(answer(self.0.clone(), self.2.clone(), ask)).await;
        let answer = answer
            .map_err(|_| Error::new(Reason::Unavailable, "the peer is stopping; try again"))??;
        Ok(Response::new(Reply { answer: answer.into() }))
    }

    type ImageStream = BoxStream<'static, Result<Reply, Status>>;

    async fn raft_snapshot(
        &self,
        request: Request<Call>,
    ) -> Result<Response<Self::ImageStream>, Status> {
        self.check_addressee(request.get_ref().cluster, request.get_ref().to)?;
        let _inside = self.1.enter();
        let parts = self
            .0
            .export_raft_snapshot(Purpose::Peer(request.get_ref().from))?
            .map(|part| Ok(Reply { answer: part?.0 }));
        Ok(Response::new(parts.boxed()))
    }
}
