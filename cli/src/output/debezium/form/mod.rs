//! Converts values to the JSON that Debezium's PostgreSQL connector emits, with
//! `decimal.handling.mode=string` and its defaults otherwise. The envelope is the parent module's.
//!
//! Each column has one [`Form`], and the elements of an array have the form of their own type.
//! Where Debezium has no form for a type, or its form cannot hold a value, the value stays as its
//! text. Debezium's bugs are not copied: no value is rounded, shifted or made NULL. What a form
//! drops by design is reported as a [`Loss`].

mod literal;
mod temporal;

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value as Json, json};
use sillage_proto::v1::{Column, ColumnType, TypeKind, Value, value::Kind};

/// The precision, in fractional digits of a second, of a time or timestamp that declares none.
const MICROSECONDS: u32 = 6;

/// How Debezium represents the values of a column.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    element: Element,
    /// The separator of the elements if the column is an array, and otherwise `None`.
    delimiter: Option<char>,
}

/// The form of a scalar type. A `u32` is the precision, in fractional digits of a second.
#[derive(Clone, Copy, Debug)]
enum Element {
    Text,
    Bool,
    Integer,
    Float,
    Decimal,
    Money,
    Bytes,
    Bit,
    Bits { is_varying: bool },
    Date,
    Time(u32),
    TimeTz,
    Timestamp(u32),
    TimestampTz(u32),
    Interval,
    Point,
    Hstore,
}

/// How a converted value falls short of the stored value, or of Debezium's form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loss {
    /// Nothing of the value is lost, but it is given as text and not in Debezium's form.
    Form,
    /// An interval's months were converted to a fixed number of days.
    Months,
    /// A time was converted to UTC, which drops its offset.
    Offset,
    /// A bit string of varying length lost its leading zeros.
    LeadingZeros,
    /// An array lost its explicit bounds.
    Bounds,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Loss::Form => {
                return f.write_str("a value that Debezium's form cannot hold is given as text");
            }
            Loss::Months => "counts a month as 30.4375 days",
            Loss::Offset => "keeps only the time in UTC",
            Loss::LeadingZeros => "drops leading zeros",
            Loss::Bounds => "drops an array's bounds",
        };
        write!(f, "Debezium's form {what}; --format json has the exact values")
    }
}

type Report<'a> = &'a mut dyn FnMut(Loss);

impl Form {
    /// The form of a column. Its Sillage type decides, and its source type supplies what the
    /// Sillage type lacks, such as a precision or an array's element type.
    pub fn of(column: &Column) -> Form {
        let theirs = source_name(column);
        let of_array = theirs.strip_suffix("[]");
        let (name, size) = literal::type_name(of_array.unwrap_or(theirs));
        let precision = size.map_or(MICROSECONDS, |size| size.min(MICROSECONDS));
        let element = match column.column_type().kind() {
            TypeKind::Decimal => Element::Decimal,
            TypeKind::Date => Element::Date,
            TypeKind::Time if name == "timetz" => Element::TimeTz,
            TypeKind::Time => Element::Time(precision),
            TypeKind::Timestamp => Element::Timestamp(precision),
            TypeKind::TimestampTz => Element::TimestampTz(precision),
            _ => Element::named(&name, size, precision),
        };
        let delimiter = match name.as_str() {
            "box" => ';',
            name if is_extension(name, "geometry") || is_extension(name, "geography") => ':',
            _ => ',',
        };
        Form { element, delimiter: of_array.map(|_| delimiter) }
    }

    /// Converts a stored value to this form, and passes each loss to `report`.
    pub fn convert(self, value: &Value, report: Report) -> Json {
        match (&value.kind, self.delimiter) {
            (None, _) => Json::Null,
            (Some(Kind::BoolValue(value)), _) => json!(value),
            (Some(Kind::IntegerValue(value)), _) => json!(value),
            (Some(Kind::DoubleValue(value)), _) => float(*value),
            (Some(Kind::BytesValue(bytes)), _) => base64(bytes),
            (Some(Kind::TextValue(text)), None) => self.element.convert(text, report),
            (Some(Kind::TextValue(text)), Some(delimiter)) => {
                let (has_bounds, elements) = literal::without_bounds(text);
                if has_bounds {
                    report(Loss::Bounds);
                }
                let mut element = |text: &str| self.element.convert(text, report);
                let array = literal::array(elements, delimiter, &mut element);
                array.unwrap_or_else(|| as_text(text, report))
            }
        }
    }
}

