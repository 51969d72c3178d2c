//! Debezium's embedded engines, in a JVM of their own. A test runs [`BEGIN`], starts them, writes, and runs [`END`].

use std::{fs, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use crate::support::*;

pub const BEGIN: &str = "CREATE TABLE done (id int PRIMARY KEY); INSERT INTO done VALUES (0)";
pub const END: &str = "INSERT INTO done VALUES (1)";
/// What PostgreSQL needs too.
pub const PUBLISH: &str = "CREATE PUBLICATION debezium FOR ALL TABLES";

/// The settings of an engine, with `more`.
pub fn postgres(server: &Postgres, prefix: &str, more: &str) -> String {
    let port = server.port();
    format!(
        "connector.class = io.debezium.connector.postgresql.PostgresConnector
        name = {prefix}
        topic.prefix = {prefix}
        slot.name = {prefix}
        plugin.name = pgoutput
        publication.name = debezium
        database.port = {port}
        database.user = postgres
        database.dbname = postgres
        database.sslmode = disable
        {more}"
    )
}

/// The same for MySQL. `number` tells the engines apart.
pub fn mysql(server: &Mysql, (number, prefix): (usize, &str), more: &str) -> String {
    let port = server.port();
    format!(
        "connector.class = io.debezium.connector.mysql.MySqlConnector
        name = {prefix}
        topic.prefix = {prefix}
        database.server.id = 77{number}
        database.port = {port}
        database.user = root
        database.ssl.mode = disabled
        database.include.list = shop
        include.schema.changes = false
        schema.history.internal = io.debezium.relational.history.MemorySchemaHistory
        {more}"
    )
}

pub struct Engines {
    java: Java,
    count: usize,
    lines: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

impl Engines {
    /// Waits until each has its snapshot.
    pub async fn start(settings: impl IntoIterator<Item = String>) -> Engines {
        let java = Java::compile("Print", include_str!("Print.java")).await;
        let settings = Vec::from_iter(settings);
        let log = fs::File::create(java.folder.path().join("log")).unwrap();
        let mut command = java.command();
        let mut process =
            command.args(&settings).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut engines = Engines { java, count: settings.len(), lines, _process: process };
        engines.until_done().await;
        engines
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.java.folder.path().join(name)).unwrap()
    }

    async fn until_done(&mut self) {
        let mut left = self.count;
        while left > 0 {
            let line = within("Debezium", self.lines.next_line()).await.unwrap();
            let line = line.unwrap_or_else(|| panic!("Debezium failed:\n{}", self.file("log")));
            left -= usize::from(line == "done");
        }
    }

    /// The records of all, up to [`END`].
    pub async fn records(mut self) -> Vec<Record> {
        self.until_done().await;
        // The end of its transaction may be on its way.
        let records = self.file("records");
        let whole = records.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
