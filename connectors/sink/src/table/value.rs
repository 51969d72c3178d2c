//! Decides whether a column of a target can hold a value exactly. Databases silently round,
//! truncate and pad, so that is decided here, before a value is sent.
//!
//! [`DataType::fit`] gives each value one canonical form, whether it comes from our tables or was
//! printed by the target. Rows are written and compared in that form.

use std::{borrow::Cow, sync::Arc};

use jiff::{civil::DateTime, tz::Offset};
use sillage_proto::{
    types::{
        Decimal, Variant, parse_date, parse_time, parse_timestamp, parse_timestamp_tz,
        real_from_stored, real_to_stored,
    },
    v1::{Column, ColumnType, TypeKind as T, Value, value::Kind},
};

use super::dialect::Dialect;
use crate::sink::Form;

/// Which values a column of a target holds.
#[derive(Clone)]
pub enum DataType {
    /// True and false.
    Bool,
    /// Whole numbers from the first bound to the second, inclusive.
    Integer(i64, i64),
    /// Floats of single precision.
    Float32,
    /// Floats of double precision.
    Float64,
    /// Exact decimals.
    Decimal {
        /// The most digits in all, if there is a limit.
        precision: Option<u32>,
        /// The digits after the point, if they are fixed.
        scale: Option<u32>,
    },
    /// Unicode text.
    Text {
        /// The most characters, if there is a limit.
        chars: Option<u64>,
        /// The most bytes of UTF-8, if there is a limit.
        bytes: Option<u64>,
        /// Whether trailing spaces are padding, as in `CHAR`.
        padded: bool,
    },
    /// Binary strings.
    Bytes {
        /// The shortest length.
        least: u64,
        /// The longest length.
        most: u64,
    },
    /// Calendar dates.
    Date,
    /// Times of day, with this many fractional digits.
    Time(u32),
    /// Timestamps with no zone, with this many fractional digits. Zoned values are stored in UTC.
    Timestamp(u32),
    /// Timestamps with a zone, with this many fractional digits.
    Instant(u32),
    /// UUIDs.
    Uuid,
    /// A type whose rules are in its connector.
    Custom(Arc<dyn CustomType>),
    /// A type that we know only by name, in each way that a `Column.source_type` can have that. Values
    /// go as text.
    Foreign(Vec<String>),
}

/// A column type with rules that only one database has.
pub trait CustomType: Send + Sync {
    /// As [`DataType::coverage`].
    fn coverage(&self, ours: &Column) -> Coverage;

    /// Returns a value that is not NULL in the target's form, or says why it has no such form.
    fn fit(&self, ours: &Column, value: &Value) -> Fitted;

    /// Whether the column has to be retyped when our column changes its kind, though its coverage
    /// stays full. That is so if it holds both a number and its text, but not as the same value.
    fn depends_on_kind(&self) -> bool {
        false
    }

    /// How its values are read back.
    fn form(&self) -> Form {
        Form::Exact
    }
}

/// How many of the values of our column a column of the target can hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    /// The types are incompatible.
    None,
    /// Some values may not fit.
    Partial,
    /// Every value fits, as far as the types tell.
    Full,
}

impl Coverage {
    /// `Full` if `is_full`, and otherwise `Partial`.
    pub fn full_if(is_full: bool) -> Coverage {
        if is_full { Coverage::Full } else { Coverage::Partial }
    }
}

/// A value in the target's form, or the reason why the target cannot hold it.
pub type Fitted = Result<Value, String>;

fn digits_of(kind: T) -> Option<u32> {
    match kind {
        T::Bool => Some(1),
        T::Int16 => Some(5),
        T::Int32 => Some(10),
        T::Int64 => Some(19),
        _ => None,
    }
}

/// Whether a type is a boolean, an integer or a decimal.
pub fn is_exact_number(kind: T) -> bool {
    kind == T::Decimal || digits_of(kind).is_some()
}

