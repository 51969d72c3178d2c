//! Values as a row of the log has them.
//!
//! The log's own word on a column, its [`Storage`], tells how long a value is. What it means takes the
//! column's definition too: its sign, its character set and its labels.

use std::{
    borrow::Cow,
    io::Read,
    net::{Ipv4Addr, Ipv6Addr},
};

use flate2::read::{DeflateDecoder, ZlibDecoder};
use sillage_proto::{EncodedRow, limits, types::real_to_stored, v1::Value};

use super::{charset::Charset, decimal, json::Json, temporal::Parts};
use crate::{
    connection::Reader,
    source::schema::table::{Base, Column, Label},
};

/// How a column's values are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// With its bytes, as for the next three.
    Integer(usize),
    Bit(usize),
    Enum(usize),
    Set(usize),
    /// With its precision and its scale.
    Decimal(usize, usize),
    Float,
    Double,
    Year,
    Date,
    /// With the digits of its fraction, as for the next two.
    Time(usize),
    Datetime(usize),
    Timestamp(usize),
    /// The forms of before MySQL 5.6.
    OldTime,
    OldDatetime,
    OldTimestamp,
    /// With the bytes of its length, as for the next two.
    String(usize),
    Compressed(usize),
    Json(usize),
}

impl Storage {
    /// From a table map's type, and the start of what is left of its metadata.
    pub fn read(code: u8, metadata: &mut &[u8]) -> Option<Storage> {
        let mut take = |count| metadata.little(count).map(|number| number as usize);
        let length = |most: usize| 1 + usize::from(most > 255);
        Some(match code {
            1 => Storage::Integer(1),
            2 => Storage::Integer(2),
            9 => Storage::Integer(3),
            3 => Storage::Integer(4),
            8 => Storage::Integer(8),
            4 => take(1).map(|_| Storage::Float)?,
            5 => take(1).map(|_| Storage::Double)?,
            13 => Storage::Year,
            10 | 14 => Storage::Date,
            11 => Storage::OldTime,
            12 => Storage::OldDatetime,
            7 => Storage::OldTimestamp,
            17 => Storage::Timestamp(take(1)?),
            18 => Storage::Datetime(take(1)?),
            19 => Storage::Time(take(1)?),
            16 => Storage::Bit(take(1)?.min(1) + take(1)?),
            246 => Storage::Decimal(take(1)?, take(1)?),
            15 | 253 => Storage::String(length(take(2)?)),
            141 => Storage::Compressed(length(take(2)?)),
            140 => Storage::Compressed(take(1)?),
            242 | 252 | 255 => Storage::String(take(1)?),
            245 => Storage::Json(take(1)?),
            // The hidden column of a multi-valued index.
            20 => {
                let element = take(1)?;
                take(
                    [(15, 3), (246, 2), (18, 1), (19, 1)]
                        .iter()
                        .find(|own| own.0 == element)
                        .map_or(0, |own| own.1),
                )?;
                Storage::Json(4)
            }
            // Two bits of the real type hold the top of a long length.
            254 => match (take(1)?, take(1)?) {
                (247, bytes) => Storage::Enum(bytes),
                (248, bytes) => Storage::Set(bytes),
                (real, low) => Storage::String(length((!real & 0x30) << 4 | low)),
            },
            _ => return None,
        })
    }

    /// Whether a column of this definition can be stored so.
    pub fn fits(self, column: &Column) -> bool {
        let (size, scale) = (column.size as usize, column.scale as usize);
        match (self, column.base()) {
            (Storage::Integer(bytes), Base::Integer) => bytes == size,
            (Storage::Bit(bytes), Base::Bit) => bytes == size.div_ceil(8),
            (Storage::Decimal(all, after), Base::Decimal) => (all, after) == (size, scale),
            (Storage::Time(digits), Base::Time)
            | (Storage::Datetime(digits), Base::Datetime)
            | (Storage::Timestamp(digits), Base::Timestamp) => digits == scale,
            (Storage::OldTime, Base::Time)
            | (Storage::OldDatetime, Base::Datetime)
            | (Storage::OldTimestamp, Base::Timestamp) => scale == 0,
            (Storage::Enum(_), Base::Enum)
            | (Storage::Set(_), Base::Set)
            | (Storage::Float, Base::Float)
            | (Storage::Double, Base::Double)
            | (Storage::Year, Base::Year)
            | (Storage::Date, Base::Date)
            | (Storage::Json(_), Base::Json)
            | (
                Storage::String(_) | Storage::Compressed(_),
                Base::Char | Base::Varchar | Base::Text,
            )
            | (
                Storage::String(_),
                Base::Geometry | Base::Vector | Base::Uuid | Base::Inet4 | Base::Inet6,
            ) => true,
            _ => column.is_virtual,
        }
    }

