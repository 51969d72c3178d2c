//! Compares a table with its copy in bounded memory, by an external sort and a merge.
//!
//! Rows of both sides are sorted here by the encoded bytes of their keys, so no database's
//! collation or row order matters. Two values are equal only if they encode alike, so the caller
//! must give both sides in the same form.

use std::{path::Path, sync::Arc};

use bytes::Buf;
use prost::Message;
use sillage_proto::{
    Error, Result,
    v1::{DifferenceKind, Row, RowDifference, TableComparison, Value, value::Kind},
};
use sillage_storage::{Dir, disk::OsDisk, sort::Sorter};
use tokio::sync::mpsc;

use crate::fatal;

const SORT_BYTES: usize = 32 << 20;
/// How many differences a summary lists. The rest are only counted.
const LISTED: usize = 1000;
const LISTED_VALUE_BYTES: usize = 200;

/// Which of the two tables a row comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// The authoritative table.
    Origin,
    /// The table that should equal the origin.
    Copy,
}

/// One row in which the copy differs from the origin.
#[derive(Clone, Debug, PartialEq)]
pub enum Difference {
    /// The copy lacks this row.
    Missing(Row),
    /// Only the copy has this row.
    Extra(Row),
    /// Both sides have the key, with different values.
    Changed {
        /// The row in the copy.
        copy: Row,
        /// The row in the origin.
        origin: Row,
    },
}

/// A comparison in progress. It takes the rows of both sides in any order.
pub struct Comparison {
    /// `None` while a blocking thread has the sorter, and for good if that push was cancelled or
    /// failed.
    sorter: Option<Sorter>,
    /// The indexes of the key's columns in a row.
    key: Vec<usize>,
    summary: TableComparison,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    fatal(format!("rows cannot be sorted for comparing: {cause}; check the node's disk"))
}

/// The values of `row` at the indexes `key`, or the whole row if `key` is empty.
pub fn key_of(key: &[usize], row: &Row) -> Row {
    if key.is_empty() {
        return row.clone();
    }
    key.iter().filter_map(|&place| row.values.get(place).cloned()).collect()
}

fn shortened(mut value: Value) -> Value {
    match &mut value.kind {
        Some(Kind::TextValue(text)) => text.truncate(text.floor_char_boundary(LISTED_VALUE_BYTES)),
        Some(Kind::BytesValue(bytes)) => bytes.truncate(LISTED_VALUE_BYTES),
        _ => {}
    }
    value
}

/// Counts a difference in a summary, and lists its key if it is among the first.
pub fn list_difference(
    summary: &mut TableComparison,
    difference: &Difference,
    key: impl FnOnce() -> Row,
) {
    let kind = match difference {
        Difference::Missing(_) => DifferenceKind::Missing,
        Difference::Extra(_) => DifferenceKind::Extra,
        Difference::Changed { .. } => DifferenceKind::Changed,
    };
    summary.differences += 1;
    if summary.first.len() < LISTED {
        let key = Some(key().values.into_iter().map(shortened).collect());
        summary.first.push(RowDifference { kind: kind.into(), key });
    }
}

impl Comparison {
    /// Starts a comparison that spills to `temp`. `key` has the indexes of the key's columns. With
    /// no key, the tables are compared as multisets of rows.
    pub fn new(table: &str, key: Vec<usize>, temp: &Path) -> Comparison {
        let sorter = Some(Sorter::new(Dir::new(Arc::new(OsDisk), temp), SORT_BYTES));
        let summary = TableComparison { table: table.into(), ..Default::default() };
        Comparison { sorter, key, summary }
    }

    /// Adds some rows of one side.
    pub async fn push(&mut self, side: Side, rows: Vec<Row>) -> Result<()> {
        self.summary.rows += if side == Side::Origin { rows.len() as u64 } else { 0 };
        let mut sorter =
            self.sorter.take().ok_or_else(|| failed("an earlier step was given up"))?;
        let key = self.key.clone();
        let push = move || {
            for row in rows {
                let own = key_of(&key, &row).encode_to_vec();
                let rest = if key.is_empty() { Vec::new() } else { row.encode_to_vec() };
                sorter.push(&[&(own.len() as u32).to_be_bytes(), &own, &[side as u8], &rest])?;
            }
            Ok::<_, sillage_storage::Error>(sorter)
        };
        self.sorter =
            Some(tokio::task::spawn_blocking(push).await.map_err(failed)?.map_err(failed)?);
        Ok(())
    }

