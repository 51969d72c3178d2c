//! The keys of a table's rows and index entries, and lookups by those keys.
//!
//! A row lies under its primary key, or under a serial number if the table has none. An index entry
//! holds the key of its row. A row records the version of the table that it was written under, and
//! is upgraded as it is read, so adding or dropping a column need not rewrite it.

use std::ops::{Bound, ControlFlow};

use bytes::{BufMut, Bytes};
use prost::Message;
use sillage_log::{IndexDef, Shift, image};
use sillage_proto::{
    Error, excerpt, limits,
    types::Collation,
    v1::{Row, Value},
};
use sillage_sql::{Datum, Seek};
use sillage_storage::fault::Result;

use super::{
    Table,
    cells::{self, Cells},
    keys::{self, Part, Stored},
    order,
};

/// Precedes the entries of a link index whose text cannot be folded.
pub const LINK_ODD: u8 = 1;

/// Which key of a table a caller's values are looked up in.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    Primary,
    Unique(&'a IndexDef),
    /// The table has no primary key, so the key is a whole row.
    WholeRow,
}

/// A row, upgraded to the table's latest version, and its key in the store.
pub struct Found {
    pub key: Bytes,
    pub stored: Stored,
}

/// An image after these columns have been added and dropped.
pub fn shifted(body: &[u8], shifts: &[Shift]) -> Vec<u8> {
    let mut values: Vec<_> = image::values(body).map(std::borrow::Cow::from).collect();
    for shift in shifts {
        match shift.dropped.map(|place| place as usize) {
            Some(place) => drop(values.drain(place.min(values.len())..values.len().min(place + 1))),
            None => values.push(image::encode(&shift.fill).into()),
        }
    }
    values.concat()
}

