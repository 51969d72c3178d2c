//! The text format of `COPY ... TO STDOUT`, in which both sources and syncs read whole tables.

use std::borrow::Cow;

/// The unescaped fields of a line that has no line ending. `None` is NULL.
pub fn fields(line: &[u8]) -> impl Iterator<Item = Option<Cow<'_, [u8]>>> {
    line.split(|&byte| byte == b'\t').map(|field| match field {
        b"\\N" => None,
        _ if field.contains(&b'\\') => Some(unescape(field).into()),
        _ => Some(field.into()),
    })
}

fn unescape(field: &[u8]) -> Vec<u8> {
    let (mut text, mut bytes) = (Vec::with_capacity(field.len()), field.iter().copied());
    while let Some(byte) = bytes.next() {
        text.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            Some(b'b') => 8,
            Some(b't') => b'\t',
            Some(b'n') => b'\n',
            Some(b'v') => 11,
            Some(b'f') => 12,
            Some(b'r') => b'\r',
            other => other.unwrap_or(byte),
        });
    }
    text
}
