//! The state machine: on every node it applies committed entries, and on the leader it also turns
//! requests into entries.
//!
//! A leader evaluates against its [`Head`]: the applied state, plus all that it has proposed. So
//! many transactions are in flight at once. The head belongs to one reign, and begins only when
//! all before that reign is applied. Every answer that depends on what was read, a refusal too,
//! waits until a later entry has committed: that proves the head was true.

mod head;
mod leader;
mod stream;

use std::{collections::VecDeque, sync::Arc};

use head::Head;
use leader::Leader;
use sillage_log::Index;
use sillage_memory::Memory;
use sillage_proto::{Error, Reason};
use sillage_storage::{Dir, Result, store::Engines};

use crate::{
    Now, Outcome, Request, Settings,
    replication::{Proposal, RaftStatus, Reign, Wal},
    state::{State, View},
};

/// What follows from a machine's step. `T` stands for the caller of a request.
pub trait MachineOutput<T> {
    /// Hands an entry to the replica.
    fn propose(&mut self, proposal: Proposal);
    /// More of the log is applied. It comes before the answers that rest on it.
    fn applied(&mut self, view: &Arc<View>);
    /// Answers a request.
    fn answer(&mut self, ticket: T, outcome: Outcome);
}

/// What a leader needs to know of the node that it runs on.
#[derive(Clone)]
pub(crate) struct Environment {
    pub engines: Arc<dyn Engines>,
    /// Where a large transaction spills. Nothing in it outlives the process.
    pub temp: Dir,
    pub filegroups: Vec<String>,
    /// The name of a voter that is short of disk.
    pub disk_full: Option<String>,
    /// For SQL's random values.
    pub random: fastrand::Rng,
}

/// The state machine.
pub struct Machine<T> {
    state: State,
    settings: Settings,
    environment: Environment,
    memory: Memory,
    committed: Index,
    reign: Option<Reign>,
    wants_entry: bool,
    leader: Option<Leader<T>>,
    /// Requests that are not evaluated yet. Whoever submits them bounds their size.
    inbox: VecDeque<(Request, T)>,
}

impl<T> Machine<T> {
    /// A machine that does not lead.
    pub(crate) fn new(state: State, settings: &Settings, environment: Environment) -> Machine<T> {
        let (memory, committed, reign, wants_entry, leader, inbox) = Default::default();
        Machine {
            state,
            settings: *settings,
            environment,
            memory,
            committed,
            reign,
            wants_entry,
            leader,
            inbox,
        }
    }

    /// What it has applied.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Makes all that is applied durable, so that the log before it can go.
    pub fn sync(&mut self) -> Result<()> {
        self.state.sync()
    }

    /// Names a voter that is short of disk, or says that none is. While one is, no rows are written.
    pub fn set_disk_full(&mut self, node: Option<String>) {
        self.leader.iter_mut().for_each(|leader| leader.environment.disk_full.clone_from(&node));
        self.environment.disk_full = node;
    }

    /// Has the requests that it evaluates draw on a budget.
    pub fn set_memory(&mut self, memory: Memory) {
        self.memory = memory;
    }

    /// Takes a request. A later step answers it.
    pub fn submit(&mut self, request: Request, ticket: T) {
        self.inbox.push_back((request, ticket));
    }

    /// Takes the latest progress of this node's replica.
    pub fn observe(&mut self, progress: &RaftStatus) {
        (self.committed, self.reign, self.wants_entry) =
            (progress.committed, progress.reign, progress.wants_entry);
    }

    /// Does a bounded amount of work, and says whether there may be more without new input. Time
    /// limits are noticed only in a step, so take one every second or so.
    pub fn step(&mut self, log: &Wal, now: Now, out: &mut impl MachineOutput<T>) -> Result<bool> {
        // This comes first: from here on, a committed entry need not be the one that was proposed.
        if let Some(deposed) = self.leader.take_if(|leader| Some(leader.head.reign) != self.reign) {
            let message = "the leader changed before the write was confirmed; send it again with the same request id";
            deposed.into_waiting().for_each(|ticket| {
                out.answer(ticket, Error::new(Reason::Unavailable, message).into())
            });
        }
        let before = self.state.view().lsn;
        let applied = self.state.apply(log, self.committed, now)?;
        if self.state.view().lsn != before {
            out.applied(self.state.view());
        }
        match self.reign {
            None => {
                let refusal =
                    Error::new(Reason::Unavailable, "the cluster is choosing a leader; try again");
                self.inbox
                    .drain(..)
                    .for_each(|(_, ticket)| out.answer(ticket, refusal.clone().into()));
            }
            Some(reign) if self.state.applied() >= reign.after => self.lead(reign, now, out)?,
            Some(_) => {}
        }
        self.state.pins().drop_idle(now.steady);
        self.state.tend_store(log, now)?;
        let is_running = self.leader.as_ref().is_some_and(Leader::has_work);
        Ok(self.state.collect_garbage()?
            || is_running
            || (applied && self.state.applied() < self.committed))
    }

    fn lead(&mut self, reign: Reign, now: Now, out: &mut impl MachineOutput<T>) -> Result<()> {
        let leader = self.leader.get_or_insert_with(|| {
            Leader::new(
                Head::new(reign, &self.state, &self.settings),
                &self.settings,
                Environment { random: self.environment.random.fork(), ..self.environment.clone() },
                self.memory.clone(),
            )
        });
        leader.settle(&self.state, now, out);
        while !leader.head.is_full()
            && let Some((request, ticket)) = self.inbox.pop_front()
        {
            leader.take(&self.state, request, ticket, now, out)?;
        }
        if leader.has_work() {
            leader.run_paused(&self.state, now, out)?;
        }
        leader.head.send(std::mem::take(&mut self.wants_entry), out);
        Ok(())
    }
}
