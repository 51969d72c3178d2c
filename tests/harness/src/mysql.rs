//! A real MariaDB or MySQL.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use mysql_async::{Conn, OptsBuilder, Row, Value, prelude::Queryable};
use tempfile::TempDir;
use tokio::sync::Mutex;

use crate::{Port, until};

const MISSING: &str = "the server's programs";

/// Which server to run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Brand {
    /// The `mariadbd` on the PATH.
    MariaDb,
    /// The `mysqld` that `SILLAGE_TEST_MYSQL_8` names, or the same for another number: 8 is 8.4, and 80 is 8.0.
    Mysql(u8),
}

/// A server on 127.0.0.1 whose user `root` has no password. It stops when it is dropped.
pub struct Mysql {
    brand: Brand,
    process: Child,
    port: Port,
    folder: TempDir,
    /// Its flags at the next start.
    pub flags: Vec<String>,
}

fn mysqld(brand: Brand) -> Option<PathBuf> {
    let Brand::Mysql(major) = brand else { return None };
    let name = format!("SILLAGE_TEST_MYSQL_{major}");
    Some(env::var_os(&name).expect(&name).into())
}

fn command(brand: Brand, folder: &Path, installs: bool) -> Command {
    let (mysqld, maria) = (mysqld(brand), if installs { "mariadb-install-db" } else { "mariadbd" });
    let mut command = Command::new(mysqld.as_deref().unwrap_or(maria.as_ref()));
    let folder = folder.display();
    command.arg("--no-defaults").arg(format!("--datadir={folder}/data"));
    command.arg(format!("--tmpdir={folder}"));
    command.args((!installs).then(|| format!("--socket={folder}/socket")));
    if rustix::process::geteuid().is_root() {
        command.arg("--user=root");
    }
    command.args(match (mysqld.is_some(), installs) {
        (true, true) => {
            ["--initialize-insecure", "--skip-log-bin", "--innodb-redo-log-capacity=8M"]
        }
        (true, false) => ["--mysqlx=OFF", "--skip-log-bin", "--innodb-redo-log-capacity=16M"],
        (false, true) => [
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
            "--innodb-log-file-size=16M",
        ],
        (false, false) => ["--skip-name-resolve", "--skip-log-bin", "--innodb-log-file-size=16M"],
    });
    let log = File::options().create(true).append(true).open(format!("{folder}/log")).unwrap();
    command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
    command
}

