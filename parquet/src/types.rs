//! The types that are written, and the way of our values into them and back.

use std::{borrow::Cow, fmt, str::FromStr};

use sillage_proto::{
    Borrowed,
    types::Moment,
    v1::{ColumnType, TypeKind as T, Value},
};

/// The most digits of a decimal.
pub const DIGITS: u32 = 38;
/// From 1970, where Parquet counts from, to 2000, where a [`Moment`] does.
const EPOCH_DAYS: i64 = 10_957;
pub const DAY_NANOS: i128 = 86_400_000_000_000;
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
        value.kind.as_ref().map_or(Ok(Cell::Null), |kind| self.fit(kind.into()))
    }

    /// The same, for a value that is read in place.
    #[inline]
    pub fn fit(self, value: Borrowed<'_>) -> Result<Cell<'_>, &'static str> {
        use Borrowed as B;
        let cell = match (self, value) {
            (Type::String, B::Text(text)) => Some(Cell::Bytes(text.as_bytes().into())),
            (Type::String, _) => {
                Some(Cell::Bytes(Value::from(value).to_string().into_bytes().into()))
            }
            (Type::Binary, B::Bytes(bytes)) => Some(Cell::Bytes(bytes.into())),
            (Type::Boolean, B::Bool(own)) => Some(Cell::Bool(own)),
            (Type::Long, B::Integer(own)) => Some(Cell::Int(own)),
            (Type::Int, B::Integer(own)) => i32::try_from(own).ok().map(|_| Cell::Int(own)),
            (Type::Double, B::Double(own)) => Some(Cell::Double(own)),
            (Type::Decimal { precision, scale }, B::Text(text)) => {
                unscaled(text, precision, scale).map(Cell::Decimal)
            }
            (Type::Decimal { precision, scale }, B::Integer(own)) => {
                unscaled(&own.to_string(), precision, scale).map(Cell::Decimal)
            }
            (Type::Date, B::Text(text)) => {
                finite(T::Date, text).map(|own| Cell::Int(i64::from(own.day) + EPOCH_DAYS))
            }
            (Type::Timestamp, B::Text(text)) => microseconds(T::Timestamp, text),
            (Type::TimestampTz, B::Text(text)) => microseconds(T::TimestampTz, text),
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

fn finite(kind: T, text: &str) -> Option<Moment> {
    Moment::parse(kind, text).filter(|own| own.is_finite())
}

fn microseconds(kind: T, text: &str) -> Option<Cell<'static>> {
    let Moment { day, nanos, .. } = finite(kind, text).filter(|own| own.nanos % 1000 == 0)?;
    (i64::from(day) + EPOCH_DAYS)
        .checked_mul(86_400_000_000)?
        .checked_add(nanos / 1000)
        .map(Cell::Int)
}

/// The date or the timestamp that is `nanos` after the start of 1970.
pub fn moment(kind: T, nanos: i128) -> Option<Value> {
    let moment = Moment::from_nanos(kind, nanos - EPOCH_NANOS)?;
    let ours = moment.ours().filter(|_| moment.is_ordinary());
    Some(ours.unwrap_or_else(|| moment.to_string()).into())
}

fn unscaled(text: &str, precision: u32, scale: u32) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let point = digits.bytes().position(|own| own == b'.').unwrap_or(digits.len());
    let (whole, fraction) =
        (digits[..point].trim_start_matches('0'), digits.get(point + 1..).unwrap_or_default());
    let fraction = fraction.trim_end_matches('0');
    let zeros = (scale as usize)
        .checked_sub(fraction.len())
        .filter(|_| point > 0 && whole.len() <= (precision - scale) as usize)?;
    let mut all = whole.bytes().chain(fraction.bytes()).chain(std::iter::repeat_n(b'0', zeros));
    all.try_fold(0i128, |all, digit| {
        digit.is_ascii_digit().then(|| all * 10 + i128::from(digit - b'0'))
    })
    .map(|all| sign * all)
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
