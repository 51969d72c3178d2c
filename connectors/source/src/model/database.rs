//! A model upstream: tables of integers, and a log in which the transaction N is at the offset N.
//!
//! Its stream and its reads are slow by chance, its pages are tiny, and its newest commits can be
//! streamed before any read sees them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use sillage_proto::{
    Result,
    name::TableName,
    v1::{Column, Row, TypeKind, Value},
};
use tokio::time::sleep;

use crate::*;

/// The id of the column that is a table's key, if that has one.
pub const KEY: i32 = 1;
const PAGE_ROWS: usize = 3;

/// Values by the ids of their columns. Others are NULL.
pub type Values = BTreeMap<i32, i64>;

#[derive(Clone, Default)]
pub struct Table {
    pub id: u64,
    pub name: String,
    /// Each with its name, and the value of the rows that are older.
    pub columns: BTreeMap<i32, (String, Option<i64>)>,
    pub last_column: i32,
    pub has_key: bool,
    /// Changes with every rewrite, which the log does not show.
    pub file: u64,
    /// By their value of [`KEY`].
    pub rows: BTreeMap<i64, Values>,
}

/// A table without its rows, and a row before and after. Neither means that it is emptied.
pub type Logged = (Table, Option<Values>, Option<Values>);

pub struct Database {
    pub random: fastrand::Rng,
    pub tables: Vec<Table>,
    pub log: Vec<Vec<Logged>>,
    /// What reads see, and of how many transactions that is.
    pub visible: (Vec<Table>, u64),
    /// The log before this offset is gone.
    pub kept_from: u64,
    pub confirmed: u64,
    /// Whether a read tells only roughly which transactions it has seen.
    pub is_vague: bool,
    /// How many a read has said that it has.
    pub proven: u64,
}

#[derive(Clone)]
pub struct Model {
    pub database: Arc<Mutex<Database>>,
}

pub fn row(values: &Values, ids: impl Iterator<Item = i32>) -> Row {
    ids.map(|id| values.get(&id).map_or(Value::NULL, |&value| value.into())).collect()
}

impl Table {
    fn shape(&self) -> Shape {
        let column = |(&id, (name, fill)): (&i32, &(String, Option<i64>))| UpstreamColumn {
            field: Field { id, name: name.clone(), ..Field::default() },
            column: Column::new(name, TypeKind::Int64),
            fill: fill.map(|fill| Ok(fill.into())),
            inputs: Vec::new(),
        };
        Shape {
            id: self.id,
            name: TableName::new("public", &self.name),
            columns: self.columns.iter().map(column).collect(),
            key: Vec::from_iter(self.has_key.then_some(KEY)),
            relatives: Vec::new(),
            is_covered: true,
        }
    }

    fn description(&self) -> Description {
        Description {
            shape: self.shape(),
            is_ordinary: true,
            marks: vec![Mark { hash: self.file, if_new: IfNew::Heal }],
            coverage: Coverage { inserts: vec![1], updates: 1, ..Coverage::default() },
            unstreamed: None,
            writers: Vec::new(),
            rows: None,
            notes: Vec::new(),
        }
    }
}

impl Model {
    async fn dawdle(&self) {
        let most = if self.database.lock().random.u8(..10) == 0 { 2000 } else { 30 };
        let millis = self.database.lock().random.u64(1..most);
        sleep(Duration::from_millis(millis)).await;
    }

    /// The tables as of some moment during the call.
    async fn look(&self) -> (Vec<Table>, Watermark) {
        self.dawdle().await;
        let (tables, watermark) = {
            let database = &mut *self.database.lock();
            let ((tables, seen), offset) = (database.visible.clone(), database.log.len() as u64);
            let doubt = if database.is_vague { database.random.u64(..3) } else { 0 };
            let unsure_until = if database.is_vague { offset } else { 0 };
            let next_txid = seen.saturating_sub(doubt).max(database.proven);
            database.proven = next_txid;
            (tables, Watermark { offset, next_txid, open: Vec::new(), unsure_until })
        };
        self.dawdle().await;
        (tables, watermark)
    }

    async fn table(&self, read: &Read) -> Result<(Table, Watermark)> {
        let (tables, watermark) = self.look().await;
        let fits = |table: &Table| {
            table.id == read.table
                && read.columns.iter().all(|(field, _)| table.columns.contains_key(&field.id))
        };
        Ok((tables.into_iter().find(fits).ok_or_else(|| busy("it is altered"))?, watermark))
    }

    fn open(&self, offset: u64) -> Opened {
        let unproven = self.database.lock().visible.1..offset;
        let stream = Log { model: self.clone(), offset, events: Vec::new(), logged: Vec::new() };
        Opened {
            stream: Box::new(stream),
            position: Position { offset, detail: Bytes::new() },
            unproven: unproven.map(|txid| (txid, txid)).collect(),
            state: Bytes::from_static(b"open"),
        }
    }
}

fn rows_of<'a>(read: &Read, rows: impl Iterator<Item = &'a Values>) -> Vec<Row> {
    rows.map(|values| row(values, read.columns.iter().map(|(field, _)| field.id))).collect()
}

#[async_trait]
impl Upstream for Model {
    fn show(&self, offset: u64) -> String {
        offset.to_string()
    }

