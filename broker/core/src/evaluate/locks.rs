//! What a streamed transaction keeps others from, until its commit is applied.
//!
//! Any other transaction is evaluated at once, so it holds no locks and only has to respect these.
//! Nobody waits for a lock: the newcomer is refused and tries again, so there are no deadlocks.

use std::collections::BTreeMap;

use sillage_capture::log::Id;
use sillage_proto::{Error, Reason, Result};

use super::Evaluation;

/// Names are folded, and come with their database.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    Database(Id),
    Table(Id),
    SchemaName(Id, String),
    TableName(Id, String, String),
    InstanceName(Id, String),
}

/// Each lock of one transaction, and whether it is exclusive.
#[derive(Default)]
pub struct Locks(BTreeMap<Lock, bool>);

impl Evaluation<'_> {
    /// Keeps others from using this.
    pub(super) fn lock(&mut self, lock: Lock) -> Result<()> {
        self.take(lock, true)
    }

    /// Keeps others from changing this.
    pub(super) fn share(&mut self, lock: Lock) -> Result<()> {
        self.take(lock, false)
    }

    fn take(&mut self, lock: Lock, exclusive: bool) -> Result<()> {
        if self
            .others
            .iter()
            .any(|other| other.0.get(&lock).is_some_and(|&theirs| theirs || exclusive))
        {
            let message = "a streamed transaction, such as an import, holds a lock that this one \
                           needs; try again when it has ended";
            return Err(Error::new(Reason::Locked, message));
        }
        if let Some(own) = &mut self.draft.locks {
            *own.0.entry(lock).or_default() |= exclusive;
        }
        Ok(())
    }
}
