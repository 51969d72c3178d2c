//! Writes a column chunk of short strings that mostly differ, which is where a table has most of its bytes.
//!
//! The library's writer takes each string as a counted reference, and copies it twice. Here the strings have
//! gathered in the plain encoding already, so a page is only cut from them and compressed.

use std::{collections::HashSet, io::Write};

use bytes::Bytes;
use parquet::{
    basic::{Compression, Encoding},
    column::{
        page::{CompressedPage, Page, PageWriter},
        writer::ColumnCloseResult,
    },
    errors::Result,
    file::{
        metadata::ColumnChunkMetaData,
        statistics::Statistics,
        writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite},
    },
    schema::types::ColumnDescPtr,
};
use zstd::{
    bulk::Compressor,
    zstd_safe::{CParameter, ParamSwitch},
};

/// A column with more distinct values than fit in here gains little from a dictionary.
pub const DICTIONARY_BYTES: usize = 64 << 10;
/// How many strings are looked at for that.
const SAMPLE: usize = 8192;
/// A longer bound must be cut, which the library does.
const BOUND_BYTES: usize = 256;
/// A page ends at either of these.
const PAGE_BYTES: usize = 512 << 10;
const PAGE_ROWS: usize = 20_000;
const LENGTH_BYTES: usize = size_of::<u32>();

/// Appends a string in the plain encoding.
#[inline]
pub fn put(string: &[u8], plain: &mut Vec<u8>) {
    plain.extend_from_slice(&(string.len() as u32).to_le_bytes());
    plain.extend_from_slice(string);
}

/// Where each string lies in the plain encoding, given where each ends.
pub fn ranges(ends: &[i64]) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut start = 0;
    ends.iter()
        .map(move |&end| std::mem::replace(&mut start, end as usize) + LENGTH_BYTES..end as usize)
}

/// The strings of one column of a row group.
pub struct Strings<'a> {
    /// 0 for each NULL, and 1 for each string.
    pub levels: &'a [i16],
    pub ends: &'a [i64],
    pub plain: &'a [u8],
}

impl Strings<'_> {
    fn values(&self) -> impl Iterator<Item = &[u8]> {
        ranges(self.ends).map(|range| &self.plain[range])
    }

    /// Their statistics, if they are of the kind that this module writes.
    pub fn statistics(&self) -> Option<Statistics> {
        let (mut seen, mut bytes) = (HashSet::new(), 0);
        self.values().take(SAMPLE).filter(|own| seen.insert(*own)).find(|own| {
            bytes += LENGTH_BYTES + own.len();
            bytes > DICTIONARY_BYTES
        })?;
        let first = self.values().next()?;
        let (least, most) = self
            .values()
            .fold((first, first), |(least, most), own| (least.min(own), most.max(own)));
        let [least, most] =
            [least, most].map(|own| (own.len() <= BOUND_BYTES).then(|| own.to_vec().into()));
        let nulls = (self.levels.len() - self.ends.len()) as u64;
        Some(Statistics::byte_array(Some(least?), Some(most?), None, Some(nulls), false))
    }

    /// Adds them to a row group, as its next column.
    pub fn write<W: Write + Send>(
        &self,
        group: &mut SerializedRowGroupWriter<W>,
        column: ColumnDescPtr,
        statistics: Statistics,
    ) -> Result<()> {
        // Beside level 1, this is up to a half faster, and a few percent larger.
        let mut zstd = Compressor::new(1)?;
        zstd.set_parameter(CParameter::TargetLength(2))?;
        zstd.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        let mut chunk = TrackedWrite::new(Vec::with_capacity(self.plain.len() / 2));
        let (mut pages, mut page) = (SerializedPageWriter::new(&mut chunk), Vec::new());
        let (mut levels, mut ends, mut start, mut size) = (self.levels, self.ends.iter(), 0, 0);
        while !levels.is_empty() {
            let (mut rows, mut end) = (0, start);
            while rows < levels.len().min(PAGE_ROWS) && end - start < PAGE_BYTES {
                end = (levels[rows] > 0)
                    .then(|| ends.next())
                    .flatten()
                    .map_or(end, |own| *own as usize);
                rows += 1;
            }
            page.clear();
            if column.max_def_level() > 0 {
                put_levels(&levels[..rows], &mut page);
            }
            page.extend_from_slice(&self.plain[start..end]);
            let compressed = Page::DataPage {
                buf: zstd.compress(&page)?.into(),
                num_values: rows as u32,
                encoding: Encoding::PLAIN,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            size +=
                pages.write_page(CompressedPage::new(compressed, page.len()))?.uncompressed_size;
            (levels, start) = (&levels[rows..], end);
        }
        let chunk = Bytes::from(chunk.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
            .set_num_values(self.levels.len() as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(size as i64)
            .set_data_page_offset(0)
            .set_statistics(statistics)
            .build()?;
        let written = ColumnCloseResult {
            bytes_written: chunk.len() as u64,
            rows_written: self.levels.len() as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        group.append_column(&chunk, written)
    }
}

/// Starts a page with its levels: their size, and one run of packed bits.
fn put_levels(levels: &[i16], page: &mut Vec<u8>) {
    let mut run = Vec::new();
    prost::encoding::encode_varint((levels.len().div_ceil(8) as u64) << 1 | 1, &mut run);
    run.extend(
        levels.chunks(8).map(|own| own.iter().rfold(0, |bits, level| bits << 1 | *level as u8)),
    );
    put(&run, page);
}
