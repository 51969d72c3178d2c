//! Change data capture: from committed Raft entries to pages of changes.
//!
//! The [`LogReader`] turns the log into one change table for each capture instance, and [`Changes`]
//! serves reads of those tables. Every node builds the same changes from the same log. The crate
//! runs no consensus, starts no thread and reads no clock: callers pass in entries and the time.
//!
//! From the bottom up, each layer using only those before it:
//!
//! - `table` stores one change table in segment files.
//! - `catalog` lists the node's databases, instances and tables in memory, and `checkpoint` is its
//!   durable form.
//! - `read` turns a query into a page, of all changes or of net changes.
//! - `cleanup` decides what retention removes, and `copy` moves the tables to another node.
//! - `changes` is the API over all of that.
//! - `reader` is the log reader, the only writer.

#![deny(missing_docs)]

mod catalog;
mod changes;
mod checkpoint;
mod cleanup;
mod config;
mod copy;
mod history;
mod position;
mod read;
mod reader;
mod table;
#[cfg(test)]
mod tests;
pub mod token;

pub use catalog::INDEXES_PER_MICROSECOND;
pub use changes::{Changes, DroppedInstance, InstanceReader, Lag, Traffic};
pub use cleanup::{Hold, Policy, Rules};
pub use config::{Places, Tuning};
pub use copy::{Block, Paste, TablesCopy};
pub use history::{InstanceHistory, ScanReport, Version};
pub use position::{Position, Share, SnapshotId};
pub use read::{Condition, EncodedPage, Filters, GapStop, Limits, Query, Selection, Shards};
pub use reader::LogReader;
pub use table::RawChange;
