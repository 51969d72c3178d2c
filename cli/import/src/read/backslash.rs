//! Decides whether the backslashes in a file are ordinary text, or the escapes of a database's
//! export.
//!
//! The whole file is read on trial in three ways: as CSV, as the unquoted text format of PostgreSQL
//! and MySQL, and as MySQL's format with quotes. A backslash that neither database would write, as
//! in `C:\Users`, rules escapes out. A field `\N` proves them, and so does a file that splits into
//! even rows only with them. `C:\new` alone proves nothing.

use std::{
    borrow::Cow,
    io::{BufRead, BufReader},
};

use sillage_csv::{CarriageReturn, Dialect, Escape, control_character};
use sillage_proto::{excerpt, types::Decimal};

use super::{
    record::{Field, Record, Syntax},
    shape::{Quoting, Shape, TextFile, plain_shape},
    text::unreadable,
};
use crate::{Backslashes, Error, Result};

pub const NULL: &str = "\\N";

/// Whether the file may have escapes: the option says so, or the file has a backslash. This scans
/// raw bytes, as a backslash has its ASCII byte in every encoding.
pub fn may_escape(file: TextFile) -> Result<bool> {
    if let Some(choice) = file.options.backslashes {
        return Ok(choice == Backslashes::Escape);
    }
    let mut bytes = BufReader::with_capacity(64 << 10, file.source.open().map_err(unreadable)?);
    loop {
        match bytes.fill_buf().map_err(unreadable)? {
            [] => return Ok(false),
            ahead if ahead.contains(&b'\\') => return Ok(true),
            _ => bytes.consume(bytes.buffer().len()),
        }
    }
}

/// The two variants of `plain` with backslash escapes: for CRLF and for LF line ends. MySQL leaves
/// a carriage return in a value unescaped, unless its lines end with CRLF.
pub fn escaped(plain: Dialect) -> [Dialect; 2] {
    [CarriageReturn::BeforeLineFeed, CarriageReturn::Text].map(|carriage_return| Dialect {
        escape: Escape::Backslash,
        carriage_return,
        lenient: false,
        ..plain
    })
}

/// Determines the shape of a file that may have escapes. Fails if the file is ambiguous, and adds a
/// note where it makes a choice that the user may not expect.
pub fn shape(file: TextFile, delimiter: u8, notes: &mut Vec<String>) -> Result<Shape> {
    let export = best_export(file, delimiter)?;
    if file.options.backslashes == Some(Backslashes::Escape) {
        return Ok(export.shape(file));
    }
    let csv = Trial::run(file, file.plain(delimiter))?;
    let (tabs, both_fit) = (delimiter == b'\t', export.reach == WHOLE && csv.reach == WHOLE);
    let possible = !export.foreign && export.reach >= csv.reach;
    let proof = export.null.or(export.framing.filter(|_| export.reach > csv.reach));
    if let Some(line) = proof.filter(|_| possible) {
        let as_csv = format!("--backslashes text --null '{NULL}' if it is CSV");
        match (&export.escape, csv.quoted) {
            (Some((line, text)), _)
                if both_fit
                    && export.letters
                    && !tabs
                    && (delimiter == b',' || csv.quoted.is_some()) =>
            {
                return Err(doubt(*line, text, &as_csv));
            }
            (None, Some(line))
                if both_fit && export.dialect.quote.is_none() && !csv.needless_quotes =>
            {
                let message = format!(
                    "the quotes here may enclose a field or be part of it; pass --no-quotes if the \
                     file is a database's text export, or {as_csv}"
                );
                return Err(Error::at(line, message));
            }
            _ => {}
        }
        notes.push(format!(
            "line {line} shows a database's export, so {NULL} is NULL and backslashes are escapes; \
             --backslashes text keeps them"
        ));
        return Ok(export.shape(file));
    }
    let mut shape = plain_shape(file, delimiter)?;
    if let Some(line) = csv.null.filter(|_| file.options.nulls.is_empty()) {
        notes.push(format!(
            "{NULL} is read as NULL, as on line {line}; --backslashes text keeps it"
        ));
        shape.nulls = if shape.quoting == Quoting::All { &["", NULL] } else { &[NULL] };
    } else if let Some((line, text)) = &export.escape
        && possible
        && export.reach == WHOLE
        && (tabs || !export.letters)
    {
        // A file in the form of RFC 4180, as `sillage export` writes, is read by that standard.
        if delimiter != b',' || shape.quoting != Quoting::Minimal || file.options.no_header {
            return Err(doubt(*line, text, "--backslashes text if they are ordinary characters"));
        }
        notes.push(format!(
            "backslashes are kept as text, as in {text} on line {line}; if MySQL wrote the file, \
             pass --backslashes escape"
        ));
    } else if shape.quoting == Quoting::All && csv.quoted_null {
        shape.nulls = &["", "NULL", NULL];
    }
    Ok(shape)
}

