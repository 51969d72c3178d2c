//! Sillage's API: the `sillage.v1` messages and gRPC clients, and everything else that a client and
//! a server must agree on: LSNs, names, column types, the text of values, limits and errors.

#![deny(missing_docs)]

mod cascade;
pub mod codec;
mod encoded;
mod error;
mod gap;
pub mod limits;
mod lsn;
pub mod mask;
pub mod name;
mod row;
mod start;
pub mod types;
mod wire;

pub use encoded::{Borrowed, EncodedRow, EncodedRows};
pub use error::{Error, Reason, Result, cause_of, excerpt};
pub use lsn::Lsn;
pub use prost_types::{Duration, Timestamp};

/// The messages and gRPC clients of the package `sillage.v1`.
#[allow(missing_docs, clippy::doc_lazy_continuation, clippy::large_enum_variant)]
pub mod v1 {
    pub use crate::{types::variant::ColumnType, wire::Row};

    tonic::include_proto!("sillage.v1");
}

/// The encoded `FileDescriptorSet` of the API, for server reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
