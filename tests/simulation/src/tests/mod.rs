//! The quick set of seeds, and scripted runs of faults that users of other systems have met.

mod cleanup;
mod consumers;
mod leaders;
mod request_ids;
mod rights;
mod script;

use std::collections::BTreeSet;

use crate::{Path, run};

const QUICK_SEEDS: u64 = 40;
/// Any change of the core changes what each seed does, so more may be needed to reach every path.
const MOST_SEEDS: u64 = 200;

#[test]
fn the_quick_seeds_keep_every_promise_and_reach_every_rare_path() {
    let mut missed = BTreeSet::from_iter(Path::ALL);

    for seed in 0..MOST_SEEDS {
        if seed >= QUICK_SEEDS && missed.is_empty() {
            return;
        }
        let report = run(seed);
        if let Some(violation) = report.violation {
            panic!("{}\nseed {seed} breaks {violation}", report.story.join("\n"));
        }
        missed.retain(|path| !report.reached.contains_key(path));
    }
    assert!(missed.is_empty(), "no seed reached {missed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let first: Vec<_> = (2..6).map(run).collect();
    // Another thread has other hash keys and another global generator.
    let again = std::thread::spawn(|| (2..6).map(run).collect::<Vec<_>>());
    assert_eq!(first, again.join().unwrap());
    assert_eq!(BTreeSet::from_iter(first.iter().map(|report| report.digest)).len(), first.len());
}
