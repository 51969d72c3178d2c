//! A simulated source, wired as the server wires a real one. A *run* claims the source, reads its
//! stored position, and then pipelines commits to the leader, with no request ids and without
//! waiting for each answer.
//!
//! Two clients run the source at once, as an old leader and a new one can. The conditions are
//! harsher than in the server: a deposed run keeps sending to the new leader, and some commits are
//! lost, late or duplicated.

use fastrand::Rng;
use sillage_core::{Command, JobEdit, Outcome, Part, Request, Stamp, Write};
use sillage_log::{Id, JobDef, Mark};
use sillage_proto::{
    row,
    v1::{CreateTable, Delete, Insert, Job, Operation, Origin, RowUpdate, Update, operation::Kind},
};

use super::{
    schema::{names, operation},
    sql::columns,
};
use crate::{
    check,
    env::{MILLI, SECOND},
    event::{Event, Slot},
    ledger::token_of,
    model::SOURCE,
    paths::Path,
    sim::Sim,
    verdict::{Checker::Mirrored, Verdict},
};

const TABLE: &str = "mirror";

/// The upstream transaction `number`, from 1. The table keeps the rows of the last four
/// transactions.
fn upstream(number: u64) -> Vec<Operation> {
    let (id, table, index) = (number as i64, || TABLE.to_owned(), String::new);
    let (primary_key, columns) = (names(&["id"]), columns());
    let create = CreateTable { table: table(), columns, primary_key, ..Default::default() };
    let insert = Insert { table: table(), columns: Vec::new(), rows: vec![row![id, 0, id % 5]] };
    let rows = vec![RowUpdate { key: Some(row![id - 1]), values: Some(row![id]) }];
    let update = Update { table: table(), columns: names(&["parent"]), rows, index: index() };
    let delete = Delete { table: table(), keys: vec![row![id - 4]], index: index() };
    let kinds = [
        (id == 1).then_some(Kind::CreateTable(create)),
        (id > 1).then_some(Kind::Insert(insert)),
        (id > 2).then_some(Kind::Update(update)),
        (id > 5).then_some(Kind::Delete(delete)),
    ];
    kinds.into_iter().flatten().map(operation).collect()
}

/// Adds the source, and has it create its mirror.
pub async fn create(sim: &Sim) -> Verdict {
    let def = JobDef { job: Job { name: SOURCE.into(), ..Job::default() }, ..JobDef::default() };
    sim.submit(Command::EditJob(Box::new(JobEdit { def, remove: false }))).await?;
    let (mut run, mut random) = (SourceRun::claim(sim).await?.expect("it is new"), sim.random());
    Mirrored.expects("a first commit's success", run.chain(sim, 1, &mut random).await?, true)
}

/// Makes one run. Once faults have stopped, starts new runs until one commits.
pub async fn follow(sim: &Sim, random: &mut Rng) -> Verdict {
    loop {
        let Some(mut run) = SourceRun::claim(sim).await? else { continue };
        let mut has_committed = false;
        for _ in 0..random.u32(1..4) {
            sim.sleep(random.i64(1..700 * MILLI)).await;
            let goes_on = match random.usize(..5) {
                0 => run.stream(sim, random).await?,
                count => run.chain(sim, count, random).await?,
            };
            if !goes_on {
                break;
            }
            has_committed = true;
        }
        if has_committed || sim.is_stormy() {
            return Ok(());
        }
    }
}

struct SourceRun {
    source: Id,
    /// The commit by which this run claimed the source.
    claim: Mark,
    /// How many commits it has sent.
    sequence: u64,
    /// The last upstream transaction that it has sent.
    position: u64,
}

impl SourceRun {
    async fn claim(sim: &Sim) -> Verdict<Option<SourceRun>> {
        let read = async || {
            let view = sim.fresh_view().await?;
            check::stored_source(&view).map(|found| found.expect("it exists"))
        };
        let (source, _) = read().await?;
        let Some(claim) = sim.submit_for_mark(Command::ClaimSource(source)).await? else {
            return Ok(None);
        };
        Ok(Some(SourceRun { source, claim, sequence: 0, position: read().await?.1 }))
    }

