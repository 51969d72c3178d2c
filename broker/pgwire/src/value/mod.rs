//! Converts values to and from PostgreSQL's text and binary formats.
//!
//! A decoded value is in the form that a column of its kind stores. A value that only a mirror can
//! hold, such as an infinite date, stays in PostgreSQL's text form. In both directions, a value
//! that the other side cannot hold is an error: nothing is rounded or truncated.

mod binary;
mod numeric;
mod text;

use bytes::{BufMut, BytesMut};
use pgwire::api::Type;
use sillage_proto::{
    Error, Reason, Result,
    types::{Moment, format_double, parse_nonfinite},
    v1::{ColumnType, TypeKind, Value, value::Kind},
};

use crate::{
    error::coded,
    types::{Format, kind_of},
};

/// Reads a value of a column or, through [`read_parameter`], of a parameter.
pub fn read(bytes: &[u8], of: &Type, format: Format) -> Result<Value> {
    let kind = kind_of(of);
    let mut value = match format {
        Format::Text => text::read(utf8(bytes)?, kind)?,
        Format::Binary => binary::read(bytes, of)?,
    };
    let special = value.as_text().and_then(|text| match kind {
        TypeKind::Decimal => parse_nonfinite(text).map(format_double),
        _ => Moment::parse_foreign(kind, text).map(|moment| moment.to_string()),
    });
    match special {
        Some(printed) => value = printed.into(),
        None => ColumnType::from(kind).admit(&mut value)?,
    }
    Ok(value)
}

/// Reads a parameter. JDBC appends its time zone to every `Date`, `Time` and `Timestamp`, and
/// relies on the server to drop it where the parameter's type has no zone.
pub fn read_parameter(bytes: &[u8], of: &Type, format: Format) -> Result<Value> {
    match (format, kind_of(of)) {
        (Format::Text, kind @ (TypeKind::Date | TypeKind::Time | TypeKind::Timestamp)) => {
            read(text::without_zone(utf8(bytes)?, kind).as_bytes(), of, format)
        }
        _ => read(bytes, of, format),
    }
}

/// Appends a value with its length, as a row holds it.
pub fn write(mut value: Value, of: ColumnType, format: Format, out: &mut BytesMut) -> Result<()> {
    let kind = of.kind();
    match (kind, &value.kind) {
        (_, None | Some(Kind::TextValue(_))) if travels_as_text(kind) => {}
        (TypeKind::Text | TypeKind::Unspecified, _) => value = value.to_string().into(),
        _ => ColumnType::from(kind).admit(&mut value)?,
    }
    let start = out.len();
    out.put_i32(-1);
    let Some(value) = &value.kind else { return Ok(()) };
    match format {
        Format::Text => text::write(value, of, out)?,
        Format::Binary => binary::write(value, of, out)?,
    }
    let length = i32::try_from(out.len() - start - 4)
        .map_err(|_| Error::limit(i32::MAX, "the value is too large to send"))?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Parses a stored date or time, and refuses one finer than a microsecond: PostgreSQL never sends a
/// seventh fractional digit, and drivers misread it.
fn moment(text: &str, kind: TypeKind) -> Result<Moment> {
    let moment = Moment::parse(kind, text);
    let moment =
        moment.ok_or_else(|| invalid("the value is no date or time; select it as text"))?;
    let finer = "a time is finer than a microsecond; select it as text, or cast it to timestamp";
    if moment.nanos % 1000 == 0 { Ok(moment) } else { Err(coded("22008", finer)) }
}

fn travels_as_text(kind: TypeKind) -> bool {
    use TypeKind::*;
    !matches!(kind, Bool | Int16 | Int32 | Int64 | Float64 | Bytes)
}

/// Whether a client that names this encoding can be sent UTF-8. `SQL_ASCII` asks for no conversion.
pub fn is_utf8_name(name: &str) -> bool {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase();
    matches!(name.as_str(), "utf8" | "unicode" | "sqlascii")
}

pub fn not_utf8() -> Error {
    coded("22021", "the text is not UTF-8; convert it first")
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| not_utf8())
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(Reason::InvalidValue, message)
}

fn malformed(of: &Type) -> Error {
    coded("22P03", format!("the bytes are not a binary {}; send that type", of.name()))
}
