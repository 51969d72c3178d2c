//! What an entry of the transaction log holds.
//!
//! The log holds results, not statements, so applying it takes no decisions and reads no table.
//! An entry is either a group of commits, whose LSNs are its index and their places, or one
//! fragment. A commit too large for an entry has its effects in fragments before it, and lists
//! them. Fragments that no commit lists mean nothing. So no entry is large, whatever the row.
//!
//! These messages are a stored format: a tag keeps its meaning for ever.

#![deny(missing_docs)]

mod definition;
mod effect;
mod entry;
pub mod image;
mod mark;
pub mod time;

pub use definition::*;
pub use effect::*;
pub use entry::*;
pub use mark::Mark;

/// The place of an entry in the log, from 1.
pub type Index = u64;
/// Names a database, table, index, instance or schema version. No two objects share one.
pub type Id = u32;

/// The id of the database "main".
pub const MAIN: Id = 1;
