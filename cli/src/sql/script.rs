//! Reads a SQL script in any encoding, with the decoder of `import`. An invalid byte is an error,
//! since a replacement character would change the values that the script writes.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use sillage_proto::limits::SQL_BYTES;

/// The text of a file, or of standard input for `-`.
pub fn read(path: &Path, encoding: Option<&'static Encoding>) -> Result<String> {
    if path == "-" {
        return decode(io::stdin(), encoding).context("standard input");
    }
    let file = File::open(path).context("cannot open it");
    file.and_then(|file| decode(file, encoding)).with_context(|| path.display().to_string())
}

fn decode(
    bytes: impl Read + Send + 'static,
    encoding: Option<&'static Encoding>,
) -> Result<String> {
    sillage_import::read_text(bytes, encoding, SQL_BYTES)?.with_context(|| {
        format!(
            "it is over {} MiB, the limit for SQL text; split it, or load rows with `sillage \
             import`",
            SQL_BYTES >> 20
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "GO\r\nPRINT 'é😀'";

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    }

    fn refusal(bytes: impl Read + Send + 'static) -> String {
        decode(bytes, None).unwrap_err().to_string()
    }

    #[test]
    fn a_byte_order_mark_or_the_option_names_the_encoding() {
        let marked = format!("\u{FEFF}{TEXT}");
        let [little, big] = [u16::to_le_bytes, u16::to_be_bytes].map(|order| utf16(&marked, order));
        for bytes in [TEXT.into(), marked.into_bytes(), little, big] {
            assert_eq!(decode(io::Cursor::new(bytes), None).unwrap(), TEXT);
        }
        let unmarked = io::Cursor::new(utf16(TEXT, u16::to_le_bytes));
        assert_eq!(decode(unmarked, Some(encoding_rs::UTF_16LE)).unwrap(), TEXT);
        assert_eq!(decode(&b"caf\xE9"[..], Some(encoding_rs::WINDOWS_1252)).unwrap(), "café");
    }

    #[test]
    fn other_bytes_and_too_many_are_refused() {
        assert!(refusal(&b"GO\nPRINT 'caf\xE9'"[..]).starts_with("line 2: some bytes are not"));
        assert!(refusal(io::Cursor::new(utf16(TEXT, u16::to_le_bytes))).contains("utf-16le"));
        assert!(refusal(io::repeat(b' ')).contains("64 MiB"));
    }
}
