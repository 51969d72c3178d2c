//! Values as a query gives them, to a session in UTC whose text is not converted, and as a query takes them.

use std::net::Ipv6Addr;

use sillage_proto::{
    types::{Decimal, real_from_stored, real_to_stored},
    v1::{Value, value::Kind},
};

use super::{charset::Charset, log::unsigned, temporal::Parts};
use crate::{
    connection::{Reader, quote, string},
    source::schema::table::{Base, Column},
};

/// What to select for a column. By itself a `FLOAT` prints with only six digits.
pub fn selected(column: &Column) -> String {
    let name = quote(&column.name);
    match column.base() {
        Base::Float | Base::Double => format!("{name} * 1e0"),
        Base::Unknown => format!("CONVERT({name} USING utf8mb4)"),
        _ => name,
    }
}

pub fn decode(mut bytes: &[u8], column: &Column, charset: &Charset) -> Option<Value> {
    let text = || str::from_utf8(bytes).ok();
    Some(match column.base() {
        Base::Integer if column.is_unsigned => unsigned(text()?.parse().ok()?, column),
        Base::Integer | Base::Year => text()?.parse::<i64>().ok()?.into(),
        Base::Bit => unsigned(bytes.big(bytes.len().min(8))?, column),
        Base::Float => real_to_stored(text()?.parse::<f64>().ok()? as f32).into(),
        Base::Double => text()?.parse::<f64>().ok()?.into(),
        base @ (Base::Date | Base::Time | Base::Datetime | Base::Timestamp) => {
            Parts::parse(bytes, base)?.text(base).into()
        }
        Base::Decimal | Base::Uuid | Base::Inet4 | Base::Unknown => text()?.into(),
        Base::Inet6 => text()?.parse::<Ipv6Addr>().ok()?.to_string().into(),
        // The server breaks the lines of base64 without escaping that.
        Base::Json => text()?.replace('\n', "\\n").into(),
        Base::Enum | Base::Set if column.is_binary() => String::from_utf8_lossy(bytes)[..].into(),
        Base::Geometry | Base::Vector => bytes.into(),
        _ if column.is_binary() => bytes.into(),
        _ => charset.decode(bytes)?.into_owned().into(),
    })
}

/// A string's literal. It has no collation of its own, so the column's decides.
pub fn raw_literal(bytes: &[u8], column: &Column) -> String {
    let charset = column.charset().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    format!("_{} X'{}'", if charset.is_empty() { "binary" } else { &charset }, hex::encode(bytes))
}

/// `None` if the column cannot have the value.
pub fn literal(value: &Value, column: &Column, charset: &Charset) -> Option<String> {
    Some(match (value.kind.as_ref()?, column.base()) {
        (Kind::BoolValue(bit), _) => u8::from(*bit).to_string(),
        (Kind::IntegerValue(number), _) => number.to_string(),
        // A FLOAT equals only the double that it widens to.
        (Kind::DoubleValue(number), Base::Float) => {
            format!("{:e}", f64::from(real_from_stored(*number)))
        }
        (Kind::DoubleValue(number), _) => format!("{number:e}"),
        (Kind::BytesValue(bytes), _) => raw_literal(bytes, column),
        (Kind::TextValue(text), Base::Integer | Base::Bit | Base::Decimal) => {
            Decimal::parse(text).map(|_| text.clone())?
        }
        (Kind::TextValue(text), Base::Date | Base::Time | Base::Datetime | Base::Timestamp) => {
            string(&text.trim_end_matches('Z').replace('T', " "))
        }
        (Kind::TextValue(text), _) if column.collation.is_empty() => string(text),
        (Kind::TextValue(text), _) => raw_literal(&charset.encode(text)?, column),
    })
}
