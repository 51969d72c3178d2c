//! What the engine does differently for a [log](crate::plan::log): a load appends to it, and a verification
//! compares it with the changes that we still keep.

use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use sillage_client::Read;
use sillage_connector::{Comparison, Side};
use sillage_proto::{
    Lsn, Result,
    v1::{ChangeFilter, ChangeKind, End, Page, Row, Start, Table, TableComparison, Value},
};

use super::{rows, session::Session, status};
use crate::{
    plan::{canonical::canonical_row, log},
    stored::{Fill, SyncedTable},
};

/// Makes a page of changes the inserts of their logs.
pub fn record(page: &mut Page) {
    for change in &mut page.changes {
        let schema = page.schemas.iter().find(|own| own.id == change.schema_id);
        log::record(change, schema.map_or(&[], |own| &own.columns));
    }
    page.schemas.iter_mut().for_each(log::reshape);
}

/// Adds a snapshot's rows to a log in the open transaction, after a gap unless the log begins with them.
pub async fn append(
    session: &mut Session<'_>,
    (snapshot, lsn): (&str, Lsn),
    index: usize,
    table: &Table,
) -> Result<()> {
    let synced = session.state.tables[index].clone();
    let (lsn, now, mut seqval) = (lsn.to_string(), Some(std::time::SystemTime::now().into()), 0);
    let stamp = |row: &mut Row, seqval: i64| {
        let mut stamp = log::of_load(&lsn, seqval, now);
        for (value, column) in row.values.iter_mut().zip(&synced.columns) {
            if let Some(at) = log::stamp_at(column.id) {
                *value = std::mem::take(&mut stamp[at]);
            }
        }
    };
    if synced.due.as_ref().is_some_and(|due| due.since.is_some())
        || session.sink.examine(&synced, &[]).await?.has_rows
    {
        let mut gap = Row::from_iter(synced.columns.iter().map(|_| Value::NULL));
        stamp(&mut gap, 0);
        session.sink.fill(index, vec![gap]).await?;
    }
    if !session.sync.no_initial_rows {
        // A snapshot's rows lack the stamps, which come out as NULL if they are listed last.
        let ours = table.columns.iter().map(|own| own.id).filter(|&id| log::stamp_at(id).is_none());
        let from =
            Fill { columns: ours.chain(log::stamp_ids()).collect(), ..rows::start_of(table) };
        let mut pages = rows::pages(session, snapshot, index, &from)?;
        while let Some(mut page) = pages.try_next().await? {
            status::count(
                &session.status,
                &synced.listed,
                page.rows.len() as u64,
                page.encoded_len() as u64,
            );
            for row in &mut page.rows {
                seqval += 1;
                stamp(row, seqval);
            }
            session.sink.fill(index, page.rows).await?;
        }
    }
    session.state.tables[index].logged_after = Some(lsn);
    Ok(())
}

/// Compares a log with its table's changes up to `to`, as far back as both have them in one form.
pub async fn compare(
    session: &mut Session<'_>,
    index: usize,
    table: &Table,
    to: Lsn,
) -> Result<TableComparison> {
    let (synced, pulse) = (session.state.tables[index].clone(), &session.context.pulse);
    let kept = session.client().bounds([&synced.instance]).await?.min_lsn.previous();
    let after = synced.logged_after.as_deref().map_or(Ok(Lsn::ZERO), str::parse)?.max(kept);
    let columns = Vec::from_iter(
        synced.columns.iter().map(|own| own.column()).zip(session.sink.forms(index)),
    );
    let same = |row| canonical_row(&columns, row);
    let key = Vec::from_iter(synced.key_places());
    let mut comparison =
        Comparison::new(&table.full_name().to_string(), key.clone(), &session.context.temp);
    if after < to {
        let condition = session.rules(&synced.listed)?.condition;
        let read = Read::new([&synced.instance], Start::after_lsn(after)).to(End::lsn(to));
        let mut pages = session
            .client()
            .read_pages(read.filter(ChangeFilter { condition, ..Default::default() }));
        while let Some(page) = pages.next().await {
            comparison
                .push(Side::Origin, expected(&synced, page?).into_iter().map(same).collect())
                .await?;
            pulse.beat();
        }
    }
    let after = after.to_string();
    let is_later = |row: &Row| row.values[key[0]].as_text().is_some_and(|lsn| *lsn > *after);
    let names = Vec::from_iter(synced.columns.iter().map(|own| own.target.clone()));
    rows::compare_target(session, index, &names, comparison, |row| {
        is_later(&row).then(|| same(row))
    })
    .await
}

/// The rows that a log should have for a page, with NULL in the columns that it has gained since.
fn expected(synced: &SyncedTable, mut page: Page) -> Vec<Row> {
    record(&mut page);
    let mut rows = Vec::new();
    for schema in &page.schemas {
        let find = |id| schema.columns.iter().position(|own| own.id == id).unwrap_or(usize::MAX);
        let indexes = Vec::from_iter(synced.columns.iter().map(|own| find(own.id)));
        let own = page
            .changes
            .iter_mut()
            .filter(|own| own.schema_id == schema.id && own.kind() == ChangeKind::Insert);
        rows.extend(
            own.filter_map(|change| change.after.take()).map(|row| rows::pick(&indexes, row)),
        );
    }
    rows
}
