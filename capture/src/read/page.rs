//! Builds a page in its wire format. A page ends at a transaction boundary, unless its first
//! transaction alone exceeds the limits.

use std::collections::BTreeMap;

use prost::Message;
use sillage_log::{Id, Mark};
use sillage_proto::{
    Error, Result, limits,
    v1::{Page, PageLimits},
};

use super::{Scope, Transform, range::Range};
use crate::{Position, token::Token};

const SMALL_PAGE_BYTES: usize = 64 << 10;

/// The most rows and bytes that a page may hold.
#[derive(Clone, Copy)]
pub struct Limits {
    rows: usize,
    bytes: usize,
}

impl Limits {
    /// Checks a caller's limits, and fills in the defaults.
    pub fn new(asked: Option<PageLimits>) -> Result<Limits> {
        let asked = asked.unwrap_or_default();
        let rows = asked.max_rows.map_or(usize::MAX, |rows| rows as usize);
        let bytes = asked.max_bytes.map_or(limits::DEFAULT_PAGE_BYTES, |bytes| bytes as usize);
        if rows == 0 || bytes == 0 {
            let message = "a page limit is 0; raise it, or leave it out for the default";
            return Err(Error::invalid(message));
        }
        if bytes > limits::PAGE_BYTES {
            let message = "a page holds up to 64 MiB; lower max_bytes";
            return Err(Error::limit(limits::PAGE_BYTES, message));
        }
        Ok(Limits { rows, bytes })
    }

    /// The most bytes of a page that holds more than one row.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// The same limits, with the size capped at `bytes`.
    #[must_use]
    pub fn within(self, bytes: usize) -> Limits {
        Limits { bytes: self.bytes.min(bytes), ..self }
    }

    /// The limits in the form that a request carries.
    pub fn to_message(self) -> PageLimits {
        PageLimits { max_rows: self.rows.try_into().ok(), max_bytes: self.bytes.try_into().ok() }
    }

    /// Whether a page can hold `rows` rows of `bytes` in all. One row always fits.
    pub fn admit(self, rows: usize, bytes: usize) -> bool {
        rows <= 1 || (rows <= self.rows && bytes <= self.bytes)
    }
}

/// A `sillage.v1.Page` in its wire format, with the facts that a server needs without decoding it.
pub struct EncodedPage {
    /// The encoded message.
    pub bytes: Vec<u8>,
    /// The number of changes in the page.
    pub changes: usize,
    /// The position at the end of the page.
    pub position: Position,
    /// Whether more changes are ready.
    pub more: bool,
    /// Whether the page is the last of a closed range.
    pub last: bool,
    /// Whether the page ends inside a transaction.
    pub partial: bool,
}

/// Collects encoded changes until the page is full.
pub struct Builder {
    limits: Limits,
    bytes: Vec<u8>,
    now: Fill,
    /// The page without its last transaction.
    whole: Fill,
    /// The row at which each schema is first needed.
    schemas: BTreeMap<Id, usize>,
    partial: bool,
}

/// How much a page holds, and its last change.
#[derive(Clone, Copy, Default)]
struct Fill {
    rows: usize,
    bytes: usize,
    last: Mark,
}

impl Builder {
    pub fn new(limits: Limits) -> Builder {
        let (bytes, now, whole, schemas, partial) = Default::default();
        Builder { limits, bytes, now, whole, schemas, partial }
    }

    pub fn is_empty(&self) -> bool {
        self.now.rows == 0
    }

    /// Adds a change. If the change does not fit, returns the mark at which the page ends.
    pub fn push(&mut self, mark: Mark, schema: Id, payload: &[u8]) -> Option<Mark> {
        if mark.lsn() != self.now.last.lsn() {
            self.whole = self.now;
        }
        let next =
            Fill { rows: self.now.rows + 1, bytes: self.now.bytes + payload.len(), last: mark };
        if self.limits.admit(next.rows, next.bytes) {
            self.schemas.entry(schema).or_insert(self.now.rows);
            // Doubling would copy a large page several times over.
            if next.bytes > self.bytes.capacity().max(SMALL_PAGE_BYTES) {
                self.bytes.reserve(self.limits.bytes.min(limits::DEFAULT_PAGE_BYTES));
            }
            self.bytes.extend_from_slice(payload);
            self.now = next;
            return None;
        }
        if self.whole.rows == 0 {
            self.partial = true;
            return Some(self.now.last);
        }
        self.now = self.whole;
        self.bytes.truncate(self.now.bytes);
        Some(Mark::end_of(self.now.last.lsn()))
    }

    pub fn finish(
        mut self,
        scope: &Scope,
        transforms: &[Transform<'_>],
        range: &Range,
        mut position: Position,
        more: bool,
    ) -> EncodedPage {
        if let Some(share) = position.share.as_mut().filter(|_| !self.is_empty()) {
            share.delivered = position.after;
        }
        let needed = |id| self.schemas.get(&id).is_some_and(|&row| row < self.now.rows);
        let schemas = transforms.iter().flat_map(|transform| {
            let versions =
                transform.instance.versions.iter().filter(|version| needed(version.schema.id));
            versions.map(|version| transform.schema(&version.schema).into_owned())
        });
        let rest = Page {
            schemas: schemas.collect(),
            position: position.to_token(),
            through_lsn: position.after.through().to_string(),
            more,
            partial_transaction: self.partial,
            capture_stopped: scope.stopped,
            ..Page::default()
        };
        // Protobuf decodes concatenated messages as one.
        self.bytes.extend(rest.encode_to_vec());
        let (last, partial) = (range.closed && !more, self.partial);
        EncodedPage { bytes: self.bytes, changes: self.now.rows, position, more, last, partial }
    }
}
