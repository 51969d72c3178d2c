//! Calls of functions: those that are forms of CASE, the built-in ones, the host's and aggregates.

use std::sync::Arc;

use sillage_proto::{
    Error, Reason, excerpt,
    types::Variant,
    v1::{ColumnType, TypeKind as T},
};
use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Value,
};

use super::{
    Binder,
    types::{applied, apply, constant, is_dated, is_integer, is_number, unsized_type, wider},
};
use crate::{
    Datum, Result,
    error::{instead, misuse, refuse_any, unsupported},
    functions::{Builtin, Shape},
    plan::{Action, Aggregate, Comparison, Expression, Fold, Identity, Scalar, Slot},
    syntax::Name,
    value::{Casting, arithmetic::Operator, comparable},
};

const AGGREGATES: &[&str] = &[
    "count",
    "count_big",
    "sum",
    "avg",
    "min",
    "max",
    "bool_and",
    "bool_or",
    "every",
    "string_agg",
];

pub fn plain_arguments(arguments: &[FunctionArg]) -> Result<Vec<&Expr>> {
    let plain = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) => Ok(expr),
        other => Err(unsupported(format!("the argument {other}")).into()),
    };
    arguments.iter().map(plain).collect()
}

pub fn misfit(name: &str, values: &[Expression]) -> sillage_storage::fault::Fault {
    let types: Vec<_> = values.iter().take(8).map(|value| value.of.to_string()).collect();
    let (name, types) = (name.rsplit(' ').next().unwrap_or(name), types.join(", "));
    let types = types.replace("unspecified", "text");
    let message = format!("{name} does not take ({types}); see the SQL reference, or CAST a value");
    misuse("42883", message).into()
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
                return Err(
                    instead("a bare subquery as an argument", "put it in parentheses").into()
                );
            }
        };
        let name = Name::of(name)?;
        let is_builtin =
            name.schema.as_deref().is_none_or(|s| s.eq_ignore_ascii_case("pg_catalog"));
        let word = if is_builtin { name.name.to_lowercase() } else { String::new() };
        let is_aggregate = AGGREGATES.contains(&word.as_str());
        refuse_any(&[
            (over.is_some(), "a window function (OVER)"),
            (!within_group.is_empty(), "WITHIN GROUP"),
            (null_treatment.is_some(), "IGNORE NULLS"),
            (*parameters != FunctionArguments::None, "a second list of arguments"),
            (
                !is_aggregate && (distinct || filter.is_some()),
                "DISTINCT or FILTER with no aggregate",
            ),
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

    fn scalars(&mut self, arguments: &[&Expr]) -> Result<Vec<Expression>> {
        arguments.iter().map(|argument| self.scalar(argument)).collect()
    }

    /// Calls the function of this name, which is in lower case and has no schema.
    pub(super) fn named(&mut self, name: &str, arguments: &[&Expr]) -> Result<Expression> {
        match (name, arguments) {
            ("coalesce", [_, ..]) | ("isnull" | "ifnull", [_, _]) => {
                let values = self.scalars(arguments)?;
                let (values, of) = self.unify(values, "42804", "COALESCE")?;
                return Ok(apply(Action::Coalesce, values, of));
            }
            ("nullif", [value, other]) => {
                let test = self.comparison(value, Comparison::Equal, other)?;
                let (value, other) = (self.scalar(value)?, self.scalar(other)?.of);
                // PostgreSQL gives the left side as its operator takes it. Many take two types.
                let is_taken = match (value.kind(), other.kind()) {
                    (T::Float64 | T::Bool, _) => true,
                    (own, other) => is_dated(own) || (is_integer(own) && is_integer(other)),
                };
                let to = applied(value.of, other).filter(|_| !is_taken).unwrap_or(value.of);
                let value = self.convert(value, to, Casting::Explicit)?;
                return self.choice(vec![test], vec![constant(Datum::Null, T::Unspecified), value]);
            }
            ("iif", [test, results @ ..]) if results.len() == 2 => {
                let (test, results) = (self.truth(test)?, self.scalars(results)?);
                return self.choice(vec![test], results);
            }
            ("mod", [a, b]) => {
                let (a, b) = (self.scalar(a)?, self.scalar(b)?);
                return self.arithmetic(a, Operator::Remainder, b);
            }
            ("update", [Expr::Identifier(column)]) => {
                return self.variable(&format!("UPDATE({})", column.value));
            }
            _ => {}
        }
        let Some(builtin) = Builtin::find(name) else {
            return self
                .hosted(&Name { database: None, schema: None, name: name.into() }, arguments);
        };
        let values = match (builtin.parameters.first(), arguments) {
            (Some(Shape::Part), [Expr::Identifier(part), rest @ ..])
                if !(part.value.starts_with('@')
                    || name.starts_with("date_") && self.has_column(&part.value)) =>
            {
                [vec![constant(&*part.value, T::Text)], self.scalars(rest)?].concat()
            }
            _ => self.scalars(arguments)?,
        };
        self.builtin(name, values)
    }

    fn converted(&mut self, values: Vec<Expression>, kinds: &[T]) -> Result<Vec<Expression>> {
        let pairs = values.into_iter().zip(kinds);
        pairs.map(|(value, &to)| self.convert(value, to.into(), Casting::Explicit)).collect()
    }

    /// Binds the arguments of something that takes these kinds.
    pub(super) fn arguments(
        &mut self,
        name: &str,
        given: &[&Expr],
        kinds: &[T],
    ) -> Result<Vec<Expression>> {
        let values = self.scalars(given)?;
        let fits = |(value, &to): (&Expression, &T)| {
            wider(value.kind(), to)
                .is_some_and(|kind| kind == to || (is_integer(kind) && is_integer(to)))
        };
        if values.len() != kinds.len() || !values.iter().zip(kinds).all(fits) {
            let wanted: Vec<_> =
                kinds.iter().map(|&kind| ColumnType::from(kind).to_string()).collect();
            let message = format!("{name} takes ({}); give it those", wanted.join(", "));
            return Err(misuse("42883", message).into());
        }
        self.converted(values, kinds)
    }

    fn hosted(&mut self, name: &Name, arguments: &[&Expr]) -> Result<Expression> {
        let text = name.to_string();
        let function = self.host.function(name, self.definer)?.ok_or_else(|| {
            let message =
                format!("there is no function {} here; see the SQL reference", excerpt(&text));
            Error::new(Reason::UnknownObject, message).with("sqlstate", "42883")
        })?;
        let is_short = function.last_optional && arguments.len() + 1 == function.parameters.len();
        let values = self.arguments(
            &text,
            arguments,
            &function.parameters[..function.parameters.len() - usize::from(is_short)],
        )?;
        Ok(apply(Action::Host(Identity(text, Arc::new(function.handle))), values, function.result))
    }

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
        let mut aggregates = self.scope().aggregates.take().ok_or_else(misplaced)?;
        let (mut values, reads) = self.watching(|this| this.scalars(arguments))?;
        if !reads.is_empty() && reads.iter().all(|(level, _)| level + 1 < self.scopes.len()) {
            return Err(instead("an aggregate of an outer query's columns", "move it there").into());
        }
        let filter = filter.map(|filter| self.test(filter)).transpose()?;
        let kinds: Vec<_> = values.iter().map(Expression::kind).collect();
        let own = values.first().map(|value| unsized_type(value.of)).unwrap_or_default();
        let text = ColumnType { collation: own.collation, ..T::Text.into() };
        let (fold, to, result): (_, ColumnType, ColumnType) = match (name, &kinds[..]) {
            ("count" | "count_big", [_]) => (Fold::Count, own, T::Int64.into()),
            ("sum", [T::Int16 | T::Int32]) => {
                (Fold::Sum(T::Int64), T::Int64.into(), T::Int64.into())
            }
            ("sum", &[kind @ (T::Decimal | T::Float64)]) => (Fold::Sum(kind), own, own),
            ("sum" | "avg", &[kind]) if is_number(kind) => {
                let to = if kind == T::Float64 { kind } else { T::Decimal };
                let fold = if name == "sum" { Fold::Sum(to) } else { Fold::Average(to) };
                (fold, to.into(), to.into())
            }
            ("min" | "max", [_]) | ("bool_and" | "every" | "bool_or", [T::Bool]) => {
                comparable::check_order(own)?;
                let is_text = own.variant == Variant::Varchar || own.kind() == T::Unspecified;
                let to = if is_text { text } else { own };
                (if matches!(name, "max" | "bool_or") { Fold::Max } else { Fold::Min }, to, to)
            }
            ("string_agg", &[kind, _]) if kind != T::Bytes => (Fold::Join, text, text),
            _ => return Err(misfit(name, &values)),
        };
        if distinct {
            comparable::check_equality(own)?;
        }
        if fold == Fold::Average(T::Float64) {
            // PostgreSQL's sum starts from 0, so that no average is -0.
            let value = values.remove(0);
            values.push(self.arithmetic(value, Operator::Add, constant(0.0, T::Float64))?);
        }
        let operands = values.into_iter().map(|value| self.convert(value, to, Casting::Explicit));
        let operands = operands.map(|value| Ok(value?.scalar)).collect::<Result<_>>()?;
        let aggregate = Aggregate { fold, operands, distinct, filter };
        self.spend(aggregates.len())?;
        let place = aggregates.iter().position(|other| *other == aggregate).unwrap_or_else(|| {
            aggregates.push(aggregate);
            aggregates.len() - 1
        });
        let scope = self.scope();
        scope.aggregates = Some(aggregates);
        Ok(Expression {
            scalar: Scalar::Column(Slot { up: 0, at: scope.width + place }),
            of: result,
        })
    }
}
