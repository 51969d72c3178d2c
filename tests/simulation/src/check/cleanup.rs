//! Checks of cleanup: which changes it may remove, and what a reader of removed changes is told.

use sillage_log::{Mark, time::Micros};
use sillage_proto::{Error, Lsn, Reason};

use super::PageRead;
use crate::{
    ledger::Ledger,
    model::Change,
    verdict::{Checker::*, Verdict},
};

/// Why a cleanup was asked for.
#[derive(Clone, Copy, Debug)]
pub enum Cause {
    /// The maximum age, as measured at this time.
    Age(Micros),
    /// A size limit, which outranks ages and holds.
    Size,
    /// A request to remove changes before an LSN. With `force` it overrides holds.
    Demand { before: Lsn, force: bool },
}

/// Checks a read that was refused by a node whose log reader is at `at`. The read must have
/// expired, and only because a change that it needs was removed. Returns the lowest valid LSN.
pub fn resumable_unless_removed(
    ledger: &Ledger,
    at: Lsn,
    ask: &PageRead,
    error: &Error,
) -> Verdict<Lsn> {
    Gapless.requires(error.reason == Reason::LsnExpired, || format!("a read failed: {error}"))?;
    let database = ledger.at(at);
    let last = ledger.last_removed(&database, &ask.instances);
    Resumable.requires(last.is_some_and(|last| last > ask.after), || {
        format!("{:?} has expired, and the last change that was removed is {last:?}", ask.after)
    })?;
    let min_lsn = last.unwrap_or_default().lsn().next();
    Gapless.expects("min_lsn", error.fact("min_lsn"), Some(min_lsn)).map(|()| min_lsn)
}

/// Checks that the cleanup which committed at `lsn` removed only what was due, and heeded holds.
pub fn retention(ledger: &Ledger, lsn: Lsn, cause: Cause) -> Verdict {
    let (before, after) = (ledger.at(lsn.previous()), ledger.at(lsn));
    let mut holders = Vec::new();
    for (name, consumer) in &before.consumers {
        let instances = ledger.instances_of(&before, &consumer.position);
        if ledger.last_removed(&before, &instances) <= Some(consumer.position.after) {
            holders.push((name, instances, consumer.position.after));
        }
    }
    let holder_of = |change: &Change| {
        let mut holders = holders.iter().filter(|(.., after)| *after < change.mark());
        holders.find(|(_, instances, _)| instances.iter().any(|of| of.name == change.instance))
    };
    for change in ledger.changes(&after.instances, Mark::default(), Mark::end_of(lsn)) {
        let (at, instance) = (change.origin.lsn, &change.instance);
        if !change.is_removed_in(&after) {
            let has_time = at > after.timeline_cut;
            Times
                .requires(has_time, || format!("{lsn} removed the time of {at}, which is kept"))?;
            continue;
        }
        let (max_age, max_hold) = before.retention(instance);
        let (is_due, outranks_holds) = match cause {
            _ if change.is_removed_in(&before) => continue,
            Cause::Age(now) => {
                let age = now - change.origin.time;
                (age > max_age, age > max_age + max_hold)
            }
            Cause::Size => (true, true),
            Cause::Demand { before, force } => (at < before, force),
        };
        let removed = || format!("{lsn} ({cause:?}) removed a change of {instance} at {at}");
        Gapless.requires(is_due, || format!("{}, which was to be kept", removed()))?;
        if let Some((name, ..)) = holder_of(change).filter(|_| !outranks_holds) {
            return Independent.fails(format!("{}, which consumer {name} holds", removed()));
        }
    }
    Ok(())
}
