//! Reads the rows that a source's waiting commits will update or delete, before the machine needs them.
//!
//! Those lookups are half of what evaluating a backlog costs, and each may wait for the disk. A [`Prefetcher`] lets
//! another thread make them. It only fills the store's cache, so whether it runs changes no result, and a commit
//! that it cannot make sense of is left for the machine to refuse.

use std::sync::Arc;

use bytes::Bytes;
use sillage_proto::v1::{Row, operation::Kind};
use sillage_storage::{Result, store::Store};

use super::inbox::Upcoming;
use crate::{
    operations::{Images, decode, tag},
    state::Catalog,
};

/// A larger operation can take much more memory once it is decoded.
const OPERATION_BYTES: usize = 256 << 10;

/// Prefetches from the store of one machine.
pub struct Prefetcher {
    pub(super) store: Arc<dyn Store>,
}

impl Prefetcher {
    /// Reads the rows of one commit, unless the machine has nearly reached it.
    pub fn fetch(&self, catalog: &Catalog, commit: Upcoming) -> Result<()> {
        let database = catalog.database(&commit.database).ok();
        let Some(database) = database.filter(|_| !commit.is_near()) else { return Ok(()) };
        let mut stored = Vec::new();
        for (table, keys) in commit.operations.into_iter().filter_map(keys) {
            if let Ok(table) = database.table(&table) {
                stored.extend(keys.into_iter().filter_map(|key| table.row_key(key)));
            }
        }
        self.store.prefetch(stored)
    }
}

/// The table and the keys of an update or a delete.
fn keys(operation: Bytes) -> Option<(String, Vec<Row>)> {
    match *operation.first().filter(|_| operation.len() <= OPERATION_BYTES)? {
        tag::UPDATE => match Images::decode(operation).ok()?? {
            Images::Update(own) => {
                Some((own.table, own.rows.into_iter().map(|row| row.key).collect()))
            }
            Images::Insert(_) => None,
        },
        tag::DELETE => match decode(&operation).ok()?.kind? {
            Kind::Delete(own) => Some((own.table, own.keys)),
            _ => None,
        },
        _ => None,
    }
}
