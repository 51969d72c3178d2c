//! Calls of functions: those that are forms of CASE, the built-in ones, the host's and aggregates.

use std::sync::Arc;

use sillage_proto::{
    Error, Reason, excerpt,
    v1::{ColumnType, TypeKind as T},
};
use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Value,
};

use super::{
    Binder,
    types::{apply, constant, is_dated, is_integer, is_number, wider},
};
use crate::{
    Datum, Result,
    error::{instead, misuse, refuse_any, unsupported},
    functions::{Builtin, Shape},
    plan::{Action, Aggregate, Comparison, Expression, Fold, Identity, Scalar, Slot},
    syntax::Name,
    value::{Casting, arithmetic::Operator},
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

fn misfit(name: &str, values: &[Expression]) -> sillage_capture::Fault {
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
                let results = vec![constant(Datum::Null, T::Unspecified), self.scalar(value)?];
                return self.choice(vec![test], results);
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
                if !part.value.starts_with('@') =>
            {
                [vec![constant(&*part.value, T::Text)], self.scalars(rest)?].concat()
            }
            _ => self.scalars(arguments)?,
        };
        self.builtin(name, values)
    }

    pub(super) fn builtin(
        &mut self,
        name: &str,
        mut values: Vec<Expression>,
    ) -> Result<Expression> {
        let builtin = Builtin::find(name).ok_or_else(|| misfit(name, &values))?;
        if !(builtin.count.0..=builtin.count.1).contains(&values.len()) {
            return Err(misfit(name, &values));
        }
        if builtin.result == Shape::Common {
            values = self.unify(values, "42804", name)?.0;
        }
        let shape = |n: usize| builtin.parameters[n.min(builtin.parameters.len() - 1)];
        // Text of no type follows the other arguments of its shape.
        let kind_of = |wanted: Shape| {
            let kinds = values.iter().enumerate().filter(|(n, _)| shape(*n) == wanted);
            let known = kinds.map(|(_, value)| value.kind()).find(|kind| *kind != T::Unspecified);
            match wanted {
                Shape::Is(kind) => kind,
                Shape::Number => known.unwrap_or(T::Decimal),
                Shape::Dated => known.unwrap_or(T::Timestamp),
                Shape::Sequence | Shape::Common => known.unwrap_or(T::Text),
                Shape::Printed | Shape::Part => T::Text,
            }
        };
        let result = kind_of(builtin.result);
        let mut targets = Vec::new();
        for (n, given) in values.iter().map(Expression::kind).enumerate() {
            let to = match shape(n) {
                Shape::Printed | Shape::Part => Some(T::Text),
                Shape::Common => Some(given),
                shape if given == T::Unspecified => Some(kind_of(shape)),
                Shape::Is(to) => Some(to).filter(|&to| wider(given, to) == Some(to)),
                Shape::Number => Some(given).filter(|&kind| is_number(kind)),
                Shape::Dated => Some(given).filter(|&kind| is_dated(kind)),
                Shape::Sequence => Some(given).filter(|kind| matches!(kind, T::Text | T::Bytes)),
            };
            targets.push(to.ok_or_else(|| misfit(name, &values))?);
        }
        let mut values = self.converted(values, &targets)?;
        if builtin.parameters.first() == Some(&Shape::Part) {
            values[0] = self.builtin("lower", vec![values[0].clone()])?;
        }
        Ok(apply(Action::Builtin(Identity(name.into(), Arc::new(builtin)), result), values, result))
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
        let (values, reads) = self.watching(|this| this.scalars(arguments))?;
        if !reads.is_empty() && reads.iter().all(|(level, _)| level + 1 < self.scopes.len()) {
            return Err(instead("an aggregate of an outer query's columns", "move it there").into());
        }
        let filter = filter.map(|filter| self.test(filter)).transpose()?;
        let kinds: Vec<_> = values.iter().map(Expression::kind).collect();
        let (fold, targets, result) = match (name, &kinds[..]) {
            ("count" | "count_big", &[kind]) => (Fold::Count, vec![kind], T::Int64),
            ("sum", [T::Int16 | T::Int32]) => (Fold::Sum(T::Int64), vec![T::Int64], T::Int64),
            ("sum" | "avg", &[kind]) if is_number(kind) => {
                let to = if kind == T::Float64 { kind } else { T::Decimal };
                (if name == "sum" { Fold::Sum(to) } else { Fold::Average(to) }, vec![to], to)
            }
            ("min", &[kind]) | ("bool_and" | "every", &[kind @ T::Bool]) => {
                (Fold::Min, vec![kind], kind)
            }
            ("max", &[kind]) | ("bool_or", &[kind @ T::Bool]) => (Fold::Max, vec![kind], kind),
            ("string_agg", [_, _]) => (Fold::Join, vec![T::Text; 2], T::Text),
            _ => return Err(misfit(name, &values)),
        };
        let operands = self.converted(values, &targets)?.into_iter().map(|v| v.scalar).collect();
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
            of: result.into(),
        })
    }
}
