//! The CSV format of a copy.
//!
//! `csv_core` splits and unquotes. It is given one line at a time, so that this module can see what
//! it hides and PostgreSQL cares for: whether a field was quoted, an empty line, and an escape
//! character that escapes nothing.

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};
use sillage_proto::Result;

use super::{Record, Step, add_field, is_end_mark, malformed, options::Options};

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

pub struct Reader {
    core: csv_core::Reader,
    options: Options,
    width: usize,
    started: bool,
    record: Record,
    /// The unfinished field, and whether it began with a quote.
    field: Vec<u8>,
    quoted: Option<bool>,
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
        Reader { core, options, width, started: false, record, field, quoted: None }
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
            match result {
                ReadFieldResult::Field { record_end: true } => {
                    self.field.pop_if(|last| ends_in_return && *last == b'\r');
                    return self.end_record();
                }
                ReadFieldResult::Field { record_end: false } => self.end_field()?,
                _ if is_escape && written == 0 && !self.is_escapable(rest.first()) => {
                    self.field.push(*first);
                }
                _ => {}
            }
            line = &line[read..];
        }
        Ok(Step::Part)
    }

    fn is_escapable(&self, byte: Option<&u8>) -> bool {
        byte == Some(&self.options.quote) || byte.copied() == self.options.escape
    }

    fn end_field(&mut self) -> Result<()> {
        let (field, place) = (std::mem::take(&mut self.field), self.record.len());
        let quoted = self.quoted.take() == Some(true);
        if !quoted && field.iter().any(|byte| [self.options.quote, b'\r'].contains(byte)) {
            return Err(malformed("a field that holds a quote or a line end must be in quotes"));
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
