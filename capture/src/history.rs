//! What the log reader remembers beside changes: the schemas that an instance has had, the
//! instances that have gone, and its own recent work.

use std::sync::Arc;

use prost::Message;
use sillage_log::{Id, InstanceDef, Mark, time::Micros};
use sillage_proto::{Lsn, excerpt, v1::ChangeSchema};

/// One schema of an instance. It is a stored format.
#[derive(Clone, PartialEq, Message)]
pub struct Version {
    /// The schema.
    #[prost(message, required, tag = "1")]
    pub schema: ChangeSchema,
    /// The places of the key among its columns.
    #[prost(uint32, repeated, tag = "2")]
    pub key: Vec<u32>,
    /// Its event or, for the first, the start of the commit that enabled the instance.
    #[prost(message, required, tag = "3")]
    pub since: Mark,
    /// The time of that commit.
    #[prost(int64, tag = "4")]
    pub time: Micros,
    /// The statement that brought it. Empty for the first.
    #[prost(string, tag = "5")]
    pub statement: String,
}

impl Version {
    pub(crate) fn new(def: &InstanceDef, since: Mark, time: Micros, statement: String) -> Version {
        Version { schema: def.schema.clone(), key: def.key.clone(), since, time, statement }
    }
}

/// An instance, as far as its database is captured.
#[derive(Clone)]
pub struct InstanceHistory {
    /// Its latest definition.
    pub def: InstanceDef,
    /// The least LSN of a range in SQL.
    pub min_lsn: Lsn,
    /// Oldest first, and never empty.
    pub versions: Vec<Arc<Version>>,
}

impl InstanceHistory {
    /// The last of its schemas.
    pub fn schema(&self) -> &ChangeSchema {
        self.versions.last().map_or(&self.def.schema, |version| &version.schema)
    }
}

/// Tells the readers of an instance why it is gone. It is a stored format.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Tombstone {
    #[prost(string, tag = "1")]
    pub instance: String,
    #[prost(uint32, tag = "2")]
    pub table: Id,
    #[prost(string, tag = "3")]
    pub table_name: String,
    #[prost(message, required, tag = "4")]
    pub at: Mark,
    /// Whether the same commit dropped the table.
    #[prost(bool, tag = "5")]
    pub with_table: bool,
    /// Its last change, if it had any.
    #[prost(message, optional, tag = "6")]
    pub last: Option<Mark>,
}

/// How many a database keeps.
pub(crate) const TOMBSTONES: usize = 256;

impl Tombstone {
    pub fn cause(&self) -> String {
        let (instance, table, lsn) =
            (excerpt(&self.instance), excerpt(&self.table_name), self.at.lsn());
        let cause = match self.with_table {
            true => format!("its table {table} was dropped"),
            false => format!("it was disabled for table {table}"),
        };
        format!("capture instance {instance} is gone, as {cause} at {lsn}")
    }
}

/// What the log reader captured of a database in one step, or in all since the node started.
#[derive(Clone, Copy, Default)]
pub struct ScanReport {
    /// From 1, or 0 for the sum of all.
    pub number: u64,
    /// When it began, by the steady clock.
    pub steady: Micros,
    /// Its first commit.
    pub first: Lsn,
    /// Its last commit.
    pub last: Lsn,
    /// The time of that.
    pub last_time: Micros,
    /// How many commits it captured.
    pub commits: u64,
    /// How many changes, schema events among them.
    pub changes: u64,
    /// How many schema events.
    pub alterations: u64,
}

/// How many a database keeps, beside their sum.
pub(crate) const SCAN_REPORTS: usize = 32;

impl ScanReport {
    pub(crate) fn add(&mut self, later: &ScanReport) {
        if self.commits == 0 {
            (self.steady, self.first) = (later.steady, later.first);
        }
        (self.last, self.last_time) = (later.last, later.last_time);
        self.commits += later.commits;
        self.changes += later.changes;
        self.alterations += later.alterations;
    }
}
