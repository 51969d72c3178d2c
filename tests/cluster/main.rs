//! Tests of whole clusters, through the public API and the command line. Each test starts real
//! `sillage serve` processes of its own.
//!
//! The ignored ones are slow, or need sample data or an outside program and fail without it.
//! `.ci/run` runs them.

mod capture;
mod catalog;
mod command_line;
mod consumers;
mod following;
mod limits;
mod net_changes;
mod nodes;
mod pages;
mod ranges;
mod request_ids;
mod sales_orders;
mod snapshots;
mod streamed_writes;
mod support;
mod values;
mod writes;
