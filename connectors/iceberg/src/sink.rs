//! The [`Sink`] of a lake. It passes each call to the thread that has the [`Lake`], which ends with the sink.

use std::{
    collections::VecDeque,
    sync::{Arc, mpsc as std_mpsc},
};

use async_trait::async_trait;
use futures_util::StreamExt;
use prost::Message;
use sillage_connector::{JobContext, retry};
use sillage_proto::{
    Error, Result,
    name::DEFAULT_SCHEMA,
    v1::{Change, Row},
};
use sillage_sink::{
    Access, EncodedChange, Examination, Form, Images, Inspection, Reconciled, Sink, SinkInfo,
    StateRow, Step, SyncedTable, TableRef, missing, receiver_gone,
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    try_join,
};

use crate::{lake::Lake, waiter::Waiter};

/// How many pages can wait for the lake's thread.
const PAGES_AHEAD: usize = 5;

type Call = Box<dyn FnOnce(&mut Lake) + Send>;

struct LakeSink {
    info: SinkInfo,
    calls: std_mpsc::Sender<Call>,
    /// The answers to the writes that are under way, oldest first.
    writes: VecDeque<oneshot::Receiver<Result<()>>>,
    /// For each table, the numbers of its columns.
    places: Vec<Arc<[usize]>>,
    _alive: watch::Sender<()>,
}

fn crashed<T>(_: T) -> Error {
    retry("the lake's writer has failed; see the node's log")
}

pub async fn connect(context: &JobContext, access: Access) -> Result<Box<dyn Sink>> {
    let ((calls, received), (opened, identity)) = (std_mpsc::channel::<Call>(), oneshot::channel());
    let ((waiter, _alive), context) = (Waiter::new(context.pulse.clone()), context.clone());
    let serve = move || match Lake::open(&context, access, waiter) {
        Ok(mut lake) => {
            let _ = opened.send(Ok(lake.identity()));
            received.into_iter().for_each(|call| call(&mut lake));
        }
        Err(error) => drop(opened.send(Err(error))),
    };
    std::thread::Builder::new().name("lake".into()).spawn(serve).map_err(crashed)?;
    let info = SinkInfo {
        atomic_ddl: true,
        commits_tables_apart: true,
        takes_encoded: true,
        refuses_name: |_| false,
        identity: identity.await.map_err(crashed)??,
        default_schema: Some(DEFAULT_SCHEMA.into()),
        problems: Vec::new(),
    };
    Ok(Box::new(LakeSink { info, calls, writes: VecDeque::new(), places: Vec::new(), _alive }))
}

impl LakeSink {
    async fn call<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Lake) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.await_writes(0).await?;
        self.send(work)?.await.map_err(crashed)?
    }

    fn send<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Lake) -> Result<T> + Send + 'static,
    ) -> Result<oneshot::Receiver<Result<T>>> {
        let (answer, answered) = oneshot::channel();
        self.calls.send(Box::new(|lake| drop(answer.send(work(lake))))).map_err(crashed)?;
        Ok(answered)
    }

    /// Waits until at most `left` writes are unanswered, and fails if one has failed.
    async fn await_writes(&mut self, left: usize) -> Result<()> {
        while self.writes.len() > left {
            (&mut self.writes[0]).await.map_err(crashed)??;
            self.writes.pop_front();
        }
        Ok(())
    }

    /// Encodes changes whose rows have their tables' columns.
    fn encode(
        &self,
        changes: impl Iterator<Item = (usize, [Option<Row>; 3])>,
    ) -> Vec<EncodedChange> {
        let encode = |(index, rows): (usize, [Option<Row>; 3])| {
            let [before, after, other_key] =
                rows.map(|row| row.map(|row| row.encode_to_vec().into()));
            EncodedChange {
                index,
                places: self.places[index].clone(),
                images: Images { schema_id: 0, before, after, other_key },
            }
        };
        changes.map(encode).collect()
    }
}

#[async_trait]
impl Sink for LakeSink {
    fn info(&self) -> &SinkInfo {
        &self.info
    }

    async fn stored(&mut self) -> Result<Option<StateRow>> {
        self.call(|lake| lake.ledger.read()).await
    }

    /// The ledger was claimed when the lake was opened, and fences by itself.
    async fn claim(&mut self, lease: &str) -> Result<()> {
        let lease = lease.to_owned();
        self.call(|lake| {
            lake.ledger.head.lease = lease;
            lake.ledger.save(None)
        })
        .await
    }

    /// The ledger goes with the job.
    async fn forget(&mut self) -> Result<()> {
        Ok(())
    }

