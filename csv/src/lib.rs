//! Splits delimited text into records: RFC 4180, and the backslash formats of PostgreSQL and MySQL.
//!
//! The parser is incremental: input may be split at any byte, and yields the same records however
//! it is split. Each byte is examined a bounded number of times, and only one record is held.
//! Interpreting a field is left to the caller, which learns whether the field was quoted and gets
//! its backslashes as written, because NULL depends on both.
//!
//! `csv-core` cannot do this job. It hides whether a field was quoted, accepts broken quoting,
//! drops blank lines, and has no escapes outside quotes.

#![deny(missing_docs)]

#[cfg(test)]
mod tests;

/// The syntax of a delimited text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// The byte that separates fields.
    pub delimiter: u8,
    /// The byte that may enclose a field, if any.
    pub quote: Option<u8>,
    /// How special bytes are escaped inside a field.
    pub escape: Escape,
    /// The meaning of a carriage return outside quotes.
    pub carriage_return: CarriageReturn,
    /// Whether to allow spaces around a quoted field, and quotes inside an unquoted field.
    pub lenient: bool,
}

/// How a field can hold a byte that would otherwise end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    /// In quotes, a quote is written twice.
    Doubled,
    /// In quotes, this byte escapes a quote or itself. Before any other byte it is ordinary text.
    InQuotes(u8),
    /// In or out of quotes, a backslash escapes the next byte, and both stay in the field. A quote
    /// may also be doubled.
    Backslash,
}

/// The meaning of a carriage return outside quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CarriageReturn {
    /// It ends a line, with or without a line feed.
    EndsLine,
    /// It may only stand before a line feed.
    BeforeLineFeed,
    /// It is text.
    Text,
}

/// A syntax error. The reader must not be used afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The text ends inside quotes.
    OpenQuote,
    /// A field goes on after its closing quote.
    AfterQuote,
    /// An unquoted field contains a quote.
    StrayQuote,
    /// No line feed follows a carriage return.
    StrayReturn,
}

/// A field, without the quotes around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    /// The field's text.
    pub bytes: &'a [u8],
    /// Whether the field was quoted.
    pub quoted: bool,
}

