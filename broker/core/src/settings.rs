//! A node's tuning parameters, and the time as it is passed into the core.

use sillage_capture::Tuning;
use sillage_log::time::Micros;

/// Sizes and timeouts. Nodes of one cluster may differ in any of them, and tests make them small to
/// reach the edges quickly.
#[derive(Clone, Copy)]
pub struct Settings {
    /// A follower that hears no leader campaigns after this many ticks, or up to 75% more.
    pub election_ticks: usize,
    /// A group of commits is closed at this size, and a larger commit is cut into fragments.
    pub entry_bytes: usize,
    /// The leader takes no more requests while this much is proposed and not yet applied.
    pub in_flight_bytes: usize,
    /// How much of its own writes a streamed transaction keeps in memory before it spills to disk.
    pub stage_bytes: usize,
    /// The state's store is asked to sync once that would free this much of the log.
    pub sync_bytes: usize,
    /// A segment of the log takes no more entries at this size.
    pub log_segment_bytes: u64,
    /// How much of the end of the log is kept in memory.
    pub log_cache_bytes: usize,
    /// How much log is kept although this node no longer needs it, for a peer that was briefly
    /// away.
    pub log_spare_bytes: u64,
    /// How much log a leader keeps for a follower that is up, but behind.
    pub log_follower_bytes: u64,
    /// The sizes of the change tables.
    pub capture: Tuning,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            election_ticks: 8,
            entry_bytes: 1 << 20,
            in_flight_bytes: 4 << 20,
            stage_bytes: 8 << 20,
            sync_bytes: 64 << 20,
            log_segment_bytes: 16 << 20,
            log_cache_bytes: 16 << 20,
            log_spare_bytes: 32 << 20,
            log_follower_bytes: 1 << 30,
            capture: Tuning::default(),
        }
    }
}

/// The time, by a node's two clocks.
#[derive(Clone, Copy, Default)]
pub struct Now {
    /// The wall clock, in microseconds since 1970. It can jump either way.
    pub wall: Micros,
    /// A monotonic clock, in microseconds since an arbitrary moment.
    pub steady: Micros,
}

/// Two clocks that differ by more than this are not both right.
pub const CLOCK_TOLERANCE: Micros = 60_000_000;

impl Now {
    /// The value of SQL's `now()` after a commit at the time `last`. A small skew between nodes
    /// never makes it go back, and a commit under a wrong clock does not keep it in the future.
    pub fn after(self, last: Micros) -> Micros {
        if last - self.wall > CLOCK_TOLERANCE { self.wall } else { self.wall.max(last) }
    }
}
