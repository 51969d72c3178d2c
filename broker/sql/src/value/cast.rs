//! Casts of values, with PostgreSQL's results. A cast first converts the value to the target's
//! kind, and then fits it to the target's length, precision or scale. Unlike a gRPC write, SQL
//! rounds a number or a time to make it fit.

use std::sync::Arc;

use bigdecimal::{BigDecimal, ToPrimitive};
use jiff::tz::Offset;
use sillage_proto::{
    Error, Result, excerpt, limits,
    types::{self, Moment, Variant},
    v1::{ColumnType, TypeKind as T, Value},
};

use super::{Datum, arithmetic, jsonb, time};
use crate::error::{bad_value, misuse, out_of_range};

/// The context of a cast, which decides what happens to a value that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Casting {
    /// Storing in a column or a variable. Text that is too long is refused.
    Assignment,
    /// CAST, or an implicit coercion. Text that is too long is truncated.
    Explicit,
    /// TRY_CAST. A value that cannot be cast becomes NULL.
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
    let cast = convert(datum, to).and_then(|datum| fit(datum, to, casting));
    if casting == Casting::Lenient { Ok(cast.unwrap_or_default()) } else { cast }
}

fn convert(datum: Datum, of: ColumnType) -> Result<Datum> {
    use Datum::*;
    let (to, is_real) = (of.kind(), of.variant == Variant::Real);
    let too_large = || out_of_range(ColumnType::from(to));
    Ok(match (datum, to) {
        (datum, _) if let (Variant::Array(to), false) = (of.variant, datum.is_null()) => {
            to_array(&datum, to)?
        }
        (datum @ Null, _) | (datum, T::Unspecified) | (datum @ Text(_), T::Text) => datum,
        (Jsonb(document), _) => convert(Text(document.text.clone()), of)?,
        (Char(text), T::Text) if of.variant == Variant::Char => Text(text),
        (Char(text), T::Text) => text.trim_end_matches(' ').into(),
        (Text(text) | Char(text), _) => parse(&text, of)?,
        (Bytes(bytes), T::Text) => {
            let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
            let digits = bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]);
            String::from_iter("\\x".chars().chain(digits)).into()
        }
        (datum, T::Text) => datum.to_string().into(),
        (Int(value), T::Float64) if is_real => Real(value as f32),
        (Float(value) | Nonfinite(value), T::Float64) if is_real => arithmetic::real(value)?,
        (Real(value), T::Float64) if !is_real => Float(value.into()),
        (datum @ Bool(_), T::Bool)
        | (datum @ Int(_), T::Int16 | T::Int32 | T::Int64)
        | (datum @ (Float(_) | Real(_)), T::Float64)
        | (datum @ (Decimal(_) | Nonfinite(_)), T::Decimal)
        | (datum @ Bytes(_), T::Bytes)
        | (datum @ Date(_), T::Date)
        | (datum @ Time(_), T::Time)
        | (datum @ Timestamp(_), T::Timestamp)
        | (datum @ Instant(..), T::TimestampTz) => datum,
        (Bool(value), T::Int16 | T::Int32 | T::Int64) => Int(value.into()),
        (Int(value), T::Bool) => Bool(value != 0),
        (Int(value), T::Float64) => Float(value as f64),
        (Int(value), T::Decimal) => Decimal(Arc::new(value.into())),
        (Real(value), T::Decimal) => significant(value.into(), 6)?,
        (Float(value), T::Decimal) => significant(value, 15)?,
        (Real(value), _) => convert(Float(value.into()), of)?,
        (Nonfinite(value), T::Float64) => Float(value),
        (Float(value) | Nonfinite(value), T::Int16 | T::Int32 | T::Int64) => {
            Int(value.round_ties_even().to_i64().ok_or_else(too_large)?)
        }
        (Decimal(value), T::Int16 | T::Int32 | T::Int64) => {
            Int(arithmetic::round(&value, 0).to_i64().ok_or_else(too_large)?)
        }
        (datum @ Decimal(_), T::Float64) => parse(&datum.to_string(), of)?,
        (Bytes(bytes), T::Int16 | T::Int32 | T::Int64) => {
            let push = |sum: i64, byte: &u8| sum.checked_mul(256)?.checked_add((*byte).into());
            Int(bytes.iter().try_fold(0, push).ok_or_else(too_large)?)
        }
        (Date(date), T::Timestamp | T::TimestampTz) => convert(Timestamp(date.into()), of)?,
        (Timestamp(at), T::Date) => Date(at.date()),
        (Timestamp(at), T::Time) => Time(at.time()),
        (Timestamp(at), T::TimestampTz) => Instant(at, Offset::UTC),
        (datum @ (Instant(..) | Far(_)), T::Date | T::Time | T::Timestamp | T::TimestampTz) => {
            time::as_kind(&datum, to)?
        }
        (datum, _) => {
            let (value, to) = (excerpt(&datum.to_string()), ColumnType::from(to));
            return Err(misuse("42846", format!("{value} cannot be cast to {to}; give its text")));
        }
    })
}

/// Converts a float to a decimal of `digits` significant digits: as many as its type preserves.
fn significant(value: f64, digits: usize) -> Result<Datum> {
    match format!("{value:.*e}", digits - 1).parse::<BigDecimal>() {
        Ok(exact) => arithmetic::exact(exact.normalized()),
        Err(_) => Ok(Datum::Nonfinite(value)),
    }
}

