//! `sillage sync`: tables of another database that are kept in step with ours.

use anyhow::Result;
use sillage_client::{
    Client,
    v1::{AlterJobRequest, Job, OnDestructive, SyncSettings, SyncTable, job::Kind},
};
use sillage_proto::name::DEFAULT_SCHEMA;

use super::{Manage, Secret, follow_copy, locate, settings, split_column, tell};
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a target, load the database's tables into it, and keep them in step
    Add {
        #[command(flatten)]
        new: New,
        /// Return at once, and not when the first copy is done
        #[arg(long)]
        no_wait: bool,
    },
    /// Only say what `add` would find wrong
    Check(New),
    /// Give a sync more tables, another URL of the same target, or another setting
    Alter {
        name: String,
        /// Where the target now is
        #[arg(long)]
        url: Option<String>,
        #[command(flatten)]
        secret: Secret,
        #[command(flatten)]
        tables: Tables,
        /// Return at once, and not when the new tables are copied
        #[arg(long)]
        no_wait: bool,
    },
    #[command(flatten)]
    Manage(Manage),
}

#[derive(clap::Args)]
pub struct New {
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
    secret: Secret,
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
            settings(&mut tables, all, table, DEFAULT_SCHEMA)?.excluded_columns.push(column.into());
        }
        for (table, condition) in self.condition {
            let known = &mut settings(&mut tables, all, &table, DEFAULT_SCHEMA)?.condition;
            *known = if known.is_empty() {
                condition
            } else {
                format!("({known}\n) AND ({condition}\n)")
            };
        }
        for (table, name) in self.rename_table {
            settings(&mut tables, all, &table, DEFAULT_SCHEMA)?.target = name;
        }
        for (column, name) in self.rename_column {
            let (table, column) = split_column(&column)?;
            settings(&mut tables, all, table, DEFAULT_SCHEMA)?
                .column_names
                .insert(column.into(), name);
        }
        Ok(tables.into_iter().map(|(table, rest)| SyncTable { table, ..rest }).collect())
    }
}

impl New {
    fn job(self, client: &Client) -> Result<Job> {
        let (on_destructive, schemas) = (
            self.tables.on_destructive.map_or(0, |choice| choice as i32),
            self.rename_schema.into_iter().collect(),
        );
        let kind = Some(Kind::Sync(SyncSettings {
            tables: self.tables.list(self.all)?,
            all: self.all,
            schemas,
            on_destructive,
        }));
        Ok(Job {
            database: client.database().into(),
            name: self.name,
            connection: Some(self.secret.connection(self.url)?),
            kind,
        })
    }
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    match command {
        Command::Add { new, no_wait } => super::add(client, new.job(client)?, no_wait).await,
        Command::Check(new) => tell(&client.check_job(new.job(client)?).await?),
        Command::Alter { name, url, secret, tables, no_wait } => {
            let (client, connection) =
                (locate(client, Some("sync"), &name).await?, secret.new_connection(url)?);
            let on_destructive = tables.on_destructive.map(|choice| choice as i32);
            let change = AlterJobRequest {
                name: name.clone(),
                connection,
                sync_tables: tables.list(false)?,
                on_destructive,
                ..Default::default()
            };
            tell(&client.alter_job(change).await?)?;
            follow_copy(&client, &name, no_wait).await
        }
        Command::Manage(command) => super::manage(command, "sync", client, format).await,
    }
}
