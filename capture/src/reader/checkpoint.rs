//! The log reader's one durable record. It holds the reader's place and the size of every segment
//! at that place, so the two are never saved apart.

use prost::Message;
use sillage_storage::{Dir, Error, Result, segment::Format, whole};

use crate::{
    Mark,
    log::{Id, Index, InstanceDef},
    table::TableState,
    time::Micros,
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
    /// The oldest entry that reading on from there needs.
    #[prost(uint64, tag = "3")]
    pub keep_from: Index,
    #[prost(message, repeated, tag = "4")]
    pub databases: Vec<DatabaseState>,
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
}

impl Checkpoint {
    pub fn write(&self, dir: &Dir) -> Result<()> {
        whole::write(dir, NAME, FORMAT, self)
    }

    pub fn read(dir: &Dir) -> Result<Checkpoint> {
        let missing = || Error::damaged(&dir.path().join(NAME), "it is missing");
        whole::read(dir, NAME, FORMAT)?.ok_or_else(missing)
    }
}
