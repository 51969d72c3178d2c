//! PostgreSQL's streaming replication protocol, which `tokio-postgres` does not speak. A
//! [`Walsender`] connection runs replication commands, and can become a [`WalStream`] of `pgoutput`
//! messages.

pub mod pgoutput;
mod stream;
mod walsender;

pub use stream::{Event, WalStream};
pub use walsender::{SystemIdentity, Walsender};
