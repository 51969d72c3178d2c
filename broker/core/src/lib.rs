//! The core of a Sillage node. It has no threads, sockets or clocks: inputs come in as calls,
//! effects go out through traits, and time and randomness are passed in. The server and the
//! simulator run this same code.
//!
//! ```text
//! request -> Machine (evaluate) -> Replica -> log -> Machine (apply) -> View, answer
//!                                                 '-> LogReader -> change tables
//! ```

#![deny(missing_docs)]

mod evaluate;
mod folder;
mod jobs;
mod machine;
pub mod operations;
pub mod raft_snapshot;
pub mod replication;
mod request;
mod settings;
mod sql;
pub mod state;

pub use folder::{Folder, Identity, Parts};
pub use jobs::{JobEdit, Stamp};
pub use machine::{Machine, MachineOutput};
pub use request::*;
pub use settings::{CLOCK_TOLERANCE, Now, Settings};
pub use sql::*;
