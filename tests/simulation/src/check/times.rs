//! Checks of the mapping between commit times and LSNs.

use sillage_capture::Changes;
use sillage_log::time::to_timestamp;
use sillage_proto::v1::TimeRelation::*;

use crate::{
    ledger::Ledger,
    verdict::{Checker::Times, Verdict},
};

/// Checks the mapping at and around the time of one captured commit, which `choice` picks.
pub fn times_map_to_lsns(ledger: &Ledger, changes: &Changes, choice: usize) -> Verdict {
    let (cut, captured) = (ledger.at(changes.frontier()).timeline_cut, changes.captured("")?);
    let place = |end| ledger.timeline.partition_point(|(lsn, _)| *lsn <= end);
    let timeline = &ledger.timeline[place(cut)..place(captured)];
    let Some(&(lsn, time)) = timeline.get(choice % timeline.len().max(1)) else { return Ok(()) };
    let mapped = changes.lsn_to_time("", lsn)?;
    Times.expects("the time of a commit", mapped, Some(to_timestamp(time)))?;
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
