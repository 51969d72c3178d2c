//! Frames and buffers the messages on a client's socket.
//!
//! A message's length is checked before its body is read, and the input buffer grows only as bytes
//! arrive. Output is buffered until the server must wait, or until a chunk is full. Flushing it
//! waits for the client, so a client that stops reading applies backpressure to its results.
//! Dropping a pending call leaves both buffers intact.

use std::{io::Write, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use bytes::BytesMut;
use pgwire::{
    error::PgWireError,
    messages::{
        DecodeContext, Message, PgWireFrontendMessage as Request, ProtocolVersion,
        SslNegotiationMetaMessage,
    },
};
use sillage_frontend::Visitor;
use sillage_memory::{Lease, Memory};
use sillage_proto::Error;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use crate::{
    error::violation,
    limits::{LOGIN_MESSAGE_BYTES, MESSAGE_BYTES},
    reply,
};

/// How much is read or written at a time.
const CHUNK_BYTES: usize = 64 << 10;
/// How long buffered output waits for more, while the session is working.
const FLUSH_DELAY: Duration = Duration::from_millis(20);
/// How long a client has to read why its connection is being closed.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a large message waits for room in the memory budget.
const MEMORY_WAIT: Duration = Duration::from_secs(30);
const MEMORY_POLL: Duration = Duration::from_millis(20);
const TERMINATE: &[u8] = b"X\0\0\0\x04";

/// Why a connection ends.
pub enum Disconnect {
    /// The client has gone.
    Gone,
    /// The server closes the connection, after sending this error.
    Fatal(Error),
}

impl From<std::io::Error> for Disconnect {
    fn from(_: std::io::Error) -> Disconnect {
        Disconnect::Gone
    }
}

impl From<Error> for Disconnect {
    fn from(error: Error) -> Disconnect {
        Disconnect::Fatal(error)
    }
}

impl From<PgWireError> for Disconnect {
    fn from(error: PgWireError) -> Disconnect {
        Disconnect::Fatal(violation(format!("a message is malformed: {error}")))
    }
}

/// A message from a client that is past the startup message.
pub struct Incoming {
    pub request: Request,
    /// Whether the message held SQL that is not UTF-8. `pgwire` replaces such bytes, so the SQL
    /// must not run.
    pub bad_utf8: bool,
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for S {}

/// A client's socket, with its buffers.
pub struct Wire {
    pub visitor: Visitor,
    socket: Box<dyn Socket>,
    input: BytesMut,
    output: BytesMut,
    context: DecodeContext,
    /// The largest message that is accepted now.
    most_bytes: usize,
    /// Covers the message that is being read or handled.
    pub lease: Lease,
}

impl Wire {
    pub fn new(socket: TcpStream, address: IpAddr) -> Wire {
        Wire {
            visitor: Visitor { address, has_tls: false, has_certificate: false },
            socket: Box::new(socket),
            input: BytesMut::new(),
            output: BytesMut::new(),
            context: DecodeContext::new(ProtocolVersion::PROTOCOL3_0),
            most_bytes: LOGIN_MESSAGE_BYTES,
            lease: Memory::default().lease("the message"),
        }
    }

    /// Tells a new client why it is not served, without waiting for the socket.
    pub fn reject(socket: TcpStream, error: &Error) {
        let mut output = BytesMut::new();
        if let (Ok(()), Ok(mut socket)) =
            (reply::fatal(error).encode(&mut output), socket.into_std())
        {
            let _ = socket.write(&output);
        }
    }

    /// Reads a request for encryption, a startup or a cancel request. They have no type byte.
    pub async fn receive_startup(&mut self) -> Result<Request, Disconnect> {
        self.context.awaiting_frontend_ssl = true;
        loop {
            match Request::decode(&mut self.input, &self.context)? {
                Some(Request::SslNegotiation(SslNegotiationMetaMessage::None)) => {
                    self.context.awaiting_frontend_ssl = false;
                }
                Some(request) => {
                    self.context.awaiting_frontend_startup = self.context.awaiting_frontend_ssl;
                    return Ok(request);
                }
                None => self.fill().await?,
            }
        }
    }

    /// Flushes the output, and upgrades the socket to TLS.
    pub async fn encrypt(&mut self, config: Arc<ServerConfig>) -> Result<(), Disconnect> {
        self.flush().await?;
        // A man in the middle could have injected these bytes.
        if !self.input.is_empty() {
            return Err(violation("plain text follows the request for TLS").into());
        }
        let plain = std::mem::replace(&mut self.socket, Box::new(tokio::io::empty()));
        let socket = TlsAcceptor::from(config).accept(plain).await?;
        self.visitor.has_tls = true;
        self.visitor.has_certificate = socket.get_ref().1.peer_certificates().is_some();
        self.socket = Box::new(socket);
        Ok(())
    }

    /// Allows large messages, once the client has logged in.
    pub fn raise_limit(&mut self, memory: &Memory) {
        (self.most_bytes, self.lease) = (MESSAGE_BYTES, memory.lease("the message"));
    }

    /// Whether [`Wire::receive`] would have to wait.
    pub fn needs_input(&self) -> bool {
        self.next_length().is_none_or(|length| self.input.len() <= length)
    }

    /// Waits for more input, and returns whether a Sync comes next, ignoring Flush and Close.
    /// Waiting is safe, as a client is owed no answer until it has sent a Sync or a Flush.
    pub async fn syncs_next(&mut self) -> Result<bool, Disconnect> {
        while self.input.is_empty() {
            self.fill().await?;
        }
        let mut rest = &self.input[..];
        while let [b'H' | b'C', body @ ..] = rest {
            let length = body.first_chunk().map(|length| u32::from_be_bytes(*length) as usize);
            rest = length.and_then(|length| body.get(length..)).unwrap_or_default();
        }
        Ok(rest.first() == Some(&b'S'))
    }

    fn next_length(&self) -> Option<usize> {
        Some(u32::from_be_bytes(*self.input.get(1..)?.first_chunk()?) as usize)
    }

    pub async fn receive(&mut self) -> Result<Incoming, Disconnect> {
        self.lease.resize(0)?;
        let length = loop {
            match (self.next_length(), self.most_bytes) {
                (Some(length), most) if length > most => {
                    let message = format!("a message has {length} bytes; send at most {most}");
                    return Err(Error::limit(most, message).into());
                }
                (Some(length), _) if self.input.len() > length => break length,
                (Some(length), _) if length > CHUNK_BYTES => {
                    self.make_room(length).await?;
                    self.fill().await?
                }
                _ => self.fill().await?,
            }
        };
        let texts = match self.input[0] {
            b'Q' => 1,
            b'P' => 2,
            _ => 0,
        };
        let body = self.input.get(5..=length).unwrap_or_default();
        let bad_utf8 =
            body.split(|&byte| byte == 0).take(texts).any(|t| str::from_utf8(t).is_err());
        let request = Request::decode(&mut self.input, &self.context)?
            .ok_or_else(|| violation("a message is cut short"))?;
        // `pgwire` ends text at a zero byte and drops the rest, which could be a WHERE clause.
        let used = match &request {
            Request::Query(query) if !bad_utf8 => query.message_length(),
            Request::Parse(parse) if !bad_utf8 => parse.message_length(),
            _ => length,
        };
        if used != length {
            return Err(violation("SQL text must end at its first zero byte").into());
        }
        if length > CHUNK_BYTES && self.input.len() <= CHUNK_BYTES {
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(Incoming { request, bad_utf8 })
    }

    /// Leases the memory for a large message, retrying for up to [`MEMORY_WAIT`] while the node is
    /// busy.
    async fn make_room(&self, length: usize) -> Result<(), Error> {
        let deadline = Instant::now() + MEMORY_WAIT;
        loop {
            // The message is in memory three times: buffered, decoded, and passed on.
            match self.lease.cover(3 * length) {
                Err(error) if error.is_retryable() && Instant::now() < deadline => {
                    sleep(MEMORY_POLL).await
                }
                covered => return covered,
            }
        }
    }

    async fn fill(&mut self) -> Result<(), Disconnect> {
        self.flush().await?;
        match self.read().await? {
            0 => Err(Disconnect::Gone),
            _ => Ok(()),
        }
    }

    async fn read(&mut self) -> std::io::Result<usize> {
        if self.input.capacity() - self.input.len() < CHUNK_BYTES / 8 {
            self.input.reserve(CHUNK_BYTES);
        }
        match self.socket.read_buf(&mut self.input).await {
            // Many clients omit TLS's close_notify. Messages have lengths, so truncation still
            // shows.
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Ok(0),
            read => read,
        }
    }

    /// Queues a message.
    pub fn send(&mut self, message: impl Message) -> Result<(), Disconnect> {
        let before = self.output.len();
        Ok(message.encode(&mut self.output).inspect_err(|_| self.output.truncate(before))?)
    }

    /// Flushes the output if a whole chunk is queued.
    pub async fn flush_if_full(&mut self) -> Result<(), Disconnect> {
        if self.output.len() >= CHUNK_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<(), Disconnect> {
        let large = self.output.len() > 4 * CHUNK_BYTES;
        self.socket.write_all_buf(&mut self.output).await?;
        self.socket.flush().await?;
        if large {
            self.output = BytesMut::new();
        }
        Ok(())
    }

    /// Waits for `work`. If it is slow, flushes the output meanwhile, and gives up if the client
    /// disconnects.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Disconnect> {
        self.flush_if_full().await?;
        let mut work = pin!(work);
        if let Ok(done) = timeout(FLUSH_DELAY, &mut work).await {
            return Ok(done);
        }
        self.flush().await?;
        while self.input.len() < CHUNK_BYTES {
            tokio::select! {
                done = &mut work => return Ok(done),
                read = self.read() => match read? {
                    // A client that sent Terminate still wants its earlier messages run.
                    0 if self.input.ends_with(TERMINATE) => break,
                    0 => return Err(Disconnect::Gone),
                    _ => {}
                },
            }
        }
        Ok(work.await)
    }

    /// Sends a fatal error, and closes the connection.
    pub async fn close(mut self, error: &Error) {
        let goodbye = async {
            self.send(reply::fatal(error))?;
            self.flush().await?;
            self.socket.shutdown().await?;
            // Closing on unread input resets the connection, which can lose the message.
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await?;
            Ok::<(), Disconnect>(())
        };
        let _ = timeout(CLOSE_TIMEOUT, goodbye).await;
    }
}
