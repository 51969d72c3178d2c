//! Follows changes. A target transaction takes pages until one ends where a source transaction
//! does. It writes each page while it pulls and prepares the next, so memory does not grow with it.
//!
//! The one exception is DDL that commits by itself. Then the place inside the source's commit is
//! stored, the status says that the target is out of step, and a later run skips up to that place.

use std::{
    collections::{HashMap, hash_map::Entry},
    mem::take,
    time::Duration,
};

use sillage_client::{HeldConsumer, Pull};
use sillage_connector::{Difference, Verification};
use sillage_proto::{
    Error, Lsn, Reason, Result,
    v1::{Change, ChangeKind, ChangeSchema, End, JobState, Page, Row},
};
use tokio::{
    select,
    sync::mpsc,
    task::{JoinSet, coop::consume_budget},
    time::Instant,
};

use crate::{
    again,
    batch::{self, Batch, Run},
    consumer_name,
    evolve::Evolution,
    session::{Session, show_lag},
    state::State,
    stop,
    table::Bound,
    target::BATCH_BYTES,
    unordered::Unordered,
};

/// How long a pull waits for a change, and how often the consumer is committed.
const TICK: Duration = Duration::from_secs(1);
/// How often an idle sync makes sure of its target.
const IDLE_CHECK: Duration = Duration::from_secs(5);
/// With more pages than this, a transaction ends at the next commit of the source.
const PAGES_IN_A_TRANSACTION: usize = 16;
const INSIDE: &str = "DDL has made it commit a part of a source transaction";

/// What a target transaction has yet to write.
#[derive(Default)]
struct Open {
    /// What comes before the batch.
    ready: Vec<Run>,
    batch: Batch,
    /// The changes of a resync, and its LSN.
    resync: Option<(String, Unordered)>,
    /// By schema id, the place of the table and of each of its columns.
    places: HashMap<u32, (usize, Vec<usize>)>,
    has_new_state: bool,
}

impl Open {
    /// The place of a change's table, and its images in that table's layout.
    fn images(
        &mut self,
        (state, tables): (&State, &[Bound]),
        schemas: &[ChangeSchema],
        change: Change,
    ) -> Result<(usize, [Option<Row>; 2])> {
        let (place, columns) = match self.places.entry(change.schema_id) {
            Entry::Occupied(known) => &*known.into_mut(),
            Entry::Vacant(new) => {
                let (place, schema) = find(state, schemas, &change)?;
                new.insert((place, tables[place].places(&schema.columns)?))
            }
        };
        let pick = |image: Option<Row>| image.map(|row| Bound::pick(columns, row));
        Ok((*place, [change.before, change.after].map(pick)))
    }
}

/// The place of a change's table, and its schema.
fn find<'a>(
    state: &State,
    schemas: &'a [ChangeSchema],
    change: &Change,
) -> Result<(usize, &'a ChangeSchema)> {
    let schema = schemas.iter().find(|schema| schema.id == change.schema_id);
    let place = |schema: &ChangeSchema| {
        state.tables.iter().position(|known| known.instance == schema.instance)
    };
    (schema.and_then(place).zip(schema)).ok_or_else(|| {
        stop("a page has a change of no table of the sync; run `sillage sync recopy`")
    })
}

fn is_resync(change: &Change) -> bool {
    change.origin.as_ref().is_some_and(|origin| origin.resync)
}

async fn pull(consumer: &mut HeldConsumer, pull: &Pull) -> Result<Page> {
    use Reason::*;
    consumer.pull(pull).await.map_err(|error| match error.reason {
        // A new run finds out which of these it can get past.
        ConsumerFenced | UnknownConsumer | UnknownInstance | PositionDiverged | LsnExpired => {
            again(error.message)
        }
        _ => error,
    })
}

