//! The demo's cluster: three child processes of this executable, on free loopback ports, with their
//! data in one temporary folder. The processes are killed before the folder is removed.

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use sillage_client::Client;
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep},
};

const NAMES: [&str; 3] = ["n1", "n2", "n3"];
const ELECTION_TIMEOUT: Duration = Duration::from_secs(60);
const STATUS_INTERVAL: Duration = Duration::from_millis(50);

pub struct Cluster {
    /// The nodes that are meant to be running.
    pub nodes: Vec<Node>,
    /// The client address of each node, followed by the peer address of each.
    addresses: Vec<String>,
    folder: TempDir,
}

pub struct Node {
    pub name: &'static str,
    pub address: String,
    pub process: Child,
    log: PathBuf,
}

impl Cluster {
    /// A cluster with no nodes yet.
    pub fn new() -> Result<Cluster> {
        let folder = TempDir::with_prefix("sillage-demo-")
            .context("cannot make a temporary folder; set TMPDIR to one that you can write")?;
        let addresses = free_addresses(2 * NAMES.len()).context("cannot listen on 127.0.0.1")?;
        Ok(Cluster { nodes: Vec::new(), addresses, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts the nodes that are not running.
    pub fn start(&mut self) -> Result<()> {
        let (listen, peers) = self.addresses.split_at(NAMES.len());
        let members = NAMES.iter().zip(peers).map(|(name, peer)| format!("{name}={peer}"));
        let members = Vec::from_iter(members).join(",");
        for ((name, address), peer) in NAMES.into_iter().zip(listen).zip(peers) {
            if self.nodes.iter().any(|node| node.name == name) {
                continue;
            }
            let log = self.folder().join(format!("{name}.log"));
            // `SILLAGE_` variables are meant for the user's own nodes, and must not reach these.
            let others = std::env::vars_os().filter(|(name, _)| {
                !name.as_encoded_bytes().starts_with(b"SILLAGE_") || name == "SILLAGE_CONSOLE_DIR"
            });
            let process = Command::new(std::env::current_exe()?)
                .args(["serve", "--name", name, "--listen", address, "--peer-listen", peer])
                .args(["--sql-listen", "off", "--initial-cluster", &members, "--data"])
                .arg(self.folder().join(name))
                .env_clear()
                .envs(others)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(File::create(&log)?)
                .kill_on_drop(true)
                .spawn()
                .with_context(|| format!("cannot start {name}"))?;
            self.nodes.push(Node { name, address: address.clone(), process, log });
        }
        Ok(())
    }

    /// A client that tries the node `first` before the others.
    pub fn client(&self, first: &str) -> Result<Client> {
        let mut nodes = Vec::from_iter(&self.nodes);
        nodes.sort_by_key(|node| node.name != first);
        Ok(Client::new(nodes.iter().map(|node| &node.address))?)
    }

    /// Waits until a running node leads, and gives its name.
    pub async fn leader(&mut self) -> Result<&'static str> {
        let addresses = self.nodes.iter().map(|node| &node.address);
        let client = Client::builder(addresses).retry_for(Duration::ZERO).build()?;
        let started = Instant::now();
        while started.elapsed() < ELECTION_TIMEOUT {
            let leader = client.status().await.ok().and_then(|status| status.leader);
            for node in &mut self.nodes {
                if let Some(status) = node.process.try_wait()? {
                    bail!("{} stopped by itself ({status})", node.name);
                }
            }
            if let Some(node) = self.nodes.iter().find(|node| Some(node.name) == leader.as_deref())
            {
                return Ok(node.name);
            }
            sleep(STATUS_INTERVAL).await;
        }
        bail!("the nodes elected no leader in {} seconds", ELECTION_TIMEOUT.as_secs())
    }

    /// Sends SIGKILL to a node, and waits until it is dead.
    pub async fn kill(&mut self, name: &str) -> io::Result<()> {
        for mut node in self.nodes.extract_if(.., |node| node.name == name) {
            node.process.kill().await?;
        }
        Ok(())
    }

    /// The last lines that each running node has logged.
    pub fn log_tails(&self) -> String {
        let mut tails = String::new();
        for node in &self.nodes {
            let log = fs::read_to_string(&node.log).unwrap_or_default();
            for line in log.lines().skip(log.lines().count().saturating_sub(5)) {
                tails += &format!("{}: {line}\n", node.name);
            }
        }
        tails
    }

    pub async fn stop(mut self) -> Result<()> {
        for name in NAMES {
            self.kill(name).await?;
        }
        let path = self.folder().to_owned();
        self.folder.close().with_context(|| format!("cannot remove {}", path.display()))
    }
}

/// Finds free loopback addresses. All are bound at the same time, so that no two are the same.
fn free_addresses(count: usize) -> io::Result<Vec<String>> {
    let listeners = (0..count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let listeners = listeners.collect::<io::Result<Vec<_>>>()?;
    listeners.iter().map(|listener| Ok(listener.local_addr()?.to_string())).collect()
}
