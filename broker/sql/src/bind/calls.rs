//! Binds function calls. A name is tried as an aggregate, as a special form such as COALESCE, as a
//! built-in function of [`crate::functions`], and last as a function of the host.

use sillage_proto::{Error, Reason, excerpt, v1::TypeKind as T};
use sqlparser::ast::{
    CeilFloorKind, DateTimeField, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, TrimWhereField, Value,
};

use super::{
    Binder,
    aggregates::{AGGREGATES, aggregate},
    coerce::{builtin, host_arguments, unify},
    literals::variable,
    operators::{arithmetic, choice, null_if},
    types::{apply, constant},
};
use crate::{
    Result,
    error::{instead, misuse, refuse_any, unsupported},
    functions::{Builtin, Shape},
    plan::{Action, Comparison, Expression, Named, Scalar},
    syntax::Name,
    value::arithmetic::Operator,
};

/// The arguments of a call. Refuses named arguments and `*`.
pub fn plain_arguments(arguments: &[FunctionArg]) -> Result<Vec<&Expr>> {
    let plain = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) => Ok(expr),
        other => Err(unsupported(format!("the argument {other}")).into()),
    };
    arguments.iter().map(plain).collect()
}

impl Binder<'_> {
    pub(super) fn call(&mut self, function: &Function) -> Result<Expression> {
        let Function {
            name,
            uses_odbc_syntax: _,
            parameters,
            args,
            within_group,
            filter,
            null_treatment,
            over,
        } = function;
        let (list, distinct) = match args {
            FunctionArguments::None => (&[][..], false),
            FunctionArguments::List(list) => {
                if let Some(clause) = list.clauses.first() {
                    return Err(unsupported(format!("{clause} inside a call")).into());
                }
                (&list.args[..], list.duplicate_treatment == Some(DuplicateTreatment::Distinct))
            }
            FunctionArguments::Subquery(_) => {
                let what = "a bare subquery as an argument";
                return Err(instead(what, "put it in parentheses").into());
            }
        };
        let name = Name::of(name)?;
        let is_builtin =
            name.schema.as_deref().is_none_or(|s| s.eq_ignore_ascii_case("pg_catalog"));
        let word = if is_builtin { name.name.to_lowercase() } else { String::new() };
        let is_aggregate = AGGREGATES.contains(&word.as_str());
        let needs_aggregate = distinct || filter.is_some();
        refuse_any(&[
            (over.is_some(), "a window function (OVER)"),
            (!within_group.is_empty(), "WITHIN GROUP"),
            (null_treatment.is_some(), "IGNORE NULLS"),
            (*parameters != FunctionArguments::None, "a second list of arguments"),
            (needs_aggregate && !is_aggregate, "DISTINCT or FILTER with no aggregate"),
        ])?;
        let one = Expr::value(Value::Boolean(true));
        let arguments = match list {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if word.starts_with("count") => {
                vec![&one]
            }
            _ => plain_arguments(list)?,
        };
        match is_builtin {
            true if is_aggregate => self.aggregate(&word, &arguments, distinct, filter.as_deref()),
            true if !word.contains(' ') => self.named(&word, &arguments),
            _ => self.hosted(&name, &arguments),
        }
    }

    /// Binds the functions that have their own syntax, such as `EXTRACT(year FROM x)`, and refuses
    /// every other form of expression.
    pub(super) fn keyword_call(&mut self, expr: &Expr) -> Result<Expression> {
        const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match expr {
            Expr::Extract { field, expr, .. } => {
                let part = field.to_string().trim_matches('\'').into();
                self.named("extract", &[&Expr::value(Value::SingleQuotedString(part)), expr])
            }
            Expr::Ceil { expr, field } if *field == WHOLE => self.named("ceil", &[expr]),
            Expr::Floor { expr, field } if *field == WHOLE => self.named("floor", &[expr]),
            Expr::Position { expr, r#in } => self.named("strpos", &[r#in, expr]),
            Expr::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                if let (Some(Expr::Value(from)), false) = (substring_from.as_deref(), shorthand)
                    && matches!(from.value, Value::SingleQuotedString(_))
                {
                    return Err(instead("substring by a pattern", "give it a number").into());
                }
                let first = Expr::value(Value::Number("1".into(), false));
                let mut arguments = vec![&**expr, substring_from.as_deref().unwrap_or(&first)];
                arguments.extend(substring_for.as_deref());
                self.named("substring", &arguments)
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                let set = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.named(name, &Vec::from_iter([&**expr].into_iter().chain(set)))
            }
            Expr::Interval(_) => Err(instead("an INTERVAL by itself", "add it to a date").into()),
            Expr::AtTimeZone { .. } => Err(unsupported("AT TIME ZONE").into()),
            Expr::SimilarTo { .. } => Err(instead("SIMILAR TO", "use LIKE").into()),
            other => Err(unsupported(format!("the expression {other}")).into()),
        }
    }

    pub(super) fn scalars(&mut self, arguments: &[&Expr]) -> Result<Vec<Expression>> {
        arguments.iter().map(|argument| self.scalar(argument)).collect()
    }

    /// Binds a call of the scalar function `name`, which is in lower case and has no schema.
    pub(super) fn named(&mut self, name: &str, arguments: &[&Expr]) -> Result<Expression> {
        match (name, arguments) {
            ("coalesce", [_, ..]) | ("isnull" | "ifnull", [_, _]) => {
                let values = self.scalars(arguments)?;
                let (values, of) = unify(&mut self.cx, values, "42804", "COALESCE")?;
                return Ok(apply(Action::Coalesce, values, of));
            }
            ("nullif", [value, other]) => {
                let test = self.comparison(value, Comparison::Equal, other)?;
                let (value, other) = (self.scalar(value)?, self.scalar(other)?.of);
                return null_if(&mut self.cx, test, value, other);
            }
            ("iif", [test, results @ ..]) if results.len() == 2 => {
                let (test, results) = (self.truth(test)?, self.scalars(results)?);
                return choice(&mut self.cx, vec![test], results);
            }
            ("mod", [a, b]) => {
                let (a, b) = (self.scalar(a)?, self.scalar(b)?);
                return arithmetic(&mut self.cx, a, Operator::Remainder, b);
            }
            ("update", [Expr::Identifier(column)]) => {
                return variable(&mut self.cx, &format!("UPDATE({})", column.value));
            }
            _ => {}
        }
        let Some(function) = Builtin::find(name) else {
            let name = Name { database: None, schema: None, name: name.into() };
            return self.hosted(&name, arguments);
        };
        let values = match (function.parameters.first(), arguments) {
            (Some(Shape::Part), [Expr::Identifier(part), rest @ ..])
                if !(part.value.starts_with('@')
                    || name.starts_with("date_") && self.scopes.has_column(&part.value)) =>
            {
                [vec![constant(&*part.value, T::Text)], self.scalars(rest)?].concat()
            }
            _ => self.scalars(arguments)?,
        };
        builtin(&mut self.cx, name, values)
    }

    /// Binds a call of one of the host's functions.
    fn hosted(&mut self, name: &Name, arguments: &[&Expr]) -> Result<Expression> {
        let text = name.to_string();
        let function = self.cx.host.function(name, self.cx.definer)?.ok_or_else(|| {
            let message =
                format!("there is no function {} here; see the SQL reference", excerpt(&text));
            Error::new(Reason::UnknownObject, message).with("sqlstate", "42883")
        })?;
        let is_short = function.last_optional && arguments.len() + 1 == function.parameters.len();
        let kinds = &function.parameters[..function.parameters.len() - usize::from(is_short)];
        let values = self.scalars(arguments)?;
        let values = host_arguments(&mut self.cx, &text, values, kinds)?;
        let action = Action::Host(Named { name: text, value: function.handle });
        Ok(apply(action, values, function.result))
    }

    /// Adds an aggregate to the current query, unless it has an equal one, and returns a reference
    /// to the slot of its result.
    fn aggregate(
        &mut self,
        name: &str,
        arguments: &[&Expr],
        distinct: bool,
        filter: Option<&Expr>,
    ) -> Result<Expression> {
        let misplaced = || {
            let message = format!("{name} cannot stand here; use it in SELECT, HAVING or ORDER BY");
            misuse("42803", message)
        };
        let mut aggregates = self.scopes.current().aggregates.take().ok_or_else(misplaced)?;
        let (values, reads) = self.with_reads(|this| this.scalars(arguments))?;
        if !reads.is_empty() && reads.iter().all(|(level, _)| level + 1 < self.scopes.stack.len()) {
            return Err(instead("an aggregate of an outer query's columns", "move it there").into());
        }
        let filter = filter.map(|filter| self.test(filter)).transpose()?;
        let (aggregate, of) = aggregate(&mut self.cx, name, values, distinct, filter)?;
        self.cx.spend(aggregates.len())?;
        let place = aggregates.iter().position(|other| *other == aggregate).unwrap_or_else(|| {
            aggregates.push(aggregate);
            aggregates.len() - 1
        });
        let scope = self.scopes.current();
        scope.aggregates = Some(aggregates);
        Ok(Expression { scalar: Scalar::column(scope.width + place), of })
    }
}
