//! Decodes the messages of `pgoutput`, protocol version 1. In that version a transaction is sent
//! whole, only after it has committed, and without what its savepoints rolled back.

use bytes::{Buf, Bytes};
use sillage_proto::{Result, name::TableName};

use crate::{connection::malformed, source::stored::Commit};

/// PostgreSQL counts time from the year 2000.
pub const EPOCH_MICROS: i64 = 946_684_800_000_000;

#[derive(Debug, PartialEq)]
pub enum Message {
    Begin(Begin),
    /// Ends a transaction, with the LSN at which its commit record ends.
    Commit(u64),
    /// Comes before a table's first row, and again when its definition may have changed.
    Relation(Relation),
    /// An insert, an update or a delete, with its table's OID. [`change`] reads it.
    Row(u32, Bytes),
    Truncate(Vec<u32>),
    /// What a transaction has logged with `pg_logical_emit_message`, and its prefix.
    Logical(String, Bytes),
    /// A message that says nothing about rows.
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Begin {
    pub commit: Commit,
    pub xid: u32,
}

#[derive(Debug, PartialEq)]
pub struct Relation {
    pub oid: u32,
    pub name: TableName,
    /// As `relreplident`.
    pub identity: u8,
    /// In the order of their attnums, which are not sent.
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug, PartialEq)]
pub struct RelationColumn {
    pub is_identity: bool,
    pub name: String,
    pub type_oid: u32,
    pub typmod: i32,
}

/// An old row has true values only in the columns of the replica identity.
#[derive(Debug, PartialEq)]
pub enum Change<'a> {
    Insert(Vec<Cell<'a>>),
    Update { old: Option<Vec<Cell<'a>>>, new: Vec<Cell<'a>> },
    Delete(Vec<Cell<'a>>),
}

#[derive(Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// A TOASTed value that the update has not changed, and that is not sent.
    Unchanged,
    Text(&'a [u8]),
}

pub fn change(mut row: &[u8]) -> Result<Change<'_>> {
    let head = row.split_off(..5);
    head.and_then(|head| tuples(head[0], &mut row))
        .ok_or_else(|| malformed("a pgoutput row that does not read"))
}

pub fn decode(mut body: Bytes) -> Result<Message> {
    message(&mut body).ok_or_else(|| malformed("a pgoutput message that does not read"))
}

fn message(body: &mut Bytes) -> Option<Message> {
    if let [b'I' | b'U' | b'D', rest @ ..] = &body[..] {
        return Some(Message::Row(u32::from_be_bytes(*rest.first_chunk()?), std::mem::take(body)));
    }
    Some(match body.try_get_u8().ok()? {
        b'B' => {
            let start = body.try_get_u64().ok()?;
            let time_micros = body.try_get_i64().ok()?.checked_add(EPOCH_MICROS)?;
            let commit = Commit { start, time_micros };
            Message::Begin(Begin { commit, xid: body.try_get_u32().ok()? })
        }
        b'C' => {
            take(body, 9)?;
            Message::Commit(body.try_get_u64().ok()?)
        }
        b'R' => Message::Relation(relation(body)?),
        b'M' => {
            let is_transactional = take(body, 9)?[0] & 1 == 1;
            let (prefix, length) = (name(body)?, body.try_get_u32().ok()?);
            let content = take(body, length as usize)?;
            if is_transactional { Message::Logical(prefix, content) } else { Message::Other }
        }
        b'T' => {
            let count = body.try_get_u32().ok()?;
            take(body, 1)?;
            Message::Truncate((0..count).map(|_| body.try_get_u32().ok()).collect::<Option<_>>()?)
        }
        // An origin, a type, and the stream abort that some servers send unasked.
        b'O' | b'Y' | b'A' => Message::Other,
        _ => return None,
    })
}

fn take(body: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= body.len()).then(|| body.split_to(length))
}

fn name(body: &mut Bytes) -> Option<String> {
    let length = body.iter().position(|&byte| byte == 0)?;
    Some(String::from_utf8_lossy(&body.split_to(length + 1)[..length]).into())
}

fn relation(body: &mut Bytes) -> Option<Relation> {
    let (oid, schema, table) = (body.try_get_u32().ok()?, name(body)?, name(body)?);
    let (identity, count) = (body.try_get_u8().ok()?, body.try_get_u16().ok()?);
    let column = |_| {
        Some(RelationColumn {
            is_identity: body.try_get_u8().ok()? & 1 == 1,
            name: name(body)?,
            type_oid: body.try_get_u32().ok()?,
            typmod: body.try_get_i32().ok()?,
        })
    };
    let columns = (0..count).map(column).collect::<Option<_>>()?;
    Some(Relation { oid, name: TableName::new(schema, table), identity, columns })
}

fn tuples<'a>(tag: u8, body: &mut &'a [u8]) -> Option<Change<'a>> {
    Some(match (tag, tuple(body)?) {
        (b'I', (b'N', new)) => Change::Insert(new),
        (b'U', (b'N', new)) => Change::Update { old: None, new },
        (b'U', (b'K' | b'O', old)) => Change::Update { old: Some(old), new: tuple(body)?.1 },
        (b'D', (b'K' | b'O', old)) => Change::Delete(old),
        _ => return None,
    })
}

fn tuple<'a>(body: &mut &'a [u8]) -> Option<(u8, Vec<Cell<'a>>)> {
    let (kind, count) = (body.try_get_u8().ok()?, body.try_get_u16().ok()?);
    let mut cells = Vec::with_capacity(count.into());
    for _ in 0..count {
        cells.push(match body.try_get_u8().ok()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => {
                let length = body.try_get_u32().ok()?;
                Cell::Text(body.split_off(..length as usize)?)
            }
            _ => return None,
        });
    }
    Some((kind, cells))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_reads_whole_or_not_at_all() {
        let update = Bytes::from_static(b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u");
        let expected = Change::Update {
            old: Some(vec![Cell::Text(b"1"), Cell::Null]),
            new: vec![Cell::Text(b"2"), Cell::Unchanged],
        };
        let row = |length| match decode(update.slice(..length)) {
            Ok(Message::Row(7, row)) => Some(row),
            _ => None,
        };
        assert_eq!(change(&row(update.len()).unwrap()), Ok(expected));
        assert!((0..update.len()).filter_map(row).all(|row| change(&row).is_err()));
        assert!((0..5).all(|length| decode(update.slice(..length)).is_err()));
    }

    #[test]
    fn a_stray_stream_abort_is_passed_over() {
        assert_eq!(decode(Bytes::from_static(b"A\0\0\0\x09\0\0\0\x0A")), Ok(Message::Other));
    }
}
