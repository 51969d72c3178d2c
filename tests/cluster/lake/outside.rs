//! The outside programs: SeaweedFS, and a Python process with the readers and a gateway to the catalog.

use std::{env, path::Path, process::Stdio};

use anyhow::{Result, bail};
use serde_json::{Value as Json, json};
use sillage_harness::Seaweed;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::Mutex,
};

use crate::{support::within, sync::server::Cells};

/// Names a Python that has the packages of `requirements.txt`.
const PYTHON: &str = "SILLAGE_TEST_LAKE_PYTHON";
const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/lake/readers.py");

pub struct Outside {
    pipes: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
    _process: Child,
    pub server: Seaweed,
    /// The gateway's host and port.
    pub gateway: String,
    _folder: TempDir,
}

impl Outside {
    pub async fn start() -> Outside {
        let (server, folder) = (Seaweed::start().await, TempDir::new().unwrap());
        let mut process = Command::new(env::var(PYTHON).expect(PYTHON))
            .args(["-B", PROGRAM])
            .args([folder.path(), Path::new(&server.s3()), Path::new(&server.catalog())])
            .envs(Seaweed::ENV)
            .envs([("TZ", "UTC"), ("SPARK_LOCAL_IP", "127.0.0.1"), ("AWS_REGION", "us-east-1")])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect(PYTHON);
        let pipes =
            (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()).lines());
        let mut outside = Outside {
            pipes: pipes.into(),
            _process: process,
            server,
            gateway: String::new(),
            _folder: folder,
        };
        outside.gateway =
            outside.call("prepare", json!({})).await.as_str().unwrap().replace("http://", "");
        outside
    }

    /// Calls a function of `readers.py`.
    pub async fn try_call(&self, name: &str, mut arguments: Json) -> Result<Json> {
        let (calls, results) = &mut *self.pipes.lock().await;
        arguments["call"] = name.into();
        calls.write_all(format!("{arguments}\n").as_bytes()).await?;
        let mut answer: Json =
            serde_json::from_str(&within(name, results.next_line()).await?.expect("an answer"))?;
        match answer["error"].as_str() {
            Some(error) => bail!("{:.400} fails: {error}", arguments.to_string()),
            None => Ok(answer["result"].take()),
        }
    }

    pub async fn call(&self, name: &str, arguments: Json) -> Json {
        self.try_call(name, arguments).await.unwrap()
    }

    /// The URL of a sync that signs its requests to the catalog with the key in that URL.
    pub fn signed_url(&self) -> String {
        let (host, s3) = (self.server.catalog().replace("http://", ""), self.server.s3());
        format!(
            "iceberg+http://{}:{}@{host}?warehouse=s3://lake/&prefix=lake&sigv4=s3&s3-endpoint={s3}",
            Seaweed::KEY,
            Seaweed::SECRET
        )
    }
}

/// The rows that a call has given.
pub fn cells(rows: Json) -> Vec<Cells> {
    let rows: Vec<Vec<Option<String>>> = serde_json::from_value(rows).unwrap();
    rows.into_iter()
        .map(|row| row.into_iter().map(|cell| cell.map(String::into_bytes)).collect())
        .collect()
}

/// The same, sorted, each as its values with commas between.
pub fn lines(rows: Json) -> Vec<String> {
    let text = |cell: Option<Vec<u8>>| {
        cell.map_or("NULL".into(), |bytes| String::from_utf8(bytes).unwrap())
    };
    let mut lines = Vec::from_iter(
        cells(rows).into_iter().map(|row| Vec::from_iter(row.into_iter().map(text)).join(",")),
    );
    lines.sort();
    lines
}
