//! `sillage undo`: prints the SQL that takes a commit back, or runs it on hosted tables.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sillage_client::{Client, Lsn};
use sillage_proto::{excerpt, name::shell_word};

use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The commit, as `sillage changes` and the console show it
    lsn: Lsn,
    /// Run the SQL. Only for hosted tables, as Sillage never writes to a source
    #[arg(long)]
    apply: bool,
}

pub async fn run(args: Args, client: &Client, format: Format) -> Result<()> {
    let mut parts = client.undo(args.lsn).await?;
    if !args.apply {
        let mut out = output::stdout();
        while let Some(part) = parts.try_next().await? {
            out.write_all(part.sql.as_bytes())?;
        }
        return Ok(out.flush()?);
    }
    let (mut session, mut ended) = (client.session().await?, None);
    while let Some(part) = parts.try_next().await? {
        ensure!(
            part.source.is_empty(),
            "the commit is of source {}, which Sillage never writes to; save `sillage --database {} undo {}` to a file, and run that in {}",
            excerpt(&part.source),
            shell_word(client.database()),
            args.lsn,
            part.dialect
        );
        let results = session.sql(part.sql.as_str()).await.context("nothing was undone")?;
        ended = Some((part, results.last().and_then(|result| result.lsn)));
    }
    let (part, lsn) = ended.context("the script is empty; see the node's log")?;
    part.notes.iter().for_each(output::note);
    Ok(output::records(
        format,
        &["rows", "lsn"],
        [json!([part.rows, lsn.map(|lsn| lsn.to_string())])],
    )?)
}
