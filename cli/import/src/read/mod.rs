//! Turns bytes into records: rows of named fields that have no types yet. Every pass over an input
//! yields the same records, with the same line numbers.
//!
//! `text` decodes the bytes, and `split` cuts delimited text into fields. `sniff` determines the
//! file's layout once, with `sample` and `backslash`. `delimited` and `json` then read the records
//! of each pass, as `parquet` does for a file that is no text. A column of the file is identified by its index, which is called its *slot*.

mod backslash;
mod delimited;
mod json;
mod parquet;
mod record;
mod sample;
mod shape;
mod sniff;
mod split;
mod text;

use std::path::Path;

pub(crate) use record::{Field, Record, Syntax};
use sillage_parquet::Source;
use sillage_proto::v1::{ColumnType, Table};
pub(crate) use text::too_long;
pub use text::{Rereadable, read_text};

use self::{
    delimited::Delimited, json::Json, parquet::Parquet, shape::TextFile, sniff::Layout, text::Text,
};
use crate::{Error, Options, Result};

/// A file whose layout is known.
pub struct Input {
    content: Content,
    pub(crate) options: Options,
    /// Notes for the user on how the layout was determined.
    pub(crate) notes: Vec<String>,
}

enum Content {
    Text(Box<dyn Rereadable>, Layout),
    Parquet(Box<parquet::File>),
}

/// Gives a file with no header the names of its table's columns.
fn with_names(mut options: Options, table: Option<&Table>) -> Result<Options> {
    if options.no_header && options.columns.is_empty() {
        let table =
            table.ok_or_else(|| Error::new("a new table needs names; give them with --columns"))?;
        options.columns.extend(table.columns.iter().map(|column| column.name.clone()));
    }
    Ok(options)
}

impl Input {
    /// Determines the layout of `source`. `table` is the table to load into, if it exists already.
    /// Only the extension of `name` is used.
    pub fn new(
        name: &Path,
        source: impl Rereadable + 'static,
        options: Options,
        table: Option<&Table>,
    ) -> Result<Input> {
        let options = with_names(options, table)?;
        let file = TextFile { source: &source, options: &options, skip: options.skip.unwrap_or(0) };
        let mut notes = Vec::new();
        let layout = sniff::layout(name, file, table, &mut notes)?;
        Ok(Input { content: Content::Text(Box::new(source), layout), options, notes })
    }

    /// As [`Input::new`], for a Parquet file.
    pub fn parquet(
        source: impl Source + Send + Sync + 'static,
        options: Options,
        table: Option<&Table>,
    ) -> Result<Input> {
        let content = Content::Parquet(parquet::open(Box::new(source), &options)?.into());
        Ok(Input { content, options: with_names(options, table)?, notes: Vec::new() })
    }

    /// Starts a pass over the records.
    pub(crate) fn reader(&self) -> Result<Reader<'_>> {
        let options = &self.options;
        Ok(match self.content {
            Content::Parquet(ref file) => Reader::Parquet(Box::new(Parquet::new(file, options)?)),
            Content::Text(ref source, Layout::Json) => {
                let text = Text::open(&**source, options.encoding, options.skip.unwrap_or(0))?;
                Reader::Json(Box::new(Json::new(text, options)?))
            }
            Content::Text(ref source, Layout::Delimited(shape)) => {
                let splitter = TextFile { source: &**source, options, skip: shape.skip }
                    .split(shape.dialect)?;
                Reader::Delimited(Box::new(Delimited::new(splitter, shape, options)?))
            }
        })
    }

    /// The field separator. For a file that has none it is a comma.
    pub(crate) fn delimiter(&self) -> u8 {
        match self.content {
            Content::Text(_, Layout::Delimited(shape)) => shape.dialect.delimiter,
            _ => b',',
        }
    }
}

/// One pass over an input.
pub(crate) enum Reader<'a> {
    Delimited(Box<Delimited<'a>>),
    Json(Box<Json<'a>>),
    Parquet(Box<Parquet<'a>>),
}

impl Reader<'_> {
    /// Reads the next row into `record`, or gives false at the end.
    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        match self {
            Reader::Delimited(reader) => reader.next(record),
            Reader::Json(reader) => reader.next(record),
            Reader::Parquet(reader) => reader.next(record),
        }
    }

    /// The name of each slot so far. A slot with an empty name has no fields.
    pub fn names(&self) -> &[String] {
        match self {
            Reader::Delimited(reader) => &reader.names,
            Reader::Json(reader) => &reader.keys.names,
            Reader::Parquet(reader) => &reader.names,
        }
    }

    /// The type that the file itself gives a column.
    pub fn declared(&self, name: &str) -> Option<ColumnType> {
        if let Reader::Parquet(reader) = self { reader.declared(name) } else { None }
    }

    pub fn header_line(&self) -> Option<u64> {
        match self {
            Reader::Delimited(reader) => reader.header_line,
            Reader::Json(_) | Reader::Parquet(_) => None,
        }
    }

    /// Notes for the user on how the rows so far were read. `text_column` gives the name of a
    /// slot's column, if that column holds text.
    pub fn notes<'c>(&self, text_column: impl Fn(usize) -> Option<&'c str>) -> Vec<String> {
        match self {
            Reader::Delimited(reader) => reader.notes(text_column),
            Reader::Json(_) | Reader::Parquet(_) => Vec::new(),
        }
    }
}
