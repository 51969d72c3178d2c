//! Binds expressions, by recursive descent of the syntax tree. This module binds the operands, and
//! leaves the typing of each node to `operators`, `casts` and `coerce`.
//!
//! Some forms are rewritten as simpler ones: BETWEEN and row comparisons become comparisons of
//! single values. An interval is not a value in Sillage, so it is recognized by its syntax, and
//! only where it is added to or subtracted from a date or a time.

use std::sync::Arc;

use sillage_proto::{
    types::{Foreign, Variant},
    v1::{ColumnType, TypeKind as T},
};
use sillage_storage::fault::Fault;
use sqlparser::ast::{
    AccessExpr, BinaryOperator as B, CaseWhen, CastKind, DataType, Expr, Ident, InTarget, Interval,
    Query, Subscript, UnaryOperator, Value,
};

use super::{
    Binder, arrays,
    casts::{self, Spelling},
    coerce::{align, builtin, convert, convert_all},
    columns::retype,
    json,
    literals::{literal, number, variable},
    operators::{among, arithmetic, choice, compare, concatenation, shift},
    types::{
        apply, check_column, check_comparable, common, constant, is_integer, mismatch, not,
        operator_type, resolve_type,
    },
};
use crate::{
    Result,
    error::{instead, misuse, syntax, unsupported},
    plan::{Action, Comparison, Expression, Named, Scalar, Slot, Subquery, Wanted},
    value::{Casting, arithmetic::Operator},
};

