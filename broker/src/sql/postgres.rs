//! Serves a node over PostgreSQL's protocol, by implementing the traits of `sillage_pgwire`. No
//! other module of the node names that crate.

use std::{sync::Arc, time::Instant};

use sillage_frontend::{Configured, Description, Event, Verifier, Visitor};
use sillage_pgwire::{Backend, Session};
use sillage_proto::{
    Result,
    v1::{Parameter, Row, TypeKind},
};
use sillage_session::{Framing, Text};

use super::session::{RowCheck, SqlSession};
use crate::{jobs::Jobs, node::Node};

/// Serves until the node retires.
pub async fn serve(jobs: Arc<Jobs>, listener: tokio::net::TcpListener) {
    let node = jobs.node.clone();
    let is_local = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    sillage_pgwire::serve(
        listener,
        Arc::new(Postgres { node: node.clone(), jobs, is_local }),
        node.raft.retired(),
    )
    .await;
}

struct Postgres {
    node: Arc<Node>,
    jobs: Arc<Jobs>,
    /// Whether the SQL port listens only on loopback.
    is_local: bool,
}

#[tonic::async_trait]
impl Backend for Postgres {
    fn memory(&self) -> sillage_memory::Memory {
        self.node.memory.clone()
    }

    fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.node.tls.current().sql.clone()
    }

    fn admit(&self, visitor: Visitor, user: &str) -> Result<()> {
        self.node.tls.admit(visitor, "set sslmode=verify-full and sslrootcert")?;
        self.node.logins.throttle.admit(visitor.address, user, Instant::now())
    }

    fn record_attempt(&self, visitor: Visitor, user: &str, is_right: bool) -> Result<()> {
        self.node.logins.throttle.record(visitor.address, user, is_right, Instant::now())
    }

    async fn verifier(&self, user: &str) -> Result<Option<Verifier>> {
        let principals = self.node.reads.latest_view().await?.catalog.principals.clone();
        let found = principals.find(user);
        if found.is_some_and(|user| principals.needs_no_secret(user)) {
            return self.node.logins.admit_without_secret(self.is_local).map(|()| None);
        }
        self.node.logins.verifier(user).await.map(Some)
    }

    async fn open(
        &self,
        user: &str,
        proven: Option<&Verifier>,
        database: &str,
    ) -> Result<Box<dyn Session>> {
        let login = self.node.logins.proven(user, proven)?.login;
        Ok(Box::new(
            SqlSession::open(self.jobs.clone(), login, database.into(), String::new(), true)
                .await?,
        ))
    }
}

#[tonic::async_trait]
impl Session for SqlSession {
    fn configure(&mut self, settings: &[(String, String)]) -> Result<Configured> {
        SqlSession::configure(self, settings)
    }

    async fn describe(&mut self, sql: String, types: Vec<TypeKind>) -> Result<Description> {
        SqlSession::describe(self, sql, types).await
    }

    async fn start(&mut self, sql: String, parameters: Vec<Parameter>, ends_batch: bool) {
        let framing = if ends_batch { Framing::Last } else { Framing::Batched };
        // This text commits before its rows are sent, so they must be known to be encodable.
        let row_check = ends_batch.then_some(sillage_pgwire::check_rows as RowCheck);
        SqlSession::start(self, Text { sql, parameters, id: None, framing }, row_check);
    }

    async fn next(&mut self) -> Event {
        SqlSession::next(self).await
    }

    async fn copy(&mut self, rows: Result<Option<Vec<Row>>>) {
        SqlSession::copy(self, rows).await;
    }

    async fn fail_transaction(&mut self) {
        SqlSession::fail_transaction(self);
    }

    fn canceler(&self) -> Arc<dyn Fn() + Send + Sync> {
        let canceler = self.canceler.clone();
        Arc::new(move || canceler.cancel())
    }
}
