//! Window functions. All rows of the select are held, and sorted once for each function, which then goes
//! through them a partition at a time. *Peers* are the rows of a partition that its ORDER BY finds equal.

use std::ops::Range;

use super::{Executor, Frame, Outer, Reservation, Row, compare, group::Accumulator};
use crate::{
    Datum, Result,
    error::bad_value,
    plan::{Aggregate, Scalar, Window, WindowFrame, WindowFunction as F},
};

/// A row of the select, and the keys of the window that is being worked out.
pub struct Keyed {
    pub row: Row,
    pub keys: Row,
}

struct Partition<'a> {
    run: &'a Executor<'a>,
    outer: Outer<'a>,
    rows: &'a [Keyed],
    /// Where each group of peers starts, and last the end of the partition.
    groups: Vec<usize>,
}

/// An aggregate over the rows of a frame. While the frame only grows, its rows are added once.
#[derive(Default)]
struct Running {
    over: Range<usize>,
    accumulator: Accumulator,
}

impl Partition<'_> {
    fn value(&self, scalar: &Scalar, at: usize) -> Result<Datum> {
        self.run.scalar(scalar, &Frame { row: &self.rows[at].row, outer: self.outer })
    }

    /// The frame of the row `at`, which is in the group of peers `group`.
    fn frame(&self, frame: WindowFrame, at: usize, group: usize) -> Range<usize> {
        let (own, count) =
            if frame.by_peers { (group, self.groups.len() - 1) } else { (at, self.rows.len()) };
        let edge = |offset: i64| {
            let unit = (own as i64).saturating_add(offset).clamp(0, count as i64) as usize;
            if frame.by_peers { self.groups[unit] } else { unit }
        };
        let start = frame.start.map_or(0, edge);
        start..frame.end.map_or(self.rows.len(), |end| edge(end.saturating_add(1))).max(start)
    }

    /// A count of rows or buckets, which must be above zero.
    fn count(&self, scalar: &Scalar, at: usize, sqlstate: &str) -> Result<Option<usize>> {
        match self.value(scalar, at)?.as_int() {
            Some(..=0) => {
                Err(bad_value(sqlstate, "ntile or nth_value is given a count below 1; raise it")
                    .into())
            }
            count => Ok(count.map(|count| count as usize)),
        }
    }

    fn aggregate(
        &self,
        own: &Aggregate,
        frame: Range<usize>,
        running: &mut Running,
        held: &mut Reservation,
    ) -> Result<Datum> {
        if frame.start != running.over.start {
            *running = Running { over: frame.start..frame.start, ..Running::default() };
            held.clear();
        }
        for at in running.over.end..frame.end {
            self.run.host.tick()?;
            running.accumulator.add(
                self.run,
                own,
                &Frame { row: &self.rows[at].row, outer: self.outer },
                held,
            )?;
        }
        running.over = frame;
        running.accumulator.clone().finish(own)
    }

    fn results(&self, window: &Window, results: &mut Row, held: &mut Reservation) -> Result<()> {
        let (count, mut running, mut own) = (self.rows.len(), Running::default(), self.run.hold());
        for (group, peers) in self.groups.windows(2).enumerate() {
            for at in peers[0]..peers[1] {
                self.run.host.tick()?;
                let frame = self.frame(window.frame, at, group);
                let result = match &window.function {
                    F::RowNumber => (at as i64 + 1).into(),
                    F::Rank => (peers[0] as i64 + 1).into(),
                    F::DenseRank => (group as i64 + 1).into(),
                    F::PercentRank => (peers[0] as f64 / (count - 1).max(1) as f64).into(),
                    F::CumeDist => (peers[1] as f64 / count as f64).into(),
                    F::Ntile(buckets) => self
                        .count(buckets, 0, "22014")?
                        .map(|buckets| bucket(at, count, buckets))
                        .into(),
                    F::Shifted(direction, [value, distance, default]) => {
                        match self.value(distance, at)?.as_int() {
                            None => Datum::Null,
                            Some(distance) => match usize::try_from(
                                distance.saturating_mul(*direction).saturating_add(at as i64),
                            ) {
                                Ok(other) if other < count => self.value(value, other)?,
                                _ => self.value(default, at)?,
                            },
                        }
                    }
                    F::Nth(value, number) => {
                        let other = match number {
                            Some(number) => self
                                .count(number, at, "22016")?
                                .and_then(|n| frame.clone().nth(n - 1)),
                            None => frame.last(),
                        };
                        other.map(|other| self.value(value, other)).transpose()?.into()
                    }
                    F::Aggregate(aggregate) => {
                        self.aggregate(aggregate, frame, &mut running, &mut own)?
                    }
                };
                held.add_bytes(Datum::size(&result))?;
                results.push(result);
            }
        }
        Ok(())
    }
}

/// The bucket, from 1, of a row. Where the rows do not divide evenly, the first buckets have one more.
fn bucket(at: usize, rows: usize, buckets: usize) -> i64 {
    let (size, larger) = (rows / buckets, rows % buckets);
    let bucket = match at.checked_sub(larger * (size + 1)) {
        Some(beyond) => larger + beyond / size,
        None => at / (size + 1),
    };
    bucket as i64 + 1
}

/// Sorts the rows for a window, and gives its function's result for each.
pub fn results(
    run: &Executor<'_>,
    window: &Window,
    rows: &mut [Keyed],
    outer: Outer<'_>,
    held: &mut Reservation,
) -> Result<Row> {
    let (mut keys, mut results) = (run.hold(), Vec::with_capacity(rows.len()));
    for keyed in rows.iter_mut() {
        keyed.keys = run.scalars(&window.keys, &Frame { row: &keyed.row, outer })?;
        keys.add(&keyed.keys)?;
    }
    rows.sort_by(|a, b| compare(&window.order, &a.keys, &b.keys));
    for rows in rows.chunk_by(|a, b| a.keys[..window.partition] == b.keys[..window.partition]) {
        let starts = (0..rows.len()).filter(|&at| at == 0 || rows[at - 1].keys != rows[at].keys);
        let groups = starts.chain([rows.len()]).collect();
        Partition { run, outer, rows, groups }.results(window, &mut results, held)?;
    }
    Ok(results)
}
