//! Optimistic concurrency between cleanup and the holds that limit it.
//!
//! A cleanup, and a new consumer's position, are both computed from change tables some time before
//! they reach the leader. Each database has one guard key that every cleanup writes, and one that
//! every new hold writes. A request says at which log index it was computed, and is rejected with
//! LOCKED, to be computed again, if the other side's guard was written after that.

use bytes::Bytes;
use sillage_log::{Id, Index};
use sillage_proto::{Error, Reason};
use sillage_storage::fault::Result;

use crate::{
    evaluate::txn::Txn,
    state::{
        cells::Cells,
        keys::{self, Guard},
    },
};

/// Records that this commit does what `guard` stands for.
pub fn pass(txn: &mut Txn, database: Id, guard: Guard) {
    txn.draft.set_cell(keys::guard(database, guard), Some(Bytes::new()));
}

/// Checks that no commit after the entry `since` has passed `guard`.
pub fn check(txn: &Txn, database: Id, guard: Guard, since: Index) -> Result<()> {
    check_unwritten(txn, &keys::guard(database, guard), since)
}

pub fn check_unwritten(txn: &Txn, key: &[u8], since: Index) -> Result<()> {
    if txn.cell(key)?.is_some_and(|written| written.lsn.index() > since) {
        let message = "cleanup crossed a change of consumers, snapshots or retention; try again";
        return Err(Error::new(Reason::Locked, message).into());
    }
    Ok(())
}
