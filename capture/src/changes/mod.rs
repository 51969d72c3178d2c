//! [`Changes`], the API through which the rest of a node uses its change tables.
//!
//! This file has the progress of capture, cleanup, copying and verification. `reads` serves pages
//! and named consumers, `lookup` answers questions that need no page, and `instance` reads one table
//! change by change.
//!
//! Every answer is as of this node's frontier. A caller first waits for the frontier to reach the
//! entry that it needs: only then is an answer of "unknown" or "in the future" true.

mod instance;
mod lookup;
mod reads;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use sillage_log::{Cleanup, Id, Index, Mark, time::Micros};
use sillage_proto::{Error, Lsn};
use sillage_storage::{Dir, fault::Result};

pub use self::{
    instance::InstanceReader,
    lookup::Traffic,
    reads::{DroppedInstance, Lag},
};
use crate::{
    Places, Rules, TablesCopy, Tuning,
    catalog::{Catalog, Lane, SharedCatalog},
    checkpoint::Checkpoint,
    cleanup, position,
    read::PlanCache,
};

/// A node's change tables. The log reader fills them, and any thread can read them.
pub struct Changes {
    pub(crate) catalog: SharedCatalog,
    plans: PlanCache,
    pub(crate) places: Places,
    /// For each database with a lane, the latest entry that a read is waiting for.
    pub(crate) awaited: Mutex<BTreeMap<Id, Index>>,
    /// The dropped instances that no consumer needs, for the log reader to delete.
    pub(crate) released: Mutex<BTreeSet<Id>>,
    /// The last checkpoint. Holding a clone keeps the checkpoint's files from being deleted.
    pub(crate) saved: Mutex<Arc<Checkpoint>>,
}

impl Changes {
    pub(crate) fn new(saved: Checkpoint, catalog: Catalog, places: Places, tuning: Tuning) -> Self {
        Changes {
            catalog: SharedCatalog::new(saved.history, catalog),
            plans: PlanCache::new(places.spill.clone(), tuning),
            places,
            awaited: Mutex::default(),
            released: Mutex::default(),
            saved: Mutex::new(Arc::new(saved)),
        }
    }

    /// The id of the cluster history that this node's LSNs belong to.
    pub fn history(&self) -> u64 {
        self.catalog.history
    }

    /// Checks that a token's `history` is this node's.
    pub fn check_history(&self, history: u64) -> Result<(), Error> {
        position::check_history(self.history(), history)
    }

    /// The LSN up to which the log reader has read every commit.
    pub fn frontier(&self) -> Lsn {
        self.catalog.read().frontier
    }

    /// The first entry after the last restore, or 0 if there has been none.
    pub fn restored_at(&self) -> Index {
        self.catalog.read().gaps.last().map_or(0, |gap| gap.before)
    }

    /// A folder for temporary files. Nothing there outlives the process.
    pub fn temp(&self) -> &Dir {
        &self.places.spill
    }

    /// How far a database has been captured.
    pub fn captured(&self, database: &str) -> Result<Lsn, Error> {
        let catalog = self.catalog.read();
        Ok(catalog.frontier_of(catalog.database(database)?.1))
    }

    /// Tells a paced capture job to read up to the entry `index` without pausing, because a read is
    /// waiting. Returns whether that gives the log reader new work.
    pub fn hurry(&self, database: &str, index: Index) -> bool {
        let catalog = self.catalog.read();
        let Ok((id, database)) = catalog.database(database) else { return false };
        if database.lane.is_none() || database.is_stopped() {
            return false;
        }
        let mut awaited = self.awaited.lock();
        let awaited = awaited.entry(id).or_default();
        index > std::mem::replace(awaited, index.max(*awaited))
    }

    /// Whether a database has been captured up to the entry `index` or, if its capture job is
    /// stopped, as far as it will be.
    pub fn has_captured(&self, database: &str, index: Index) -> bool {
        let catalog = self.catalog.read();
        let lane = catalog.database(database).ok().and_then(|(_, database)| database.lane);
        let is_there =
            |lane: Lane| lane.frontier.lsn().index() >= index.min(lane.stop.unwrap_or(index));
        catalog.frontier.index() >= index && lane.is_none_or(is_there)
    }

    /// The cleanup that a database's retention calls for at `now`, if any.
    pub fn cleanup_due(&self, rules: &Rules, now: Micros) -> Result<Option<Cleanup>> {
        cleanup::due(&self.catalog, rules, now)
    }

    /// The cleanup that removes the changes of `instances` before the LSN `before`, and the number
    /// of those changes. Unless `force` is set, it refuses to make a consumer expire.
    pub fn cleanup_before(
        &self,
        rules: &Rules,
        instances: Vec<String>,
        before: Lsn,
        force: bool,
    ) -> Result<(Option<Cleanup>, u64)> {
        cleanup::before(&self.catalog, rules, &instances, before, force)
    }

    /// The change tables as of the last checkpoint.
    pub fn copy(&self) -> TablesCopy {
        TablesCopy { checkpoint: self.saved.lock().clone(), places: self.places.clone() }
    }

    /// Reads and verifies the changes that a table keeps up to `lsn`. Returns the table's running
    /// hash there, which also covers removed changes, or `None` if that hash is no longer, or not
    /// yet, known.
    pub fn verified_hash(&self, instance: Id, lsn: Lsn) -> sillage_storage::Result<Option<u64>> {
        let catalog = self.catalog.read();
        let found = catalog.databases.values().find_map(|database| {
            let table = database.tables().find(|table| table.id() == instance)?;
            Some((table.clone(), catalog.frontier_of(database) >= lsn))
        });
        drop(catalog);
        let Some((table, is_captured)) = found else { return Ok(None) };
        if is_captured { table.verified_hash(Mark::end_of(lsn)) } else { Ok(None) }
    }

    /// Reads every database's timeline, and checks it against its running hash.
    pub fn verify_timelines(&self) -> sillage_storage::Result<()> {
        let catalog = self.catalog.read();
        let timelines = catalog.databases.values().filter_map(|database| database.timeline.clone());
        let timelines: Vec<_> = timelines.collect();
        drop(catalog);
        timelines.iter().try_for_each(|table| table.verified_hash(table.end().mark).map(drop))
    }
}
