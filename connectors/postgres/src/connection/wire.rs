//! The messages of PostgreSQL's protocol, over a socket. Nothing that the server sends is trusted to
//! be well formed, and an ErrorResponse always comes out as an error.

use std::io::{self, Cursor};

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::frontend;
use sillage_connector::fatal;
use sillage_proto::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::{
    error::{broken, malformed, refusal},
    socket::Socket,
};

const READ_BYTES: usize = 256 << 10;
/// PostgreSQL's own limit for a message.
const MESSAGE_BYTES: usize = 1 << 30;

/// Splits what the server sends into messages.
pub struct Inbox {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

pub type Outbox = WriteHalf<Box<dyn Socket>>;

/// Both directions of a connection.
pub struct Wire {
    pub inbox: Inbox,
    pub outbox: Outbox,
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
            0 => Err(broken(io::Error::other("the server closed it"))),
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

    /// Waits for ReadyForQuery, and returns the first `N` values of the last row that came before
    /// it. NULL is the empty string.
    pub async fn answer<const N: usize>(&mut self) -> Result<[String; N]> {
        let mut row = Vec::new();
        loop {
            match self.next().await? {
                (b'Z', _) => break,
                (b'D', body) => row = data_row(body).ok_or_else(|| malformed("a broken row"))?,
                _ => {}
            }
        }
        row.truncate(N);
        row.try_into().map_err(|_| malformed("too short an answer"))
    }

    /// The bytes that have not been taken as messages.
    pub(super) fn into_reader(self) -> impl AsyncRead + Send + Unpin {
        AsyncReadExt::chain(Cursor::new(self.buffer.to_vec()), self.socket)
    }
}

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>) -> Wire {
        let (socket, outbox) = tokio::io::split(socket);
        Wire { inbox: Inbox { socket, buffer: BytesMut::new() }, outbox }
    }

    /// Says goodbye, so that the server logs no lost connection.
    pub(super) async fn close(mut self) {
        let mut message = BytesMut::new();
        frontend::terminate(&mut message);
        let _ = self.outbox.write_all(&message).await;
        let _ = self.outbox.shutdown().await;
    }
}

/// Sends the message that `write` makes.
pub async fn send(
    outbox: &mut Outbox,
    write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
) -> Result<()> {
    let mut message = BytesMut::new();
    write(&mut message).map_err(|_| fatal("a name for PostgreSQL has a NUL; take it out"))?;
    outbox.write_all(&message).await.map_err(broken)?;
    outbox.flush().await.map_err(broken)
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
