//! Model mirrors, which apply operations as [`Mirror`] promises. A commit is durable at once, and
//! says so late.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use prost::Message;
use sillage_connector::{
    Checkpoint, CommitMetadata, Committed, LargeTransaction, Mirror, MirrorView,
};
use sillage_proto::{
    Lsn, Result,
    name::TableName,
    v1::{Operation, Row, Value, alter_table::Action, operation::Kind},
};

#[derive(Clone, Default)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
    /// The first values of the rows that the stream has inserted since the mirror was revealed.
    pub inserted: Vec<i64>,
    pub has_gap: bool,
    is_visible: bool,
    /// A key is the first column.
    has_key: bool,
    has_misfit: bool,
}

#[derive(Clone, Default)]
pub struct Stored {
    pub tables: BTreeMap<String, Table>,
    pub position: Bytes,
    state: Bytes,
    records: BTreeMap<u32, Bytes>,
}

#[derive(Default)]
pub struct Mirrors {
    pub stored: Mutex<Stored>,
}

fn first(row: &Row) -> i64 {
    row.values[0].as_integer().unwrap()
}

impl Table {
    fn find(&self, key: &Row) -> Option<usize> {
        self.rows.iter().position(|row| match self.has_key {
            true => first(row) == first(key),
            false => row == key,
        })
    }

    /// Returns whether the change fits.
    fn change(&mut self, old: Option<&Row>, new: Option<&Row>, is_resync: bool) -> bool {
        let removed = old.map(|old| self.find(old).map(|at| self.rows.remove(at)));
        let (fits, Some(new)) = (removed != Some(None), new) else { return removed != Some(None) };
        assert_eq!(new.values.len(), self.columns.len());
        assert!(new.values.iter().flat_map(Value::as_integer).all(|n| n >= 0), "a secret: {new:?}");
        assert!(!is_resync || removed.flatten().as_ref() != Some(new), "no difference: {new:?}");
        let replaced = self.find(new).filter(|_| self.has_key).map(|at| self.rows.remove(at));
        self.rows.push(new.clone());
        self.inserted.extend((self.is_visible && !is_resync && old.is_none()).then(|| first(new)));
        fits && replaced.is_none()
    }

    fn alter(&mut self, action: Action) {
        let place = |name: &String| self.columns.iter().position(|own| own == name).unwrap();
        match action {
            Action::AddColumn(column) => {
                let fill = column.default_expression.trim_matches('\'').parse::<i64>();
                let fill = fill.map_or(Value::NULL, Value::from);
                assert!(!self.columns.contains(&column.name));
                self.columns.push(column.name);
                self.rows.iter_mut().for_each(|row| row.values.push(fill.clone()));
            }
            Action::DropColumn(name) => {
                let place = place(&name);
                self.columns.remove(place);
                self.rows.iter_mut().for_each(|row| drop(row.values.remove(place)));
            }
            Action::RenameColumn(rename) => {
                let place = place(&rename.column);
                assert!(!self.columns.contains(&rename.name));
                self.columns[place] = rename.name;
            }
            Action::AddPrimaryKey(key) => {
                let mut seen = BTreeSet::new();
                self.has_key = !key.columns.is_empty();
                self.rows.retain(|row| !self.has_key || seen.insert(first(row)));
            }
            Action::AlterColumn(_) => {}
            other => panic!("{other:?}"),
        }
    }
}

impl Stored {
    /// Returns the mirror in which the operation has met a misfit, if it has.
    fn apply(&mut self, kind: Kind, is_resync: bool) -> Option<String> {
        let (name, changes): (_, Vec<_>) = match kind {
            Kind::Insert(own) => {
                (own.table, own.rows.into_iter().map(|row| (None, Some(row))).collect())
            }
            Kind::Update(own) => {
                (own.table, own.rows.into_iter().map(|row| (row.key, row.values)).collect())
            }
            Kind::Delete(own) => {
                (own.table, own.keys.into_iter().map(|key| (Some(key), None)).collect())
            }
            other => {
                self.define(other);
                return None;
            }
        };
        let (table, mut fits) = (self.tables.get_mut(&name).unwrap(), true);
        for (old, new) in changes {
            fits &= table.change(old.as_ref(), new.as_ref(), is_resync);
        }
        table.has_misfit |= !fits;
        (!fits).then_some(name)
    }

