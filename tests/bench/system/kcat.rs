//! librdkafka, as kcat runs it. It is told to fetch ahead without pausing, and has its defaults otherwise.

use std::process::Stdio;

use anyhow::{Context, Result};
use sillage_harness::Cluster;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use super::PATIENCE;

pub const NAME: &str = "librdkafka";

pub struct Kcat {
    output: BufReader<ChildStdout>,
    line: String,
    _process: Child,
}

impl Kcat {
    /// Prints `count` records of a topic, from its beginning, each as a line in `format`.
    pub fn start(cluster: &Cluster, topic: &str, format: &str, count: u64) -> Result<Kcat> {
        Kcat::spawn(Command::new("kcat"), cluster, [topic, format], count)
    }

    /// The same, with no wait for a full buffer.
    pub fn start_live(cluster: &Cluster, topic: &str, format: &str, count: u64) -> Result<Kcat> {
        let mut command = Command::new("stdbuf");
        command.args(["-oL", "kcat"]);
        Kcat::spawn(command, cluster, [topic, format], count)
    }

    fn spawn(
        mut command: Command,
        cluster: &Cluster,
        [topic, format]: [&str; 2],
        count: u64,
    ) -> Result<Kcat> {
        command.args(["-C", "-q", "-o", "beginning", "-b", &cluster.kafka_servers(), "-t", topic]);
        command.args(["-f", &format!("{format}\n"), "-c", &count.to_string()]);
        command.args([
            "-X",
            "queued.min.messages=10000000",
            "-X",
            "queued.max.messages.kbytes=2000000",
        ]);
        let mut process =
            command.stdout(Stdio::piped()).kill_on_drop(true).spawn().context("cannot run kcat")?;
        let output = BufReader::with_capacity(1 << 16, process.stdout.take().context("no pipe")?);
        Ok(Kcat { output, line: String::new(), _process: process })
    }

    pub async fn next(&mut self) -> Result<&str> {
        self.line.clear();
        timeout(PATIENCE, self.output.read_line(&mut self.line)).await??;
        self.line.strip_suffix('\n').context("kcat has ended")
    }

    /// The sum of the ids in the next `count` keys.
    pub async fn sum_of_keys(&mut self, count: u64) -> Result<u64> {
        let mut sum = 0;
        for _ in 0..count {
            sum += self
                .next()
                .await?
                .trim_matches(|own: char| !own.is_ascii_digit())
                .parse::<u64>()?;
        }
        Ok(sum)
    }
}

/// Reads a topic's values, and gives how many are inserts, updates and deletes, and the sum of their ids.
pub async fn tally(cluster: &Cluster, topic: &str, count: u64) -> Result<([u64; 3], u64)> {
    #[derive(serde::Deserialize)]
    struct Row {
        id: u64,
    }
    #[derive(serde::Deserialize)]
    struct Value {
        op: char,
        before: Option<Row>,
        after: Option<Row>,
    }
    let (mut kcat, mut counts, mut sum) = (Kcat::start(cluster, topic, "%s", count)?, [0; 3], 0);
    for _ in 0..count {
        let Value { op, before, after } = serde_json::from_str(kcat.next().await?)?;
        counts["cud".find(op).context("an unexpected op")?] += 1;
        sum += after.or(before).context("a value with no row")?.id;
    }
    Ok((counts, sum))
}
