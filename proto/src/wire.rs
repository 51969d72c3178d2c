//! A hand-written protobuf implementation of [`Row`], because rows are most of all traffic.
//!
//! A fast path reads or writes a common value of under 128 bytes in one step. Every other encoding
//! falls back to [`Value`]'s generated code. The bytes written, and the input that is refused, are
//! the same as with generated code.

use prost::{
    DecodeError, Message,
    bytes::{Buf, BufMut},
    encoding::{self, DecodeContext, WireType},
};

use crate::v1::{Value, value::Kind};

/// The tag of `Row.values`.
const VALUES: u32 = 1;
/// The protobuf keys (tag and wire type) of `Row.values` and of the fields of `Value`.
pub(crate) const VALUE: u8 = 0x0A;
pub(crate) const BOOL: u8 = 0x08;
pub(crate) const INTEGER: u8 = 0x10;
pub(crate) const DOUBLE: u8 = 0x19;
pub(crate) const TEXT: u8 = 0x22;
pub(crate) const BYTES: u8 = 0x2A;

/// A list of values. The message that holds a row says which columns they belong to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// One value for each column, in order.
    pub values: Vec<Value>,
}

/// Splits off a field whose length takes one byte.
#[inline]
fn split_short(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&length, rest) = bytes.split_first().filter(|(length, _)| **length < 0x80)?;
    rest.split_at_checked(length.into())
}

/// Decodes a value that is in the canonical encoding. `None` leaves the value to generated code.
#[inline]
fn read_short(body: &[u8]) -> Option<Value> {
    let kind = match *body {
        [] => return Some(Value::NULL),
        [TEXT, length, ref text @ ..] if usize::from(length) == text.len() => {
            Kind::TextValue(str::from_utf8(text).ok()?.to_owned())
        }
        [INTEGER, ref digits @ ..] => {
            let mut rest = digits;
            let zigzag = encoding::decode_varint(&mut rest).ok().filter(|_| rest.is_empty())?;
            Kind::IntegerValue(unzigzag(zigzag))
        }
        [DOUBLE, ref bits @ ..] => Kind::DoubleValue(f64::from_le_bytes(bits.try_into().ok()?)),
        [BOOL, bit @ (0 | 1)] => Kind::BoolValue(bit == 1),
        _ => return None,
    };
    Some(Value { kind: Some(kind) })
}

#[inline]
pub(crate) fn unzigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

/// Estimates how many values follow, to size the vector. The row's end is not known here, so the
/// estimate is capped.
#[inline]
fn count_ahead(mut bytes: &[u8]) -> usize {
    let mut count = 0;
    while count < 32
        && let [VALUE, field @ ..] = bytes
        && let Some(([] | [BOOL | INTEGER | DOUBLE | TEXT | BYTES, ..], rest)) = split_short(field)
    {
        (count, bytes) = (count + 1, rest);
    }
    count
}

#[inline]
fn short_text(value: &Value) -> Option<&str> {
    value.as_text().filter(|text| text.len() + 2 < 0x80)
}

/// Appends a text to an encoded row.
#[inline]
pub(crate) fn put_text(text: &str, out: &mut impl BufMut) {
    let length = text.len() as u64;
    match u8::try_from(length + 2) {
        Ok(whole @ ..0x80) => out.put_slice(&[VALUE, whole, TEXT, whole - 2]),
        _ => {
            out.put_u8(VALUE);
            encoding::encode_varint(1 + encoding::encoded_len_varint(length) as u64 + length, out);
            out.put_u8(TEXT);
            encoding::encode_varint(length, out);
        }
    }
    out.put_slice(text.as_bytes());
}

/// Appends a value to an encoded row.
#[inline]
pub(crate) fn put_value(value: &Value, out: &mut impl BufMut) {
    match (value.as_text(), value.as_integer()) {
        (Some(text), _) => put_text(text, out),
        (_, Some(integer)) => {
            let zigzag = ((integer << 1) ^ (integer >> 63)).cast_unsigned();
            out.put_slice(&[VALUE, 1 + encoding::encoded_len_varint(zigzag) as u8, INTEGER]);
            encoding::encode_varint(zigzag, out);
        }
        _ => encoding::message::encode(VALUES, value, out),
    }
}

impl Message for Row {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.values.iter().for_each(|value| put_value(value, out));
    }

    fn encoded_len(&self) -> usize {
        let length = |value| match short_text(value) {
            Some(text) => 4 + text.len(),
            None => encoding::message::encoded_len(VALUES, value),
        };
        self.values.iter().map(length).sum()
    }

    #[inline]
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if tag != VALUES {
            return encoding::skip_field(wire_type, tag, bytes, context);
        }
        if wire_type == WireType::LengthDelimited
            && let Some((body, rest)) = split_short(bytes.chunk())
            && let Some(value) = read_short(body)
        {
            if self.values.is_empty() {
                self.values.reserve_exact(1 + count_ahead(rest));
            }
            self.values.push(value);
            bytes.advance(1 + body.len());
            return Ok(());
        }
        encoding::message::merge_repeated(wire_type, &mut self.values, bytes, context)
    }

    fn clear(&mut self) {
        self.values.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Message)]
    struct Generated {
        #[prost(message, repeated, tag = "1")]
        values: Vec<Value>,
    }

    /// As rows mostly lie: inside a message, with more after them.
    #[derive(Message)]
    struct Rows<R: Message + Default + std::fmt::Debug> {
        #[prost(message, repeated, tag = "1")]
        rows: Vec<R>,
    }

    fn value(random: &mut fastrand::Rng) -> Value {
        match random.u8(..8) {
            0 => Value::NULL,
            1 => random.bool().into(),
            2 => (random.i64(..) >> random.u8(..64)).into(),
            3 => f64::from_bits(random.u64(..)).into(),
            4 => vec![random.u8(..); random.usize(..5)].into(),
            5 => "x".repeat(random.usize(122..132)).into(),
            _ => random.char(..).to_string().repeat(random.usize(..4)).into(),
        }
    }

    #[test]
    fn rows_whole_or_damaged_are_written_and_read_as_generated_code_does() {
        let (random, mut refused) = (&mut fastrand::Rng::with_seed(8), 0);
        for _ in 0..20_000 {
            let values = Vec::from_iter((0..random.u8(..6)).map(|_| value(random)));
            let theirs = Rows { rows: vec![Generated { values: values.clone() }] };
            let once = Rows { rows: vec![Row { values }] }.encode_to_vec();
            assert_eq!(once, theirs.encode_to_vec());

            let mut bytes = once.repeat(2);
            for _ in 0..random.u8(..3) {
                let (at, any) = (random.usize(..bytes.len()), random.u8(..));
                bytes[at] = random.choice([any, 0, 2, 0x80, VALUE, BOOL, INTEGER, TEXT]).unwrap();
            }
            // Compared as bytes, so that a NaN equals itself.
            let ours = Rows::<Row>::decode(&bytes[..]).ok().map(|rows| rows.encode_to_vec());
            let theirs = Rows::<Generated>::decode(&bytes[..]).ok();
            assert_eq!(ours, theirs.map(|rows| rows.encode_to_vec()), "{bytes:02X?}");
            refused += usize::from(ours.is_none());
        }
        assert!((1000..15_000).contains(&refused), "{refused}");
    }
}
