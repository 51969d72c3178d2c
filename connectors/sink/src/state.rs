//! What a sync remembers in its target, as JSON beside its lease and its position. This is a stored
//! format: a change that an earlier release would misread takes a new [`VERSION`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sillage_proto::{
    Result,
    v1::{Column, ColumnType},
};

use crate::{stop, target::Name};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    version: u32,
    /// The count of recopies that has been served.
    pub recopies: u64,
    /// The LSN and seqval of the last change applied, if DDL has split its commit.
    pub inside: Option<(String, u64)>,
    /// The tables that are past their first copy.
    pub tables: Vec<Known>,
    /// The listed names of tables that were dropped here, and are no longer followed.
    pub dropped: Vec<String>,
    /// The tables that are gone, until another of the same name takes their rules over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<Known>,
}

/// A table as of the position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Known {
    /// Its name in the job's settings, which a rename leaves as it is.
    pub listed: String,
    pub id: u64,
    pub instance: String,
    pub target: Name,
    /// The columns that the target gets.
    pub columns: Vec<KnownColumn>,
    /// Column ids.
    pub key: Vec<u32>,
    /// Column ids, so that a column stays out under a new name.
    pub excluded: Vec<u32>,
    /// The last name of each, so that a column which takes its place stays out too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub excluded_names: BTreeMap<u32, String>,
    /// The target's names of columns that were dropped here and kept there.
    pub kept: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownColumn {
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

impl KnownColumn {
    pub fn new(column: &Column, target: &str) -> KnownColumn {
        let ColumnType { kind, precision, scale, max_length, .. } = column.column_type();
        KnownColumn {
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
        let KnownColumn { id, kind, precision, scale, max_length, not_null, .. } = *self;
        let of = ColumnType { kind, precision, scale, max_length, ..ColumnType::default() };
        let plain = Column::new(&self.target, of);
        Column { id, not_null, source_type: self.source_type.clone(), ..plain }
    }
}

impl State {
    /// Empty text is the state of a sync that has loaded nothing.
    pub fn decode(text: &str) -> Result<State> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        if text.is_empty() {
            let (recopies, inside, tables, dropped, former) = Default::default();
            return Ok(State { version: VERSION, recopies, inside, tables, dropped, former });
        }
        match serde_json::from_str::<Head>(text).map_err(damaged)?.version {
            VERSION => serde_json::from_str(text).map_err(damaged),
            other => Err(stop(format!(
                "the sync's state in its target has format {other}, and this release reads \
                 {VERSION}; upgrade the cluster"
            ))),
        }
    }

    pub fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(damaged)
    }

    pub fn former(&self, listed: &str) -> Option<&Known> {
        self.former.iter().find(|known| known.listed == listed)
    }

    pub fn known(&self, listed: &str) -> Option<&Known> {
        self.tables.iter().find(|known| known.listed == listed)
    }
}

pub fn damaged(cause: impl std::fmt::Display) -> sillage_proto::Error {
    stop(format!(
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
        let state = State::decode(text).unwrap();
        assert_eq!(state.tables[0].columns[0].column().column_type().to_string(), "decimal(9,2)");
        assert_eq!(state.encode().unwrap(), text);
        assert!(State::decode(r#"{"version":2}"#).unwrap_err().message.contains("upgrade"));
        assert!(State::decode("{").unwrap_err().message.contains("damaged"));
    }
}
