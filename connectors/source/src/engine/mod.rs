//! One run of a source: a loop that takes turns between the stream and the work beside it.
//!
//! Surveys and reads run as tasks, and come back as [`Report`]s. All that changes a mirror happens
//! here, in one task, and between two of the stream's transactions unless the stream itself asks for
//! it. `follow` applies the stream, `survey` a survey, and `compare` a read. `schedule` starts them.

mod cascade;
mod compare;
mod follow;
mod mirrors;
mod open;
mod schedule;
mod status;
mod store;
mod survey;
mod table;
mod verify;
mod whole;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use sillage_connector::{JobContext, RunContext, Verification};
use sillage_proto::{
    Error, Reason, Result, Timestamp,
    name::{TableName, shell_word},
    v1::{Gap, JobStatus, SourceSettings},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval},
};

pub use self::mirrors::name_problem;
use self::{
    compare::Arrival,
    open::Loss,
    store::{Store, now},
    survey::Surveys,
    verify::Verifying,
};
use crate::{
    plan::{
        selection::{Selection, settings_of},
        window::Unproven,
    },
    upstream::{LOST, Page, REOPEN, Stream, Survey, UNREADABLE, Unlogged, Upstream},
};

const TICK: Duration = Duration::from_millis(100);
/// The least time between two commits that only move the position.
const IDLE_COMMIT: Duration = Duration::from_secs(1);
const LONGEST_REFUSAL: Duration = Duration::from_secs(60);
const MISFIT: &str = "a change did not fit its mirror";

/// What a task has found.
enum Report {
    Survey(Result<Survey>),
    Page(Result<Page>),
    /// A step of the comparison of a table with no key, with the id of its walk.
    Whole(u64, whole::Step),
}

/// A mirror that the cluster has refused a commit for. Its changes are passed over until a time, and
/// until the stream is past an offset.
struct Refusal {
    cause: String,
    until: (Instant, u64),
    pause: Duration,
}

/// What one attempt of a run leaves to the next.
#[derive(Default)]
struct Legacy {
    /// By mirror.
    refusals: BTreeMap<String, Refusal>,
    loss: Option<Loss>,
    verification: Option<Verification>,
    /// Whether the run began with a recopy, which passes over a log that cannot be read.
    is_recopy: bool,
}

/// Where a table's rows go.
struct Route {
    number: u32,
    cells: Vec<Option<usize>>,
    is_sure: bool,
}

struct Engine<'a> {
    context: &'a JobContext,
    status: &'a watch::Sender<JobStatus>,
    table_recopies: &'a BTreeMap<String, u64>,
    settings: &'a SourceSettings,
    selection: Selection,
    refusals: &'a BTreeMap<String, Refusal>,
    upstream: Arc<dyn Upstream>,
    stream: Box<dyn Stream>,
    store: Store,
    /// By the upstream's id of the table. `None` if no mirror follows it.
    routes: HashMap<u64, Option<Route>>,
    /// The tables that a mirror has left for another.
    released: BTreeSet<u64>,
    /// The selected tables that have no mirror, each with the cause.
    obstacles: BTreeMap<String, String>,
    unproven: Unproven,
    surveys: Surveys,
    lanes: schedule::Lanes,
    /// The reads that wait for the stream, oldest first.
    arrivals: VecDeque<Arrival>,
    verifying: Option<Verifying>,
    tasks: JoinSet<()>,
    reports: mpsc::Sender<Report>,
    /// The end of the upstream's log, as last heard.
    end: u64,
    /// An offset before which a survey has shown the stream to be whole, and about its time.
    trusted: (u64, Option<Timestamp>),
    /// The rows that the status has yet to count.
    rows: u64,
    began: Instant,
}

/// Runs a source until it fails.
pub async fn run(
    context: &JobContext,
    run: &mut RunContext,
    upstream: Arc<dyn Upstream>,
) -> Result<Infallible> {
    let mut legacy = Legacy::default();
    loop {
        let Err(mut error) = attempt(context, run, &upstream, &mut legacy).await;
        if [LOST, REOPEN].iter().any(|fact| error.facts.contains_key(*fact))
            || refused_table(&error).is_some()
        {
            continue;
        }
        if matches!(error.reason, Reason::TransactionAborted | Reason::Conflict) {
            error.reason = Reason::Unavailable;
        }
        legacy.verification.take().map(|asked| asked.answer.send(Err(error.clone())));
        return Err(error);
    }
}

