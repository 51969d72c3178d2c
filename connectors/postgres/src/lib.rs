//! The connector for PostgreSQL, which can be read by a source (`source`) and be the target of a
//! sync (`sink`). Both connect through `connection`.

#![deny(missing_docs)]

mod connection;
mod copy_text;
mod sink;
mod source;

use sillage_connector::Connector;
use sillage_sink::SyncDriver;

pub use crate::sink::DIALECT;

/// The connector for `postgres://` and `postgresql://` URLs.
pub const CONNECTOR: Connector = Connector {
    schemes: &["postgres"],
    aliases: &["postgresql"],
    source: Some(&source::SourceDriver),
    sync: Some(&SyncDriver {
        is_local: false,
        memory_bytes: sillage_connector::JOB_BYTES,
        connect: |context, _| Box::pin(sink::connect(context)),
    }),
};
