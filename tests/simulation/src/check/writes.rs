//! Checks of the answers to requests, and of read barriers.

use sillage_capture::Changes;
use sillage_core::{Outcome, Request};
use sillage_log::{Index, time};
use sillage_proto::{Lsn, Reason};

use crate::{
    env::MINUTE,
    ledger::{Ledger, checker_for},
    verdict::{Checker::*, Verdict},
};

/// Checks the final answer to a request against the model's.
pub fn answer(ledger: &Ledger, request: &Request, outcome: &Outcome) -> Verdict {
    let id = request.id.clone().unwrap_or_default();
    let (token, due) = (&id.token, ledger.expected.get(&id.token));
    let result = outcome.clone().into_result();
    let result = result.map(|done| [done.inserted, done.updated, done.deleted]);
    let Some(commit) = outcome.commit else {
        let reason = result.map_err(|error| error.reason);
        Linearizable.expects("an answer with no commit", reason, Err(Reason::RequestTooOld))?;
        let since = due.map_or(id.first_sent.map_or(0, time::floor), |due| due.time);
        let is_old = due.is_none() || ledger.time - since >= 10 * MINUTE;
        return Once.requires(is_old, || format!("{token} was forgotten within ten minutes"));
    };
    let Some(due) = due else {
        return Durable.fails(format!("{token} was answered before it was committed"));
    };
    let at = (commit.lsn(), outcome.time);
    Once.expects(&format!("the commit of {token}"), at, (due.lsn, due.time))?;
    let result = result.map_err(|error| error.reason);
    let script = ledger.scripts.get(token).map(|script| format!(", {script},")).unwrap_or_default();
    let what = format!("the answer to {token}{script} at {}", due.lsn);
    checker_for([result.err(), due.result.err()], Linearizable).expects(&what, result, due.result)
}

/// Checks that a read barrier covers `committed`, the commit index when the read began.
pub fn linearizable_barrier(barrier: Index, committed: Index) -> Verdict {
    Linearizable.requires(barrier >= committed, || {
        format!("a read was let through at entry {barrier}, after {committed} had committed")
    })
}

/// Checks that a `latest` read of changes has waited for its barrier, or for the commit that
/// stopped the capture job if that comes first.
pub fn linearizable_capture(ledger: &Ledger, changes: &Changes, barrier: Index) -> Verdict {
    let stop = ledger.at(changes.frontier()).stopped_at.map_or(Index::MAX, Lsn::index);
    let captured = changes.captured("")?.index();
    Linearizable.requires((barrier.min(stop)..=stop).contains(&captured), || {
        format!("entry {captured} is captured, for a read at {barrier} and a stop at {stop}")
    })
}
