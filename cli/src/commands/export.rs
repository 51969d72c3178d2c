//! `sillage export`: prints a table as of one commit, page by page from a snapshot. The snapshot is
//! released however the command ends, unless the export succeeds with `--keep-snapshot`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use sillage_client::{Client, SnapshotRead, v1::Snapshot};

use crate::{
    output::{self, Cell, CsvOptions, Format, Printer},
    signals,
};

/// How long to wait for the release of the snapshot. It is short, as a snapshot also expires by
/// itself.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The table, as table or schema.table
    table: String,
    /// Keep the snapshot for an hour and print its id, for `consumer create` or `seek`
    #[arg(long)]
    keep_snapshot: bool,
    #[command(flatten)]
    csv: CsvOptions,
}

pub async fn run(args: Args, client: &Client, format: Format) -> Result<()> {
    let csv = args.csv.check(format)?;
    let snapshot = client.create_snapshot([&args.table]).await?;

    // Handle signals on another task, as this thread may be blocked on a full pipe.
    let (signal, owner, id) = (signals::catch()?, client.clone(), snapshot.id.clone());
    tokio::spawn(async move {
        let interrupted = signal.await;
        release(&owner, &id).await;
        std::process::exit(interrupted.exit_code.into());
    });

    let result = print(&snapshot, client, format, csv).await;
    if args.keep_snapshot && result.is_ok() {
        output::note(format_args!("Kept as snapshot {}", snapshot.id));
    } else {
        release(client, &snapshot.id).await;
    }
    result
}

async fn print(
    snapshot: &Snapshot,
    client: &Client,
    format: Format,
    csv: CsvOptions,
) -> Result<()> {
    let table = snapshot.tables.first().context("the snapshot has no table; see the node's log")?;
    let name = table.full_name().to_string();
    output::note(format_args!("{name} as of LSN {}", snapshot.lsn));

    let names = Vec::from_iter(table.columns.iter().map(|column| column.name.as_str()));
    let mut printer = Printer::new(output::stdout(), format, csv, &names)?;
    // Rows on the terminal show their own progress, and a bar would be drawn among them.
    let progress =
        if io::stdout().is_terminal() { ProgressBar::hidden() } else { output::progress(None) };
    let mut pages = client.read_snapshot(SnapshotRead::new(&snapshot.id, &name));
    while let Some(page) = pages.try_next().await? {
        for row in &page.rows {
            printer.record(row.values.iter().map(Cell::Value))?;
        }
        printer.flush()?;
        progress.inc(page.rows.len() as u64);
    }
    Ok(())
}

async fn release(client: &Client, id: &str) {
    let released = tokio::time::timeout(RELEASE_TIMEOUT, client.release_snapshot(id)).await;
    if !matches!(released, Ok(Ok(()))) {
        output::note("The snapshot could not be released. It expires by itself in an hour.");
    }
}
