//! A Sillage node as a process: the core's parts on their threads, the links to its peers, and the
//! gRPC services. Dependencies point from `service` and `peer::server` to `node`, and from there
//! to `peer`'s clients and the core.

#![deny(missing_docs)]

mod config;
mod failure;
mod founding;
mod life;
mod node;
mod peer;
mod service;

pub use config::{Config, Founder};
pub use failure::Failure;
pub use life::{Stop, run};
