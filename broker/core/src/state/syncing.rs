//! When the store is told to sync. It does so itself once its buffer is full, and each sync makes a
//! run that must be merged, so it is asked only to free the log or to keep a change of rights.

use sillage_log::{Index, time::Micros};

use crate::replication::Wal;

/// The least time between two syncs for the sake of rights.
const RIGHTS_PAUSE: Micros = 1_000_000;

#[derive(Default)]
pub struct Syncing {
    /// The oldest entry that the synced state needs.
    pub needs_from: Index,
    /// That of the state which was last asked to be synced.
    asked_from: Index,
    /// Whether a user or a role has changed since. A crash should not bring back an old secret.
    pub has_new_rights: bool,
    /// By the steady clock.
    rights_wait_until: Micros,
}

impl Syncing {
    /// Whether to sync a state that needs the log from `keep_from`. A sync must free `bytes` of it.
    pub fn is_due(&mut self, wal: &Wal, keep_from: Index, bytes: usize, steady: Micros) -> bool {
        let held = wal.bytes_from(self.needs_from.max(self.asked_from));
        if self.has_new_rights && steady >= self.rights_wait_until {
            self.rights_wait_until = steady + RIGHTS_PAUSE;
        } else if held.saturating_sub(wal.bytes_from(keep_from)) < bytes as u64 {
            return false;
        }
        (self.asked_from, self.has_new_rights) = (keep_from, false);
        true
    }
}
