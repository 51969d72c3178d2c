//! A Sillage node as a process: the core's parts on their threads, the links to its peers, and the
//! gRPC services. Dependencies point from `service` and `peer::server` to `node`, and from there
//! to `peer`'s clients and the core.

#![deny(missing_docs)]

mod config;
mod data;
mod failure;
mod founding;
mod jobs;
mod life;
mod node;
mod peer;
mod reserve;
mod secrets;
mod service;
mod sql;

pub use config::{Config, Filegroup, Founder};
pub use data::restore;
pub use failure::Failure;
pub use life::{Stop, run};
