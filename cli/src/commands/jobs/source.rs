//! The options of `sillage source`, which mirrors tables of PostgreSQL.

use anyhow::Result;
use sillage_client::{
    Client,
    v1::{AlterJobRequest, Job, SourceSettings, SourceTable, job::Kind},
};

use super::options::{Help, NewJob, PasswordOptions, split_column, table_settings};

#[derive(clap::Args)]
pub struct NewSource {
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
    password: PasswordOptions,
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
            table_settings(&mut tables, all, table, "public")?.push(column.to_owned());
        }
        let table = |(table, excluded_columns)| SourceTable { table, excluded_columns };
        Ok(tables.into_iter().map(table).collect())
    }
}

impl NewJob for NewSource {
    const NOUN: &str = "source";
    const HELP: Help = Help {
        add: "Check a database, copy its tables into the database NAME, and follow them",
        check: "Only say what `add` would find wrong, and how much it would copy",
        alter: "Give a source more tables, or another URL of the same database",
        url: "Where the database now is",
    };
    type Tables = Tables;

    fn job(self, _: &Client) -> Result<Job> {
        let settings = SourceSettings { tables: self.tables.list(self.all)?, all: self.all };
        let connection = Some(self.password.connection(self.url)?);
        let kind = Some(Kind::Source(settings));
        Ok(Job { database: self.name.clone(), name: self.name, connection, kind })
    }

    fn alteration(tables: Tables) -> Result<AlterJobRequest> {
        Ok(AlterJobRequest { source_tables: tables.list(false)?, ..Default::default() })
    }
}
