//! What the protocol needs from a node.

use std::{net::IpAddr, sync::Arc};

use async_trait::async_trait;
use sillage_core::{
    Outcome, Request,
    state::{Login, View},
};
use sillage_frontend::Verifier;
use sillage_log::Id;
use sillage_memory::Lease;
use sillage_proto::{Error, Result};
use sillage_storage::fault::Fault;
use sillage_topic::Topics;

/// A member that has a Kafka port, and that answers.
#[derive(Clone, PartialEq)]
pub struct Broker {
    /// A number that no other member has, and that is not negative.
    pub id: i32,
    /// Where clients reach it.
    pub host: String,
    /// The port there.
    pub port: u16,
}

/// The brokers, as one node knows them.
#[derive(Clone, Default)]
pub struct Cluster {
    /// The cluster's id.
    pub id: String,
    /// All of them.
    pub brokers: Vec<Broker>,
    /// The one that coordinates groups.
    pub coordinator: Option<Broker>,
    /// If this node is that one, the Raft term.
    pub coordinates_in: Option<u64>,
}

/// A node.
#[async_trait]
pub trait Host: Send + Sync + 'static {
    /// Its topics.
    fn topics(&self) -> &Arc<Topics>;
    /// The brokers.
    fn cluster(&self) -> Cluster;
    /// Waits until its tables and change tables hold all that is committed.
    async fn latest(&self) -> Result<Arc<View>>;
    /// A view that is no older than its change tables.
    async fn current(&self) -> Result<Arc<View>>;
    /// Ends once `has_news` holds, which only a change of one of `instances` can bring about, or the catalog changes.
    async fn news(&self, instances: &[Id], has_news: &(dyn Fn() -> bool + Sync));
    /// Has the leader run a request, and waits until this node has applied that.
    async fn submit(&self, request: Request) -> Result<Outcome>;
    /// A lease on so much of its memory, once other work has left room for that.
    async fn lease(&self, bytes: usize) -> Result<Lease>;
    /// What a caller is told of a fault. Damage stops the node.
    fn report(&self, fault: Fault) -> Error;
}

/// A user who has logged in.
#[derive(Clone)]
pub struct User {
    /// The user's name.
    pub name: String,
    /// What the user's rights go by.
    pub login: Login,
}

/// Logs in the client of one connection.
#[async_trait]
pub trait Gate: Send + Sync {
    /// Where the client is.
    fn address(&self) -> IpAddr;
    /// Whether nobody else can read what it sends.
    fn is_private(&self) -> bool;
    /// Logs in with a user's name and password or, if the cluster allows that, with none.
    async fn log_in(&self, password: Option<(&str, &str)>) -> Result<User>;
    /// The verifier that a user must satisfy. One who cannot log in gets a decoy.
    async fn verifier(&self, user: &str) -> Result<Verifier>;
    /// Logs in a user who has tried to satisfy that, unless the try has failed.
    async fn conclude(&self, user: &str, proven: Option<&Verifier>) -> Result<User>;
}
