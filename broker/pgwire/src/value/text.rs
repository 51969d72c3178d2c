//! The text format, as PostgreSQL prints it with `DateStyle` ISO and `bytea_output` hex.
//!
//! Reading only turns PostgreSQL's spellings into Sillage's. The caller has the type check them.

use bytes::{BufMut, BytesMut};
use sillage_proto::{
    Result,
    v1::{TypeKind, Value, value::Kind},
};

use super::invalid;

const ERA: &str = " BC";

pub fn read(text: &str, kind: TypeKind) -> Result<Value> {
    let trimmed = text.trim_ascii();
    let among = |words: [&str; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(trimmed));
    Ok(match kind {
        TypeKind::Text | TypeKind::Json | TypeKind::Unspecified => text.into(),
        TypeKind::Bool if among(["on", "y"]) => true.into(),
        TypeKind::Bool if among(["off", "n"]) => false.into(),
        // "0x" is how Sillage prints an LSN.
        TypeKind::Bytes if text.starts_with("\\x") || text.starts_with("0x") => text.into(),
        TypeKind::Bytes => unescape(text.as_bytes())?.into(),
        TypeKind::Date | TypeKind::Timestamp | TypeKind::TimestampTz => {
            from_era(trimmed).map_or_else(|| trimmed.into(), Value::from)
        }
        _ => trimmed.into(),
    })
}

/// Reads the older format of `bytea`, where a backslash starts three octal digits or another.
fn unescape(mut text: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [] => return Ok(bytes),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [b'\\', ..] => return Err(invalid("write bytes as \\x and two hex digits for each")),
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}

/// PostgreSQL's 1 BC is year 0 in ISO 8601, and 2 BC is year -1.
fn from_era(text: &str) -> Option<String> {
    let (year, rest) = text.strip_suffix(ERA)?.split_once('-')?;
    Some(match year.parse::<u16>().ok()?.checked_sub(1)? {
        0 => format!("0000-{rest}"),
        year => format!("-{year:06}-{rest}"),
    })
}

/// Drops an offset such as "+02" or " -05:30" from the end of a date or a time.
pub fn without_zone(text: &str, kind: TypeKind) -> &str {
    let Some((local, offset)) = text.rsplit_once(['+', '-']) else { return text };
    let is_offset = offset.len() >= 2 && offset.chars().all(|c| matches!(c, '0'..='9' | ':'));
    let is_whole = local.contains(':') || (kind != TypeKind::Time && local.ends_with(' '));
    if is_offset && is_whole { local } else { text }
}

pub fn write(value: &Kind, kind: TypeKind, out: &mut BytesMut) -> Result<()> {
    match (value, kind) {
        (Kind::BoolValue(value), _) => out.put_u8(if *value { b't' } else { b'f' }),
        (Kind::IntegerValue(value), _) => out.put_slice(value.to_string().as_bytes()),
        (Kind::DoubleValue(value), _) => out.put_slice(float(*value).as_bytes()),
        (Kind::BytesValue(bytes), _) => {
            let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            out.put_slice(b"\\x");
            out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
        }
        (Kind::TextValue(text), TypeKind::Date | TypeKind::Timestamp | TypeKind::TimestampTz) => {
            check_precision(text)?;
            // The session's zone is UTC, and PostgreSQL gives every instant in that.
            let utc = sillage_proto::types::parse_timestamp_tz(text)
                .ok()
                .and_then(|(local, offset)| offset.to_timestamp(local).ok());
            let moment = moment(&utc.map_or_else(|| text.clone(), |utc| utc.to_string()))
                .ok_or_else(|| invalid("the value is not a date"))?;
            out.put_slice(moment.as_bytes());
        }
        (Kind::TextValue(text), TypeKind::Time) => {
            check_precision(text)?;
            out.put_slice(text.as_bytes());
        }
        (Kind::TextValue(text), _) => out.put_slice(text.as_bytes()),
    }
    Ok(())
}

/// Drivers misread a seventh digit of a second, which PostgreSQL never sends.
fn check_precision(time: &str) -> Result<()> {
    let digits = time
        .split_once('.')
        .map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    let message = "a time is finer than a microsecond; select it as text, or with date_trunc('microsecond', ...)";
    if digits > 6 { Err(invalid(message).with("sqlstate", "22008")) } else { Ok(()) }
}

/// The fewest digits that read back as the same float, with an exponent where PostgreSQL has one.
fn float(value: f64) -> String {
    let scientific = format!("{value:e}");
    let parts = scientific.split_once('e');
    match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..15)) => value.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => Value::from(value).to_string(),
    }
}

/// Respells the stored form of a date or a timestamp.
fn moment(stored: &str) -> Option<String> {
    let (year, rest) = stored.split_at(1 + stored.get(1..)?.find('-')?);
    let (year, era) = match year.parse::<i16>().ok()? {
        year @ 1.. => (i32::from(year), ""),
        year => (1 - i32::from(year), ERA),
    };
    let (day, time) = rest.split_once('T').unwrap_or((rest, ""));
    let (time, zone) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
    let zone = if zone == "Z" { "+00" } else { zone.strip_suffix(":00").unwrap_or(zone) };
    let gap = if time.is_empty() { "" } else { " " };
    Some(format!("{year:04}{day}{gap}{time}{zone}{era}"))
}
