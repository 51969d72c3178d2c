//! The servers that are targets, and SQL for any of them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mysql_async::prelude::Queryable;
use rusqlite::types::ValueRef;
use tokio::sync::Mutex;
use tokio_postgres::{Config, NoTls, SimpleQueryMessage};

use crate::support::{BINARY, Brand, Cluster, Mysql, Postgres, Release};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    Sqlite,
    Sillage,
    Postgres,
    /// As a user who cannot take the replica role, so that foreign keys and triggers stay on.
    PlainPostgres,
    Mysql,
}

pub enum Server {
    None,
    Sillage(Cluster),
    Postgres(Postgres),
    Mysql(Mysql),
}

impl Server {
    pub async fn start(flavor: Flavor) -> Server {
        match flavor {
            Flavor::Sqlite => Server::None,
            Flavor::Sillage => Server::Sillage(Cluster::start(BINARY, 1).await),
            Flavor::Postgres | Flavor::PlainPostgres => Server::postgres(Release::OnPath).await,
            Flavor::Mysql => Server::mysql(Brand::MariaDb).await,
        }
    }

    pub async fn postgres(release: Release) -> Server {
        let postgres = Postgres::start_with(release, &["wal_level = logical", "jit = off"]).await;
        postgres.connect().await.batch_execute("CREATE USER plain CREATEDB").await.unwrap();
        Server::Postgres(postgres)
    }

    pub async fn mysql(brand: Brand) -> Server {
        Server::Mysql(Mysql::start_with(brand, vec!["--skip-performance-schema".into()]).await)
    }

    pub fn has_schemas(&self) -> bool {
        matches!(self, Server::Postgres(_) | Server::Sillage(_))
    }

    /// Creates a database. SQLite's is a file in `folder`.
    pub async fn create(&self, flavor: Flavor, name: &str, folder: &Path) -> Place {
        let user = if flavor == Flavor::Postgres { Postgres::USER } else { "plain" };
        let (scheme, user, port, sql_port) = match self {
            Server::None => return Place::File(folder.join(format!("{name}.db"))),
            Server::Sillage(cluster) => {
                cluster.client().create_database(name).await.unwrap();
                let port = cluster[0].endpoint().rsplit(':').next().unwrap().parse().unwrap();
                ("sillage", "admin", port, cluster[0].sql_port())
            }
            Server::Postgres(server) => {
                let admin = Db::wire(server.port(), user, Postgres::DATABASE).await;
                admin.run(&format!("CREATE DATABASE {name} STRATEGY file_copy")).await;
                ("postgres", user, server.port(), server.port())
            }
            Server::Mysql(server) => {
                let create = format!("CREATE DATABASE {name} CHARACTER SET utf8mb4");
                server.connect(None).await.unwrap().query_drop(create).await.unwrap();
                ("mysql", "root", server.port(), server.port())
            }
        };
        Place::Served { scheme, user, port, sql_port, name: name.into() }
    }

    /// Drops a database that [`Server::create`] has made in PostgreSQL or MySQL.
    pub async fn remove(&self, name: &str) {
        let sql = format!("DROP DATABASE IF EXISTS {name}");
        match self {
            Server::Postgres(own) => Db::Wire(own.connect().await).run(&(sql + " (FORCE)")).await,
            Server::Mysql(own) => own.connect(None).await.unwrap().query_drop(sql).await.unwrap(),
            Server::None | Server::Sillage(_) => {}
        }
    }

    /// Kills it, and starts it again.
    pub async fn crash(&mut self) {
        match self {
            Server::Postgres(server) => server.restart().await,
            Server::Mysql(server) => server.restart().await,
            Server::Sillage(cluster) => {
                cluster.kill_all();
                cluster.start_all().await;
            }
            Server::None => {}
        }
    }
}

/// Where a database is.
#[derive(Clone)]
pub enum Place {
    File(PathBuf),
    Served { scheme: &'static str, user: &'static str, port: u16, sql_port: u16, name: String },
}

impl Place {
    pub fn url(&self) -> String {
        match self {
            Place::File(path) => format!("sqlite://{}", path.display()),
            Place::Served { scheme: "sillage", port, name, .. } => {
                format!("sillage://127.0.0.1:{port}/{name}")
            }
            Place::Served { scheme, user, port, name, .. } => {
                format!("{scheme}://{user}@127.0.0.1:{port}/{name}")
            }
        }
    }

