//! `sillage table`: the tables of a database. `import --create` makes them.

use anyhow::Result;
use serde_json::json;
use sillage_client::{
    Client, Transaction,
    v1::{Column, DropTable, Table, operation::Kind},
};

use crate::output::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tables
    List,
    /// List the columns of a table
    Describe {
        /// The table, as table or schema.table
        table: String,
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
        Command::Describe { table } => {
            let table = client.get_table(&table).await?;
            let columns = table.columns.iter().map(|column| describe(&table, column));
            let names = ["column", "type", "nullable", "key_position", "unique_indexes"];
            output::records(format, &names, columns)?;
        }
        Command::Drop { table, if_exists } => {
            let drop = Kind::DropTable(DropTable { table: table.clone(), if_exists });
            client.write(Transaction::new().operation(drop)).await?;
            output::note(format_args!("Table {table} is gone"));
        }
    }
    Ok(())
}

fn describe(table: &Table, column: &Column) -> serde_json::Value {
    let in_key = table.primary_key.iter().position(|name| *name == column.name);
    let indexes = table.unique_indexes.iter().filter(|index| index.columns.contains(&column.name));
    json!([
        column.name,
        column.column_type().to_string(),
        !column.not_null,
        in_key.map(|place| place + 1),
        Vec::from_iter(indexes.map(|index| &index.name))
    ])
}
