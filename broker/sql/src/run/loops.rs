//! The nested loops of a SELECT. Each fills its slots of one row, and runs the next.

use std::{collections::HashMap, ops::Bound, rc::Rc};

use super::{Executor, Frame, Held, MORE, Outer, Row, each};
use crate::{
    Datum, Flow, Result, Scan, Seek, Sink,
    error::bad_value,
    plan::{Access, Candidates, Comparison, Edge, Input, Scalar, Select, Step, Wanted},
};

/// Takes the whole row of a SELECT.
pub type Emit<'a> = dyn FnMut(&[Datum]) -> Result<Flow> + 'a;

/// The rows of an item, by the values that they join on.
pub struct Hashed {
    rows: HashMap<Row, Vec<Row>>,
    _held: Held,
}

fn bound(edge: &Option<(Datum, bool)>) -> Bound<&Datum> {
    match edge {
        Some((value, true)) => Bound::Included(value),
        Some((value, false)) => Bound::Excluded(value),
        None => Bound::Unbounded,
    }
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
        let mut go_on = |row: &mut Row| match self
            .holds(step.outer.as_deref().unwrap_or_default(), &Frame { row, outer })?
        {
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

    /// The values that an access looks for. `None` if one is NULL, which nothing equals.
    fn lookup(&self, step: &Step, frame: &Frame<'_>) -> Result<Option<Lookup>> {
        let mut lookup = Lookup { keys: vec![Vec::new()], low: None, high: None };
        match &step.access {
            Access::All => {}
            Access::Hash { probe, .. } => lookup.keys = vec![self.scalars(probe, frame)?],
            Access::Seek { equal, low, high, .. } => {
                for candidates in equal {
                    let values = match candidates {
                        Candidates::One(value) => vec![self.scalar(value, frame)?],
                        Candidates::List(list) => list.clone(),
                        Candidates::Query(query) => {
                            let answer =
                                self.answer(query, Wanted::Any(Comparison::Equal), frame)?;
                            answer.whole.iter().map(|row| row[0].clone()).collect()
                        }
                    };
                    let extended = |key: &Row| {
                        Vec::from_iter(
                            values.iter().map(|v| [&key[..], std::slice::from_ref(v)].concat()),
                        )
                    };
                    lookup.keys = lookup.keys.iter().flat_map(extended).collect();
                }
                let edge = |edge: &Edge| {
                    self.scalar(&edge.value, frame).map(|value| (value, edge.inclusive))
                };
                (lookup.low, lookup.high) =
                    (low.as_ref().map(edge).transpose()?, high.as_ref().map(edge).transpose()?);
            }
        }
        lookup.keys.retain(|key| !key.iter().any(Datum::is_null));
        let is_open = lookup.low.iter().chain(&lookup.high).any(|(value, _)| value.is_null());
        Ok(Some(lookup).filter(|_| !is_open))
    }

    fn find(
        &self,
        step: &Step,
        lookup: Option<Lookup>,
        frame: &Frame<'_>,
        sink: &mut Sink<'_>,
    ) -> Result<Flow> {
        let Some(Lookup { keys, low, high }) = lookup else { return MORE };
        each(keys, |equal| match &step.access {
            Access::All => self.input(&step.input, None, frame, sink),
            &Access::Seek { key, .. } => {
                self.host.tick()?;
                let seek = Seek { key, equal: &equal, low: bound(&low), high: bound(&high) };
                self.input(&step.input, Some(seek), frame, sink)
            }
            Access::Hash { build, .. } => each(
                self.hashed(step, build, frame)?.rows.get(&equal).into_iter().flatten().cloned(),
                &mut *sink,
            ),
        })
    }

    fn hashed(&self, step: &Step, build: &[Scalar], frame: &Frame<'_>) -> Result<Rc<Hashed>> {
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
        let hashed = Rc::new(Hashed { rows, _held: held });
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
            Input::Relation { relation, arguments, locate } => {
                let arguments = &self.scalars(arguments, frame)?;
                crate::value::keys::scan(
                    self.host,
                    &Scan { relation, arguments, seek, locate: *locate },
                    sink,
                )
            }
            Input::Query(plan, up) => self.query(plan, frame.out(*up), sink),
            Input::Series(arguments) => {
                let [Datum::Int(start), Datum::Int(end), Datum::Int(step)] =
                    self.scalars(arguments, frame)?[..]
                else {
                    return MORE;
                };
                if step == 0 {
                    return Err(
                        bad_value("22023", "the step of a series is 0; give another").into()
                    );
                }
                let values = std::iter::successors(Some(start), |value| value.checked_add(step));
                let is_inside = |value: &i64| if step > 0 { *value <= end } else { *value >= end };
                each(values.take_while(is_inside), |value| sink(vec![value.into()]))
            }
        }
    }
}

/// Leading values of a key, in ascending order, and the bounds of its next column.
struct Lookup {
    keys: Vec<Row>,
    low: Option<(Datum, bool)>,
    high: Option<(Datum, bool)>,
}
