//! The state that a sync keeps in its target, as JSON beside its lease and its position.
//!
//! This is a stored format. Field names are part of it, and a change that an earlier release would
//! misread needs a new [`VERSION`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sillage_connector::fatal;
use sillage_proto::{
    Result,
    v1::{Column, ColumnType},
};

use crate::target::TableRef;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncState {
    version: u32,
    /// How many of the requested recopies have been made.
    pub recopies: u64,
    /// The LSN and seqval of the last applied change, if DDL has split that change's commit.
    pub inside: Option<(String, u64)>,
    /// The tables that have been loaded.
    pub tables: Vec<SyncedTable>,
    /// The listed names of tables that were dropped here, and are no longer followed.
    pub dropped: Vec<String>,
    /// Dropped tables, each kept until a new table of the same name inherits its rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<SyncedTable>,
}

/// A synced table as of the stored position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncedTable {
    /// The table's name in the job's settings, which a rename of the table does not change.
    pub listed: String,
    pub id: u64,
    /// The capture instance that feeds the table.
    pub instance: String,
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
}

/// One of our columns, and its name in the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncedColumn {
    pub id: u32,
    pub name: String,
    pub target: String,
    kind: i32,
    precision: Option<u32>,
    scale: Option<u32>,
    max_length: Option<u32>,
    not_null: bool,
    source_type: String,
}

impl SyncedColumn {
    pub fn new(column: &Column, target: &str) -> SyncedColumn {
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

impl SyncState {
    /// Parses a stored state. Empty text is the state of a sync that has loaded nothing.
    pub fn decode(text: &str) -> Result<SyncState> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        if text.is_empty() {
            let (recopies, inside, tables, dropped, former) = Default::default();
            return Ok(SyncState { version: VERSION, recopies, inside, tables, dropped, former });
        }
        match serde_json::from_str::<Head>(text).map_err(damaged)?.version {
            VERSION => serde_json::from_str(text).map_err(damaged),
            other => Err(fatal(format!(
                "the sync's state in its target has format {other}, and this release reads \
                 {VERSION}; upgrade the cluster"
            ))),
        }
    }

    pub fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(damaged)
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
        let state = SyncState::decode(text).unwrap();
        assert_eq!(state.tables[0].columns[0].column().column_type().to_string(), "decimal(9,2)");
        assert_eq!(state.encode().unwrap(), text);
        assert!(SyncState::decode(r#"{"version":2}"#).unwrap_err().message.contains("upgrade"));
        assert!(SyncState::decode("{").unwrap_err().message.contains("damaged"));
    }
}
