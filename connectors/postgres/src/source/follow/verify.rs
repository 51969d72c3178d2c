//! Compares the mirrors with a snapshot of their tables, both as of one WAL LSN.
//!
//! The stream is not read while PostgreSQL's snapshot is taken, so it cannot pass the snapshot's
//! LSN. When the stream reaches that LSN, a snapshot of the mirrors is taken too. A read-only
//! comparison then runs beside the stream. A repair makes the stream wait, as its differences are
//! valid only at that LSN.

use sillage_connector::Verification;
use sillage_proto::Result;

use super::Follower;
use crate::source::{
    compare::{SnapshotPair, hold},
    inspect::inspect,
    run::resync,
    snapshot::{SlotKind, Snapshot},
};

pub struct PendingComparison {
    pub snapshot: Snapshot,
    /// The request to answer. `None` when the source repairs its suspect tables by itself.
    asked: Option<Verification>,
}

impl Follower {
    pub(super) async fn begin_comparison(&mut self, asked: Option<Verification>) -> Result<()> {
        if asked.as_ref().is_some_and(|asked| asked.answer.is_closed()) {
            return Ok(());
        }
        // A table that was replaced since the last poll must not compare as equal.
        inspect(&mut self.source).await?;
        let tables = self.source.state.tables.iter();
        let tables = tables.filter(|own| !own.is_gone() && (asked.is_some() || own.is_suspect));
        let oids = Vec::from_iter(tables.map(|tracked| tracked.oid));
        match (Snapshot::take(&mut self.source, SlotKind::Temporary, &oids).await, asked) {
            (Ok(snapshot), asked) => {
                (self.pending, self.polled) = (Some(PendingComparison { snapshot, asked }), None)
            }
            (Err(error), Some(asked)) => drop(asked.answer.send(Err(error))),
            (Err(error), None) => return Err(error),
        }
        Ok(())
    }

    pub(super) async fn finish_comparison(&mut self, pending: PendingComparison) -> Result<()> {
        let PendingComparison { snapshot, asked } = pending;
        self.accept(&snapshot.entries).await?;
        let source = &mut self.source;
        source.writer.settle().await?;
        let mut tables = source.state.tables.clone();
        tables.retain(|tracked| snapshot.entries.contains_key(&tracked.oid));
        let (context, ours) = (source.context.clone(), hold(&source.context, &tables).await?);
        let answer = match asked {
            Some(Verification { repair: false, mut answer }) => {
                self.comparing.spawn(async move {
                    let mut pair = SnapshotPair::new(&context, &snapshot, ours, tables);
                    tokio::select! {
                        response = pair.compare(None, None) => drop(answer.send(response)),
                        () = answer.closed() => {}
                    }
                });
                return Ok(());
            }
            asked => asked.map(|asked| asked.answer),
        };
        let mut pair = SnapshotPair::new(&context, &snapshot, ours, tables);
        let mend = async {
            let response = pair.compare(Some(&mut source.writer), None).await?;
            pair.note_sizes(&mut source.state.tables);
            for tracked in &mut source.state.tables {
                tracked.is_suspect &= !snapshot.entries.contains_key(&tracked.oid);
            }
            source.is_dirty = true;
            source.commit_durably(resync(snapshot.position)).await.map(|()| response)
        };
        let response = mend.await;
        answer.map(|answer| answer.send(response.clone()));
        response.map(drop)
    }
}
