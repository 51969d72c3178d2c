//! The protocol's packets, and the numbers and strings in them.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use sillage_proto::Result;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::error::{said, unreachable};

/// A frame of this size is followed by another of the same packet.
pub const FRAME_BYTES: usize = 0xFF_FFFF;
const READ_BYTES: usize = 128 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub struct Packets {
    pub socket: Box<dyn Socket>,
    pub received: BytesMut,
    /// The number of the next frame of this exchange.
    pub sequence: u8,
    /// How long the server may send nothing while it is waited for.
    pub patience: Duration,
}

impl Packets {
    /// Whether a whole frame has arrived.
    pub fn has_frame(&self) -> bool {
        self.wanted() <= self.received.len()
    }

    fn wanted(&self) -> usize {
        4 + (&self.received[..]).try_get_uint_le(3).unwrap_or(0) as usize
    }

    pub async fn frame(&mut self) -> Result<Bytes> {
        while !self.has_frame() {
            let lacking = self.wanted() - self.received.len();
            if self.received.capacity() - self.received.len() < lacking.max(READ_BYTES / 8) {
                self.received.reserve(lacking.max(READ_BYTES));
            }
            let read = timeout(self.patience, self.socket.read_buf(&mut self.received)).await;
            if read.map_err(|_| unreachable("it has gone silent"))?.map_err(unreachable)? == 0 {
                return Err(unreachable("it has closed the connection"));
            }
        }
        let mut frame = self.received.split_to(self.wanted()).freeze();
        self.sequence = frame[3].wrapping_add(1);
        frame.advance(4);
        Ok(frame)
    }

    /// The rest of the packet that starts with `first`, which fails if it is an error.
    pub async fn complete(&mut self, first: Bytes) -> Result<Bytes> {
        if let [0xFF, error @ ..] = &first[..] {
            return Err(said(error));
        } else if first.len() < FRAME_BYTES {
            return Ok(first);
        }
        let mut whole = Vec::from(first);
        loop {
            let frame = self.frame().await?;
            whole.extend_from_slice(&frame);
            if frame.len() < FRAME_BYTES {
                return Ok(whole.into());
            }
        }
    }

    pub async fn read(&mut self) -> Result<Bytes> {
        let first = self.frame().await?;
        self.complete(first).await
    }

    pub async fn write(&mut self, packet: &[u8]) -> Result<()> {
        let (mut framed, ends_full) = (Vec::new(), packet.len().is_multiple_of(FRAME_BYTES));
        for frame in packet.chunks(FRAME_BYTES).chain(ends_full.then_some(&[][..])) {
            framed.put_uint_le(frame.len() as u64, 3);
            framed.put_u8(self.sequence);
            framed.put_slice(frame);
            self.sequence = self.sequence.wrapping_add(1);
        }
        self.socket.write_all(&framed).await.map_err(unreachable)?;
        self.socket.flush().await.map_err(unreachable)
    }
}

/// Takes values from the front of bytes. Each gives `None` if too few are left.
pub trait Reader<'a> {
    fn part(&mut self, count: usize) -> Option<&'a [u8]>;

    /// A little-endian number of up to 8 bytes.
    fn little(&mut self, count: usize) -> Option<u64> {
        Some(self.part(count)?.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte)))
    }

    /// A big-endian one.
    fn big(&mut self, count: usize) -> Option<u64> {
        Some(self.part(count)?.iter().fold(0, |all, &byte| all << 8 | u64::from(byte)))
    }

    /// A number whose first byte tells its length.
    fn packed(&mut self) -> Option<u64> {
        match self.little(1)? {
            0xFC => self.little(2),
            0xFD => self.little(3),
            0xFE => self.little(8),
            small => Some(small).filter(|small| *small < 0xFB),
        }
    }

    /// Bytes that such a number counts.
    fn counted(&mut self) -> Option<&'a [u8]> {
        let count = self.packed()?;
        self.part(usize::try_from(count).ok()?)
    }

    /// Bytes that a little-endian number of `width` bytes counts.
    fn prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = self.little(width)?;
        self.part(usize::try_from(count).ok()?)
    }
}

impl<'a> Reader<'a> for &'a [u8] {
    fn part(&mut self, count: usize) -> Option<&'a [u8]> {
        self.split_off(..count)
    }
}

/// The values of a row of a result, as text or NULL.
pub struct Cells<'a> {
    rest: &'a [u8],
}

impl<'a> Cells<'a> {
    pub fn new(row: &'a [u8]) -> Cells<'a> {
        Cells { rest: row }
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Option<&'a [u8]>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.rest.first()? {
            0xFB => self.rest.part(1).map(|_| None),
            _ => self.rest.counted().map(Some),
        }
    }
}