/// A `source_type` without its type's schema, which differs from one database to the next.
pub fn unqualified(source_type: &str) -> (&str, &str) {
    let (database, name) = source_type.split_once(':').unwrap_or_default();
    let is_in_quotes = |at: usize| name[..at].matches('"').count() % 2 == 1;
    let dot = name.match_indices('.').map(|(at, _)| at).find(|&at| !is_in_quotes(at));
    (database, dot.map_or(name, |at| &name[at + 1..]))
}

/// Whether every value of the type `from` is also a value of `to`.
pub fn widens(from: ColumnType, to: ColumnType) -> bool {
    let digits = |of: ColumnType| match of.kind() {
        T::Decimal => {
            let scale = of.scale.or(of.precision.map(|_| 0));
            let whole = of.precision.map(|all| all.saturating_sub(scale.unwrap_or(0)));
            Some((whole.unwrap_or(u32::MAX), scale.unwrap_or(u32::MAX)))
        }
        kind => digits_of(kind).map(|whole| (whole, 0)),
    };
    let length = |of: ColumnType| of.max_length.unwrap_or(u32::MAX);
    match (from.kind(), to.kind()) {
        (T::Decimal, T::Bool | T::Int16 | T::Int32 | T::Int64) => false,
        (T::Text, T::Text) | (T::Bytes, T::Bytes) => length(to) >= length(from),
        (_, T::Text) => to.max_length.is_none(),
        (T::Int16 | T::Int32, T::Float64) | (T::Date, T::Timestamp) => true,
        (old, new) => match digits(from).zip(digits(to)) {
            Some((old, new)) => new.0 >= old.0 && new.1 >= old.1,
            None => old == new,
        },
    }
}

impl DataType {
    /// Text of any length.
    pub const TEXT: DataType = DataType::Text { chars: None, bytes: None, padded: false };

    /// A signed integer of so many bits.
    pub fn signed(bits: u32) -> DataType {
        DataType::Integer(i64::MIN >> (64 - bits), i64::MAX >> (64 - bits))
    }

    /// How its values are read back, for our column `ours`.
    pub fn form(&self, ours: &Column) -> Form {
        let is_char = ours.column_type().variant == Variant::Char;
        match self {
            DataType::Text { chars: Some(_), padded: true, .. } => Form::Padded,
            DataType::Text { padded: true, .. } if !is_char => Form::Padded,
            DataType::Float32 => Form::Real,
            DataType::Custom(custom) => custom.form(),
            _ => Form::Exact,
        }
    }

    /// Compares by type alone. Nanoseconds, NaN and the like are left to [`DataType::fit`].
    pub fn coverage(&self, ours: &Column) -> Coverage {
        let (of, kind) = (ours.column_type(), ours.column_type().kind());
        let all = Coverage::full_if;
        let length = of.max_length.map_or(u64::MAX, u64::from);
        match (self, kind) {
            (DataType::Integer(least, most), _) if is_exact_number(kind) => all(match kind {
                T::Bool => true,
                T::Int16 => *least < 0 && *most >= i16::MAX.into(),
                T::Int32 => *least < 0 && *most >= i32::MAX.into(),
                T::Int64 => *least == i64::MIN,
                _ => false,
            }),
            (&DataType::Decimal { precision, scale }, _) if is_exact_number(kind) => {
                all(widens(of, ColumnType { precision, scale, ..T::Decimal.into() }))
            }
            (DataType::Float32, T::Float64) => all(of.variant == Variant::Real),
            (DataType::Text { chars, bytes, .. }, _) => {
                let length = if kind == T::Uuid { 36 } else { length };
                all(chars.is_none_or(|most| most >= length)
                    && bytes.is_none_or(|most| most / 4 >= length))
            }
            (DataType::Bytes { least, most }, T::Bytes) => all(*least == 0 && *most >= length),
            (DataType::Time(digits), T::Time)
            | (DataType::Timestamp(digits), T::Timestamp | T::TimestampTz)
            | (DataType::Instant(digits), T::TimestampTz) => all(*digits
                >= match of.variant {
                    Variant::Digits(own) => own.into(),
                    _ => 6,
                }),
            (DataType::Bool, T::Bool)
            | (DataType::Date, T::Date)
            | (DataType::Uuid, T::Uuid)
            | (DataType::Float64, T::Float64) => Coverage::Full,
            (DataType::Custom(custom), _) => custom.coverage(ours),
            (DataType::Foreign(names), _)
                if names
                    .iter()
                    .any(|name| unqualified(name) == unqualified(ours.source_name())) =>
            {
                Coverage::Full
            }
            _ => Coverage::None,
        }
    }

