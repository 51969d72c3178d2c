//! The context of one evaluation: what the transaction reads from, and what it has done so far.
//!
//! [`Txn`] is only the state that every kind of operation shares. It reads keys as the head of the
//! log with the [`Draft`] on top, takes [`locks`], and records its [`reads`]. All else is a plain
//! function that takes it.

mod draft;
mod driver;
mod locks;
mod reads;
mod recency;

use std::sync::Arc;

use draft::COPIES;
pub use draft::{Draft, Savepoint, Sweep, Work};
pub use driver::{Budget, Driver, System};
pub use locks::{Lock, Locks};
pub use reads::{ReadSet, conflict};
pub use recency::Recency;
use sillage_log::{Id, time::Micros};
use sillage_proto::{Error, Lsn, Reason, limits};
use sillage_storage::fault::Result;

use crate::state::{
    Database, Rights,
    cells::{Batch, Cells},
    keys::Stored,
};

/// A transaction, while one request or one part of a streamed transaction is evaluated.
pub struct Txn<'a> {
    /// The state at the head of the log.
    pub head: &'a dyn Cells,
    pub draft: &'a mut Draft,
    /// The locks of the other streamed transactions.
    pub others: &'a [&'a Locks],
    /// The highest id that any object has.
    pub last_id: &'a mut Id,
    /// The database, as the caller named it.
    pub database: &'a str,
    /// The LSN of the commit, unless it turns out too large for an entry.
    pub lsn: Lsn,
    /// What `now()` gives.
    pub time: Micros,
    /// `None` on a snapshot.
    pub leader: Option<AtLeader<'a>>,
    /// The caller's rights or, in a trigger, those of the trigger's owner.
    pub rights: Rights,
    pub driver: &'a dyn Driver,
    /// The triggers that are running, the outermost first.
    pub firing: Vec<Firing>,
}

/// What only the leader knows.
#[derive(Clone, Copy)]
pub struct AtLeader<'a> {
    pub recency: &'a Recency,
    /// How many table snapshots are held.
    pub snapshots: usize,
    /// The names of the leader's filegroups.
    pub filegroups: &'a [String],
    /// The name of a voter that is short of disk.
    pub disk_full: Option<&'a str>,
    /// Whether the caller is an administrator, to whom others' locks give way.
    pub for_admin: bool,
}

impl Cells for Txn<'_> {
    fn cell(&self, key: &[u8]) -> sillage_storage::Result<Option<Stored>> {
        if let Some(own) = self.draft.written(key)? {
            return Ok(own);
        }
        self.head.cell(key).inspect(|found| self.note_read(key, &[], found.iter().count()))
    }

    fn batch(&self, from: &[u8], to: &[u8], most: usize) -> sillage_storage::Result<Batch<Stored>> {
        let batch = self.head.batch(from, to, most)?;
        self.note_read(from, batch.rest.as_deref().unwrap_or(to), batch.cells.len());
        self.draft.over(batch, (from, to), most)
    }
}

impl Txn<'_> {
    /// Refuses a write of rows while a voter is short of disk.
    pub fn check_disk(&self) -> Result<(), Error> {
        let Some(node) = self.leader.and_then(|leader| leader.disk_full) else { return Ok(()) };
        let message = format!(
            "node {node} is short of disk, so no rows are written; free space there, clean up or drop \
             what is not needed, or stop that node"
        );
        Err(Error::new(Reason::DiskFull, message).with("node", node))
    }

    /// The request's database, as its own effects have left it.
    pub fn database(&mut self) -> Result<Arc<Database>, Error> {
        let database = self.draft.catalog.database(self.database)?.clone();
        self.draft.database = Some(database.id);
        Ok(database)
    }

    /// Checks that the request can change `more_bytes` of rows, and takes the memory for them.
    /// A few keys can stand for very large rows, so the request's own size is no bound.
    pub fn check_size(&self, more_bytes: usize) -> Result<()> {
        if self.draft.request_bytes + more_bytes > limits::CHANGED_BYTES {
            let message = "the rows that are changed take over 512 MiB, before and after; change fewer \
                           at a time, or send them as a streamed transaction";
            return Err(Error::limit(limits::CHANGED_BYTES, message).into());
        }
        Ok(self.draft.make_room(COPIES * more_bytes)?)
    }

    /// In a trigger, the name of the user whose statement began it all.
    pub fn firing_for(&self) -> Option<&String> {
        self.firing.first().map(|firing| &firing.caller)
    }
}

/// A trigger that is running.
pub struct Firing {
    pub table: Id,
    pub name: String,
    /// The name of the user whose statement fired it.
    pub caller: String,
}
