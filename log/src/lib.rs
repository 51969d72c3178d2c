//! The format of the entries in Sillage's Raft log, which is also its transaction log.
//!
//! The leader writes these messages, every node applies them to its tables, and change data capture
//! reads them. The log holds results, not statements: a [`Commit`] lists its [`Effect`]s, so
//! applying the commit takes no decision and reads no table.
//!
//! An [`Entry`] is either a group commit or one fragment. In a group commit, each commit's LSN is
//! the entry's index and the commit's position in the entry. A commit that is too large for one
//! entry has its effects written first, as fragments, and then lists those fragments. A fragment
//! that no commit lists has no effect. So no entry is large, however large a row or a transaction
//! is.
//!
//! These messages are a stored format: a tag keeps its meaning for ever.

#![deny(missing_docs)]

mod definition;
mod effect;
mod entry;
pub mod image;
mod mark;
pub mod time;
mod topic;

pub use definition::*;
pub use effect::*;
pub use entry::*;
pub use mark::Mark;
pub use topic::*;

/// The position of an entry in the Raft log, from 1.
pub type Index = u64;
/// The id of a catalog object, such as a database, table, index, instance or schema version. No two
/// objects share an id.
pub type Id = u32;

/// The id of the database "main".
pub const MAIN: Id = 1;
