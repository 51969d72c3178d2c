//! One node: its configuration, and its process while it has one. A signal goes only to that
//! process's id, and only while the process is an unreaped child, so it can reach no other process.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use sillage_client::Client;
use tonic::transport::Channel;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::{Cli, PATIENCE, Port, eventually, until};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// A node of a [`Cluster`](crate::Cluster). A change to its fields applies at its next start.
pub struct Node {
    /// Its `--name`.
    pub name: String,
    /// Its `--data`.
    pub data: PathBuf,
    /// The address that it listens on, `127.0.0.1` by default.
    pub host: String,
    /// More arguments of `sillage serve`.
    pub flags: Vec<String>,
    /// Environment variables.
    pub env: Vec<(String, String)>,
    /// A command to run the node under, such as `ip netns exec NAME`. That command must exec the
    /// node, not fork it.
    pub prefix: Vec<String>,
    /// The program to run.
    pub binary: PathBuf,
    log: PathBuf,
    api_port: Port,
    peer_port: Port,
    sql_port: Port,
    kafka_port: Option<Port>,
    process: Option<Child>,
}

impl Node {
    pub(crate) fn new(binary: &Path, folder: &Path, name: String) -> Node {
        Node {
            data: folder.join(&name),
            log: folder.join(format!("{name}.log")),
            name,
            host: "127.0.0.1".into(),
            flags: Vec::new(),
            env: Vec::new(),
            prefix: Vec::new(),
            binary: binary.into(),
            api_port: Port::reserve(),
            peer_port: Port::reserve(),
            sql_port: Port::reserve(),
            kafka_port: None,
            process: None,
        }
    }

    /// Adds a flag and its value.
    pub fn flag(&mut self, flag: &str, value: impl ToString) -> &mut Node {
        self.flags.extend([flag.into(), value.to_string()]);
        self
    }

    /// The address of its API.
    pub fn endpoint(&self) -> String {
        format!("{}:{}", self.host, self.api_port.number())
    }

    /// The port on which it speaks PostgreSQL's protocol.
    pub fn sql_port(&self) -> u16 {
        self.sql_port.number()
    }

    /// Gives it a Kafka port.
    pub fn serve_kafka(&mut self) {
        self.kafka_port = Some(Port::reserve());
        self.flag("--kafka-listen", self.kafka_address());
    }

    /// The address of that port.
    pub fn kafka_address(&self) -> String {
        format!("{}:{}", self.host, self.kafka_port.as_ref().expect("a Kafka port").number())
    }

    /// Where it listens for its peers.
    pub fn peer_address(&self) -> String {
        format!("{}:{}", self.host, self.peer_port.number())
    }

    /// A client of this node alone, which retries for as long as a test waits.
    pub fn client(&self) -> Client {
        Client::builder([self.endpoint()]).retry_for(PATIENCE).build().unwrap()
    }

    /// A client of this node alone, which tries each call once.
    pub fn impatient_client(&self) -> Client {
        Client::builder([self.endpoint()]).retry_for(Duration::ZERO).build().unwrap()
    }

    /// A channel for generated clients, which connects at its first call.
    pub fn channel(&self) -> Channel {
        Channel::from_shared(format!("http://{}", self.endpoint())).unwrap().connect_lazy()
    }

    /// A command that calls this node alone.
    pub fn cli(&self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Cli {
        Cli::new(&self.binary, &self.endpoint()).args(args)
    }

    /// Starts its process, and does not wait.
    pub fn spawn(&mut self) {
        assert!(!self.is_running(), "{} is already running", self.name);
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        let mut words = self.prefix.iter().map(Path::new).chain([&*self.binary]);
        let process = Command::new(words.next().unwrap())
            .args(words)
            .args(["serve", "--name", &self.name])
            .args(["--listen", &self.endpoint(), "--peer-listen", &self.peer_address()])
            .args(["--sql-listen", &format!("{}:{}", self.host, self.sql_port())])
            // A node in a network of its own is called from outside that.
            .args((self.host != "127.0.0.1").then_some("--insecure"))
            .arg("--data")
            .arg(&self.data)
            .args(&self.flags)
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        self.process = Some(process.unwrap_or_else(|e| panic!("cannot start {}: {e}", self.name)));
    }

    /// Starts the node, and waits until it is ready, which requires a running majority.
    pub async fn start(&mut self) {
        self.spawn();
        self.ready().await;
    }

    /// Waits until it has caught up with a leader.
    pub async fn ready(&mut self) {
        until(&format!("{} to be ready", self.name), async || {
            let status = self.exit_status();
            assert!(self.is_running(), "{} is not running: {status:?}", self.name);
            self.health("").await == Some(true)
        })
        .await;
    }

    /// Whether the node's gRPC health check reports `service` as serving. `None` if it does not
    /// answer.
    pub async fn health(&self, service: &str) -> Option<bool> {
        let mut client = HealthClient::new(self.channel());
        let check = client.check(HealthCheckRequest { service: service.into() });
        let answer = tokio::time::timeout(PROBE_TIMEOUT, check).await.ok()?.ok()?;
        Some(answer.get_ref().status() == ServingStatus::Serving)
    }

    /// The id of its process.
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("a node that was started").id()
    }

    /// Whether its process is alive, paused or not.
    pub fn is_running(&mut self) -> bool {
        self.process.is_some() && self.exit_status().is_none()
    }

    /// How its last process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.as_mut()?.try_wait().unwrap()
    }

    /// Waits until its process ends.
    pub async fn exited(&mut self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), async || self.exit_status()).await
    }

    /// Sends SIGKILL if it is running, and waits until it is dead.
    pub fn kill(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub async fn stop(&mut self) {
        self.terminate();
        let status = self.exited().await;
        assert!(status.success(), "{} did not stop cleanly: {status}", self.name);
    }

    /// Sends SIGSTOP, and waits until it is frozen.
    pub fn pause(&mut self) {
        let pid = self.signal(Signal::STOP);
        let events = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), events)).unwrap();
    }

    /// Sends SIGCONT.
    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// All that it has logged, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Sends SIGKILL if it is running, and does not wait.
    pub(crate) fn send_kill(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill();
        }
    }

    fn signal(&mut self, signal: Signal) -> Pid {
        assert!(self.is_running(), "{} is not running", self.name);
        let pid = Pid::from_child(self.process.as_ref().unwrap());
        kill_process(pid, signal).unwrap();
        pid
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}
