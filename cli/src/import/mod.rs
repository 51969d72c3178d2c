//! `sillage import`: loads a file as one transaction. The transaction also creates the table and
//! its capture instance, if asked to, so a failure at any row leaves nothing behind.

mod file;
mod send;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use sillage_client::{
    Client, Reason,
    v1::{CreateSchema, CreateTable, EnableCapture, EnableDatabaseCapture, Table, operation::Kind},
};
use sillage_import::{Load, Mode, Options, TypeOverride};
use sillage_proto::name::TableName;

use self::send::Uploader;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The table, as table or schema.table
    table: TableName,
    /// A Parquet file, a CSV, TSV or JSON Lines file that may be in gzip or zstd, or - for standard input
    file: PathBuf,
    /// Make the table, with types that hold every row of the file
    #[arg(long)]
    create: bool,
    /// The primary key of the new table
    #[arg(long, value_name = "COL,...", value_delimiter = ',', requires = "create")]
    key: Vec<String>,
    /// The type of a column of the new table, such as price=decimal(18,4); repeat it for several
    #[arg(long = "type", value_name = "COL=TYPE", requires = "create")]
    types: Vec<TypeOverride>,
    /// Enable capture for the table before loading it
    #[arg(long)]
    capture: bool,
    /// Where a row's key exists, set the columns that the row gives
    #[arg(long)]
    upsert: bool,
    /// Check the values and print the table's columns, but write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args, client: &Client, format: Format) -> Result<()> {
    let existing = find_table(&args, client).await?;
    let is_stdin = args.file.as_os_str() == "-";
    let name = if is_stdin { "standard input".into() } else { args.file.display().to_string() };
    let source = file::open(&args.file).context(name.clone())?;
    let progress = source.progress.clone();
    let result = import(args, existing, source, client, format).await;
    progress.finish_and_clear();
    result.map_err(|error| match error.is::<sillage_import::Error>() {
        true => error.context(name),
        false => error,
    })
}

/// The existing table to load into, or `None` if the import creates the table.
async fn find_table(args: &Args, client: &Client) -> Result<Option<Table>> {
    let name = &args.table;
    let table = match client.get_table(&name.to_string()).await {
        Ok(_) if args.create => bail!("table {name} exists; leave out --create to load into it"),
        Ok(table) => Some(table),
        Err(error) if matches!(error.reason, Reason::UnknownTable | Reason::UnknownSchema) => {
            ensure!(args.create, "there is no table {name}; add --create to make it from the file");
            None
        }
        Err(error) => return Err(error.into()),
    };
    let key = table.as_ref().map_or(&args.key, |table| &table.primary_key);
    let remedy = if args.create { "name one with --key" } else { "leave it out to add the rows" };
    ensure!(!args.upsert || !key.is_empty(), "--upsert needs a primary key; {remedy}");
    Ok(table)
}

async fn import(
    args: Args,
    existing: Option<Table>,
    source: file::Cursor,
    client: &Client,
    format: Format,
) -> Result<()> {
    let progress = source.progress.clone();
    progress.set_message("reading");
    let input = source.into_input(&args.file, args.options, existing.as_ref())?;
    let mode = if args.upsert { Mode::Upsert } else { Mode::Insert };
    let load = Arc::new(match existing {
        Some(table) => Load::new(input, table, mode)?,
        None => Load::infer(input, args.table, &args.key, &args.types, mode)?,
    });
    let (table, name) = (&load.table, load.table.full_name().to_string());
    let finish = |notes: Vec<String>| {
        progress.finish_and_clear();
        notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
    };

    if args.dry_run {
        let mut parts = load.parts()?;
        parts.try_for_each(|part| part.map(drop))?;
        finish(parts.notes());
        let rows = output::count(parts.rows(), "row");
        output::note(format_args!("checked {rows} for {name}; nothing was written"));
        let columns = table.columns.iter().map(|column| {
            let key = table.primary_key.contains(&column.name);
            json!([column.name, column.column_type().to_string(), key])
        });
        return Ok(output::records(format, &["column", "type", "key"], columns)?);
    }

    let setup = setup(table, args.create, args.capture);
    let (commit, notes) = Uploader::new(client, load.clone(), setup, &progress).send().await?;
    finish(notes);
    if args.create {
        let columns = table.columns.iter().map(|c| format!("{} {}", c.name, c.column_type()));
        output::note(format_args!("created {name} ({})", Vec::from_iter(columns).join(", ")));
    }
    let record = json!([name, commit.inserted, commit.updated, commit.lsn.to_string()]);
    Ok(output::records(format, &["table", "inserted", "updated", "lsn"], [record])?)
}

/// The operations that come before the rows.
fn setup(table: &Table, create: bool, capture: bool) -> Vec<Kind> {
    let name = table.full_name().to_string();
    let mut setup = Vec::new();
    if create {
        let schema = CreateSchema { name: table.schema.clone(), if_not_exists: true };
        let (columns, primary_key) = (table.columns.clone(), table.primary_key.clone());
        let table = CreateTable { table: name.clone(), columns, primary_key, ..Default::default() };
        setup.extend([Kind::CreateSchema(schema), Kind::CreateTable(table)]);
    }
    if capture {
        let instance = EnableCapture { table: name, if_not_exists: true, ..Default::default() };
        setup.push(Kind::EnableDatabaseCapture(EnableDatabaseCapture {}));
        setup.push(Kind::EnableCapture(instance));
    }
    setup
}
