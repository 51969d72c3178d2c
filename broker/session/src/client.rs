//! The client's side of a session: the texts that it sends, and where their results go.

use sillage_frontend::Event;
use sillage_proto::{
    Result,
    v1::{Column, Parameter, RequestId, Row, sql_result},
};

/// SQL to run, with its parameters.
#[derive(Clone, Default)]
pub struct Text {
    /// One or more statements.
    pub sql: String,
    /// The values of the placeholders in `sql`.
    pub parameters: Vec<Parameter>,
    /// An idempotency key. If set, the whole text is one transaction, which commits at most once.
    pub id: Option<RequestId>,
    /// How the text arrived.
    pub framing: Framing,
}

/// How a text arrived, which decides how it is parsed and which statements commit together.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Framing {
    /// As a script, in which each statement outside a transaction commits by itself.
    #[default]
    Script,
    /// Over PostgreSQL's protocol, in a batch that continues after this text.
    Batched,
    /// Over PostgreSQL's protocol, ending its batch, as a query string or a Sync does.
    Last,
}

/// The client that sent the running text.
pub trait Client {
    /// Sends a result, blocking while the client applies backpressure. A cancel may fail the call.
    fn send(&self, result: sql_result::Kind) -> Result<()>;

    /// Sends a result of work that may have committed, so a cancel must not fail the call.
    fn confirm(&self, result: sql_result::Kind) -> Result<()>;

    /// Fails if these rows could not be sent. Buffered rows may be sent only after the commit, when
    /// it is too late to fail, so they are checked as they are buffered.
    fn check_rows(&self, columns: &[Column], rows: &[Row]) -> Result<()>;

    /// Fails once the text has been canceled.
    fn check_canceled(&self) -> Result<()>;

    /// Tells the client that a COPY begins, with [`Event::CopyIn`] or [`Event::CopyOut`].
    fn start_copy(&self, copy: Event) -> Result<()>;

    /// Waits for the next rows of the COPY. Returns `None` after the last.
    fn copy_rows(&self) -> Result<Option<Vec<Row>>>;
}
