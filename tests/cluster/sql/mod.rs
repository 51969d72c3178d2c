//! SQL, over PostgreSQL's protocol.

mod logic;

use tokio_postgres::{Client, Config, NoTls};

/// A connection to a server on this machine. It closes when the client is dropped.
pub async fn connect(port: u16, user: &str, database: &str) -> Client {
    let mut config = Config::new();
    config.host("127.0.0.1").port(port).user(user).dbname(database);
    let (client, connection) = config.connect(NoTls).await.expect("a SQL connection");
    tokio::spawn(connection);
    client
}
