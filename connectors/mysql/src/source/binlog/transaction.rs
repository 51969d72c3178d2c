//! Gathers a dump's events into transactions.
//!
//! The log has rows that were rolled back, and only a transaction's end tells. So each is read to its end
//! before any of it is given. An event that cannot be read is an error, and never passed over.

use std::{
    io::{self, BufReader, Read},
    ops::Range,
    path::PathBuf,
};

use sillage_proto::{Result, Timestamp};
use sillage_source::lost;

use super::{
    cursor::Cursor,
    dump::{Dump, Received},
    event::{self, Event, HEADER_BYTES, Opening},
    rows::Kind,
    spool::Spool,
};
use crate::connection::Reader;

/// The largest event that a server writes.
const EVENT_BYTES: usize = 1 << 30;
/// How much is inflated between two pauses for other tasks.
const SLICE_BYTES: usize = 1 << 20;

pub enum Step {
    /// The cursor has moved over what is no transaction.
    Passed,
    /// The server has begun a file without ending the last, as after a crash.
    Recovered,
    Transaction(Box<Transaction>),
}

#[derive(Default)]
pub struct Transaction {
    /// Where it starts.
    pub offset: u64,
    /// Its GTID, if it has one.
    pub name: String,
    pub time: Timestamp,
    pub xa: Option<Xa>,
    /// Its statements, table maps and rows.
    pub events: Spool,
    /// The indexes of the events whose rows were rolled back.
    pub undone: Vec<Range<usize>>,
}

/// A phase of the XA transaction of this name.
pub enum Xa {
    Prepare(String),
    Commit(String),
    Rollback(String),
}

/// A transaction that has yet to end.
struct Open {
    opening: Opening,
    transaction: Box<Transaction>,
    /// Each with how many events came before it.
    savepoints: Vec<(String, usize)>,
}

pub struct Log {
    pub dump: Dump,
    /// The place after the last step.
    pub cursor: Cursor,
    /// Every transaction of the cursor's GTIDs is before this offset.
    placed_from: u64,
    /// As [`Cursor::birth`], of the dump's file.
    birth: u32,
    /// Whether that file has yet to be ended.
    is_in_file: bool,
    open: Option<Open>,
    temp: PathBuf,
}

impl Log {
    /// `dump` is at `cursor`, or else has yet to come to `placed_from`.
    pub fn new(
        dump: Dump,
        cursor: Cursor,
        placed_from: u64,
        is_in_file: bool,
        temp: PathBuf,
    ) -> Log {
        Log { dump, birth: cursor.birth, cursor, placed_from, is_in_file, open: None, temp }
    }

    pub async fn next(&mut self) -> Result<Step> {
        loop {
            let start = self.dump.offset;
            let Received { event, hash, rest } = self.dump.next().await?;
            let last = (event.size(), hash);
            let has_ended = match event.kind() {
                event::ROTATE | event::STOP => {
                    self.is_in_file &= event.is_artificial();
                    if event.kind() == event::ROTATE {
                        continue;
                    }
                    false
                }
                event::FORMAT => {
                    // What a crash has cut off was rolled back.
                    (self.birth, self.open) = (event.seconds().max(1), None);
                    self.advance((0, 0));
                    let has_crashed = std::mem::replace(&mut self.is_in_file, true);
                    return Ok(if has_crashed { Step::Recovered } else { Step::Passed });
                }
                event::HEARTBEAT
                    if self.open.is_none() && self.dump.offset > self.cursor.offset =>
                {
                    self.advance((0, 0));
                    return Ok(Step::Passed);
                }
                event::HEARTBEAT if self.open.is_none() => return Ok(Step::Passed),
                _ if event.kind() == event::HEARTBEAT || event.is_artificial() => continue,
                event::INCIDENT => {
                    return Err(lost("the server says that its binlog lacks changes"));
                }
                event::GTID | event::ANONYMOUS_GTID | event::TAGGED_GTID | event::MARIADB_GTID => {
                    self.begin(
                        &event,
                        start.max(self.dump.offset.saturating_sub(event.size().into())),
                    )?;
                    false
                }
                event::PAYLOAD => Box::pin(self.inflate(event, rest)).await.map(|()| true)?,
                _ => self.take(event)?,
            };
            match self.open.take_if(|_| has_ended) {
                Some(Open { opening, mut transaction, .. }) => {
                    if opening.is_void {
                        transaction.events = Spool::default();
                    }
                    self.cursor.is_anonymous = opening.gtid.is_none();
                    opening.gtid.into_iter().for_each(|gtid| self.cursor.gtids.add(gtid));
                    self.advance(last);
                    return Ok(Step::Transaction(transaction));
                }
                None if self.open.is_none() => {
                    self.advance(last);
                    return Ok(Step::Passed);
                }
                None => {}
            }
        }
    }

    fn advance(&mut self, (size, hash): (u32, u32)) {
        let (cursor, offset) = (&mut self.cursor, self.dump.offset);
        let birth = if offset >= self.placed_from { self.birth } else { 0 };
        (cursor.offset, cursor.birth, cursor.last_size, cursor.last_hash) =
            (offset, birth, size, hash);
    }

    fn begin(&mut self, event: &Event, offset: u64) -> Result<()> {
        let opening = event.opening().filter(|_| self.open.is_none());
        let opening =
            opening.ok_or_else(|| self.dump.damaged("a transaction has no start or no end"))?;
        let name = opening.gtid.as_ref().map(|gtid| gtid.text()).unwrap_or_default();
        let transaction =
            Box::new(Transaction { offset, name, time: opening.time, ..Transaction::default() });
        self.open = Some(Open { opening, transaction, savepoints: Vec::new() });
        Ok(())
    }

