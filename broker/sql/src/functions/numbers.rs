//! Functions of numbers.

use bigdecimal::{BigDecimal, RoundingMode};
use sillage_proto::{Result, v1::TypeKind};

use super::{BIGINT, Builtin, Call, FLOAT, Shape::Number, builtin};
use crate::{
    Datum,
    error::bad_value,
    value::{
        Casting,
        arithmetic::{self, Operator},
        cast,
    },
};

pub fn find(name: &str) -> Option<Builtin> {
    Some(match name {
        "unary -" => builtin(&[Number], Number, negate),
        "abs" => builtin(&[Number], Number, |c| match sign(c)? {
            -1 => negate(c),
            _ => Ok(c.values[0].clone()),
        }),
        "sign" => builtin(&[Number], Number, |c| as_kind(sign(c)?.into(), c.kind)),
        "round" => {
            builtin(&[Number, BIGINT], Number, |c| round(c, RoundingMode::HalfUp)).last_optional()
        }
        "trunc" => {
            builtin(&[Number, BIGINT], Number, |c| round(c, RoundingMode::Down)).last_optional()
        }
        "ceil" | "ceiling" => builtin(&[Number], Number, |c| round(c, RoundingMode::Ceiling)),
        "floor" => builtin(&[Number], Number, |c| round(c, RoundingMode::Floor)),
        "sqrt" => builtin(&[FLOAT], FLOAT, |c| real(float(c, 0).sqrt())),
        "power" | "pow" => builtin(&[FLOAT, FLOAT], FLOAT, |c| real(float(c, 0).powf(float(c, 1)))),
        "random" | "rand" => {
            builtin(&[], FLOAT, |c| Ok(((c.host.random() >> 75) as f64 / 2f64.powi(53)).into()))
                .volatile()
        }
        _ => return None,
    })
}

fn as_kind(value: Datum, kind: TypeKind) -> Result<Datum> {
    cast(value, kind.into(), Casting::Explicit)
}

fn float(call: Call<'_>, n: usize) -> f64 {
    if let Datum::Float(value) = call.values[n] { value } else { f64::NAN }
}

fn real(value: f64) -> Result<Datum> {
    let undefined = || bad_value("2201F", "the result is no finite number; check the arguments");
    value.is_finite().then_some(value.into()).ok_or_else(undefined)
}

fn sign(call: Call<'_>) -> Result<i32> {
    Ok(call.values[0].cmp(&as_kind(0.into(), call.kind)?) as i32)
}

fn negate(call: Call<'_>) -> Result<Datum> {
    let minus_one = as_kind((-1).into(), call.kind)?;
    arithmetic::apply(Operator::Multiply, &call.values[0], &minus_one, call.kind)
}

fn round(call: Call<'_>, mode: RoundingMode) -> Result<Datum> {
    let exact = match (&call.values[0], mode) {
        (&Datum::Float(value), _) if !value.is_finite() => return Ok(value.into()),
        (&Datum::Float(value), RoundingMode::HalfUp) if call.values.len() == 1 => {
            return Ok(value.round_ties_even().into());
        }
        (value, _) => as_kind(value.clone(), TypeKind::Decimal)?,
    };
    let Datum::Decimal(exact) = exact else { return Ok(Datum::Null) };
    let scale = call.int(1).unwrap_or(0).clamp(-1001, 1001);
    as_kind(arithmetic::exact(BigDecimal::with_scale_round(&exact, scale, mode))?, call.kind)
}
