//! Gives a holder of a consumer's shards only the changes of those.
//!
//! A change's shard is a hash of its key's stored values, so equal keys of two tables share one. All changes of
//! an instance with no key are in one shard, which keeps their order. Stored positions depend on this hash, so
//! it never changes.

use sillage_log::{Mark, image};
use sillage_storage::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    catalog::Instance,
    table::{RawChange, is_event},
};

/// The shards of a consumer, as one holder has them.
#[derive(Clone)]
pub struct Shards {
    /// For each shard that it holds, the mark up to which that is committed.
    pub committed: Vec<Option<Mark>>,
}

impl Shards {
    /// Whether the holder is to get the change at `mark`. Every holder gets the events.
    pub(super) fn wants(
        &self,
        instance: &Instance,
        mark: Mark,
        change: &RawChange,
    ) -> Result<bool> {
        let row = change.after.as_ref().or(change.before.as_ref());
        let Some(row) = row.filter(|_| !is_event(change.kind())) else { return Ok(true) };
        let hash = match &instance.version(change.schema_id)?.key[..] {
            [] => instance.def.id.into(),
            key => xxh3_64(&image::project(row, key)),
        };
        let shard = hash.checked_rem(self.committed.len() as u64);
        Ok(shard.and_then(|shard| self.committed[shard as usize]).is_some_and(|done| mark > done))
    }
}
