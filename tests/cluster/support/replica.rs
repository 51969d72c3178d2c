//! Tables rebuilt from changes. A change that does not fit the rows so far is a panic, so one that
//! is lost, doubled or out of order cannot hide behind a later one.

use std::collections::BTreeMap;

use sillage_client::{
    Client,
    v1::{ChangeKind, Page, Row},
};

use super::{describe, line, rows};

/// For tables whose keys are integers.
#[derive(Default)]
pub struct Replica {
    tables: BTreeMap<String, BTreeMap<Vec<i64>, String>>,
    last: (String, u64),
}

impl Replica {
    /// Starts a table, whose key is its first column, from the rows of a snapshot.
    pub fn load(&mut self, table: &str, rows: &[Row]) {
        let rows = rows.iter().map(|row| (key(row, &[0]), line(row)));
        self.tables.insert(table.into(), rows.collect());
    }

    /// Applies a page of all changes.
    pub fn apply(&mut self, page: &Page) {
        self.apply_as(page, false);
    }

    /// Applies a page of net changes.
    pub fn apply_net(&mut self, page: &Page) {
        self.apply_as(page, true);
    }

    fn apply_as(&mut self, page: &Page, is_net: bool) {
        for change in &page.changes {
            let place = (change.lsn.clone(), change.seqval);
            assert!(place > self.last, "{place:?} came after {:?}", self.last);
            self.last = place;

            let schema = page.schemas.iter().find(|schema| schema.id == change.schema_id).unwrap();
            let place_of =
                |name: &String| schema.columns.iter().position(|column| column.name == *name);
            let columns = Vec::from_iter(schema.key.iter().filter_map(place_of));
            let key = key(change.before.as_ref().or(change.after.as_ref()).unwrap(), &columns);
            let table = self.tables.entry(schema.table_name.clone()).or_default();
            let old = match &change.after {
                Some(after) => table.insert(key, line(after)),
                None => table.remove(&key),
            };
            // A net delete shows the row as it was last, which the replica may never have seen.
            let fits = match change.kind() {
                ChangeKind::Delete if is_net => old.is_some(),
                _ => old == change.before.as_ref().map(line),
            };
            assert!(fits, "{} at {} met {old:?}", describe(change), change.lsn);
        }
    }

    /// The rows of a table, as text in key order.
    pub fn rows(&self, table: &str) -> Vec<String> {
        self.tables.get(table).into_iter().flat_map(|rows| rows.values().cloned()).collect()
    }

    /// Checks a table against the cluster's.
    pub async fn assert_equals(&self, client: &Client, table: &str) {
        let (own, theirs) = (self.rows(table), rows(client, table).await);
        assert!(own == theirs, "{} rows differ from the {} of {table}", own.len(), theirs.len());
    }
}

fn key(row: &Row, columns: &[usize]) -> Vec<i64> {
    columns.iter().map(|&column| row.values[column].as_integer().unwrap()).collect()
}
