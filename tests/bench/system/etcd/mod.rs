//! etcd: three members with their default settings, on free loopback ports and in a temporary folder.

mod session;
mod wire;

use std::{
    fs::{self, File},
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::timeout;
use tonic::transport::Channel;

use self::session::EtcdSession;
use super::{Leadership, NODES, PATIENCE, Stop, System, eventually};
use crate::options::Options;

pub struct Etcd {
    members: Vec<Child>,
    urls: Vec<String>,
    /// For status calls, apart from the connections under load.
    channels: Vec<Channel>,
    folder: TempDir,
}

impl Etcd {
    /// The first line of `etcd --version`.
    pub fn version(options: &Options) -> Result<String> {
        let advice = || {
            format!(
                "cannot run {}; install etcd (Debian: etcd-server), name it with --etcd, or pass \
                 --without etcd",
                options.etcd.display()
            )
        };
        let output = command(options).arg("--version").output().with_context(advice)?;
        let text = String::from_utf8_lossy(&output.stdout);
        let version = text.lines().next().filter(|line| line.starts_with("etcd"));
        Ok(version.with_context(advice)?.to_owned())
    }

    fn logs(&self) -> String {
        let log = |node| fs::read_to_string(self.folder.path().join(format!("n{node}.log")));
        (0..NODES).flat_map(log).collect()
    }
}

impl System for Etcd {
    const NAME: &str = "etcd";
    type Session = EtcdSession;

    async fn start(options: &Options) -> Result<Etcd> {
        let mut urls = free_urls(2 * NODES)?;
        let peers = urls.split_off(NODES);
        let founders = Vec::from_iter((0..NODES).map(|node| format!("n{node}={}", peers[node])));
        let channels = urls.iter().map(|url| session::channel(url)).collect::<Result<_>>()?;
        let mut etcd = Etcd { members: Vec::new(), urls, channels, folder: TempDir::new()? };
        for (node, (url, peer)) in etcd.urls.iter().zip(&peers).enumerate() {
            let name = format!("n{node}");
            let member = command(options)
                .args(["--name", &name, "--data-dir"])
                .arg(etcd.folder.path().join(&name))
                .args(["--listen-client-urls", url, "--advertise-client-urls", url])
                .args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer])
                .args(["--initial-cluster", &founders.join(",")])
                .args(["--logger", "zap", "--log-level", "error"])
                .stdout(Stdio::null())
                .stderr(File::create(etcd.folder.path().join(format!("{name}.log")))?)
                .spawn()?;
            etcd.members.push(member);
        }
        etcd.leadership().await.with_context(|| format!("etcd did not start:\n{}", etcd.logs()))?;
        Ok(etcd)
    }

    fn pid(&self, node: usize) -> u32 {
        self.members[node].id()
    }

    async fn stop(&mut self, node: usize, how: Stop) -> Result<()> {
        let member = &mut self.members[node];
        match how {
            Stop::Kill => member.kill()?,
            Stop::Terminate => kill_process(Pid::from_child(member), Signal::TERM)?,
        }
        let exited = async || member.try_wait()?.map(drop).context("it still runs");
        eventually("the member exits", exited).await
    }

    async fn view(&self, node: usize) -> Result<Leadership> {
        let status = async |node: usize| {
            anyhow::Ok(timeout(PATIENCE, wire::status(&self.channels[node])).await??)
        };
        let view = status(node).await?;
        ensure!(view.leader != 0, "a member has no leader");
        for leader in 0..NODES {
            if status(leader).await.is_ok_and(|status| status.header.member_id == view.leader) {
                return Ok(Leadership { leader, term: view.raft_term });
            }
        }
        bail!("the leader does not answer")
    }

    async fn connect(&self, node: usize) -> Result<EtcdSession> {
        EtcdSession::connect(&self.urls, node).await
    }

    /// A put can be watched as soon as it is applied. etcd is not made to wait for its followers.
    async fn catch_up(&self) -> Result<()> {
        Ok(())
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        for member in &mut self.members {
            let _ = member.kill();
            let _ = member.wait();
        }
    }
}

/// etcd takes settings from `ETCD_*` variables, and none may apply.
fn command(options: &Options) -> Command {
    let mut command = Command::new(&options.etcd);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"ETCD_") {
            command.env_remove(name);
        }
    }
    command
}

/// All the ports are held at once, so that they differ.
fn free_urls(count: usize) -> Result<Vec<String>> {
    let listeners = (0..count).map(|_| TcpListener::bind("127.0.0.1:0"));
    let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
    listeners.iter().map(|listener| Ok(format!("http://{}", listener.local_addr()?))).collect()
}
