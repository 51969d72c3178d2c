//! The checkpoint: the log reader's one durable record, and a stored format.
//!
//! One atomically replaced file holds the reader's position in the log, the catalog at that
//! position, and the size of every segment. So position and data are never saved apart: recovery
//! truncates the segments to those sizes and reads the log again from that position.

use prost::Message;
use sillage_log::{Id, Index, InstanceDef, Mark, time::Micros};
use sillage_storage::{Dir, Error, Result, segment::Format, whole};

use crate::{
    catalog::{Gap, Lane},
    history::{Tombstone, Version},
    table::TableState,
};

const FORMAT: Format = Format { kind: b"CKPT", version: 1 };
pub const NAME: &str = "checkpoint";

#[derive(Clone, PartialEq, Message)]
pub struct Checkpoint {
    #[prost(fixed64, tag = "1")]
    pub history: u64,
    /// The end of the last entry read.
    #[prost(message, required, tag = "2")]
    pub frontier: Mark,
    /// The oldest entry that is needed to continue from `frontier`.
    #[prost(uint64, tag = "3")]
    pub keep_from: Index,
    #[prost(message, repeated, tag = "4")]
    pub databases: Vec<DatabaseState>,
    #[prost(message, repeated, tag = "5")]
    pub gaps: Vec<Gap>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DatabaseState {
    #[prost(uint32, tag = "1")]
    pub id: Id,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub timeline: Option<TimelineState>,
    #[prost(message, repeated, tag = "4")]
    pub instances: Vec<InstanceState>,
    #[prost(message, optional, tag = "5")]
    pub lane: Option<Lane>,
    #[prost(message, repeated, tag = "6")]
    pub tombstones: Vec<Tombstone>,
    #[prost(message, repeated, tag = "7")]
    pub dropped: Vec<DroppedState>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DroppedState {
    #[prost(message, required, tag = "1")]
    pub instance: InstanceState,
    #[prost(message, required, tag = "2")]
    pub at: Mark,
    #[prost(int64, tag = "3")]
    pub time: Micros,
}

impl DatabaseState {
    /// The live instances, and then the dropped instances.
    fn all_instances(&self) -> impl Iterator<Item = &InstanceState> {
        self.instances.iter().chain(self.dropped.iter().map(|dropped| &dropped.instance))
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct TimelineState {
    #[prost(uint32, tag = "1")]
    pub id: Id,
    #[prost(message, required, tag = "2")]
    pub table: TableState,
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceState {
    #[prost(message, required, tag = "1")]
    pub def: InstanceDef,
    #[prost(message, required, tag = "2")]
    pub start: Mark,
    #[prost(int64, tag = "3")]
    pub create_time: Micros,
    #[prost(message, required, tag = "4")]
    pub table: TableState,
    #[prost(message, repeated, tag = "5")]
    pub versions: Vec<Version>,
}

impl Checkpoint {
    /// The oldest entry that recovery from this checkpoint needs, for any database.
    pub fn needs_from(&self) -> Index {
        let lanes = self.databases.iter().filter_map(|database| database.lane);
        lanes.fold(self.keep_from, |least, lane| least.min(lane.keep_from))
    }

    /// The id and state of each change table and each timeline.
    pub fn tables(&self) -> impl Iterator<Item = (Id, &TableState)> {
        self.databases.iter().flat_map(|database| {
            let instances =
                database.all_instances().map(|instance| (instance.def.id, &instance.table));
            instances.chain(database.timeline.iter().map(|timeline| (timeline.id, &timeline.table)))
        })
    }

    /// The live and the dropped instances of all databases.
    pub fn instances_mut(&mut self) -> impl Iterator<Item = &mut InstanceState> {
        self.databases.iter_mut().flat_map(|DatabaseState { instances, dropped, .. }| {
            instances.iter_mut().chain(dropped.iter_mut().map(|dropped| &mut dropped.instance))
        })
    }

    pub fn write(&self, dir: &Dir) -> Result<()> {
        whole::write(dir, NAME, FORMAT, self)
    }

    pub fn read(dir: &Dir) -> Result<Checkpoint> {
        let damaged = |what| Error::damaged(&dir.path().join(NAME), what);
        let found: Checkpoint =
            whole::read(dir, NAME, FORMAT)?.ok_or_else(|| damaged("it is missing"))?;
        let is_bare = |instance: &InstanceState| instance.versions.is_empty();
        if found.databases.iter().flat_map(DatabaseState::all_instances).any(is_bare) {
            return Err(damaged("an instance has no schema"));
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use sillage_storage::disk::MemoryDisk;

    use super::*;

    #[test]
    fn an_instance_needs_a_schema() {
        let dir = Dir::new(std::sync::Arc::new(MemoryDisk::default()), "/");
        for count in [0, 1] {
            let instance =
                InstanceState { versions: vec![Version::default(); count], ..Default::default() };
            let databases = vec![DatabaseState { instances: vec![instance], ..Default::default() }];
            Checkpoint { databases, ..Default::default() }.write(&dir).unwrap();
            assert_eq!(Checkpoint::read(&dir).is_ok(), count > 0);
        }
    }
}
