//! A mock node that obeys words instead of SQL, so that a test can pick the moment of a failure.
//!
//! The words of a text run in order: `echo` returns the parameters as a row, `begin` opens a
//! transaction, `fail` is refused, `wait` prints a notice and then waits for a cancel, `die` breaks
//! the stream, and `flake` breaks it only if this node is flaky. `new` yields a part of an unknown
//! kind.

use std::{convert::Infallible, future::ready};

use futures_util::{StreamExt, stream};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
};
use tokio_stream::wrappers::{ReceiverStream, TcpListenerStream};
use tonic::{Request, Response, Status, Streaming, body::Body, server::Grpc, transport::Server};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::{
    Error, Reason, SqlPart,
    v1::{session_response::Kind, *},
};

pub struct Node {
    pub address: String,
    calls: watch::Receiver<Vec<String>>,
}

impl Node {
    pub async fn start(flaky: bool) -> Node {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (log, calls) = watch::channel(Vec::new());
        let service = service_fn(move |request: http::Request<Body>| {
            let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
            let login = request.headers().get("authorization").map(|login| login.to_str().unwrap());
            let call = login.map_or(method.clone(), |login| format!("{method} {login}"));
            log.send_modify(|calls| calls.push(call));
            async move { Ok::<_, Infallible>(answer(&method, request, flaky).await) }
        });
        let connections = TcpListenerStream::new(listener);
        tokio::spawn(Server::builder().serve_with_incoming(service, connections));
        Node { address, calls }
    }

    /// The method of each call so far, with its login.
    pub fn calls(&self) -> Vec<String> {
        self.calls.borrow().clone()
    }
}

async fn answer(method: &str, call: http::Request<Body>, flaky: bool) -> http::Response<Body> {
    match method {
        "Execute" => {
            let execute = service_fn(|request: Request<ExecuteRequest>| {
                let ExecuteRequest { sql, parameters, .. } = request.into_inner();
                let results = sql.split_whitespace().flat_map(|one| obey(one, &parameters, flaky));
                let results = Vec::from_iter(results);
                let answers = stream::iter(results).then(|result| async {
                    // Or the parts before a failure could be dropped with it.
                    tokio::task::yield_now().await;
                    Ok::<_, Status>(ExecuteResponse { result: Some(result?) })
                });
                ready(Ok::<_, Status>(Response::new(answers)))
            });
            Grpc::new(ProstCodec::default()).server_streaming(execute, call).await
        }
        "Session" => {
            let session = service_fn(|requests: Request<Streaming<SessionRequest>>| {
                let (answers, receiver) = mpsc::channel(1);
                tokio::spawn(converse(requests.into_inner(), answers));
                ready(Ok::<_, Status>(Response::new(ReceiverStream::new(receiver))))
            });
            Grpc::new(ProstCodec::default()).streaming(session, call).await
        }
        _ => {
            let empty = service_fn(|_: Request<()>| ready(Ok::<_, Status>(Response::new(()))));
            Grpc::new(ProstCodec::default()).unary(empty, call).await
        }
    }
}

fn obey(word: &str, parameters: &[Parameter], flaky: bool) -> Vec<Result<SqlResult, Status>> {
    let part = |kind| Ok(SqlResult { kind: Some(kind) });
    let done = part(SqlPart::Done(sql_result::Done { command: word.into(), ..Default::default() }));
    match word {
        "echo" => {
            let columns = parameters.iter().map(|one| Column::new(&*one.name, TypeKind::Text));
            let rows = vec![parameters.iter().filter_map(|one| one.value.clone()).collect()];
            let columns = SqlPart::Columns(sql_result::Columns { columns: columns.collect() });
            vec![part(columns), part(SqlPart::Rows(sql_result::Rows { rows })), done]
        }
        "fail" => vec![Err(Error::new(Reason::Raised, "failed").into())],
        "wait" => vec![part(SqlPart::Notice("waiting".into()))],
        "new" => vec![Ok(SqlResult { kind: None })],
        _ if word == "die" || word == "flake" && flaky => vec![Err(Status::unavailable("gone"))],
        _ => vec![done],
    }
}

/// Ends, with `None`, when either side does.
async fn converse(
    mut requests: Streaming<SessionRequest>,
    answers: mpsc::Sender<Result<SessionResponse, Status>>,
) -> Option<()> {
    let send = async |kind| answers.send(Ok(SessionResponse { kind: Some(kind) })).await.ok();
    let mut ready = Ready::default();
    loop {
        let request = requests.message().await.ok()??;
        if request.cancel {
            continue;
        }
        if ready.database.is_empty() {
            ready.database = request.database;
        }
        let unknown = ready.database == "unknown";
        ready.failure = unknown.then(|| Error::new(Reason::UnknownDatabase, "none").into());
        for word in request.sql.split_whitespace() {
            for result in obey(word, &request.parameters, false) {
                match result.map_err(Error::from) {
                    Ok(result) => send(Kind::Result(result)).await?,
                    Err(error) if error.is_retryable() => return None,
                    Err(error) => ready.failure = Some(error.into()),
                }
            }
            if word == "begin" {
                ready.set_transaction(TransactionState::Open);
            }
            if word == "wait" && requests.message().await.ok()??.cancel {
                ready.failure = Some(Error::new(Reason::Canceled, "canceled").into());
            }
        }
        send(Kind::Ready(ready.clone())).await?;
    }
}
