//! The text format of a copy: a row to a line, and backslashes where a value needs them.
//!
//! A field is NULL if it equals the NULL text before it is unescaped, so `\\N` is not.

use sillage_proto::Result;

use super::{Record, Step, add_field, is_end_mark, malformed, options::Options};

pub struct Reader {
    options: Options,
    width: usize,
    record: Record,
    /// The unfinished field, as it was written. An escaped line end carries it to the next line.
    field: Vec<u8>,
}

impl Reader {
    pub fn new(options: Options, width: usize) -> Reader {
        Reader { options, width, record: Vec::new(), field: Vec::new() }
    }

    pub fn read(&mut self, mut line: &[u8]) -> Result<Step> {
        if self.record.is_empty() && self.field.is_empty() && is_end_mark(line) {
            return Ok(Step::End);
        }
        loop {
            line = match line {
                [] => return Ok(Step::Part),
                b"\n" | b"\r\n" => {
                    self.end_field();
                    return Ok(Step::Record(std::mem::take(&mut self.record)));
                }
                [b'\r', ..] => return Err(malformed("write a carriage return in a value as \\r")),
                [b'\\', escaped, rest @ ..] => {
                    self.field.extend([b'\\', *escaped]);
                    rest
                }
                [byte, rest @ ..] if *byte == self.options.delimiter => {
                    self.end_field();
                    rest
                }
                [byte, rest @ ..] => {
                    self.field.push(*byte);
                    rest
                }
            };
        }
    }

    fn end_field(&mut self) {
        let field = (self.field != self.options.null).then(|| unescape(&self.field));
        add_field(&mut self.record, field, self.width);
        self.field.clear();
    }
}

fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [] => return bytes,
            [b'\\', b'0'..=b'7', ..] => number(&field[1..], 8, 3),
            [b'\\', b'x', digit, ..] if digit.is_ascii_hexdigit() => number(&field[2..], 16, 2),
            [b'\\', b'b', rest @ ..] => (0x08, rest),
            [b'\\', b'f', rest @ ..] => (0x0C, rest),
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'v', rest @ ..] => (0x0B, rest),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        field = rest;
    }
}

/// Reads up to `most` digits as a byte, and gives what follows them.
fn number(text: &[u8], radix: u32, most: usize) -> (u8, &[u8]) {
    let digits = text.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, count) = digits.fold((0, 0), |(value, n), digit| (value * radix + digit, n + 1));
    (value as u8, &text[count..])
}
