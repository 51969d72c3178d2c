//! The PostgreSQL wire protocol in front of a SQL session.
//!
//! [`serve`] gives each client a task, which logs the client in and then turns its messages into
//! calls on one [`Session`]. The `pgwire` crate supplies the message codecs and SCRAM. The message
//! loop is our own, because a session runs one text (a string of one or more statements) at a time,
//! and only the session knows the state of its transaction.

#![deny(missing_docs)]

mod backend;
mod cancel;
mod connection;
mod copy;
mod error;
pub mod limits;
mod login;
mod reply;
mod server;
mod startup;
mod types;
mod value;
mod wire;

pub use backend::{Backend, Session};
pub use reply::check_rows;
pub use server::serve;
