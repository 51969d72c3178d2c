//! Reads chosen columns of a Parquet file, one row group at a time. Each column of a row group is one fetch.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use bytes::Bytes;
use parquet::{
    basic::Compression,
    column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    data_type::{ByteArray, DataType},
    errors::ParquetError,
    file::{
        metadata::{ParquetMetaData, ParquetMetaDataReader},
        reader::{ChunkReader, Length, SerializedPageReader},
    },
};
use sillage_proto::{Error, Result};

use crate::{
    MAGIC,
    logical::Logical,
    types::{Cell, DAY_NANOS, Type, from_big_endian},
};

/// The most rows of a batch, and about its most bytes.
const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// The first fetch, which has most files' footer.
const TAIL_BYTES: u64 = 64 << 10;
/// The Julian day of 1970-01-01, by which an INT96 counts.
const JULIAN_1970: i128 = 2_440_588;

/// The bytes of a file.
pub trait Source {
    /// How many there are.
    fn size(&self) -> u64;
    /// Those of a range within the file.
    fn fetch(&self, range: Range<u64>) -> Result<Bytes>;
}

impl Source for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.slice(range.start as usize..range.end as usize))
    }
}

impl<S: Source + ?Sized> Source for Box<S> {
    fn size(&self) -> u64 {
        (**self).size()
    }

    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        (**self).fetch(range)
    }
}

/// A column of a file.
pub struct FileColumn {
    /// Its name.
    pub name: String,
    /// Its id, if the file has ids.
    pub id: Option<i32>,
    /// Its type. `None` if it cannot be read, as a list or a struct cannot.
    pub of: Option<Logical>,
    leaf: usize,
}

/// An open file.
pub struct Reader<S> {
    source: S,
    metadata: ParquetMetaData,
    /// The file's columns.
    pub columns: Vec<FileColumn>,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("it is no whole Parquet file ({cause}); write or fetch it again"))
}

/// The library panics at some kinds of damage.
fn guarded<T>(work: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|_| damaged("it has a wrong length"))?
        .map_err(damaged)
}

impl<S: Source> Reader<S> {
    /// Reads a file's footer.
    pub fn open(source: S) -> Result<Reader<S>> {
        let size = source.size();
        let tail = source.fetch(size.saturating_sub(TAIL_BYTES)..size)?;
        let ending = tail.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk);
        let (before, length) = ending.ok_or_else(|| damaged("its end is missing"))?;
        let length = u64::from(u32::from_le_bytes(*length));
        let footer = match (before.len() as u64).checked_sub(length) {
            Some(start) => tail.slice(start as usize..before.len()),
            None if length + 8 > size => return Err(damaged("its footer is longer than it is")),
            None => source.fetch(size - 8 - length..size - 8)?,
        };
        let metadata = guarded(|| ParquetMetaDataReader::decode_metadata(&footer))?;
        let (schema, mut columns) = (metadata.file_metadata().schema_descr(), Vec::new());
        for leaf in 0..schema.num_columns() {
            if leaf > 0 && schema.get_column_root_idx(leaf) == schema.get_column_root_idx(leaf - 1)
            {
                continue;
            }
            let (root, column) = (schema.get_column_root(leaf), schema.column(leaf));
            let is_flat = root.is_primitive() && column.max_rep_level() == 0;
            let id = root.get_basic_info().has_id().then(|| root.get_basic_info().id());
            let of = if is_flat { Logical::of(&column) } else { None };
            columns.push(FileColumn { name: root.name().into(), id, of, leaf });
        }
        Ok(Reader { source, metadata, columns })
    }

    /// Starts to read the columns at these indexes. Each must have a [type](FileColumn::of).
    pub fn scan(&self, columns: Vec<usize>) -> Scan<'_, S> {
        assert!(columns.iter().all(|&at| self.columns[at].of.is_some()));
        Scan { file: self, columns, readers: Vec::new(), next_group: 0, left: 0, batch_rows: 1 }
    }
}

