//! A reference implementation of Sillage's requests, on plain lists of rows.
//!
//! The model follows the documentation and the comments of the protos, and shares no logic with the
//! core. It has no log, no versions and no concurrency: an [`Execution`] runs one request alone on
//! a copy of a [`Database`], and yields the answer, the new rows and the changes.

mod access;
mod alter;
mod change;
mod commands;
mod execution;
pub mod sql;
mod statements;
mod tables;
mod users;
mod value;

pub use change::{Change, CommitInfo, mask, net_of};
pub use execution::{Counts, Execution};
use sillage_proto::Reason;
pub use tables::{
    Consumer, Database, Instance, PASSING_INSTANCE, SOURCE, SourceState, Table, position_of,
};
pub use users::{Caller, Principal, USERS, login_of};
pub use value::{Field, Row, Value, pick, reshape, row_of, to_wire};

/// Success, or the reason for which the request must be refused.
pub type Done = Result<(), Reason>;

fn require(holds: bool, or_else: Reason) -> Done {
    if holds { Ok(()) } else { Err(or_else) }
}
