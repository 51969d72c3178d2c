//! The events that a server sends to a replica, each checked against its checksum and given its offset.

use std::{
    io::{Read, Seek, Write},
    path::PathBuf,
    time::Duration,
};

use bytes::{BufMut, Bytes};
use sillage_connector::retry;
use sillage_proto::{Error, Result};
use sillage_source::{lost, unreadable};

use super::{
    cursor::{offset, split},
    event::{self, Event, HEADER_BYTES},
    gtid::Gtids,
    spool::disk_error,
};
use crate::connection::{FRAME_BYTES, Reader, Wire, code, string};

/// An idle server says every 100 ms where its log ends. It is told that checksums are understood, and
/// MariaDB that its own events are.
const SETTINGS: &str = "SET @master_heartbeat_period = 100000000, @source_heartbeat_period = 100000000, \
    @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32', @mariadb_slave_capability = 4";
/// How long it may be silent at first, as MariaDB is while it looks for a GTID, and from then on.
const SILENCE: (Duration, Duration) = (Duration::from_secs(120), Duration::from_secs(15));
const DUMP: u8 = 0x12;
const DUMP_GTID: u8 = 0x1E;
const CANNOT_DUMP: u16 = 1236;
/// What that error says of a log that the server no longer has, or never had.
const GONE: [&str; 7] = [
    "purged",
    "could not find",
    "not in the master's binlog",
    "more gtids",
    "has diverged",
    "position > file size",
    "impossible position",
];
const CHECKSUM_BYTES: usize = 4;
/// Where a file's first event is.
pub const FILE_START: u64 = 4;

