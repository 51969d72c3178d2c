//! Snapshots of tables. Creating one is a commit that has every node pin its state as of that LSN.

use sillage_log::{Action, SnapshotDef};
use sillage_proto::{Error, Result, limits};

use super::guards;
use crate::{CreateSnapshot, evaluate::txn::Txn, state::keys::Guard};

pub fn create(txn: &mut Txn, create: &CreateSnapshot) -> Result<()> {
    let database = txn.database()?;
    let tables: Vec<_> =
        create.tables.iter().map(|name| database.table(name)).collect::<Result<_>>()?;
    tables.iter().try_for_each(|table| table.check_readable())?;
    let mut ids: Vec<_> = tables.iter().map(|table| table.def.id).collect();
    ids.sort_unstable();
    ids.dedup();
    if ids.is_empty() || ids.len() < tables.len() {
        return Err(Error::invalid("a snapshot needs at least one table, and each only once"));
    }
    txn.draft.outcome.tables = tables.iter().map(|table| table.describe(&database)).collect();
    guards::pass(txn, database.id, Guard::Holds);
    hold(txn, SnapshotDef { tables: ids, keep_for: create.keep_for, past: create.past })
}

pub fn hold(txn: &mut Txn, def: SnapshotDef) -> Result<()> {
    if txn.leader.is_some_and(|leader| leader.snapshots >= limits::SNAPSHOTS) {
        let message =
            "the cluster holds 256 snapshots; release one, or wait until an unread one is dropped";
        return Err(Error::limit(limits::SNAPSHOTS, message));
    }
    txn.draft.effect(Action::HoldSnapshot(def));
    txn.draft.ends_entry = true;
    Ok(())
}
