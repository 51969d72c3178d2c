//! PostgreSQL's replication protocol, which `tokio-postgres` does not speak: a [`Link`] runs
//! commands, and becomes a [`Feed`] of the messages of `pgoutput`.

mod feed;
mod link;
pub mod pgoutput;

pub use feed::{Event, Feed};
pub use link::{Link, System};
