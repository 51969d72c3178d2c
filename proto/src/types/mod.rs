//! Column types, and the canonical form in which each type stores its values.
//!
//! Every value enters a table through [`ColumnType::admit`]. That takes a value of the type's own
//! kind, or the value's text, and either produces the stored form or says why the value does not
//! fit. It never rounds, truncates or shifts a value, and leaves a stored form unchanged.
//! [`Column::admit`] adds the rules of PostgreSQL's types on top.

pub mod array;
mod decimal;
mod float;
mod moment;
mod temporal;
pub(crate) mod variant;

use std::fmt;

use prost::Message;

pub use decimal::Decimal;
pub use float::{format_double, format_real, real_from_stored, real_to_stored};
pub use moment::{Moment, after_partial_date};
pub use temporal::{
    format_timestamp_tz, parse_date, parse_time, parse_timestamp, parse_timestamp_tz,
};
pub use variant::{Collation, ENUM_NOTE, Foreign, Reg, Variant};

use crate::{
    Error, Reason, Result,
    encoded::Borrowed,
    excerpt, limits,
    v1::{Column, ColumnType, Row, TypeKind, Value, value::Kind},
};

/// The longest `char(n)`, as in PostgreSQL.
pub const CHAR_LENGTH: u32 = 10 << 20;

impl From<TypeKind> for ColumnType {
    fn from(kind: TypeKind) -> ColumnType {
        ColumnType { kind: kind.into(), ..ColumnType::default() }
    }
}

