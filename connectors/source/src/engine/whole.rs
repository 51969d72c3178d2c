//! Compares a table that has no key, as multisets of rows.
//!
//! The table is read once, as fast as the upstream gives it, into an external sort. The mirror is
//! viewed when the stream has reached that read. Their difference is so many rows to add and to
//! remove, and stays right while the stream goes on, unless one of its changes is a misfit.
//!
//! Where the upstream cannot say whether the read saw a transaction, the rows that this changed are
//! *doubts*: they are passed over, and the table is read again for those alone.

use std::{collections::HashSet, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, TryStreamExt};
use prost::Message;
use sillage_connector::{Comparison, Difference, Side, retry};
use sillage_proto::{Error, Result, v1::TableComparison};
use tokio::{
    sync::{mpsc, oneshot},
    task::AbortHandle,
    time::Instant,
};

use super::{
    Engine, Report, cascade,
    compare::{self, Arrival, Found, Pinned},
    table::{Doubts, Purpose},
};
use crate::{
    stored::Phase,
    upstream::{Read, Upstream, Watermark},
};

const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: usize = 4096;

pub enum Step {
    Began(Watermark, oneshot::Sender<Pinned>),
    /// So many more rows, and bytes, have been read.
    Read(u64, u64),
    Differences(Vec<Difference>),
    /// With how long the table's read took, and the rows that have yet to be compared.
    Ended(Result<(Duration, Doubts)>),
}

struct Task {
    upstream: Arc<dyn Upstream>,
    reports: mpsc::Sender<Report>,
    walk: u64,
    mirror: String,
    temp: PathBuf,
    /// The rows to compare, unless all are.
    only: Option<Doubts>,
}

/// Starts the comparison of a table's walk. Returns that walk's id, and the task.
pub fn start(engine: &mut Engine, number: u32) -> Option<(u64, AbortHandle)> {
    let table = engine.store.tables.get_mut(&number)?;
    let (read, walk) = (table.read(), table.walk.as_mut()?);
    (walk.outstanding, walk.last_read) = (1, Some(Instant::now()));
    let task = Task {
        upstream: engine.upstream.clone(),
        reports: engine.reports.clone(),
        walk: walk.id,
        mirror: table.record.mirror.clone(),
        temp: engine.context.temp.clone(),
        only: walk.doubts.clone(),
    };
    let id = task.walk;
    let run = async move { task.send(Step::Ended(task.compare(read).await)).await };
    Some((id, engine.spawn(run.boxed())))
}

impl Task {
    async fn send(&self, step: Step) {
        let _ = self.reports.send(Report::Whole(self.walk, step)).await;
    }

    async fn compare(&self, read: Read) -> Result<(Duration, Doubts)> {
        let (began, (pin, pinned)) = (Instant::now(), oneshot::channel());
        let (watermark, mut pages) = self.upstream.scan(read.clone()).await?;
        let unsure_until = watermark.unsure_until;
        self.send(Step::Began(watermark, pin)).await;
        let mut comparison = Comparison::new(&self.mirror, Vec::new(), &self.temp);
        let (mut rows, mut bytes) = (0, 0);
        while let Some(mut page) = pages.try_next().await? {
            for row in &mut page {
                compare::admit(row, read.columns.iter().map(|(_, own)| own))?;
                (rows, bytes) = (rows + 1, bytes + row.encoded_len() as u64);
            }
            comparison.push(Side::Origin, page).await?;
            // The upstream's transaction must not wait for the engine.
            if self.reports.try_send(Report::Whole(self.walk, Step::Read(rows, bytes))).is_ok() {
                (rows, bytes) = (0, 0);
            }
        }
        drop(pages);
        let took = began.elapsed();
        self.send(Step::Read(rows, bytes)).await;

        let (view, touches): Pinned = pinned.await.map_err(|_| retry("the walk has ended"))?;
        let (unsure, unseen): (Vec<_>, Vec<_>) =
            touches.into_rows().partition(|own| own.0 < unsure_until);
        let doubts = unsure.into_iter().map(|(.., row)| row.encode_to_vec());
        let doubts = HashSet::from_iter(doubts.filter(|row| self.is_wanted(row)));
        let (gained, lost): (Vec<_>, _) = unseen.into_iter().partition(|own| own.1 == Side::Origin);
        for (side, rows) in [(Side::Origin, gained), (Side::Copy, lost)] {
            comparison.push(side, rows.into_iter().map(|(.., row)| row).collect()).await?;
        }
        let mut cursor = Some(Bytes::new());
        while let Some(from) = cursor {
            let (page, next) = view.scan(&self.mirror, from).await?;
            comparison.push(Side::Copy, page).await?;
            cursor = Some(next).filter(|next| !next.is_empty());
        }
        drop(view);
        let (sender, differences) = mpsc::channel(4);
        let pass_on = self.pass_on(differences, &doubts).map(Ok::<_, Error>);
        tokio::try_join!(comparison.finish(Some(sender)), pass_on)?;
        Ok((took, Arc::new(doubts)))
    }