/// A column's part of a row group, at its place in the file.
struct Chunk {
    start: u64,
    bytes: Bytes,
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Chunk {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.bytes.get_read(start.wrapping_sub(self.start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.bytes.get_bytes(start.wrapping_sub(self.start), length)
    }
}

/// One pass over a file.
pub struct Scan<'a, S> {
    file: &'a Reader<S>,
    columns: Vec<usize>,
    readers: Vec<ColumnReader>,
    next_group: usize,
    /// The rows left in the row group.
    left: usize,
    batch_rows: usize,
}

/// Some rows of the columns of a scan.
#[derive(Default)]
pub struct Batch {
    /// How many.
    pub rows: usize,
    columns: Vec<Vec<Held>>,
}

/// A cell, whose bytes are still those of the page.
enum Held {
    Cell(Cell<'static>),
    Bytes(ByteArray),
}

impl Batch {
    /// A cell, by its column's place in the scan.
    pub fn cell(&self, column: usize, row: usize) -> Cell<'_> {
        match &self.columns[column][row] {
            Held::Cell(cell) => cell.clone(),
            Held::Bytes(bytes) => Cell::Bytes(bytes.data().into()),
        }
    }
}

impl<S: Source> Scan<'_, S> {
    /// The next rows, or `None` at the end.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        while self.left == 0 {
            if self.next_group == self.file.metadata.num_row_groups() {
                return Ok(None);
            }
            self.start_group()?;
        }
        let rows = self.left.min(self.batch_rows);
        self.left -= rows;
        let read = |(reader, &at): (_, &usize)| {
            let is_decimal =
                matches!(self.file.columns[at].of, Some(Logical::Plain(Type::Decimal { .. })));
            guarded(|| read_column(reader, rows, is_decimal))
        };
        let columns =
            self.readers.iter_mut().zip(&self.columns).map(read).collect::<Result<_>>()?;
        Ok(Some(Batch { rows, columns }))
    }

    fn start_group(&mut self) -> Result<()> {
        let Reader { source, metadata, columns } = self.file;
        let group = metadata.row_group(self.next_group);
        self.readers.clear();
        self.next_group += 1;
        self.left = usize::try_from(group.num_rows()).map_err(damaged)?;
        let row_bytes = group.total_byte_size().max(0) as usize / self.left.max(1);
        self.batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS);
        for &at in self.columns.iter().filter(|_| self.left > 0) {
            let chunk = guarded(|| Ok(group.column(columns[at].leaf)))?;
            if matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO) {
                return Err(Error::invalid(
                    "it is compressed with Brotli or LZO; write it with zstd or Snappy",
                ));
            }
            let (start, length) = guarded(|| Ok(chunk.byte_range()))?;
            if start + length > source.size() {
                return Err(damaged("a column ends after the file"));
            }
            let bytes = Arc::new(Chunk { start, bytes: source.fetch(start..start + length)? });
            let pages = guarded(|| SerializedPageReader::new(bytes, chunk, self.left, None))?;
            self.readers.push(get_column_reader(chunk.column_descr_ptr(), Box::new(pages)));
        }
        Ok(())
    }
}

fn read_column(
    reader: &mut ColumnReader,
    rows: usize,
    is_decimal: bool,
) -> Result<Vec<Held>, ParquetError> {
    let cell = |cell| Some(Held::Cell(cell));
    let integer =
        |own: i64| cell(if is_decimal { Cell::Decimal(own.into()) } else { Cell::Int(own) });
    let string = |own: ByteArray| match is_decimal {
        true => cell(Cell::Decimal(from_big_endian(own.data())?)),
        false => Some(Held::Bytes(own)),
    };
    match reader {
        ColumnReader::BoolColumnReader(from) => decode(from, rows, |own| cell(Cell::Bool(own))),
        ColumnReader::Int32ColumnReader(from) => decode(from, rows, |own| integer(own.into())),
        ColumnReader::Int64ColumnReader(from) => decode(from, rows, integer),
        ColumnReader::FloatColumnReader(from) => {
            decode(from, rows, |own| cell(Cell::Double(own.into())))
        }
        ColumnReader::DoubleColumnReader(from) => decode(from, rows, |own| cell(Cell::Double(own))),
        ColumnReader::ByteArrayColumnReader(from) => decode(from, rows, string),
        ColumnReader::FixedLenByteArrayColumnReader(from) => {
            decode(from, rows, |own| string(own.into()))
        }
        ColumnReader::Int96ColumnReader(from) => decode(from, rows, |own| {
            let &[low, high, day] = own.data() else { return None };
            let days = i128::from(day as i32) - JULIAN_1970;
            cell(Cell::Decimal(
                days * DAY_NANOS + i128::from(i64::from(high) << 32 | i64::from(low)),
            ))
        }),
    }
}

fn decode<D: DataType>(
    reader: &mut ColumnReaderImpl<D>,
    rows: usize,
    held: impl Fn(D::T) -> Option<Held>,
) -> Result<Vec<Held>, ParquetError> {
    let (mut levels, mut values) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
    reader.read_records(rows, Some(&mut levels), None, &mut values)?;
    let (mut values, mut cells) = (values.into_iter(), Vec::with_capacity(rows));
    for row in 0..rows {
        // A required column has no levels.
        let cell = match levels.get(row) {
            Some(0) => Some(Held::Cell(Cell::Null)),
            _ => values.next().and_then(&held),
        };
        cells.push(cell.ok_or_else(|| ParquetError::General("a column lacks a value".into()))?);
    }
    Ok(cells)
}
