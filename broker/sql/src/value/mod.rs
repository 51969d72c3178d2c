//! SQL values as the executor holds them, and their conversion to and from the stored form.
//!
//! The binder casts both sides of every comparison to one kind, so a [`Datum`] is only ever
//! compared with another of its kind. The order is PostgreSQL's, with NULL last. `crate::keys`
//! makes up for where stored keys sort differently.

pub(crate) mod arithmetic;
mod array;
mod cast;
pub mod comparable;
pub(crate) mod interval;
mod jsonb;

pub(crate) mod time;

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    mem::discriminant,
    sync::Arc,
};

pub use array::Array;
use bigdecimal::{BigDecimal, Signed, ToPrimitive};
pub use cast::{Casting, can_cast, cast};
use jiff::{
    civil::{Date, DateTime, Time},
    tz::Offset,
};
use jsonb::Document;
use sillage_proto::{
    Result,
    types::{self, Moment, Variant},
    v1::{Column, ColumnType, Row, TypeKind, Value, value::Kind},
};

/// A SQL value. Its exact type is known from the plan, and is not stored with it.
#[derive(Clone, Debug, Default)]
pub enum Datum {
    #[default]
    Null,
    Bool(bool),
    /// An integer of any width.
    Int(i64),
    Float(f64),
    Real(f32),
    /// A finite decimal. Its scale is never negative.
    Decimal(Arc<BigDecimal>),
    /// A decimal that is NaN or infinite.
    Nonfinite(f64),
    /// Text. Also a UUID or a `json` document, in its stored form.
    Text(Arc<str>),
    /// A `char(n)` with its padding, which no comparison sees.
    Char(Arc<str>),
    Jsonb(Arc<Document>),
    Bytes(Arc<[u8]>),
    Date(Date),
    Time(Time),
    Timestamp(DateTime),
    /// A local time, and its offset from UTC.
    Instant(DateTime, Offset),
    /// A date or a time that is kept in PostgreSQL's spelling: an infinity, a year BC or past 9999,
    /// or 24:00.
    Far(Moment),
    Array(Arc<Array>),
}

impl Datum {
    /// Decodes a value that was stored in a column of type `of`.
    pub fn from_stored(value: Value, of: impl Into<ColumnType>) -> Datum {
        let of: ColumnType = of.into();
        let kind = of.kind();
        let text = match value.kind {
            None => return Datum::Null,
            Some(Kind::BoolValue(value)) => return Datum::Bool(value),
            Some(Kind::IntegerValue(value)) => return Datum::Int(value),
            Some(Kind::DoubleValue(value)) if of.variant == Variant::Real => {
                return Datum::Real(types::real_from_stored(value));
            }
            Some(Kind::DoubleValue(value)) => return Datum::Float(value),
            Some(Kind::BytesValue(value)) => return value.into(),
            Some(Kind::TextValue(text)) => text,
        };
        let parsed = match kind {
            TypeKind::Text if of.variant == Variant::Char => return Datum::Char(text.into()),
            TypeKind::Text if let Variant::Array(of) = of.variant => {
                cast::to_array(&text.as_str().into(), of).ok()
            }
            TypeKind::Json if of.variant == Variant::Jsonb => {
                return Datum::Jsonb(Document::new(text));
            }
            TypeKind::Decimal => match types::parse_nonfinite(&text) {
                Some(special) => Some(Datum::Nonfinite(special)),
                None => text.parse().ok().map(|exact| Datum::Decimal(Arc::new(exact))),
            },
            TypeKind::Date => types::parse_date(&text).ok().map(Datum::Date),
            TypeKind::Time => types::parse_time(&text).ok().map(Datum::Time),
            TypeKind::Timestamp => types::parse_timestamp(&text).ok().map(Datum::Timestamp),
            TypeKind::TimestampTz => {
                types::parse_timestamp_tz(&text).ok().map(|(at, offset)| Datum::Instant(at, offset))
            }
            _ => None,
        };
        let far = || match kind {
            TypeKind::Time => Moment::parse_span(&text),
            _ => Moment::parse_foreign(kind, &text),
        };
        parsed.or_else(|| far().map(Datum::Far)).unwrap_or_else(|| text.into())
    }

