//! Decodes a file into text, and tracks the current line.
//!
//! The encoding is that of the byte-order mark, or else the one that the user names, or else UTF-8.
//! The decoder yields valid UTF-8 or an error, never a replacement character. Callers cut the text
//! only at ASCII bytes, so every piece is valid UTF-8 too. LF, CRLF and a lone CR each end one
//! line.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_rw::{DecodingReader, MalformedError};
use sillage_proto::limits;

use crate::{Error, Result};

/// The most text that one row may have. It is over twice the limit of a row, as a byte takes two
/// hex digits.
pub const RECORD_BYTES: usize = 2 * limits::ROW_BYTES + (1 << 20);
/// Advice for a file that is not text in the assumed encoding.
pub const NOT_TEXT: &str = "name the file's encoding with --encoding, such as windows-1252 (Excel in \
                            Western Europe and the Americas) or utf-16le; unpack a compressed file \
                            first, unless it is text in gzip or zstd, and save a workbook or another binary file as text";
const BUFFER_BYTES: usize = 64 << 10;

/// Bytes that can be read more than once.
pub trait Rereadable: Send + Sync {
    /// A reader at the first byte. Several may be open at a time.
    fn open(&self) -> io::Result<Box<dyn Read + Send>>;
}

pub struct Text {
    decoded: BufReader<DecodingReader<BufReader<Box<dyn Read + Send>>>>,
    encoding: &'static Encoding,
    line: u64,
    after_cr: bool,
}

impl Text {
    fn new(bytes: Box<dyn Read + Send>, encoding: Option<&'static Encoding>) -> Text {
        let bytes = BufReader::with_capacity(BUFFER_BYTES, bytes);
        let encoding = encoding.unwrap_or(UTF_8);
        let decoded = DecodingReader::new(bytes, encoding.new_decoder());
        let decoded = BufReader::with_capacity(BUFFER_BYTES, decoded);
        Text { decoded, encoding, line: 1, after_cr: false }
    }

    /// Opens `source` after its first `skip` lines.
    pub fn open(
        source: &dyn Rereadable,
        encoding: Option<&'static Encoding>,
        skip: u64,
    ) -> Result<Text> {
        let mut text = Text::new(source.open().map_err(unreadable)?, encoding);
        while text.line <= skip && text.skip_while(|byte| !ends_line(byte))?.is_some() {
            text.end_line()?;
        }
        Ok(text)
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// Returns the next decoded bytes without consuming them. The slice is empty only at the end of
    /// the file.
    pub fn ahead(&mut self) -> Result<&[u8]> {
        self.decoded.fill_buf().map_err(|error| match MalformedError::wrapped_in(&error) {
            Some(_) => Error::at(
                self.line,
                format!("some bytes are not valid {}; {NOT_TEXT}", self.encoding.name()),
            ),
            None => unreadable(error),
        })
    }

    pub fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.ahead()?.first().copied())
    }

    /// Consumes `count` bytes that [`Text::ahead`] has returned, and counts their lines.
    pub fn advance(&mut self, count: usize) {
        for &byte in self.decoded.buffer().iter().take(count) {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_cr));
            self.after_cr = byte == b'\r';
        }
        self.decoded.consume(count);
    }

    /// Consumes the next byte if it is `wanted`, and returns whether it was.
    pub fn eat(&mut self, wanted: u8) -> Result<bool> {
        let found = self.peek()? == Some(wanted);
        self.advance(usize::from(found));
        Ok(found)
    }

    pub fn end_line(&mut self) -> Result<()> {
        self.eat(b'\r')?;
        self.eat(b'\n').map(drop)
    }

    /// Consumes bytes while `passes` holds, and returns the first byte for which it does not.
    pub fn skip_while(&mut self, passes: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        loop {
            match self.peek()? {
                Some(byte) if passes(byte) => self.advance(1),
                next => return Ok(next),
            }
        }
    }

    /// Moves text to `out` up to the first byte for which `stops` holds, and returns that byte
    /// without consuming it. Returns `None` at the end of the file, or once `out` is longer than
    /// any row may be.
    pub fn take_until(
        &mut self,
        out: &mut Vec<u8>,
        mut stops: impl FnMut(u8) -> bool,
    ) -> Result<Option<u8>> {
        while out.len() <= RECORD_BYTES {
            let ahead = self.ahead()?;
            let count = ahead.iter().position(|&byte| stops(byte)).unwrap_or(ahead.len());
            let stop = ahead.get(count).copied();
            out.extend_from_slice(&ahead[..count]);
            self.advance(count);
            if stop.is_some() || count == 0 {
                return Ok(stop);
            }
        }
        Ok(None)
    }
}

/// Reads a whole file as text, decoded in the same way as an import. Line ends are kept as they
/// are. Returns `None` if the text is longer than `most_bytes`.
pub fn read_text(
    bytes: impl Read + Send + 'static,
    encoding: Option<&'static Encoding>,
    most_bytes: usize,
) -> Result<Option<String>> {
    let (mut text, mut all) = (Text::new(Box::new(bytes), encoding), Vec::new());
    while all.len() <= most_bytes {
        let ahead = text.ahead()?;
        let count = ahead.len();
        if count == 0 {
            return Ok(Some(String::from_utf8(all).expect("the decoder yields UTF-8")));
        }
        all.extend_from_slice(ahead);
        text.advance(count);
    }
    Ok(None)
}

pub fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Checks the size and the UTF-8 of bytes that were cut from the row on `line`.
pub fn piece(bytes: &[u8], line: u64) -> Result<&str> {
    if bytes.len() > RECORD_BYTES {
        return Err(too_long(line));
    }
    str::from_utf8(bytes).map_err(|_| Error::at(line, "a separator falls inside a character"))
}

pub fn too_long(line: u64) -> Error {
    Error::at(line, format!("the row is over the limit of {} MiB", limits::ROW_BYTES >> 20))
}

pub fn unreadable(error: io::Error) -> Error {
    Error::new(format!("cannot read the file: {error}"))
}
