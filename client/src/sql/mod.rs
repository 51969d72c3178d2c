//! SQL text, and the call that runs a text in a session of its own.
//!
//! Any text may write, so it is safe to send twice only if it has a request id. Without a request
//! id, a harmless read first finds a working node, and the text is sent to that node exactly once.

mod results;
mod session;

use std::future::ready;

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tonic::Status;

pub use self::{
    results::{SqlPart, StatementResult},
    session::{Canceller, Running, Session},
};
use crate::{
    Client, Error, Reason, Result, Streaming,
    transport::{Timeout, encode},
    v1::{ExecuteRequest, ExecuteResponse, Parameter, RequestId, Value},
};

type Parts = BoxStream<'static, Result<SqlPart, Status>>;

/// SQL text of one or more statements, with the values of its placeholders. A bound value is never
/// parsed as SQL.
///
/// ```
/// use sillage_client::Sql;
///
/// let by_place = Sql::new("SELECT * FROM orders WHERE id = $1").bind(7);
/// let by_name = Sql::new("DELETE FROM orders WHERE due < @day").bind_named("day", "2026-01-05");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Sql {
    /// The request without its database, which the client adds.
    request: ExecuteRequest,
}

impl Sql {
    /// SQL text with no values bound yet.
    pub fn new(text: impl Into<String>) -> Sql {
        Sql { request: ExecuteRequest { sql: text.into(), ..Default::default() } }
    }

    /// Binds the next positional placeholder: `$1` at the first call, `$2` at the second, and so
    /// on.
    pub fn bind(self, value: impl Into<Value>) -> Sql {
        self.bind_named("", value)
    }

    /// Binds the placeholder `@name`. The name may be given with or without its `@`.
    pub fn bind_named(mut self, name: &str, value: impl Into<Value>) -> Sql {
        let (name, value) = (name.strip_prefix('@').unwrap_or(name).into(), Some(value.into()));
        self.request.parameters.push(Parameter { name, value, ..Default::default() });
        self
    }

    /// Attaches up to 1,024 bytes of text to every change that the SQL makes. A [`Session`] refuses
    /// SQL that has a context.
    pub fn context(mut self, context: impl Into<String>) -> Sql {
        self.request.context = context.into();
        self
    }

    /// Runs the whole text as one transaction that takes effect at most once, which makes it safe
    /// to retry. If the transaction has committed before, the only result is that of its commit. A
    /// [`Session`] refuses SQL that has a request id.
    pub fn request_id(mut self, id: RequestId) -> Sql {
        self.request.request_id = Some(id);
        self
    }
}

impl From<&str> for Sql {
    fn from(text: &str) -> Sql {
        Sql::new(text)
    }
}

impl From<&String> for Sql {
    fn from(text: &String) -> Sql {
        Sql::new(text)
    }
}

impl From<String> for Sql {
    fn from(text: String) -> Sql {
        Sql::new(text)
    }
}

/// Runs `sql` to its end. With a request id, a retry covers the whole response.
pub(crate) async fn collect(client: &Client, sql: Sql) -> Result<Vec<StatementResult>> {
    execute(client, sql, |parts, _| results::collect(parts)).await
}

/// Runs `sql`, and returns at its first part. With a request id, a retry covers only that part.
pub(crate) async fn open_stream(client: &Client, sql: Sql) -> Result<Streaming<SqlPart>> {
    let start = |mut parts: Parts, index| async move {
        let (first, client) = (parts.try_next().await?, client.clone());
        let rest = parts.map_err(move |status| sql_error(&client, index, status));
        Ok(Streaming::new(stream::iter(first.map(Ok)).chain(rest)))
    };
    execute(client, sql, start).await
}

/// Sends the text, and passes the stream of parts and the node's index to `read`. With a request
/// id, a failure in either step retries both.
async fn execute<T, F: Future<Output = Result<T, Status>>>(
    client: &Client,
    Sql { mut request }: Sql,
    read: impl Fn(Parts, usize) -> F,
) -> Result<T> {
    request.database = client.database().into();
    let (bytes, has_id) = (&encode(&[&request])?, request.request_id.is_some());
    drop(request);
    let read = &read;
    let attempt = |index| async move {
        let (node, path) = (client.nodes.node(index), "/sillage.v1.SqlService/Execute");
        let answers = node.server_streaming::<ExecuteResponse>(path, bytes.clone()).await?;
        let part = |answer: ExecuteResponse| ready(Ok(answer.result.and_then(|one| one.kind)));
        read(answers.try_filter_map(part).fuse().boxed(), index).await
    };
    if has_id {
        return client.nodes.retry(Timeout::UNLIMITED, attempt).await;
    }
    let index = client.working_node().await?;
    attempt(index).await.map_err(|status| sql_error(client, index, status))
}

/// Converts the failure of text that was sent to the node at `index`. If that node is unavailable,
/// later calls go to the next.
fn sql_error(client: &Client, index: usize, status: Status) -> Error {
    // Only a node puts details in a status.
    let answered = !status.details().is_empty();
    let mut error = Error::from(status);
    if error.reason == Reason::Unavailable {
        client.nodes.fail_over(index);
        if !answered {
            error.message = format!(
                "the connection to {} broke ({error}); any part of the SQL may have run, so \
                 check before you run it again",
                client.nodes.addresses()[index]
            );
        }
    }
    error
}

#[cfg(test)]
mod tests;
