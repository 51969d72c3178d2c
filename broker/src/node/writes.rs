//! Takes requests to the leader, whichever node that is, and retries them if the leader changes.
//!
//! A request with no request id is given one here, so a retry takes effect once. Requests that wait
//! for this node's machine are bounded in bytes, which is the backpressure on writers.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use prost::Message;
use sillage_core::{
    Command, Outcome, Part, Request,
    replication::{NodeId, RaftStatus},
};
use sillage_log::time;
use sillage_proto::{Error, Reason, Result, limits, v1::RequestId};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    Node, PATIENCE, now,
    raft::{Raft, no_leader},
    reads::Reads,
    unavailable,
};
use crate::{
    meters::METERS,
    peer::{self, wire::Ask},
};

/// The size of the requests that the machine has yet to answer.
const REQUEST_ROOM_BYTES: usize = limits::REQUEST_BYTES;

/// What a request counts for beside its size.
const REQUEST_OVERHEAD_BYTES: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
enum OnLock {
    Wait,
    Fail,
}

/// The way to the leader's machine, which may be this node's.
pub struct Writes {
    raft: Arc<Raft>,
    reads: Arc<Reads>,
    pub(super) machine: crossbeam_channel::Sender<MachineInput>,
    /// While a call holds this for reading, the machine waits a little for more of its requests.
    pub(super) batching: parking_lot::RwLock<()>,
    /// Backpressure: a permit for each byte of the requests that the machine has yet to answer.
    request_room: Arc<Semaphore>,
    /// Bounds the transactions in flight of the calls that hold several.
    pub shared_writes: Semaphore,
}

impl Writes {
    pub fn new(
        raft: Arc<Raft>,
        reads: Arc<Reads>,
        machine: crossbeam_channel::Sender<MachineInput>,
    ) -> Writes {
        let (request_room, shared_writes) =
            (Arc::new(Semaphore::new(REQUEST_ROOM_BYTES)), Semaphore::new(1 << 15));
        Writes { raft, reads, machine, batching: Default::default(), request_room, shared_writes }
    }

    /// Has this node's machine answer a request of `bytes`.
    pub async fn submit_here(&self, bytes: usize, request: Request) -> Outcome {
        match self.enqueue(bytes, request).await {
            Ok(outcome) => outcome.await,
            Err(error) => error.into(),
        }
    }

    /// Hands a request to this node's machine, which takes them in the order of these calls.
    pub async fn enqueue(
        &self,
        bytes: usize,
        request: Request,
    ) -> Result<impl Future<Output = Outcome> + use<>> {
        let weight = (bytes + REQUEST_OVERHEAD_BYTES).min(REQUEST_ROOM_BYTES) as u32;
        let room = match self.request_room.clone().try_acquire_many_owned(weight) {
            Ok(room) => Some(room),
            Err(_) => timeout(PATIENCE, self.request_room.clone().acquire_many_owned(weight))
                .await
                .ok()
                .and_then(Result::ok),
        };
        let busy = || {
            Error::new(Reason::Overloaded, "the leader has more writes than it can take; try again")
        };
        let ((caller, outcome), started) = (oneshot::channel::<Outcome>(), Instant::now());
        let _ = self.machine.send(MachineInput::Request(request, (caller, room.ok_or_else(busy)?)));
        Ok(async move {
            let stopping = |_| unavailable("the node is stopping; try another").into();
            let outcome = outcome.await.unwrap_or_else(stopping);
            if outcome.commit.is_some() {
                METERS.commit.observe(started.elapsed().as_secs_f64());
            }
            outcome
        })
    }

    /// Starts `writes` before the machine takes any of them, so that they share an entry.
    pub async fn together<F: Future>(&self, writes: impl Iterator<Item = F>) -> Vec<F::Output> {
        let mut all = pin!(join_all(writes));
        let started = poll_fn(|context| {
            let _batching = self.batching.read();
            Poll::Ready(all.as_mut().poll(context))
        });
        match started.await {
            Poll::Ready(outcomes) => outcomes,
            Poll::Pending => all.await,
        }
    }

    /// One try. `request` saves decoding `encoded`.
    async fn submit_to(
        &self,
        leader: NodeId,
        encoded: &Bytes,
        request: Option<Request>,
    ) -> Result<Outcome> {
        if leader == self.raft.profile.id {
            let request = request.map_or_else(|| peer::decode(encoded.clone()), Ok)?;
            return self.submit_here(encoded.len(), request).await.into_result();
        }
        drop(request);
        // On the heap, as it would make every write's future several times as large.
        Box::pin(async {
            tokio::select! {
                biased;
                reply = self.raft.call_peer(leader, Ask::Submit(encoded.clone())) => peer::decode::<Outcome>(reply?)?.into_result(),
                () = self.raft.leader_lost(leader) => Err(no_leader()),
            }
        }).await
    }

