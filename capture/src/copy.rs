//! Copies change tables to another node or to a backup, and compares them with another node's.
//!
//! A copy is the last checkpoint and the blocks that it lists. Each block's checksum is checked as
//! it is read, so damage never spreads.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_log::{Id, Index, Mark};
use sillage_proto::Lsn;
use sillage_storage::{
    Dir, Error, Result,
    segment::{self, Writer},
};

use crate::{
    Changes, Places,
    reader::Checkpoint,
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

/// The change tables at a checkpoint. While it lives, none of their files is deleted.
pub struct TablesCopy {
    checkpoint: Arc<Checkpoint>,
    places: Places,
}

impl Changes {
    /// The change tables as they were last made durable.
    pub fn copy(&self) -> TablesCopy {
        TablesCopy { checkpoint: self.saved.lock().clone(), places: self.places.clone() }
    }

    /// Reads all that a change table keeps up to `lsn`, and gives a hash of all that it ever had up
    /// to there. `None` if that is no longer, or not yet, known.
    pub fn verified_hash(&self, instance: Id, lsn: Lsn) -> Result<Option<u64>> {
        let catalog = self.catalog.read();
        let mut tables = catalog
            .databases
            .values()
            .flat_map(|database| database.tables().map(move |table| (database, table)));
        let Some((database, table)) = tables.find(|(_, table)| table.id() == instance) else {
            return Ok(None);
        };
        let (table, is_captured) = (table.clone(), catalog.frontier_of(database) >= lsn);
        drop(tables);
        drop(catalog);
        if is_captured { table.verified_hash(Mark::end_of(lsn)) } else { Ok(None) }
    }

    /// Reads all that the databases' timelines keep, and checks it against their running hashes.
    pub fn verify_timelines(&self) -> Result<()> {
        let catalog = self.catalog.read();
        let timelines = catalog.databases.values().filter_map(|database| database.timeline.clone());
        let timelines: Vec<_> = timelines.collect();
        drop(catalog);
        timelines.iter().try_for_each(|table| table.verified_hash(table.end().mark).map(drop))
    }
}

impl TablesCopy {
    /// The oldest entry that going on from it needs.
    pub fn needs_from(&self) -> Index {
        self.checkpoint.needs_from()
    }

    /// What a [`Paste`] starts from.
    pub fn checkpoint(&self) -> Bytes {
        self.checkpoint.encode_to_vec().into()
    }

    /// Visits its blocks.
    pub fn blocks<E: From<Error>>(
        &self,
        mut visit: impl FnMut(Block) -> Result<(), E>,
    ) -> Result<(), E> {
        for (id, state) in self.checkpoint.tables() {
            let dir = self.places.dir(&state.filegroup)?.child(&table::dir_name(id));
            for segment in &state.segments {
                let (file, mut offset) =
                    (dir.open(&table::segment_name(segment.number))?, segment::START);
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

/// Writes a copy into empty places.
pub struct Paste {
    checkpoint: Checkpoint,
    home: Dir,
    dirs: BTreeMap<Id, Dir>,
    open: Option<((Id, u64), Writer)>,
}

impl Paste {
    /// Starts from a [`TablesCopy::checkpoint`]. Tables go into the filegroups that this node has.
    pub fn new(places: &Places, checkpoint: Bytes) -> Result<Paste> {
        let mut checkpoint = Checkpoint::decode(checkpoint)
            .map_err(|error| Error::damaged(places.home.path(), error))?;
        for instance in
            checkpoint.databases.iter_mut().flat_map(|database| database.all_instances_mut())
        {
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
                let dir = self
                    .dirs
                    .get(&block.table)
                    .ok_or_else(|| Error::damaged(self.home.path(), "a block is of no table"))?;
                Writer::create(dir.create(&table::segment_name(block.segment))?, FORMAT)
            }
        };
        writer.append(&[&block.body]);
        writer.flush()?;
        self.open = Some((place, writer));
        Ok(())
    }

    /// Makes it durable.
    pub fn finish(self) -> Result<()> {
        self.open.map_or(Ok(()), |(_, mut last)| last.sync())?;
        self.dirs.values().try_for_each(Dir::sync)?;
        self.checkpoint.write(&self.home)
    }
}
