//! The connector for Sillage itself: a database of any cluster can be the target of a sync.

#![deny(missing_docs)]

mod sink;

use sillage_connector::Connector;
use sillage_sink::SyncDriver;

/// The connector for `sillage://` URLs.
pub const CONNECTOR: Connector = Connector {
    schemes: &["sillage"],
    aliases: &[],
    source: None,
    sync: Some(&SyncDriver {
        is_local: false,
        memory_bytes: sillage_connector::JOB_BYTES,
        connect: |context, _| Box::pin(sink::connect(context)),
    }),
};
