//! A SQL session: one two-way stream to one node, on which each text is answered by its results and
//! a `Ready`. It is opened with an empty text, which is safe to retry. From then on its variables
//! and its transaction live on that node, so it cannot fail over.

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{Sql, SqlPart, StatementResult, results};
use crate::{
    Client, Error, Reason, Result,
    transport::{Patience, encode},
    v1::{Ready, SessionRequest, SessionResponse, TransactionState, session_response::Kind},
};

/// A session, from [`Client::session`]. It keeps its database, variables and transaction from one
/// text to the next. Dropping it rolls an open transaction back.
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
    place: usize,
    requests: mpsc::Sender<Bytes>,
    answers: tonic::Streaming<SessionResponse>,
    /// The last one, without its failure.
    ready: Ready,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Idle,
    /// A text was sent, and its `Ready` has not been read.
    Running,
    Broken,
}

impl Client {
    /// Opens a SQL session in the client's database.
    pub async fn session(&self) -> Result<Session> {
        let hello = SessionRequest { database: self.database().into(), ..Default::default() };
        let hello = &encode(&[&hello])?;
        let attempt = |place| async move {
            let (requests, later) = mpsc::channel(1);
            let all = stream::iter([hello.clone()]).chain(ReceiverStream::new(later));
            let (node, path) = (self.nodes.node(place), "/sillage.v1.SqlService/Session");
            let mut answers = node.converse::<SessionResponse>(path, all).await?;
            let mut ready = loop {
                if let Some(Kind::Ready(ready)) = next_answer(&mut answers).await? {
                    break ready;
                }
            };
            if let Some(failure) = ready.failure.take() {
                return Err(Error::from(failure).into());
            }
            let (client, state) = (self.clone(), State::Idle);
            Ok(Session { client, place, requests, answers, ready, state })
        };
        self.nodes.retry(Patience::QUICK, attempt).await
    }
}

impl Session {
    /// Runs text, and collects what its statements give. The first that fails ends the text, but
    /// not the session. Nothing is retried, and there is no time limit.
    pub async fn sql(&mut self, sql: impl Into<Sql>) -> Result<Vec<StatementResult>> {
        let parts = stream::try_unfold(self.run(sql).await?, |mut running| async move {
            Ok(running.try_next().await?.map(|part| (part, running)))
        });
        results::collect(parts).await
    }

    /// As [`Session::sql`], but gives the results as they come. If an earlier text was not read to
    /// its end, this first waits for that end, and drops its results and its error.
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

    /// A handle by which any task can cancel the text that is running.
    pub fn canceller(&self) -> Canceller {
        Canceller { requests: self.requests.downgrade() }
    }

    /// The database, as of the end of the last text.
    pub fn database(&self) -> &str {
        &self.ready.database
    }

    /// The state of the transaction, as of the end of the last text.
    pub fn transaction(&self) -> TransactionState {
        self.ready.transaction()
    }

    /// Whether the session is known to have ended, with its variables and its transaction. It does
    /// not wait for the node.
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
                    return Err(self.client.sql_failure(self.place, status));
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

/// The results of the text that a session runs, from [`Session::run`].
#[derive(Debug)]
#[must_use = "only its results tell whether the text failed"]
pub struct Running<'a> {
    session: &'a mut Session,
}

impl Running<'_> {
    /// The next part, or `None` at the end. An error ends the text too. Waiting can be cancelled,
    /// as in `select!`, and nothing is lost.
    pub async fn try_next(&mut self) -> Result<Option<SqlPart>> {
        self.session.next_part().await
    }

    /// As [`Canceller::cancel`].
    pub async fn cancel(&mut self) {
        self.session.canceller().cancel().await;
    }
}

/// Cancels what a session runs, from [`Session::canceller`]. It does not keep the session open.
#[derive(Clone, Debug)]
pub struct Canceller {
    requests: mpsc::WeakSender<Bytes>,
}

impl Canceller {
    /// Asks the node to stop the text that is running, if one is. Unless that ends first, it fails
    /// with [`Reason::Canceled`].
    pub async fn cancel(&self) {
        let request = encode(&[&SessionRequest { cancel: true, ..Default::default() }]);
        if let (Some(requests), Ok(request)) = (self.requests.upgrade(), request) {
            // A session that has ended runs nothing.
            let _ = requests.send(request).await;
        }
    }
}
