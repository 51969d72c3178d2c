//! The interface between a node and the jobs that it runs. A job is a source or a sync.
//!
//! Each kind of database has a crate that exports one [`Connector`], with a [`Driver`] for sources,
//! for syncs, or for both. A driver reads the cluster through the public client, and a source
//! writes through a [`Mirror`]. A connector therefore needs nothing of the node's internals.
//!
//! After an error that [is retryable](sillage_proto::Error::is_retryable), the node pauses and runs
//! the job again. Any other error stops the job until a person resumes it.

#![deny(missing_docs)]

mod address;
mod compare;
mod driver;
mod error;
mod mirror;
mod patterns;
mod pulse;
mod sql;
mod store;
pub mod undo;

pub use address::Address;
pub use compare::{Comparison, Difference, Side, key_of, list_difference};
pub use driver::*;
pub use error::{fatal, problem, problem_from, retry};
pub use mirror::*;
pub use patterns::Patterns;
pub use pulse::Pulse;
pub use sql::{escaped_literal, join, string_literal};
pub use store::JobStore;