fn doubt(line: u64, text: &str, otherwise: &str) -> Error {
    let message = format!(
        "the backslashes in {text} may be escapes; pass --backslashes escape if the file is a \
         database's export, or {otherwise}"
    );
    Error::at(line, message)
}

/// Tries the dialects with escapes, and returns the trial that fits best.
fn best_export(file: TextFile, delimiter: u8) -> Result<Trial> {
    let run = |quote| {
        let [crlf, lf] = escaped(Dialect { quote, ..file.plain(delimiter) });
        let trial = Trial::run(file, crlf)?;
        if trial.crlf { Ok(trial) } else { Trial::run(file, lf) }
    };
    let bare = run(None)?;
    if file.options.no_quotes || (bare.rank() == (WHOLE, true) && !bare.opens_with_quote) {
        return Ok(bare);
    }
    let enclosed = run(Some(b'"'))?;
    // Between tabs, quotes are text unless they stand just where MySQL puts them.
    let wins_a_tie = enclosed.quoted.is_some() && (delimiter != b'\t' || !enclosed.unlike_mysql);
    let wins = enclosed.rank() > bare.rank() || (enclosed.rank() == bare.rank() && wins_a_tie);
    Ok(if wins { enclosed } else { bare })
}

/// Resolves the backslash escapes in a field, if `dialect` has them. A backslash that escapes
/// nothing is kept.
pub fn unescape(text: &str, dialect: Dialect) -> Cow<'_, str> {
    if dialect.escape != Escape::Backslash || !text.contains('\\') {
        return text.into();
    }
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        let meant = after.bytes().next().and_then(|byte| meaning(byte, dialect));
        plain.push(meant.map_or('\\', char::from));
        rest = &after[usize::from(meant.is_some())..];
    }
    (plain + rest).into()
}

/// The byte that a backslash followed by `byte` stands for, if a database writes that escape.
fn meaning(byte: u8, dialect: Dialect) -> Option<u8> {
    match byte {
        b'0' => Some(0),
        b'\\' | b'\n' => Some(byte),
        b'\r' if dialect.carriage_return != CarriageReturn::Text => Some(byte),
        _ if byte == dialect.delimiter || Some(byte) == dialect.quote => Some(byte),
        _ => control_character(byte),
    }
}

/// The reach of a dialect that every row fits.
const WHOLE: u64 = u64::MAX;

/// What a trial pass in one dialect observed. Each `Option<u64>` is the first line with the
/// feature.
struct Trial {
    dialect: Dialect,
    /// How far the dialect fits: the line of the first row that does not split or has the wrong
    /// width. It is [`WHOLE`] if every row fits, and 0 if escapes are ruled out.
    reach: u64,
    /// Whether a row ends with CRLF and none with LF alone.
    crlf: bool,
    /// An unquoted `\N`.
    null: Option<u64>,
    /// Whether a quoted field is `\N`.
    quoted_null: bool,
    /// The first escape other than `\N`, with an excerpt of its field.
    escape: Option<(u64, String)>,
    /// An escaped separator, quote or line end.
    framing: Option<u64>,
    /// Whether there is an escape such as `\n`, which MySQL does not write.
    letters: bool,
    /// Whether there is a backslash that no database writes.
    foreign: bool,
    /// A quoted field.
    quoted: Option<u64>,
    /// Whether a field has quotes that a CSV writer could have left out.
    needless_quotes: bool,
    /// Whether a field that this dialect reads as unquoted starts with a quote.
    opens_with_quote: bool,
    /// Whether a field is unlike MySQL's quoted format, which quotes everything but numbers, and
    /// escapes every quote and line end.
    unlike_mysql: bool,
}

