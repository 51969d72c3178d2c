//! One computer: its disk, its clock, and the process that may be running on it.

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
use crate::sim::Env;

/// The history of every simulated cluster.
const HISTORY: u64 = 7;
pub const FILEGROUP: &str = "cold";

#[derive(Clone, Copy, Debug)]
pub enum Thread {
    Replica,
    Machine,
    Reader,
}

impl Thread {
    pub const ALL: [Thread; 3] = [Thread::Replica, Thread::Machine, Thread::Reader];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Life {
    /// It has no data yet.
    Joining,
    /// It runs, or is started again soon.
    Member,
    /// It was removed, or its disk was emptied.
    Gone,
}

pub struct Node {
    pub id: NodeId,
    pub name: String,
    pub life: Life,
    pub disk: Arc<WatchedDisk>,
    pub settings: Settings,
    pub process: Option<Process>,
    /// Counts its starts, so that a call knows when its process has died.
    pub starts: u32,
    /// It stays down until then.
    pub down_until: Micros,
    /// How far its clock is ahead.
    pub skew: Micros,
    /// When each thread next runs.
    pub due: [Option<Micros>; 3],
    pub stalled_until: [Micros; 3],
}

impl Node {
    pub fn new(id: NodeId, name: String, settings: Settings) -> Node {
        Node {
            id,
            name,
            life: Life::Joining,
            disk: Arc::default(),
            settings,
            process: None,
            starts: 0,
            down_until: 0,
            skew: 0,
            due: [None; 3],
            stalled_until: [0; 3],
        }
    }

    pub fn as_member(&self, seat: Seat) -> Member {
        let (name, address) = (self.name.clone(), self.name.clone());
        Member { id: self.id, name, address, seat: seat.into() }
    }

    pub fn dir(&self) -> Dir {
        Dir::new(self.disk.clone(), "/")
    }

    pub fn folder(&self) -> Result<Folder> {
        let mut folder = Folder::open(self.dir(), Arc::new(MemoryEngines), self.id, &self.name)?;
        // The founders have it, so that the first leader accepts it. Some later nodes lack it.
        if self.id <= 5 || self.id.is_multiple_of(2) {
            folder.add_filegroup(FILEGROUP, &self.dir().create_child(FILEGROUP)?)?;
        }
        Ok(folder)
    }

    pub fn format(&mut self, members: Members) -> Result<()> {
        self.life = Life::Member;
        self.folder()?.format(members, HISTORY)
    }

    pub fn clocks(&self, env: &Env) -> Now {
        Now { wall: env.wall() + self.skew, steady: env.now }
    }

    /// Whether the process of this start still runs.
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
