//! Builds a node's parts, starts and stops its threads, and runs the loops of the machine and
//! the log reader.
//!
//! A thread that fails or panics stops the process, as the others cannot go on without it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, Sender};
use sillage_capture::LogReader;
use sillage_core::{
    Machine, MachineOutput, Outcome, Parts, Upcoming, replication::Proposal, state::View,
};
use sillage_proto::limits;
use sillage_storage::Result;
use sillage_topic::Topics;
use tokio::sync::{Semaphore, mpsc};

use super::{
    Node, clock,
    logins::Logins,
    membership::Membership,
    now,
    pages::Pages,
    raft::{Barrier, Profile, Raft, ReplicaInput},
    reads::Reads,
    replica_thread::ReplicaThread,
    writes::{MachineInput, Ticket, Writes},
};
use crate::{Config, Failure, net::Tls};

/// How often an idle thread looks at the time.
const IDLE: Duration = Duration::from_millis(250);

/// How long the machine waits for the rest of a call's writes.
const BATCH_WAIT: Duration = Duration::from_millis(1);

/// How long captured work may stay unsynced. A restart applies at least that far before it serves.
const SYNC_EVERY: Duration = Duration::from_secs(30);

pub struct Threads {
    node: Arc<Node>,
    stop_reader: Arc<AtomicBool>,
    handles: Vec<JoinHandle<()>>,
}

/// Runs the parts. Failures come out of the channel.
pub fn start(
    config: &Config,
    profile: Profile,
    tls: Arc<Tls>,
    parts: Parts<Barrier, Ticket>,
) -> Result<(Arc<Node>, Threads, mpsc::UnboundedReceiver<Failure>), Failure> {
    let (to_replica, replica_inputs) = crossbeam_channel::unbounded();
    let (to_machine, machine_inputs) = crossbeam_channel::unbounded();
    let raft_snapshot_source = parts.raft_snapshot_source();
    let Parts { replica, mut machine, reader } = parts;
    let (wake_reader, reader_wakes) = crossbeam_channel::bounded(1);
    let (failures, failed) = mpsc::unbounded_channel();
    let memory = crate::memory::budget(config.memory);
    machine.set_memory(memory.clone());
    let raft = Arc::new(Raft::new(profile, tls.clone(), &replica, to_replica));
    let (state, changes) = (machine.state(), reader.changes().clone());
    let topics = Topics::new(changes.clone(), crate::memory::store_bytes(config.memory) / 6);
    let reads =
        Arc::new(Reads::new(raft.clone(), state, (changes, topics), wake_reader, failures.clone()));
    let clock = clock::load(&config.data, state.view().time);
    let node = Arc::new(Node {
        pages: Pages::new(reads.clone(), memory.clone(), 2 * config.settings.capture.sort_bytes),
        writes: Writes::new(raft.clone(), reads.clone(), to_machine),
        logins: Logins::new(reads.clone(), tls.clone(), config),
        membership: Membership::new(raft.clone(), reads.clone(), tls.clone(), clock),
        raft,
        reads,
        tls,
        memory,
        subscriptions: Arc::new(Semaphore::new(limits::SUBSCRIPTIONS)),
        sessions: Arc::new(Semaphore::new(limits::SESSIONS)),
        is_ready: AtomicBool::new(false),
        raft_snapshot_source,
        exports: Arc::new(Semaphore::new(4)),
        failures,
    });
    let (for_machine, for_reader) = (node.clone(), node.clone());
    let stop_reader = Arc::new(AtomicBool::new(false));
    let stop = stop_reader.clone();
    let tick = config.election_timeout / config.settings.election_ticks as u32;
    let replica_thread = ReplicaThread::new(node.clone(), tick);
    // It is as long as the sources' backlog, which they bound. It closes with the machine's thread.
    let (to_prefetch, upcoming) = crossbeam_channel::unbounded();
    let (prefetcher, reads) = (machine.prefetcher(), node.reads.clone());
    let prefetch = move |commit| prefetcher.fetch(&reads.own_view().catalog.clone(), commit);
    let handles = vec![
        spawn(&node, "replica", move || replica_thread.run(replica, &replica_inputs))?,
        spawn(&node, "machine", move || {
            run_machine(machine, &machine_inputs, &to_prefetch, &for_machine)
        })?,
        spawn(&node, "prefetch", move || upcoming.iter().try_for_each(prefetch))?,
        spawn(&node, "log-reader", move || run_reader(reader, &reader_wakes, &stop, &for_reader))?,
    ];
    Ok((node.clone(), Threads { node, stop_reader, handles }, failed))
}

