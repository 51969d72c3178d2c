//! What PostgreSQL adds to a source's checkpoint, and the upgrade of what the first release stored.
//!
//! This is a stored format. Tags are never reused.

use prost::Message;
use sillage_source::{Description, Field, Heal, LeftOut, MirrorColumn, Record};

use super::describe::{Fact, hash};

/// An LSN as PostgreSQL prints it, such as "0/16B3748".
pub fn show(lsn: u64) -> String {
    tokio_postgres::types::PgLsn::from(lsn).to_string()
}

/// The detail of a position: the last commit before it, well enough to tell that from a commit at the
/// same LSN in another history of the server. It is empty if the slot has sent none.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Commit {
    /// The LSN at which the commit record starts.
    #[prost(uint64, tag = "1")]
    pub start: u64,
    /// The commit time, since 1970.
    #[prost(int64, tag = "2")]
    pub time_micros: i64,
}

/// Which WAL the position is of, and which publications its stream names.
#[derive(Clone, PartialEq, Message)]
pub struct State {
    /// The server's system identifier.
    #[prost(string, tag = "1")]
    pub system: String,
    #[prost(string, tag = "2")]
    pub timeline: String,
    /// The database's OID. 0 if that is not known.
    #[prost(uint32, tag = "3")]
    pub database: u32,
    /// The OID of the publication of changes.
    #[prost(uint32, tag = "4")]
    pub changes: u32,
    /// That of the publication of inserts, or 0 while the stream does not name one.
    #[prost(uint32, tag = "5")]
    pub inserts: u32,
}

/// The first release's state.
#[derive(Clone, PartialEq, Message)]
pub struct FirstState {
    /// Empty until the first copy was done.
    #[prost(string, tag = "1")]
    pub system: String,
    #[prost(string, tag = "2")]
    pub timeline: String,
    /// The publication's OID and xmin, with a colon between.
    #[prost(string, tag = "3")]
    pub publication: String,
    #[prost(uint64, tag = "4")]
    pub recopies: u64,
    #[prost(message, repeated, tag = "5")]
    pub tables: Vec<FirstTable>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FirstTable {
    #[prost(string, tag = "1")]
    mirror: String,
    /// 0 if the table was found gone.
    #[prost(uint32, tag = "2")]
    pub oid: u32,
    /// The OID of its row in `pg_publication_rel`.
    #[prost(uint32, tag = "3")]
    membership: u32,
    /// A field that is not among `columns` is excluded.
    #[prost(message, repeated, tag = "4")]
    fields: Vec<Field>,
    #[prost(message, repeated, tag = "5")]
    columns: Vec<MirrorColumn>,
    #[prost(int32, repeated, tag = "6")]
    key: Vec<i32>,
    #[prost(int32, tag = "7")]
    last_attnum: i32,
    #[prost(message, repeated, tag = "8")]
    files: Vec<FirstFile>,
    /// Set while the mirror was hidden.
    #[prost(uint64, optional, tag = "10")]
    hidden_until: Option<u64>,
    /// Whether a comparison was due.
    #[prost(bool, tag = "11")]
    is_suspect: bool,
}

#[derive(Clone, PartialEq, Message)]
struct FirstFile {
    #[prost(uint32, tag = "1")]
    table: u32,
    #[prost(uint32, tag = "2")]
    node: u32,
}

impl FirstState {
    pub fn state(&self) -> State {
        let changes = self.publication.split(':').next().and_then(|oid| oid.parse().ok());
        let (system, timeline) = (self.system.clone(), self.timeline.clone());
        State { system, timeline, changes: changes.unwrap_or_default(), ..State::default() }
    }
}

impl FirstTable {
    /// The first release knew only some of a table's marks. If those have lasted, the rest are taken
    /// as they are `now`, so that no table is read again. The search for drift checks that.
    pub fn record(self, now: Option<&Description>) -> Record {
        let files = self.files.iter().map(|file| hash(Fact::File, file.table, file.node));
        let known = Vec::from_iter(files.chain([hash(Fact::Membership, self.membership, 0)]));
        let marks = Vec::from_iter(now.iter().flat_map(|now| &now.marks).map(|mark| mark.hash));
        let leaves = Vec::from_iter(self.files.iter().map(|file| u64::from(file.table)));
        let has_new_part = now.is_some_and(|now| {
            now.shape.relatives.len() > leaves.len() && leaves != [now.shape.id]
        });
        let has_lasted = known.iter().all(|hash| marks.contains(hash)) && !has_new_part;
        let mut record = Record::default();
        record.marks = if has_lasted { marks } else { known };
        record.marks.sort_unstable();
        record.coverage.inserts.push(self.membership.into());
        record.is_hidden = self.hidden_until.is_some();
        record.heal =
            (record.is_hidden || self.is_suspect).then(|| Heal::new("it may have changed"));
        (record.mirror, record.id, record.is_orphan) =
            (self.mirror, self.oid.into(), self.oid == 0);
        (record.fields, record.columns) = (self.fields, self.columns);
        (record.key, record.last_field) = (self.key, self.last_attnum);
        for field in &mut record.fields {
            if record.columns.iter().all(|own| own.id != field.id) {
                field.set_left_out(LeftOut::Excluded);
            }
        }
        record
    }
}