fn refused_table(error: &Error) -> Option<String> {
    let is_lasting = !error.is_retryable() && error.reason != Reason::DiskFull;
    error.fact::<TableName>("table").filter(|_| is_lasting).map(|table| table.to_string())
}

async fn attempt(
    context: &JobContext,
    run: &mut RunContext,
    upstream: &Arc<dyn Upstream>,
    legacy: &mut Legacy,
) -> Result<Infallible> {
    let mut store = open::load(context, run, &**upstream).await?;
    legacy.is_recopy |= run.recopies > store.state.recopies;
    let (stream, unproven) =
        open::open(&mut store, context, run, &**upstream, legacy.loss.take()).await?;
    let (settings, (reports, inbox)) = (settings_of(&context.job)?, mpsc::channel(2));
    for table in store.tables.values_mut() {
        table.refusal = legacy.refusals.get(&table.record.mirror).map(|own| own.cause.clone());
    }
    let mut engine = Engine {
        context,
        status: &run.status,
        table_recopies: &run.table_recopies,
        settings,
        selection: Selection::new(settings),
        refusals: &legacy.refusals,
        upstream: upstream.clone(),
        stream,
        routes: HashMap::new(),
        released: BTreeSet::new(),
        obstacles: BTreeMap::new(),
        unproven,
        surveys: Surveys::new(),
        lanes: schedule::Lanes::new(),
        arrivals: VecDeque::new(),
        verifying: legacy.verification.take().map(|asked| Verifying::new(asked, 0)),
        tasks: JoinSet::new(),
        reports,
        end: store.position.offset,
        trusted: (store.position.offset, store.time),
        rows: 0,
        began: Instant::now(),
        store,
    };
    let Err(mut error) = engine.work(inbox, &mut run.verifications).await;
    let Engine { verifying, trusted, end, .. } = engine;
    legacy.verification = verifying.map(|verifying| verifying.asked);
    if error.facts.contains_key(UNREADABLE) && std::mem::take(&mut legacy.is_recopy) {
        error = error.with(LOST, true);
    } else if error.facts.contains_key(UNREADABLE) {
        error.message += &format!(
            "; give the URL of a server that has that part whole or, to go on after a gap, run \
             `sillage source recopy {}`",
            shell_word(&context.job.name)
        );
    }
    if error.facts.contains_key(LOST) {
        legacy.loss = Some(Loss { cause: error.message.clone(), since: trusted });
    } else if let Some(table) = refused_table(&error) {
        tracing::warn!(job = context.job.name, table, "the table is blocked: {error}");
        let last = legacy.refusals.get(&table).map_or(TICK * 5, |own| own.pause);
        let (cause, pause) = (error.message.clone(), LONGEST_REFUSAL.min(2 * last));
        legacy
            .refusals
            .insert(table, Refusal { cause, until: (Instant::now() + pause, end), pause });
    }
    Err(error)
}

