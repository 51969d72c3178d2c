//! Handles the operations of a request in their encoded form.
//!
//! Operations stay encoded until the leader's machine runs them. So the node that takes a call
//! neither decodes its rows nor encodes them again for a retry. Their values are also allocated and
//! freed on one thread, which is much cheaper than on two.

use bytes::Bytes;
use prost::{
    DecodeError, Message, Oneof,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use sillage_proto::{
    Error, Result,
    v1::{Insert, Operation, Row, Update, operation::Kind},
};

/// The first byte of an operation of each kind that writes rows.
pub(crate) mod tag {
    pub const INSERT: u8 = 0x0A;
    pub const UPDATE: u8 = 0x12;
    pub const UPSERT: u8 = 0x1A;
    pub const DELETE: u8 = 0x22;
}

/// Encodes operations for a request.
pub fn encode(operations: impl IntoIterator<Item = Operation>) -> Vec<Bytes> {
    operations.into_iter().map(|operation| operation.encode_to_vec().into()).collect()
}

/// Decodes one of them.
pub fn decode(operation: &[u8]) -> Result<Operation> {
    Operation::decode(operation).map_err(malformed)
}

pub(crate) fn malformed(error: DecodeError) -> Error {
    Error::invalid(format!("an operation is malformed ({error}); check the client's protos"))
}

/// An insert or an update, with the images of its rows left encoded. The tags are those of [`Operation`].
#[derive(Oneof)]
pub(crate) enum Images {
    #[prost(message, tag = "1")]
    Insert(Inserted),
    #[prost(message, tag = "2")]
    Update(Updated),
}

#[derive(Message)]
struct WithImages {
    #[prost(oneof = "Images", tags = "1, 2")]
    kind: Option<Images>,
}

#[derive(Message)]
pub(crate) struct Inserted {
    #[prost(string, tag = "1")]
    pub table: String,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub rows: Vec<Bytes>,
}

#[derive(Message)]
pub(crate) struct Updated {
    #[prost(string, tag = "1")]
    pub table: String,
    #[prost(string, repeated, tag = "2")]
    pub columns: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    pub rows: Vec<Change>,
}

#[derive(Message)]
pub(crate) struct Change {
    #[prost(message, required, tag = "1")]
    pub key: Row,
    #[prost(bytes = "bytes", tag = "2")]
    pub values: Bytes,
}

impl Images {
    /// `None` for an operation of any other kind.
    pub fn decode(operation: Bytes) -> Result<Option<Images>> {
        WithImages::decode(operation).map(|own| own.kind).map_err(malformed)
    }

    pub fn into_bytes(self) -> Bytes {
        WithImages { kind: Some(self) }.encode_to_vec().into()
    }

    /// The operation without its rows.
    pub fn outline(&self) -> Kind {
        match self {
            Images::Insert(own) => {
                Kind::Insert(Insert { table: own.table.clone(), ..Insert::default() })
            }
            Images::Update(own) => {
                Kind::Update(Update { table: own.table.clone(), ..Update::default() })
            }
        }
    }
}

/// About the memory that decoding one takes. A value of two bytes takes fifty.
pub fn decoded_bytes(operation: &[u8]) -> usize {
    const FIELD_BYTES: usize = 64;
    // An update's values lie deepest: in a row, in a row's update, in the update.
    const DEPTH: usize = 4;
    fn count_fields(mut message: &[u8], depth: usize) -> usize {
        let mut count = 0;
        while let Ok((tag, wire_type)) = decode_key(&mut message) {
            let mut field = message;
            if skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_err() {
                break;
            }
            field = &field[..field.len() - message.len()];
            if wire_type == WireType::LengthDelimited && decode_varint(&mut field).is_ok() {
                count += 1 + if depth > 1 { count_fields(field, depth - 1) } else { 0 };
            }
        }
        count
    }
    match operation.len() {
        small @ ..0x10000 => small * FIELD_BYTES / 2,
        large => large + FIELD_BYTES * count_fields(operation, DEPTH),
    }
}

/// Whether it is an insert, update, upsert or delete, and no later field makes it anything else.
pub fn writes_rows(operation: &[u8]) -> bool {
    let [tag::INSERT | tag::UPDATE | tag::UPSERT | tag::DELETE, body @ ..] = operation else {
        return false;
    };
    let mut body = body;
    decode_varint(&mut body).is_ok_and(|length| length == body.len() as u64)
}

#[cfg(test)]
mod tests {
    use sillage_proto::v1::*;

    use super::*;

    #[test]
    fn the_decoded_size_counts_values_and_not_just_bytes() {
        let size = |value: Value, count: usize| {
            let rows = vec![Row { values: vec![value; 10] }; count / 10];
            let kind = Some(Kind::Insert(Insert { rows, ..Insert::default() }));
            decoded_bytes(&Operation { kind }.encode_to_vec())
        };
        let least = 100_000 * size_of::<Value>();
        assert!((least..4 * least).contains(&size(Value::NULL, 100_000)));
        assert!((1_000_000..1_100_000).contains(&size("x".repeat(100_000).into(), 10)));
    }

    #[test]
    fn images_are_the_rows_of_their_operation() {
        let (table, row) = ("t".to_owned(), sillage_proto::row![1, "one"]);
        let change = RowUpdate { key: Some(sillage_proto::row![1]), values: Some(row.clone()) };
        let (columns, rows) = (vec!["a".into(), "b".into()], vec![change; 2]);
        let kinds = [
            Kind::Insert(Insert { table: table.clone(), rows: vec![row; 2], ..Insert::default() }),
            Kind::Update(Update { table, columns, rows, ..Update::default() }),
            Kind::Delete(Delete::default()),
        ];
        let mut all = encode(kinds.map(|kind| Operation { kind: Some(kind) }));
        assert!(Images::decode(all.pop().unwrap()).unwrap().is_none());
        for operation in all {
            assert_eq!(Images::decode(operation.clone()).unwrap().unwrap().into_bytes(), operation);
        }
    }

    #[test]
    fn no_other_operation_can_hide_behind_one_that_writes_rows() {
        let kinds = [
            Kind::Insert(Insert { table: "t".repeat(200), ..Insert::default() }),
            Kind::Update(Update::default()),
            Kind::Upsert(Upsert::default()),
            Kind::Delete(Delete::default()),
            Kind::SetCredentials(SetCredentials::default()),
        ];
        let mut rows = encode(kinds.map(|kind| Operation { kind: Some(kind) }));
        let other = rows.pop().unwrap();
        for operation in rows {
            let joined = [&operation[..], &other].concat();
            assert_eq!(decode(&joined), decode(&other));
            assert!(writes_rows(&operation) && !writes_rows(&joined) && !writes_rows(&other));
            assert!(decode(&operation[..operation.len() - 1]).is_err());
        }
    }
}
