//! Operators, and the subqueries that stand in expressions.

use std::sync::Arc;

use sillage_proto::{
    types::Variant,
    v1::{ColumnType, TypeKind as T},
};
use sqlparser::ast::{BinaryOperator as B, Expr, InTarget, Query, Value};

use super::{
    Binder,
    intervals::is_interval,
    keys::check_column,
    scalar::not,
    types::{
        applied, apply, check_comparable, common, constant, is_integer, is_number, meet, mismatch,
        wider,
    },
};
use crate::{
    Datum, Result,
    error::{instead, syntax, unsupported},
    plan::{Action, Comparison, Expression, Identity, Scalar, Slot, Subquery, Wanted},
    value::{Casting, arithmetic::Operator},
};

fn comparison_of(operator: &B) -> Option<Comparison> {
    Some(match operator {
        B::Eq => Comparison::Equal,
        B::NotEq => Comparison::NotEqual,
        B::Lt => Comparison::Less,
        B::LtEq => Comparison::LessOrEqual,
        B::Gt => Comparison::Greater,
        B::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

/// The values of a row such as `(a, b)`, or the one value.
fn parts(expr: &Expr) -> &[Expr] {
    if let Expr::Tuple(parts) = expr { parts } else { std::slice::from_ref(expr) }
}

pub fn wrong_width(given: usize, wanted: usize) -> sillage_storage::fault::Fault {
    syntax(format!("a subquery gives {given} columns here; make it {wanted}")).into()
}

impl Binder<'_> {
    /// Binds a side of a comparison. A parameter's text is a `varchar`, so that it meets a `char(n)`
    /// as one.
    pub(super) fn operand(&mut self, expr: &Expr) -> Result<Expression> {
        let mut value = self.scalar(expr)?;
        if matches!(expr, Expr::Value(given) if matches!(given.value, Value::Placeholder(_)))
            && value.of == T::Text.into()
        {
            value.of.variant = Variant::Varchar;
        }
        Ok(value)
    }

    pub(super) fn binary(&mut self, left: &Expr, operator: &B, right: &Expr) -> Result<Expression> {
        if let Some(comparison) = comparison_of(operator) {
            return self.comparison(left, comparison, right);
        }
        let arithmetic = match (operator, left, right) {
            (B::And | B::Or, ..) => {
                let action = if *operator == B::And { Action::And } else { Action::Or };
                return Ok(apply(action, vec![self.truth(left)?, self.truth(right)?], T::Bool));
            }
            (B::StringConcat, ..) => {
                let pair = vec![self.scalar(left)?, self.scalar(right)?];
                return self.concatenation(pair);
            }
            (B::Plus, ..) if is_interval(right) => return self.shifted(left, 1, right),
            (B::Minus, ..) if is_interval(right) => return self.shifted(left, -1, right),
            (B::Plus, ..) if is_interval(left) => return self.shifted(right, 1, left),
            (B::Plus, ..) => Operator::Add,
            (B::Minus, ..) => Operator::Subtract,
            (B::Multiply, ..) => Operator::Multiply,
            (B::Divide, ..) => Operator::Divide,
            (B::Modulo, ..) => Operator::Remainder,
            (B::BitwiseAnd, ..) => Operator::And,
            (B::BitwiseOr, ..) => Operator::Or,
            _ => return Err(unsupported(format!("the operator {operator}")).into()),
        };
        let (left, right) = (self.scalar(left)?, self.scalar(right)?);
        self.arithmetic(left, arithmetic, right)
    }

    fn concatenation(&mut self, pair: Vec<Expression>) -> Result<Expression> {
        if pair.iter().any(|side| side.of.variant == Variant::Jsonb) {
            return Err(instead("|| of jsonb", "cast it to text to join its text").into());
        }
        let is_bytes = wider(pair[0].kind(), pair[1].kind()) == Some(T::Bytes);
        self.builtin(if is_bytes { "bytes ||" } else { "text ||" }, pair)
    }

    pub(super) fn arithmetic(
        &mut self,
        a: Expression,
        operator: Operator,
        b: Expression,
    ) -> Result<Expression> {
        use Operator::*;
        let (day, kinds) = (constant("day", T::Text), (a.kind(), b.kind()));
        let counts_days = |kind| is_integer(kind) || kind == T::Unspecified;
        match (kinds, operator) {
            ((T::Date, T::Date | T::Unspecified), Subtract) => {
                return self.builtin("datediff", vec![day, b, a]);
            }
            ((T::Timestamp | T::TimestampTz | T::Time, T::Unspecified), Add) => {
                return self.shift(a, b, constant(1, T::Int64));
            }
            ((T::Timestamp | T::TimestampTz, T::Unspecified), Subtract) => {
                let what = "subtracting a value of no type from a timestamp";
                return Err(instead(what, "cast it to interval, or use DATEDIFF").into());
            }
            ((T::Date | T::Timestamp, days), Add | Subtract) if counts_days(days) => {
                let days = self.arithmetic(constant(0, T::Int64), operator, b)?;
                return self.builtin("dateadd", vec![day, days, a]);
            }
            ((days, T::Date), Add) if is_integer(days) => return self.arithmetic(b, Add, a),
            ((T::Timestamp | T::TimestampTz, T::Timestamp | T::TimestampTz), Subtract) => {
                return Err(instead("subtracting timestamps", "use DATEDIFF").into());
            }
            // T-SQL tests a mask so.
            ((T::Bytes, _), And) => {
                let a = self.convert(a, T::Int64.into(), Casting::Explicit)?;
                return self.arithmetic(a, And, b);
            }
            ((T::Int16 | T::Int32 | T::Int64, T::Bytes), And) => return self.arithmetic(b, And, a),
            _ => {}
        }
        let name = format!("{operator:?}").to_lowercase();
        if [a.of.variant, b.of.variant].contains(&Variant::Money)
            && !matches!(operator, Add | Subtract)
        {
            return Err(instead("scaling a source's money", "cast it to numeric").into());
        }
        match applied(a.of, b.of).map(|to| (to.kind(), to)) {
            Some((T::Text | T::Bytes | T::Unspecified, _)) if operator == Add => {
                self.concatenation(vec![a, b])
            }
            Some((kind, to))
                if is_integer(kind) || (is_number(kind) && !matches!(operator, And | Or)) =>
            {
                let pair = self.convert_all(vec![a, b], to)?;
                Ok(apply(Action::Arithmetic(operator, kind), pair, to))
            }
            _ => Err(mismatch("42883", &format!("the operator to {name}"), kinds.0, kinds.1)),
        }
    }

    pub(super) fn compare(
        &mut self,
        a: Expression,
        how: Comparison,
        b: Expression,
    ) -> Result<Expression> {
        Ok(apply(Action::Compare(how), self.align([a, b], how)?, T::Bool))
    }

    /// Rows compare by their first values that differ.
    pub(super) fn comparison(
        &mut self,
        left: &Expr,
        how: Comparison,
        right: &Expr,
    ) -> Result<Expression> {
        let (left, right) = (parts(left), parts(right));
        if left.len() != right.len() {
            return Err(
                syntax("the rows that are compared differ in length; make them alike").into()
            );
        }
        let pair = |this: &mut Self, n: usize, how| {
            let (a, b) = (this.operand(&left[n])?, this.operand(&right[n])?);
            this.compare(a, how, b)
        };
        let last = left.len() - 1;
        self.deeper(2 * last, |this| {
            let mut result = pair(this, last, how)?;
            for n in (0..last).rev() {
                let (up_to, past) = match how {
                    Comparison::Equal => (Some(how), None),
                    Comparison::NotEqual => (None, Some(how)),
                    Comparison::Less | Comparison::LessOrEqual => {
                        (Some(Comparison::LessOrEqual), Some(Comparison::Less))
                    }
                    _ => (Some(Comparison::GreaterOrEqual), Some(Comparison::Greater)),
                };
                for (how, action) in [(past, Action::Or), (up_to, Action::And)] {
                    if let Some(how) = how {
                        result = apply(action, vec![pair(this, n, how)?, result], T::Bool);
                    }
                }
            }
            Ok(result)
        })
    }

    pub(super) fn membership(&mut self, expr: &Expr, target: &InTarget) -> Result<Expression> {
        let list = match target {
            InTarget::List(list) => list,
            InTarget::Subquery(query) => return self.any(expr, Comparison::Equal, query),
            _ => return Err(unsupported("IN with anything but a list or a query").into()),
        };
        if parts(expr).len() > 1 {
            let tests = list.iter().map(|value| self.comparison(expr, Comparison::Equal, value));
            return Ok(apply(Action::Or, tests.collect::<Result<_>>()?, T::Bool));
        }
        let values = [expr].into_iter().chain(list).map(|value| self.operand(value));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        // As in PostgreSQL, the items that read no column take a common type, if they are several.
        let reads_row = |item: &mut Expression| {
            let mut reads = false;
            item.scalar.each_slot(&mut |slot| reads |= slot.up == 0);
            reads
        };
        let mut items = Vec::from_iter(values.extract_if(1.., reads_row));
        let (own, fixed) = (values[0].clone(), values.len() - 1);
        if fixed > 1
            && let Ok(to) = meet(&values, common, "42883", "IN")
        {
            items.extend(self.convert_all(values.split_off(1), to)?);
        } else {
            items.extend(values.split_off(1));
        }
        let is_like_first = |item: &Expression| {
            matches!(item.scalar, Scalar::Constant(_)) && item.of == items[0].of
        };
        if !items.is_empty() && items.iter().all(is_like_first) {
            items.insert(0, own);
            let to = meet(&items, applied, "42883", "IN")?;
            check_comparable(to, Comparison::Equal)?;
            let mut values = self.convert_all(items, to)?;
            let constants = values.drain(1..).map(|item| match item.scalar {
                Scalar::Constant(datum) => datum,
                _ => Datum::Null,
            });
            let mut constants = Vec::from_iter(constants);
            constants.sort_unstable();
            constants.dedup();
            return Ok(apply(Action::Among(constants), values, T::Bool));
        }
        let tests = items.into_iter().map(|item| {
            let own = self.operand(expr)?;
            self.compare(own, Comparison::Equal, item)
        });
        Ok(apply(Action::Or, tests.collect::<Result<_>>()?, T::Bool))
    }

    pub(super) fn quantified(
        &mut self,
        left: &Expr,
        operator: &B,
        right: &Expr,
        all: bool,
    ) -> Result<Expression> {
        let (Some(how), Expr::Subquery(query)) = (comparison_of(operator), right) else {
            return Err(instead("ANY or ALL with no subquery", "use IN and a list").into());
        };
        Ok(not(self.any(left, if all { how.negated() } else { how }, query)?, all))
    }

    fn any(&mut self, left: &Expr, how: Comparison, query: &Query) -> Result<Expression> {
        let mut values =
            parts(left).iter().map(|part| self.operand(part)).collect::<Result<Vec<_>>>()?;
        if values.len() > 1 && how != Comparison::Equal {
            return Err(instead("comparing a row with ANY or ALL", "use IN, or EXISTS").into());
        }
        let (subquery, _) = self.subquery(query, Some((&mut values, how)))?;
        Ok(apply(Action::Subquery(subquery, Wanted::Any(how)), values, T::Bool))
    }

    /// Binds a subquery. If it is compared with `values`, its columns and those get the same types.
    pub(super) fn subquery(
        &mut self,
        query: &Query,
        values: Option<(&mut [Expression], Comparison)>,
    ) -> Result<(Identity<Subquery>, Vec<ColumnType>)> {
        let (mut plan, reads) = self.watching(|this| this.query(query))?;
        let mut types = Vec::from_iter(plan.columns.iter().map(|column| column.column_type()));
        if let Some((values, how)) = values {
            if values.len() != types.len() {
                return Err(wrong_width(types.len(), values.len()));
            }
            for (value, of) in values.iter_mut().zip(&mut types) {
                let unlike = || mismatch("42883", "a comparison", value.kind(), of.kind());
                let to = applied(value.of, *of).ok_or_else(unlike)?;
                check_comparable(to, how)?;
                check_column(*of, to)?;
                (*value, *of) = (self.convert_all(vec![value.clone()], to)?.remove(0), to);
            }
            plan = self.retype(plan, &types, Casting::Explicit)?;
        }
        let innermost = self.scopes.len() - 1;
        let reads =
            reads.into_iter().map(|(level, at)| Slot { up: innermost - level, at }).collect();
        let name = format!("subquery {}", self.parts);
        Ok((Identity(name, Arc::new(Subquery { plan, reads })), types))
    }
}
