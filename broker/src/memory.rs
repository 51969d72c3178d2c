//! Divides a node's memory.
//!
//! A fixed part is in use whatever callers do: the program, the store's memtables, the caches of the log and of topics,
//! and the queues between peers. Five eighths of the rest are the budget that statements,
//! transactions, calls, pages and jobs lease from. The remainder covers the allocator's slack, and
//! the one large commit that the node may be applying.

use sillage_memory::Memory;
use sillage_storage::store::OsEngines;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::Failure;

/// The least that `--memory` can be.
pub const LEAST_MEMORY: u64 = 256 << 20;
const FIXED_BYTES: u64 = 256 << 20;

/// The limit of this process's cgroup or, with none, the machine's memory.
pub fn available_memory() -> Result<u64, Failure> {
    let unknown = |_| Failure::Usage("this machine's memory is not known; give --memory".into());
    let mut system = System::new().map_err(unknown)?;
    system.refresh_memory();
    let limits = sysinfo::get_current_pid().ok().and_then(|own| {
        let own_only = ProcessesToUpdate::Some(&[own]);
        system.refresh_processes_specifics(own_only, false, ProcessRefreshKind::nothing());
        system.process(own)?.cgroup_limits()
    });
    Ok(limits.map_or(system.total_memory(), |limits| limits.total_memory).max(LEAST_MEMORY))
}

/// The budget of a node that may use `memory` in all.
pub fn budget(memory: u64) -> Memory {
    let bytes = (memory.saturating_sub(FIXED_BYTES) / 8 * 5).max(memory / 4);
    Memory::new(bytes.try_into().unwrap_or(usize::MAX))
}

/// What such a node gives to the buffers and the cache of its store.
pub fn store_bytes(memory: u64) -> usize {
    OsEngines::DEFAULT_MEMORY.min((memory / 8 * 3).try_into().unwrap_or(usize::MAX))
}
