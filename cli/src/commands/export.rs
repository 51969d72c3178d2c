//! `sillage export`: prints a table as of one commit, page by page from a snapshot. The snapshot is
//! released however the command ends, unless the export succeeds with `--keep-snapshot`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use sillage_client::{
    Client, SnapshotRead,
    v1::{Row, Snapshot, Table, create_snapshot_request::At},
};
use sillage_proto::excerpt;

use crate::{
    moment::{Moment, wire_time},
    output::{self, Cell, CsvOptions, Format, FormatName, ParquetOptions, ParquetPrinter, Printer},
    signals,
};

/// How long to wait for the release of the snapshot. It is short, as a snapshot also expires by
/// itself.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The table, as table or schema.table
    table: String,
    /// Print it as it was then. For a mirror, a time is its source's
    #[arg(long, value_name = "LSN|TIME", value_parser = Moment::parse_end)]
    at: Option<Moment>,
    /// Keep the snapshot for an hour and print its id, for `consumer create` or `seek`
    #[arg(long)]
    keep_snapshot: bool,
    #[command(flatten)]
    csv: CsvOptions,
    #[command(flatten)]
    parquet: ParquetOptions,
}

pub async fn run(args: Args, client: &Client, format: FormatName) -> Result<()> {
    args.csv.check(format.of_records().unwrap_or(Format::Json))?;
    args.parquet.check(format == FormatName::Parquet)?;
    let snapshot = match args.at {
        Some(Moment::Lsn(lsn)) => {
            client.create_snapshot_at([&args.table], At::Lsn(lsn.to_string())).await?
        }
        Some(Moment::Time(time)) => {
            client.create_snapshot_at([&args.table], At::Time(wire_time(time))).await?
        }
        _ => client.create_snapshot([&args.table]).await?,
    };

    // Handle signals on another task, as this thread may be blocked on a full pipe.
    let (signal, owner, id) = (signals::catch()?, client.clone(), snapshot.id.clone());
    tokio::spawn(async move {
        let interrupted = signal.await;
        release(&owner, &id).await;
        std::process::exit(interrupted.exit_code.into());
    });

    let result = print(&snapshot, client, format, &args).await;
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
    format: FormatName,
    args: &Args,
) -> Result<()> {
    let table = snapshot.tables.first().context("the snapshot has no table; see the node's log")?;
    let name = table.full_name().to_string();
    output::note(format_args!("{name} as of LSN {}", snapshot.lsn));

    let names = Vec::from_iter(table.columns.iter().map(|column| column.name.as_str()));
    // Rows on the terminal show their own progress, and a bar would be drawn among them.
    let progress =
        if io::stdout().is_terminal() { ProgressBar::hidden() } else { output::progress(None) };
    let mut pages = client.read_snapshot(SnapshotRead::new(&snapshot.id, &name));
    let Some(format) = format.of_records() else {
        let mut printer = ParquetPrinter::new(&table.columns, &args.parquet)?;
        while let Some(page) = pages.try_next().await? {
            printer
                .rows(&page.rows, |row, at| (describe(table, &page.rows[row]), names[at].into()))?;
            progress.inc(page.rows.len() as u64);
        }
        return printer.finish();
    };
    let mut printer = Printer::new(output::stdout(), format, args.csv, &names)?;
    while let Some(page) = pages.try_next().await? {
        for row in &page.rows {
            printer.record(row.values.iter().map(Cell::Value))?;
        }
        printer.flush()?;
        progress.inc(page.rows.len() as u64);
    }
    Ok(())
}

/// Names a row by its key.
fn describe(table: &Table, row: &Row) -> String {
    let key = table
        .columns
        .iter()
        .zip(&row.values)
        .filter(|(column, _)| table.primary_key.contains(&column.name));
    let key = Vec::from_iter(
        key.map(|(column, value)| format!("{}={}", column.name, excerpt(&value.to_string()))),
    );
    if key.is_empty() { "a row".into() } else { format!("the row {}", key.join(", ")) }
}

async fn release(client: &Client, id: &str) {
    let released = tokio::time::timeout(RELEASE_TIMEOUT, client.release_snapshot(id)).await;
    if !matches!(released, Ok(Ok(()))) {
        output::note("The snapshot could not be released. It expires by itself in an hour.");
    }
}
