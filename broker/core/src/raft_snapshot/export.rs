//! Makes a Raft snapshot of a running node, from any thread, in bounded memory.

use std::{
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use bytes::{Bytes, BytesMut};
use prost::Message;
use sillage_capture::Changes;
use sillage_log::{Cell, Cells, Index, Log};
use sillage_proto::{Error, Lsn, Reason};
use sillage_storage::{
    fault::Result,
    store::{Read, Store},
};

use super::{Content, Entries, FORMAT, Piece, Start};
use crate::{
    Parts,
    replication::{RaftStatus, Term, Wal},
    state::State,
};

const CHUNK_BYTES: usize = 1 << 20;

/// Shared handles on a node's log, state and change tables, from which any thread can export.
#[derive(Clone)]
pub struct RaftSnapshotSource {
    wal: Arc<Wal>,
    store: Arc<dyn Store>,
    changes: Arc<Changes>,
}

impl<B, R> Parts<B, R> {
    /// The handles from which a Raft snapshot of this node is exported.
    pub fn raft_snapshot_source(&self) -> RaftSnapshotSource {
        let (wal, changes) = (self.replica.wal().clone(), self.reader.changes().clone());
        RaftSnapshotSource { wal, store: self.machine.state().store.clone(), changes }
    }
}

/// Frames pieces, and hands their bytes to a sink in chunks.
struct PieceWriter<'a> {
    sink: &'a mut dyn FnMut(Bytes) -> Result<()>,
    buffer: BytesMut,
    pieces: u64,
}

