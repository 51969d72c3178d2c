//! `sillage cleanup`: removes old changes now, regardless of the retention settings.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde_json::json;
use sillage_client::{Client, Lsn, v1::TimeRelation};

use crate::{
    moment::{Moment, wire_time},
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    /// The capture instances [default: all of the database]
    #[arg(value_name = "INSTANCE")]
    instances: Vec<String>,
    /// Remove the changes before this; also `now`. Those at it stay
    #[arg(long, value_name = "LSN|TIME", value_parser = Moment::parse_start)]
    before: Moment,
    /// Go on even if a consumer has not read them all, and so expires
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args, client: &Client, format: Format) -> Result<()> {
    let before = first_kept(&args, client).await?;
    let removed = client.clean_up(&args.instances, before, args.force).await?;
    let record = json!([removed, before.to_string()]);
    Ok(output::records(format, &["removed", "before_lsn"], [record])?)
}

/// Resolves `--before` to the lowest LSN that is kept.
async fn first_kept(args: &Args, client: &Client) -> Result<Lsn> {
    let time = match args.before {
        Moment::Lsn(lsn) => return Ok(lsn),
        Moment::Oldest => bail!("nothing is before the oldest change; give an LSN, a time or now"),
        Moment::Now => None,
        Moment::Time(time) => Some(time),
    };
    // Read the frontier first, so that a commit made during the lookup below is kept.
    let end = client.bounds(&args.instances).await?.frontier_lsn.next();
    let Some(time) = time else { return Ok(end) };
    ensure!(time <= Timestamp::now(), "{time} is in the future; give an earlier time, or now");
    let relation = TimeRelation::SmallestGreaterThanOrEqual;
    Ok(client.map_time_to_lsn(relation, wire_time(time)).await?.unwrap_or(end))
}
