//! Whole files through the public API. A row is shown as `1|Ann|∅`, where `∅` is NULL.

mod layouts;
mod loading;
mod seeded;
mod types;

use std::path::Path;

use clap::Parser;
use sillage_proto::v1::{Column, Row, Table, operation::Kind};

use crate::*;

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

fn open(file: impl AsRef<[u8]>, flags: &str) -> Result<(Input, Flags)> {
    let flags = Flags::parse_from(std::iter::once("import").chain(flags.split_whitespace()));
    let input = Input::new(Path::new(&flags.name), file.as_ref().to_vec(), flags.options.clone())?;
    Ok((input, flags))
}

/// A load as with `--create`, and the notes of its inference.
fn plan(file: impl AsRef<[u8]>, flags: &str) -> Result<(Load, Vec<String>)> {
    let (input, flags) = open(file, flags)?;
    let Inferred { table, notes } = infer(&input, "t".parse().unwrap(), &flags.key, &flags.types)?;
    Ok((Load { input, table, mode: Mode::Insert }, notes))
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
    Ok(Load { input: open(file, flags)?.0, table: table(columns), mode: Mode::Insert })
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
