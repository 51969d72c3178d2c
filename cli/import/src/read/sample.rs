//! Finds the separator and the header of delimited text, from a sample of its first rows.
//!
//! Each candidate separator is scored by how many rows it splits to the width of the header. Lines
//! above the header are skipped only with proof that they are a title: the header names the table's
//! columns, or it is all words and either stands over numbers or dates or is set apart from the
//! title.

use std::cmp::Reverse;

use sillage_csv::Dialect;
use sillage_proto::{excerpt, v1::Table};

use super::{
    backslash,
    record::Record,
    shape::{DELIMITERS, TextFile},
};
use crate::{Error, Result, advice, bind, notation};

const SAMPLE_ROWS: usize = 50;

/// Lines above the header.
pub struct Title {
    line: u64,
    /// An excerpt of the first text of the title.
    start: String,
    pub header_line: u64,
}

impl Title {
    pub fn note(&self) -> String {
        let Title { line, start, header_line } = self;
        format!("the header is on line {header_line}; {start} on line {line} is read as a title")
    }

    fn doubt(&self) -> Error {
        let Title { line, start, header_line } = self;
        let message = format!(
            "{start} looks like a title above a table that starts on line {header_line}; pass \
             --skip {}, or name the separator with --delimiter if it is the header",
            header_line - 1
        );
        Error::at(*line, message)
    }
}

/// Returns the separator, which is detected unless it is `given`, and the title if there is one.
pub fn find_table(
    file: TextFile,
    given: Option<u8>,
    named_tsv: bool,
    may_escape: bool,
    table: Option<&Table>,
) -> Result<(u8, Option<Title>)> {
    let usual = if named_tsv { b'\t' } else { b',' };
    let mut samples = Vec::new();
    for delimiter in given.map_or(DELIMITERS.to_vec(), |given| vec![given]) {
        let plain = file.plain(delimiter);
        let mut best = Sample::take(file, plain, table)?;
        if may_escape {
            let unquoted = (delimiter == b'\t').then_some(Dialect { quote: None, ..plain });
            for dialect in [plain].into_iter().chain(unquoted).flat_map(backslash::escaped) {
                let escaped = Sample::take(file, dialect, table)?;
                if escaped.score() > best.score() {
                    best = escaped;
                }
            }
        }
        samples.push(best);
    }
    samples.sort_by_key(|sample| (Reverse(sample.score()), sample.delimiter != usual));
    if let [best, second, ..] = samples.as_slice() {
        let mut suspects = samples.iter().filter(|sample| !named_tsv || sample.delimiter == usual);
        if best.fit() <= 1
            && best.header == 0
            && let Some(title) = suspects.find_map(Sample::unproved_title)
        {
            return Err(title.doubt());
        }
        if best.fit() > 0
            && best.score() == second.score()
            && !(named_tsv && best.delimiter == usual)
        {
            let (one, other) = (char::from(best.delimiter), char::from(second.delimiter));
            let message = format!(
                "both {one:?} and {other:?} could separate the fields; choose with --delimiter"
            );
            return Err(Error::at(best.rows[best.header].line, message));
        }
    }
    let best = &samples[0];
    Ok((best.delimiter, (best.header > 0).then(|| best.title_above(best.header))))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CellKind {
    Empty,
    /// A word such as NULL or n/a.
    Missing,
    /// A number, a date or a time.
    Value,
    Word,
}

struct SampleRow {
    line: u64,
    /// Whether a blank line precedes the row.
    set_apart: bool,
    start: String,
    cells: Vec<CellKind>,
    /// How many of the table's columns the row names, or 0 if it has any other text.
    columns_named: usize,
}

impl SampleRow {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|&&cell| cell != CellKind::Empty).count()
    }

    /// The number of fields up to and including the last that has text.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|&cell| cell != CellKind::Empty).map_or(0, |last| last + 1)
    }

    /// Whether the row has a field for each name of `header`, and no text past the last name.
    fn spans(&self, header: &SampleRow) -> bool {
        (self.extent()..=self.cells.len()).contains(&header.extent())
    }

    /// Whether it has a field for each name of `header`, and a name for each of its values.
    fn fits(&self, header: &SampleRow) -> bool {
        let mut pairs = self.cells.iter().zip(&header.cells);
        self.spans(header)
            && pairs.all(|(&cell, &name)| cell == CellKind::Empty || name != CellKind::Empty)
    }
}

/// The first rows with any text, as one dialect splits them.
struct Sample {
    delimiter: u8,
    rows: Vec<SampleRow>,
    /// Whether the sample ends at a row that does not split.
    broken: bool,
    /// The index of the header in `rows`.
    header: usize,
}

