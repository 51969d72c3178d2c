//! Whether a column of a target can hold a value exactly. Databases round, cut and pad without a
//! word, so that is decided here, before a value is sent.
//!
//! [`Holds::fit`] gives one form for each value, from ours and from what the target prints alike.
//! Rows are written and compared in that form.

use std::borrow::Cow;

use jiff::{civil::DateTime, tz::Offset};
use sillage_proto::{
    types::{Decimal, parse_date, parse_time, parse_timestamp, parse_timestamp_tz},
    v1::{Column, ColumnType, TypeKind as T, Value, value::Kind},
};

/// The digits that survive a trip through a double.
const DOUBLE_DIGITS: usize = 15;

/// What a column of a target holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Holds {
    Bool,
    Integer(i64, i64),
    Float {
        single: bool,
    },
    Decimal {
        precision: Option<u32>,
        scale: Option<u32>,
    },
    Text {
        chars: Option<u64>,
        bytes: Option<u64>,
        padded: bool,
    },
    Bytes {
        least: u64,
        most: u64,
    },
    Date,
    /// This and the next two have their digits after the second.
    Time(u32),
    Timestamp(u32),
    Instant(u32),
    Uuid,
    /// SQLite's columns that turn text into numbers where they can.
    Affinity {
        real: bool,
    },
    /// SQLite's columns that change nothing.
    Anything,
    /// A column of another cluster.
    Hosted(Box<Column>),
    /// A type that we know only as this `Column.source_type`.
    Foreign(String),
}

/// How many of a column's values another can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    None,
    Some,
    All,
}

type Fitted = Result<Value, String>;

fn digits_of(kind: T) -> Option<u32> {
    match kind {
        T::Bool => Some(1),
        T::Int16 => Some(5),
        T::Int32 => Some(10),
        T::Int64 => Some(19),
        _ => None,
    }
}

/// A database leaves a type's schema out where that is on its search path.
fn is_same_type(theirs: &str, ours: &str) -> bool {
    theirs.split_once(':').zip(ours.split_once(':')).is_some_and(|(theirs, ours)| {
        let schema = ours.1.strip_suffix(theirs.1).filter(|_| theirs.0 == ours.0);
        schema.is_some_and(|schema| schema.is_empty() || schema.ends_with('.'))
    })
}

/// Whether every value of the type `from` is one of `to`.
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

impl Holds {
    pub const TEXT: Holds = Holds::Text { chars: None, bytes: None, padded: false };

    pub fn signed(bits: u32) -> Holds {
        Holds::Integer(i64::MIN >> (64 - bits), i64::MAX >> (64 - bits))
    }

    /// Judges by type alone. Nanoseconds, NaN and the like are left to [`Holds::fit`].
    pub fn share(&self, ours: &Column) -> Share {
        let (of, kind) = (ours.column_type(), ours.column_type().kind());
        let all = |holds| if holds { Share::All } else { Share::Some };
        let length = of.max_length.map_or(u64::MAX, u64::from);
        let is_exact_number = kind == T::Decimal || digits_of(kind).is_some();
        match (self, kind) {
            (Holds::Integer(least, most), _) if is_exact_number => all(match kind {
                T::Bool => true,
                T::Int16 => *least < 0 && *most >= i16::MAX.into(),
                T::Int32 => *least < 0 && *most >= i32::MAX.into(),
                T::Int64 => *least == i64::MIN,
                _ => false,
            }),
            (&Holds::Decimal { precision, scale }, _) if is_exact_number => {
                all(widens(of, ColumnType { precision, scale, ..T::Decimal.into() }))
            }
            (Holds::Float { single }, T::Float64) => {
                all(!single || ours.source_type == "postgres:real")
            }
            (Holds::Text { chars, bytes, .. }, _) => {
                let length = if kind == T::Uuid { 36 } else { length };
                all(chars.is_none_or(|most| most >= length)
                    && bytes.is_none_or(|most| most / 4 >= length))
            }
            (Holds::Bytes { least, most }, T::Bytes) => all(*least == 0 && *most >= length),
            (Holds::Time(digits), T::Time)
            | (Holds::Timestamp(digits), T::Timestamp | T::TimestampTz)
            | (Holds::Instant(digits), T::TimestampTz) => all(*digits >= 6),
            (Holds::Affinity { real }, _) => {
                all(!matches!(kind, T::Decimal | T::Text | T::Json) && (!real || kind != T::Int64))
            }
            (Holds::Bool, T::Bool)
            | (Holds::Date, T::Date)
            | (Holds::Uuid, T::Uuid)
            | (Holds::Anything, _) => Share::All,
            (Holds::Hosted(theirs), _) => {
                let to = theirs.column_type();
                let is_alike = to.kind() == kind
                    || to.kind() == T::Text
                    || (is_exact_number
                        && (to.kind() == T::Decimal || digits_of(to.kind()).is_some()));
                if is_alike { all(widens(of, to)) } else { Share::None }
            }
            (Holds::Foreign(name), _) if is_same_type(name, ours.source_name()) => Share::All,
            (Holds::Foreign(name), T::Json) if name == "postgres:json" => Share::All,
            _ => Share::None,
        }
    }

