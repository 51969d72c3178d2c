//! Evaluates expressions, with SQL's three-valued logic: a comparison with NULL is NULL, and a
//! condition holds only if it is true.

use std::{collections::BTreeSet, rc::Rc};

use super::{Executor, Frame, MORE, Reservation, Row};
use crate::{
    Datum, Flow, Result,
    error::bad_value,
    functions::Call,
    plan::{Action, Comparison, Scalar, Subquery, Wanted},
    value::{arithmetic, cast},
};

/// The distinct rows of a subquery, as far as its use needs them.
pub struct SubqueryResult {
    /// The rows that have no NULL.
    pub whole: BTreeSet<Row>,
    with_nulls: BTreeSet<Row>,
    /// For an array, the value of each row in place of those two.
    items: Row,
    count: usize,
    _held: Reservation,
}

impl SubqueryResult {
    /// Evaluates `values <how> ANY (subquery)`. NULL if no row matches, but one with a NULL might.
    fn any(&self, how: Comparison, values: &Row) -> Datum {
        let has_null = values.iter().any(Datum::is_null);
        let holds = |row: &Row| how.holds(values.cmp(row));
        let is_met = match how {
            Comparison::Equal => self.whole.contains(values),
            _ => !has_null && self.whole.first().into_iter().chain(self.whole.last()).any(holds),
        };
        let may_match =
            |row: &Row| row.iter().zip(values).all(|(a, b)| a.is_null() || b.is_null() || a == b);
        let mut unknown = self.with_nulls.iter().chain(self.whole.iter().take_while(|_| has_null));
        if !is_met && unknown.any(may_match) { Datum::Null } else { is_met.into() }
    }
}

