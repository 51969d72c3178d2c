//! Iceberg's formats, in version 2 and for tables with no partitions.

mod avro;
pub mod manifest;
pub mod metadata;
