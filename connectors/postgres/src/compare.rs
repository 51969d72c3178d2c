//! Compares tables with their mirrors, each side read from a snapshot, and writes what differs.

use prost::Message;
use sillage_client::SnapshotRead;
use sillage_connector::{Comparison, Difference, Setting, Side};
use sillage_proto::{
    Result,
    v1::{self, JobStatus, Row, TableComparison, TypeKind, VerifyJobResponse},
};
use tokio::sync::{mpsc, watch};

use crate::{recast::Recast, snapshot::Snapshot, stored::Shape, writer::Writer};

/// The differences that wait for the writer. Each can be large.
const WAITING: usize = 64;

/// Both ends of some tables.
pub struct Ends<'a> {
    setting: Setting,
    theirs: &'a Snapshot,
    /// `None` if there are no tables.
    ours: Option<v1::Snapshot>,
    shapes: Vec<Shape>,
    /// For the mirrors whose columns the writer's open transaction changes.
    recasts: Vec<Recast>,
}

/// Holds the mirrors as they are now.
pub async fn hold(setting: &Setting, shapes: &[Shape]) -> Result<Option<v1::Snapshot>> {
    let mirrors = Vec::from_iter(shapes.iter().map(|shape| shape.mirror.clone()));
    if mirrors.is_empty() {
        return Ok(None);
    }
    // It is not read while a table of the other side is, however long that takes.
    setting
        .client
        .create_snapshot_for(mirrors, sillage_proto::limits::SNAPSHOT_KEEP)
        .await
        .map(Some)
}

impl<'a> Ends<'a> {
    pub fn new(
        setting: &Setting,
        theirs: &'a Snapshot,
        ours: Option<v1::Snapshot>,
        shapes: Vec<Shape>,
    ) -> Self {
        Ends { setting: setting.clone(), theirs, ours, shapes, recasts: Vec::new() }
    }

    /// Changes the columns of a mirror in the writer's open transaction. Its rows are then compared
    /// as that leaves them.
    pub async fn recast(&mut self, mut recast: Recast, writer: &mut Writer) -> Result<()> {
        if let Some(ours) = &self.ours {
            recast.write(&self.setting.client, &ours.id, writer).await?;
            self.recasts.push(recast);
        }
        Ok(())
    }

    /// Passes on how large the values were that it has compared.
    pub fn note_sizes(&self, tables: &mut [Shape]) {
        for shape in tables {
            if let Some(measured) = self.shapes.iter().find(|own| own.mirror == shape.mirror) {
                shape.columns.clone_from(&measured.columns);
            }
        }
    }

    /// With a writer, the differences go into its open transaction. With a status, the rows that
    /// are read count as copied.
    pub async fn compare(
        &mut self,
        mut writer: Option<&mut Writer>,
        status: Option<&watch::Sender<JobStatus>>,
    ) -> Result<VerifyJobResponse> {
        let mut response = VerifyJobResponse::default();
        let Some(ours) = self.ours.clone() else { return Ok(response) };
        for place in 0..self.shapes.len() {
            let comparison = self.gather(&ours.id, place, status).await?;
            response.tables.push(match &mut writer {
                Some(writer) => mend(comparison, &self.shapes[place], writer).await?,
                None => comparison.finish(None).await?,
            });
        }
        response.lsn = ours.lsn;
        response.repaired =
            writer.is_some() && response.tables.iter().any(|table| table.differences > 0);
        Ok(response)
    }

    async fn gather(
        &mut self,
        ours: &str,
        place: usize,
        status: Option<&watch::Sender<JobStatus>>,
    ) -> Result<Comparison> {
        let shape = &mut self.shapes[place];
        let kind = |place: usize| shape.columns[place].column.column_type().kind();
        let mut comparison = Comparison::new(&shape.mirror, shape.key_places(), &self.setting.temp)
            .with_numbers(|place| matches!(kind(place), TypeKind::Decimal | TypeKind::Float64));
        let mut pages = self.theirs.read(shape).await?;
        while let Some(mut rows) = pages.next().await? {
            for row in &mut rows {
                let mut values = shape.columns.iter().zip(&mut row.values);
                values.try_for_each(|(own, value)| own.column.admit(value))?;
                shape.measure(0..row.values.len(), row);
            }
            status.inspect(|status| crate::load::count(status, shape, rows.len()));
            comparison.push(Side::Origin, rows).await?;
        }
        let mut pages = self.setting.client.read_snapshot(SnapshotRead::new(ours, &shape.mirror));
        let recast = self.recasts.iter().find(|recast| recast.mirror() == shape.mirror);
        while let Some(mut page) = pages.try_next().await? {
            recast.inspect(|recast| page.rows.iter_mut().for_each(|row| recast.apply(row)));
            comparison.push(Side::Copy, page.rows).await?;
        }
        Ok(comparison)
    }
}

/// A comparison can be given up at any moment. Should the release fail, the snapshot expires.
impl Drop for Ends<'_> {
    fn drop(&mut self) {
        let (client, runtime) =
            (self.setting.client.clone(), tokio::runtime::Handle::try_current());
        if let (Some(ours), Ok(runtime)) = (self.ours.take(), runtime) {
            runtime.spawn(async move { client.release_snapshot(&ours.id).await });
        }
    }
}

async fn mend(
    comparison: Comparison,
    shape: &Shape,
    writer: &mut Writer,
) -> Result<TableComparison> {
    let (sender, mut differences) = mpsc::channel(WAITING);
    let (table, places) = (&shape.mirror, shape.key_places());
    let key = |row: &Row| match places.is_empty() {
        true => row.clone(),
        false => places.iter().filter_map(|&place| row.values.get(place).cloned()).collect(),
    };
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
