//! Tests of whole clusters, through the public API and the command line. Each test starts real
//! `sillage serve` processes of its own.
//!
//! The ignored ones are slow, or need sample data or an outside program and fail without it.
//! `.ci/run` runs them.

mod backups;
mod capture;
mod capture_job;
mod catalog;
mod catching_up;
mod cleanup;
mod clocks;
mod command_line;
mod consumers;
mod debezium;
mod dropped;
mod filegroups;
mod fixtures;
mod following;
mod in_step;
mod kafka;
mod lake;
mod limits;
mod members;
mod memory;
mod monitoring;
mod net_changes;
mod nodes;
mod pages;
mod past;
mod ranges;
mod request_ids;
mod retention;
mod rights;
mod sales_orders;
mod security;
mod settings;
mod shards;
mod shared_writes;
mod snapshots;
mod source;
mod sql;
mod streamed_writes;
mod support;
mod sync;
mod undo;
mod values;
mod web;
mod webhooks;
mod writes;
