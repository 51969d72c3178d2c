//! How keys and values are laid out in a store's files. This is a stored format.
//!
//! A block is read, checksummed and cached whole, so a large value would slow down reads of every
//! other key in its block. A large value is therefore split into pieces. The first piece, the
//! *head*, stays under the value's key. The other pieces sort after all ordinary keys, where only a
//! read of that value goes.
//!
//! ```text
//! key                             the value, or its head; a leading FF of the key becomes FF 00
//! FF 01 key                       the length of a large value:u32                 (big-endian)
//! FF 02 key_length:u16 key n:u32  its piece n, from 1
//! ```
//!
//! All pieces of one value are in one run, and the run that replaces the value also removes its
//! pieces.

use std::{borrow::Cow, ops::Bound, path::Path};

use bytes::{Buf, Bytes};
use lsm_tree::Slice;

use super::item::Pair;
use crate::{
    Error, Result,
    store::{Span, batch::Write},
};

pub const PIECE_BYTES: usize = 32 << 10;

const ESCAPE: &[u8] = &[0xFF, 0];
pub const LENGTHS: &[u8] = &[0xFF, 1];
pub const PIECES: &[u8] = &[0xFF, 2];

pub type StoredSpan = (Bound<Slice>, Bound<Slice>);

pub fn stored_key(key: &[u8]) -> Cow<'_, [u8]> {
    match key {
        [0xFF, rest @ ..] => [ESCAPE, rest].concat().into(),
        _ => key.into(),
    }
}

#[inline]
pub fn plain_key(stored: Slice) -> Slice {
    match stored.strip_prefix(ESCAPE) {
        Some(rest) => [&[0xFF], rest].concat().into(),
        None => stored,
    }
}

pub fn stored_span(span: Span<'_>) -> StoredSpan {
    let stored = |key| Slice::from(&*stored_key(key));
    let end = match span.1 {
        Bound::Unbounded => Bound::Excluded(LENGTHS.into()),
        end => end.map(stored),
    };
    (span.0.map(stored), end)
}

/// For a whole value, whether it is stored as a head and a length. For the bytes stored under a
/// key, whether they may be a head.
pub fn is_large(value: &[u8]) -> bool {
    value.len() >= PIECE_BYTES
}

pub fn head(value: &[u8]) -> Slice {
    value[..value.len().min(PIECE_BYTES)].into()
}

/// The pair that is stored under the key of `write`.
pub fn stored_head(write: Write<'_>) -> Pair {
    (Slice::from(&*stored_key(write.key)), write.value.map(head))
}

pub fn length_key(key: &[u8]) -> Slice {
    [LENGTHS, key].concat().into()
}

fn piece_key(key: &[u8], number: usize) -> Slice {
    [PIECES, &(key.len() as u16).to_be_bytes(), key, &(number as u32).to_be_bytes()].concat().into()
}

/// The pair that records the length of a large value, or a tombstone for that length.
pub fn length(key: &[u8], value: Option<&[u8]>) -> Pair {
    (length_key(key), value.map(|value| (value.len() as u32).to_be_bytes()[..].into()))
}

/// The pieces of `value` after its head, and then tombstones for any further pieces that an old
/// value of `old_length` had.
pub fn pieces(key: Slice, value: &[u8], old_length: usize) -> impl Iterator<Item = Pair> + use<'_> {
    (1..value.len().max(old_length).div_ceil(PIECE_BYTES)).map(move |number| {
        (piece_key(&key, number), value.chunks(PIECE_BYTES).nth(number).map(Slice::from))
    })
}

pub fn parse_length(mut bytes: &[u8], path: &Path) -> Result<usize> {
    Ok(bytes.try_get_u32().map_err(|error| Error::damaged(path, error))? as usize)
}

/// Reassembles the value of `key` from `head`, the bytes stored under the key. `find` looks up a
/// stored key, and `path` is for errors.
pub fn join(
    key: &[u8],
    head: &[u8],
    path: &Path,
    find: impl Fn(&[u8]) -> Result<Option<Slice>>,
) -> Result<Bytes> {
    let length = if is_large(head) { find(&length_key(key))? } else { None };
    // Copy, as a shared slice would keep its whole block in memory.
    let Some(length) = length else { return Ok(Bytes::copy_from_slice(head)) };
    let length = parse_length(&length, path)?;
    let mut value = Vec::with_capacity(length);
    value.extend_from_slice(head);
    for number in 1..length.div_ceil(PIECE_BYTES) {
        value.extend_from_slice(&find(&piece_key(key, number))?.unwrap_or_default());
    }
    if value.len() != length {
        return Err(Error::damaged(path, "a piece of a large value is missing"));
    }
    Ok(value.into())
}