    fn next(&mut self, sim: &Sim) -> (Request, Write) {
        (self.sequence, self.position) = (self.sequence + 1, self.position + 1);
        let stamp = Stamp {
            source: self.source,
            run: self.claim,
            sequence: self.sequence,
            position: self.position.to_be_bytes().to_vec().into(),
            origin: Some(Origin { position: self.position.to_string(), ..Origin::default() }),
            reveal: names(if self.position == 1 { &[TABLE] } else { &[] }),
            ..Stamp::default()
        };
        let write = Write { stamp: Some(stamp.into()), ..Write::new(upstream(self.position)) };
        let request = sim.request_with(Command::Write(write.clone()), |request| {
            let (user, context) = (format!("source:{SOURCE}"), token_of(&request).into());
            Request { user, context, id: None, ..request }
        });
        (request, write)
    }

    /// Sends `count` commits at once, and says whether all took effect.
    async fn chain(&mut self, sim: &Sim, count: usize, random: &mut Rng) -> Verdict<bool> {
        let (leader, mut sent) = (sim.find_leader().await, Vec::new());
        for _ in 0..count {
            let (request, _) = self.next(sim);
            let strays = sim.is_stormy() && random.u32(..12) == 0;
            let send = if strays { Sim::send } else { enqueue };
            let slot = send(sim, leader, &request);
            sent.push((request, slot));
            self.maybe_let_rival_claim(sim, leader, 24, random);
        }
        let mut is_whole = true;
        for (request, slot) in sent {
            let outcome = sim.until(SECOND, |_| slot.take()).await;
            is_whole &= self.settle(sim, leader, &request, outcome)?;
        }
        sim.reach_if(is_whole && count > 1, Path::SourceChained);
        Ok(is_whole)
    }

    /// Sends one commit as a stream, one operation to a part.
    async fn stream(&mut self, sim: &Sim, random: &mut Rng) -> Verdict<bool> {
        let (leader, stream) = (sim.find_leader().await, random.u64(..));
        let (whole, Write { operations, stamp }) = self.next(sim);
        let send =
            |command| enqueue(sim, leader, &Request { command: Some(command), ..whole.clone() });
        for (ordinal, operation) in (0..).zip(&operations) {
            let commit = ordinal + 1 == operations.len() as u64;
            let (operations, stamp) = (vec![operation.clone()], stamp.clone());
            let part = Part { stream, ordinal, operations, commit, stamp, prepared: None };
            let slot = send(Command::Part(part));
            self.maybe_let_rival_claim(sim, leader, if commit { 3 } else { 12 }, random);
            let outcome = sim.until(SECOND, |_| slot.take()).await;
            let refusal = outcome.as_ref().map(super::requests::refusal);
            if commit || refusal != Some(None) {
                send(Command::Abort(stream));
                let is_aborted = refusal == Some(Some(sillage_proto::Reason::TransactionAborted));
                let is_done = self.settle(sim, leader, &whole, outcome.filter(|_| !is_aborted))?;
                sim.reach_if(is_done, Path::SourceStreamed);
                return Ok(is_done);
            }
            sim.sleep(random.i64(1..200 * MILLI)).await;
        }
        unreachable!("the last part commits")
    }

    /// One time in `n`, makes another run claim the source while this run's request is in flight.
    fn maybe_let_rival_claim(&self, sim: &Sim, leader: usize, n: u32, random: &mut Rng) {
        if sim.is_stormy() && random.u32(..n) == 0 {
            enqueue(sim, leader, &sim.request(Command::ClaimSource(self.source)));
        }
    }

    /// Checks an answer, and returns whether the commit is known to have taken effect.
    fn settle(&self, sim: &Sim, n: usize, sent: &Request, got: Option<Outcome>) -> Verdict<bool> {
        let Some(outcome) = got else { return Ok(false) };
        sim.with(|cluster| {
            let is_done = check::mirrored_answer(&cluster.ledger, token_of(sent), outcome)?;
            if !is_done && cluster.leader() == Some(n) {
                let is_deposed = cluster.ledger.latest().source.run != self.claim.lsn();
                cluster.env.reach(if is_deposed { Path::SourceFenced } else { Path::SourceBroken });
            }
            Ok(is_done)
        })
    }
}

/// Puts a request straight into a node's queue, past the network, as the node's own threads do.
fn enqueue(sim: &Sim, to: usize, request: &Request) -> Slot<Outcome> {
    let slot = Slot::default();
    let event = Event::Submit { to, request: Box::new(request.clone()), caller: slot.clone() };
    sim.with(|cluster| cluster.env.schedule(cluster.env.now, event));
    slot
}
