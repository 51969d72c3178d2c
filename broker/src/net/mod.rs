//! The transport below HTTP: accepting and limiting connections, TLS, and identifying the remote
//! end.

mod accept;
pub mod owner;
mod tls;

pub use accept::{Incoming, Origin, Port, accept};
pub use tls::{Tls, TlsFiles};

/// A server with the HTTP/2 settings of both ports.
pub fn server() -> tonic::transport::Server {
    tonic::transport::Server::builder()
        .initial_stream_window_size(Some(2 << 20))
        .initial_connection_window_size(Some(16 << 20))
        .max_frame_size(Some(256 << 10))
        .max_concurrent_streams(Some(4096))
        .http2_keepalive_interval(Some(std::time::Duration::from_secs(30)))
        .http2_keepalive_timeout(Some(std::time::Duration::from_secs(60)))
}
