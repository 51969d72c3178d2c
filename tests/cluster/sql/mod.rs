//! SQL, over PostgreSQL's protocol and over gRPC. Cases that are only statements and their results
//! are in the files that `logic` runs.

mod access;
mod catalog;
mod drivers;
mod filters;
mod grpc;
mod limits;
mod logic;
mod replicas;
mod samples;
mod schema_changes;
mod settings;
mod texts;
mod tools;
mod transactions;
mod wire;

use std::{fmt::Debug, path::PathBuf};

use futures_util::{TryStreamExt, stream};
use sillage_harness::Node;
use tokio::process::Command;
use tokio_postgres::{Config, NoTls, SimpleQueryMessage, SimpleQueryRow, error::DbError};
use tonic::{Request, transport::Channel};
use tonic_prost::ProstCodec;

use crate::support::*;

/// A connection over PostgreSQL's protocol. It closes when it is dropped.
struct Sql(tokio_postgres::Client);

impl Sql {
    /// As `admin`, in the database `main`.
    async fn open(node: &Node) -> Sql {
        Sql::connect(node.sql_port(), "admin", "main").await
    }

    async fn connect(port: u16, user: &str, database: &str) -> Sql {
        let login = Sql::log_in(Config::new().port(port).user(user).dbname(database)).await;
        login.expect("a SQL connection")
    }

    async fn log_in(config: &mut Config) -> Result<Sql, tokio_postgres::Error> {
        let (client, connection) =
            within("a login", config.host("127.0.0.1").connect(NoTls)).await?;
        tokio::spawn(connection);
        Ok(Sql(client))
    }

    async fn try_run(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, Box<DbError>> {
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        };
        match within(head(sql), self.0.simple_query(sql)).await {
            Ok(messages) => Ok(messages.into_iter().filter_map(row).collect()),
            Err(error) => match error.as_db_error() {
                Some(error) => Err(Box::new(error.clone())),
                None => panic!("`{}` broke the connection: {error:?}", head(sql)),
            },
        }
    }

    /// Runs text that must succeed.
    async fn run(&self, sql: &str) -> Vec<SimpleQueryRow> {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("`{}` failed: {error}", head(sql)))
    }

    /// The rows of a text, such as `1,a,NULL`.
    async fn rows(&self, sql: &str) -> Vec<String> {
        let line = |row: &SimpleQueryRow| {
            Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or("NULL"))).join(",")
        };
        self.run(sql).await.iter().map(line).collect()
    }

    /// As [`Sql::rows`], with only the columns that `names` lists between spaces.
    async fn pick(&self, sql: &str, names: &str) -> Vec<String> {
        let line = |row: &SimpleQueryRow| {
            Vec::from_iter(names.split(' ').map(|name| row.get(name).unwrap_or("NULL"))).join(",")
        };
        self.run(sql).await.iter().map(line).collect()
    }

    /// The message of a text that must fail with a SQLSTATE that starts with `state`.
    async fn refused(&self, sql: &str, state: &str) -> String {
        let Err(error) = self.try_run(sql).await else { panic!("`{}` succeeded", head(sql)) };
        let code = error.code().code();
        assert!(code.starts_with(state), "`{}` gave {code}, not {state}: {error}", head(sql));
        error.message().into()
    }
}

/// Calls any gRPC method, such as `TableService/Get`, once and with no retry.
struct Caller {
    channel: Channel,
    authorization: Option<String>,
}

impl Caller {
    fn new(node: &Node) -> Caller {
        Caller { channel: node.channel(), authorization: None }
    }

    fn authorized(node: &Node, authorization: String) -> Caller {
        Caller { authorization: Some(authorization), ..Caller::new(node) }
    }

    async fn stream<Q: Message, A: Message>(
        &self,
        method: &str,
        request: Q,
    ) -> Result<tonic::Streaming<A>> {
        let mut request = Request::new(stream::iter([request]));
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.parse().unwrap());
        }
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().await.unwrap();
        let path = format!("/sillage.v1.{method}").parse().unwrap();
        let call = grpc.streaming(request, path, ProstCodec::default());
        Ok(within(method, call).await?.into_inner())
    }

    /// All answers of a call.
    async fn all<A: Message>(&self, method: &str, request: impl Message) -> Result<Vec<A>> {
        Ok(within(method, self.stream(method, request).await?.try_collect()).await?)
    }

    /// The first answer of a call.
    async fn call<A: Message>(&self, method: &str, request: impl Message) -> Result<A> {
        Ok(self.all(method, request).await?.remove(0))
    }

    async fn execute(&self, request: ExecuteRequest) -> Result<Vec<sql_result::Kind>> {
        let answers: Vec<ExecuteResponse> = self.all("SqlService/Execute", request).await?;
        Ok(answers.into_iter().map(|answer| answer.result.unwrap().kind.unwrap()).collect())
    }
}

trait Message: prost::Message + Clone + Debug + Default + 'static {}

impl<M: prost::Message + Clone + Debug + Default + 'static> Message for M {}

fn statement(sql: impl Into<String>) -> ExecuteRequest {
    ExecuteRequest { sql: sql.into(), ..Default::default() }
}

/// One node with the captured table `t`, a client of it, and a connection to it.
async fn start_sql() -> (Cluster, Client, Sql) {
    let (cluster, client) = start(1).await;
    let sql = Sql::open(&cluster[0]).await;
    (cluster, client, sql)
}

/// Enough of a text to tell which one failed.
fn head(sql: &str) -> &str {
    &sql[..sql.floor_char_boundary(200)]
}

/// A file or a folder under `tests/sql`.
fn sql_path(name: &str) -> PathBuf {
    PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "sql", name])
}

/// A path that an opt-in test is given.
fn path_from(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")).into()
}

/// A program that uses libpq, which knows of the server on `port` and of no other.
fn libpq(program: impl Into<PathBuf>, port: u16, user: &str, database: &str) -> Command {
    let mut command = Command::new(program.into());
    command.env_clear().env("PATH", path_from("PATH")).kill_on_drop(true);
    command.env("PGHOST", "127.0.0.1").env("PGPORT", port.to_string());
    command.env("PGUSER", user).env("PGDATABASE", database);
    command
}

/// Runs a file through psql, which stops at an error, and gives its rows.
async fn psql(port: u16, user: &str, database: &str, file: PathBuf) -> String {
    let mut psql = libpq("psql", port, user, database);
    psql.args(["--no-psqlrc", "--no-password", "--quiet", "--no-align", "--tuples-only"]);
    stdout(psql.args(["--set=ON_ERROR_STOP=1", "--file"]).arg(file)).await
}

/// The output of a program that must succeed.
async fn stdout(command: &mut Command) -> String {
    let program = command.as_std().get_program().display().to_string();
    let output = within(&program, command.output()).await.expect(&program);
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
