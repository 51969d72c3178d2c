//! Hands the calls of each register to the Wing-Gong-Lowe checker of the crate `todc-utils`.
//!
//! A write with no answer stays open to the end of the history, so it may take effect at any time
//! after its call. One that left no change is dropped, which is the same as placing it last: that
//! can only make the check stricter, and it keeps the search small.

use std::collections::{BTreeMap, BTreeSet};

use todc_utils::{Action as Event, Specification, WGLChecker};

use super::{Verdict, ensure, final_changes};
use crate::history::{Action, Call, History, Moment, Outcome, Value};

struct Register;

impl Specification for Register {
    type State = Option<Value>;
    type Operation = (Action, Outcome);

    fn init() -> Option<Value> {
        None
    }

    fn apply(
        &(action, outcome): &(Action, Outcome),
        &held: &Option<Value>,
    ) -> (bool, Option<Value>) {
        match (action, outcome) {
            (Action::Read(_), _) => (outcome == Outcome::Found(held), held),
            (Action::Swap { from, .. }, Outcome::Mismatch) => (from != held, held),
            (Action::Swap { from, to, .. }, _) => (from == held, Some(to)),
            (Action::Write(_, value) | Action::Append(value), _) => (true, Some(value)),
        }
    }
}

pub fn check(history: &History) -> Verdict {
    let captured = BTreeSet::from_iter(final_changes(history).iter().map(|change| change.after));
    let counts = |call: &&Call| match call.outcome {
        Outcome::Refused => false,
        Outcome::Unknown => call.action.value().is_some_and(|value| captured.contains(&value)),
        _ => true,
    };
    let mut registers: BTreeMap<_, Vec<&Call>> = BTreeMap::new();
    for call in history.calls.iter().filter(counts) {
        if let Some(key) = call.action.key() {
            registers.entry(key).or_default().push(call);
        }
    }
    registers.iter().try_for_each(|(key, calls)| {
        ensure(is_linearizable(calls), || format!("no order explains the calls of register {key}"))
    })
}

/// Each call is a process of its own, as an open one may overlap the next of its client.
fn is_linearizable(calls: &[&Call]) -> bool {
    let mut events = Vec::new();
    for (process, call) in calls.iter().enumerate() {
        let operation = (call.action, call.outcome);
        let ended = if call.outcome == Outcome::Unknown { Moment::MAX } else { call.ended };
        events.push((call.began, process, Event::Call(operation)));
        events.push((ended, process, Event::Response(operation)));
    }
    events.sort_by_key(|(moment, ..)| *moment);
    let events = events.into_iter().map(|(_, process, event)| (process, event)).collect();
    WGLChecker::<Register>::is_linearizable(todc_utils::History::from_actions(events))
}
