//! Starts and stops a node's threads, and runs those of the machine and the log reader. A thread
//! that fails, or panics, stops the process: the others cannot go on without it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use crossbeam_channel::Receiver;
use sillage_capture::LogReader;
use sillage_core::{
    Machine, MachineOutput, Outcome, Parts, Request,
    replication::{Proposal, RaftStatus},
    state::View,
};
use sillage_log::Index;
use sillage_proto::limits::ROW_BYTES;
use sillage_storage::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use super::{
    INBOUND_BYTES, Node, Profile, now,
    replica_thread::{Barrier, ReplicaInput, ReplicaThread},
    writes::REQUEST_ROOM_BYTES,
};
use crate::{Config, Failure, net::Tls, peer::Peers};

/// How often an idle thread looks at the time.
const IDLE: Duration = Duration::from_millis(250);
/// How long the machine waits for the rest of a call's writes.
const CORK_WAIT: Duration = Duration::from_millis(1);
/// How long captured work may stay unsynced. A restart applies at least that far before it serves.
const SYNC_EVERY: Duration = Duration::from_secs(30);

/// The caller of a request, and the room that the request takes.
pub type Ticket = (oneshot::Sender<Outcome>, OwnedSemaphorePermit);

#[expect(clippy::large_enum_variant, reason = "most are requests")]
pub enum MachineInput {
    Request(Request, Ticket),
    RaftStatus(RaftStatus),
    DiskFull(Option<String>),
    Stop,
}

/// The oldest entries that the machine and the log reader would need after a crash.
#[derive(Default)]
pub struct Needs {
    machine: AtomicU64,
    reader: AtomicU64,
}

impl Needs {
    pub fn least(&self) -> Index {
        self.machine.load(Ordering::Acquire).min(self.reader.load(Ordering::Acquire))
    }
}

pub struct Threads {
    node: Arc<Node>,
    stop_reader: Arc<AtomicBool>,
    handles: Vec<JoinHandle<()>>,
}

impl Node {
    /// Runs the parts. Failures come out of the channel.
    pub fn start(
        config: &Config,
        profile: Profile,
        tls: Arc<Tls>,
        parts: Parts<Barrier, Ticket>,
    ) -> Result<(Arc<Node>, Threads, mpsc::UnboundedReceiver<Failure>), Failure> {
        let ((to_replica, replica_inputs), (to_machine, machine_inputs)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
        let (raft_snapshot_source, Parts { replica, mut machine, reader }) =
            (parts.raft_snapshot_source(), parts);
        let (wake_reader, reader_wakes) = crossbeam_channel::bounded(1);
        let (failures, failed) = mpsc::unbounded_channel();
        let memory = crate::memory::budget(config.memory);
        machine.set_memory(memory.clone());
        let node = Arc::new(Node {
            profile,
            cluster: replica.progress().members.cluster,
            peers: Peers::new(tls.clone()),
            tls,
            throttle: Default::default(),
            awaits_secret: AtomicBool::new(config.admin_password.is_some()),
            is_ready: AtomicBool::new(false),
            changes: reader.changes().clone(),
            pins: machine.state().pins().clone(),
            wal: replica.wal().clone(),
            raft_snapshot_source,
            progress: watch::Sender::new(replica.progress().clone()),
            leader: watch::Sender::new(None),
            view: watch::Sender::new(machine.state().view().clone()),
            frontier: watch::Sender::new(reader.changes().frontier()),
            retiring: watch::Sender::new(false),
            needs_raft_snapshot: watch::Sender::new(0),
            disks: Default::default(),
            cleanup_clock: super::clock::load(&config.data, machine.state().view().time).into(),
            comparison: Default::default(),
            replica: to_replica,
            machine: to_machine,
            wake_reader,
            machine_nap: Default::default(),
            reader_nap: Default::default(),
            bells: Default::default(),
            pace: Default::default(),
            cork: Default::default(),
            shared_writes: Semaphore::new(1 << 15),
            inbound_room: Arc::new(Semaphore::new(INBOUND_BYTES)),
            request_room: Arc::new(Semaphore::new(REQUEST_ROOM_BYTES)),
            net_readers: Arc::new(Semaphore::new(16)),
            sort_bytes: 2 * config.settings.capture.sort_bytes,
            // Each can meet a change of two of the largest rows, and copy it.
            page_makers: Arc::new(Semaphore::new((memory.bytes() / (8 * ROW_BYTES)).clamp(2, 64))),
            memory,
            subscriptions: Arc::new(Semaphore::new(sillage_proto::limits::SUBSCRIPTIONS)),
            sessions: Arc::new(Semaphore::new(sillage_proto::limits::SESSIONS)),
            checked: Default::default(),
            insecure: config.insecure,
            own_token: uuid::Uuid::new_v4().to_string(),
            catalog: watch::Sender::new(()),
            exports: Arc::new(Semaphore::new(4)),
            failures,
        });
        let needs = Arc::new(Needs::default());
        let shared = || (node.clone(), needs.clone());
        let (for_machine, for_reader) = (shared(), shared());
        let stop_reader = Arc::new(AtomicBool::new(false));
        let stop = stop_reader.clone();
        let tick = config.election_timeout / config.settings.election_ticks as u32;
        let replica_thread = ReplicaThread::new(node.clone(), needs, tick);
        let handles = vec![
            node.spawn("replica", move || replica_thread.run(replica, &replica_inputs))?,
            node.spawn("machine", move || run_machine(machine, &machine_inputs, for_machine))?,
            node.spawn("log-reader", move || run_reader(reader, &reader_wakes, &stop, for_reader))?,
        ];
        Ok((node.clone(), Threads { node, stop_reader, handles }, failed))
    }

    fn spawn(
        &self,
        name: &'static str,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<JoinHandle<()>, Failure> {
        let failures = self.failures.clone();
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
}

impl Threads {
    /// Has each thread sync its work and end.
    pub fn finish(self) -> Result<(), Failure> {
        self.stop_reader.store(true, Ordering::Release);
        let _ = self.node.wake_reader.try_send(());
        let _ = self.node.replica.send(ReplicaInput::Stop);
        let _ = self.node.machine.send(MachineInput::Stop);
        self.handles
            .into_iter()
            .try_for_each(JoinHandle::join)
            .map_err(|_| Failure::internal("a thread failed"))
    }
}

type Shared = (Arc<Node>, Arc<Needs>);

struct Output<'a> {
    node: &'a Node,
}

impl MachineOutput<Ticket> for Output<'_> {
    fn propose(&mut self, proposal: Proposal) {
        let _ = self.node.replica.send(ReplicaInput::Propose(proposal));
    }

