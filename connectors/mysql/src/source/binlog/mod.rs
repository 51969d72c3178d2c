//! The binlog, as whole transactions.
//!
//! A `dump` gives its `event`s, checked and with their offsets, and `transaction` gathers those. A `cursor`
//! is a place between two transactions, by file and by `gtid`s. `rows` reads the events that have rows.

pub mod cursor;
pub mod dump;
pub mod event;
pub mod gtid;
pub mod rows;
mod spool;
pub mod transaction;
