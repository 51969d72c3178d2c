//! Works out the layout of a file from its name and its first rows. An option beats an Excel `sep=`
//! line, which beats what the rows show. Two layouts that fit equally well are an error.

use std::{io::Read, path::Path};

use sillage_proto::excerpt;

use super::{
    record::{Form, Record},
    split::Splitter,
    text::{Text, ends_line, unreadable},
};
use crate::{Error, InputFormat, Options, Result, Source};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_ROWS: usize = 50;

#[derive(Clone, Copy)]
pub enum Layout {
    Json,
    Delimited(Dialect),
}

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub quoting: Quoting,
}

/// What the writer of a file put in quotes, which decides what they mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    /// Only what needs them, so `""` is empty text.
    Minimal,
    /// The header and more, but not everything. `""` can also stand for a missing number.
    Liberal,
    /// Every field. Quotes mean nothing.
    All,
}

pub fn layout(name: &Path, source: &dyn Source, options: &Options) -> Result<Layout> {
    refuse_binary(source)?;
    let (mut text, declared) = open(source, options)?;
    let extension = name.extension().map(|extension| extension.to_ascii_lowercase());
    let extension = extension.as_ref().and_then(|extension| extension.to_str());
    text.skip_while(|byte| byte.is_ascii_whitespace())?;
    if text.ahead()?.iter().take(2).any(|&byte| byte == 0) {
        let message = "it starts with NUL bytes, as UTF-16 with no byte-order mark does; pass \
                       --encoding utf-16le or --encoding utf-16be";
        return Err(Error::at(text.line(), message));
    }
    let json = match options.input_format {
        Some(format) => format == InputFormat::Jsonl,
        None if options.delimiter.is_some() => false,
        None => matches!(extension, Some("json" | "jsonl" | "ndjson")) || starts_json(&mut text)?,
    };
    if json {
        return Ok(Layout::Json);
    }
    let tab = (options.input_format == Some(InputFormat::Tsv)).then_some(b'\t');
    let delimiter = match options.delimiter.or(tab).or(declared) {
        Some(delimiter) => delimiter,
        None => find_delimiter(source, options, matches!(extension, Some("tsv" | "tab")))?,
    };
    let quoting = find_quoting(splitter(source, delimiter, options)?)?;
    Ok(Layout::Delimited(Dialect { delimiter, quoting }))
}

/// A splitter whose first row with any text is the header.
pub fn splitter(source: &dyn Source, delimiter: u8, options: &Options) -> Result<Splitter> {
    Ok(Splitter::new(open(source, options)?.0, delimiter, options))
}

/// Opens the text after its `sep=` line, and gives the separator that this names.
fn open(source: &dyn Source, options: &Options) -> Result<(Text, Option<u8>)> {
    let mut text = Text::open(source, options)?;
    let mut first = Vec::new();
    let mut room = 0..8;
    text.take_until(&mut first, |byte| ends_line(byte) || room.next().is_none())?;
    let bare = first.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    match bare.unwrap_or(&first).split_last() {
        Some((&delimiter, word)) if word.eq_ignore_ascii_case(b"sep=") => {
            text.end_line()?;
            Ok((text, Some(delimiter)))
        }
        _ => Ok((Text::open(source, options)?, None)),
    }
}

