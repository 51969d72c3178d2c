//! A cap on one kind of buffer, inside the node's memory budget, so that one kind cannot take the
//! whole budget and starve the others.

use std::sync::Arc;

use bytes::Bytes;
use sillage_memory::{Lease, Memory};
use sillage_proto::{Error, Reason, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub struct Room {
    cap: Arc<Semaphore>,
    memory: Memory,
    /// What it holds, for an error.
    what: &'static str,
    /// How many times a buffer is in memory before its call is done with it.
    copies: usize,
}

/// Room, until it is dropped.
pub struct Held {
    permit: OwnedSemaphorePermit,
    lease: Lease,
}

impl Room {
    pub fn new(what: &'static str, cap_bytes: usize, copies: usize, memory: &Memory) -> Room {
        Room { cap: Arc::new(Semaphore::new(cap_bytes)), memory: memory.clone(), what, copies }
    }

    fn permit(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let message = "this node has more calls than it can take; try again";
        let permit = self.cap.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
        permit.map_err(|_| Error::new(Reason::Overloaded, message))
    }

    pub fn take(&self, bytes: usize) -> Result<Held> {
        let lease = self.memory.take(self.what, self.copies * bytes)?;
        Ok(Held { permit: self.permit(bytes)?, lease })
    }

    pub fn grow(&self, held: &mut Held, more_bytes: usize) -> Result<()> {
        held.permit.merge(self.permit(more_bytes)?);
        held.lease.cover(self.copies * held.permit.num_permits())
    }

    /// An answer that holds its room until the connection has sent it.
    pub fn hold_answer(&self, bytes: Bytes) -> Result<Bytes> {
        // Not OVERLOADED, which would say that nothing was written.
        let message = "too many answers wait for slow readers on this node; try again";
        let held = self.take(bytes.len()).map_err(|error| match error.reason {
            Reason::Overloaded => Error::new(Reason::Unavailable, message),
            _ => error,
        })?;
        Ok(Bytes::from_owner(sillage_memory::Leased { bytes, lease: held }))
    }
}
