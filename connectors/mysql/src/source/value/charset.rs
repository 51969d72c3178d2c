//! Turns a column's bytes into text, and back.
//!
//! The server's tables for the older character sets differ from the standards', and from one release to the
//! next. So each table is asked of the server. A character that Unicode lacks is `?`, as for any client.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use sillage_connector::join;
use sillage_proto::Result;

use crate::connection::{Wire, malformed, quote};

/// The first four-byte sequence of GB 18030 that stands for a character beyond U+FFFF, by its number.
const GB_SUPPLEMENTARY: u32 = (0x90 - 0x81) * 12_600;

#[derive(Clone)]
pub enum Charset {
    /// With whether it has characters beyond U+FFFF.
    Utf8(bool),
    /// With whether it has those, and whether it is little-endian.
    Utf16(bool, bool),
    Utf32,
    Mapped(Arc<Map>),
}

#[derive(Default)]
pub struct Map {
    chars: HashMap<Vec<u8>, char>,
    bytes: HashMap<char, Vec<u8>>,
    longest: usize,
    keeps_ascii: bool,
}

impl Charset {
    /// The characters that more than one sequence of bytes is read as.
    pub fn ambiguous(&self) -> BTreeSet<char> {
        let Charset::Mapped(map) = self else { return BTreeSet::new() };
        map.chars
            .iter()
            .filter(|(bytes, c)| map.bytes.get(c) != Some(bytes))
            .map(|(_, c)| *c)
            .collect()
    }

    /// A character set that needs no table. The bytes of a binary `ENUM` are taken for UTF-8.
    pub fn built_in(name: &str) -> Option<Charset> {
        Some(match name {
            "" | "binary" | "utf8mb4" => Charset::Utf8(true),
            "utf8mb3" => Charset::Utf8(false),
            "ucs2" => Charset::Utf16(false, false),
            "utf16" | "utf16le" => Charset::Utf16(true, name == "utf16le"),
            "utf32" => Charset::Utf32,
            _ => return None,
        })
    }

    pub async fn ask(wire: &mut Wire, name: &str) -> Result<Charset> {
        let longer = match name {
            "big5" | "cp932" | "euckr" | "gb2312" | "gbk" | "sjis" => "",
            "ujis" | "eucjpms" => "UNION ALL SELECT CHAR(143, x.n, y.n) FROM high x, high y",
            "gb18030" => {
                "UNION ALL SELECT CHAR(w.n, 48 + x.n, y.n, 48 + z.n) FROM high w, digit x, high y, digit z \
                 WHERE w.n BETWEEN 129 AND 132 AND x.n < 10 AND z.n < 10"
            }
            _ => "WHERE FALSE",
        };
        let (digits, name) = (join(0..16, " UNION ALL ", |n| format!("SELECT {n}")), quote(name));
        let sql = format!(
            "WITH digit (n) AS ({digits}), low (n) AS (SELECT 16 * x.n + y.n FROM digit x, digit y), \
             high (n) AS (SELECT n FROM low WHERE n > 127), \
             sequence (v) AS (SELECT CHAR(n) FROM low UNION ALL SELECT CHAR(x.n, y.n) FROM high x, low y {longer}) \
             SELECT HEX(v), HEX(CONVERT(CONVERT(v USING {name}) USING utf8mb4)) FROM sequence \
             WHERE CHAR_LENGTH(CONVERT(v USING {name})) = 1 AND HEX(CONVERT(v USING {name})) = HEX(v) ORDER BY 1"
        );
        let mut map = Map::default();
        for pair in wire.rows(&sql).await? {
            let [Ok(bytes), Ok(text)] = pair.map(hex::decode) else { return Err(malformed()) };
            let c = String::from_utf8_lossy(&text).chars().next().unwrap_or('?');
            map.longest = map.longest.max(bytes.len());
            map.bytes.entry(c).or_insert_with(|| bytes.clone());
            map.chars.insert(bytes, c);
        }
        map.bytes.insert('?', b"?".into());
        map.keeps_ascii = (0..128).all(|byte| map.chars.get(&[byte][..]) == Some(&byte.into()));
        Ok(Charset::Mapped(Arc::new(map)))
    }

    /// `None` if the bytes are no Unicode, as half of a surrogate pair is not.
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
        match self {
            Charset::Utf8(_) => str::from_utf8(bytes).ok().map(Cow::from),
            Charset::Utf16(_, is_little) => {
                let unit = if *is_little { u16::from_le_bytes } else { u16::from_be_bytes };
                char::decode_utf16(bytes.as_chunks().0.iter().map(|own| unit(*own)))
                    .map(Result::ok)
                    .collect()
            }
            Charset::Utf32 => bytes
                .as_chunks()
                .0
                .iter()
                .map(|own| char::from_u32(u32::from_be_bytes(*own)))
                .collect(),
            Charset::Mapped(map) => Some(map.decode(bytes).into()),
        }
    }

    /// `None` if the character set lacks a character.
    pub fn encode(&self, text: &str) -> Option<Vec<u8>> {
        match self {
            Charset::Utf8(false) | Charset::Utf16(false, _)
                if text.chars().any(|c| c > '\u{FFFF}') =>
            {
                None
            }
            Charset::Utf8(_) => Some(text.into()),
            Charset::Utf16(_, true) => {
                Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect())
            }
            Charset::Utf16(_, false) => {
                Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect())
            }
            Charset::Utf32 => Some(text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect()),
            Charset::Mapped(map) => {
                Some(text.chars().map(|c| map.encode(c)).collect::<Option<Vec<_>>>()?.concat())
            }
        }
    }
}

impl Map {
    fn decode(&self, mut bytes: &[u8]) -> String {
        let mut text = String::with_capacity(bytes.len());
        while let Some(&first) = bytes.first() {
            let listed = |count| Some((*self.chars.get(bytes.get(..count)?)?, count));
            let (c, count) = match *bytes {
                _ if self.keeps_ascii && first.is_ascii() => (first.into(), 1),
                [a @ 0x85..=0xFE, b @ b'0'..=b'9', c @ 0x81..=0xFE, d @ b'0'..=b'9', ..]
                    if self.longest == 4 =>
                {
                    let [a, b, c, d] = [a - 0x81, b - b'0', c - 0x81, d - b'0'].map(u32::from);
                    let number = (((a * 10 + b) * 126 + c) * 10 + d).checked_sub(GB_SUPPLEMENTARY);
                    (number.and_then(|number| char::from_u32(0x10000 + number)).unwrap_or('?'), 4)
                }
                _ => (1..=self.longest).rev().find_map(listed).unwrap_or(('?', 1)),
            };
            text.push(c);
            bytes = &bytes[count..];
        }
        text
    }

    fn encode(&self, c: char) -> Option<Vec<u8>> {
        match u32::from(c).checked_sub(0x10000).map(|number| number + GB_SUPPLEMENTARY) {
            Some(n) if self.longest == 4 => {
                let parts =
                    [0x81 + n / 12_600, 48 + n / 1260 % 10, 0x81 + n / 10 % 126, 48 + n % 10];
                Some(parts.map(|part| part as u8).into())
            }
            _ => self.bytes.get(&c).cloned(),
        }
    }
}
