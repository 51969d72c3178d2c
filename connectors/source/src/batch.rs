//! Groups row changes, in order, into few operations.

use prost::Message;
use sillage_proto::v1::{operation::Kind, *};

const FULL_BYTES: usize = 1 << 20;
const FULL_ROWS: usize = 4096;

#[derive(Default)]
pub struct Batch {
    operations: Vec<Operation>,
    bytes: usize,
    rows: usize,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES || self.rows >= FULL_ROWS
    }

    pub fn take(&mut self) -> Vec<Operation> {
        std::mem::take(self).operations
    }

    pub fn extend(&mut self, operations: impl IntoIterator<Item = Operation>) {
        for operation in operations {
            self.bytes += operation.encoded_len();
            self.operations.push(operation);
        }
    }

    pub fn push(&mut self, kind: Kind) {
        self.extend([Operation { kind: Some(kind) }]);
    }

    /// Counts a row, and gives the operation that it may join.
    fn last_for(&mut self, row: &impl Message) -> Option<&mut Kind> {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.encoded_len());
        self.operations.last_mut()?.kind.as_mut()
    }

    fn start(&mut self, kind: Kind) {
        self.operations.push(Operation { kind: Some(kind) });
    }

    pub fn insert(&mut self, table: &str, row: Row) {
        match self.last_for(&row) {
            Some(Kind::Insert(last)) if last.table == table => last.rows.push(row),
            _ => {
                let (table, columns) = (table.into(), Vec::new());
                self.start(Kind::Insert(Insert { table, columns, rows: vec![row] }));
            }
        }
    }

    pub fn delete(&mut self, table: &str, key: Row) {
        match self.last_for(&key) {
            Some(Kind::Delete(last)) if last.table == table => last.keys.push(key),
            _ => {
                let (table, index) = (table.into(), String::new());
                self.start(Kind::Delete(Delete { table, keys: vec![key], index }));
            }
        }
    }

    /// Adds an update of `columns`, or of all columns if that is empty.
    pub fn update(&mut self, table: &str, columns: Vec<String>, key: Row, values: Row) {
        let row = RowUpdate { key: Some(key), values: Some(values) };
        match self.last_for(&row) {
            Some(Kind::Update(last)) if last.table == table && last.columns == columns => {
                last.rows.push(row)
            }
            _ => {
                let (table, index) = (table.into(), String::new());
                self.start(Kind::Update(Update { table, columns, rows: vec![row], index }));
            }
        }
    }
}