impl Sample {
    fn take(file: TextFile, dialect: Dialect, table: Option<&Table>) -> Result<Sample> {
        let options = file.options;
        let (mut splitter, mut record) = (file.split(dialect)?, Record::default());
        let mut sample =
            Sample { delimiter: dialect.delimiter, rows: Vec::new(), broken: false, header: 0 };
        while sample.rows.len() < SAMPLE_ROWS {
            let next_line = splitter.line();
            let more = splitter.next_filled(&mut record);
            sample.broken = more.is_err();
            if more != Ok(true) {
                break;
            }
            let texts = || record.fields().map(|field| field.text.trim());
            let columns_named = table.and_then(|table| {
                let columns = table.columns.iter().map(|column| column.name.as_str());
                let mut names = texts().filter(|name| !bind::is_ignored(name, options));
                names.try_fold(0, |count, name| {
                    let plausible = name.len() <= 1024 && count < table.columns.len();
                    (plausible && bind::find(columns.clone(), name).is_some()).then_some(count + 1)
                })
            });
            sample.rows.push(SampleRow {
                line: record.line,
                set_apart: record.line > next_line,
                start: excerpt(texts().find(|text| !text.is_empty()).unwrap_or_default()),
                cells: texts().map(cell).collect(),
                columns_named: columns_named.unwrap_or(0),
            });
        }
        if options.skip.is_none() && options.columns.is_empty() {
            sample.header = sample.proved_header().unwrap_or(0);
        }
        Ok(sample)
    }

    /// How many rows, the header included, span the header. It is 0 unless the header has several
    /// fields.
    fn fit(&self) -> usize {
        let Some(header) = self.rows.get(self.header).filter(|row| row.cells.len() > 1) else {
            return 0;
        };
        self.rows[self.header..].iter().filter(|row| row.spans(header)).count()
    }

    /// Ranks the samples. A sample in which every row fits beats one with more rows that fit.
    fn score(&self) -> (bool, usize) {
        let fit = self.fit();
        (fit > 1 && self.header + fit == self.rows.len() && !self.broken, fit)
    }

    /// Finds the first row with several names that at least half of the rows below it fit. Returns
    /// its index, and how many rows do not fit.
    fn first_table(&self) -> Option<(usize, usize)> {
        self.rows.iter().enumerate().find_map(|(index, header)| {
            let below = &self.rows[index + 1..];
            let odd = below.iter().filter(|row| !row.fits(header)).count();
            (header.filled() > 1 && (self.broken || !below.is_empty()) && 2 * odd <= below.len())
                .then_some((index, odd))
        })
    }

    /// Whether `row` has a word where the rows below `header` have only numbers or dates.
    fn has_word_over_values(&self, row: &SampleRow, header: usize) -> bool {
        row.cells.iter().enumerate().any(|(slot, &cell)| {
            let below = |wanted| {
                self.rows[header + 1..].iter().any(|row| row.cells.get(slot) == Some(&wanted))
            };
            cell == CellKind::Word && below(CellKind::Value) && !below(CellKind::Word)
        })
    }

    /// The index of the header, if there is proof that all the rows above it are a title.
    fn proved_header(&self) -> Option<usize> {
        let most = self.rows.iter().map(|row| row.columns_named).max()?;
        let index = match most {
            0 => self.first_table()?.0,
            _ => self.rows.iter().position(|row| row.columns_named == most)?,
        };
        let (above, header) = (&self.rows[..index], &self.rows[index]);
        // Without the table's names, a row with gaps may be a header that lacks some names.
        let is_title = |row: &SampleRow| {
            let sparse = row.filled() < header.filled();
            !row.spans(header)
                || row.cells[0] == CellKind::Word
                    && match most {
                        0 => sparse && (row.filled() == 1 || header.set_apart),
                        _ => {
                            sparse
                                || self.has_word_over_values(row, index)
                                || (index == 1 && header.set_apart)
                        }
                    }
        };
        let is_header = most > 0
            || header.cells.iter().all(|cell| matches!(cell, CellKind::Word | CellKind::Empty))
                && (self.has_word_over_values(header, index)
                    || header.set_apart
                    || above.iter().all(|row| row.start.starts_with("\"# ")));
        (is_header && above.iter().all(is_title)).then_some(index)
    }

    /// A first row of one field above a wider table. That may be a title, or the header of a file
    /// with one column.
    fn unproved_title(&self) -> Option<Title> {
        let (index, odd) = self.first_table()?;
        let first = &self.rows[0];
        (first.cells.len() == 1 && first.columns_named == 0 && odd <= 1)
            .then(|| self.title_above(index))
    }

    fn title_above(&self, header: usize) -> Title {
        let SampleRow { line, start, .. } = &self.rows[0];
        Title { line: *line, start: start.clone(), header_line: self.rows[header].line }
    }
}

fn cell(text: &str) -> CellKind {
    if text.is_empty() {
        CellKind::Empty
    } else if advice::is_missing(text) {
        CellKind::Missing
    } else if notation::is_value(text) {
        CellKind::Value
    } else {
        CellKind::Word
    }
}