impl PieceWriter<'_> {
    fn put(&mut self, content: Content) -> Result<()> {
        let piece = Piece { number: self.pieces, content: Some(content) }.encode_to_vec();
        self.pieces += 1;
        self.buffer.extend((piece.len() as u32).to_le_bytes());
        self.buffer.extend(crc32fast::hash(&piece).to_le_bytes());
        self.buffer.extend_from_slice(&piece);
        while self.buffer.len() > CHUNK_BYTES {
            (self.sink)(self.buffer.split_to(CHUNK_BYTES).freeze())?;
        }
        Ok(())
    }

    fn put_pairs(&mut self, store: &dyn Read) -> Result<()> {
        let (mut cells, mut bytes, mut result) = (Vec::new(), 0, Ok(()));
        store.scan((Bound::Unbounded, Bound::Unbounded), &mut |key, value| {
            cells.push(Cell {
                key: Bytes::copy_from_slice(key),
                value: Some(Bytes::copy_from_slice(value)),
            });
            bytes += 64 + key.len() + value.len();
            if bytes >= CHUNK_BYTES {
                (result, bytes) =
                    (self.put(Content::Pairs(Cells { cells: std::mem::take(&mut cells) })), 0);
            }
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result.and_then(|()| self.put(Content::Pairs(Cells { cells })))
    }
}

impl RaftSnapshotSource {
    /// Writes a Raft snapshot to `sink`, in chunks of up to 1 MiB, and returns the last LSN that it
    /// holds. `status` supplies the replica's latest status or, for a salvage, one which claims
    /// that all of the log is committed. The log and the change files are retained meanwhile.
    pub fn export(
        &self,
        status: impl FnOnce() -> RaftStatus,
        sink: &mut dyn FnMut(Bytes) -> Result<()>,
    ) -> Result<Lsn> {
        let _log = self.wal.hold();
        let (state, changes) = (self.store.snapshot(), self.changes.copy());
        let index = State::needed_by(&*state)?.min(changes.needs_from()).saturating_sub(1);
        let term = self.wal.term(index).ok_or_else(|| self.wal.damaged(index, "it is missing"))?;
        // The last entry may lie before the first that is sent.
        let mut last = self.changes.frontier();

        let mut out = PieceWriter { sink, buffer: FORMAT.header()[..].into(), pieces: 0 };
        out.put(Content::Start(Start { checkpoint: changes.checkpoint(), index, term }))?;
        out.put_pairs(&*state)?;
        changes.blocks(|block| out.put(Content::Block(block)))?;
        drop((state, changes));

        let RaftStatus { committed, members, .. } = status();
        self.read_log(committed, |seen| {
            let mut next = index + 1;
            while next <= committed {
                let entries = self.wal.entries(next, committed + 1, CHUNK_BYTES)?;
                next += entries.len() as u64;
                seen.extend(entries.last().map(|entry| (entry.index, entry.term)));
                out.put(Content::Entries(Entries { entries }))?;
            }
            if committed > last.index() {
                last = self.wal.entry(committed)?.last_lsn(committed);
            }
            Ok(())
        })?;
        out.put(Content::End((*members).clone()))?;
        (out.sink)(out.buffer.freeze()).map(|()| last)
    }

    /// Runs `read`, which reads the log up to `end` and notes the index and term of the last entry
    /// of each batch. A new leader may meanwhile truncate or replace entries that were not
    /// committed. The export then fails with a retryable error, and a failed read does not count as
    /// damage.
    fn read_log(
        &self,
        end: Index,
        read: impl FnOnce(&mut Vec<(Index, Term)>) -> Result<()>,
    ) -> Result<()> {
        let changed = || {
            let message = "a new leader has changed the end of the log; try again";
            Error::new(Reason::Unavailable, message).into()
        };
        let mut seen = vec![(end, self.wal.term(end).ok_or_else(changed)?)];
        let result = read(&mut seen);
        // Two logs that have an entry in the same term agree up to it.
        let is_same = seen.iter().all(|&(index, term)| self.wal.term(index) == Some(term));
        if is_same { result } else { Err(changed()) }
    }
}

#[cfg(test)]
mod tests {
    use sillage_storage::{Dir, disk::MemoryDisk, fault::Fault, store::MemoryEngines};

    use super::*;
    use crate::{
        Folder, Settings,
        replication::{LogEntry, Member, Members, WalWriter},
    };

    const ENTRIES: Index = 6;

    /// Each is a stretch of its own, and fills a chunk.
    fn entries(indexes: impl Iterator<Item = Index>, term: Term) -> Vec<LogEntry> {
        let members = Bytes::from(vec![1; CHUNK_BYTES]);
        let entry = |index| LogEntry { term, index, members: members.clone(), data: Bytes::new() };
        indexes.map(entry).collect()
    }

    /// Exports a log that is not committed. `meddle` is called with 0 once its end has been taken,
    /// and then with the number of each chunk.
    fn export(mut meddle: impl FnMut(u64, &mut WalWriter, &Dir)) -> Result<Lsn> {
        let settings = Settings { log_cache_bytes: 0, ..Settings::default() };
        let dir = Dir::new(Arc::new(MemoryDisk::default()), "/");
        let log = dir.create_child("other log")?;
        let mut folder = Folder::open(dir, Arc::new(MemoryEngines), 1, "n1")?;
        let list = vec![Member { id: 1, ..Member::default() }];
        folder.format(Members { list, ..Members::default() }, 1)?;
        WalWriter::format(&log, 0, 0)?;
        let mut writer = WalWriter::open(&log, &settings)?;
        writer.append(entries(1..=ENTRIES, 1))?;
        let wal = writer.wal().clone();
        let source = RaftSnapshotSource {
            wal,
            ..folder.start::<(), ()>(&settings, 0)?.raft_snapshot_source()
        };

        let mut moments = 0..;
        let step = std::cell::RefCell::new(|| meddle(moments.next().unwrap(), &mut writer, &log));
        let status = || {
            step.borrow_mut()();
            RaftStatus { committed: ENTRIES, ..RaftStatus::default() }
        };
        source.export(status, &mut |_| {
            step.borrow_mut()();
            Ok(())
        })
    }

    fn is_retryable(result: &Result<Lsn>) -> bool {
        matches!(result, Err(Fault::Refused(error)) if error.is_retryable())
    }

    #[test]
    fn a_raft_snapshot_is_to_be_retried_whenever_a_new_leader_shortens_the_log() {
        assert_eq!(export(|_, _, _| {}).unwrap().index(), ENTRIES);
        for (moment, index) in (0..=ENTRIES).flat_map(|moment| [(moment, 2), (moment, 5)]) {
            let result = export(|now, log, _| {
                if now == moment {
                    log.append(entries(index..=index, 2)).unwrap();
                }
            });
            assert!(is_retryable(&result), "cut to {index} at {moment}: {result:?}");
        }
    }

    #[test]
    fn a_raft_snapshot_never_mixes_two_logs_though_the_first_comes_back() {
        let result = export(|now, log, _| match now {
            1 => log.append(entries(2..=ENTRIES, 2)).unwrap(),
            3 => log.append(entries(2..=ENTRIES, 1)).unwrap(),
            _ => {}
        });
        assert!(is_retryable(&result), "{result:?}");
    }

    #[test]
    fn damage_to_a_log_that_stays_the_same_is_still_damage() {
        let result = export(|_, _, dir| {
            dir.open(&dir.list().unwrap()[0]).unwrap().write(1000, b"damage").unwrap();
        });
        assert!(matches!(result, Err(Fault::Storage(sillage_storage::Error::Damaged { .. }))));
    }
}
