//! Serves a node over Kafka's protocol, by implementing the traits of `sillage_kafka`. No other module of the node
//! names that crate.

mod gate;
mod host;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use parking_lot::Mutex;
use sillage_kafka::Server;
use tokio::task::JoinSet;
use tonic::transport::server::Connected;

use self::{gate::Gate, host::Host};
use crate::{net::Incoming, node::Node};

/// The least time between two warnings.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Serves until the node retires.
pub async fn serve(node: Arc<Node>, mut incoming: Incoming) {
    let host = Arc::new(Host::new(node.clone()));
    host.survey().await;
    let (server, warned_at) =
        (Arc::new(Server::new(host.clone())), Arc::new(Mutex::new(None::<Instant>)));
    let accept = async {
        let mut tasks = JoinSet::new();
        while let Some(Ok(socket)) = incoming.next().await {
            while tasks.try_join_next().is_some() {}
            let (gate, server) =
                (Gate { node: node.clone(), origin: socket.connect_info() }, server.clone());
            let warned_at = warned_at.clone();
            tasks.spawn(Box::pin(async move {
                let Err(error) = sillage_kafka::serve(server, socket, &gate).await else { return };
                // The protocol has no way to tell the client.
                let mut warned_at = warned_at.lock();
                if !error.is_retryable() && warned_at.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
                    *warned_at = Some(Instant::now());
                    tracing::warn!(from = %gate.origin.visitor.address, "turned a Kafka client away: {error}");
                }
            }));
        }
    };
    tokio::select! {
        () = accept => {}
        () = server.keep_time() => {}
        () = host.keep_surveying() => {}
        () = node.raft.retired() => {}
    }
}
