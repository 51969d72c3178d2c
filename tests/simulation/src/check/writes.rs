//! Checks of the log, and of the answers to requests.

use sillage_capture::Changes;
use sillage_core::{Outcome, Request};
use sillage_log::{Index, time};
use sillage_proto::{Lsn, Reason};

use super::{Checker::*, Verdict, concerned};
use crate::{
    model::{Fate, Ledger},
    sim::MINUTE,
};

pub fn durable_entry(index: Index, committed: &[u8], now: &[u8]) -> Verdict {
    Durable.requires(committed == now, || format!("committed entry {index} has been replaced"))
}

pub fn once(token: &str, earlier: Option<&Fate>, lsn: Lsn) -> Verdict {
    let twice = |earlier: &Fate| format!("{token} committed at {}, and at {lsn}", earlier.lsn);
    earlier.map_or(Ok(()), |earlier| Once.fails(twice(earlier)))
}

/// Checks an answer that settles a request.
pub fn answer(ledger: &Ledger, request: &Request, outcome: &Outcome) -> Verdict {
    let id = request.id.clone().unwrap_or_default();
    let (token, fate) = (&id.token, ledger.fates.get(&id.token));
    let result = outcome.clone().into_result();
    let result = result.map(|done| [done.inserted, done.updated, done.deleted]);
    let Some(commit) = outcome.commit else {
        let reason = result.map_err(|error| error.reason);
        Linearizable.expects("an answer with no commit", reason, Err(Reason::RequestTooOld))?;
        let since = fate.map_or(id.first_sent.map_or(0, time::floor), |fate| fate.time);
        let is_old = fate.is_none() || ledger.time - since >= 10 * MINUTE;
        return Once.requires(is_old, || format!("{token} was forgotten within ten minutes"));
    };
    let Some(fate) = fate else {
        return Durable.fails(format!("{token} was answered before it was committed"));
    };
    let at = (commit.lsn(), outcome.time);
    Once.expects(&format!("the commit of {token}"), at, (fate.lsn, fate.time))?;
    let result = result.map_err(|error| error.reason);
    let script = ledger.scripts.get(token).map(|script| format!(", {script},")).unwrap_or_default();
    let what = format!("the answer to {token}{script} at {}", fate.lsn);
    concerned([result.err(), fate.result.err()], Linearizable).expects(&what, result, fate.result)
}

/// `committed` is how far the log was committed when the read began.
pub fn linearizable_barrier(barrier: Index, committed: Index) -> Verdict {
    Linearizable.requires(barrier >= committed, || {
        format!("a read was let through at entry {barrier}, after {committed} had committed")
    })
}

/// A `latest` read waits for the barrier, or for the commit that stopped the capture job.
pub fn linearizable_capture(ledger: &Ledger, changes: &Changes, barrier: Index) -> Verdict {
    let stop = ledger.at(changes.frontier()).stopped_at.map_or(Index::MAX, Lsn::index);
    let captured = changes.captured("")?.index();
    Linearizable.requires((barrier.min(stop)..=stop).contains(&captured), || {
        format!("entry {captured} is captured, for a read at {barrier} and a stop at {stop}")
    })
}
