//! Databases whose capture job is stopped or paced.
//!
//! Such a database gets a lane: a place of its own in the log, behind the reader's. The reader
//! passes its commits by, and the lane reads them later, with the same result. Once the job is
//! back to its default and the lane has caught up, the lane ends. Other databases notice nothing.

use sillage_log::{
    CaptureJobDef, Id, Index, Log, Mark,
    time::{self, Micros},
};
use sillage_proto::Lsn;
use sillage_storage::Result;

use super::{LogReader, Pass, STEP_BYTES};
use crate::catalog::Lane;

/// When a lane reads. It is not stored: after a restart a scan is due at once.
#[derive(Clone, Copy, Default)]
pub struct Scan {
    /// The scan in progress ends at this entry, or when it has captured `commits_left` more.
    end: Option<Index>,
    commits_left: usize,
    /// When the next is due, by the steady clock.
    due: Micros,
}

impl LogReader {
    fn lane(&self, database: Id) -> Option<Lane> {
        self.changes.catalog.read().databases.get(&database)?.lane
    }

    /// Follows the jobs of the entry that has just been read.
    pub(super) fn take_new_jobs(&mut self) {
        for (id, CaptureJobDef { job, scan, .. }) in std::mem::take(&mut self.new_jobs) {
            let Some(mut database) = self.changes.edit(id) else { continue };
            let here = Lane {
                frontier: Mark::end_of(self.frontier),
                keep_from: self.keep_from,
                ..Lane::default()
            };
            let earlier = database.lane.and_then(|lane| lane.stop).filter(|_| !scan);
            let stop = job.stopped.then(|| earlier.unwrap_or(self.frontier.index()));
            database.lane = Some(Lane { job, stop, ..database.lane.unwrap_or(here) });
            self.scans.insert(id, Scan::default());
        }
    }

    pub(super) fn step_lanes(&mut self, log: &dyn Log, steady: Micros) -> Result<()> {
        for (id, mut scan) in self.scans.clone() {
            let Some(Lane { job, stop, frontier, .. }) = self.lane(id) else { continue };
            let is_awaited = self
                .changes
                .awaited
                .lock()
                .get(&id)
                .is_some_and(|&index| index > frontier.lsn().index());
            let interval = job.polling_interval.and_then(|pause| pause.try_into().ok());
            let pause = interval.filter(|_| stop.is_none() && !is_awaited);
            if pause.is_none() || (scan.end.is_none() && steady >= scan.due) {
                scan.end = Some(stop.unwrap_or(self.frontier.index()));
                scan.commits_left = job
                    .max_transactions
                    .filter(|_| pause.is_some())
                    .map_or(usize::MAX, |most| most as usize);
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
                self.changes.edit(id).map(|mut database| database.lane.take());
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

    /// Reads the lane's next entry unless that is past `end`, and counts the database's commits in it.
    fn read_in_lane(&mut self, log: &dyn Log, database: Id, end: Index) -> Result<Option<usize>> {
        let Some(lane) = self.lane(database).filter(|lane| lane.frontier.lsn().index() < end)
        else {
            return Ok(None);
        };
        let index = lane.frontier.lsn().index() + 1;
        let entry = self.read_entry(log, index)?;
        let lane = Lane {
            frontier: Mark::end_of(entry.last_lsn(index)),
            keep_from: entry.keep_from(index),
            ..lane
        };
        let mut count = 0;
        for (place, commit) in entry
            .commits
            .into_iter()
            .enumerate()
            .filter(|(_, commit)| commit.database == Some(database))
        {
            self.read_commit(log, Lsn::new(index, place as u16), commit, Pass::Rest)?;
            count += 1;
        }
        self.changes.edit(database).map(|mut database| database.lane.replace(lane));
        Ok(Some(count))
    }
}
