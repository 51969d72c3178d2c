//! Decodes the data of a COPY into batches of rows. [`Encoder`] does the reverse.
//!
//! The data may be split into messages at any byte, and decodes to the same rows however it is
//! split. Each byte is examined a bounded number of times. Apart from the latest message, only one
//! record and one batch are held in memory.

mod binary;
mod delimited;
mod encoder;
mod options;

use bytes::BytesMut;
use pgwire::api::Type;
use sillage_frontend::Copying;
use sillage_proto::{
    Error, Result, excerpt,
    v1::{Column, Row, Value},
};

pub use self::encoder::Encoder;
use self::options::{Direction, Header, Layout, Options};
use crate::{
    error::{at, coded},
    limits::MESSAGE_BYTES,
    types::{self, Format},
    value,
};

const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// Room for the largest row with its bytes written in hex.
const RECORD_BYTES: usize = MESSAGE_BYTES;

/// The fields of a row, unescaped. `None` is NULL.
type Record = Vec<Option<Vec<u8>>>;

/// What a reader made of the next piece of input.
enum Step {
    Record(Record),
    /// The input was part of a record, or of the framing.
    Part,
    /// The input was the end-of-data marker.
    End,
}

enum Reader {
    Delimited(Box<delimited::Reader>),
    Binary(binary::Reader),
}

pub struct Decoder {
    columns: Vec<Column>,
    types: Vec<Type>,
    reader: Reader,
    /// What to do with the next record, if it is the header.
    header: Header,
    input: BytesMut,
    /// How much of `input` is known to hold no line end.
    searched: usize,
    /// How much input the unfinished record has taken.
    record_bytes: usize,
    /// The finished records, the header included.
    records: u64,
    /// Whether the end-of-data marker has been read.
    ended: bool,
    batch: Vec<Row>,
    batch_bytes: usize,
}

impl Decoder {
    pub fn new(copy: Copying) -> Result<Decoder> {
        let options = Options::new(&copy, Direction::In)?;
        let (header, width) = (options.header, copy.columns.len());
        Ok(Decoder {
            types: copy.columns.iter().map(|c| types::of_column(c.column_type())).collect(),
            columns: copy.columns,
            reader: match options.layout {
                Layout::Text | Layout::Csv => {
                    Reader::Delimited(Box::new(delimited::Reader::new(options, width)))
                }
                Layout::Binary => Reader::Binary(binary::Reader::new(width)),
            },
            header,
            input: BytesMut::new(),
            searched: 0,
            record_bytes: 0,
            records: 0,
            ended: false,
            batch: Vec::new(),
            batch_bytes: 0,
        })
    }

    pub fn is_binary(&self) -> bool {
        matches!(self.reader, Reader::Binary(_))
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// Marks the end of the input. The last line needs no line end.
    pub fn end(&mut self) {
        if !self.is_binary() && !self.input.is_empty() {
            self.push(b"\n");
        }
    }

    /// Decodes rows until the input runs out or the batch is full. Returns whether the batch is
    /// full.
    pub fn fill_batch(&mut self) -> Result<bool> {
        while self.batch.len() < BATCH_ROWS && self.batch_bytes < BATCH_BYTES {
            if !self.advance().map_err(|error| self.locate(error))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn take_batch(&mut self) -> Vec<Row> {
        self.batch_bytes = 0;
        std::mem::take(&mut self.batch)
    }

    /// Checks that the data did not stop inside a record.
    pub fn finish(&self) -> Result<()> {
        match self.record_bytes + self.input.len() {
            0 => Ok(()),
            _ => Err(self.locate(malformed(match &self.reader {
                Reader::Delimited(reader) if reader.is_csv() => "the data ends inside quotes",
                _ => "the data ends inside a row",
            }))),
        }
    }

    /// Consumes one line or binary field. Returns false if the input holds no complete one.
    fn advance(&mut self) -> Result<bool> {
        if self.ended && !self.input.is_empty() {
            return Err(malformed("data follows the mark that ends it"));
        }
        let before = self.input.len();
        let step = match &mut self.reader {
            Reader::Binary(reader) => reader.read(&mut self.input)?,
            Reader::Delimited(reader) => next_line(&mut self.input, &mut self.searched)
                .map(|l| reader.read(&l))
                .transpose()?,
        };
        self.record_bytes += before - self.input.len();
        let waiting = if step.is_none() { self.input.len() } else { 0 };
        if self.record_bytes + waiting > RECORD_BYTES {
            return Err(Error::limit(RECORD_BYTES, "the row is too large"));
        }
        match step {
            None => return Ok(false),
            Some(Step::Part) => {
                if matches!(&self.reader, Reader::Binary(reader) if reader.is_between_rows()) {
                    self.record_bytes = 0;
                }
            }
            Some(Step::End) => (self.ended, self.record_bytes) = (true, 0),
            Some(Step::Record(record)) => {
                self.accept(record)?;
                self.records += 1;
                self.batch_bytes += std::mem::take(&mut self.record_bytes);
            }
        }
        Ok(true)
    }

    fn accept(&mut self, record: Record) -> Result<()> {
        let header = std::mem::replace(&mut self.header, Header::Absent);
        if header == Header::Present {
            return Ok(());
        }
        if record.len() != self.columns.len() {
            return Err(wrong_width(record.len(), self.columns.len()));
        }
        let format = if self.is_binary() { Format::Binary } else { Format::Text };
        let mut values = Vec::with_capacity(record.len());
        for ((field, column), of) in record.into_iter().zip(&self.columns).zip(&self.types) {
            let place = |error| at(&format!("column {}", excerpt(&column.name)), error);
            values.push(match field {
                field if header == Header::Matched => {
                    let name = String::from_utf8_lossy(field.as_deref().unwrap_or_default());
                    if name.to_lowercase() == column.name.to_lowercase() {
                        continue;
                    }
                    return Err(place(malformed(format!("the header has {}", excerpt(&name)))));
                }
                Some(bytes) => value::read(&bytes, of, format).map_err(place)?,
                None => Value::NULL,
            });
        }
        if header == Header::Absent {
            self.batch.push(Row { values });
        }
        Ok(())
    }

    fn locate(&self, error: Error) -> Error {
        at(&format!("COPY record {}", self.records + 1), error)
    }
}

/// Splits off the next complete line, including its line end.
fn next_line(input: &mut BytesMut, searched: &mut usize) -> Option<BytesMut> {
    let from = std::mem::replace(searched, input.len());
    let end = from + input[from..].iter().position(|&byte| byte == b'\n')?;
    *searched = 0;
    Some(input.split_to(end + 1))
}

fn wrong_width(fields: usize, width: usize) -> Error {
    let amount = if fields < width { "few" } else { "many" };
    malformed(format!("it has too {amount} fields for {width} columns"))
}

fn malformed(message: impl Into<String>) -> Error {
    coded("22P04", message)
}
