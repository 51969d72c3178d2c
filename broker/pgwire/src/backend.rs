//! What the protocol needs from a node. This crate parses no SQL: text goes in, and typed results
//! come out.

use std::sync::Arc;

use async_trait::async_trait;
use sillage_frontend::{Configured, Description, Event, Verifier, Visitor};
use sillage_memory::Memory;
use sillage_proto::{
    Result,
    v1::{Parameter, Row, TypeKind},
};

use tokio_rustls::rustls::ServerConfig;

/// Logs users in, and opens their sessions.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The budget that messages, prepared statements and unread rows draw on.
    fn memory(&self) -> Memory {
        Memory::default()
    }

    /// The TLS configuration for a client that asks for TLS, or `None` if TLS is off.
    fn tls(&self) -> Option<Arc<ServerConfig>>;

    /// Fails if this visitor may not try to log in as `user`.
    fn admit(&self, visitor: Visitor, user: &str) -> Result<()>;

    /// Records whether a password was right. If this fails, the client gets that error and does not
    /// learn the answer.
    fn record_attempt(&self, visitor: Visitor, user: &str, is_right: bool) -> Result<()>;

    /// The verifier that a user must satisfy, or `None` if the user needs no password. A user who
    /// cannot log in gets a decoy that no password matches, so the exchange does not reveal who
    /// exists.
    async fn verifier(&self, user: &str) -> Result<Option<Verifier>>;

    /// Opens a session. `proven` is the verifier that the user has satisfied, if a password was
    /// needed.
    async fn open(
        &self,
        user: &str,
        proven: Option<&Verifier>,
        database: &str,
    ) -> Result<Box<dyn Session>>;
}

/// A SQL session, which runs one text at a time. Dropping it cancels the running text and rolls
/// back.
#[async_trait]
pub trait Session: Send + Sync {
    /// Applies the settings that the client connected with, in order. An error ends the connection.
    fn configure(&mut self, settings: &[(String, String)]) -> Result<Configured>;

    /// Finds a text's parameter types and result columns without running it. `types` holds the
    /// client's declared types for `$1` and on, with `Unspecified` for those left to the server. An
    /// error fails an open transaction.
    async fn describe(&mut self, sql: String, types: Vec<TypeKind>) -> Result<Description>;

    /// Starts to run a text. [`Session::next`] must then be called until it returns
    /// [`Event::Ready`]. The texts up to one that `ends_batch` form an implicit transaction, which
    /// is not reported as open.
    async fn start(&mut self, sql: String, parameters: Vec<Parameter>, ends_batch: bool);

    /// The running text's next event. The text runs only a little ahead of these calls, which gives
    /// backpressure.
    async fn next(&mut self) -> Event;

    /// Feeds a COPY, after [`Event::CopyIn`]: some rows, `None` to end it, or an error to fail it.
    /// A value of any type may be given as text. If the statement has already failed, this does
    /// nothing, and `next` reports the failure.
    async fn copy(&mut self, rows: Result<Option<Vec<Row>>>);

    /// Fails the open or implicit transaction, after an error that the session did not see.
    async fn fail_transaction(&mut self);

    /// Returns a function that cancels whichever text is running when it is called.
    fn canceler(&self) -> Arc<dyn Fn() + Send + Sync>;
}
