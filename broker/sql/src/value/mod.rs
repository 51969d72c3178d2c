//! Values as the executor holds them.
//!
//! The binder casts both sides of every comparison to one kind, so a [`Datum`] is only compared
//! with its like. That order is the order of the store's keys, with NULL last.

pub(crate) mod arithmetic;
mod cast;
pub(crate) mod time;

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use bigdecimal::BigDecimal;
pub use cast::{Casting, can_cast, cast};
use jiff::{
    civil::{Date, DateTime, Time},
    tz::Offset,
};
use sillage_proto::{
    Result, types,
    v1::{Column, Row, TypeKind, Value, value::Kind},
};

/// A value.
#[derive(Clone, Debug, Default)]
pub enum Datum {
    #[default]
    Null,
    Bool(bool),
    /// Of any width.
    Int(i64),
    Float(f64),
    /// Its scale is never below 0.
    Decimal(Arc<BigDecimal>),
    /// Also a UUID or a JSON document, in its stored form.
    Text(Arc<str>),
    Bytes(Arc<[u8]>),
    Date(Date),
    Time(Time),
    Timestamp(DateTime),
    /// A local time, and its offset from UTC.
    Instant(DateTime, Offset),
}

impl Datum {
    /// Reads a value that a column of `kind` has admitted.
    pub fn from_stored(value: Value, kind: TypeKind) -> Datum {
        let text = match value.kind {
            None => return Datum::Null,
            Some(Kind::BoolValue(value)) => return Datum::Bool(value),
            Some(Kind::IntegerValue(value)) => return Datum::Int(value),
            Some(Kind::DoubleValue(value)) => return Datum::Float(value),
            Some(Kind::BytesValue(value)) => return value.into(),
            Some(Kind::TextValue(text)) => text,
        };
        let parsed = match kind {
            TypeKind::Decimal => text.parse().ok().map(|exact| Datum::Decimal(Arc::new(exact))),
            TypeKind::Date => types::parse_date(&text).ok().map(Datum::Date),
            TypeKind::Time => types::parse_time(&text).ok().map(Datum::Time),
            TypeKind::Timestamp => types::parse_timestamp(&text).ok().map(Datum::Timestamp),
            TypeKind::TimestampTz => {
                types::parse_timestamp_tz(&text).ok().map(|(at, offset)| Datum::Instant(at, offset))
            }
            _ => None,
        };
        parsed.unwrap_or_else(|| text.into())
    }

    /// Reads a value that a column admitted when it may have had another type. What does not fit
    /// `kind` is NULL.
    pub fn from_any(value: Value, kind: TypeKind) -> Datum {
        cast(Datum::from_stored(value, TypeKind::Unspecified), kind.into(), Casting::Lenient)
            .unwrap_or_default()
    }

    /// Reads a row that `columns` have admitted.
    pub fn from_row(row: Row, columns: &[Column]) -> Vec<Datum> {
        let mut values = Vec::with_capacity(columns.len() + 1);
        let pairs = row.values.into_iter().zip(columns);
        values.extend(pairs.map(|(value, of)| Datum::from_stored(value, of.column_type().kind())));
        values
    }

    /// Reads a caller's value as `kind` or, if that is unspecified, as what it is. Text then has
    /// no kind yet.
    pub fn from_parameter(value: Value, kind: TypeKind) -> Result<(Datum, TypeKind)> {
        let own = match value.kind {
            None | Some(Kind::TextValue(_)) => TypeKind::Unspecified,
            Some(Kind::BoolValue(_)) => TypeKind::Bool,
            Some(Kind::IntegerValue(_)) => TypeKind::Int64,
            Some(Kind::DoubleValue(_)) => TypeKind::Float64,
            Some(Kind::BytesValue(_)) => TypeKind::Bytes,
        };
        let datum = Datum::from_stored(value, own);
        match kind {
            TypeKind::Unspecified => Ok((datum, own)),
            _ => Ok((cast(datum, kind.into(), Casting::Assignment)?, kind)),
        }
    }

    /// The form in which it is stored and sent.
    pub fn to_value(&self) -> Value {
        match self {
            Datum::Null => Value::NULL,
            Datum::Bool(value) => (*value).into(),
            Datum::Int(value) => (*value).into(),
            Datum::Float(value) => (*value).into(),
            Datum::Bytes(value) => (**value).into(),
            Datum::Text(value) => (**value).into(),
            Datum::Timestamp(at) => at.to_string().into(),
            Datum::Instant(at, offset) => types::format_timestamp_tz(*at, *offset).into(),
            Datum::Decimal(_) | Datum::Date(_) | Datum::Time(_) => self.to_string().into(),
        }
    }

    /// A time in UTC, from microseconds since 1970.
    pub fn from_micros(micros: i64) -> Datum {
        let time = jiff::Timestamp::from_microsecond(micros);
        time.map_or(Datum::Null, |time| Datum::Timestamp(Offset::UTC.to_datetime(time)))
    }

