//! Applies pages of changes in one target transaction.
//!
//! The transaction takes pages until one ends on a commit boundary of ours. It is pipelined: one
//! page is written while the next is prepared and a third is pulled, so memory does not grow with
//! the size of the transaction.
//!
//! Only DDL that commits by itself can split one of our commits. The position inside that commit is
//! then stored, the status says that the target is out of step, and a later run skips the changes
//! up to that position.

use std::{
    collections::{HashMap, hash_map::Entry},
    mem::take,
};

use sillage_client::{HeldConsumer, Pull};
use sillage_connector::{Difference, fatal, retry};
use sillage_proto::{
    Lsn, Reason, Result,
    v1::{Change, ChangeKind, ChangeSchema, Page, Row},
};
use tokio::task::{JoinSet, coop::consume_budget};

use crate::{
    batch::{self, Batch, Write},
    evolve::{self, Evolution},
    mapping::Mapping,
    repair::Repair,
    session::Session,
    state::SyncState,
};

/// From this many pages on, a target transaction ends with the next page that ends on a commit.
const PAGES_IN_A_TRANSACTION: usize = 16;
/// The status's `out_of_step` while the target has only a part of one of our commits.
pub const OUT_OF_STEP: &str = "DDL has made it commit a part of a source transaction";

/// The fact on an error after which the sync goes on by loading its tables again.
pub const RELOAD: &str = "reload";

/// What a target transaction has yet to write.
#[derive(Default)]
struct Pending {
    /// Writes that are prepared, and go before those of `batch`.
    ready: Vec<Write>,
    batch: Batch,
    /// The LSN and the changes of a source's resync commit. Those changes are differences in no
    /// useful order, so they are written as a repair.
    resync: Option<(String, Repair)>,
    /// By schema id: the index of the table's mapping, and the index in an image of each mapped
    /// column.
    indexes: HashMap<u32, (usize, Vec<usize>)>,
    /// Whether the commit has to store the sync's state.
    has_new_state: bool,
}

impl Pending {
    /// The index of a change's table, and its before and after images in that table's layout.
    fn images(
        &mut self,
        state: &SyncState,
        tables: &[Mapping],
        schemas: &[ChangeSchema],
        change: Change,
    ) -> Result<(usize, [Option<Row>; 2])> {
        let (index, columns) = match self.indexes.entry(change.schema_id) {
            Entry::Occupied(seen) => &*seen.into_mut(),
            Entry::Vacant(new) => {
                let (index, schema) = find(state, schemas, &change)?;
                new.insert((index, tables[index].indexes(&schema.columns)?))
            }
        };
        let pick = |image: Option<Row>| image.map(|row| Mapping::pick(columns, row));
        Ok((*index, [change.before, change.after].map(pick)))
    }

    /// Writes what is ready, and concurrently turns `changes` into the next ready writes.
    async fn write_and_prepare(
        &mut self,
        session: &mut Session<'_>,
        schemas: &[ChangeSchema],
        changes: Vec<Change>,
    ) -> Result<()> {
        let write = batch::write(take(&mut self.ready), &mut *session.target, &session.tables);
        // This yields often, so that the target never waits long for its next statement.
        let prepare = async {
            for change in changes {
                consume_budget().await;
                let (index, [before, after]) =
                    self.images(&session.state, &session.tables, schemas, change)?;
                self.batch.push(&session.tables[index], before, after)?;
            }
            self.batch.finish(&session.tables).await
        };
        // If both fail, the error of the earlier page wins.
        let (written, ready) = tokio::join!(biased; write, prepare);
        self.ready = written.and(ready)?;
        Ok(())
    }

    /// Writes everything that is pending.
    async fn flush(&mut self, session: &mut Session<'_>) -> Result<()> {
        let mut writes = take(&mut self.ready);
        writes.extend(self.batch.finish(&session.tables).await?);
        batch::write(writes, &mut *session.target, &session.tables).await?;
        match self.resync.take() {
            Some((_, waiting)) => waiting.finish(&mut *session.target, &session.tables).await,
            None => Ok(()),
        }
    }

    /// The slow path, for a page that may have a schema change, a resync, or changes to skip.
    async fn push(
        &mut self,
        session: &mut Session<'_>,
        schemas: &[ChangeSchema],
        change: Change,
    ) -> Result<()> {
        let applied = session.state.inside.as_ref();
        if applied.is_some_and(|(lsn, seqval)| (&change.lsn, change.seqval) <= (lsn, *seqval)) {
            return Ok(());
        }
        if change.kind() == ChangeKind::Schema {
            let (index, schema) = find(&session.state, schemas, &change)?;
            return self.alter(session, index, schema, &change).await;
        }
        let is_resync = is_resync(&change);
        if self.resync.as_ref().map(|(lsn, _)| lsn) != is_resync.then_some(&change.lsn) {
            self.flush(session).await?;
            let waiting = || Repair::new(&session.tables, &session.context.temp);
            self.resync = is_resync.then(|| (change.lsn.clone(), waiting()));
        }
        let (index, [before, after]) =
            self.images(&session.state, &session.tables, schemas, change)?;
        let table = &session.tables[index];
        let Some((_, waiting)) = &mut self.resync else {
            return self.batch.push(table, before, after);
        };
        let after = after.map(|row| table.fit(row)).transpose()?;
        let difference = match (before.map(|row| table.fit_lenient(row)), after) {
            (Some(copy), Some(origin)) => Difference::Changed { copy, origin },
            (Some(row), None) => Difference::Extra(row),
            (None, Some(row)) => Difference::Missing(row),
            (None, None) => return Ok(()),
        };
        waiting.push(table, difference).await
    }