pub enum Start<'a> {
    /// In this file, at this position.
    At(&'a str, u32),
    After(&'a Gtids),
}

pub struct Dump {
    wire: Wire,
    temp: PathBuf,
    has_checksums: bool,
    pub file: String,
    /// Where the last event ended.
    pub offset: u64,
}

pub struct Received {
    pub event: Event,
    /// A hash of all of it.
    pub hash: u32,
    /// The rest of a compressed transaction that is too large for memory.
    pub rest: Option<Box<dyn Read + Send + Sync>>,
}

impl Dump {
    pub async fn start(mut wire: Wire, start: Start<'_>, temp: PathBuf) -> Result<Dump> {
        wire.packets.patience = SILENCE.0;
        wire.run(SETTINGS).await?;
        // The server ends the dump of any other replica that has this id.
        let (id, mut request) = (fastrand::u32(1 << 30..1 << 31), Vec::new());
        if let (Start::After(gtids), false) = (&start, wire.is_mariadb) {
            const BY_GTIDS: u16 = 4;
            let set = gtids.for_dump();
            request.put_u16_le(BY_GTIDS);
            request.put_u32_le(id);
            request.put_u32_le(0);
            request.put_u64_le(FILE_START);
            request.put_u32_le(set.len() as u32);
            wire.command(DUMP_GTID, &[request, set].concat()).await?;
        } else {
            let (file, position) = match start {
                Start::At(file, position) => (file, position),
                Start::After(gtids) => {
                    let sql = format!("SET @slave_connect_state = {}", string(&gtids.text()));
                    wire.run(&sql).await.map(|_| ("", FILE_START as u32))?
                }
            };
            request.put_u32_le(position);
            request.put_u16_le(0);
            request.put_u32_le(id);
            wire.command(DUMP, &[&request, file.as_bytes()].concat()).await?;
        }
        Ok(Dump { wire, temp, has_checksums: true, file: String::new(), offset: 0 })
    }

    /// Whether the next event has begun to arrive.
    pub fn is_ready(&self) -> bool {
        self.wire.packets.has_frame()
    }

    pub fn damaged(&self, what: &str) -> Error {
        unreadable(format!(
            "the binlog {} is damaged near byte {}: {what}",
            self.file,
            split(self.offset).1
        ))
    }

    pub async fn next(&mut self) -> Result<Received> {
        let received = self.receive().await.map_err(|error| self.explain(error))?;
        if matches!(received.event.kind(), event::HEARTBEAT | event::XID) {
            self.wire.packets.patience = SILENCE.1;
        }
        let event = &received.event;
        let ahead = event.end().wrapping_sub(self.offset as u32);
        self.offset += u64::from(match event.kind() {
            event::ROTATE => return self.rotate(event).map(|()| received),
            event::HEARTBEAT if ahead >= 1 << 31 => 0,
            event::HEARTBEAT => ahead,
            _ if event.is_artificial() => 0,
            // It is sent first wherever in its file a dump starts.
            event::FORMAT if event.end() == 0 || split(self.offset).1 > FILE_START => 0,
            _ if event.end() == 0 => event.size(),
            _ => ahead,
        });
        Ok(received)
    }

    fn rotate(&mut self, event: &Event) -> Result<()> {
        let mut body = event.body();
        let (position, file) = (body.little(8), String::from_utf8_lossy(body).into_owned());
        let start = position.and_then(|position| offset(&file, position));
        self.offset =
            start.ok_or_else(|| self.damaged("the next file has no number below 2^24"))?;
        self.file = file;
        Ok(())
    }

    fn explain(&self, error: Error) -> Error {
        let text = error.message.to_lowercase();
        match code(&error) {
            0 => error,
            CANNOT_DUMP if GONE.iter().any(|words| text.contains(words)) => {
                lost("the server no longer has the binlog that follows the position")
            }
            CANNOT_DUMP if !text.contains("same server") && !text.contains("error on net") => {
                self.damaged(&error.message.replace(';', ","))
            }
            code => retry(error.message).with("code", code),
        }
    }

    async fn receive(&mut self) -> Result<Received> {
        let first = self.wire.packets.frame().await?;
        if first.len() == FRAME_BYTES && first[0] == 0 && first[5] == event::PAYLOAD {
            return Box::pin(self.receive_large(first.slice(1..))).await;
        }
        let packet = self.wire.packets.complete(first).await?;
        let [0, whole @ ..] = &packet[..] else {
            return Err(retry("MySQL has ended its binlog's dump"));
        };
        let event =
            Event::new(packet.slice(1..)).filter(|event| event.size() as usize == whole.len());
        let event = event.ok_or_else(|| self.damaged("an event has not the size that it says"))?;
        // It names the checksum of its file's events, just before its own. The server edits it as it sends it.
        if event.kind() == event::FORMAT {
            self.has_checksums = whole[whole.len() - 1 - CHECKSUM_BYTES] == 1;
            return Ok(Received { event, hash: 0, rest: None });
        }
        let length = whole.len() - self.checksum_bytes();
        let hash = crc32fast::hash(&whole[..length]);
        self.verify(hash, &whole[length..])?;
        let event = Event::new(packet.slice(1..=length))
            .ok_or_else(|| self.damaged("an event is cut off"))?;
        Ok(Received { event, hash, rest: None })
    }

    fn checksum_bytes(&self) -> usize {
        if self.has_checksums { CHECKSUM_BYTES } else { 0 }
    }

    fn verify(&self, hash: u32, checksum: &[u8]) -> Result<()> {
        let is_right = !self.has_checksums || checksum == hash.to_le_bytes();
        if is_right { Ok(()) } else { Err(self.damaged("an event does not have its checksum")) }
    }

    async fn receive_large(&mut self, first: Bytes) -> Result<Received> {
        let head = Bytes::copy_from_slice(&first[..HEADER_BYTES]);
        let event = Event::new(head).ok_or_else(|| self.damaged("an event is cut off"))?;
        let (mut file, mut hasher) =
            (tempfile::tempfile_in(&self.temp).map_err(disk_error)?, crc32fast::Hasher::new());
        let length = (event.size() as usize).saturating_sub(self.checksum_bytes());
        let (mut left, mut checksum, mut frame, mut is_last) = (length, Vec::new(), first, false);
        loop {
            let (own, rest) = frame.split_at(left.min(frame.len()));
            hasher.update(own);
            file.write_all(own).map_err(disk_error)?;
            checksum.extend(rest.iter().take(2 * CHECKSUM_BYTES));
            left -= own.len();
            if is_last {
                break;
            }
            frame = self.wire.packets.frame().await?;
            is_last = frame.len() < FRAME_BYTES;
        }
        let hash = hasher.finalize();
        self.verify(hash, &checksum)?;
        file.seek(std::io::SeekFrom::Start(HEADER_BYTES as u64)).map_err(disk_error)?;
        Ok(Received { event, hash, rest: Some(Box::new(file)) })
    }
}