    fn is_wanted(&self, row: &Vec<u8>) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(row))
    }

    async fn pass_on(
        &self,
        mut differences: mpsc::Receiver<Difference>,
        doubts: &HashSet<Vec<u8>>,
    ) {
        let (mut page, mut bytes) = (Vec::new(), 0);
        while let Some(difference) = differences.recv().await {
            if let Difference::Missing(row) | Difference::Extra(row) = &difference {
                let row = row.encode_to_vec();
                if doubts.contains(&row) || !self.is_wanted(&row) {
                    continue;
                }
                bytes += row.len();
            }
            page.push(difference);
            if bytes >= PAGE_BYTES || page.len() >= PAGE_ROWS {
                self.send(Step::Differences(std::mem::take(&mut page))).await;
                bytes = 0;
            }
        }
        self.send(Step::Differences(page)).await;
    }
}

/// Takes a step of the walk `id`. If that ends a read for drift, returns how long the read took.
pub async fn receive(engine: &mut Engine<'_>, id: u64, step: Step) -> Result<Option<Duration>> {
    cascade::await_reports(&mut engine.store).await?;
    let mut tables = engine.store.tables.iter_mut();
    let found = tables.find(|(_, table)| table.walk.as_ref().is_some_and(|walk| walk.id == id));
    let Some((&number, table)) = found else { return Ok(None) };
    let Some(walk) = &mut table.walk else { return Ok(None) };
    match step {
        Step::Began(watermark, pin) => {
            walk.proof.clone_from(&watermark);
            let (found, cursor) = (Found::Whole(pin), Default::default());
            engine.arrivals.push_back(Arrival {
                number,
                walk: id,
                watermark,
                bytes: 0,
                found,
                cursor,
            });
        }
        Step::Read(rows, bytes) => {
            (walk.applied.rows, walk.applied.bytes) =
                (walk.applied.rows + rows, walk.applied.bytes + bytes)
        }
        Step::Differences(mut differences) => {
            let count = differences.len();
            differences.retain(|difference| match difference {
                Difference::Missing(row) => !walk.cascades.explain(Side::Origin, row),
                Difference::Extra(row) => !walk.cascades.explain(Side::Copy, row),
                Difference::Changed { .. } => true,
            });
            walk.is_spoilt |= differences.len() < count;
            compare::mend(engine, number, differences)
        }
        Step::Ended(Ok((took, doubts))) if walk.is_spoilt || !doubts.is_empty() => {
            walk.doubts = Some(doubts).filter(|_| !std::mem::take(&mut walk.is_spoilt));
            if walk.doubts.is_none() {
                walk.found =
                    TableComparison { table: walk.found.table.clone(), ..Default::default() };
            }
            (walk.since, walk.is_pinned, walk.outstanding) =
                (engine.store.position.offset, false, 0);
            (walk.applied, walk.began.1) = Default::default();
            return Ok((walk.purpose == Purpose::Drift).then_some(took));
        }
        Step::Ended(Ok((took, _))) => {
            walk.applied.set_phase(Phase::Done);
            (walk.ahead, walk.outstanding, table.failure) = (walk.applied.clone(), 0, None);
            let is_drift = walk.purpose == Purpose::Drift;
            compare::advance(engine, number, 0);
            return Ok(is_drift.then_some(took));
        }
        Step::Ended(Err(error)) => {
            compare::fail(table, &error);
            table.walk = None;
        }
    }
    engine.resync().await.map(|()| None)
}
