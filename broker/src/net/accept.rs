//! Accepts connections on the API, Kafka and peer ports. Each port has a limit on connections, and a
//! connection must finish its handshake and log in before a deadline, so idle strangers cannot fill
//! the port.
//!
//! The API port accepts plain text even when it has TLS, so that the HTTP layer can answer health
//! probes and tell other clients to use TLS. The peer port makes no such exception.

use std::{
    convert::Infallible,
    io::{self, IoSlice},
    net::{IpAddr, TcpListener},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use rustls::{client::verify_server_name, server::ParsedCertificate};
use sillage_frontend::Visitor;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Sleep, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::{Connected, TcpIncoming};

use super::Tls;
use crate::Failure;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// The first byte of a TLS handshake.
const TLS_RECORD: u8 = 0x16;
/// A failed accept, as when descriptors run out, would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The least time between two warnings of a port.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub type Incoming = BoxStream<'static, Result<Connection, Infallible>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Port {
    Api,
    Kafka,
    Peer,
}

/// What is known about a connection. Every request on it carries this as an extension.
#[derive(Clone)]
pub struct Origin {
    pub visitor: Visitor,
    /// Whether the connection comes from this machine.
    pub is_local: bool,
    /// The `authorization` header that last logged in on the connection.
    pub proven: Arc<Mutex<Vec<u8>>>,
    /// Whether the connection is exempt from the login deadline: a call has logged in on it, or it
    /// is a peer's.
    pub is_known: Arc<AtomicBool>,
}

pub trait Socket: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Socket for S {}

/// An accepted socket. Reads fail after the login deadline, unless the connection has logged in.
pub struct Connection {
    socket: Pin<Box<dyn Socket>>,
    origin: Origin,
    deadline: Pin<Box<Sleep>>,
    _permit: OwnedSemaphorePermit,
}

/// Limits how often a port warns of those whom it turns away.
#[derive(Default)]
pub struct Warnings(Mutex<Option<Instant>>);

impl Warnings {
    /// Whether one may be logged now. If so, it counts as logged.
    pub fn admit(&self) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}

struct Acceptor {
    port: Port,
    tls: Arc<Tls>,
    permits: Arc<Semaphore>,
    warnings: Warnings,
}

/// Accepts connections on a listener, at most `most` at a time, on the current runtime.
pub fn accept(
    socket: &TcpListener,
    port: Port,
    tls: Arc<Tls>,
    most: usize,
) -> Result<Incoming, Failure> {
    let socket = socket.try_clone().and_then(tokio::net::TcpListener::from_std);
    let sockets = TcpIncoming::from(socket.map_err(Failure::internal)?).with_nodelay(Some(true));
    let (permits, warnings) = (Arc::new(Semaphore::new(most)), Warnings::default());
    let acceptor = Arc::new(Acceptor { port, tls, permits, warnings });
    let sockets = sockets.then(async |socket| {
        if socket.is_err() {
            sleep(ACCEPT_PAUSE).await;
        }
        socket
    });
    let handshakes = sockets.map(move |socket| acceptor.clone().admit(socket));
    Ok(handshakes.buffer_unordered(most + 1).filter_map(async |made| made.map(Ok)).boxed())
}

impl Acceptor {
    /// Runs the handshake under its timeout, and logs a failure at a limited rate.
    async fn admit(self: Arc<Acceptor>, socket: io::Result<TcpStream>) -> Option<Connection> {
        let from = socket.as_ref().ok().and_then(|socket| socket.peer_addr().ok());
        let handshake = async { self.handshake(socket?).await };
        let error = match timeout(HANDSHAKE_TIMEOUT, handshake).await {
            Ok(Ok(connection)) => return connection,
            Ok(Err(error)) => error,
            // Browsers open sockets that they never use.
            Err(_) => return None,
        };
        if self.warnings.admit() {
            let from = from.map(tracing::field::display);
            tracing::warn!(port = ?self.port, from, "turned a connection away: {error}");
        }
        None
    }

    /// Returns `None` if the other end closed without sending anything, as a TCP probe does.
    async fn handshake(&self, socket: TcpStream) -> io::Result<Option<Connection>> {
        let full = |_| io::Error::other("the port has all that it may; see --max-connections");
        let permit = self.permits.clone().try_acquire_owned().map_err(full)?;
        let mut first = [0];
        if socket.peek(&mut first).await.unwrap_or(0) == 0 {
            return Ok(None);
        }
        let address: IpAddr = socket.peer_addr()?.ip().to_canonical();
        let is_local = address.is_loopback() || address == socket.local_addr()?.ip().to_canonical();
        let mut visitor =
            Visitor { address, has_tls: first == [TLS_RECORD], has_certificate: false };
        let configs = self.tls.current();
        let config = match self.port {
            Port::Api => &configs.api,
            Port::Kafka => &configs.sql,
            Port::Peer => &configs.from_peers,
        };
        let socket: Pin<Box<dyn Socket>> = match (config, visitor.has_tls) {
            (None, true) => {
                return Err(io::Error::other("it asks for TLS, and this node has none"));
            }
            (Some(_), false) if self.port == Port::Peer => {
                return Err(io::Error::other("it does not use TLS; give every node a certificate"));
            }
            (None, false) if self.port == Port::Peer && !self.tls.is_insecure => {
                super::owner::check_caller(&socket)?;
                Box::pin(socket)
            }
            (_, false) => Box::pin(socket),
            (Some(config), true) => {
                let socket = TlsAcceptor::from(config.clone()).accept(socket).await?;
                let shown = socket.get_ref().1.peer_certificates().and_then(<[_]>::first);
                visitor.has_certificate = shown.is_some();
                if self.port == Port::Peer {
                    (shown.ok_or(rustls::Error::NoCertificatesPresented))
                        .and_then(ParsedCertificate::try_from)
                        .and_then(|shown| verify_server_name(&shown, &self.tls.peer_name))
                        .map_err(io::Error::other)?;
                }
                Box::pin(socket)
            }
        };
        let origin = Origin {
            visitor,
            is_local,
            proven: Arc::default(),
            is_known: Arc::new((self.port == Port::Peer).into()),
        };
        let deadline = Box::pin(sleep(LOGIN_TIMEOUT));
        Ok(Some(Connection { socket, origin, deadline, _permit: permit }))
    }
}

impl Connected for Connection {
    type ConnectInfo = Origin;

    fn connect_info(&self) -> Origin {
        self.origin.clone()
    }
}

type Io<T> = Poll<io::Result<T>>;

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, into: &mut ReadBuf) -> Io<()> {
        if !self.origin.is_known.load(Relaxed) && self.deadline.as_mut().poll(task).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        self.socket.as_mut().poll_read(task, into)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Io<usize> {
        self.socket.as_mut().poll_write(task, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        parts: &[IoSlice],
    ) -> Io<usize> {
        self.socket.as_mut().poll_write_vectored(task, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Io<()> {
        self.socket.as_mut().poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Io<()> {
        self.socket.as_mut().poll_shutdown(task)
    }
}