    /// Decodes a value that was stored when its column may have had another type. A value that
    /// cannot be cast to the present kind becomes NULL.
    pub fn from_any(value: Value, of: ColumnType) -> Datum {
        let to = match of.variant {
            Variant::Real | Variant::Char => ColumnType::from(of.kind()).with(of.variant),
            _ => of.kind().into(),
        };
        match cast(Datum::from_stored(value, of), to, Casting::Lenient).unwrap_or_default() {
            Datum::Text(text) if of.variant == Variant::Jsonb => Datum::Jsonb(Document::new(text)),
            datum => datum,
        }
    }

    /// Decodes a row that was stored with these `columns`.
    pub fn from_row(row: Row, columns: &[Column]) -> Vec<Datum> {
        let mut values = Vec::with_capacity(columns.len() + 1);
        let pairs = row.values.into_iter().zip(columns);
        values.extend(pairs.map(|(value, of)| Datum::from_stored(value, of.column_type())));
        values
    }

    /// Converts a client's parameter to `kind`, and returns the kind that it then has. If `kind` is
    /// unspecified the value keeps its own, and text stays untyped.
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

    /// Encodes the value as it is stored and sent.
    pub fn to_value(&self) -> Value {
        match self {
            Datum::Null => Value::NULL,
            Datum::Bool(value) => (*value).into(),
            Datum::Int(value) => (*value).into(),
            Datum::Float(value) => (*value).into(),
            Datum::Real(value) => types::real_to_stored(*value).into(),
            Datum::Bytes(value) => (**value).into(),
            Datum::Date(date) => date.to_string().into(),
            Datum::Text(value) | Datum::Char(value) => (**value).into(),
            Datum::Jsonb(document) => (*document.text).into(),
            Datum::Timestamp(at) => at.to_string().into(),
            Datum::Instant(at, offset) => types::format_timestamp_tz(*at, *offset).into(),
            Datum::Decimal(_)
            | Datum::Nonfinite(_)
            | Datum::Time(_)
            | Datum::Far(_)
            | Datum::Array(_) => self.to_string().into(),
        }
    }

