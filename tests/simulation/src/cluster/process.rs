//! A running node: the production replica, machine and log reader, wired as the server wires them.
//!
//! Each of the three is stepped on its own, and they communicate only through queues and published
//! values. Two hooks interleave threads inside a step: the machine can run as soon as the replica
//! publishes its status, and pages can be read whenever the log reader fetches an entry.

use std::{cell::RefCell, sync::Arc};

use bytes::Bytes;
use sillage_capture::{Changes, LogReader};
use sillage_core::{
    Folder, Machine, MachineOutput, Now, Outcome, Parts, Request,
    raft_snapshot::RaftSnapshotSource,
    replication::{Message, NodeId, Proposal, RaftStatus, Replica, ReplicaOutput, Wal},
    state::{CleanupClock, Pins, View},
};
use sillage_log::{Index, Log, time::Micros};

use crate::{
    check,
    env::{Env, MILLI, SECOND},
    event::Slot,
    ledger::Ledger,
    paths::Path,
    verdict::Verdict,
};

pub const TICK: Micros = 100 * MILLI;
/// How often an idle thread takes a step, to notice timeouts.
const IDLE: Micros = 500 * MILLI;

pub type Barrier = Slot<Option<Index>>;

pub enum ReplicaInput {
    Message(NodeId, Message),
    Propose(Proposal),
    Barrier(Barrier),
    LostContact(NodeId),
}

pub enum MachineInput {
    Request(Box<Request>, Slot<Outcome>),
    RaftStatus(RaftStatus),
}

pub struct Process {
    pub replica: Replica<Barrier>,
    pub inputs: Vec<ReplicaInput>,
    pub applier: Applier,
    pub reader: LogReader,
    /// What the replica last published.
    pub status: RaftStatus,
    pub folder: Folder,
    pub raft_snapshot_source: RaftSnapshotSource,
    /// The node to fetch a Raft snapshot from, if the replica has asked for one.
    pub needs_raft_snapshot: Option<usize>,
    pub cleanup_clock: CleanupClock,
    next_tick: Micros,
    next_checkpoint: Micros,
}

/// The machine's thread.
pub struct Applier {
    pub machine: Machine<Slot<Outcome>>,
    pub inputs: Vec<MachineInput>,
    pub published: Published,
    wal: Arc<Wal>,
}

/// What the machine's steps have put out.
pub struct Published {
    pub view: Arc<View>,
    proposals: Vec<Proposal>,
}

/// What one step of a thread is given, and the messages that it sends.
pub struct StepContext<'a> {
    pub env: &'a mut Env,
    pub ledger: &'a mut Ledger,
    pub now: Now,
    pub sent: Vec<(NodeId, Message)>,
}

impl Process {
    pub fn new(folder: Folder, parts: Parts<Barrier, Slot<Outcome>>) -> Process {
        let (raft_snapshot_source, Parts { replica, machine, reader }) =
            (parts.raft_snapshot_source(), parts);
        let (applied, captured) = (machine.state().applied(), reader.changes().frontier().index());
        assert!(applied >= captured, "a node starts with rights as new as its changes");
        let published = Published { view: machine.state().view().clone(), proposals: Vec::new() };
        let (wal, status) = (replica.wal().clone(), replica.status().clone());
        let applier = Applier { machine, inputs: Vec::new(), published, wal };
        let (inputs, needs_raft_snapshot, cleanup_clock, next_tick, next_checkpoint) =
            Default::default();
        Process {
            replica,
            inputs,
            applier,
            reader,
            status,
            folder,
            raft_snapshot_source,
            needs_raft_snapshot,
            cleanup_clock,
            next_tick,
            next_checkpoint,
        }
    }

    /// Shuts down cleanly, with the state and the change tables synced.
    pub fn stop(mut self) -> sillage_storage::Result<Folder> {
        self.applier.machine.sync()?;
        self.reader.checkpoint().map(|()| self.folder)
    }

    pub fn view(&self) -> &Arc<View> {
        &self.applier.published.view
    }

    pub fn pins(&self) -> &Pins {
        self.applier.machine.state().pins()
    }

    pub fn changes(&self) -> &Arc<Changes> {
        self.reader.changes()
    }

    /// Like the other two steps, returns the time at which the thread runs next if nothing wakes
    /// it.
    pub fn step_replica(&mut self, context: &mut StepContext<'_>) -> Verdict<Micros> {
        let wal = self.replica.wal().clone();
        let (first, last) = (wal.first(), wal.last());
        let last_term = wal.term(last);
        for input in std::mem::take(&mut self.inputs) {
            match input {
                ReplicaInput::Message(from, message) => self.replica.receive(from, message)?,
                ReplicaInput::Propose(proposal) => self.replica.propose(proposal),
                ReplicaInput::Barrier(caller) => self.replica.barrier(caller),
                ReplicaInput::LostContact(peer) => self.replica.lost_contact(peer),
            }
        }
        if context.env.now >= self.next_tick {
            self.next_tick = context.env.now + TICK;
            self.replica.tick()?;
            if context.env.one_in(3) {
                let machine = self.applier.machine.state().needs_from();
                self.replica.trim(machine.min(self.reader.needs_from()))?;
            }
        }
        let Process { replica, applier, status, needs_raft_snapshot, .. } = self;
        let mut output =
            ReplicaEffects { context, applier, status, needs_raft_snapshot, verdict: Ok(()) };
        let flushed = replica.flush(&mut output);
        output.verdict?;
        flushed?;
        context.env.reach_if(wal.first() > first, Path::LogTrimmed);
        context
            .env
            .reach_if(last >= wal.first() && wal.term(last) != last_term, Path::TailReplaced);
        self.pass_proposals();
        Ok(self.next_tick)
    }

