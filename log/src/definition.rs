//! The definitions of catalog objects. An effect always carries a whole definition, never a diff.

use std::collections::BTreeMap;

use prost::Message;
use sillage_proto::v1::{
    ChangeSchema, CheckConstraint, Column, Job, ReferentialAction, Trigger, Value, View,
};

use crate::{Id, Index};

/// A database.
#[derive(Clone, PartialEq, Message)]
pub struct DatabaseDef {
    /// The database's id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// The database's name.
    #[prost(string, tag = "2")]
    pub name: String,
}

/// A schema.
#[derive(Clone, PartialEq, Message)]
pub struct SchemaDef {
    /// The schema's database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The schema's name.
    #[prost(string, tag = "2")]
    pub name: String,
}

/// A table.
#[derive(Clone, PartialEq, Message)]
pub struct TableDef {
    /// The table's id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// The table's database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// The name of the table's schema.
    #[prost(string, tag = "3")]
    pub schema: String,
    /// The table's name.
    #[prost(string, tag = "4")]
    pub name: String,
    /// The version of this definition, from 1.
    #[prost(uint32, tag = "5")]
    pub version: u32,
    /// The table's columns.
    #[prost(message, repeated, tag = "6")]
    pub columns: Vec<Column>,
    /// The positions in `columns` of the primary key's columns.
    #[prost(uint32, repeated, tag = "7")]
    pub primary_key: Vec<u32>,
    /// The table's indexes and foreign keys.
    #[prost(message, repeated, tag = "8")]
    pub indexes: Vec<IndexDef>,
    /// The name of the primary key.
    #[prost(string, tag = "9")]
    pub primary_key_name: String,
    /// The table's check constraints.
    #[prost(message, repeated, tag = "10")]
    pub checks: Vec<CheckConstraint>,
    /// The table's triggers, in the order in which they fire.
    #[prost(message, repeated, tag = "11")]
    pub triggers: Vec<TriggerDef>,
    /// The columns that were added or dropped without rewriting rows, oldest first.
    #[prost(message, repeated, tag = "12")]
    pub shifts: Vec<Shift>,
    /// The highest id that any column of the table has had.
    #[prost(uint32, tag = "13")]
    pub last_column: u32,
    /// The user who owns the table.
    #[prost(uint32, tag = "14")]
    pub owner: Id,
    /// For a mirror, the source that is its only writer.
    #[prost(uint32, optional, tag = "15")]
    pub source: Option<Id>,
    /// Whether the mirror is visible only to its source, as the initial copy is not finished.
    #[prost(bool, tag = "16")]
    pub hidden: bool,
    /// Whether rows of the mirror may still have a column's old type, and so must not be read.
    #[prost(bool, tag = "17")]
    pub is_mistyped: bool,
    /// Whether a change of the mirror's source has not fitted its rows, so that a heal is due.
    #[prost(bool, tag = "18")]
    pub has_misfit: bool,
    /// Whether the mirror has had a gap since it was last healed.
    #[prost(bool, tag = "19")]
    pub has_gap: bool,
}

/// An index.
#[derive(Clone, PartialEq, Message)]
pub struct IndexDef {
    /// The index's id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// The index's name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The positions of the index's columns among the table's columns.
    #[prost(uint32, repeated, tag = "3")]
    pub columns: Vec<u32>,
    /// Whether the index is non-unique.
    #[prost(bool, tag = "4")]
    pub shared: bool,
    /// Set if the index is a foreign key. Such an index is always `shared`.
    #[prost(message, optional, tag = "5")]
    pub reference: Option<Reference>,
    /// Whether it serves only the cascades of a mirror's source. Such an index is always `shared`.
    #[prost(bool, tag = "6")]
    pub is_link: bool,
}

/// A capture instance. It describes its table fully, so capture never has to look at the table.
#[derive(Clone, PartialEq, Message)]
pub struct InstanceDef {
    /// The instance's id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// The instance's database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// The table that is captured.
    #[prost(uint32, tag = "3")]
    pub table: Id,
    /// The instance's name and columns, as pages carry them.
    #[prost(message, required, tag = "4")]
    pub schema: ChangeSchema,
    /// The ascending positions of the captured columns among the table's columns. Empty if the
    /// instance captures all columns.
    #[prost(uint32, repeated, tag = "5")]
    pub projection: Vec<u32>,
    /// The positions of the key's columns among the captured columns. Empty if there is no key.
    #[prost(uint32, repeated, tag = "6")]
    pub key: Vec<u32>,
    /// The name of the unique index that is the key, if an index is.
    #[prost(string, tag = "7")]
    pub index: String,
    /// The filegroup for the instance's change table. Empty for the data folder.
    #[prost(string, tag = "8")]
    pub filegroup: String,
    /// The name of the gating role. Empty if there is none.
    #[prost(string, tag = "9")]
    pub role: String,
    /// The text of the capture filter. Empty if there is none. The leader evaluates the filter, and
    /// logs the verdicts in each [`RowChange`](crate::RowChange).
    #[prost(string, tag = "10")]
    pub filter: String,
    /// The tables that the filter looks up.
    #[prost(uint32, repeated, tag = "11")]
    pub lookups: Vec<Id>,
    /// The user whose rights the filter reads with.
    #[prost(uint32, tag = "12")]
    pub owner: Id,
    /// Whether net changes are turned off, even though the instance has a key.
    #[prost(bool, tag = "13")]
    pub without_net: bool,
}