    /// Applies a schema change to the table at `index`, after all changes before it.
    async fn alter(
        &mut self,
        session: &mut Session<'_>,
        index: usize,
        schema: &ChangeSchema,
        event: &Change,
    ) -> Result<()> {
        let old = session.state.tables[index].clone();
        let (rules, on_destructive) = (session.rules(&old.listed)?, session.sync.on_destructive());
        let ChangeSchema { columns, fills, .. } = schema;
        let evolution = Evolution { rules, on_destructive, columns, fills, is_load: false };
        let mut new = evolution.outcome(session.target.info(), &old)?;
        if event.origin.is_some() && evolve::needs_load(&old, columns, &schema.key) {
            return Err(retry(format!("{} is loaded again", old.listed)).with(RELOAD, true));
        }
        // A resync changes a key only once between two schema changes.
        self.flush(session).await?;
        if new == old {
            return Ok(());
        }
        let is_atomic = session.target.info().dialect.atomic_ddl;
        let earlier = event.lsn.parse::<Lsn>()?.previous();
        if !is_atomic {
            session.state.inside = Some((event.lsn.clone(), event.seqval.saturating_sub(1)));
            session.status.send_modify(|status| status.out_of_step = OUT_OF_STEP.into());
            session.commit(earlier).await?;
        }
        evolution.apply(&mut *session.target, &old, &mut new).await?;
        session.tables[index] = Mapping::new(&mut *session.target, &new, index).await?;
        session.state.tables[index] = new;
        if !is_atomic {
            session.target.begin().await?;
            session.state.inside = Some((event.lsn.clone(), event.seqval));
            session.commit(earlier).await?;
            session.target.begin().await?;
        }
        self.indexes.clear();
        self.has_new_state = true;
        Ok(())
    }
}

/// The index of a change's table, and the change's schema.
fn find<'a>(
    state: &SyncState,
    schemas: &'a [ChangeSchema],
    change: &Change,
) -> Result<(usize, &'a ChangeSchema)> {
    let schema = schemas.iter().find(|schema| schema.id == change.schema_id);
    let index = |schema: &ChangeSchema| {
        state.tables.iter().position(|synced| synced.instance == schema.instance)
    };
    let unknown =
        || fatal("a page has a change of no table of the sync; run `sillage sync recopy`");
    schema.and_then(index).zip(schema).ok_or_else(unknown)
}

fn is_resync(change: &Change) -> bool {
    change.origin.as_ref().is_some_and(|origin| origin.resync)
}

/// Pulls a page. Errors about the consumer or its position become retryable.
pub async fn pull(consumer: &mut HeldConsumer, pull: &Pull) -> Result<Page> {
    use Reason::*;
    consumer.pull(pull).await.map_err(|error| match error.reason {
        // A new run finds out which of these it can get past.
        ConsumerFenced | UnknownConsumer | UnknownInstance | PositionDiverged | LsnExpired => {
            retry(error.message)
        }
        _ => error,
    })
}

/// Runs one target transaction that starts with `page`, pulling further pages with `more`. Returns
/// the last page.
pub async fn transact(session: &mut Session<'_>, mut page: Page, more: &Pull) -> Result<Page> {
    session.target.begin().await?;
    let (mut pending, mut pages) = (Pending::default(), 1);
    loop {
        let mut changes = take(&mut page.changes);
        session.has_met_heal |=
            changes.iter().any(|change| change.kind() == ChangeKind::Gap || is_resync(change));
        // The resync that follows a gap brings the target all that it needs.
        changes.retain(|change| change.kind() != ChangeKind::Gap);
        session.status.send_modify(|status| status.rows += changes.len() as u64);
        let needs_target =
            |change: &Change| change.kind() == ChangeKind::Schema || is_resync(change);
        let is_midway = pending.resync.is_some() || session.state.inside.is_some();
        if is_midway || changes.iter().any(needs_target) {
            for change in take(&mut changes) {
                pending.push(session, &page.schemas, change).await?;
            }
        }
        let is_last = !page.partial_transaction && (!page.more || pages >= PAGES_IN_A_TRANSACTION);
        // A task of its own, as decoding a page would hold up the writes.
        let mut pulling = JoinSet::new();
        if !is_last {
            let (mut consumer, more) = (session.consumer()?.clone(), more.clone());
            let next = async move { pull(&mut consumer, &more).await.map(|page| (page, consumer)) };
            pulling.spawn(next);
        }
        pending.write_and_prepare(session, &page.schemas, changes).await?;
        let Some(pulled) = pulling.join_next().await else { break };
        (page, *session.consumer()?) = pulled.map_err(|error| retry(error.to_string()))??;
        pages += 1;
    }
    pending.flush(session).await?;
    let through: Lsn = page.through_lsn.parse()?;
    let is_past = session.state.inside.take_if(|(lsn, _)| *lsn <= page.through_lsn).is_some();
    match is_past || pending.has_new_state {
        true => session.commit(through).await?,
        false => session.save(through, None).await?,
    }
    Ok(page)
}