impl ColumnType {
    /// Checks that the kind is known, and that the precision, scale and length suit the kind.
    pub fn validate(&self) -> Result<()> {
        let (kind, most) = (self.kind(), limits::DECIMAL_DIGITS as u32);
        let problem = if kind == TypeKind::Unspecified {
            "it has no type; set type.kind".to_owned()
        } else if kind != TypeKind::Decimal && (self.precision.is_some() || self.scale.is_some()) {
            "only a decimal has a precision or a scale; leave them out".to_owned()
        } else if !matches!(kind, TypeKind::Text | TypeKind::Bytes) && self.max_length.is_some() {
            "only text and bytes have a max_length; leave it out".to_owned()
        } else if self.max_length == Some(0) {
            "max_length is 0; leave it out to set no limit".to_owned()
        } else if self.precision.is_some_and(|precision| !(1..=most).contains(&precision)) {
            format!("the precision must be from 1 to {most}")
        } else if self.scale.unwrap_or(0) > self.precision.unwrap_or(most) {
            "the scale must not be above the precision".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }

    /// The type's name in SQL, such as `bigint` or `varchar(50)`.
    pub fn sql_name(&self) -> String {
        let name = match self.kind() {
            TypeKind::Bool => "bit",
            TypeKind::Int16 => "smallint",
            TypeKind::Int32 => "int",
            TypeKind::Int64 => "bigint",
            TypeKind::Float64 => "float",
            TypeKind::Decimal => "decimal",
            TypeKind::Text | TypeKind::Unspecified => "varchar",
            TypeKind::Bytes => "varbinary",
            TypeKind::Date => "date",
            TypeKind::Time => "time",
            TypeKind::Timestamp => "datetime2",
            TypeKind::TimestampTz => "datetimeoffset",
            TypeKind::Uuid => "uniqueidentifier",
            TypeKind::Json => "json",
        };
        let own = self.to_string();
        format!("{name}{}", &own[own.find('(').unwrap_or(own.len())..])
    }

    /// Turns `value` into the form that a column of this type stores. NULL stays NULL. On failure
    /// the value is left as it was.
    pub fn admit(&self, value: &mut Value) -> Result<()> {
        let Some(given) = &value.kind else { return Ok(()) };
        match self.convert(given.into()) {
            Ok(None) => Ok(()),
            Ok(stored) => {
                value.kind = stored;
                Ok(())
            }
            Err(advice) => {
                let message = format!("{} does not fit {self}: {advice}", describe(value));
                Err(Error::new(Reason::InvalidValue, message))
            }
        }
    }

    /// The stored form of `given`, or `None` if `given` is already in that form.
    fn convert(&self, given: Borrowed) -> Result<Option<Kind>, String> {
        use {Borrowed as B, TypeKind as T};
        let text = |text: String| Some(Kind::TextValue(text));
        Ok(match (self.kind(), given) {
            (T::Bool, B::Bool(_)) | (T::Float64, B::Double(_)) => None,
            (T::Bool, B::Text(given)) => Some(Kind::BoolValue(parse_bool(given)?)),
            (T::Bool, B::Integer(bit @ (0 | 1))) => Some(Kind::BoolValue(bit == 1)),
            (T::Int16 | T::Int32 | T::Int64, B::Integer(given)) => {
                self.integer(given.into()).map(|_| None)?
            }
            (T::Int16 | T::Int32 | T::Int64, B::Text(given)) => {
                let given = given.parse().or(Err("write a whole number, such as -42"))?;
                Some(Kind::IntegerValue(self.integer(given)?))
            }
            (T::Float64, B::Integer(given)) if given as f64 as i128 == i128::from(given) => {
                Some(Kind::DoubleValue(given as f64))
            }
            (T::Float64, B::Text(given)) => Some(Kind::DoubleValue(parse_float(given)?)),
            (T::Decimal, B::Integer(given)) => text(self.decimal(&given.to_string())?),
            (T::Decimal, B::Text(given))
                if Decimal::is_fitted(given, self.precision, self.fixed_scale()) =>
            {
                None
            }
            (T::Decimal, B::Text(given)) => text(self.decimal(given)?),
            (T::Decimal, B::Double(_)) => {
                return Err("a float is not exact; send text".into());
            }
            // A text has no more characters than bytes, so most need no counting.
            (T::Text, B::Text(given))
                if self.max_length.is_none_or(|most| given.len() <= most as usize) =>
            {
                None
            }
            (T::Text, B::Text(given)) => {
                self.length(|| given.chars().count(), "characters").map(|()| None)?
            }
            (T::Bytes, B::Bytes(given)) => self.length(|| given.len(), "bytes").map(|()| None)?,
            (T::Bytes, B::Text(given)) => {
                let bytes = parse_hex(given).ok_or("write 0x and two hex digits for each byte")?;
                self.length(|| bytes.len(), "bytes")?;
                Some(Kind::BytesValue(bytes))
            }
            (T::Date, B::Text(given)) => text(parse_date(given)?.to_string()),
            (T::Time, B::Text(given)) => text(parse_time(given)?.to_string()),
            (T::Timestamp, B::Text(given)) => temporal::timestamp_text(given)?.map(Kind::TextValue),
            (T::TimestampTz, B::Text(given)) => text(temporal::timestamp_tz_text(given)?),
            (T::Uuid, B::Text(given)) => {
                let uuid =
                    uuid::Uuid::try_parse(given).or(Err("write 32 hex digits, as 8-4-4-4-12"))?;
                let mut buffer = uuid::Uuid::encode_buffer();
                let stored = uuid.hyphenated().encode_lower(&mut buffer);
                (stored != given).then(|| Kind::TextValue(stored.to_owned()))
            }
            (T::Json, B::Text(given)) => {
                serde_json::from_str::<serde::de::IgnoredAny>(given).map_err(|e| e.to_string())?;
                None
            }
            _ => return Err("send a value of the column's type, or its text".into()),
        })
    }

    fn integer(&self, given: i128) -> Result<i64, String> {
        let most = match self.kind() {
            TypeKind::Int16 => i128::from(i16::MAX),
            TypeKind::Int32 => i128::from(i32::MAX),
            _ => i128::from(i64::MAX),
        };
        if !(-most - 1..=most).contains(&given) {
            return Err(format!("it holds {} to {most}", -most - 1));
        }
        Ok(given as i64)
    }

    fn decimal(&self, given: &str) -> Result<String, String> {
        let decimal = Decimal::parse(given).ok_or("write a number such as -1234.50")?;
        decimal.fit(self.precision, self.fixed_scale())
    }

    fn fixed_scale(&self) -> Option<u32> {
        self.scale.or(self.precision.map(|_| 0))
    }

    fn length(&self, length: impl FnOnce() -> usize, unit: &str) -> Result<(), String> {
        match self.max_length.map(|most| (most as usize, length())) {
            Some((most, length)) if length > most => Err(format!("it has {length} {unit}")),
            _ => Ok(()),
        }
    }
}

/// Parses the non-finite values of PostgreSQL's `numeric`: NaN and the two infinities.
pub fn parse_nonfinite(text: &str) -> Option<f64> {
    let is_word = text.bytes().last().is_some_and(|last| last.is_ascii_alphabetic());
    text.parse().ok().filter(|_| is_word)
}

/// For an out-of-range value that [`Column::admit`] keeps as its source's text: whether the value
/// sorts below every ordinary value. If not, it sorts above them all.
pub fn is_below_all(text: &str) -> bool {
    text.starts_with('-') || text.ends_with(" BC")
}

fn is_before_year_one(text: &str) -> bool {
    text.starts_with("-0") || text.starts_with("0000-")
}

fn describe(value: &Value) -> String {
    match &value.kind {
        Some(Kind::TextValue(text)) => excerpt(text),
        Some(Kind::BytesValue(bytes)) => format!("a value of {} bytes", bytes.len()),
        _ => value.to_string(),
    }
}

fn parse_bool(text: &str) -> Result<bool, &'static str> {
    let among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match (among(["true", "t", "yes", "1"]), among(["false", "f", "no", "0"])) {
        (false, false) => Err("write true or false"),
        (value, _) => Ok(value),
    }
}