    fn applied(&mut self, view: &Arc<View>) {
        let old = self.node.view.send_replace(view.clone());
        self.node.catalog.send_if_modified(|()| !Arc::ptr_eq(&old.catalog, &view.catalog));
    }

    fn answer(&mut self, (caller, _): Ticket, outcome: Outcome) {
        let _ = caller.send(outcome);
    }
}

fn run_machine(
    mut machine: Machine<Ticket>,
    inputs: &Receiver<MachineInput>,
    (node, needs): Shared,
) -> Result<()> {
    let mut busy = true;
    loop {
        let first = if busy { None } else { inputs.recv_timeout(IDLE).ok() };
        drop(node.cork.try_write_for(CORK_WAIT));
        for input in first.into_iter().chain(inputs.try_iter().take(4096)) {
            match input {
                MachineInput::Request(request, ticket) => machine.submit(request, ticket),
                MachineInput::RaftStatus(progress) => machine.observe(&progress),
                MachineInput::DiskFull(node) => machine.set_disk_full(node),
                MachineInput::Stop => return machine.sync(),
            }
        }
        let before = machine.state().applied();
        busy = machine.step(&node.wal, now(), &mut Output { node: &node })?;

        needs.machine.store(machine.state().needs_from(), Ordering::Release);
        let follows = *node.leader.borrow() != Some(node.profile.id);
        if follows && !busy && machine.state().applied() > before {
            node.machine_nap.take_unless_watched(&node.view);
        }
    }
}

fn run_reader(
    mut reader: LogReader,
    wakes: &Receiver<()>,
    stop: &AtomicBool,
    (node, needs): Shared,
) -> Result<()> {
    let (mut busy, mut synced) = (true, Instant::now());
    loop {
        let _ = wakes.recv_timeout(if busy { Duration::ZERO } else { IDLE });
        if stop.load(Ordering::Acquire) {
            return reader.checkpoint();
        }
        let committed = node.progress.borrow().committed;
        let worked = reader.step(&*node.wal, committed, now().steady)?;
        if worked {
            node.frontier.send_replace(node.changes.frontier());
            node.bells.ring(reader.take_changed());
        }
        busy = worked && (node.changes.frontier().index() < committed || reader.has_lanes());
        if synced.elapsed() >= SYNC_EVERY {
            reader.checkpoint()?;
            node.bells.forget_unheard();
            synced = Instant::now();
        }
        needs.reader.store(reader.needs_from(), Ordering::Release);
        if worked && !busy {
            node.reader_nap.take_unless_watched(&node.frontier);
        }
    }
}
