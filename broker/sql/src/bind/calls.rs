//! Binds function calls. A name is tried as a window function, as an aggregate, as a set-returning function, as a special form such as COALESCE, as a
//! built-in function of [`crate::functions`], and last as a function of the host.

use sillage_proto::{
    name::matches,
    v1::{ColumnType, TypeKind as T},
};
use sqlparser::ast::{
    CeilFloorKind, DateTimeField, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentClause, FunctionArguments, TrimWhereField, Value,
};

use super::{
    Binder,
    aggregates::{AGGREGATES, Arguments, aggregate},
    arrays::{set_call, set_function},
    coerce::{builtin, host_call, unify},
    columns::sort,
    json,
    literals::variable,
    operators::{arithmetic, choice, null_if},
    scope::Allows,
    types::{apply, constant},
    window::{WINDOW_FUNCTIONS, window},
};
use crate::{
    Result,
    error::{instead, misuse, refuse_any, unsupported},
    functions::{Builtin, Shape},
    plan::{Action, Aggregate, Comparison, Computed, Expression},
    syntax::Name,
    value::{arithmetic::Operator, comparable::check_order},
};

/// The arguments of a call. Refuses named arguments and `*`.
pub fn plain_arguments(arguments: &[FunctionArg]) -> Result<Vec<&Expr>> {
    let plain = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) => Ok(expr),
        other => Err(unsupported(format!("the argument {other}")).into()),
    };
    arguments.iter().map(plain).collect()
}

/// The name of a function in lower case, unless its schema is one that has no built-in functions.
pub fn builtin_name(name: &Name) -> Option<String> {
    let is_system =
        |schema: &str| ["pg_catalog", "information_schema"].iter().any(|own| matches(own, schema));
    name.schema.as_deref().is_none_or(is_system).then(|| name.name.to_lowercase())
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
        let name = Name::of(name)?;
        let word = builtin_name(&name).unwrap_or_default();
        let (list, distinct, order) = match args {
            FunctionArguments::None => (&[][..], false, &[][..]),
            FunctionArguments::List(list) => {
                let order = match &list.clauses[..] {
                    [] => &[][..],
                    [FunctionArgumentClause::OrderBy(order)] => order,
                    [.., clause] => {
                        return Err(unsupported(format!("{clause} inside a call")).into());
                    }
                };
                (
                    &list.args[..],
                    list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
                    order,
                )
            }
            FunctionArguments::Subquery(query) if word == "array" => {
                return self.array_of_query(query);
            }
            FunctionArguments::Subquery(_) => {
                let what = "a bare subquery as an argument";
                return Err(instead(what, "put it in parentheses").into());
            }
        };
        let is_aggregate = AGGREGATES.contains(&word.as_str());
        let needs_aggregate = distinct || filter.is_some() || !order.is_empty();
        refuse_any(&[
            (!within_group.is_empty(), "WITHIN GROUP"),
            (null_treatment.is_some(), "IGNORE NULLS"),
            (*parameters != FunctionArguments::None, "a second list of arguments"),
            (needs_aggregate && !is_aggregate, "DISTINCT, ORDER BY or FILTER with no aggregate"),
        ])?;
        let one = Expr::value(Value::Boolean(true));
        let values = match list {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if word.starts_with("count") => {
                vec![&one]
            }
            _ => plain_arguments(list)?,
        };
        let arguments = Arguments { values, distinct, order, filter: filter.as_deref() };
        let (computed, of) = match (over, set_function(&word)) {
            (Some(over), _) => return window(self, &word, &arguments, over),
            _ if is_aggregate => {
                let (aggregate, of) = self.computing(&word, Allows::Aggregates, |this| {
                    this.own_aggregate(&word, &arguments)
                })?;
                (Computed::Aggregate(aggregate), of)
            }
            (_, Some(function)) => {
                let values =
                    self.computing(&word, Allows::Sets, |this| this.scalars(&arguments.values))?;
                let (call, of) = set_call(&mut self.cx, (&word, function), values)?;
                (Computed::Set(call), of)
            }
            _ if WINDOW_FUNCTIONS.contains(&&*word) => {
                return Err(misuse(
                    "42809",
                    format!("{word} is a window function; add OVER (...)"),
                )
                .into());
            }
            _ if word.is_empty() || word.contains(' ') => {
                return self.hosted(&name, &arguments.values);
            }
            _ => return self.named(&word, &arguments.values),
        };
        self.scopes.current().compute(&mut self.cx, computed, of)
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
            ("to_json", [value]) => {
                let value = self.scalar(value)?;
                return json::encode(&mut self.cx, value);
            }
            ("json_build_object", _) => {
                let values = self.scalars(arguments)?;
                return json::object(&mut self.cx, values);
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
            return self.hosted(&Name::bare(name), arguments);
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
        let values = self.scalars(arguments)?;
        host_call(&mut self.cx, name, values)
    }

    /// Runs `bind` for the operands of the function `name`, if the current clause allows its `kind`. They can
    /// only hold the kinds that are worked out before it.
    pub(super) fn computing<T>(
        &mut self,
        name: &str,
        kind: Allows,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (inner, sqlstate, clauses) = match kind {
            Allows::Sets => (Allows::Windows, "0A000", "SELECT or FROM"),
            Allows::Windows => (Allows::Aggregates, "42P20", "SELECT or ORDER BY"),
            _ => (Allows::Nothing, "42803", "SELECT, HAVING or ORDER BY"),
        };
        let allowed = std::mem::replace(&mut self.scopes.current().allows, inner);
        if allowed < kind {
            return Err(
                misuse(sqlstate, format!("{name} cannot stand here; use it in {clauses}")).into()
            );
        }
        let bound = bind(self);
        self.scopes.current().allows = allowed;
        bound
    }

    fn own_aggregate(
        &mut self,
        name: &str,
        arguments: &Arguments<'_>,
    ) -> Result<(Aggregate, ColumnType)> {
        let (bound, reads) = self.with_reads(|this| this.folded(name, arguments))?;
        if !reads.is_empty() && reads.iter().all(|(level, _)| level + 1 < self.scopes.stack.len()) {
            return Err(instead("an aggregate of an outer query's columns", "move it there").into());
        }
        Ok(bound)
    }

    /// Binds an aggregate, and gives the type of its result.
    pub(super) fn folded(
        &mut self,
        name: &str,
        arguments: &Arguments<'_>,
    ) -> Result<(Aggregate, ColumnType)> {
        let values = self.scalars(&arguments.values)?;
        let first = values.first().map(|value| value.scalar.clone());
        let filter = arguments.filter.map(|filter| self.test(filter)).transpose()?;
        let (mut bound, of) = aggregate(&mut self.cx, name, values, arguments.distinct, filter)?;
        let mark = self.cx.zone.mark();
        for term in arguments.order {
            let key = self.scalar(&term.expr)?;
            check_order(key.of)?;
            if arguments.distinct && Some(&key.scalar) != first.as_ref() {
                let message =
                    "with DISTINCT, an aggregate's ORDER BY can name only its value; name that";
                return Err(misuse("42P10", message).into());
            }
            bound.order.push(sort(term, bound.operands.len())?);
            bound.operands.push(key.scalar);
        }
        self.cx.zone.forget(mark);
        Ok((bound, of))
    }
}
