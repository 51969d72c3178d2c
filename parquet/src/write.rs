//! Writes a Parquet file. Rows wait in memory, column by column, until they make a row group.
//! A full one is encoded on another thread, while the next gathers.
//!
//! The files use only what every reader has: pages of version 1, plain and dictionary encoding, and zstd.

use std::{
    io::Write,
    mem::take,
    sync::Arc,
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use parquet::{
    basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical},
    column::writer::{ColumnWriter, ColumnWriterImpl},
    data_type::{ByteArray, DataType},
    errors::{ParquetError, Result},
    file::{
        metadata::ColumnChunkMetaData,
        properties::{EnabledStatistics, WriterProperties},
        statistics::{Statistics, ValueStatistics},
        writer::SerializedFileWriter,
    },
    schema::types::Type as Node,
};

use crate::{
    strings::{self, DICTIONARY_BYTES, Strings},
    types::{Cell, Type, from_big_endian},
};

/// A row group ends at either of these.
const GROUP_ROWS: usize = 1 << 18;
const GROUP_BYTES: usize = 12 << 20;
/// How many values are encoded at a time.
const SLICE: usize = 4096;

/// A column of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// The id by which Iceberg finds it.
    pub id: i32,
    /// Its name.
    pub name: String,
    /// Its type.
    pub of: Type,
    /// Whether it takes no NULL.
    pub is_required: bool,
}

/// What a finished file holds.
pub struct Summary {
    /// Its rows.
    pub rows: u64,
    /// Its size.
    pub bytes: u64,
    /// Where each row group starts.
    pub offsets: Vec<i64>,
    /// One for each field.
    pub columns: Vec<ColumnSummary>,
}

/// What a column of a finished file holds.
pub struct ColumnSummary {
    /// Its size in the file.
    pub bytes: i64,
    /// How many of its values are NULL.
    pub nulls: i64,
    /// How many are NaN.
    pub nans: i64,
    /// No value lies outside these. `None` if all are NULL, or any is NaN.
    pub bounds: Option<(Cell<'static>, Cell<'static>)>,
}

/// One column's part of the next row group. NULLs have a level of 0, and no value.
#[derive(Default)]
struct Buffer {
    levels: Vec<i16>,
    /// Booleans, integers, the bits of floats, or where each string of `bytes` ends.
    numbers: Vec<i64>,
    /// Each string, and each long decimal, after its length.
    bytes: Vec<u8>,
}

/// Writes rows to `W`.
pub struct Writer<W: Write + Send> {
    /// `None` while `encoding` has it, and after that has failed.
    file: Option<SerializedFileWriter<W>>,
    encoding: Option<JoinHandle<Result<SerializedFileWriter<W>>>>,
    written_bytes: usize,
    /// How many NaNs each column has.
    nans: Vec<i64>,
    fields: Vec<Field>,
    buffers: Vec<Buffer>,
    /// The rows in the buffers, and their size.
    waiting: (usize, usize),
    rows: u64,
}

/// How many bytes a decimal takes that is too long for an integer.
fn width(precision: u32) -> usize {
    (129 - 10u128.pow(precision).leading_zeros() as usize).div_ceil(8)
}

fn node(field: &Field) -> Result<Arc<Node>> {
    let stamp = |is_utc| Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS));
    let new = |physical, logical| {
        Node::primitive_type_builder(&field.name, physical).with_logical_type(logical)
    };
    let node = match field.of {
        Type::Boolean => new(Physical::BOOLEAN, None),
        Type::Int => new(Physical::INT32, None),
        Type::Long => new(Physical::INT64, None),
        Type::Double => new(Physical::DOUBLE, None),
        Type::Date => new(Physical::INT32, Some(LogicalType::Date)),
        Type::Timestamp => new(Physical::INT64, stamp(false)),
        Type::TimestampTz => new(Physical::INT64, stamp(true)),
        Type::String => new(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Type::Binary => new(Physical::BYTE_ARRAY, None),
        Type::Decimal { precision, scale } => {
            let logical = Some(LogicalType::decimal(scale as i32, precision as i32));
            let node = match precision {
                ..=9 => new(Physical::INT32, logical),
                10..=18 => new(Physical::INT64, logical),
                _ => new(Physical::FIXED_LEN_BYTE_ARRAY, logical)
                    .with_length(width(precision) as i32),
            };
            node.with_precision(precision as i32).with_scale(scale as i32)
        }
    };
    let repetition = if field.is_required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    node.with_repetition(repetition).with_id(Some(field.id)).build().map(Arc::new)
}

