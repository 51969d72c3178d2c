//! Reads of rows, consumers and source positions from an immutable snapshot of the state.

use std::{
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use sillage_capture::{Limits, token::Token};
use sillage_log::{Id, time::Micros};
use sillage_proto::{
    EncodedRows, Error, Lsn, limits,
    v1::{
        ChangeSchema, Column, GetRequest, GetResponse, ReadSnapshotRequest, Row, ScanRequest,
        ScanResponse, StoredRow,
    },
};
use sillage_storage::{
    fault::Result,
    store::{Read, prefix_end},
};

use super::{
    Catalog, ConsumerState, Rewind, SourceCheckpoint, Table,
    cells::Cells,
    condition,
    keys::{self, Part, Stored},
};

/// What a row costs in a page beside its image: its LSN, tags and lengths.
const ROW_OVERHEAD_BYTES: usize = 36;
/// A page ends early once its decoded rows take about this much memory beyond their own bytes.
pub const PAGE_OVERHEAD_BYTES: usize = 32 << 20;

/// The state at the end of one entry. It never changes.
pub struct View {
    pub(crate) store: Arc<dyn Read>,
    /// The catalog.
    pub catalog: Arc<Catalog>,
    /// The view holds every commit up to this LSN, and no later one.
    pub lsn: Lsn,
    /// The time of the last commit.
    pub time: Micros,
    /// The most recent setting back of commit time, if there has been any.
    pub rewind: Option<Rewind>,
}

/// Where the next page of a scan starts.
#[derive(Clone, PartialEq, Message)]
struct PageToken {
    #[prost(uint32, tag = "1")]
    table: Id,
    /// The key of the next row, without the table's prefix.
    #[prost(bytes = "vec", tag = "2")]
    key: Vec<u8>,
}

impl Token for PageToken {
    const LETTER: char = 'R';
    const WHAT: &'static str = "the token of a page of rows";
}

/// Counts the rows of a page against its limits.
pub(super) struct PageFill {
    limits: Limits,
    most_rows: usize,
    rows: usize,
    bytes: usize,
}

impl PageFill {
    pub fn new(limits: Limits, columns: usize) -> PageFill {
        PageFill {
            limits,
            most_rows: PAGE_OVERHEAD_BYTES / (128 + 48 * columns),
            rows: 0,
            bytes: 0,
        }
    }

    /// Counts one more row, and says whether the page has room for it.
    pub fn admit(&mut self, image: &[u8]) -> bool {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + image.len() + ROW_OVERHEAD_BYTES);
        self.limits.admit(self.rows, self.bytes) && self.rows <= self.most_rows
    }
}

/// Tells whether an image meets the condition of a read of a snapshot.
pub(super) fn snapshot_test(
    request: &ReadSnapshotRequest,
    table: &str,
    columns: &[Column],
) -> Result<impl Fn(&[u8]) -> Result<bool> + use<>> {
    if request.condition.len() > limits::FILTER_BYTES {
        let message = "the condition is over 16 KiB; shorten it";
        return Err(Error::limit(limits::FILTER_BYTES, message).into());
    }
    let schema =
        || ChangeSchema { table_name: table.into(), columns: columns.into(), ..Default::default() };
    let text = Some(request.condition.trim()).filter(|text| !text.is_empty());
    let test = text.map(|text| condition::bind(text, &schema())).transpose()?;
    Ok(move |image: &[u8]| test.as_ref().map_or(Ok(true), |test| test.holds(image)))
}

fn stored_row(lsn: Lsn, image: &[u8]) -> sillage_storage::Result<StoredRow> {
    Ok(StoredRow { row: Some(keys::decode(image)?), lsn: lsn.to_string() })
}

impl View {
    /// Reads one row.
    pub fn get(&self, request: GetRequest) -> Result<GetResponse> {
        let table = self.catalog.database(&request.database)?.table(&request.table)?;
        let (access, mut key) = (table.access(&request.index)?, request.key.unwrap_or_default());
        let found = table.find(&*self.store, access, &mut key)?;
        let row =
            found.map(|found| stored_row(found.stored.lsn, &found.stored.body)).transpose()?;
        Ok(GetResponse { row, columns: table.def.columns.clone(), lsn: self.lsn.to_string() })
    }

    /// Reads a page of rows.
    pub fn scan(&self, request: ScanRequest) -> Result<ScanResponse> {
        let table = self.catalog.database(&request.database)?.table(&request.table)?;
        let span = (bound(table, request.from_key)?, bound(table, request.to_key)?);
        let (limits, mut rows) = (Limits::new(request.limits)?, Vec::new());
        let next_page_token =
            self.page(table, span, &request.page_token, limits, |lsn, image| {
                rows.push(stored_row(lsn, image)?);
                Ok(())
            })?;
        Ok(ScanResponse {
            rows,
            columns: table.def.columns.clone(),
            lsn: self.lsn.to_string(),
            next_page_token,
        })
    }

    /// Reads a page of a table snapshot, without the rows that fail the request's condition.
    pub(super) fn read_snapshot(
        &self,
        table: &Table,
        request: &ReadSnapshotRequest,
    ) -> Result<EncodedRows> {
        let (span, limits) =
            ((bound(table, None)?, bound(table, None)?), Limits::new(request.limits)?);
        let test = snapshot_test(request, &table.def.name, &table.def.columns)?;
        let mut rows = EncodedRows::with_capacity(limits.bytes().min(limits::DEFAULT_PAGE_BYTES));
        rows.next_page_token =
            self.page(table, span, &request.page_token, limits, |_, image| {
                if test(image)? {
                    rows.push(image);
                }
                Ok(())
            })?;
        Ok(rows)
    }

