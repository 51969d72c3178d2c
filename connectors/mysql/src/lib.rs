//! The connector for MySQL and MariaDB, which can be the target of a sync.

#![deny(missing_docs)]

mod catalog;
mod columns;
mod connection;
mod ddl;
mod journal;
mod sink;
mod types;

use sillage_connector::Connector;
use sillage_sink::SyncDriver;

pub use crate::sink::DIALECT;

/// The connector for `mysql://` and `mariadb://` URLs.
pub const CONNECTOR: Connector = Connector {
    schemes: &["mysql", "mariadb"],
    aliases: &[],
    source: None,
    sync: Some(&SyncDriver {
        is_local: false,
        connect: |context, _| Box::pin(sink::connect(context)),
    }),
};
