//! Durable storage: checksummed append-only [`segment`] files, small files that are replaced
//! [`whole`], an external [`sort`], and ordered key-value [`store`]s.
//!
//! Files go through the [`Disk`] trait, and stores through [`store::Engines`]. Each trait has an
//! in-memory implementation that can lose unsynced writes, so that tests can simulate a power cut.
//! The real engines bypass [`Disk`] and use the operating system's files directly.
//!
//! Only the real engines start threads. Each open LSM store, scratch stores included, runs two:
//! `store-flush` writes memtables to disk, and `store-merge` compacts. Both are joined when the
//! store is dropped. sled, which backs the real index, starts background threads of its own. All
//! other work, and all work of the in-memory engines, runs on the caller's thread.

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
