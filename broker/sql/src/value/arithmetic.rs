//! Arithmetic on values. Overflow is an error, and never wraps around. Decimal arithmetic is exact,
//! except for division, which keeps as many digits as PostgreSQL does: at least 16.

use std::sync::Arc;

use bigdecimal::{BigDecimal, RoundingMode, Signed, Zero, num_bigint::BigInt};
use sillage_proto::{
    Error, Result,
    limits::DECIMAL_DIGITS,
    v1::{ColumnType, TypeKind},
};

use super::Datum;
use crate::error::{bad_value, out_of_range};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
}

/// Computes `left operator right`. Both operands are of `kind`.
pub fn apply(operator: Operator, left: &Datum, right: &Datum, kind: TypeKind) -> Result<Datum> {
    use Operator::*;
    let divides = matches!(operator, Divide | Remainder);
    match (left, right) {
        (Datum::Int(_), Datum::Int(0)) if divides => Err(by_zero()),
        (Datum::Decimal(_), Datum::Decimal(b)) if divides && b.is_zero() => Err(by_zero()),
        (&Datum::Int(a), &Datum::Int(b)) => {
            let result = match operator {
                Add => a.checked_add(b),
                Subtract => a.checked_sub(b),
                Multiply => a.checked_mul(b),
                Divide => a.checked_div(b),
                Remainder => Some(a.wrapping_rem(b)),
                And => Some(a & b),
                Or => Some(a | b),
            };
            integer(result, kind)
        }
        (&Datum::Float(a), &Datum::Float(b)) => float(operator, a, b).map(Datum::Float),
        // A float64 has over twice the digits, so rounding twice does no harm.
        (&Datum::Real(a), &Datum::Real(b)) => real(float(operator, a.into(), b.into())?),
        (Datum::Decimal(a), Datum::Decimal(b)) => {
            let (a, b) = (&**a, &**b);
            let (scale_a, scale_b) = (a.fractional_digit_count(), b.fractional_digit_count());
            exact(match operator {
                Add => (a + b).with_scale(scale_a.max(scale_b)),
                Subtract => (a - b).with_scale(scale_a.max(scale_b)),
                Multiply => (a * b).with_scale(scale_a + scale_b),
                Divide => divide(a, b),
                _ => (a % b).with_scale(scale_a.max(scale_b)),
            })
        }
        (Datum::Decimal(_) | Datum::Nonfinite(_), Datum::Decimal(_) | Datum::Nonfinite(_)) => {
            Ok(match float(operator, left.approximate(), right.approximate())? {
                result if !result.is_finite() => Datum::Nonfinite(result),
                _ if operator == Remainder => left.clone(),
                _ => Datum::Decimal(Arc::default()),
            })
        }
        (Datum::Null, _) | (_, Datum::Null) => Ok(Datum::Null),
        (Datum::Text(_), _) => Err(super::unusable(left)),
        _ => Err(super::unusable(right)),
    }
}

fn float(operator: Operator, a: f64, b: f64) -> Result<f64> {
    let result = match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        _ if b == 0.0 && !a.is_nan() => return Err(by_zero()),
        Operator::Divide => a / b,
        _ => a % b,
    };
    let scales = matches!(operator, Operator::Multiply | Operator::Divide);
    let underflows = scales && result == 0.0 && a != 0.0 && b != 0.0;
    if (result.is_infinite() || underflows) && a.is_finite() && b.is_finite() {
        return Err(out_of_range("float64"));
    }
    Ok(result)
}

/// Rounds to the nearest `real`. Fails on overflow, and on underflow to zero.
pub fn real(value: f64) -> Result<Datum> {
    let real = value as f32;
    if real.is_infinite() != value.is_infinite() || (real == 0.0) != (value == 0.0) {
        return Err(out_of_range("real"));
    }
    Ok(Datum::Real(real))
}

fn by_zero() -> Error {
    bad_value("22012", "division by zero; guard the divisor with NULLIF(divisor, 0)")
}

/// Checks that an integer fits `kind`. `None` stands for a computation that overflowed.
pub fn integer(value: Option<i64>, kind: TypeKind) -> Result<Datum> {
    let fits = |value: &i64| match kind {
        TypeKind::Int16 => i16::try_from(*value).is_ok(),
        TypeKind::Int32 => i32::try_from(*value).is_ok(),
        _ => true,
    };
    value.filter(fits).map(Datum::Int).ok_or_else(|| out_of_range(ColumnType::from(kind)))
}

/// Checks that a decimal is within the limit of digits, and makes its scale non-negative.
pub fn exact(value: BigDecimal) -> Result<Datum> {
    let scale = value.fractional_digit_count();
    if (value.digits() as i64 - scale).max(0) + scale.max(0) > DECIMAL_DIGITS as i64 {
        let message = "the result needs over 1,000 digits; round the numbers first";
        return Err(bad_value("22003", message));
    }
    Ok(Datum::Decimal(Arc::new(if scale < 0 { value.with_scale(0) } else { value })))
}

/// The weight and the value of a number's leading digit in base 10,000, from which PostgreSQL
/// derives the scale of a result.
pub fn lead(value: &BigDecimal) -> (i64, BigInt) {
    if value.is_zero() {
        return (0, BigInt::ZERO);
    }
    let (digits, scale) = value.as_bigint_and_scale();
    let weight = (value.digits() as i64 - scale - 1).div_euclid(4);
    let group = BigDecimal::new(digits.abs(), scale + 4 * weight).with_scale(0);
    (weight, group.into_bigint_and_scale().0)
}

/// Rounds to `scale` decimal places, with halves away from zero.
pub fn round(value: &BigDecimal, scale: i64) -> BigDecimal {
    value.with_scale_round(scale, RoundingMode::HalfUp)
}

fn divide(a: &BigDecimal, b: &BigDecimal) -> BigDecimal {
    let ((weight_a, first_a), (weight_b, first_b)) = (lead(a), lead(b));
    let weight = weight_a - weight_b - i64::from(first_a <= first_b);
    let ((a, scale_a), (b, scale_b)) = (a.as_bigint_and_scale(), b.as_bigint_and_scale());
    let scale = (16 - 4 * weight).max(scale_a).max(scale_b).min(DECIMAL_DIGITS as i64);
    // One more digit, cut off, decides the rounding.
    let shift = BigInt::from(10).pow((scale + 1 + scale_b - scale_a) as u32);
    round(&BigDecimal::new(&*a * shift / &*b, scale + 1), scale)
}