    /// Visits a page of the rows from the key prefix `from` through the key prefix `to`, and
    /// returns the next page's token, which is empty after the last page.
    fn page(
        &self,
        table: &Table,
        (mut from, to): (Vec<u8>, Vec<u8>),
        token: &str,
        limits: Limits,
        mut visit: impl FnMut(Lsn, &[u8]) -> Result<()>,
    ) -> Result<String> {
        if !token.is_empty() {
            let token = PageToken::from_token(token)?;
            if token.table != table.def.id || token.key.len() > limits::KEY_BYTES {
                let message = "the page token is of another table; start again with none";
                return Err(Error::invalid(message).into());
            }
            from = from.max([&keys::table_part(token.table, Part::Rows)[..], &token.key].concat());
        }
        let (mut fill, mut next) =
            (PageFill::new(limits, table.def.columns.len()), Ok(String::new()));
        let end = prefix_end(&to);
        let range = (Bound::Included(&from[..]), end.as_ref().map(Vec::as_slice));
        self.store.scan(range, &mut |key, value| {
            let (lsn, body) = Stored::split(value);
            let upgraded = table.upgraded(Stored::version(value), body);
            let image = upgraded.as_deref().unwrap_or(body);
            if !fill.admit(image) {
                let key = key[keys::TABLE_PART_BYTES..].to_vec();
                next = Ok(PageToken { table: table.def.id, key }.to_token());
            } else if let Err(fault) = visit(lsn, image) {
                next = Err(fault);
            } else {
                return ControlFlow::Continue(());
            }
            ControlFlow::Break(())
        })?;
        next
    }

    /// The position and the state that a source has stored.
    pub fn source_progress(&self, source: Id) -> Result<(Bytes, Bytes)> {
        let [checkpoint, state] = keys::source(source).map(|key| {
            self.store.cell(&key).map(|cell| cell.map(|stored| stored.body).unwrap_or_default())
        });
        Ok((keys::decode::<SourceCheckpoint>(&checkpoint?)?.position, state?))
    }

    /// One of a job's records. It is empty if there is none.
    pub fn source_record(&self, source: Id, number: u32) -> Result<Bytes> {
        let key = keys::join(&[&keys::source_records(source), &number.to_be_bytes()]);
        Ok(self.store.cell(&key)?.map(|stored| stored.body).unwrap_or_default())
    }

    /// The records that a source has stored of its tables, by number.
    pub fn source_records(&self, source: Id) -> Result<Vec<(u32, Bytes)>> {
        let mut records = Vec::new();
        self.store.scan_prefix(&keys::source_records(source), &mut |key, value| {
            let number = key.last_chunk().copied().map_or(0, u32::from_be_bytes);
            records.push((number, Bytes::copy_from_slice(Stored::split(value).1)));
            ControlFlow::Continue(())
        })?;
        Ok(records)
    }

    /// The row of each of the first `keys`, as far as about `most_bytes` of rows go.
    pub fn rows(
        &self,
        table: &Table,
        keys: Vec<Row>,
        most_bytes: usize,
    ) -> Result<Vec<Option<Row>>> {
        let (mut rows, mut bytes) = (Vec::with_capacity(keys.len()), 0);
        for mut key in keys {
            let found = table.find(&*self.store, table.access("")?, &mut key)?;
            bytes += found.as_ref().map_or(0, |found| found.stored.body.len());
            rows.push(found.map(|found| keys::decode(&found.stored.body)).transpose()?);
            if bytes >= most_bytes {
                break;
            }
        }
        Ok(rows)
    }

    /// The consumer with this name.
    pub fn consumer(&self, database: &str, name: &str) -> Result<ConsumerState> {
        ConsumerState::get(&*self.store, self.catalog.database(database)?, name)
    }

    /// The consumers of a database, in order of name.
    pub fn consumers(&self, database: &str) -> Result<Vec<ConsumerState>> {
        let (prefix, mut found) =
            (keys::consumer(self.catalog.database(database)?.id, ""), Vec::new());
        self.store.scan_prefix(&prefix, &mut |_, value| {
            found.push(keys::decode(Stored::split(value).1));
            ControlFlow::Continue(())
        })?;
        Ok(found.into_iter().collect::<sillage_storage::Result<_>>()?)
    }
}

/// The prefix of the rows whose primary key starts with `key`.
fn bound(table: &Table, key: Option<Row>) -> Result<Vec<u8>, Error> {
    let (mut values, places) = (key.unwrap_or_default().values, &table.def.primary_key);
    table.admit_all(places, &mut values)?;
    let prefix = table.sortable(keys::table_part(table.def.id, Part::Rows), places, values.iter());
    match prefix.filter(|_| values.len() <= places.len()) {
        Some(prefix) if prefix.len() > keys::TABLE_PART_BYTES + limits::KEY_BYTES => {
            let message = "an end of the scan is over 4 KiB, which no key is; shorten it";
            Err(Error::limit(limits::KEY_BYTES, message))
        }
        Some(prefix) => Ok(prefix),
        None => Err(Error::invalid(format!(
            "an end of the scan must give leading columns of the primary key of {}, which has {}, \
             and no NULL; leave it out to set no end",
            table.quoted(),
            places.len()
        ))),
    }
}
