//! A source, wired as `broker/src/jobs/mirror.rs` wires it: a run claims the source, reads its
//! position, and hands commits with no request id to the leader without waiting for any.
//!
//! Two clients run it at once, as an old leader and a new one can. Harsher than in the server, a
//! deposed run goes on at the new leader, and some commits are lost, late or repeated.

use fastrand::Rng;
use sillage_core::{Command, JobEdit, Outcome, Part, Request, Stamp, Write, state::View};
use sillage_log::{Id, JobDef, Mark};
use sillage_proto::{
    row,
    v1::{CreateTable, Delete, Insert, Job, Operation, Origin, RowUpdate, Update, operation::Kind},
};

use super::{
    Side,
    schema::{names, operation},
    sql::columns,
};
use crate::{
    check::{self, Checker::Mirrored, Verdict},
    cluster::{Event, Slot},
    model::{position_of, token_of},
    paths::Path,
    sim::{MILLI, SECOND, Sim},
};

const NAME: &str = "upstream";
const TABLE: &str = "mirror";

/// The upstream's transaction `number`, from 1. It keeps the rows of the last four.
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

/// The source and its stored position, if a node has it.
pub fn stored(view: &View) -> Verdict<Option<(Id, u64)>> {
    let Some(def) = view.catalog.database("")?.jobs.get(NAME) else { return Ok(None) };
    Ok(Some((def.id, position_of(&view.source_progress(def.id)?.0))))
}

/// Adds the source, and has it create its mirror.
pub async fn create(sim: &Sim) -> Verdict {
    let def = JobDef { job: Job { name: NAME.into(), ..Job::default() }, ..JobDef::default() };
    sim.submit(Command::EditJob(Box::new(JobEdit { def, remove: false }))).await?;
    let (mut run, mut random) = (Run::claim(sim).await?.expect("it is new"), sim.random());
    Mirrored.expects("a first commit's success", run.chain(sim, 1, &mut random).await?, true)
}

/// One run. Once faults have stopped, it tries until a run commits.
pub async fn follow(sim: &Sim, random: &mut Rng) -> Verdict {
    loop {
        let Some(mut run) = Run::claim(sim).await? else { continue };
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
        if has_committed || sim.with(|cluster| cluster.stormy) {
            return Ok(());
        }
    }
}

struct Run {
    source: Id,
    claim: Mark,
    /// How many commits it has sent.
    sequence: u64,
    /// The last upstream transaction that it has sent.
    position: u64,
}

impl Run {
    async fn claim(sim: &Sim) -> Verdict<Option<Run>> {
        let read = async || {
            let n = sim.fresh_node(Side::Tables).await?;
            sim.on(n, |_, process| stored(process.view())).map(|found| found.expect("it exists"))
        };
        let (source, _) = read().await?;
        let claimed = sim.submit(Command::ClaimSource(source)).await?;
        let Some(claim) = claimed.and_then(|done| done.commit) else { return Ok(None) };
        Ok(Some(Run { source, claim, sequence: 0, position: read().await?.1 }))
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
            let (user, context) = (format!("source:{NAME}"), token_of(&request).into());
            Request { user, context, id: None, ..request }
        });
        (request, write)
    }

    /// Sends `count` commits at once, and says whether all took effect.
    async fn chain(&mut self, sim: &Sim, count: usize, random: &mut Rng) -> Verdict<bool> {
        let (leader, mut sent) = (sim.find_leader().await, Vec::new());
        for _ in 0..count {
            let (request, _) = self.next(sim);
            let strays = sim.with(|cluster| cluster.stormy) && random.u32(..12) == 0;
            let slot =
                if strays { sim.send(leader, &request) } else { hand(sim, leader, &request) };
            sent.push((request, slot));
            self.tempt_rival(sim, leader, 24, random);
        }
        let mut is_whole = true;
        for (request, slot) in sent {
            let outcome = sim.until(SECOND, |_| slot.take()).await;
            is_whole &= self.settle(sim, leader, &request, outcome)?;
        }
        sim.with(|cluster| cluster.env.reach_if(is_whole && count > 1, Path::SourceChained));
        Ok(is_whole)
    }

    /// Sends one commit as a stream, one operation to a part.
    async fn stream(&mut self, sim: &Sim, random: &mut Rng) -> Verdict<bool> {
        let (leader, stream) = (sim.find_leader().await, random.u64(..));
        let (whole, Write { operations, stamp }) = self.next(sim);
        let send =
            |command| hand(sim, leader, &Request { command: Some(command), ..whole.clone() });
        for (ordinal, operation) in (0..).zip(&operations) {
            let commit = ordinal + 1 == operations.len() as u64;
            let (operations, stamp) = (vec![operation.clone()], stamp.clone());
            let part = Part { stream, ordinal, operations, commit, stamp, prepared: None };
            let slot = send(Command::Part(part));
            self.tempt_rival(sim, leader, if commit { 3 } else { 12 }, random);
            let outcome = sim.until(SECOND, |_| slot.take()).await;
            let refusal = outcome.as_ref().map(super::requests::refusal);
            if commit || refusal != Some(None) {
                send(Command::Abort(stream));
                let is_aborted = refusal == Some(Some(sillage_proto::Reason::TransactionAborted));
                let is_done = self.settle(sim, leader, &whole, outcome.filter(|_| !is_aborted))?;
                sim.with(|cluster| cluster.env.reach_if(is_done, Path::SourceStreamed));
                return Ok(is_done);
            }
            sim.sleep(random.i64(1..200 * MILLI)).await;
        }
        unreachable!("the last part commits")
    }

    /// One time in `n`, another run claims the source while this one's request is in flight.
    fn tempt_rival(&self, sim: &Sim, leader: usize, n: u32, random: &mut Rng) {
        if sim.with(|cluster| cluster.stormy) && random.u32(..n) == 0 {
            hand(sim, leader, &sim.request(Command::ClaimSource(self.source)));
        }
    }

    /// Says whether a commit is known to have taken effect.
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

/// Puts a request in a node's queue, as one of its own threads does.
fn hand(sim: &Sim, to: usize, request: &Request) -> Slot<Outcome> {
    let slot = Slot::default();
    let event = Event::Submit { to, request: Box::new(request.clone()), caller: slot.clone() };
    sim.with(|cluster| cluster.env.plan(cluster.env.now, event));
    slot
}
