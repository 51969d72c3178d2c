//! The window between a read and the stream.
//!
//! A read takes effect once the stream has brought every transaction that it saw. By then the stream
//! may also have brought some that it did not see, and for the rows that those changed the read is
//! out of date. So the changes of a table are remembered while it is walked.
//!
//! A commit is streamed as soon as it is logged, but can stay invisible, as while it waits for a
//! standby. It is *unproven* until a read has seen it. A walk reads nothing while a transaction from
//! before its start is unproven, and the upstream is never told to forget one.

use std::collections::{HashMap, VecDeque};

use prost::Message;
use sillage_connector::Side;
use sillage_proto::v1::{Row, Value};

use crate::upstream::Watermark;

/// How much a table's changes may take before the reads that need them are given up.
const MOST_BYTES: usize = 8 << 20;
const TOUCH_BYTES: usize = 64;

/// The transactions that have been streamed, and that no read has seen.
#[derive(Default)]
pub struct Unproven {
    /// Each with the offset of its commit, in order.
    transactions: VecDeque<(u64, u64)>,
    latest: Watermark,
}

impl Unproven {
    pub fn is_seen(&self, txid: u64) -> bool {
        self.latest.sees(txid)
    }

    pub fn add(&mut self, txid: u64, offset: u64) {
        if !self.is_seen(txid) {
            self.transactions.push_back((txid, offset));
        }
    }

    pub fn prove(&mut self, watermark: &Watermark) {
        self.transactions.retain(|(txid, _)| !watermark.sees(*txid));
        self.latest.clone_from(watermark);
    }

    /// The offset before which all are proven.
    pub fn floor(&self) -> u64 {
        self.transactions.front().map_or(u64::MAX, |(_, offset)| *offset)
    }
}

/// What a change did to a table, as far as a read of it cares.
pub enum Touch {
    /// The mirror is now right about this key.
    Key(Row),
    /// The row with this key got new values at these places.
    Values(Row, Vec<(usize, Value)>),
    /// A table with no key gained this row, for `Origin`, or lost it, for `Copy`.
    Row(Side, Row),
}

impl Touch {
    fn bytes(&self) -> usize {
        let (Touch::Key(row) | Touch::Values(row, _) | Touch::Row(_, row)) = self;
        let values = if let Touch::Values(_, values) = self { &values[..] } else { &[] };
        let values = values.iter().map(|(_, value)| TOUCH_BYTES + value.encoded_len());
        TOUCH_BYTES * (1 + row.values.len()) + row.encoded_len() + values.sum::<usize>()
    }
}

/// The changes of one table that a read may not have seen, oldest first.
#[derive(Default)]
pub struct Touches {
    all: Vec<(u64, Touch)>,
    bytes: usize,
}

impl Touches {
    /// Returns false if there are too many.
    pub fn add(&mut self, txid: u64, touch: Touch) -> bool {
        self.bytes += touch.bytes();
        self.all.push((txid, touch));
        self.bytes <= MOST_BYTES
    }

    /// Forgets what `watermark` sees. No older read may be waiting.
    pub fn prove(&mut self, watermark: &Watermark) {
        self.all.retain(|(txid, _)| !watermark.sees(*txid));
        self.bytes = self.all.iter().map(|(_, touch)| touch.bytes()).sum();
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Brings what a read found of each key up to date with the changes that it did not see, and
    /// leaves out the keys of which the mirror knows better.
    pub fn correct(&self, found: &mut Vec<(Row, Option<Row>)>) {
        let mut by_key = HashMap::<_, Vec<&Touch>>::new();
        for (_, touch) in &self.all {
            let (Touch::Key(key) | Touch::Values(key, _) | Touch::Row(_, key)) = touch;
            by_key.entry(key.encode_to_vec()).or_default().push(touch);
        }
        found.retain_mut(|(key, row)| {
            let mut touches = by_key.get(&key.encode_to_vec()).into_iter().flatten();
            touches.all(|touch| match (touch, &mut *row) {
                (Touch::Values(_, values), Some(row)) => {
                    values.iter().for_each(|(place, value)| row.values[*place] = value.clone());
                    true
                }
                _ => false,
            })
        });
    }

    /// The rows to add to the two sides of a comparison, so that it counts the changes that its read
    /// did not see.
    pub fn into_rows(self) -> impl Iterator<Item = (Side, Row)> {
        self.all.into_iter().filter_map(|(_, touch)| match touch {
            Touch::Row(side, row) => Some((side, row)),
            Touch::Key(_) | Touch::Values(..) => None,
        })
    }
}
