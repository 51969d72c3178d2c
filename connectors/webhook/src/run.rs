//! One run of a webhook: it follows the changes of its tables, and copies the rows of those that are due.
//!
//! Every copy goes the same way. A snapshot is taken, the changes up to it are delivered, the consumer starts anew
//! after it with all tables, and then the due tables' rows are posted. If the snapshot is lost, that begins again,
//! and the changes in between reach the rows that were already posted.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use sillage_client::{Client, HeldConsumer, NewConsumer, Pull, SnapshotRead, v1::*};
use sillage_connector::{JobContext, RunContext, fatal, retry};
use sillage_proto::{Error, Lsn, Reason, Result, cause_of, name};
use tokio::time::{Instant, sleep};

use crate::{
    courier::Courier,
    event::Shape,
    state::{Copied, Tracked},
    tables,
};

/// The most changes of a batch, and about the most bytes of their rows.
const BATCH: (u32, u32) = (500, 256 << 10);
/// How often new tables are looked for.
const TICK: Duration = Duration::from_secs(1);
/// How long a snapshot outlasts a receiver that is down.
const KEEP: Duration = Duration::from_secs(24 * 3600);

pub struct Run<'a> {
    courier: Courier<'a>,
    client: &'a Client,
    sync: &'a SyncSettings,
    /// `None` while there is no table, or its changes are lost.
    consumer: Option<HeldConsumer>,
    /// The requests that have been made: for recopies, for those of single tables, and for replays.
    asked: (u64, BTreeMap<String, u64>, u64),
}

fn is_lost(error: &Error) -> bool {
    matches!(
        error.reason,
        Reason::LsnExpired
            | Reason::LsnInFuture
            | Reason::PositionDiverged
            | Reason::UnknownInstance
    )
}