    /// Runs a request, and gives the leader that answered too.
    async fn submit_anywhere(
        &self,
        request: Request,
        on_lock: OnLock,
    ) -> Result<(Outcome, NodeId)> {
        let (encoded, mut request) = (Bytes::from(request.encode_to_vec()), Some(request));
        let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(2));
        let mut in_doubt = None;
        loop {
            let leader = self.raft.find_leader(deadline).await?;
            let error = match self.submit_to(leader, &encoded, request.take()).await {
                Ok(outcome) => return Ok((outcome, leader)),
                Err(error) => error,
            };
            if (error.reason == Reason::Locked && on_lock == OnLock::Fail)
                || !error.is_retryable()
                || Instant::now() >= deadline
                || *self.raft.retiring.borrow()
            {
                // OVERLOADED says that nothing was written, without having looked for the id.
                let earlier = in_doubt.filter(|_| error.reason == Reason::Overloaded);
                return Err(earlier.unwrap_or(error));
            }
            in_doubt = in_doubt.or(Some(error).filter(|error| error.reason == Reason::Unavailable));
            tokio::select! {
                () = sleep(pause) => pause = Duration::from_millis(100).min(pause * 2),
                () = self.raft.leader_lost(leader) => {}
            }
        }
    }

    /// Runs a request that rests on an earlier state, and has it worked out again if that changed.
    pub async fn submit_computed<F: Future<Output = Result<Request>>>(
        &self,
        compute: impl Fn() -> F,
    ) -> Result<Outcome> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.submit(compute().await?).await {
                Err(error) if error.reason == Reason::Locked && Instant::now() < deadline => {}
                result => return result,
            }
        }
    }

    /// Runs a request.
    pub async fn submit(&self, request: Request) -> Result<Outcome> {
        // What was worked out before the lock is stale after it.
        let is_precomputed = request.command.as_ref().is_some_and(Command::is_precomputed);
        self.submit_with(request, if is_precomputed { OnLock::Fail } else { OnLock::Wait }).await
    }

    pub async fn submit_unless_locked(&self, request: Request) -> Result<Outcome> {
        self.submit_with(request, OnLock::Fail).await
    }

    async fn submit_with(&self, mut request: Request, on_lock: OnLock) -> Result<Outcome> {
        request.validate()?;
        if request.id.is_none() && !request.command.as_ref().is_some_and(Command::is_idempotent) {
            let token = uuid::Uuid::now_v7().simple().to_string();
            let first_sent =
                Some(time::to_timestamp(now().wall.max(self.reads.view.borrow().time)));
            request.id = Some(RequestId { token, first_sent });
        }
        Ok(self.submit_anywhere(request, on_lock).await?.0)
    }
}

/// A streamed transaction. All its parts go to one leader. Dropping it aborts it.
pub struct WriteStream {
    node: Arc<Node>,
    number: u64,
    parts: u64,
    /// Set while the transaction is open.
    leader: Option<NodeId>,
}

impl WriteStream {
    pub fn new(node: Arc<Node>) -> WriteStream {
        WriteStream { node, number: fastrand::u64(..), parts: 0, leader: None }
    }

    /// Runs the next part. `header` counts only for the first. An outcome with a commit is the end,
    /// which comes early if the transaction has committed before.
    pub async fn send(&mut self, header: Request, part: Part) -> Result<Outcome> {
        let commit = part.commit;
        let command =
            Some(Command::Part(Part { stream: self.number, ordinal: self.parts, ..part }));
        self.parts += 1;
        let writes = &self.node.writes;
        let outcome = match self.leader {
            None if commit => writes.submit(Request { command, ..header }).await?,
            None => {
                self.leader = *self.node.raft.leader.borrow();
                let request = Request { command, ..header };
                let (outcome, leader) = writes.submit_anywhere(request, OnLock::Wait).await?;
                self.leader = Some(leader);
                outcome
            }
            Some(leader) => {
                let request = Request { command, ..Request::default() };
                let encoded = request.encode_to_vec().into();
                let outcome = writes.submit_to(leader, &encoded, Some(request)).await;
                outcome.map_err(|error| match error.reason {
                    Reason::Unavailable if !commit => {
                        let message = "the leader changed, and nothing was written; send the transaction again from its start";
                        Error::new(Reason::TransactionAborted, message)
                    }
                    _ => error,
                })?
            }
        };
        self.leader.take_if(|_| outcome.commit.is_some());
        Ok(outcome)
    }
}

impl Drop for WriteStream {
    /// Frees the locks now. If this is lost, the leader frees them when the stream has been idle.
    fn drop(&mut self) {
        let (Some(leader), Ok(runtime)) = (self.leader, tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let node = self.node.clone();
        let abort = Request { command: Some(Command::Abort(self.number)), ..Request::default() };
        crate::task::spawn_on(&runtime, async move {
            node.writes.submit_to(leader, &abort.encode_to_vec().into(), None).await
        });
    }
}

/// The caller of a request, and the room that the request takes.
pub type Ticket = (oneshot::Sender<Outcome>, OwnedSemaphorePermit);

#[expect(clippy::large_enum_variant, reason = "most are requests")]
pub enum MachineInput {
    Request(Request, Ticket),
    RaftStatus(RaftStatus),
    DiskFull(Option<String>),
    Stop,
}
