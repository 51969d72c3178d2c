//! The shape of delimited text: where its header is, its dialect, what its quotes mean, and its
//! words for NULL. [`TextFile`] opens the text in any dialect, for the modules that try several.

use sillage_csv::{CarriageReturn, Dialect, Escape};

use super::{
    record::{Record, Syntax},
    split::Splitter,
    text::{Rereadable, Text, ends_line},
};
use crate::{Options, Result};

/// The separators that are tried when none is given.
pub const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// How delimited text is written.
#[derive(Clone, Copy)]
pub struct Shape {
    /// How many lines are above the header.
    pub skip: u64,
    pub dialect: Dialect,
    pub quoting: Quoting,
    /// The words for NULL, unless `--null` gives others.
    pub nulls: &'static [&'static str],
}

/// Which fields the writer of a file put in quotes, which decides what quotes mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    /// Only the fields that need quotes, so `""` is empty text.
    Minimal,
    /// The header and more, but not every field. `""` can also stand for a missing number.
    Liberal,
    /// Every field. Quotes mean nothing.
    All,
}

/// A file after its first `skip` lines, which can be split in any dialect.
#[derive(Clone, Copy)]
pub struct TextFile<'a> {
    pub source: &'a dyn Rereadable,
    pub options: &'a Options,
    pub skip: u64,
}

impl TextFile<'_> {
    /// A splitter whose first row with any text is the header.
    pub fn split(self, dialect: Dialect) -> Result<Splitter> {
        Ok(Splitter::new(self.open()?.0, dialect, self.options))
    }

    /// The dialect of CSV as people and spreadsheets write it.
    pub fn plain(self, delimiter: u8) -> Dialect {
        Dialect {
            delimiter,
            quote: (!self.options.no_quotes).then_some(b'"'),
            escape: Escape::Doubled,
            carriage_return: CarriageReturn::EndsLine,
            lenient: true,
        }
    }

    /// Opens the text after Excel's `sep=` line, if there is one, and returns the separator that
    /// the line names.
    pub fn open(self) -> Result<(Text, Option<u8>)> {
        let open = || Text::open(self.source, self.options.encoding, self.skip);
        let (mut text, mut first, mut room) = (open()?, Vec::new(), 0..8);
        text.take_until(&mut first, |byte| ends_line(byte) || room.next().is_none())?;
        let bare = first.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
        match bare.unwrap_or(&first).split_last() {
            Some((&delimiter, word)) if word.eq_ignore_ascii_case(b"sep=") => {
                text.end_line()?;
                Ok((text, Some(delimiter)))
            }
            _ => Ok((open()?, None)),
        }
    }
}

/// The shape of a file in which backslashes are text.
pub fn plain_shape(file: TextFile, delimiter: u8) -> Result<Shape> {
    let dialect = file.plain(delimiter);
    let quoting = find_quoting(file.split(dialect)?)?;
    Ok(Shape { skip: file.skip, dialect, quoting, nulls: &["", "NULL"] })
}

/// Determines the quoting style. It reads only up to the first unquoted field, which in most files
/// is the very first.
fn find_quoting(mut splitter: Splitter) -> Result<Quoting> {
    let mut record = Record::default();
    let quoted = |record: &Record| record.fields().all(|field| field.syntax == Syntax::Quoted);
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
