//! Functions of numbers. A decimal result has the scale that PostgreSQL gives it.

use bigdecimal::{BigDecimal, RoundingMode, num_bigint::BigInt};
use sillage_proto::{Result, v1::TypeKind};

use super::{
    BIGINT, Builtin, Call, FLOAT,
    Shape::{Fractional, Number},
    builtin,
    power::{power, undefined},
};
use crate::{
    Datum,
    value::{Casting, arithmetic, cast},
};

pub fn find(name: &str) -> Option<Builtin> {
    Some(match name {
        "unary +" => builtin(&[Number], Number, |c| Ok(c.values[0].clone())),
        "unary -" => builtin(&[Number], Number, negate),
        "abs" => builtin(&[Number], Number, |c| match c.values[0].approximate() {
            value if value.is_sign_negative() => negate(c),
            _ => Ok(c.values[0].clone()),
        }),
        "sign" => builtin(&[Fractional], Fractional, |c| match c.values[0].approximate() {
            value if value.is_nan() && c.kind == TypeKind::Decimal => Ok(c.values[0].clone()),
            value => c.result((i32::from(value > 0.0) - i32::from(value < 0.0)).into()),
        }),
        "round" => builtin(&[Fractional, BIGINT], Fractional, |c| {
            round(c, RoundingMode::HalfUp, f64::round_ties_even)
        })
        .last_optional(),
        "trunc" => {
            builtin(&[Fractional, BIGINT], Fractional, |c| round(c, RoundingMode::Down, f64::trunc))
                .last_optional()
        }
        "ceil" | "ceiling" => {
            builtin(&[Fractional], Fractional, |c| round(c, RoundingMode::Ceiling, f64::ceil))
        }
        "floor" => {
            builtin(&[Fractional], Fractional, |c| round(c, RoundingMode::Floor, f64::floor))
        }
        "sqrt" => builtin(&[Fractional], Fractional, root),
        "power" | "pow" => builtin(&[Fractional, Fractional], Fractional, power),
        "random" | "rand" => {
            builtin(&[], FLOAT, |c| Ok(((c.host.random() >> 75) as f64 / 2f64.powi(53)).into()))
                .volatile()
        }
        _ => return None,
    })
}

fn negate(call: Call<'_>) -> Result<Datum> {
    Ok(match &call.values[0] {
        Datum::Int(value) => arithmetic::integer(value.checked_neg(), call.kind)?,
        Datum::Float(value) => Datum::Float(-value),
        Datum::Real(value) => Datum::Real(-value),
        Datum::Nonfinite(value) => Datum::Nonfinite(-value),
        Datum::Decimal(value) => Datum::Decimal((-&**value).into()),
        other => return Err(crate::value::unusable(other)),
    })
}

fn round(call: Call<'_>, mode: RoundingMode, whole: fn(f64) -> f64) -> Result<Datum> {
    if let [Datum::Float(value)] = call.values {
        return Ok(whole(*value).into());
    }
    let decimal = cast(call.values[0].clone(), TypeKind::Decimal.into(), Casting::Explicit)?;
    let Datum::Decimal(exact) = decimal else { return Ok(call.values[0].clone()) };
    let scale = call.int(1).unwrap_or(0).clamp(-1001, 1001);
    call.result(arithmetic::exact(exact.with_scale_round(scale, mode))?)
}

fn root(call: Call<'_>) -> Result<Datum> {
    match &call.values[0] {
        value if value.approximate() < 0.0 => Err(undefined()),
        Datum::Float(value) => Ok(value.sqrt().into()),
        Datum::Decimal(value) => {
            let (digits, own) = value.as_bigint_and_scale();
            let scale = (15 - 2 * arithmetic::lead(value).0).max(own).max(0);
            // One more digit, cut off, decides the rounding.
            let shifted = &*digits * BigInt::from(10).pow((2 * (scale + 1) - own) as u32);
            let root = BigDecimal::new(shifted.sqrt(), scale + 1);
            arithmetic::exact(arithmetic::round(&root, scale))
        }
        other => Ok(other.clone()),
    }
}
