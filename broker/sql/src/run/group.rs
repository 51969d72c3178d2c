//! Hash aggregation. Each group keeps its first row, from which the outputs read the grouped
//! columns, and one accumulator for each aggregate. Groups are emitted in the order of their first
//! rows.

use std::collections::{HashMap, HashSet};

use super::{Emit, Executor, Frame, MORE, Outer, Reservation, Row, compare, each};
use crate::{
    Datum, Flow, Result,
    plan::{Aggregate, Computed, Fold, Group, Select},
    value::{
        Casting,
        arithmetic::{self, Operator},
        cast,
    },
};

/// The running state of one aggregate in one group.
#[derive(Clone, Default)]
pub struct Accumulator {
    count: i64,
    value: Datum,
    text: String,
    seen: Option<HashSet<Datum>>,
    /// The operands of each row, for an aggregate that keeps them all or has an order.
    rows: Vec<Row>,
}

impl Accumulator {
    /// Adds a row, unless the aggregate's FILTER or DISTINCT leaves it out.
    pub(super) fn add(
        &mut self,
        run: &Executor<'_>,
        aggregate: &Aggregate,
        frame: &Frame<'_>,
        held: &mut Reservation,
    ) -> Result<()> {
        if !run.holds(aggregate.filter.as_slice(), frame)? {
            return Ok(());
        }
        let operands = run.scalars(&aggregate.operands, frame)?;
        let keeps_all = matches!(aggregate.fold, Fold::ArrayAgg(_));
        if operands[0].is_null() && !keeps_all {
            return Ok(());
        }
        if aggregate.distinct {
            if !self.seen.get_or_insert_default().insert(operands[0].clone()) {
                return Ok(());
            }
            held.add_bytes(2 * operands[0].size())?;
        }
        if keeps_all || !aggregate.order.is_empty() {
            held.add(&operands)?;
            self.rows.push(operands);
            return Ok(());
        }
        let before = self.value.size() + self.text.len();
        self.fold(aggregate.fold, operands)?;
        held.add_bytes((self.value.size() + self.text.len()).saturating_sub(before))
    }

    fn fold(&mut self, fold: Fold, mut operands: Row) -> Result<()> {
        let value = std::mem::take(&mut operands[0]);
        self.count += 1;
        match fold {
            Fold::Count | Fold::ArrayAgg(_) => {}
            Fold::StringAgg => {
                self.text.extend(operands[1].as_text().filter(|_| self.count > 1));
                self.text.extend(value.as_text());
            }
            _ if self.count == 1 => self.value = value,
            Fold::Sum(kind) | Fold::Average(kind) => {
                self.value = arithmetic::apply(Operator::Add, &self.value, &value, kind)?;
            }
            Fold::Min => self.value = std::mem::take(&mut self.value).min(value),
            Fold::Max => self.value = std::mem::take(&mut self.value).max(value),
        }
        Ok(())
    }

    pub fn finish(mut self, aggregate: &Aggregate) -> Result<Datum> {
        let mut rows = std::mem::take(&mut self.rows);
        rows.sort_by(|a, b| compare(&aggregate.order, a, b));
        if let (Fold::ArrayAgg(of), false) = (aggregate.fold, rows.is_empty()) {
            return Ok(Datum::array(of, rows.into_iter().map(|mut row| row.swap_remove(0))));
        }
        rows.into_iter().try_for_each(|operands| self.fold(aggregate.fold, operands))?;
        Ok(match aggregate.fold {
            Fold::Count => self.count.into(),
            _ if self.count == 0 => Datum::Null,
            Fold::StringAgg => self.text.into(),
            Fold::Average(kind) => {
                let count = cast(self.count.into(), kind.into(), Casting::Explicit)?;
                arithmetic::apply(Operator::Divide, &self.value, &count, kind)?
            }
            _ => self.value,
        })
    }
}

impl Executor<'_> {
    pub(super) fn groups(
        &self,
        select: &Select,
        group: &Group,
        outer: Outer<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<Flow> {
        let aggregates =
            (select.width..).zip(&select.computed).filter_map(|(slot, own)| match own {
                Computed::Aggregate(aggregate) => Some((slot, aggregate)),
                _ => None,
            });
        let aggregates = Vec::from_iter(aggregates);
        let fresh = vec![Accumulator::default(); aggregates.len()];
        let (mut places, mut groups, mut held) = (HashMap::new(), Vec::new(), self.hold());
        let _ = self.loops(select, outer, &mut |row| {
            let frame = &Frame { row, outer };
            let key = self.scalars(&group.keys, frame)?;
            let place = match places.get(&key) {
                Some(&place) => place,
                None => {
                    held.add(&key).and(held.add(row))?;
                    held.add_bytes(size_of_val(&fresh[..]))?;
                    groups.push((row.to_vec(), fresh.clone()));
                    *places.entry(key).or_insert(groups.len() - 1)
                }
            };
            for ((_, aggregate), accumulator) in aggregates.iter().zip(&mut groups[place].1) {
                accumulator.add(self, aggregate, frame, &mut held)?;
            }
            MORE
        })?;
        if groups.is_empty() && group.keys.is_empty() {
            groups.push((vec![Datum::Null; select.width], fresh));
        }
        each(groups, |(mut row, accumulator)| {
            row.resize(select.width + select.computed.len(), Datum::Null);
            for (&(slot, aggregate), accumulator) in aggregates.iter().zip(accumulator) {
                row[slot] = accumulator.finish(aggregate)?;
            }
            let is_kept = self.holds(group.having.as_slice(), &Frame { row: &row, outer })?;
            if is_kept { emit(&row) } else { MORE }
        })
    }
}
