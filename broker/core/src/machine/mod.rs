//! The replicated state machine. On every node it applies committed entries, and on the leader it
//! also evaluates requests and turns them into entries.
//!
//! The leader pipelines its work. It evaluates each request against its [`Head`], which is the
//! applied state plus all that it has proposed, so many transactions are in flight at once. A head
//! is valid for one [`Reign`] only, and is created once every entry before that reign is applied.
//! An answer that depends on what was read, even a refusal, waits until a later entry has
//! committed, which proves that the head was not stale.

mod head;
mod inbox;
mod leader;
mod open_streams;
mod prefetch;
mod stream;
mod transaction;

use std::sync::Arc;

use head::Head;
use inbox::Inbox;
pub use inbox::Upcoming;
use leader::Leader;
pub use prefetch::Prefetcher;
use sillage_log::Index;
use sillage_memory::Memory;
use sillage_proto::{Error, Reason};
use sillage_storage::{Dir, Result, store::Engines};

use crate::{
    Command, Now, Outcome, Request, Settings,
    replication::{Proposal, RaftStatus, Reign, Wal},
    state::{State, View},
};

/// Receives the effects of a machine's step. `T` is a *ticket*, which identifies the caller of a
/// request.
pub trait MachineOutput<T> {
    /// Hands an entry to the replica.
    fn propose(&mut self, proposal: Proposal);
    /// Publishes a newer view. This comes before any answer that depends on that view.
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
    /// The name of a voter that is short of disk space, if there is one.
    pub disk_full: Option<String>,
    /// For SQL's random values, and for the numbers of the streams that the leader starts itself.
    pub random: fastrand::Rng,
}

/// The state machine of one node. `T` identifies the caller of a request.
pub struct Machine<T> {
    state: State,
    settings: Settings,
    environment: Environment,
    memory: Memory,
    committed: Index,
    reign: Option<Reign>,
    wants_entry: bool,
    /// Set while this node leads, and has applied all that came before its reign.
    leader: Option<Leader<T>>,
    inbox: Inbox<T>,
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

    /// The applied state.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Makes all that is applied durable, so that the log before it can go.
    pub fn sync(&mut self) -> Result<()> {
        self.state.sync()
    }

    /// Names a voter that is short of disk space, or `None` once no voter is. While one is named,
    /// writes of rows are refused.
    pub fn set_disk_full(&mut self, node: Option<String>) {
        self.leader.iter_mut().for_each(|leader| leader.environment.disk_full.clone_from(&node));
        self.environment.disk_full = node;
    }

    /// Sets the memory budget that evaluation draws on, from the next reign on.
    pub fn set_memory(&mut self, memory: Memory) {
        self.memory = memory;
    }

    /// Queues a request. A later step answers it. What this returns may be given to a [`Prefetcher`].
    pub fn submit(&mut self, request: Request, ticket: T) -> Option<Upcoming> {
        self.inbox.push(request, ticket)
    }

    /// For another thread. The store stays open until it is dropped.
    pub fn prefetcher(&self) -> Prefetcher {
        Prefetcher { store: self.state.store.clone() }
    }

    /// Takes the latest status of this node's replica.
    pub fn observe(&mut self, status: &RaftStatus) {
        (self.committed, self.reign, self.wants_entry) =
            (status.committed, status.reign, status.wants_entry);
    }

    /// Does a bounded amount of work, and returns whether there may be more without new input.
    /// Timeouts are noticed only in a step, so take a step every second or so.
    pub fn step(&mut self, log: &Wal, now: Now, out: &mut impl MachineOutput<T>) -> Result<bool> {
        // This comes before applying: once a reign has ended, the entry that commits at an index
        // need not be the one that this leader proposed.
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
                self.inbox.tickets().for_each(|ticket| out.answer(ticket, refusal.clone().into()));
            }
            Some(reign) if self.state.applied() >= reign.after => self.lead(reign, now, out)?,
            Some(_) => {}
        }
        self.state.pins().drop_idle(now.steady);
        self.state.tend_store(|index| log.bytes_from(index), now)?;
        let is_running = self.leader.as_ref().is_some_and(|leader| {
            leader.has_work() || !(self.inbox.is_empty() || leader.head.is_full())
        });
        Ok(self.state.collect_garbage()?
            || is_running
            || (applied && self.state.applied() < self.committed))
    }

    fn lead(&mut self, reign: Reign, now: Now, out: &mut impl MachineOutput<T>) -> Result<()> {
        let leader = self.leader.get_or_insert_with(|| {
            let head = Head::new(reign, &self.state, &self.settings);
            let random = self.environment.random.fork();
            let environment = Environment { random, ..self.environment.clone() };
            Leader::new(head, &self.settings, environment, self.memory.clone())
        });
        leader.settle(&self.state, now, out);
        self.inbox.begin_step();
        while !leader.head.is_full()
            && let Some((request, ticket)) = self.inbox.pop()
        {
            dispatch(leader, &self.state, request, ticket, now, out)?;
        }
        if leader.has_work() {
            leader.run_paused(&self.state, now, out)?;
        }
        leader.head.send(std::mem::take(&mut self.wants_entry), out);
        Ok(())
    }
}

/// Validates a request, and runs it either as a part of a stream or as a whole transaction.
fn dispatch<T>(
    leader: &mut Leader<T>,
    state: &State,
    mut request: Request,
    ticket: T,
    now: Now,
    out: &mut impl MachineOutput<T>,
) -> Result<()> {
    let unknown = || {
        Error::invalid("the leader runs a release that does not know this call; upgrade every node")
    };
    match request.validate().and_then(|()| request.command.take().ok_or_else(unknown)) {
        Err(error) => out.answer(ticket, error.into()),
        Ok(Command::Abort(stream)) => {
            leader.streams.abort(&mut leader.head, stream);
            out.answer(ticket, Outcome::default());
        }
        Ok(Command::Part(part)) => leader.take_part(state, request, part, ticket, now, out)?,
        Ok(command) => {
            let paused = leader.take_whole(state, request, command, ticket, now, out)?;
            if let Some((transaction, ticket)) = paused {
                leader.adopt(transaction, ticket, now, out)?;
            }
        }
    }
    Ok(())
}
