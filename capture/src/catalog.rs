//! The change tables of a node, as its log reader has built them so far.
//!
//! The reader moves the frontier only after all changes up to it are in their tables, and a read
//! takes the frontier before it looks at a table. So a read never sees part of a commit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock};
use prost::Message;
use sillage_log::{Id, Index, InstanceDef, Mark, time::Micros};
use sillage_proto::{Error, Lsn, Reason, excerpt, name, v1::CaptureJob};
use sillage_storage::Dir;

use crate::{
    dropped::Dropped,
    history::{ScanReport, Tombstone, Version},
    read::Plans,
    reader::Checkpoint,
    table::ChangeTable,
};

/// Where change tables live.
#[derive(Clone)]
pub struct Places {
    /// The checkpoint and the tables.
    pub home: Dir,
    /// Where net changes spill. Nothing in it outlives the process.
    pub spill: Dir,
    /// Other homes for tables, by name. Each is this node's alone.
    pub filegroups: BTreeMap<String, Dir>,
}

impl Places {
    /// The filegroup in which a new table that asks for `wanted` goes on this node.
    pub(crate) fn choose(&self, wanted: &str) -> String {
        if self.filegroups.contains_key(wanted) { wanted.to_owned() } else { String::new() }
    }

    pub(crate) fn dir(&self, filegroup: &str) -> sillage_storage::Result<&Dir> {
        let found =
            if filegroup.is_empty() { Some(&self.home) } else { self.filegroups.get(filegroup) };
        found.ok_or_else(|| {
            sillage_storage::Error::Setup(format!(
                "this node has change tables in the filegroup {filegroup}; start it with --filegroup {filegroup}=DIR"
            ))
        })
    }
}

/// Sizes that tests make small, to reach the edges quickly.
#[derive(Clone, Copy)]
pub struct Tuning {
    /// A block is sealed at this size, before compression.
    pub block_bytes: usize,
    /// A segment file takes no more blocks at this size.
    pub segment_bytes: u64,
    /// What each of the two sorts of a net range holds before it spills.
    pub sort_bytes: usize,
    /// How much log is read between checkpoints, at most.
    pub checkpoint_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            block_bytes: 64 << 10,
            segment_bytes: 8 << 20,
            sort_bytes: 32 << 20,
            checkpoint_bytes: 64 << 20,
        }
    }
}

/// Serves the change tables of a node.
pub struct Changes {
    pub(crate) history: u64,
    pub(crate) catalog: RwLock<Catalog>,
    pub(crate) plans: Plans,
    pub(crate) places: Places,
    /// The entry that a reader waits for, in each database that has a lane.
    pub(crate) awaited: Mutex<BTreeMap<Id, Index>>,
    /// The dropped instances that no consumer needs.
    pub(crate) released: Mutex<BTreeSet<Id>>,
    /// The last checkpoint. Whoever holds a clone keeps its files from being deleted.
    pub(crate) saved: Mutex<Arc<Checkpoint>>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub frontier: Lsn,
    pub databases: BTreeMap<Id, Database>,
    /// The ids of those, by folded name.
    pub names: BTreeMap<String, Id>,
    pub gaps: Arc<[Gap]>,
}

/// The entries that a restore jumped over: those between the two.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Gap {
    #[prost(uint64, tag = "1")]
    pub after: Index,
    #[prost(uint64, tag = "2")]
    pub before: Index,
}

/// A restored log goes on at the time in microseconds, times this. No cluster makes entries that
/// fast, so no two lives of one history ever use the same index.
pub const INDEXES_PER_MICROSECOND: u64 = 1024;

/// How far the log reader has come with a database that it reads apart from the others.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Lane {
    #[prost(message, required, tag = "1")]
    pub job: CaptureJob,
    /// The end of the last entry read for it.
    #[prost(message, required, tag = "2")]
    pub frontier: Mark,
    /// The oldest entry that reading on from there needs.
    #[prost(uint64, tag = "3")]
    pub keep_from: Index,
    /// The last entry to read, while the job is stopped.
    #[prost(uint64, optional, tag = "4")]
    pub stop: Option<Index>,
}

#[derive(Default)]
pub(crate) struct Database {
    pub name: String,
    /// Set while its job is stopped, paced or catching up.
    pub lane: Option<Lane>,
    /// `None` while capture is disabled.
    pub timeline: Option<Arc<ChangeTable>>,
    /// By folded name.
    pub instances: BTreeMap<String, Arc<Instance>>,
    pub dropped: BTreeMap<Id, Dropped>,
    /// Oldest first.
    pub tombstones: Vec<Tombstone>,
    /// Their sum, and then the latest, oldest first. They are not stored.
    pub reports: Vec<ScanReport>,
}

pub(crate) struct Instance {
    pub def: InstanceDef,
    /// The commit that enabled it.
    pub start: Lsn,
    pub create_time: Micros,
    pub table: Arc<ChangeTable>,
    /// Oldest first. The last is that of `def`.
    pub versions: Vec<Arc<Version>>,
}

