//! One row of a file, before it has types. Its fields share one buffer, which is reused for the
//! next row.

use std::ops::Range;

use super::text::{RECORD_BYTES, too_long};
use crate::Result;

/// What the syntax of a field says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Null,
    /// Delimited text whose syntax says nothing about its type.
    Plain,
    /// Delimited text in quotes. Once a row has been fully read, this marks only a `""` that is
    /// certain to be empty text and not NULL.
    Quoted,
    /// A JSON string, without its quotes and escapes.
    String,
    /// A JSON number, `true` or `false`, as written.
    Literal,
    /// A JSON object or array, as written.
    Document,
    /// The bytes of a Parquet file, as `0x` and hex digits.
    Binary,
}

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// The index of the field's column among the columns of the file.
    pub slot: usize,
    pub syntax: Syntax,
    pub text: &'a str,
}

#[derive(Debug, Default)]
pub struct Record {
    pub line: u64,
    /// Whether the row has only separators, so that it may be a row of NULLs or no row at all.
    pub empty: bool,
    text: String,
    fields: Vec<(usize, Syntax, Range<usize>)>,
}

impl Record {
    pub fn start(&mut self, line: u64) {
        self.line = line;
        self.empty = false;
        self.text.clear();
        self.fields.clear();
    }

    pub fn push(&mut self, slot: usize, syntax: Syntax, text: &str) -> Result<()> {
        let start = self.text.len();
        if start + text.len() > RECORD_BYTES {
            return Err(too_long(self.line));
        }
        self.text.push_str(text);
        self.fields.push((slot, syntax, start..self.text.len()));
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        (self.fields.iter()).map(|(slot, syntax, range)| Field {
            slot: *slot,
            syntax: *syntax,
            text: &self.text[range.clone()],
        })
    }

    /// Whether no field has any text.
    pub fn is_blank(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }
}
