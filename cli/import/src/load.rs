//! Turns a file into the operations of one transaction, a part at a time.
//!
//! Every pass over a file yields the same operations. So a transaction can be sent again from its
//! start, and the line of a refused row is found by rereading instead of by remembering every line.

use prost::Message;
use sillage_proto::{
    limits,
    v1::{Column, Insert, Operation, Row, Table, TypeKind, Upsert, Value, operation::Kind},
};

use crate::{
    EmptyRows, Error, Input, Result, advice,
    bind::{self, Binding},
    convert,
    error::list,
    notation::{Notation, has_notations},
    proof::{self, Finding},
    read::{Reader, Record, too_long},
};

const PART_BYTES: usize = 1 << 20;

/// What happens to a row whose key exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The load fails.
    Insert,
    /// The existing row is updated in the columns that the file gives.
    Upsert,
}

/// The plan for loading a file into a table. Each call of [`Load::parts`] starts a pass.
pub struct Load {
    input: Input,
    /// The table, which need not exist yet.
    pub table: Table,
    mode: Mode,
    /// How the values in each slot of the file are written.
    notations: Vec<Notation>,
    /// Notes for the user on what was inferred from the whole file.
    pub(crate) notes: Vec<String>,
}

/// About 1 MiB of rows.
#[derive(Debug, Default)]
pub struct Part {
    /// Inserts or upserts. A new operation starts at each row that gives other columns than the row
    /// before it.
    pub operations: Vec<Operation>,
    /// The line of each row of each operation.
    lines: Vec<Vec<u64>>,
}

impl Load {
    /// Plans the load of `input` into an existing table. If the table has numbers or dates, this
    /// reads the whole file to learn their notation.
    pub fn new(input: Input, table: Table, mode: Mode) -> Result<Load> {
        let load = Load::assemble(input, table, mode, Vec::new(), Vec::new());
        // Check the header first: its error explains more than the errors that it would cause.
        load.parts()?;
        let Load { input, table, .. } = load;
        let kind = |column: &Column| column.column_type().kind();
        let names = table.columns.iter().map(|column| column.name.as_str());
        let kind_of = |name: &str| Some(kind(&table.columns[bind::find(names.clone(), name)?]));
        let needs_proofs = table.columns.iter().map(kind).any(has_notations);
        let findings = if needs_proofs { proof::find(&input, kind_of)? } else { Vec::new() };
        Ok(Load::assemble(input, table, mode, findings, Vec::new()))
    }

    pub(crate) fn assemble(
        input: Input,
        table: Table,
        mode: Mode,
        findings: Vec<Finding>,
        mut notes: Vec<String>,
    ) -> Load {
        let notations = findings.iter().map(|finding| finding.notation).collect();
        notes.extend(findings.into_iter().filter_map(|finding| finding.note));
        Load { input, table, mode, notations, notes }
    }

    /// Starts a pass over the file. The header is checked at once.
    pub fn parts(&self) -> Result<Parts<'_>> {
        let reader = self.input.reader()?;
        let mut binding = Binding::default();
        (binding.extend(reader.names(), &self.table, &self.input.options))
            .map_err(|error| Error { line: reader.header_line(), ..error })?;
        let record = Record::default();
        Ok(Parts { load: self, reader, binding, record, rows: 0, totals: None, done: false })
    }

    /// The line of a row, given the index of its operation among the operations of all parts, and
    /// the row's index in that operation.
    pub fn line_of(&self, operation: usize, row: usize) -> Option<u64> {
        let mut operations = self.parts().ok()?.map_while(Result::ok).flat_map(|part| part.lines);
        operations.nth(operation)?.get(row).copied()
    }

    fn operation(&self, columns: Vec<String>, rows: Vec<Row>) -> Operation {
        let table = self.table.full_name().to_string();
        let kind = match self.mode {
            Mode::Insert => Kind::Insert(Insert { table, columns, rows }),
            Mode::Upsert => Kind::Upsert(Upsert { table, columns, rows, index: String::new() }),
        };
        Operation { kind: Some(kind) }
    }

    /// Whether to load a row that has no values. Without `--empty-rows`, the row is skipped if the
    /// table could not hold it, and is otherwise an error.
    fn keeps_empty_row(&self, line: u64) -> Result<bool> {
        match self.input.options.empty_rows {
            Some(choice) => Ok(choice == EmptyRows::Keep),
            None if self.table.columns.iter().any(|column| column.not_null) => Ok(false),
            None => Err(Error::at(
                line,
                "the row is empty, and the table has no key; pass --empty-rows skip to pass over \
                 such rows, or --empty-rows keep to load them as NULLs",
            )),
        }
    }
}

/// Whether a new row that lacks the column gets a value other than NULL.
fn fills_itself(column: &Column) -> bool {
    !column.default_expression.is_empty() || column.identity.is_some()
}

/// One pass over a load, as an iterator of parts. It ends after the first error.
pub struct Parts<'a> {
    load: &'a Load,
    reader: Reader<'a>,
    binding: Binding,
    record: Record,
    rows: u64,
    /// The line of the latest row, if that row starts with a word such as "Total".
    totals: Option<u64>,
    done: bool,
}

/// Consecutive rows that give the same columns, and so become one operation.
#[derive(Default)]
struct RowGroup {
    /// The indexes of those columns in the table.
    indexes: Vec<usize>,
    rows: Vec<Row>,
    lines: Vec<u64>,
}

