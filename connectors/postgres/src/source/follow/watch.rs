//! Polls the catalog for the changes that the stream does not report.
//!
//! A change that breaks the stream stops the source at once. A column change that no row has
//! followed takes effect once the stream reaches the LSN at which the poll saw it. A table whose
//! rows may have changed silently, by a rewrite or with a partition, is marked as suspect, and a
//! comparison then repairs it.

use sillage_proto::Result;

use super::Follower;
use crate::source::{
    catalog::{Catalog, CatalogEntry, Entries},
    inspect::inspect,
    schema::{Next, evolve},
    stored::{TrackedTable, WalLsn},
};

/// The tables' catalog entries, and the end of the WAL just after they were read.
pub struct CatalogPoll {
    pub lsn: WalLsn,
    pub entries: Entries,
}

/// Whether a partition has been removed or rewritten, or was attached with rows in it.
async fn has_shifted(
    catalog: &Catalog,
    tracked: &TrackedTable,
    entry: &CatalogEntry,
) -> Result<bool> {
    let files = entry.files();
    if !tracked.files.iter().all(|file| files.contains(file)) {
        return Ok(true);
    }
    for leaf in entry.leaves.iter().filter(|leaf| !tracked.files.contains(&leaf.file)) {
        let name = &leaf.name;
        let query =
            format!("SELECT EXISTS (SELECT FROM {name} WHERE age(xmin) >= age($1::text::xid))");
        match catalog.value(&query, &[&leaf.attached]).await {
            Ok(false) => {}
            Err(error) if error.is_retryable() => return Err(error),
            _ => return Ok(true),
        }
    }
    Ok(false)
}

impl Follower {
    pub(super) async fn poll(&mut self) -> Result<()> {
        let entries = inspect(&mut self.source).await?;
        let lsn = self.source.catalog.end_of_wal().await?;
        self.end = self.end.max(lsn);
        // The oldest poll is kept, as a stream that lags would never reach the newest.
        if self.polled.is_none() && self.pending.is_none() {
            self.polled = Some(CatalogPoll { lsn, entries });
        }
        Ok(())
    }

    /// Brings the mirrors to the definitions in `entries`, at the current position.
    pub(super) async fn accept(&mut self, entries: &Entries) -> Result<()> {
        let source = &mut self.source;
        for index in 0..source.state.tables.len() {
            let mut tracked = source.state.tables[index].clone();
            let is_shown = tracked.hidden_until.is_none();
            let Some(entry) = entries.get(&tracked.oid).filter(|_| is_shown) else { continue };
            let excluded = source.excluded(&tracked.mirror);
            let changes = evolve(&mut tracked, entry, &entry.sent(), &excluded, Next::Stream)?;
            source.writer.batch.extend(changes);
            tracked.is_suspect |= match entry.is_partitioned {
                true => has_shifted(&source.catalog, &tracked, entry).await?,
                // VACUUM FULL and TRUNCATE leave the columns alone.
                false => tracked.is_rewritten(entry) && tracked.touched != entry.touched(),
            };
            // A table whose membership of the publication has changed is for the next poll to find.
            let membership = tracked.membership;
            tracked.record(entry);
            tracked.membership = membership;
            if tracked != source.state.tables[index] {
                self.cell_maps.remove(&tracked.oid);
                (source.state.tables[index], source.is_dirty) = (tracked, true);
            }
        }
        if source.is_dirty { source.commit(None).await } else { Ok(()) }
    }
}