    pub async fn connect(&self) -> Db {
        match self {
            Place::File(path) => Db::Sqlite(path.clone()),
            Place::Served { scheme: "mysql", .. } => {
                let url = self.url() + "?prefer_socket=false";
                Db::Mysql(Box::new(mysql_async::Conn::from_url(url).await.unwrap().into()))
            }
            Place::Served { user, sql_port, name, .. } => Db::wire(*sql_port, user, name).await,
        }
    }

    /// Holds a lock that keeps a sync from writing `table`, until the result is dropped.
    pub async fn lock(&self, table: &str) -> Result<Box<dyn Send>> {
        let sql = match self {
            Place::File(path) => {
                let db = open(path);
                db.execute_batch("BEGIN IMMEDIATE")?;
                return Ok(Box::new(db));
            }
            Place::Served { scheme: "mysql", .. } => format!("LOCK TABLES {table} READ"),
            Place::Served { .. } => format!("BEGIN; LOCK {table} IN SHARE MODE"),
        };
        let db = self.connect().await;
        db.cells(&sql).await?;
        Ok(Box::new(db))
    }
}

pub enum Db {
    Wire(tokio_postgres::Client),
    Mysql(Box<Mutex<mysql_async::Conn>>),
    Sqlite(PathBuf),
}

/// A row as its server prints it.
pub type Cells = Vec<Option<Vec<u8>>>;

pub async fn wire_cells(client: &tokio_postgres::Client, sql: &str) -> Result<Vec<Cells>> {
    let row = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|at| row.get(at).map(Into::into)).collect())
        }
        _ => None,
    };
    Ok(client.simple_query(sql).await?.into_iter().filter_map(row).collect())
}

impl Db {
    pub async fn wire(port: u16, user: &str, database: &str) -> Db {
        let mut config = Config::new();
        config.host("127.0.0.1").port(port).user(user).dbname(database);
        let (client, connection) = config.connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        Db::Wire(client)
    }

    pub async fn try_run(&self, sql: &str) -> Result<()> {
        match self {
            Db::Wire(client) => client.batch_execute(sql).await?,
            Db::Mysql(connection) => {
                let mut connection = connection.lock().await;
                let mut results = connection.query_iter(sql).await?;
                while !results.is_empty() {
                    results.for_each(drop).await?;
                }
                results.drop_result().await?;
            }
            Db::Sqlite(path) => open(path).execute_batch(sql)?,
        }
        Ok(())
    }

    pub async fn run(&self, sql: &str) {
        self.try_run(sql).await.expect(sql);
    }

    pub async fn cells(&self, sql: &str) -> Result<Vec<Cells>> {
        match self {
            Db::Wire(client) => wire_cells(client, sql).await,
            Db::Mysql(connection) => {
                let rows: Vec<mysql_async::Row> = connection.lock().await.query(sql).await?;
                let cell = |value| match value {
                    mysql_async::Value::Bytes(bytes) => Some(bytes),
                    _ => None,
                };
                Ok(rows
                    .into_iter()
                    .map(|row| row.unwrap().into_iter().map(cell).collect())
                    .collect())
            }
            Db::Sqlite(path) => {
                let cell = |value: ValueRef<'_>| match value {
                    ValueRef::Null => None,
                    ValueRef::Integer(integer) => Some(integer.to_string().into()),
                    ValueRef::Real(real) => Some(real.to_string().into()),
                    ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(bytes.into()),
                };
                let db = open(path);
                let mut statement = db.prepare(sql)?;
                let width = statement.column_count();
                let rows = statement
                    .query_map([], |row| (0..width).map(|at| row.get_ref(at).map(cell)).collect());
                Ok(rows?.collect::<Result<_, _>>()?)
            }
        }
    }

    /// Each row as its values with commas between.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let text = |cell: Option<Vec<u8>>| {
            String::from_utf8_lossy(&cell.unwrap_or("NULL".into())).into_owned()
        };
        let line = |row: Cells| Vec::from_iter(row.into_iter().map(text)).join(",");
        self.cells(sql).await.expect(sql).into_iter().map(line).collect()
    }
}

pub fn open(path: &PathBuf) -> rusqlite::Connection {
    let db = rusqlite::Connection::open(path).unwrap();
    db.busy_timeout(std::time::Duration::from_secs(120)).unwrap();
    db
}