    /// Takes an event of a transaction, and says whether that ends with it.
    fn take(&mut self, event: Event) -> Result<bool> {
        let kind = event.kind();
        let is_query = matches!(kind, event::QUERY | event::COMPRESSED_QUERY | event::LOAD_QUERY);
        let has_rows = kind == event::TABLE_MAP || Kind::of(kind).is_some();
        let damaged = || self.dump.damaged(&format!("an event of type {kind} is not understood"));
        if !(is_query || has_rows || matches!(kind, event::XID | event::XA_PREPARE)) {
            return if event.is_irrelevant() { Ok(false) } else { Err(damaged()) };
        }
        let open = self.open.as_mut().ok_or_else(damaged)?;
        if kind == event::XID {
            return Ok(true);
        } else if kind == event::XA_PREPARE {
            let (name, commits) = event.prepared().ok_or_else(damaged)?;
            open.transaction.xa = (!commits).then_some(Xa::Prepare(name));
            return Ok(true);
        } else if is_query
            && let Some(has_ended) = open.control(&event.query().ok_or_else(damaged)?.text)
        {
            return Ok(has_ended);
        }
        open.transaction.events.push(event, &self.temp)?;
        Ok(is_query && !open.opening.begins)
    }

    /// Takes the events of a compressed transaction, a few at a time.
    async fn inflate(
        &mut self,
        event: Event,
        rest: Option<Box<dyn Read + Send + Sync>>,
    ) -> Result<()> {
        let body =
            rest.unwrap_or_else(|| Box::new(io::Cursor::new(event.bytes().slice(HEADER_BYTES..))));
        let damaged = |log: &Log| log.dump.damaged("a compressed transaction does not inflate");
        let (mut inner, mut left) = inflater(body).ok_or_else(|| damaged(self))?;
        let (mut has_ended, mut unpaused) = (false, 0);
        while left > 0 {
            let event =
                read_event(&mut inner, left).filter(|_| !has_ended).ok_or_else(|| damaged(self))?;
            (left, unpaused) = (left - u64::from(event.size()), unpaused + event.bytes().len());
            has_ended = self.take(event)?;
            if unpaused >= SLICE_BYTES {
                unpaused = 0;
                tokio::task::yield_now().await;
            }
        }
        if has_ended { Ok(()) } else { Err(damaged(self)) }
    }
}

impl Open {
    /// If the statement only controls the transaction, whether it ends that. The server writes these itself.
    fn control(&mut self, text: &[u8]) -> Option<bool> {
        let after = |start: &str| {
            Some(
                String::from_utf8_lossy(text.strip_prefix(start.as_bytes())?).trim().to_lowercase(),
            )
        };
        // A name's quotes depend on the session's mode.
        let bare = |name: String| name.replace(['`', '"'], "");
        let (count, transaction) = (self.transaction.events.count(), &mut *self.transaction);
        if text == b"BEGIN" || text.starts_with(b"XA START") {
            self.opening.begins = true;
        } else if text == b"COMMIT" {
            return Some(true);
        } else if text == b"ROLLBACK" {
            transaction.undone = std::iter::once(0..count).collect();
            return Some(true);
        } else if let Some(xa) =
            after("XA COMMIT").map(Xa::Commit).or(after("XA ROLLBACK").map(Xa::Rollback))
        {
            transaction.xa = Some(xa);
            return Some(true);
        } else if let Some(name) = after("SAVEPOINT") {
            self.savepoints.push((bare(name), count));
        } else if let Some(name) = after("ROLLBACK TO").map(bare) {
            // One that is not in the log was set before the first write.
            let at = self.savepoints.iter().rposition(|own| own.0 == name);
            let from = at.map_or(0, |at| self.savepoints[at].1);
            self.savepoints.truncate(at.map_or(0, |at| at + 1));
            transaction.undone.retain(|own| own.start < from);
            transaction.undone.push(from..count);
        } else if !text.starts_with(b"XA END") {
            return None;
        }
        Some(false)
    }
}

/// What a compressed transaction inflates to, and how long that is. Fields come first, each a number, a
/// length and a value.
fn inflater(mut body: Box<dyn Read + Send + Sync>) -> Option<(Box<dyn Read + Send + Sync>, u64)> {
    const HEAD_BYTES: u64 = 64;
    let (mut head, mut fields) = (Vec::new(), [None; 4]);
    body.by_ref().take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let mut rest = &head[..];
    while let field @ 1.. = rest.packed()? {
        let value = rest.counted()?.packed();
        fields.get_mut(field as usize).into_iter().for_each(|own| *own = value);
    }
    let body = io::Cursor::new(rest.to_vec()).chain(body);
    match fields {
        [_, _, Some(0), Some(size)] => {
            Some((Box::new(BufReader::new(zstd::Decoder::new(body).ok()?)), size))
        }
        [_, Some(size), Some(255), _] => Some((Box::new(body), size)),
        _ => None,
    }
}

fn read_event(from: &mut impl Read, most: u64) -> Option<Event> {
    let mut bytes = vec![0; HEADER_BYTES];
    from.read_exact(&mut bytes).ok()?;
    let size = (&bytes[9..]).little(4).filter(|size| *size <= most)? as usize;
    (HEADER_BYTES..=EVENT_BYTES).contains(&size).then(|| bytes.resize(size, 0))?;
    from.read_exact(&mut bytes[HEADER_BYTES..]).ok()?;
    Event::new(bytes.into())
}
