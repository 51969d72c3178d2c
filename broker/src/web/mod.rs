//! The HTTP server of the API port. It routes each request to gRPC, the JSON transcoder, the health
//! probes, the metrics or the console. Any check of TLS, origin or login happens before the
//! request's body is read.

mod chart;
mod console;
mod guard;
mod json;

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, StatusCode, Version, header, request::Parts};

use http_body_util::BodyExt;
use sillage_proto::{Error, Reason, Result, excerpt};
use tokio::time::timeout;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::{
    Failure, monitor,
    net::{Incoming, Origin},
    node::{Caller, HOW_TO_USE_TLS},
    service::{self, Api, Services},
};

type Request = http::Request<Body>;
type Response = http::Response<Body>;

/// How long the unread rest of a request's body is drained before the response is sent.
const DRAIN: Duration = Duration::from_secs(2);
const TEXT: &str = "text/plain; charset=utf-8";

struct Web {
    /// `None` while the node has no cluster.
    api: Option<Api>,
    services: Services,
    allowed_hosts: Vec<String>,
    json: json::Transcoder,
}

/// Serves until the node retires and its calls have ended.
pub async fn serve(api: Api, allowed_hosts: Vec<String>, incoming: Incoming) {
    let node = api.node.clone();
    let served = run(Some(api), allowed_hosts, incoming, Box::pin(node.raft.retired())).await;
    served.unwrap_or_else(|failure| node.fail(failure));
}

/// Serves while the node has no cluster: answers probes, and tells other clients to retry.
pub async fn serve_while_joining(incoming: Incoming) -> Result<(), Failure> {
    run(None, Vec::new(), incoming, Box::pin(std::future::pending())).await
}

async fn run(
    api: Option<Api>,
    allowed_hosts: Vec<String>,
    incoming: Incoming,
    until: BoxFuture<'_, ()>,
) -> Result<(), Failure> {
    let services = service::services(api.clone()).await?;
    let json =
        json::Transcoder::new(api.as_ref().map(|api| api.node.memory.clone()).unwrap_or_default());
    let web = Arc::new(Web { api, services, allowed_hosts, json });
    let service = tower::service_fn(move |request| web.clone().answer(request));
    crate::net::serve(service.boxed_clone(), incoming, true, until).await.map_err(Failure::internal)
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Body::new(http_body_util::Full::new(body.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn has_type(head: &Parts, wanted: &str) -> bool {
    let given = head
        .headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().get(..wanted.len()));
    given.is_some_and(|given| given.eq_ignore_ascii_case(wanted.as_bytes()))
}

fn origin(head: &Parts) -> Result<&Origin> {
    head.extensions.get().ok_or_else(|| Error::new(Reason::Internal, "the request has no origin"))
}

impl Web {
    async fn answer(self: Arc<Web>, request: Request) -> Result<Response, Infallible> {
        let (head, mut body) = request.into_parts();
        // No browser can send this cross-site, so it needs no origin check.
        if head.version == Version::HTTP_2 && has_type(&head, "application/grpc") {
            let response = self.grpc(head, body).await;
            return Ok(response.unwrap_or_else(|error| Status::from(error).into_http()));
        }
        let mut response = self.http(head, &mut body).await.unwrap_or_else(json::error_response);
        // An answer that comes before the request has ended makes some clients drop it.
        let _ = timeout(DRAIN, async { while let Some(Ok(_)) = body.frame().await {} }).await;
        guard::protect(response.headers_mut());
        Ok(response)
    }

    fn api(&self) -> Result<&Api> {
        let message =
            "this node has not joined its cluster yet; start its peers, or try another node";
        self.api.as_ref().ok_or_else(|| Error::new(Reason::Unavailable, message))
    }

    async fn log_in(&self, head: &Parts) -> Result<Caller> {
        let login = head.headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
        self.api()?.node.logins.log_in(login, origin(head)?).await
    }

    async fn grpc(&self, mut head: Parts, body: Body) -> Result<Response> {
        if head.uri.path().starts_with("/sillage.") {
            let caller = self.log_in(&head).await?;
            head.extensions.insert(caller);
        } else if !head.uri.path().starts_with("/grpc.health.") {
            self.api()?.node.tls.admit(origin(&head)?.visitor, HOW_TO_USE_TLS)?;
        }
        let Ok(response) = self.services.clone().oneshot(Request::from_parts(head, body)).await;
        Ok(response)
    }

    async fn http(&self, head: Parts, body: &mut Body) -> Result<Response> {
        let (path, reads) = (head.uri.path(), matches!(head.method, Method::GET | Method::HEAD));
        let is_ready = || self.api.as_ref().is_some_and(|api| api.node.is_ready.load(Relaxed));
        match path {
            "/livez" => return Ok(reply(StatusCode::OK, TEXT, "alive\n")),
            "/readyz" if is_ready() => return Ok(reply(StatusCode::OK, TEXT, "ready\n")),
            "/readyz" => return Ok(reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "not ready\n")),
            _ => {}
        }
        let (Api { node, monitor, .. }, visitor) = (self.api()?, origin(&head)?.visitor);
        node.tls.admit(visitor, HOW_TO_USE_TLS)?;
        guard::check(&head, visitor.has_tls, &self.allowed_hosts)?;
        let watcher = async || {
            let rights = self.log_in(&head).await?.rights(&node.reads.own_view())?;
            monitor::require_watcher(&rights)
        };
        match path {
            _ if path.starts_with("/sillage.") => {
                let caller = self.log_in(&head).await?;
                self.json.call(self.services.clone(), caller, head, body).await
            }
            "/metrics" if reads => {
                watcher().await?; let text = monitor.metrics().await?;
                Ok(reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text))
            }
            "/console/chart.svg" if reads => {
                watcher().await?;
                let svg = chart::draw(head.uri.query().unwrap_or_default(), &monitor.samples())?;
                Ok(reply(StatusCode::OK, "image/svg+xml", svg))
            }
            _ => console::file(path).filter(|_| reads).ok_or_else(|| {
                let message = format!(
                    "there is no {} {}; the console is at /, and calls are POST /sillage.v1.SERVICE/METHOD",
                    head.method,
                    excerpt(path)
                );
                Error::new(Reason::UnknownObject, message)
            }),
        }
    }
}
