//! Applies pages of changes in one target transaction.
//!
//! The transaction takes pages until one ends on a commit boundary of ours. The next page is pulled
//! while the last is written.
//!
//! Only DDL that commits by itself can split one of our commits. The position inside that commit is
//! then stored, the status says that the target is out of step, and a later run skips the changes
//! up to that position.

use std::{
    collections::{HashMap, hash_map::Entry},
    mem::take,
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use sillage_client::{HeldConsumer, Pull};
use sillage_connector::retry;
use sillage_proto::{
    Error, Lsn, Reason, Result,
    v1::{Change, ChangeKind, ChangeSchema, Page},
};
use tokio::{task::JoinSet, time::Instant};

use super::{
    evolve, log, rows,
    session::{COSTLY_COMMITS, Session},
    status,
};
use crate::{
    plan::evolve::{Definition, needs_load},
    sink::{EncodedChange, Images, reopen, undecodable},
};

/// From this many pages on, a target transaction ends with the next page that ends on a commit.
const PAGES_IN_A_TRANSACTION: usize = 16;

/// By schema id: the index of the table, and the index in an image of each synced column. `None` for a
/// table that takes no changes.
type Routes = HashMap<u32, Option<(usize, Arc<[usize]>)>>;

/// The schema of a change, and the index of its table unless that takes no changes.
fn find<'a>(
    session: &Session,
    schemas: &'a [ChangeSchema],
    change: &Change,
) -> Option<(usize, &'a ChangeSchema)> {
    let (schema, tables) =
        (schemas.iter().find(|own| own.id == change.schema_id)?, &session.state.tables);
    let index =
        tables.iter().position(|own| own.instance == schema.instance && own.due.is_none())?;
    Some((index, schema))
}

/// Whether a table has a change already, as it is [ahead](crate::apart).
fn has(session: &Session, index: usize, change: &Change) -> bool {
    session.state.tables[index].ahead.as_ref().is_some_and(|lsn| change.lsn <= *lsn)
}

/// The changes as they are, if each is of a row and has a known route.
fn route_encoded(routes: &Routes, changes: &[Bytes]) -> Option<Vec<EncodedChange>> {
    let mut routed = Vec::with_capacity(changes.len());
    for change in changes {
        let images = Images::decode(change.clone())
            .ok()
            .filter(|own| own.before.is_some() || own.after.is_some())?;
        routed.extend(
            routes.get(&images.schema_id)?.clone().map(|(index, places)| EncodedChange {
                index,
                places,
                images,
            }),
        );
    }
    Some(routed)
}

/// Hands a page's rows to the sink, and takes its changes of schema. Returns whether there were any.
async fn apply(session: &mut Session<'_>, routes: &mut Routes, page: &mut Page) -> Result<bool> {
    let (mut waiting, mut has_new_state) = (Vec::with_capacity(page.changes.len()), false);
    session.status.send_modify(|status| status.rows += page.changes.len() as u64);
    if session.sync.log {
        log::record(page);
    }
    for mut change in take(&mut page.changes) {
        let applied = session.state.inside.as_ref();
        let is_applied =
            applied.is_some_and(|(lsn, seqval)| (&change.lsn, change.seqval) <= (lsn, *seqval));
        // The resync that follows a gap brings the target all that it needs.
        if is_applied || change.kind() == ChangeKind::Gap {
            continue;
        } else if change.kind() == ChangeKind::Schema {
            if let Some((index, schema)) = find(session, &page.schemas, &change)
                && !has(session, index, &change)
            {
                session.sink.write(take(&mut waiting)).await?;
                Box::pin(alter(session, index, schema, &change)).await?;
                routes.clear();
                has_new_state = true;
            }
            continue;
        }
        let route = match routes.entry(change.schema_id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let found = find(session, &page.schemas, &change);
                // The table may no longer have the columns of such a change.
                if found.is_some_and(|(index, _)| has(session, index, &change)) {
                    continue;
                }
                let route = found.map(|(index, schema)| {
                    let ids = Vec::from_iter(schema.columns.iter().map(|own| own.id));
                    rows::indexes(&session.state.tables[index], &ids).map(|own| (index, own.into()))
                });
                new.insert(route.transpose()?)
            }
        };
        if let Some((index, columns)) = route {
            change.before = change.before.map(|row| rows::pick(columns, row));
            change.after = change.after.map(|row| rows::pick(columns, row));
            waiting.push((*index, change));
        }
    }
    session.sink.write(waiting).await.map(|()| has_new_state)
}