fn spawn(
    node: &Node,
    name: &'static str,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<JoinHandle<()>, Failure> {
    let failures = node.failures.clone();
    let run = move || {
        let failure = match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => return,
            Ok(Err(fault)) => fault.into(),
            Err(_) => Failure::internal(format!("the {name} thread failed, as said above")),
        };
        let _ = failures.send(failure);
    };
    std::thread::Builder::new().name(name.into()).spawn(run).map_err(Failure::internal)
}

impl Threads {
    /// Has each thread sync its work and end.
    pub fn finish(self) -> Result<(), Failure> {
        self.stop_reader.store(true, Ordering::Release);
        let _ = self.node.reads.wake_reader.try_send(());
        let _ = self.node.raft.replica.send(ReplicaInput::Stop);
        let _ = self.node.writes.machine.send(MachineInput::Stop);
        let joined = self.handles.into_iter().try_for_each(JoinHandle::join);
        joined.map_err(|_| Failure::internal("a thread failed"))
    }
}

struct Output<'a> {
    node: &'a Node,
}

impl MachineOutput<Ticket> for Output<'_> {
    fn propose(&mut self, proposal: Proposal) {
        let _ = self.node.raft.replica.send(ReplicaInput::Propose(proposal));
    }

    fn applied(&mut self, view: &Arc<View>) {
        let old = self.node.reads.view.send_replace(view.clone());
        self.node.reads.catalog.send_if_modified(|()| !Arc::ptr_eq(&old.catalog, &view.catalog));
    }

    fn answer(&mut self, (caller, _): Ticket, outcome: Outcome) {
        let _ = caller.send(outcome);
    }
}

fn run_machine(
    mut machine: Machine<Ticket>,
    inputs: &Receiver<MachineInput>,
    prefetch: &Sender<Upcoming>,
    node: &Node,
) -> Result<()> {
    let mut busy = true;
    loop {
        let first = if busy { None } else { inputs.recv_timeout(IDLE).ok() };
        drop(node.writes.batching.try_write_for(BATCH_WAIT));
        for input in first.into_iter().chain(inputs.try_iter().take(4096)) {
            match input {
                MachineInput::Request(request, ticket) => {
                    let _ = machine.submit(request, ticket).map(|commit| prefetch.send(commit));
                }
                MachineInput::RaftStatus(status) => machine.observe(&status),
                MachineInput::DiskFull(node) => machine.set_disk_full(node),
                MachineInput::Stop => return machine.sync(),
            }
        }
        let before = machine.state().applied();
        busy = machine.step(&node.raft.wal, now(), &mut Output { node })?;

        node.raft.needs.machine.store(machine.state().needs_from(), Ordering::Release);
        if !node.raft.leads() && !busy && machine.state().applied() > before {
            node.reads.machine_linger.wait_unless_watched(&node.reads.view);
        }
    }
}

fn run_reader(
    mut reader: LogReader,
    wakes: &Receiver<()>,
    stop: &AtomicBool,
    node: &Node,
) -> Result<()> {
    let (mut busy, mut synced) = (true, Instant::now());
    loop {
        let _ = wakes.recv_timeout(if busy { Duration::ZERO } else { IDLE });
        if stop.load(Ordering::Acquire) {
            return reader.checkpoint();
        }
        let committed = node.raft.status.borrow().committed;
        let worked = reader.step(&*node.raft.wal, committed, now().steady)?;
        if worked {
            node.reads.frontier.send_replace(node.reads.changes.frontier());
            node.reads.notifier.notify(reader.take_changed());
        }
        busy = worked && (node.reads.changes.frontier().index() < committed || reader.has_lanes());
        if synced.elapsed() >= SYNC_EVERY {
            reader.checkpoint()?;
            node.reads.notifier.forget_unwatched();
            synced = Instant::now();
        }
        node.raft.needs.reader.store(reader.needs_from(), Ordering::Release);
        if worked && !busy {
            node.reads.reader_linger.wait_unless_watched(&node.reads.frontier);
        }
    }
}
