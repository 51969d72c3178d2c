//! Commits a SQL transaction that was evaluated on a snapshot: the validation step of optimistic
//! concurrency.
//!
//! The session sends the transaction's effects with their [`Basis`]. The leader adopts the effects
//! unchanged if all that they rest on still holds: the rows that were read, the definitions of
//! their tables, and the user's rights. Otherwise the answer is a conflict.

use sillage_log::{Action, Rows};
use sillage_proto::Error;
use sillage_storage::fault::Result;

use super::{
    counters,
    ddl::capture,
    txn::{Lock, Txn, conflict},
};
use crate::{
    Prepared,
    request::sql::{Basis, Claim},
};

pub fn commit(txn: &mut Txn, Prepared { basis, effects }: Prepared) -> Result<()> {
    if let Some(basis) = basis {
        txn.draft.keeps_id = basis.keeps_id;
        basis.exclusive.iter().try_for_each(|claim| txn.lock(claim.clone()))?;
        basis.shared.iter().try_for_each(|claim| match claim.table() {
            Some(table) => txn.read_table_since(table, basis.snapshot.lsn()),
            None => txn.share(claim.clone()),
        })?;
        check_basis(txn, &basis)?;
        // A commit of many parts checks again at its end what it has not locked.
        basis.whole.iter().for_each(|&table| txn.note_whole_read(table));
        for read in &basis.reads {
            txn.note_read(&read.from, &read.to, read.count as usize);
        }
        for passed in basis.passed {
            // The transaction can have dropped the identity since.
            let database = txn.database()?;
            if database.table_by_id(passed.table).is_some_and(|table| table.identity().is_some()) {
                counters::reserve(txn, passed)?;
            }
        }
    }
    let unknown = || Error::invalid("the leader runs an older release; upgrade every node");
    for effect in effects {
        match effect.action.ok_or_else(unknown)? {
            Action::Rows(Rows { table, version, changes, hidden }) => {
                txn.check_disk()?;
                for change in changes {
                    txn.draft.change_row(table, version, hidden, change);
                }
            }
            Action::Cells(cells) => {
                cells.cells.into_iter().for_each(|cell| txn.draft.set_cell(cell.key, cell.value))
            }
            action => {
                if let Action::CreateInstance(def) = &action {
                    capture::check_filegroup(txn, &def.filegroup)?;
                }
                txn.draft.effect(action);
            }
        }
    }
    txn.draft.unfiltered = 0;
    Ok(txn.draft.make_room(0)?)
}

/// Checks that nothing has changed under a transaction.
fn check_basis(txn: &mut Txn, basis: &Basis) -> Result<()> {
    let (database, snapshot) = (txn.database()?, basis.snapshot.lsn());
    let recency = txn.leader.map(|leader| leader.recency);
    let recency = recency.filter(|recency| recency.start <= snapshot);
    let recency = recency.ok_or_else(|| conflict("the leader changed"))?;
    let is_redefined = |claim: &Claim| {
        [Lock::Table(claim.id), Lock::Principals].map(Claim::from).contains(claim)
            && recency.is_redefined(claim.id, snapshot)
    };
    if database.id != basis.database
        || txn.rights.mark() != basis.rights
        || (basis.changes_catalog && recency.is_redefined(database.id, snapshot))
        || basis.shared.iter().chain(&basis.exclusive).any(is_redefined)
    {
        return Err(conflict("another commit changed a definition or a privilege").into());
    }
    txn.check_unchanged(&basis.reads, &basis.whole, |_| snapshot)
}