impl Session<'_> {
    /// Follows, and compares when asked. It returns if it needs a new connection to go on.
    pub async fn serve(mut self, asked: &mut mpsc::Receiver<Verification>) -> Result<()> {
        self.report_position();
        self.status.send_modify(|status| {
            status.set_state(JobState::Following);
            status.copy_table.clear();
        });
        let more = Pull::new().max_bytes(BATCH_BYTES as u32);
        let first = more.clone().wait(TICK);
        loop {
            select! {
                biased;
                Some(Verification { repair, mut answer }) = asked.recv() => {
                    let verified = select! {
                        verified = self.verify(repair) => verified,
                        () = answer.closed() => return Ok(()),
                    };
                    let has_failed = verified.is_err();
                    let _ = answer.send(verified);
                    if has_failed {
                        return Ok(());
                    }
                }
                page = pull(self.consumer()?, &first) => {
                    self.step(page?, &more).await?;
                }
            }
        }
    }

    /// Follows up to a commit, and no further.
    pub async fn catch_up(&mut self, lsn: Lsn) -> Result<()> {
        let range = Pull::new().max_bytes(BATCH_BYTES as u32).to(End::lsn(lsn));
        while self.position < lsn {
            let page = pull(self.consumer()?, &range).await?;
            if self.step(page, &range).await? && self.position < lsn {
                let message = "the database's capture job is stopped; start it, and try again";
                return Err(Error::new(Reason::CaptureStopped, message));
            }
        }
        Ok(())
    }

    /// Applies a page, and those that belong with it. Gives whether a stopped capture ends them.
    pub async fn step(&mut self, mut page: Page, more: &Pull) -> Result<bool> {
        let is_idle = page.changes.is_empty() && !page.partial_transaction;
        if is_idle {
            self.position = self.position.max(page.through_lsn.parse()?);
        } else {
            page = self.transact(page, more).await?;
        }
        self.report_position();
        if self.reported_at.elapsed() >= TICK || (is_idle && !page.more) {
            self.report_lag(&page).await?;
        } else if !page.more {
            self.status.send_modify(|status| {
                (status.lag_changes, status.lag_time) = (Some(0), Some(Default::default()))
            });
        }
        if self.checked_at.elapsed() >= IDLE_CHECK {
            self.check_target().await?;
        }
        Ok(page.capture_stopped && !page.more)
    }

    fn report_position(&self) {
        self.status.send_modify(|status| {
            status.position = self.position.to_string();
            status.out_of_step = if self.state.inside.is_some() { INSIDE } else { "" }.into();
        });
    }

    /// Commits the consumer at a page that has been applied, if it holds any change back.
    async fn report_lag(&mut self, page: &Page) -> Result<()> {
        let (client, name) = (self.client(), consumer_name(self.setting));
        if !self.state.dropped.is_empty() {
            self.check_followed(&client.list_tables().await?)?;
        }
        let gone = |error: Error| again(error.message);
        let mut consumer = client.get_consumer(&name).await.map_err(gone)?;
        if consumer.lag_changes > 0 {
            // Changes that were filtered out move the position, too.
            if self.stored.position != self.position.to_string() {
                self.target.begin().await?;
                self.save(self.position, None).await?;
            }
            self.consumer()?.commit(&page.position).await.map_err(gone)?;
            consumer = client.get_consumer(&name).await.map_err(gone)?;
        }
        self.reported_at = Instant::now();
        show_lag(&self.status, &consumer);
        Ok(())
    }

    /// Runs one target transaction, and gives its last page.
    async fn transact(&mut self, mut page: Page, more: &Pull) -> Result<Page> {
        self.target.begin().await?;
        let (mut open, mut pages) = (Open::default(), 1);
        loop {
            let mut changes = take(&mut page.changes);
            self.status.send_modify(|status| status.rows += changes.len() as u64);
            let needs_target =
                |change: &Change| change.kind() == ChangeKind::Schema || is_resync(change);
            if open.resync.is_some()
                || self.state.inside.is_some()
                || changes.iter().any(needs_target)
            {
                for change in take(&mut changes) {
                    self.take(&mut open, &page.schemas, change).await?;
                }
            }
            let is_last =
                !page.partial_transaction && (!page.more || pages >= PAGES_IN_A_TRANSACTION);
            // A task of its own, as decoding a page would hold up the writes.
            let mut pulling = JoinSet::new();
            if !is_last {
                let (mut consumer, more) = (self.consumer()?.clone(), more.clone());
                pulling.spawn(async move {
                    pull(&mut consumer, &more).await.map(|page| (page, consumer))
                });
            }
            self.write_and_prepare(&mut open, &page.schemas, changes).await?;
            let Some(pulled) = pulling.join_next().await else { break };
            (page, *self.consumer()?) = pulled.map_err(|error| again(error.to_string()))??;
            pages += 1;
        }
        self.flush(&mut open).await?;
        let through: Lsn = page.through_lsn.parse()?;
        let is_past = self.state.inside.take_if(|(lsn, _)| *lsn <= page.through_lsn).is_some();
        match is_past || open.has_new_state {
            true => self.commit(through).await?,
            false => self.save(through, None).await?,
        }
        Ok(page)
    }

    /// Writes what is ready, and meanwhile makes `changes` ready.
    async fn write_and_prepare(
        &mut self,
        open: &mut Open,
        schemas: &[ChangeSchema],
        changes: Vec<Change>,
    ) -> Result<()> {
        let write = batch::write(take(&mut open.ready), &mut *self.target, &self.tables);
        // It yields often, so that the target never waits long for its next statement.
        let prepare = async {
            for change in changes {
                consume_budget().await;
                let (place, [before, after]) =
                    open.images((&self.state, &self.tables), schemas, change)?;
                open.batch.push((place, &self.tables[place]), before, after)?;
            }
            open.batch.finish(&self.tables).await
        };
        // Of two faults, the earlier page's is told.
        let (written, ready) = tokio::join!(biased; write, prepare);
        open.ready = written.and(ready)?;
        Ok(())
    }

    async fn flush(&mut self, open: &mut Open) -> Result<()> {
        let mut runs = take(&mut open.ready);
        runs.extend(open.batch.finish(&self.tables).await?);
        batch::write(runs, &mut *self.target, &self.tables).await?;
        match open.resync.take() {
            Some((_, waiting)) => waiting.finish(&mut *self.target, &self.tables).await,
            None => Ok(()),
        }
    }

    async fn take(
        &mut self,
        open: &mut Open,
        schemas: &[ChangeSchema],
        change: Change,
    ) -> Result<()> {
        if self
            .state
            .inside
            .as_ref()
            .is_some_and(|at| (&change.lsn, change.seqval) <= (&at.0, at.1))
        {
            return Ok(());
        }
        if change.kind() == ChangeKind::Schema {
            let (place, schema) = find(&self.state, schemas, &change)?;
            return self.alter(open, place, schema, &change).await;
        }
        let is_resync = is_resync(&change);
        if open.resync.as_ref().map(|(lsn, _)| lsn) != is_resync.then_some(&change.lsn) {
            self.flush(open).await?;
            let waiting = || Unordered::new(&self.tables, &self.setting.temp);
            open.resync = is_resync.then(|| (change.lsn.clone(), waiting()));
        }
        let (place, [before, after]) = open.images((&self.state, &self.tables), schemas, change)?;
        let table = (place, &self.tables[place]);
        let Some((_, waiting)) = &mut open.resync else {
            return open.batch.push(table, before, after);
        };
        let difference = match (before, after.map(|row| table.1.fit(row)).transpose()?) {
            (Some(row), Some(origin)) => {
                Difference::Changed { copy: table.1.fit_former(row), origin }
            }
            (Some(row), None) => Difference::Extra(table.1.fit_former(row)),
            (None, Some(row)) => Difference::Missing(row),
            (None, None) => return Ok(()),
        };
        waiting.push(table, difference).await
    }

    async fn alter(
        &mut self,
        open: &mut Open,
        place: usize,
        schema: &ChangeSchema,
        event: &Change,
    ) -> Result<()> {
        let old = self.state.tables[place].clone();
        let (rules, on_destructive) = (self.rules(&old.listed)?, self.sync.on_destructive());
        let evolution = Evolution {
            rules,
            on_destructive,
            columns: &schema.columns,
            fills: &schema.fills,
            is_load: false,
        };
        let mut new = evolution.outcome(self.target.about(), &old)?;
        // A resync changes a key only once between two events.
        self.flush(open).await?;
        if new == old {
            return Ok(());
        }
        let (is_atomic, earlier) =
            (self.target.about().atomic_ddl, event.lsn.parse::<Lsn>()?.previous());
        if !is_atomic {
            self.state.inside = Some((event.lsn.clone(), event.seqval.saturating_sub(1)));
            self.status.send_modify(|status| status.out_of_step = INSIDE.into());
            self.commit(earlier).await?;
        }
        evolution.apply(&mut *self.target, &old, &mut new).await?;
        self.tables[place] = Bound::new(&mut *self.target, &new).await?;
        self.state.tables[place] = new;
        if !is_atomic {
            self.target.begin().await?;
            self.state.inside = Some((event.lsn.clone(), event.seqval));
            self.commit(earlier).await?;
            self.target.begin().await?;
        }
        open.places.clear();
        open.has_new_state = true;
        Ok(())
    }
}
