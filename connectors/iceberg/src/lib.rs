//! The connector for Apache Iceberg, which can be the target of a sync: a *lake* of tables in format 2.
//!
//! Invariants:
//!
//! - Each snapshot is as of one whole commit of ours, and names it.
//! - A table's commit is a compare-and-swap, and carries its position. So no change takes effect twice,
//!   whoever else is writing, and whatever becomes of the answer.
//! - A row is removed by a position delete, which every reader applies.
//! - A file is deleted only if its name says that we wrote it for this table, and no commit can need it.
//!
//! `sink` hands the engine's calls to one thread, on which all the rest is synchronous. `lake` commits each
//! `table` through a `catalog`, and then the `ledger`. `spec` has Iceberg's formats, and `files` their storage.

#![deny(missing_docs)]

mod catalog;
mod files;
mod lake;
mod ledger;
mod options;
mod sink;
mod spec;
mod table;
mod waiter;

use sillage_connector::Connector;
use sillage_sink::{Connect, SyncDriver};

/// The row groups that are being written, the pages on their way, and the caches of the index.
const MEMORY_BYTES: usize = 112 << 20;
const CONNECT: Connect = |context, access| Box::pin(sink::connect(context, access));

/// The connector for `iceberg:///FOLDER`.
pub const FOLDER: Connector = Connector {
    schemes: &["iceberg"],
    aliases: &[],
    source: None,
    sync: Some(&SyncDriver { is_local: true, memory_bytes: MEMORY_BYTES, connect: CONNECT }),
};

/// The connector for a REST catalog, whose tables are in S3.
pub const CATALOG: Connector = Connector {
    schemes: &["iceberg+https"],
    aliases: &["iceberg+http"],
    source: None,
    sync: Some(&SyncDriver { is_local: false, memory_bytes: MEMORY_BYTES, connect: CONNECT }),
};
