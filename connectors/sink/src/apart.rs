//! The recovery of a target whose tables commit [apart](crate::SinkInfo::commits_tables_apart). Each table's
//! commit carries a [`Bookmark`], and the sync's state is stored after the last of them.
//!
//! So a run that ends in between leaves some tables *ahead* of the state. The next run takes their
//! definitions from their bookmarks, and passes over the changes that they have.

use serde::{Deserialize, Serialize};
use sillage_proto::Result;

use crate::{
    sink::StateRow,
    stored::{SyncState, SyncedTable},
};

/// What a table's own commit says of it. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The table has every commit up to this LSN.
    pub lsn: String,
    /// Whether a load has brought it there.
    pub is_load: bool,
    /// Its state then.
    pub table: SyncedTable,
}

impl StateRow {
    /// The tables that the target has.
    pub fn tables(&self) -> Result<Vec<SyncedTable>> {
        Ok(SyncState::decode(&self.state)?.tables)
    }

    /// Takes in the commits of tables that were made after this row was stored.
    pub fn recover(&mut self, bookmarks: Vec<Bookmark>) -> Result<()> {
        let mut state = SyncState::decode(&self.state)?;
        for Bookmark { lsn, is_load, table } in bookmarks {
            let Some(own) = state.tables.iter_mut().find(|own| own.id == table.id) else {
                continue;
            };
            let due = own.due.take().filter(|_| !is_load);
            *own =
                SyncedTable { listed: own.listed.clone(), due, ahead: Some(lsn.clone()), ..table };
            if lsn < self.position {
                own.make_due("an earlier run has written it late", (lsn, u64::MAX));
            }
        }
        let in_step = state.tables.iter().filter(|own| own.due.is_none());
        if let Some(Some(least)) = in_step.map(|own| own.ahead.clone()).min() {
            self.position = least.max(self.position.clone());
        }
        self.state = state.encode()?;
        Ok(())
    }
}