impl Binder<'_> {
    /// Binds an expression. Subexpressions come back through here, for the depth and zone checks.
    pub(super) fn scalar(&mut self, expr: &Expr) -> Result<Expression> {
        self.deeper(1, |this| {
            let mark = this.cx.zone.mark();
            let value = this.form(expr)?;
            this.cx.zone.check_expression(expr, &value, mark).map(|()| value)
        })
    }

    /// Binds a condition, and drops its type.
    pub(super) fn test(&mut self, expr: &Expr) -> Result<Scalar> {
        Ok(self.truth(expr)?.scalar)
    }

    /// Binds an expression that must be boolean.
    pub(super) fn truth(&mut self, expr: &Expr) -> Result<Expression> {
        let value = self.scalar(expr)?;
        if !matches!(value.kind(), T::Bool | T::Unspecified) {
            let message = format!("a condition is {}, not true or false; compare it", value.of);
            return Err(misuse("42804", message).into());
        }
        convert(&mut self.cx, value, T::Bool.into(), Casting::Explicit)
    }

    /// Dispatches on the syntactic form of an expression.
    fn form(&mut self, expr: &Expr) -> Result<Expression> {
        let is = |this: &mut Self, value: &Expr, wanted: Option<bool>, negated| {
            let mut value = if wanted.is_some() { this.truth(value)? } else { this.scalar(value)? };
            if value.of.variant == Variant::Foreign(Foreign::Other) {
                value = builtin(&mut this.cx, "no row", vec![value])?;
            }
            Ok(not(apply(Action::Same, vec![value, constant(wanted, T::Bool)], T::Bool), negated))
        };
        match expr {
            Expr::Value(value) => literal(&mut self.cx, &value.value, ""),
            Expr::Identifier(name) => self.identifier(name),
            Expr::CompoundIdentifier(parts) => Ok(self.scopes.column(&self.cx, parts)?.0),
            Expr::Nested(inner) => self.scalar(inner),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::UnaryOp { op, expr: inner } => match (op, number(expr)) {
                (_, Some((digits, is_negative))) => {
                    literal(&mut self.cx, digits, if is_negative { "-" } else { "" })
                }
                (UnaryOperator::Not, _) => Ok(not(self.truth(inner)?, true)),
                (UnaryOperator::Minus | UnaryOperator::Plus, _) => {
                    self.named(&format!("unary {op}"), &[inner])
                }
                _ => Err(unsupported(format!("the operator {op}")).into()),
            },
            Expr::IsNull(value) | Expr::IsUnknown(value) => is(self, value, None, false),
            Expr::IsNotNull(value) | Expr::IsNotUnknown(value) => is(self, value, None, true),
            Expr::IsTrue(value) => is(self, value, Some(true), false),
            Expr::IsNotTrue(value) => is(self, value, Some(true), true),
            Expr::IsFalse(value) => is(self, value, Some(false), false),
            Expr::IsNotFalse(value) => is(self, value, Some(false), true),
            Expr::IsDistinctFrom(a, b) | Expr::IsNotDistinctFrom(a, b) => {
                let pair = [self.operand(a)?, self.operand(b)?];
                let same =
                    apply(Action::Same, align(&mut self.cx, pair, Comparison::Equal)?, T::Bool);
                Ok(not(same, matches!(expr, Expr::IsDistinctFrom(..))))
            }
            Expr::Between { expr, negated, low, high } => {
                let low = self.comparison(expr, Comparison::GreaterOrEqual, low)?;
                let high = self.comparison(expr, Comparison::LessOrEqual, high)?;
                Ok(not(apply(Action::And, vec![low, high], T::Bool), *negated))
            }
            Expr::In { expr, target, negated, global: false } => {
                Ok(not(self.membership(expr, target)?, *negated))
            }
            Expr::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, compare_op, right, false)
            }
            Expr::AllOp { left, compare_op, right } => {
                self.quantified(left, compare_op, right, true)
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let name =
                    if matches!(expr, Expr::Like { .. }) { "text like" } else { "text ilike" };
                let backslash = Expr::value(Value::SingleQuotedString("\\".into()));
                let escape = escape_char.as_deref().unwrap_or(&backslash);
                Ok(not(self.named(name, &[text, pattern, escape])?, *negated))
            }
            Expr::Exists { subquery, negated } => {
                let (subquery, _) = self.subquery(subquery, None)?;
                let exists = Action::Subquery(subquery, Wanted::Exists);
                Ok(not(apply(exists, Vec::new(), T::Bool), *negated))
            }
            Expr::Subquery(query) => {
                let (subquery, types) = self.subquery(query, None)?;
                let [of] = types[..] else { return Err(wrong_width(types.len(), 1)) };
                Ok(apply(Action::Subquery(subquery, Wanted::Value), Vec::new(), of))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Cast { kind, expr, data_type, format: None } => {
                let spelling = match kind {
                    CastKind::DoubleColon => Spelling::Postgres,
                    CastKind::Cast => Spelling::Shared,
                    _ => Spelling::Transact { is_try: true },
                };
                self.cast(expr, data_type, spelling)
            }
            Expr::Convert { is_try, expr, data_type: Some(to), charset: None, styles, .. } => {
                if !styles.is_empty() {
                    casts::check_style(self.scalar(expr)?.kind(), to, styles)?;
                }
                self.cast(expr, to, Spelling::Transact { is_try: *is_try })
            }
            Expr::TypedString(typed) => {
                self.cast(&Expr::Value(typed.value.clone()), &typed.data_type, Spelling::Postgres)
            }
            Expr::Collate { expr, collation } => casts::collate(self.scalar(expr)?, collation),
            Expr::Array(array) if array.named => {
                let items = self.scalars(&Vec::from_iter(&array.elem))?;
                arrays::construct(&mut self.cx, items)
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Expr::Function(function) => self.call(function),
            other => self.keyword_call(other),
        }
    }

    /// Binds a single word: a variable, a column, or a function that is called with no parentheses.
    fn identifier(&mut self, name: &Ident) -> Result<Expression> {
        let is_bare = name.quote_style.is_none();
        if is_bare && name.value.starts_with('@') {
            return variable(&mut self.cx, &name.value);
        }
        let word = name.value.to_lowercase();
        let is_call = [
            "current_user",
            "session_user",
            "system_user",
            "user",
            "current_schema",
            "current_catalog",
        ];
        if is_bare && is_call.contains(&word.as_str()) && !self.scopes.has_column(&word) {
            return self.named(&word, &[]);
        }
        Ok(self.scopes.column(&self.cx, std::slice::from_ref(name))?.0)
    }

    /// Binds subscripts and fields. The names before the first subscript can be those of a column.
    fn access(&mut self, root: &Expr, mut chain: &[AccessExpr]) -> Result<Expression> {
        let mut value = match root {
            Expr::Identifier(first) => {
                let mut parts = vec![first.clone()];
                while let [AccessExpr::Dot(Expr::Identifier(next)), rest @ ..] = chain {
                    parts.push(next.clone());
                    chain = rest;
                }
                self.scalar(&Expr::CompoundIdentifier(parts))?
            }
            other => self.scalar(other)?,
        };
        for access in chain {
            value = match access {
                AccessExpr::Dot(Expr::Identifier(field)) => {
                    arrays::field(&mut self.cx, value, &field.value)?
                }
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let index = self.scalar(index)?;
                    arrays::subscript(&mut self.cx, value, index)?
                }
                other => return Err(unsupported(format!("{other} after a value")).into()),
            };
        }
        Ok(value)
    }

    /// Binds `ARRAY(query)`.
    pub(super) fn array_of_query(&mut self, query: &Query) -> Result<Expression> {
        let (subquery, types) = self.subquery(query, None)?;
        let [of] = types[..] else { return Err(wrong_width(types.len(), 1)) };
        let (element, of) = arrays::array_of(of)?;
        Ok(apply(Action::Subquery(subquery, Wanted::Array(element)), Vec::new(), of))
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        arms: &[CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Result<Expression> {
        let (mut tests, mut results) = (Vec::new(), Vec::new());
        for CaseWhen { condition, result } in arms {
            tests.push(match operand {
                Some(operand) => self.binary(operand, &B::Eq, condition)?,
                None => self.truth(condition)?,
            });
            results.push(self.scalar(result)?);
        }
        results.push(self.scalar(otherwise.unwrap_or(&Expr::value(Value::Null)))?);
        choice(&mut self.cx, tests, results)
    }

    fn cast(&mut self, expr: &Expr, to: &DataType, spelling: Spelling) -> Result<Expression> {
        let value = self.scalar(expr)?;
        casts::cast(&mut self.cx, value, to, spelling)
    }

    /// Binds one side of a comparison. A text parameter is typed `varchar`, so that against a
    /// `char(n)` it is compared as one.
    fn operand(&mut self, expr: &Expr) -> Result<Expression> {
        let mut value = self.scalar(expr)?;
        if matches!(expr, Expr::Value(given) if matches!(given.value, Value::Placeholder(_)))
            && value.of == T::Text.into()
        {
            value.of.variant = Variant::Varchar;
        }
        Ok(value)
    }

    fn binary(&mut self, left: &Expr, operator: &B, right: &Expr) -> Result<Expression> {
        if let Some(comparison) = comparison_of(operator) {
            return self.comparison(left, comparison, right);
        }
        let operation = match (operator, left, right) {
            (B::And | B::Or, ..) => {
                let action = if *operator == B::And { Action::And } else { Action::Or };
                return Ok(apply(action, vec![self.truth(left)?, self.truth(right)?], T::Bool));
            }
            (B::StringConcat, ..) => {
                let pair = vec![self.scalar(left)?, self.scalar(right)?];
                return concatenation(&mut self.cx, pair);
            }
            (B::Arrow | B::LongArrow, ..) => {
                let (document, key) = (self.scalar(left)?, self.scalar(right)?);
                return json::member(&mut self.cx, document, key, *operator == B::LongArrow);
            }
            (B::PGRegexMatch | B::PGRegexIMatch | B::PGRegexNotMatch | B::PGRegexNotIMatch, ..) => {
                let sign = operator.to_string();
                let is_match =
                    self.named(&format!("text {}", sign.trim_start_matches('!')), &[left, right])?;
                return Ok(not(is_match, sign.starts_with('!')));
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
        arithmetic(&mut self.cx, left, operation, right)
    }

    /// Binds `date` plus or minus the interval `by`.
    fn shifted(&mut self, date: &Expr, sign: i32, by: &Expr) -> Result<Expression> {
        let (date, sign) = (self.scalar(date)?, constant(sign, T::Int64));
        let (text, factor) = self.interval(by, sign)?;
        shift(&mut self.cx, date, text, factor)
    }

    /// Binds an interval: a literal or a cast of text, times any integers. Returns the text, and
    /// the product of `factor` and those integers.
    fn interval(&mut self, expr: &Expr, factor: Expression) -> Result<(Expression, Expression)> {
        self.deeper(1, |this| match expr {
            Expr::Nested(inner) => this.interval(inner, factor),
            Expr::UnaryOp { expr, .. } => {
                let factor = builtin(&mut this.cx, "unary -", vec![factor])?;
                this.interval(expr, factor)
            }
            Expr::BinaryOp { left, right, .. } => {
                let (inner, times) = if is_interval(right) { (right, left) } else { (left, right) };
                let times = this.scalar(times)?;
                if !is_integer(times.kind()) {
                    let what = "an interval times anything but an integer";
                    return Err(instead(what, "cast the factor to int").into());
                }
                let factor = arithmetic(&mut this.cx, factor, Operator::Multiply, times)?;
                this.interval(inner, factor)
            }
            Expr::Cast { expr, data_type, .. }
                if *data_type == (DataType::Interval { fields: None, precision: None }) =>
            {
                Ok((this.scalar(expr)?, factor))
            }
            Expr::Interval(Interval {
                value,
                leading_field,
                leading_precision: None,
                last_field: None,
                fractional_seconds_precision: None,
            }) => {
                let value = this.scalar(value)?;
                let Some(unit) = leading_field else { return Ok((value, factor)) };
                let count = convert(&mut this.cx, value, T::Int64.into(), Casting::Explicit)?;
                let factor = arithmetic(&mut this.cx, factor, Operator::Multiply, count)?;
                Ok((constant(format!("1 {unit}"), T::Text), factor))
            }
            _ => Err(instead("an interval with fields", "write it as '1 day 2 hours'").into()),
        })
    }

    /// Binds a comparison of two values or two rows. Rows compare by their first values that
    /// differ.
    pub(super) fn comparison(
        &mut self,
        left: &Expr,
        how: Comparison,
        right: &Expr,
    ) -> Result<Expression> {
        let (left, right) = (parts(left), parts(right));
        if left.len() != right.len() {
            let message = "the rows that are compared differ in length; make them alike";
            return Err(syntax(message).into());
        }
        let pair = |this: &mut Self, n: usize, how| {
            let sides = [this.operand(&left[n])?, this.operand(&right[n])?];
            compare(&mut this.cx, sides, how)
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

    /// Binds `IN`.
    fn membership(&mut self, expr: &Expr, target: &InTarget) -> Result<Expression> {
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
        let reads_row = |item: &mut Expression| item.scalar.reads(|slot| slot.up == 0);
        let mut items = Vec::from_iter(values.extract_if(1.., reads_row));
        let (own, fixed) = (values[0].clone(), values.len() - 1);
        if fixed > 1
            && let Ok(to) = resolve_type(&values, common, "42883", "IN")
        {
            items.extend(convert_all(&mut self.cx, values.split_off(1), to)?);
        } else {
            items.extend(values.split_off(1));
        }
        let is_like_first = |item: &Expression| {
            matches!(item.scalar, Scalar::Constant(_)) && item.of == items[0].of
        };
        if !items.is_empty() && items.iter().all(is_like_first) {
            items.insert(0, own);
            return among(&mut self.cx, items);
        }
        let tests = items.into_iter().map(|item| {
            let own = self.operand(expr)?;
            compare(&mut self.cx, [own, item], Comparison::Equal)
        });
        Ok(apply(Action::Or, tests.collect::<Result<_>>()?, T::Bool))
    }

    /// Binds a comparison with ANY or ALL of a subquery or an array. ALL is rewritten as NOT ANY of the
    /// opposite.
    fn quantified(
        &mut self,
        left: &Expr,
        operator: &B,
        right: &Expr,
        all: bool,
    ) -> Result<Expression> {
        let how = comparison_of(operator)
            .ok_or_else(|| unsupported(format!("{operator} with ANY or ALL")))?;
        let how = if all { how.negated() } else { how };
        let any = match right {
            Expr::Subquery(query) => self.any(left, how, query)?,
            array => {
                let (value, array) = (self.operand(left)?, self.scalar(array)?);
                arrays::any_item(&mut self.cx, value, how, array)?
            }
        };
        Ok(not(any, all))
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

    /// Binds a subquery, and returns the types of its columns too. If it is compared with `values`,
    /// each column and its value are coerced to one type.
    fn subquery(
        &mut self,
        query: &Query,
        values: Option<(&mut [Expression], Comparison)>,
    ) -> Result<(Named<Arc<Subquery>>, Vec<ColumnType>)> {
        let (mut plan, reads) = self.with_reads(|this| this.query(query))?;
        let mut types = Vec::from_iter(plan.columns.iter().map(|column| column.column_type()));
        if let Some((values, how)) = values {
            if values.len() != types.len() {
                return Err(wrong_width(types.len(), values.len()));
            }
            for (value, of) in values.iter_mut().zip(&mut types) {
                let unlike = || mismatch("42883", "a comparison", value.kind(), of.kind());
                let to = operator_type(value.of, *of).ok_or_else(unlike)?;
                check_comparable(to, how)?;
                check_column(*of, to)?;
                (*value, *of) = (convert_all(&mut self.cx, vec![value.clone()], to)?.remove(0), to);
            }
            plan = retype(&mut self.cx, plan, &types, Casting::Explicit)?;
        }
        let innermost = self.scopes.stack.len() - 1;
        let reads =
            reads.into_iter().map(|(level, at)| Slot { up: innermost - level, at }).collect();
        let name = format!("subquery {}", self.cx.parts);
        Ok((Named { name, value: Arc::new(Subquery { plan, reads }) }, types))
    }
}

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

fn wrong_width(given: usize, wanted: usize) -> Fault {
    syntax(format!("a subquery gives {given} columns here; make it {wanted}")).into()
}

/// Whether `expr` has the syntax that `Binder::interval` reads.
#[recursive::recursive]
fn is_interval(expr: &Expr) -> bool {
    match expr {
        Expr::Interval(_) | Expr::Cast { data_type: DataType::Interval { .. }, .. } => true,
        Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
            is_interval(inner)
        }
        Expr::BinaryOp { left, op: B::Multiply, right } => is_interval(right) || is_interval(left),
        _ => false,
    }
}
