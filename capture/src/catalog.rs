//! The change tables of a node, as its log reader has built them so far.
//!
//! The reader moves the frontier only after all changes up to it are in their tables, and a read
//! takes the frontier before it looks at a table. So a read never sees part of a commit.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use sillage_proto::{Error, Lsn, Reason, excerpt, name};
use sillage_storage::Dir;

use crate::{
    log::{Id, InstanceDef},
    read::Plans,
    table::ChangeTable,
    time::Micros,
};

/// Where change tables live.
#[derive(Clone)]
pub struct Places {
    /// The checkpoint and the tables.
    pub home: Dir,
    /// Where net changes spill. Nothing in it outlives the process.
    pub spill: Dir,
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
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub frontier: Lsn,
    pub databases: BTreeMap<Id, Database>,
}

pub(crate) struct Database {
    pub name: String,
    /// `None` while capture is disabled.
    pub timeline: Option<Arc<ChangeTable>>,
    /// By folded name.
    pub instances: BTreeMap<String, Arc<Instance>>,
}

pub(crate) struct Instance {
    pub def: InstanceDef,
    /// The commit that enabled it.
    pub start: Lsn,
    pub create_time: Micros,
    pub table: ChangeTable,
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
}

impl Catalog {
    pub fn database(&self, wanted: &str) -> Result<&Database, Error> {
        let wanted = name::database_or_default(wanted);
        let found = self.databases.values().find(|database| name::matches(&database.name, wanted));
        found.ok_or_else(|| Error::unknown_database(wanted))
    }
}

impl Database {
    pub fn instance(&self, wanted: &str) -> Result<&Arc<Instance>, Error> {
        self.instances
            .get(&name::fold(wanted))
            .ok_or_else(|| Error::unknown_instance(wanted, &self.name))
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
