//! The core of a Sillage node: replication, hosted tables, and the evaluation of writes.
//!
//! The core has no threads, sockets or clocks. Inputs arrive as calls, effects leave through
//! traits, and time and randomness are passed in. So the server and the deterministic simulation
//! run this same code.
//!
//! ```text
//! request -> Machine (evaluate) -> Replica -> log -> Machine (apply) -> View, answer
//!                                                 '-> LogReader -> change tables
//! ```
//!
//! [`Machine`] is the state machine: on the leader it evaluates requests into log entries, and on
//! every node it applies committed entries to the [`state`]. [`replication`] is Raft and its log. A
//! [`Folder`] opens all of these from a data folder.

#![deny(missing_docs)]

mod evaluate;
mod folder;
mod machine;
pub mod operations;
pub mod raft_snapshot;
pub mod replication;
mod request;
mod settings;
mod sql_transaction;
pub mod state;

pub use evaluate::{Driver, Savepoint, System};
pub use folder::{Folder, Identity, Parts};
pub use machine::{Machine, MachineOutput, Prefetcher, Upcoming};
pub use request::*;
pub use request::{
    jobs::{JobEdit, RESEND, Stamp},
    sql::{Counter, Prepared, Reserve, Statement, is_deferred},
    topics::{OffsetCommit, Preparation, TopicCommand, TopicEdit},
};
pub use settings::{CLOCK_TOLERANCE, Now, Settings};
pub use sql_transaction::Transaction;
pub use state::{Outcome, Written, read_filters};
