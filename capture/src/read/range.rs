//! Resolves the two ends that a caller names (LSNs, times, source times, positions or snapshots) to
//! marks.
//!
//! Where several errors apply, the first of these is returned: the range is reversed, lies in the
//! future, was lost by a restore, or has expired.

use sillage_log::{
    Mark,
    time::{self, Micros},
};
use sillage_proto::{
    Error, Lsn, Reason, Timestamp, excerpt,
    v1::{End, Start, end, start},
};
use sillage_storage::fault::Result;

use super::Scope;
use crate::{
    catalog::{Gap, Instance},
    position::{Position, SnapshotId, check_history},
    table::{Crossing, DISORDER, Summary, last_timed},
    token::Token,
};

/// The changes after `start`, up to and including `end`.
pub struct Range {
    pub start: Position,
    pub end: Mark,
    /// Whether the caller chose `end`. If not, `end` is just this node's frontier.
    pub closed: bool,
}

impl Scope {
    /// Resolves and checks the ends of a range. `now` is the time of a captured commit.
    pub fn range(&self, from: &Start, to: Option<&End>, now: Micros) -> Result<Range> {
        let missing =
            |field| Error::invalid(format!("`{field}` names no place; set one of its fields"));
        let from = from.at.as_ref().ok_or_else(|| missing("from"))?;
        let to = to.map(|to| to.at.as_ref().ok_or_else(|| missing("to"))).transpose()?;
        let (start, by_lsn) = self.start(from, now)?;
        let end = to.map(|to| self.end(to, now)).transpose()?.flatten();

        let reversed = match (from, to) {
            (start::At::Time(from), Some(end::At::Time(to)))
            | (start::At::SourceTime(from), Some(end::At::SourceTime(to))) => {
                time::floor(*from) > time::floor(*to)
            }
            (_, Some(end::At::Lsn(_))) => by_lsn && end.is_some_and(|end| start.after.lsn() > end),
            _ => false,
        };
        if reversed {
            let what = "the range ends before it starts; swap its ends";
            return Err(self.out_of_bounds(Reason::RangeReversed, what).into());
        }
        let net_end = start.net.map(|net| net.end.lsn());
        let named = [Some(start.after.lsn()), net_end, end].into_iter().flatten();
        if let Some(lsn) = named.clone().max().filter(|lsn| lsn.index() > self.committed.index()) {
            let lsn = if by_lsn && Some(lsn) != end { lsn.next() } else { lsn };
            let what = format!(
                "nothing is committed at {lsn} yet; name an earlier LSN, or leave the end open"
            );
            return Err(self.out_of_bounds(Reason::LsnInFuture, &what).into());
        }
        if net_end.is_some_and(|end| end.index() > self.frontier.index()) {
            let message = "this node has not captured that far yet; try again";
            return Err(Error::new(Reason::Unavailable, message).into());
        }
        named.into_iter().try_for_each(|lsn| check_not_lost(&self.gaps, lsn))?;
        self.check_kept(|_, instance, removed| {
            (by_lsn && start.after.lsn().next() < instance.start) || removed.mark > start.after
        })?;
        // An end that is not captured yet leaves the range open, unless the reader is already past
        // that end.
        let is_reached = |end: Lsn| end.index() <= self.frontier.index();
        let end = end.filter(|&end| is_reached(end) || Mark::end_of(end) <= start.after);
        Ok(Range { start, end: Mark::end_of(end.unwrap_or(self.frontier)), closed: end.is_some() })
    }

    /// The position at which the range starts, and whether the caller named it by LSN.
    fn start(&self, from: &start::At, now: Micros) -> Result<(Position, bool)> {
        let (after, by_lsn) = match from {
            start::At::Oldest(_) => {
                (self.last_removed().unwrap_or_default().max(self.before_first_start()), false)
            }
            start::At::Now(_) => (self.committed, false),
            start::At::Lsn(lsn) => (lsn.parse::<Lsn>()?.previous(), true),
            start::At::AfterLsn(lsn) => (lsn.parse()?, true),
            start::At::Snapshot(id) => {
                let id = SnapshotId::from_token(id)?;
                check_history(self.history, id.history)?;
                (id.at.lsn(), true)
            }
            start::At::Time(at) => {
                let first = self.first_commit_from(time::ceil(*at))?;
                self.check_kept(|_, _, removed| {
                    removed.count > 0 && removed.time >= time::ceil(*at)
                })?;
                (self.just_before(first, *at, now)?, false)
            }
            start::At::SourceTime(at) => {
                let crossings = self.crossings(time::ceil(*at))?;
                // A source commits before the cluster does, give or take their clocks.
                self.check_kept(|n, instance, _| {
                    let removed = instance.table.removed();
                    let is_old = removed.time.saturating_add(DISORDER) < time::ceil(*at);
                    removed.count > 0 && !is_old && !crossings[n].is_bounded
                })?;
                (self.just_before(self.first_of(&crossings)?, *at, now)?, false)
            }
            start::At::Position(token) => {
                let position = Position::from_token(token)?;
                self.check_position(&position)?;
                return Ok((position, false));
            }
        };
        Ok((self.position(Mark::end_of(after)), by_lsn))
    }