impl Engine<'_> {
    async fn work(
        &mut self,
        mut inbox: mpsc::Receiver<Report>,
        verifications: &mut mpsc::Receiver<Verification>,
    ) -> Result<Infallible> {
        let (mut ticks, mut last_idle_commit) = (interval(TICK), Instant::now());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut has_news = true;
            tokio::select! {
                biased;
                _ = ticks.tick() => self.tick(&mut last_idle_commit).await?,
                Some(asked) = verifications.recv(), if self.verifying.is_none() => {
                    self.verifying = Some(Verifying::new(asked, self.surveys.begun));
                }
                Some(report) = inbox.recv() => self.receive(report).await?,
                filled = self.stream.fill() => has_news = filled.map(|()| false)?,
            }
            if has_news {
                // The next read runs while the last is written, and neither starves the stream.
                schedule::start(self).await?;
                self.stream.fill().now_or_never().transpose()?;
            }
            follow::drain(self).await?;
            if survey::apply_if_reached(self).await? | compare::apply_reached(self).await? {
                verify::advance(self).await?;
                schedule::start(self).await?;
            }
        }
    }

    async fn receive(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Survey(survey) => survey::receive(self, survey?),
            Report::Page(page) => schedule::receive(self, page),
            Report::Whole(walk, step) => {
                if let Some(took) = whole::receive(self, walk, step).await? {
                    schedule::pace(self, took);
                }
            }
        }
        Ok(())
    }

    async fn tick(&mut self, last_idle_commit: &mut Instant) -> Result<()> {
        self.store.writer.check()?;
        while let Some(ended) = self.tasks.try_join_next() {
            if ended.is_err_and(|error| error.is_panic()) {
                return Err(Error::new(Reason::Internal, "the job failed; see the leader's log"));
            }
        }
        self.heal_misfits();
        cascade::take_reports(&mut self.store);
        self.look_ahead();
        verify::advance(self).await?;
        let durable = self.store.writer.durable.borrow().offset;
        // An idle upstream frees its log only for a position that is stored.
        let is_due =
            self.store.position.offset > durable && last_idle_commit.elapsed() >= IDLE_COMMIT;
        if is_due || self.store.has_changes() {
            self.store.commit(None).await?;
            *last_idle_commit = Instant::now();
        }
        self.stream.confirm(durable.min(self.unproven.floor()));
        status::report(self);
        Ok(())
    }

    /// Misfits are to be expected while a table is healed. Only the comparison of a table with no key
    /// relies on having none.
    fn heal_misfits(&mut self) {
        for mirror in self.store.writer.take_misfits() {
            let needs_heal = |table: &table::Table| {
                let is_pinned = table.walk.as_ref().is_some_and(|walk| walk.is_pinned);
                table.record.mirror == mirror && (table.record.heal.is_none() || is_pinned)
            };
            if let Some(number) = self.store.find(needs_heal) {
                self.store.edit(number).heal(MISFIT);
            }
        }
    }

    fn look_ahead(&mut self) {
        if let Some(horizon) = self.stream.horizon() {
            self.end = self.end.max(horizon.offset);
            self.unproven.prove(&horizon);
        }
    }

    /// Heals the mirror of a table, or all mirrors, for a change that the log does not show.
    fn unlogged(&mut self, table: Option<u64>, kind: Unlogged, cause: &str) {
        let is_meant = |own: &table::Table| table.is_none_or(|id| own.record.id == id);
        let meant = self.store.tables.iter().filter(|(_, own)| is_meant(own));
        for number in Vec::from_iter(meant.map(|(number, _)| *number)) {
            // It is left open, as it stands for all that is missed until the heal ends.
            let gap = self.gap(cause, false);
            if kind == Unlogged::Missed {
                self.store.miss(number, gap);
                continue;
            }
            let table = self.store.edit(number);
            table.heal(cause);
            let is_suspected = kind == Unlogged::Suspected && !table.record.is_hidden;
            if let Some(heal) = table.record.heal.as_mut().filter(|_| is_suspected) {
                heal.suspected.get_or_insert(gap);
            }
        }
    }

    fn spawn(&mut self, task: BoxFuture<'static, ()>) -> tokio::task::AbortHandle {
        self.tasks.spawn(task)
    }

    async fn resync(&mut self) -> Result<()> {
        self.store.resync(self.upstream.show(self.store.position.offset)).await
    }

    /// A gap from the last survey on, which has ended by now or goes on.
    fn gap(&self, cause: &str, has_ended: bool) -> Gap {
        let end = Some(self.end).filter(|_| has_ended);
        Gap {
            cause: sillage_proto::cause_of(cause).into(),
            from_position: self.upstream.show(self.trusted.0),
            to_position: end.map(|end| self.upstream.show(end)).unwrap_or_default(),
            from_time: self.trusted.1,
            to_time: now().filter(|_| has_ended),
        }
    }

    /// Why the cluster still refuses this mirror, if it does.
    fn refusal(&self, mirror: &str) -> Option<String> {
        let lasts = |own: &&Refusal| {
            Instant::now() < own.until.0 || self.store.position.offset < own.until.1
        };
        self.refusals.get(mirror).filter(lasts).map(|own| own.cause.clone())
    }
}
