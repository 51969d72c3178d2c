//! A running node: the production replica, machine and log reader, wired as the server wires them.
//!
//! Each is stepped alone, and they meet only through queues and published values. Two hooks let one
//! thread act inside another's step: the machine can run as soon as the replica publishes progress,
//! and pages can be read whenever the log reader fetches an entry.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use bytes::Bytes;
use sillage_capture::{Changes, LogReader};
use sillage_core::{
    Folder, Machine, MachineOutput, Now, Outcome, Parts, Request,
    raft_snapshot::RaftSnapshotSource,
    replication::{Message, NodeId, Proposal, RaftStatus, Replica, ReplicaOutput, Wal},
    state::{CleanupClock, View},
};
use sillage_log::{Index, Log, time::Micros};

use crate::{
    check::{self, Verdict},
    model::Ledger,
    paths::Path,
    sim::{Env, MILLI, SECOND},
};

pub const TICK: Micros = 100 * MILLI;
/// How often an idle thread looks at the time.
const IDLE: Micros = 500 * MILLI;

/// Where an answer is left for a task.
pub type Slot<T> = Rc<RefCell<Option<T>>>;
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
    pub progress: RaftStatus,
    pub folder: Folder,
    pub raft_snapshot_source: RaftSnapshotSource,
    /// The node to fetch one from.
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

pub struct Published {
    pub view: Arc<View>,
    proposals: Vec<Proposal>,
}

/// What a step works with.
pub struct Turn<'a> {
    pub env: &'a mut Env,
    pub ledger: &'a mut Ledger,
    pub now: Now,
    pub sent: Vec<(NodeId, Message)>,
}

impl Process {
    pub fn new(folder: Folder, parts: Parts<Barrier, Slot<Outcome>>) -> Process {
        let (raft_snapshot_source, Parts { replica, machine, reader }) =
            (parts.raft_snapshot_source(), parts);
        let captured = reader.changes().frontier().index();
        assert!(
            machine.state().applied() >= captured,
            "a node starts with rights as new as its changes"
        );
        let published = Published { view: machine.state().view().clone(), proposals: Vec::new() };
        let (wal, progress) = (replica.wal().clone(), replica.progress().clone());
        let applier = Applier { machine, inputs: Vec::new(), published, wal };
        let (inputs, needs_raft_snapshot, cleanup_clock, next_tick, next_checkpoint) =
            Default::default();
        Process {
            replica,
            inputs,
            applier,
            reader,
            progress,
            folder,
            raft_snapshot_source,
            needs_raft_snapshot,
            cleanup_clock,
            next_tick,
            next_checkpoint,
        }
    }

    /// Ends in good order.
    pub fn stop(mut self) -> sillage_storage::Result<Folder> {
        self.applier.machine.sync()?;
        self.reader.checkpoint().map(|()| self.folder)
    }

    pub fn view(&self) -> &Arc<View> {
        &self.applier.published.view
    }

    pub fn changes(&self) -> &Arc<Changes> {
        self.reader.changes()
    }

    /// Each step gives the time at which its thread goes on if nothing wakes it.
    pub fn step_replica(&mut self, turn: &mut Turn<'_>) -> Verdict<Micros> {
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
        if turn.env.now >= self.next_tick {
            self.next_tick = turn.env.now + TICK;
            self.replica.tick()?;
            if turn.env.one_in(3) {
                let machine = self.applier.machine.state().needs_from();
                self.replica.trim(machine.min(self.reader.needs_from()))?;
            }
        }
        let Process { replica, applier, progress, needs_raft_snapshot, .. } = self;
        let mut output = Output { turn, applier, progress, needs_raft_snapshot, verdict: Ok(()) };
        let flushed = replica.flush(&mut output);
        output.verdict?;
        flushed?;
        turn.env.reach_if(wal.first() > first, Path::LogTrimmed);
        turn.env.reach_if(last >= wal.first() && wal.term(last) != last_term, Path::TailReplaced);
        self.pass_proposals();
        Ok(self.next_tick)
    }