fn encode<W: Write + Send>(
    mut file: SerializedFileWriter<W>,
    buffers: Vec<Buffer>,
) -> Result<SerializedFileWriter<W>> {
    let columns = file.schema_descr().columns().to_vec();
    let mut group = file.next_row_group()?;
    for (of, mut buffer) in columns.into_iter().zip(buffers) {
        let strings =
            Strings { levels: &buffer.levels, ends: &buffer.numbers, plain: &buffer.bytes };
        if of.physical_type() == Physical::BYTE_ARRAY
            && let Some(statistics) = strings.statistics()
        {
            strings.write(&mut group, of, statistics)?;
        } else if let Some(mut column) = group.next_column()? {
            buffer.drain(column.untyped())?;
            column.close()?;
        }
    }
    group.close()?;
    Ok(file)
}

impl<W: Write + Send + 'static> Writer<W> {
    /// Starts a file with these columns.
    pub fn new(out: W, fields: Vec<Field>) -> Result<Writer<W>> {
        let nodes = fields.iter().map(node).collect::<Result<_>>()?;
        let schema = Node::group_type_builder("table").with_fields(nodes).build()?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .build();
        let file = SerializedFileWriter::new(out, schema.into(), properties.into())?;
        let buffers = fields.iter().map(|_| Buffer::default()).collect();
        let nans = vec![0; fields.len()];
        Ok(Writer {
            file: Some(file),
            encoding: None,
            written_bytes: 0,
            nans,
            fields,
            buffers,
            waiting: (0, 0),
            rows: 0,
        })
    }

    /// Adds a row, with a cell of each field's type.
    pub fn push(&mut self, cells: &[Cell]) -> Result<()> {
        assert_eq!(cells.len(), self.fields.len());
        for (at, (cell, buffer)) in cells.iter().zip(&mut self.buffers).enumerate() {
            let before = buffer.bytes.len();
            buffer.push(&self.fields[at], cell)?;
            self.waiting.1 += 10 + buffer.bytes.len() - before;
            if matches!(cell, Cell::Double(own) if own.is_nan()) {
                self.nans[at] += 1;
            }
        }
        (self.waiting.0, self.rows) = (self.waiting.0 + 1, self.rows + 1);
        if self.waiting.0 >= GROUP_ROWS || self.waiting.1 >= GROUP_BYTES {
            let (file, buffers) = (self.take_file()?, self.take_group(true));
            self.encoding = Some(
                thread::Builder::new().name("parquet".into()).spawn(|| encode(file, buffers))?,
            );
        }
        Ok(())
    }

    fn take_file(&mut self) -> Result<SerializedFileWriter<W>> {
        let file =
            self.encoding.take().and_then(|thread| thread.join().ok()).or(self.file.take().map(Ok));
        let file =
            file.ok_or_else(|| ParquetError::General("an earlier write has failed".into()))??;
        self.written_bytes = file.bytes_written();
        Ok(file)
    }

    /// With `more`, the next group gets the room that this one has needed.
    fn take_group(&mut self, more: bool) -> Vec<Buffer> {
        self.waiting = (0, 0);
        let room = |length: usize| if more { length + length / 16 } else { 0 };
        let next = |own: &Buffer| Buffer {
            levels: Vec::with_capacity(room(own.levels.len())),
            numbers: Vec::with_capacity(room(own.numbers.len())),
            bytes: Vec::with_capacity(room(own.bytes.len())),
        };
        self.buffers.iter_mut().map(|own| std::mem::replace(own, next(own))).collect()
    }

    /// The rows so far.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The size of the rows that wait in memory.
    pub fn waiting_bytes(&self) -> usize {
        self.waiting.1
    }

    /// The size of the row groups that are known to be written.
    pub fn written_bytes(&self) -> usize {
        self.written_bytes
    }

    /// Writes the rows that wait, as a row group.
    pub fn flush(&mut self) -> Result<()> {
        let file = self.take_file()?;
        self.file =
            Some(if self.waiting.0 == 0 { file } else { encode(file, self.take_group(false))? });
        Ok(())
    }

    /// Ends the file, and lends out what it was written to.
    pub fn finish(&mut self) -> Result<(Summary, &mut W)> {
        self.flush()?;
        let file = self.take_file()?;
        let file = self.file.insert(file);
        let (metadata, bytes) = (file.finish()?, file.bytes_written() as u64);
        let groups = metadata.row_groups();
        let column = |(at, (field, &nans)): (usize, (&Field, &i64))| {
            let chunks = || groups.iter().map(|group| group.column(at));
            let has_values = |chunk: &&ColumnChunkMetaData| {
                chunk.statistics().and_then(Statistics::null_count_opt)
                    != Some(chunk.num_values() as u64)
            };
            let all =
                chunks().filter(has_values).map(|chunk| bounds(field.of, chunk.statistics()?));
            let widest = all.collect::<Option<Vec<_>>>().into_iter().flatten().reduce(|a, b| {
                (if b.0 < a.0 { b.0 } else { a.0 }, if b.1 > a.1 { b.1 } else { a.1 })
            });
            let nulls =
                chunks().filter_map(|own| own.statistics()?.null_count_opt()).sum::<u64>() as i64;
            let bytes = chunks().map(ColumnChunkMetaData::compressed_size).sum();
            ColumnSummary { bytes, nulls, nans, bounds: widest.filter(|_| nans == 0) }
        };
        let columns = self.fields.iter().zip(&self.nans).enumerate().map(column).collect();
        let offsets = groups.iter().map(|group| group.column(0).byte_range().0 as i64).collect();
        Ok((Summary { rows: self.rows, bytes, offsets, columns }, file.inner_mut()))
    }
}