fn refuse_binary(source: &dyn Source) -> Result<()> {
    let mut start = Vec::new();
    source.open().and_then(|file| file.take(16).read_to_end(&mut start)).map_err(unreadable)?;
    let packed = |tool: &str| {
        format!("compressed with {tool}; unpack it: {tool} -dc FILE | sillage import TABLE -")
    };
    let what = match start.as_slice() {
        [0x1F, 0x8B, ..] => packed("gzip"),
        [0x28, 0xB5, 0x2F, 0xFD, ..] => packed("zstd"),
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => packed("xz"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => packed("bzip2"),
        [b'P', b'K', 3, 4, ..] => {
            "an Excel workbook or a ZIP archive; save the sheet as CSV UTF-8, or unzip it".into()
        }
        [0xD0, 0xCF, 0x11, 0xE0, ..] => "an Excel workbook; save the sheet as CSV UTF-8".into(),
        [b'P', b'A', b'R', b'1', 0x15, ..] => "a Parquet file; convert it to CSV".into(),
        b"SQLite format 3\0" => "an SQLite database; export the table as CSV".into(),
        _ => return Ok(()),
    };
    Err(Error::new(format!("the file is {what}")))
}

/// `[id],[name]` is a header, so a bracket alone does not make JSON.
fn starts_json(text: &mut Text) -> Result<bool> {
    let array = text.eat(b'[')?;
    let next = text.skip_while(|byte| byte.is_ascii_whitespace())?;
    Ok(next == Some(b'{') || (array && matches!(next, Some(b']' | b'['))))
}

/// The first rows as one delimiter splits them.
struct Sample {
    delimiter: u8,
    /// The line and the number of fields of each row, up to the first that does not split.
    rows: Vec<(u64, usize)>,
    first_field: String,
}

impl Sample {
    fn take(source: &dyn Source, delimiter: u8, options: &Options) -> Result<Sample> {
        let mut splitter = splitter(source, delimiter, options)?;
        let mut sample = Sample { delimiter, rows: Vec::new(), first_field: String::new() };
        let mut record = Record::default();
        while sample.rows.len() < SAMPLE_ROWS && splitter.next_filled(&mut record) == Ok(true) {
            if sample.rows.is_empty() {
                sample.first_field.extend(record.fields().next().map(|field| excerpt(field.text)));
            }
            sample.rows.push((record.line, record.len()));
        }
        Ok(sample)
    }

    fn header_width(&self) -> usize {
        self.rows.first().map_or(0, |&(_, width)| width)
    }

    /// How many rows are as wide as the header, if that has several fields.
    fn fit(&self) -> usize {
        self.rows.iter().filter(|&&(_, width)| width > 1 && width == self.header_width()).count()
    }

    /// The line of a table under a title: two rows or more of one width, with none wider above.
    fn table_below(&self) -> Option<u64> {
        let widest = self.rows.iter().map(|&(_, width)| width).max().filter(|&width| width > 1)?;
        let start = self.rows.iter().position(|&(_, width)| width == widest)?;
        let table = &self.rows[start..];
        let even = table.iter().filter(|&&(_, width)| width == widest).count();
        (even > 1 && even + 2 > table.len()).then_some(table[0].0)
    }
}

fn find_delimiter(source: &dyn Source, options: &Options, named_tsv: bool) -> Result<u8> {
    let samples = DELIMITERS.map(|delimiter| Sample::take(source, delimiter, options));
    let mut samples = samples.into_iter().collect::<Result<Vec<_>>>()?;
    let usual = if named_tsv { b'\t' } else { b',' };
    samples.sort_by_key(|sample| (std::cmp::Reverse(sample.fit()), sample.delimiter != usual));
    let (best, second) = (&samples[0], &samples[1]);
    if best.fit() <= 1 {
        for sample in samples.iter().filter(|sample| sample.header_width() == 1) {
            if let Some(line) =
                sample.table_below().filter(|_| !named_tsv || sample.delimiter == usual)
            {
                let message = format!(
                    "{} looks like a title above a table that starts on line {line}; pass --skip \
                     {}, or name the separator with --delimiter if it is the header",
                    sample.first_field,
                    line - 1
                );
                return Err(Error::at(sample.rows[0].0, message));
            }
        }
    }
    if best.fit() > 0 && best.fit() == second.fit() && !(named_tsv && best.delimiter == usual) {
        let (one, other) = (char::from(best.delimiter), char::from(second.delimiter));
        let message = format!(
            "both {one:?} and {other:?} could separate the fields; choose with --delimiter"
        );
        return Err(Error::at(best.rows[0].0, message));
    }
    Ok(best.delimiter)
}

/// Reads up to the first field with no quotes, which in most files is the first of all.
fn find_quoting(mut splitter: Splitter) -> Result<Quoting> {
    let mut record = Record::default();
    let quoted = |record: &Record| record.fields().all(|field| field.form == Form::Quoted);
    if !splitter.next_filled(&mut record)?
        || !quoted(&record)
        || record.fields().all(|field| needs_quotes(field.text))
    {
        return Ok(Quoting::Minimal);
    }
    while splitter.next_filled(&mut record)? {
        if !quoted(&record) {
            return Ok(Quoting::Liberal);
        }
    }
    Ok(Quoting::All)
}

fn needs_quotes(text: &str) -> bool {
    text.bytes().any(|byte| DELIMITERS.contains(&byte) || byte == b'"' || ends_line(byte))
}
