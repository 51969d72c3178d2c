//! From bytes to records: rows of named fields that have no types yet. Every pass over an input
//! gives the same records, with the same line numbers.

mod delimited;
mod json;
mod record;
mod sniff;
mod split;
mod text;

use std::{
    io::{self, Read},
    path::Path,
};

pub(crate) use record::{Field, Form, Record};
pub use text::read_text;
pub(crate) use text::too_long;

use self::{delimited::Delimited, json::Json, sniff::Layout, text::Text};
use crate::{Options, Result};

/// Bytes that can be read more than once.
pub trait Source: Send + Sync {
    /// A reader at the first byte. Several may be open at a time.
    fn open(&self) -> io::Result<Box<dyn Read + Send>>;
}

impl Source for Vec<u8> {
    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(io::Cursor::new(self.clone())))
    }
}

/// A file whose layout is known.
pub struct Input {
    source: Box<dyn Source>,
    layout: Layout,
    pub(crate) options: Options,
}

impl Input {
    /// Works out the layout of `source`. Only the extension of `name` counts.
    pub fn new(name: &Path, source: impl Source + 'static, options: Options) -> Result<Input> {
        let layout = sniff::layout(name, &source, &options)?;
        Ok(Input { source: Box::new(source), layout, options })
    }

    pub(crate) fn reader(&self) -> Result<Reader<'_>> {
        let (source, options) = (&*self.source, &self.options);
        Ok(match self.layout {
            Layout::Json => Reader::Json(Json::new(Text::open(source, options)?, options)?),
            Layout::Delimited(dialect) => {
                let splitter = sniff::splitter(source, dialect.delimiter, options)?;
                Reader::Delimited(Delimited::new(splitter, dialect, options)?)
            }
        })
    }

    /// Whether semicolons separate its fields, as they do where the decimal mark is a comma.
    pub(crate) fn has_semicolons(&self) -> bool {
        matches!(self.layout, Layout::Delimited(dialect) if dialect.delimiter == b';')
    }
}

/// One pass over an input.
pub(crate) enum Reader<'a> {
    Delimited(Delimited<'a>),
    Json(Json<'a>),
}

impl Reader<'_> {
    /// Reads the next row into `record`, or gives false at the end.
    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        match self {
            Reader::Delimited(reader) => reader.next(record),
            Reader::Json(reader) => reader.next(record),
        }
    }

    /// The name of each slot so far. A slot with an empty name has no fields.
    pub fn names(&self) -> &[String] {
        match self {
            Reader::Delimited(reader) => &reader.names,
            Reader::Json(reader) => &reader.keys.names,
        }
    }

    pub fn header_line(&self) -> Option<u64> {
        match self {
            Reader::Delimited(reader) => reader.header_line,
            Reader::Json(_) => None,
        }
    }

    /// The first line where spaces were dropped from a field in `slot`.
    pub fn trimmed(&self, slot: usize) -> Option<u64> {
        match self {
            Reader::Delimited(reader) => reader.trimmed.get(slot).copied().flatten(),
            Reader::Json(_) => None,
        }
    }
}