    pub fn step_machine(&mut self, context: &mut StepContext<'_>) -> Verdict<Micros> {
        let busy = self.applier.step(context)?;
        self.pass_proposals();
        Ok(context.env.now + if busy { context.env.random.i64(1..MILLI) } else { IDLE })
    }

    fn pass_proposals(&mut self) {
        self.inputs.extend(self.applier.published.proposals.drain(..).map(ReplicaInput::Propose));
    }

    pub fn step_reader(&mut self, context: &mut StepContext<'_>) -> Verdict<Micros> {
        let (needed, changes) = (self.reader.needs_from(), self.changes().clone());
        let now = context.env.now;
        let (ledger, state) = (&*context.ledger, RefCell::new((&mut *context.env, Ok(()))));
        let log = Interrupted { wal: self.replica.wal(), changes: &changes, ledger, state };
        let stepped = self.reader.step(&log, self.status.committed, now);
        log.state.into_inner().1?;
        stepped?;
        if context.env.now >= self.next_checkpoint {
            self.next_checkpoint = context.env.now + context.env.random.i64(0..8 * SECOND);
            self.reader.checkpoint()?;
        }
        context.env.reach_if(self.reader.needs_from() > needed, Path::Checkpoint);
        Ok(context.env.now + if self.reader.has_lanes() { IDLE / 2 } else { 2 * IDLE })
    }
}

impl Applier {
    fn step(&mut self, context: &mut StepContext<'_>) -> Verdict<bool> {
        for input in self.inputs.drain(..) {
            match input {
                MachineInput::Request(request, caller) => {
                    drop(self.machine.submit(*request, caller))
                }
                MachineInput::RaftStatus(status) => self.machine.observe(&status),
            }
        }
        Ok(self.machine.step(&self.wal, context.now, &mut self.published)?)
    }
}

impl MachineOutput<Slot<Outcome>> for Published {
    fn propose(&mut self, proposal: Proposal) {
        self.proposals.push(proposal);
    }

    fn applied(&mut self, view: &Arc<View>) {
        self.view = view.clone();
    }

    fn answer(&mut self, caller: Slot<Outcome>, outcome: Outcome) {
        caller.replace(Some(outcome));
    }
}

/// Receives the replica's output during a flush, and shows each committed entry to the ledger.
struct ReplicaEffects<'a, 'b> {
    context: &'a mut StepContext<'b>,
    applier: &'a mut Applier,
    status: &'a mut RaftStatus,
    needs_raft_snapshot: &'a mut Option<usize>,
    verdict: Verdict,
}

impl ReplicaEffects<'_, '_> {
    fn publish(&mut self, status: &RaftStatus) -> Verdict {
        let StepContext { env, ledger, .. } = &mut *self.context;
        if let Some(reign) = status.reign {
            ledger.reign_began = ledger.reign_began.max(reign.after);
        }
        for index in self.status.committed + 1..=status.committed {
            ledger.observe(&self.applier.wal, index, env)?;
        }
        if let Some(leader) =
            status.leader.filter(|_| status.reign.is_some() && self.status.reign.is_none())
        {
            env.reach(Path::Election);
            env.tell(format!("{leader} leads in term {} at {}", status.term, status.committed));
        }
        *self.status = status.clone();
        self.applier.inputs.push(MachineInput::RaftStatus(status.clone()));
        if env.one_in(8) {
            self.applier.step(self.context)?;
            // The machine may have more to do, and a repeated status schedules a step and does no
            // harm.
            self.applier.inputs.push(MachineInput::RaftStatus(status.clone()));
        }
        Ok(())
    }
}

impl ReplicaOutput<Barrier> for ReplicaEffects<'_, '_> {
    fn send(&mut self, to: NodeId, message: Message) {
        self.context.sent.push((to, message));
    }

    fn status(&mut self, status: &RaftStatus) {
        if self.verdict.is_ok() {
            self.verdict = self.publish(status);
        }
    }

    fn barrier(&mut self, caller: Barrier, index: Option<Index>) {
        self.context.env.reach_if(index.is_none(), Path::BarrierFailed);
        caller.replace(Some(index));
    }

    fn needs_raft_snapshot(&mut self, leader: NodeId) {
        *self.needs_raft_snapshot = Some(super::place_of(leader));
    }
}

/// The log as the log reader sees it. Now and then a fetch first reads and checks a page.
struct Interrupted<'a> {
    wal: &'a Wal,
    changes: &'a Changes,
    ledger: &'a Ledger,
    state: RefCell<(&'a mut Env, Verdict)>,
}

impl Log for Interrupted<'_> {
    fn data(&self, index: Index) -> sillage_storage::Result<Bytes> {
        let (env, verdict) = &mut *self.state.borrow_mut();
        if verdict.is_ok() && env.one_in(12) {
            env.reach(Path::ReadInsideStep);
            *verdict = check::newest_changes(self.ledger, self.changes);
        }
        self.wal.data(index)
    }

    fn damaged(&self, index: Index, what: &str) -> sillage_storage::Error {
        self.wal.damaged(index, what)
    }
}
