//! The options of `sillage sync`, which keeps tables of another database in step with Sillage's.

use anyhow::Result;
use sillage_client::{
    Client,
    v1::{AlterJobRequest, Job, OnDestructive, SyncSettings, SyncTable, job::Kind},
};
use sillage_proto::name::DEFAULT_SCHEMA;

use sillage_proto::name::split_column;

use super::options::{Help, NewJob, PasswordOptions, table_settings};
use crate::amount;

#[derive(clap::Args)]
pub struct NewSync {
    /// Names the sync
    name: String,
    /// postgres://user@host/name, mysql://user@host/name, sqlite:///path, sillage://host:port/name, iceberg:///folder, iceberg+https://catalog, or a webhook's https:// URL
    url: String,
    #[command(flatten)]
    tables: Tables,
    /// The target's name for one of our schemas
    #[arg(long, value_name = "SCHEMA=NAME", value_parser = pair)]
    rename_schema: Vec<(String, String)>,
    /// Append a row for each change, with its operation, LSN, time and user, in place of the current rows
    #[arg(long)]
    log: bool,
    /// For a webhook or a log, begin with the next change, and not with the tables' rows
    #[arg(long)]
    no_initial_rows: bool,
    /// For a webhook or a catalog, take an http:// URL beyond loopback, though anyone on the way can read the changes
    #[arg(long)]
    allow_http: bool,
    #[command(flatten)]
    password: PasswordOptions,
}

#[derive(clap::Args)]
pub struct Tables {
    /// Sync every table, those that are created later too
    #[arg(long)]
    all: bool,
    /// Tables that --all leaves out, such as 'audit.*'. Repeat it for more
    #[arg(long, value_name = "PATTERN")]
    except: Vec<String>,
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
    /// Commit in the target at most this often, such as 1m [default: 10s for Iceberg, otherwise at once]
    #[arg(long, value_name = "TIME", value_parser = amount::parse_duration)]
    commit_every: Option<sillage_proto::Duration>,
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
pub struct Alteration {
    #[command(flatten)]
    tables: Tables,
    /// Stop syncing this table, and leave it in the target. Repeat it for more
    #[arg(long, value_name = "SCHEMA.TABLE")]
    remove_table: Vec<String>,
    /// Take back an --except, or a --remove-table under --all. Repeat it for more
    #[arg(long, value_name = "PATTERN")]
    remove_except: Vec<String>,
}

impl NewJob for NewSync {
    const NOUN: &str = "sync";
    const HELP: Help = Help {
        add: "Check a target, load the database's tables into it, and keep them in step",
        check: "Only say what `add` would find wrong",
        alter: "Give a sync more tables, another URL of the same target, or another setting",
        url: "Where the target now is",
    };
    type Alteration = Alteration;

    fn job(self, client: &Client) -> Result<Job> {
        let all = self.tables.all;
        anyhow::ensure!(
            all || !self.tables.table.is_empty(),
            "no table is named; give --table or --all"
        );
        let settings = SyncSettings {
            except: self.tables.except.clone(),
            on_destructive: self.tables.on_destructive.map_or(0, |choice| choice as i32),
            commit_every: self.tables.commit_every,
            log: self.log,
            tables: self.tables.list(all)?,
            all,
            no_initial_rows: self.no_initial_rows,
            allow_http: self.allow_http,
            schemas: self.rename_schema.into_iter().collect(),
        };
        let connection = Some(self.password.connection(self.url)?);
        let kind = Some(Kind::Sync(settings));
        Ok(Job { database: client.database().into(), name: self.name, connection, kind })
    }

    fn alteration(options: Alteration, _: Job) -> Result<AlterJobRequest> {
        let Alteration { tables, remove_table: remove_tables, remove_except } = options;
        let on_destructive = tables.on_destructive.map(|choice| choice as i32);
        let (all, except, commit_every) = (tables.all, tables.except.clone(), tables.commit_every);
        let sync_tables = tables.list(all)?;
        Ok(AlterJobRequest {
            sync_tables,
            on_destructive,
            remove_tables,
            remove_except,
            commit_every,
            all,
            except,
            ..Default::default()
        })
    }
}
