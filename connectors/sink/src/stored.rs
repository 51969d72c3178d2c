//! The state that a sync keeps in its target, as JSON beside its lease and its position.
//!
//! This is a stored format. Field names are part of it, and a change that an earlier release would
//! misread needs a new [`VERSION`].

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use sillage_connector::fatal;
use sillage_proto::{
    Result,
    name::{self, TableName},
    v1::{Column, ColumnType, Value},
};

/// Version 1 has no table that is due and no step, and is written while there is neither.
const VERSION: u32 = 2;

/// A place in the changes: an LSN, and a seqval in that commit.
pub type Mark = (String, u64);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SyncState {
    version: u32,
    /// How many of the requested recopies have been made.
    pub recopies: u64,
    /// The same for single tables, by folded name. A count outlives its table, as that of the requests does.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub table_recopies: BTreeMap<String, u64>,
    /// The last applied change, if DDL has split its commit.
    pub inside: Option<Mark>,
    /// The tables that the target has.
    pub tables: Vec<SyncedTable>,
    /// The listed names of tables that were dropped here, and are no longer followed.
    pub dropped: Vec<String>,
    /// Dropped tables, each kept until a new table of the same name inherits its rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<SyncedTable>,
    /// The snapshot of the load that is under way. The position is its LSN.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// A step that commits by itself and may have been taken, with its table's state after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<(Step, SyncedTable)>,
}

/// A table's name in a target.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableRef {
    /// Empty if the target has no schemas.
    pub schema: String,
    /// The name within the schema.
    pub table: String,
}

impl TableRef {
    /// Whether some target would take the two for one table.
    pub(crate) fn matches(&self, other: &TableRef) -> bool {
        name::matches(&self.schema, &other.schema) && name::matches(&self.table, &other.table)
    }
}

impl fmt::Display for TableRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.schema {
            "" => f.write_str(&self.table),
            schema => TableName::new(schema, &self.table).fmt(f),
        }
    }
}

/// Why a table waits for a load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Due {
    /// For the status. Empty for a first load.
    pub cause: String,
    /// The last change that the target's table has had. `None` for a first load.
    pub since: Option<Mark>,
    /// Whether rows that were never ours may be deleted.
    pub deletes: bool,
    /// Whether a person has asked for it.
    pub is_requested: bool,
    /// How far it has been filled from the state's snapshot.
    pub fill: Option<Fill>,
}

/// A table that was empty, and gets a snapshot's pages in many transactions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    /// Its name in the snapshot, and the ids of its columns there.
    pub name: String,
    pub columns: Vec<u32>,
    /// The token of the next page.
    pub token: String,
    /// The rows so far, and their size.
    pub rows: u64,
    pub bytes: u64,
}

/// A synced table as the target has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncedTable {
    /// The table's name in the job's settings, which a rename of the table does not change.
    pub listed: String,
    /// Our table's id.
    pub id: u64,
    /// The capture instance that feeds the table.
    pub instance: String,
    /// Its name in the target.
    pub target: TableRef,
    /// The columns that the target gets.
    pub columns: Vec<SyncedColumn>,
    /// The ids of the key's columns.
    pub key: Vec<u32>,
    /// The ids of the excluded columns, so that a renamed column stays excluded.
    pub excluded: Vec<u32>,
    /// The last name of each excluded column, so that a new column of that name is excluded too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub excluded_names: BTreeMap<u32, String>,
    /// The target's names of columns that were dropped here and kept in the target.
    pub kept: Vec<String>,
    /// Set while the table is not as of the position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) due: Option<Due>,
    /// The last [`Inspection::fingerprint`](crate::Inspection), unless the sync has altered the table since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fingerprint: Vec<u32>,
    /// An LSN up to which it has every commit, though the position may be before that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ahead: Option<String>,
    /// For a log, the LSN after which it has every change, in the columns that it has now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) logged_after: Option<String>,
}

impl SyncedTable {
    /// Whether it waits for a load.
    pub fn is_due(&self) -> bool {
        self.due.is_some()
    }

    /// The places of the key's columns in `columns`.
    pub fn key_places(&self) -> impl Iterator<Item = usize> {
        self.key.iter().filter_map(|id| self.columns.iter().position(|own| own.id == *id))
    }

    /// The target's names of the key's columns.
    pub fn key_names(&self) -> Vec<String> {
        self.key_places().map(|at| self.columns[at].target.clone()).collect()
    }

    /// Has the table loaded. One that is due already keeps its cause.
    pub(crate) fn make_due(&mut self, cause: impl Into<String>, since: Mark) -> &mut Due {
        let (cause, since) = (cause.into(), Some(since));
        self.due.get_or_insert(Due { cause, since, ..Due::default() })
    }
}

/// One of our columns, and its name in the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncedColumn {
    /// Our id of it.
    pub id: u32,
    /// Our name for it.
    pub name: String,
    /// The target's.
    pub target: String,
    kind: i32,
    precision: Option<u32>,
    scale: Option<u32>,
    max_length: Option<u32>,
    not_null: bool,
    source_type: String,
}

impl SyncedColumn {
    pub(crate) fn new(column: &Column, target: &str) -> SyncedColumn {
        let ColumnType { kind, precision, scale, max_length, .. } = column.column_type();
        SyncedColumn {
            id: column.id,
            name: column.name.clone(),
            target: target.into(),
            kind,
            precision,
            scale,
            max_length,
            not_null: column.not_null,
            source_type: column.source_type.clone(),
        }
    }

