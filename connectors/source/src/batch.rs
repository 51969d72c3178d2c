//! Groups row changes, in order, into few operations. A row goes in as it is encoded, and is not read.

use bytes::Bytes;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint, encoded_len_varint, string},
};
use sillage_proto::{
    EncodedRow,
    v1::{Operation, operation::Kind},
};

const FULL_BYTES: usize = 1 << 20;
const FULL_ROWS: usize = 4096;

/// The tags of a kind of write in `Operation`, and of its rows in its own message.
#[derive(Clone, Copy, PartialEq)]
struct Tags {
    kind: u32,
    rows: u32,
}

const INSERT: Tags = Tags { kind: 1, rows: 3 };
const UPDATE: Tags = Tags { kind: 2, rows: 3 };
const DELETE: Tags = Tags { kind: 4, rows: 2 };
const TABLE: u32 = 1;
const COLUMNS: u32 = 2;
const OLD_KEY: u32 = 1;
const NEW_VALUES: u32 = 2;

#[derive(Default)]
pub struct Batch {
    operations: Vec<Bytes>,
    /// The last operation, while more rows may join it: its kind, its table and its columns.
    open: Option<(Tags, String, Vec<String>)>,
    /// That operation's fields so far.
    body: Vec<u8>,
    bytes: usize,
    rows: usize,
}

/// Starts a field that has `length` bytes.
fn put_head(tag: u32, length: usize, out: &mut Vec<u8>) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

fn put(tag: u32, field: &[u8], out: &mut Vec<u8>) {
    put_head(tag, field.len(), out);
    out.extend_from_slice(field);
}

fn field_bytes(field: &[u8]) -> usize {
    1 + encoded_len_varint(field.len() as u64) + field.len()
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty() && self.open.is_none()
    }

    pub fn is_full(&self) -> bool {
        self.bytes + self.body.len() >= FULL_BYTES || self.rows >= FULL_ROWS
    }

    /// Its encoded operations.
    pub fn take(&mut self) -> Vec<Bytes> {
        self.close();
        self.body.shrink_to(2 * FULL_BYTES);
        (self.bytes, self.rows) = (0, 0);
        std::mem::take(&mut self.operations)
    }

    pub fn extend(&mut self, operations: impl IntoIterator<Item = Operation>) {
        for operation in operations {
            self.close();
            self.add(operation.encode_to_vec());
        }
    }

    pub fn push(&mut self, kind: Kind) {
        self.extend([Operation { kind: Some(kind) }]);
    }

    fn add(&mut self, operation: Vec<u8>) {
        self.bytes += operation.len();
        self.operations.push(operation.into());
    }

    fn close(&mut self) {
        if let Some((tags, ..)) = self.open.take() {
            let mut operation = Vec::with_capacity(field_bytes(&self.body));
            put(tags.kind, &self.body, &mut operation);
            self.body.clear();
            self.add(operation);
        }
    }

    /// Starts a row of `length` bytes, in the last operation if it can join that.
    fn start_row(&mut self, tags: Tags, table: &str, columns: Vec<String>, length: usize) {
        let open = self.open.as_ref();
        if !open.is_some_and(|open| open.0 == tags && open.1 == table && open.2 == columns) {
            self.close();
            put(TABLE, table.as_bytes(), &mut self.body);
            string::encode_repeated(COLUMNS, &columns, &mut self.body);
            self.open = Some((tags, table.into(), columns));
        }
        self.rows += 1;
        put_head(tags.rows, length, &mut self.body);
    }

    pub fn insert(&mut self, table: &str, row: &EncodedRow) {
        self.start_row(INSERT, table, Vec::new(), row.bytes().len());
        self.body.extend_from_slice(row.bytes());
    }

    pub fn delete(&mut self, table: &str, key: &EncodedRow) {
        self.start_row(DELETE, table, Vec::new(), key.bytes().len());
        self.body.extend_from_slice(key.bytes());
    }

    /// Adds an update of `columns`, or of all columns if that is empty.
    pub fn update(
        &mut self,
        table: &str,
        columns: Vec<String>,
        key: &EncodedRow,
        new: &EncodedRow,
    ) {
        self.start_row(UPDATE, table, columns, field_bytes(key.bytes()) + field_bytes(new.bytes()));
        put(OLD_KEY, key.bytes(), &mut self.body);
        put(NEW_VALUES, new.bytes(), &mut self.body);
    }
}

#[cfg(test)]
mod tests {
    use sillage_proto::{row, v1::*};

    use super::*;

    #[test]
    fn operations_are_encoded_as_their_messages_are() {
        let (key, row) = (row![7], row![7, "x".repeat(200), Value::NULL]);
        let [own_key, own_row] = [&key, &row].map(EncodedRow::from);
        let (mut batch, named) = (Batch::default(), vec!["v".to_owned()]);
        ["a", "a", "b"].into_iter().for_each(|table| batch.insert(table, &own_row));
        batch.push(Kind::Truncate(Truncate { table: "b".into() }));
        batch.insert("b", &own_row);
        for columns in [Vec::new(), named.clone(), named.clone()] {
            batch.update("b", columns, &own_key, &own_row);
        }
        batch.delete("b", &own_key);

        let insert = |table: &str, count| {
            let rows = vec![row.clone(); count];
            Kind::Insert(Insert { table: table.into(), rows, ..Insert::default() })
        };
        let update = |columns, count| {
            let rows = vec![RowUpdate { key: Some(key.clone()), values: Some(row.clone()) }; count];
            Kind::Update(Update { table: "b".into(), columns, rows, ..Update::default() })
        };
        let expected = [
            insert("a", 2),
            insert("b", 1),
            Kind::Truncate(Truncate { table: "b".into() }),
            insert("b", 1),
            update(Vec::new(), 1),
            update(named, 2),
            Kind::Delete(Delete {
                table: "b".into(),
                keys: vec![key.clone()],
                ..Delete::default()
            }),
        ];
        assert_eq!(
            batch.take(),
            expected.map(|kind| Operation { kind: Some(kind) }.encode_to_vec())
        );
        assert!(batch.is_empty());
    }
}