    /// Encodes the value for `column`, whose type it must already have been cast to.
    pub fn to_stored(&self, column: &Column) -> Result<Value> {
        let mut value = self.to_value();
        let is_unusual = match self {
            Datum::Date(date) => date.year() < 1,
            Datum::Timestamp(at) | Datum::Instant(at, _) => at.year() < 1,
            other => matches!(other, Datum::Far(_) | Datum::Nonfinite(_)),
        };
        if is_unusual {
            column.admit(&mut value).map_err(|error| error.with("column", &column.name))?;
        }
        Ok(value)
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

    /// The value as a point in time in UTC, if it is a date or a time.
    pub fn moment(&self) -> Option<Moment> {
        Some(match *self {
            Datum::Date(date) => Moment::from_civil(TypeKind::Date, date.into()),
            Datum::Time(at) => {
                Moment::from_civil(TypeKind::Time, time::EPOCH.date().to_datetime(at))
            }
            Datum::Timestamp(at) => Moment::from_civil(TypeKind::Timestamp, at),
            Datum::Instant(at, offset) => {
                let local = Moment::from_civil(TypeKind::TimestampTz, at);
                let ahead = i128::from(offset.seconds()) * 1_000_000_000;
                Moment::from_nanos(local.kind, local.total_nanos() - ahead)?
            }
            Datum::Far(moment) => moment,
            _ => return None,
        })
    }

    /// A float with the number's sign, which is zero, infinite or NaN exactly if the number is. A
    /// decimal's magnitude is not kept.
    pub(crate) fn approximate(&self) -> f64 {
        match self {
            Datum::Int(value) => *value as f64,
            Datum::Float(value) | Datum::Nonfinite(value) => *value,
            Datum::Real(value) => (*value).into(),
            Datum::Decimal(value) => value.signum().to_f64().unwrap_or(0.0),
            _ => f64::NAN,
        }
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
        match self {
            Datum::Text(value) | Datum::Char(value) => Some(value),
            Datum::Jsonb(document) => Some(&document.text),
            _ => None,
        }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Datum::Bytes(value) = self { Some(value) } else { None }
    }

    /// A member of a `json` or `jsonb` document, which is of the same type.
    pub(crate) fn member(&self, text: &str) -> Datum {
        if matches!(self, Datum::Jsonb(_)) {
            Datum::Jsonb(Document::new(text))
        } else {
            text.into()
        }
    }

    /// About how many bytes of memory the value takes.
    pub fn size(&self) -> usize {
        size_of::<Datum>()
            + match self {
                Datum::Text(text) | Datum::Char(text) => 16 + text.len(),
                Datum::Jsonb(document) => 80 + 2 * document.text.len(),
                Datum::Bytes(bytes) => 16 + bytes.len(),
                Datum::Array(array) => 48 + array.items.iter().map(Datum::size).sum::<usize>(),
                Datum::Decimal(exact) => 64 + exact.as_bigint_and_scale().0.bits() as usize / 8,
                _ => 0,
            }
    }
}

/// The error for computing with a number or a date that only a source's types can represent.
pub(crate) fn unusable(value: &Datum) -> sillage_proto::Error {
    let value = sillage_proto::excerpt(&value.to_string());
    let message = format!("{value} cannot be worked with; leave such rows out with WHERE");
    crate::error::bad_value("22003", message)
}

/// Normalizes a float so that equal floats have equal bits, and NaN sorts above all others.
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
            (Real(_), Real(_)) | (Decimal(_) | Nonfinite(_), Decimal(_) | Nonfinite(_)) => {
                normal(self.approximate()).total_cmp(&normal(other.approximate()))
            }
            (Text(a), Text(b)) => a.cmp(b),
            (Char(a), Char(b)) => a.trim_end_matches(' ').cmp(b.trim_end_matches(' ')),
            // Not PostgreSQL's order, so the binder allows only equality.
            (Jsonb(a), Jsonb(b)) => a.comparison_key().cmp(b.comparison_key()),
            (Bytes(a), Bytes(b)) => a.cmp(b),
            (Array(a), Array(b)) => a.items.cmp(&b.items),
            (Date(a), Date(b)) => a.cmp(b),
            (Time(a), Time(b)) => a.cmp(b),
            (Timestamp(a), Timestamp(b)) => a.cmp(b),
            // Text among numbers or dates is a source's value that the kind cannot represent.
            (Text(a), b) if let Some((next, b)) = types::after_partial_date(a).zip(b.moment()) => {
                let next = Moment::from_civil(TypeKind::Date, next.into());
                next.total_nanos().cmp(&b.total_nanos()).then(Ordering::Less)
            }
            (Text(a), b) if !b.is_null() && types::is_below_all(a) => Ordering::Less,
            (Text(_), b) if !b.is_null() => Ordering::Greater,
            (own, Text(_)) if !own.is_null() => other.cmp(self).reverse(),
            _ => {
                let place = |of: &Datum| (of.is_null(), of.moment().map(Moment::total_nanos));
                place(self).cmp(&place(other))
            }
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
        match (self, other) {
            (Datum::Far(far), near) | (near, Datum::Far(far)) => near.moment() == Some(*far),
            _ => discriminant(self) == discriminant(other) && self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Datum {}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Datum::Null => state.write_u8(2),
            Datum::Bool(value) => value.hash(state),
            Datum::Int(value) => value.hash(state),
            Datum::Float(_) | Datum::Real(_) | Datum::Nonfinite(_) => {
                normal(self.approximate()).to_bits().hash(state)
            }
            Datum::Decimal(value) => value.normalized().into_bigint_and_scale().hash(state),
            Datum::Text(value) => value.hash(state),
            Datum::Jsonb(document) => document.comparison_key().hash(state),
            Datum::Bytes(value) => value.hash(state),
            Datum::Array(array) => array.items.hash(state),
            Datum::Char(value) => value.trim_end_matches(' ').hash(state),
            _ => self.moment().map(Moment::total_nanos).hash(state),
        }
    }
}

/// What a cast to text gives, but for bytes, which print as an LSN does.
impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Datum::Text(value) | Datum::Char(value) => f.write_str(value),
            Datum::Jsonb(document) => f.write_str(&document.text),
            Datum::Decimal(value) => value.write_plain_string(f),
            Datum::Array(array) => array.fmt(f),
            Datum::Float(value) | Datum::Nonfinite(value) => {
                f.write_str(&types::format_double(*value))
            }
            Datum::Real(value) => f.write_str(&types::format_real(*value)),
            _ => match self.moment() {
                Some(moment) => moment.fmt(f),
                None => self.to_value().fmt(f),
            },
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
