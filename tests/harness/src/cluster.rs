//! A cluster of node processes in one temporary folder. The nodes are named `n1`, `n2` and so on,
//! and indexed from 0.

use std::{
    ffi::OsString,
    ops::{Index, IndexMut},
    path::{Path, PathBuf},
};

use sillage_client::{Client, v1::NodeRole};
use tempfile::TempDir;

use crate::{Cli, Node, PATIENCE, eventually};

/// How much of each node's log a failed test prints.
const LOG_LINES: usize = 60;

/// A set of nodes. Dropping it kills them, and removes their data.
pub struct Cluster {
    /// The nodes, running or not.
    pub nodes: Vec<Node>,
    binary: PathBuf,
    folder: TempDir,
}

impl Cluster {
    /// Starts a cluster with the default settings, and waits until every node is ready.
    pub async fn start(binary: impl Into<PathBuf>, nodes: usize) -> Cluster {
        let mut cluster = Cluster::new(binary, nodes);
        cluster.found().await;
        cluster
    }

    /// The same, with a Kafka port on each node.
    pub async fn start_with_kafka(binary: impl Into<PathBuf>, nodes: usize) -> Cluster {
        let mut cluster = Cluster::new(binary, nodes);
        cluster.nodes.iter_mut().for_each(Node::serve_kafka);
        cluster.found().await;
        cluster
    }

    /// Nodes that are not started yet. Set their fields, then call [`Cluster::found`].
    pub fn new(binary: impl Into<PathBuf>, nodes: usize) -> Cluster {
        Cluster::new_in(&std::env::temp_dir(), binary, nodes)
    }

    /// As [`Cluster::new`], with the temporary folder under `parent`.
    pub fn new_in(parent: &Path, binary: impl Into<PathBuf>, nodes: usize) -> Cluster {
        let folder = TempDir::with_prefix_in("sillage-test-", parent).expect("a temporary folder");
        let mut cluster = Cluster { nodes: Vec::new(), binary: binary.into(), folder };
        for _ in 0..nodes {
            cluster.add();
        }
        cluster
    }

    /// Adds a node that is not started and has no cluster flag, and gives its index.
    pub fn add(&mut self) -> usize {
        let index = self.nodes.len();
        self.nodes.push(Node::new(&self.binary, self.folder.path(), format!("n{}", index + 1)));
        index
    }

    /// The `--initial-cluster` that names all the nodes.
    pub fn initial_cluster(&self) -> String {
        let founder = |node: &Node| format!("{}={}", node.name, node.peer_address());
        Vec::from_iter(self.nodes.iter().map(founder)).join(",")
    }

    /// Starts the nodes as the founders of one cluster. A single node gets no cluster flag.
    pub async fn found(&mut self) {
        if self.nodes.len() > 1 {
            let founders = self.initial_cluster();
            for node in &mut self.nodes {
                node.flag("--initial-cluster", &founders);
            }
        }
        self.start_all().await;
    }

    /// Starts the nodes that are not running, and waits until all are ready.
    pub async fn start_all(&mut self) {
        for node in &mut self.nodes {
            if !node.is_running() {
                node.spawn();
            }
        }
        for node in &mut self.nodes {
            node.ready().await;
        }
    }

    /// Sends SIGKILL to all nodes at once, and waits until they are dead.
    pub fn kill_all(&mut self) {
        self.nodes.iter_mut().for_each(Node::send_kill);
        self.nodes.iter_mut().for_each(Node::kill);
    }

    /// Waits until a node says that it leads, and returns its index. If several do, as a cut-off
    /// leader may for a moment, returns the one with the highest term.
    pub async fn leader(&self) -> usize {
        eventually("a leader", async || {
            let mut asks = tokio::task::JoinSet::new();
            for (index, node) in self.nodes.iter().enumerate() {
                let client = node.impatient_client();
                asks.spawn(async move { (index, client.status().await) });
            }
            let mut claims = Vec::new();
            while let Some(answer) = asks.join_next().await {
                let (index, Ok(status)) = answer.unwrap() else { continue };
                if status.leader.as_ref() != Some(&status.node) {
                    continue;
                }
                // With no rival in its sight, there is no need to wait for a frozen node.
                let leaders = status.nodes.iter().filter(|node| node.role() == NodeRole::Leader);
                let followers =
                    status.nodes.iter().filter(|node| node.role() == NodeRole::Follower);
                if leaders.count() == 1 && 2 * (followers.count() + 1) > status.nodes.len() {
                    return Some(index);
                }
                claims.push((status.term, index));
            }
            Some(claims.into_iter().max()?.1)
        })
        .await
    }

    /// Waits for a leader, and gives its index and that of the node after it.
    pub async fn leader_and_follower(&self) -> (usize, usize) {
        let leader = self.leader().await;
        (leader, (leader + 1) % self.nodes.len())
    }

    /// The API addresses of all nodes.
    pub fn endpoints(&self) -> Vec<String> {
        self.nodes.iter().map(Node::endpoint).collect()
    }

    /// The `bootstrap.servers` of Kafka's clients.
    pub fn kafka_servers(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(Node::kafka_address)).join(",")
    }

    /// Waits until kcat lists all nodes as brokers, and gives the index of the one that serves a topic.
    pub async fn kafka_server_of(&self, topic: &str) -> usize {
        eventually("all nodes to be brokers", async || {
            let mut kcat = tokio::process::Command::new("kcat");
            let output =
                kcat.args(["-L", "-J", "-b", &self.kafka_servers(), "-t", topic]).output().await;
            let listed: serde_json::Value =
                serde_json::from_slice(&output.expect("kcat on the PATH").stdout).ok()?;
            let brokers =
                listed["brokers"].as_array().filter(|all| all.len() == self.nodes.len())?;
            let leader = brokers
                .iter()
                .find(|own| own["id"] == listed["topics"][0]["partitions"][0]["leader"])?;
            self.nodes.iter().position(|node| leader["name"] == node.kafka_address())
        })
        .await
    }

    /// A client of all the nodes, which retries for as long as a test waits.
    pub fn client(&self) -> Client {
        self.client_from(0)
    }

    /// Like [`Cluster::client`], but talks to the node `first` until that node fails.
    pub fn client_from(&self, first: usize) -> Client {
        let mut endpoints = self.endpoints();
        endpoints.rotate_left(first);
        Client::builder(endpoints).retry_for(PATIENCE).build().unwrap()
    }

    /// A `sillage` command with all nodes as its endpoints.
    pub fn cli(&self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Cli {
        Cli::new(&self.binary, &self.endpoints().join(",")).args(args)
    }

    /// The temporary folder, for a test's own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.kill_all();
        if !std::thread::panicking() {
            return;
        }
        for node in &self.nodes {
            let log = node.log();
            eprintln!("--- the log of {} ---", node.name);
            for line in log.lines().skip(log.lines().count().saturating_sub(LOG_LINES)) {
                eprintln!("{line}");
            }
        }
    }
}
