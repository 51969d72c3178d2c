//! SQL sessions: transactions, variables and settings, and the system procedures and views through
//! which SQL shows change data capture.
//!
//! A client sends a [`Text`] of one or more statements, and [`run()`] runs it in a [`Session`]. The
//! crate is synchronous and knows no wire protocol. It reaches its node through [`Cluster`] and its
//! client through [`Client`], and calls to either may block.
//!
//! Each layer uses only the layers below it:
//!
//! ```text
//! run, describe      entry points: parse a text, then run or describe it
//! implicit           PostgreSQL's implicit transaction, and its retry after a conflict
//! statement          dispatches one statement
//! copy, procedures   COPY FROM and EXEC
//! path, savepoint    search_path; savepoints
//! write              decides where a write runs: on the leader, or on a snapshot
//! transaction        commit, autocommit, BEGIN, COMMIT and ROLLBACK
//! context            a session while it runs one text
//! session            the state that lasts between texts
//! driver, replay     the evaluator's callbacks; the texts kept for a retry
//! outbox, settings, system
//! client, cluster
//! ```

#![deny(missing_docs)]

mod client;
mod cluster;
mod context;
mod copy;
mod describe;
mod driver;
mod implicit;
mod outbox;
mod path;
mod procedures;
mod replay;
mod run;
mod savepoint;
mod session;
mod settings;
mod statement;
mod system;
mod transaction;
mod write;

pub use client::{Client, Framing, Text};
pub use cluster::{Cluster, Stream};
pub use describe::describe;
pub use run::run;
pub use session::Session;
