//! Builds the next generation of a data folder from a Raft snapshot, to catch up or to restore a
//! backup. The node's present data is not touched until the whole snapshot is checked and durable.

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use prost::Message;
use sillage_capture::{INDEXES_PER_MICROSECOND, LogReader, Paste, Places};
use sillage_log::{Cell, Index, Log, time::Micros};
use sillage_proto::{Error, Lsn, limits};
use sillage_storage::{
    Dir,
    fault::{Fault, Result},
    segment,
    store::Store,
};

use super::{Content, FORMAT, FRAME_HEAD, Piece};
use crate::{
    Folder, Settings,
    folder::{LOG, STATE},
    replication::{HardState, LogEntry, Member, Members, Seat, Term, WalWriter},
    state::State,
};

/// A block with one change of the largest row is the largest piece.
const PIECE_BYTES: usize = 2 * limits::RESPONSE_BYTES;

/// A Raft snapshot that is being received.
pub struct Incoming {
    dir: Dir,
    places: Places,
    store: Arc<dyn Store>,
    settings: Settings,
    buffer: BytesMut,
    has_header: bool,
    pieces: u64,
    started: Option<(Paste, WalWriter)>,
    members: Option<Members>,
}

/// A Raft snapshot that is whole and durable, but not in use.
pub struct Received {
    dir: Dir,
    places: Places,
    members: Members,
    last: (Index, Term),
}

fn unfit(what: &str) -> Fault {
    Error::invalid(format!("the copy {what}")).into()
}

impl Incoming {
    /// Takes the next bytes of the stream. A refusal says what is wrong with them.
    pub fn push(&mut self, chunk: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(chunk);
        if !self.has_header {
            let Some(header) = self.buffer.get(..segment::START as usize) else { return Ok(()) };
            match FORMAT.version_of(header) {
                None => return Err(unfit("is not one that sillage has made")),
                Some(version) if version > FORMAT.version => {
                    return Err(unfit("was made by a newer sillage"));
                }
                Some(_) => self.buffer.advance(header.len()),
            }
            self.has_header = true;
        }
        while let Some(mut head) = self.buffer.get(..FRAME_HEAD) {
            let (length, crc) = (head.get_u32_le() as usize, head.get_u32_le());
            let damaged = || unfit(&format!("is damaged in its part {}", self.pieces));
            if length > PIECE_BYTES {
                return Err(damaged());
            }
            if self.buffer.len() < FRAME_HEAD + length {
                break;
            }
            let body = self.buffer.split_to(FRAME_HEAD + length).split_off(FRAME_HEAD).freeze();
            let piece = Some(body)
                .filter(|body| crc32fast::hash(body) == crc)
                .and_then(|body| Piece::decode(body).ok());
            let content =
                piece.filter(|piece| piece.number == self.pieces).and_then(|piece| piece.content);
            self.take(content.ok_or_else(damaged)?)?;
            self.pieces += 1;
        }
        Ok(())
    }

    fn take(&mut self, content: Content) -> Result<()> {
        let is_storable = |cell: &Cell| (1..=4 * limits::KEY_BYTES).contains(&cell.key.len());
        let follow = |entries: &[LogEntry], last: Index| {
            entries.iter().zip(last + 1..).all(|(entry, index)| entry.index == index)
        };
        match (content, &mut self.started) {
            _ if self.members.is_some() => return Err(unfit("goes on after its end")),
            (Content::Start(start), None) if start.index < Index::MAX / 2 => {
                WalWriter::format(&self.dir.child(LOG), start.index, start.term)?;
                let uncached = Settings { log_cache_bytes: 0, ..self.settings };
                let log = WalWriter::open(&self.dir.child(LOG), &uncached)?;
                self.started = Some((Paste::new(&self.places, start.checkpoint)?, log));
            }
            (Content::Pairs(pairs), Some(_)) if pairs.cells.iter().all(is_storable) => {
                self.store
                    .write(&pairs.cells.into_iter().map(|cell| (cell.key, cell.value)).collect())?;
            }
            (Content::Block(block), Some((paste, _))) => paste.block(&block)?,
            (Content::Entries(run), Some((_, log))) if follow(&run.entries, log.wal().last()) => {
                log.append(run.entries)?;
            }
            (Content::End(members), Some(_)) => self.members = Some(members),
            _ => return Err(unfit("has a part out of place")),
        }
        Ok(())
    }

