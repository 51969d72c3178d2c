//! Reads the header and the rows of a CSV or TSV file whose shape is known.
//!
//! A row is never padded or truncated to fit the header, since a stray separator would then shift
//! values silently. Only empty fields past the last named column are dropped.

use sillage_csv::Escape;
use sillage_proto::excerpt;

use super::{
    backslash::{self, unescape},
    record::{Field, Record, Syntax},
    shape::{Quoting, Shape},
    split::Splitter,
    text::NOT_TEXT,
};
use crate::{Backslashes, Error, Options, Result};

pub struct Delimited<'a> {
    splitter: Splitter,
    shape: Shape,
    options: &'a Options,
    /// A name for each field of the header. Some may be empty.
    pub names: Vec<String>,
    pub header_line: Option<u64>,
    /// The number of fields up to and including the last that has a name.
    named: usize,
    /// The line and the number of fields of the first row.
    first_row: Option<(u64, usize)>,
    rows: u64,
    seen: Vec<Seen>,
    /// The line of dashes under the header, if one was skipped.
    rule: Option<u64>,
    /// The current row as it was split, before trimming, unescaping and NULLs.
    raw: Record,
}

/// For one slot, the first line of each reading that deserves a note if the column is text.
#[derive(Clone, Copy, Default)]
struct Seen {
    /// Spaces around an unquoted field were dropped.
    trimmed: Option<u64>,
    /// A word in quotes that was read as NULL.
    quoted_null: Option<u64>,
    /// The word NULL, read as text.
    kept_null: Option<u64>,
}

impl<'a> Delimited<'a> {
    pub fn new(mut splitter: Splitter, shape: Shape, options: &'a Options) -> Result<Self> {
        let mut raw = Record::default();
        let mut names: Vec<_> = options.columns.iter().map(|name| name.trim().to_owned()).collect();
        if !options.no_header {
            if !splitter.next_filled(&mut raw)? {
                return Err(Error::new(
                    "the file has no header and no rows; was it written whole?",
                ));
            }
            check_header(&raw, options)?;
            let name = |field: Field| unescape(field.text, shape.dialect).trim().to_owned();
            let header: Vec<_> = raw.fields().map(name).collect();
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
        refuse_duplicates(&names).map_err(|error| Error { line: header_line, ..error })?;
        Ok(Delimited {
            splitter,
            shape,
            options,
            header_line,
            named: named(&names),
            first_row: None,
            rows: 0,
            seen: vec![Seen::default(); names.len()],
            rule: None,
            names,
            raw,
        })
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            if !self.splitter.next(&mut self.raw)? {
                return Ok(false);
            }
            record.start(self.raw.line);
            if self.is_rule() {
                self.rule = Some(record.line);
                continue;
            }
            if self.is_count() {
                continue;
            }
            if self.has_values() {
                self.check_width()?;
                self.rows += 1;
                return self.fill(record).map(|()| true);
            }
            // With fewer fields than names it is a blank line, and cannot be a row of NULLs.
            if self.raw.len() >= self.named {
                record.empty = true;
                self.rows += 1;
                return Ok(true);
            }
        }
    }

    fn has_values(&self) -> bool {
        let marked =
            |field: Field| field.syntax == Syntax::Quoted && self.shape.quoting != Quoting::All;
        !self.raw.is_blank()
            || self.raw.fields().any(marked)
            || (self.is_export() && self.raw.len() >= self.named && !self.means_null(""))
    }

    /// Whether the file is a database's export, with backslash escapes.
    fn is_export(&self) -> bool {
        self.shape.dialect.escape == Escape::Backslash
    }

    /// Whether the row underlines each name of the header, as `sqlcmd` does.
    fn is_rule(&self) -> bool {
        let underlines = |(field, name): (Field, &String)| {
            field.syntax == Syntax::Plain
                && field.text.len() >= name.chars().count().max(1)
                && field.text.bytes().all(|byte| byte == b'-')
        };
        self.header_line.is_some_and(|header| self.raw.line == header + 1)
            && self.named > 1
            && self.raw.len() == self.named
            && self.raw.fields().any(|field| field.text.len() > 1)
            && self.raw.fields().zip(&self.names).all(underlines)
    }