impl Trial {
    fn run(file: TextFile, dialect: Dialect) -> Result<Trial> {
        let mut trial = Trial {
            dialect,
            reach: WHOLE,
            crlf: false,
            null: None,
            quoted_null: false,
            escape: None,
            framing: None,
            letters: false,
            foreign: false,
            quoted: None,
            needless_quotes: false,
            opens_with_quote: false,
            unlike_mysql: false,
        };
        let options = file.options;
        let (mut splitter, mut record) = (file.split(dialect)?, Record::default());
        let extent = |record: &Record| {
            let filled = record.fields().filter(|field| !field.text.trim().is_empty());
            filled.last().map_or(0, |field| field.slot + 1)
        };
        let mut width = Some(options.columns.len()).filter(|&width| width > 0);
        let mut is_header = !options.no_header;
        let null_is_a_word = options.nulls.is_empty() || options.nulls.iter().any(|w| w == NULL);
        loop {
            match splitter.next_filled(&mut record) {
                Ok(true) => {}
                Ok(false) => return Ok(trial),
                Err(error) => return Ok(Trial { reach: error.line.unwrap_or(0), ..trial }),
            }
            match splitter.line_end() {
                "\r\n" => trial.crlf = true,
                "\n" if dialect.carriage_return == CarriageReturn::BeforeLineFeed => {
                    return Ok(Trial { crlf: false, ..trial });
                }
                // A last row that ends in `C:\` has lost its line end to that backslash.
                "" if dialect.escape == Escape::Backslash => {
                    let last = record.fields().last();
                    trial.foreign |=
                        last.is_some_and(|f| f.syntax == Syntax::Plain && f.text.ends_with('\n'));
                }
                _ => {}
            }
            for field in record.fields() {
                trial.see(field, record.line, is_header, null_is_a_word);
            }
            is_header = false;
            if trial.foreign && options.backslashes.is_none() {
                return Ok(Trial { reach: 0, ..trial });
            }
            let extent = extent(&record);
            if !(extent..=record.len()).contains(width.get_or_insert(extent)) {
                return Ok(Trial { reach: record.line, ..trial });
            }
        }
    }

    fn see(
        &mut self,
        Field { syntax, text, .. }: Field,
        line: u64,
        is_header: bool,
        null_is_a_word: bool,
    ) {
        let dialect = self.dialect;
        let quoted = syntax == Syntax::Quoted;
        let word = if dialect.lenient { text.trim_matches([' ', '\t']) } else { text };
        if quoted {
            let needs_quotes =
                |byte| matches!(byte, b'"' | b'\r' | b'\n') || byte == dialect.delimiter;
            self.quoted.get_or_insert(line);
            self.quoted_null |= text == NULL;
            self.needless_quotes |= !(matches!(text, "" | NULL) || text.bytes().any(needs_quotes));
        } else if word == NULL && null_is_a_word {
            self.null.get_or_insert(line);
            return;
        } else {
            self.opens_with_quote |= text.starts_with('"');
            self.unlike_mysql = self.unlike_mysql || !(is_header || Decimal::parse(text).is_some());
        }
        if dialect.escape != Escape::Backslash {
            return;
        }
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            self.unlike_mysql |= byte == b'"' || (byte == b'\n' && !self.crlf);
            if byte != b'\\' {
                continue;
            }
            match bytes.next().filter(|&byte| meaning(byte, dialect).is_some()) {
                None => self.foreign = true,
                Some(b'\\' | b'0') => {}
                Some(byte) if byte.is_ascii_alphabetic() => self.letters = true,
                Some(_) => self.framing = self.framing.or(Some(line)),
            }
            self.escape.get_or_insert_with(|| (line, excerpt(text)));
        }
    }

    fn rank(&self) -> (u64, bool) {
        (self.reach, !self.foreign)
    }

    fn shape(&self, file: TextFile) -> Shape {
        // Where text has quotes, an empty field that has none is not text.
        let nulls: &[&str] = match (self.null, self.quoted) {
            (None, Some(_)) => &["", "NULL", NULL],
            _ => &[NULL],
        };
        Shape { skip: file.skip, dialect: self.dialect, quoting: Quoting::Liberal, nulls }
    }
}