    /// Sends each difference to `differences`, with backpressure, and returns the summary. The
    /// receiver must run concurrently. With `None`, differences are only summarized.
    pub async fn finish(
        self,
        differences: Option<mpsc::Sender<Difference>>,
    ) -> Result<TableComparison> {
        let Comparison { sorter, key, mut summary } = self;
        let sorter = sorter.ok_or_else(|| failed("an earlier step was given up"))?;
        let compare = move || {
            let mut report = |difference: Difference| {
                let (Difference::Missing(row)
                | Difference::Extra(row)
                | Difference::Changed { origin: row, .. }) = &difference;
                list_difference(&mut summary, &difference, || key_of(&key, row));
                differences.as_ref().map(|differences| differences.blocking_send(difference));
            };
            let (mut own, mut group) = (Vec::new(), Group::default());
            sorter.drain(|mut item| {
                let length = item.get_u32() as usize;
                let (next, side, rest) = (&item[..length], item[length], &item[length + 1..]);
                if next != own {
                    group.end(&mut report);
                    next.clone_into(&mut own);
                }
                let row = if key.is_empty() { next } else { rest };
                group.add(side == Side::Origin as u8, row, &mut report);
                Ok(())
            })?;
            group.end(&mut report);
            Ok::<_, sillage_storage::Error>(summary)
        };
        tokio::task::spawn_blocking(compare).await.map_err(failed)?.map_err(failed)
    }
}

/// The rows of one key, of which the origin's come first. A copy that has the key more than once keeps
/// the row that is equal, if it has one.
#[derive(Default)]
struct Group {
    /// The origin's row, and how many of it the copy has yet to show.
    image: Vec<u8>,
    waiting: u64,
    /// The copy's first row that is not equal.
    unequal: Option<Row>,
}

fn decode(bytes: &[u8]) -> Row {
    Row::decode(bytes).unwrap_or_default()
}

impl Group {
    fn add(&mut self, is_origin: bool, row: &[u8], report: &mut impl FnMut(Difference)) {
        if is_origin {
            row.clone_into(&mut self.image);
            self.waiting += 1;
        } else if self.waiting > 0 && row == self.image {
            self.waiting -= 1;
        } else if self.unequal.is_none() {
            self.unequal = Some(decode(row));
        } else {
            report(Difference::Extra(decode(row)));
        }
    }

    fn end(&mut self, report: &mut impl FnMut(Difference)) {
        let mut missing = (0..std::mem::take(&mut self.waiting)).map(|_| decode(&self.image));
        if let Some(copy) = self.unequal.take() {
            report(match missing.next() {
                Some(origin) => Difference::Changed { copy, origin },
                None => Difference::Extra(copy),
            });
        }
        missing.for_each(|row| report(Difference::Missing(row)));
    }
}

#[cfg(test)]
mod tests {
    use sillage_proto::row;

    use super::{Difference::*, *};

    async fn compare(key: Vec<usize>, origin: Vec<Row>, copy: Vec<Row>) -> Vec<Difference> {
        let mut comparison = Comparison::new("t", key, &std::env::temp_dir());
        comparison.push(Side::Copy, copy).await.unwrap();
        comparison.push(Side::Origin, origin).await.unwrap();
        let (sender, mut receiver) = mpsc::channel(16);
        let (summary, mut found) = (comparison.finish(Some(sender)).await.unwrap(), Vec::new());
        receiver.recv_many(&mut found, 16).await;
        assert_eq!(summary.differences, found.len() as u64);
        found
    }

    #[tokio::test]
    async fn rows_are_matched_by_key_or_else_counted() {
        let (origin, copy) = (
            vec![row![3, "c"], row![1, "a"], row![2, "b"]],
            vec![row![4, "d"], row![2, "x"], row![1, "a"]],
        );
        let changed = Changed { copy: row![2, "x"], origin: row![2, "b"] };
        assert_eq!(
            compare(vec![0], origin, copy).await,
            [changed, Missing(row![3, "c"]), Extra(row![4, "d"])]
        );
        let (origin, copy) = (vec![row![1], row![1], row![2]], vec![row![2], row![1], row![2]]);
        assert_eq!(compare(vec![], origin, copy).await, [Missing(row![1]), Extra(row![2])]);
        let thrice = vec![row![1, "a"], row![1, "b"], row![1, "c"]];
        assert_eq!(
            compare(vec![0], vec![row![1, "b"]], thrice).await,
            [Extra(row![1, "c"]), Extra(row![1, "a"])]
        );
    }
}
