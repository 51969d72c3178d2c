//! The operations of a request stay encoded until the leader's machine runs them. So the node that
//! takes a call neither decodes its rows nor encodes them again for a retry, and their values are
//! made and dropped on one thread, which costs a fraction of passing them between two.

use bytes::Bytes;
use prost::{Message, encoding::decode_varint};
use sillage_proto::{Error, Result, v1::Operation};

/// Encodes operations for a request.
pub fn encode(operations: impl IntoIterator<Item = Operation>) -> Vec<Bytes> {
    operations.into_iter().map(|operation| operation.encode_to_vec().into()).collect()
}

/// Decodes one of them.
pub fn decode(operation: &[u8]) -> Result<Operation> {
    Operation::decode(operation).map_err(|error| {
        Error::invalid(format!("an operation is malformed ({error}); check the client's protos"))
    })
}

/// Whether it is an insert, update, upsert or delete, and no later field makes it anything else.
pub fn writes_rows(operation: &[u8]) -> bool {
    let [0x0A | 0x12 | 0x1A | 0x22, body @ ..] = operation else { return false };
    let mut body = body;
    decode_varint(&mut body).is_ok_and(|length| length == body.len() as u64)
}

#[cfg(test)]
mod tests {
    use sillage_proto::v1::{operation::Kind, *};

    use super::*;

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
