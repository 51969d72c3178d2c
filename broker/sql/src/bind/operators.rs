//! Operators, and the subqueries that stand in expressions.

use std::sync::Arc;

use sillage_proto::v1::{ColumnType, TypeKind as T};
use sqlparser::ast::{BinaryOperator as B, Expr, InTarget, Query};

use super::{
    Binder,
    scalar::not,
    types::{apply, constant, is_integer, is_number, mismatch, wider},
};
use crate::{
    Result,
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

impl Binder<'_> {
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
            (B::Plus | B::Minus, date, Expr::Interval(interval))
            | (B::Plus, Expr::Interval(interval), date) => {
                let (date, mut span) = (self.scalar(date)?, self.scalar(&interval.value)?);
                if let (Some(unit), None) = (&interval.leading_field, &interval.last_field) {
                    span =
                        self.builtin("text ||", vec![span, constant(format!(" {unit}"), T::Text)])?;
                }
                let to = if date.kind() == T::Date { T::Timestamp.into() } else { date.of };
                let date = self.convert(date, to, Casting::Explicit)?;
                return self.builtin(&format!("interval {operator}"), vec![date, span]);
            }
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
        match wider(kinds.0, kinds.1) {
            Some(T::Text | T::Bytes | T::Unspecified) if operator == Add => {
                self.concatenation(vec![a, b])
            }
            Some(kind)
                if is_integer(kind) || (is_number(kind) && !matches!(operator, And | Or)) =>
            {
                let pair = [a, b].map(|value| self.convert(value, kind.into(), Casting::Explicit));
                let pair = pair.into_iter().collect::<Result<_>>()?;
                Ok(apply(Action::Arithmetic(operator, kind), pair, kind))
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
        let (pair, _) = self.unify(vec![a, b], "42883", "a comparison")?;
        Ok(apply(Action::Compare(how), pair, T::Bool))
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
            let (a, b) = (this.scalar(&left[n])?, this.scalar(&right[n])?);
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
        if parts(expr).len() == 1 {
            let values = [expr].into_iter().chain(list).map(|value| self.scalar(value));
            let values = values.collect::<Result<_>>()?;
            let mut values = self.unify(values, "42883", "IN")?.0;
            let constants = values.drain(1..).map(|value| match value.scalar {
                Scalar::Constant(datum) => Some(datum),
                _ => None,
            });
            if let Some(mut constants) = constants.collect::<Option<Vec<_>>>() {
                constants.sort_unstable();
                constants.dedup();
                return Ok(apply(Action::Among(constants), values, T::Bool));
            }
        }
        let tests = list.iter().map(|value| self.comparison(expr, Comparison::Equal, value));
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
            parts(left).iter().map(|part| self.scalar(part)).collect::<Result<Vec<_>>>()?;
        if values.len() > 1 && how != Comparison::Equal {
            return Err(instead("comparing a row with ANY or ALL", "use IN, or EXISTS").into());
        }
        let (subquery, _) = self.subquery(query, Some(&mut values))?;
        Ok(apply(Action::Subquery(subquery, Wanted::Any(how)), values, T::Bool))
    }

    /// Binds a subquery. If it meets `values`, its columns and those get the same types.
    pub(super) fn subquery(
        &mut self,
        query: &Query,
        values: Option<&mut [Expression]>,
    ) -> Result<(Identity<Subquery>, Vec<ColumnType>)> {
        let (mut plan, reads) = self.watching(|this| this.query(query))?;
        let mut types = Vec::new();
        if let Some(values) = values {
            if values.len() != plan.columns.len() {
                let (given, wanted) = (plan.columns.len(), values.len());
                let message = format!("a subquery gives {given} columns here; make it {wanted}");
                return Err(syntax(message).into());
            }
            for (value, column) in values.iter_mut().zip(&plan.columns) {
                let (a, b) = (value.kind(), column.column_type().kind());
                let to = wider(a, b).ok_or_else(|| mismatch("42883", "a comparison", a, b))?;
                *value = self.convert(value.clone(), to.into(), Casting::Explicit)?;
                types.push(to.into());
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
