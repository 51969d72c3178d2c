//! A replication connection to a walsender process: its TLS, its authentication and its commands.
//! Nothing that the server sends is trusted to be well formed.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::{
    authentication::{md5_hash, sasl},
    message::frontend,
};
use rustls::pki_types::ServerName;
use sillage_connector::fatal;
use sillage_proto::{Error, Result};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf},
    net::TcpStream,
};
use tokio_postgres::types::PgLsn;

use crate::{
    connection::{SETTINGS, Server, Tls, refusal},
    source::{
        error::{broken, malformed},
        stored::WalLsn,
    },
};

const READ_BYTES: usize = 256 << 10;
/// PostgreSQL's own limit for a message.
const MESSAGE_BYTES: usize = 1 << 30;
const LOGIN: Duration = Duration::from_secs(20);

pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// Splits what the server sends into messages.
pub struct Inbox {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

pub struct Walsender {
    pub(super) inbox: Inbox,
    pub(super) outbox: WriteHalf<Box<dyn Socket>>,
}

/// The answer to `IDENTIFY_SYSTEM`: which server this is, and on which timeline.
pub struct SystemIdentity {
    pub id: String,
    pub timeline: String,
    /// The end of the server's WAL.
    pub end: WalLsn,
}

impl Inbox {
    /// The tag and the body of the next message, if all of it has been read.
    pub fn buffered(&mut self) -> Result<Option<(u8, Bytes)>> {
        let Some(&[tag, ref length @ ..]) = self.buffer.first_chunk::<5>() else { return Ok(None) };
        let length = u32::from_be_bytes(*length) as usize;
        if !(4..=MESSAGE_BYTES).contains(&length) {
            return Err(malformed("a message of an impossible length"));
        }
        if self.buffer.len() <= length {
            return Ok(None);
        }
        let body = self.buffer.split_to(1 + length).freeze().slice(5..);
        if tag == b'E' { Err(said(&body)) } else { Ok(Some((tag, body))) }
    }

    /// Reads more bytes from the socket. Cancel safe.
    pub async fn fill(&mut self) -> Result<()> {
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 4 {
            self.buffer.reserve(READ_BYTES);
        }
        match self.socket.read_buf(&mut self.buffer).await.map_err(broken)? {
            0 => Err(broken("the server closed it")),
            _ => Ok(()),
        }
    }

    pub async fn next(&mut self) -> Result<(u8, Bytes)> {
        loop {
            match self.buffered()? {
                Some(message) => return Ok(message),
                None => self.fill().await?,
            }
        }
    }
}

/// Reads an ErrorResponse.
fn said(body: &[u8]) -> Error {
    let field = |tag: u8| {
        let text = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[tag]));
        text.map(String::from_utf8_lossy)
    };
    let (code, message) = (field(b'C').unwrap_or_default(), field(b'M').unwrap_or_default());
    refusal(&code, &message, field(b'D').as_deref(), field(b'H').as_deref())
}

async fn open(server: &Server) -> Result<Box<dyn Socket>> {
    let mut socket = TcpStream::connect((&*server.host, server.port)).await.map_err(broken)?;
    socket.set_nodelay(true).map_err(broken)?;
    if server.tls == Tls::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(broken)?;
    match socket.read_u8().await.map_err(broken)? {
        b'S' => {
            let name = ServerName::try_from(server.host.clone()).map_err(broken)?;
            let connector =
                tokio_rustls::TlsConnector::from(std::sync::Arc::new(server.tls_config()?));
            Ok(Box::new(connector.connect(name, socket).await.map_err(broken)?))
        }
        _ if server.tls == Tls::Prefer => Ok(Box::new(socket)),
        _ => Err(fatal("PostgreSQL offers no TLS; set ssl = on there, or change sslmode")),
    }
}

impl Walsender {
    /// Connects with the settings of every other connection, so that values print alike.
    pub async fn connect(server: &Server) -> Result<Walsender> {
        let connect = async {
            let (socket, outbox) = tokio::io::split(open(server).await?);
            let mut walsender =
                Walsender { inbox: Inbox { socket, buffer: BytesMut::new() }, outbox };
            let own = [
                ("user", &*server.user),
                ("database", &server.database),
                ("replication", "database"),
                ("application_name", "sillage"),
                ("client_encoding", "UTF8"),
                ("search_path", "pg_catalog"),
                ("statement_timeout", "0"),
                ("idle_in_transaction_session_timeout", "0"),
            ];
            let settings = own.into_iter().chain(SETTINGS);
            walsender.send(|out| frontend::startup_message(settings, out)).await?;
            walsender.log_in(server).await?;
            walsender.answer().await.map(|_| walsender)
        };
        tokio::time::timeout(LOGIN, connect).await.map_err(|_| broken("it does not answer"))?
    }

