//! The records that readers of a backlog will ask for next. A client has one fetch in flight, so they are rendered
//! while it takes the last ones. An offset always names the same record, so they cannot go stale.

use std::{
    collections::BTreeMap,
    mem::take,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use sillage_log::Id;
use sillage_memory::Lease;
use sillage_topic::{Extent, Fetched, Topic};

/// Records that nobody has come for are kept for up to twice this long.
const KEEP: Duration = Duration::from_secs(1);

/// What a fetch asks of one partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wanted {
    pub topic: Id,
    pub partition: u32,
    pub offset: u64,
    pub bytes: usize,
}

pub struct Expected {
    wanted: Wanted,
    /// The batches, and the offset after them.
    records: OnceLock<Option<(Vec<u8>, u64)>>,
    _lease: Arc<Lease>,
}

impl Expected {
    /// Renders the records, or waits for the thread that does. `None` if they cannot be read, or go past `extent`.
    pub fn records(&self, topic: &Topic, extent: &Extent) -> Option<&(Vec<u8>, u64)> {
        let Wanted { partition, offset, bytes, .. } = self.wanted;
        let render = || {
            let mut out = Vec::with_capacity(bytes + bytes / 8);
            match topic.fetch(extent, (partition, offset), bytes, &mut out) {
                Ok(Fetched::Until(next)) => Some((out, next)),
                _ => None,
            }
        };
        let is_within = |(_, next): &&(_, u64)| {
            extent.floor.ends[partition as usize] <= offset
                && *next <= extent.end.ends[partition as usize]
        };
        self.records.get_or_init(render).as_ref().filter(is_within)
    }
}

/// In two generations, the newer first.
#[derive(Default)]
pub struct ReadAhead(Mutex<[BTreeMap<Wanted, Arc<Expected>>; 2]>);

impl ReadAhead {
    pub fn expect(&self, wanted: Wanted, lease: Arc<Lease>) -> Arc<Expected> {
        let new = || Arc::new(Expected { wanted, records: OnceLock::new(), _lease: lease });
        self.0.lock()[0].entry(wanted).or_insert_with(new).clone()
    }

    pub fn take(&self, wanted: Wanted) -> Option<Arc<Expected>> {
        self.0.lock().iter_mut().find_map(|all| all.remove(&wanted))
    }

    pub async fn keep_tidy(&self) {
        loop {
            tokio::time::sleep(KEEP).await;
            let [newer, older] = &mut *self.0.lock();
            *older = take(newer);
        }
    }
}
