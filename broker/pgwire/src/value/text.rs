//! PostgreSQL's text format, as printed with `DateStyle` ISO and `bytea_output` hex.
//!
//! Reading only translates PostgreSQL's spellings into Sillage's. The caller then validates the
//! value against its type.

use bytes::{BufMut, BytesMut};
use sillage_proto::{
    Result,
    types::{self, Variant},
    v1::{ColumnType, TypeKind, Value, value::Kind},
};

use super::{invalid, moment};

pub fn read(text: &str, kind: TypeKind) -> Result<Value> {
    let trimmed = text.trim_ascii();
    let among = |words: [&str; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(trimmed));
    Ok(match kind {
        TypeKind::Text | TypeKind::Json | TypeKind::Unspecified => text.into(),
        TypeKind::Bool if among(["on", "y"]) => true.into(),
        TypeKind::Bool if among(["off", "n"]) => false.into(),
        // "0x" is how Sillage prints an LSN.
        TypeKind::Bytes if text.starts_with("\\x") || text.starts_with("0x") => text.into(),
        TypeKind::Bytes => types::unescape_bytes(text).map_err(invalid)?.into(),
        _ => trimmed.into(),
    })
}

/// Drops an offset such as "+02" or " -05:30" from the end of a date or a time.
pub fn without_zone(text: &str, kind: TypeKind) -> &str {
    let Some((local, offset)) = text.rsplit_once(['+', '-']) else { return text };
    let is_offset = offset.len() >= 2 && offset.chars().all(|c| matches!(c, '0'..='9' | ':'));
    let is_whole = local.contains(':') || (kind != TypeKind::Time && local.ends_with(' '));
    if is_offset && is_whole { local } else { text }
}

pub fn write(value: &Kind, of: ColumnType, out: &mut BytesMut) -> Result<()> {
    match (value, of.kind()) {
        (Kind::BoolValue(value), _) => out.put_u8(if *value { b't' } else { b'f' }),
        (Kind::IntegerValue(value), _) => out.put_slice(value.to_string().as_bytes()),
        (Kind::DoubleValue(value), _) if of.variant == Variant::Real => {
            out.put_slice(types::format_real(types::real_from_stored(*value)).as_bytes())
        }
        (Kind::DoubleValue(value), _) => out.put_slice(types::format_double(*value).as_bytes()),
        (Kind::BytesValue(bytes), _) => {
            let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            out.put_slice(b"\\x");
            out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
        }
        (
            Kind::TextValue(text),
            kind @ (TypeKind::Date | TypeKind::Time | TypeKind::Timestamp | TypeKind::TimestampTz),
        ) => {
            out.put_slice(moment(text, kind)?.to_string().as_bytes());
            out.put_slice(if of.variant == Variant::Zoned { b"+00" } else { b"" });
        }
        (Kind::TextValue(text), _) => out.put_slice(text.as_bytes()),
    }
    Ok(())
}