impl Table {
    pub(crate) fn access(&self, index: &str) -> Result<Access<'_>, Error> {
        Ok(match index {
            "" if self.def.primary_key.is_empty() => Access::WholeRow,
            "" => Access::Primary,
            name => Access::Unique(self.index(name)?),
        })
    }

    /// Turns a value into the form that the column at `place` stores.
    pub(crate) fn admit(&self, place: usize, value: &mut Value) -> Result<(), Error> {
        let admitted = self.def.columns[place].admit_as(self.type_at(place), value);
        admitted.map_err(|error| self.of_column(place, error))
    }

    /// Turns the image of a whole row into its stored form. Most are in it already, and are not copied.
    pub(crate) fn admit_image(&self, given: Bytes) -> Result<Bytes, Error> {
        // `stored` has the admitted values up to the byte `copied` of `given`.
        let (mut stored, mut copied, mut read, mut count) = (Vec::new(), 0, 0, 0);
        for (column, field) in self.def.columns.iter().zip(image::values(&given)) {
            let admitted = match field {
                image::NULL => Ok(None),
                _ => column.admit_encoded(self.type_at(count), field),
            };
            if let Some(value) = admitted.map_err(|error| self.of_column(count, error))? {
                stored.reserve(given.len() - copied);
                stored.extend_from_slice(&given[copied..read]);
                image::put(&value, &mut stored);
                copied = read + field.len();
            }
            (read, count) = (read + field.len(), count + 1);
        }
        if (read, count) != (given.len(), self.def.columns.len()) {
            return Err(self.miscounted(image::values(&given).count(), self.def.columns.len()));
        } else if copied == 0 {
            return Ok(given);
        }
        stored.extend_from_slice(&given[copied..]);
        Ok(stored.into())
    }

    fn of_column(&self, place: usize, mut error: Error) -> Error {
        let name = &self.def.columns[place].name;
        error.message = format!("column {} of {}: {}", excerpt(name), self.quoted(), error.message);
        error.with("column", name)
    }

    pub(crate) fn miscounted(&self, given: usize, expected: usize) -> Error {
        let table = self.quoted();
        Error::invalid(format!(
            "a row for {table} has {given} values for {expected} columns; give one for each"
        ))
    }

    /// The first values of a row, as far as any key or index of the table reaches.
    pub(crate) fn keyed_values(&self, image: &[u8]) -> Result<Row> {
        let indexed = self.def.indexes.iter().flat_map(|index| &index.columns);
        let count = indexed.chain(&self.def.primary_key).max().map_or(0, |last| last + 1);
        Ok(keys::decode(image::head(image, count as usize))?)
    }

    /// Admits each of `values`, which belong to the columns at `places`.
    pub(crate) fn admit_all(&self, places: &[u32], values: &mut [Value]) -> Result<(), Error> {
        places.iter().zip(values).try_for_each(|(&place, value)| self.admit(place as usize, value))
    }

    /// Appends to `key` the order-preserving encoding of `values`, which belong to the columns at
    /// `places`. Returns `None` if any value is NULL.
    pub(crate) fn sortable<'v>(
        &self,
        mut key: Vec<u8>,
        places: &[u32],
        values: impl Iterator<Item = &'v Value>,
    ) -> Option<Vec<u8>> {
        for (&place, value) in places.iter().zip(values) {
            value.kind.as_ref()?;
            order::put(self.type_at(place as usize).kind(), value, &mut key);
        }
        Some(key)
    }

    pub(crate) fn prefix(&self, index: Option<&IndexDef>) -> Vec<u8> {
        match index {
            Some(index) => keys::index(self.def.id, index.id),
            None => keys::table_part(self.def.id, Part::Rows),
        }
    }

    /// The key prefix of the entries that have `values` in the leading columns of `index` or, with
    /// no index, of the primary key. `None` if a value is NULL and the key is unique, as a unique
    /// key has no entries for NULL.
    pub(crate) fn entry<'v>(
        &self,
        index: Option<&IndexDef>,
        values: impl Iterator<Item = &'v Value>,
    ) -> Option<Vec<u8>> {
        let (mut key, places) = (self.prefix(index), self.key_places(index));
        if index.is_none_or(|index| !index.shared) {
            return self.sortable(key, places, values);
        } else if index.is_some_and(|index| index.is_link) {
            return self.link_entry(key, places, values.cloned().collect());
        }
        for (&place, value) in places.iter().zip(values) {
            key.push(1 + u8::from(value.is_null()));
            order::put(self.type_at(place as usize).kind(), value, &mut key);
        }
        Some(key)
    }

    /// Under a collation by which different text can be equal, printable ASCII is listed without its case
    /// and its padding, and all other text apart, after [`LINK_ODD`].
    fn link_entry(&self, mut key: Vec<u8>, places: &[u32], mut all: Vec<Value>) -> Option<Vec<u8>> {
        let mut is_odd = false;
        for (&place, value) in places.iter().zip(&mut all) {
            let collation = self.type_at(place as usize).collation;
            match value.as_text().filter(|_| collation == Collation::Nondeterministic) {
                Some(text) if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => {
                    *value = text.trim_end_matches(' ').to_ascii_lowercase().into()
                }
                text => is_odd |= text.is_some(),
            }
        }
        key.push(if is_odd { LINK_ODD } else { 0 });
        self.sortable(key, places, all.iter())
    }

    /// Adds and removes the columns that the table has gained and lost since the row was written.
    pub(crate) fn upgrade(&self, mut stored: Stored) -> Stored {
        if let Some(body) = self.upgraded(stored.version, &stored.body) {
            stored.body = body.into();
        }
        stored
    }

    /// The same for an image of the definition `version`. `None` if it stays as it is.
    pub(crate) fn upgraded(&self, version: u32, body: &[u8]) -> Option<Vec<u8>> {
        let shifts = &self.def.shifts;
        let missed = &shifts[shifts.partition_point(|shift| shift.version <= version)..];
        (!missed.is_empty()).then(|| shifted(body, missed))
    }

    /// The row that lies at `key`.
    pub(crate) fn row_at(
        &self,
        cells: &(impl Cells + ?Sized),
        key: Bytes,
    ) -> Result<Option<Found>> {
        Ok(cells.cell(&key)?.map(|stored| Found { key, stored: self.upgrade(stored) }))
    }

    /// The keys of the entries that a seek asks for, from the first up to but without the second. Where
    /// the seek names all of a unique key, the first is that entry's.
    pub(crate) fn span(&self, index: Option<&IndexDef>, seek: &Seek<'_>) -> (Vec<u8>, Vec<u8>) {
        let equal: Vec<Value> = seek.equal.iter().map(Datum::to_value).collect();
        // No key is this long, so one that is cut short bounds the same rows or more.
        let entry = |last: Option<&Datum>| {
            let last = last.map(Datum::to_value);
            let mut entry = self.entry(index, equal.iter().chain(&last)).unwrap_or_default();
            let is_whole = entry.len() <= 2 * limits::KEY_BYTES;
            entry.truncate(2 * limits::KEY_BYTES);
            (entry, is_whole)
        };
        let (prefix, _) = entry(None);
        let edge = |bound: Bound<&Datum>, is_high: bool| match bound {
            Bound::Unbounded if is_high => cells::after(&prefix),
            Bound::Unbounded => prefix.clone(),
            Bound::Included(value) | Bound::Excluded(value) => {
                let (entry, is_whole) = entry(Some(value));
                let takes_it = !is_whole || matches!(bound, Bound::Included(_));
                if takes_it == is_high { cells::after(&entry) } else { entry }
            }
        };
        (edge(seek.low, false), edge(seek.high, true))
    }

    /// Visits the rows whose entries in an index, or in the primary key, lie in a range of keys.
    pub(crate) fn walk(
        &self,
        cells: &(impl Cells + ?Sized),
        index: Option<&IndexDef>,
        span: (&[u8], &[u8]),
        mut visit: impl FnMut(Found) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let rows = self.prefix(None);
        cells::walk(cells, span, |key, stored| {
            let found = match index {
                None => Some(Found { key, stored: self.upgrade(stored) }),
                Some(_) => self.row_at(cells, keys::join(&[&rows, &stored.body]))?,
            };
            found.map_or(Ok(ControlFlow::Continue(())), &mut visit)
        })
    }

    /// Visits all rows of the table.
    pub(crate) fn each_row(
        &self,
        cells: &(impl Cells + ?Sized),
        visit: impl FnMut(Found) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let rows = self.prefix(None);
        self.walk(cells, None, (&rows, &cells::after(&rows)), visit)
    }

    /// The key of a row's entry in `index` or in the primary key, as [`Table::entry`] makes it.
    /// Fails if the key is too long.
    pub(crate) fn key_of(
        &self,
        index: Option<&IndexDef>,
        row: &[Value],
    ) -> Result<Option<Bytes>, Error> {
        let places = self.key_places(index);
        let prefix = keys::TABLE_PART_BYTES + index.map_or(0, |own| size_of_val(&own.id));
        let most = prefix + limits::KEY_BYTES;
        match self.entry(index, places.iter().map(|&place| &row[place as usize])) {
            Some(key) if key.len() > most => {
                let columns = self.names(places).join(", ");
                let message = format!(
                    "the key ({columns}) of a row of {} is over 4 KiB; key it by something shorter",
                    self.quoted()
                );
                Err(Error::limit(limits::KEY_BYTES, message))
            }
            key => Ok(key.map(Bytes::from)),
        }
    }

    /// The key under which a table with no primary key lists the rows that equal `image`.
    pub(crate) fn hash_key(&self, image: &[u8]) -> Vec<u8> {
        let mut key = keys::table_part(self.def.id, Part::Hashes);
        key.put_u128(xxhash_rust::xxh3::xxh3_128(image));
        key
    }

    /// Looks a row up by a caller's key, whose values are first converted to their stored form.
    pub(crate) fn find(
        &self,
        cells: &(impl Cells + ?Sized),
        access: Access<'_>,
        key: &mut Row,
    ) -> Result<Option<Found>> {
        let all: Vec<u32>;
        let (index, places) = match access {
            Access::Primary => (None, &self.def.primary_key),
            Access::Unique(index) => (Some(index), &index.columns),
            Access::WholeRow => {
                all = (0..self.def.columns.len() as u32).collect();
                (None, &all)
            }
        };
        if key.values.len() != places.len() {
            let (given, columns) = (key.values.len(), excerpt(&self.names(places).join(", ")));
            let message = format!(
                "the key has {given} values; give one for each of {columns} of {}",
                self.quoted()
            );
            return Err(Error::invalid(message).into());
        }
        self.admit_all(places, &mut key.values)?;
        let first = match access {
            Access::WholeRow => Some(self.hash_key(&key.encode_to_vec())),
            _ => self.sortable(self.prefix(index), places, key.values.iter()),
        };
        // No such key can have been stored, and the store refuses to look for a huge one.
        let Some(first) = first.filter(|key| key.len() <= 2 * limits::KEY_BYTES) else {
            return Ok(None);
        };
        match access {
            Access::Primary => self.row_at(cells, first.into()),
            _ => self.follow(cells, &first),
        }
    }

    /// Where the row with a caller's primary key lies, if that is a valid key.
    pub(crate) fn row_key(&self, mut key: Row) -> Option<Vec<u8>> {
        let places = &self.def.primary_key;
        self.admit_all(places, &mut key.values).ok()?;
        let stored = self.sortable(self.prefix(None), places, key.values.iter());
        stored.filter(|stored| !places.is_empty() && stored.len() <= 2 * limits::KEY_BYTES)
    }

    /// The row that an entry of an index points to.
    pub(crate) fn follow(
        &self,
        cells: &(impl Cells + ?Sized),
        entry: &[u8],
    ) -> Result<Option<Found>> {
        let Some(entry) = cells.cell(entry)? else { return Ok(None) };
        self.row_at(cells, keys::join(&[&self.prefix(None), &entry.body]))
    }
}
