//! The log reader: reads committed entries, and writes change tables.
//!
//! Its output depends on the log alone. It learns of databases and instances from the effects in
//! the log, and never looks at a hosted table. The time only decides when a paced capture job
//! reads. Writers never wait for the log reader.
//!
//! `commit` applies one commit, `emit` turns rows into changes, `lanes` serves capture jobs that
//! are stopped or paced, and `save` writes and loads checkpoints.

mod commit;
mod emit;
mod lanes;
mod save;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use commit::Pass;
use sillage_log::{CaptureJobDef, Entry, Id, Index, Log, time::Micros};
use sillage_proto::Lsn;
use sillage_storage::{Result, store};

use crate::{
    Changes, Tuning,
    catalog::Instance,
    checkpoint::Checkpoint,
    history::{SCAN_REPORTS, ScanReport},
    table::{ChangeTable, Segment},
};

/// How much log one step reads, so that the frontier advances while a backlog is worked off.
const STEP_BYTES: usize = 1 << 20;

/// The only writer of a node's change tables.
pub struct LogReader {
    changes: Arc<Changes>,
    index: Arc<dyn store::Index>,
    tuning: Tuning,
    /// The instances of each captured table, by the table's id, oldest first.
    captured: BTreeMap<Id, Vec<Arc<Instance>>>,
    /// The end of the last entry read. The catalog's frontier follows once that is published.
    frontier: Lsn,
    /// The oldest entry that is needed to continue from `frontier`.
    keep_from: Index,
    /// The schedule of each database that has a lane.
    scans: BTreeMap<Id, lanes::Scan>,
    /// The capture jobs that the current entry has set. They apply from the entry's end.
    new_capture_jobs: BTreeMap<Id, CaptureJobDef>,
    /// What the current step has captured of each database.
    reports: BTreeMap<Id, ScanReport>,
    /// What [`LogReader::take_changed`] returns next.
    changed: BTreeSet<Id>,
    /// About how much log has been read since the last checkpoint. Zero if nothing has changed.
    unsaved_bytes: usize,
    /// Segments to delete, or with `None` whole tables, that the last checkpoint may still list.
    obsolete: Vec<(Arc<ChangeTable>, Option<Segment>)>,
    /// Obsolete files that only earlier checkpoints list. They wait for `earlier` to be empty.
    unlisted: Vec<(Arc<ChangeTable>, Option<Segment>)>,
    /// The replaced checkpoints that a copy may still be reading.
    earlier: Vec<Weak<Checkpoint>>,
}

impl LogReader {
    /// The change tables that this reader fills.
    pub fn changes(&self) -> &Arc<Changes> {
        &self.changes
    }

    /// The oldest log entry that the reader would need after a crash.
    pub fn needs_from(&self) -> Index {
        self.changes.saved.lock().needs_from()
    }

    /// Whether any database has a lane, in which case a step can have work with no new entry.
    pub fn has_lanes(&self) -> bool {
        !self.scans.is_empty()
    }

    /// The instances that may have got changes, or were dropped, since the last call. After a step,
    /// the frontier covers those changes.
    pub fn take_changed(&mut self) -> BTreeSet<Id> {
        std::mem::take(&mut self.changed)
    }

    /// Reads some of the entries up to `committed`, and returns whether there were any. `steady` is
    /// the time by a monotonic clock. A paced capture job needs a step now and then, even with no
    /// new entry.
    pub fn step(&mut self, log: &dyn Log, committed: Index, steady: Micros) -> Result<bool> {
        let before = self.unsaved_bytes;
        while self.frontier.index() < committed && self.unsaved_bytes - before < STEP_BYTES {
            let index = self.frontier.index() + 1;
            let entry = self.read_entry(log, index)?;
            let (end, keep_from) = (entry.last_lsn(index), entry.keep_from(index));
            for (place, commit) in entry.commits.into_iter().enumerate() {
                let has_lane =
                    commit.database.is_some_and(|database| self.scans.contains_key(&database));
                let pass = if has_lane { Pass::Control } else { Pass::Whole };
                self.read_commit(log, Lsn::new(index, place as u16), commit, pass)?;
            }
            (self.frontier, self.keep_from) = (end, keep_from);
            self.apply_new_capture_jobs();
        }
        self.publish_reports(steady);
        self.publish_frontier();
        self.step_lanes(log, steady)?;
        self.publish_reports(steady);
        let worked = self.unsaved_bytes > before;
        self.delete_released();
        if self.unsaved_bytes >= self.tuning.checkpoint_bytes || !self.obsolete.is_empty() {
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
            let Some(mut database) = self.changes.catalog.edit(id) else { continue };
            let reports = &mut database.reports;
            reports.resize(reports.len().max(1), Default::default());
            let number = reports[reports.len() - 1].number + 1;
            let report = ScanReport { steady, number, ..report };
            reports[0].add(&report);
            reports.push(report);
            if reports.len() > 1 + SCAN_REPORTS {
                reports.remove(1);
            }
        }
    }

    fn publish_frontier(&self) {
        self.changes.catalog.write().frontier = self.frontier;
    }
}
