//! One event of the log, and the bodies of those that are not rows.

use std::io::Read;

use bytes::Bytes;
use flate2::read::ZlibDecoder;
use sillage_proto::Timestamp;

use super::gtid::Span;
use crate::connection::Reader;

pub const HEADER_BYTES: usize = 19;

pub const QUERY: u8 = 2;
pub const STOP: u8 = 3;
pub const ROTATE: u8 = 4;
pub const FORMAT: u8 = 15;
pub const XID: u8 = 16;
pub const LOAD_QUERY: u8 = 18;
pub const TABLE_MAP: u8 = 19;
pub const INCIDENT: u8 = 26;
pub const HEARTBEAT: u8 = 27;
pub const GTID: u8 = 33;
pub const ANONYMOUS_GTID: u8 = 34;
pub const XA_PREPARE: u8 = 38;
pub const PAYLOAD: u8 = 40;
pub const TAGGED_GTID: u8 = 42;
pub const MARIADB_GTID: u8 = 162;
pub const COMPRESSED_QUERY: u8 = 165;
/// What only a statement needs, such as its variables, and what only a replica does.
const IRRELEVANT: [u8; 16] = [5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 41, 160, 161, 163, 164];

const THREAD_SPECIFIC: u64 = 0x04;
const ARTIFICIAL: u64 = 0x20;
const IGNORABLE: u64 = 0x80;

/// A header and a body, with no checksum.
#[derive(Clone)]
pub struct Event {
    bytes: Bytes,
}

/// The first event of a transaction.
#[derive(Default)]
pub struct Opening {
    pub gtid: Option<Span>,
    pub time: Timestamp,
    /// Whether it stands for the `BEGIN` too, as MariaDB's does.
    pub begins: bool,
    /// Whether it is of an `ALTER` that has only been started, or has been rolled back.
    pub is_void: bool,
}

pub struct Query {
    pub database: String,
    /// In the client's character set.
    pub text: Bytes,
    pub sql_mode: u64,
    /// The ids of the client's collation, and of the server's.
    pub collations: (u16, u16),
    pub has_failed: bool,
    /// Whether it may name a temporary table.
    pub is_private: bool,
}

/// MariaDB's compression: a byte that counts the bytes of a length, that length, and zlib.
pub fn inflate(mut bytes: &[u8]) -> Option<Bytes> {
    let count = bytes.little(1)? as usize & 7;
    let (length, mut whole) = (bytes.big(count.min(4))?, Vec::new());
    ZlibDecoder::new(bytes).take(length + 1).read_to_end(&mut whole).ok()?;
    (whole.len() as u64 == length).then(|| whole.into())
}

/// A number of the form that a tagged GTID has: its first byte's low ones count the bytes that follow.
fn varying(bytes: &mut &[u8]) -> Option<u64> {
    match bytes.first()?.trailing_ones() as usize {
        8 => bytes.part(1).and_then(|_| bytes.little(8)),
        more => Some(bytes.little(1 + more)? >> (1 + more)),
    }
}

fn microseconds(micros: u64) -> Timestamp {
    Timestamp { seconds: (micros / 1_000_000) as i64, nanos: (micros % 1_000_000 * 1000) as i32 }
}

impl Event {
    pub fn new(bytes: Bytes) -> Option<Event> {
        (bytes.len() >= HEADER_BYTES).then_some(Event { bytes })
    }

