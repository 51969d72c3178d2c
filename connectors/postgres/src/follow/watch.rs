//! Watches the catalog for what the stream does not tell.
//!
//! What breaks the stream stops the source at once. A change of columns that no row has followed
//! takes effect when the stream has come to where the WAL ended as it was seen. Rows that may have
//! changed in silence, by a rewrite or with a partition, put their table in doubt, and a comparison
//! mends it.

use std::collections::HashMap;

use sillage_proto::{Error, Result, name::TableName};

use super::Follower;
use crate::{
    catalog::{Catalog, Entry},
    check,
    error::{needs_recopy, stopped},
    reshape::{Then, reshape},
    slot,
    source::Source,
    stored::{Shape, Wal},
};

pub struct Sighting {
    pub place: Wal,
    pub entries: HashMap<u32, Entry>,
}

pub fn dropped(shape: &Shape) -> Error {
    needs_recopy(format!("the table {} has been dropped", shape.mirror))
}

/// Reads the tables, and fails unless the stream still carries all that happens to them.
pub async fn inspect(source: &mut Source) -> Result<HashMap<u32, Entry>> {
    let (catalog, tables) = (&mut source.catalog, &source.state.tables);
    if slot::publication(catalog).await? != source.state.publication {
        return Err(needs_recopy(format!(
            "the publication {} has been dropped or altered",
            catalog.own_name
        )));
    }
    let names =
        tables.iter().map(|shape| shape.mirror.parse()).collect::<Result<Vec<TableName>>>()?;
    let named = catalog.resolve(&names).await?;
    let entries = catalog.entries(&Vec::from_iter(tables.iter().map(|shape| shape.oid))).await?;
    for (shape, named) in tables.iter().zip(named) {
        let table = &shape.mirror;
        if named.is_some_and(|oid| oid != shape.oid) {
            return Err(needs_recopy(format!(
                "the table {table} has been replaced by another of that name"
            )));
        }
        if shape.is_gone() {
            continue;
        }
        let entry = entries.get(&shape.oid).ok_or_else(|| dropped(shape))?;
        if entry.membership != shape.membership {
            return Err(needs_recopy(format!(
                "the table {table} has been taken out of the publication"
            )));
        }
        if let Some(problem) = check::unpublishable(entry, catalog.version).first() {
            return Err(stopped(format!(
                "{}; mend that, and resume: {}",
                problem.cause, problem.fix
            )));
        }
        if !shape.keeps_key(entry) {
            return Err(needs_recopy(format!("the table {table} has another key now")));
        }
    }
    Ok(entries)
}

/// Whether a partition has gone, has been emptied, or has come with rows in it.
async fn has_shifted(catalog: &Catalog, shape: &Shape, entry: &Entry) -> Result<bool> {
    let files = entry.files();
    if !shape.files.iter().all(|file| files.contains(file)) {
        return Ok(true);
    }
    for leaf in entry.leaves.iter().filter(|leaf| !shape.files.contains(&leaf.file)) {
        let query = format!(
            "SELECT EXISTS (SELECT FROM {} WHERE age(xmin) >= age($1::text::xid))",
            leaf.name
        );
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
        let place = self.source.catalog.end_of_wal().await?;
        self.end = self.end.max(place);
        // The oldest is kept, as a stream that lags would never reach the newest.
        if self.sighting.is_none() && self.look.is_none() {
            self.sighting = Some(Sighting { place, entries });
        }
        Ok(())
    }

    /// Takes tables to be as `entries` has them, at the position.
    pub(super) async fn accept(&mut self, entries: &HashMap<u32, Entry>) -> Result<()> {
        let source = &mut self.source;
        for place in 0..source.state.tables.len() {
            let mut shape = source.state.tables[place].clone();
            let Some(entry) = entries.get(&shape.oid).filter(|_| shape.hidden_until.is_none())
            else {
                continue;
            };
            let excluded = source.excluded(&shape.mirror);
            source.writer.batch.extend(reshape(
                &mut shape,
                entry,
                &entry.sent(),
                &excluded,
                Then::Stream,
            )?);
            shape.doubted |= match entry.is_partitioned {
                true => has_shifted(&source.catalog, &shape, entry).await?,
                // VACUUM FULL and TRUNCATE leave the columns alone.
                false => shape.is_rewritten(entry) && shape.touched != entry.touched(),
            };
            // A table whose place in the publication has changed is for the next poll to find.
            let membership = shape.membership;
            shape.record(entry);
            shape.membership = membership;
            if shape != source.state.tables[place] {
                self.layouts.remove(&shape.oid);
                (source.state.tables[place], source.is_dirty) = (shape, true);
            }
        }
        if source.is_dirty { source.commit(None).await } else { Ok(()) }
    }
}
