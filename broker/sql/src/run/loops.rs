//! The nested-loop join of a SELECT. Each loop finds the rows of one FROM item by its access path,
//! writes each into the item's slots of the shared row, and runs the next loop.

use std::{
    collections::HashMap,
    ops::Bound::{self, *},
    rc::Rc,
    slice::from_ref,
};

use super::{Emit, Executor, Frame, MORE, Outer, Reservation, Row, each, sets};
use crate::{
    Datum, Flow, Result, Scan, Seek, Sink, keys,
    plan::{Access, Candidates, Comparison, Input, Scalar, Select, Step, Wanted},
};

/// The build side of a hash join: an item's rows, by their join key.
pub struct HashTable {
    rows: HashMap<Row, Vec<Row>>,
    _held: Reservation,
}

fn fill(row: &mut [Datum], step: &Step, values: Row) {
    row[step.slots.clone()].iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
}

impl Executor<'_> {
    pub(super) fn loops(
        &self,
        select: &Select,
        outer: Outer<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<Flow> {
        let mut row = vec![Datum::Null; select.width];
        if !self.holds(&select.gate, &Frame { row: &row, outer })? {
            return MORE;
        }
        self.steps(&select.steps, &mut row, outer, emit)
    }

    #[recursive::recursive]
    fn steps(
        &self,
        steps: &[Step],
        row: &mut Row,
        outer: Outer<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<Flow> {
        let [step, rest @ ..] = steps else { return emit(row) };
        let after_join = step.outer.as_deref().unwrap_or_default();
        let mut go_on = |row: &mut Row| match self.holds(after_join, &Frame { row, outer })? {
            true => self.steps(rest, row, outer, emit),
            false => MORE,
        };
        // The input sees no slot of this query, so it is not given the row that is being filled.
        let (lookup, mut has_match) = (self.lookup(step, &Frame { row, outer })?, false);
        let flow = self.find(step, lookup, &Frame { row: &[], outer }, &mut |values| {
            self.host.tick()?;
            let mut held = self.hold();
            held.add(&values)?;
            fill(row, step, values);
            if !self.holds(&step.on, &Frame { row, outer })? {
                return MORE;
            }
            has_match = true;
            go_on(row)
        })?;
        if has_match || step.outer.is_none() {
            return Ok(flow);
        }
        row[step.slots.clone()].fill(Datum::Null);
        go_on(row)
    }

    /// Evaluates the values that a step's access path looks for. A key or a bound with a NULL
    /// matches no row, so such a key is dropped, and such a bound drops all keys.
    fn lookup(&self, step: &Step, frame: &Frame<'_>) -> Result<Lookup> {
        let mut lookup = Lookup { keys: vec![Vec::new()], low: Unbounded, high: Unbounded };
        match &step.access {
            Access::All => {}
            Access::Hash { probe, .. } => lookup.keys = vec![self.scalars(probe, frame)?],
            Access::Seek { equal, low, high, .. } => {
                for candidates in equal {
                    let values = match candidates {
                        Candidates::One(value) => vec![self.scalar(value, frame)?],
                        Candidates::List(list) => list.clone(),
                        Candidates::Query(query) => {
                            let result =
                                self.subquery(query, Wanted::Any(Comparison::Equal), frame)?;
                            result.whole.iter().map(|row| row[0].clone()).collect()
                        }
                    };
                    let extended = |key: &Row| {
                        Vec::from_iter(values.iter().map(|v| [&key[..], from_ref(v)].concat()))
                    };
                    lookup.keys = lookup.keys.iter().flat_map(extended).collect();
                }
                let evaluate = |bound: &Bound<Scalar>| match bound {
                    Included(value) => self.scalar(value, frame).map(Included),
                    Excluded(value) => self.scalar(value, frame).map(Excluded),
                    Unbounded => Ok(Unbounded),
                };
                (lookup.low, lookup.high) = (evaluate(low)?, evaluate(high)?);
            }
        }
        let is_null = |bound: &_| matches!(bound, Included(Datum::Null) | Excluded(Datum::Null));
        let has_null_bound = is_null(&lookup.low) || is_null(&lookup.high);
        lookup.keys.retain(|key| !has_null_bound && !key.iter().any(Datum::is_null));
        Ok(lookup)
    }

    fn find(
        &self,
        step: &Step,
        Lookup { keys, low, high }: Lookup,
        frame: &Frame<'_>,
        sink: &mut Sink<'_>,
    ) -> Result<Flow> {
        each(keys, |equal| match &step.access {
            Access::All => self.input(&step.input, None, frame, sink),
            &Access::Seek { key, .. } => {
                self.host.tick()?;
                let seek = Seek { key, equal: &equal, low: low.as_ref(), high: high.as_ref() };
                self.input(&step.input, Some(seek), frame, sink)
            }
            Access::Hash { build, .. } => {
                let table = self.hashed(step, build, frame)?;
                each(table.rows.get(&equal).into_iter().flatten().cloned(), &mut *sink)
            }
        })
    }

    /// The hash table of a step, which is built on first use.
    fn hashed(&self, step: &Step, build: &[Scalar], frame: &Frame<'_>) -> Result<Rc<HashTable>> {
        if let Some(known) = self.hashed.borrow().get(&(step as _)) {
            return Ok(known.clone());
        }
        let (mut rows, mut held) = (HashMap::<_, Vec<_>>::new(), self.hold());
        let mut row = vec![Datum::Null; step.slots.end];
        let _ = self.input(&step.input, None, frame, &mut |values| {
            self.host.tick()?;
            fill(&mut row, step, values.clone());
            let key = self.scalars(build, &Frame { row: &row, ..*frame })?;
            held.add(&key)?;
            held.add(&values)?;
            rows.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(values);
            MORE
        })?;
        let hashed = Rc::new(HashTable { rows, _held: held });
        self.hashed.borrow_mut().insert(step, hashed.clone());
        Ok(hashed)
    }

    fn input(
        &self,
        input: &Input,
        seek: Option<Seek<'_>>,
        frame: &Frame<'_>,
        sink: &mut Sink<'_>,
    ) -> Result<Flow> {
        match input {
            Input::Relation { relation, arguments, locate, used } => {
                let arguments = &self.scalars(arguments, frame)?;
                keys::scan(
                    self.host,
                    &Scan { relation, arguments, seek, locate: *locate, used },
                    sink,
                )
            }
            Input::Query(plan, up) => self.query(plan, frame.out(*up), sink),
            Input::Set(call) => {
                let values = sets::values(call.function, self.scalars(&call.operands, frame)?)?;
                each(values.zip(1i64..), |(value, number)| sink(vec![value, number.into()]))
            }
        }
    }
}

/// What one run of a loop looks for: key prefixes in ascending order, and the bounds of the key's
/// next column.
struct Lookup {
    keys: Vec<Row>,
    low: Bound<Datum>,
    high: Bound<Datum>,
}
