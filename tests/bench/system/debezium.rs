//! Debezium's embedded engine with one of its connectors, in a JVM of its own. It turns each change
//! into JSON without a schema, and stores nothing: there is no Kafka behind it.

use std::{fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use super::PATIENCE;
use crate::{options::Options, process, report::Figure};

pub const NAME: &str = "Debezium";
/// The name of both the slot and the publication that it reads.
pub const SLOT: &str = "debezium";

pub struct Drained {
    /// From its first batch to its last, which leaves out the JVM's start.
    time: Duration,
    changes: u64,
    peak_mib: f64,
}

impl Drained {
    /// Its rate, and its memory under this name.
    pub fn figures(&self, peak: &str) -> Vec<Figure> {
        vec![Figure::rate("rows", self.changes, self.time), Figure::size(peak, self.peak_mib)]
    }
}

/// The settings for the PostgreSQL at a port.
pub fn postgres(port: u16) -> String {
    format!(
        "connector.class = io.debezium.connector.postgresql.PostgresConnector
        plugin.name = pgoutput
        database.port = {port}
        database.user = postgres
        database.dbname = postgres
        database.sslmode = disable
        slot.name = {SLOT}
        publication.name = {SLOT}"
    )
}

/// The same for MySQL.
pub fn mysql(port: u16) -> String {
    format!(
        "connector.class = io.debezium.connector.mysql.MySqlConnector
        database.port = {port}
        database.user = root
        database.server.id = 77
        database.ssl.mode = disabled
        database.include.list = shop
        include.schema.changes = false
        connect.keep.alive = false
        schema.history.internal = io.debezium.relational.history.MemorySchemaHistory"
    )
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

pub struct Engine {
    java: Child,
    lines: Lines<BufReader<ChildStdout>>,
    changes: u64,
    folder: TempDir,
}

impl Engine {
    /// Starts to read `changes` changes, with a connector's settings.
    pub async fn start(settings: &str, changes: u64, options: &Options) -> Result<Engine> {
        let folder = TempDir::new()?;
        let source = folder.path().join("Drain.java");
        let class_path = std::env::join_paths([folder.path(), &jars(options)?.join("*")])?;
        fs::write(&source, include_str!("Drain.java"))?;
        let mut compiler = Command::new("javac");
        compiler.args(["-Xlint:all,-path", "-Werror", "-proc:none", "-cp"]).arg(&class_path);
        let compiled = compiler.arg(&source).status().await.context("cannot run javac")?;
        ensure!(compiled.success(), "Drain.java does not compile against these jars");

        let mut java = Command::new("java")
            .args(["-Xmx1g", "-cp"])
            .arg(&class_path)
            .args(["Drain", settings, &changes.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(folder.path().join("log"))?)
            .kill_on_drop(true)
            .spawn()?;
        let lines = BufReader::new(java.stdout.take().context("no pipe")?).lines();
        Ok(Engine { java, lines, changes, folder })
    }

    /// The rest of the next line that has this start.
    async fn report(&mut self, start: &str) -> Result<String> {
        let report = async {
            while let Some(line) = self.lines.next_line().await.ok()? {
                if let Some(report) = line.strip_prefix(start) {
                    return Some(report.to_owned());
                }
            }
            None
        };
        let report = timeout(PATIENCE + Duration::from_millis(self.changes), report).await;
        let log = || fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        report.ok().flatten().with_context(|| format!("Debezium failed:\n{}", log()))
    }

    /// Waits until a change of the table `ping` has come. It then takes no more, until it is drained.
    pub async fn until_held(&mut self) -> Result<()> {
        self.report("held").await.map(drop)
    }

    /// Waits for the changes, and checks that they are those of the backlog.
    pub async fn drain(mut self, options: &Options) -> Result<Drained> {
        drop(self.java.stdin.take());
        let [nanos, counts @ ..] =
            serde_json::from_str::<[u64; 4]>(&self.report("drained ").await?)?;
        let written = [60, 30, 10].map(|each| each * options.backlog_transactions);
        ensure!(counts == written, "{counts:?} changes came, not {written:?}");
        let peak_mib = process::peak_resident_mib(self.java.id().context("Debezium has exited")?)?;
        self.java.kill().await?;
        Ok(Drained { time: Duration::from_nanos(nanos), changes: self.changes, peak_mib })
    }
}
