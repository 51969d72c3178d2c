//! Supervises one job.
//!
//! After a transient failure the job is run again, with exponential backoff. Any other failure is
//! stored in the job's definition, and the job stays stopped until someone resumes it.

use std::{
    collections::VecDeque,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use sillage_connector::{JobContext, Pulse, RunContext, Verification};
use sillage_log::JobDef;
use sillage_proto::{
    Error, Reason,
    v1::{JobState, JobStatus, TableState, job::Kind},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use super::{Jobs, drivers, mirror::NodeMirror};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// How long a sync can go without a step before it counts as blocked.
const BLOCKED_AFTER: Duration = Duration::from_secs(10);
/// How many samples a rate spans.
const SAMPLES: usize = 5;

pub struct Running {
    pub revision: u64,
    task: JoinHandle<()>,
    status: watch::Receiver<JobStatus>,
    /// Only a sync has one.
    pulse: Option<Pulse>,
    pub verifications: mpsc::Sender<Verification>,
    /// The count of rows at each of the last seconds.
    samples: VecDeque<(Instant, u64)>,
}

impl Running {
    pub fn start(jobs: Arc<Jobs>, def: Arc<JobDef>) -> Running {
        let (report, status) =
            watch::channel(JobStatus { state: JobState::Starting.into(), ..JobStatus::default() });
        let (verifications, asked) = mpsc::channel(1);
        let mirror = Arc::new(NodeMirror::new(jobs.node.clone(), &def));
        let is_sync = matches!(def.job.kind, Some(Kind::Sync(_)));
        let run = RunContext {
            status: report,
            recopies: def.recopies,
            table_recopies: def.table_recopies.clone(),
            failures: 0,
            verifications: asked,
            mirror,
            skip: def.skip.clone(),
            replays: def.replays,
        };
        let (revision, pulse) = (def.revision, Pulse::default());
        let task = crate::task::spawn_on(
            &jobs.runtime.clone(),
            keep_running(jobs, def, run, pulse.clone()),
        );
        Running {
            revision,
            task,
            status,
            pulse: is_sync.then_some(pulse),
            verifications,
            samples: VecDeque::new(),
        }
    }

    pub async fn end(self) {
        self.task.abort();
        let _ = self.task.await;
    }

    pub fn sample(&mut self) {
        self.samples.push_back((Instant::now(), self.status.borrow().rows));
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES));
    }

    pub fn status(&self) -> JobStatus {
        let mut status = self.status.borrow().clone();
        if let Some(((from, first), (to, last))) =
            self.samples.front().zip(self.samples.back()).filter(|(a, b)| a.0 < b.0)
        {
            status.rows_per_second =
                last.saturating_sub(*first) as f64 / (*to - *from).as_secs_f64();
        }
        if matches!(status.state(), JobState::Following | JobState::Healing) {
            status.last_error.clear();
        }
        if self.pulse.as_ref().is_some_and(|pulse| pulse.silence() >= BLOCKED_AFTER) {
            status.set_state(JobState::Blocked);
            // What they were last said to be doing has stopped.
            status.tables.retain(|table| table.state() != TableState::Following);
            status.last_error = match &*status.blocker {
                "" => "its target does not answer; look there for a lock, a long statement or a \
                       frozen server"
                    .into(),
                holder => format!("it waits for a lock that {holder} holds; end that transaction"),
            };
        }
        status
    }
}

/// Beside what any caller retries, these come of a change of leader or a full disk here.
fn can_pass(error: &Error) -> bool {
    use Reason::*;
    error.is_retryable()
        || matches!(
            error.reason,
            TransactionAborted | ConsumerFenced | SnapshotExpired | DiskFull | CaptureStopped
        )
}

async fn keep_running(jobs: Arc<Jobs>, def: Arc<JobDef>, mut run: RunContext, pulse: Pulse) {
    let (name, database, mut pause) = (&def.job.name, &def.job.database, FIRST_PAUSE);
    loop {
        run.mirror = Arc::new(NodeMirror::new(jobs.node.clone(), &def));
        let position = run.status.borrow().position.clone();
        let attempt = async {
            // A new leader may have yet to learn that the job was paused.
            jobs.node.reads.latest_view().await?;
            if jobs.wanted().get(&def.id).is_none_or(|latest| latest.revision != def.revision) {
                return Err(Error::new(Reason::Unavailable, "the job has just been changed"));
            }
            let driver = drivers::of(&def.job)?;
            let _lease = jobs.node.pages.wait_for_memory("the job", driver.memory_bytes()).await?;
            let context =
                JobContext { pulse: pulse.clone(), ..jobs.context(&def.job, Some(def.id))? };
            driver.run(&context, &mut run).await
        };
        let (began, crashed) = (Instant::now(), |_| {
            Err(Error::new(Reason::Internal, "the job failed; see its node's log"))
        });
        let Err(error) = AssertUnwindSafe(attempt).catch_unwind().await.unwrap_or_else(crashed);
        tracing::warn!(job = name, database, "{error}");
        run.failures = if run.status.borrow().position == position { run.failures + 1 } else { 0 };
        run.status.send_modify(|status| {
            status.tables.clear();
            (status.state, status.last_error) = (JobState::Retrying.into(), error.message.clone())
        });
        while let Ok(waiting) = run.verifications.try_recv() {
            let _ = waiting.answer.send(Err(Error::new(Reason::JobFailed, error.message.clone())));
        }
        if !can_pass(&error)
            && jobs.store(JobDef { failure: error.message, ..(*def).clone() }, false).await.is_ok()
        {
            return;
        }
        pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
        pulse.during(tokio::time::sleep(pause)).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
