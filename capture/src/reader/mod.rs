//! The log reader: committed entries in, change tables out.
//!
//! What it builds depends on the log alone. It learns of databases and instances from their
//! effects, and never looks at a table. A clock only says when it reads. Writers do not wait for it.

mod checkpoint;
mod commit;
mod emit;
mod lanes;
mod save;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

pub(crate) use checkpoint::Checkpoint;
use commit::Pass;
use sillage_log::{CaptureJobDef, Entry, Id, Index, Log, time::Micros};
use sillage_proto::Lsn;
use sillage_storage::{Result, store};

use crate::{
    Changes, Tuning,
    catalog::Instance,
    table::{ChangeTable, Segment},
};

/// How much log one step reads, so that the frontier moves while a backlog is worked off.
const STEP_BYTES: usize = 1 << 20;

/// The only writer of a node's change tables.
pub struct LogReader {
    changes: Arc<Changes>,
    index: Arc<dyn store::Index>,
    tuning: Tuning,
    /// The instances of each captured table, oldest first.
    captured: BTreeMap<Id, Vec<Arc<Instance>>>,
    frontier: Lsn,
    keep_from: Index,
    /// The databases that it reads apart from the others.
    scans: BTreeMap<Id, lanes::Scan>,
    /// The jobs that the entry being read has set.
    new_jobs: BTreeMap<Id, CaptureJobDef>,
    /// What the current step has captured of each database.
    reports: BTreeMap<Id, crate::ScanReport>,
    /// The instances that may have got changes, or were dropped, since it was last asked.
    changed: BTreeSet<Id>,
    unsaved_bytes: usize,
    /// Segments, and whole tables, that the last checkpoint may still list.
    spent: Vec<(Arc<ChangeTable>, Option<Segment>)>,
    /// Those that only an earlier checkpoint lists. They go once no copy uses one.
    unlisted: Vec<(Arc<ChangeTable>, Option<Segment>)>,
    earlier: Vec<Weak<Checkpoint>>,
}

impl LogReader {
    /// The tables that it fills.
    pub fn changes(&self) -> &Arc<Changes> {
        &self.changes
    }

    /// The oldest entry that it would need after a crash.
    pub fn needs_from(&self) -> Index {
        self.changes.saved.lock().needs_from()
    }

    /// Whether it reads a database apart from the others, and so may have work with no new entry.
    pub fn has_lanes(&self) -> bool {
        !self.scans.is_empty()
    }

    /// The instances that may have got changes, or were dropped, since the last call. After a step,
    /// the frontier covers those changes.
    pub fn take_changed(&mut self) -> BTreeSet<Id> {
        std::mem::take(&mut self.changed)
    }

    /// Reads some of the entries up to `committed`, and says whether there were any. `steady` is
    /// the time by a clock that never jumps. A paced job needs a step now and then, with no new entry.
    pub fn step(&mut self, log: &dyn Log, committed: Index, steady: Micros) -> Result<bool> {
        let before = self.unsaved_bytes;
        while self.frontier.index() < committed && self.unsaved_bytes - before < STEP_BYTES {
            let index = self.frontier.index() + 1;
            let entry = self.read_entry(log, index)?;
            let (end, keep_from) = (entry.last_lsn(index), entry.keep_from(index));
            for (place, commit) in entry.commits.into_iter().enumerate() {
                let has_lane =
                    commit.database.is_some_and(|database| self.scans.contains_key(&database));
                self.read_commit(
                    log,
                    Lsn::new(index, place as u16),
                    commit,
                    if has_lane { Pass::Control } else { Pass::Whole },
                )?;
            }
            (self.frontier, self.keep_from) = (end, keep_from);
            self.take_new_jobs();
        }
        self.publish_reports(steady);
        self.publish_frontier();
        self.step_lanes(log, steady)?;
        self.publish_reports(steady);
        let worked = self.unsaved_bytes > before;
        self.delete_released();
        if self.unsaved_bytes >= self.tuning.checkpoint_bytes || !self.spent.is_empty() {
            self.checkpoint()?;
        }
        self.delete_unlisted().map(|()| worked)
    }

    fn read_entry(&mut self, log: &dyn Log, index: Index) -> Result<Entry> {
        let data = log.data(index)?;
        self.unsaved_bytes += data.len() + 64;
        log.parse(index, data)
    }

    fn publish_reports(&mut self, steady: Micros) {
        for (id, report) in std::mem::take(&mut self.reports) {
            let Some(mut database) = self.changes.edit(id) else { continue };
            let reports = &mut database.reports;
            reports.resize(reports.len().max(1), Default::default());
            let report = crate::ScanReport {
                steady,
                number: reports[reports.len() - 1].number + 1,
                ..report
            };
            reports[0].add(&report);
            reports.push(report);
            if reports.len() > 1 + crate::history::SCAN_REPORTS {
                reports.remove(1);
            }
        }
    }

    fn publish_frontier(&self) {
        self.changes.catalog.write().frontier = self.frontier;
    }
}
