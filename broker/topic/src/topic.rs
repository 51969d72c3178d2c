//! Reads one topic: its ends, the records at an offset, and the offsets at a time or a mark.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use sillage_capture::{Changes, InstanceReader};
use sillage_core::state::{Database, Milestone, View};
use sillage_log::{Id, Mark, TopicDef, time::Micros};
use sillage_proto::{Error, Reason, name::shell_word, v1::GapEvent};
use sillage_storage::fault::Result;

use crate::{
    batch,
    cache::RunCache,
    index::Index,
    run::{Counter, Encoders, Run, Slot},
};

/// The least size of the changes between two stored milestones.
pub(crate) const MILESTONE_BYTES: u64 = 16 << 20;

/// What a node remembers of its topics. All of it can be worked out again.
pub struct Topics {
    changes: Arc<Changes>,
    known: Mutex<BTreeMap<Id, Arc<Known>>>,
    runs: Mutex<RunCache>,
}

#[derive(Default)]
struct Known {
    /// It is locked while a run is counted, so that each is counted once.
    index: Mutex<Option<Index>>,
    encoders: Encoders,
    /// The size of the topic at its last stored milestone, when that was last looked up.
    stored_bytes: Mutex<u64>,
}

/// A topic that is ready, as of one view.
pub struct Topic<'a> {
    topics: &'a Topics,
    view: &'a View,
    database: &'a Database,
    /// Its definition.
    pub def: &'a TopicDef,
    reader: InstanceReader,
    known: Arc<Known>,
}

/// The records that a topic has.
pub struct Extent {
    /// The milestone before the first.
    pub floor: Arc<Milestone>,
    /// The milestone after the last.
    pub end: Arc<Milestone>,
    /// The gap that it ends at, if it does.
    pub gap: Option<Mark>,
    /// It has no record after `end` up to this mark.
    pub through: Mark,
}

/// What a fetch has come to.
#[derive(Clone, Copy, PartialEq)]
pub enum Fetched {
    /// The offset is a record's, or the partition's end. This one is the next to ask for.
    Until(u64),
    /// It is neither.
    OutOfRange,
}

/// The error for a reader that has come to the gap that a topic ends at.
pub fn gap_refusal(database: &str, topic: &str, event: &GapEvent) -> Error {
    let accept = format!("sillage topic accept-gap {topic} --database {}", shell_word(database));
    event.refusal(
        &format!("topic {topic} ends at"),
        &format!("if its readers can do without those, run `{accept}`"),
    )
}

impl Topics {
    /// It keeps about `cache_bytes` of changes in memory.
    pub fn new(changes: Arc<Changes>, cache_bytes: usize) -> Topics {
        Topics { changes, known: Mutex::default(), runs: Mutex::new(RunCache::new(cache_bytes)) }
    }

    /// The changes that a topic is a view of. `None` once they are gone, and until a stopped capture job has come to them.
    pub fn reader(&self, def: &TopicDef) -> Option<InstanceReader> {
        self.changes.instance_reader(
            def.database,
            def.instance,
            &def.first_instance.schema.instance,
        )
    }

    /// `None` while the topic cannot be read.
    pub fn open<'a>(
        &'a self,
        view: &'a View,
        database: &'a Database,
        def: &'a TopicDef,
    ) -> Option<Topic<'a>> {
        let reader = self.reader(def).filter(|_| def.is_ready)?;
        let known = self.known.lock().entry(def.id).or_default().clone();
        Some(Topic { topics: self, view, database, def, reader, known })
    }

    /// Forgets the topics that have been dropped, and the runs that nobody has read since the last call.
    pub fn tidy(&self, view: &View) {
        let live = view.catalog.databases().flat_map(|database| database.topics.values());
        let live = std::collections::BTreeSet::from_iter(live.map(|def| def.id));
        self.known.lock().retain(|id, _| live.contains(id));
        self.runs.lock().age();
    }
}

