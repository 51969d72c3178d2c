//! The function `power`. A decimal raised to an integer is computed exactly, and then rounded. Any
//! other decimal power is `exp(y * ln(x))`, computed with guard digits and rounded to about 16
//! significant digits, as in PostgreSQL.

use bigdecimal::{BigDecimal, Context, Signed, ToPrimitive, Zero, num_bigint::BigInt};
use sillage_proto::{Error, Result, limits::DECIMAL_DIGITS};

use super::Call;
use crate::{
    Datum,
    error::{bad_value, instead, out_of_range},
    value::arithmetic::{self, round},
};

/// The most digits of a whole power before it is rounded.
const WHOLE_DIGITS: u64 = 20_000;
/// The most digits that a fractional power is computed to, as the cost grows with their cube.
const FRACTIONAL_DIGITS: i64 = 200;
const SIGNIFICANT: i64 = 16;
const SPARE: i64 = 12;

pub fn power(call: Call<'_>) -> Result<Datum> {
    match call.values {
        &[Datum::Float(base), Datum::Float(exponent)] => of_float(base, exponent),
        [Datum::Decimal(base), Datum::Decimal(exponent)] => match exponent.is_integer() {
            true => whole(base, exponent),
            false => fractional(base, exponent),
        },
        _ => Err(by_float()),
    }
}

pub fn undefined() -> Error {
    bad_value("2201F", "the result is no real number; check the arguments")
}

fn by_float() -> Error {
    instead("this power of a decimal", "cast the base to float8")
}

fn of_float(base: f64, exponent: f64) -> Result<Datum> {
    let is_complex = base < 0.0 && exponent.is_finite() && exponent.fract() != 0.0;
    if is_complex || (base == 0.0 && exponent < 0.0) {
        return Err(undefined());
    }
    let (result, is_finite) = (base.powf(exponent), base.is_finite() && exponent.is_finite());
    if is_finite && (result.is_infinite() || (result == 0.0 && base != 0.0)) {
        return Err(out_of_range("float64"));
    }
    Ok(result.into())
}

fn whole(base: &BigDecimal, exponent: &BigDecimal) -> Result<Datum> {
    let (digits, own) = base.as_bigint_and_scale();
    let width = base.digits().max(own.unsigned_abs());
    let times = exponent.abs().to_u32().filter(|&times| u64::from(times) * width <= WHOLE_DIGITS);
    let times = times.ok_or_else(by_float)?;
    let scale = own.clamp(SIGNIFICANT, DECIMAL_DIGITS as i64);
    let (raised, shift) = (digits.pow(times), own * i64::from(times));
    let result = match exponent.is_negative() {
        true if base.is_zero() => return Err(undefined()),
        true => {
            let one = BigInt::from(10).pow((shift + scale + 1) as u32);
            BigDecimal::new(one / raised, scale + 1)
        }
        false => BigDecimal::new(raised, shift),
    };
    arithmetic::exact(round(&result, scale))
}

fn fractional(base: &BigDecimal, exponent: &BigDecimal) -> Result<Datum> {
    if base.is_negative() || (base.is_zero() && exponent.is_negative()) {
        return Err(undefined());
    }
    if base.is_zero() {
        return arithmetic::exact(base.with_scale(SIGNIFICANT));
    }
    let given = base.fractional_digit_count().max(exponent.fractional_digit_count());
    let widest = base.digits().max(exponent.digits()) as i64;
    if given.max(widest) > FRACTIONAL_DIGITS {
        return Err(by_float());
    }
    let weight = weight(base, exponent);
    let scale = (SIGNIFICANT - weight).max(given).max(0);
    if weight.abs().max(weight + scale) > FRACTIONAL_DIGITS {
        return Err(by_float());
    }
    let digits = weight + scale + SPARE;
    // An error in the logarithm grows by the exponent.
    let places = digits + exponent.order_of_magnitude().max(0) + 1;
    let product = round(&(logarithm(base, places) * exponent), digits);
    arithmetic::exact(round(&exponential(&product, digits), scale))
}

/// About how many digits the power has before its point. PostgreSQL takes its scale from the same
/// estimate, by a logarithm of 8 significant digits, so `power(100, 0.5)` has 15 places and not 16.
fn weight(base: &BigDecimal, exponent: &BigDecimal) -> i64 {
    let from_one = (base - BigDecimal::from(1)).abs();
    let magnitude = match from_one <= BigDecimal::new(1.into(), 1) {
        true if from_one.is_zero() => 0,
        true => from_one.order_of_magnitude(),
        false => float(base).ln().abs().log10() as i64,
    };
    let places = (8 - magnitude).max(0);
    let product = round(&(round(&logarithm(base, places + SPARE), places) * exponent), places);
    (float(&product) * std::f64::consts::LOG10_E).clamp(-1e9, 1e9) as i64
}

/// The natural logarithm to `places` decimal places, by Newton's method. Each step doubles the
/// number of correct places.
fn logarithm(value: &BigDecimal, places: i64) -> BigDecimal {
    let mut found = BigDecimal::try_from(float(value).ln()).unwrap_or_default();
    let mut right = 12;
    while right <= places {
        right *= 2;
        let digits = right.min(places) + SPARE;
        found = round(&found, digits);
        found += value * exponential(&-&found, digits) - BigDecimal::from(1);
    }
    round(&found, places)
}

fn exponential(value: &BigDecimal, digits: i64) -> BigDecimal {
    let context = Context::default().with_prec(digits.max(2 * SIGNIFICANT));
    value.exp_with_context(&context.unwrap_or_default())
}

fn float(value: &BigDecimal) -> f64 {
    value.to_f64().unwrap_or(f64::INFINITY)
}
