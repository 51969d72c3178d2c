//! Prints the results of SQL as they arrive, with each result set as a list of its own. Notices go
//! to stdout among the results in the table format, and to stderr in JSON and CSV.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use sillage_client::{SqlPart, v1::Column};

use super::{Cell, CsvOptions, Format, Layout, note, printable};

/// Prints the results of one text.
pub struct ResultPrinter<W: Write> {
    out: W,
    format: Format,
    csv: CsvOptions,
    tags: bool,
    /// The result set that has begun and not ended.
    open: Option<Layout>,
    /// Whether anything has been printed, so that the next table needs a blank line before it.
    printed: bool,
}

impl<W: Write> ResultPrinter<W> {
    /// With `tags`, each statement's command tag, such as `INSERT 2`, is printed on stderr.
    pub fn new(out: W, format: Format, csv: CsvOptions, tags: bool) -> Self {
        ResultPrinter { out, format, csv, tags, open: None, printed: false }
    }

    /// Prints a part. Only a table's header is held back, until the first rows have sized its
    /// columns.
    pub fn part(&mut self, part: &SqlPart) -> io::Result<()> {
        match part {
            SqlPart::Columns(part) => {
                if std::mem::replace(&mut self.printed, true) && self.format == Format::Table {
                    self.out.write_all(b"\n")?;
                }
                let names = names(&part.columns, self.format);
                let names = Vec::from_iter(names.iter().map(String::as_str));
                self.open = Some(Layout::start(&mut self.out, self.format, self.csv, &names)?);
            }
            SqlPart::Rows(part) => {
                let unnamed = "the node sent rows without their columns; see the node's log";
                let layout = self.open.as_mut().ok_or_else(|| io::Error::other(unnamed))?;
                for row in &part.rows {
                    layout.record(&mut self.out, row.values.iter().map(Cell::Value))?;
                }
                layout.flush(&mut self.out)?;
            }
            SqlPart::Notice(text) if self.format == Format::Table => {
                for line in text.lines().chain(text.is_empty().then_some("")) {
                    writeln!(self.out, "{}", printable(line))?;
                }
                self.printed = true;
                self.out.flush()?;
            }
            SqlPart::Notice(text) => note(text),
            SqlPart::Done(done) => {
                if let Some(mut layout) = self.open.take() {
                    layout.flush(&mut self.out)?;
                }
                match done.rows {
                    _ if !self.tags => {}
                    Some(rows) => note(format_args!("{} {rows}", done.command)),
                    None => note(&done.command),
                }
            }
        }
        Ok(())
    }
}

/// The names of the columns. In JSON a repeated name gets a numeric suffix, since JSON readers keep
/// only one value for each key.
fn names(columns: &[Column], format: Format) -> Vec<String> {
    let given = HashSet::<&String>::from_iter(columns.iter().map(|column| &column.name));
    let mut used = HashSet::new();
    let unique = |column: &Column| {
        let (mut name, mut number) = (column.name.clone(), 1);
        while format == Format::Json
            && (used.contains(&name) || number > 1 && given.contains(&name))
        {
            number += 1;
            name = format!("{}_{number}", column.name);
        }
        used.insert(name.clone());
        name
    };
    columns.iter().map(unique).collect()
}

#[cfg(test)]
mod tests {
    use sillage_client::{
        row,
        v1::{TypeKind, sql_result::*},
    };

    use super::*;

    /// A row, a notice, and a result with no rows.
    fn print(format: Format) -> String {
        let columns = |names: &[&str]| {
            let columns = names.iter().map(|&name| Column::new(name, TypeKind::Text)).collect();
            SqlPart::Columns(Columns { columns })
        };
        let parts = [
            columns(&["a", "a", "a_2"]),
            SqlPart::Rows(Rows { rows: vec![row![1, "1.10", vec![0xABu8]]] }),
            SqlPart::Done(Done::default()),
            SqlPart::Notice("two\nlines\x07".into()),
            columns(&["none"]),
            SqlPart::Done(Done::default()),
        ];
        let mut out = Vec::new();
        let mut printer = ResultPrinter::new(&mut out, format, CsvOptions::default(), false);
        parts.iter().for_each(|part| printer.part(part).unwrap());
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn each_result_is_a_list_and_only_a_table_has_the_notices() {
        let table = "a  a     a_2\n-  ----  ----\n1  1.10  0xAB\ntwo\nlines\\u{7}\n\nnone\n----\n";
        assert_eq!(print(Format::Table), table);
        assert_eq!(print(Format::Csv), "a,a,a_2\n1,1.10,0xAB\nnone\n");
        assert_eq!(print(Format::Json), "{\"a\":1,\"a_3\":\"1.10\",\"a_2\":\"0xAB\"}\n");
    }
}
