//! Rows as Parquet files, for Iceberg tables, exports and imports. The crate is synchronous.
//!
//! A column has a [`Type`], and a value in it is a [`Cell`]. The types are those that every engine reads
//! alike. No value is rounded or cut on its way into one: it fits exactly, or it is refused.

#![deny(missing_docs)]

mod logical;
mod read;
mod strings;
mod types;
mod write;

pub use logical::Logical;
pub use parquet::errors::ParquetError as WriteError;
pub use read::{Batch, FileColumn, Reader, Scan, Source};
pub use types::{Cell, Type};
pub use write::{ColumnSummary, Field, Summary, Writer};

/// What a Parquet file starts and ends with.
pub const MAGIC: &[u8; 4] = b"PAR1";

#[cfg(test)]
mod tests;
