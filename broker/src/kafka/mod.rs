//! Serves a node over Kafka's protocol, by implementing the traits of `sillage_kafka`. No other module of the node
//! names that crate.

mod gate;
mod host;

use std::sync::Arc;

use futures_util::StreamExt;
use sillage_kafka::Server;
use tokio::task::JoinSet;
use tonic::transport::server::Connected;

use self::{gate::Gate, host::Host};
use crate::{
    net::{Incoming, Warnings},
    node::Node,
};

/// Serves until the node retires.
pub async fn serve(node: Arc<Node>, mut incoming: Incoming) {
    let host = Arc::new(Host::new(node.clone()));
    host.survey().await;
    let (server, warnings) = (Arc::new(Server::new(host.clone())), Arc::new(Warnings::default()));
    let accept = async {
        let mut tasks = JoinSet::new();
        while let Some(Ok(socket)) = incoming.next().await {
            while tasks.try_join_next().is_some() {}
            let (gate, server) =
                (Gate { node: node.clone(), origin: socket.connect_info() }, server.clone());
            let warnings = warnings.clone();
            tasks.spawn(Box::pin(async move {
                let Err(error) = sillage_kafka::serve(server, socket, &gate).await else { return };
                // The protocol has no way to tell the client.
                if !error.is_retryable() && warnings.admit() {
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
