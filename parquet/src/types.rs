//! The types that are written, and the way of our values into them and back.

use std::{borrow::Cow, fmt, str::FromStr};

use sillage_proto::{
    types::Moment,
    v1::{ColumnType, TypeKind as T, Value, value::Kind},
};

/// The most digits of a decimal.
pub const DIGITS: u32 = 38;
/// From 1970, where Parquet counts from, to 2000, where a [`Moment`] does.
const EPOCH_DAYS: i64 = 10_957;
const DAY_NANOS: i128 = 86_400_000_000_000;
const EPOCH_NANOS: i128 = EPOCH_DAYS as i128 * DAY_NANOS;

/// A column's type. It prints and parses as Iceberg names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Type {
    Boolean,
    Int,
    Long,
    Double,
    Decimal { precision: u32, scale: u32 },
    Date,
    Timestamp,
    TimestampTz,
    String,
    Binary,
}

/// A value as a file has it.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
#[allow(missing_docs)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    /// An integer, or the days or the microseconds since 1970.
    Int(i64),
    Double(f64),
    /// A decimal without its point.
    Decimal(i128),
    /// Bytes, or UTF-8.
    Bytes(Cow<'a, [u8]>),
}

impl Cell<'_> {
    /// The cell with bytes of its own.
    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Cell::Null => Cell::Null,
            Cell::Bool(own) => Cell::Bool(own),
            Cell::Int(own) => Cell::Int(own),
            Cell::Double(own) => Cell::Double(own),
            Cell::Decimal(own) => Cell::Decimal(own),
            Cell::Bytes(own) => Cell::Bytes(own.into_owned().into()),
        }
    }
}

impl Type {
    /// The type for one of our columns. Spark cannot read a table that has a time of day, nor Athena one
    /// that has a UUID, so those are text.
    pub fn of(ours: ColumnType) -> Type {
        match (ours.kind(), ours.precision) {
            (T::Bool, _) => Type::Boolean,
            (T::Int16 | T::Int32, _) => Type::Int,
            (T::Int64, _) => Type::Long,
            (T::Float64, _) => Type::Double,
            (T::Decimal, Some(precision @ ..=DIGITS)) => {
                Type::Decimal { precision, scale: ours.scale.unwrap_or(0) }
            }
            (T::Date, _) => Type::Date,
            (T::Timestamp, _) => Type::Timestamp,
            (T::TimestampTz, _) => Type::TimestampTz,
            (T::Bytes, _) => Type::Binary,
            _ => Type::String,
        }
    }

    /// Our type that holds every value of this one.
    pub fn ours(self) -> ColumnType {
        ColumnType::from(match self {
            Type::Boolean => T::Bool,
            Type::Int => T::Int32,
            Type::Long => T::Int64,
            Type::Double => T::Float64,
            Type::Decimal { precision, scale } => {
                let (precision, scale) = (Some(precision), Some(scale));
                return ColumnType { precision, scale, ..T::Decimal.into() };
            }
            Type::Date => T::Date,
            Type::Timestamp => T::Timestamp,
            Type::TimestampTz => T::TimestampTz,
            Type::String => T::Text,
            Type::Binary => T::Bytes,
        })
    }

    /// Whether each cell of this type is the same value in `other`.
    pub fn promotes_to(self, other: Type) -> bool {
        match (self, other) {
            (
                Type::Decimal { precision, scale },
                Type::Decimal { precision: most, scale: same },
            ) => precision <= most && scale == same,
            _ => self == other || (self, other) == (Type::Int, Type::Long),
        }
    }

    /// A value as a cell of this type. The error says which values the type holds.
    pub fn cell(self, value: &Value) -> Result<Cell<'_>, &'static str> {
        let Some(kind) = &value.kind else { return Ok(Cell::Null) };
        let cell = match (self, kind) {
            (Type::String, Kind::TextValue(text)) => Some(Cell::Bytes(text.as_bytes().into())),
            (Type::String, _) => Some(Cell::Bytes(value.to_string().into_bytes().into())),
            (Type::Binary, Kind::BytesValue(bytes)) => Some(Cell::Bytes(bytes[..].into())),
            (Type::Boolean, &Kind::BoolValue(own)) => Some(Cell::Bool(own)),
            (Type::Long, &Kind::IntegerValue(own)) => Some(Cell::Int(own)),
            (Type::Int, &Kind::IntegerValue(own)) => {
                i32::try_from(own).ok().map(|_| Cell::Int(own))
            }
            (Type::Double, &Kind::DoubleValue(own)) => Some(Cell::Double(own)),
            (Type::Decimal { precision, scale }, Kind::TextValue(text)) => {
                unscaled(text, precision, scale).map(Cell::Decimal)
            }
            (Type::Decimal { precision, scale }, Kind::IntegerValue(own)) => {
                unscaled(&own.to_string(), precision, scale).map(Cell::Decimal)
            }
            (Type::Date, Kind::TextValue(text)) => since_1970(T::Date, text, DAY_NANOS),
            (Type::Timestamp, Kind::TextValue(text)) => since_1970(T::Timestamp, text, 1000),
            (Type::TimestampTz, Kind::TextValue(text)) => since_1970(T::TimestampTz, text, 1000),
            _ => None,
        };
        cell.ok_or(match self {
            Type::Date => "it holds only finite, whole dates",
            Type::Timestamp | Type::TimestampTz => {
                "it holds only finite times before the year 294247, to the microsecond"
            }
            Type::Decimal { .. } => "it holds only numbers of that size",
            _ => "it holds no such value",
        })
    }

