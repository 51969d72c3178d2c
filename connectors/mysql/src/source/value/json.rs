//! MySQL's binary JSON, printed as the server prints it, and the differences that a partial update logs.

use std::fmt::{self, Write};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{decimal, temporal::Parts};
use crate::{connection::Reader, source::schema::table::Base};

/// The server takes no deeper document.
const DEPTH: usize = 101;
const BASE64_LINE_BYTES: usize = 57;

pub enum Json {
    /// As it is printed.
    Scalar(String),
    Array(Vec<Json>),
    /// In the order of the names' lengths, and then their bytes.
    Object(Vec<(String, Json)>),
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Bytes that a number of seven bits a byte counts.
fn counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.iter().take(5).position(|byte| *byte < 0x80)? + 1;
    let count =
        bytes.part(length)?.iter().rev().fold(0, |all, byte| all << 7 | usize::from(byte & 0x7F));
    bytes.part(count)
}

/// The shortest digits, in the fixed form unless that takes over 15 zeros, and never as an integer.
fn double(value: f64) -> String {
    let short = format!("{value:e}");
    let (digits, exponent) = short.split_once('e').unwrap_or_default();
    let (exponent, count) =
        (exponent.parse().unwrap_or(0), digits.matches(char::is_numeric).count());
    match exponent {
        -15..15 if value.fract() == 0.0 => format!("{value}.0"),
        -15..15 => value.to_string(),
        15.. if count as i32 > exponent + 1 => value.to_string(),
        _ => short,
    }
}

/// A value of a column's type that JSON lacks.
fn opaque(mut bytes: &[u8]) -> Option<String> {
    let (code, mut data) = (bytes.little(1)?, counted(&mut bytes)?);
    Some(match code {
        246 => decimal::text(data.get(2..)?, data[0].into(), data[1].into())?,
        10 => quoted(&Parts::packed(data.little(8)? as i64).in_full(Base::Date)),
        7 | 12 => quoted(&Parts::packed(data.little(8)? as i64).in_full(Base::Datetime)),
        11 => quoted(&Parts::packed_time(data.little(8)? as i64).in_full(Base::Time)),
        253 => quoted(str::from_utf8(data).ok()?),
        _ => {
            let lines = Vec::from_iter(
                data.chunks(BASE64_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line)),
            );
            quoted(&format!("base64:type{code}:{}", lines.join("\n")))
        }
    })
}

impl Json {
    /// A column that has been given no value has no bytes.
    pub fn read(bytes: &[u8]) -> Option<Json> {
        match bytes {
            [] => Some(Json::Scalar("null".into())),
            [kind, rest @ ..] => Json::value(*kind, rest, DEPTH),
        }
    }

    fn value(kind: u8, mut bytes: &[u8], depth: usize) -> Option<Json> {
        Some(Json::Scalar(match kind {
            0..=3 => return Json::container(kind, bytes, depth.checked_sub(1)?),
            4 => (*["null", "true", "false"].get(bytes.little(1)? as usize)?).into(),
            5 => (bytes.little(2)? as i16).to_string(),
            6 => bytes.little(2)?.to_string(),
            7 => (bytes.little(4)? as i32).to_string(),
            8 => bytes.little(4)?.to_string(),
            9 => (bytes.little(8)? as i64).to_string(),
            10 => bytes.little(8)?.to_string(),
            11 => double(f64::from_bits(bytes.little(8)?)),
            12 => quoted(str::from_utf8(counted(&mut bytes)?).ok()?),
            15 => opaque(bytes)?,
            _ => return None,
        }))
    }

