//! Connections, retries and failover.
//!
//! All calls of a client go to its current node. When an attempt fails with a retryable error, its
//! call fails over to the next node, which becomes current for the other calls too.
//!
//! A dead node is detected at once, and a frozen or partitioned node by unanswered HTTP/2 pings.
//! The timeout of an attempt is needed only for a node that answers pings but not the call, so it
//! can be generous.

mod batch;
mod codec;
mod retry;
mod rpc;
mod tls;

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use http::{Uri, uri::PathAndQuery};
use prost::Message;
use sillage_proto::{
    codec::{SliceDecoder, Undecoded, decode},
    excerpt, limits,
};
use tokio::time::{self, Instant, sleep};
use tonic::{
    Request, Status,
    client::Grpc,
    metadata::AsciiMetadataValue,
    transport::{Channel, Endpoint},
};

use self::codec::Encoded;
pub(crate) use self::{
    codec::encode,
    retry::{RetryDeadlines, Timeout},
    rpc::Rpc,
    tls::TlsFiles,
};
use crate::{Error, Reason, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// The flow-control window of a stream, which bounds the memory of a subscription that nobody
/// reads.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Far larger than a stream's window, so that stalled subscriptions do not block other calls.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 256 << 10;

/// The connection to one endpoint. Its calls are single attempts, with no retry.
pub(crate) struct Node {
    address: String,
    endpoint: Endpoint,
    has_tls: bool,
    /// Created at the first call, because that needs a tokio runtime. It reconnects by itself.
    channel: OnceLock<Channel>,
    /// The `authorization` metadata of every call.
    login: Option<AsciiMetadataValue>,
}

impl Node {
    fn new(text: &str, tls: &TlsFiles) -> Result<Node> {
        let text = text.trim();
        let (scheme, address) = match text.split_once("://") {
            Some(given @ ("http" | "https", _)) => given,
            _ => (if tls.is_set() { "https" } else { "http" }, text),
        };
        let (address, has_tls) = (address.trim_end_matches('/'), scheme == "https");
        let uri = format!("{scheme}://{address}").parse::<Uri>().ok().filter(|uri| {
            let parts = uri.host().filter(|host| !host.is_empty()).zip(uri.port_u16());
            parts.is_some_and(|(host, port)| address == format!("{host}:{port}"))
        });
        let uri = uri.ok_or_else(|| {
            let text = excerpt(text);
            Error::invalid(format!("{text} is not an endpoint; write host:port, as 127.0.0.1:7400"))
        })?;
        let config = has_tls.then(|| tls.config(uri.host().unwrap_or_default())).transpose()?;
        let mut endpoint = Endpoint::from(uri)
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        if let Some(config) = config {
            endpoint = endpoint.tls_config(config).map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                Error::invalid(format!(
                    "cannot use TLS: {cause}; check the CA, certificate and key"
                ))
            })?;
        }
        let (address, channel) = (address.to_owned(), OnceLock::new());
        Ok(Node { address, endpoint, has_tls, channel, login: None })
    }

    fn request<T>(&self, body: T) -> Request<T> {
        let mut request = Request::new(body);
        if let Some(login) = &self.login {
            request.metadata_mut().insert("authorization", login.clone());
        }
        request
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let channel = self.channel.get_or_init(|| self.endpoint.connect_lazy());
        let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(limits::RESPONSE_BYTES);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }

    /// Sends `requests` as one call, and returns its one response. A unary call is the same on the
    /// wire, with one request.
    pub(crate) async fn client_streaming<R: Message + Default>(
        &self,
        path: &'static str,
        requests: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<R, Status> {
        decode(&self.exchange(path, requests.boxed()).await?)
    }

    /// Boxed and not generic, so that tonic's call is compiled once, and not for each RPC.
    fn exchange(
        &self,
        path: &'static str,
        requests: BoxStream<'static, Bytes>,
    ) -> BoxFuture<'_, Result<Bytes, Status>> {
        Box::pin(async move {
            let (mut grpc, path) = (self.ready().await?, PathAndQuery::from_static(path));
            let codec = Encoded::<Undecoded>::new();
            Ok(grpc.client_streaming(self.request(requests), path, codec).await?.into_inner())
        })
    }

    /// Sends one request, and returns its stream of responses.
    pub(crate) async fn server_streaming<R: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: Bytes,
    ) -> Result<tonic::Streaming<R>, Status> {
        let (mut grpc, path) = (self.ready().await?, PathAndQuery::from_static(path));
        Ok(grpc
            .server_streaming(self.request(request), path, Encoded::<SliceDecoder<R>>::new())
            .await?
            .into_inner())
    }

    /// Opens a call that streams both ways.
    pub(crate) async fn bidi_streaming<R: Message + Default + 'static>(
        &self,
        path: &'static str,
        requests: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<tonic::Streaming<R>, Status> {
        let (mut grpc, path) = (self.ready().await?, PathAndQuery::from_static(path));
        Ok(grpc
            .streaming(self.request(requests), path, Encoded::<SliceDecoder<R>>::new())
            .await?
            .into_inner())
    }
}

