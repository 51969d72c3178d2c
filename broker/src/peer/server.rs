//! Answers peers. A node of another cluster, or one that means another node, is turned away.

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use prost::Message;
use sillage_core::replication::NodeId;
use sillage_proto::{Error, Reason};
use tonic::{Request, Response, Status, Streaming, transport::server::TcpIncoming};

use super::wire::{
    Ask, Call, Envelope, Greeting, Nothing, Reply,
    peer_server::{Peer, PeerServer},
};
use crate::{Failure, life, node::Node};

pub async fn serve(node: Arc<Node>, incoming: TcpIncoming) {
    let service =
        PeerServer::new(Service(node.clone())).max_decoding_message_size(super::MESSAGE_BYTES);
    if let Err(error) = life::server().serve_with_incoming(service, incoming).await {
        node.fail(Failure::internal(error));
    }
}

struct Service(Arc<Node>);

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
        while let Some(Envelope { message: Some(message), disk_full, .. }) =
            envelopes.message().await?
        {
            self.0.note_disk(opening.from, disk_full);
            self.0.deliver(opening.from, message).await;
        }
        Ok(Response::new(Nothing {}))
    }

    async fn call(&self, request: Request<Call>) -> Result<Response<Reply>, Status> {
        let Call { cluster, to, ask } = request.into_inner();
        self.check_addressee(cluster, to)?;
        let answer = match ask
            .ok_or_else(|| Error::invalid("a peer runs an older release; upgrade every node"))?
        {
            Ask::Submit(request) => {
                self.0.submit_here(request.len(), super::decode(request)?).await.encode_to_vec()
            }
            Ask::ReadSnapshot(request) => self.0.read_own_snapshot(request).await?.encode_to_vec(),
            Ask::ChangeMembers(change) => {
                self.0.change_members(change).await.map(|()| Vec::new())?
            }
            Ask::HandOver(to) => {
                self.0.hand_over_here(Some(to).filter(|&to| to != 0)).await.map(|()| Vec::new())?
            }
            Ask::Fingerprint(at) => self.0.fingerprint(at.lsn()).await?.encode_to_vec(),
        };
        Ok(Response::new(Reply { answer: answer.into() }))
    }

    type ImageStream = BoxStream<'static, Result<Reply, Status>>;

    async fn image(&self, request: Request<Call>) -> Result<Response<Self::ImageStream>, Status> {
        self.check_addressee(request.get_ref().cluster, request.get_ref().to)?;
        let parts = self.0.export_image()?.map(|part| Ok(Reply { answer: part?.0 }));
        Ok(Response::new(parts.boxed()))
    }
}
