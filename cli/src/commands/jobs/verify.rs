//! `sillage verify`: compares the two ends of a job: a sync's target with Sillage's tables, or a
//! source's tables with their mirrors.

use anyhow::{Result, ensure};
use serde_json::json;
use sillage_client::Client;

use crate::output::{self, Format, count};

#[derive(clap::Args)]
pub struct Args {
    /// A sync, or a source
    job: String,
    /// Mend what differs
    #[arg(long)]
    repair: bool,
}

pub async fn run(Args { job, repair }: Args, client: &Client, format: Format) -> Result<()> {
    let client = super::locate(client, None, &job).await?;
    let waiting = output::spinner("{spinner} comparing {elapsed}");
    let found = client.verify_job(&job, repair).await?;
    drop(waiting);
    let (job, status) = super::find(&client, &job).await?;
    super::print_notes(&job, &status);

    let rows: u64 = found.tables.iter().map(|table| table.rows).sum();
    let differing: u64 = found.tables.iter().map(|table| table.differences).sum();
    let tables = count(found.tables.len() as u64, "table");
    let compared = format!("{} of {tables} at {}", count(rows, "row"), found.lsn);
    if differing == 0 {
        output::note(format_args!("Equal: {compared}"));
        return Ok(());
    }
    let records = found.tables.iter().flat_map(|table| {
        table.first.iter().map(|difference| {
            let kind = output::label(difference.kind().as_str_name());
            let key = difference.key.iter().flat_map(|key| &key.values);
            let key = Vec::from_iter(key.map(ToString::to_string));
            json!([table.table, kind, key.join(", ")])
        })
    });
    let printed = output::records(format, &["table", "difference", "key"], records);
    let listed: usize = found.tables.iter().map(|table| table.first.len()).sum();
    let is_cut = (listed as u64) < differing;
    let cut = if is_cut { ", of which the first 1,000 of each table are listed" } else { "" };
    let differences = count(differing, "difference");
    // Report differences before any error of printing, as a closed pipe counts as success.
    ensure!(found.repaired, "found {differences} in {compared}{cut}; add --repair to mend that");
    output::note(format_args!("Mended {differences} in {compared}{cut}"));
    Ok(printed?)
}
