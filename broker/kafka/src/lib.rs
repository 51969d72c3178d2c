//! Kafka's protocol, for reading: topics, offsets and consumer groups.
//!
//! Every node is a broker, and can serve every partition. Each fetch first catches up with the Raft leader, so no
//! partition's end goes back when a client changes nodes. One node coordinates all groups.
//!
//! Only the versions of requests from before Kafka's "flexible" encoding are offered. Every client still speaks
//! those, and they have all that reading needs. A request that does not parse ends its connection, and nothing else.
//!
//! From the bottom up: `wire` and `code` are the encoding, `host` is what a node provides, `group` is the
//! coordinator, `api` has one function for each request, `login` is SASL, and `connection` is the loop.

#![deny(missing_docs)]

mod api;
mod code;
mod connection;
mod group;
mod host;
mod login;
mod wire;

pub use api::Server;
pub use connection::serve;
pub use host::{Broker, Cluster, Gate, Host, User};
