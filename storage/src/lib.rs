//! Where bytes rest: checksummed append-only [`segment`] files, small files that are replaced
//! [`whole`], and ordered [`store`]s. All of it sits behind traits whose in-memory twins lose
//! unsynced writes, so that tests can cut the power.

#![deny(missing_docs)]

pub mod disk;
mod error;
pub mod fault;
pub mod segment;
pub mod sort;
pub mod store;
pub mod whole;

pub use disk::{Dir, Disk, File};
pub use error::{Error, Result};