/// The endpoints of a client, and the failover state that all its clones share.
pub(crate) struct Nodes {
    /// Never empty.
    nodes: Vec<Node>,
    /// The index of the node that new calls try first.
    current: AtomicUsize,
    /// Whether any node has ever answered.
    reached: AtomicBool,
    retry: RetryDeadlines,
    batcher: batch::Batcher,
}

impl Nodes {
    pub(crate) fn new(
        endpoints: &[String],
        retry: RetryDeadlines,
        login: Option<&AsciiMetadataValue>,
        tls: &TlsFiles,
    ) -> Result<Nodes> {
        if endpoints.is_empty() {
            return Err(Error::invalid("there is no endpoint; give one, such as 127.0.0.1:7400"));
        }
        let node = |text: &String| Ok(Node { login: login.cloned(), ..Node::new(text, tls)? });
        let nodes = endpoints.iter().map(node).collect::<Result<_>>()?;
        let (current, reached, batcher) = Default::default();
        Ok(Nodes { nodes, current, reached, retry, batcher })
    }

    pub(crate) fn addresses(&self) -> Vec<&str> {
        self.nodes.iter().map(|node| node.address.as_str()).collect()
    }

    pub(crate) fn node(&self, index: usize) -> &Node {
        &self.nodes[index]
    }

    /// Returns the index of the node after the one at `index`. That node becomes current, unless
    /// another call has failed over already.
    pub(crate) fn fail_over(&self, index: usize) -> usize {
        let next = (index + 1) % self.nodes.len();
        let _ = self.current.compare_exchange(index, next, Relaxed, Relaxed);
        next
    }

    /// Makes a unary call, with retries and failover. Every attempt sends the same bytes.
    pub(crate) async fn unary<R: Message + Default>(
        &self,
        path: &'static str,
        request: Bytes,
        timeout: Timeout,
    ) -> Result<R> {
        Ok(decode(&self.unary_encoded(path, request, timeout).await?)?)
    }

    fn unary_encoded(
        &self,
        path: &'static str,
        request: Bytes,
        timeout: Timeout,
    ) -> BoxFuture<'_, Result<Bytes>> {
        let timeout = timeout.sending(request.len());
        let attempt =
            move |index| self.node(index).exchange(path, stream::iter([request.clone()]).boxed());
        Box::pin(self.retry(timeout, attempt))
    }

    /// Runs `attempt` with the index of one node after another. It stops at a success, at an error
    /// that is not retryable, or once the retry deadline has passed and there have been as many
    /// failures as there are nodes.
    pub(crate) async fn retry<T, F: Future<Output = Result<T, Status>>>(
        &self,
        timeout: Timeout,
        attempt: impl Fn(usize) -> F,
    ) -> Result<T> {
        let mut index = self.current.load(Relaxed);
        let (mut outage, mut is_in_doubt): (Option<Outage>, _) = (None, false);
        loop {
            let started = Instant::now();
            let status = match time::timeout(timeout.limit(), attempt(index)).await {
                Ok(Ok(answer)) => {
                    self.note_reached();
                    return Ok(answer);
                }
                Ok(Err(status)) => status,
                Err(_) => Status::deadline_exceeded("no answer in time"),
            };
            // Only a node puts details in a status.
            let answered = !status.details().is_empty();
            if answered {
                self.note_reached();
            }
            let error = Error::from(status);
            if !error.is_retryable() {
                return Err(error);
            }
            is_in_doubt |= error.reason == Reason::Unavailable;
            if timeout.was_waiting(started.elapsed()) {
                outage = None;
            }
            let outage = outage.get_or_insert_with(Outage::new);
            outage.failures += 1;
            // A lock is the same on every node, so failing over would not help.
            if error.reason != Reason::Locked {
                index = self.fail_over(index);
            }
            let lasted = outage.since.elapsed();
            let deadline = self.retry.deadline(self.reached.load(Relaxed));
            if lasted >= deadline && outage.failures >= self.nodes.len() {
                let answer = if answered { Some(error.clone()) } else { outage.answer.take() };
                let error = answer.unwrap_or_else(|| self.unreachable(&error));
                return Err(final_error(error, is_in_doubt));
            }
            if answered {
                outage.answer = Some(error);
            }
            sleep(retry::pause(outage.failures, lasted, fastrand::f64())).await;
        }
    }

    fn note_reached(&self) {
        // Load before storing, so that busy tasks do not contend for the cache line.
        if !self.reached.load(Relaxed) {
            self.reached.store(true, Relaxed);
        }
    }

    fn unreachable(&self, cause: &Error) -> Error {
        let advice = match self.nodes.iter().any(|node| node.has_tls) {
            true => {
                "check that a node runs there with TLS, that its certificate names that host and \
                     is of the CA in --tls-ca, and that it accepts any --tls-cert"
            }
            false => {
                "start one with `sillage serve`, or pass the addresses of running nodes with \
                      --endpoints"
            }
        };
        let addresses = self.addresses().join(", ");
        let message = format!("no Sillage node answered at {addresses}: {cause}; {advice}");
        Error::new(Reason::Unavailable, message)
    }
}