    /// A cell of this type as our value. `None` if we have no such value.
    pub fn value(self, cell: Cell) -> Option<Value> {
        Some(match (self, cell) {
            (_, Cell::Null) => Value::NULL,
            (_, Cell::Bool(own)) => own.into(),
            (_, Cell::Double(own)) => own.into(),
            (Type::Decimal { scale, .. }, Cell::Decimal(own)) => decimal_text(own, scale).into(),
            (Type::Date, Cell::Int(days)) => moment(T::Date, i128::from(days) * DAY_NANOS)?,
            (Type::Timestamp, Cell::Int(own)) => moment(T::Timestamp, i128::from(own) * 1000)?,
            (Type::TimestampTz, Cell::Int(own)) => moment(T::TimestampTz, i128::from(own) * 1000)?,
            (_, Cell::Int(own)) => own.into(),
            (Type::String, Cell::Bytes(own)) => String::from_utf8(own.into_owned()).ok()?.into(),
            (_, Cell::Bytes(own)) => own.into_owned().into(),
            (_, Cell::Decimal(_)) => return None,
        })
    }
}

/// A date or a timestamp, in whole units of `unit` nanoseconds.
fn since_1970(kind: T, text: &str, unit: i128) -> Option<Cell<'static>> {
    let nanos =
        Moment::parse(kind, text).filter(|own| own.is_finite())?.total_nanos() + EPOCH_NANOS;
    let units = nanos / unit;
    i64::try_from(units).ok().filter(|_| units * unit == nanos).map(Cell::Int)
}

/// The date or the timestamp that is `nanos` after the start of 1970.
pub fn moment(kind: T, nanos: i128) -> Option<Value> {
    let moment = Moment::from_nanos(kind, nanos - EPOCH_NANOS)?;
    let ours = moment.ours().filter(|_| moment.is_ordinary());
    Some(ours.unwrap_or_else(|| moment.to_string()).into())
}

fn unscaled(text: &str, precision: u32, scale: u32) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    let mut all = 0i128;
    for digit in whole.bytes().chain(fraction.bytes()) {
        all = all.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())?;
    }
    let all = all.checked_mul(10i128.pow(scale.checked_sub(fraction.len() as u32)?))?;
    (!whole.is_empty() && all < 10i128.pow(precision)).then_some(sign * all)
}

fn decimal_text(unscaled: i128, scale: u32) -> String {
    let (sign, scale) = (if unscaled < 0 { "-" } else { "" }, scale as usize);
    let mut text = format!("{sign}{:01$}", unscaled.unsigned_abs(), scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    text
}

const NAMES: [(Type, &str); 9] = [
    (Type::Boolean, "boolean"),
    (Type::Int, "int"),
    (Type::Long, "long"),
    (Type::Double, "double"),
    (Type::Date, "date"),
    (Type::Timestamp, "timestamp"),
    (Type::TimestampTz, "timestamptz"),
    (Type::String, "string"),
    (Type::Binary, "binary"),
];

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Decimal { precision, scale } => write!(f, "decimal({precision}, {scale})"),
            _ => f.write_str(NAMES.iter().find(|own| own.0 == *self).map_or("", |own| own.1)),
        }
    }
}

impl FromStr for Type {
    type Err = ();

    fn from_str(name: &str) -> Result<Type, ()> {
        let decimal = || {
            let (precision, scale) =
                name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            Type::decimal(precision.trim().parse().ok()?, scale.trim().parse().ok()?)
        };
        NAMES.iter().find(|own| own.1 == name).map(|own| own.0).or_else(decimal).ok_or(())
    }
}

impl Type {
    /// The decimal of these digits, if there is one.
    pub(crate) fn decimal(precision: i32, scale: i32) -> Option<Type> {
        let (precision, scale) = (u32::try_from(precision).ok()?, u32::try_from(scale).ok()?);
        ((1..=DIGITS).contains(&precision) && scale <= precision)
            .then_some(Type::Decimal { precision, scale })
    }
}

/// Reads an integer in two's complement, with its highest byte first.
pub fn from_big_endian(bytes: &[u8]) -> Option<i128> {
    let (head, tail) = bytes.split_at(bytes.len().saturating_sub(16));
    let sign = if *tail.first()? >= 0x80 { 0xFF } else { 0 };
    let mut all = [sign; 16];
    all[16 - tail.len()..].copy_from_slice(tail);
    head.iter().all(|byte| *byte == sign).then_some(i128::from_be_bytes(all))
}
