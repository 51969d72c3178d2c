//! `sillage table`: lists, describes and drops tables. Tables are created by SQL or
//! `import --create`.

use anyhow::Result;
use serde_json::json;
use sillage_client::{
    Client, Transaction,
    v1::{DropTable, Table, operation::Kind},
};

use super::describe;
use crate::output::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tables
    List,
    /// List the columns of a table, and its keys, indexes, checks and triggers
    Describe {
        /// The table, as table or schema.table
        table: String,
        /// List only the keys, indexes, checks and triggers, which JSON and CSV otherwise leave out
        #[arg(long)]
        constraints: bool,
    },
    /// Drop a table with its rows, capture instances and changes
    Drop {
        /// The table, as table or schema.table
        table: String,
        /// Do nothing if it does not exist
        #[arg(long)]
        if_exists: bool,
    },
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    match command {
        Command::List => {
            let record = |table: Table| {
                json!([table.full_name().to_string(), table.columns.len(), table.primary_key])
            };
            let tables = client.list_tables().await?.into_iter().map(record);
            output::records(format, &["table", "columns", "key"], tables)?;
        }
        Command::Describe { table, constraints } => {
            describe::print(&client.get_table(&table).await?, format, constraints)?;
        }
        Command::Drop { table, if_exists } => {
            let drop = Kind::DropTable(DropTable { table: table.clone(), if_exists });
            client.write(Transaction::new().operation(drop)).await?;
            output::note(format_args!("Table {table} is gone"));
        }
    }
    Ok(())
}
