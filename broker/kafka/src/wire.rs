//! The encoding of requests and responses. No length that a client gives is believed before its bytes are there.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use sillage_proto::{Error, Result};

/// The most elements in all arrays of a request.
const ELEMENTS: usize = 200_000;

/// Something for each of some partitions, by topic. A partition that a request names twice counts once.
pub type Partitions<T> = BTreeMap<String, BTreeMap<i32, T>>;

pub fn malformed<T>(_: T) -> Error {
    Error::invalid("a request is malformed; check that the client speaks Kafka's protocol")
}

pub struct Reader {
    rest: Bytes,
    /// The version of the request.
    pub version: i16,
    elements: usize,
}

impl Reader {
    pub fn new(request: Bytes) -> Reader {
        Reader { rest: request, version: 0, elements: 0 }
    }

    pub fn i8(&mut self) -> Result<i8> {
        self.rest.try_get_i8().map_err(malformed)
    }

    pub fn i16(&mut self) -> Result<i16> {
        self.rest.try_get_i16().map_err(malformed)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.rest.try_get_i32().map_err(malformed)
    }

    pub fn i64(&mut self) -> Result<i64> {
        self.rest.try_get_i64().map_err(malformed)
    }

    /// Reads a field that requests have from `version` on.
    pub fn since<T>(
        &mut self,
        version: i16,
        read: impl FnOnce(&mut Reader) -> Result<T>,
    ) -> Result<Option<T>> {
        (self.version >= version).then(|| read(self)).transpose()
    }

    fn take(&mut self, length: i32) -> Result<Option<Bytes>> {
        match usize::try_from(length) {
            Ok(length) if length > self.rest.len() => Err(malformed(())),
            length => Ok(length.ok().map(|length| self.rest.split_to(length))),
        }
    }

    pub fn nullable_string(&mut self) -> Result<Option<String>> {
        let length = self.i16()?;
        self.take(length.into())?
            .map(|bytes| String::from_utf8(bytes.into()).map_err(malformed))
            .transpose()
    }

    pub fn string(&mut self) -> Result<String> {
        self.nullable_string().map(Option::unwrap_or_default)
    }

    pub fn bytes(&mut self) -> Result<Bytes> {
        let length = self.i32()?;
        self.take(length).map(Option::unwrap_or_default)
    }

    pub fn nullable_array<T, C: FromIterator<T>>(
        &mut self,
        mut each: impl FnMut(&mut Reader) -> Result<T>,
    ) -> Result<Option<C>> {
        let Ok(count) = usize::try_from(self.i32()?) else { return Ok(None) };
        self.elements += count;
        if self.elements > ELEMENTS {
            return Err(Error::limit(ELEMENTS, "a request names over 200,000 things; name fewer"));
        }
        (0..count).map(|_| each(self)).collect::<Result<C>>().map(Some)
    }

    pub fn array<T, C: FromIterator<T> + Default>(
        &mut self,
        each: impl FnMut(&mut Reader) -> Result<T>,
    ) -> Result<C> {
        self.nullable_array(each).map(Option::unwrap_or_default)
    }

    /// An array of topics, each with an array of partitions. `each` reads what follows a partition's number.
    pub fn nullable_partitions<T>(
        &mut self,
        mut each: impl FnMut(&mut Reader) -> Result<T>,
    ) -> Result<Option<Partitions<T>>> {
        let mut all = Partitions::new();
        let read = self.nullable_array::<_, ()>(|topic| {
            let name = topic.string()?;
            let partitions: Vec<_> =
                topic.array(|partition| Ok((partition.i32()?, each(partition)?)))?;
            all.entry(name).or_default().extend(partitions);
            Ok(())
        });
        Ok(read?.map(|()| all))
    }

    pub fn partitions<T>(
        &mut self,
        each: impl FnMut(&mut Reader) -> Result<T>,
    ) -> Result<Partitions<T>> {
        self.nullable_partitions(each).map(Option::unwrap_or_default)
    }
}

/// A response, behind the place for its length.
#[derive(Clone)]
pub struct Writer {
    pub out: Vec<u8>,
    /// The version of its request.
    pub version: i16,
}

impl Writer {
    pub fn new(correlation: i32, version: i16) -> Writer {
        Writer { out: [0, correlation].map(i32::to_be_bytes).concat(), version }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.end_sized(0);
        self.out
    }

    /// Fills in the length at `place` with that of all that follows it.
    pub fn end_sized(&mut self, place: usize) {
        let length = (self.out.len() - place - 4) as u32;
        self.out[place..place + 4].copy_from_slice(&length.to_be_bytes());
    }

    pub fn i8(&mut self, value: i8) -> &mut Writer {
        self.out.put_i8(value);
        self
    }

    pub fn i16(&mut self, value: i16) -> &mut Writer {
        self.out.put_i16(value);
        self
    }

    pub fn i32(&mut self, value: i32) -> &mut Writer {
        self.out.put_i32(value);
        self
    }

    pub fn i64(&mut self, value: i64) -> &mut Writer {
        self.out.put_i64(value);
        self
    }

    /// Writes fields that responses have from `version` on.
    pub fn since(
        &mut self,
        version: i16,
        write: impl FnOnce(&mut Writer) -> &mut Writer,
    ) -> &mut Writer {
        if self.version >= version { write(self) } else { self }
    }

    /// Says that the client is not throttled.
    pub fn throttle_since(&mut self, version: i16) -> &mut Writer {
        self.since(version, |out| out.i32(0))
    }

    pub fn string(&mut self, text: &str) -> &mut Writer {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        self.i16(text.len() as i16).out.put_slice(text.as_bytes());
        self
    }

    pub fn nullable_string(&mut self, text: Option<&str>) -> &mut Writer {
        match text {
            Some(text) => self.string(text),
            None => self.i16(-1),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Writer {
        self.i32(bytes.len() as i32).out.put_slice(bytes);
        self
    }

    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut each: impl FnMut(&mut Writer, T) -> &mut Writer,
    ) -> &mut Writer {
        let (place, mut count) = (self.out.len(), 0_i32);
        self.i32(0);
        for item in items {
            each(self, item);
            count += 1;
        }
        self.out[place..place + 4].copy_from_slice(&count.to_be_bytes());
        self
    }

    /// An array of topics, each with an array of partitions. `each` writes what follows a partition's number.
    pub fn partitions<T>(
        &mut self,
        all: &Partitions<T>,
        mut each: impl for<'a> FnMut(&'a mut Writer, (&str, i32), &T) -> &'a mut Writer,
    ) -> &mut Writer {
        self.array(all, |out, (name, partitions)| {
            out.string(name)
                .array(partitions, |out, (&number, own)| each(out.i32(number), (name, number), own))
        })
    }
}
