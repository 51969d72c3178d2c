//! Compares the mirrors with a snapshot of their tables, at one place in the WAL.
//!
//! The stream is not read while the snapshot is made, so it cannot pass that place. When it gets
//! there, the mirrors are held too. A comparison then runs beside the stream. One that mends keeps
//! the stream waiting, as its differences hold only at that place.

use sillage_connector::Verification;
use sillage_proto::Result;

use super::{Follower, inspect};
use crate::{
    compare::{Ends, hold},
    snapshot::{Slot, Snapshot},
    source::resync,
};

pub struct Look {
    pub snapshot: Snapshot,
    /// `None` for the source's own look at the tables that are in doubt.
    asked: Option<Verification>,
}

impl Follower {
    pub(super) async fn begin_look(&mut self, asked: Option<Verification>) -> Result<()> {
        if asked.as_ref().is_some_and(|asked| asked.answer.is_closed()) {
            return Ok(());
        }
        // A table that was replaced since the last poll must not compare as equal.
        inspect(&mut self.source).await?;
        let tables = self.source.state.tables.iter();
        let tables = tables.filter(|shape| !shape.is_gone() && (asked.is_some() || shape.doubted));
        let oids = Vec::from_iter(tables.map(|shape| shape.oid));
        match (Snapshot::take(&mut self.source, Slot::Temporary, &oids).await, asked) {
            (Ok(snapshot), asked) => {
                (self.look, self.sighting) = (Some(Look { snapshot, asked }), None)
            }
            (Err(error), Some(asked)) => drop(asked.answer.send(Err(error))),
            (Err(error), None) => return Err(error),
        }
        Ok(())
    }

    pub(super) async fn finish_look(&mut self, Look { snapshot, asked }: Look) -> Result<()> {
        self.accept(&snapshot.entries).await?;
        let source = &mut self.source;
        source.writer.settle().await?;
        let mut shapes = source.state.tables.clone();
        shapes.retain(|shape| snapshot.entries.contains_key(&shape.oid));
        let (setting, ours) = (source.setting.clone(), hold(&source.setting, &shapes).await?);
        let answer = match asked {
            Some(Verification { repair: false, mut answer }) => {
                self.comparing.spawn(async move {
                    let mut ends = Ends::new(&setting, &snapshot, ours, shapes);
                    tokio::select! {
                        response = ends.compare(None, None) => drop(answer.send(response)),
                        () = answer.closed() => {}
                    }
                });
                return Ok(());
            }
            asked => asked.map(|asked| asked.answer),
        };
        let mut ends = Ends::new(&setting, &snapshot, ours, shapes);
        let mend = async {
            let response = ends.compare(Some(&mut source.writer), None).await?;
            ends.note_sizes(&mut source.state.tables);
            for shape in &mut source.state.tables {
                shape.doubted &= !snapshot.entries.contains_key(&shape.oid);
            }
            source.is_dirty = true;
            source.commit_durably(resync(snapshot.position)).await.map(|()| response)
        };
        let response = mend.await;
        answer.map(|answer| answer.send(response.clone()));
        response.map(drop)
    }
}
