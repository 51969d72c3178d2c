//! A table's Parquet files: those of rows, and those of position deletes.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Write},
};

use roaring::RoaringBitmap;
use sillage_connector::{fatal, retry};
use sillage_parquet::{Cell, Field, Logical, Reader, Type, WriteError, Writer};
use sillage_proto::{Error, Reason, Result};

use super::attempt::Attempt;
use crate::{
    files::Files,
    spec::manifest::{Entry, PARQUET},
};

/// The ids that Iceberg reserves for the columns of a position delete.
const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;
const SYNC_BYTES: usize = 8 << 20;

fn failed(error: WriteError) -> Error {
    retry(format!("a Parquet file cannot be written ({error}); check the disk of the sync's node"))
}

pub fn unreadable(location: &str, cause: &str) -> Error {
    fatal(format!(
        "the sync cannot read {location}, as {cause}; drop its table in the lake, and run `sillage sync recopy`"
    ))
}

/// A file that is synced as it grows, so that the wait for the disk falls on the thread that encodes.
pub struct Output {
    file: File,
    /// `None` if it only waits for its upload.
    unsynced: Option<usize>,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.unsynced = self.unsynced.map(|own| own + count);
        if self.unsynced >= Some(SYNC_BYTES) {
            self.unsynced = Some(0);
            self.file.sync_data()?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// A data file that is being written.
pub struct Draft {
    pub writer: Writer<Output>,
    file: File,
    location: String,
    fields: Vec<Field>,
}

impl Draft {
    pub fn new(attempt: &mut Attempt, fields: &[Field]) -> Result<Draft> {
        let location = attempt.parquet();
        let file = attempt.files.create(&location)?;
        let writer = file.try_clone().map_err(WriteError::from).and_then(|own| {
            Writer::new(
                Output { file: own, unsynced: attempt.files.bucket.is_none().then_some(0) },
                fields.into(),
            )
        });
        Ok(Draft { writer: writer.map_err(failed)?, file, location, fields: fields.into() })
    }

    pub fn push(&mut self, cells: &[Cell]) -> Result<()> {
        self.writer.push(cells).map_err(failed)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(failed)
    }

    pub fn finish(mut self, attempt: &Attempt) -> Result<Entry> {
        let summary = self.writer.finish().map_err(failed)?.0;
        attempt.files.publish(&self.location, self.file)?;
        Ok(Entry::new(self.location, (attempt.snapshot, attempt.sequence), &self.fields, summary))
    }
}

/// Visits the rows of a file but for the `deleted`, each with a cell for each of `fields`.
/// Columns are found by id, and one that the file lacks is NULL.
pub fn scan(
    files: &Files,
    (entry, deleted): (&Entry, &RoaringBitmap),
    fields: &[Field],
    visit: &mut dyn FnMut(&mut [Cell]) -> Result<()>,
) -> Result<()> {
    let location = &entry.location;
    let explain = |error: Error| match error.reason {
        Reason::InvalidRequest => unreadable(location, sillage_proto::cause_of(&error.message)),
        _ => error,
    };
    if entry.format != PARQUET {
        return Err(unreadable(location, "it is no Parquet file"));
    }
    let reader = Reader::open(files.source(location, entry.bytes)).map_err(explain)?;
    let (mut columns, mut places) = (Vec::new(), Vec::new());
    for field in fields {
        let found = reader.columns.iter().position(|own| own.id == Some(field.id));
        let fits = |at: usize| matches!(reader.columns[at].of, Some(Logical::Plain(of)) if of.promotes_to(field.of));
        if !found.map_or(reader.columns.iter().all(|own| own.id.is_some()), fits) {
            return Err(unreadable(
                location,
                &format!("its column {} has no id, or another type", field.name),
            ));
        }
        places.push(found.map(|_| columns.len()));
        columns.extend(found);
    }
    let (mut scan, mut position, mut deleted) =
        (reader.scan(columns), 0, deleted.iter().peekable());
    while let Some(batch) = scan.next_batch().map_err(explain)? {
        files.waiter.step()?;
        let mut cells = Vec::with_capacity(places.len());
        for row in 0..batch.rows {
            if deleted.next_if_eq(&position).is_none() {
                cells.clear();
                cells.extend(
                    places.iter().map(|at| at.map_or(Cell::Null, |at| batch.cell(at, row))),
                );
                visit(&mut cells)?;
            }
            position += 1;
        }
    }
    if u64::from(position) == entry.rows {
        Ok(())
    } else {
        Err(unreadable(location, "it has other rows than its manifest says"))
    }
}

fn delete_fields() -> Vec<Field> {
    let field = |id, name: &str, of| Field { id, name: name.into(), of, is_required: true };
    vec![field(PATH_ID, "file_path", Type::String), field(POSITION_ID, "pos", Type::Long)]
}

/// The entry and the bytes of a file that deletes these rows of the data file at `of`.
pub fn encode_deletes(
    attempt: &mut Attempt,
    of: &str,
    positions: &RoaringBitmap,
) -> Result<(Entry, Vec<u8>)> {
    let mut writer = Writer::new(Vec::new(), delete_fields()).map_err(failed)?;
    for position in positions {
        writer
            .push(&[Cell::Bytes(of.as_bytes().into()), Cell::Int(position.into())])
            .map_err(failed)?;
    }
    let ((summary, bytes), added) =
        (writer.finish().map_err(failed)?, (attempt.snapshot, attempt.sequence));
    Ok((
        Entry::new(attempt.parquet(), added, &delete_fields(), summary).deletes_of(PATH_ID, of),
        std::mem::take(bytes),
    ))
}

/// The rows that a file deletes, by the location of their data file.
pub fn read_deletes(files: &Files, entry: &Entry) -> Result<HashMap<String, RoaringBitmap>> {
    let mut runs = Vec::<(Vec<u8>, RoaringBitmap)>::new();
    scan(files, (entry, &RoaringBitmap::new()), &delete_fields(), &mut |cells| {
        let [Cell::Bytes(of), Cell::Int(position)] = cells else {
            return Err(unreadable(&entry.location, "a delete has no position"));
        };
        if runs.last().is_none_or(|last| last.0 != **of) {
            runs.push((of.to_vec(), RoaringBitmap::new()));
        }
        runs.last_mut().into_iter().for_each(|last| last.1.extend(u32::try_from(*position)));
        Ok(())
    })?;
    let mut all = HashMap::<_, RoaringBitmap>::new();
    runs.into_iter().for_each(|(of, positions)| {
        *all.entry(String::from_utf8_lossy(&of).into()).or_default() |= positions
    });
    Ok(all)
}
