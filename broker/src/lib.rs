//! A Sillage node as a process. This crate puts the synchronous core on threads, and adds all that
//! touches the outside: sockets, TLS, peers, jobs and the services.
//!
//! Each layer uses only those below it:
//!
//! ```text
//! life                  the process: open the folder, join a cluster, serve, stop
//! web, service          HTTP and the console; gRPC
//! sql, kafka            SQL sessions and PostgreSQL's port; Kafka's port
//! past, undo            the commit that a time means; the script that takes a commit back
//! monitor, jobs         status and metrics; running sources and syncs
//! node                  the core's threads, and reads, writes, logins and membership
//! peer, net             calls to other nodes; listeners and TLS
//! ```

#![deny(missing_docs)]

mod config;
mod data;
mod failure;
mod founding;
mod jobs;
mod kafka;
mod lag;
mod life;
mod memory;
mod meters;
mod monitor;
mod net;
mod node;
mod past;
mod peer;
mod reserve;
mod secrets;
mod service;
mod sockets;
mod sql;
mod task;
mod undo;
mod web;

pub use config::{Config, Filegroup, Founder, Stop};
pub use data::restore;
pub use failure::Failure;
pub use life::run;
pub use memory::{LEAST_MEMORY, available_memory};
pub use net::TlsFiles;
