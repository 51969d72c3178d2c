//! What has become of a table's keys while it was due. A load sees only two states of a table. The trail
//! tells it which of the target's rows were ours, and which have merely got another key.

use std::collections::{HashMap, HashSet};

use prost::Message;
use sillage_proto::v1::Row;

/// What a key takes in memory beside its own bytes.
const KEY_OVERHEAD: usize = 80;

type Key = Vec<u8>;

/// The net effect of a range of changes on the rows that a table had at its start.
#[derive(Default)]
pub struct Trail {
    /// The keys that a row has left.
    left: HashSet<Key>,
    /// By its present key, the first key of each row that has moved.
    firsts: HashMap<Key, Key>,
    /// The same for the rows that have left a key, and have yet to come under their next.
    moving: HashMap<Key, Key>,
    bytes: usize,
}

fn decode(key: &Key) -> Row {
    Row::decode(&key[..]).unwrap_or_default()
}

impl Trail {
    /// Notes a delete, which can be the first half of a change of key.
    pub(crate) fn leave(&mut self, key: &Row, is_moving: bool) {
        let key = key.encode_to_vec();
        self.bytes += (key.len() + KEY_OVERHEAD) * if is_moving { 3 } else { 1 };
        let first = self.firsts.remove(&key);
        // A row that leaves a key which another has left was inserted since.
        let first = first.or_else(|| self.left.insert(key.clone()).then(|| key.clone()));
        self.moving.extend(first.filter(|_| is_moving).map(|first| (key, first)));
    }

    /// Notes the second half of a change of key.
    pub(crate) fn arrive(&mut self, from: &Row, key: &Row) {
        let first = self.moving.remove(&from.encode_to_vec());
        self.firsts.extend(first.map(|first| (key.encode_to_vec(), first)));
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The keys under which the target can have a row that was ours.
    pub fn left(&self) -> impl Iterator<Item = Row> {
        self.left.iter().map(decode)
    }

    /// Each row's first and present key, in an order in which the present key is free. Rows that have
    /// swapped keys, or taken that of a deleted row, have no such order and are left out.
    pub fn moves(&self) -> Vec<(Row, Row)> {
        let mut moves = Vec::new();
        for mut key in self.firsts.keys().filter(|key| !self.left.contains(*key)) {
            while let Some(first) = self.firsts.get(key) {
                moves.push((decode(first), decode(key)));
                key = first;
            }
        }
        moves
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use sillage_proto::row;

    use super::*;

    /// The model is a table from each key to its row's identity.
    #[test]
    fn moves_keep_each_rows_identity_and_all_else_that_is_stale_has_left() {
        let (number, mut moved) = (|row: &Row| row.values[0].as_integer().unwrap(), 0);
        for seed in 0..500 {
            let (mut random, mut trail) = (fastrand::Rng::with_seed(seed), Trail::default());
            let mut target = BTreeMap::from_iter((0..6).map(|key| (key, key)));
            let mut ours = target.clone();
            for step in 100..105 {
                let key = random.i64(0..9);
                match random.u8(..3) {
                    0 if ours.remove(&key).is_some() => trail.leave(&row![key], false),
                    1 => _ = ours.entry(key).or_insert(step),
                    _ => {
                        let shifted = ours.split_off(&key);
                        shifted.keys().for_each(|&key| trail.leave(&row![key], true));
                        shifted.keys().for_each(|&key| trail.arrive(&row![key], &row![key + 1]));
                        ours.extend(shifted.iter().map(|(key, row)| (key + 1, *row)));
                    }
                }
            }
            for (first, now) in trail.moves() {
                let Some(row) = target.remove(&number(&first)) else { continue };
                assert_eq!(ours.get(&number(&now)), Some(&row), "seed {seed}");
                assert_eq!(target.insert(number(&now), row), None, "seed {seed}");
                moved += 1;
            }
            let left = Vec::from_iter(trail.left().map(|key| number(&key)));
            assert!(target.keys().all(|key| ours.contains_key(key) || left.contains(key)));
        }
        assert!(moved > 500, "{moved}");
    }
}