    /// Whether the line is a row count such as `(3 rows)`, as `sqlcmd` and `psql` print it. It must
    /// be too short for a row, and match the number of rows above it.
    fn is_count(&self) -> bool {
        let counts = |field: Field| {
            let words = field.text.trim().strip_prefix('(').and_then(|rest| rest.split_once(' '));
            words.is_some_and(|(count, rest)| {
                count.parse() == Ok(self.rows)
                    && matches!(rest, "row)" | "rows)" | "row affected)" | "rows affected)")
            })
        };
        self.raw.len() == 1 && self.named > 1 && self.raw.fields().all(counts)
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
            None => format!("there are {named} columns (--columns names the file's)"),
        };
        let advice = if width < named {
            format!("add the missing fields, or pass --last-line {} if it is a footer", line - 1)
        } else {
            format!(
                "put quotes around a value that holds {:?}",
                char::from(self.shape.dialect.delimiter)
            )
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
        let Shape { quoting, dialect, .. } = self.shape;
        let keeps_spaces = self.options.keep_spaces || self.is_export();
        let line = record.line;
        for Field { slot, syntax, text } in self.raw.fields().take(self.named) {
            let bare = syntax == Syntax::Plain;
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
            if !keeps_spaces && trimmed.len() < text.len() {
                self.seen[slot].trimmed.get_or_insert(line);
            }
            let text = if keeps_spaces { text } else { trimmed };
            let syntax = if (bare || quoting == Quoting::All) && self.means_null(text) {
                if !bare && !text.is_empty() {
                    self.seen[slot].quoted_null.get_or_insert(line);
                }
                Syntax::Null
            } else if !bare && quoting == Quoting::Minimal && text.is_empty() {
                Syntax::Quoted
            } else {
                if text == "NULL" && (bare || self.is_export()) {
                    self.seen[slot].kept_null.get_or_insert(line);
                }
                Syntax::Plain
            };
            record.push(slot, syntax, &unescape(text, dialect))?;
        }
        Ok(())
    }

    fn means_null(&self, text: &str) -> bool {
        match self.options.nulls.as_slice() {
            [] => self.shape.nulls.contains(&text),
            words => words.iter().any(|word| word == text),
        }
    }

    pub fn notes<'c>(&self, text_column: impl Fn(usize) -> Option<&'c str>) -> Vec<String> {
        let first = |line_of: fn(&Seen) -> Option<u64>| {
            self.seen.iter().enumerate().find_map(|(slot, seen)| {
                let (line, column) = (line_of(seen)?, excerpt(text_column(slot)?));
                Some(format!("as on line {line} in column {column}"))
            })
        };
        let mut notes = Vec::new();
        notes.extend(
            self.rule
                .map(|line| format!("line {line} only underlines the header, and is passed over")),
        );
        notes.extend(first(|seen| seen.trimmed).map(|place| {
            format!("spaces around unquoted text were dropped, {place}; --keep-spaces keeps them")
        }));
        if self.options.nulls.is_empty() {
            notes.extend(first(|seen| seen.quoted_null).map(|place| {
                format!(
                    "every field has quotes, so a word for NULL is read as NULL even in them, \
                     {place}; --null '' keeps it as text"
                )
            }));
            notes.extend(first(|seen| seen.kept_null).map(|place| {
                format!("the word NULL is text in a database's export, {place}; --null lists the words for NULL")
            }));
        }
        notes
    }
}

/// Refuses a header that has a NUL character or a `\N`, as no real header does.
fn check_header(header: &Record, options: &Options) -> Result<()> {
    let holds = |what: fn(&str) -> bool| header.fields().any(|field| what(field.text));
    if holds(|name| name.contains('\0')) {
        let message = format!("the header holds a NUL character; {NOT_TEXT}");
        return Err(Error::at(header.line, message));
    }
    if holds(|name| name == backslash::NULL) && options.backslashes != Some(Backslashes::Text) {
        let message = "this line holds \\N, so it is a row and not a header; pass --no-header, with \
                       --columns unless the file has the table's columns in order";
        return Err(Error::at(header.line, message));
    }
    Ok(())
}

fn named(names: &[String]) -> usize {
    names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
}

fn refuse_duplicates(names: &[String]) -> Result<()> {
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