    /// Takes one value's bytes, without their length.
    #[inline]
    pub fn take<'a>(self, row: &mut &'a [u8]) -> Option<&'a [u8]> {
        row.part(match self {
            Storage::String(width) | Storage::Compressed(width) | Storage::Json(width) => {
                return row.prefixed(width);
            }
            Storage::Integer(bytes)
            | Storage::Bit(bytes)
            | Storage::Enum(bytes)
            | Storage::Set(bytes) => bytes,
            Storage::Decimal(all, after) => decimal::size(all, after)?,
            Storage::Year => 1,
            Storage::Date | Storage::OldTime => 3,
            Storage::Float | Storage::OldTimestamp => 4,
            Storage::Double | Storage::OldDatetime => 8,
            Storage::Time(digits) => 3 + digits.div_ceil(2),
            Storage::Timestamp(digits) => 4 + digits.div_ceil(2),
            Storage::Datetime(digits) => 5 + digits.div_ceil(2),
        })
    }

    /// Appends to a row the value of bytes that [`Storage::take`] has given, in a column that this [fits](Storage::fits).
    pub fn decode(
        self,
        mut bytes: &[u8],
        column: &Column,
        charset: &Charset,
        into: &mut EncodedRow,
    ) -> Option<()> {
        let moment = |parts: Parts| parts.text(column.base()).into();
        let signed =
            |number: u64, bytes: usize| (number << (64 - 8 * bytes)) as i64 >> (64 - 8 * bytes);
        let value: Value = match self {
            Storage::Integer(count) if column.is_unsigned => unsigned(bytes.little(count)?, column),
            Storage::Integer(count) => signed(bytes.little(count)?, count).into(),
            Storage::Bit(count) => unsigned(bytes.big(count)?, column),
            Storage::Decimal(all, after) => decimal::text(bytes, all, after)?.into(),
            Storage::Float => real_to_stored(f32::from_bits(bytes.little(4)? as u32)).into(),
            Storage::Double => f64::from_bits(bytes.little(8)?).into(),
            Storage::Year => {
                bytes.little(1).map(|year| if year == 0 { 0 } else { 1900 + year as i64 })?.into()
            }
            Storage::Date => moment(Parts::date(bytes)?),
            Storage::Time(digits) => moment(Parts::time(bytes, digits)?),
            Storage::Datetime(digits) => moment(Parts::datetime(bytes, digits)?),
            Storage::Timestamp(digits) => moment(Parts::timestamp(bytes, digits)?),
            Storage::OldTime => moment(Parts::time_digits(signed(bytes.little(3)?, 3))),
            Storage::OldDatetime => moment(Parts::digits(bytes.little(8)? as i64)),
            Storage::OldTimestamp => moment(Parts::instant(bytes.little(4)?, 0)?),
            Storage::Enum(_) | Storage::Set(_) => {
                let sure = |at: usize| column.labels.get(at).filter(|own| !own.is_unsure);
                let text = |at| sure(at).map(|own: &Label| &*own.text);
                self.members(bytes)?.map(text).collect::<Option<Vec<_>>>()?.join(",").into()
            }
            Storage::Json(_) => Json::read(bytes)?.to_string().into(),
            Storage::String(_) => return string(bytes, column, charset, into),
            Storage::Compressed(_) => return string(&inflate(bytes)?, column, charset, into),
        };
        into.push(&value);
        Some(())
    }

    /// The indexes of the labels that a value of an `ENUM` or a `SET` has.
    pub fn members(self, mut bytes: &[u8]) -> Option<impl Iterator<Item = usize> + use<>> {
        let number = bytes.little(bytes.len().min(8))?;
        let (one, bits) = match self {
            Storage::Enum(_) => ((number as usize).checked_sub(1), 0),
            Storage::Set(_) => (None, number),
            _ => return None,
        };
        Some(
            one.into_iter().chain(
                (0..64 - bits.leading_zeros() as usize).filter(move |at| bits >> at & 1 == 1),
            ),
        )
    }
}

/// The document `before`, after a partial update.
pub fn patched(before: &[u8], differences: &[u8]) -> Option<Value> {
    let mut json = Json::read(before)?;
    json.patch(differences).map(|()| json.to_string().into())
}

/// An unsigned integer or a `BIT`, as the type that its column has in a mirror.
pub fn unsigned(number: u64, column: &Column) -> Value {
    match (column.base(), column.size) {
        (Base::Bit, 1) => (number == 1).into(),
        (Base::Bit, 64) | (Base::Integer, 8) => number.to_string().into(),
        _ => (number as i64).into(),
    }
}

/// The log has a fixed binary string without the zeros at its end.
fn padded<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let mut whole = [0; N];
    whole.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(whole)
}

fn string(bytes: &[u8], column: &Column, charset: &Charset, into: &mut EncodedRow) -> Option<()> {
    let value = match column.base() {
        Base::Uuid => uuid::Uuid::from_bytes(padded(bytes)?).to_string().into(),
        Base::Inet4 => Ipv4Addr::from(padded::<4>(bytes)?).to_string().into(),
        Base::Inet6 => Ipv6Addr::from(padded::<16>(bytes)?).to_string().into(),
        Base::Char if column.is_binary() => {
            let mut whole = bytes.to_vec();
            whole.resize(bytes.len().max(column.size as usize), 0);
            whole.into()
        }
        Base::Geometry | Base::Vector => bytes.into(),
        _ if column.is_binary() => bytes.into(),
        _ => return charset.decode(bytes).map(|text| into.push_text(&text)),
    };
    into.push(&value);
    Some(())
}

/// A value of one of MariaDB's compressed columns. Its first byte is 0 if it is stored as it is.
fn inflate(mut bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    let Some(head @ 1..) = bytes.little(1) else { return Some(bytes.into()) };
    let (length, mut whole) = (bytes.big(head as usize & 7)?, Vec::new());
    let most = length.min(limits::ROW_BYTES as u64);
    let count = match head & 8 {
        0 => ZlibDecoder::new(bytes).take(most).read_to_end(&mut whole),
        _ => DeflateDecoder::new(bytes).take(most).read_to_end(&mut whole),
    };
    (count.ok()? as u64 == length).then_some(whole.into())
}
