//! Whole files through the public API. A row is shown as `1|Ann|∅`, where `∅` is NULL.

mod exports;
mod layouts;
mod loading;
mod proofs;
mod seeded;
mod types;
mod writers;

use std::{
    io::{self, Read},
    path::Path,
};

use clap::Parser;
use sillage_proto::v1::{Column, Row, Table, operation::Kind};

use crate::*;

impl Rereadable for Vec<u8> {
    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(io::Cursor::new(self.clone())))
    }
}

#[derive(Parser)]
struct Flags {
    #[arg(long, value_delimiter = ',')]
    key: Vec<String>,
    #[arg(long = "type")]
    types: Vec<TypeOverride>,
    #[arg(long, default_value = "-")]
    name: String,
    #[command(flatten)]
    options: Options,
}

fn open(file: impl AsRef<[u8]>, flags: &str, table: Option<&Table>) -> Result<(Input, Flags)> {
    let flags = Flags::parse_from(std::iter::once("import").chain(flags.split_whitespace()));
    let input =
        Input::new(Path::new(&flags.name), file.as_ref().to_vec(), flags.options.clone(), table)?;
    Ok((input, flags))
}

/// A load as with `--create`, and the notes of its inference.
fn plan(file: impl AsRef<[u8]>, flags: &str) -> Result<(Load, Vec<String>)> {
    let (input, flags) = open(file, flags, None)?;
    let load = Load::infer(input, "t".parse().unwrap(), &flags.key, &flags.types, Mode::Insert)?;
    let notes = load.notes.clone();
    Ok((load, notes))
}

/// The columns, as `id int64, name text`, and then the rows.
fn create(file: impl AsRef<[u8]>, flags: &str) -> Result<Vec<String>> {
    let (load, _) = plan(file, flags)?;
    let column = |column: &Column| format!("{} {}", column.name, column.column_type());
    let columns: Vec<_> = load.table.columns.iter().map(column).collect();
    Ok(std::iter::once(columns.join(", ")).chain(rows(&load)?.iter().map(show)).collect())
}

/// A table from columns such as `id=int64! name=text`, where `!` marks the key.
fn table(columns: &str) -> Table {
    let mut table = Table { schema: "dbo".into(), name: "t".into(), ..Table::default() };
    for column in columns.split(' ') {
        let TypeOverride { column: name, column_type } = column.replace('!', "").parse().unwrap();
        let not_null = column.ends_with('!');
        table.primary_key.extend(not_null.then(|| name.clone()));
        table.columns.push(Column { not_null, ..Column::new(name, column_type) });
    }
    table
}

fn existing(columns: &str, file: impl AsRef<[u8]>, flags: &str) -> Result<Load> {
    let table = table(columns);
    Load::new(open(file, flags, Some(&table))?.0, table, Mode::Insert)
}

fn upsert(columns: &str, file: &str) -> Load {
    let table = table(columns);
    Load::new(open(file, "", Some(&table)).unwrap().0, table, Mode::Upsert).unwrap()
}

/// All that the user is told of a load that succeeds, a note to a line.
fn notes(load: &Load) -> String {
    let mut parts = load.parts().unwrap();
    parts.try_for_each(|part| part.map(drop)).unwrap();
    parts.notes().join("\n")
}

fn load(columns: &str, file: impl AsRef<[u8]>, flags: &str) -> Result<Vec<String>> {
    Ok(rows(&existing(columns, file, flags)?)?.iter().map(show).collect())
}

fn rows(load: &Load) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for part in load.parts()? {
        for operation in part?.operations {
            let Some(Kind::Insert(insert)) = operation.kind else { panic!("not an insert") };
            rows.extend(insert.rows);
        }
    }
    Ok(rows)
}

fn show(row: &Row) -> String {
    let values = row.values.iter().map(|v| if v.is_null() { "∅".into() } else { v.to_string() });
    values.collect::<Vec<_>>().join("|")
}

#[track_caller]
fn refused(result: Result<Vec<String>>, start: &str, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.starts_with(start) && message.contains(cause), "{message}");
}