impl Element {
    fn named(name: &str, size: Option<u32>, precision: u32) -> Element {
        match name {
            "boolean" => Element::Bool,
            "smallint" | "integer" | "bigint" | "oid" => Element::Integer,
            "real" | "double precision" => Element::Float,
            "numeric" => Element::Decimal,
            "money" => Element::Money,
            "bytea" => Element::Bytes,
            "bit" | "bit varying" if size == Some(1) => Element::Bit,
            "bit" => Element::Bits { is_varying: false },
            // In quotes, it has no length.
            "bit varying" | "\"bit\"" => Element::Bits { is_varying: true },
            "date" => Element::Date,
            "time without time zone" => Element::Time(precision),
            "time with time zone" => Element::TimeTz,
            "timestamp without time zone" => Element::Timestamp(precision),
            "timestamp with time zone" => Element::TimestampTz(precision),
            "point" => Element::Point,
            // Its fields can follow, as in "interval day to second".
            _ if name.split(' ').next() == Some("interval") => Element::Interval,
            _ if is_extension(name, "hstore") => Element::Hstore,
            _ => Element::Text,
        }
    }

    fn convert(self, text: &str, report: Report) -> Json {
        self.read(text, report).unwrap_or_else(|| as_text(text, report))
    }

    /// Parses Sillage's stored text, or an array element as PostgreSQL prints it. Returns `None` if
    /// this form cannot hold the value.
    fn read(self, text: &str, report: Report) -> Option<Json> {
        Some(match self {
            Element::Text => json!(text),
            Element::Bool => json!(either(text, "f", "t")?),
            Element::Integer => json!(text.parse::<i64>().ok()?),
            Element::Float => float(text.parse().ok()?),
            Element::Decimal => json!(match text {
                "NaN" => "NAN",
                "Infinity" => "POSITIVE_INFINITY",
                "-Infinity" => "NEGATIVE_INFINITY",
                finite => finite,
            }),
            Element::Money => json!(text.replace(['$', ','], "")),
            Element::Bytes => {
                let mut bytes = Value::from(format!("0x{}", text.strip_prefix("\\x")?));
                ColumnType::from(TypeKind::Bytes).admit(&mut bytes).ok()?;
                let Some(Kind::BytesValue(bytes)) = bytes.kind else { return None };
                base64(&bytes)
            }
            Element::Bit => json!(either(text, "0", "1")?),
            Element::Bits { is_varying } => {
                let digits = text.trim_start_matches('0');
                if is_varying && digits != text {
                    report(Loss::LeadingZeros);
                }
                let byte = |bits| u8::from_str_radix(str::from_utf8(bits).ok()?, 2).ok();
                base64(&digits.as_bytes().rchunks(8).map(byte).collect::<Option<Vec<u8>>>()?)
            }
            Element::Date => json!(temporal::date(text)?),
            Element::Time(precision) => json!(temporal::time(text, precision)?),
            Element::TimeTz => json!(temporal::time_tz(text, report)?),
            Element::Timestamp(precision) => json!(temporal::timestamp(text, precision)?),
            Element::TimestampTz(precision) => {
                json!(temporal::timestamp_tz(text, precision, report)?)
            }
            Element::Interval => json!(temporal::interval(text, report)?),
            Element::Point => point(text)?,
            Element::Hstore => json!(literal::hstore(text)?.to_string()),
        })
    }
}

/// The type name in a column's `source_type`, if it came from PostgreSQL or from SQL. The suffix
/// that says how the type's text compares, as in `;collated`, is removed.
fn source_name(column: &Column) -> &str {
    let Some(("postgres" | "sql", name)) = column.source_type.split_once(':') else { return "" };
    // A quoted name can hold a semicolon too.
    let noted = name.rsplit_once(';').filter(|(_, note)| !note.contains('"'));
    noted.map_or(name, |(name, _)| name)
}

/// Whether `name` is the extension type `of`, which can be in any schema.
fn is_extension(name: &str, of: &str) -> bool {
    name.rsplit('.').next() == Some(of)
}

fn as_text(text: &str, report: Report) -> Json {
    report(Loss::Form);
    json!(text)
}

fn either(text: &str, no: &str, yes: &str) -> Option<bool> {
    (text == no || text == yes).then_some(text == yes)
}

fn float(value: f64) -> Json {
    match value {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if value.is_nan() => json!("NaN"),
        _ => json!(value),
    }
}

fn base64(bytes: &[u8]) -> Json {
    json!(BASE64_STANDARD.encode(bytes))
}

fn point(text: &str) -> Option<Json> {
    /// The start of a point in well-known binary: the byte order (little-endian), and the type.
    const HEADER: [u8; 5] = [1, 1, 0, 0, 0];
    let (x, y) = text.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    let (x, y): (f64, f64) = (x.parse().ok()?, y.parse().ok()?);
    let wkb = [&HEADER[..], &x.to_le_bytes(), &y.to_le_bytes()].concat();
    Some(json!({"x": float(x), "y": float(y), "wkb": base64(&wkb), "srid": null}))
}

#[cfg(test)]
mod tests;