impl Executor<'_> {
    pub(super) fn scalar(&self, scalar: &Scalar, frame: &Frame<'_>) -> Result<Datum> {
        match scalar {
            Scalar::Constant(value) => Ok(value.clone()),
            Scalar::Parameter(_) => Ok(Datum::Null),
            Scalar::Column(slot) => {
                Ok(frame.out(slot.up).and_then(|f| f.row.get(slot.at)).cloned().into())
            }
            Scalar::Apply(action, operands) => self.apply(action, operands, frame),
        }
    }

    /// Evaluates a list. The earlier values count towards the memory limit while the next is
    /// evaluated.
    pub(super) fn scalars(&self, scalars: &[Scalar], frame: &Frame<'_>) -> Result<Row> {
        let (mut row, mut held) = (Vec::with_capacity(scalars.len()), self.hold());
        for scalar in scalars {
            let value = self.scalar(scalar, frame)?;
            held.add_bytes(value.size())?;
            row.push(value);
        }
        Ok(row)
    }

    fn pair(&self, operands: &[Scalar], frame: &Frame<'_>) -> Result<(Datum, Datum)> {
        let (first, mut held) = (self.scalar(&operands[0], frame)?, self.hold());
        held.add_bytes(first.size())?;
        let second = self.scalar(&operands[1], frame)?;
        self.charge(&first).and(self.charge(&second)).map(|()| (first, second))
    }

    /// Ticks the host in proportion to the work that a large value takes.
    fn charge(&self, value: &Datum) -> Result<()> {
        let steps = match value {
            Datum::Decimal(_) => (value.size() / 64).pow(2),
            _ => value.size() >> 8,
        };
        (0..steps).try_for_each(|_| self.host.tick())
    }

    pub(super) fn holds(&self, conditions: &[Scalar], frame: &Frame<'_>) -> Result<bool> {
        for condition in conditions {
            if !self.scalar(condition, frame)?.is_true() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[recursive::recursive]
    fn apply(&self, action: &Action, operands: &[Scalar], frame: &Frame<'_>) -> Result<Datum> {
        self.host.tick()?;
        let operand = |n: usize| self.scalar(&operands[n], frame);
        Ok(match action {
            Action::Cast(to, how) => {
                let value = operand(0)?;
                self.charge(&value)?;
                cast(value, *to, *how)?
            }
            Action::Compare(how) => match self.pair(operands, frame)? {
                (Datum::Null, _) | (_, Datum::Null) => Datum::Null,
                (a, b) => how.holds(a.cmp(&b)).into(),
            },
            Action::Same => self.pair(operands, frame).map(|(a, b)| a == b)?.into(),
            Action::Arithmetic(operator, kind) => {
                let (a, b) = self.pair(operands, frame)?;
                arithmetic::apply(*operator, &a, &b, *kind)?
            }
            Action::Not => match operand(0)? {
                Datum::Bool(value) => (!value).into(),
                _ => Datum::Null,
            },
            Action::And | Action::Or => {
                let decisive = *action == Action::Or;
                let mut result = Datum::Bool(!decisive);
                for n in 0..operands.len() {
                    match operand(n)? {
                        Datum::Bool(value) if value == decisive => return Ok(value.into()),
                        Datum::Bool(_) => {}
                        _ => result = Datum::Null,
                    }
                }
                result
            }
            Action::Case => {
                for n in (0..operands.len() - 1).step_by(2) {
                    if operand(n)?.is_true() {
                        return operand(n + 1);
                    }
                }
                operand(operands.len() - 1)?
            }
            Action::Coalesce => {
                let mut values = (0..operands.len()).map(operand);
                values.find(|value| !matches!(value, Ok(Datum::Null))).transpose()?.into()
            }
            Action::Among(list) => match operand(0)? {
                Datum::Null => Datum::Null,
                value if list.binary_search(&value).is_ok() => true.into(),
                _ if list.last().is_some_and(Datum::is_null) => Datum::Null,
                _ => false.into(),
            },
            Action::AnyItem(how) => match self.pair(operands, frame)? {
                (value, Datum::Array(array)) => {
                    let holds = |item: &Datum| {
                        (!value.is_null() && !item.is_null()).then(|| how.holds(value.cmp(item)))
                    };
                    let mut each = array.items.iter().map(holds);
                    let is_met = each.clone().any(|holds| holds == Some(true));
                    (is_met || each.all(|holds| holds.is_some())).then_some(is_met).into()
                }
                _ => Datum::Null,
            },
            Action::Array(of) => Datum::array(*of, self.scalars(operands, frame)?),
            Action::Builtin(builtin, kind) => {
                let values = &self.scalars(operands, frame)?;
                if !builtin.value.takes_nulls && values.iter().any(Datum::is_null) {
                    return Ok(Datum::Null);
                }
                let result = (builtin.value.body)(Call { values, kind: *kind, host: self.host })?;
                values.iter().chain([&result]).try_for_each(|value| self.charge(value))?;
                result
            }
            Action::Host(function) => {
                self.host.call(&function.value, &self.scalars(operands, frame)?)?
            }
            Action::Subquery(subquery, wanted) => {
                let result = self.subquery(&subquery.value, *wanted, frame)?;
                match wanted {
                    Wanted::Exists => (result.count > 0).into(),
                    Wanted::Array(of) => Datum::array(*of, result.items.clone()),
                    Wanted::Any(how) => result.any(*how, &self.scalars(operands, frame)?),
                    Wanted::Value if result.count > 1 => {
                        let message =
                            "a subquery gives many rows for one value; narrow it, or use IN";
                        return Err(bad_value("21000", message).into());
                    }
                    Wanted::Value => result.whole.first().map(|row| row[0].clone()).into(),
                }
            }
        })
    }

    /// Runs a subquery. The result of an uncorrelated one is cached.
    pub(super) fn subquery(
        &self,
        subquery: &Subquery,
        wanted: Wanted,
        frame: &Frame<'_>,
    ) -> Result<Rc<SubqueryResult>> {
        if let Some(known) = self.subqueries.borrow().get(&(subquery as _)) {
            return Ok(known.clone());
        }
        let enough = match wanted {
            Wanted::Exists => 1,
            Wanted::Value => 2,
            Wanted::Any(_) | Wanted::Array(_) => usize::MAX,
        };
        let (mut whole, mut with_nulls, mut count, mut held) =
            (BTreeSet::new(), BTreeSet::new(), 0, self.hold());
        let mut items = Row::new();
        let _ = self.query(&subquery.plan, Some(frame), &mut |row| {
            let rows = if row.iter().any(Datum::is_null) { &mut with_nulls } else { &mut whole };
            if matches!(wanted, Wanted::Array(_)) {
                held.add(&row)?;
                items.extend(row);
            } else if !rows.contains(&row) {
                held.add(&row)?;
                rows.insert(row);
            }
            count += 1;
            if count == enough { Ok(Flow::Break(())) } else { MORE }
        })?;
        let result = Rc::new(SubqueryResult { whole, with_nulls, items, count, _held: held });
        if subquery.reads.is_empty() {
            self.subqueries.borrow_mut().insert(subquery, result.clone());
        }
        Ok(result)
    }
}
