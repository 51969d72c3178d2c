//! A real MariaDB or MySQL.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use mysql_async::{Conn, OptsBuilder};
use sillage_harness::{Port, until};
use tempfile::TempDir;

const MISSING: &str = "the server's programs";

/// Which server to run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Brand {
    /// The `mariadbd` on the PATH.
    MariaDb,
    /// The `mysqld` that `SILLAGE_TEST_MYSQL_8` names, or the same of another major release.
    Mysql(u8),
}

/// A server on 127.0.0.1 whose user `root` has no password. Its defaults are the worst for a sync:
/// a lax mode, a zone that is not UTC, and small packets. It stops when it is dropped.
pub struct Mysql {
    brand: Brand,
    process: Child,
    port: Port,
    folder: TempDir,
    flags: Vec<String>,
}

fn command(brand: Brand, folder: &TempDir, installs: bool) -> Command {
    let mysqld = match brand {
        Brand::MariaDb => None,
        Brand::Mysql(major) => {
            let name = format!("SILLAGE_TEST_MYSQL_{major}");
            Some(std::env::var_os(&name).expect(&name))
        }
    };
    let maria = if installs { "mariadb-install-db" } else { "mariadbd" };
    let mut command = Command::new(mysqld.as_deref().unwrap_or(maria.as_ref()));
    let folder = folder.path().display();
    command.arg("--no-defaults").arg(format!("--datadir={folder}/data"));
    command.arg(format!("--tmpdir={folder}")).arg(format!("--socket={folder}/socket"));
    command.args(["--innodb-flush-log-at-trx-commit=0", "--skip-innodb-doublewrite"]);
    if rustix::process::geteuid().is_root() {
        command.arg("--user=root");
    }
    command.args(match (mysqld.is_some(), installs) {
        (true, true) => ["--initialize-insecure", "--skip-log-bin"],
        (true, false) => ["--mysqlx=OFF", "--skip-log-bin"],
        (false, true) => ["--auth-root-authentication-method=normal", "--innodb-log-file-size=16M"],
        (false, false) => ["--skip-name-resolve", "--innodb-log-file-size=16M"],
    });
    let log = File::options().create(true).append(true).open(format!("{folder}/log")).unwrap();
    command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
    command
}

fn spawn(brand: Brand, folder: &TempDir, port: &Port, flags: &[String]) -> Child {
    command(brand, folder, false)
        .args(["--bind-address=127.0.0.1", &format!("--port={}", port.number())])
        .args(["--sql-mode=", "--default-time-zone=+05:00"])
        .arg(format!("--max-allowed-packet={}", Mysql::PACKET_BYTES))
        .args(flags)
        .spawn()
        .expect(MISSING)
}

impl Mysql {
    pub const PACKET_BYTES: usize = 256 << 10;

    /// Starts an empty MariaDB, and waits until it takes connections.
    pub async fn start() -> Mysql {
        Mysql::start_with(Brand::MariaDb, Vec::new()).await
    }

    /// As [`Mysql::start`], with more flags for the server.
    pub async fn start_with(brand: Brand, flags: Vec<String>) -> Mysql {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
        let installed = command(brand, &folder, true).status().expect(MISSING);
        let log = fs::read_to_string(folder.path().join("log")).unwrap();
        assert!(installed.success(), "the data folder was not made:\n{log}");
        let mut mysql =
            Mysql { brand, process: spawn(brand, &folder, &port, &flags), port, folder, flags };
        mysql.ready().await;
        mysql
    }

    /// Kills the server, which loses its last second of commits, and starts it again.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.brand, &self.folder, &self.port, &self.flags);
        self.ready().await;
    }

    fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    async fn ready(&mut self) {
        until("MySQL to take connections", async || {
            let log = || fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(self.process.try_wait().unwrap().is_none(), "the server exited:\n{}", log());
            self.connect(None).await.is_ok()
        })
        .await;
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub async fn connect(&self, database: Option<&str>) -> mysql_async::Result<Conn> {
        let options = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(self.port());
        Conn::new(options.prefer_socket(false).user(Some("root")).db_name(database)).await
    }
}

impl Drop for Mysql {
    fn drop(&mut self) {
        self.kill();
    }
}
