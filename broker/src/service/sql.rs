//! `SqlService`: SQL over gRPC. `Execute` runs one text in a session of its own, and `Session`
//! keeps a session open for a stream of texts.

use std::sync::Arc;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use sillage_frontend::Event;
use sillage_proto::{Error, Reason, v1::*};
use sillage_session::Text;
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Api, generated::sql_service_server::SqlService};
use crate::sql::{Canceler, SqlSession};

#[tonic::async_trait]
impl SqlService for Api {
    type ExecuteStream = BoxStream<'static, Result<ExecuteResponse, Status>>;

    async fn execute(&self, call: Request<ExecuteRequest>) -> Answer<Self::ExecuteStream> {
        let (caller, ExecuteRequest { database, sql, parameters, request_id, context }) =
            self.caller(call)?;
        let mut session =
            SqlSession::open(self.jobs.clone(), caller.login, database, context, false).await?;
        session.start(Text { sql, parameters, id: request_id, ..Text::default() }, None);
        let results = stream::try_unfold(session, async |mut session| match session.next().await {
            Event::Result(kind) => Ok(Some((
                ExecuteResponse { result: Some(SqlResult { kind: Some(kind) }) },
                session,
            ))),
            Event::Ready(Ready { failure: Some(failure), .. }) => Err(Error::from(failure).into()),
            Event::Ready(ready) if ready.transaction() != TransactionState::Unspecified => {
                let message =
                    "the text left a transaction open, so that was rolled back; end it with COMMIT";
                let error = Error::new(Reason::TransactionAborted, message);
                Err(error.with("sqlstate", "25000").into())
            }
            Event::Ready(_) | Event::CopyIn(_) | Event::CopyOut(_) => Ok(None),
        });
        Ok(Response::new(results.boxed()))
    }

    type SessionStream = BoxStream<'static, Result<SessionResponse, Status>>;

    async fn session(
        &self,
        call: Request<Streaming<SessionRequest>>,
    ) -> Answer<Self::SessionStream> {
        let (caller, mut requests) = self.caller(call)?;
        let (node, jobs) = (self.node.clone(), self.jobs.clone());
        let (answers, mut answered) = mpsc::channel(1);
        // A client may wait for the headers before it sends its first request.
        let serve = async move {
            let Some(first) = requests.message().await? else { return Ok(()) };
            let database = first.database.clone();
            let opening =
                SqlSession::open(jobs.clone(), caller.login, database, String::new(), false);
            let session = match opening.await {
                Err(error) if error.reason == Reason::UnknownDatabase => {
                    let ready = Ready { failure: Some(error.into()), ..Ready::default() };
                    let kind = Some(session_response::Kind::Ready(ready));
                    return answers.send(SessionResponse { kind }).await.or(Ok(()));
                }
                opened => opened?,
            };
            let (texts, waiting) = mpsc::channel(1);
            let requests = stream::iter([Ok(first)]).chain(requests).boxed();
            let reading = read_requests(requests, texts, session.canceler.clone());
            let running = run_texts(session, waiting, answers);
            tokio::select! {
                ended = async { tokio::try_join!(reading, running) } => ended.map(drop),
                () = node.raft.retired() => Err(Error::new(Reason::Unavailable, "the node is stopping; connect to another").into()),
            }
        };
        let failure =
            stream::once(serve).filter_map(async |ended: Result<(), Status>| ended.err().map(Err));
        let responses = stream::poll_fn(move |context| answered.poll_recv(context)).map(Ok);
        Ok(Response::new(stream::select(responses, failure).boxed()))
    }
}

/// Queues the client's texts in order, and acts on a cancel while a text is running.
async fn read_requests(
    mut requests: BoxStream<'static, Result<SessionRequest, Status>>,
    texts: mpsc::Sender<Text>,
    canceler: Arc<Canceler>,
) -> Result<(), Status> {
    while let Some(request) = requests.next().await {
        match request? {
            SessionRequest { cancel: true, .. } => {
                // Wait until the text to cancel has left the queue.
                drop(texts.reserve().await);
                canceler.cancel();
            }
            SessionRequest { sql, parameters, .. } => {
                drop(texts.send(Text { sql, parameters, ..Text::default() }).await)
            }
        }
    }
    Ok(())
}

/// Runs each queued text, and streams its results and its `Ready` to the client.
async fn run_texts(
    mut session: SqlSession,
    mut texts: mpsc::Receiver<Text>,
    answers: mpsc::Sender<SessionResponse>,
) -> Result<(), Status> {
    use session_response::Kind;
    while let Some(text) = texts.recv().await {
        session.start(text, None);
        let mut is_over = false;
        while !is_over {
            let kind = match session.next().await {
                Event::Result(kind) => Kind::Result(SqlResult { kind: Some(kind) }),
                Event::Ready(ready) => Kind::Ready(ready),
                Event::CopyIn(_) | Event::CopyOut(_) => continue,
            };
            is_over = matches!(kind, Kind::Ready(_));
            let _ = answers.send(SessionResponse { kind: Some(kind) }).await;
        }
    }
    Ok(())
}
