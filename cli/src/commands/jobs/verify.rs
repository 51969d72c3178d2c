//! `sillage verify`: compares a sync's target with our tables, or a source's mirrors with its own.

use anyhow::{Result, bail};
use serde_json::json;
use sillage_client::Client;

use crate::output::{self, Format};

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

    let (rows, differing) = found.tables.iter().fold((0, 0), |(rows, differing), table| {
        (rows + table.rows, differing + table.differences)
    });
    let compared = format!(
        "{} of {} at {}",
        output::count(rows, "row"),
        output::count(found.tables.len() as u64, "table"),
        found.lsn
    );
    if differing == 0 {
        output::note(format_args!("Equal: {compared}"));
        return Ok(());
    }
    let records = found.tables.iter().flat_map(|table| {
        table.first.iter().map(|difference| {
            let kind = difference
                .kind()
                .as_str_name()
                .trim_start_matches("DIFFERENCE_KIND_")
                .to_lowercase();
            let key: Vec<_> = difference
                .key
                .iter()
                .flat_map(|key| &key.values)
                .map(ToString::to_string)
                .collect();
            json!([table.table, kind, key.join(", ")])
        })
    });
    let printed = output::records(format, &["table", "difference", "key"], records);
    let listed: usize = found.tables.iter().map(|table| table.first.len()).sum();
    let cut = if (listed as u64) < differing {
        ", of which the first 1,000 of each table are listed"
    } else {
        ""
    };
    // The verdict comes first, as a closed pipe would count as success.
    if !found.repaired {
        bail!(
            "found {} in {compared}{cut}; add --repair to mend that",
            output::count(differing, "difference")
        );
    }
    output::note(format_args!(
        "Mended {} in {compared}{cut}",
        output::count(differing, "difference")
    ));
    Ok(printed?)
}
