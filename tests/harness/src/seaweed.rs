//! SeaweedFS, which is an S3 server and an Iceberg REST catalog. `weed` must be on the path.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{Port, until};

const PORTS: [&str; 9] = [
    "s3.port",
    "s3.port.iceberg",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];

/// A server on loopback, which is killed when it is dropped.
pub struct Seaweed {
    process: Child,
    ports: [Port; PORTS.len()],
    folder: TempDir,
}

impl Seaweed {
    /// The id of its one key.
    pub const KEY: &str = "seaweedkey";
    /// That key's secret.
    pub const SECRET: &str = "seaweed-s3cret";
    /// The variables that give a program that key, and keep it from looking for others.
    pub const ENV: [(&str, &str); 3] = [
        ("AWS_ACCESS_KEY_ID", Seaweed::KEY),
        ("AWS_SECRET_ACCESS_KEY", Seaweed::SECRET),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];

    /// Starts a server with no bucket, and waits until it listens.
    pub async fn start() -> Seaweed {
        let (folder, ports) = (TempDir::new().unwrap(), PORTS.map(|_| Port::reserve()));
        let log = File::create(folder.path().join("log")).unwrap();
        let process = Command::new("weed")
            .args([
                "server",
                "-s3",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-master.telemetry=false",
            ])
            .args(["-master.volumeSizeLimitMB=64", "-volume.max=100", "-master.raftHashicorp"])
            .arg(format!("-dir={}", folder.path().display()))
            .args(PORTS.iter().zip(&ports).map(|(name, port)| format!("-{name}={}", port.number())))
            .envs(Seaweed::ENV)
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        let mut server =
            Seaweed { process: process.expect("SeaweedFS's weed on the path"), ports, folder };
        for port in [0, 1].map(|at| server.ports[at].number()) {
            until("SeaweedFS to listen", async || {
                assert!(
                    server.process.try_wait().unwrap().is_none(),
                    "SeaweedFS has ended:\n{}",
                    server.log()
                );
                TcpStream::connect(("127.0.0.1", port)).await.is_ok()
            })
            .await;
        }
        server
    }

    /// The URL of its S3.
    pub fn s3(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[0].number())
    }

    /// The URL of its catalog.
    pub fn catalog(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[1].number())
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
