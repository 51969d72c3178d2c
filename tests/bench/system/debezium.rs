//! Debezium's embedded engine with its PostgreSQL connector, in a JVM of its own. It turns each change
//! into JSON without a schema, and stores nothing: there is no Kafka behind it.

use std::{fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use super::PATIENCE;
use crate::{options::Options, process};

pub const NAME: &str = "Debezium";
/// The name of both the slot and the publication that it reads.
pub const SLOT: &str = "debezium";

pub struct Drained {
    /// From its first batch to its last, which leaves out the JVM's start.
    pub time: Duration,
    /// Inserts, updates and deletes.
    pub counts: [u64; 3],
    pub peak_mib: f64,
}

fn jars(options: &Options) -> Result<&Path> {
    let advice = "name the folder of Debezium's jars with --debezium, or pass --without debezium";
    options.debezium.as_deref().context(advice)
}

pub fn version(options: &Options) -> Result<String> {
    let folder = jars(options)?;
    let files =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut names = files.flatten().flat_map(|file| file.file_name().into_string());
    let engine = names.find(|name| name.starts_with("debezium-embedded-"));
    engine.with_context(|| format!("{} has no debezium-embedded jar", folder.display()))
}

/// Reads `changes` changes from the PostgreSQL at `port`.
pub async fn drain(port: u16, changes: u64, options: &Options) -> Result<Drained> {
    let folder = TempDir::new()?;
    let (source, log) = (folder.path().join("Drain.java"), folder.path().join("log"));
    let class_path = std::env::join_paths([folder.path(), &jars(options)?.join("*")])?;
    fs::write(&source, include_str!("Drain.java"))?;
    let mut compiler = Command::new("javac");
    compiler.args(["-Xlint:all,-path", "-Werror", "-proc:none", "-cp"]).arg(&class_path);
    let compiled = compiler.arg(&source).status().await.context("cannot run javac")?;
    ensure!(compiled.success(), "Drain.java does not compile against these jars");

    let mut java = Command::new("java")
        .args(["-Xmx1g", "-cp"])
        .arg(&class_path)
        .args(["Drain", &port.to_string(), SLOT, &changes.to_string()])
        .stdout(Stdio::piped())
        .stderr(fs::File::create(&log)?)
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(java.stdout.take().context("no pipe")?).lines();
    let report = async {
        while let Some(line) = lines.next_line().await.ok()? {
            if let Some(report) = line.strip_prefix("drained ") {
                return serde_json::from_str::<[u64; 4]>(report).ok();
            }
        }
        None
    };
    let report = timeout(PATIENCE + Duration::from_millis(changes), report).await.ok().flatten();
    let failure = || format!("Debezium failed:\n{}", fs::read_to_string(&log).unwrap_or_default());
    let [nanos, counts @ ..] = report.with_context(failure)?;
    let peak_mib = process::peak_resident_mib(java.id().context("Debezium has exited")?)?;
    java.kill().await?;
    Ok(Drained { time: Duration::from_nanos(nanos), counts, peak_mib })
}
