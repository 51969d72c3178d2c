//! The events that have rows, and the table maps that say how those are stored.

use std::ops::Range;

use bytes::Bytes;

use super::event::{Event, inflate};
use crate::{connection::Reader, source::value::log::Storage};

/// The session had `foreign_key_checks` off.
const NO_FOREIGN_KEYS: u64 = 2;
/// The server, and not InnoDB, has enforced the foreign keys, and has logged their rows.
const LOGS_CASCADES: u64 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Insert,
    Update,
    Delete,
}

impl Kind {
    /// Of an event's type.
    pub fn of(code: u8) -> Option<Kind> {
        match code {
            23 | 30 | 166 | 169 => Some(Kind::Insert),
            24 | 31 | 39 | 167 | 170 => Some(Kind::Update),
            25 | 32 | 168 | 171 => Some(Kind::Delete),
            _ => None,
        }
    }
}

/// The number that a table map gives its table, and that the rows after it name.
pub fn table_number(event: &Event) -> Option<u64> {
    event.body().little(6)
}

pub struct TableMap<'a> {
    pub database: &'a str,
    pub table: &'a str,
    codes: &'a [u8],
    metadata: &'a [u8],
}

impl<'a> TableMap<'a> {
    pub fn read(event: &'a Event) -> Option<TableMap<'a>> {
        let mut body = event.body().get(8..)?;
        let mut name = || {
            let name = str::from_utf8(body.prefixed(1)?).ok();
            body.part(1).and(name)
        };
        let (database, table) = (name()?, name()?);
        Some(TableMap { database, table, codes: body.counted()?, metadata: body.counted()? })
    }

    pub fn count(&self) -> usize {
        self.codes.len()
    }

    /// `None` if it has a type that is not known.
    pub fn columns(&self) -> Option<Vec<Storage>> {
        let mut metadata = self.metadata;
        self.codes.iter().map(|code| Storage::read(*code, &mut metadata)).collect()
    }
}

/// A column of a row's image. A range is of the event's rows.
#[derive(Clone, PartialEq)]
pub enum Cell {
    /// The image lacks it.
    Absent,
    Null,
    Value(Range<usize>),
    /// How a JSON document differs from the one before.
    Partial(Range<usize>),
}

/// The rows of one event, of which those before `at` have been read.
#[derive(Clone)]
pub struct Rows {
    pub kind: Kind,
    /// Whether foreign keys have acted on other rows, which the log lacks.
    pub hides_cascades: bool,
    has_partial_json: bool,
    /// A bit for each column that an image has: before, and after.
    present: [Bytes; 2],
    pub bytes: Bytes,
    at: usize,
}

fn bit(bits: &[u8], at: usize) -> bool {
    bits.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}

impl Rows {
    /// `columns` is how many its table map has.
    pub fn read(event: &Event, columns: usize) -> Option<Rows> {
        let (code, mut body) = (event.kind(), event.body().get(6..)?);
        let (kind, flags) = (Kind::of(code)?, body.little(2)?);
        if matches!(code, 30..=39 | 169..) {
            let extra = body.little(2)?.checked_sub(2)?;
            body.part(extra as usize)?;
        }
        (body.packed()? == columns as u64).then_some(())?;
        let mut bitmap = || Some(event.bytes().slice_ref(body.part(columns.div_ceil(8))?));
        let first = bitmap()?;
        let present = [first.clone(), if kind == Kind::Update { bitmap()? } else { first }];
        let bytes = if code >= 166 { inflate(body)? } else { event.bytes().slice_ref(body) };
        let hides_cascades = kind != Kind::Insert && flags & (NO_FOREIGN_KEYS | LOGS_CASCADES) == 0;
        Some(Rows { kind, hides_cascades, has_partial_json: code == 39, present, bytes, at: 0 })
    }

    pub fn is_done(&self) -> bool {
        self.at >= self.bytes.len()
    }

    /// Reads the next row into its images before and after. The one that it lacks is empty.
    pub fn next(&mut self, columns: &[Storage], images: &mut [Vec<Cell>; 2]) -> Option<()> {
        let (mut rest, length) = (&self.bytes[self.at..], self.bytes.len());
        for (side, cells) in images.iter_mut().enumerate() {
            cells.clear();
            if self.kind == [Kind::Insert, Kind::Delete][side] {
                continue;
            }
            let is_json = |own: &&Storage| matches!(own, Storage::Json(_));
            let is_partial = side == 1 && self.has_partial_json && rest.packed()? & 1 == 1;
            let count = if is_partial { columns.iter().filter(is_json).count() } else { 0 };
            let (partial, present) = (rest.part(count.div_ceil(8))?, &self.present[side][..]);
            let count = (0..columns.len()).filter(|at| bit(present, *at)).count();
            let (nulls, mut seen, mut documents) = (rest.part(count.div_ceil(8))?, 0, 0);
            for (at, storage) in columns.iter().enumerate() {
                let is_partial = is_json(&storage) && bit(partial, documents);
                cells.push(match (bit(present, at), bit(nulls, seen)) {
                    (false, _) => Cell::Absent,
                    (true, true) => Cell::Null,
                    (true, false) => {
                        let (size, end) = (storage.take(&mut rest)?.len(), length - rest.len());
                        if is_partial {
                            Cell::Partial(end - size..end)
                        } else {
                            Cell::Value(end - size..end)
                        }
                    }
                });
                seen += usize::from(bit(present, at));
                documents += usize::from(is_json(&storage));
            }
        }
        // An insert of nothing but defaults can take no bytes at all.
        self.at = (length - rest.len()).max(self.at + 1);
        Some(())
    }
}
