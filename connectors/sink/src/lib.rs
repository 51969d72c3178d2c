//! The sync engine. A sync is a named consumer that keeps another system, its *target*, in step with
//! tables of this cluster. Throughout the crate, "ours" means this cluster's side and "theirs" the
//! target's.
//!
//! The engine writes through a [`Sink`]. Each of a sink's transactions checks the sync's lease, which is
//! a fencing token, takes whole commits of ours, and stores the position that they reach.
//!
//! Invariants:
//!
//! - The target holds the record of progress, so a run can end at any moment. The consumer only holds
//!   back cleanup and issues the leases. Where tables commit one by one, `apart` says how that holds.
//! - A table is either as of the position, or it is *due*: its changes are passed over until a load
//!   has made it equal to a snapshot. The stored state says which, and so does the status.
//! - A first load, a recopy, a retype and a write that had the wrong effect all make a table due.
//!
//! `plan` has the decisions, as plain functions, and `engine` carries them out. `table` is the sink of
//! SQL databases, each of which implements a [`Target`].

#![deny(missing_docs)]

mod apart;
mod engine;
mod plan;
mod sink;
mod stored;
mod table;
mod trail;

pub use apart::Bookmark;
pub use engine::{SyncDriver, check_condition};
pub use plan::{
    loops::cluster_identity,
    names::{capture_missing, find, instance_of, is_meant, rules, settings},
};
pub use sink::*;
pub use stored::{Retype, Step, SyncedColumn, SyncedTable, TableRef};
pub use table::{
    TableSink,
    dialect::Dialect,
    target::*,
    value::{self, DataType},
};
pub use trail::Trail;
