//! SQL text, run in a session of its own.
//!
//! Any text may write, so only a request id makes it safe to send twice. Without one, a harmless
//! read first finds a node that works, and the text goes to that node once.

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
    transport::{Patience, encode},
    v1::{ExecuteRequest, ExecuteResponse, Parameter, RequestId, Value},
};

type Parts = BoxStream<'static, Result<SqlPart, Status>>;

/// One statement or many, with the values of their placeholders. A value is never read as SQL.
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
    /// The client adds the database.
    request: ExecuteRequest,
}

impl Sql {
    /// Text with no values bound.
    pub fn new(text: impl Into<String>) -> Sql {
        Sql { request: ExecuteRequest { sql: text.into(), ..Default::default() } }
    }

    /// Gives the value of the next of `$1`, `$2` and so on.
    pub fn bind(self, value: impl Into<Value>) -> Sql {
        self.bind_named("", value)
    }

    /// Gives the value of `@name`. The name is given with or without its `@`.
    pub fn bind_named(mut self, name: &str, value: impl Into<Value>) -> Sql {
        let (name, value) = (name.strip_prefix('@').unwrap_or(name).into(), Some(value.into()));
        self.request.parameters.push(Parameter { name, value, ..Default::default() });
        self
    }

    /// Sets up to 1,024 bytes of text that each change carries. Not for a [`Session`].
    pub fn context(mut self, context: impl Into<String>) -> Sql {
        self.request.context = context.into();
        self
    }

    /// Runs all of the text as one transaction that takes effect once, so that it can be retried.
    /// If it has committed before, the only result is that of its commit. Not for a [`Session`].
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

impl Client {
    /// Runs SQL, and collects what its statements give. The first that fails ends the text, and
    /// those before it keep their effect. There is no time limit.
    ///
    /// Text with no [request id](Sql::request_id) is sent once. If it fails with an error that
    /// [is retryable](Error::is_retryable), any part of it may have run.
    ///
    /// ```no_run
    /// # async fn example(client: sillage_client::Client) -> sillage_client::Result<()> {
    /// for row in &client.sql("SELECT id, total FROM orders").await?[0].rows {
    ///     println!("{} {}", row.values[0], row.values[1]);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn sql(&self, sql: impl Into<Sql>) -> Result<Vec<StatementResult>> {
        self.execute(sql.into(), |parts, _| results::collect(parts)).await
    }

    /// As [`Client::sql`], but gives the results as they come, and returns at the first. Text with
    /// a request id is retried up to then. Dropping the stream ends the call.
    pub async fn sql_stream(&self, sql: impl Into<Sql>) -> Result<Streaming<SqlPart>> {
        let start = |mut parts: Parts, place| async move {
            let (first, client) = (parts.try_next().await?, self.clone());
            let rest = parts.map_err(move |status| client.sql_failure(place, status));
            Ok(Streaming::new(stream::iter(first.map(Ok)).chain(rest)))
        };
        self.execute(sql.into(), start).await
    }

    /// Sends text, and has `read` take its parts from the node at a place. A retry covers both.
    async fn execute<T, F: Future<Output = Result<T, Status>>>(
        &self,
        Sql { mut request }: Sql,
        read: impl Fn(Parts, usize) -> F,
    ) -> Result<T> {
        request.database = self.database().into();
        let (bytes, has_id) = (&encode(&[&request])?, request.request_id.is_some());
        drop(request);
        let read = &read;
        let attempt = |place| async move {
            let (node, path) = (self.nodes.node(place), "/sillage.v1.SqlService/Execute");
            let answers = node.open::<ExecuteResponse>(path, bytes.clone()).await?;
            let part = |answer: ExecuteResponse| ready(Ok(answer.result.and_then(|one| one.kind)));
            read(answers.try_filter_map(part).fuse().boxed(), place).await
        };
        if has_id {
            return self.nodes.retry(Patience::UNLIMITED, attempt).await;
        }
        let place = self.working_node().await?;
        attempt(place).await.map_err(|status| self.sql_failure(place, status))
    }

    /// The error of text that was sent to the node at `place`.
    fn sql_failure(&self, place: usize, status: Status) -> Error {
        // Only a node puts details in a status.
        let answered = !status.details().is_empty();
        let mut error = Error::from(status);
        if error.reason == Reason::Unavailable {
            self.nodes.leave(place);
            if !answered {
                error.message = format!(
                    "the connection to {} broke ({error}); any part of the SQL may have run, so \
                     check before you run it again",
                    self.nodes.addresses()[place]
                );
            }
        }
        error
    }
}

#[cfg(test)]
mod tests;
