//! Checks of commit times.

use sillage_capture::Changes;
use sillage_log::time::{Micros, to_timestamp};
use sillage_proto::{Lsn, v1::TimeRelation::*};

use super::{Checker::Times, Verdict};
use crate::model::Ledger;

pub fn times_never_decrease(lsn: Lsn, earlier: Micros, time: Micros) -> Verdict {
    Times.requires(time >= earlier, || format!("{lsn} has the time {time}, after {earlier}"))
}

/// Maps the times at and beside that of one captured commit, which `choice` picks.
pub fn times_map_to_lsns(ledger: &Ledger, changes: &Changes, choice: usize) -> Verdict {
    let (cut, captured) = (ledger.at(changes.frontier()).timeline_cut, changes.captured("")?);
    let place = |end| ledger.timeline.partition_point(|(lsn, _)| *lsn <= end);
    let timeline = &ledger.timeline[place(cut)..place(captured)];
    let Some(&(lsn, time)) = timeline.get(choice % timeline.len().max(1)) else { return Ok(()) };
    Times.expects(
        "the time of a commit",
        changes.lsn_to_time("", lsn)?,
        Some(to_timestamp(time)),
    )?;
    for at in time - 1..=time + 1 {
        let mut commits = timeline.iter();
        for (relation, due) in [
            (LargestLessThan, commits.clone().rfind(|(_, time)| *time < at)),
            (LargestLessThanOrEqual, commits.clone().rfind(|(_, time)| *time <= at)),
            (SmallestGreaterThan, commits.clone().find(|(_, time)| *time > at)),
            (SmallestGreaterThanOrEqual, commits.find(|(_, time)| *time >= at)),
        ] {
            let got = changes.time_to_lsn("", relation, to_timestamp(at))?;
            Times.expects(relation.as_str_name(), got, due.map(|(lsn, _)| *lsn))?;
        }
    }
    Ok(())
}
