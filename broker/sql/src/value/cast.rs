//! From one type to another. Unlike a gRPC write, SQL rounds a number to fit.

use std::sync::Arc;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use jiff::{civil::Time, tz::Offset};
use sillage_proto::{
    Error, Result, excerpt, limits,
    v1::{ColumnType, TypeKind as T, Value},
};

use super::{Datum, arithmetic, time};
use crate::error::{bad_value, misuse, out_of_range};

/// Why a value is cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Casting {
    /// To store it. Text that is too long is refused.
    Assignment,
    /// By CAST. Text that is too long is cut.
    Explicit,
    /// By TRY_CAST. What does not fit becomes NULL.
    Lenient,
}

/// Whether values of one kind can be cast to another.
pub fn can_cast(from: T, to: T, casting: Casting) -> bool {
    let is_integer = |kind| matches!(kind, T::Int16 | T::Int32 | T::Int64);
    let is_number = |kind| is_integer(kind) || matches!(kind, T::Decimal | T::Float64);
    let is_dated = |kind| matches!(kind, T::Date | T::Timestamp | T::TimestampTz);
    let explicit = casting != Casting::Assignment;
    from == to
        || from == T::Unspecified
        || to == T::Text
        || (from == T::Text && explicit)
        || (is_number(from) && is_number(to))
        || (is_dated(from) && is_dated(to))
        || (matches!(from, T::Timestamp | T::TimestampTz) && to == T::Time)
        || (is_integer(from) && to == T::Bool)
        || (explicit && from == T::Bool && is_integer(to))
        || (explicit && from == T::Bytes && is_integer(to))
}

/// Casts a value. NULL stays NULL.
pub fn cast(datum: Datum, to: ColumnType, casting: Casting) -> Result<Datum> {
    let cast = convert(datum, to.kind()).and_then(|datum| fit(datum, to, casting));
    if casting == Casting::Lenient { Ok(cast.unwrap_or_default()) } else { cast }
}

fn convert(datum: Datum, to: T) -> Result<Datum> {
    use Datum::*;
    let too_large = || out_of_range(ColumnType::from(to));
    Ok(match (datum, to) {
        (datum @ Null, _) | (datum, T::Unspecified) | (datum @ Text(_), T::Text) => datum,
        (Text(text), _) => parse(&text, to)?,
        (datum, T::Text) => datum.to_string().into(),
        (datum @ Bool(_), T::Bool)
        | (datum @ Int(_), T::Int16 | T::Int32 | T::Int64)
        | (datum @ Float(_), T::Float64)
        | (datum @ Decimal(_), T::Decimal)
        | (datum @ Bytes(_), T::Bytes)
        | (datum @ Date(_), T::Date)
        | (datum @ Time(_), T::Time)
        | (datum @ Timestamp(_), T::Timestamp)
        | (datum @ Instant(..), T::TimestampTz) => datum,
        (Bool(value), T::Int16 | T::Int32 | T::Int64) => Int(value.into()),
        (Int(value), T::Bool) => Bool(value != 0),
        (Int(value), T::Float64) => Float(value as f64),
        (Int(value), T::Decimal) => Decimal(Arc::new(value.into())),
        (Float(value), T::Int16 | T::Int32 | T::Int64) => {
            Int(value.round_ties_even().to_i64().ok_or_else(too_large)?)
        }
        (Float(value), T::Decimal) => {
            arithmetic::exact(value.to_string().parse().map_err(|_| too_large())?)?
        }
        (Decimal(value), T::Int16 | T::Int32 | T::Int64) => {
            Int(round(&value, 0).to_i64().ok_or_else(too_large)?)
        }
        (datum @ Decimal(_), T::Float64) => parse(&datum.to_string(), to)?,
        (Bytes(bytes), T::Int16 | T::Int32 | T::Int64) => {
            let push = |sum: i64, byte: &u8| sum.checked_mul(256)?.checked_add((*byte).into());
            Int(bytes.iter().try_fold(0, push).ok_or_else(too_large)?)
        }
        (Date(date), T::Timestamp | T::TimestampTz) => convert(Timestamp(date.into()), to)?,
        (Timestamp(at), T::Date) => Date(at.date()),
        (Timestamp(at), T::Time) => Time(at.time()),
        (Timestamp(at), T::TimestampTz) => Instant(at, Offset::UTC),
        (Instant(at, offset), T::Date | T::Time | T::Timestamp) => {
            convert(Timestamp(time::to_utc(at, offset)?), to)?
        }
        (datum, _) => {
            let (value, to) = (excerpt(&datum.to_string()), ColumnType::from(to));
            return Err(misuse("42846", format!("{value} cannot be cast to {to}; give its text")));
        }
    })
}

pub(super) fn round(value: &BigDecimal, scale: i64) -> BigDecimal {
    value.with_scale_round(scale, RoundingMode::HalfUp)
}

fn parse(given: &str, to: T) -> Result<Datum> {
    let text = given.trim();
    let is = |words: [&str; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let mut value = Value::from(match to {
        T::Date | T::Timestamp | T::TimestampTz => {
            let (at, offset) = time::parse(text)?;
            return Ok(match to {
                T::Date => Datum::Date(at.date()),
                T::Timestamp => Datum::Timestamp(at),
                _ => Datum::Instant(at, offset),
            });
        }
        T::Time if text == "24:00:00" => return Ok(Datum::Time(Time::MAX)),
        T::Bytes if !given.starts_with("\\x") && !given.starts_with("0x") => {
            return Ok(given.as_bytes().into());
        }
        T::Bool if is(["on", "y"]) => "true",
        T::Bool if is(["off", "n"]) => "false",
        T::Json => given,
        _ => text,
    });
    let is_number = sillage_proto::types::Decimal::parse(text).is_some();
    let state = match to {
        T::Time => "22007",
        T::Decimal | T::Float64 if is_number => "22003",
        T::Int16 | T::Int32 | T::Int64 if is_number && !text.contains(['.', 'e', 'E']) => "22003",
        _ => "22P02",
    };
    ColumnType::from(to).admit(&mut value).map_err(|error| error.with("sqlstate", state))?;
    Ok(Datum::from_stored(value, to))
}

fn fit(datum: Datum, to: ColumnType, casting: Casting) -> Result<Datum> {
    let most = to.max_length.map_or(usize::MAX, |most| most as usize);
    let too_long = |length: usize, unit: &str| -> Error {
        bad_value("22001", format!("a value of {length} {unit} does not fit {to}; shorten it"))
    };
    match &datum {
        Datum::Int(value) => arithmetic::integer(Some(*value), to.kind()),
        Datum::Decimal(value) => {
            let Some(scale) = to.scale.or(to.precision.map(|_| 0)) else { return Ok(datum) };
            let rounded = round(value, scale.into());
            if rounded.digits() > to.precision.map_or(limits::DECIMAL_DIGITS as u64, u64::from) {
                return Err(out_of_range(to));
            }
            Ok(Datum::Decimal(Arc::new(rounded)))
        }
        Datum::Text(text) if text.len() > most => match text.char_indices().nth(most) {
            None => Ok(datum),
            Some((end, _)) if casting != Casting::Assignment => Ok(text[..end].into()),
            Some((end, _)) if text[end..].bytes().all(|b| b == b' ') => Ok(text[..end].into()),
            Some(_) => Err(too_long(text.chars().count(), "characters")),
        },
        Datum::Bytes(bytes) if bytes.len() > most => match casting {
            Casting::Assignment => Err(too_long(bytes.len(), "bytes")),
            _ => Ok(bytes[..most].into()),
        },
        _ => Ok(datum),
    }
}