fn bounds(of: Type, statistics: &Statistics) -> Option<(Cell<'static>, Cell<'static>)> {
    fn both<V>(
        own: &ValueStatistics<V>,
        cell: impl Fn(&V) -> Option<Cell<'static>>,
    ) -> Option<(Cell<'static>, Cell<'static>)> {
        cell(own.min_opt()?).zip(cell(own.max_opt()?))
    }
    let integer = |own: i64| {
        Some(if matches!(of, Type::Decimal { .. }) {
            Cell::Decimal(own.into())
        } else {
            Cell::Int(own)
        })
    };
    match statistics {
        Statistics::Boolean(own) => both(own, |own| Some(Cell::Bool(*own))),
        Statistics::Int32(own) => both(own, |own| integer((*own).into())),
        Statistics::Int64(own) => both(own, |own| integer(*own)),
        // Some readers tell the two zeros apart, and some do not.
        Statistics::Double(own) => {
            let (least, most) = (*own.min_opt()?, *own.max_opt()?);
            Some((Cell::Double(-(0.0 - least)), Cell::Double(most + 0.0)))
        }
        Statistics::ByteArray(own) => {
            both(own, |own| Some(Cell::Bytes(own.data().to_vec().into())))
        }
        Statistics::FixedLenByteArray(own) => {
            both(own, |own| from_big_endian(own.data()).map(Cell::Decimal))
        }
        Statistics::Int96(_) | Statistics::Float(_) => None,
    }
}

impl Buffer {
    #[inline(always)]
    fn push(&mut self, field: &Field, cell: &Cell) -> Result<()> {
        self.levels.push(i16::from(!matches!(cell, Cell::Null)));
        let number = match (cell, field.of) {
            (Cell::Null, _) if field.is_required => {
                return Err(ParquetError::General(format!(
                    "the column {} takes no NULL",
                    field.name
                )));
            }
            (Cell::Null, _) => return Ok(()),
            (&Cell::Bool(own), _) => own.into(),
            (&Cell::Int(own), _) => own,
            (&Cell::Double(own), _) => own.to_bits() as i64,
            (Cell::Decimal(own), Type::Decimal { precision: precision @ 19.., .. }) => {
                strings::put(&own.to_be_bytes()[16 - width(precision)..], &mut self.bytes);
                self.bytes.len() as i64
            }
            (&Cell::Decimal(own), _) => own as i64,
            (Cell::Bytes(own), _) => {
                strings::put(own, &mut self.bytes);
                self.bytes.len() as i64
            }
        };
        self.numbers.push(number);
        Ok(())
    }

    fn drain(&mut self, column: &mut ColumnWriter) -> Result<()> {
        let (bytes, numbers) = (Bytes::from(take(&mut self.bytes)), self.numbers.iter().copied());
        let strings =
            strings::ranges(&self.numbers).map(|range| ByteArray::from(bytes.slice(range)));
        match column {
            ColumnWriter::BoolColumnWriter(to) => self.encode(to, numbers.map(|own| own != 0)),
            ColumnWriter::Int32ColumnWriter(to) => self.encode(to, numbers.map(|own| own as i32)),
            ColumnWriter::Int64ColumnWriter(to) => self.encode(to, numbers),
            ColumnWriter::DoubleColumnWriter(to) => {
                self.encode(to, numbers.map(|own| f64::from_bits(own as u64)))
            }
            ColumnWriter::ByteArrayColumnWriter(to) => self.encode(to, strings),
            ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
                self.encode(to, strings.map(Into::into))
            }
            _ => unreachable!("no field has such a type"),
        }
    }

    fn encode<D: DataType>(
        &self,
        to: &mut ColumnWriterImpl<D>,
        mut values: impl Iterator<Item = D::T>,
    ) -> Result<()> {
        let mut slice = Vec::new();
        for levels in self.levels.chunks(SLICE) {
            slice.clear();
            slice.extend(values.by_ref().take(levels.iter().filter(|level| **level > 0).count()));
            to.write_batch(&slice, Some(levels), None)?;
        }
        Ok(())
    }
}
