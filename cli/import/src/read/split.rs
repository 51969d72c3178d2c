//! Splits delimited text into records with `sillage_csv`, and adds line numbers, size limits and
//! advice on errors.

use sillage_csv::{Dialect, Escape, Fault};
use sillage_proto::limits;

use super::{
    record::{Record, Syntax},
    text::{RECORD_BYTES, Text, piece, too_long},
};
use crate::{Error, Options, Result};

/// The most fields in a row. It is above the limit on columns, because a spreadsheet can pad a row
/// with separators up to its own width.
const FIELDS: usize = 16 * limits::COLUMNS;

pub struct Splitter {
    text: Text,
    reader: sillage_csv::Reader,
    escape: Escape,
    last_line: u64,
}

impl Splitter {
    pub fn new(text: Text, dialect: Dialect, options: &Options) -> Splitter {
        let reader = sillage_csv::Reader::new(dialect, FIELDS + 1);
        let last_line = options.last_line.unwrap_or(u64::MAX);
        Splitter { text, reader, escape: dialect.escape, last_line }
    }

    /// The line that has been reached.
    pub fn line(&self) -> u64 {
        self.text.line()
    }

    /// The line ending of the latest row.
    pub fn line_end(&self) -> &'static str {
        self.reader.line_end()
    }

    /// Reads the next row, with each field `Plain` or `Quoted` and its backslashes as written. A
    /// blank line is one empty field. Returns false at the end.
    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        let line = self.text.line();
        if line > self.last_line || !self.split(line)? {
            return Ok(false);
        }
        if self.reader.fields().len() > FIELDS {
            let message = format!("the row has more than the limit of {} columns", limits::COLUMNS);
            return Err(Error::at(line, message));
        }
        record.start(line);
        for (slot, field) in self.reader.fields().enumerate() {
            let syntax = if field.quoted { Syntax::Quoted } else { Syntax::Plain };
            record.push(slot, syntax, piece(field.bytes, line)?)?;
        }
        Ok(true)
    }

    /// Reads the next row that has any text.
    pub fn next_filled(&mut self, record: &mut Record) -> Result<bool> {
        while self.next(record)? {
            if !record.is_blank() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn split(&mut self, line: u64) -> Result<bool> {
        loop {
            let mut ahead = self.text.ahead()?;
            let before = ahead.len();
            if before == 0 {
                return self.reader.finish().map_err(|fault| self.explain(fault, line));
            }
            let whole = self.reader.read(&mut ahead);
            let taken = before - ahead.len();
            self.text.advance(taken);
            if whole.map_err(|fault| self.explain(fault, line))? {
                return Ok(true);
            }
            if self.reader.held() > RECORD_BYTES {
                self.reader.finish().map_err(|fault| self.explain(fault, line))?;
                return Err(too_long(line));
            }
        }
    }

    fn explain(&self, fault: Fault, line: u64) -> Error {
        let field = self.reader.fields().len() + 1;
        let opening = format!("the quote that opens field {field}");
        let cause = match fault {
            Fault::OpenQuote => format!("{opening} is never closed"),
            Fault::AfterQuote if self.line() == line => {
                format!("{opening} closes before the field ends")
            }
            Fault::AfterQuote => {
                format!("{opening} is not closed until mid-field on line {}", self.line())
            }
            Fault::StrayQuote => format!("field {field} holds a quote, but has none around it"),
            Fault::StrayReturn => {
                return Error::at(line, "write a carriage return in a value as \\r");
            }
        };
        let inside = match self.escape {
            Escape::Backslash => "\\\"",
            _ => "\"\" (or as \\\", with --backslashes escape)",
        };
        let advice = "or pass --no-quotes if quotes are ordinary characters in this file";
        Error::at(line, format!("{cause}; write a quote inside quotes as {inside}, {advice}"))
    }
}
