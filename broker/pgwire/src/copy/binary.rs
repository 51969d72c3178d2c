//! COPY's binary format: a header, and then for each row a field count and the length-prefixed
//! fields. A count of -1 ends the data, and a length of -1 is NULL.

use bytes::{Buf, BytesMut};
use sillage_proto::Result;

use super::{Record, Step, malformed, wrong_width};

pub const SIGNATURE: &[u8] = b"PGCOPY\n\xFF\r\n\0";
/// The signature, the flags, and the length of the header's extension.
const HEADER_BYTES: usize = SIGNATURE.len() + 8;

pub struct Reader {
    width: usize,
    started: bool,
    /// The fields so far, once a row's count has been read.
    record: Option<Record>,
}

impl Reader {
    pub fn new(width: usize) -> Reader {
        Reader { width, started: false, record: None }
    }

    pub fn is_between_rows(&self) -> bool {
        self.record.is_none()
    }

    /// Consumes the header, a field count or a field. Returns `None` if the input holds only part
    /// of it.
    pub fn read(&mut self, input: &mut BytesMut) -> Result<Option<Step>> {
        if !self.started {
            self.started = skip_header(input)?;
            return Ok(self.started.then_some(Step::Part));
        }
        match &mut self.record {
            None => match input.try_get_i16() {
                Err(_) => return Ok(None),
                Ok(-1) => return Ok(Some(Step::End)),
                Ok(count) if count as usize == self.width => self.record = Some(Vec::new()),
                Ok(count) => return Err(wrong_width(count as usize, self.width)),
            },
            Some(record) => {
                let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
                let field = match i32::from_be_bytes(*length) {
                    -1 => None,
                    ..-1 => return Err(malformed("a field has a negative length")),
                    length if rest.len() < length as usize => return Ok(None),
                    length => Some(rest[..length as usize].to_vec()),
                };
                input.advance(4 + field.as_ref().map_or(0, Vec::len));
                record.push(field);
            }
        }
        let whole = self.record.take_if(|record| record.len() == self.width);
        Ok(Some(whole.map_or(Step::Part, Step::Record)))
    }
}

fn skip_header(input: &mut BytesMut) -> Result<bool> {
    let Some(header) = input.get(..HEADER_BYTES) else { return Ok(false) };
    let Some(mut words) = header.strip_prefix(SIGNATURE) else {
        return Err(malformed("the data does not start as a binary copy does"));
    };
    // A reader may pass over the low flags, but not the high ones.
    if words.get_u32() >> 16 != 0 {
        return Err(malformed("the header has flags that Sillage does not know"));
    }
    let length = HEADER_BYTES.saturating_add(words.get_u32() as usize);
    let whole = input.len() >= length;
    if whole {
        input.advance(length);
    }
    Ok(whole)
}
