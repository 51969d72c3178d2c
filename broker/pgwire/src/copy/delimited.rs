//! COPY's text and CSV formats. `sillage_csv` splits the fields, and this module applies
//! PostgreSQL's rules for NULL and for escapes.
//!
//! A field is compared with the NULL text before it is unescaped, so `\\N` is not NULL.

use sillage_csv::{CarriageReturn, Dialect, Escape, Fault, Field, control_character};
use sillage_proto::Result;

use super::{
    Step, malformed,
    options::{Layout, Options},
};

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

pub struct Reader {
    splitter: sillage_csv::Reader,
    options: Options,
    started: bool,
}

impl Reader {
    pub fn new(options: Options, width: usize) -> Reader {
        let (quote, escape) = match options.layout {
            Layout::Csv => {
                (Some(options.quote), options.escape.map_or(Escape::Doubled, Escape::InQuotes))
            }
            _ => (None, Escape::Backslash),
        };
        let dialect = Dialect {
            delimiter: options.delimiter,
            quote,
            escape,
            carriage_return: CarriageReturn::BeforeLineFeed,
            lenient: false,
        };
        // One field too many shows that a record is wrong.
        Reader { splitter: sillage_csv::Reader::new(dialect, width + 1), options, started: false }
    }

    pub fn is_csv(&self) -> bool {
        self.options.layout == Layout::Csv
    }

    /// Consumes one line, including its line end.
    pub fn read(&mut self, mut line: &[u8]) -> Result<Step> {
        if !std::mem::replace(&mut self.started, true) && self.is_csv() {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if self.splitter.is_between_records() && matches!(line, b"\\.\n" | b"\\.\r\n") {
            return Ok(Step::End);
        }
        let whole = self.splitter.read(&mut line).map_err(|fault| {
            malformed(match fault {
                Fault::StrayReturn if !self.is_csv() => "write a carriage return in a value as \\r",
                Fault::StrayReturn | Fault::StrayQuote => {
                    "a field that holds a quote or a line end must be in quotes"
                }
                Fault::AfterQuote | Fault::OpenQuote => "a quote inside a field must be escaped",
            })
        })?;
        if !whole {
            return Ok(Step::Part);
        }
        let fields = self.splitter.fields().enumerate();
        Ok(Step::Record(fields.map(|(place, field)| self.value(place, field)).collect()))
    }

    fn value(&self, place: usize, Field { bytes, quoted }: Field) -> Option<Vec<u8>> {
        let is_null = bytes == self.options.null
            && match quoted {
                true => self.options.force_null.contains(&place),
                false => !self.options.force_not_null.contains(&place),
            };
        (!is_null).then(|| if self.is_csv() { bytes.to_vec() } else { unescape(bytes) })
    }
}

fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [] => return bytes,
            [b'\\', b'0'..=b'7', ..] => number(&field[1..], 8, 3),
            [b'\\', b'x', digit, ..] if digit.is_ascii_hexdigit() => number(&field[2..], 16, 2),
            [b'\\', byte, rest @ ..] => (control_character(*byte).unwrap_or(*byte), rest),
            [byte, rest @ ..] => (*byte, rest),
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
