//! Lanes: how the log reader serves a database whose capture job is stopped or paced.
//!
//! A lane is the database's own position in the log, behind the reader's. The reader skips the
//! database's commits, and the lane reads them later, with the same result. The lane ends once the
//! capture job is back to its default and the lane has caught up. Other databases are not delayed.

use sillage_log::{
    CaptureJobDef, Id, Index, Log, Mark,
    time::{self, Micros},
};
use sillage_proto::Lsn;
use sillage_storage::Result;

use super::{LogReader, Pass, STEP_BYTES};
use crate::catalog::Lane;

/// The schedule of a lane. It is not stored, so after a restart a scan is due at once.
#[derive(Clone, Copy, Default)]
pub struct Scan {
    /// The scan in progress ends at this entry, or after capturing `commits_left` more commits.
    end: Option<Index>,
    commits_left: usize,
    /// When the next scan is due, by the monotonic clock.
    due: Micros,
}

impl LogReader {
    fn lane(&self, database: Id) -> Option<Lane> {
        self.changes.catalog.read().databases.get(&database)?.lane
    }

    /// Gives a lane to each database whose capture job the last entry has set.
    pub(super) fn apply_new_capture_jobs(&mut self) {
        for (id, CaptureJobDef { job, scan, .. }) in std::mem::take(&mut self.new_capture_jobs) {
            let Some(mut database) = self.changes.catalog.edit(id) else { continue };
            let frontier = Mark::end_of(self.frontier);
            let here = Lane { frontier, keep_from: self.keep_from, ..Lane::default() };
            let earlier = database.lane.and_then(|lane| lane.stop).filter(|_| !scan);
            let stop = job.stopped.then(|| earlier.unwrap_or(self.frontier.index()));
            database.lane = Some(Lane { job, stop, ..database.lane.unwrap_or(here) });
            self.scans.insert(id, Scan::default());
        }
    }

    /// Advances each lane whose scan is due, and ends the lanes that are no longer needed.
    pub(super) fn step_lanes(&mut self, log: &dyn Log, steady: Micros) -> Result<()> {
        for (id, mut scan) in self.scans.clone() {
            let Some(Lane { job, stop, frontier, .. }) = self.lane(id) else { continue };
            let awaited = self.changes.awaited.lock().get(&id).copied();
            let is_awaited = awaited.is_some_and(|index| index > frontier.lsn().index());
            let interval = job.polling_interval.and_then(|pause| pause.try_into().ok());
            let pause = interval.filter(|_| stop.is_none() && !is_awaited);
            if pause.is_none() || (scan.end.is_none() && steady >= scan.due) {
                scan.end = Some(stop.unwrap_or(self.frontier.index()));
                let most = job.max_transactions.filter(|_| pause.is_some());
                scan.commits_left = most.map_or(usize::MAX, |most| most as usize);
            }
            let before = self.unsaved_bytes;
            while let Some(end) = scan.end.filter(|_| self.unsaved_bytes - before < STEP_BYTES) {
                match if scan.commits_left > 0 { self.read_in_lane(log, id, end)? } else { None } {
                    Some(commits) => scan.commits_left = scan.commits_left.saturating_sub(commits),
                    None => (scan.end, scan.due) = (None, steady + interval.map_or(0, time::span)),
                }
            }
            self.scans.insert(id, scan);
            if !job.stopped && interval.is_none() && scan.end.is_none() {
                self.changes.catalog.edit(id).map(|mut database| database.lane.take());
                self.changes.awaited.lock().remove(&id);
                self.scans.remove(&id);
            }
        }
        Ok(())
    }

    /// Reads a database's lane, if it has one, up to the entry `end`.
    pub(super) fn catch_up(&mut self, log: &dyn Log, database: Id, end: Index) -> Result<()> {
        while self.read_in_lane(log, database, end.min(self.frontier.index()))?.is_some() {}
        Ok(())
    }

    /// Reads the lane's next entry, and returns how many of its commits are the database's. `None`
    /// if the lane has reached `end`, or there is no lane.
    fn read_in_lane(&mut self, log: &dyn Log, database: Id, end: Index) -> Result<Option<usize>> {
        let Some(lane) = self.lane(database).filter(|lane| lane.frontier.lsn().index() < end)
        else {
            return Ok(None);
        };
        let index = lane.frontier.lsn().index() + 1;
        let entry = self.read_entry(log, index)?;
        let frontier = Mark::end_of(entry.last_lsn(index));
        let lane = Lane { frontier, keep_from: entry.keep_from(index), ..lane };
        let mut count = 0;
        let commits = entry.commits.into_iter().enumerate();
        for (place, commit) in commits.filter(|(_, commit)| commit.database == Some(database)) {
            self.read_commit(log, Lsn::new(index, place as u16), commit, Pass::Rest)?;
            count += 1;
        }
        self.changes.catalog.edit(database).map(|mut database| database.lane.replace(lane));
        Ok(Some(count))
    }
}
