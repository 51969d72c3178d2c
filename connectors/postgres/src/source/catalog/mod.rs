//! Reads definitions from PostgreSQL's catalog, and locks no table for that. They are as of the
//! session's snapshot, and so in general ahead of the stream.

pub mod columns;
pub mod tables;
pub mod types;

/// The OIDs of what users create start here.
pub const FIRST_USER_OID: u32 = 16_384;
/// From this version on, the stream can carry stored generated columns.
pub const STREAMS_GENERATED: i32 = 180_000;