    /// Nanoseconds since 1970, for a timestamp. One with no zone is in UTC.
    pub fn nanos(&self) -> Option<i128> {
        let (at, offset) = match self {
            Datum::Timestamp(at) => (at, 0),
            Datum::Instant(at, offset) => (at, offset.seconds()),
            _ => return None,
        };
        Some(at.duration_since(time::EPOCH).as_nanos() - i128::from(offset) * 1_000_000_000)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Datum::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Datum::Bool(true))
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Datum::Int(value) = self { Some(*value) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Datum::Text(value) = self { Some(value) } else { None }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Datum::Bytes(value) = self { Some(value) } else { None }
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        size_of::<Datum>()
            + match self {
                Datum::Text(text) => 16 + text.len(),
                Datum::Bytes(bytes) => 16 + bytes.len(),
                Datum::Decimal(exact) => 64 + exact.as_bigint_and_scale().0.bits() as usize / 8,
                _ => 0,
            }
    }
}

/// Refuses to work with a number or a date that only a source has.
fn foreign(value: &Datum) -> sillage_proto::Error {
    let value = sillage_proto::excerpt(&value.to_string());
    crate::error::bad_value(
        "22003",
        format!("{value} cannot be worked with; leave such rows out with WHERE"),
    )
}

/// Equal floats have equal bits, and NaN sorts above all others.
fn normal(float: f64) -> f64 {
    if float.is_nan() { f64::NAN.abs() } else { float + 0.0 }
}

impl Ord for Datum {
    fn cmp(&self, other: &Datum) -> Ordering {
        use Datum::*;
        match (self, other) {
            (Bool(a), Bool(b)) => a.cmp(b),
            (Int(a), Int(b)) => a.cmp(b),
            (Float(a), Float(b)) => normal(*a).total_cmp(&normal(*b)),
            (Decimal(a), Decimal(b)) => a.cmp(b),
            (Text(a), Text(b)) => a.cmp(b),
            (Bytes(a), Bytes(b)) => a.cmp(b),
            (Date(a), Date(b)) => a.cmp(b),
            (Time(a), Time(b)) => a.cmp(b),
            (Timestamp(a), Timestamp(b)) => a.cmp(b),
            // Among numbers or dates, text is a value that only a source has.
            (Text(foreign), other) if !other.is_null() => {
                if types::is_below_all(foreign) {
                    Ordering::Less
                } else {
                    Ordering::Greater
                }
            }
            (own, Text(_)) if !own.is_null() => other.cmp(self).reverse(),
            _ => (self.is_null(), self.nanos()).cmp(&(other.is_null(), other.nanos())),
        }
    }
}

impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Datum) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum {
    fn eq(&self, other: &Datum) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.cmp(other).is_eq()
    }
}

impl Eq for Datum {}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Datum::Null => state.write_u8(2),
            Datum::Bool(value) => value.hash(state),
            Datum::Int(value) => value.hash(state),
            Datum::Float(value) => normal(*value).to_bits().hash(state),
            Datum::Decimal(value) => value.normalized().into_bigint_and_scale().hash(state),
            Datum::Text(value) => value.hash(state),
            Datum::Bytes(value) => value.hash(state),
            Datum::Date(value) => value.hash(state),
            Datum::Time(value) => value.hash(state),
            Datum::Timestamp(_) | Datum::Instant(..) => self.nanos().hash(state),
        }
    }
}

/// What a cast to text gives.
impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Datum::Text(value) => f.write_str(value),
            Datum::Decimal(value) => value.write_plain_string(f),
            Datum::Date(value) => value.fmt(f),
            Datum::Time(value) => value.fmt(f),
            Datum::Float(value) if value.fract() == 0.0 && value.abs() < 1e15 => value.fmt(f),
            Datum::Instant(at, offset)
                if *offset != Offset::UTC && time::to_utc(*at, *offset).is_ok() =>
            {
                Datum::Instant(time::to_utc(*at, *offset).unwrap_or(*at), Offset::UTC).fmt(f)
            }
            Datum::Timestamp(_) | Datum::Instant(..) => {
                f.write_str(&self.to_value().to_string().replace('T', " ").replace('Z', "+00"))
            }
            _ => self.to_value().fmt(f),
        }
    }
}

macro_rules! datum_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Datum {
            fn from(value: $source) -> Datum {
                Datum::$variant(value.into())
            }
        }
    )*};
}

datum_from!(
    bool => Bool, i32 => Int, u32 => Int, i64 => Int, f64 => Float, &str => Text, String => Text,
    &[u8] => Bytes, Vec<u8> => Bytes
);

impl From<sillage_proto::Lsn> for Datum {
    fn from(lsn: sillage_proto::Lsn) -> Datum {
        lsn.to_bytes()[..].into()
    }
}

impl<T: Into<Datum>> From<Option<T>> for Datum {
    fn from(value: Option<T>) -> Datum {
        value.map_or(Datum::Null, Into::into)
    }
}
