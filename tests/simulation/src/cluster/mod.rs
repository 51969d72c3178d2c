//! The nodes, the network between them, and the scheduling of their threads.
//!
//! A node is named by its place in [`Cluster::nodes`], and its id is that place plus one. A step
//! that fails counts as a crash if the node's disk was told to fail, and otherwise as a violation.

mod disk;
mod network;
mod node;
mod process;

pub use network::{Echoes, Network, Weather};
pub use node::{FILEGROUP, Lifecycle, Node, tiny_settings};
use process::StepContext;
pub use process::{MachineInput, Process, ReplicaInput, TICK};
use sillage_core::{
    Folder,
    replication::{Members, Message, NodeId, Seat},
};
use sillage_log::time::Micros;

use crate::{
    check,
    env::{Env, MILLI, SECOND},
    event::{Event, Thread},
    ledger::Ledger,
    paths::Path,
    verdict::{Checker, Verdict, Violation},
};

/// How a process ends.
#[derive(Clone, Copy, Debug)]
pub enum Crash {
    /// The machine loses power, so what was not synced is lost or torn.
    PowerCut,
    /// Only the process dies, so what was not synced survives until a later power cut.
    Kill,
}

pub struct Cluster {
    pub env: Env,
    pub ledger: Ledger,
    pub network: Network,
    pub nodes: Vec<Node>,
    /// Whether faults are being injected.
    pub stormy: bool,
}

pub fn place_of(id: NodeId) -> usize {
    id as usize - 1
}

impl Cluster {
    /// A cluster of `size` founders, which are about to start.
    pub fn new(seed: u64, size: usize) -> Cluster {
        let (ledger, network, nodes) = Default::default();
        let mut cluster = Cluster { env: Env::new(seed), ledger, network, nodes, stormy: false };
        (0..size).for_each(|_| _ = cluster.add_node(None));
        let list = cluster.nodes.iter().map(|node| node.as_member(Seat::Voter)).collect();
        let members = Members { cluster: 1, index: 0, list };
        for (n, node) in cluster.nodes.iter_mut().enumerate() {
            node.format(members.clone()).expect("a new disk works");
            cluster.env.schedule(0, Event::Start(n));
        }
        cluster
    }

    /// Adds a computer with an empty disk.
    pub fn add_node(&mut self, name: Option<String>) -> usize {
        let id = self.nodes.len() as NodeId + 1;
        let name = name.unwrap_or_else(|| format!("n{id}"));
        let settings = tiny_settings(&mut self.env.random);
        self.nodes.push(Node { id, name, settings, ..Node::default() });
        place_of(id)
    }

    /// The process of node `n`, unless it is down or paused.
    pub fn serving(&self, n: usize) -> Option<&Process> {
        self.nodes[n].serving(self.env.now)
    }

