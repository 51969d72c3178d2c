//! The runs that a node has read last. The members of a group read the same changes at about the same time, each
//! for its own partitions, and so share the work of counting them.

use std::{collections::BTreeMap, mem::take, sync::Arc};

use sillage_log::{Id, Mark};

use crate::run::Run;

/// A topic, and the place of the milestone that the run starts at.
type Key = (Id, (Mark, u64));

/// It has two generations. A run that is read moves to the newer, and the older is dropped when that is full.
pub struct RunCache {
    newer: BTreeMap<Key, Arc<Run>>,
    older: BTreeMap<Key, Arc<Run>>,
    bytes: usize,
    most_bytes: usize,
}

impl RunCache {
    pub fn new(most_bytes: usize) -> RunCache {
        RunCache { newer: BTreeMap::new(), older: BTreeMap::new(), bytes: 0, most_bytes }
    }

    pub fn get(&mut self, key: Key) -> Option<Arc<Run>> {
        let aged = self.older.remove(&key).inspect(|run| self.add(key.0, run.clone()));
        aged.or_else(|| self.newer.get(&key).cloned())
    }

    pub fn add(&mut self, topic: Id, run: Arc<Run>) {
        if self.bytes >= self.most_bytes / 2 {
            self.age();
        }
        self.bytes += run.bytes();
        self.newer.insert((topic, run.from.place()), run);
    }

    pub fn age(&mut self) {
        (self.older, self.bytes) = (take(&mut self.newer), 0);
    }
}
