//! How SQL reaches the tables.
//!
//! A short statement that commits by itself runs on the leader, as a gRPC write does. Any other is
//! part of a [`Transaction`], which is worked out on a snapshot where its session is, by the same
//! code. The leader commits it only if all that it read is unchanged, so it is as if it had run at
//! that moment: transactions are serializable, and a slow one holds nobody up.

pub(crate) mod condition;
mod driver;
pub(crate) mod messages;
mod transaction;

pub use condition::read_filters;
pub(crate) use driver::Budget;
pub use driver::{Driver, System};
pub use messages::{Counter, Prepared, Reserve, Statement, Written, is_deferred};
pub use transaction::Transaction;