    pub fn step_machine(&mut self, turn: &mut Turn<'_>) -> Verdict<Micros> {
        let busy = self.applier.step(turn)?;
        self.pass_proposals();
        Ok(turn.env.now + if busy { turn.env.random.i64(1..MILLI) } else { IDLE })
    }

    fn pass_proposals(&mut self) {
        self.inputs.extend(self.applier.published.proposals.drain(..).map(ReplicaInput::Propose));
    }

    pub fn step_reader(&mut self, turn: &mut Turn<'_>) -> Verdict<Micros> {
        let (needed, changes) = (self.reader.needs_from(), self.changes().clone());
        let now = turn.env.now;
        let (ledger, state) = (&*turn.ledger, RefCell::new((&mut *turn.env, Ok(()))));
        let log = Interrupted { wal: self.replica.wal(), changes: &changes, ledger, state };
        let stepped = self.reader.step(&log, self.progress.committed, now);
        log.state.into_inner().1?;
        stepped?;
        if turn.env.now >= self.next_checkpoint {
            self.next_checkpoint = turn.env.now + turn.env.random.i64(0..8 * SECOND);
            self.reader.checkpoint()?;
        }
        turn.env.reach_if(self.reader.needs_from() > needed, Path::Checkpoint);
        Ok(turn.env.now + if self.reader.has_lanes() { IDLE / 2 } else { 2 * IDLE })
    }
}

impl Applier {
    fn step(&mut self, turn: &mut Turn<'_>) -> Verdict<bool> {
        for input in self.inputs.drain(..) {
            match input {
                MachineInput::Request(request, caller) => self.machine.submit(*request, caller),
                MachineInput::RaftStatus(progress) => self.machine.observe(&progress),
            }
        }
        Ok(self.machine.step(&self.wal, turn.now, &mut self.published)?)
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

struct Output<'a, 'b> {
    turn: &'a mut Turn<'b>,
    applier: &'a mut Applier,
    progress: &'a mut RaftStatus,
    needs_raft_snapshot: &'a mut Option<usize>,
    verdict: Verdict,
}

impl Output<'_, '_> {
    fn publish(&mut self, progress: &RaftStatus) -> Verdict {
        let Turn { env, ledger, .. } = &mut *self.turn;
        if let Some(reign) = progress.reign {
            ledger.reign_began = ledger.reign_began.max(reign.after);
        }
        for index in self.progress.committed + 1..=progress.committed {
            ledger.observe(&self.applier.wal, index, env)?;
        }
        if let Some(leader) =
            progress.leader.filter(|_| progress.reign.is_some() && self.progress.reign.is_none())
        {
            env.reach(Path::Election);
            env.tell(format!("{leader} leads in term {} at {}", progress.term, progress.committed));
        }
        *self.progress = progress.clone();
        self.applier.inputs.push(MachineInput::RaftStatus(progress.clone()));
        if env.one_in(8) {
            self.applier.step(self.turn)?;
            // It may have more to do, and a step with no input does no harm.
            self.applier.inputs.push(MachineInput::RaftStatus(progress.clone()));
        }
        Ok(())
    }
}

impl ReplicaOutput<Barrier> for Output<'_, '_> {
    fn send(&mut self, to: NodeId, message: Message) {
        self.turn.sent.push((to, message));
    }

    fn progress(&mut self, progress: &RaftStatus) {
        if self.verdict.is_ok() {
            self.verdict = self.publish(progress);
        }
    }

    fn barrier(&mut self, caller: Barrier, index: Option<Index>) {
        self.turn.env.reach_if(index.is_none(), Path::BarrierFailed);
        caller.replace(Some(index));
    }

    fn needs_raft_snapshot(&mut self, leader: NodeId) {
        *self.needs_raft_snapshot = Some(super::place_of(leader));
    }
}

/// The log, with a reader of pages who cuts in whenever an entry is fetched.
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
