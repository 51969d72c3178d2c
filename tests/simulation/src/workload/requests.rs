//! How a client sends a request to the leader, retries it until it has a final answer, and checks
//! that answer.

use std::rc::Rc;

use sillage_core::{Command, Outcome, Part, Request, Write};
use sillage_log::{
    Mark,
    time::{Micros, to_timestamp},
};
use sillage_proto::{
    Reason,
    v1::{Operation, RequestId},
};

use crate::{
    check,
    cluster::place_of,
    env::{MILLI, SECOND},
    event::{Event, Slot},
    paths::Path,
    sim::Sim,
    verdict::Verdict,
};

const PATIENCE: Micros = SECOND;

pub fn write(operations: Vec<Operation>) -> Command {
    Command::Write(Write::new(operations))
}

pub fn refusal(outcome: &Outcome) -> Option<Reason> {
    outcome.clone().into_result().err().map(|error| error.reason)
}

/// Whether an answer ends the retries.
fn is_final(outcome: &Outcome) -> bool {
    use Reason::*;
    !matches!(refusal(outcome), Some(Unavailable | Locked | Overloaded | TransactionAborted))
}

impl Sim {
    /// Makes a request with a new id, and registers it with the ledger.
    pub fn request(&self, command: Command) -> Request {
        self.request_with(command, |request| request)
    }

    /// Like [`Sim::request`], with `edit` applied before the request is registered.
    pub fn request_with(&self, command: Command, edit: impl FnOnce(Request) -> Request) -> Request {
        self.with(|cluster| {
            let number = cluster.ledger.requests.len();
            let (token, first_sent) =
                (format!("r{number}"), Some(to_timestamp(cluster.env.wall())));
            let context = number.is_multiple_of(4).then(|| format!("ticket {number}"));
            let request = edit(Request {
                login: Some(sillage_core::state::Login::CLUSTER),
                user: ["", "ana", "zoë"][number % 3].into(),
                id: Some(RequestId { token: token.clone(), first_sent }),
                database: String::new(),
                context: context.unwrap_or_default(),
                command: Some(command),
            });
            cluster.ledger.requests.insert(token, Rc::new(request.clone()));
            request
        })
    }

    /// The leader according to a random node that can reach it. It may be a deposed leader.
    pub async fn find_leader(&self) -> usize {
        loop {
            let found = self.with(|cluster| {
                let via = cluster.any_member();
                let leader = place_of(cluster.serving(via)?.status.leader?);
                cluster.network.passes(via, leader).then_some(leader)
            });
            match found {
                Some(leader) => return leader,
                None => self.sleep(40 * MILLI).await,
            }
        }
    }

    /// Sends a request to one node, and gives the place where its answer will be left.
    pub fn send(&self, to: usize, request: &Request) -> Slot<Outcome> {
        let caller = Slot::default();
        self.with(|cluster| {
            for at in cluster.network.arrivals(&mut cluster.env) {
                let (request, caller) = (Box::new(request.clone()), caller.clone());
                cluster.env.schedule(at, Event::Submit { to, request, caller });
            }
        });
        caller
    }

    /// Sends a request once. `None` if it must be retried.
    async fn attempt(&self, to: usize, request: &Request) -> Option<Outcome> {
        let caller = self.send(to, request);
        let outcome = self.until(PATIENCE, |_| caller.take()).await?;
        let reason = refusal(&outcome);
        self.reach_if(reason == Some(Reason::Locked), Path::Locked);
        self.reach_if(reason == Some(Reason::TransactionAborted), Path::StreamAborted);
        let lost = self.in_storm_one_in(12);
        self.reach_if(lost, Path::ReplyLost);
        let is_stale = reason == Some(Reason::Locked)
            && request.command.as_ref().is_some_and(Command::is_precomputed);
        Some(outcome).filter(|outcome| (is_final(outcome) || is_stale) && !lost)
    }

    /// Repeats `attempt`, with backoff, until there is a final answer, and checks that answer.
    async fn settle(
        &self,
        request: &Request,
        mut attempt: impl AsyncFnMut(usize) -> Option<Outcome>,
    ) -> Verdict<Outcome> {
        let (token, mut random) = (request.id.clone().unwrap_or_default().token, self.random());
        let mut pause = 10 * MILLI;
        loop {
            let leader = self.find_leader().await;
            let has_committed = self.with(|cluster| cluster.ledger.expected.contains_key(&token));
            if let Some(outcome) = attempt(leader).await {
                if refusal(&outcome) == Some(Reason::Locked) {
                    self.reach(Path::GuardCrossed);
                    return Ok(outcome);
                }
                return self.with(|cluster| {
                    cluster.env.reach_if(has_committed, Path::RetryOfCommitted);
                    cluster.env.reach_if(outcome.commit.is_none(), Path::RequestTooOld);
                    check::answer(&cluster.ledger, request, &outcome).map(|()| outcome)
                });
            }
            self.sleep(random.i64(1..pause)).await;
            pause = SECOND.min(2 * pause);
        }
    }

    pub async fn retry(&self, request: &Request) -> Verdict<Outcome> {
        self.settle(request, async |leader| self.attempt(leader, request).await).await
    }

    /// Makes a request and retries it. `None` if it was refused, or has grown too old to tell.
    pub async fn submit(&self, command: Command) -> Verdict<Option<Outcome>> {
        Ok(self.retry(&self.request(command)).await?.into_result().ok())
    }

    /// Like [`Sim::submit`], but returns only the end of the request's commit.
    pub async fn submit_for_mark(&self, command: Command) -> Verdict<Option<Mark>> {
        Ok(self.submit(command).await?.and_then(|done| done.commit))
    }

    /// Runs a transaction as a stream, one operation to a part.
    pub async fn stream(&self, operations: Vec<Operation>) -> Verdict {
        let part = |operation: &Operation| Part {
            operations: sillage_core::operations::encode([operation.clone()]),
            ..Part::default()
        };
        let parts = Vec::from_iter(operations.iter().map(part));
        self.stream_parts(&self.request(write(operations)), &parts, 20 * MILLI).await.map(drop)
    }

    /// Sends the parts that stand for `whole`, with up to `pause` between them.
    pub async fn stream_parts(
        &self,
        whole: &Request,
        parts: &[Part],
        pause: Micros,
    ) -> Verdict<Outcome> {
        self.with(|cluster| cluster.ledger.begin_stream(whole));
        let mut random = self.random();
        let attempt = async |leader| {
            let stream = random.u64(..);
            for (ordinal, part) in (0..).zip(parts) {
                let commit = ordinal + 1 == parts.len() as u64;
                let command = Some(Command::Part(Part { stream, ordinal, commit, ..part.clone() }));
                let header = if ordinal == 0 { whole.clone() } else { Request::default() };
                match self.attempt(leader, &Request { command, ..header }).await {
                    Some(outcome) if outcome.commit.is_some() || refusal(&outcome).is_some() => {
                        if commit && refusal(&outcome).is_none() {
                            self.reach(Path::StreamCommitted);
                        }
                        return Some(outcome);
                    }
                    Some(_) => self.sleep(random.i64(1..pause)).await,
                    None => break,
                }
            }
            let command = Some(Command::Abort(stream));
            self.send(leader, &Request { command, ..Request::default() });
            None
        };
        self.settle(whole, attempt).await
    }
}
