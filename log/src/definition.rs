//! What the catalog holds of each object. An effect carries a whole definition, never a part.

use prost::Message;
use sillage_proto::v1::{ChangeSchema, CheckConstraint, Column, ReferentialAction, Trigger, Value};

use super::Id;

/// A database.
#[derive(Clone, PartialEq, Message)]
pub struct DatabaseDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
}

/// A schema.
#[derive(Clone, PartialEq, Message)]
pub struct SchemaDef {
    /// Its database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
}

/// A table.
#[derive(Clone, PartialEq, Message)]
pub struct TableDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// The name of its schema.
    #[prost(string, tag = "3")]
    pub schema: String,
    /// Its name.
    #[prost(string, tag = "4")]
    pub name: String,
    /// The version of this definition, from 1.
    #[prost(uint32, tag = "5")]
    pub version: u32,
    /// Its columns.
    #[prost(message, repeated, tag = "6")]
    pub columns: Vec<Column>,
    /// The places in `columns` of its primary key.
    #[prost(uint32, repeated, tag = "7")]
    pub primary_key: Vec<u32>,
    /// Its indexes and foreign keys.
    #[prost(message, repeated, tag = "8")]
    pub indexes: Vec<IndexDef>,
    /// The name of its primary key.
    #[prost(string, tag = "9")]
    pub primary_key_name: String,
    /// Its check constraints.
    #[prost(message, repeated, tag = "10")]
    pub checks: Vec<CheckConstraint>,
    /// Its triggers, in the order in which they fire.
    #[prost(message, repeated, tag = "11")]
    pub triggers: Vec<TriggerDef>,
    /// Oldest first.
    #[prost(message, repeated, tag = "12")]
    pub shifts: Vec<Shift>,
    /// The highest id that a column of it has had.
    #[prost(uint32, tag = "13")]
    pub last_column: u32,
    /// The user who owns it.
    #[prost(uint32, tag = "14")]
    pub owner: Id,
    /// For a mirror, the source that alone writes it.
    #[prost(uint32, optional, tag = "15")]
    pub source: Option<Id>,
    /// Whether only that source sees it, as its copy is not done.
    #[prost(bool, tag = "16")]
    pub hidden: bool,
}

/// An index.
#[derive(Clone, PartialEq, Message)]
pub struct IndexDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The places of its columns in the table's.
    #[prost(uint32, repeated, tag = "3")]
    pub columns: Vec<u32>,
    /// Whether many rows can have the same values in it.
    #[prost(bool, tag = "4")]
    pub shared: bool,
    /// Set if it is a foreign key, which is always shared.
    #[prost(message, optional, tag = "5")]
    pub reference: Option<Reference>,
}

/// A capture instance, with all that the log reader needs to know of its table.
#[derive(Clone, PartialEq, Message)]
pub struct InstanceDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// Its table.
    #[prost(uint32, tag = "3")]
    pub table: Id,
    /// Its name and columns, as pages give them.
    #[prost(message, required, tag = "4")]
    pub schema: ChangeSchema,
    /// The ascending places of the captured columns in the table's. Empty if it has no list.
    #[prost(uint32, repeated, tag = "5")]
    pub projection: Vec<u32>,
    /// The places of its key among the captured columns. Empty if it has no key.
    #[prost(uint32, repeated, tag = "6")]
    pub key: Vec<u32>,
    /// The unique index that is its key, if one is.
    #[prost(string, tag = "7")]
    pub index: String,
    /// The directory that its change table should be in, if not the data folder.
    #[prost(string, tag = "8")]
    pub filegroup: String,
    /// The name of its gating role, if it has one.
    #[prost(string, tag = "9")]
    pub role: String,
    /// Its capture filter, if it has one. The log reader sees only the verdicts.
    #[prost(string, tag = "10")]
    pub filter: String,
    /// The tables that the filter looks up.
    #[prost(uint32, repeated, tag = "11")]
    pub lookups: Vec<Id>,
    /// The user whose rights the filter reads with.
    #[prost(uint32, tag = "12")]
    pub owner: Id,
    /// Whether it serves no net changes, though it has a key.
    #[prost(bool, tag = "13")]
    pub without_net: bool,
}

/// A column that was added or dropped with no row rewritten.
#[derive(Clone, PartialEq, Message)]
pub struct Shift {
    /// Rows of earlier versions have yet to follow it.
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// The place of the column that was dropped. `None` if one was added after all others.
    #[prost(uint32, optional, tag = "2")]
    pub dropped: Option<u32>,
    /// The value of the added column in those rows.
    #[prost(message, required, tag = "3")]
    pub fill: Value,
}

