//! Classifies one value by what it shows about the type of its column.
//!
//! Text counts as a number only if a numeric column would store it digit for digit, so `007`, `+1`
//! and `1e5` do not. A JSON number is a number by its syntax, and only has to be storable exactly.

use sillage_proto::{
    limits, types,
    v1::{ColumnType, TypeKind, Value},
};

use crate::{
    advice,
    notation::{self, Notation, digits},
    read::{Field, Syntax},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A value of this type.
    Typed(TypeKind),
    /// A whole number that is more likely an identifier, as it is too long for an integer or is a
    /// JSON string. In a column that also has fractions, it counts as a decimal.
    Digits,
    /// A number whose spelling a numeric column would lose.
    Spelled,
    /// A number in a notation that is not known to be the column's.
    OtherNumber,
    /// A date whose order of day and month is not known.
    OtherDate,
    Text,
}

/// The class of a field, or `None` if it fits any column.
pub fn classify(field: Field, written: Notation) -> Option<Class> {
    let text = field.text;
    Some(match field.syntax {
        Syntax::Null => return None,
        Syntax::Binary => Class::Typed(TypeKind::Bytes),
        Syntax::Document => Class::Typed(TypeKind::Json),
        Syntax::Literal => literal(text),
        Syntax::Plain if text.is_empty() => return None,
        Syntax::Plain => plain(text, written),
        Syntax::Quoted => Class::Text,
        // JSON has its own integers and booleans, but no exact decimals, dates or bytes.
        Syntax::String => match plain(text, written) {
            Class::Typed(TypeKind::Int64) => Class::Digits,
            Class::Typed(TypeKind::Bool) => Class::Text,
            class => class,
        },
    })
}

fn literal(text: &str) -> Class {
    if matches!(text, "true" | "false") {
        Class::Typed(TypeKind::Bool)
    } else if text.parse::<i64>().is_ok() {
        Class::Typed(TypeKind::Int64)
    } else if ColumnType::from(TypeKind::Decimal).admit(&mut Value::from(text)).is_ok() {
        Class::Typed(TypeKind::Decimal)
    } else {
        Class::Text
    }
}

fn plain(text: &str, written: Notation) -> Class {
    let number = match written.mark {
        Some(mark) => notation::number(text, mark).and_then(|text| number(&text)),
        None => number(text),
    };
    number.or_else(|| other(text, written).map(Class::Typed)).unwrap_or_else(|| {
        if advice::date(text).is_some() {
            Class::OtherDate
        } else if advice::number(text, written.mark).is_some() {
            Class::OtherNumber
        } else {
            Class::Text
        }
    })
}

fn number(text: &str) -> Option<Class> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) =
        unsigned.split_once('.').map_or((unsigned, None), |(w, f)| (w, Some(f)));
    let minus_zero = unsigned != text && unsigned.bytes().all(|byte| matches!(byte, b'0' | b'.'));
    let kept = digits(whole)
        && (whole == "0" || !whole.starts_with('0'))
        && fraction.is_none_or(digits)
        && !minus_zero
        && whole.len() + fraction.map_or(0, str::len) <= limits::DECIMAL_DIGITS;
    match fraction {
        _ if !kept => types::Decimal::parse(text).map(|_| Class::Spelled),
        Some(_) => Some(Class::Typed(TypeKind::Decimal)),
        None if text.parse::<i64>().is_ok() => Some(Class::Typed(TypeKind::Int64)),
        None => Some(Class::Digits),
    }
}

/// The type of text that is not a number: a boolean, a UUID, bytes, a date or a time.
fn other(text: &str, written: Notation) -> Option<TypeKind> {
    let upper_hex = |byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F');
    if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        Some(TypeKind::Bool)
    } else if text.len() == 36 && ColumnType::from(TypeKind::Uuid).admit(&mut text.into()).is_ok() {
        Some(TypeKind::Uuid)
    } else if let Some(hex) = text.strip_prefix("0x") {
        // Bytes print in upper case, and the case of other hex text can be a checksum.
        (hex.len() % 2 == 0 && hex.bytes().all(upper_hex)).then_some(TypeKind::Bytes)
    } else if let Some(iso) = notation::date(text, written.order) {
        // 2020.1.2 is as likely a version as a date.
        if text.len() < 10 && written.order.is_none() && text.contains(['.', '-']) {
            None
        } else if !iso.contains('T') {
            types::parse_date(&iso).is_ok().then_some(TypeKind::Date)
        } else if types::parse_timestamp(&iso).is_ok() {
            Some(TypeKind::Timestamp)
        } else {
            types::parse_timestamp_tz(&iso).is_ok().then_some(TypeKind::TimestampTz)
        }
    } else {
        // 12:30 could be minutes and seconds, or a score.
        let seconds = text.as_bytes().get(5) == Some(&b':');
        (seconds && types::parse_time(text).is_ok()).then_some(TypeKind::Time)
    }
}
