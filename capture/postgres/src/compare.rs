//! Compares tables with their mirrors, each side read from a snapshot, and writes what differs.

use prost::Message;
use sillage_client::SnapshotRead;
use sillage_job::{Comparison, Difference, Setting, Side};
use sillage_proto::{
    Result,
    v1::{self, JobStatus, Row, TableComparison, VerifyJobResponse},
};
use tokio::sync::{mpsc, watch};

use crate::{snapshot::Snapshot, stored::Shape, writer::Writer};

/// The differences that wait for the writer. Each can be large.
const WAITING: usize = 64;

/// Both ends of some tables.
pub struct Ends<'a> {
    setting: Setting,
    theirs: &'a Snapshot,
    /// `None` if there are no tables.
    ours: Option<v1::Snapshot>,
    shapes: &'a [Shape],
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
        shapes: &'a [Shape],
    ) -> Self {
        Ends { setting: setting.clone(), theirs, ours, shapes }
    }

    /// With a writer, the differences go into its open transaction. With a status, the rows that
    /// are read count as copied.
    pub async fn compare(
        &self,
        mut writer: Option<&mut Writer>,
        status: Option<&watch::Sender<JobStatus>>,
    ) -> Result<VerifyJobResponse> {
        let mut response = VerifyJobResponse::default();
        let Some(ours) = &self.ours else { return Ok(response) };
        for shape in self.shapes {
            let comparison = self.gather(&ours.id, shape, status).await?;
            response.tables.push(match &mut writer {
                Some(writer) => mend(comparison, shape, writer).await?,
                None => comparison.finish(None).await?,
            });
        }
        response.lsn = ours.lsn.clone();
        response.repaired =
            writer.is_some() && response.tables.iter().any(|table| table.differences > 0);
        Ok(response)
    }

    async fn gather(
        &self,
        ours: &str,
        shape: &Shape,
        status: Option<&watch::Sender<JobStatus>>,
    ) -> Result<Comparison> {
        let mut comparison = Comparison::new(&shape.mirror, shape.key_places(), &self.setting.temp);
        let mut pages = self.theirs.read(shape).await?;
        while let Some(mut rows) = pages.next().await? {
            for row in &mut rows {
                let mut values = shape.columns.iter().zip(&mut row.values);
                values.try_for_each(|(own, value)| own.column.admit(value))?;
            }
            status.inspect(|status| crate::load::count(status, shape, rows.len()));
            comparison.push(Side::Origin, rows).await?;
        }
        let mut pages = self.setting.client.read_snapshot(SnapshotRead::new(ours, &shape.mirror));
        while let Some(page) = pages.try_next().await? {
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
    let key = |row: Row| match places.is_empty() {
        true => row,
        false => places.iter().filter_map(|&place| row.values.get(place).cloned()).collect(),
    };
    let write = async {
        while let Some(difference) = differences.recv().await {
            match difference {
                Difference::Missing(row) => writer.batch.insert(table, row),
                Difference::Extra(row) => {
                    writer.batch.weigh(row.encoded_len());
                    writer.batch.delete(table, key(row));
                }
                Difference::Changed { copy, origin } => {
                    writer.batch.weigh(copy.encoded_len());
                    writer.batch.update(table, Vec::new(), key(copy), origin, true);
                }
            }
            writer.make_room().await?;
        }
        Ok(())
    };
    tokio::try_join!(comparison.finish(Some(sender)), write).map(|(summary, ())| summary)
}
