//! A real PostgreSQL to compare with, run by the `initdb` and `postgres` on the PATH.

use std::{
    fs::{self, File},
    os::unix::{fs::chown, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use sillage_harness::{Port, until};
use tempfile::TempDir;
use tokio_postgres::{Config, NoTls};

/// PostgreSQL refuses to run as root, so root runs it as this user and group.
const NOBODY: u32 = 65534;
const MISSING: &str = "initdb and postgres on the PATH, where users other than root can run them";

/// A server on 127.0.0.1 that asks for no password, compares text by code point and keeps UTC.
/// It stops when it is dropped.
pub struct Postgres {
    process: Child,
    port: Port,
    _folder: TempDir,
}

impl Postgres {
    pub const USER: &str = "postgres";
    pub const DATABASE: &str = "postgres";

    /// Starts an empty server, and waits until it takes connections.
    pub async fn start() -> Postgres {
        let folder = TempDir::new().unwrap();
        if geteuid().is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let log = folder.path().join("log");
        let output = File::create(&log).unwrap();
        let log = || fs::read_to_string(&log).unwrap();

        let initdb = command("initdb", folder.path(), &output)
            .args(["--username", Self::USER, "--auth=trust", "--no-sync"])
            .args(["--locale=C", "--encoding=UTF8"])
            .status();
        assert!(initdb.expect(MISSING).success(), "initdb failed:\n{}", log());

        let port = Port::reserve();
        let process = command("postgres", folder.path(), &output)
            .args(["-h", "127.0.0.1", "-p", &port.number().to_string()])
            .args(["--unix_socket_directories=", "--timezone=UTC", "--fsync=off"])
            .spawn();
        let mut postgres = Postgres { process: process.expect(MISSING), port, _folder: folder };

        let mut config = Config::new();
        config.host("127.0.0.1").port(postgres.port()).user(Self::USER).dbname(Self::DATABASE);
        until("PostgreSQL to take connections", async || {
            assert!(postgres.process.try_wait().unwrap().is_none(), "postgres exited:\n{}", log());
            config.connect(NoTls).await.is_ok()
        })
        .await;
        postgres
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike SIGKILL, SIGQUIT has it end its children and free its shared memory.
        if let Ok(None) = self.process.try_wait() {
            let _ = kill_process(Pid::from_child(&self.process), Signal::QUIT);
            let _ = self.process.wait();
        }
    }
}

fn command(program: &str, folder: &Path, output: &File) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).args(["-D", "data"]).stdin(Stdio::null());
    command.stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
