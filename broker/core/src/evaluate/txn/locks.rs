//! The locks of streamed transactions, which are held until the commit is applied.
//!
//! Any other transaction is evaluated in one step, so it holds no locks and only has to respect
//! these. Nobody waits for a lock: the newcomer is refused and retries, so there are no deadlocks.
//!
//! Only writes take locks; reads are [validated](super::reads) at commit. A lock gives way, which
//! aborts its stream, to an administrator and to anyone who changes users or privileges. An
//! administrator's own locks never give way.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use sillage_log::Id;
use sillage_proto::{Error, Reason, Result};

use super::Txn;
use crate::request::sql::Claim;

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

impl Claim {
    /// The table that it is on, if it is on one.
    pub fn table(&self) -> Option<Id> {
        (*self == Lock::Table(self.id).into()).then_some(self.id)
    }
}

/// The locks of one transaction.
#[derive(Default)]
pub struct Locks {
    /// Each lock, and whether it is exclusive.
    held: RefCell<BTreeMap<Claim, bool>>,
    /// Whether they can be taken away. Those of an administrator or of a commit cannot.
    pub give_way: bool,
    /// Whether the request being evaluated needs one. If that succeeds, their stream is aborted.
    pub are_wanted: Cell<bool>,
}

impl Locks {
    /// The shared ones, and the exclusive ones.
    pub(crate) fn into_claims(self) -> (Vec<Claim>, Vec<Claim>) {
        let mut claims = (Vec::new(), Vec::new());
        for (claim, exclusive) in self.held.into_inner() {
            if exclusive { claims.1.push(claim) } else { claims.0.push(claim) }
        }
        claims
    }

    pub(super) fn holds_table(&self, table: Id) -> bool {
        self.held.borrow().get(&Lock::Table(table).into()) == Some(&true)
    }

    pub(crate) fn holds_any_table(&self) -> bool {
        self.held.borrow().iter().any(|(claim, exclusive)| *exclusive && claim.table().is_some())
    }
}

impl Txn<'_> {
    /// Takes an exclusive lock.
    pub fn lock(&self, lock: impl Into<Claim>) -> Result<()> {
        self.take(lock.into(), true)
    }

    /// Takes a shared lock.
    pub fn share(&self, lock: impl Into<Claim>) -> Result<()> {
        self.take(lock.into(), false)
    }

    fn take(&self, lock: Claim, exclusive: bool) -> Result<()> {
        self.respect(&lock, exclusive)?;
        if let Some(own) = &self.draft.locks {
            *own.held.borrow_mut().entry(lock).or_default() |= exclusive;
        }
        Ok(())
    }

    /// Checks that no other stream holds a lock that conflicts with this one.
    pub fn respect(&self, lock: &Claim, exclusive: bool) -> Result<()> {
        for other in self.others {
            if !other.held.borrow().get(lock).is_some_and(|&theirs| theirs || exclusive) {
                continue;
            }
            let is_admin = self.leader.is_some_and(|leader| leader.for_admin);
            if !other.give_way || !(is_admin || *lock == Lock::Principals.into()) {
                let message = "a streamed transaction, such as an import, holds a lock that this \
                               one needs; try again when it has ended";
                return Err(Error::new(Reason::Locked, message));
            }
            other.are_wanted.set(true);
        }
        Ok(())
    }
}