    /// Checks that the Raft snapshot is complete, and makes it durable.
    pub fn finish(self) -> Result<Received> {
        let (Some((paste, log)), Some(members), true) =
            (self.started, self.members, self.buffer.is_empty())
        else {
            return Err(unfit(if self.has_header {
                "is cut short"
            } else {
                "is not one that sillage has made"
            }));
        };
        paste.finish()?;
        self.store.sync()?;
        let last = log.wal().last();
        let last = (last, log.wal().term(last).unwrap_or_default());
        Ok(Received { dir: self.dir, places: self.places, members, last })
    }
}

impl Folder {
    /// Starts to receive a Raft snapshot, and discards any earlier one that was not installed. The
    /// node may be running.
    pub fn receive(&self, settings: &Settings) -> sillage_storage::Result<Incoming> {
        let (dir, places) = self.begin_generation()?;
        let store = self.engines.store(&dir.child(STATE))?;
        let settings = *settings;
        let (buffer, has_header, pieces, started, members) = Default::default();
        Ok(Incoming { dir, places, store, settings, buffer, has_header, pieces, started, members })
    }

    /// Replaces the node's data with a peer's Raft snapshot, and returns whether it did. The node's
    /// parts must have been dropped. The snapshot is discarded if it is of another cluster, or if
    /// the log has caught up since it was requested, as the node may then have acknowledged entries
    /// that the snapshot lacks.
    pub fn install(
        &mut self,
        received: Received,
        settings: &Settings,
    ) -> sillage_storage::Result<bool> {
        let old_log = self.log().expect("a member has data");
        let (own, hard_state) =
            (WalWriter::open(&old_log, settings)?.wal().clone(), HardState::read(&old_log)?);
        let (index, term) = received.last;
        if received.members.cluster != hard_state.members.cluster
            || index < own.first()
            || own.term(index) == Some(term)
        {
            return self.abandon_generation().map(|()| false);
        }
        let members = if received.members.index > hard_state.members.index {
            received.members
        } else {
            hard_state.members
        };
        let vote = if term > hard_state.term { 0 } else { hard_state.vote };
        HardState { term: term.max(hard_state.term), vote, members }
            .write(&received.dir.child(LOG))?;
        self.adopt_generation().map(|()| true)
    }

    /// Makes this new folder the only node of the new cluster `cluster`, with the data of a backup,
    /// and returns the backup's last LSN. The new log starts at an index that is derived from the
    /// time `wall`, so that no LSN of the old cluster is used again.
    pub fn restore(
        &mut self,
        received: Received,
        cluster: u64,
        address: &str,
        wall: Micros,
        settings: &Settings,
    ) -> Result<Lsn> {
        assert!(!self.has_data(), "a restore replaces nothing");
        let ((last, term), to) =
            (received.last, (wall.max(0) as u64).saturating_mul(INDEXES_PER_MICROSECOND));
        if to <= last + 1 || to >= Index::MAX / 2 {
            let message = "this computer's clock is wrong, so LSNs could be used twice; set it, and restore again";
            return Err(Error::invalid(message).into());
        }
        let (log, state) = (received.dir.child(LOG), received.dir.child(STATE));
        let wal = WalWriter::open(&log, settings)?.wal().clone();
        let state = State::open(self.engines.store(&state)?, state.path(), &*wal, settings)?;
        let lsn =
            if state.applied() < last { wal.entry(last)?.last_lsn(last) } else { state.view().lsn };
        state.jump(&*wal, last, to)?;
        let index = self.engines.index(&received.places.spill.create_child("index")?)?;
        LogReader::open(received.places, index, settings.capture)?.jump(&*wal, last, to)?;

        received.dir.remove(LOG)?;
        WalWriter::format(&received.dir.create_child(LOG)?, to, term)?;
        let (id, name) = (self.identity().id, self.identity().name.clone());
        let list = vec![Member { id, name, address: address.to_owned(), seat: Seat::Voter.into() }];
        HardState { term, vote: 0, members: Members { cluster, index: to, list } }.write(&log)?;
        self.adopt_generation()?;
        Ok(lsn)
    }
}
