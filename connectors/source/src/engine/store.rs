//! All that a run stores, as of the open transaction, and the commit that stores it.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    time::SystemTime,
};

use bytes::Bytes;
use prost::Message;
use sillage_connector::CommitMetadata;
use sillage_proto::{
    Result, Timestamp,
    v1::{Gap, Origin},
};

use super::table::Table;
use crate::{
    stored::{KEPT, Position, SourceState, StoredPosition, VERSION},
    writer::Writer,
};

pub struct Store {
    pub writer: Writer,
    /// The mirrors have every commit before it, once the queued commits are durable.
    pub position: Position,
    /// When the last of those committed.
    pub time: Option<Timestamp>,
    pub state: SourceState,
    /// By the numbers of their records.
    pub tables: BTreeMap<u32, Table>,
    pub pending: Pending,
}

/// What the next commit stores beside its operations. Tables are named by number.
#[derive(Default)]
pub struct Pending {
    pub has_state: bool,
    pub records: BTreeSet<u32>,
    /// What the upstream keeps, by its own numbers.
    pub kept: BTreeMap<u32, Bytes>,
    pub reveal: Vec<u32>,
    pub mistyped: Vec<u32>,
    pub gaps: BTreeMap<u32, Gap>,
    pub author: (String, String),
    /// The folded names of the capture instances that it creates.
    pub instances: BTreeSet<String>,
}

pub fn now() -> Option<Timestamp> {
    Some(SystemTime::now().into())
}

impl Store {
    /// A table whose record the next commit stores. `number` must be that of a table.
    pub fn edit(&mut self, number: u32) -> &mut Table {
        self.pending.records.insert(number);
        self.tables.get_mut(&number).expect("it is a table's number")
    }

    /// The number of the first table of which `is_it` holds.
    pub fn find(&self, is_it: impl Fn(&Table) -> bool) -> Option<u32> {
        self.tables.iter().find(|(_, table)| is_it(table)).map(|(number, _)| *number)
    }

    /// The number of the table whose mirror follows the upstream's table `id`.
    pub fn follower(&self, id: u64) -> Option<u32> {
        self.find(|table| table.record.id == id)
    }

    pub fn has_changes(&self) -> bool {
        let Pending { has_state, records, kept, .. } = &self.pending;
        self.writer.has_changes() || *has_state || !records.is_empty() || !kept.is_empty()
    }

    /// Notes that a table has missed changes, and has it healed. One gap stands for all that are
    /// missed until the heal ends.
    pub fn miss(&mut self, number: u32, gap: Gap) {
        let table = self.edit(number);
        table.heal(&gap.cause);
        if !std::mem::replace(&mut table.has_gap, true) {
            self.pending.gaps.insert(number, gap);
        }
    }

    /// Queues the open transaction, with the current position.
    pub async fn commit(&mut self, origin: Option<Origin>) -> Result<()> {
        let Pending { has_state, records, kept, reveal, mistyped, gaps, author, .. } =
            take(&mut self.pending);
        let name = |number: u32| Some(self.tables.get(&number)?.record.mirror.clone());
        let record = |number| self.tables.get(&number).map(|table| table.record.encode_to_vec());
        let Position { offset, detail } = self.position.clone();
        let position = StoredPosition { version: VERSION, offset, detail, time: self.time };
        let metadata = CommitMetadata {
            position: position.encode_to_vec().into(),
            state: has_state.then(|| self.state.encode_to_vec().into()),
            records: (records.into_iter())
                .map(|number| (number, record(number).unwrap_or_default().into()))
                .chain(kept.into_iter().map(|(number, bytes)| (KEPT | number, bytes)))
                .collect(),
            origin,
            user: author.0,
            context: author.1,
            reveal: reveal.into_iter().filter_map(name).collect(),
            mistyped: mistyped.into_iter().filter_map(name).collect(),
            gaps: gaps.into_iter().filter_map(|(number, gap)| Some((name(number)?, gap))).collect(),
        };
        self.writer.commit(offset, metadata).await
    }

    /// Commits what a survey or a walk has changed, if anything. `position` is the position's text.
    pub async fn resync(&mut self, position: String) -> Result<()> {
        let origin = Origin { position, time: now(), resync: true, ..Origin::default() };
        if self.has_changes() { self.commit(Some(origin)).await } else { Ok(()) }
    }
}
