//! What a streamed transaction keeps others from, until its commit is applied.
//!
//! Any other transaction is evaluated at once, so it holds no locks and only has to respect these.
//! Nobody waits for a lock: the newcomer is refused and tries again, so there are no deadlocks.

use std::{cell::RefCell, collections::BTreeMap};

use sillage_capture::log::Id;
use sillage_proto::{Error, Reason, Result};

use super::Evaluation;
use crate::sql::messages::Claim;

/// Names are folded, and come with their database.
pub enum Lock {
    /// All users and roles.
    Principals,
    Database(Id),
    Table(Id),
    SchemaName(Id, String),
    TableName(Id, String, String),
    InstanceName(Id, String),
}

impl From<Lock> for Claim {
    fn from(lock: Lock) -> Claim {
        let (kind, id, name) = match lock {
            Lock::Principals => (0, 0, String::new()),
            Lock::Database(id) => (1, id, String::new()),
            Lock::Table(id) => (2, id, String::new()),
            Lock::SchemaName(database, name) => (3, database, name),
            Lock::TableName(database, schema, name) => (4, database, format!("{schema}\0{name}")),
            Lock::InstanceName(database, name) => (5, database, name),
        };
        Claim { kind, id, name }
    }
}

/// Each lock of one transaction, and whether it is exclusive. A read takes locks too.
#[derive(Default)]
pub struct Locks(RefCell<BTreeMap<Claim, bool>>);

impl Locks {
    /// The shared ones, and the exclusive ones.
    pub(crate) fn into_claims(self) -> (Vec<Claim>, Vec<Claim>) {
        let mut claims = (Vec::new(), Vec::new());
        for (claim, exclusive) in self.0.into_inner() {
            if exclusive { claims.1.push(claim) } else { claims.0.push(claim) }
        }
        claims
    }
}

impl Evaluation<'_> {
    /// Keeps others from using this.
    pub(super) fn lock(&self, lock: impl Into<Claim>) -> Result<()> {
        self.take(lock.into(), true)
    }

    /// Keeps others from changing this.
    pub(super) fn share(&self, lock: impl Into<Claim>) -> Result<()> {
        self.take(lock.into(), false)
    }

    fn take(&self, lock: Claim, exclusive: bool) -> Result<()> {
        if self
            .others
            .iter()
            .any(|other| other.0.borrow().get(&lock).is_some_and(|&theirs| theirs || exclusive))
        {
            let message = "a streamed transaction, such as an import, holds a lock that this one \
                           needs; try again when it has ended";
            return Err(Error::new(Reason::Locked, message));
        }
        if let Some(own) = &self.draft.locks {
            *own.0.borrow_mut().entry(lock).or_default() |= exclusive;
        }
        Ok(())
    }
}
