//! Compares PostgreSQL's tables with their mirrors, each side read from a snapshot, and can write
//! the differences to the mirrors.

use prost::Message;
use sillage_client::SnapshotRead;
use sillage_connector::{Comparison, Difference, JobContext, Side, key_of};
use sillage_proto::{
    Result, limits,
    v1::{self, JobStatus, Row, TableComparison, TypeKind, VerifyJobResponse},
};
use tokio::sync::{mpsc, watch};

use super::{
    migration::Migration, run::count_copied, snapshot::Snapshot, stored::TrackedTable,
    writer::Writer,
};

/// How many differences can queue for the writer. Each can be large.
const WAITING: usize = 64;

/// Snapshots of some tables in PostgreSQL and of their mirrors. Dropping the pair releases our
/// snapshot.
pub struct SnapshotPair<'a> {
    context: JobContext,
    theirs: &'a Snapshot,
    /// `None` if there are no tables.
    ours: Option<v1::Snapshot>,
    tables: Vec<TrackedTable>,
    /// The column changes that the writer's open transaction makes to the mirrors.
    migrations: Vec<Migration>,
}

/// Takes a snapshot of the mirrors of `tables`.
pub async fn hold(context: &JobContext, tables: &[TrackedTable]) -> Result<Option<v1::Snapshot>> {
    let mirrors = Vec::from_iter(tables.iter().map(|tracked| tracked.mirror.clone()));
    if mirrors.is_empty() {
        return Ok(None);
    }
    // The snapshot sits unused while a table of PostgreSQL is read, however long that takes.
    context.client.create_snapshot_for(mirrors, limits::SNAPSHOT_KEEP).await.map(Some)
}

impl<'a> SnapshotPair<'a> {
    pub fn new(
        context: &JobContext,
        theirs: &'a Snapshot,
        ours: Option<v1::Snapshot>,
        tables: Vec<TrackedTable>,
    ) -> Self {
        SnapshotPair { context: context.clone(), theirs, ours, tables, migrations: Vec::new() }
    }

    /// Changes a mirror's columns in the writer's open transaction. The mirror's rows are then
    /// compared as the migration leaves them.
    pub async fn migrate(&mut self, mut migration: Migration, writer: &mut Writer) -> Result<()> {
        if let Some(ours) = &self.ours {
            migration.write(&self.context.client, &ours.id, writer).await?;
            self.migrations.push(migration);
        }
        Ok(())
    }

    /// Copies to `tables` the sizes of the largest values that the comparison has seen.
    pub fn note_sizes(&self, tables: &mut [TrackedTable]) {
        for tracked in tables {
            if let Some(measured) = self.tables.iter().find(|own| own.mirror == tracked.mirror) {
                tracked.columns.clone_from(&measured.columns);
            }
        }
    }

    /// Compares all tables. With a writer, the differences go into its open transaction. With a
    /// status, the rows that are read count as copied.
    pub async fn compare(
        &mut self,
        mut writer: Option<&mut Writer>,
        status: Option<&watch::Sender<JobStatus>>,
    ) -> Result<VerifyJobResponse> {
        let mut response = VerifyJobResponse::default();
        let Some(ours) = self.ours.clone() else { return Ok(response) };
        for index in 0..self.tables.len() {
            let comparison = self.gather(&ours.id, index, status).await?;
            response.tables.push(match &mut writer {
                Some(writer) => mend(comparison, &self.tables[index], writer).await?,
                None => comparison.finish(None).await?,
            });
        }
        response.lsn = ours.lsn;
        response.repaired =
            writer.is_some() && response.tables.iter().any(|table| table.differences > 0);
        Ok(response)
    }

    /// Reads both sides of one table.
    async fn gather(
        &mut self,
        ours: &str,
        index: usize,
        status: Option<&watch::Sender<JobStatus>>,
    ) -> Result<Comparison> {
        let tracked = &mut self.tables[index];
        let kind = |index: usize| tracked.columns[index].column.column_type().kind();
        let mut comparison =
            Comparison::new(&tracked.mirror, tracked.key_indexes(), &self.context.temp)
                .with_numbers(|index| matches!(kind(index), TypeKind::Decimal | TypeKind::Float64));
        let mut pages = self.theirs.read(tracked).await?;
        while let Some(mut rows) = pages.next().await? {
            for row in &mut rows {
                let mut values = tracked.columns.iter().zip(&mut row.values);
                values.try_for_each(|(own, value)| own.column.admit(value))?;
                tracked.measure(0..row.values.len(), row);
            }
            status.inspect(|status| count_copied(status, tracked, rows.len()));
            comparison.push(Side::Origin, rows).await?;
        }
        let mut pages = self.context.client.read_snapshot(SnapshotRead::new(ours, &tracked.mirror));
        let migration = self.migrations.iter().find(|own| own.mirror() == tracked.mirror);
        while let Some(mut page) = pages.try_next().await? {
            migration.inspect(|own| page.rows.iter_mut().for_each(|row| own.apply(row)));
            comparison.push(Side::Copy, page.rows).await?;
        }
        Ok(comparison)
    }
}

/// A comparison can be cancelled at any moment. If the release fails, the snapshot expires.
impl Drop for SnapshotPair<'_> {
    fn drop(&mut self) {
        let (client, runtime) =
            (self.context.client.clone(), tokio::runtime::Handle::try_current());
        if let (Some(ours), Ok(runtime)) = (self.ours.take(), runtime) {
            runtime.spawn(async move { client.release_snapshot(&ours.id).await });
        }
    }
}

/// Writes a comparison's differences to the mirror.
async fn mend(
    comparison: Comparison,
    tracked: &TrackedTable,
    writer: &mut Writer,
) -> Result<TableComparison> {
    let (sender, mut differences) = mpsc::channel(WAITING);
    let (table, indexes) = (&tracked.mirror, tracked.key_indexes());
    let key = |row: &Row| key_of(&indexes, row);
    let write = async {
        while let Some(difference) = differences.recv().await {
            match difference {
                Difference::Missing(row) => writer.batch.insert(table, row),
                Difference::Extra(row) => {
                    writer.batch.weigh(row.encoded_len());
                    writer.batch.delete(table, key(&row));
                }
                Difference::Changed { copy, origin } => {
                    writer.batch.weigh(copy.encoded_len());
                    let (old, new) = (key(&copy), key(&origin));
                    if old.encode_to_vec() == new.encode_to_vec() {
                        writer.batch.update(table, Vec::new(), old, origin, true);
                    } else {
                        // Another spelling of a number is another key to a consumer.
                        writer.batch.delete(table, old);
                        writer.batch.insert(table, origin);
                    }
                }
            }
            writer.make_room().await?;
        }
        Ok(())
    };
    tokio::try_join!(comparison.finish(Some(sender)), write).map(|(summary, ())| summary)
}