fn parse_float(text: &str) -> Result<f64, &'static str> {
    let value: f64 = text.parse().or(Err("write a number such as -1.5e10"))?;
    let digits = text.split(['e', 'E']).next().unwrap_or(text);
    if (value.is_infinite() || value == 0.0) && digits.contains(|c| matches!(c, '1'..='9')) {
        return Err("it is beyond the range of a float; use a decimal column");
    }
    Ok(value)
}

/// Reads PostgreSQL's escape format of `bytea`, in which a backslash is followed by three octal
/// digits or by a second backslash.
pub fn unescape_bytes(text: &str) -> Result<Vec<u8>, &'static str> {
    let (mut text, mut bytes) = (text.as_bytes(), Vec::with_capacity(text.len()));
    loop {
        let (byte, rest) = match text {
            [] => return Ok(bytes),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [b'\\', ..] => return Err("write bytes as \\x and two hex digits for each"),
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}

fn parse_hex(text: &str) -> Option<Vec<u8>> {
    let digits = ["0x", "0X", "\\x"].iter().find_map(|prefix| text.strip_prefix(prefix))?;
    let digit = |byte: u8| char::from(byte).to_digit(16);
    match digits.as_bytes().as_chunks() {
        (pairs, []) => {
            pairs.iter().map(|&[a, b]| Some((digit(a)? * 16 + digit(b)?) as u8)).collect()
        }
        _ => None,
    }
}

/// Prints as `int64`, `text(50)` or `decimal(18,4)`.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Variant::Array(of) = self.variant {
            return write!(f, "{}[]", of.column_type());
        }
        let name = self.kind().as_str_name().trim_start_matches("TYPE_KIND_");
        f.write_str(&name.to_lowercase().replace('_', ""))?;
        match (self.precision.or(self.max_length), self.scale) {
            (None, None) => Ok(()),
            (Some(size), None) => write!(f, "({size})"),
            (size, Some(scale)) => {
                write!(f, "({},{scale})", size.unwrap_or(limits::DECIMAL_DIGITS as u32))
            }
        }
    }
}

