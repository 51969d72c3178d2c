//! The rows of a CSV or TSV file under their header.
//!
//! A row is never padded or cut to fit, as a stray separator would then shift values unseen. Only
//! empty fields past the last name are dropped.

use sillage_proto::excerpt;

use super::{
    record::{Field, Form, Record},
    sniff::{Dialect, Quoting},
    split::Splitter,
};
use crate::{Error, Options, Result};

pub struct Delimited<'a> {
    splitter: Splitter,
    dialect: Dialect,
    options: &'a Options,
    /// A name for each field of the header. Some may be empty.
    pub names: Vec<String>,
    pub header_line: Option<u64>,
    /// The fields up to the last one that has a name.
    named: usize,
    /// The line and the number of fields of the first row.
    first_row: Option<(u64, usize)>,
    /// The first line where spaces were dropped from the text in each slot.
    pub trimmed: Vec<Option<u64>>,
    raw: Record,
}

impl<'a> Delimited<'a> {
    pub fn new(mut splitter: Splitter, dialect: Dialect, options: &'a Options) -> Result<Self> {
        let mut raw = Record::default();
        let mut names: Vec<_> = options.columns.iter().map(|name| name.trim().to_owned()).collect();
        if !options.no_header {
            if !splitter.next_filled(&mut raw)? {
                return Err(Error::new(
                    "the file has no header and no rows; was it written whole?",
                ));
            }
            let header: Vec<_> = raw.fields().map(|field| field.text.trim().to_owned()).collect();
            if names.is_empty() {
                names = header;
            } else if !(named(&header)..=header.len()).contains(&names.len()) {
                let (given, found) = (names.len(), header.len());
                let message = format!("the header has {found} fields, but --columns names {given}");
                return Err(Error::at(raw.line, message));
            } else {
                names.resize(header.len(), String::new());
            }
        }
        let header_line = (!options.no_header).then_some(raw.line);
        refuse_twins(&names).map_err(|error| Error { line: header_line, ..error })?;
        let (named, trimmed) = (named(&names), vec![None; names.len()]);
        let first_row = None;
        Ok(Delimited {
            splitter,
            dialect,
            options,
            names,
            header_line,
            named,
            first_row,
            trimmed,
            raw,
        })
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            if !self.splitter.next(&mut self.raw)? {
                return Ok(false);
            }
            record.start(self.raw.line);
            let marked =
                |field: Field| field.form == Form::Quoted && self.dialect.quoting != Quoting::All;
            if !self.raw.is_blank() || self.raw.fields().any(marked) {
                self.check_width()?;
                return self.fill(record).map(|()| true);
            }
            // With fewer fields than names it is a blank line, and cannot be a row of NULLs.
            if self.raw.len() >= self.named {
                record.empty = true;
                return Ok(true);
            }
        }
    }

    fn check_width(&mut self) -> Result<()> {
        let (line, width) = (self.raw.line, self.raw.len());
        let (first_line, first_width) = *self.first_row.get_or_insert((line, width));
        let named = self.named;
        let spills = self.raw.fields().skip(named).any(|field| !field.text.trim().is_empty());
        // Separators past the header's are padding only if every row has them.
        let padded = first_width > self.names.len();
        let fits = if padded { width == first_width } else { width <= self.names.len() };
        if fits && width >= named && !spills {
            return Ok(());
        }
        if let Some(header) =
            self.header_line.filter(|_| fits && spills && !padded && line == first_line)
        {
            let message = format!(
                "the header names only {named} of {width} columns; if it is a title, pass --skip \
                 {}, or else name all columns with --columns",
                line - 1
            );
            return Err(Error::at(header, message));
        }
        let start = self.raw.fields().next().map(|field| excerpt(field.text)).unwrap_or_default();
        let expected = match self.header_line {
            _ if padded && line != first_line => format!("line {first_line} has {first_width}"),
            Some(header) => format!("the header on line {header} names {named}"),
            None => format!("--columns names {named}"),
        };
        let advice = if width < named {
            format!("add the missing fields, or pass --last-line {} if it is a footer", line - 1)
        } else {
            format!("put quotes around a value that holds {:?}", char::from(self.dialect.delimiter))
        };
        let title = match self.header_line {
            Some(_) if line == first_line => {
                format!("; if this is the header, pass --skip {}", line - 1)
            }
            _ => String::new(),
        };
        let fields = if width == 1 { "field" } else { "fields" };
        let found = format!("the row that starts with {start} has {width} {fields}");
        Err(Error::at(line, format!("{found}, but {expected}; {advice}{title}")))
    }

    fn fill(&mut self, record: &mut Record) -> Result<()> {
        let quoting = self.dialect.quoting;
        for Field { slot, form, text } in self.raw.fields().take(self.named) {
            let bare = form == Form::Plain;
            let trimmed = if bare { text.trim_matches([' ', '\t']) } else { text };
            if self.names[slot].is_empty() {
                if trimmed.is_empty() {
                    continue;
                }
                let message = format!(
                    "field {} holds {}, but the header gives it no name; name all columns with \
                     --columns, or pass --skip if the header is on a later line",
                    slot + 1,
                    excerpt(text)
                );
                return Err(Error::at(record.line, message));
            }
            let text = if self.options.keep_spaces { text } else { trimmed };
            let form = if (bare || quoting == Quoting::All) && self.means_null(text) {
                Form::Null
            } else if !bare && quoting == Quoting::Minimal && text.is_empty() {
                Form::Quoted
            } else {
                Form::Plain
            };
            record.push(slot, form, text)?;
        }
        if !self.options.keep_spaces {
            for (raw, trimmed) in self.raw.fields().zip(&mut self.trimmed) {
                if raw.form == Form::Plain && raw.text.trim_matches([' ', '\t']) != raw.text {
                    trimmed.get_or_insert(record.line);
                }
            }
        }
        Ok(())
    }

    fn means_null(&self, text: &str) -> bool {
        match self.options.nulls.as_slice() {
            [] => matches!(text, "" | "NULL"),
            words => words.iter().any(|word| word == text),
        }
    }
}

fn named(names: &[String]) -> usize {
    names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
}

fn refuse_twins(names: &[String]) -> Result<()> {
    let mut seen = std::collections::HashMap::new();
    for (slot, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        if let Some(first) = seen.insert(name, slot) {
            return Err(Error::new(format!(
                "fields {} and {} are both named {}; give each its own name with --columns, or \
                 pass --skip if the header is on a later line",
                first + 1,
                slot + 1,
                excerpt(name)
            )));
        }
    }
    Ok(())
}
