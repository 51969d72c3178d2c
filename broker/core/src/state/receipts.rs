//! Deduplication of retries. A *receipt* stores the outcome of a request that had an id, so that a
//! retry gets the same answer and takes no second effect.
//!
//! Receipts are kept in buckets of ten minutes, by the later of their commit time and the time at
//! which the request was first sent. A bucket is forgotten once commit time has left the bucket
//! after it. The *horizon* is the latest first-sent time among the forgotten receipts. A request
//! with no receipt counts as new only if it was first sent after the horizon, so no clock, however
//! wrong, can make a request take effect twice.
//!
//! When commit time is set back, the buckets that now lie in the future hold receipts of the recent
//! past. Those buckets are searched for as long as a bucket is normally kept, and the horizon then
//! moves to the time of the rewind.

use std::{collections::BTreeMap, ops::ControlFlow};

use bytes::{Buf, Bytes};
use sillage_log::{
    Mark, Receipt,
    time::{Micros, to_timestamp},
};
use sillage_proto::{Error, Lsn, Reason};
use sillage_storage::{
    fault::Result,
    store::{Batch, Read},
};

use super::{
    Outcome,
    cells::Cells,
    keys::{self, Stored},
};

const BUCKET: Micros = 600_000_000;
/// How far ahead of the cluster a caller's clock may be. It bounds the number of buckets.
const AHEAD: Micros = 24 * 3_600_000_000;

#[derive(Default)]
pub struct Receipts {
    /// The latest first-sent time in each bucket, and whether that time has yet to be stored.
    buckets: BTreeMap<u32, (Micros, bool)>,
    pub horizon: Option<Micros>,
    /// The time that the last rewind went back to.
    rewound_to: Option<Micros>,
}

fn bucket_of(time: Micros) -> u32 {
    (time / BUCKET).clamp(0, u32::MAX.into()) as u32
}

fn bucket_for(time: Micros, receipt: &Receipt) -> u32 {
    bucket_of(time.max(receipt.first_sent))
}

/// Whether `bucket` is to be forgotten at the commit time `time`.
fn is_due(bucket: u32, time: Micros) -> bool {
    bucket.saturating_add(1) < bucket_of(time)
}

fn bucket_key(bucket: u32) -> Bytes {
    keys::join(&[keys::BUCKETS, &bucket.to_be_bytes()])
}

fn key(bucket: u32, request: &[u8]) -> Bytes {
    keys::join(&[keys::RECEIPTS, &bucket.to_be_bytes(), request])
}

impl Receipts {
    pub fn load(
        store: &dyn Read,
        horizon: Option<Micros>,
        rewound_to: Option<Micros>,
    ) -> sillage_storage::Result<Receipts> {
        let mut buckets = BTreeMap::new();
        store.scan_prefix(keys::BUCKETS, &mut |key, mut value| {
            if let (Ok(bucket), Ok(latest)) = ((&key[1..]).try_get_u32(), value.try_get_i64()) {
                buckets.insert(bucket, (latest, false));
            }
            ControlFlow::Continue(())
        })?;
        Ok(Receipts { buckets, horizon, rewound_to })
    }

    /// Follows commit time back to `time`. A horizon in the future would refuse every request.
    pub fn rewind(&mut self, time: Micros) {
        (self.horizon, self.rewound_to) = (self.horizon.map(|old| old.min(time)), Some(time));
    }

    /// The outcome of a request, or `None` if it is new. Fails if the request is too old to tell,
    /// or dated too far ahead. `time` must not be before the last commit.
    pub fn find(
        &self,
        store: &dyn Read,
        request: &Receipt,
        time: Micros,
    ) -> Result<Option<Outcome>> {
        let sent_in = bucket_of(request.first_sent);
        let is_rewound = self
            .rewound_to
            .is_some_and(|to| self.horizon < Some(to) || !is_due(bucket_of(to), time));
        let may_have_it =
            |&&bucket: &&u32| bucket <= bucket_of(time) || bucket == sent_in || is_rewound;
        for &bucket in self.buckets.keys().filter(may_have_it) {
            if let Some(Stored { lsn, body, .. }) = store.cell(&key(bucket, &request.key))? {
                let mut outcome: Outcome = keys::decode(&body)?;
                outcome.commit = Some(Mark::end_of(lsn));
                return Ok(Some(outcome));
            }
        }
        if self.horizon.is_some_and(|horizon| request.first_sent <= horizon) {
            let message = "the request was first sent too long ago to tell whether it took effect; \
                           check the data, then send it with a new id (or set this computer's clock)";
            return Err(Error::new(Reason::RequestTooOld, message)
                .with("time", to_timestamp(time))
                .into());
        }
        if request.first_sent > time.saturating_add(AHEAD) {
            let message = "the request id's `first_sent` is over a day ahead of the cluster's time; \
                           set the clock that is wrong";
            return Err(Error::invalid(message).into());
        }
        Ok(None)
    }

