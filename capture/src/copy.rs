//! Copies a node's change tables, for a Raft snapshot or a backup.
//!
//! A copy is the last checkpoint and the blocks that the checkpoint lists. [`TablesCopy`] reads a
//! copy and [`Paste`] writes it. Each block's checksum is verified as the block is read, so damage
//! never spreads to another node.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_log::{Id, Index};
use sillage_storage::{
    Dir, Error, Result,
    segment::{self, Writer},
};

use crate::{
    Places,
    checkpoint::Checkpoint,
    table::{self, FORMAT},
};

/// One block of a change table, as it is stored.
#[derive(Clone, PartialEq, Message)]
pub struct Block {
    #[prost(uint32, tag = "1")]
    table: Id,
    #[prost(uint64, tag = "2")]
    segment: u64,
    #[prost(bytes = "bytes", tag = "3")]
    body: Bytes,
}

/// The change tables as of one checkpoint. While this value lives, none of their files is deleted.
pub struct TablesCopy {
    pub(crate) checkpoint: Arc<Checkpoint>,
    pub(crate) places: Places,
}

impl TablesCopy {
    /// The oldest log entry that is needed to continue from the copy.
    pub fn needs_from(&self) -> Index {
        self.checkpoint.needs_from()
    }

    /// The encoded checkpoint, for [`Paste::new`].
    pub fn checkpoint(&self) -> Bytes {
        self.checkpoint.encode_to_vec().into()
    }

    /// Visits every block of every table, in the order that [`Paste::block`] expects.
    pub fn blocks<E: From<Error>>(
        &self,
        mut visit: impl FnMut(Block) -> Result<(), E>,
    ) -> Result<(), E> {
        for (id, state) in self.checkpoint.tables() {
            let dir = self.places.dir(&state.filegroup)?.child(&table::dir_name(id));
            for segment in &state.segments {
                let file = dir.open(&table::segment_name(segment.number))?;
                let mut offset = segment::START;
                while offset < segment.size {
                    let body;
                    (body, offset) = segment::read(&file, offset)?;
                    visit(Block { table: id, segment: segment.number, body })?;
                }
            }
        }
        Ok(())
    }
}

/// Writes a [`TablesCopy`] into empty folders.
pub struct Paste {
    checkpoint: Checkpoint,
    home: Dir,
    dirs: BTreeMap<Id, Dir>,
    /// The segment being written, with its table and number.
    open: Option<((Id, u64), Writer)>,
}

impl Paste {
    /// Starts from a [`TablesCopy::checkpoint`]. Tables go into the filegroups that this node has.
    pub fn new(places: &Places, checkpoint: Bytes) -> Result<Paste> {
        let mut checkpoint = Checkpoint::decode(checkpoint)
            .map_err(|error| Error::damaged(places.home.path(), error))?;
        for instance in checkpoint.instances_mut() {
            instance.table.filegroup = places.choose(&instance.def.filegroup);
        }
        let dir = |(id, state): (Id, &table::TableState)| {
            Ok((id, places.dir(&state.filegroup)?.create_child(&table::dir_name(id))?))
        };
        let dirs = checkpoint.tables().map(dir).collect::<Result<_>>()?;
        Ok(Paste { checkpoint, home: places.home.clone(), dirs, open: None })
    }

    /// Adds the next block.
    pub fn block(&mut self, block: &Block) -> Result<()> {
        let place = (block.table, block.segment);
        let mut writer = match self.open.take() {
            Some((open, writer)) if open == place => writer,
            other => {
                other.map_or(Ok(()), |(_, mut full)| full.sync())?;
                let unknown = || Error::damaged(self.home.path(), "a block is of no table");
                let dir = self.dirs.get(&block.table).ok_or_else(unknown)?;
                Writer::create(dir.create(&table::segment_name(block.segment))?, FORMAT)
            }
        };
        writer.append(&[&block.body]);
        writer.flush()?;
        self.open = Some((place, writer));
        Ok(())
    }

    /// Syncs the segments, and then writes the checkpoint that makes the copy valid.
    pub fn finish(self) -> Result<()> {
        self.open.map_or(Ok(()), |(_, mut last)| last.sync())?;
        self.dirs.values().try_for_each(Dir::sync)?;
        self.checkpoint.write(&self.home)
    }
}