    /// Puts a value of the column `ours` in the target's form. If it has none, it stays as it is,
    /// and the error says why.
    pub fn fit(&self, dialect: Dialect, ours: &Column, value: &mut Value) -> Result<(), String> {
        let Some(kind) = &value.kind else { return Ok(()) };
        let is_postgres = dialect == Dialect::Postgres;
        if is_postgres && value.as_text().is_some_and(|text| text.contains('\0')) {
            return Err("PostgreSQL's text has no NUL character".into());
        }
        // NaN, infinity and years before Christ, in PostgreSQL's own spelling.
        let is_its_own = is_postgres && ours.source_type.starts_with("postgres:");
        let own = |why: &str| if is_its_own { Ok(()) } else { Err(why.to_owned()) };
        *value = match self {
            Holds::Bool => return admit(T::Bool.into(), value),
            Holds::Uuid => return admit(T::Uuid.into(), value),
            Holds::Integer(least, most) => {
                let whole = number(value).as_integer().or_else(|| whole(value.as_text()?));
                (whole.filter(|whole| (least..=most).contains(&whole)).map(Value::from))
                    .ok_or_else(|| format!("it holds whole numbers from {least} to {most}"))?
            }
            Holds::Float { single } => float(dialect, *single, value)?,
            &Holds::Decimal { precision, scale } => {
                let of = ColumnType { precision, scale, ..T::Decimal.into() };
                if !matches!(kind, Kind::TextValue(_)) {
                    admitted(of, number(value))?
                } else {
                    return admit(of, value).or_else(|why| {
                        match value.as_text().and_then(Decimal::parse) {
                            Some(_) => Err(why),
                            None => own("it holds only numbers"),
                        }
                    });
                }
            }
            Holds::Text { chars, bytes, padded } => {
                let mut text = text(value);
                if *padded && text.ends_with(' ') {
                    if ours.column_type().variant != sillage_proto::types::Variant::Char {
                        return Err("it drops spaces at the end".into());
                    }
                    // PostgreSQL's bpchar with no length keeps them, and only compares without.
                    if chars.is_some() || !is_postgres {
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
            Holds::Bytes { least, most } => {
                let value = admitted(T::Bytes.into(), value.clone())?;
                match &value.kind {
                    Some(Kind::BytesValue(own))
                        if (least..=most).contains(&&(own.len() as u64)) =>
                    {
                        value
                    }
                    _ => return Err(format!("it holds from {least} to {most} bytes")),
                }
            }
            Holds::Date => match parse_date(&text(value)) {
                Ok(date) if date.year() >= 1 => date.to_string().into(),
                Ok(_) => return Err(YEARS.into()),
                Err(_) => return own(YEARS),
            },
            Holds::Time(digits) => match parse_time(&text(value)) {
                Ok(time) => precise(*digits, time.subsec_nanosecond(), time.to_string())?,
                Err(_) => return own("it holds times of day before 24:00"),
            },
            Holds::Timestamp(digits) | Holds::Instant(digits) => {
                let zone = if matches!(self, Holds::Instant(_)) { "Z" } else { "" };
                // Most are in that form already, and need not be printed again.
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
                    Some(time) if time.year() >= 1 => {
                        precise(*digits, time.subsec_nanosecond(), format!("{time}{zone}"))?
                    }
                    Some(_) => return Err(YEARS.into()),
                    None => return own(YEARS),
                }
            }
            Holds::Affinity { real } => affine(*real, ours, number(value))?,
            Holds::Anything => without_nan(number(value)),
            Holds::Hosted(theirs) => {
                let mut value = match theirs.column_type().kind() {
                    T::Text => text(value).into_owned().into(),
                    T::Bool => value.clone(),
                    _ => number(value),
                };
                theirs.admit(&mut value).map_err(|error| error.message)?;
                value
            }
            Holds::Foreign(_) => text(value).into_owned().into(),
        };
        Ok(())
    }
}

/// The kinds of target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Postgres,
    Mysql,
    Sqlite,
    Sillage,
}

const YEARS: &str = "it holds the years from 1 to 9999";

fn text(value: &Value) -> Cow<'_, str> {
    value.as_text().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

fn number(value: &Value) -> Value {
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

fn whole(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

fn float(dialect: Dialect, single: bool, value: &Value) -> Fitted {
    let Some(Kind::DoubleValue(mut double)) = admitted(T::Float64.into(), value.clone())?.kind
    else {
        return Err("it holds only floats".into());
    };
    if single && double.is_finite() {
        let shortest = (double as f32).to_string().parse().unwrap_or(f64::NAN);
        if shortest != double && f64::from(double as f32) != double {
            return Err("it holds floats of single precision".into());
        }
        double = shortest;
    }
    match dialect {
        Dialect::Mysql if !double.is_finite() => Err("it has no NaN or infinity".into()),
        Dialect::Mysql if double == 0.0 => Ok(0.0.into()),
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

/// SQLite would store NULL for it.
fn without_nan(value: Value) -> Value {
    match value.kind {
        Some(Kind::DoubleValue(double)) if double.is_nan() => "NaN".into(),
        _ => value,
    }
}

/// What a column with numeric affinity makes of a value, if that is still the same value.
fn affine(real: bool, ours: &Column, value: Value) -> Fitted {
    const EXACT: i64 = 1 << 53;
    let inexact = || format!("its affinity keeps {DOUBLE_DIGITS} digits");
    let mut number = without_nan(value);
    if let Some((text, decimal)) =
        number.as_text().and_then(|text| Some((text, Decimal::parse(text.trim())?)))
    {
        if ours.column_type().kind() != T::Decimal {
            return Err("its affinity turns this text into a number".into());
        }
        let double = text.parse::<f64>().ok().filter(|double| double.is_normal());
        let double = double.filter(|_| decimal.significant().0.len() <= DOUBLE_DIGITS);
        number = whole(text).map(Value::from).or(double.map(Value::from)).ok_or_else(inexact)?;
    }
    match number.kind {
        Some(Kind::IntegerValue(whole)) if real && !(-EXACT..=EXACT).contains(&whole) => {
            Err(inexact())
        }
        Some(Kind::IntegerValue(whole)) if real => Ok((whole as f64).into()),
        Some(Kind::DoubleValue(0.0)) if real => Ok(0.0.into()),
        Some(Kind::DoubleValue(double))
            if !real && double.fract() == 0.0 && double.abs() < i64::MAX as f64 =>
        {
            Ok((double as i64).into())
        }
        _ => Ok(number),
    }
}

#[cfg(test)]
mod tests {
    use super::{Dialect::*, *};

    #[test]
    fn a_value_keeps_its_meaning_or_is_refused() {
        let money = Holds::Decimal { precision: Some(5), scale: Some(2) };
        let code = Holds::Text { chars: Some(3), bytes: None, padded: true };
        let name = Holds::Text { chars: Some(3), bytes: None, padded: false };
        let numeric = Holds::Affinity { real: false };
        for (dialect, holds, kind, given, expected) in [
            (Mysql, &money, T::Decimal, "1.5", Some("1.50")),
            (Mysql, &money, T::Decimal, "1.505", None),
            (Mysql, &money, T::Decimal, "NaN", None),
            (Mysql, &code, T::Text, "äöü", Some("äöü")),
            (Mysql, &code, T::Text, "ab ", None),
            (Mysql, &code, T::Text, "abcd", None),
            (Mysql, &Holds::signed(8), T::Decimal, "127.0", Some("127")),
            (Mysql, &Holds::signed(8), T::Decimal, "128", None),
            (Mysql, &Holds::Time(0), T::Time, "10:00:00.5", None),
            (Postgres, &Holds::TEXT, T::Text, "a\0", None),
            (Postgres, &Holds::Date, T::Date, "0000-01-01", None),
            (Postgres, &Holds::Uuid, T::Uuid, "x", None),
            (Postgres, &Holds::Timestamp(6), T::Timestamp, "0000-01-01T00:00:00", None),
            (Mysql, &Holds::Timestamp(0), T::Timestamp, "2020-01-01T00:00:00.5", None),
            (Mysql, &Holds::Timestamp(1), T::Timestamp, "2020-01-01T00:00:00.25", None),
            (
                Mysql,
                &Holds::Timestamp(1),
                T::Timestamp,
                "2020-01-01 00:00:00.50",
                Some("2020-01-01T00:00:00.5"),
            ),
            (
                Mysql,
                &Holds::Timestamp(0),
                T::TimestampTz,
                "2020-01-01T03:00:00+02:00",
                Some("2020-01-01T01:00:00"),
            ),
            (Mysql, &name, T::Text, "äöü", Some("äöü")),
            (Mysql, &name, T::Text, "abcd", None),
            (Mysql, &Holds::Timestamp(1), T::Text, "2020-01-01 00:00:00,25", None),
            (Postgres, &Holds::Float { single: true }, T::Float64, "0.1", Some("0.1")),
            (Postgres, &Holds::Float { single: true }, T::Float64, "0.1234567891", None),
            (
                Postgres,
                &Holds::Instant(6),
                T::TimestampTz,
                "2020-01-01 01:00:00.50+02",
                Some("2019-12-31T23:00:00.5Z"),
            ),
            (Sqlite, &numeric, T::Decimal, "0.990", Some("0.99")),
            (Sqlite, &numeric, T::Decimal, "0.1234567890123456", None),
            (Sqlite, &numeric, T::Text, "007", None),
        ] {
            let (ours, mut value) = (Column::new("c", kind), Value::from(given));
            let fitted = holds.fit(dialect, &ours, &mut value);
            assert_eq!(fitted.is_ok(), expected.is_some(), "{given}");
            assert_eq!(value.to_string(), expected.unwrap_or(given));
        }
    }
}
