//! Splits delimited text into fields, as RFC 4180 does, with spaces allowed around quotes.
//!
//! The `csv` crate does not serve here: it cannot tell `""` (empty text) from an empty field (NULL),
//! and it reads an unclosed quote as one field that runs to the end of the file.

use sillage_proto::limits;

use super::{
    record::{Form, Record},
    text::{Text, ends_line, piece},
};
use crate::{Error, Options, Result};

/// A spreadsheet can pad a row with separators up to its own width.
const FIELDS: usize = 16 * limits::COLUMNS;
const QUOTE_ADVICE: &str = "write a quote inside quotes as \"\", or pass --no-quotes if quotes are \
                            ordinary characters in this file";

pub struct Splitter {
    text: Text,
    delimiter: u8,
    quotes: bool,
    last_line: u64,
    field: Vec<u8>,
}

impl Splitter {
    pub fn new(text: Text, delimiter: u8, options: &Options) -> Splitter {
        let last_line = options.last_line.unwrap_or(u64::MAX);
        Splitter { text, delimiter, quotes: !options.no_quotes, last_line, field: Vec::new() }
    }

    /// Reads the next row, with each field `Plain` or `Quoted`. A blank line is one empty field.
    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        if self.text.line() > self.last_line || self.text.peek()?.is_none() {
            return Ok(false);
        }
        record.start(self.text.line());
        for slot in 0..FIELDS {
            let form = self.read_field(slot + 1)?;
            record.push(slot, form, piece(&self.field, record.line)?)?;
            if !self.text.eat(self.delimiter)? {
                return self.text.end_line().map(|()| true);
            }
        }
        let message = format!("the row has more than the limit of {} columns", limits::COLUMNS);
        Err(Error::at(record.line, message))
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

    fn read_field(&mut self, number: usize) -> Result<Form> {
        let Splitter { text, field, .. } = self;
        let delimiter = self.delimiter;
        let pads = |byte| matches!(byte, b' ' | b'\t') && byte != delimiter;
        let ends = |byte| byte == delimiter || ends_line(byte);
        field.clear();
        if text.take_until(field, |byte| !pads(byte))? != Some(b'"') || !self.quotes {
            text.take_until(field, ends)?;
            return Ok(Form::Plain);
        }
        let opened = text.line();
        let fault = |what: &str| {
            Error::at(opened, format!("the quote that opens field {number} {what}; {QUOTE_ADVICE}"))
        };
        text.advance(1);
        field.clear();
        loop {
            if text.take_until(field, |byte| byte == b'"')?.is_none() {
                return Err(fault("is never closed"));
            }
            text.advance(1);
            if !text.eat(b'"')? {
                break;
            }
            field.push(b'"');
        }
        match text.skip_while(pads)? {
            Some(byte) if !ends(byte) && text.line() == opened => {
                Err(fault("closes before the field ends"))
            }
            Some(byte) if !ends(byte) => {
                Err(fault(&format!("is not closed until mid-field on line {}", text.line())))
            }
            _ => Ok(Form::Quoted),
        }
    }
}
