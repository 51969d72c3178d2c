//! Change data capture: from the transaction log to pages of changes.
//!
//! The [`LogReader`] turns the entries of the Raft log into change tables,
//! and [`Changes`] serves those. Every node builds the same changes from the same log. Nothing
//! here knows of Raft, threads or clocks.

#![deny(missing_docs)]

mod catalog;
mod cleanup;
mod copy;
mod dropped;
mod history;
mod position;
mod read;
mod reader;
mod table;
pub mod token;

pub use catalog::Changes;
pub use catalog::INDEXES_PER_MICROSECOND;
pub use catalog::Places;
pub use catalog::Tuning;
pub use cleanup::Hold;
pub use cleanup::Policy;
pub use cleanup::Rules;
pub use copy::Block;
pub use copy::Paste;
pub use copy::TablesCopy;
pub use dropped::DroppedInstance;
pub use history::InstanceHistory;
pub use history::ScanReport;
pub use history::Version;
pub use position::Position;
pub use position::SnapshotId;
pub use read::Condition;
pub use read::EncodedPage;
pub use read::Filters;
pub use read::Lag;
pub use read::Limits;
pub use read::Query;
pub use read::Selection;
pub use read::Traffic;
pub use reader::LogReader;
