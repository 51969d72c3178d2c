//! The connector for MySQL and MariaDB, as a `source` and as the `sink` of a sync. They share only the
//! `connection`.

#![deny(missing_docs)]

mod connection;
mod sink;
mod source;

use sillage_connector::Connector;
use sillage_sink::SyncDriver;

pub use crate::sink::DIALECT;

/// The connector for `mysql://` and `mariadb://` URLs.
pub const CONNECTOR: Connector = Connector {
    schemes: &["mysql", "mariadb"],
    aliases: &[],
    source: Some(&source::SourceDriver),
    sync: Some(&SyncDriver {
        is_local: false,
        memory_bytes: sillage_connector::JOB_BYTES,
        connect: |context, _| Box::pin(sink::connect(context)),
    }),
};