impl Instance {
    /// The version that a change names.
    pub fn version(&self, schema: Id) -> sillage_storage::Result<&Version> {
        let found = self.versions.iter().rfind(|version| version.schema.id == schema);
        found.map(|version| &**version).ok_or_else(|| self.table.damaged("a change has no schema"))
    }

    /// The versions that have begun by `mark`, of which the first always counts.
    pub fn versions_at(&self, mark: Mark) -> &[Arc<Version>] {
        &self.versions[..self.versions.partition_point(|version| version.since <= mark).max(1)]
    }
}

impl Changes {
    /// Names the history that this node's LSNs belong to.
    pub fn history(&self) -> u64 {
        self.history
    }

    /// The log reader has read every commit up to here.
    pub fn frontier(&self) -> Lsn {
        self.catalog.read().frontier
    }

    /// The first entry after the last restore, or 0 if there has been none.
    pub fn restored_at(&self) -> Index {
        self.catalog.read().gaps.last().map_or(0, |gap| gap.before)
    }

    /// A folder in which nothing outlives the process.
    pub fn temp(&self) -> &Dir {
        &self.places.spill
    }

    /// How far a database has been captured.
    pub fn captured(&self, database: &str) -> Result<Lsn, Error> {
        let catalog = self.catalog.read();
        Ok(catalog.frontier_of(catalog.database(database)?.1))
    }

    /// Has a paced job capture up to the entry `index` without a pause, as a reader waits for it.
    /// Says whether the log reader now has something to do.
    pub fn hurry(&self, database: &str, index: Index) -> bool {
        let catalog = self.catalog.read();
        let paced = catalog
            .database(database)
            .ok()
            .filter(|(_, database)| database.lane.is_some() && !database.is_stopped());
        let Some((id, _)) = paced else { return false };
        let mut awaited = self.awaited.lock();
        let awaited = awaited.entry(id).or_default();
        index > std::mem::replace(awaited, index.max(*awaited))
    }

    /// Says whether net ranges may spill to disk. If not, those that do are given up.
    pub fn allow_spilling(&self, allowed: bool) {
        self.plans.allow_spilling(allowed);
    }

    /// Whether a database has been captured up to the entry `index`, or as far as it will be while
    /// its job is stopped.
    pub fn has_captured(&self, database: &str, index: Index) -> bool {
        let catalog = self.catalog.read();
        let lane = catalog.database(database).ok().and_then(|(_, database)| database.lane);
        let is_there =
            |lane: Lane| lane.frontier.lsn().index() >= index.min(lane.stop.unwrap_or(index));
        catalog.frontier.index() >= index && lane.is_none_or(is_there)
    }
}

impl Catalog {
    pub fn database(&self, wanted: &str) -> Result<(Id, &Database), Error> {
        let wanted = name::database_or_default(wanted);
        let id = self.names.get(wanted).or_else(|| self.names.get(&name::fold(wanted)));
        let found = id.and_then(|id| Some((*id, self.databases.get(id)?)));
        found.ok_or_else(|| Error::unknown_database(wanted))
    }

    pub fn add(&mut self, id: Id, database: Database) {
        self.names.insert(name::fold(&database.name), id);
        self.databases.insert(id, database);
    }

    pub fn remove(&mut self, id: Id) -> Option<Database> {
        let database = self.databases.remove(&id)?;
        self.names.remove(&name::fold(&database.name));
        Some(database)
    }

    pub fn frontier_of(&self, database: &Database) -> Lsn {
        database.lane.map_or(self.frontier, |lane| lane.frontier.lsn().min(self.frontier))
    }
}

impl Database {
    pub fn is_stopped(&self) -> bool {
        self.lane.is_some_and(|lane| lane.stop.is_some())
    }

    /// Its change tables, and its timeline.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<ChangeTable>> {
        let dropped = self.dropped.values().map(|dropped| &dropped.instance);
        self.instances.values().chain(dropped).map(|instance| &instance.table).chain(&self.timeline)
    }

    pub fn instance(&self, wanted: &str) -> Result<&Arc<Instance>, Error> {
        self.instances.get(&name::fold(wanted)).ok_or_else(|| {
            let mut error = Error::unknown_instance(wanted, &self.name);
            if let Some(gone) = self.tombstone(wanted) {
                error.message = format!("{}; stop reading it", gone.cause());
                error
                    .facts
                    .extend(gone.last.map(|last| ("last_lsn".into(), last.lsn().to_string())));
            }
            if self.is_stopped() {
                error.message +=
                    "; the capture job is stopped, and an instance appears only once it runs";
            }
            error
        })
    }

    /// Of the last instance that had this name and is gone.
    pub fn tombstone(&self, instance: &str) -> Option<&Tombstone> {
        self.tombstones.iter().rfind(|gone| name::matches(&gone.instance, instance))
    }

    pub fn timeline(&self) -> Result<&Arc<ChangeTable>, Error> {
        self.timeline.as_ref().ok_or_else(|| {
            let message = format!(
                "database {} has no change history; enable capture for one of its tables",
                excerpt(&self.name)
            );
            Error::new(Reason::CaptureDisabled, message)
        })
    }
}
