//! The binlog as the engine's [`Stream`](sillage_source::Stream).
//!
//! The `pump` is a task that reads transactions, keeps the schema, and sends both on in order. The engine's
//! task takes them here, where it splits the rows, decodes the columns that it `mapped`, and notes the parents
//! whose foreign keys have acted.

mod labels;
mod mapped;
mod pump;
mod xa;

use std::{collections::VecDeque, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use sillage_connector::retry;
use sillage_proto::{Result, v1::ReferentialAction};
use sillage_source::{
    Cascade, Change, Event, Field, Layout, Link, Position, Record, Stream, Unlogged, Watermark,
    unreadable,
};
use tokio::{sync::mpsc, task::JoinSet};

use self::{
    mapped::{Images, Mapped},
    pump::{Item, Pump},
};
pub use self::{
    pump::{Detail, Finding, Verdict},
    xa::Prepared,
};
use super::{
    binlog::{
        rows::{Cell, Kind, Rows},
        transaction::Log,
    },
    progress::Progress,
    schema::{
        Schema,
        shape::{field, shape},
    },
    server::Server,
};

/// How many of the pump's batches can wait.
const BATCHES: usize = 4;

pub struct Binlog {
    batches: mpsc::Receiver<Result<Vec<Item>>>,
    items: VecDeque<Item>,
    progress: Arc<Progress>,
    schema: Arc<Schema>,
    links: Arc<[Link]>,
    /// The database that `all` means.
    home: String,
    /// The open transaction's offset, and its name if it commits an XA transaction.
    transaction: Option<(u64, Option<String>)>,
    /// The event that the last row was of, and that row.
    rows: Option<(Arc<Mapped>, Rows)>,
    images: [Vec<Cell>; 2],
    /// By link, the parents whose cascades have yet to be told of.
    parents: Vec<Cascade>,
    _pump: JoinSet<()>,
}

/// Returns the stream, where it begins, and the way to hand it an audit's verdict.
pub fn start(
    server: Arc<Server>,
    log: Log,
    schema: Schema,
    prepared: Vec<Prepared>,
    progress: Arc<Progress>,
) -> (Binlog, Position, mpsc::Sender<Verdict>) {
    let ((sender, batches), (verdicts, inbox)) = (mpsc::channel(BATCHES), mpsc::channel(1));
    let (snapshot, links, home) =
        (schema.snapshot(), schema.links(), schema.stored(&server.endpoint.database));
    let pump = Pump::new(server, log, schema, prepared, sender);
    let (position, mut task) = (pump.position(), JoinSet::new());
    progress.define(snapshot.clone());
    progress.advance(position.offset, None);
    task.spawn(pump.run(inbox));
    let (items, transaction, rows, images, parents) = Default::default();
    let schema = snapshot;
    let stream = Binlog {
        batches,
        items,
        progress,
        schema,
        links,
        home,
        transaction,
        rows,
        images,
        parents,
        _pump: task,
    };
    (stream, position, verdicts)
}

impl Binlog {
    fn next_row(&mut self) -> Result<Option<Event>> {
        let Some((mapped, rows)) = &mut self.rows else { return Ok(None) };
        // A table's own cascades can come to its later rows.
        if (rows.is_done() || mapped.is_in_cycle)
            && let Some(cascade) = self.parents.pop()
        {
            return Ok(Some(Event::Cascade(cascade)));
        } else if rows.is_done() {
            self.rows = None;
            return Ok(None);
        }
        let (id, name) = (mapped.table.id, || mapped.table.full_name());
        let cut_off =
            || unreadable(format!("the binlog is damaged: a row of {} is cut off", name()));
        rows.next(&mapped.columns, &mut self.images).ok_or_else(cut_off)?;
        let first = self.links.partition_point(|link| link.parent < id);
        let links = (first..).zip(&self.links[first..]).take_while(|(_, link)| link.parent == id);
        for (at, link) in links.filter(|_| rows.hides_cascades) {
            let action = if rows.kind == Kind::Delete { link.on_delete } else { link.on_update };
            let images = Images { mapped, bytes: &rows.bytes, cells: &self.images };
            match (action != ReferentialAction::Unspecified)
                .then(|| images.lost_key(&link.referred))
            {
                None | Some(Ok(None)) => {}
                Some(Ok(Some(parent))) => {
                    match self.parents.iter_mut().find(|own| own.link == at) {
                        Some(cascade) => cascade.parents.push(parent),
                        None => self.parents.push(Cascade {
                            links: self.links.clone(),
                            link: at,
                            parents: vec![parent],
                        }),
                    }
                }
                Some(Err(_)) => {
                    let cause = "the log lacks the key of a row that may have cascaded to it";
                    let suspect = |id| {
                        Item::Event(Event::Unlogged(Some(id), Unlogged::Suspected, cause.into()))
                    };
                    let parent = (mapped.table.database.clone(), mapped.table.name.clone());
                    let reached = self.schema.reached_from(&parent, rows.kind == Kind::Delete);
                    reached.into_iter().for_each(|id| self.items.push_front(suspect(id)));
                }
            }
        }
        Ok(Some(Event::Row(id, Bytes::new())))
    }
}

#[async_trait]
impl Stream for Binlog {
    fn next(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.next_row()? {
                return Ok(Some(event));
            }
            match self.items.pop_front() {
                None => return Ok(None),
                Some(Item::Rows(mapped, rows)) => self.rows = Some((mapped, rows)),
                Some(Item::Defined(schema, links)) => {
                    self.progress.define(schema.clone());
                    (self.schema, self.links) = (schema, links);
                }
                Some(Item::Done(done)) => drop(done.send(())),
                Some(Item::Begin(begin, xa)) => {
                    self.transaction = Some((begin.offset, xa));
                    return Ok(Some(Event::Begin(begin)));
                }
                Some(Item::Event(event)) => {
                    if let Event::Commit(position) | Event::Passed(position) = &event {
                        self.progress.advance(position.offset, self.transaction.take());
                    }
                    return Ok(Some(event));
                }
            }
        }
    }

    async fn fill(&mut self) -> Result<()> {
        if self.items.is_empty() {
            let ended = || Err(retry("the binlog's reader has failed; see the leader's log"));
            self.items = self.batches.recv().await.unwrap_or_else(ended)?.into();
        }
        Ok(())
    }

    async fn layout(&mut self, id: u64, _: u64, _: Option<&Record>) -> Result<Layout> {
        let table = self
            .schema
            .by_id(id)
            .ok_or_else(|| retry("the stream has named a table that it lacks"))?;
        let shape = shape(table);
        let cells = table.columns.iter().enumerate().filter(|(_, own)| !own.is_virtual);
        let current_name =
            (table.database == self.home && !table.is_scratch).then(|| table.full_name());
        Ok(Layout {
            shape,
            cells: cells.map(|(at, _)| Some(at)).collect(),
            is_sure: true,
            marks: Vec::new(),
            current_name,
        })
    }

    async fn fields(&mut self, id: u64) -> Result<Vec<Field>> {
        Ok(self.schema.by_id(id).into_iter().flat_map(|table| &table.columns).map(field).collect())
    }

    /// An event's bytes are empty, as its row has been split already.
    fn decode(&self, _: &[u8], record: &Record, cells: &[Option<usize>]) -> Result<Change> {
        let (mapped, rows) = self.rows.as_ref().ok_or_else(|| retry("the stream has no row"))?;
        Images { mapped, bytes: &rows.bytes, cells: &self.images }.change(rows.kind, record, cells)
    }

    /// A statement empties one table.
    async fn children_first(&mut self, tables: Vec<u64>) -> Result<Vec<u64>> {
        Ok(tables)
    }

    /// The server keeps its log for a time, whoever has read it.
    fn confirm(&self, _: u64) {}

    fn horizon(&self) -> Option<Watermark> {
        Some(self.progress.horizon())
    }
}
