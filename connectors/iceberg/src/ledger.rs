//! What a sync into a lake keeps in the cluster: the engine's state, and the id of its last commit to each
//! table. A catalog cannot commit those with the tables, so they are stored after them, and each table's
//! [`Mark`] says whether it is ahead.
//!
//! Both are stored formats.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use sillage_connector::{JobStore, fatal};
use sillage_proto::{Error, Result};
use sillage_sink::{Bookmark, StateRow, TableRef};

use crate::{spec::metadata::Metadata, waiter::Waiter};

const VERSION: u32 = 1;
/// The numbers of the job's records. The state is large, and seldom changes.
const HEAD: u32 = 0;
const STATE: u32 = 1;
/// The table's property that has its mark.
pub const MARK: &str = "sillage.bookmark";

/// What a table says of our last commit to it.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    /// The sync that made it.
    pub sync: String,
    /// The id of its snapshot.
    pub snapshot: i64,
    /// What the ledger had for the table before.
    pub after: i64,
    pub bookmark: Bookmark,
}

impl Mark {
    pub fn of(metadata: &Metadata) -> Option<Mark> {
        serde_json::from_str(metadata.properties.get(MARK)?).ok()
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    version: u32,
    pub lease: String,
    pub position: String,
    /// By our id of a table, the snapshot of its last commit. Before the first, a random number stands in.
    pub commits: BTreeMap<u64, i64>,
    /// The tables that the state no longer has and that are yet to be dropped, each with its UUID.
    pub drops: Vec<(TableRef, String)>,
}

pub struct Ledger {
    /// `None` while a new sync is checked.
    store: Option<Arc<dyn JobStore>>,
    waiter: Waiter,
    pub head: Head,
    /// The head and the state as they were last read or written.
    saved: (Head, String),
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    fatal(format!(
        "the sync's state does not read ({cause}); upgrade the cluster, or drop the sync and add it again"
    ))
}

impl Ledger {
    pub fn new(store: Option<Arc<dyn JobStore>>, waiter: Waiter) -> Ledger {
        Ledger { store, waiter, head: Head::default(), saved: Default::default() }
    }

    /// Shuts out every earlier run, and reads what that has stored.
    pub fn claim(&mut self) -> Result<StateRow> {
        self.store.iter().try_for_each(|store| self.waiter.wait(store.claim()).map(drop))?;
        let row = self.read()?.unwrap_or_default();
        self.head = self.saved.0.clone();
        Ok(row)
    }

    pub fn read(&mut self) -> Result<Option<StateRow>> {
        let Some(store) = &self.store else { return Ok(None) };
        let bytes = self.waiter.wait(store.record(HEAD))?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let head: Head = serde_json::from_slice(&bytes).map_err(damaged)?;
        if head.version != VERSION {
            return Err(damaged(format!("it has format {}", head.version)));
        } else if head != self.saved.0 {
            let state = String::from_utf8(self.waiter.wait(store.record(STATE))?.into())
                .map_err(damaged)?;
            self.saved = (head, state);
        }
        let (Head { lease, position, .. }, state) = self.saved.clone();
        Ok(Some(StateRow { lease, position, state }))
    }

    /// Stores the head, and the state if one is given, unless a later run has claimed the ledger.
    pub fn save(&mut self, state: Option<String>) -> Result<()> {
        self.head.version = VERSION;
        let mut records =
            BTreeMap::from([(HEAD, serde_json::to_vec(&self.head).map_err(damaged)?.into())]);
        records.extend(state.clone().map(|state| (STATE, state.into())));
        self.store.iter().try_for_each(|store| {
            self.waiter.wait(store.save(Default::default(), records.clone()))
        })?;
        self.saved.0 = self.head.clone();
        state.into_iter().for_each(|state| self.saved.1 = state);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_kept<T: Serialize + serde::de::DeserializeOwned>(stored: &str) {
        let read = serde_json::to_value(serde_json::from_str::<T>(stored).unwrap()).unwrap();
        assert_eq!(read, stored.parse::<serde_json::Value>().unwrap());
    }

    /// These texts never change.
    #[test]
    fn what_format_1_has_stored_is_read_whole() {
        assert_kept::<Head>(
            r#"{"version":1,"lease":"a","position":"0x000000000000024A0000","commits":{"8":85089959946976},
                "drops":[[{"schema":"dbo","table":"u"},"720b93cf-ccda-8b71-bd58-800000000001"]]}"#,
        );
        assert_kept::<Mark>(
            r#"{"sync":"cd99c4bd004921c4_9","snapshot":85089959946976,"after":72493266397952,"bookmark":{
                "lsn":"0x000000000000024A0000","is_load":true,"table":{"listed":"dbo.t","id":8,"instance":"dbo_t",
                "target":{"schema":"dbo","table":"t"},"columns":[{"id":1,"name":"id","target":"id","kind":3,
                "precision":null,"scale":null,"max_length":null,"not_null":true,"source_type":""}],"key":[1],
                "excluded":[],"kept":[],"fingerprint":[3493660402,694558839]}}}"#,
        );
    }
}
