//! Runs the sqllogictest files under `tests/sql`. Those in `portable` also run against PostgreSQL,
//! which is where their expected values come from.
//!
//! Values are compared in the protocol's text form, with `NULL` and `(empty)` for those that have
//! none. The letters after `query` are for the reader, as simple queries report no types here.

use std::{error, fmt, fs, path::PathBuf};

use async_trait::async_trait;
use sillage_harness::PATIENCE;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use super::{Sql, sql_path};
use crate::support::{BINARY, Cluster, Postgres};

#[tokio::test]
async fn sillage_passes_the_portable_files() {
    let cluster = Cluster::start(BINARY, 1).await;
    assert_pass(&files("portable"), cluster[0].sql_port(), "admin", "main").await;
}

#[tokio::test]
async fn sillage_passes_its_own_files() {
    let cluster = Cluster::start(BINARY, 1).await;
    assert_pass(&files("sillage"), cluster[0].sql_port(), "admin", "main").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_passes_the_portable_files() {
    let postgres = Postgres::start().await;
    assert_pass(&files("portable"), postgres.port(), Postgres::USER, Postgres::DATABASE).await;
}

/// The `.slt` files of a folder.
fn files(folder: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(sql_path(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension() == Some("slt".as_ref())).collect();
    files.sort();
    files
}

/// Runs each file in a new database, and reports the first failure of each.
async fn assert_pass(files: &[PathBuf], port: u16, user: &str, database: &str) {
    assert!(!files.is_empty(), "no files to run");
    let admin = Sql::connect(port, user, database).await;
    let mut failures = Vec::new();
    for (number, file) in files.iter().enumerate() {
        let database = &format!("logic_{number}");
        admin.run(&format!("CREATE DATABASE {database}")).await;
        let session = || async move { Ok(Session(Sql::connect(port, user, database).await.0)) };
        match timeout(PATIENCE, Runner::new(session).run_file_async(file)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => failures.push(error.display(false).to_string()),
            Err(_) => failures.push(format!("{} did not end in {PATIENCE:?}\n", file.display())),
        }
    }
    let (failed, all) = (failures.len(), files.len());
    assert!(failures.is_empty(), "{failed} of {all} files failed:\n\n{}", failures.join("\n"));
}

struct Session(Client);

#[async_trait]
impl AsyncDB for Session {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let (mut types, mut rows, mut count) = (None, Vec::new(), 0);
        for message in self.0.simple_query(sql).await.map_err(Failure)? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    types = Some(vec![DefaultColumnType::Any; columns.len()]);
                }
                SimpleQueryMessage::Row(row) => rows.push(values(&row)),
                SimpleQueryMessage::CommandComplete(affected) => count = affected,
                _ => {}
            }
        }
        Ok(match types {
            Some(types) => DBOutput::Rows { types, rows },
            None => DBOutput::StatementComplete(count),
        })
    }

    async fn shutdown(&mut self) {}

    fn error_sql_state(failure: &Failure) -> Option<String> {
        failure.0.code().map(|state| state.code().into())
    }
}

fn values(row: &SimpleQueryRow) -> Vec<String> {
    let text = |column| match row.get(column) {
        None => "NULL",
        Some("") => "(empty)",
        Some(text) => text,
    };
    (0..row.len()).map(text).map(String::from).collect()
}

/// Shows the server's code and message, where the driver's error says only "db error".
#[derive(Debug)]
struct Failure(tokio_postgres::Error);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_db_error() {
            Some(error) => write!(f, "({}) {}", error.code().code(), error.message()),
            None => write!(f, "{:?}", self.0),
        }
    }
}

impl error::Error for Failure {}
