//! Delivers events in batches, however long that takes.
//!
//! A batch that fails is posted again, after a growing pause. If the receiver keeps refusing it, it is halved until
//! one change is left to blame. The webhook is then *blocked* at that change, and goes on trying it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use ring::digest;
use sillage_connector::{JobContext, JobStore, RunContext, fatal, problem, retry};
use sillage_proto::{
    Result,
    name::shell_word,
    v1::{JobState, JobStatus, SkippedChange},
};
use tokio::{sync::watch, time::sleep};

use crate::{
    event::{self, Event},
    post::{Failure, Receiver},
    state::State,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How many refusals in a row show that a batch is at fault, and not the moment.
const REFUSALS: u32 = 3;
const MOST_SKIPPED: usize = 1000;

pub struct Courier<'a> {
    pub context: &'a JobContext,
    pub status: watch::Sender<JobStatus>,
    pub state: State,
    /// What the webhook is doing while its receiver takes what it is sent.
    pub doing: JobState,
    receiver: Receiver,
    store: Arc<dyn JobStore>,
    skip: String,
}

impl Courier<'_> {
    pub fn new<'a>(context: &'a JobContext, run: &RunContext) -> Result<Courier<'a>> {
        let receiver = Receiver::new(&context.address, sillage_sink::settings(context)?)?;
        let store = context
            .store
            .clone()
            .ok_or_else(|| fatal("a webhook is no source; add it as a sync"))?;
        let (status, skip) = (run.status.clone(), run.skip.clone());
        Ok(Courier {
            context,
            status,
            state: State::default(),
            doing: JobState::Starting,
            receiver,
            store,
            skip,
        })
    }

    pub async fn claim(&mut self) -> Result<()> {
        let damaged = |error| {
            fatal(format!(
                "the webhook's state does not read ({error}); drop the sync, and add it again"
            ))
        };
        self.state = State::decode(self.store.claim().await?).map_err(damaged)?;
        self.report_skipped();
        Ok(())
    }

    pub async fn save(&self) -> Result<()> {
        self.save_with(BTreeMap::new()).await
    }

    async fn save_with(&self, records: BTreeMap<u32, Bytes>) -> Result<()> {
        self.store.save(self.state.encode_to_vec().into(), records).await
    }

    fn command(&self, verb: &str) -> String {
        format!(
            "sillage sync {verb} {} --database {}",
            self.context.job.name,
            shell_word(&self.context.job.database)
        )
    }

    /// Says that all is well.
    pub fn report(&self) {
        self.context.pulse.beat();
        self.status.send_modify(|status| {
            status.set_state(self.doing);
            status.position.clone_from(&self.state.through);
            (status.last_error, status.refused_change) = Default::default();
        });
    }

    fn report_skipped(&self) {
        let skipped = Vec::from_iter(self.state.skipped.values().cloned());
        let note = skipped.first().map(|SkippedChange { id, table, answer }| {
            let cause = format!(
                "it has skipped {} of its changes, the first {id} of {table}, which got {answer}",
                skipped.len()
            );
            problem(cause, format!("mend the receiver, and run `{}`", self.command("replay")))
        });
        self.status.send_modify(|status| {
            (status.notes, status.skipped_changes) = (Vec::from_iter(note), skipped)
        });
    }

    async fn post<'a>(
        &self,
        kind: &str,
        ids: [&str; 2],
        events: impl Iterator<Item = &'a Bytes>,
    ) -> Result<(), Failure> {
        let (job, of) = (&self.context.job, [&self.context.uid, kind, ids[0], ids[1]].join(" "));
        let id = format!(
            "msg_{}",
            hex::encode(&digest::digest(&digest::SHA256, of.as_bytes()).as_ref()[..16])
        );
        self.receiver.post(&id, event::body(kind, (&job.database, &job.name), events)).await
    }

    /// Delivers those of `events` that have not been. The same events must come again after a failure.
    pub async fn deliver(&mut self, events: &[Event]) -> Result<()> {
        let mut rest =
            &events[events.partition_point(|event| event.place <= self.state.delivered)..];
        let (mut failures, mut refusals) = (0, 0);
        while !rest.is_empty() {
            if self.state.in_flight == 0 {
                self.state.in_flight = rest.len() as u32;
                self.save().await?;
            }
            let batch = &rest[..rest.len().min(self.state.in_flight as usize)];
            let (first, last) = (&batch[0], &batch[batch.len() - 1]);
            let mut records = BTreeMap::new();
            match self
                .post(
                    "sillage.changes",
                    [&first.id, &last.id],
                    batch.iter().map(|event| &event.json),
                )
                .await
            {
                Ok(()) => self.status.send_modify(|status| status.rows += batch.len() as u64),
                Err(failure) if batch.len() == 1 && first.id == self.skip => {
                    records = self.set_aside(first, failure)?
                }
                Err(failure) => {
                    (failures, refusals) =
                        (failures + 1, if failure.is_refusal { refusals + 1 } else { 0 });
                    if refusals >= REFUSALS && batch.len() > 1 {
                        (self.state.in_flight, failures) = (batch.len().div_ceil(2) as u32, 0);
                        self.save().await?;
                    }
                    self.wait(
                        failure,
                        Some(first).filter(|_| refusals >= REFUSALS && batch.len() == 1),
                        failures,
                    )
                    .await;
                    continue;
                }
            }
            // The search for the change to blame goes on in the other half.
            let is_search = refusals >= REFUSALS && batch.len() > 1;
            (rest, failures, refusals) =
                (&rest[batch.len()..], 0, if is_search { refusals } else { 0 });
            (self.state.delivered, self.state.in_flight) = (last.place.clone(), 0);
            if !records.is_empty() {
                self.save_with(records).await?;
                self.report_skipped();
            }
            self.report();
        }
        Ok(())
    }

    /// Delivers an event that has no place among the others, and so goes by itself.
    pub async fn announce(&mut self, event: &Event) -> Result<()> {
        let (mut failures, mut refusals) = (0, 0);
        while let Err(failure) =
            self.post("sillage.changes", [&event.id, &event.id], [&event.json].into_iter()).await
        {
            if event.id == self.skip {
                let record = self.set_aside(event, failure)?;
                return self.save_with(record).await.map(|()| self.report_skipped());
            }
            (failures, refusals) =
                (failures + 1, if failure.is_refusal { refusals + 1 } else { 0 });
            self.wait(failure, Some(event).filter(|_| refusals >= REFUSALS), failures).await;
        }
        Ok(())
    }

    /// Says what is wrong, and pauses after so many failures.
    async fn wait(&self, failure: Failure, blamed: Option<&Event>, failures: u32) {
        self.status.send_modify(|status| {
            status.set_state(if blamed.is_some() { JobState::Blocked } else { JobState::Retrying });
            status.refused_change = blamed.map(|event| event.id.clone()).unwrap_or_default();
            status.last_error = match blamed {
                Some(Event { id, table, .. }) => format!(
                    "the receiver keeps refusing the change {id} of {table}, with {}; mend the receiver, or run `{}`",
                    failure.answer,
                    self.command("skip")
                ),
                None => format!("the receiver gave {}; check it, and the webhook's URL and secret", failure.answer),
            };
        });
        let pause = failures
            .checked_sub(1)
            .map_or(Duration::ZERO, |doublings| FIRST_PAUSE * (1 << doublings.min(16)));
        let pause = pause.min(LONGEST_PAUSE).mul_f64(1.0 + fastrand::f64() / 4.0);
        self.context.pulse.during(sleep(pause.max(failure.retry_after.unwrap_or_default()))).await;
    }

    /// Keeps an event for a replay, and gives the record to store.
    fn set_aside(&mut self, event: &Event, failure: Failure) -> Result<BTreeMap<u32, Bytes>> {
        if self.state.skipped.len() >= MOST_SKIPPED {
            return Err(fatal(format!(
                "the webhook has skipped 1,000 changes; mend the receiver, and run `{}`",
                self.command("replay")
            )));
        }
        let number = self.state.skipped.last_key_value().map_or(0, |(last, _)| last + 1);
        self.state.skipped.insert(
            number,
            SkippedChange {
                id: event.id.clone(),
                table: event.table.clone(),
                answer: failure.answer,
            },
        );
        Ok([(number, event.json.clone())].into())
    }

    /// Posts each skipped change once, by itself, and keeps those that are not taken.
    pub async fn replay(&mut self, asked: u64) -> Result<()> {
        if self.state.replays >= asked {
            return Ok(());
        }
        for (number, SkippedChange { id, .. }) in self.state.skipped.clone() {
            let json = self.store.record(number).await?;
            match self
                .context
                .pulse
                .during(self.post("sillage.replay", [&id, &id], [&json].into_iter()))
                .await
            {
                Ok(()) => {
                    self.state.skipped.remove(&number);
                    self.save_with([(number, Bytes::new())].into()).await?;
                }
                Err(failure) if failure.is_refusal => {
                    self.state.skipped.entry(number).or_default().answer = failure.answer
                }
                Err(failure) => {
                    self.context.pulse.during(sleep(failure.retry_after.unwrap_or_default())).await;
                    return Err(retry(format!("the receiver gave {}; check it", failure.answer)));
                }
            }
        }
        self.state.replays = asked;
        self.save().await.map(|()| self.report_skipped())
    }
}
