//! The commands that call a cluster, one to a file. Each has its options and a `run`.

pub mod capture;
pub mod changes;
pub mod consumer;
pub mod database;
pub mod export;
pub mod status;
pub mod table;
