//! `sillage member`: lists, adds and removes nodes, transfers leadership, and compares replicas.

use anyhow::{Result, bail};
use serde_json::json;
use sillage_client::{Client, v1::Verdict};

use super::status;
use crate::output::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the members, and whether each votes
    List,
    /// Add a node that was started with `serve --standby`. It votes once it has caught up
    Add {
        /// Where the other nodes reach it, as host:port: its --peer-listen, not its --listen
        peer_address: String,
        /// Add it as a read-only replica, which never votes
        #[arg(long)]
        replica: bool,
    },
    /// Remove a member, which then stops
    Remove {
        /// The member
        name: String,
    },
    /// Make another voter the leader
    Transfer {
        /// The new leader [default: the voter that is furthest along]
        name: Option<String>,
    },
    /// Check that every member has the same tables and changes. It fails unless they do
    Compare,
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    match command {
        Command::List => list(client, format).await?,
        Command::Add { peer_address, replica } => {
            let name = client.add_member(&peer_address, replica).await?;
            let seat =
                if replica { "as a read-only replica" } else { "to vote once it has caught up" };
            output::note(format_args!("Added {name}, {seat}"));
        }
        Command::Remove { name } => {
            client.remove_member(&name).await?;
            output::note(format_args!("Removed {name}"));
        }
        Command::Transfer { name } => {
            let leader = client.transfer_leadership(name.as_deref()).await?;
            output::records(format, &["leader"], [json!([leader])])?;
        }
        Command::Compare => compare(client, format).await?,
    }
    Ok(())
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let columns = ["name", "seat", "role", "address", "peer_address", "id"];
    Ok(status::print_nodes(format, &columns, &client.status().await?.nodes)?)
}

async fn compare(client: &Client, format: Format) -> Result<()> {
    let waiting = output::spinner("{spinner} comparing {elapsed}");
    let comparison = client.compare_replicas().await?;
    drop(waiting);

    let names = ["verdict", "lsn", "time", "problems"];
    // The problems are too long for a table, and the error below lists them anyway.
    let names = if format == Format::Table { &names[..3] } else { &names };
    let printed = output::objects(format, names, [status::comparison(&comparison)]);
    let problems = comparison.problems.join("\n");
    // Report the verdict before any error of printing, as a closed pipe counts as success.
    match comparison.verdict() {
        Verdict::Equal => Ok(printed?),
        Verdict::Different => bail!("the members differ\n{problems}"),
        _ => bail!("not all members could be compared\n{problems}"),
    }
}
