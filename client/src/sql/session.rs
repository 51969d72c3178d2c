//! A SQL session: one bidirectional stream to one node, which answers each text with its results
//! and then a `Ready`.
//!
//! A session is opened by sending an empty text, which is safe to retry. From then on the session's
//! variables and transaction live on that node, so it cannot fail over.

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{Sql, SqlPart, StatementResult, results, sql_error};
use crate::{
    Client, Error, Reason, Result,
    transport::{Timeout, encode},
    v1::{Ready, SessionRequest, SessionResponse, TransactionState, session_response::Kind},
};

/// A SQL session, from [`Client::session`]. It keeps its database, variables and transaction from
/// one text to the next. It stays on one node, and ends if that node fails. Dropping a session
/// rolls back its open transaction.
///
/// ```no_run
/// use sillage_client::{Client, Sql};
///
/// # async fn example(client: Client) -> sillage_client::Result<()> {
/// let mut session = client.session().await?;
/// session.sql("BEGIN TRANSACTION").await?;
/// session.sql(Sql::new("UPDATE stock SET count = count - 1 WHERE id = $1").bind(7)).await?;
/// session.sql("COMMIT").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Session {
    client: Client,
    /// The index of the node that the session is on.
    index: usize,
    requests: mpsc::Sender<Bytes>,
    answers: tonic::Streaming<SessionResponse>,
    /// The last `Ready` that the node sent, with its failure taken out.
    ready: Ready,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Idle,
    /// A text was sent, and its `Ready` has not been read.
    Running,
    /// The stream has ended, and nothing more is sent.
    Broken,
}

impl Session {
    pub(crate) async fn open(client: &Client) -> Result<Session> {
        let hello = SessionRequest { database: client.database().into(), ..Default::default() };
        let hello = &encode(&[&hello])?;
        let attempt = |index| async move {
            let (requests, later) = mpsc::channel(1);
            let all = stream::iter([hello.clone()]).chain(ReceiverStream::new(later));
            let (node, path) = (client.nodes.node(index), "/sillage.v1.SqlService/Session");
            let mut answers = node.bidi_streaming::<SessionResponse>(path, all).await?;
            let mut ready = loop {
                if let Some(Kind::Ready(ready)) = next_answer(&mut answers).await? {
                    break ready;
                }
            };
            if let Some(failure) = ready.failure.take() {
                return Err(Error::from(failure).into());
            }
            let (client, state) = (client.clone(), State::Idle);
            Ok(Session { client, index, requests, answers, ready, state })
        };
        client.nodes.retry(Timeout::QUICK, attempt).await
    }

    /// Runs SQL text, and returns the result of each statement. Execution stops at the first
    /// statement that fails, but the session stays usable. Nothing is retried, and there is no
    /// timeout.
    pub async fn sql(&mut self, sql: impl Into<Sql>) -> Result<Vec<StatementResult>> {
        let parts = stream::try_unfold(self.run(sql).await?, |mut running| async move {
            Ok(running.try_next().await?.map(|part| (part, running)))
        });
        results::collect(parts).await
    }

    /// Like [`Session::sql`], but streams the results. If an earlier text was not read to its end,
    /// this first waits for that text to finish, and discards its results and its error.
    pub async fn run(&mut self, sql: impl Into<Sql>) -> Result<Running<'_>> {
        let Sql { request } = sql.into();
        if request.request_id.is_some() || !request.context.is_empty() {
            let message = "a session takes no request id or context; run this text by Client::sql";
            return Err(Error::invalid(message));
        }
        let (sql, parameters) = (request.sql, request.parameters);
        let request = encode(&[&SessionRequest { sql, parameters, ..Default::default() }])?;
        while self.state == State::Running {
            let _ = self.next_part().await;
        }
        if self.is_broken() || self.requests.send(request).await.is_err() {
            self.state = State::Broken;
            let message = "the session has ended, so the SQL was not sent; open another";
            return Err(Error::new(Reason::Unavailable, message));
        }
        self.state = State::Running;
        Ok(Running { session: self })
    }

    /// Returns a handle with which any task can cancel the text that is running.
    pub fn canceller(&self) -> Canceller {
        Canceller { requests: self.requests.downgrade() }
    }

    /// The session's database, as of the end of the last text.
    pub fn database(&self) -> &str {
        &self.ready.database
    }

    /// The state of the session's transaction, as of the end of the last text.
    pub fn transaction(&self) -> TransactionState {
        self.ready.transaction()
    }

    /// Whether the session is known to have ended, losing its variables and its transaction. This
    /// does not wait for the node.
    pub fn is_broken(&mut self) -> bool {
        // A node sends nothing to an idle session but its end.
        if self.state == State::Idle && self.answers.message().now_or_never().is_some() {
            self.state = State::Broken;
        }
        self.state == State::Broken
    }

    async fn next_part(&mut self) -> Result<Option<SqlPart>> {
        while self.state == State::Running {
            match next_answer(&mut self.answers).await {
                Ok(Some(Kind::Result(result))) if result.kind.is_some() => return Ok(result.kind),
                Ok(Some(Kind::Ready(ready))) => {
                    (self.ready, self.state) = (ready, State::Idle);
                    if let Some(failure) = self.ready.failure.take() {
                        return Err(failure.into());
                    }
                }
                // A kind that is newer than this client.
                Ok(_) => {}
                Err(status) => {
                    self.state = State::Broken;
                    return Err(sql_error(&self.client, self.index, status));
                }
            }
        }
        Ok(None)
    }
}

async fn next_answer(
    answers: &mut tonic::Streaming<SessionResponse>,
) -> Result<Option<Kind>, Status> {
    let answer = answers.message().await?;
    Ok(answer.ok_or_else(|| Status::unavailable("the node ended the session"))?.kind)
}

/// The results of the text that a session is running, from [`Session::run`].
#[derive(Debug)]
#[must_use = "only its results tell whether the text failed"]
pub struct Running<'a> {
    session: &'a mut Session,
}

impl Running<'_> {
    /// Returns the next part, or `None` at the end of the text. An error also ends the text. This
    /// is cancel safe: nothing is lost if it is dropped, as in `select!`.
    pub async fn try_next(&mut self) -> Result<Option<SqlPart>> {
        self.session.next_part().await
    }

    /// Asks the node to stop this text. See [`Canceller::cancel`].
    pub async fn cancel(&mut self) {
        self.session.canceller().cancel().await;
    }
}

/// Cancels the text that a session is running, from [`Session::canceller`]. A canceller does not
/// keep its session open.
#[derive(Clone, Debug)]
pub struct Canceller {
    requests: mpsc::WeakSender<Bytes>,
}

impl Canceller {
    /// Asks the node to stop the running text, if there is one. Unless the text finishes first, it
    /// fails with [`Reason::Canceled`].
    pub async fn cancel(&self) {
        let request = encode(&[&SessionRequest { cancel: true, ..Default::default() }]);
        if let (Some(requests), Ok(request)) = (self.requests.upgrade(), request) {
            // A session that has ended runs nothing.
            let _ = requests.send(request).await;
        }
    }
}
