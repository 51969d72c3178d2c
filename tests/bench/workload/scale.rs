//! What the number of a source's tables costs it. Each table starts with one row. The backlog is the
//! same in every layout: single-row transactions, all in one table or partition.

use std::time::Instant;

use anyhow::{Result, ensure};
use sillage_client::{
    Read,
    v1::{JobAction, Start},
};

use super::{mirrored::Mirrored, subscribers::take};
use crate::{
    process::{cpu_seconds, peak_resident_mib},
    report::Figure,
    system::sillage,
};

#[derive(Clone, Copy)]
pub enum Layout {
    Tables(u64),
    Partitions(u64),
}

/// Makes `t0` and its like, and gives the number of rows. Keys below a billion belong in `t0`.
async fn create(source: &Mirrored, layout: Layout) -> Result<u64> {
    const COLUMNS: &str = "(id bigint PRIMARY KEY, v text)";
    let (count, create) = match layout {
        Layout::Tables(count) => (count, format!("'CREATE TABLE t%s {COLUMNS}', n")),
        Layout::Partitions(count) => {
            source.run(&format!("CREATE TABLE t0 {COLUMNS} PARTITION BY RANGE (id)")).await?;
            let create = "'CREATE TABLE p%s PARTITION OF t0 FOR VALUES FROM (%s) TO (%s)', \
                          n, n * 1e9, (n + 1) * 1e9";
            (count, create.into())
        }
    };
    let prefix = if let Layout::Tables(_) = layout { 't' } else { 'p' };
    let insert = format!("'INSERT INTO {prefix}%s VALUES (%s, ''first'')', n, n * 1e9");
    let body = format!("EXECUTE format({create}); EXECUTE format({insert})");
    source.run_each(count, &body).await.map(|()| count)
}

pub async fn run(layout: Layout, commits: u64) -> Result<Vec<Figure>> {
    let source = Mirrored::start().await;
    let rows = create(&source, layout).await?;
    let start = Instant::now();
    source.add().await?;
    let start_up = start.elapsed();

    source.control(JobAction::Pause).await?;
    source.run_each(commits, "INSERT INTO t0 VALUES (n + 1, md5(n::text))").await?;
    source.run("INSERT INTO t0 VALUES (999999999, 'last')").await?;
    // The first page is not timed, so it must leave some commits that are.
    let read = Read::new(["public_t0"], Start::oldest()).max_rows(commits.div_ceil(2).try_into()?);
    let mut feed = sillage::subscribe(&source.client, read).await?;
    let resume = Instant::now();
    source.control(JobAction::Resume).await?;
    // The clock starts at the first change, as a resume is paid once and not by each commit.
    let first = take(&mut feed, 1).await?.rows;
    let (resume, start, cpu) = (resume.elapsed(), Instant::now(), cpu_seconds(source.pid())?);
    let rest = take(&mut feed, (commits + 1).saturating_sub(first)).await?.rows;
    let (time, cpu) = (start.elapsed(), cpu_seconds(source.pid())? - cpu);
    let figures = vec![
        Figure::rate("commits", rest, time),
        Figure::detail("CPU us a commit", cpu * 1e6 / rest as f64, 1),
        Figure::detail("from add to following, s", start_up.as_secs_f64(), 2),
        Figure::detail("from resume to a change, s", resume.as_secs_f64(), 2),
        Figure::detail("peak RSS MiB", peak_resident_mib(source.pid())?, 0),
    ];
    ensure!(first + rest == commits + 1, "{} changes came, not {}", first + rest, commits + 1);
    source.verify(rows + commits + 1).await.map(|()| figures)
}