/// What makes an index a foreign key. Its columns are in the order of the parent's key.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Reference {
    /// The parent table.
    #[prost(uint32, tag = "1")]
    pub table: Id,
    /// Its unique index, or `None` for its primary key.
    #[prost(uint32, optional, tag = "2")]
    pub index: Option<Id>,
    /// What a delete of the parent does.
    #[prost(enumeration = "ReferentialAction", tag = "3")]
    pub on_delete: i32,
    /// What a change of its key does.
    #[prost(enumeration = "ReferentialAction", tag = "4")]
    pub on_update: i32,
}

/// A trigger.
#[derive(Clone, PartialEq, Message)]
pub struct TriggerDef {
    /// As the API has it.
    #[prost(message, required, tag = "1")]
    pub trigger: Trigger,
    /// The user whose rights it runs with.
    #[prost(uint32, tag = "2")]
    pub owner: Id,
}

/// A change of a table, as one of its instances sees it.
#[derive(Clone, PartialEq, Message)]
pub struct Alteration {
    /// The instance from now on. Its schema has a new id.
    #[prost(message, required, tag = "1")]
    pub instance: InstanceDef,
    /// The statement.
    #[prost(string, tag = "2")]
    pub statement: String,
}

/// A view.
#[derive(Clone, PartialEq, Message)]
pub struct ViewDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// As the API has it.
    #[prost(message, required, tag = "3")]
    pub view: sillage_proto::v1::View,
    /// The user who owns it, and whose rights it reads with.
    #[prost(uint32, tag = "4")]
    pub owner: Id,
    /// The names of its query's columns when it was made. Empty if the leader could not tell.
    #[prost(string, repeated, tag = "5")]
    pub given: Vec<String>,
}

/// A user or a role.
#[derive(Clone, PartialEq, Message)]
pub struct PrincipalDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Whether it is a user.
    #[prost(bool, tag = "3")]
    pub is_user: bool,
    /// The SCRAM verifier of its password, as PostgreSQL writes it. Empty if it has none.
    #[prost(string, tag = "4")]
    pub verifier: String,
    /// The SHA-256 of its token, in base64. Empty if it has none.
    #[prost(string, tag = "5")]
    pub token_hash: String,
    /// The roles that it was made a member of.
    #[prost(uint32, repeated, tag = "6")]
    pub roles: Vec<Id>,
    /// What it was granted.
    #[prost(message, repeated, tag = "7")]
    pub grants: Vec<Grant>,
}

/// Privileges on a database, or on one part of it.
#[derive(Clone, PartialEq, Message)]
pub struct Grant {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The folded name of the schema, if it is on one.
    #[prost(string, tag = "2")]
    pub schema: String,
    /// The table or view, if it is on one.
    #[prost(uint32, optional, tag = "3")]
    pub object: Option<Id>,
    /// One bit for each `Privilege`, by its number.
    #[prost(uint32, tag = "4")]
    pub privileges: u32,
}

/// A source or a sync. The API calls it a job, which here is a database's capture job.
#[derive(Clone, PartialEq, Message)]
pub struct JobDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// Its settings. Their URL can have a password.
    #[prost(message, required, tag = "3")]
    pub job: sillage_proto::v1::Job,
    /// How often it has been defined, from 1.
    #[prost(uint64, tag = "4")]
    pub revision: u64,
    /// The entry that last defined it. If the cluster has been restored since, it is paused.
    #[prost(uint64, tag = "5")]
    pub since: super::Index,
    /// Whether a person has paused it.
    #[prost(bool, tag = "6")]
    pub paused: bool,
    /// Why it has stopped. Empty if it has not.
    #[prost(string, tag = "7")]
    pub failure: String,
    /// How often a fresh copy has been asked for.
    #[prost(uint64, tag = "8")]
    pub recopies: u64,
    /// Tells its other database from any other.
    #[prost(string, tag = "9")]
    pub identity: String,
    /// Its tables there.
    #[prost(string, repeated, tag = "10")]
    pub tables: Vec<String>,
    /// A hash of the request that added it, by which a retry is known.
    #[prost(bytes = "vec", tag = "11")]
    pub asked: Vec<u8>,
}

impl InstanceDef {
    /// Whether it serves net changes.
    pub fn supports_net_changes(&self) -> bool {
        !self.key.is_empty() && !self.without_net
    }
}
