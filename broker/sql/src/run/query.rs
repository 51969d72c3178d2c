//! Runs a query: its body, and then DISTINCT, ORDER BY, OFFSET and LIMIT.

use std::collections::{HashMap, HashSet};

use super::{
    Emit, Executor, Frame, MORE, Outer, Row, compare, each, sets,
    window::{self, Keyed},
};
use crate::{
    Datum, Flow, Result, Sink,
    error::bad_value,
    plan::{Body, Computed, Plan, Scalar, Select},
};

impl Executor<'_> {
    /// Runs a query. Returns `Break` only if `sink` did, and not when the query's own LIMIT ends
    /// it.
    #[recursive::recursive]
    pub(super) fn query(&self, plan: &Plan, outer: Outer<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        self.host.tick()?;
        let offset = self.count(&plan.offset, outer)?.unwrap_or(0);
        let limit = self.count(&plan.limit, outer)?;
        let end = limit.map_or(usize::MAX, |limit| limit.saturating_add(offset));
        let (mut seen, mut flow) = (0, Flow::Continue(()));
        let mut cut = |mut row: Row| {
            seen += 1;
            if seen > offset {
                row.truncate(plan.columns.len());
                flow = stacker::maybe_grow(128 << 10, 2 << 20, || sink(row))?;
            }
            Ok(if seen == end { Flow::Break(()) } else { flow })
        };
        let _ = match plan.order[..] {
            _ if end == offset => Flow::Break(()),
            [] => self.distinct(plan, outer, &mut cut)?,
            _ => self.sorted(plan, outer, end, &mut cut)?,
        };
        Ok(flow)
    }

    fn count(&self, given: &Option<Scalar>, outer: Outer<'_>) -> Result<Option<usize>> {
        let Some(given) = given else { return Ok(None) };
        let value = self.scalar(given, &Frame { row: &[], outer })?;
        let negative = |_| bad_value("2201W", "LIMIT, TOP or OFFSET is below zero; give 0 or more");
        Ok(value.as_int().map(usize::try_from).transpose().map_err(negative)?)
    }

    /// Sorts the rows. Only the first `wanted` are needed, so it buffers at most about twice as
    /// many.
    fn sorted(
        &self,
        plan: &Plan,
        outer: Outer<'_>,
        wanted: usize,
        sink: &mut Sink<'_>,
    ) -> Result<Flow> {
        let (mut rows, mut held) = (Vec::new(), self.hold());
        let _ = self.distinct(plan, outer, &mut |row| {
            held.add(&row)?;
            rows.push(row);
            if rows.len() / 2 > wanted {
                rows.sort_by(|a, b| compare(&plan.order, a, b));
                rows.truncate(wanted);
                held.clear();
                rows.iter().try_for_each(|row| held.add(row))?;
            }
            MORE
        })?;
        rows.sort_by(|a, b| compare(&plan.order, a, b));
        each(rows, sink)
    }

    fn distinct(&self, plan: &Plan, outer: Outer<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        if !plan.distinct_on.is_empty() {
            return self.distinct_on(plan, outer, sink);
        } else if !plan.distinct {
            return self.body(&plan.body, outer, sink);
        }
        let (mut seen, mut held) = (HashSet::new(), self.hold());
        self.body(&plan.body, outer, &mut |row| {
            if !seen.insert(row.clone()) {
                return MORE;
            }
            held.add(&row)?;
            sink(row)
        })
    }

    /// Holds only the first row so far of each group.
    fn distinct_on(&self, plan: &Plan, outer: Outer<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        let (mut places, mut firsts, mut held) = (HashMap::new(), Vec::<Row>::new(), self.hold());
        let size = |row: &Row| row.iter().map(Datum::size).sum::<usize>();
        let _ = self.body(&plan.body, outer, &mut |row| {
            let key = Vec::from_iter(plan.distinct_on.iter().map(|&place| row[place].clone()));
            match places.get(&key).map(|&place: &usize| &mut firsts[place]) {
                Some(first) if compare(&plan.order, &row, first).is_lt() => {
                    held.add_bytes(size(&row).saturating_sub(size(first)))?;
                    *first = row;
                }
                Some(_) => {}
                None => {
                    held.add(&key).and(held.add(&row))?;
                    places.insert(key, firsts.len());
                    firsts.push(row);
                }
            }
            MORE
        })?;
        each(firsts, sink)
    }

    /// The rows of a select after its grouping and its window functions.
    fn windowed(&self, select: &Select, outer: Outer<'_>, emit: &mut Emit<'_>) -> Result<Flow> {
        let grouped = |emit: &mut Emit<'_>| match &select.group {
            Some(group) => self.groups(select, group, outer, emit),
            None => self.loops(select, outer, emit),
        };
        if !select.computed.iter().any(|own| matches!(own, Computed::Window(_))) {
            return grouped(emit);
        }
        let (mut rows, mut held) = (Vec::new(), self.hold());
        let _ = grouped(&mut |row| {
            let mut row = row.to_vec();
            row.resize(select.width + select.computed.len(), Datum::Null);
            held.add(&row)?;
            rows.push(Keyed { row, keys: Row::new() });
            MORE
        })?;
        for (slot, computed) in (select.width..).zip(&select.computed) {
            if let Computed::Window(own) = computed {
                let results = window::results(self, own, &mut rows, outer, &mut held)?;
                rows.iter_mut().zip(results).for_each(|(keyed, result)| keyed.row[slot] = result);
            }
        }
        each(rows, |keyed| emit(&keyed.row))
    }

    fn body(&self, body: &Body, outer: Outer<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        match body {
            Body::Select(select) => {
                let mut emit =
                    |row: &[_]| sink(self.scalars(&select.outputs, &Frame { row, outer })?);
                match select.computed.iter().any(|own| matches!(own, Computed::Set(_))) {
                    true => self.windowed(select, outer, &mut |row| {
                        sets::expand(self, select, row, outer, &mut emit)
                    }),
                    false => self.windowed(select, outer, &mut emit),
                }
            }
            Body::Values(rows) => {
                each(rows, |row| sink(self.scalars(row, &Frame { row: &[], outer })?))
            }
            Body::Project(input, outputs) => self.query(input, outer, &mut |row| {
                let mut held = self.hold();
                held.add(&row)?;
                sink(self.scalars(outputs, &Frame { row: &row, outer })?)
            }),
            Body::Union(sides) => each(&**sides, |side| self.query(side, outer, sink)),
            Body::IntersectOrExcept { sides, shared, all } => {
                let (mut counts, mut held) = (HashMap::<Row, usize>::new(), self.hold());
                let _ = self.query(&sides[1], outer, &mut |row| {
                    if !counts.contains_key(&row) {
                        held.add(&row)?;
                    }
                    *counts.entry(row).or_default() += 1;
                    MORE
                })?;
                self.query(&sides[0], outer, &mut |row| {
                    let left = counts.get_mut(&row).filter(|left| **left > 0);
                    let is_shared = left.map(|left| *left -= usize::from(*all)).is_some();
                    if is_shared == *shared { sink(row) } else { MORE }
                })
            }
        }
    }
}
