//! Rows that stay in their wire form, on their way from a source to the store.
//!
//! A row is its values one after another, each as a field of its own. So rows are built, split and joined
//! without decoding, and with no allocation for each value.

use prost::{
    DecodeError, Message,
    bytes::{Buf, BufMut, Bytes},
    encoding::{
        DecodeContext, WireType, bytes, decode_varint, encode_key, encode_varint,
        encoded_len_varint, skip_field, string,
    },
};

use crate::{
    v1::{Row, Value, value::Kind},
    wire::{BOOL, BYTES, DOUBLE, INTEGER, TEXT, VALUE, put_text, put_value, unzigzag},
};

/// A [`Row`] that is encoded as it is built.
pub struct EncodedRow {
    bytes: Vec<u8>,
}

/// An empty row, with the room that most rows need.
impl Default for EncodedRow {
    fn default() -> EncodedRow {
        EncodedRow { bytes: Vec::with_capacity(384) }
    }
}

impl EncodedRow {
    /// NULL, as a field of a row.
    pub const NULL: &[u8] = &[VALUE, 0];

    /// Appends a value.
    #[inline]
    pub fn push(&mut self, value: &Value) {
        put_value(value, &mut self.bytes);
    }

    /// Appends a text, which need not be copied into a value first.
    #[inline]
    pub fn push_text(&mut self, text: &str) {
        put_text(text, &mut self.bytes);
    }

    /// The encoded row.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its values.
    pub fn decode(&self) -> Row {
        Row::decode(self.bytes()).expect("it was encoded here")
    }

    /// The places of its NULLs.
    pub fn nulls(&self) -> impl Iterator<Item = usize> {
        (0..)
            .zip(EncodedRow::fields(&self.bytes))
            .filter(|own| own.1 == Self::NULL)
            .map(|own| own.0)
    }

    /// The bytes of a field that is text. Those of a stored row are known to be UTF-8, and are not checked.
    #[inline]
    pub fn text_bytes(field: &[u8]) -> Option<&[u8]> {
        sized(sized(field.strip_prefix(&[VALUE])?)?.strip_prefix(&[TEXT])?)
    }

    /// The values of any encoded row, each with its tag and length. Any of them, joined, form a row.
    #[inline]
    pub fn fields(mut row: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let (length, body) = split_number(row.get(1..)?)?;
            row.split_off(..(row.len() - body.len()).checked_add(length as usize)?)
        })
    }
}

impl From<&Row> for EncodedRow {
    fn from(row: &Row) -> EncodedRow {
        EncodedRow { bytes: row.encode_to_vec() }
    }
}

/// A [`ReadSnapshotResponse`](crate::v1::ReadSnapshotResponse) whose rows stay encoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EncodedRows {
    /// The rows, one after another, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// Empty on the table's last page.
    pub next_page_token: String,
}

impl EncodedRows {
    const ROWS: u32 = 1;
    const TOKEN: u32 = 2;

    /// An empty page, with room for this many bytes of rows.
    pub fn with_capacity(bytes: usize) -> EncodedRows {
        EncodedRows { bytes: Vec::with_capacity(bytes), ..EncodedRows::default() }
    }

    /// Appends an encoded [`Row`].
    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        self.bytes.extend_from_slice(row);
        self.ends.push(self.bytes.len());
    }

    /// Each is an encoded [`Row`].
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }
}

impl Message for EncodedRows {
    fn encode_raw(&self, out: &mut impl BufMut) {
        for row in self.rows() {
            encode_key(Self::ROWS, WireType::LengthDelimited, out);
            encode_varint(row.len() as u64, out);
            out.put_slice(row);
        }
        string::encode(Self::TOKEN, &self.next_page_token, out);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            Self::ROWS => {
                self.bytes.reserve(input.remaining());
                let mut row = Bytes::new();
                bytes::merge(wire_type, &mut row, input, context).map(|()| self.push(&row))
            }
            Self::TOKEN => string::merge(wire_type, &mut self.next_page_token, input, context),
            _ => skip_field(wire_type, tag, input, context),
        }
    }

    fn encoded_len(&self) -> usize {
        let heads = self.rows().map(|row| 1 + encoded_len_varint(row.len() as u64)).sum::<usize>();
        heads + self.bytes.len() + string::encoded_len(Self::TOKEN, &self.next_page_token)
    }

    fn clear(&mut self) {
        *self = EncodedRows::default();
    }
}

/// A value that is not NULL, read in place.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Borrowed<'a> {
    Bool(bool),
    Integer(i64),
    Double(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl<'a> From<&'a Kind> for Borrowed<'a> {
    fn from(kind: &'a Kind) -> Borrowed<'a> {
        match kind {
            Kind::BoolValue(own) => Borrowed::Bool(*own),
            Kind::IntegerValue(own) => Borrowed::Integer(*own),
            Kind::DoubleValue(own) => Borrowed::Double(*own),
            Kind::TextValue(own) => Borrowed::Text(own),
            Kind::BytesValue(own) => Borrowed::Bytes(own),
        }
    }
}

impl From<Borrowed<'_>> for Value {
    fn from(value: Borrowed) -> Value {
        match value {
            Borrowed::Bool(own) => own.into(),
            Borrowed::Integer(own) => own.into(),
            Borrowed::Double(own) => own.into(),
            Borrowed::Text(own) => own.into(),
            Borrowed::Bytes(own) => own.to_vec().into(),
        }
    }
}