/// A new data folder. Making one takes seconds, so one is kept beside the test's program, and copied.
fn install(brand: Brand, folder: &Path) {
    let server = mysqld(brand).unwrap_or("mariadbd".into());
    let version = Command::new(server).arg("--version").output().expect(MISSING).stdout;
    let name = String::from_utf8_lossy(&version).replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let kept = env::current_exe().unwrap().with_file_name(format!("mysql-{name}"));
    let lock = File::create(kept.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !kept.join("done").exists() {
        let _ = fs::remove_dir_all(&kept);
        fs::create_dir(&kept).unwrap();
        let installed = command(brand, &kept, true).status().expect(MISSING);
        let log = fs::read_to_string(kept.join("log")).unwrap();
        assert!(installed.success(), "the data folder was not made:\n{log}");
        // Each server makes a UUID of its own.
        let _ = fs::remove_file(kept.join("data/auto.cnf"));
        File::create(kept.join("done")).unwrap();
    }
    drop(lock);
    assert!(
        Command::new("cp").arg("-R").arg(kept.join("data")).arg(folder).status().unwrap().success()
    );
}

fn spawn(brand: Brand, folder: &TempDir, port: &Port, flags: &[String]) -> Child {
    command(brand, folder.path(), false)
        .args(["--bind-address=127.0.0.1", &format!("--port={}", port.number())])
        .args(flags)
        .spawn()
        .expect(MISSING)
}

impl Mysql {
    /// The `max_allowed_packet` of a target.
    pub const PACKET_BYTES: usize = 256 << 10;

    /// Starts an empty MariaDB as [`Mysql::start_with`] does.
    pub async fn start() -> Mysql {
        Mysql::start_with(Brand::MariaDb, Vec::new()).await
    }

    /// Starts a target whose settings are the worst for a sync: a lax mode, a zone that is not UTC, small
    /// packets, and a crash that loses the last second of commits.
    pub async fn start_with(brand: Brand, flags: Vec<String>) -> Mysql {
        let worst =
            ["--sql-mode=", "--default-time-zone=+05:00", "--innodb-flush-log-at-trx-commit=0"];
        let own = worst
            .into_iter()
            .chain(["--skip-innodb-doublewrite", "--skip-log-bin"])
            .map(Into::into);
        let packets = format!("--max-allowed-packet={}", Mysql::PACKET_BYTES);
        Mysql::launch(brand, own.chain([packets]).chain(flags).collect()).await
    }

    /// Starts a server that has a binlog of rows, and otherwise its defaults but for `flags`.
    pub async fn start_logging(brand: Brand, flags: &[&str]) -> Mysql {
        let own = ["--log-bin=binlog", "--binlog-format=ROW", "--skip-performance-schema"];
        Mysql::launch(brand, own.iter().chain(flags).map(|flag| flag.to_string()).collect()).await
    }

    async fn launch(brand: Brand, flags: Vec<String>) -> Mysql {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
        let path = folder.path().to_owned();
        tokio::task::spawn_blocking(move || install(brand, &path)).await.unwrap();
        let process = spawn(brand, &folder, &port, &flags);
        let mut mysql = Mysql { brand, process, port, folder, flags };
        mysql.ready().await;
        mysql
    }

    /// Kills the server, and starts it again.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.brand, &self.folder, &self.port, &self.flags);
        self.ready().await;
    }

    /// Kills it.
    pub fn kill(&mut self) {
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

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Its data folder, which has its binlog.
    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// The URL of a database, for `root`.
    pub fn url_of(&self, database: &str) -> String {
        format!("mysql://root@127.0.0.1:{}/{database}", self.port())
    }

    /// A connection of `root`.
    pub async fn connect(&self, database: Option<&str>) -> mysql_async::Result<Conn> {
        connect(self.port(), database).await
    }

    /// The same, in a database that is created unless it exists.
    pub async fn session(&self, database: &str) -> MysqlSession {
        let mut connection = self.connect(None).await.unwrap();
        if connection.query_drop(format!("USE {database}")).await.is_err() {
            connection
                .query_drop(format!("CREATE DATABASE {database} CHARACTER SET utf8mb4"))
                .await
                .unwrap();
        }
        MysqlSession::open(self.port(), database).await.unwrap()
    }
}

async fn connect(port: u16, database: Option<&str>) -> mysql_async::Result<Conn> {
    let options = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(port);
    Conn::new(options.prefer_socket(false).user(Some("root")).db_name(database)).await
}

impl Drop for Mysql {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A connection that takes many statements at once.
pub struct MysqlSession {
    connection: Mutex<Conn>,
}

impl MysqlSession {
    /// Connects as `root` to the server at a port.
    pub async fn open(port: u16, database: &str) -> mysql_async::Result<MysqlSession> {
        Ok(MysqlSession { connection: connect(port, Some(database)).await?.into() })
    }

    /// The rows of all the statements, with each value as text.
    pub async fn try_run(&self, sql: &str) -> mysql_async::Result<Vec<Vec<Option<String>>>> {
        let text = |value| match value {
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        };
        let (mut connection, mut rows) = (self.connection.lock().await, Vec::new());
        // The driver does not tell the last of several results from their end.
        let mut results =
            connection.query_iter(format!("{}\n; DO 0", sql.trim_end_matches(';'))).await?;
        while !results.is_empty() {
            results
                .for_each(|row: Row| rows.push(row.unwrap().into_iter().map(text).collect()))
                .await?;
        }
        results.drop_result().await.map(|()| rows)
    }

    /// Runs one statement and nothing after it, so that the next can ask about it.
    pub async fn try_one(&self, sql: &str) -> mysql_async::Result<()> {
        self.connection.lock().await.query_drop(sql).await
    }

    /// As [`MysqlSession::try_run`], with each row as its values and commas between.
    pub async fn run(&self, sql: &str) -> Vec<String> {
        let rows =
            self.try_run(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql:.2000}"));
        let line = |row: Vec<Option<String>>| {
            Vec::from_iter(row.into_iter().map(|cell| cell.unwrap_or("NULL".into()))).join(",")
        };
        rows.into_iter().map(line).collect()
    }
}
