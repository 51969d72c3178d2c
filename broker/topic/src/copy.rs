//! Works out what makes a new topic ready: its initial rows, from a snapshot, and its first milestones.

use std::sync::Arc;

use sillage_capture::InstanceReader;
use sillage_core::{
    Preparation,
    state::{Milestone, View},
};
use sillage_log::{Mark, TopicDef};
use sillage_proto::{Error, Reason};
use sillage_storage::fault::Result;

use crate::{
    run::{Counter, Encoders, RUN_BYTES, fresh_offset},
    topic::MILESTONE_BYTES,
};

/// How many chunks of rows one step gives.
const CHUNKS: usize = 3;

/// The preparation of one topic, step by step.
pub struct InitialCopy {
    def: TopicDef,
    snapshot: Arc<View>,
    reader: InstanceReader,
    encoders: Encoders,
    /// The stored key of the last row that is done.
    key: Vec<u8>,
    floor: Milestone,
    at: Arc<Milestone>,
    milestones: Vec<Milestone>,
}

fn changed(what: &str) -> Error {
    Error::new(Reason::Conflict, format!("{what}; try again"))
}

impl InitialCopy {
    /// A topic with initial rows starts at `snapshot`, up to which `reader` must have captured.
    pub fn new(def: &TopicDef, snapshot: Arc<View>, reader: InstanceReader) -> InitialCopy {
        let start = match def.settings.no_initial_rows {
            true => def.start.max(Mark::end_of(reader.kept_after().lsn())),
            false => Mark::end_of(snapshot.lsn),
        };
        let first = fresh_offset(def.name_reused.max(reader.restore_before(start).unwrap_or(0)));
        let ends = vec![first; def.settings.partitions as usize];
        let time = if def.settings.no_initial_rows { 0 } else { snapshot.time };
        let floor = Milestone { mark: start, ends, time, ..Milestone::default() };
        let (def, at) = (TopicDef { start, ..def.clone() }, Arc::new(floor.clone()));
        let (encoders, key, milestones) = Default::default();
        InitialCopy { def, snapshot, reader, encoders, key, floor, at, milestones }
    }

    /// Fails if a change after the topic's start has been removed.
    pub fn check_kept(&self) -> Result<(), Error> {
        if self.reader.kept_after() > self.def.start {
            Err(changed("cleanup has overtaken its initial rows"))
        } else {
            Ok(())
        }
    }

    /// The next step. The last has a floor.
    pub fn step(&mut self) -> Result<Preparation> {
        let def = &self.def;
        let mut step = Preparation {
            name: def.name.clone(),
            topic: def.id,
            start: def.start,
            ..Preparation::default()
        };
        while !def.settings.no_initial_rows && step.rows.len() < CHUNKS {
            let found = self.snapshot.catalog.database_by_id(def.database).and_then(|database| {
                let instance = database.instance_by_id(def.instance)?;
                Some((&database.name, database.table_by_id(instance.table)?, instance))
            });
            let (database, table, instance) =
                found.ok_or_else(|| changed("its instance was dropped"))?;
            let rows = self.snapshot.next_rows(table, instance, &mut self.key, RUN_BYTES)?;
            if rows.images.is_empty() {
                break;
            }
            let counter = Counter { def, database, reader: &self.reader, encoders: &self.encoders };
            self.at = counter.rows(&self.at, rows.clone()).to;
            if self.at.bytes
                >= self.milestones.last().map_or(0, |last| last.bytes) + MILESTONE_BYTES
            {
                self.milestones.push((*self.at).clone());
            }
            step.rows.push(rows);
        }
        if step.rows.len() < CHUNKS {
            self.milestones.push((*self.at).clone());
            (step.floor, step.milestones) =
                (Some(self.floor.clone()), std::mem::take(&mut self.milestones));
        }
        Ok(step)
    }
}
