//! Encodes the rows of `COPY ... TO STDOUT`, to the bytes that PostgreSQL would send.
//!
//! Each row is one message, as drivers assume. They also expect the binary header in the message of the first row.

use bytes::{BufMut, Bytes, BytesMut};
use sillage_frontend::Copying;
use sillage_proto::{
    Result,
    v1::{Column, Row},
};

use super::{
    binary::SIGNATURE,
    options::{Direction, Header, Layout, Options},
};
use crate::{reply, types::Formats};

pub struct Encoder {
    columns: Vec<Column>,
    options: Options,
    formats: Formats,
    /// The next message, as far as it is written.
    out: BytesMut,
}

impl Encoder {
    pub fn new(copy: Copying) -> Result<Encoder> {
        let (options, mut out) = (Options::new(&copy, Direction::Out)?, BytesMut::new());
        let is_binary = options.layout == Layout::Binary;
        if is_binary {
            // The header has no flags and no extension.
            out.extend(SIGNATURE.iter().chain(&[0; 8]));
        }
        Ok(Encoder {
            formats: Formats::new(&[is_binary.into()], 1)?,
            columns: copy.columns,
            options,
            out,
        })
    }

    pub fn is_binary(&self) -> bool {
        self.options.layout == Layout::Binary
    }

    /// The line of column names, if one is asked for.
    pub fn header(&mut self) -> Option<Bytes> {
        let names = self.columns.iter().map(|column| (Some(column.name.as_bytes()), false));
        (self.options.header == Header::Present).then(|| line(&self.options, names, &mut self.out))
    }

    pub fn row(&mut self, row: Row) -> Result<Bytes> {
        let row = reply::row(row, &self.columns, &self.formats)?;
        if self.is_binary() {
            self.out.put_i16(row.field_count);
            self.out.put_slice(&row.data);
            return Ok(self.out.split().freeze());
        }
        let mut rest = &row.data[..];
        let fields = (0..self.columns.len()).map(|place| {
            let field = usize::try_from(bytes::Buf::get_i32(&mut rest))
                .ok()
                .and_then(|length| rest.split_off(..length));
            (field, self.options.force_quote.contains(&place))
        });
        Ok(line(&self.options, fields, &mut self.out))
    }

    /// What follows the last row, if anything does.
    pub fn trailer(mut self) -> Option<Bytes> {
        self.out.put_i16(-1);
        self.is_binary().then(|| self.out.freeze())
    }
}

/// Joins fields, each of which comes with whether it must be in quotes.
fn line<'a>(
    options: &Options,
    fields: impl ExactSizeIterator<Item = (Option<&'a [u8]>, bool)>,
    out: &mut BytesMut,
) -> Bytes {
    let is_alone = fields.len() == 1;
    for (place, (field, is_forced)) in fields.enumerate() {
        out.extend((place > 0).then_some(options.delimiter));
        let is_special =
            |byte: &u8| [options.delimiter, options.quote, b'\n', b'\r'].contains(byte);
        match field {
            None => out.put_slice(&options.null),
            Some(field) if options.layout == Layout::Text => escape(field, options.delimiter, out),
            // Bare, the field could be read as NULL, or as the end of the data.
            Some(field)
                if is_forced
                    || field == options.null
                    || (is_alone && field == b"\\.")
                    || field.iter().any(is_special) =>
            {
                quote(field, options.quote, options.escape.unwrap_or(options.quote), out)
            }
            Some(field) => out.put_slice(field),
        }
    }
    out.put_u8(b'\n');
    out.split().freeze()
}

fn escape(field: &[u8], delimiter: u8, out: &mut BytesMut) {
    for &byte in field {
        match byte {
            8..=13 => out.put_slice(&[b'\\', b"btnvfr"[usize::from(byte - 8)]]),
            _ if byte == b'\\' || byte == delimiter => out.put_slice(&[b'\\', byte]),
            _ => out.put_u8(byte),
        }
    }
}

fn quote(field: &[u8], quote: u8, escape: u8, out: &mut BytesMut) {
    out.put_u8(quote);
    for &byte in field {
        out.extend((byte == quote || byte == escape).then_some(escape));
        out.put_u8(byte);
    }
    out.put_u8(quote);
}
