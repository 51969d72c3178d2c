//! One stream of Raft messages to one peer.
//!
//! Raft tolerates lost messages, so sending never waits: a link drops a message that does not fit
//! its queue. A link whose connection fails is finished, and the replica's thread opens a new one.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use sillage_core::replication::Message;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinHandle,
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::wire::{Envelope, Opening};
use crate::net::Tls;

const QUEUE_BYTES: usize = 32 << 20;
/// How long a link that failed counts as alive, so that a peer that is down is not dialled in a loop.
const PAUSE: Duration = Duration::from_millis(40);

pub struct Link {
    queue: mpsc::UnboundedSender<(Envelope, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    task: JoinHandle<()>,
}

impl Link {
    pub fn open(runtime: &Handle, address: String, tls: Arc<Tls>, opening: Opening) -> Link {
        let (queue, queued) = mpsc::unbounded_channel();
        let task = crate::task::spawn_on(runtime, async move {
            let first = Envelope { opening: Some(opening), ..Envelope::default() };
            let rest = UnboundedReceiverStream::new(queued).map(|(envelope, _)| envelope);
            if let Ok(mut client) = super::client(&address, &tls)
                && let Err(status) = client.raft(stream::iter([first]).chain(rest)).await
            {
                tracing::debug!(address, "link ended: {}", status.message());
            }
            tokio::time::sleep(PAUSE).await;
        });
        Link { queue, room: Arc::new(Semaphore::new(QUEUE_BYTES)), task }
    }

    pub fn is_over(&self) -> bool {
        self.task.is_finished()
    }

    /// Says whether the message was queued.
    pub fn send(&self, message: Message, disk_full: bool) -> bool {
        let permit =
            self.room.clone().try_acquire_many_owned(message.weight().min(QUEUE_BYTES) as u32);
        let envelope = Envelope { opening: None, message: Some(message), disk_full };
        permit.is_ok_and(|permit| self.queue.send((envelope, permit)).is_ok())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}
