//! The net effect of a commit: for each row that it touched, what it left and what had been there.
//!
//! Rows of a table with no key are told apart only by their values, so there the effect is a count of copies.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use sillage_core::state::past::TableChanges;
use sillage_log::image;
use sillage_memory::Lease;
use sillage_storage::fault::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::spool::{Span, Spool};

/// What an entry takes of memory, with its place in the maps that are built here.
pub const ENTRY_BYTES: usize = 2 * size_of::<Entry>() + 64;

/// One row on its way back.
pub struct Entry {
    /// The place of its table.
    pub table: u32,
    /// The number of its last change in the commit.
    pub last: u64,
    /// As the script so far leaves it.
    pub now: Option<Span>,
    /// As it was before the commit.
    pub wanted: Option<Span>,
    /// How many equal rows it stands for, and how many more there are that stay.
    pub copies: u32,
    pub others: u32,
    /// Whether the commit has deleted it, if only to insert it again.
    pub was_deleted: bool,
}

pub struct Net {
    pub images: Spool,
    pub entries: Vec<Entry>,
    /// For a row that was changed several times, what it was in between, the earliest first.
    pub between: BTreeMap<u32, Vec<Span>>,
    /// How many bytes `between` takes.
    pub between_bytes: usize,
}

/// Visits each row that a table had after the commit.
pub type Rows<'a> = dyn Fn(&mut dyn FnMut(&[u8])) -> Result<()> + 'a;

impl Net {
    fn cover(&self, lease: &Lease) -> Result<()> {
        Ok(lease.cover(self.entries.len() * ENTRY_BYTES + self.between_bytes)?)
    }

    pub fn add_keyed(&mut self, table: u32, changes: &TableChanges, lease: &Lease) -> Result<()> {
        let (key, mut known) = (&changes.table().def.primary_key, HashMap::new());
        let first = self.entries.len();
        let key_of = |row: &Bytes| xxh3_128(&image::project(row, key));
        changes.each(|last, [before, after]| {
            // An update whose key is spelled anew is a delete and an insert.
            let is_moved =
                before.as_ref().zip(after.as_ref()).is_some_and(|(a, b)| key_of(a) != key_of(b));
            let changes = if is_moved {
                [(before, None), (None, after)]
            } else {
                [(before, after), (None, None)]
            };
            for (before, after) in changes {
                let Some(key) = before.as_ref().or(after.as_ref()).map(key_of) else { continue };
                let (now, fresh) = (
                    after.map(|row| self.images.add(&row)).transpose()?,
                    self.entries.len() as u32,
                );
                let place = *known.entry(key).or_insert(fresh);
                if let Some(entry) = self.entries.get_mut(place as usize) {
                    (entry.last, entry.was_deleted) = (last, entry.was_deleted || now.is_none());
                    self.between
                        .entry(place)
                        .or_default()
                        .extend(std::mem::replace(&mut entry.now, now));
                    self.between_bytes += 128;
                } else {
                    let wanted = before.map(|row| self.images.add(&row)).transpose()?;
                    self.entries.push(Entry {
                        table,
                        last,
                        now,
                        wanted,
                        copies: 1,
                        others: 0,
                        was_deleted: now.is_none(),
                    });
                }
            }
            self.cover(lease)
        })?;
        // What was deleted and what was then inserted under its key are two rows.
        for place in first..self.entries.len() {
            let Entry { now: Some(now), wanted: Some(wanted), was_deleted: true, .. } =
                self.entries[place]
            else {
                continue;
            };
            if self.images.read(now)? != self.images.read(wanted)? {
                self.entries.push(Entry {
                    wanted: None,
                    was_deleted: false,
                    ..self.entries[place]
                });
                self.entries[place].now = None;
                self.cover(lease)?;
            }
        }
        Ok(())
    }

    pub fn add_keyless(
        &mut self,
        table: u32,
        changes: &TableChanges,
        rows_after: &Rows<'_>,
        lease: &Lease,
    ) -> Result<()> {
        // For each distinct row: its entry, how many copies the commit has added, and how many it left.
        let mut known = HashMap::<u128, (usize, i64, u32)>::new();
        changes.each(|last, images| {
            for (row, added) in
                images.into_iter().zip([-1, 1]).filter_map(|(row, added)| Some((row?, added)))
            {
                let found = known.entry(xxh3_128(&row)).or_insert((self.entries.len(), 0, 0));
                found.1 += added;
                if found.0 == self.entries.len() {
                    let now = Some(self.images.add(&row)?);
                    self.entries.push(Entry {
                        table,
                        last,
                        now,
                        wanted: now,
                        copies: 1,
                        others: 0,
                        was_deleted: true,
                    });
                }
                self.entries[found.0].last = last;
            }
            self.cover(lease)
        })?;
        rows_after(&mut |row| {
            known.get_mut(&xxh3_128(row)).into_iter().for_each(|found| found.2 += 1)
        })?;
        for (place, added, left) in known.into_values() {
            let entry = &mut self.entries[place];
            entry.copies = added.unsigned_abs() as u32;
            entry.others = left.saturating_sub(added.max(0) as u32);
            (entry.now, entry.wanted) =
                (entry.now.filter(|_| added > 0), entry.wanted.filter(|_| added < 0));
        }
        Ok(())
    }
}
