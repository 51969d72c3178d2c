//! `sillage capture`: enables, disables and lists the capture instances of a database.

use anyhow::{Result, ensure};
use serde_json::json;
use sillage_client::{
    Client, Reason, Transaction,
    v1::{Database, EnableCapture, Instance, operation::Kind},
};
use sillage_proto::excerpt;

use super::{
    capture_job, database,
    instances::{find, table_of},
    retention,
};
use crate::{
    amount,
    output::{self, Format},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep every later change of a table
    Enable(Enable),
    /// Drop capture instances, with the changes that they keep
    Disable {
        /// The table whose instances to drop, or the name of one instance
        #[arg(required_unless_present_any = ["instance", "all"])]
        table: Option<String>,
        /// Drop only this instance
        #[arg(long, value_name = "NAME")]
        instance: Option<String>,
        /// Drop every instance of the database
        #[arg(long, conflicts_with_all = ["table", "instance"])]
        all: bool,
    },
    /// List the capture instances, with their size and retention
    List,
    /// Stop, start or pace the database's capture job
    #[command(subcommand)]
    Job(capture_job::Command),
}

#[derive(clap::Args)]
pub struct Enable {
    /// The table, as table or schema.table
    table: String,
    /// The name of the capture instance [default: <schema>_<table>]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// The columns to capture, the key's among them [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// A unique index to be the instance's key [default: the primary key]
    #[arg(long, value_name = "NAME")]
    index: Option<String>,
    /// Keep the changes in this filegroup of `serve` [default: the data folder]
    #[arg(long, value_name = "NAME")]
    filegroup: Option<String>,
    /// Let only members of this role read the changes. It is created if it is missing
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
    /// Capture only the rows that meet this SQL condition when they are written
    #[arg(long, value_name = "CONDITION")]
    filter: Option<String>,
    /// Keep the key of each change and which columns changed, but no other value
    #[arg(long)]
    keys_only: bool,
    /// Do nothing if the table has an instance of this name
    #[arg(long)]
    if_not_exists: bool,
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    match command {
        Command::Enable(args) => enable(args, client, format).await,
        Command::Disable { table, instance, .. } => disable(client, table, instance).await,
        Command::List => {
            print(format, &database::current(client).await?, &client.list_instances().await?)
        }
        Command::Job(command) => capture_job::run(command, client, format).await,
    }
}

async fn enable(args: Enable, client: &Client, format: Format) -> Result<()> {
    let table = client.get_table(&args.table).await?;
    let instance = args.instance.unwrap_or_else(|| format!("{}_{}", table.schema, table.name));
    let enable = Kind::EnableCapture(EnableCapture {
        table: table.full_name().to_string(),
        instance: instance.clone(),
        columns: args.columns.iter().map(|column| column.trim().to_owned()).collect(),
        index: args.index.unwrap_or_default(),
        if_not_exists: args.if_not_exists,
        filegroup: args.filegroup.unwrap_or_default(),
        role: args.role.unwrap_or_default(),
        filter: args.filter.unwrap_or_default(),
        keys_only: args.keys_only,
        ..Default::default()
    });
    client.write(Transaction::new().enable_database_capture().operation(enable)).await?;
    let instances = client.list_instances().await?;
    print(format, &database::current(client).await?, find(&instances, &instance))
}

/// Drops one instance, the instances of a table, or with neither argument all instances. A `table`
/// that names no table may name an instance.
async fn disable(client: &Client, table: Option<String>, instance: Option<String>) -> Result<()> {
    let instances = client.list_instances().await?;
    let (table, instance) = match table {
        None => (None, instance),
        Some(name) => match client.get_table(&name).await {
            Ok(table) => (Some(table.full_name()), instance),
            Err(error) => {
                let no_table = matches!(error.reason, Reason::UnknownTable | Reason::UnknownSchema);
                ensure!(no_table && instance.is_none() && find(&instances, &name).is_some(), error);
                (None, Some(name))
            }
        },
    };
    let empty = Transaction::new();
    let (transaction, what) = match (table, instance) {
        (table, Some(instance)) => {
            let owner = find(&instances, &instance).and_then(|one| one.schema.as_ref());
            if let Some((table, owner)) = table.zip(owner.map(table_of)) {
                let name = excerpt(&instance);
                ensure!(table == owner, "{name} captures {owner}, not {table}; check the names");
            }
            (empty.disable_capture(&instance), format!("instance {instance}"))
        }
        (Some(table), None) => {
            (empty.disable_table_capture(&table.to_string()), format!("table {table}"))
        }
        (None, None) => {
            (empty.disable_database_capture(), format!("database {}", client.database()))
        }
    };
    client.write(transaction).await?;
    output::note(format_args!("Disabled capture for {what}"));
    Ok(())
}

fn print<'a>(
    format: Format,
    database: &Database,
    instances: impl IntoIterator<Item = &'a Instance>,
) -> Result<()> {
    let record = |instance: &Instance| {
        let schema = instance.schema.as_ref()?;
        let columns = match format {
            Format::Table if instance.all_columns => json!("(all)"),
            _ => schema.columns.iter().map(|column| column.name.as_str()).collect(),
        };
        let filegroup = match instance.filegroup.as_str() {
            "" => (format == Format::Table).then_some("(default)"),
            name => Some(name),
        };
        let limits = retention::in_force(instance, database.retention.unwrap_or_default());
        let [max_age, max_hold, max_size] = retention::cells(format, limits);
        Some(json!([
            schema.instance,
            table_of(schema).to_string(),
            schema.key,
            instance.changes,
            instance.min_lsn,
            instance.last_lsn,
            columns,
            amount::size_cell(format, instance.bytes),
            filegroup,
            max_age,
            max_hold,
            max_size,
            output::unless_empty(&instance.role),
            output::unless_empty(&instance.filter),
            schema.keys_only
        ]))
    };
    let names = ["instance", "table", "key", "changes", "min_lsn", "last_lsn", "columns"];
    let names =
        [&names[..], &["size", "filegroup"], &retention::COLUMNS, &["role", "filter", "keys_only"]]
            .concat();
    output::records(format, &names, instances.into_iter().filter_map(record))?;
    if database.capture_job.is_some_and(|job| job.stopped) {
        output::note(
            "The capture job is stopped. Later changes and instances appear after `sillage capture \
             job start`.",
        );
    }
    Ok(())
}