fn parse(given: &str, of: ColumnType) -> Result<Datum> {
    let (text, to) = (given.trim_ascii(), of.kind());
    let is = |words: [&str; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let nonfinite = types::parse_nonfinite(text).filter(|_| to == T::Decimal);
    // With no offset, an instant is in UTC.
    let local = || Moment::parse_foreign(T::Timestamp, text).filter(|_| to == T::TimestampTz);
    let far = || Moment::parse_foreign(to, text).or_else(local);
    let far = || far().map(|far| Datum::Far(Moment { kind: to, ..far }));
    if let Some(special) = nonfinite.map(Datum::Nonfinite).or_else(far) {
        return Ok(special);
    }
    let mut value = Value::from(match to {
        T::Date | T::Time | T::Timestamp | T::TimestampTz => return time::read(text, of),
        // "0x" is how an LSN prints.
        T::Bytes if !given.starts_with("\\x") && !given.starts_with("0x") => {
            let bytes = types::unescape_bytes(given).map_err(|why| bad_value("22P02", why));
            return bytes.map(Datum::from);
        }
        T::Bool if is(["on", "y"]) => "true",
        T::Bool if is(["off", "n"]) => "false",
        T::Json => given,
        _ => text,
    });
    let is_number = types::Decimal::parse(text).is_some();
    let state = match to {
        T::Decimal | T::Float64 if is_number => "22003",
        T::Int16 | T::Int32 | T::Int64 if is_number && !text.contains(['.', 'e', 'E']) => "22003",
        _ => "22P02",
    };
    ColumnType::from(to).admit(&mut value).map_err(|error| error.with("sqlstate", state))?;
    match (Datum::from_stored(value, to), of.variant) {
        // By way of a float64 it would be rounded twice.
        (Datum::Float(wide), Variant::Real) => match text.parse::<f32>() {
            Ok(real) if real.is_normal() => Ok(Datum::Real(real)),
            _ => arithmetic::real(wide),
        },
        (Datum::Text(text), Variant::Jsonb) => jsonb::normal(&text, in_full).map(Datum::Jsonb),
        (datum, _) => Ok(datum),
    }
}

/// Prints a number of a `jsonb` document as a decimal, with no exponent.
fn in_full(number: &str) -> Result<String> {
    Ok(cast(number.into(), T::Decimal.into(), Casting::Explicit)?.to_string())
}

fn too_long(length: usize, unit: &str, to: ColumnType) -> Error {
    bad_value("22001", format!("a value of {length} {unit} does not fit {to}; shorten it"))
}

fn fit(datum: Datum, to: ColumnType, casting: Casting) -> Result<Datum> {
    let most = to.max_length.map_or(usize::MAX, |most| most as usize);
    match (&datum, to.variant) {
        (Datum::Int(value), _) => arithmetic::integer(Some(*value), to.kind()),
        (Datum::Decimal(value), variant) => {
            let cents = (variant == Variant::Money).then_some(2);
            let scale = to.scale.or(to.precision.map(|_| 0)).or(cents);
            let Some(scale) = scale else { return Ok(datum) };
            let rounded = arithmetic::round(value, scale.into());
            if rounded.digits() > to.precision.map_or(limits::DECIMAL_DIGITS as u64, u64::from) {
                return Err(out_of_range(to));
            }
            Ok(Datum::Decimal(Arc::new(rounded)))
        }
        (Datum::Nonfinite(value), _) if value.is_infinite() && to.precision.is_some() => {
            Err(out_of_range(to))
        }
        (Datum::Text(text), variant) if text.len() > most || variant == Variant::Char => {
            let end = text.char_indices().nth(most).map_or(text.len(), |(end, _)| end);
            if casting == Casting::Assignment && text[end..].bytes().any(|byte| byte != b' ') {
                return Err(too_long(text.chars().count(), "characters", to));
            }
            if variant != Variant::Char {
                return Ok(text[..end].into());
            }
            let length = to.max_length.unwrap_or(0).min(types::CHAR_LENGTH) as usize;
            let padding = " ".repeat(length.saturating_sub(text[..end].chars().count()));
            Ok(Datum::Char([&text[..end], &padding].concat().into()))
        }
        (Datum::Bytes(bytes), _) if bytes.len() > most => match casting {
            Casting::Assignment => Err(too_long(bytes.len(), "bytes", to)),
            _ => Ok(bytes[..most].into()),
        },
        (_, Variant::Digits(digits)) => time::round(datum, digits),
        _ => Ok(datum),
    }
}

/// Casts an array, or the text of one, to an array of `to`.
pub(super) fn to_array(datum: &Datum, to: types::array::Element) -> Result<Datum> {
    let items = match datum {
        Datum::Array(array) => array.items.clone(),
        other => {
            let text = other.to_string();
            let message = || {
                format!("{} is no array of one dimension; write it as '{{1,2}}'", excerpt(&text))
            };
            let items = types::array::split(&text).ok_or_else(|| bad_value("22P02", message()))?;
            items.into_iter().map(Datum::from).collect()
        }
    };
    let items = items.into_iter().map(|item| cast(item, to.column_type(), Casting::Explicit));
    Ok(Datum::array(to, items.collect::<Result<Vec<_>>>()?))
}
