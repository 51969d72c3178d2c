//! Reads topics with kcat, and so with librdkafka.

use std::{net::TcpStream, process::Stdio};

use serde::Deserialize;
use serde_json::Value as Json;
use tokio::process::Command;

use super::{Cluster, within};

/// A record, as `kcat -J` prints it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Record {
    pub topic: String,
    pub partition: u32,
    pub offset: u64,
    pub ts: i64,
    pub key: Option<String>,
    pub payload: Option<String>,
    /// Names and values, in turn.
    pub headers: Vec<String>,
}

impl Record {
    /// Null for a tombstone.
    pub fn value(&self) -> Json {
        self.payload.as_ref().map_or(Json::Null, |text| serde_json::from_str(text).unwrap())
    }

    /// Its operation and its row, as in `u 1,a`. A tombstone has only its key.
    pub fn describe(&self) -> String {
        let value = self.value();
        let Some(row) = value["after"].as_object().or(value["before"].as_object()) else {
            return format!("tombstone {}", self.key.as_ref().unwrap());
        };
        let text = |cell: &Json| cell.as_str().map_or(cell.to_string(), String::from);
        let cells = Vec::from_iter(row.values().map(text));
        format!("{} {}", value["op"].as_str().unwrap(), cells.join(","))
    }
}

#[derive(Clone)]
pub struct Kcat {
    servers: String,
    options: Vec<String>,
}

impl Kcat {
    pub fn of(cluster: &Cluster) -> Kcat {
        let kcat = Kcat { servers: cluster.kafka_servers(), options: vec!["-q".into()] };
        kcat.set("fetch.wait.max.ms=20").set("check.crcs=true").set("auto.offset.reset=earliest")
    }

    /// Adds a setting of librdkafka.
    pub fn set(mut self, setting: impl Into<String>) -> Kcat {
        self.options.extend(["-X".into(), setting.into()]);
        self
    }

    pub fn command(&self, args: &[&str]) -> Command {
        // A live server goes first. If the first refuses before librdkafka has added the others, it
        // reports that all brokers are down, and kcat exits.
        let mut servers = Vec::from_iter(self.servers.split(','));
        servers.sort_by_cached_key(|server| TcpStream::connect(server).is_err());
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &servers.join(",")]).args(&self.options);
        kcat.args(args).stdin(Stdio::null()).kill_on_drop(true);
        kcat
    }

    /// What it prints on stdout or, if it fails, on stderr.
    pub async fn run(&self, args: &[&str]) -> Result<String, String> {
        let output = within("kcat", self.command(args).output()).await.expect("kcat on the PATH");
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// Reads to the end. Each partition's records stay in the order in which they came.
    pub async fn records(&self, args: &[&str]) -> Result<Vec<Record>, String> {
        let lines = self.run(&[&["-J", "-e"], args].concat()).await?;
        let mut records =
            Vec::<Record>::from_iter(lines.lines().map(|line| serde_json::from_str(line).unwrap()));
        records.sort_by_key(|record| (record.topic.clone(), record.partition));
        Ok(records)
    }

    /// All that a topic has.
    pub async fn read(&self, topic: &str) -> Vec<Record> {
        self.records(&["-C", "-o", "beginning", "-t", topic]).await.unwrap()
    }

    /// What a group has not read yet. It then commits.
    pub async fn read_as(&self, group: &str, topic: &str) -> Vec<Record> {
        self.records(&["-G", group, topic]).await.unwrap()
    }

    /// The offset at a time in milliseconds. -1 asks for the end, and -2 for the beginning.
    pub async fn offset(&self, topic: &str, partition: u32, time: i64) -> i64 {
        let line = self.run(&["-Q", "-t", &format!("{topic}:{partition}:{time}")]).await.unwrap();
        line.split_whitespace().last().unwrap().parse().unwrap()
    }
}