impl Topic<'_> {
    fn counter(&self) -> Counter<'_> {
        Counter {
            def: self.def,
            database: &self.database.name,
            reader: &self.reader,
            encoders: &self.known.encoders,
        }
    }

    /// Counts the run that follows `from`, up to `through` at most.
    fn count(&self, from: &Arc<Milestone>, through: Mark) -> Result<Run> {
        if from.chunk >= self.def.chunks {
            return self.counter().changes(from, through);
        }
        let removed = || {
            Error::new(Reason::Unavailable, "cleanup has just removed the initial rows; try again")
        };
        Ok(self
            .counter()
            .rows(from, self.view.initial_rows(self.def.id, from.chunk)?.ok_or_else(removed)?))
    }

    /// The run that follows `from`, whose end the index then knows.
    fn run(&self, index: &mut Index, from: &Arc<Milestone>, through: Mark) -> Result<Arc<Run>> {
        let cached = self.topics.runs.lock().get((self.def.id, from.place()));
        let is_new = cached.is_none();
        let run = cached.map_or_else(|| self.count(from, through).map(Arc::new), Ok)?;
        if run.to.place() > from.place() {
            index.learn(from, &run.to);
            if is_new {
                self.topics.runs.lock().add(self.def.id, run.clone());
            }
        }
        Ok(run)
    }

    fn with_index<T>(&self, work: impl FnOnce(&mut Index) -> Result<T>) -> Result<T> {
        let mut index = self.known.index.lock();
        work(index.as_mut().ok_or_else(|| {
            Error::new(Reason::Internal, "a topic is read before its extent; report this")
        })?)
    }

    /// Whether [`Topic::extent`], and a fetch from `offsets`, only have a few changes in memory to read.
    pub fn is_in_memory(&self, mut offsets: impl Iterator<Item = (u32, u64)>) -> bool {
        let Some(index) = self.known.index.try_lock() else { return false };
        index.as_ref().map(Index::end).is_some_and(|end| {
            end.chunk >= self.def.chunks
                && self.reader.is_in_memory_after(end.mark)
                && offsets
                    .all(|(partition, offset)| end.ends.get(partition as usize) == Some(&offset))
        })
    }

    /// Counts on as far as the instance is captured. Every other read comes after this.
    pub fn extent(&self) -> Result<Extent> {
        let lacking =
            || Error::new(Reason::Internal, "a topic has no floor; drop it, and add it again");
        let floor = self.view.floor(self.def.id)?.ok_or_else(lacking)?;
        let accepted = self.def.accepted.max(self.def.start);
        let gap =
            floor.gap.filter(|gap| *gap > accepted).or_else(|| self.reader.gap_after(accepted));
        let gap = gap.filter(|_| !self.def.settings.accept_gaps);
        let through = gap.map_or(self.reader.frontier(), |gap| Mark::end_of(gap.lsn().previous()));

        let mut index = self.known.index.lock();
        let index = index.get_or_insert_with(|| Index::new(floor.clone()));
        index.refresh(self.view, self.def.id, floor, through.max(self.def.start))?;
        loop {
            let end = index.end().clone();
            let is_done =
                end.chunk >= self.def.chunks && end.mark >= through.min(self.reader.end());
            if is_done || self.run(index, &end, through)?.to.place() == end.place() {
                return Ok(Extent { floor: index.floor().clone(), end, gap, through });
            }
        }
    }

    /// The gap event at a mark.
    pub fn gap_event(&self, mark: Mark) -> Result<GapEvent> {
        self.reader.gap_event(mark)
    }

    /// The run that ends at the first milestone that fails `is_before`. `None` if the topic's end meets it.
    pub(crate) fn seek(&self, is_before: impl Fn(&Milestone) -> bool) -> Result<Option<Arc<Run>>> {
        self.with_index(|index| {
            while !is_before(index.end()) {
                // Another caller can have counted past this one's frontier, and so past its last schema.
                let through = index.end().mark.min(self.reader.frontier());
                let from = index.last(&is_before).clone();
                let run = self.run(index, &from, through)?;
                if !is_before(&run.to) {
                    return Ok(Some(run));
                } else if run.to.place() == from.place() {
                    return Err(Error::new(
                        Reason::Unavailable,
                        "this node has not captured that far yet; try again",
                    )
                    .into());
                }
            }
            Ok(None)
        })
    }

    /// Appends batches with a partition's records from `offset` on, until `out` has `until` bytes or more.
    pub fn fetch(
        &self,
        extent: &Extent,
        (partition, mut offset): (u32, u64),
        until: usize,
        out: &mut Vec<u8>,
    ) -> Result<Fetched> {
        let end_at = |milestone: &Milestone| milestone.ends[partition as usize];
        if !(end_at(&extent.floor)..=end_at(&extent.end)).contains(&offset) {
            return Ok(Fetched::OutOfRange);
        }
        while offset < end_at(&extent.end)
            && out.len() < until
            && let Some(run) = self.seek(|milestone| end_at(milestone) <= offset)?
        {
            // The offsets that a jump has left out may have been those of records that a restore lost.
            let is_at = |slot: &Slot| (slot.offset..=slot.end()).contains(&offset);
            if offset != end_at(&run.from) && !run.of(partition).any(is_at) {
                return Ok(Fetched::OutOfRange);
            }
            offset = batch::write(&run, (partition, end_at(&extent.end)), offset, until, out);
        }
        Ok(Fetched::Until(offset))
    }

    /// The offset and the time of a partition's first record at or after `time`.
    pub fn offset_at(
        &self,
        extent: &Extent,
        partition: u32,
        time: Micros,
    ) -> Result<Option<(u64, Micros)>> {
        let mut passed = extent.floor.ends[partition as usize];
        while let Some(run) =
            self.seek(|own| own.time < time || own.ends[partition as usize] <= passed)?
        {
            if let Some(slot) = run.of(partition).find(|slot| slot.time >= time) {
                return Ok(Some((slot.offset, slot.time)));
            }
            passed = run.to.ends[partition as usize];
        }
        Ok(None)
    }

    /// The milestone after the initial rows and the changes up to `mark`, which can lie past a gap. For a mark before
    /// the topic's start, the floor.
    pub fn milestone_at(&self, mark: Mark) -> Result<Arc<Milestone>> {
        let mut at = self.with_index(|index| Ok(index.last(|own| own.mark <= mark).clone()))?;
        loop {
            let next = if mark < self.def.start { at.clone() } else { self.count(&at, mark)?.to };
            if next.place() == at.place() {
                return Ok(at);
            }
            at = next;
        }
    }

    /// The milestones that this node knows, and that are worth storing.
    pub fn unstored(&self, extent: &Extent) -> Result<Vec<Milestone>> {
        let mut stored = self.known.stored_bytes.lock();
        if extent.end.bytes < extent.floor.bytes.max(*stored) + MILESTONE_BYTES {
            return Ok(Vec::new());
        }
        *stored =
            self.view.milestones(self.def.id, &extent.floor)?.last().unwrap_or(&extent.floor).bytes;
        let mut last = *stored;
        let is_due = |own: &&Arc<Milestone>| {
            own.bytes >= last + MILESTONE_BYTES
                && std::mem::replace(&mut last, own.bytes) < own.bytes
        };
        self.with_index(|index| {
            Ok(index.all().iter().filter(is_due).map(|own| (**own).clone()).collect())
        })
    }
}
