//! The in-memory list of a node's databases, capture instances and change tables, as far as the log
//! reader has built them.
//!
//! The *frontier* is the LSN up to which the log has been read. The log reader advances the
//! frontier only after every change up to it is in its table, and a read takes the frontier before
//! it looks at a table. So a read never sees part of a commit.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{MappedRwLockWriteGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use prost::Message;
use sillage_log::{Id, Index, InstanceDef, Mark, time::Micros};
use sillage_proto::{Error, Lsn, Reason, excerpt, name, v1::CaptureJob};

use crate::{
    history::{ScanReport, Tombstone, Version, is_same_key},
    table::ChangeTable,
};

/// The catalog behind its lock. Only the log reader writes to it.
pub(crate) struct SharedCatalog {
    /// The id of the cluster's history. Tokens carry it, so that another cluster's are refused.
    pub history: u64,
    lock: RwLock<Catalog>,
}

impl SharedCatalog {
    pub fn new(history: u64, catalog: Catalog) -> SharedCatalog {
        SharedCatalog { history, lock: RwLock::new(catalog) }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Catalog> {
        self.lock.read()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Catalog> {
        self.lock.write()
    }

    /// Locks the catalog to change one database. `None` if the database does not exist.
    pub fn edit(&self, database: Id) -> Option<MappedRwLockWriteGuard<'_, Database>> {
        RwLockWriteGuard::try_map(self.write(), |catalog| catalog.databases.get_mut(&database)).ok()
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// The log reader has read every commit up to here. A database with a lane may be behind.
    pub frontier: Lsn,
    pub databases: BTreeMap<Id, Database>,
    /// The ids of the databases, by folded name.
    names: BTreeMap<String, Id>,
    /// One gap for each restore, oldest first.
    pub gaps: Arc<[Gap]>,
}

/// The log indexes that a restore skipped: those strictly between `after` and `before`.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Gap {
    #[prost(uint64, tag = "1")]
    pub after: Index,
    #[prost(uint64, tag = "2")]
    pub before: Index,
}

/// A restored log continues at the index that is the current time in microseconds, times this
/// factor. No cluster makes entries that fast, so no index is used both before and after a restore.
pub const INDEXES_PER_MICROSECOND: u64 = 1024;

/// A database's own position in the log, while its capture job is stopped, paced or catching up.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Lane {
    /// The settings of the capture job.
    #[prost(message, required, tag = "1")]
    pub job: CaptureJob,
    /// The end of the last entry that was read for this database.
    #[prost(message, required, tag = "2")]
    pub frontier: Mark,
    /// The oldest entry that is needed to continue from `frontier`.
    #[prost(uint64, tag = "3")]
    pub keep_from: Index,
    /// The last entry to read. Set only while the capture job is stopped.
    #[prost(uint64, optional, tag = "4")]
    pub stop: Option<Index>,
}

#[derive(Default)]
pub(crate) struct Database {
    pub name: String,
    /// Set while the capture job is stopped, paced or catching up.
    pub lane: Option<Lane>,
    /// Has one record for each captured commit. `None` while capture is disabled.
    pub timeline: Option<Arc<ChangeTable>>,
    /// The live instances, by folded name.
    pub instances: BTreeMap<String, Arc<Instance>>,
    /// The dropped instances that a consumer may still need, by id.
    pub dropped: BTreeMap<Id, Dropped>,
    /// Oldest first.
    pub tombstones: Vec<Tombstone>,
    /// The sum of all scan reports, and then the latest reports, oldest first. Not stored.
    pub reports: Vec<ScanReport>,
}

/// A capture instance and its change table. An alteration replaces the whole value.
pub(crate) struct Instance {
    pub def: InstanceDef,
    /// The commit that enabled the instance.
    pub start: Lsn,
    pub create_time: Micros,
    pub table: Arc<ChangeTable>,
    /// Every schema that the instance has had, oldest first. The last is the schema of `def`.
    pub versions: Vec<Arc<Version>>,
}

/// An instance that is kept after its drop, for the consumers that have yet to read it.
#[derive(Clone)]
pub(crate) struct Dropped {
    pub instance: Arc<Instance>,
    /// The commit that dropped the instance.
    pub at: Lsn,
    pub time: Micros,
}

impl Instance {
    /// The lowest LSN that can be read once the changes up to `removed` are gone.
    pub fn min_lsn(&self, removed: Mark) -> Lsn {
        self.start.max(removed.lsn().next())
    }

    /// The version whose schema has the id `schema`.
    pub fn version(&self, schema: Id) -> sillage_storage::Result<&Version> {
        let found = self.versions.iter().rfind(|version| version.schema.id == schema);
        found.map(|version| &**version).ok_or_else(|| self.table.damaged("a change has no schema"))
    }

    /// The versions that have begun by `mark`. The first version is always included.
    pub fn versions_at(&self, mark: Mark) -> &[Arc<Version>] {
        &self.versions[..self.versions.partition_point(|version| version.since <= mark).max(1)]
    }

    /// The version that a change at `mark` has.
    pub fn version_at(&self, mark: Mark) -> &Version {
        let versions = self.versions_at(mark);
        &versions[versions.len() - 1]
    }

    /// The commit of the last schema event after `after`, up to `end`, that gives the instance
    /// another key, or takes its key away.
    pub fn last_key_change(&self, after: Mark, end: Mark) -> Option<Lsn> {
        let pairs = self.versions_at(end).windows(2).rev();
        let mut pairs = pairs.take_while(|pair| pair[1].since > after);
        let pair = pairs.find(|pair| !is_same_key(&pair[0].schema, &pair[1].schema))?;
        Some(pair[1].since.lsn())
    }
}

impl Catalog {
    pub fn new(frontier: Lsn, gaps: &[Gap]) -> Catalog {
        Catalog { frontier, gaps: gaps.into(), ..Catalog::default() }
    }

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

    /// How far `database` has been captured.
    pub fn frontier_of(&self, database: &Database) -> Lsn {
        database.lane.map_or(self.frontier, |lane| lane.frontier.lsn().min(self.frontier))
    }
}

impl Database {
    pub fn is_stopped(&self) -> bool {
        self.lane.is_some_and(|lane| lane.stop.is_some())
    }

    /// The change tables of the live and the dropped instances, and the timeline.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<ChangeTable>> {
        let dropped = self.dropped.values().map(|dropped| &dropped.instance);
        self.instances.values().chain(dropped).map(|instance| &instance.table).chain(&self.timeline)
    }

    /// Adds a live instance, in place of any that has the same name.
    pub fn put_instance(&mut self, instance: Arc<Instance>) {
        self.instances.insert(name::fold(&instance.def.schema.instance), instance);
    }

    /// The live instance named `wanted`, or an error that says why there is none.
    pub fn instance(&self, wanted: &str) -> Result<&Arc<Instance>, Error> {
        self.instances.get(&name::fold(wanted)).ok_or_else(|| {
            let mut error = Error::unknown_instance(wanted, &self.name);
            if let Some(gone) = self.tombstone(wanted) {
                error.message = format!("{}; stop reading it", gone.cause());
                let last_lsn = gone.last.map(|last| ("last_lsn".into(), last.lsn().to_string()));
                error.facts.extend(last_lsn);
            }
            if self.is_stopped() {
                error.message +=
                    "; the capture job is stopped, and an instance appears only once it runs";
            }
            error
        })
    }

    /// The tombstone of the last dropped instance that had this name.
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
