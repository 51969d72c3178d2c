//! Zero-copy pages. Decoding a [`Page`] allocates for every string in it, which is most of a fast
//! reader's time. The types here borrow from the page's protobuf bytes instead, and decode on
//! demand.
//!
//! The field tags are written out by hand, and must match those of `Page`, `Change`, `Row` and
//! `Value`. Unknown fields are skipped.

use bytes::Bytes;
use prost::{Message, encoding::decode_varint};

use crate::{
    Error, Reason, Result, Timestamp,
    v1::{Change, ChangeKind, Page, Value},
};

/// The tag of `Page.changes`, and of `Row.values`.
const ELEMENT: u64 = 1;

/// A page whose changes are still encoded. See
/// [`Client::subscribe_in_place`](crate::Client::subscribe_in_place).
#[derive(Clone, Debug)]
pub struct PageBytes {
    details: Page,
    bytes: Bytes,
}

/// A [`Change`] that borrows from its page. Each field has the same meaning as in [`Change`].
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct ChangeRef<'a> {
    pub lsn: &'a str,
    pub seqval: u64,
    pub time: Option<Timestamp>,
    pub schema_id: u32,
    pub kind: ChangeKind,
    pub before: Option<RowRef<'a>>,
    pub after: Option<RowRef<'a>>,
    pub update_mask: &'a [u8],
    pub user: &'a str,
    pub context: &'a str,
    bytes: &'a [u8],
}

/// A row that borrows from its page.
#[derive(Clone, Copy, Debug)]
pub struct RowRef<'a>(&'a [u8]);

/// A [`Value`] that borrows from its page.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum ValueRef<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Double(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// The body of a protobuf field.
enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Delimited(&'a [u8]),
    Fixed32,
}

/// Consumes one field from the start of `bytes`, and returns its tag and body. Returns `None` if
/// the field is malformed.
#[inline(always)]
fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Field<'a>)> {
    let key = decode_varint(bytes).ok()?;
    let field = match key & 7 {
        0 => Field::Varint(decode_varint(bytes).ok()?),
        1 => Field::Fixed64(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
        2 => {
            let length = decode_varint(bytes).ok()?.try_into().ok()?;
            Field::Delimited(bytes.split_off(..length)?)
        }
        5 => bytes.split_off(..4).map(|_| Field::Fixed32)?,
        _ => return None,
    };
    Some((key >> 3, field))
}

#[cold]
pub(crate) fn malformed() -> Error {
    Error::new(Reason::Internal, "a page is malformed; check that the endpoint is a Sillage node")
}

/// Iterates over the repeated field [`ELEMENT`] of a message, decoding each element with `read`.
/// The iteration ends after an error.
#[inline]
fn elements<'a, T>(
    mut bytes: &'a [u8],
    read: impl Fn(&'a [u8]) -> Option<T>,
) -> impl Iterator<Item = Result<T>> {
    std::iter::from_fn(move || {
        while !bytes.is_empty() {
            let element = match take_field(&mut bytes) {
                Some((ELEMENT, Field::Delimited(body))) => read(body),
                Some((ELEMENT, _)) | None => None,
                Some(_) => continue,
            };
            return Some(element.ok_or_else(|| {
                bytes = &[];
                malformed()
            }));
        }
        None
    })
}

impl PageBytes {
    pub(crate) fn new(bytes: Bytes) -> Result<PageBytes> {
        let (mut details, mut rest) = (Page::default(), &bytes[..]);
        while let start @ [_, ..] = rest {
            if take_field(&mut rest).ok_or_else(malformed)?.0 != ELEMENT {
                details.merge(&start[..start.len() - rest.len()]).map_err(|_| malformed())?;
            }
        }
        Ok(PageBytes { details, bytes })
    }

    /// Everything in the page except its changes, such as its position and its schemas.
    pub fn details(&self) -> &Page {
        &self.details
    }

    /// Decodes the page's changes one by one, in order.
    pub fn changes(&self) -> impl Iterator<Item = Result<ChangeRef<'_>>> {
        elements(&self.bytes, ChangeRef::read)
    }
}

impl<'a> ChangeRef<'a> {
    #[inline]
    fn read(mut bytes: &'a [u8]) -> Option<ChangeRef<'a>> {
        use Field::{Delimited, Varint};
        let mut change = ChangeRef { bytes, ..ChangeRef::default() };
        while !bytes.is_empty() {
            match take_field(&mut bytes)? {
                (1, Delimited(text)) => change.lsn = str::from_utf8(text).ok()?,
                (2, Varint(number)) => change.seqval = number,
                (3, Delimited(time)) => change.time = Some(Timestamp::decode(time).ok()?),
                (4, Varint(id)) => change.schema_id = id as u32,
                (5, Varint(kind)) => change.kind = (kind as i32).try_into().unwrap_or_default(),
                (6, Delimited(row)) => change.before = Some(RowRef(row)),
                (7, Delimited(row)) => change.after = Some(RowRef(row)),
                (8, Delimited(mask)) => change.update_mask = mask,
                (9, Delimited(text)) => change.user = str::from_utf8(text).ok()?,
                (10, Delimited(text)) => change.context = str::from_utf8(text).ok()?,
                (..=10, _) => return None,
                _ => {}
            }
        }
        Some(change)
    }

    /// Decodes an owned [`Change`], which also has the fields that `ChangeRef` omits.
    pub fn to_change(&self) -> Result<Change> {
        Change::decode(self.bytes).map_err(|_| malformed())
    }
}

impl<'a> RowRef<'a> {
    /// Decodes the row's values one by one, in the order of its schema's columns.
    #[inline]
    pub fn values(self) -> impl Iterator<Item = Result<ValueRef<'a>>> {
        elements(self.0, ValueRef::read)
    }
}

