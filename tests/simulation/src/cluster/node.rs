//! One simulated computer: its disk, its clock, and the process that may be running on it.

use std::sync::Arc;

use fastrand::Rng;
use sillage_capture::Tuning;
use sillage_core::{
    Folder, Now, Settings,
    replication::{Member, Members, NodeId, Seat},
};
use sillage_log::time::Micros;
use sillage_storage::{Dir, Result, store::MemoryEngines};

use super::{Process, disk::WatchedDisk};
use crate::env::Env;

/// The history id of every simulated cluster.
const HISTORY: u64 = 7;
pub const FILEGROUP: &str = "cold";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Lifecycle {
    /// The node has no data yet.
    #[default]
    Joining,
    /// The node runs, or is started again soon.
    Member,
    /// The node was removed, or its disk was emptied.
    Gone,
}

#[derive(Default)]
pub struct Node {
    pub id: NodeId,
    pub name: String,
    pub lifecycle: Lifecycle,
    pub disk: Arc<WatchedDisk>,
    pub settings: Settings,
    pub process: Option<Process>,
    /// Counts its starts, so that a client can tell that the process it called has died.
    pub starts: u32,
    /// After a crash, the node is not started before this time.
    pub down_until: Micros,
    /// How far its wall clock is ahead of the true time.
    pub skew: Micros,
    /// When each thread next runs.
    pub due: [Option<Micros>; 3],
    /// No step of each thread runs before this time.
    pub stalled_until: [Micros; 3],
}

impl Node {
    pub fn as_member(&self, seat: Seat) -> Member {
        let (name, address) = (self.name.clone(), self.name.clone());
        Member { id: self.id, name, address, seat: seat.into() }
    }

    pub fn dir(&self) -> Dir {
        Dir::new(self.disk.clone(), "/")
    }

    pub fn folder(&self) -> Result<Folder> {
        let mut folder = Folder::open(self.dir(), Arc::new(MemoryEngines), self.id, &self.name)?;
        // The founders have the filegroup, so that the first leader accepts it. Some later nodes
        // lack it.
        if self.id <= 5 || self.id.is_multiple_of(2) {
            folder.add_filegroup(FILEGROUP, &self.dir().create_child(FILEGROUP)?)?;
        }
        Ok(folder)
    }

    pub fn format(&mut self, members: Members) -> Result<()> {
        self.lifecycle = Lifecycle::Member;
        self.folder()?.format(members, HISTORY)
    }

    pub fn clocks(&self, env: &Env) -> Now {
        Now { wall: env.wall() + self.skew, steady: env.now }
    }

    /// Whether the process of the start numbered `start` still runs.
    pub fn lives_since(&self, start: u32) -> bool {
        self.process.is_some() && self.starts == start
    }

    /// Its process, unless that is paused.
    pub fn serving(&self, now: Micros) -> Option<&Process> {
        self.process.as_ref().filter(|_| self.stalled_until.iter().any(|&until| until <= now))
    }
}

/// Sizes so small that a hundred commits cross each of them.
pub fn tiny_settings(random: &mut Rng) -> Settings {
    let mut size = |least: usize, doublings: u32| least << random.u32(..=doublings);
    Settings {
        election_ticks: 4 + size(1, 2),
        entry_bytes: size(128, 5),
        in_flight_bytes: size(256, 6),
        stage_bytes: size(128, 5),
        sync_bytes: size(1024, 7),
        log_segment_bytes: size(1024, 4) as u64,
        log_cache_bytes: size(256, 7),
        log_spare_bytes: size(256, 7) as u64,
        log_follower_bytes: size(1024, 6) as u64,
        capture: Tuning {
            block_bytes: size(256, 4),
            segment_bytes: size(1024, 4) as u64,
            sort_bytes: size(512, 5),
            checkpoint_bytes: size(2048, 6),
        },
    }
}