    /// The prefix of the bucket that `receipt` goes in, if it will be the first there.
    pub fn opens(&self, time: Micros, receipt: &Receipt) -> Option<Bytes> {
        let bucket = bucket_for(time, receipt);
        (!self.buckets.contains_key(&bucket)).then(|| key(bucket, &[]))
    }

    pub fn add(&mut self, lsn: Lsn, time: Micros, receipt: &Receipt, batch: &mut Batch) {
        let bucket = bucket_for(time, receipt);
        let (latest, unsaved) = self.buckets.entry(bucket).or_insert((Micros::MIN, true));
        (*latest, *unsaved) = (receipt.first_sent.max(*latest), true);
        batch.put(&key(bucket, &receipt.key), &[&Stored::head(lsn, 0), &receipt.outcome]);
    }

    /// Forgets one bucket if any is due at `time`, and returns the prefix of its keys, for the
    /// caller to delete.
    pub fn forget(&mut self, time: Micros, batch: &mut Batch) -> Option<Bytes> {
        let rewound_to = self.rewound_to.filter(|&to| is_due(bucket_of(to), time));
        self.horizon = self.horizon.max(rewound_to);
        let is_stranded =
            |bucket| rewound_to.is_some() && bucket > bucket_of(time.saturating_add(AHEAD));
        let bucket = match self.buckets.first_entry().filter(|first| is_due(*first.key(), time)) {
            Some(oldest) => {
                let (bucket, (latest, _)) = oldest.remove_entry();
                self.horizon = self.horizon.max(Some(latest));
                bucket
            }
            None => {
                self.buckets.last_entry().filter(|last| is_stranded(*last.key()))?.remove_entry().0
            }
        };
        batch.remove(&bucket_key(bucket));
        Some(key(bucket, &[]))
    }

    /// Writes the first-sent times that have changed since the last call.
    pub fn save(&mut self, batch: &mut Batch) {
        for (bucket, (latest, unsaved)) in &mut self.buckets {
            if std::mem::take(unsaved) {
                batch.put(&bucket_key(*bucket), &[&latest.to_be_bytes()]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sillage_storage::{
        Dir,
        disk::MemoryDisk,
        store::{Engines, MemoryEngines},
    };

    use super::*;

    #[test]
    fn a_rewind_lets_new_requests_in_and_no_old_one_twice() {
        let dir = Dir::new(std::sync::Arc::new(MemoryDisk::default()), "/");
        let (store, mut receipts) = (MemoryEngines.scratch(&dir).unwrap(), Receipts::default());
        let request = |key: &str, first_sent| Receipt {
            key: key.to_owned().into(),
            first_sent,
            ..Receipt::default()
        };
        let commit = |receipts: &mut Receipts, time, receipt: Receipt| {
            let mut batch = Batch::default();
            while receipts.forget(time, &mut batch).is_some() {}
            receipts.add(Lsn::new(1, 0), time, &receipt, &mut batch);
            store.write(&batch).unwrap();
        };
        let (real, wrong) = (1000 * BUCKET, 1000 * BUCKET + 365 * AHEAD);
        commit(&mut receipts, wrong, request("of the wrong node", wrong));
        commit(&mut receipts, wrong + 3 * BUCKET, request("of a right one", real));
        assert_eq!(receipts.horizon, Some(wrong));

        let found = |receipts: &Receipts, key, first_sent, time| {
            receipts
                .find(&*store, &request(key, first_sent), time)
                .map(|found| found.is_some())
                .ok()
        };
        receipts.rewind(real + 1);
        assert_eq!(found(&receipts, "of a right one", real, real + 2), Some(true));
        assert_eq!(found(&receipts, "new", real + 2, real + 2), Some(false));

        let later = real + 2 * BUCKET;
        commit(&mut receipts, later, request("later", later));
        assert_eq!(receipts.buckets.len(), 1);
        assert_eq!(found(&receipts, "of a right one", real, later), None);
        assert_eq!(found(&receipts, "new", later, later), Some(false));
    }
}
