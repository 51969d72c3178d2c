//! The peak memory of a node whose source has very large rows. A peak is the kernel's high-water
//! mark over the node's whole life, so a later one includes the earlier.

use anyhow::{Result, ensure};
use sillage_client::v1::JobAction;

use super::mirrored::Mirrored;
use crate::{options::Options, process::peak_resident_mib, report::Figure};

pub async fn run(options: &Options) -> Result<Vec<Figure>> {
    let Options { large_rows: rows, large_row_bytes: bytes, .. } = *options;
    let source = Mirrored::start().await;
    // Hex digits that repeat too far apart for any compression, in either database.
    source
        .run(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, version int, body text);
            ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
            INSERT INTO t SELECT id, 0, id || body FROM generate_series(1, {rows}) id,
                (SELECT string_agg(md5(n::text), '') body FROM generate_series(0, {bytes} / 32) n) s"
        ))
        .await?;
    let mut figures = Vec::new();
    let mut note = async |what: &str| {
        source.verify(rows).await?;
        let peak = peak_resident_mib(source.pid())?;
        figures.push(Figure::detail(format!("peak RSS MiB, {what} and verified"), peak, 0));
        anyhow::Ok(())
    };
    source.add().await?;
    note("copied").await?;
    // The stream leaves out a large value that stays, so the mirror must supply it.
    source.run("UPDATE t SET version = 1").await?;
    note("updated beside the value").await?;
    source.run("UPDATE t SET body = 'new' || body").await?;
    note("updated in the value").await?;
    source.control(JobAction::Recopy).await?;
    note("recopied").await?;

    let changes = source.client.list_instances().await?[0].changes;
    ensure!(changes == 2 * rows, "{changes} changes came, not {}", 2 * rows);
    Ok(figures)
}
