//! Hash aggregation. Each group keeps its first row, from which the outputs read the grouped
//! columns, and one accumulator for each aggregate. Groups are emitted in the order of their first
//! rows.

use std::collections::{HashMap, HashSet};

use super::{Executor, Frame, MORE, Outer, Reservation, Row, each, loops::Emit};
use crate::{
    Datum, Flow, Result,
    plan::{Aggregate, Fold, Group, Select},
    value::{
        Casting,
        arithmetic::{self, Operator},
        cast,
    },
};

/// The running state of one aggregate in one group.
#[derive(Clone, Default)]
struct Accumulator {
    count: i64,
    value: Datum,
    text: String,
    seen: Option<HashSet<Datum>>,
}

impl Accumulator {
    fn add(
        &mut self,
        aggregate: &Aggregate,
        mut operands: Row,
        held: &mut Reservation,
    ) -> Result<()> {
        let value = std::mem::take(&mut operands[0]);
        if value.is_null() {
            return Ok(());
        }
        if aggregate.distinct {
            if !self.seen.get_or_insert_default().insert(value.clone()) {
                return Ok(());
            }
            held.add_bytes(2 * value.size())?;
        }
        self.count += 1;
        let before = self.value.size() + self.text.len();
        match aggregate.fold {
            Fold::Count => {}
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
        held.add_bytes((self.value.size() + self.text.len()).saturating_sub(before))
    }

    fn finish(self, fold: Fold) -> Result<Datum> {
        Ok(match fold {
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
        let fresh = vec![Accumulator::default(); group.aggregates.len()];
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
            for (aggregate, accumulator) in group.aggregates.iter().zip(&mut groups[place].1) {
                if self.holds(aggregate.filter.as_slice(), frame)? {
                    let operands = self.scalars(&aggregate.operands, frame)?;
                    accumulator.add(aggregate, operands, &mut held)?;
                }
            }
            MORE
        })?;
        if groups.is_empty() && group.keys.is_empty() {
            groups.push((vec![Datum::Null; select.width], fresh));
        }
        each(groups, |(mut row, accumulator)| {
            for (aggregate, accumulator) in group.aggregates.iter().zip(accumulator) {
                row.push(accumulator.finish(aggregate.fold)?);
            }
            let is_kept = self.holds(group.having.as_slice(), &Frame { row: &row, outer })?;
            if is_kept { emit(&row) } else { MORE }
        })
    }
}