    /// A count and a size, an entry for each name, an entry for each value, and then what those point to.
    fn container(kind: u8, all: &[u8], depth: usize) -> Option<Json> {
        let (width, mut entries) = (if kind % 2 == 1 { 4 } else { 2 }, all);
        let (count, _size) = (entries.little(width)?, entries.little(width)?);
        let name = |entries: &mut &[u8]| {
            let (at, length) = (entries.little(width)? as usize, entries.little(2)? as usize);
            str::from_utf8(all.get(at..at + length)?).ok().map(String::from)
        };
        let names = (0..if kind < 2 { count } else { 0 }).map(|_| name(&mut entries));
        let names = names.collect::<Option<Vec<_>>>()?;
        let value = |_| {
            let (kind, mut entry) = (entries.little(1)? as u8, entries.part(width)?);
            let is_inline = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
            let bytes =
                if is_inline { entry } else { all.get(entry.little(width)?.max(1) as usize..)? };
            Json::value(kind, bytes, depth)
        };
        let values = (0..count).map(value).collect::<Option<Vec<_>>>()?;
        Some(if kind < 2 {
            Json::Object(names.into_iter().zip(values).collect())
        } else {
            Json::Array(values)
        })
    }

    /// Applies differences, each of which is an operation, a path and, unless it removes, a value.
    pub fn patch(&mut self, mut differences: &[u8]) -> Option<()> {
        while let Some(operation) = differences.little(1) {
            let path = str::from_utf8(differences.counted()?).ok()?.strip_prefix('$')?;
            let edit = match operation {
                0 => Edit::Replace(Json::read(differences.counted()?)?),
                1 => Edit::Insert(Json::read(differences.counted()?)?),
                2 => Edit::Remove,
                _ => return None,
            };
            self.edit(path, edit)?;
        }
        Some(())
    }

    fn edit(&mut self, path: &str, edit: Edit) -> Option<()> {
        match (self, path.chars().next(), edit) {
            (own, None, Edit::Replace(new)) => *own = new,
            (Json::Array(items), Some('['), edit) => {
                let (index, rest) = path[1..].split_once(']')?;
                let at = match index.strip_prefix("last") {
                    Some(back) => {
                        let back =
                            back.strip_prefix('-').map_or(Some(0), |own| own.parse().ok())?;
                        items.len().saturating_sub(1).saturating_sub(back)
                    }
                    None => index.parse().ok()?,
                };
                match (rest, edit) {
                    ("", Edit::Insert(new)) => items.insert(at.min(items.len()), new),
                    ("", Edit::Remove) => drop((at < items.len()).then(|| items.remove(at))?),
                    (rest, edit) => items.get_mut(at)?.edit(rest, edit)?,
                }
            }
            (Json::Object(members), Some('.'), edit) => {
                let (name, rest) = member(&path[1..])?;
                let found =
                    members.binary_search_by_key(&(name.len(), &name), |(own, _)| (own.len(), own));
                match (rest, edit, found) {
                    ("", Edit::Insert(new), Err(at)) => members.insert(at, (name, new)),
                    ("", Edit::Insert(new), Ok(at)) => members[at].1 = new,
                    ("", Edit::Remove, Ok(at)) => drop(members.remove(at)),
                    (rest, edit, found) => members[found.ok()?].1.edit(rest, edit)?,
                }
            }
            _ => return None,
        }
        Some(())
    }
}

enum Edit {
    Replace(Json),
    Insert(Json),
    Remove,
}

/// The name that a path starts with, and the rest.
fn member(path: &str) -> Option<(String, &str)> {
    if !path.starts_with('"') {
        let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        return Some((name.into(), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(path).into_iter();
    Some((strings.next()?.ok()?, &path[strings.byte_offset()..]))
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |at| if at == 0 { "" } else { ", " };
        match self {
            Json::Scalar(text) => f.write_str(text),
            Json::Array(items) => {
                f.write_char('[')?;
                items
                    .iter()
                    .enumerate()
                    .try_for_each(|(at, item)| write!(f, "{}{item}", comma(at)))?;
                f.write_char(']')
            }
            Json::Object(members) => {
                f.write_char('{')?;
                for (at, (name, value)) in members.iter().enumerate() {
                    write!(f, "{}{}: {value}", comma(at), quoted(name))?;
                }
                f.write_char('}')
            }
        }
    }
}