/// The control character that a backslash and `letter` stand for.
pub fn control_character(letter: u8) -> Option<u8> {
    match letter {
        b'b' => Some(0x08),
        b'f' => Some(0x0C),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b't' => Some(b'\t'),
        b'v' => Some(0x0B),
        _ => None,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Between records. A line feed here belongs to the previous record, if that ended with a
    /// carriage return.
    Between,
    /// Before a field's text, or in the spaces before it.
    Start,
    Bare,
    BareEscape,
    Quoted,
    QuotedEscape,
    /// After a quote that closes the field, unless another follows.
    Closing,
    Closed,
    /// After a carriage return that needs a line feed.
    Return,
}

/// An incremental parser for one text.
pub struct Reader {
    dialect: Dialect,
    most_fields: usize,
    /// Which byte values are special in this dialect. Runs of other bytes are copied in bulk.
    marks: [bool; 256],
    state: State,
    bytes: Vec<u8>,
    /// Where each finished field ends in `bytes`, and whether it had quotes.
    fields: Vec<(usize, bool)>,
    quoted: bool,
    line_end: &'static str,
}

impl Reader {
    /// A reader that keeps only the first `most_fields` fields of a record.
    pub fn new(dialect: Dialect, most_fields: usize) -> Reader {
        let escape = match dialect.escape {
            Escape::Doubled => None,
            Escape::InQuotes(escape) => Some(escape),
            Escape::Backslash => Some(b'\\'),
        };
        let mut marks = [false; 256];
        for mark in [dialect.delimiter, b'\r', b'\n'].into_iter().chain(dialect.quote).chain(escape)
        {
            marks[usize::from(mark)] = true;
        }
        let (state, bytes, fields) = (State::Between, Vec::new(), Vec::new());
        Reader { dialect, most_fields, marks, state, bytes, fields, quoted: false, line_end: "" }
    }

    /// Consumes `input` up to the end of a record, and returns whether a record was completed. A
    /// blank line is a record of one empty field.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<bool, Fault> {
        loop {
            if matches!(self.state, State::Bare | State::Quoted) {
                let run = input.iter().position(|&byte| self.marks[usize::from(byte)]);
                let (text, rest) = input.split_at(run.unwrap_or(input.len()));
                self.bytes.extend_from_slice(text);
                *input = rest;
            }
            let Some(&byte) = input.split_off_first() else { return Ok(false) };
            if self.state == State::Between {
                if std::mem::take(&mut self.line_end) == "\r" && byte == b'\n' {
                    continue;
                }
                self.bytes.clear();
                self.fields.clear();
                self.state = State::Start;
            }
            self.state = self.step(byte)?;
            if self.state == State::Between {
                return Ok(true);
            }
        }
    }

    /// Marks the end of the input, and returns whether that completed a record. The last line needs
    /// no line end.
    pub fn finish(&mut self) -> Result<bool, Fault> {
        match self.state {
            State::Between => Ok(false),
            State::Quoted | State::QuotedEscape => Err(Fault::OpenQuote),
            State::Return => Err(Fault::StrayReturn),
            _ => {
                self.state = self.end_record("");
                Ok(true)
            }
        }
    }

    /// The finished fields of the latest record.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Field<'_>> {
        let mut start = 0;
        self.fields.iter().map(move |&(end, quoted)| Field {
            bytes: &self.bytes[std::mem::replace(&mut start, end)..end],
            quoted,
        })
    }

    /// What ended the latest record: LF, CRLF, CR or nothing. [`CarriageReturn::EndsLine`] does not
    /// wait for the line feed, and gives CR for CRLF.
    pub fn line_end(&self) -> &'static str {
        self.line_end
    }

    /// The number of bytes buffered for the latest record.
    pub fn held(&self) -> usize {
        self.bytes.len()
    }

    /// Whether the reader is between records, rather than inside one.
    pub fn is_between_records(&self) -> bool {
        self.state == State::Between
    }

    fn step(&mut self, byte: u8) -> Result<State, Fault> {
        use State as S;
        let Dialect { delimiter, quote, escape, carriage_return, lenient } = self.dialect;
        let is_quote = Some(byte) == quote;
        let pads = lenient && matches!(byte, b' ' | b'\t');
        let backslash = escape == Escape::Backslash && byte == b'\\';
        let after_text = match self.state {
            S::Quoted if is_quote => return Ok(S::Closing),
            S::Quoted if escape == Escape::InQuotes(byte) => return Ok(S::QuotedEscape),
            S::Quoted if backslash => S::QuotedEscape,
            S::Quoted => S::Quoted,
            S::QuotedEscape => {
                if let Escape::InQuotes(escape) = escape
                    && !(is_quote || byte == escape)
                {
                    self.bytes.push(escape);
                }
                S::Quoted
            }
            S::BareEscape => S::Bare,
            S::Closing if is_quote && !matches!(escape, Escape::InQuotes(_)) => S::Quoted,
            S::Return if byte == b'\n' => return Ok(self.end_record("\r\n")),
            S::Return => return Err(Fault::StrayReturn),
            // From here on, the byte is outside quotes and not escaped.
            _ if byte == delimiter => {
                self.end_field();
                return Ok(S::Start);
            }
            _ if byte == b'\n' => return Ok(self.end_record("\n")),
            _ if byte == b'\r' && carriage_return == CarriageReturn::EndsLine => {
                return Ok(self.end_record("\r"));
            }
            _ if byte == b'\r' && carriage_return == CarriageReturn::BeforeLineFeed => {
                return Ok(S::Return);
            }
            S::Closing | S::Closed if pads => return Ok(S::Closed),
            S::Closing | S::Closed => return Err(Fault::AfterQuote),
            S::Start if is_quote => {
                self.drop_unfinished_field();
                self.quoted = true;
                return Ok(S::Quoted);
            }
            S::Start if pads => S::Start,
            _ if is_quote && !lenient => return Err(Fault::StrayQuote),
            _ if backslash => S::BareEscape,
            _ => S::Bare,
        };
        self.bytes.push(byte);
        Ok(after_text)
    }

    fn drop_unfinished_field(&mut self) {
        self.bytes.truncate(self.fields.last().map_or(0, |&(end, _)| end));
    }

    fn end_field(&mut self) {
        let quoted = std::mem::take(&mut self.quoted);
        if self.fields.len() < self.most_fields {
            self.fields.push((self.bytes.len(), quoted));
        } else {
            self.drop_unfinished_field();
        }
    }

    fn end_record(&mut self, line_end: &'static str) -> State {
        self.end_field();
        self.line_end = line_end;
        State::Between
    }
}
