//! A change table as a Kafka topic: partitions, each with its records at consecutive offsets.
//!
//! A topic stores no record. Its initial rows and its instance's changes are read in *runs*, and each change is
//! given its partition and its offset by counting on from a [`Milestone`](sillage_core::state::Milestone). That
//! depends only on replicated data, so every node counts alike. A record is rendered when it is fetched.
//!
//! Invariants:
//!
//! - A partition's end is its last record's offset plus one, and never goes back.
//! - A topic ends before the commit of the first gap that it has not accepted.
//! - No offset ever names two records. After a restore, and under a name that was used before, offsets jump ahead.
//!
//! The crate starts no thread and reads no clock. From the bottom up: `run` counts, `index` finds runs, `batch`
//! renders them, `topic` reads one topic, and `copy`, `group` and `cleanup` are built on that.

#![deny(missing_docs)]

mod batch;
mod cache;
mod cleanup;
mod copy;
mod group;
mod index;
mod run;
mod topic;

pub use cleanup::{add_holds, floors};
pub use copy::InitialCopy;
pub use group::{GroupPlace, group_place};
pub use topic::{Extent, Fetched, Topic, Topics, gap_refusal};