    /// Converts a value of the column `ours` to the target's form. If the target cannot hold it,
    /// the value stays as it is, and the error says why.
    pub fn fit(&self, dialect: &Dialect, ours: &Column, value: &mut Value) -> Result<(), String> {
        let Some(kind) = &value.kind else { return Ok(()) };
        if let Some(why) = dialect.nul_error
            && value.as_text().is_some_and(|text| text.contains('\0'))
        {
            return Err(why.into());
        }
        let is_native = dialect.source_prefix.is_some_and(|own| ours.source_type.starts_with(own));
        let own = |why: &str| if is_native { Ok(()) } else { Err(why.to_owned()) };
        // MySQL prints all the digits of its own odd dates and times, and a mirror has only those that count.
        let odd = |value: &Value, digits: u32, why: &str| {
            let text = shortest(&text(value)).to_owned();
            own(why)?;
            match text.rsplit_once('.').filter(|_| ours.is_of_mysql()) {
                Some((_, fraction)) if fraction.len() > digits as usize => precise(digits, 1, text),
                _ => Ok(text.into()),
            }
        };
        let first_year = i16::from(!(is_native && ours.is_of_mysql()));
        *value = match self {
            DataType::Bool => return admit(T::Bool.into(), value),
            DataType::Uuid => return admit(T::Uuid.into(), value),
            DataType::Integer(least, most) => {
                let whole = number(value).as_integer().or_else(|| whole(value.as_text()?));
                (whole.filter(|whole| (least..=most).contains(&whole)).map(Value::from))
                    .ok_or_else(|| format!("it holds whole numbers from {least} to {most}"))?
            }
            DataType::Float32 => float(dialect, true, value)?,
            DataType::Float64 => float(dialect, false, value)?,
            &DataType::Decimal { precision, scale } => {
                let of = ColumnType { precision, scale, ..T::Decimal.into() };
                if !matches!(kind, Kind::TextValue(_)) {
                    admitted(of, number(value))?
                } else {
                    let Err(why) = admit(of, value) else { return Ok(()) };
                    let is_number = value.as_text().and_then(Decimal::parse).is_some();
                    return if is_number { Err(why) } else { own("it holds only numbers") };
                }
            }
            DataType::Text { chars, bytes, padded } => {
                let mut text = text(value);
                if *padded && text.ends_with(' ') {
                    if ours.column_type().variant != Variant::Char {
                        return Err("it drops spaces at the end".into());
                    }
                    // With no length, the type keeps them, and only ignores them in comparisons.
                    if chars.is_some() {
                        text = text.trim_end_matches(' ').to_owned().into();
                    }
                }
                if let Some(most) = chars.filter(|&most| text.chars().count() as u64 > most) {
                    return Err(format!("it holds {most} characters"));
                }
                if let Some(most) = bytes.filter(|&most| text.len() as u64 > most) {
                    return Err(format!("it holds {most} bytes"));
                }
                let Cow::Owned(text) = text else { return Ok(()) };
                text.into()
            }
            DataType::Bytes { least, most } => {
                let value = admitted(T::Bytes.into(), value.clone())?;
                let fits = |length: usize| (*least..=*most).contains(&(length as u64));
                if !matches!(&value.kind, Some(Kind::BytesValue(own)) if fits(own.len())) {
                    return Err(format!("it holds from {least} to {most} bytes"));
                }
                value
            }
            DataType::Date => match parse_date(&text(value)) {
                Ok(date) if date.year() >= first_year => date.to_string().into(),
                Ok(_) => return Err(YEARS.into()),
                Err(_) => return own(YEARS),
            },
            DataType::Time(digits) => match parse_time(&text(value)) {
                Ok(time) => precise(*digits, time.subsec_nanosecond(), time.to_string())?,
                Err(_) => odd(value, *digits, "it holds times of day before 24:00")?,
            },
            DataType::Timestamp(digits) | DataType::Instant(digits) => {
                let zone = if matches!(self, DataType::Instant(_)) { "Z" } else { "" };
                // Most values are in that form already, and need not be printed again.
                let is_plain = |text: &str| {
                    let fraction = text.split_once(['.', ',']).unwrap_or_default().1;
                    zone.is_empty()
                        && text.starts_with(['1', '2'])
                        && fraction.len() <= *digits as usize
                };
                if value.as_text().is_some_and(is_plain)
                    && admit(T::Timestamp.into(), value).is_ok()
                {
                    return Ok(());
                }
                match utc(&text(value)) {
                    Some(time) if time.year() >= first_year => {
                        precise(*digits, time.subsec_nanosecond(), format!("{time}{zone}"))?
                    }
                    Some(_) => return Err(YEARS.into()),
                    None => odd(value, *digits, YEARS)?,
                }
            }
            DataType::Custom(custom) => custom.fit(ours, value)?,
            DataType::Foreign(_) => text(value).into_owned().into(),
        };
        Ok(())
    }
}

