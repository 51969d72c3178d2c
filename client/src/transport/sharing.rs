//! Small writes that are made at the same moment share one `WriteMany` call.
//!
//! Nothing waits for company: a call takes the writes of the tasks that were ready to run, and a lone
//! write goes by itself. A shared call is tried once. Each write that it leaves unsettled is then sent
//! alone, with all the usual retries, which its request id makes safe.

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

use super::{Nodes, Patience, last_word};
use crate::{
    Error, Reason, Result,
    v1::{Commit, WriteManyResponse, WriteResponse, write_result::Outcome},
};

/// Above this, a call of its own costs little beside the rows.
const SMALL_BYTES: usize = 4096;
/// Several calls in flight keep both ends busy.
const WRITES_PER_CALL: usize = 32;
/// The tag of `WriteManyRequest.writes`.
const WRITES: u32 = 1;

/// A retryable error, or dropping the sender, leaves the write unsettled.
type Waiting = (Bytes, oneshot::Sender<Result<Commit>>);

#[derive(Default)]
pub(super) struct Sharing {
    in_flight: AtomicUsize,
    /// To the task that will send the next calls. That closes it as it starts them.
    queue: Mutex<Option<mpsc::UnboundedSender<Waiting>>>,
}

struct InFlight<'a>(&'a AtomicUsize);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Nodes {
    /// Runs an encoded `WriteRequest` that has a request id.
    pub(crate) async fn write(self: &Arc<Nodes>, request: Bytes) -> Result<Option<Commit>> {
        let has_company = self.sharing.in_flight.fetch_add(1, Relaxed) > 0;
        let _counted = InFlight(&self.sharing.in_flight);
        let mut is_in_doubt = false;
        if has_company && request.len() <= SMALL_BYTES {
            match self.enqueue(request.clone()).await {
                Ok(Err(error)) if error.is_retryable() => {
                    is_in_doubt = error.reason == Reason::Unavailable
                }
                Ok(settled) => return settled.map(Some),
                Err(_) => is_in_doubt = true,
            }
        }
        let alone = self.unary("/sillage.v1.TableService/Write", request, Patience::QUICK);
        let response: Result<WriteResponse> = Box::pin(alone).await;
        response.map(|response| response.commit).map_err(|error| last_word(error, is_in_doubt))
    }

    fn enqueue(self: &Arc<Nodes>, request: Bytes) -> oneshot::Receiver<Result<Commit>> {
        let (answer, answered) = oneshot::channel();
        let mut queue = self.sharing.queue.lock().unwrap_or_else(PoisonError::into_inner);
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

    async fn gather(self: Arc<Nodes>, first: Waiting, mut rest: mpsc::UnboundedReceiver<Waiting>) {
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

    async fn write_many(&self, writes: Vec<Waiting>) {
        let mut request = Vec::with_capacity(writes.iter().map(|(write, _)| write.len() + 4).sum());
        writes.iter().for_each(|(write, _)| encoding::bytes::encode(WRITES, write, &mut request));
        let (place, path) = (self.current.load(Relaxed), "/sillage.v1.TableService/WriteMany");
        let call = self.node(place).send(path, stream::iter([request.into()]));
        let results = match timeout(Patience::QUICK.limit(), call).await {
            Ok(Ok(WriteManyResponse { results })) => results,
            Ok(Err(status)) if !Error::from(status.clone()).is_retryable() => return,
            _ => {
                self.leave(place);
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
                self.leave(place);
            }
            let _ = answer.send(outcome);
        }
    }
}