impl<'a> ValueRef<'a> {
    #[inline]
    fn read(mut bytes: &'a [u8]) -> Option<ValueRef<'a>> {
        let mut value = ValueRef::Null;
        while !bytes.is_empty() {
            value = match take_field(&mut bytes)? {
                (1, Field::Varint(bit)) => ValueRef::Bool(bit != 0),
                (2, Field::Varint(zigzag)) => {
                    ValueRef::Integer((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
                }
                (3, Field::Fixed64(bits)) => ValueRef::Double(f64::from_bits(bits)),
                (4, Field::Delimited(text)) => ValueRef::Text(str::from_utf8(text).ok()?),
                (5, Field::Delimited(bytes)) => ValueRef::Bytes(bytes),
                (..=5, _) => return None,
                _ => value,
            };
        }
        Some(value)
    }
}

impl<'a> From<&'a Value> for ValueRef<'a> {
    fn from(value: &'a Value) -> ValueRef<'a> {
        use crate::v1::value::Kind;
        match &value.kind {
            None => ValueRef::Null,
            Some(Kind::BoolValue(value)) => ValueRef::Bool(*value),
            Some(Kind::IntegerValue(value)) => ValueRef::Integer(*value),
            Some(Kind::DoubleValue(value)) => ValueRef::Double(*value),
            Some(Kind::TextValue(value)) => ValueRef::Text(value),
            Some(Kind::BytesValue(value)) => ValueRef::Bytes(value),
        }
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Value {
        match value {
            ValueRef::Null => Value::NULL,
            ValueRef::Bool(value) => value.into(),
            ValueRef::Integer(value) => value.into(),
            ValueRef::Double(value) => value.into(),
            ValueRef::Text(value) => value.into(),
            ValueRef::Bytes(value) => value.to_vec().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{ChangeSchema, Gap, Origin, Row};

    fn value(random: &mut fastrand::Rng) -> Value {
        match random.u8(..6) {
            0 => Value::NULL,
            1 => random.bool().into(),
            2 => (random.i64(..) >> random.u8(..64)).into(),
            3 => random.f64().into(),
            4 => vec![random.u8(..); random.usize(..3)].into(),
            _ => random.char(..).to_string().repeat(random.usize(..50)).into(),
        }
    }

    fn page(random: &mut fastrand::Rng) -> Page {
        let change = |random: &mut fastrand::Rng| {
            let [before, after] = [(); 2].map(|()| {
                random.bool().then(|| (0..random.u8(..5)).map(|_| value(random)).collect())
            });
            Change {
                other_key: None,
                lsn: random.u64(..).to_string(),
                seqval: random.u64(..),
                time: Some(Timestamp { seconds: random.i64(..), nanos: random.i32(..) }),
                schema_id: random.u32(..),
                kind: random.choice([0, 1, 2, 4, 5, 6, 7]).unwrap(),
                before,
                after,
                update_mask: vec![random.u8(..)],
                user: "ada".into(),
                context: "\u{e9}".repeat(random.usize(..2)),
                statement: "ALTER".repeat(random.usize(..2)),
                origin: random.bool().then(Origin::default),
                gap: random.bool().then(Gap::default),
            }
        };
        Page {
            changes: (0..random.u8(..4)).map(|_| change(random)).collect(),
            schemas: vec![ChangeSchema::default(); random.usize(..3)],
            position: "P".into(),
            more: random.bool(),
            ..Page::default()
        }
    }

    /// Through the borrowed fields.
    fn copy(bytes: Vec<u8>) -> Result<Page> {
        let page = PageBytes::new(bytes.into())?;
        let row = |row: RowRef<'_>| -> Result<Row> {
            row.values().map(|value| value.map(Value::from)).collect()
        };
        let change = |change: Result<ChangeRef<'_>>| {
            let change = change?;
            Ok(Change {
                lsn: change.lsn.into(),
                seqval: change.seqval,
                time: change.time,
                schema_id: change.schema_id,
                kind: change.kind.into(),
                before: change.before.map(row).transpose()?,
                after: change.after.map(row).transpose()?,
                update_mask: change.update_mask.into(),
                user: change.user.into(),
                context: change.context.into(),
                ..change.to_change()?
            })
        };
        Ok(Page {
            changes: page.changes().map(change).collect::<Result<_>>()?,
            ..page.details.clone()
        })
    }

    #[test]
    fn a_page_reads_the_same_in_place_and_a_damaged_one_is_refused() {
        let (random, mut refused) = (&mut fastrand::Rng::with_seed(5), 0);
        for _ in 0..5000 {
            let page = page(random);
            // A later release may add fields.
            let mut bytes = [&[0xF8, 0x01, 7][..], &page.encode_to_vec()].concat();
            assert_eq!(copy(bytes.clone()).unwrap(), page);

            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            if Page::decode(&bytes[..]).is_err() {
                refused += 1;
                assert!(copy(bytes).is_err());
            }
        }
        assert!(refused > 1000, "{refused}");
    }
}
