//! Groups row changes, in order, into as few operations as keep their meaning.

use std::collections::HashSet;

use prost::Message;
use sillage_proto::v1::{operation::Kind, *};

const FULL_BYTES: usize = 1 << 20;

const FULL_ROWS: usize = 4096;

#[derive(Default)]
pub struct Batch {
    operations: Vec<Operation>,
    bytes: usize,
    rows: usize,
    /// The keys in the last operation, if that is an update that can take more rows. An update
    /// looks up all its rows before it changes any, so it must not have a key twice.
    updated: HashSet<Vec<u8>>,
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
            self.updated.clear();
            self.operations.push(operation);
        }
    }

    pub fn push(&mut self, kind: Kind) {
        self.extend([Operation { kind: Some(kind) }]);
    }

    /// Counts bytes that the node will read to apply the batch, such as old rows, towards the
    /// batch's size.
    pub fn weigh(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    fn last(&mut self) -> Option<&mut Kind> {
        self.operations.last_mut()?.kind.as_mut()
    }

    pub fn insert(&mut self, table: &str, row: Row) {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.encoded_len());
        match self.last() {
            Some(Kind::Insert(last)) if last.table == table => last.rows.push(row),
            _ => {
                let (table, columns) = (table.into(), Vec::new());
                self.push(Kind::Insert(Insert { table, columns, rows: vec![row] }));
            }
        }
    }

    pub fn delete(&mut self, table: &str, key: Row) {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + key.encoded_len());
        match self.last() {
            Some(Kind::Delete(last)) if last.table == table => last.keys.push(key),
            _ => {
                let (table, index) = (table.into(), String::new());
                self.push(Kind::Delete(Delete { table, keys: vec![key], index }));
            }
        }
    }

    /// Adds an update of `columns`, or of all columns if that is empty. `keeps_key` says that the
    /// row has the same key afterwards.
    pub fn update(
        &mut self,
        table: &str,
        columns: Vec<String>,
        key: Row,
        values: Row,
        keeps_key: bool,
    ) {
        let own = keeps_key.then(|| key.encode_to_vec());
        let can_join =
            !self.updated.is_empty() && own.as_ref().is_some_and(|own| !self.updated.contains(own));
        let row = RowUpdate { key: Some(key), values: Some(values) };
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.encoded_len());
        match self.last() {
            Some(Kind::Update(last))
                if can_join && last.table == table && last.columns == columns =>
            {
                last.rows.push(row)
            }
            _ => {
                let (table, index) = (table.into(), String::new());
                self.push(Kind::Update(Update { table, columns, rows: vec![row], index }));
            }
        }
        self.updated.extend(own);
    }
}

#[cfg(test)]
mod tests {
    use sillage_proto::row;

    use super::*;

    #[test]
    fn updates_join_until_a_key_comes_again_or_moves() {
        let mut batch = Batch::default();
        for (key, new) in [(1, 1), (2, 2), (1, 1), (2, 3), (3, 3), (4, 4)] {
            batch.update("t", Vec::new(), row![key], row![new], key == new);
        }
        let rows = |operation: Operation| match operation.kind {
            Some(Kind::Update(update)) => update.rows.len(),
            _ => 0,
        };
        assert_eq!(Vec::from_iter(batch.take().into_iter().map(rows)), [2, 1, 1, 2]);
    }
}
