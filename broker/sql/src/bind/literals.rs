//! The leaves of an expression that are not columns: literals, variables and parameters.

use sillage_proto::{excerpt, v1::TypeKind as T};
use sqlparser::ast::{Expr, UnaryOperator, Value};

use super::{context::Context, types::constant};
use crate::{
    Datum, Result,
    error::{misuse, unsupported},
    plan::{Expression, Scalar},
    value::{Casting, cast},
};

/// The most parameters that PostgreSQL's protocol can bind.
const MAX_PARAMETERS: usize = 65_535;

/// The numeric literal inside any minus signs and parentheses, and whether the signs negate it. The
/// sign must be part of the literal, so that -2147483648 is an `int`.
pub fn number(mut expr: &Expr) -> Option<(&Value, bool)> {
    let mut is_negative = false;
    for _ in 0..8 {
        match expr {
            Expr::Nested(inner) => expr = inner,
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
                (expr, is_negative) = (inner, !is_negative);
            }
            Expr::Value(given) if matches!(given.value, Value::Number(..)) => {
                return Some((&given.value, is_negative));
            }
            _ => break,
        }
    }
    None
}

/// Binds a literal. `sign` is put before the digits of a number.
pub fn literal(cx: &mut Context, value: &Value, sign: &str) -> Result<Expression> {
    let read = |text: String, kind: T| {
        Ok(constant(cast(text.into(), kind.into(), Casting::Explicit)?, kind))
    };
    match value {
        Value::Null => Ok(constant(Datum::Null, T::Unspecified)),
        Value::Boolean(value) => Ok(constant(*value, T::Bool)),
        Value::Number(digits, _) => match format!("{sign}{digits}").parse::<i64>() {
            Ok(value) if i32::try_from(value).is_ok() => Ok(constant(value, T::Int32)),
            Ok(value) => Ok(constant(value, T::Int64)),
            Err(_) => read(format!("{sign}{digits}"), T::Decimal),
        },
        Value::HexStringLiteral(digits) => {
            read(format!("0x{}{digits}", "0".repeat(digits.len() % 2)), T::Bytes)
        }
        Value::SingleQuotedString(text) => {
            cx.spend(text.len() / 64)?;
            Ok(constant(&**text, T::Unspecified))
        }
        Value::Placeholder(name) => variable(cx, name),
        other => Err(unsupported(format!("the literal {other}")).into()),
    }
}

/// Binds a variable or a parameter as its value, or as a placeholder while describing.
pub fn variable(cx: &mut Context, name: &str) -> Result<Expression> {
    let number = name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok());
    if let (Some(kinds), Some(number @ 1..=MAX_PARAMETERS)) = (&mut cx.parameters, number) {
        kinds.resize(kinds.len().max(number), T::Unspecified);
        let of = kinds[number - 1].into();
        return Ok(Expression { scalar: Scalar::Parameter(number - 1), of });
    }
    // A view sees no variables, so that it means the same to every reader.
    let found = cx.host.variable(name).filter(|_| cx.definer.is_none());
    let (value, of) = found.ok_or_else(|| {
        let advice = if number.is_some() { "send one" } else { "DECLARE it" };
        misuse("42P02", format!("{} has no value here; {advice}", excerpt(name)))
    })?;
    Ok(Expression { scalar: Scalar::Constant(value), of })
}
