//! DuckDB, through its Python package. Only its statements are timed, and not its start.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::options::Options;

pub const NAME: &str = "DuckDB";

/// Runs statements in one process, and gives the time and the first value of each.
pub async fn run(statements: &[String], options: &Options) -> Result<Vec<(Duration, String)>> {
    let mut command = Command::new(&options.python);
    let output = command
        .args(["-c", include_str!("with_duckdb.py")])
        .args(statements)
        .kill_on_drop(true)
        .output()
        .await;
    let output = output.context("name a Python that has DuckDB with --python")?;
    ensure!(
        output.status.success(),
        "DuckDB has failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let line = |line: &str| {
        let (seconds, value) = line.split_once(' ').context("DuckDB has printed no result")?;
        Ok((Duration::from_secs_f64(seconds.parse()?), value.into()))
    };
    String::from_utf8(output.stdout)?.lines().map(line).collect()
}
