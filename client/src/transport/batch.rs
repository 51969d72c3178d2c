//! Batches small concurrent writes into `WriteMany` calls.
//!
//! No write waits for a batch to fill: a batch takes the writes of the tasks that were ready to
//! run, and a write with no other in flight is sent by itself. A batch is tried once. Each write
//! whose outcome the batch leaves unsettled is then sent alone, with the usual retries, which its
//! request id makes safe.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use futures_util::{future::join_all, stream};
use prost::encoding;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{Nodes, Timeout, final_error};
use crate::{
    Error, Reason, Result,
    v1::{Commit, WriteManyResponse, WriteResponse, write_result::Outcome},
};

/// The largest write that is batched. Above this, the overhead of a call is small beside the rows.
const SMALL_BYTES: usize = 4096;
/// Batches are kept small, because several calls in flight keep both client and node busy.
const WRITES_PER_CALL: usize = 32;
/// The tag of `WriteManyRequest.writes`.
const WRITES: u32 = 1;

/// An encoded `WriteRequest`, and the channel for its outcome. A retryable error, or a dropped
/// sender, leaves the write unsettled.
type QueuedWrite = (Bytes, oneshot::Sender<Result<Commit>>);

#[derive(Default)]
pub(super) struct Batcher {
    /// How many writes are in progress, batched or not.
    in_flight: AtomicUsize,
    /// The queue of the task that will send the next batches. The task closes it when it starts
    /// sending.
    queue: Mutex<Option<mpsc::UnboundedSender<QueuedWrite>>>,
}

/// Takes a write out of [`Batcher::in_flight`] when dropped.
struct InFlight<'a>(&'a AtomicUsize);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Nodes {
    /// Commits an encoded `WriteRequest`, which must have a request id.
    pub(crate) async fn write(self: &Arc<Nodes>, request: Bytes) -> Result<Option<Commit>> {
        let is_concurrent = self.batcher.in_flight.fetch_add(1, Relaxed) > 0;
        let _counted = InFlight(&self.batcher.in_flight);
        let mut is_in_doubt = false;
        if is_concurrent && request.len() <= SMALL_BYTES {
            match self.enqueue(request.clone()).await {
                Ok(Err(error)) if error.is_retryable() => {
                    is_in_doubt = error.reason == Reason::Unavailable
                }
                Ok(settled) => return settled.map(Some),
                Err(_) => is_in_doubt = true,
            }
        }
        let alone = self.unary("/sillage.v1.TableService/Write", request, Timeout::QUICK);
        let response: Result<WriteResponse> = alone.await;
        response.map(|response| response.commit).map_err(|error| final_error(error, is_in_doubt))
    }

    fn enqueue(self: &Arc<Nodes>, request: Bytes) -> oneshot::Receiver<Result<Commit>> {
        let (answer, answered) = oneshot::channel();
        let mut queue = self.batcher.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let left = match &*queue {
            Some(queue) => queue.send((request, answer)).err().map(|closed| closed.0),
            None => Some((request, answer)),
        };
        if let Some(first) = left {
            let (sender, rest) = mpsc::unbounded_channel();
            *queue = Some(sender);
            // A task, so that no write depends on another's being polled.
            tokio::spawn(self.clone().gather(first, rest));
        }
        answered
    }

    /// Yields once so that other ready tasks can enqueue their writes, and then sends the queue.
    async fn gather(
        self: Arc<Nodes>,
        first: QueuedWrite,
        mut rest: mpsc::UnboundedReceiver<QueuedWrite>,
    ) {
        tokio::task::yield_now().await;
        rest.close();
        let mut calls = vec![vec![first]];
        while let Some(write) = rest.recv().await {
            match calls.last_mut().filter(|call| call.len() < WRITES_PER_CALL) {
                Some(call) => call.push(write),
                None => calls.push(vec![write]),
            }
        }
        join_all(calls.into_iter().map(|writes| self.write_many(writes))).await;
    }

    async fn write_many(&self, writes: Vec<QueuedWrite>) {
        let mut request = Vec::with_capacity(writes.iter().map(|(write, _)| write.len() + 4).sum());
        writes.iter().for_each(|(write, _)| encoding::bytes::encode(WRITES, write, &mut request));
        let (index, path) = (self.current.load(Relaxed), "/sillage.v1.TableService/WriteMany");
        let call = self.node(index).client_streaming(path, stream::iter([request.into()]));
        let results = match timeout(Timeout::QUICK.limit(), call).await {
            Ok(Ok(WriteManyResponse { results })) => results,
            Ok(Err(status)) if !Error::from(status.clone()).is_retryable() => return,
            _ => {
                self.fail_over(index);
                return;
            }
        };
        self.note_reached();
        for ((_, answer), result) in writes.into_iter().zip(results) {
            let outcome = match result.outcome {
                Some(Outcome::Commit(commit)) => Ok(commit),
                Some(Outcome::Failure(failure)) => Err(Error::from(failure)),
                None => continue,
            };
            if outcome.as_ref().is_err_and(|error| error.reason == Reason::Unavailable) {
                self.fail_over(index);
            }
            let _ = answer.send(outcome);
        }
    }
}