/// A column that was added or dropped without rewriting any row. Older rows are adjusted as they
/// are read.
#[derive(Clone, PartialEq, Message)]
pub struct Shift {
    /// Rows stored under an earlier version of the table need this adjustment.
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// The position of the dropped column. `None` if a column was added at the end.
    #[prost(uint32, optional, tag = "2")]
    pub dropped: Option<u32>,
    /// The value of the added column in those rows.
    #[prost(message, required, tag = "3")]
    pub fill: Value,
}

/// The target of a foreign key. The index's columns are in the order of the parent's key.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Reference {
    /// The parent table.
    #[prost(uint32, tag = "1")]
    pub table: Id,
    /// The parent's unique index, or `None` for the parent's primary key.
    #[prost(uint32, optional, tag = "2")]
    pub index: Option<Id>,
    /// What a delete of the parent row does.
    #[prost(enumeration = "ReferentialAction", tag = "3")]
    pub on_delete: i32,
    /// What a change of the parent row's key does.
    #[prost(enumeration = "ReferentialAction", tag = "4")]
    pub on_update: i32,
}

/// A trigger.
#[derive(Clone, PartialEq, Message)]
pub struct TriggerDef {
    /// The trigger in the API's form.
    #[prost(message, required, tag = "1")]
    pub trigger: Trigger,
    /// The user whose rights the trigger runs with.
    #[prost(uint32, tag = "2")]
    pub owner: Id,
}

/// A change of a table's definition, as one of the table's instances sees it.
#[derive(Clone, PartialEq, Message)]
pub struct Alteration {
    /// The instance's new definition, whose schema has a new id.
    #[prost(message, required, tag = "1")]
    pub instance: InstanceDef,
    /// The statement that altered the table.
    #[prost(string, tag = "2")]
    pub statement: String,
}

/// A view.
#[derive(Clone, PartialEq, Message)]
pub struct ViewDef {
    /// The view's id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// The view's database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// The view in the API's form.
    #[prost(message, required, tag = "3")]
    pub view: View,
    /// The user who owns the view, and whose rights the view reads with.
    #[prost(uint32, tag = "4")]
    pub owner: Id,
    /// The names of the query's columns when the view was created. Empty if the leader could not
    /// determine them.
    #[prost(string, repeated, tag = "5")]
    pub given: Vec<String>,
}

/// A user or a role.
#[derive(Clone, PartialEq, Message)]
pub struct PrincipalDef {
    /// The principal's id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// The principal's name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Whether the principal is a user, and not a role.
    #[prost(bool, tag = "3")]
    pub is_user: bool,
    /// The SCRAM verifier of the password, in PostgreSQL's format. Empty if there is no password.
    #[prost(string, tag = "4")]
    pub verifier: String,
    /// The SHA-256 of the token, in base64. Empty if there is no token.
    #[prost(string, tag = "5")]
    pub token_hash: String,
    /// The roles that the principal is a direct member of.
    #[prost(uint32, repeated, tag = "6")]
    pub roles: Vec<Id>,
    /// The privileges granted directly to the principal.
    #[prost(message, repeated, tag = "7")]
    pub grants: Vec<Grant>,
}

/// Privileges on a database, or on one schema, table or view in it.
#[derive(Clone, PartialEq, Message)]
pub struct Grant {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The folded name of the schema, for a grant on a schema.
    #[prost(string, tag = "2")]
    pub schema: String,
    /// The table or view, for a grant on such an object.
    #[prost(uint32, optional, tag = "3")]
    pub object: Option<Id>,
    /// One bit for each `Privilege`, by its number.
    #[prost(uint32, tag = "4")]
    pub privileges: u32,
}

/// A job: a source or a sync. For a database's capture job, see
/// [`CaptureJobDef`](crate::CaptureJobDef).
#[derive(Clone, PartialEq, Message)]
pub struct JobDef {
    /// The job's id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// The job's database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// The job's settings. Their URL can contain a password.
    #[prost(message, required, tag = "3")]
    pub job: Job,
    /// How many times the job has been defined, from 1.
    #[prost(uint64, tag = "4")]
    pub revision: u64,
    /// The entry that last defined the job. If the cluster has been restored since that entry, the
    /// job is paused.
    #[prost(uint64, tag = "5")]
    pub since: Index,
    /// Whether a person has paused the job.
    #[prost(bool, tag = "6")]
    pub paused: bool,
    /// Why the job has stopped. Empty if it has not failed.
    #[prost(string, tag = "7")]
    pub failure: String,
    /// How many times a fresh copy has been asked for.
    #[prost(uint64, tag = "8")]
    pub recopies: u64,
    /// Identifies the external database that the job reads or writes.
    #[prost(string, tag = "9")]
    pub identity: String,
    /// The job's tables in that database.
    #[prost(string, repeated, tag = "10")]
    pub tables: Vec<String>,
    /// A hash of the request that added the job, by which a retry of that request is recognized.
    #[prost(bytes = "vec", tag = "11")]
    pub asked: Vec<u8>,
    /// How many times a fresh copy of one table has been asked for, by its folded name.
    #[prost(btree_map = "string, uint64", tag = "12")]
    pub table_recopies: BTreeMap<String, u64>,
    /// The member that runs a sync, or 0 for whichever leads. It is set only while every member knows
    /// [`HEALING_LEVEL`](crate::HEALING_LEVEL).
    #[prost(uint64, tag = "13")]
    pub node: u64,
    /// The id of the change that a webhook was last asked to skip.
    #[prost(string, tag = "14")]
    pub skip: String,
    /// How many times a webhook has been asked to replay what it skipped.
    #[prost(uint64, tag = "15")]
    pub replays: u64,
}

impl InstanceDef {
    /// Whether the instance serves net changes.
    pub fn supports_net_changes(&self) -> bool {
        !self.key.is_empty() && !self.without_net
    }
}