    fn field(&self, at: usize, count: usize) -> u64 {
        (&self.bytes[at..]).little(count).unwrap_or_default()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..]
    }

    pub fn seconds(&self) -> u32 {
        self.field(0, 4) as u32
    }

    pub fn kind(&self) -> u8 {
        self.bytes[4]
    }

    /// Its size in the log.
    pub fn size(&self) -> u32 {
        self.field(9, 4) as u32
    }

    /// The low bits of where it ends in its file, or 0.
    pub fn end(&self) -> u32 {
        self.field(13, 4) as u32
    }

    /// Whether the server has made it up for this dump.
    pub fn is_artificial(&self) -> bool {
        self.field(17, 2) & ARTIFICIAL != 0
    }

    pub fn is_irrelevant(&self) -> bool {
        IRRELEVANT.contains(&self.kind()) || self.field(17, 2) & IGNORABLE != 0
    }

    /// Reads an event of one of the kinds of GTID.
    pub fn opening(&self) -> Option<Opening> {
        let (mut body, time) =
            (self.body(), Timestamp { seconds: self.seconds().into(), nanos: 0 });
        let mut opening = Opening { time, ..Opening::default() };
        let one = |origin, number| Some(Span { origin, first: number, last: number, server: None });
        match self.kind() {
            MARIADB_GTID => {
                const STANDALONE: u64 = 1;
                const IN_GROUP: u64 = 2;
                const OF_XA: u64 = 64 | 128;
                const NOT_DONE: u64 = 2 | 8;
                let (last, domain, flags) = (body.little(8)?, body.little(4)?, body.little(1)?);
                opening.gtid = Some(Span::of_mariadb(domain, self.field(5, 4) as u32, last));
                body.part(if flags & IN_GROUP == 0 { 0 } else { 8 })?;
                opening.begins = flags & STANDALONE == 0;
                opening.is_void =
                    flags & OF_XA == 0 && body.little(1).is_some_and(|more| more & NOT_DONE != 0);
            }
            TAGGED_GTID => {
                // A version, a size, the last field that must be known, and then fields with their numbers.
                let numbers = (0..24).map(|_| varying(&mut body)).collect::<Option<Vec<_>>>()?;
                let [.., 2, number] = numbers[..] else { return None };
                let uuid = uuid::Uuid::from_bytes(std::array::from_fn(|at| numbers[6 + at] as u8));
                let (3, length) = (varying(&mut body)?, varying(&mut body)?) else { return None };
                let tag = str::from_utf8(body.part(length as usize)?).ok()?;
                opening.gtid = one(format!("{uuid}:{tag}"), number >> 1);
                // The times of the commit here and, if that differs, at its origin.
                while let Some((field @ ..=7, value)) = varying(&mut body).zip(varying(&mut body)) {
                    opening.time = if field >= 6 { microseconds(value) } else { opening.time };
                }
            }
            kind => {
                const HAS_ORIGINAL: u64 = 1 << 55;
                let uuid = uuid::Uuid::from_slice(&body.part(17)?[1..]).ok()?;
                let number = body.little(8)?;
                opening.gtid = if kind == GTID { one(uuid.to_string(), number) } else { None };
                let here = body.part(17).and_then(|_| body.little(7)).unwrap_or(0);
                let original = if here & HAS_ORIGINAL == 0 { 0 } else { body.little(7)? };
                let micros =
                    [original, here & !HAS_ORIGINAL].into_iter().find(|micros| *micros > 0);
                opening.time = micros.map_or(time, microseconds);
            }
        }
        Some(opening)
    }

    /// Reads an event of one of the kinds of query.
    pub fn query(&self) -> Option<Query> {
        let mut body = self.body().get(8..)?;
        let (length, error, count) = (body.little(1)?, body.little(2)?, body.little(2)?);
        body.part(if self.kind() == LOAD_QUERY { 13 } else { 0 })?;
        let (mut variables, mut sql_mode, mut collations) = (body.part(count as usize)?, 0, (0, 0));
        // A variable does not tell its length, and those that matter here come first.
        while let Some(code @ (0 | 1 | 3 | 4 | 6)) = variables.little(1) {
            match code {
                1 => sql_mode = variables.little(8)?,
                4 => {
                    collations = (variables.little(2)? as u16, (variables.little(4)? >> 16) as u16)
                }
                6 => drop(variables.prefixed(1)?),
                _ => drop(variables.part(4)?),
            }
        }
        let database =
            String::from_utf8_lossy(&body.part(length as usize + 1)?[..length as usize]).into();
        let text = if self.kind() == COMPRESSED_QUERY {
            inflate(body)?
        } else {
            self.bytes.slice_ref(body)
        };
        let is_private = self.field(17, 2) & THREAD_SPECIFIC != 0;
        Some(Query { database, text, sql_mode, collations, has_failed: error != 0, is_private })
    }

    /// An XA transaction's name as `XA COMMIT` is logged with it, and whether it commits in one phase.
    pub fn prepared(&self) -> Option<(String, bool)> {
        let mut body = self.body();
        let (commits, format) = (body.little(1)? != 0, body.little(4)? as u32);
        let (global, branch) = (body.little(4)? as usize, body.little(4)? as usize);
        Some((xa_name(body.part(global)?, body.part(branch)?, format.into()), commits))
    }
}

/// In lower case.
pub fn xa_name(global: &[u8], branch: &[u8], format: u64) -> String {
    format!("x'{}',x'{}',{format}", hex::encode(global), hex::encode(branch))
}