impl Parts<'_> {
    /// How many rows have been read so far.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Notes for the user on anything unexpected in how the file has been read so far.
    pub fn notes(&self) -> Vec<String> {
        let (columns, bound) = (&self.load.table.columns, &self.binding.columns);
        let mut notes = [&self.load.input.notes[..], &self.load.notes].concat();
        for (filled, fate) in [(false, "have as NULL"), (true, "get by default")] {
            let absent = (0..columns.len()).filter(|&index| !bound.contains(&Some(index)));
            let absent = absent.map(|index| &columns[index]).filter(|c| fills_itself(c) == filled);
            let absent = list(absent.map(|column| column.name.as_str()));
            if !absent.is_empty() && self.rows > 0 {
                notes.push(format!("the file lacks {absent}, which new rows {fate}"));
            }
        }
        notes.extend(self.reader.notes(|slot| {
            let column = &columns[(*bound.get(slot)?)?];
            (column.column_type().kind() == TypeKind::Text).then_some(column.name.as_str())
        }));
        notes.extend(self.totals.map(|line| {
            format!("line {line} looks like totals; --last-line {} leaves it out", line - 1)
        }));
        notes
    }

    fn read_part(&mut self) -> Result<Option<Part>> {
        let columns = &self.load.table.columns;
        let (mut groups, mut bytes) = (Vec::<RowGroup>::new(), 0);
        let mut cells = Vec::new();
        while bytes < PART_BYTES && self.read_row(&mut cells)? {
            let indexes = || cells.iter().map(|&(index, _)| index);
            if !groups.last().is_some_and(|group| indexes().eq(group.indexes.iter().copied())) {
                self.check_given(indexes())?;
                bytes += indexes().map(|index| columns[index].name.len() + 2).sum::<usize>();
                groups.push(RowGroup { indexes: indexes().collect(), ..RowGroup::default() });
            }
            let row: Row = cells.drain(..).map(|(_, value)| value).collect();
            let row_bytes = row.encoded_len();
            if row_bytes > limits::ROW_BYTES {
                return Err(too_long(self.record.line));
            }
            bytes += row_bytes + 2;
            self.rows += 1;
            if let Some(group) = groups.last_mut() {
                group.rows.push(row);
                group.lines.push(self.record.line);
            }
        }
        let mut part = Part::default();
        for group in groups {
            let names = group.indexes.iter().map(|&index| columns[index].name.clone()).collect();
            part.operations.push(self.load.operation(names, group.rows));
            part.lines.push(group.lines);
        }
        Ok((!part.operations.is_empty()).then_some(part))
    }

    /// Reads the next row into `cells`, as pairs of a column's index and its value, in the table's
    /// order. Returns false at the end of the file.
    fn read_row(&mut self, cells: &mut Vec<(usize, Value)>) -> Result<bool> {
        let (table, options) = (&self.load.table, &self.load.input.options);
        loop {
            if !self.reader.next(&mut self.record)? {
                if self.rows > 0 {
                    bind::check_ignored(self.reader.names(), options)?;
                }
                return Ok(false);
            }
            if !self.record.empty || self.load.keeps_empty_row(self.record.line)? {
                break;
            }
        }
        let line = self.record.line;
        let first = self.record.fields().find(|field| !field.text.is_empty());
        self.totals = first.is_some_and(|field| advice::is_total(field.text)).then_some(line);
        (self.binding.extend(self.reader.names(), table, options))
            .map_err(|error| Error { line: Some(line), ..error })?;
        for field in self.record.fields() {
            let Some(index) = self.binding.columns[field.slot] else { continue };
            let column = &table.columns[index];
            let fault = |message: String| Error::at(line, message).in_column(&column.name);
            let written = self.load.notations.get(field.slot).copied().unwrap_or_default();
            let value =
                convert::value(field, column.column_type(), written, line).map_err(fault)?;
            if value.is_null() && column.not_null {
                let advice = match self.reader.header_line().filter(|_| self.rows == 0) {
                    Some(_) => format!(
                        "; if the line is part of the header, such as units, pass --skip {line} \
                         --no-header --columns A,B,..."
                    ),
                    None => String::new(),
                };
                return Err(fault(format!("it has no value, but cannot be NULL{advice}")));
            }
            cells.push((index, value));
        }
        if cells.is_empty() {
            // An operation that names no column would mean all of them.
            let plain = table.columns.iter().enumerate().filter(|(_, c)| !fills_itself(c));
            cells.extend(plain.map(|(index, _)| (index, Value::NULL)));
            if cells.is_empty() {
                let message = "the row gives no column; give one, or remove the row";
                return Err(Error::at(line, message));
            }
        }
        cells.sort_by_key(|&(index, _)| index);
        Ok(true)
    }

    /// Fails if a row lacks a required column. An upsert needs only the key, since the row may
    /// exist and have the other required columns already.
    fn check_given(&self, given: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let Load { table, mode, .. } = self.load;
        let missing = table.columns.iter().enumerate().find(|(index, column)| {
            let required = match mode {
                Mode::Insert => column.not_null && !fills_itself(column),
                Mode::Upsert => table.primary_key.contains(&column.name),
            };
            required && !given.clone().any(|given| given == *index)
        });
        let Some((_, column)) = missing else { return Ok(()) };
        let message = match mode {
            Mode::Insert => "the row lacks this column, which cannot be NULL and has no default",
            Mode::Upsert => "the row lacks this column of the key, by which --upsert finds rows",
        };
        Err(Error::at(self.record.line, message).in_column(&column.name))
    }
}

impl Iterator for Parts<'_> {
    type Item = Result<Part>;

    fn next(&mut self) -> Option<Result<Part>> {
        let part = if self.done { None } else { self.read_part().transpose() };
        self.done = !matches!(part, Some(Ok(_)));
        part
    }
}
