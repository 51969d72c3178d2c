//! Whether a column of a target can hold a value exactly. Databases round, cut and pad without a
//! word, so that is decided here, before a value is sent.
//!
//! [`Holds::fit`] gives one form for each value, from ours and from what the target prints alike.
//! Rows are written and compared in that form.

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
            (Holds::Foreign(name), _) if is_same_type(name, &ours.source_type) => Share::All,
            (Holds::Foreign(name), T::Json) if name == "postgres:json" => Share::All,
            _ => Share::None,
        }
    }

    /// As [`Holds::fit`], with no copy of the usual texts that have that form already.
    pub fn fit_in_place(
        &self,
        dialect: Dialect,
        ours: &Column,
        value: &mut Value,
    ) -> Result<(), String> {
        let is_fitted = match (self, value.as_text()) {
            (Holds::Text { chars, bytes, padded: false }, Some(text)) => {
                let is_short =
                    |most: &Option<u64>| most.is_none_or(|most| text.len() as u64 <= most);
                is_short(chars) && is_short(bytes) && !text.contains('\0')
            }
            (Holds::Uuid, Some(_)) => ColumnType::from(T::Uuid).admit(value).is_ok(),
            (&Holds::Decimal { precision, scale }, Some(_)) => {
                ColumnType { precision, scale, ..T::Decimal.into() }.admit(value).is_ok()
            }
            (Holds::Timestamp(digits), Some(text)) if text.starts_with(['1', '2']) => {
                let longest = "2011-06-12T14:30:00.".len() + *digits as usize;
                ColumnType::from(T::Timestamp).admit(value).is_ok()
                    && value.as_text().is_some_and(|text| text.len() <= longest)
            }
            _ => false,
        };
        if !is_fitted {
            *value = self.fit(dialect, ours, value)?;
        }
        Ok(())
    }

    /// Puts a value of the column `ours` in the target's form, or says why it has none.
    pub fn fit(&self, dialect: Dialect, ours: &Column, value: &Value) -> Fitted {
        let Some(kind) = &value.kind else { return Ok(Value::NULL) };
        let is_postgres = dialect == Dialect::Postgres;
        if is_postgres && value.as_text().is_some_and(|text| text.contains('\0')) {
            return Err("PostgreSQL's text has no NUL character".into());
        }
        let text = || match value.as_text() {
            Some(text) => text.to_owned(),
            None => value.to_string(),
        };
        let number = || match kind {
            Kind::BoolValue(bit) => Value::from(i64::from(*bit)),
            _ => value.clone(),
        };
        // NaN, infinity and years before Christ, in PostgreSQL's own spelling.
        let is_its_own = is_postgres && ours.source_type.starts_with("postgres:");
        let own = |why: &str| if is_its_own { Ok(value.clone()) } else { Err(why.to_owned()) };
        match self {
            Holds::Bool => admit(T::Bool.into(), value.clone()),
            Holds::Uuid => admit(T::Uuid.into(), value.clone()),
            Holds::Integer(least, most) => {
                let whole = number().as_integer().or_else(|| whole(value.as_text()?));
                (whole.filter(|whole| (least..=most).contains(&whole)).map(Value::from))
                    .ok_or_else(|| format!("it holds whole numbers from {least} to {most}"))
            }
            Holds::Float { single } => float(dialect, *single, value),
            &Holds::Decimal { precision, scale } => match value.as_text() {
                Some(text) if Decimal::parse(text).is_none() => own("it holds only numbers"),
                _ => admit(ColumnType { precision, scale, ..T::Decimal.into() }, number()),
            },
            Holds::Text { chars, bytes, padded } => {
                let mut text = text();
                if *padded && text.ends_with(' ') {
                    let own = &ours.source_type;
                    if !own.starts_with("postgres:character(") && own != "postgres:bpchar" {
                        return Err("it drops spaces at the end".into());
                    }
                    // PostgreSQL's bpchar with no length keeps them, and only compares without.
                    if chars.is_some() || !is_postgres {
                        text.truncate(text.trim_end_matches(' ').len());
                    }
                }
                match (chars, bytes) {
                    (Some(most), _) if text.chars().count() as u64 > *most => {
                        Err(format!("it holds {most} characters"))
                    }
                    (_, Some(most)) if text.len() as u64 > *most => {
                        Err(format!("it holds {most} bytes"))
                    }
                    _ => Ok(text.into()),
                }
            }
            Holds::Bytes { least, most } => {
                let value = admit(T::Bytes.into(), value.clone())?;
                match &value.kind {
                    Some(Kind::BytesValue(own))
                        if (least..=most).contains(&&(own.len() as u64)) =>
                    {
                        Ok(value)
                    }
                    _ => Err(format!("it holds from {least} to {most} bytes")),
                }
            }
            Holds::Date => match parse_date(&text()) {
                Ok(date) if date.year() >= 1 => Ok(date.to_string().into()),
                Ok(_) => Err(YEARS.into()),
                Err(_) => own(YEARS),
            },
            Holds::Time(digits) => match parse_time(&text()) {
                Ok(time) => precise(*digits, time.subsec_nanosecond(), time.to_string()),
                Err(_) => own("it holds times of day before 24:00"),
            },
            Holds::Timestamp(digits) | Holds::Instant(digits) => match utc(&text()) {
                Some(time) if time.year() >= 1 => {
                    let zone = if matches!(self, Holds::Instant(_)) { "Z" } else { "" };
                    precise(*digits, time.subsec_nanosecond(), format!("{time}{zone}"))
                }
                Some(_) => Err(YEARS.into()),
                None => own(YEARS),
            },
            Holds::Affinity { real } => affine(*real, ours, number()),
            Holds::Anything => Ok(without_nan(number())),
            Holds::Hosted(theirs) => {
                let mut value = match theirs.column_type().kind() {
                    T::Text => text().into(),
                    T::Bool => value.clone(),
                    _ => number(),
                };
                theirs.admit(&mut value).map(|()| value).map_err(|error| error.message)
            }
            Holds::Foreign(_) => Ok(text().into()),
        }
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

fn admit(of: ColumnType, mut value: Value) -> Fitted {
    of.admit(&mut value).map(|()| value).map_err(|error| error.message)
}

fn whole(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

fn float(dialect: Dialect, single: bool, value: &Value) -> Fitted {
    let Some(Kind::DoubleValue(mut double)) = admit(T::Float64.into(), value.clone())?.kind else {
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
            let fitted = holds.fit(dialect, &ours, &value);
            assert_eq!(holds.fit_in_place(dialect, &ours, &mut value).map(|()| value), fitted);
            assert_eq!(fitted.ok().map(|value| value.to_string()).as_deref(), expected, "{given}");
        }
    }
}
