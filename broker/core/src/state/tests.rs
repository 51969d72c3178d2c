//! Replicas that collect garbage at different paces, while commit time jumps back and forth.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_log::{Commit, Entry, Index, Log, Receipt, time::Micros};
use sillage_storage::{
    Dir, Error, Result,
    disk::MemoryDisk,
    store::{Engines, MemoryEngines},
};

use super::{State, keys};
use crate::{Now, Settings};

const HOUR: Micros = 3_600_000_000;

struct Entries(Vec<Entry>);

impl Log for Entries {
    fn data(&self, index: Index) -> Result<Bytes> {
        Ok(self.0[index as usize - 1].encode_to_vec().into())
    }

    fn damaged(&self, _: Index, what: &str) -> Error {
        Error::damaged(std::path::Path::new("log"), what)
    }
}

/// Applies `log` and returns the stored receipts. An eager replica collects its garbage after each
/// entry. The other takes as many entries at once as it can, and restarts after each batch.
fn replica(log: &Entries, is_eager: bool) -> Vec<(Vec<u8>, Vec<u8>)> {
    let dir = Dir::new(Arc::new(MemoryDisk::default()), "/");
    let store = MemoryEngines.scratch(&dir).unwrap();
    State::format(&*store).unwrap();
    let open = || State::open(store.clone(), "state".as_ref(), log, &Settings::default()).unwrap();
    let (mut state, last) = (open(), log.0.len() as Index);
    while state.applied() < last {
        if is_eager {
            state.apply(log, state.applied() + 1, Now::default()).unwrap();
            while state.collect_garbage().unwrap() {}
        } else {
            state.apply(log, last, Now::default()).unwrap();
            state = open();
        }
    }
    while state.collect_garbage().unwrap() {}
    let mut all = Vec::new();
    let mut keep = |key: &[u8], value: &[u8]| {
        all.push((key.to_vec(), value.to_vec()));
        ControlFlow::Continue(())
    };
    for prefix in [keys::BUCKETS, keys::RECEIPTS] {
        store.scan_prefix(prefix, &mut keep).unwrap();
    }
    all
}

#[test]
fn receipts_outlast_the_garbage_of_their_buckets_earlier_use() {
    let times = [1000 * HOUR, 1001 * HOUR, 9000 * HOUR];
    // Every order of five commits at those times, in entries of one, two and five.
    for (order, per_entry) in (0..3usize.pow(5)).flat_map(|order| [1, 2, 5].map(|n| (order, n))) {
        let commit = |n: u32| {
            let time = times[order / 3usize.pow(n) % 3];
            let receipt =
                Receipt { key: format!("r{n}").into(), first_sent: time, ..Receipt::default() };
            Commit { time, receipt: Some(receipt), ..Commit::default() }
        };
        let commits: Vec<_> = (0..5).map(commit).collect();
        let entry = |commits: &[Commit]| Entry { commits: commits.to_vec(), ..Entry::default() };
        let log = Entries(commits.chunks(per_entry).map(entry).collect());
        let (eager, lazy) = (replica(&log, true), replica(&log, false));
        assert_eq!(eager, lazy, "order {order}, {per_entry} to an entry");
        assert!(lazy.iter().any(|(key, _)| key.ends_with(b"r4")), "order {order}");
    }
}
