//! Runs a real PostgreSQL server in a temporary folder.

use std::{
    env,
    fs::{self, File},
    os::unix::{
        fs::{FileExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use tempfile::TempDir;
use tokio_postgres::{Client, Config, NoTls};

use crate::{Port, eventually};

/// PostgreSQL refuses to run as root, so root runs it as this user and group.
const NOBODY: u32 = 65534;
const MISSING: &str = "initdb and postgres on the PATH, where users other than root can run them";
/// Names the folder that has the programs of the newest PostgreSQL.
const NEWEST: &str = "SILLAGE_TEST_NEWEST_POSTGRES";

/// Which PostgreSQL to run.
#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    /// The release whose programs are on the PATH.
    OnPath,
    /// The release in the folder that `SILLAGE_TEST_NEWEST_POSTGRES` names.
    Newest,
}

/// A server on 127.0.0.1 that asks for no password, compares text by code point and keeps UTC.
/// It stops when it is dropped.
pub struct Postgres {
    process: Option<Child>,
    programs: PathBuf,
    port: Port,
    folder: TempDir,
}

impl Postgres {
    /// Its superuser.
    pub const USER: &str = "postgres";
    /// The database that it starts with.
    pub const DATABASE: &str = "postgres";

    /// Starts an empty server, and waits until it takes connections.
    pub async fn start() -> Postgres {
        Postgres::start_with(Release::OnPath, &[]).await
    }

    /// As [`Postgres::start`], with more lines for `postgresql.conf`.
    pub async fn start_with(release: Release, settings: &[&str]) -> Postgres {
        let mut postgres = Postgres::create(release, Port::reserve(), settings);
        postgres.restart().await;
        postgres
    }

    /// Like [`Postgres::start_with`], but reproducible: the server always has the same system
    /// identifier, and its OIDs, transaction ids and WAL start at fixed places. So after the same
    /// statements, a job in a stored data folder recognizes the server as its own.
    pub async fn start_same(port: Port, settings: &[&str]) -> Postgres {
        const SYSTEM_IDENTIFIER: u64 = 7_000_000_000_000_000_001;
        let settings = [&["autovacuum = off"], settings].concat();
        let mut postgres = Postgres::create(Release::OnPath, port, &settings);
        // The identifier is the file's first field, and pg_resetwal mends the checksum.
        let control = File::options().write(true).open(postgres.data().join("global/pg_control"));
        control.unwrap().write_all_at(&SYSTEM_IDENTIFIER.to_ne_bytes(), 0).unwrap();
        let reset = (postgres.command("pg_resetwal"))
            .args(["--force", "--next-oid=20000", "--next-transaction-id=2000"])
            .arg("--next-wal-file=000000010000000000000010")
            .status();
        assert!(reset.expect(MISSING).success(), "pg_resetwal failed:\n{}", postgres.log());
        postgres.restart().await;
        postgres
    }

    /// Starts a standby of this server, with its own settings, and waits until it takes
    /// connections. Its name, and that of its slot here, is `standby`.
    pub async fn start_standby(&self, settings: &[&str]) -> Postgres {
        let mut standby = Postgres::empty(self.programs.clone(), Port::reserve());
        let backup = (standby.command("pg_basebackup"))
            .args(["--dbname", &self.url(), "--checkpoint=fast", "--no-sync"])
            .args(["--create-slot", "--slot=standby"])
            .status();
        assert!(backup.expect(MISSING).success(), "pg_basebackup failed:\n{}", standby.log());
        let primary = format!("primary_conninfo = '{}?application_name=standby'", self.url());
        let own = ["fsync = off", "primary_slot_name = standby", &primary];
        standby.put("postgresql.auto.conf", [&own, settings].concat().join("\n"));
        standby.put("standby.signal", "");
        standby.restart().await;
        standby
    }

    fn empty(programs: PathBuf, port: Port) -> Postgres {
        let folder = TempDir::new().unwrap();
        if geteuid().is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Postgres { process: None, programs, port, folder }
    }

    fn create(release: Release, port: Port, settings: &[&str]) -> Postgres {
        let programs = match release {
            Release::OnPath => PathBuf::new(),
            Release::Newest => env::var_os(NEWEST).expect(NEWEST).into(),
        };
        let postgres = Postgres::empty(programs, port);
        let initdb = (postgres.command("initdb"))
            .args(["--username", Self::USER, "--auth=trust", "--no-sync"])
            .args(["--locale=C", "--encoding=UTF8"])
            .status();
        assert!(initdb.expect(MISSING).success(), "initdb failed:\n{}", postgres.log());
        postgres.put("postgresql.auto.conf", [&["fsync = off"], settings].concat().join("\n"));
        postgres
    }

    /// Where it listens.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The connection URL for its superuser and its first database.
    pub fn url(&self) -> String {
        self.url_of(Self::DATABASE)
    }

    /// The connection URL for its superuser and any database.
    pub fn url_of(&self, database: &str) -> String {
        format!("postgres://{}@127.0.0.1:{}/{database}", Self::USER, self.port())
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Its data folder.
    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Writes a file of the data folder, which only the server can read.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.data().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        if geteuid().is_root() {
            chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    /// Makes [certificates](super::make_certificates) in a folder, and gives the server its own.
    pub fn certify(&self, folder: &Path) {
        super::make_certificates(folder);
        for file in ["server.key", "server.crt"] {
            self.put(file, fs::read(folder.join(file)).unwrap());
        }
    }

    /// A new session of [`Postgres::USER`].
    pub async fn connect(&self) -> Client {
        self.connect_to(Self::DATABASE).await
    }

    /// The same, in any database.
    pub async fn connect_to(&self, database: &str) -> Client {
        self.try_connect(database).await.unwrap()
    }

    async fn try_connect(&self, database: &str) -> Result<Client, tokio_postgres::Error> {
        let mut config = Config::new();
        config.host("127.0.0.1").port(self.port()).user(Self::USER).dbname(database);
        let (client, connection) = config.connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// Ends the server as a crash does, with no checkpoint.
    pub fn kill(&mut self) {
        // Unlike SIGKILL, SIGQUIT has it end its children and free its shared memory.
        if let Some(mut process) = self.process.take()
            && let Ok(None) = process.try_wait()
        {
            let _ = kill_process(Pid::from_child(&process), Signal::QUIT);
            let _ = process.wait();
        }
    }

    /// Kills the server if it runs, starts it, and waits until it takes connections.
    pub async fn restart(&mut self) {
        self.kill();
        let process = (self.command("postgres"))
            .args(["-h", "127.0.0.1", "-p", &self.port().to_string()])
            .args(["--unix_socket_directories=", "--timezone=UTC"])
            .spawn();
        self.process = Some(process.expect(MISSING));
        eventually("PostgreSQL to take connections", async || {
            let exit = self.process.as_mut().unwrap().try_wait().unwrap();
            assert!(exit.is_none(), "postgres exited:\n{}", self.log());
            self.try_connect(Self::DATABASE).await.ok()
        })
        .await;
    }

    fn command(&self, program: &str) -> Command {
        let log = self.folder.path().join("log");
        let output = File::options().create(true).append(true).open(log).unwrap();
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(&self.folder).args(["-D", "data"]).stdin(Stdio::null());
        command.stdout(output.try_clone().unwrap()).stderr(output);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}