impl Run<'_> {
    pub fn new<'a>(context: &'a JobContext, run: &RunContext) -> Result<Run<'a>> {
        let (courier, asked) =
            (Courier::new(context, run)?, (run.recopies, run.table_recopies.clone(), run.replays));
        Ok(Run {
            courier,
            client: &context.client,
            sync: sillage_sink::settings(context)?,
            consumer: None,
            asked,
        })
    }

    pub async fn run(mut self) -> Result<Infallible> {
        self.courier.claim().await?;
        self.courier.replay(self.asked.2).await?;
        self.take_requests();
        let attached = self.attach(false).await;
        self.survive(attached).await?;
        loop {
            let ours = self.client.list_tables().await?;
            let state = &self.courier.state;
            let is_due = state.tables.iter().any(|own| own.is_due);
            if state.snapshot.is_empty()
                && (is_due || !tables::lacking(self.sync, &state.tables, &ours).is_empty())
            {
                self.begin_copy(&ours).await?;
            }
            match self.copy().await {
                Err(error) if error.reason == Reason::SnapshotExpired => {
                    self.end_copy().await?;
                    continue;
                }
                copied => copied?,
            }
            self.courier.doing = JobState::Following;
            self.report_tables();
            // Listing many tables must not take much of the time.
            let until = Instant::now() + TICK.max(TICK * ours.len() as u32 / 200);
            while Instant::now() < until {
                let followed = self.follow(None).await.map(drop);
                self.survive(followed).await?;
            }
        }
    }

    /// Makes the tables of the recopies that are asked for due, and lets go of those that are meant no more.
    fn take_requests(&mut self) {
        let (state, (recopies, of_tables, _)) = (&mut self.courier.state, &self.asked);
        let is_removed = |own: &mut Tracked| sillage_sink::rules(self.sync, &own.listed).is_none();
        // A copy's place is that of its first table, so it begins again if any of its tables changes.
        let mut is_asked =
            state.tables.extract_if(.., is_removed).filter(|own| own.is_due).count() > 0;
        for own in &mut state.tables {
            let name = name::fold(&own.listed);
            let is_recopy = *recopies > state.recopies
                || of_tables.get(&name) > state.table_recopies.get(&name);
            (own.is_due, is_asked) = (own.is_due || is_recopy, is_asked || is_recopy);
        }
        (state.recopies, state.table_recopies) = (*recopies, of_tables.clone());
        if is_asked && !state.snapshot.is_empty() {
            state.snapshot.clear();
            (state.delivered, state.in_flight) = Default::default();
        }
    }

    fn report_tables(&self) {
        let describe = |own: &Tracked| {
            let state = if own.is_due { TableState::Copying } else { TableState::Following };
            TableStatus { table: own.listed.clone(), state: state.into(), ..TableStatus::default() }
        };
        let tables = &self.courier.state.tables;
        let copying = tables.iter().find(|own| own.is_due).map(|own| own.listed.clone());
        self.courier.status.send_modify(|status| {
            (status.tables, status.copy_table) =
                (tables.iter().map(describe).collect(), copying.unwrap_or_default());
        });
        self.courier.report();
    }

    /// Acquires the consumer. Unless that reads the tracked tables already, or `is_new`, it first starts anew.
    async fn attach(&mut self, is_new: bool) -> Result<()> {
        let (name, state) = (self.courier.context.consumer(), &self.courier.state);
        let mut instances = Vec::from_iter(state.tables.iter().map(|own| own.instance.clone()));
        instances.sort_unstable();
        let filter = |own: &Tracked| {
            let condition = sillage_sink::rules(self.sync, &own.listed)?.condition;
            (!condition.is_empty()).then(|| ChangeFilter {
                instance: own.instance.clone(),
                condition,
                ..Default::default()
            })
        };
        let filters = Vec::from_iter(state.tables.iter().filter_map(filter));
        let is_same = match self.client.get_consumer(&name).await {
            Err(error) if error.reason == Reason::UnknownConsumer => false,
            known => {
                let mut known = known?;
                known.instances.sort_unstable();
                !is_new && known.instances == instances && known.filters == filters
            }
        };
        self.consumer = None;
        if !is_same {
            self.courier.save().await?;
            self.client.drop_consumer_if_exists(&name).await?;
            if instances.is_empty() {
                return Ok(());
            }
            let new = NewConsumer::new(&name, instances, Start::after_lsn(state.through.parse()?));
            self.client
                .create_consumer_with(filters.into_iter().fold(new, NewConsumer::filter))
                .await?;
        }
        self.consumer = Some(self.client.acquire_consumer(&name).await?);
        Ok(())
    }

    /// Gets past an error of the consumer: its dropped tables are let go, and lost changes wait for a recopy.
    async fn survive(&mut self, mut result: Result<()>) -> Result<()> {
        while let Err(error) = result {
            if !is_lost(&error) {
                return Err(if error.reason == Reason::UnknownConsumer {
                    retry(error.message)
                } else {
                    error
                });
            }
            let consumer = self
                .client
                .get_consumer(&self.courier.context.consumer())
                .await
                .unwrap_or_default();
            let live = Vec::from_iter(
                self.client
                    .list_instances()
                    .await?
                    .into_iter()
                    .filter_map(|own| Some(own.schema?.instance)),
            );
            let is_gone = |own: &Tracked| {
                consumer.dropped_instances.contains(&own.instance) || !live.contains(&own.instance)
            };
            let (gone, kept): (Vec<_>, _) =
                self.courier.state.tables.iter().cloned().partition(is_gone);
            if gone.is_empty() && self.courier.state.tables.iter().all(|own| own.is_due) {
                self.consumer = None;
                return Ok(());
            } else if gone.is_empty() {
                let cause = cause_of(&error.message);
                return Err(fatal(format!(
                    "the changes that the receiver needs next are not there ({cause}); run `sillage sync recopy`"
                )));
            }
            let state = &self.courier.state;
            let events = Vec::from_iter(
                gone.iter().map(|own| Shape::new(self.sync, own, &[], &[]).dropped(&state.through)),
            );
            for event in &events {
                self.courier.announce(event).await?;
            }
            self.courier.state.tables = kept;
            if gone.iter().any(|own| own.copied.is_some())
                && !self.courier.state.snapshot.is_empty()
            {
                self.end_copy().await?;
            }
            result = self.attach(true).await;
        }
        Ok(())
    }

    /// Delivers the next page of changes, and says whether there are more up to `end`.
    async fn follow(&mut self, end: Option<Lsn>) -> Result<bool> {
        let Some(consumer) = &mut self.consumer else {
            self.courier
                .context
                .pulse
                .during(sleep(if end.is_some() { Duration::ZERO } else { TICK }))
                .await;
            return Ok(false);
        };
        let pull = Pull::new().max_rows(BATCH.0).max_bytes(BATCH.1);
        let page = consumer.pull(match end {
            Some(end) => pull.to(End::lsn(end)),
            None => pull.wait(TICK),
        });
        let (page, tables) = (page.await?, &self.courier.state.tables);
        let shape = |schema: &ChangeSchema| {
            let tracked = tables.iter().find(|own| own.instance == schema.instance)?;
            Some((schema.id, Shape::new(self.sync, tracked, &schema.columns, &schema.key)))
        };
        let shapes = BTreeMap::from_iter(page.schemas.iter().filter_map(shape));
        let events = Vec::from_iter(
            page.changes.iter().filter_map(|change| shapes.get(&change.schema_id)?.change(change)),
        );
        self.courier.deliver(&events).await?;
        self.courier.state.through = page.through_lsn;
        // The state must not be behind the consumer, or a later run would take another batch for the one in flight.
        let has_passed = !page.changes.is_empty()
            || (!consumer.consumer().filters.is_empty()
                && self.client.get_consumer(&consumer.consumer().name).await?.lag_changes > 0);
        if has_passed {
            self.courier.save().await?;
            consumer.commit(&page.position).await?;
        }
        self.courier.report();
        if page.capture_stopped && end.is_some() {
            return Err(retry("the database's capture job is stopped; start that"));
        }
        Ok(page.more)
    }

    async fn begin_copy(&mut self, ours: &[Table]) -> Result<()> {
        self.courier.doing = JobState::Copying;
        self.report_tables();
        let state = &self.courier.state;
        let (new, is_first) =
            (tables::lacking(self.sync, &state.tables, ours), state.through.is_empty());
        let enable = sillage_sink::capture_missing(
            &self.client.list_instances().await?,
            &Vec::from_iter(new.iter().map(|own| own.1.clone())),
        );
        if !enable.is_empty() {
            self.client.write(enable).await?;
        }
        let is_due =
            |table: &&Table| state.tables.iter().any(|own| own.is_due && own.id == table.id);
        let names = Vec::from_iter(
            ours.iter()
                .filter(is_due)
                .chain(new.iter().map(|own| own.1))
                .map(|own| own.full_name().to_string()),
        );
        if names.is_empty() {
            return Ok(());
        }
        let moved = |error: Error| {
            if error.reason == Reason::UnknownTable { retry(error.message) } else { error }
        };
        let snapshot = self.client.create_snapshot_for(names, KEEP).await.map_err(moved)?;
        loop {
            match self.follow(Some(snapshot.lsn.parse()?)).await {
                Ok(false) => break,
                followed => self.survive(followed.map(drop)).await?,
            }
        }
        let (instances, state) = (self.client.list_instances().await?, &mut self.courier.state);
        for (listed, table) in new {
            let changed = || retry(format!("{listed} has just been changed"));
            let instance =
                sillage_sink::instance_of(&instances, table).ok_or_else(changed)?.instance.clone();
            let excluded = tables::excluded(
                &sillage_sink::rules(self.sync, &listed).unwrap_or_default(),
                table,
            )?;
            state.tables.push(Tracked {
                id: table.id,
                listed,
                instance,
                excluded,
                copied: None,
                is_due: !(is_first && self.sync.no_initial_rows),
            });
        }
        for own in state.tables.iter_mut().filter(|own| own.is_due) {
            own.copied = snapshot.tables.iter().find(|table| table.id == own.id).map(Copied::of);
        }
        (state.through, state.snapshot) = (snapshot.lsn, snapshot.id);
        (state.delivered, state.in_flight, state.page, state.rows_before) = Default::default();
        let attached = self.attach(true).await;
        self.survive(attached).await
    }

    /// Posts the rows of the due tables, if a snapshot is open.
    async fn copy(&mut self) -> Result<()> {
        if self.courier.state.snapshot.is_empty() {
            return Ok(());
        }
        self.courier.doing = JobState::Copying;
        for index in 0..self.courier.state.tables.len() {
            let Some(table) = self.courier.state.tables[index].copied.clone() else { continue };
            self.report_tables();
            let state = &self.courier.state;
            let (shape, lsn) = (
                Shape::new(self.sync, &state.tables[index], &table.columns, &table.key),
                state.through.clone(),
            );
            let condition = sillage_sink::rules(self.sync, &state.tables[index].listed)
                .unwrap_or_default()
                .condition;
            let read = SnapshotRead::new(&state.snapshot, &table.name).condition(condition);
            let mut pages = self
                .client
                .read_snapshot(read.page_token(&state.page).max_rows(BATCH.0).max_bytes(BATCH.1));
            let explain = |error: Error| match error.reason {
                Reason::UnknownColumn => fatal(format!(
                    "the condition on {} fails: {}; remove the table with `sillage sync alter --remove-table`, and add it with another",
                    table.name,
                    cause_of(&error.message)
                )),
                _ => error,
            };
            while let Some(page) = pages.try_next().await.map_err(explain)? {
                let numbers = self.courier.state.rows_before + 1..;
                self.courier
                    .deliver(&Vec::from_iter(
                        numbers.zip(&page.rows).map(|(number, row)| shape.read(&lsn, number, row)),
                    ))
                    .await?;
                let state = &mut self.courier.state;
                (state.page, state.rows_before) =
                    (page.next_page_token, state.rows_before + page.rows.len() as u64);
                self.courier
                    .status
                    .send_modify(|status| status.copied_rows += page.rows.len() as u64);
                self.courier.report();
            }
            let state = &mut self.courier.state;
            let done = &mut state.tables[index];
            (done.is_due, done.copied, state.delivered, state.rows_before) = Default::default();
        }
        self.end_copy().await
    }

    async fn end_copy(&mut self) -> Result<()> {
        let state = &mut self.courier.state;
        let snapshot = std::mem::take(&mut state.snapshot);
        (state.delivered, state.in_flight) = Default::default();
        self.courier.save().await?;
        self.client.release_snapshot(&snapshot).await
    }
}
