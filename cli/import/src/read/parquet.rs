//! Reads the rows of a Parquet file as records. The file gives its columns' types, and a *line* is a row.

use sillage_parquet::{Batch, Logical, Reader, Scan, Source};
use sillage_proto::v1::{ColumnType, TypeKind};

use super::record::{Record, Syntax};
use crate::{Error, Options, Result, bind};

pub type File = Reader<Box<dyn Source + Send + Sync>>;

pub fn open(source: Box<dyn Source + Send + Sync>, options: &Options) -> Result<File> {
    let Options {
        input_format,
        encoding,
        delimiter,
        backslashes,
        no_quotes,
        keep_spaces,
        nulls,
        ..
    } = options;
    let given =
        [input_format.is_some(), encoding.is_some(), delimiter.is_some(), backslashes.is_some()];
    if given.contains(&true) || *no_quotes || *keep_spaces || !nulls.is_empty() {
        return Err(Error::new("it is a Parquet file; leave out the options that describe text"));
    }
    Reader::open(source).map_err(|error| Error::new(error.message))
}

/// One pass over a file.
pub struct Parquet<'a> {
    pub names: Vec<String>,
    /// The slot and the type of each column that is read.
    columns: Vec<(usize, Logical)>,
    scan: Scan<'a, Box<dyn Source + Send + Sync>>,
    options: &'a Options,
    /// With the place of its next row.
    batch: (Batch, usize),
    line: u64,
}

impl<'a> Parquet<'a> {
    pub fn new(file: &'a File, options: &'a Options) -> Result<Parquet<'a>> {
        let own = || Vec::from_iter(file.columns.iter().map(|own| own.name.clone()));
        let names = if options.columns.is_empty() { own() } else { options.columns.clone() };
        if names.len() != file.columns.len() {
            let count = file.columns.len();
            return Err(Error::new(format!(
                "the file has {count} columns; give --columns a name for each"
            )));
        }
        for (at, name) in names.iter().enumerate() {
            if name.is_empty() || names[..at].contains(name) {
                let message = format!(
                    "column {} has no name of its own; name them all with --columns",
                    at + 1
                );
                return Err(Error::new(message));
            }
        }
        let mut columns = Vec::new();
        for (slot, name) in
            names.iter().enumerate().filter(|(_, name)| !bind::is_ignored(name, options))
        {
            let unknown = "no column can hold its type, such as a list, a struct or a half float; write it as \
                           JSON or as text, or leave it out with --ignore";
            columns.push((
                slot,
                file.columns[slot].of.ok_or_else(|| Error::new(unknown).in_column(name))?,
            ));
        }
        let scan = file.scan(columns.iter().map(|own| own.0).collect());
        Ok(Parquet { names, columns, scan, options, batch: Default::default(), line: 0 })
    }

    pub fn declared(&self, name: &str) -> Option<ColumnType> {
        self.columns.iter().find(|own| self.names[own.0] == name).map(|own| own.1.ours())
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        let row = loop {
            if self.batch.1 == self.batch.0.rows {
                let batch = self.scan.next_batch().map_err(|error| Error::new(error.message))?;
                let Some(batch) = batch else { return Ok(false) };
                self.batch = (batch, 0);
            }
            (self.line, self.batch.1) = (self.line + 1, self.batch.1 + 1);
            if self.line > self.options.skip.unwrap_or(0) {
                break self.batch.1 - 1;
            }
        };
        if self.options.last_line.is_some_and(|last| self.line > last) {
            return Ok(false);
        }
        record.start(self.line);
        for (at, &(slot, of)) in self.columns.iter().enumerate() {
            let refuse = || {
                Error::at(
                    self.line,
                    "its value is infinite, out of range, or not UTF-8; mend it where the file was written",
                )
            };
            let value = of
                .value(self.batch.0.cell(at, row))
                .ok_or_else(|| refuse().in_column(&self.names[slot]))?;
            match (value.as_text(), of.ours().kind()) {
                _ if value.is_null() => record.push(slot, Syntax::Null, ""),
                (Some(text), TypeKind::Text) => record.push(slot, Syntax::String, text),
                (Some(text), _) => record.push(slot, Syntax::Literal, text),
                (None, TypeKind::Bytes) => record.push(slot, Syntax::Binary, &value.to_string()),
                (None, _) => record.push(slot, Syntax::Literal, &value.to_string()),
            }?;
        }
        Ok(true)
    }
}