impl Column {
    /// A nullable column.
    pub fn new(name: impl Into<String>, column_type: impl Into<ColumnType>) -> Column {
        let mut column = Column { name: name.into(), ..Column::default() };
        column.set_type(column_type.into());
        column
    }

    /// Makes the column refuse NULL.
    #[must_use]
    pub fn required(self) -> Column {
        Column { not_null: true, ..self }
    }

    /// As [`ColumnType::admit`], with two additions. An [open](Column::is_open) column keeps, as
    /// the source's text, a value that our kinds cannot hold. A column that was declared in SQL
    /// pads a `char(n)`, and rounds a `real`.
    pub fn admit(&self, value: &mut Value) -> Result<()> {
        self.admit_as(&self.column_type(), value)
    }

    /// As [`Column::admit`], for a caller that keeps the column's [type](Column::column_type).
    pub fn admit_as(&self, of: &ColumnType, value: &mut Value) -> Result<()> {
        let admitted = of.admit(value);
        self.adjust(of, value, admitted)
    }

    /// As [`Column::admit_as`], for a value that is encoded as a row of one. `None` means that `field`
    /// is the canonical encoding of the stored form already, which is found without a copy.
    pub fn admit_encoded(&self, of: &ColumnType, field: &[u8]) -> Result<Option<Value>> {
        let is_adjusted = |given: &Borrowed| {
            self.is_declared() || matches!(given, Borrowed::Text(text) if is_before_year_one(text))
        };
        let given = Borrowed::read(field).filter(|given| !is_adjusted(given));
        match given.map(|given| of.convert(given)) {
            Some(Ok(None)) => Ok(None),
            Some(Ok(kind)) => {
                let mut value = Value { kind };
                self.adjust(of, &mut value, Ok(())).map(|()| Some(value))
            }
            _ => {
                let values = Row::decode(field).ok().and_then(|row| row.values.try_into().ok());
                let [mut value]: [Value; 1] =
                    values.ok_or_else(|| Error::invalid("a value is malformed; send it again"))?;
                self.admit_as(of, &mut value).map(|()| Some(value))
            }
        }
    }

    /// Applies the column's own rules to a value that its type has `admitted`, or refused.
    fn adjust(&self, of: &ColumnType, value: &mut Value, admitted: Result<()>) -> Result<()> {
        match (&mut value.kind, of.variant) {
            (Some(Kind::TextValue(text)), _) if admitted.is_err() => {
                if !self.is_open() {
                    let ours = Moment::parse_foreign(of.kind(), text).and_then(Moment::ours);
                    let Some(ours) = ours else { return admitted };
                    *text = ours;
                }
                return Ok(());
            }
            (Some(Kind::TextValue(text)), Variant::Char) if self.is_declared() => {
                let length = of.max_length.unwrap_or(0).min(CHAR_LENGTH) as usize;
                text.extend(std::iter::repeat_n(' ', length.saturating_sub(text.chars().count())));
            }
            // A year before 1 has only one spelling in a column, so equal dates are equal keys.
            (Some(Kind::TextValue(text)), _)
                if is_before_year_one(text) && self.is_open() && !self.is_of_mysql() =>
            {
                let printed = Moment::parse(of.kind(), text).map(|moment| moment.to_string());
                if let Some(printed) =
                    printed.filter(|printed| Moment::parse_foreign(of.kind(), printed).is_some())
                {
                    *text = printed;
                }
            }
            (Some(Kind::DoubleValue(float)), Variant::Real)
                if self.is_declared() && float.is_finite() =>
            {
                let real = real_from_stored(*float);
                if real.is_infinite() || (real == 0.0 && *float != 0.0) {
                    let message = format!("{float:e} does not fit real; use a float64 column");
                    return Err(Error::new(Reason::InvalidValue, message));
                }
                *float = real_to_stored(real);
            }
            _ => {}
        }
        admitted
    }
}

#[cfg(test)]
mod tests;
