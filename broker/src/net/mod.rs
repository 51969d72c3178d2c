//! The transport below HTTP: accepting and limiting connections, TLS, and identifying the remote
//! end.

mod accept;
pub mod owner;
mod tls;

use std::convert::Infallible;

use futures_util::future::BoxFuture;
use tonic::body::Body;
use tower::util::BoxCloneService;

pub use accept::{Incoming, Origin, Port, Warnings, accept};
pub use tls::{Tls, TlsFiles};

type Service = BoxCloneService<http::Request<Body>, http::Response<Body>, Infallible>;

/// Serves HTTP with the settings of both ports, until `until` ends and the calls have. Both are
/// boxed, so that the server is compiled once.
pub async fn serve(
    service: Service,
    incoming: Incoming,
    takes_http1: bool,
    until: BoxFuture<'_, ()>,
) -> Result<(), tonic::transport::Error> {
    tonic::transport::Server::builder()
        .initial_stream_window_size(Some(2 << 20))
        .initial_connection_window_size(Some(16 << 20))
        .max_frame_size(Some(256 << 10))
        .max_concurrent_streams(Some(4096))
        .http2_keepalive_interval(Some(std::time::Duration::from_secs(30)))
        .http2_keepalive_timeout(Some(std::time::Duration::from_secs(60)))
        .accept_http1(takes_http1)
        .serve_with_incoming_shutdown(service, incoming, until)
        .await
}