    fn define(&mut self, kind: Kind) {
        match kind {
            Kind::CreateTable(own) => {
                let columns = own.columns.into_iter().map(|column| column.name).collect();
                let new =
                    Table { columns, has_key: !own.primary_key.is_empty(), ..Table::default() };
                assert!(self.tables.insert(own.table, new).is_none());
            }
            Kind::DropTable(own) => drop(self.tables.remove(&own.table)),
            Kind::Truncate(own) => self.tables.get_mut(&own.table).unwrap().rows.clear(),
            Kind::AlterTable(own) => {
                self.tables.get_mut(&own.table).unwrap().alter(own.action.unwrap())
            }
            Kind::EnableCapture(own) => self.tables.get_mut(&own.table).unwrap().is_visible = true,
            Kind::CreateSchema(_) | Kind::EnableDatabaseCapture(_) => {}
            other => panic!("{other:?}"),
        }
    }
}

#[async_trait]
impl Mirror for Mirrors {
    async fn progress(&self) -> Result<Checkpoint> {
        let Stored { tables, position, state, records } = self.stored.lock().clone();
        let names = |is_it: fn(&Table) -> bool| {
            tables.iter().filter(|(_, table)| is_it(table)).map(|(name, _)| name.clone()).collect()
        };
        let (hidden, misfits) = (names(|own| !own.is_visible), names(|own| own.has_misfit));
        Ok(Checkpoint { position, state, records: records.into_iter().collect(), hidden, misfits })
    }

    async fn commit(
        &self,
        operations: Vec<Bytes>,
        metadata: CommitMetadata,
    ) -> Result<BoxFuture<'static, Result<Committed>>> {
        let (stored, is_resync) =
            (&mut *self.stored.lock(), metadata.origin.is_none_or(|own| own.resync));
        for name in metadata.reveal {
            stored.tables.entry(name).and_modify(|table| table.has_misfit = false);
        }
        let operations = operations.into_iter().map(|own| Operation::decode(own).unwrap());
        let misfits = operations.filter_map(|own| stored.apply(own.kind?, is_resync));
        let committed = Committed { misfits: misfits.collect(), ..Committed::default() };
        for name in metadata.gaps.keys() {
            stored.tables.get_mut(name).unwrap().has_gap = true;
        }
        stored.position = metadata.position;
        stored.state = metadata.state.unwrap_or(stored.state.clone());
        stored.records.extend(metadata.records);
        stored.records.retain(|_, record| !record.is_empty());
        Ok(tokio::time::sleep(Duration::from_millis(20)).map(|()| Ok(committed)).boxed())
    }

    async fn begin(&self) -> Result<Box<dyn LargeTransaction>> {
        unreachable!("the model's transactions are small")
    }

    async fn view(&self, _: Lsn) -> Result<Arc<dyn MirrorView>> {
        Ok(Arc::new(self.stored.lock().clone()))
    }
}

#[async_trait]
impl MirrorView for Stored {
    fn is_taken(&self, _: &TableName) -> bool {
        false
    }

    fn captured_by(&self, _: &str) -> Option<TableName> {
        None
    }

    async fn rows(&self, table: &str, keys: Vec<Row>) -> Result<Vec<Option<Row>>> {
        let table = &self.tables[table];
        Ok(keys
            .iter()
            .take(2)
            .map(|key| table.find(key).map(|at| table.rows[at].clone()))
            .collect())
    }

    async fn scan(&self, table: &str, mut cursor: Bytes) -> Result<(Vec<Row>, Bytes)> {
        let (from, mut rows) = (cursor.try_get_i64().unwrap_or(0), self.tables[table].rows.clone());
        let next = rows.iter().any(|row| first(row) >= from + 4).then(|| (from + 4).to_be_bytes());
        rows.retain(|row| (from..from + 4).contains(&first(row)));
        // A page is empty only at the end.
        match next.map(|next| Bytes::copy_from_slice(&next)) {
            Some(next) if rows.is_empty() => self.scan(table, next).await,
            next => Ok((rows, next.unwrap_or_default())),
        }
    }
}
