//! What the log reader records apart from changes: each instance's past schemas, tombstones of
//! dropped instances, and statistics of its own recent scans.

use std::sync::Arc;

use prost::Message;
use sillage_log::{Id, InstanceDef, Mark, time::Micros};
use sillage_proto::{Lsn, excerpt, v1::ChangeSchema};

/// One version of an instance's schema. This is a stored format.
#[derive(Clone, PartialEq, Message)]
pub struct Version {
    /// The schema.
    #[prost(message, required, tag = "1")]
    pub schema: ChangeSchema,
    /// The positions of the key's columns among the schema's columns.
    #[prost(uint32, repeated, tag = "2")]
    pub key: Vec<u32>,
    /// The mark of the schema event that began this version. For the first version, the start of
    /// the commit that enabled the instance.
    #[prost(message, required, tag = "3")]
    pub since: Mark,
    /// The time of that commit.
    #[prost(int64, tag = "4")]
    pub time: Micros,
    /// The statement that altered the table. Empty for the first version.
    #[prost(string, tag = "5")]
    pub statement: String,
}

impl Version {
    pub(crate) fn new(def: &InstanceDef, since: Mark, time: Micros, statement: String) -> Version {
        Version { schema: def.schema.clone(), key: def.key.clone(), since, time, statement }
    }
}

/// Whether two schemas of an instance have the same columns as their key, whatever their names.
pub(crate) fn is_same_key(one: &ChangeSchema, other: &ChangeSchema) -> bool {
    fn ids(schema: &ChangeSchema) -> impl Iterator<Item = Option<u32>> {
        let id =
            |name: &String| Some(schema.columns.iter().find(|column| column.name == *name)?.id);
        schema.key.iter().map(id)
    }
    one.id == other.id || ids(one).eq(ids(other))
}

/// An instance and its schemas, as far as its database has been captured.
#[derive(Clone)]
pub struct InstanceHistory {
    /// The instance's latest definition.
    pub def: InstanceDef,
    /// The lowest LSN at which a range in SQL can start.
    pub min_lsn: Lsn,
    /// The instance's schemas, oldest first. Never empty.
    pub versions: Vec<Arc<Version>>,
}

impl InstanceHistory {
    /// The last schema in `versions`.
    pub fn schema(&self) -> &ChangeSchema {
        self.versions.last().map_or(&self.def.schema, |version| &version.schema)
    }
}

/// Tells the readers of a dropped instance why it is gone. This is a stored format.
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
    /// The instance's last change, if it had any.
    #[prost(message, optional, tag = "6")]
    pub last: Option<Mark>,
}

/// How many tombstones a database keeps.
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

/// What the log reader captured of one database in one step, or in all since the node started.
#[derive(Clone, Copy, Default)]
pub struct ScanReport {
    /// The scan's number, from 1. The sum of all scans has 0.
    pub number: u64,
    /// When the scan began, by the monotonic clock.
    pub steady: Micros,
    /// The first commit captured.
    pub first: Lsn,
    /// The last commit captured.
    pub last: Lsn,
    /// The commit time of `last`.
    pub last_time: Micros,
    /// The number of commits captured.
    pub commits: u64,
    /// The number of changes, including schema events and gap events.
    pub changes: u64,
    /// The number of schema events.
    pub alterations: u64,
}

/// How many scan reports a database keeps, apart from their sum.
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