    /// What a range that starts at the time `at` comes after, given its `first` commit.
    fn just_before(&self, first: Option<Lsn>, at: Timestamp, now: Micros) -> Result<Lsn, Error> {
        match first {
            Some(first) => Ok(first.previous()),
            None if self.stopped => {
                let message = "the capture job was stopped before that time; start the job, or start at an LSN";
                Err(Error::new(Reason::CaptureStopped, message))
            }
            None if time::ceil(at) > now => {
                let what = format!("{at} is in the future; name an earlier time, or start now");
                Err(self.out_of_bounds(Reason::LsnInFuture, &what))
            }
            None => Ok(self.frontier),
        }
    }

    /// The first commit that tells of something after `time` at the source, and whether a transaction
    /// of the source proves that no earlier one can still come.
    pub fn first_after_source_time(&self, time: Micros) -> Result<(Option<Lsn>, bool)> {
        let crossings = self.crossings(time.saturating_add(1))?;
        Ok((self.first_of(&crossings)?, crossings.iter().any(|one| one.first.is_some())))
    }

    /// The first commit of a range that starts at these crossings.
    fn first_of(&self, crossings: &[Crossing]) -> Result<Option<Lsn>> {
        let timed = crossings.iter().filter_map(|one| one.first).min();
        let through = timed.map_or(self.frontier, Lsn::previous);
        let untimed = crossings.iter().filter_map(|one| one.untimed).min();
        let Some(mut first) = untimed.filter(|&lsn| lsn <= through) else { return Ok(timed) };
        // An earlier transaction of another instance can follow one instance's untimed commits.
        for table in self.tables() {
            first = last_timed(table, first, through)?.map_or(first, Lsn::next);
        }
        Ok(Some(first))
    }

    /// For each instance, where its source times first reach `time`.
    fn crossings(&self, time: Micros) -> Result<Vec<Crossing>> {
        self.tables().map(|table| Ok(table.crossing(time, self.frontier)?)).collect()
    }

    fn before_first_start(&self) -> Lsn {
        self.instances.iter().map(|instance| instance.start).min().unwrap_or_default().previous()
    }

    /// The last LSN of the range. `None` for a time that a future commit could still fall before.
    fn end(&self, to: &end::At, now: Micros) -> Result<Option<Lsn>> {
        Ok(match to {
            end::At::Lsn(lsn) => Some(lsn.parse()?),
            end::At::Time(at) => {
                match self.first_commit_from(time::floor(*at).saturating_add(1))? {
                    Some(later) => Some(later.previous()),
                    None => (time::floor(*at) < now && !self.stopped).then_some(self.frontier),
                }
            }
            // No clock tells how far a source has come.
            end::At::SourceTime(at) => {
                let crossings = self.crossings(time::floor(*at).saturating_add(1))?;
                crossings.iter().filter_map(|one| one.first).min().map(Lsn::previous)
            }
        })
    }

    /// The first captured commit at or after `time`.
    pub fn first_commit_from(&self, time: Micros) -> Result<Option<Lsn>> {
        let first = self.timeline.first_after(self.timeline.summary_before(time)?.mark)?;
        let first = first.filter(|(mark, at)| mark.lsn() <= self.frontier && *at >= time);
        Ok(first.map(|(mark, _)| mark.lsn()))
    }

    /// Fails with `LsnExpired` if `lacks` says that an instance is missing part of the range. It is
    /// given the instance's place in the scope, too.
    fn check_kept(&self, lacks: impl Fn(usize, &Instance, &Summary) -> bool) -> Result<(), Error> {
        let mut instances = self.instances.iter().zip(&self.removed).enumerate();
        let lacking = instances.find(|(n, (instance, removed))| lacks(*n, instance, removed));
        let Some((_, (instance, removed))) = lacking else { return Ok(()) };
        let name = &instance.def.schema.instance;
        let what = format!(
            "instance {} keeps no changes from before {}; load a snapshot and start after that, or \
             start at the oldest change and do without those before",
            excerpt(name),
            instance.min_lsn(removed.mark)
        );
        Err(self.out_of_bounds(Reason::LsnExpired, &what).with("instance", name))
    }
}

/// Checks that `lsn` does not lie in the history that a restore lost.
pub fn check_not_lost(gaps: &[Gap], lsn: Lsn) -> Result<(), Error> {
    let gap = gaps.iter().find(|gap| gap.after < lsn.index() && lsn.index() < gap.before);
    let Some(gap) = gap else { return Ok(()) };
    let message = format!(
        "the cluster was restored from a backup that ends before {}, so it never had {lsn}; load a \
         snapshot and start after that",
        Lsn::new(gap.after + 1, 0)
    );
    Err(Error::new(Reason::PositionDiverged, message))
}