    async fn start(&self) -> Result<Opened> {
        self.dawdle().await;
        let end = self.database.lock().log.len() as u64;
        self.database.lock().kept_from = end;
        Ok(self.open(end))
    }

    async fn resume(&self, position: &Position, _: &[u8]) -> Result<Opened> {
        self.dawdle().await;
        let is_kept = position.offset >= self.database.lock().kept_from;
        if is_kept { Ok(self.open(position.offset)) } else { Err(lost("the log is gone")) }
    }

    async fn survey(&self, _: Vec<u64>) -> Result<Survey> {
        let (tables, watermark) = self.look().await;
        let tables = Arc::new(tables.iter().map(Table::description).collect());
        Ok(Survey { watermark, tables, unselected: Vec::new(), lost: None })
    }

    /// Keys descend here, and ascend in a mirror.
    async fn read(&self, read: Read, range: Range) -> Result<Page> {
        let (table, watermark) = self.table(&read).await?;
        let (rows, next) = match range {
            Range::Keys(mut keys) => {
                keys.retain(|key| table.rows.contains_key(&key.values[0].as_integer().unwrap()));
                (keys, None)
            }
            Range::After(mut cursor) => {
                let end = cursor.try_get_i64().unwrap_or(i64::MAX);
                let page = Vec::from_iter(table.rows.range(..end).rev().take(PAGE_ROWS));
                let last = page.get(PAGE_ROWS - 1).map(|(key, _)| key.to_be_bytes().to_vec());
                (rows_of(&read, page.into_iter().map(|(_, values)| values)), last)
            }
        };
        Ok(Page { watermark, rows, next: next.unwrap_or_default().into() })
    }

    async fn scan(&self, read: Read) -> Result<(Watermark, BoxStream<'static, Result<Vec<Row>>>)> {
        let (table, watermark) = self.table(&read).await?;
        Ok((watermark, stream::iter([Ok(rows_of(&read, table.rows.values()))]).boxed()))
    }
}

struct Log {
    model: Model,
    offset: u64,
    /// What is left of the current transaction, the last event first.
    events: Vec<Event>,
    /// That transaction. A row's bytes are its place in there.
    logged: Vec<Logged>,
}

#[async_trait]
impl Stream for Log {
    fn next(&mut self) -> Result<Option<Event>> {
        Ok(self.events.pop())
    }

    async fn fill(&mut self) -> Result<()> {
        if !self.events.is_empty() {
            return Ok(());
        }
        let millis = self.model.database.lock().random.u64(1..60);
        sleep(Duration::from_millis(millis)).await;
        let (database, offset) = (self.model.database.lock(), self.offset);
        if offset < database.kept_from {
            return Err(lost("the log is gone"));
        }
        let Some(logged) = database.log.get(offset as usize) else { return Ok(()) };
        (self.offset, self.logged) = (offset + 1, logged.clone());
        self.events.push(Event::Commit(Position { offset: offset + 1, detail: Bytes::new() }));
        for (place, (table, old, new)) in logged.iter().enumerate().rev() {
            self.events.push(match (old, new) {
                (None, None) => Event::Truncate(vec![table.id]),
                _ => Event::Row(table.id, vec![place as u8].into()),
            });
            self.events.push(Event::Redefined(table.id));
        }
        let (name, time) = Default::default();
        self.events.push(Event::Begin(Begin { offset, txid: offset, name, time }));
        Ok(())
    }

    async fn layout(&mut self, id: u64, _: u64, _: Option<&Record>) -> Result<Layout> {
        let shape = self.logged.iter().find(|own| own.0.id == id).unwrap().0.shape();
        let now =
            self.model.database.lock().tables.iter().find(|own| own.id == id).map(Table::shape);
        let (cells, current_name) =
            ((0..shape.columns.len()).map(Some).collect(), now.map(|now| now.name));
        Ok(Layout { shape, cells, is_sure: true, marks: Vec::new(), current_name })
    }

    async fn fields(&mut self, id: u64) -> Result<Vec<Field>> {
        let now =
            self.model.database.lock().tables.iter().find(|own| own.id == id).map(Table::shape);
        Ok(now.into_iter().flat_map(|shape| shape.columns).map(|own| own.field).collect())
    }

    fn decode(&self, bytes: &[u8], record: &Record, _: &[Option<usize>]) -> Result<Change> {
        let image = |row: Row| Image { row: (&row).into(), unknown: Vec::new() };
        let whole = |values| image(row(values, record.columns.iter().map(|own| own.id)));
        let key = |values| match record.key.is_empty() {
            true => whole(values),
            false => image(row(values, [KEY].into_iter())),
        };
        Ok(match &self.logged[usize::from(bytes[0])] {
            (_, Some(old), Some(new)) => Change::Update(key(old), whole(new)),
            (_, Some(old), None) => Change::Delete(key(old)),
            (_, None, new) => Change::Insert(whole(new.as_ref().unwrap())),
        })
    }

    async fn children_first(&mut self, tables: Vec<u64>) -> Result<Vec<u64>> {
        Ok(tables)
    }

    fn confirm(&self, offset: u64) {
        let mut database = self.model.database.lock();
        database.confirmed = database.confirmed.max(offset);
    }
}
