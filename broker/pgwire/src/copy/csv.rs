//! The CSV format of a copy.
//!
//! `csv_core` splits and unquotes. It is given one line at a time, so that this module can see what
//! it hides and PostgreSQL cares for: whether a field was quoted, an empty line, and an escape
//! character that escapes nothing.

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};
use sillage_proto::Result;

use super::{Record, Step, add_field, is_end_mark, malformed, options::Options};

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();
/// The two quotes around a field, and the delimiter or line end after it.
const OWN_MARKS: usize = 3;

pub struct Reader {
    core: csv_core::Reader,
    options: Options,
    width: usize,
    started: bool,
    record: Record,
    /// The unfinished field, and whether it began with a quote.
    field: Vec<u8>,
    quoted: Option<bool>,
    /// The bytes of it that were not text: its own quotes, what escaped a quote, and its end.
    marks: usize,
}

impl Reader {
    pub fn new(options: Options, width: usize) -> Reader {
        let core = ReaderBuilder::new()
            .delimiter(options.delimiter)
            .terminator(Terminator::Any(b'\n'))
            .quote(options.quote)
            .escape(options.escape)
            .double_quote(options.escape.is_none())
            .build();
        let (record, field) = (Vec::new(), Vec::new());
        Reader { core, options, width, started: false, record, field, quoted: None, marks: 0 }
    }

    pub fn read(&mut self, mut line: &[u8]) -> Result<Step> {
        if !std::mem::replace(&mut self.started, true) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if self.quoted.is_none() && is_end_mark(line) {
            return Ok(Step::End);
        }
        if self.quoted.is_none() && line == b"\n" {
            return self.end_record();
        }
        let ends_in_return = line.ends_with(b"\r\n");
        let mut output = [0; 256];
        while let [first, rest @ ..] = line {
            self.quoted.get_or_insert(*first == self.options.quote);
            let is_escape = Some(*first) == self.options.escape;
            let piece = match self.options.escape {
                None => line.len(),
                Some(_) => 1,
            };
            let (result, read, written) = self.core.read_field(&line[..piece], &mut output);
            self.field.extend_from_slice(&output[..written]);
            self.marks += read.saturating_sub(written);
            match result {
                ReadFieldResult::Field { record_end: true } => {
                    self.field.pop_if(|last| ends_in_return && *last == b'\r');
                    return self.end_record();
                }
                ReadFieldResult::Field { record_end: false } => self.end_field()?,
                _ if is_escape && written == 0 && rest.first() != Some(&self.options.quote) => {
                    self.marks -= 1;
                    if rest.first() != Some(first) {
                        self.field.push(*first);
                    }
                }
                _ => {}
            }
            line = &line[read..];
        }
        Ok(Step::Part)
    }

    fn end_field(&mut self) -> Result<()> {
        let (field, place) = (std::mem::take(&mut self.field), self.record.len());
        let quoted = self.quoted.take() == Some(true);
        if !quoted && field.iter().any(|byte| [self.options.quote, b'\r'].contains(byte)) {
            return Err(malformed("a field that holds a quote or a line end must be in quotes"));
        }
        // After its closing quote, `csv_core` takes a field's further quotes as text.
        let quotes = field.iter().filter(|&&byte| byte == self.options.quote).count();
        if std::mem::take(&mut self.marks) != quotes + OWN_MARKS && quoted {
            return Err(malformed("a quote inside a field must be escaped"));
        }
        let is_null = field == self.options.null
            && match quoted {
                true => self.options.force_null.contains(&place),
                false => !self.options.force_not_null.contains(&place),
            };
        add_field(&mut self.record, (!is_null).then_some(field), self.width);
        Ok(())
    }

    fn end_record(&mut self) -> Result<Step> {
        self.end_field()?;
        Ok(Step::Record(std::mem::take(&mut self.record)))
    }
}
