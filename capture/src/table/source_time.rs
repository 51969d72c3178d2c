//! Searches a change table by the times at which its source committed.
//!
//! A commit's *source time* is the time of its origin or, for rows that were written in this
//! cluster, its own. A resync has none, and neither has an event that no origin comes with: they
//! are *untimed*, and only tell of something that happened by their commit time.
//!
//! Source times are only nearly ordered, and no index has them. The search assumes that none is
//! more than [`DISORDER`] before an earlier commit's. It bisects for a commit that is that far
//! before the wanted time, which proves that no earlier one reaches it, and reads on from there. It
//! bisects by LSN and not by block, as every node must give the same answer, and blocks differ.

use sillage_log::{
    Mark,
    time::{self, Micros},
};
use sillage_proto::Lsn;
use sillage_storage::Result;

use super::{ChangeTable, Cursor, is_event};

/// How far a source time may lie before that of an earlier commit.
pub const DISORDER: Micros = 5_000_000;

/// Where a table's source times first reach some time.
#[derive(Clone, Copy)]
pub struct Crossing {
    time: Micros,
    /// No commit up to here reaches the time.
    searched: Lsn,
    /// The first commit whose source time is at or after the time, if there is one yet.
    pub first: Option<Lsn>,
    /// The first of the untimed commits just before that, or at the table's end, that can tell of
    /// something at or after the time.
    pub untimed: Option<Lsn>,
    /// Whether a commit was seen that proves that no removed commit reached the time.
    pub is_bounded: bool,
}

/// A commit of one table, as its first change there describes it.
struct Stamped {
    lsn: Lsn,
    time: Micros,
    source_time: Option<Micros>,
}

/// The commit at the cursor, unless it is after `through`. The cursor moves past it.
fn take(table: &ChangeTable, cursor: &mut Cursor<'_>, through: Lsn) -> Result<Option<Stamped>> {
    let head = cursor.record().map(|record| (record.mark.lsn(), record.time));
    let Some((lsn, time)) = head.filter(|(lsn, _)| *lsn <= through) else { return Ok(None) };
    let change = cursor.change()?;
    let source_time = match change.decoded_origin().map_err(|error| table.damaged(error))? {
        Some(origin) => origin.time.filter(|_| !origin.resync).map(time::floor),
        None => Some(time).filter(|_| !is_event(change.kind())),
    };
    cursor.skip_through(Mark::end_of(lsn))?;
    Ok(Some(Stamped { lsn, time, source_time }))
}

/// A late commit up to `through` whose source time is before `time`, if one is found.
fn bisect(table: &ChangeTable, time: Micros, through: Lsn) -> Result<Option<Lsn>> {
    let Some((oldest, _)) = table.oldest()? else { return Ok(None) };
    // The entries from `low` to `high`, inclusive, are still to be looked at.
    let (mut low, mut high, mut found) = (oldest.lsn().index(), through.index(), None);
    while low <= high {
        let (middle, last) = (low.midpoint(high), through.min(Lsn::new(high, u16::MAX)));
        let mut cursor = Cursor::new(table, Mark::new(Lsn::new(middle, 0), 0))?;
        let mut next = std::iter::from_fn(|| take(table, &mut cursor, last).transpose());
        let timed = next.find(|one| !matches!(one, Ok(Stamped { source_time: None, .. })));
        match timed.transpose()?.filter(|one| one.source_time < Some(time)) {
            Some(early) => (low, found) = (early.lsn.index() + 1, Some(early.lsn)),
            None if middle == low => break,
            None => high = middle - 1,
        }
    }
    Ok(found)
}

/// The last commit from `from` to `through` that has a source time.
pub fn last_timed(table: &ChangeTable, from: Lsn, through: Lsn) -> Result<Option<Lsn>> {
    let (mut cursor, mut last) = (Cursor::new(table, Mark::new(from, 0))?, None);
    while let Some(commit) = take(table, &mut cursor, through)? {
        last = commit.source_time.map(|_| commit.lsn).or(last);
    }
    Ok(last)
}

/// Goes on from `known` if that is an earlier search for the same time.
pub fn search(
    table: &ChangeTable,
    time: Micros,
    through: Lsn,
    known: Option<Crossing>,
) -> Result<Crossing> {
    let early = time.saturating_sub(DISORDER);
    let is_usable =
        |known: &Crossing| known.time == time && known.first.unwrap_or(known.searched) <= through;
    let mut found = match known.filter(is_usable) {
        Some(known) => known,
        None => {
            let bound = bisect(table, early, through)?;
            let (searched, is_bounded) = (bound.unwrap_or_default(), bound.is_some());
            Crossing { time, searched, first: None, untimed: None, is_bounded }
        }
    };
    let mut cursor = Cursor::new(table, Mark::end_of(found.searched))?;
    while found.first.is_none()
        && let Some(commit) = take(table, &mut cursor, through)?
    {
        match commit.source_time {
            Some(at) if at >= time => return Ok(Crossing { first: Some(commit.lsn), ..found }),
            Some(at) => (found.untimed, found.is_bounded) = (None, found.is_bounded || at < early),
            None if commit.time >= time => found.untimed = found.untimed.or(Some(commit.lsn)),
            None => {}
        }
        found.searched = commit.lsn;
    }
    Ok(found)
}