impl<'a> Borrowed<'a> {
    /// Reads one field of a row. `None` for NULL, and for any encoding but the canonical one.
    #[inline]
    pub fn read(field: &'a [u8]) -> Option<Borrowed<'a>> {
        Some(match *sized(field.strip_prefix(&[VALUE])?)? {
            [TEXT, ref rest @ ..] => Borrowed::Text(str::from_utf8(sized(rest)?).ok()?),
            [BYTES, ref rest @ ..] => Borrowed::Bytes(sized(rest)?),
            [INTEGER, ref digits @ ..] => {
                Borrowed::Integer(unzigzag(split_number(digits).filter(|own| own.1.is_empty())?.0))
            }
            [DOUBLE, ref bits @ ..] => Borrowed::Double(f64::from_le_bytes(bits.try_into().ok()?)),
            [BOOL, bit @ (0 | 1)] => Borrowed::Bool(bit == 1),
            _ => return None,
        })
    }
}

/// Splits off a varint that takes no more bytes than it must.
#[inline(always)]
fn split_number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    if let [short @ ..0x80, rest @ ..] = bytes {
        return Some(((*short).into(), rest));
    }
    let mut rest = bytes;
    let number = decode_varint(&mut rest).ok()?;
    (bytes.len() - rest.len() == encoded_len_varint(number)).then_some((number, rest))
}

/// What follows a length, if that is exactly as long.
#[inline(always)]
fn sized(bytes: &[u8]) -> Option<&[u8]> {
    split_number(bytes).filter(|(length, rest)| *length == rest.len() as u64).map(|own| own.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Column, ColumnType, TypeKind};

    const TEXTS: [&str; 16] = [
        "",
        "t",
        "42",
        "-1.50",
        "1.5",
        "0.10",
        "NaN",
        "été",
        "\\x00ff",
        "{}",
        "14:30:00",
        "2011-06-12",
        "2011-06-12 14:30:00",
        "2011-06-12T14:30:00",
        "0000-01-02T00:00:00",
        "79b65321-39ca-4115-9cba-8fe0903e12e6",
    ];

    fn value(random: &mut fastrand::Rng) -> Value {
        match random.u8(..12) {
            0 => Value::NULL,
            1 => random.bool().into(),
            2 => (random.i64(..) >> random.u8(..64)).into(),
            3 => (random.f64() * 10.0).into(),
            4 => vec![random.u8(..); random.usize(..9)].into(),
            5 => "x".repeat(random.usize(122..132)).into(),
            _ => random.choice(TEXTS).unwrap().into(),
        }
    }

    #[test]
    fn a_row_is_built_as_it_is_encoded() {
        let random = &mut fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let row = Row::from_iter((0..random.u8(..6)).map(|_| value(random)));
            let mut built = EncodedRow::default();
            for value in &row.values {
                match value.as_text().filter(|_| random.bool()) {
                    Some(text) => built.push_text(text),
                    None => built.push(value),
                }
            }
            assert_eq!(built.bytes(), row.encode_to_vec());
            assert!(built.nulls().eq((0..row.values.len()).filter(|&at| row.values[at].is_null())));
        }
    }

    #[test]
    fn a_page_of_encoded_rows_is_a_page_of_rows_on_the_wire() {
        let random = &mut fastrand::Rng::with_seed(6);
        for count in 0..50 {
            let mut row = |_| Row::from_iter((0..random.u8(..4)).map(|_| value(random)));
            let (rows, next_page_token) =
                ((0..count).map(&mut row).collect(), "t".repeat(count % 3));
            let page = crate::v1::ReadSnapshotResponse { rows, next_page_token };
            let encoded = EncodedRows::decode(&page.encode_to_vec()[..]).unwrap();
            assert!(encoded.rows().eq(page.rows.iter().map(Row::encode_to_vec)));
            let again = encoded.encode_to_vec();
            assert_eq!(again.len(), encoded.encoded_len());
            assert_eq!(Ok(page), Message::decode(&again[..]));
        }
    }

    #[test]
    fn an_encoded_value_whole_or_damaged_is_admitted_as_a_decoded_one_is() {
        let (random, mut kept) = (&mut fastrand::Rng::with_seed(5), 0);
        let names = ["", "postgres:x", "mysql:x", "sql:character(5)", "sql:real"];
        for _ in 0..100_000 {
            let mut of = ColumnType { kind: random.i32(1..15), ..ColumnType::default() };
            match of.kind() {
                _ if random.bool() => {}
                TypeKind::Decimal => (of.precision, of.scale) = (Some(4), Some(2)),
                _ => of.max_length = Some(random.u32(3..6)),
            }
            let source_type = random.choice(names).unwrap().into();
            let column = Column { source_type, ..Column::new("v", of) };
            let mut field = Row { values: vec![value(random)] }.encode_to_vec();
            let at = random.usize(..field.len());
            match random.u8(..8) {
                0 => field[at] = random.u8(..),
                // The same number in more bytes, if one ends here.
                1 => drop(field.splice(at..=at, [field[at] | 0x80, 0])),
                _ => {}
            }

            let decoded = Row::decode(&field[..]).ok().filter(|row| row.values.len() == 1);
            let expected = decoded.and_then(|mut row| {
                column.admit(&mut row.values[0]).ok().map(|()| row.encode_to_vec())
            });
            let admitted = column.admit_encoded(&column.column_type(), &field).ok();
            kept += usize::from(admitted == Some(None));
            let encode = |value| Row { values: vec![value] }.encode_to_vec();
            assert_eq!(
                admitted.map(|own| own.map_or(field.clone(), encode)),
                expected,
                "{column:?}"
            );
        }
        assert!(kept > 3000, "{kept}");
    }
}
