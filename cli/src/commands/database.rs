//! `sillage database`: creates, lists and drops databases.

use anyhow::Result;
use serde_json::json;
use sillage_client::{Client, Error, v1::Database};
use sillage_proto::name;

use crate::output::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a database
    Create {
        /// Its name
        name: String,
        /// Do nothing if it exists
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the databases
    List,
    /// Drop a database with its tables, changes and consumers
    Drop {
        /// The database
        name: String,
        /// Do nothing if it does not exist
        #[arg(long)]
        if_exists: bool,
    },
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    match command {
        Command::Create { name, if_not_exists } => {
            if if_not_exists {
                client.create_database_if_not_exists(&name).await?;
            } else {
                client.create_database(&name).await?;
            }
            output::note(format_args!("Database {name} is ready"));
        }
        Command::List => {
            let databases = client.list_databases().await?;
            let records =
                databases.iter().map(|db| json!([db.name, db.capture_enabled, db.schemas]));
            output::records(format, &["name", "capture_enabled", "schemas"], records)?;
        }
        Command::Drop { name, if_exists } => {
            if if_exists {
                client.drop_database_if_exists(&name).await?;
            } else {
                client.drop_database(&name).await?;
            }
            output::note(format_args!("Database {name} is gone"));
        }
    }
    Ok(())
}

/// Looks up the database that the command works in.
pub async fn current(client: &Client) -> Result<Database, Error> {
    let (mut all, wanted) = (client.list_databases().await?, client.database());
    let names = all.iter().map(|database| database.name.as_str());
    let index = name::position(names, name::database_or_default(wanted));
    Ok(all.swap_remove(index.ok_or_else(|| Error::unknown_database(wanted))?))
}
