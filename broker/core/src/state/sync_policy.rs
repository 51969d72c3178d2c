//! Decides when to ask the store for a sync.
//!
//! The store syncs by itself when its memtable is full, and each sync makes a sorted run that must
//! be compacted later. So an extra sync is requested for only two reasons: to let the log be
//! trimmed, and to make a change of a user or a role durable.

use sillage_log::{Index, time::Micros};

/// The least time between two syncs for the sake of rights.
const RIGHTS_PAUSE: Micros = 1_000_000;

#[derive(Default)]
pub struct SyncPolicy {
    /// The oldest entry that the synced state needs.
    pub needs_from: Index,
    /// The oldest entry that will be needed once the last requested sync has finished.
    asked_from: Index,
    /// Whether a user or a role has changed since that request. A crash should not bring back an
    /// old secret.
    pub has_new_rights: bool,
    /// No sync for the sake of rights starts before this time, by the steady clock.
    rights_wait_until: Micros,
}

impl SyncPolicy {
    /// Whether to sync now a state that needs the log from `keep_from`. Unless rights have changed,
    /// the sync must free at least `bytes` of the log.
    pub fn is_due(
        &mut self,
        log_bytes: impl Fn(Index) -> u64,
        keep_from: Index,
        bytes: usize,
        steady: Micros,
    ) -> bool {
        let held = log_bytes(self.needs_from.max(self.asked_from));
        if self.has_new_rights && steady >= self.rights_wait_until {
            self.rights_wait_until = steady + RIGHTS_PAUSE;
        } else if held.saturating_sub(log_bytes(keep_from)) < bytes as u64 {
            return false;
        }
        (self.asked_from, self.has_new_rights) = (keep_from, false);
        true
    }
}
