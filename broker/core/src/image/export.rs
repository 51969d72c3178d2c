//! Makes an image of a running node, from any thread, in bounded memory.

use std::{
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use bytes::{Bytes, BytesMut};
use prost::Message;
use sillage_capture::{
    Changes, Result,
    log::{Cell, Cells, Log},
};
use sillage_proto::{Error, Lsn, Reason};
use sillage_storage::store::{Read, Store};

use super::{Content, Entries, FORMAT, Piece, Start};
use crate::{
    Parts,
    replication::{Progress, Wal},
    state::State,
};

const CHUNK_BYTES: usize = 1 << 20;

/// What an image is made from.
#[derive(Clone)]
pub struct ImageSource {
    wal: Arc<Wal>,
    store: Arc<dyn Store>,
    changes: Arc<Changes>,
}

impl<B, R> Parts<B, R> {
    /// What an image of this node is made from.
    pub fn image_source(&self) -> ImageSource {
        let (wal, changes) = (self.replica.wal().clone(), self.reader.changes().clone());
        ImageSource { wal, store: self.machine.state().store.clone(), changes }
    }
}

struct Output<'a> {
    sink: &'a mut dyn FnMut(Bytes) -> Result<()>,
    buffer: BytesMut,
    pieces: u64,
}

impl Output<'_> {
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

impl ImageSource {
    /// Hands an image to `sink`, in chunks of up to 1 MiB, and gives the last LSN that it holds.
    /// `progress` gives the replica's latest, or for a salvage claims that all of the log is
    /// committed. The log and the change files are kept meanwhile.
    pub fn export(
        &self,
        progress: impl FnOnce() -> Progress,
        sink: &mut dyn FnMut(Bytes) -> Result<()>,
    ) -> Result<Lsn> {
        let _log = self.wal.hold();
        let (state, changes) = (self.store.snapshot(), self.changes.copy());
        let index = State::needed_by(&*state)?.min(changes.needs_from()).saturating_sub(1);
        let term = self.wal.term(index).ok_or_else(|| self.wal.damaged(index, "it is missing"))?;
        // The last entry may lie before the first that is sent.
        let mut last = self.changes.frontier();

        let mut out = Output { sink, buffer: FORMAT.header()[..].into(), pieces: 0 };
        out.put(Content::Start(Start { checkpoint: changes.checkpoint(), index, term }))?;
        out.put_pairs(&*state)?;
        changes.blocks(|block| out.put(Content::Block(block)))?;
        drop((state, changes));

        let (Progress { committed, members, .. }, mut next) = (progress(), index + 1);
        let last_term = self.wal.term(committed);
        while next <= committed {
            let entries = self.wal.entries(next, committed + 1, CHUNK_BYTES)?;
            next += entries.len() as u64;
            out.put(Content::Entries(Entries { entries }))?;
        }
        if committed > last.index() {
            last = self.wal.entry(committed)?.last_lsn(committed);
        }
        if self.wal.term(committed) != last_term {
            return Err(Error::new(
                Reason::Unavailable,
                "a new leader has changed the end of the log; try again",
            )
            .into());
        }
        out.put(Content::End((*members).clone()))?;
        (out.sink)(out.buffer.freeze()).map(|()| last)
    }
}
