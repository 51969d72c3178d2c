//! A server over the fake backend, on a port of its own.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    sync::{oneshot, watch},
    task::JoinHandle,
    time::timeout,
};
use tokio_postgres::{Client, Error, NoTls};

use crate::fake::{Fake, Seen};

pub const DEADLINE: Duration = Duration::from_secs(60);

pub struct Server {
    pub address: SocketAddr,
    pub seen: watch::Receiver<Seen>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Server {
    pub async fn start() -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, fake) = (listener.local_addr().unwrap(), Fake::default());
        let (seen, (stop, stopped)) = (fake.0.subscribe(), oneshot::channel());
        let stopped = async { stopped.await.unwrap_or_default() };
        let task = tokio::spawn(sillage_pgwire::serve(listener, Arc::new(fake), stopped));
        Server { address, seen, stop, task }
    }

    pub async fn connect(&self, settings: &str) -> Result<Client, Error> {
        let settings = format!("host=127.0.0.1 port={} {settings}", self.address.port());
        let (client, connection) = tokio_postgres::connect(&settings, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    pub async fn client(&self) -> Client {
        self.connect("user=admin dbname=main").await.unwrap()
    }

    pub async fn until(&self, holds: impl FnMut(&Seen) -> bool) {
        timeout(DEADLINE, self.seen.clone().wait_for(holds)).await.unwrap().unwrap();
    }

    pub async fn stop(self) {
        drop(self.stop);
        timeout(DEADLINE, self.task).await.unwrap().unwrap();
    }
}

/// The SQLSTATE of a call that must have failed.
pub fn code<T>(result: Result<T, Error>) -> String {
    result.err().expect("it succeeded").code().expect("it has no code").code().to_owned()
}
