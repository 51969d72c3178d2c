//! Reads the rows of either side: ours from a snapshot or the change tables, and the target's back from its sink.

use std::{collections::HashMap, sync::Arc};

use futures_util::{Stream, StreamExt};
use sillage_client::{Read, SnapshotRead};
use sillage_connector::{Comparison, Side, fatal, key_of, retry};
use sillage_proto::{
    Lsn, Reason, Result, cause_of,
    v1::{
        ChangeFilter, ChangeSchema, Column, End, ReadSnapshotResponse, Row, Start, SyncTable,
        Table, TableComparison, Value,
    },
};
use tokio::{sync::mpsc, try_join};

use super::session::Session;
pub(super) use crate::sink::pick;
use crate::{
    plan::evolve::keeps_values,
    sink::RowPage,
    stored::{Fill, Mark, SyncedColumn, SyncedTable, TableRef},
    trail::Trail,
};

/// The most memory that a trail takes.
const TRAIL_BYTES: usize = 64 << 20;

/// For each synced column, its index among the columns with these `ids`.
pub fn indexes(synced: &SyncedTable, ids: &[u32]) -> Result<Vec<usize>> {
    let altered =
        || retry(format!("{} was altered while it was read; the sync starts anew", synced.listed));
    let find = |id| ids.iter().position(|own| *own == id).ok_or_else(altered);
    synced.columns.iter().map(|own| find(own.id)).collect()
}

/// The start of a snapshot's table.
pub fn start_of(table: &Table) -> Fill {
    let columns = table.columns.iter().map(|column| column.id).collect();
    Fill { name: table.full_name().to_string(), columns, token: String::new(), rows: 0, bytes: 0 }
}

/// The rows that the table at `index` should have, from a place in a snapshot on.
pub fn pages(
    session: &Session<'_>,
    snapshot: &str,
    index: usize,
    from: &Fill,
) -> Result<impl Stream<Item = Result<ReadSnapshotResponse>> + use<>> {
    let decode = |page: RowPage| {
        Ok(ReadSnapshotResponse {
            rows: page.rows()?,
            next_page_token: page.encoded.next_page_token,
        })
    };
    Ok(encoded_pages(session, snapshot, index, from)?.map(move |page| decode(page?)))
}

/// The same, still encoded.
pub fn encoded_pages(
    session: &Session<'_>,
    snapshot: &str,
    index: usize,
    from: &Fill,
) -> Result<impl Stream<Item = Result<RowPage>> + use<>> {
    let (synced, pulse) = (&session.state.tables[index], session.context.pulse.clone());
    let places = Arc::<[usize]>::from(indexes(synced, &from.columns)?);
    let read = SnapshotRead::new(snapshot, &from.name).page_token(&from.token);
    let SyncTable { table, condition, .. } = session.rules(&synced.listed)?;
    let (read, has_condition) = (read.condition(&condition), !condition.is_empty());
    Ok(session.client().read_snapshot_encoded(read).map(move |page| {
        let encoded = page.map_err(|error| match error.reason {
            Reason::UnknownColumn if has_condition => fatal(format!(
                "the --where condition of {table} fails ({}); remove that table from the sync, and add it again",
                cause_of(&error.message)
            )),
            _ => error,
        })?;
        pulse.beat();
        Ok(RowPage { encoded, places: places.clone() })
    }))
}

/// What has become of the keys of the table at `index` after `since`, up to the commit `to`. `None` if that
/// cannot be told: the changes have expired, are too many, or had another key.
pub async fn trail(
    session: &Session<'_>,
    index: usize,
    since: &Mark,
    to: Lsn,
) -> Result<Option<Trail>> {
    let (synced, mut trail) = (&session.state.tables[index], Trail::default());
    let lsn = since.0.parse::<Lsn>()?;
    let after = if since.1 == u64::MAX { lsn } else { lsn.previous() };
    if after >= to {
        return Ok(Some(trail));
    }
    let read = Read::new([&synced.instance], Start::after_lsn(after)).to(End::lsn(to));
    let condition = session.rules(&synced.listed)?.condition;
    let mut pages =
        session.client().read_pages(read.filter(ChangeFilter { condition, ..Default::default() }));
    while let Some(page) = pages.next().await {
        let page = match page {
            Err(error) if !error.is_retryable() => return Ok(None),
            page => page?,
        };
        let Some(keys) = page
            .schemas
            .iter()
            .map(|own| Some((own.id, key_indexes(synced, own)?)))
            .collect::<Option<HashMap<_, _>>>()
        else {
            return Ok(None);
        };
        for change in page.changes.iter().filter(|own| (&own.lsn, own.seqval) > (&since.0, since.1))
        {
            let Some(key) = keys.get(&change.schema_id) else { continue };
            match (&change.before, &change.after, &change.other_key) {
                (Some(row), after, other) if after.is_none() || synced.key.is_empty() => {
                    trail.leave(&key_of(key, row), other.is_some());
                }
                (None, Some(row), Some(from)) => trail.arrive(from, &key_of(key, row)),
                _ => {}
            }
        }
        if trail.bytes() > TRAIL_BYTES {
            return Ok(None);
        }
        session.context.pulse.beat();
    }
    Ok(Some(trail))
}

/// Where a schema's images have what identifies a row of the target, if they have that in the same form.
fn key_indexes(synced: &SyncedTable, schema: &ChangeSchema) -> Option<Vec<usize>> {
    let find = |own: &SyncedColumn| {
        let is_it = |column: &Column| column.id == own.id && keeps_values(column, &own.column());
        schema.columns.iter().position(is_it)
    };
    if synced.key.is_empty() {
        return synced.columns.iter().map(find).collect();
    }
    let ours = synced.key.iter().map(|id| find(synced.columns.iter().find(|own| own.id == *id)?));
    let theirs =
        schema.key.iter().map(|name| schema.columns.iter().position(|own| own.name == *name));
    ours.collect::<Option<Vec<_>>>().filter(|ours| theirs.eq(ours.iter().copied().map(Some)))
}

/// Ends a comparison that has our rows, by reading the table at `index` back. `form` gives a row of the target as
/// it is compared, or `None` to leave it out.
pub async fn compare_target(
    session: &mut Session<'_>,
    index: usize,
    columns: &[String],
    mut comparison: Comparison,
    form: impl Fn(Row) -> Option<Row>,
) -> Result<TableComparison> {
    let ((sender, mut receiver), pulse) = (mpsc::channel::<Vec<Row>>(1), &session.context.pulse);
    let take = async {
        while let Some(rows) = receiver.recv().await {
            comparison.push(Side::Copy, rows.into_iter().filter_map(&form).collect()).await?;
            pulse.beat();
        }
        Ok(())
    };
    try_join!(session.sink.read(&session.state.tables[index].target, columns, sender), take)?;
    pulse.during(comparison.finish(None)).await
}

/// Whether `holds` is true of every value in a column of the target.
pub async fn all(
    session: &mut Session<'_>,
    table: &TableRef,
    column: &str,
    holds: impl Fn(&Value) -> bool,
) -> Result<bool> {
    let ((sender, mut receiver), pulse) = (mpsc::channel::<Vec<Row>>(1), &session.context.pulse);
    let look = async {
        let mut all = true;
        while let Some(rows) = receiver.recv().await {
            all = all && rows.iter().flat_map(|row| &row.values).all(&holds);
            pulse.beat();
        }
        Ok(all)
    };
    let columns = [column.to_owned()];
    Ok(try_join!(session.sink.read(table, &columns, sender), look)?.1)
}
