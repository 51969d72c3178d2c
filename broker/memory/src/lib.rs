//! A node's memory budget, shared by everything that clients and jobs can make the node allocate.
//!
//! A piece of work holds a [`Lease`] for its estimated memory use, and grows the lease before it
//! allocates. The leases never add up to more than the budget. To grow, a lease must also leave
//! headroom in the budget, and a larger lease must leave more, so under pressure large work is
//! refused first while small work goes on.
//!
//! No call blocks, so leases cannot deadlock. Work that holds no lease may wait and ask again.

#![deny(missing_docs)]

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytesize::ByteSize;
use sillage_proto::{Error, Reason, Result};

/// Leases are rounded to a multiple of this, so that most resizes do not touch the shared counter.
const STEP_BYTES: usize = 16 << 10;
/// PostgreSQL's `out_of_memory`.
const SQLSTATE: &str = "53200";

/// A memory budget, shared by its clones. The default budget has no limit.
#[derive(Clone, Default)]
pub struct Memory(Option<Arc<Pool>>);

struct Pool {
    bytes: usize,
    used: AtomicUsize,
}

impl Memory {
    /// A budget of `bytes`.
    pub fn new(bytes: usize) -> Memory {
        Memory(Some(Arc::new(Pool { bytes, used: AtomicUsize::new(0) })))
    }

    /// The size of the budget.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |pool| pool.bytes)
    }

    /// The largest size of one lease, which leaves room for the same work's smaller leases.
    pub fn most_bytes(&self) -> usize {
        self.bytes() / 4 * 3
    }

    /// The total size of all leases.
    pub fn used(&self) -> usize {
        self.0.as_ref().map_or(0, |pool| pool.used.load(Relaxed))
    }

    /// An empty lease. `what` names the work in error messages, such as "the statement".
    pub fn lease(&self, what: &'static str) -> Lease {
        Lease { memory: self.clone(), what, bytes: AtomicUsize::new(0) }
    }

    /// A lease of `bytes`, which can be refused as [`Lease::resize`] describes.
    pub fn take(&self, what: &'static str, bytes: usize) -> Result<Lease> {
        let lease = self.lease(what);
        lease.resize(bytes).map(|()| lease)
    }
}

/// A share of a budget, which is returned when the lease is dropped.
pub struct Lease {
    memory: Memory,
    what: &'static str,
    bytes: AtomicUsize,
}

impl Lease {
    /// The budget that the lease draws on.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The size of the lease.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Grows the lease to at least `bytes`. Never shrinks it.
    pub fn cover(&self, bytes: usize) -> Result<()> {
        if bytes <= self.bytes() { Ok(()) } else { self.resize(bytes) }
    }

    /// Grows or shrinks the lease to `bytes` or a little more. Shrinking never fails, and a refusal
    /// leaves the lease as it was. The error is `OVERLOADED` if a retry can succeed once other work
    /// has ended, and otherwise `LIMIT_EXCEEDED`.
    pub fn resize(&self, bytes: usize) -> Result<()> {
        let (Some(pool), held) = (&self.memory.0, self.bytes()) else { return Ok(()) };
        if bytes <= held {
            if held - bytes >= 2 * STEP_BYTES || bytes == 0 {
                let kept = bytes.next_multiple_of(STEP_BYTES);
                pool.used.fetch_sub(self.bytes.swap(kept, Relaxed) - kept, Relaxed);
            }
            return Ok(());
        }
        let wanted = bytes.checked_next_multiple_of(STEP_BYTES).unwrap_or(usize::MAX);
        let room = pool.bytes - wanted.saturating_mul(32).min(pool.bytes / 8);
        if wanted > self.memory.most_bytes() {
            return Err(self.too_large(self.memory.most_bytes()));
        }
        let grow = |used: usize| Some(used + wanted - held).filter(|used| *used <= room);
        pool.used.fetch_update(Relaxed, Relaxed, grow).map_err(|_| self.busy())?;
        self.bytes.store(wanted, Relaxed);
        Ok(())
    }

    fn too_large(&self, most: usize) -> Error {
        let message = format!(
            "{} needs over {}, which is all that this node's memory allows; do less at a time, or \
             start the node with more --memory",
            self.what,
            ByteSize(most as u64)
        );
        Error::limit(most, message).with("sqlstate", SQLSTATE)
    }

    fn busy(&self) -> Error {
        let message =
            format!("other work holds the memory that {} needs on this node; try again", self.what);
        Error::new(Reason::Overloaded, message).with("sqlstate", SQLSTATE)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(pool) = &self.memory.0 {
            pool.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
        }
    }
}

/// A buffer that keeps its lease for as long as it lives, for use with `Bytes::from_owner`.
pub struct Leased<B, L = Lease> {
    /// The buffer.
    pub bytes: B,
    /// The lease that covers the buffer.
    pub lease: L,
}

impl<B: AsRef<[u8]>, L> AsRef<[u8]> for Leased<B, L> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn large_work_is_refused_first_and_leaves_room_for_small() {
        let memory = Memory::new(800 * MIB);
        let refusal = |bytes| memory.take("it", bytes).err().map(|error| error.reason);
        assert_eq!(refusal(601 * MIB), Some(Reason::LimitExceeded));
        assert_eq!(refusal(usize::MAX), Some(Reason::LimitExceeded));
        let mut held = Vec::new();
        for size in [100 * MIB, MIB, STEP_BYTES] {
            assert_eq!(refusal(size), None);
            held.extend(std::iter::from_fn(|| memory.take("it", size).ok()));
            assert_eq!(refusal(size), Some(Reason::Overloaded));
            assert!(memory.used() < memory.bytes());
        }
        drop(held);
        assert_eq!(memory.used(), 0);
    }

    #[test]
    fn a_lease_follows_its_size_and_a_refusal_changes_nothing() {
        let memory = Memory::new(8 * MIB);
        let lease = memory.take("it", 3 * MIB).unwrap();
        assert!(lease.resize(9 * MIB).is_err());
        lease.cover(MIB).unwrap();
        assert_eq!(memory.used(), 3 * MIB);
        lease.resize(MIB - 1).unwrap();
        assert_eq!(memory.used(), MIB);
        lease.resize(0).unwrap();
        assert_eq!(memory.used(), 0);
    }
}
