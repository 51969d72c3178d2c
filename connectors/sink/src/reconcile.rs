//! Compares the target with a snapshot, and writes what differs. Both sides are compared in the
//! target's form of values. The sync does not follow meanwhile, so the target holds still at the
//! snapshot's commit while writes here go on.

use futures_util::{Stream, StreamExt, TryStreamExt};
use sillage_client::SnapshotRead;
use sillage_connector::{Comparison, Difference, Side};
use sillage_proto::{
    Reason, Result,
    v1::{JobStatus, Row, Snapshot, Table, TableComparison, VerifyJobResponse},
};
use tokio::{sync::mpsc, try_join};

use crate::{
    again,
    session::{SNAPSHOT_KEEP, Session},
    stop,
    table::Bound,
    unordered::Unordered,
};

/// What becomes of the differences of a table.
struct Mending<'a> {
    waiting: &'a mut Unordered,
    /// Whether rows that only the target has may go.
    deletes: bool,
}

impl<'a> Session<'a> {
    /// The snapshot's table for the one at `place`, if it has that.
    fn part<'s>(&self, snapshot: &'s Snapshot, place: usize) -> Option<&'s Table> {
        snapshot.tables.iter().find(|table| table.id == self.state.tables[place].id)
    }

    /// The rows that the target should have, [picked](Bound::pick).
    fn pages(
        &self,
        snapshot: &Snapshot,
        (place, table): (usize, &Table),
    ) -> Result<impl Stream<Item = Result<Vec<Row>>> + use<>> {
        let places = self.tables[place].places(&table.columns)?;
        let read = SnapshotRead::new(&snapshot.id, &table.full_name().to_string());
        let read = read.condition(&self.rules(&self.tables[place].listed)?.condition);
        Ok(self.client().read_snapshot(read).map(move |page| match page {
            Ok(page) => Ok(page.rows.into_iter().map(|row| Bound::pick(&places, row)).collect()),
            Err(error) if error.reason == Reason::SnapshotExpired => Err(again(error.message)),
            Err(error) => Err(error),
        }))
    }

    async fn compare(
        &mut self,
        snapshot: &Snapshot,
        (place, table): (usize, &Table),
        mending: Option<Mending<'_>>,
    ) -> Result<TableComparison> {
        let (mut pages, bound) = (self.pages(snapshot, (place, table))?, &self.tables[place]);
        let (name, key) = (table.full_name().to_string(), bound.layout.key.clone());
        let mut comparison = Comparison::new(&name, key, &self.setting.temp);
        while let Some(rows) = pages.try_next().await? {
            let rows = rows.into_iter().map(|row| bound.fit(row)).collect::<Result<_>>()?;
            comparison.push(Side::Origin, rows).await?;
        }
        let (sender, mut receiver) = mpsc::channel::<Vec<Row>>(1);
        let take = async {
            while let Some(rows) = receiver.recv().await {
                let rows = rows.into_iter().map(|row| bound.normalize(row)).collect();
                comparison.push(Side::Copy, rows).await?;
            }
            Ok(())
        };
        try_join!(self.target.read(&bound.layout, sender), take)?;
        let Some(Mending { waiting, deletes }) = mending else {
            return comparison.finish(None).await;
        };
        let (sender, mut receiver) = mpsc::channel(64);
        let take = async move {
            while let Some(difference) = receiver.recv().await {
                if let (Difference::Extra(row), false) = (&difference, deletes) {
                    return Err(stop(format!(
                        "the target already has {}, and we do not; run `sillage sync recopy` to \
                         have such rows deleted, or move them away and resume the sync",
                        bound.describe(&bound.key(row))
                    )));
                }
                waiting.push((place, bound), difference).await?;
            }
            Ok(())
        };
        Ok(try_join!(comparison.finish(Some(sender)), take)?.0)
    }

    /// Makes the snapshot's tables equal to it, in the open transaction. An empty table is filled
    /// straight from the snapshot.
    pub async fn copy(&mut self, snapshot: &Snapshot, deletes: bool) -> Result<()> {
        let mut waiting = Unordered::new(&self.tables, &self.setting.temp);
        self.status.send_modify(|status| status.copied_rows = 0);
        for place in waiting.order.clone() {
            let Some(table) = self.part(snapshot, place) else { continue };
            self.status.send_modify(|status| status.copy_table = table.full_name().to_string());
            let count = |rows: u64| {
                move |status: &mut JobStatus| {
                    status.copied_rows += rows;
                    status.rows += rows;
                }
            };
            if self.target.has_rows(&self.tables[place].layout.name).await? {
                let mending = Mending { waiting: &mut waiting, deletes };
                let compared = self.compare(snapshot, (place, table), Some(mending)).await?;
                waiting.write(&mut *self.target, place, &self.tables[place]).await?;
                self.status.send_modify(count(compared.rows));
                continue;
            }
            let (mut pages, bound) = (self.pages(snapshot, (place, table))?, &self.tables[place]);
            let mut next = pages.try_next().await?;
            while let Some(rows) = next {
                let rows: Vec<_> =
                    rows.into_iter().map(|row| bound.fit(row)).collect::<Result<_>>()?;
                self.status.send_modify(count(rows.len() as u64));
                let insert = waiting.insert(&mut *self.target, (place, bound), rows);
                next = try_join!(pages.try_next(), insert)?.0;
            }
        }
        waiting.finish(&mut *self.target, &self.tables).await
    }

    /// Compares all tables as of one new commit. A repair is one transaction.
    pub async fn verify(&mut self, repair: bool) -> Result<VerifyJobResponse> {
        let mut ours = self.client().list_tables().await?;
        self.check_followed(&ours)?;
        ours.retain(|table| self.state.tables.iter().any(|known| known.id == table.id));
        let names = Vec::from_iter(ours.iter().map(|table| table.full_name().to_string()));
        let snapshot = self.client().create_snapshot_for(names, SNAPSHOT_KEEP).await?;
        let verified = self.verify_at(&snapshot, repair).await;
        let released = self.client().release_snapshot(&snapshot.id).await;
        verified.and_then(|verified| released.map(|()| verified))
    }

    async fn verify_at(&mut self, snapshot: &Snapshot, repair: bool) -> Result<VerifyJobResponse> {
        self.catch_up(snapshot.lsn.parse()?).await?;
        // The target's tables can have been altered by hand.
        self.bind().await?;
        let (mut waiting, mut tables) =
            (Unordered::new(&self.tables, &self.setting.temp), Vec::new());
        for place in 0..self.tables.len() {
            let Some(table) = self.part(snapshot, place) else { continue };
            let mending = repair.then_some(Mending { waiting: &mut waiting, deletes: true });
            tables.push(self.compare(snapshot, (place, table), mending).await?);
        }
        // What was read is of this commit only if no later run has written meanwhile.
        self.check_target().await?;
        let repaired = repair && tables.iter().any(|table| table.differences > 0);
        if repaired {
            self.target.begin().await?;
            waiting.finish(&mut *self.target, &self.tables).await?;
            self.save(self.position, None).await?;
        }
        Ok(VerifyJobResponse { lsn: snapshot.lsn.clone(), tables, repaired })
    }
}