/// The error with which a call gives up. `Overloaded` promises that nothing was written, so it
/// becomes `Unavailable` if an earlier attempt is in doubt.
fn final_error(mut error: Error, is_in_doubt: bool) -> Error {
    if is_in_doubt && error.reason == Reason::Overloaded {
        error.reason = Reason::Unavailable;
    }
    error
}

/// The consecutive failed attempts of one call.
struct Outage {
    since: Instant,
    failures: usize,
    /// The last error that a node itself sent, which says more than a broken connection does.
    answer: Option<Error>,
}

impl Outage {
    fn new() -> Outage {
        Outage { since: Instant::now(), failures: 0, answer: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes() -> Nodes {
        let retry = RetryDeadlines { retry_for: Duration::ZERO, connect_for: Duration::ZERO };
        Nodes::new(&["a:1", "b:2", "c:3"].map(String::from), retry, None, &TlsFiles::default())
            .unwrap()
    }

    #[test]
    fn an_endpoint_is_a_host_and_a_port() {
        let node = |text| Node::new(text, &TlsFiles::default());
        for text in ["db:7400", " http://db:7400/ "] {
            assert_eq!(node(text).unwrap().address, "db:7400");
        }
        assert!(node("[::1]:7400").is_ok());
        for text in ["", "db", ":7400", "db:99999", "ftp://db:1", "db:1/x", "u@db:1", "a b:1"] {
            assert!(node(text).is_err(), "{text}");
        }
    }

    #[tokio::test]
    async fn calls_stay_with_the_node_that_worked() {
        let nodes = nodes();
        let only_last =
            async |index| if index == 2 { Ok(()) } else { Err(Status::unavailable("down")) };
        nodes.retry(Timeout::QUICK, only_last).await.unwrap();
        assert_eq!(nodes.retry(Timeout::QUICK, async |index| Ok(index)).await, Ok(2));
    }

    #[tokio::test]
    async fn a_refusal_is_not_retried() {
        let refuse_once = async |index| match index {
            0 => Err(Error::invalid("bad").into()),
            _ => Ok(()),
        };
        assert_eq!(nodes().retry(Timeout::QUICK, refuse_once).await, Err(Error::invalid("bad")));
    }

    #[tokio::test]
    async fn a_lost_answer_is_not_reported_as_nothing_written() {
        let busy = || Status::from(Error::new(Reason::Overloaded, "busy"));
        let all_busy = async |_| Err::<(), _>(busy());
        let first_lost = async |index| {
            Err::<(), _>(if index == 0 { Status::unavailable("lost") } else { busy() })
        };
        let reason = |outcome: Result<()>| outcome.unwrap_err().reason;
        assert_eq!(reason(nodes().retry(Timeout::QUICK, all_busy).await), Reason::Overloaded);
        assert_eq!(reason(nodes().retry(Timeout::QUICK, first_lost).await), Reason::Unavailable);
    }

    #[tokio::test]
    async fn giving_up_names_the_endpoints_unless_a_node_said_more() {
        let down = async |_| Err::<(), _>(Status::unavailable("refused"));
        let error = nodes().retry(Timeout::QUICK, down).await.unwrap_err();
        assert!(error.message.contains("a:1, b:2, c:3: refused; start one with `sillage serve`"));

        let no_leader = Error::new(Reason::Unavailable, "no leader");
        let one_up = async |index| match index {
            1 => Err::<(), _>(no_leader.clone().into()),
            _ => Err(Status::unavailable("refused")),
        };
        assert_eq!(nodes().retry(Timeout::QUICK, one_up).await, Err(no_leader.clone()));
    }
}