    pub fn members(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&n| self.nodes[n].lifecycle == Lifecycle::Member).collect()
    }

    pub fn any_member(&mut self) -> usize {
        let members = self.members();
        members[self.env.random.usize(..members.len())]
    }

    /// The node that leads in the highest term.
    pub fn leader(&self) -> Option<usize> {
        let term = |n: usize| {
            let status = &self.nodes[n].process.as_ref()?.status;
            status.reign.map(|_| (status.term, n))
        };
        (0..self.nodes.len()).filter_map(term).max().map(|(_, n)| n)
    }

    pub fn handle(&mut self, event: Event) -> Verdict {
        match event {
            Event::Wake(_) => unreachable!("tasks are woken by their executor"),
            Event::Start(n) => return self.start(n),
            Event::Step(n, thread) => return self.step(n, thread),
            Event::Deliver { from, to, message } => {
                self.tell_replica(to, ReplicaInput::Message(self.nodes[from].id, message));
            }
            Event::Submit { to, request, caller } => {
                if let Some(process) = &mut self.nodes[to].process {
                    process.applier.inputs.push(MachineInput::Request(request, caller));
                    self.wake(to, Thread::Machine);
                }
            }
        }
        Ok(())
    }

    pub fn tell_replica(&mut self, n: usize, input: ReplicaInput) {
        if let Some(process) = &mut self.nodes[n].process {
            process.inputs.push(input);
            self.wake(n, Thread::Replica);
        }
    }

    /// Schedules a step of one thread, after a short random delay.
    pub fn wake(&mut self, n: usize, thread: Thread) {
        let most = if self.env.one_in(20) { 30 * MILLI } else { MILLI };
        let at = self.env.now + self.env.random.i64(1..most);
        self.wake_at(n, thread, at);
    }

    fn wake_at(&mut self, n: usize, thread: Thread, at: Micros) {
        let node = &mut self.nodes[n];
        let at = at.max(node.stalled_until[thread as usize]);
        if node.due[thread as usize].is_none_or(|due| at < due) {
            node.due[thread as usize] = Some(at);
            self.env.schedule(at, Event::Step(n, thread));
        }
    }

    fn step(&mut self, n: usize, thread: Thread) -> Verdict {
        let Cluster { env, ledger, nodes, .. } = self;
        let node = &mut nodes[n];
        if node.due[thread as usize].take_if(|due| *due == env.now).is_none() {
            return Ok(());
        }
        if node.stalled_until[thread as usize] > env.now {
            self.wake(n, thread);
            return Ok(());
        }
        let now = node.clocks(env);
        let Some(process) = &mut node.process else { return Ok(()) };
        let mut context = StepContext { env, ledger, now, sent: Vec::new() };
        let committed = process.status.committed;
        let stepped = match thread {
            Thread::Replica => process.step_replica(&mut context),
            Thread::Machine => process.step_machine(&mut context),
            Thread::Reader => process.step_reader(&mut context),
        };
        let has_input = [
            !process.inputs.is_empty(),
            !process.applier.inputs.is_empty(),
            process.status.committed > committed,
        ];
        let StepContext { sent, .. } = context;
        env.reach_if(node.disk.spilled(), Path::StreamSpilled);
        env.reach_if(node.disk.began_segment(), Path::ChangeSegment);
        sent.into_iter().for_each(|(to, message)| self.send(n, place_of(to), message));
        match stepped {
            Ok(next) => self.wake_at(n, thread, next),
            Err(violation) => return self.failed(n, violation, Path::CrashInsideStep),
        }
        for thread in Thread::ALL.into_iter().filter(|&thread| has_input[thread as usize]) {
            self.wake(n, thread);
        }
        Ok(())
    }

    fn send(&mut self, from: usize, to: usize, message: Message) {
        if !self.network.passes(from, to) || self.nodes[to].process.is_none() {
            if self.env.one_in(4) {
                self.tell_replica(from, ReplicaInput::LostContact(self.nodes[to].id));
            }
            return;
        }
        if let Some(echoes) = self.network.echoes.as_mut().filter(|echoes| echoes.to == to) {
            echoes.heard.push((from, message.clone()));
        }
        for at in self.network.arrivals(&mut self.env) {
            self.env.schedule(at, Event::Deliver { from, to, message: message.clone() });
        }
    }

    /// Handles an error on node `n`. If its disk was told to fail, the node crashes and `path` is
    /// counted. Any other error is a violation.
    pub fn failed(&mut self, n: usize, mut violation: Violation, path: Path) -> Verdict {
        if !violation.is_outage() {
            violation.detail = format!("on node {}, {}", self.nodes[n].id, violation.detail);
            return Err(violation);
        }
        self.env.reach(path);
        let crash = if self.env.one_in(4) { Crash::Kill } else { Crash::PowerCut };
        let down_for = self.env.random.i64(1..SECOND);
        self.crash(n, crash, down_for);
        Ok(())
    }

    /// Ends a node's process. It starts again after `down_for`.
    pub fn crash(&mut self, n: usize, crash: Crash, down_for: Micros) {
        let (node, env) = (&mut self.nodes[n], &mut self.env);
        env.tell(format!("{} crashes: {crash:?}", node.id));
        (node.process, node.stalled_until, node.down_until) = (None, [0; 3], env.now + down_for);
        match crash {
            Crash::PowerCut => node.disk.memory.cut_power(&mut env.random),
            Crash::Kill => node.disk.memory.fail_after(u32::MAX),
        }
        env.reach(if matches!(crash, Crash::Kill) { Path::ProcessKilled } else { Path::PowerCut });
        env.schedule(node.down_until, Event::Start(n));
    }

    /// Stops a node for good.
    pub fn retire(&mut self, n: usize) {
        self.env.tell(format!("{} is gone", self.nodes[n].id));
        (self.nodes[n].process, self.nodes[n].lifecycle) = (None, Lifecycle::Gone);
    }

    fn start(&mut self, n: usize) -> Verdict {
        let (node, env) = (&mut self.nodes[n], &mut self.env);
        if node.process.is_some()
            || node.lifecycle != Lifecycle::Member
            || node.down_until > env.now
        {
            return Ok(());
        }
        if self.stormy && env.one_in(8) {
            node.disk.memory.fail_after(env.random.u32(..40));
        }
        let seed = env.random.u64(..);
        let start = |mut folder: Folder| Ok((folder.start(&node.settings, seed)?, folder));
        match node.folder().and_then(start) {
            Ok((parts, folder)) => {
                let process = node.process.insert(Process::new(folder, parts));
                let (applied, captured) = (process.view().lsn, process.changes().frontier());
                env.tell(format!("{} starts: applied {applied}, captured {captured}", node.id));
                node.starts += 1;
                check::durable_recovery(&self.ledger, process.view(), process.changes())?;
                Thread::ALL.into_iter().for_each(|thread| self.wake(n, thread));
                Ok(())
            }
            Err(error) => {
                let violation = Violation::from(error).blaming(Checker::Durable);
                self.failed(n, violation, Path::CrashInsideStart)
            }
        }
    }
}