    /// Our column, under the target's name.
    pub fn column(&self) -> Column {
        let SyncedColumn { id, kind, precision, scale, max_length, not_null, .. } = *self;
        let of = ColumnType { kind, precision, scale, max_length, ..ColumnType::default() };
        let plain = Column::new(&self.target, of);
        Column { id, not_null, source_type: self.source_type.clone(), ..plain }
    }
}

/// One change of a table's definition. Columns have the target's names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Rows are no longer unique in these columns. Fails as `Unsupported` if the table
    /// cannot lose its key.
    DropKey(Vec<String>),
    /// A column is dropped.
    Drop(String),
    /// A column stays, and is no longer written.
    Release(String),
    /// A column gets another name.
    Rename(String, String),
    /// A column is added, with this value in the rows that exist.
    Add(SyncedColumn, #[serde(with = "encoded")] Value),
    /// A column gets another definition.
    Redefine {
        /// What it was.
        was: SyncedColumn,
        /// What it is.
        now: SyncedColumn,
        /// What becomes of its type in the target.
        retype: Retype,
    },
    /// Rows are unique in these columns.
    AddKey(Vec<String>),
}

/// What a target does with the type of a column that is redefined.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Retype {
    /// It leaves it.
    Keep,
    /// It widens it, if it must and can.
    Widen,
    /// It casts the values or, if it cannot, clears them, as a load follows.
    Replace,
}

/// A value as the bytes of its message.
mod encoded {
    use prost::Message;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
    use sillage_proto::v1::Value;

    pub fn serialize<S: Serializer>(value: &Value, to: S) -> Result<S::Ok, S::Error> {
        value.encode_to_vec().serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Value, D::Error> {
        Value::decode(&Vec::<u8>::deserialize(from)?[..]).map_err(D::Error::custom)
    }
}

impl SyncState {
    /// Parses a stored state. Empty text is the state of a sync that has loaded nothing.
    pub fn decode(text: &str) -> Result<SyncState> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        if text.is_empty() {
            return Ok(SyncState::default());
        }
        match serde_json::from_str::<Head>(text).map_err(damaged)?.version {
            1..=VERSION => serde_json::from_str(text).map_err(damaged),
            other => Err(fatal(format!(
                "the sync's state in its target has format {other}, and this release reads \
                 {VERSION}; upgrade the cluster"
            ))),
        }
    }

    pub fn encode(&mut self) -> Result<String> {
        self.version = if self.due().next().is_some() || self.step.is_some() { VERSION } else { 1 };
        serde_json::to_string(self).map_err(damaged)
    }

    /// The indexes of the tables that are due.
    pub fn due(&self) -> impl Iterator<Item = usize> {
        (0..self.tables.len()).filter(|&index| self.tables[index].due.is_some())
    }

    pub fn former(&self, listed: &str) -> Option<&SyncedTable> {
        self.former.iter().find(|synced| synced.listed == listed)
    }

    pub fn synced(&self, listed: &str) -> Option<&SyncedTable> {
        self.tables.iter().find(|synced| synced.listed == listed)
    }
}

pub fn damaged(cause: impl std::fmt::Display) -> sillage_proto::Error {
    fatal(format!(
        "the sync's row of sillage_sync in its target is damaged ({cause}); delete that row, and \
         run `sillage sync recopy`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_readable_and_a_later_one_is_refused() {
        let text = concat!(
            r#"{"version":1,"recopies":2,"inside":["0x00000000000000090000",3],"tables":[{"#,
            r#""listed":"dbo.t","id":7,"instance":"dbo_t","target":{"schema":"","table":"t"},"#,
            r#""columns":[{"id":1,"name":"a","target":"b","kind":6,"precision":9,"scale":2,"#,
            r#""max_length":null,"not_null":true,"source_type":""}],"key":[1],"excluded":[2],"#,
            r#""kept":["c"]}],"dropped":["dbo.u"]}"#
        );
        let mut state = SyncState::decode(text).unwrap();
        assert_eq!(state.tables[0].columns[0].column().column_type().to_string(), "decimal(9,2)");
        assert_eq!(state.encode().unwrap(), text);
        assert!(SyncState::decode(r#"{"version":3}"#).unwrap_err().message.contains("upgrade"));
        assert!(SyncState::decode("{").unwrap_err().message.contains("damaged"));
    }

    #[test]
    fn format_2_stays_readable() {
        let table = concat!(
            r#"{"listed":"dbo.t","id":7,"instance":"dbo_t","target":{"schema":"","table":"t"},"#,
            r#""columns":[],"key":[],"excluded":[],"kept":[],"due":{"cause":"","since":["0x01",2],"#,
            r#""deletes":true,"is_requested":false,"fill":{"name":"dbo.t","columns":[1],"token":"a","#,
            r#""rows":3,"bytes":4}},"fingerprint":[5]}"#
        );
        let text = format!(
            r#"{{"version":2,"recopies":0,"table_recopies":{{"dbo.t":1}},"inside":null,"tables":[{table}],"dropped":[],"snapshot":"s","step":[{{"Rename":["a","b"]}},{table}]}}"#
        );
        assert_eq!(SyncState::decode(&text).unwrap().encode().unwrap(), text);
    }
}
