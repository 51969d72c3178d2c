//! Judges a history. Each check has the name of the promise that it is about.

mod doctored;
mod linearizable;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::history::{Change, History, Moment, Outcome, Sighting, Value};

type Verdict = Result<(), String>;
type Check = fn(&History) -> Verdict;

const CHECKS: [(&str, Check); 6] = [
    ("Durable", durable),
    ("Once", once),
    ("Ordered", ordered),
    ("Seamless", seamless),
    ("Resumable", resumable),
    ("Linearizable", linearizable::check),
];

/// The promises that a history breaks, each with one example.
pub fn broken_promises(history: &History) -> Vec<(&'static str, String)> {
    CHECKS.iter().filter_map(|(name, check)| Some((*name, check(history).err()?))).collect()
}

/// The changes as they were read last of all.
fn final_changes(history: &History) -> &[Change] {
    &history.sightings.last().expect("a history ends with sightings").changes
}

fn ensure(holds: bool, example: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(example()) }
}

/// A node has each write that was acknowledged before it was asked, at the LSN that was given.
fn durable(history: &History) -> Verdict {
    for Sighting { node, began, appends, registers, changes } in &history.sightings {
        let captured: HashMap<_, _> = changes.iter().map(|change| (change.after, change)).collect();
        let (appends, registers) =
            (BTreeSet::from_iter(appends), BTreeMap::from_iter(registers.clone()));
        for call in history.calls.iter().filter(|call| call.ended < *began) {
            let (Outcome::Committed(lsn), Some(value)) = (call.outcome, call.action.value()) else {
                continue;
            };
            let place = captured.get(&value).map(|change| (change.lsn, change.key));
            ensure(place == Some((lsn, call.action.key())), || {
                format!("the changes of node {node} have {place:?} for {call:?}")
            })?;
            let is_in_table = match call.action.key() {
                None => appends.contains(&value),
                Some(key) => {
                    let last = registers.get(&key).and_then(|value| captured.get(value));
                    last.is_some_and(|last| last.lsn >= lsn)
                }
            };
            ensure(is_in_table, || format!("the tables of node {node} lack {call:?}"))?;
        }
    }
    Ok(())
}

/// No value is there twice, and none is there that was refused or never sent.
fn once(history: &History) -> Verdict {
    let may_be_there: BTreeSet<Value> = (history.calls.iter())
        .filter(|call| matches!(call.outcome, Outcome::Committed(_) | Outcome::Unknown))
        .filter_map(|call| call.action.value())
        .collect();
    for Sighting { node, appends, changes, .. } in &history.sightings {
        for values in [appends.clone(), changes.iter().map(|change| change.after).collect()] {
            let mut seen = BTreeSet::new();
            for value in values {
                ensure(seen.insert(value), || format!("node {node} has {value} twice"))?;
                ensure(may_be_there.contains(&value), || {
                    format!("node {node} has {value}, which was refused or never sent")
                })?;
            }
        }
    }
    Ok(())
}

/// All nodes give one sequence, in which LSNs ascend, and which agrees with real time.
fn ordered(history: &History) -> Verdict {
    let all = final_changes(history);
    ensure(all.is_sorted_by(|a, b| a.lsn < b.lsn), || "LSNs do not ascend".into())?;
    for Sighting { node, changes, .. } in &history.sightings {
        ensure(all.starts_with(changes), || format!("node {node}: {}", difference(changes, all)))?;
    }
    let calls: HashMap<_, _> =
        history.calls.iter().map(|call| (call.action.value(), call)).collect();
    let mut latest_start: Moment = 0;
    for call in all.iter().filter_map(|change| calls.get(&Some(change.after))) {
        ensure(call.outcome == Outcome::Unknown || call.ended > latest_start, || {
            format!("{call:?} comes after a write that began once it had ended")
        })?;
        latest_start = latest_start.max(call.began);
    }
    Ok(())
}

/// Each change starts from the one before, and each table is some first part of its changes.
fn seamless(history: &History) -> Verdict {
    for Sighting { node, appends, registers, changes, .. } in &history.sightings {
        let mut replayed = BTreeMap::new();
        let (mut unmet, mut appended) = (BTreeSet::from_iter(registers.clone()), Vec::new());
        for change in changes {
            let before = change.key.and_then(|key| replayed.insert(key, change.after));
            ensure(change.before == before, || {
                format!("node {node}: {change:?} follows {before:?}")
            })?;
            match change.key {
                Some(key) => _ = unmet.remove(&(key, change.after)),
                None => appended.push(change.after),
            }
        }
        ensure(unmet.is_empty(), || format!("node {node} has no changes for {unmet:?}"))?;
        appended.truncate(appends.len());
        ensure(BTreeSet::from_iter(&appended) == BTreeSet::from_iter(appends), || {
            format!("the appends of node {node} are not the first that it captured")
        })?;
    }
    Ok(())
}

/// The consumer, which went on from stored positions, got every change once and in order.
fn resumable(history: &History) -> Verdict {
    let all = final_changes(history);
    ensure(history.consumed == all, || difference(&history.consumed, all))
}

fn difference(found: &[Change], due: &[Change]) -> String {
    let at = found.iter().zip(due).take_while(|(found, due)| found == due).count();
    format!("change {at} is {:?}, and should be {:?}", found.get(at), due.get(at))
}
