//! The outcomes of requests that had an id.
//!
//! They are kept in buckets of ten minutes, by the later of their commit time and the time at which
//! they were first sent. A bucket is forgotten once commit time has left the bucket after it. The
//! latest first-sent time among the forgotten ones is the horizon: a request that is not remembered
//! is new only if it was first sent after that. So no clock can make a request take effect twice.

use std::{collections::BTreeMap, ops::ControlFlow};

use bytes::{Buf, Bytes};
use sillage_capture::{
    Mark, Result,
    log::Receipt,
    time::{Micros, to_timestamp},
};
use sillage_proto::{Error, Lsn, Reason};
use sillage_storage::store::{Batch, Read};

use super::{
    cells::Cells,
    keys::{self, Stored},
};
use crate::Outcome;

const BUCKET: Micros = 600_000_000;
/// How far ahead of the cluster a caller's clock may be. It bounds the number of buckets.
const AHEAD: Micros = 24 * 3_600_000_000;

#[derive(Default)]
pub struct Receipts {
    /// The latest first-sent time in each bucket, and whether that has yet to be stored.
    buckets: BTreeMap<u32, (Micros, bool)>,
    pub horizon: Option<Micros>,
}

fn bucket_of(time: Micros) -> u32 {
    (time / BUCKET).clamp(0, u32::MAX.into()) as u32
}

fn key(bucket: u32, request: &[u8]) -> Bytes {
    keys::join(&[keys::RECEIPTS, &bucket.to_be_bytes(), request])
}

impl Receipts {
    pub fn load(store: &dyn Read, horizon: Option<Micros>) -> sillage_storage::Result<Receipts> {
        let mut buckets = BTreeMap::new();
        store.scan_prefix(keys::BUCKETS, &mut |key, mut value| {
            if let (Ok(bucket), Ok(latest)) = ((&key[1..]).try_get_u32(), value.try_get_i64()) {
                buckets.insert(bucket, (latest, false));
            }
            ControlFlow::Continue(())
        })?;
        Ok(Receipts { buckets, horizon })
    }

    /// The outcome of a request, or `None` if it is new. `time` is not before the last commit.
    pub fn find(
        &self,
        store: &dyn Read,
        request: &Receipt,
        time: Micros,
    ) -> Result<Option<Outcome>> {
        let sent_in = bucket_of(request.first_sent);
        for &bucket in
            self.buckets.keys().filter(|&&bucket| bucket <= bucket_of(time) || bucket == sent_in)
        {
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

    pub fn add(&mut self, lsn: Lsn, time: Micros, receipt: &Receipt, batch: &mut Batch) {
        let bucket = bucket_of(time.max(receipt.first_sent));
        let (latest, unsaved) = self.buckets.entry(bucket).or_insert((Micros::MIN, true));
        (*latest, *unsaved) = (receipt.first_sent.max(*latest), true);
        batch.put(&key(bucket, &receipt.key), &[&Stored::head(lsn, 0), &receipt.outcome]);
    }

    /// Forgets the oldest bucket if it is due at `time`, and gives the prefix of its keys.
    pub fn forget(&mut self, time: Micros, batch: &mut Batch) -> Option<Bytes> {
        let oldest = self
            .buckets
            .first_entry()
            .filter(|oldest| oldest.key().saturating_add(1) < bucket_of(time))?;
        let (bucket, (latest, _)) = oldest.remove_entry();
        self.horizon = self.horizon.max(Some(latest));
        batch.remove(&keys::join(&[keys::BUCKETS, &bucket.to_be_bytes()]));
        Some(key(bucket, &[]))
    }

    pub fn save(&mut self, batch: &mut Batch) {
        for (bucket, (latest, unsaved)) in &mut self.buckets {
            if std::mem::take(unsaved) {
                let key = keys::join(&[keys::BUCKETS, &bucket.to_be_bytes()]);
                batch.put(&key, &[&latest.to_be_bytes()]);
            }
        }
    }
}