    async fn release(&mut self, _: &SyncedTable) -> Result<()> {
        Ok(())
    }

    async fn blocker(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn examine(&mut self, table: &SyncedTable, _: &[SyncedTable]) -> Result<Examination> {
        let table = table.clone();
        self.call(move |lake| lake.examine(&table)).await
    }

    async fn relatives(&mut self, _: &[TableRef]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn create(&mut self, table: &SyncedTable) -> Result<()> {
        let table = table.clone();
        self.call(move |lake| lake.create(&table)).await
    }

    fn open(&mut self, tables: &[SyncedTable]) {
        self.places = tables.iter().map(|own| (0..own.columns.len()).collect()).collect();
        let tables = tables.to_vec();
        let _ = self.calls.send(Box::new(|lake| lake.synced = tables));
    }

    async fn inspect(&mut self, index: usize) -> Result<Result<Inspection>> {
        match self.call(move |lake| lake.inspect(index)).await {
            Err(error) if error.is_retryable() => Err(error),
            found => Ok(found),
        }
    }

    async fn fingerprint(&mut self, index: usize) -> Result<Vec<u32>> {
        Ok(self.inspect(index).await?.map(|found| found.fingerprint).unwrap_or_default())
    }

    async fn begin(&mut self) -> Result<()> {
        self.calls.send(Box::new(Lake::begin)).map_err(crashed)
    }

    async fn write(&mut self, changes: Vec<(usize, Change)>) -> Result<()> {
        let changes = self.encode(
            changes.into_iter().map(|(index, own)| (index, [own.before, own.after, own.other_key])),
        );
        self.write_encoded(changes).await
    }

    async fn write_encoded(&mut self, changes: Vec<EncodedChange>) -> Result<()> {
        self.writes.push_back(self.send(|lake| lake.write(changes))?);
        self.await_writes(PAGES_AHEAD).await
    }

    async fn alter(&mut self, index: usize, after: &SyncedTable, step: &Step) -> Result<()> {
        let (after, step) = (after.clone(), step.clone());
        self.call(move |lake| {
            lake.join(index, false)?.0.alter(&after, &step)?;
            lake.synced[index] = after;
            Ok(())
        })
        .await
    }

    async fn drop_table(&mut self, table: &TableRef) -> Result<()> {
        let table = table.clone();
        self.call(move |lake| lake.drop_table(&table)).await
    }

    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()> {
        let (position, state) = (position.to_owned(), state.map(String::from));
        self.call(|lake| lake.commit(position, state)).await
    }

    async fn tend(&mut self) -> Result<()> {
        self.calls.send(Box::new(Lake::tend)).map_err(crashed)
    }

    /// A table that was half filled would be as of no commit.
    async fn fillable(&mut self, _: &[(usize, bool)]) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }

    async fn fill(&mut self, index: usize, rows: Vec<Row>) -> Result<()> {
        self.write_encoded(
            self.encode(rows.into_iter().map(|row| (index, [None, Some(row), None]))),
        )
        .await
    }

    async fn reconcile(&mut self, tables: Vec<Reconciled>) -> Result<()> {
        for Reconciled { index, mut pages, trail, deletes } in tables {
            let (sender, mut receiver) = mpsc::channel(PAGES_AHEAD);
            let read = async move {
                loop {
                    let page = pages.next().await.transpose()?;
                    let is_last = page.is_none();
                    if sender.send(page).await.is_err() || is_last {
                        return Ok(());
                    }
                }
            };
            // Pages that break off must not pass for all of them.
            let next = move || {
                receiver
                    .blocking_recv()
                    .ok_or_else(|| retry("a load has been given up"))
                    .transpose()
            };
            try_join!(
                read,
                self.call(move |lake| lake.replace(
                    index,
                    (std::iter::from_fn(next), &trail),
                    deletes
                ))
            )?;
        }
        Ok(())
    }

    fn bound_to(&self, index: usize) -> Vec<usize> {
        vec![index]
    }

    fn forms(&self, index: usize) -> Vec<Form> {
        vec![Form::Exact; self.places[index].len()]
    }

    async fn read(
        &mut self,
        table: &TableRef,
        columns: &[String],
        rows: mpsc::Sender<Vec<Row>>,
    ) -> Result<()> {
        let (name, columns) = (table.clone(), columns.to_vec());
        self.call(move |lake| {
            let table = lake.table(&name)?.ok_or_else(|| missing(&name))?;
            table.read(&columns, |page| rows.blocking_send(page).map_err(receiver_gone))
        })
        .await
    }
}