const YEARS: &str = "it holds the years from 1 to 9999";

/// A value as text.
pub fn text(value: &Value) -> Cow<'_, str> {
    value.as_text().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// The text of a date or a time without the zeros at the end of its fraction.
pub fn shortest(text: &str) -> &str {
    match text.rsplit_once('.') {
        Some((_, fraction)) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => {
            text.trim_end_matches('0').trim_end_matches('.')
        }
        _ => text,
    }
}

/// A boolean as 0 or 1, and any other value as it is.
pub fn number(value: &Value) -> Value {
    match value.kind {
        Some(Kind::BoolValue(bit)) => i64::from(bit).into(),
        _ => value.clone(),
    }
}

fn admit(of: ColumnType, value: &mut Value) -> Result<(), String> {
    of.admit(value).map_err(|error| error.message)
}

fn admitted(of: ColumnType, mut value: Value) -> Fitted {
    admit(of, &mut value).map(|()| value)
}

/// Parses a decimal that is a whole number, such as "12" or "12.00".
pub fn whole(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

fn float(dialect: &Dialect, single: bool, value: &Value) -> Fitted {
    let value = admitted(T::Float64.into(), value.clone())?;
    let Some(Kind::DoubleValue(mut double)) = value.kind else {
        return Err("it holds only floats".into());
    };
    if single && double.is_finite() {
        let real = real_from_stored(double);
        let shortest = real_to_stored(real);
        if shortest != double && f64::from(real) != double {
            return Err("it holds floats of single precision".into());
        }
        double = shortest;
    }
    match dialect.has_special_floats {
        false if !double.is_finite() => Err("it has no NaN or infinity".into()),
        false if double == 0.0 => Ok(0.0.into()),
        _ => Ok(if double.is_nan() { f64::NAN } else { double }.into()),
    }
}

fn utc(text: &str) -> Option<DateTime> {
    match parse_timestamp_tz(text) {
        Ok((local, offset)) => local.checked_sub(offset.duration_since(Offset::UTC)).ok(),
        Err(_) => parse_timestamp(text).ok(),
    }
}

fn precise(digits: u32, nanoseconds: i32, text: String) -> Fitted {
    match nanoseconds % 10i32.pow(9 - digits.min(9)) {
        0 => Ok(text.into()),
        _ => Err(format!("it holds {digits} digits after the second")),
    }
}
