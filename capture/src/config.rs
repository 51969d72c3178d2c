//! Where a node keeps its change tables, and the sizes that it builds them with.

use std::collections::BTreeMap;

use sillage_storage::{Dir, Error, Result};

/// The folders that capture uses on this node.
#[derive(Clone)]
pub struct Places {
    /// Holds the checkpoint, and every table that is in no filegroup.
    pub home: Dir,
    /// Holds the temporary files of net ranges. Nothing there outlives the process.
    pub spill: Dir,
    /// Other folders for tables, by filegroup name. No two nodes share such a folder.
    pub filegroups: BTreeMap<String, Dir>,
}

impl Places {
    /// The filegroup for a new table that asks for `wanted`: that filegroup if this node has it, or
    /// else the empty name, which stands for `home`.
    pub(crate) fn choose(&self, wanted: &str) -> String {
        if self.filegroups.contains_key(wanted) { wanted.to_owned() } else { String::new() }
    }

    pub(crate) fn dir(&self, filegroup: &str) -> Result<&Dir> {
        let found =
            if filegroup.is_empty() { Some(&self.home) } else { self.filegroups.get(filegroup) };
        found.ok_or_else(|| {
            Error::Setup(format!(
                "this node has change tables in the filegroup {filegroup}; start it with --filegroup {filegroup}=DIR"
            ))
        })
    }
}

/// Sizes that tests make small, to reach the edges quickly.
#[derive(Clone, Copy)]
pub struct Tuning {
    /// A block is sealed at this size, before compression.
    pub block_bytes: usize,
    /// A segment file takes no more blocks at this size.
    pub segment_bytes: u64,
    /// The memory that each of a net range's two sorts may use before spilling to disk.
    pub sort_bytes: usize,
    /// The most log that is read between two checkpoints.
    pub checkpoint_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            block_bytes: 64 << 10,
            segment_bytes: 8 << 20,
            sort_bytes: 32 << 20,
            checkpoint_bytes: 64 << 20,
        }
    }
}
