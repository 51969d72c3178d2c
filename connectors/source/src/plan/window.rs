//! The window between a read and the stream.
//!
//! A read takes effect once the stream has brought every transaction that it saw. By then the stream
//! may also have brought some that it did not see, and for the rows that those changed the read is
//! out of date. So the changes of a table are remembered while it is walked.
//!
//! A commit is streamed as soon as it is logged, but can stay invisible, as while it waits for a
//! standby. It is *unproven* until a read has seen it. A walk reads nothing while a transaction from
//! before its start is unproven, and the upstream is never told to forget one.
//!
//! A cascade changes rows that the stream does not name, so it is remembered by the parent that they
//! referred to.

use std::collections::{HashMap, VecDeque};

use prost::Message;
use sillage_connector::Side;
use sillage_proto::v1::{
    ReferentialAction, Row, Value,
    cascade::{Link, Step},
};

use crate::{stored::Record, upstream::Watermark};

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
    /// did not see. Each comes with its transaction's id.
    pub fn into_rows(self) -> impl Iterator<Item = (u64, Side, Row)> {
        self.all.into_iter().filter_map(|(txid, touch)| match touch {
            Touch::Row(side, row) => Some((txid, side, row)),
            Touch::Key(_) | Touch::Values(..) => None,
        })
    }

    fn has_values(&self) -> bool {
        self.all.iter().any(|(_, touch)| matches!(touch, Touch::Values(..)))
    }
}

/// What a cascade did to the rows of a table that referred to one parent.
pub struct Cascaded {
    link: Link,
    places: Vec<usize>,
    old: Row,
    /// What they got in place of `old`. `None` if they were deleted.
    new: Option<Row>,
    /// Whether that is part of their key.
    moves: bool,
}

impl Cascaded {
    pub fn new(record: &Record, link: &Link, step: &Step) -> Cascaded {
        let place = |name: &String| record.columns.iter().position(|own| own.column.name == *name);
        let places = Vec::from_iter(link.columns.iter().filter_map(place));
        let stored = |mut key: Row| {
            let values = key.values.iter_mut().zip(&places);
            values.for_each(|(value, &at)| drop(record.columns[at].column.admit(value)));
            key
        };
        let action = link.action(&step.new);
        let new = match action {
            ReferentialAction::Cascade => step.new.clone().map(stored),
            _ => Some(places.iter().map(|_| Value::NULL).collect()),
        };
        let moves = new.is_some() && record.key_places().any(|at| places.contains(&at));
        let old = stored(step.old.clone().unwrap_or_default());
        Cascaded { link: link.clone(), places, old, new, moves }
    }

    fn refers(&self, row: &Row, key: &Row) -> bool {
        self.link.refers(self.places.iter().map(|&at| &row.values[at]), key)
    }

    /// Whether the row could be one that it has changed, as that was before or as it is after.
    fn concerns(&self, row: &Row) -> bool {
        self.refers(row, &self.old) || self.new.as_ref().is_some_and(|new| self.refers(row, new))
    }
}

/// The cascades in one table that a read may not have seen, oldest first.
#[derive(Default)]
pub struct Cascades {
    /// Each with its transaction's id, and its size.
    all: Vec<(u64, Cascaded, usize)>,
    bytes: usize,
}

impl Cascades {
    /// Returns false if there are too many.
    pub fn add(&mut self, txid: u64, cascaded: Cascaded, bytes: usize) -> bool {
        let bytes = bytes + 8 * TOUCH_BYTES;
        self.bytes += bytes;
        self.all.push((txid, cascaded, bytes));
        self.bytes <= MOST_BYTES
    }

    /// As [`Touches::prove`].
    pub fn prove(&mut self, watermark: &Watermark) {
        self.all.retain(|(txid, ..)| !watermark.sees(*txid));
        self.bytes = self.all.iter().map(|(.., bytes)| bytes).sum();
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether a difference in this row of a table with no key can be due to one of them. `side` has it.
    pub fn explain(&self, side: Side, row: &Row) -> bool {
        let is_cleared = |own: &Cascaded| {
            let has = |new: &Row| own.places.iter().map(|&at| &row.values[at]).eq(&new.values);
            side == Side::Copy && own.new.as_ref().is_some_and(has)
        };
        self.all.iter().any(|(_, own, _)| own.concerns(row) || is_cleared(own))
    }

    /// As [`Touches::correct`], which has been done with `touches`. Returns false if it has left out a row
    /// of which the mirror need not know better.
    pub fn correct(&self, found: &mut Vec<(Row, Option<Row>)>, touches: &Touches) -> bool {
        let (moves, mut is_sure) = (self.all.iter().any(|(_, own, _)| own.moves), true);
        let is_in_order = !touches.has_values();
        found.retain_mut(|(_, row)| {
            let Some(row) = row else {
                is_sure &= !moves;
                return !moves;
            };
            let mut concerned =
                self.all.iter().map(|(_, own, _)| own).filter(|own| own.concerns(row));
            let Some(only) = concerned.next() else { return true };
            let is_plain = concerned.next().is_none() && is_in_order && !only.moves;
            is_sure &= is_plain;
            let Some(new) = only.new.as_ref().filter(|_| is_plain) else { return false };
            if only.refers(row, &only.old) {
                let values = only.places.iter().zip(&new.values);
                values.for_each(|(&at, value)| row.values[at] = value.clone());
            }
            true
        });
        is_sure
    }
}
