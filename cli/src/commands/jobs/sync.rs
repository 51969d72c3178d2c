//! The options of `sillage sync`, which keeps tables of another database in step with Sillage's.

use anyhow::Result;
use sillage_client::{
    Client,
    v1::{AlterJobRequest, Job, OnDestructive, SyncSettings, SyncTable, job::Kind},
};
use sillage_proto::name::DEFAULT_SCHEMA;

use sillage_proto::name::split_column;

use super::options::{Help, NewJob, PasswordOptions, table_settings};

#[derive(clap::Args)]
pub struct NewSync {
    /// Names the sync
    name: String,
    /// postgres://user@host/name, mysql://user@host/name, sqlite:///path or sillage://host:port/name
    url: String,
    /// Sync every table that the database has now
    #[arg(long, required_unless_present = "table")]
    all: bool,
    #[command(flatten)]
    tables: Tables,
    /// The target's name for one of our schemas
    #[arg(long, value_name = "SCHEMA=NAME", value_parser = pair)]
    rename_schema: Vec<(String, String)>,
    #[command(flatten)]
    password: PasswordOptions,
}

#[derive(clap::Args)]
pub struct Tables {
    /// A table to sync. Repeat it for more, as any option below
    #[arg(long, value_name = "SCHEMA.TABLE")]
    table: Vec<String>,
    /// A column to leave out
    #[arg(long, value_name = "SCHEMA.TABLE.COLUMN")]
    exclude: Vec<String>,
    /// A SQL condition that a table's rows must meet
    #[arg(long = "where", value_name = "SCHEMA.TABLE=CONDITION", value_parser = pair)]
    condition: Vec<(String, String)>,
    /// The target's name for a table
    #[arg(long, value_name = "SCHEMA.TABLE=NAME", value_parser = pair)]
    rename_table: Vec<(String, String)>,
    /// The target's name for a column
    #[arg(long, value_name = "SCHEMA.TABLE.COLUMN=NAME", value_parser = pair)]
    rename_column: Vec<(String, String)>,
    /// What to do when a table or a column is dropped, or a column is narrowed [default: stop]
    #[arg(long, value_enum)]
    on_destructive: Option<Destructive>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Destructive {
    /// Stop, and say why
    Stop = OnDestructive::Stop as isize,
    /// Make the same change in the target
    Apply = OnDestructive::Apply as isize,
    /// Leave it as it is in the target, and go on
    Keep = OnDestructive::Keep as isize,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl Tables {
    fn list(self, all: bool) -> Result<Vec<SyncTable>> {
        let mut tables: Vec<_> =
            self.table.into_iter().map(|table| (table, SyncTable::default())).collect();
        for excluded in &self.exclude {
            let (table, column) = split_column(excluded)?;
            let settings = table_settings(&mut tables, all, table, DEFAULT_SCHEMA)?;
            settings.excluded_columns.push(column);
        }
        for (table, condition) in self.condition {
            let known = &mut table_settings(&mut tables, all, &table, DEFAULT_SCHEMA)?.condition;
            let is_first = known.is_empty();
            *known = if is_first { condition } else { format!("({known}\n) AND ({condition}\n)") };
        }
        for (table, name) in self.rename_table {
            table_settings(&mut tables, all, &table, DEFAULT_SCHEMA)?.target = name;
        }
        for (column, name) in self.rename_column {
            let (table, column) = split_column(&column)?;
            let settings = table_settings(&mut tables, all, table, DEFAULT_SCHEMA)?;
            settings.column_names.insert(column, name);
        }
        Ok(tables.into_iter().map(|(table, rest)| SyncTable { table, ..rest }).collect())
    }
}

#[derive(clap::Args)]
pub struct RecopyOptions {}

impl NewJob for NewSync {
    const NOUN: &str = "sync";
    const HELP: Help = Help {
        add: "Check a target, load the database's tables into it, and keep them in step",
        check: "Only say what `add` would find wrong",
        alter: "Give a sync more tables, another URL of the same target, or another setting",
        url: "Where the target now is",
    };
    type Alteration = Tables;
    type Recopy = RecopyOptions;

    fn job(self, client: &Client) -> Result<Job> {
        let settings = SyncSettings {
            on_destructive: self.tables.on_destructive.map_or(0, |choice| choice as i32),
            tables: self.tables.list(self.all)?,
            all: self.all,
            schemas: self.rename_schema.into_iter().collect(),
        };
        let connection = Some(self.password.connection(self.url)?);
        let kind = Some(Kind::Sync(settings));
        Ok(Job { database: client.database().into(), name: self.name, connection, kind })
    }

    fn alteration(tables: Tables, _: Job) -> Result<AlterJobRequest> {
        let on_destructive = tables.on_destructive.map(|choice| choice as i32);
        let sync_tables = tables.list(false)?;
        Ok(AlterJobRequest { sync_tables, on_destructive, ..Default::default() })
    }
}
