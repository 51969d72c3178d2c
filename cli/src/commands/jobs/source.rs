//! `sillage source`: mirrors of PostgreSQL's tables.

use anyhow::Result;
use sillage_client::{
    Client,
    v1::{AlterJobRequest, Job, SourceSettings, SourceTable, job::Kind},
};

use super::{Manage, Secret, follow_copy, locate, settings, split_column, tell};
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a database, copy its tables into the database NAME, and follow them
    Add {
        #[command(flatten)]
        new: New,
        /// Return at once, and not when the first copy is done
        #[arg(long)]
        no_wait: bool,
    },
    /// Only say what `add` would find wrong, and how much it would copy
    Check(New),
    /// Give a source more tables, or another URL of the same database
    Alter {
        name: String,
        /// Where the database now is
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
    /// Names the source, and the database of its mirrors
    name: String,
    /// Such as postgres://user@host:5432/shop?sslmode=require
    url: String,
    /// Mirror every table that it has now
    #[arg(long, required_unless_present = "table")]
    all: bool,
    #[command(flatten)]
    tables: Tables,
    #[command(flatten)]
    secret: Secret,
}

#[derive(clap::Args)]
pub struct Tables {
    /// A table to mirror. Repeat it for more
    #[arg(long, value_name = "SCHEMA.TABLE")]
    table: Vec<String>,
    /// A column that never reaches the cluster. Repeat it for more
    #[arg(long, value_name = "SCHEMA.TABLE.COLUMN")]
    exclude: Vec<String>,
}

impl Tables {
    fn list(self, all: bool) -> Result<Vec<SourceTable>> {
        let mut tables: Vec<_> = self.table.into_iter().map(|table| (table, Vec::new())).collect();
        for excluded in &self.exclude {
            let (table, column) = split_column(excluded)?;
            settings(&mut tables, all, table, "public")?.push(column.to_owned());
        }
        Ok(tables
            .into_iter()
            .map(|(table, excluded_columns)| SourceTable { table, excluded_columns })
            .collect())
    }
}

impl New {
    fn job(self) -> Result<Job> {
        let kind = Some(Kind::Source(SourceSettings {
            tables: self.tables.list(self.all)?,
            all: self.all,
        }));
        Ok(Job {
            database: self.name.clone(),
            name: self.name,
            connection: Some(self.secret.connection(self.url)?),
            kind,
        })
    }
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    match command {
        Command::Add { new, no_wait } => super::add(client, new.job()?, no_wait).await,
        Command::Check(new) => tell(&client.check_job(new.job()?).await?),
        Command::Alter { name, url, secret, tables, no_wait } => {
            let (client, connection) =
                (locate(client, Some("source"), &name).await?, secret.new_connection(url)?);
            let change = AlterJobRequest {
                name: name.clone(),
                connection,
                source_tables: tables.list(false)?,
                ..Default::default()
            };
            tell(&client.alter_job(change).await?)?;
            follow_copy(&client, &name, no_wait).await
        }
        Command::Manage(command) => super::manage(command, "source", client, format).await,
    }
}