/// Applies a schema change to the table at `index`, or has that loaded.
async fn alter(
    session: &mut Session<'_>,
    index: usize,
    schema: &ChangeSchema,
    event: &Change,
) -> Result<()> {
    let ChangeSchema { columns, fills, key, .. } = schema;
    // A change that is not allowed stops the sync here, while all tables are as of one commit.
    let mut plan =
        evolve::plan(session, index, &Definition { columns, fills, key, is_load: false }).await?;
    let (table, before) =
        (&mut session.state.tables[index], (event.lsn.clone(), event.seqval.saturating_sub(1)));
    let retyped = needs_load(table, columns);
    match &retyped {
        Some(_) if session.sync.log => {}
        // It cannot be committed with a part of this commit, so it stays as it was before the transaction.
        Some(cause) if session.sink.info().commits_tables_apart => {
            session.legacy.due.push((table.listed.clone(), cause.clone()));
            return Err(reopen(cause));
        }
        Some(cause) => {
            table.make_due(cause, before);
            return Ok(());
        }
        None => {}
    }
    if retyped.is_some() {
        plan.states().for_each(|table| table.logged_after = Some(event.lsn.clone()));
    }
    let splits = !(plan.steps.is_empty() || session.sink.info().atomic_ddl);
    if splits {
        session.state.inside = Some(before.clone());
        status::report(session);
    }
    let earlier = event.lsn.parse::<Lsn>()?.previous();
    match evolve::take(session, index, plan, earlier).await {
        Err(error) if error.reason == Reason::Unsupported => {
            session.state.tables[index].make_due("it has another key", before);
        }
        taken => taken?,
    }
    if splits {
        session.state.inside = Some((event.lsn.clone(), event.seqval));
        session.commit(earlier).await?;
        session.sink.begin().await?;
    }
    Ok(())
}

/// Pulls a page. Errors about the consumer or its position become retryable.
pub async fn pull(consumer: &mut HeldConsumer, pull: &Pull) -> Result<Page> {
    consumer.pull(pull).await.map_err(passable)
}

fn passable(error: Error) -> Error {
    use Reason::*;
    match error.reason {
        // A new run finds out which of these it can get past.
        ConsumerFenced | UnknownConsumer | UnknownInstance | PositionDiverged | LsnExpired => {
            retry(error.message)
        }
        _ => error,
    }
}

/// Runs one target transaction that starts with `page`, pulling further pages with `more`. Returns
/// the last page.
pub async fn transact(session: &mut Session<'_>, mut page: Page, more: &Pull) -> Result<Page> {
    session.sink.begin().await?;
    let (mut routes, mut has_new_state) = (Routes::new(), false);
    let (began, every) = (Instant::now(), session.commit_every());
    // The changes of `page`, if they have not been decoded.
    let (mut encoded, is_encoded) =
        (Vec::new(), session.sink.info().takes_encoded && !session.sync.log);
    for pages in 1.. {
        let is_long =
            pages >= PAGES_IN_A_TRANSACTION && began.elapsed() >= every.min(COSTLY_COMMITS);
        let is_last = !page.partial_transaction && (!page.more || is_long);
        // A task of its own, as decoding a page would hold up the writes.
        let mut pulling = JoinSet::new();
        if !is_last {
            let (mut consumer, more) = (session.consumer()?.clone(), more.clone());
            pulling.spawn(async move {
                let pulled = match is_encoded {
                    true => consumer.pull_encoded(&more).await,
                    false => consumer.pull(&more).await.map(|page| (page, Vec::new())),
                };
                pulled.map(|pulled| (pulled, consumer)).map_err(passable)
            });
        }
        match route_encoded(&routes, &encoded).filter(|_| !encoded.is_empty()) {
            Some(changes) => {
                session.status.send_modify(|status| status.rows += encoded.len() as u64);
                session.sink.write_encoded(changes).await?;
            }
            None => {
                for change in take(&mut encoded) {
                    page.changes.push(Change::decode(change).map_err(undecodable)?);
                }
                has_new_state |= apply(session, &mut routes, &mut page).await?;
            }
        }
        session.context.pulse.beat();
        let Some(pulled) = pulling.join_next().await else { break };
        ((page, encoded), *session.consumer()?) =
            pulled.map_err(|error| retry(error.to_string()))??;
    }
    let through: Lsn = page.through_lsn.parse()?;
    let is_past = session.state.inside.take_if(|(lsn, _)| *lsn <= page.through_lsn).is_some();
    match is_past || has_new_state {
        true => session.commit(through).await?,
        false => session.save(through, None).await?,
    }
    if !page.more {
        session.next_commit = began + every;
    }
    Ok(page)
}
