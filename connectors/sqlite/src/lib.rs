//! The connector for SQLite, which can be the target of a sync.

#![deny(missing_docs)]

mod affinity;
mod catalog;
mod ddl;
mod sink;

use sillage_connector::Connector;
use sillage_sink::SyncDriver;

pub use crate::{affinity::Affinity, sink::DIALECT};

/// The connector for `sqlite://` URLs.
pub const CONNECTOR: Connector = Connector {
    schemes: &["sqlite"],
    aliases: &[],
    source: None,
    sync: Some(&SyncDriver {
        is_local: true,
        memory_bytes: sillage_connector::JOB_BYTES,
        connect: |context, access| Box::pin(sink::connect(context, access)),
    }),
};
