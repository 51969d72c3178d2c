//! Implements raft-rs's read-only `Storage` trait over the [`Wal`].

use std::{cell::Cell, sync::Arc};

use raft::{
    GetEntriesContext, RaftState, StorageError,
    prelude::{Entry, Snapshot},
};

use super::Wal;

pub struct RaftStorage {
    pub wal: Arc<Wal>,
    pub initial: RaftState,
    /// Why a read failed. raft-rs would swallow the error, so the replica looks for it here.
    pub fault: Cell<Option<sillage_storage::Error>>,
}

impl raft::Storage for RaftStorage {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low < self.wal.first() {
            return Err(StorageError::Compacted.into());
        }
        let most_bytes = max_size.into().filter(|&most| most != raft::NO_LIMIT);
        let mut entries = Vec::new();
        // With a limit raft-rs takes any entries from the first on. With none it needs them all.
        while low + (entries.len() as u64) < high && (entries.is_empty() || most_bytes.is_none()) {
            let most_bytes = most_bytes.map_or(usize::MAX, |most| most as usize);
            match self.wal.entries(low + entries.len() as u64, high, most_bytes) {
                Ok(read) => entries.extend(read.into_iter().map(Entry::from)),
                Err(fault) => {
                    let error = match context.can_async() {
                        true => StorageError::LogTemporarilyUnavailable,
                        false => StorageError::Other(fault.to_string().into()),
                    };
                    self.fault.set(Some(fault));
                    return Err(error.into());
                }
            }
        }
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let missing = || {
            if index < self.wal.first() {
                StorageError::Compacted
            } else {
                StorageError::Unavailable
            }
        };
        Ok(self.wal.term(index).ok_or_else(missing)?)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.wal.first())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.wal.last())
    }

    /// Only says where the log starts. The follower fetches the data itself, outside raft-rs.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let index = self.wal.first() - 1;
        let term = self.wal.term(index).filter(|_| index > 0);
        let mut snapshot = Snapshot::default();
        snapshot.mut_metadata().term = term.ok_or(StorageError::SnapshotTemporarilyUnavailable)?;
        snapshot.mut_metadata().index = index;
        Ok(snapshot)
    }
}
