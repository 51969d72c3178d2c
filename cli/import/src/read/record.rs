//! One row of a file, before it has types. Its fields share one buffer, which the next row reuses.

use std::ops::Range;

use super::text::{RECORD_BYTES, too_long};
use crate::Result;

/// What the syntax of a field says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Null,
    /// Delimited text whose syntax says nothing.
    Plain,
    /// Delimited text in quotes. Of a finished row, only a `""` that is surely empty text.
    Quoted,
    /// A JSON string, without its quotes and escapes.
    String,
    /// A JSON number, `true` or `false`, as written.
    Literal,
    /// A JSON object or array, as written.
    Document,
}

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// The place of its column among the file's.
    pub slot: usize,
    pub form: Form,
    pub text: &'a str,
}

#[derive(Debug, Default)]
pub struct Record {
    pub line: u64,
    /// Whether it is only separators, which may be a row of NULLs or no row at all.
    pub empty: bool,
    text: String,
    fields: Vec<(usize, Form, Range<usize>)>,
}

impl Record {
    pub fn start(&mut self, line: u64) {
        self.line = line;
        self.empty = false;
        self.text.clear();
        self.fields.clear();
    }

    pub fn push(&mut self, slot: usize, form: Form, text: &str) -> Result<()> {
        let start = self.text.len();
        if start + text.len() > RECORD_BYTES {
            return Err(too_long(self.line));
        }
        self.text.push_str(text);
        self.fields.push((slot, form, start..self.text.len()));
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        (self.fields.iter()).map(|(slot, form, range)| Field {
            slot: *slot,
            form: *form,
            text: &self.text[range.clone()],
        })
    }

    /// Whether no field has any text.
    pub fn is_blank(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }
}