    pub(super) async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
    ) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|_| fatal("the URL or its password has a NUL; mend it"))?;
        self.outbox.write_all(&message).await.map_err(broken)?;
        self.outbox.flush().await.map_err(broken)
    }

    async fn log_in(&mut self, server: &Server) -> Result<()> {
        let password = server.password.as_bytes();
        let unproven = |cause| malformed(format!("no proof that it knows the password ({cause})"));
        let mut scram = None;
        loop {
            let (tag, mut body) = self.inbox.next().await?;
            match (tag, body.try_get_u32().ok(), &mut scram) {
                (b'R', Some(0), None) => return Ok(()),
                (b'R', Some(3), None) => {
                    self.send(|out| frontend::password_message(password, out)).await?
                }
                (b'R', Some(5), None) => {
                    let salt = *body.first_chunk().ok_or_else(|| malformed("no salt"))?;
                    let hash = md5_hash(server.user.as_bytes(), password, salt);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (b'R', Some(10), None) => {
                    let binding = sasl::ChannelBinding::unsupported();
                    let first = scram.insert(sasl::ScramSha256::new(password, binding)).message();
                    let method = sasl::SCRAM_SHA_256;
                    self.send(|out| frontend::sasl_initial_response(method, first, out)).await?;
                }
                (b'R', Some(11), Some(exchange)) => {
                    exchange.update(&body).map_err(unproven)?;
                    self.send(|out| frontend::sasl_response(exchange.message(), out)).await?;
                }
                (b'R', Some(12), Some(exchange)) => {
                    exchange.finish(&body).map_err(unproven)?;
                    scram = None;
                }
                _ => {
                    let message = "PostgreSQL asks for a login other than by password; give the user \
                         scram-sha-256 in pg_hba.conf";
                    return Err(fatal(message));
                }
            }
        }
    }

    /// Waits for ReadyForQuery, and returns the last row that came before it. NULL is the empty
    /// string.
    async fn answer(&mut self) -> Result<Vec<String>> {
        let mut row = Vec::new();
        loop {
            match self.inbox.next().await? {
                (b'Z', _) => return Ok(row),
                (b'D', body) => row = data_row(body).ok_or_else(|| malformed("a broken row"))?,
                _ => {}
            }
        }
    }

    /// Runs a command, and gives the first `N` values of its row.
    pub async fn run<const N: usize>(&mut self, command: &str) -> Result<[String; N]> {
        self.send(|out| frontend::query(command, out)).await?;
        let mut row = self.answer().await?;
        row.truncate(N);
        row.try_into().map_err(|_| malformed("too short an answer"))
    }

    pub async fn system(&mut self) -> Result<SystemIdentity> {
        let [id, timeline, end] = self.run("IDENTIFY_SYSTEM").await?;
        Ok(SystemIdentity { id, timeline, end: wal(&end)? })
    }

    /// Creates a slot. Returns its first LSN, and the name of an exported snapshot as of exactly
    /// that LSN. The snapshot lasts until this connection is used again or dropped.
    pub async fn create_slot(&mut self, name: &str, temporary: bool) -> Result<(WalLsn, String)> {
        let kind = if temporary { "TEMPORARY LOGICAL" } else { "LOGICAL" };
        let command = format!("CREATE_REPLICATION_SLOT \"{name}\" {kind} pgoutput EXPORT_SNAPSHOT");
        let [_, start, snapshot] = self.run(&command).await?;
        Ok((wal(&start)?, snapshot))
    }
}

fn wal(text: &str) -> Result<WalLsn> {
    text.parse::<PgLsn>().map(WalLsn::from).map_err(|_| malformed("an LSN that does not read"))
}

fn data_row(mut body: Bytes) -> Option<Vec<String>> {
    let count = body.try_get_u16().ok()?;
    let value = |_| {
        let length = usize::try_from(body.try_get_i32().ok()?).unwrap_or(0);
        let text = String::from_utf8_lossy(body.get(..length)?).into_owned();
        body.advance(length);
        Some(text)
    };
    (0..count).map(value).collect()
}
