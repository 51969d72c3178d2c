//! The typing of operators. Each function takes operands that are already bound, picks the
//! operation for their types, and coerces them to it.

use sillage_proto::{
    types::{Variant, array::Element},
    v1::{ColumnType, TypeKind as T},
};

use super::{
    coerce::{align, builtin, convert, convert_all, typed_builtin, unify},
    context::Context,
    types::{
        apply, check_comparable, constant, is_dated, is_integer, is_number, mismatch,
        operator_type, resolve_type, wider,
    },
};
use crate::{
    Datum, Result,
    error::instead,
    plan::{Action, Comparison, Expression, Scalar},
    value::{Casting, arithmetic::Operator},
};

/// `||`, or T-SQL's `+`, of text or of bytes.
pub fn concatenation(cx: &mut Context, pair: Vec<Expression>) -> Result<Expression> {
    if pair.iter().any(|side| side.of.variant == Variant::Jsonb) {
        return Err(instead("|| of jsonb", "cast it to text to join its text").into());
    }
    match [pair[0].of.variant, pair[1].of.variant] {
        [Variant::Array(a), Variant::Array(b)]
            if a == b && !matches!(a, Element::Vector | Element::Pair) =>
        {
            let of = ColumnType {
                collation: pair[0].of.collation.max(pair[1].of.collation),
                ..a.array()
            };
            return typed_builtin("array ||", pair, of);
        }
        [Variant::Array(_), _] | [_, Variant::Array(_)] => {
            return Err(
                instead("|| of an array and another type", "make both arrays of one type").into()
            );
        }
        _ => {}
    }
    let is_bytes = wider(pair[0].kind(), pair[1].kind()) == Some(T::Bytes);
    builtin(cx, if is_bytes { "bytes ||" } else { "text ||" }, pair)
}

/// An arithmetic or bitwise operator. Arithmetic on dates becomes calls of built-in functions.
pub fn arithmetic(
    cx: &mut Context,
    a: Expression,
    operator: Operator,
    b: Expression,
) -> Result<Expression> {
    use Operator::*;
    let (day, kinds) = (constant("day", T::Text), (a.kind(), b.kind()));
    let counts_days = |kind| is_integer(kind) || kind == T::Unspecified;
    match (kinds, operator) {
        ((T::Date, T::Date | T::Unspecified), Subtract) => {
            return builtin(cx, "datediff", vec![day, b, a]);
        }
        ((T::Timestamp | T::TimestampTz | T::Time, T::Unspecified), Add) => {
            return shift(cx, a, b, constant(1, T::Int64));
        }
        ((T::Timestamp | T::TimestampTz, T::Unspecified), Subtract) => {
            let what = "subtracting a value of no type from a timestamp";
            return Err(instead(what, "cast it to interval, or use DATEDIFF").into());
        }
        ((T::Date | T::Timestamp, days), Add | Subtract) if counts_days(days) => {
            let days = arithmetic(cx, constant(0, T::Int64), operator, b)?;
            return builtin(cx, "dateadd", vec![day, days, a]);
        }
        ((days, T::Date), Add) if is_integer(days) => return arithmetic(cx, b, Add, a),
        ((T::Timestamp | T::TimestampTz, T::Timestamp | T::TimestampTz), Subtract) => {
            return Err(instead("subtracting timestamps", "use DATEDIFF").into());
        }
        // T-SQL tests a bit mask with `bytes & integer`.
        ((T::Bytes, _), And) => {
            let a = convert(cx, a, T::Int64.into(), Casting::Explicit)?;
            return arithmetic(cx, a, And, b);
        }
        ((T::Int16 | T::Int32 | T::Int64, T::Bytes), And) => return arithmetic(cx, b, And, a),
        _ => {}
    }
    let name = format!("{operator:?}").to_lowercase();
    if [a.of.variant, b.of.variant].contains(&Variant::Money) && !matches!(operator, Add | Subtract)
    {
        return Err(instead("scaling a source's money", "cast it to numeric").into());
    }
    match operator_type(a.of, b.of).map(|to| (to.kind(), to)) {
        Some((T::Text | T::Bytes | T::Unspecified, _)) if operator == Add => {
            concatenation(cx, vec![a, b])
        }
        Some((kind, to))
            if is_integer(kind) || (is_number(kind) && !matches!(operator, And | Or)) =>
        {
            let pair = convert_all(cx, vec![a, b], to)?;
            Ok(apply(Action::Arithmetic(operator, kind), pair, to))
        }
        _ => Err(mismatch("42883", &format!("the operator to {name}"), kinds.0, kinds.1)),
    }
}

/// `date` plus `factor` times the interval that `text` spells.
pub fn shift(
    cx: &mut Context,
    date: Expression,
    text: Expression,
    factor: Expression,
) -> Result<Expression> {
    let to = match date.kind() {
        T::Date => ColumnType::from(T::Timestamp).with(Variant::Digits(6)),
        T::Unspecified => {
            let what = "an interval beside a value of no type";
            return Err(instead(what, "cast that, as in '2026-01-05'::timestamp").into());
        }
        _ => date.of,
    };
    let date = convert(cx, date, to, Casting::Explicit)?;
    builtin(cx, "interval +", vec![date, text, factor])
}

pub fn compare(cx: &mut Context, pair: [Expression; 2], how: Comparison) -> Result<Expression> {
    Ok(apply(Action::Compare(how), align(cx, pair, how)?, T::Bool))
}

/// `IN` with a list of constants of one type. The first of `items` is the value to look for.
pub fn among(cx: &mut Context, items: Vec<Expression>) -> Result<Expression> {
    let to = resolve_type(&items, operator_type, "42883", "IN")?;
    check_comparable(to, Comparison::Equal)?;
    let mut values = convert_all(cx, items, to)?;
    let constants = values.drain(1..).map(|item| match item.scalar {
        Scalar::Constant(datum) => datum,
        _ => Datum::Null,
    });
    let mut constants = Vec::from_iter(constants);
    constants.sort_unstable();
    constants.dedup();
    Ok(apply(Action::Among(constants), values, T::Bool))
}

/// CASE: the result of the first test that holds, or else the last of `results`.
pub fn choice(
    cx: &mut Context,
    tests: Vec<Expression>,
    mut results: Vec<Expression>,
) -> Result<Expression> {
    // PostgreSQL starts from ELSE when it resolves the type.
    results.rotate_right(1);
    let (mut results, of) = unify(cx, results, "42804", "CASE")?;
    results.rotate_left(1);
    let mut tests = tests.into_iter();
    let operands = results.into_iter().flat_map(|result| tests.next().into_iter().chain([result]));
    Ok(apply(Action::Case, operands.collect(), of))
}

/// NULLIF. `is_equal` compares `value` with the second argument, whose type is `other`.
pub fn null_if(
    cx: &mut Context,
    is_equal: Expression,
    value: Expression,
    other: ColumnType,
) -> Result<Expression> {
    // In PostgreSQL the result has the type that `=` takes its left side as. Many of its operators
    // take two different types, and so leave that side unconverted.
    let is_taken = match (value.kind(), other.kind()) {
        (T::Float64 | T::Bool, _) => true,
        (own, other) => is_dated(own) || (is_integer(own) && is_integer(other)),
    };
    let to = operator_type(value.of, other).filter(|_| !is_taken).unwrap_or(value.of);
    let value = convert(cx, value, to, Casting::Explicit)?;
    choice(cx, vec![is_equal], vec![constant(Datum::Null, T::Unspecified), value])
}
