//! Takes segment files and Raft snapshots apart into their bodies, and puts them together with valid
//! checksums.

use std::sync::Arc;

use sillage_storage::{
    Dir, File,
    disk::{MemoryDisk, OsDisk},
    segment::{self, Writer},
};

const HEADER: usize = segment::START as usize;

pub fn new_disk() -> Dir {
    Dir::new(Arc::new(MemoryDisk::default()), "/")
}

pub fn real_disk() -> (tempfile::TempDir, Dir) {
    let temp = tempfile::tempdir().unwrap();
    let dir = Dir::new(Arc::new(OsDisk), temp.path());
    (temp, dir)
}

pub fn file_of(bytes: &[u8]) -> File {
    let file = new_disk().create("file").unwrap();
    file.write(0, bytes).unwrap();
    file
}

pub fn contents(file: &File) -> Vec<u8> {
    file.read(0, file.size().unwrap() as usize).unwrap()
}

/// The segment file `bytes` after `edit` has changed its bodies. Each is synced before the next.
pub fn reseal_segment(bytes: &[u8], edit: impl FnOnce(&mut Vec<Vec<u8>>)) -> Vec<u8> {
    let bodies = segment::read_span(&file_of(bytes), segment::START, bytes.len() as u64).unwrap();
    let mut bodies = bodies.into_iter().map(Vec::from).collect();
    edit(&mut bodies);
    let mut writer = Writer::cut(file_of(bytes), segment::START).unwrap();
    for body in bodies {
        writer.append(&[&body]);
        writer.sync().unwrap();
    }
    contents(writer.file())
}

/// Changes the head of the frame at `offset` of a segment file, and makes its checksum valid.
pub fn reseal_head(bytes: &mut [u8], offset: usize, edit: impl FnOnce(&mut [u8])) {
    let (fields, crc) = bytes[offset..offset + 18].split_at_mut(14);
    edit(fields);
    let covered = [fields, &(offset as u64).to_le_bytes()[..]].concat();
    crc.copy_from_slice(&crc32fast::hash(&covered).to_le_bytes());
}

/// The Raft snapshot `bytes` after `edit` has changed its pieces.
pub fn reseal_raft_snapshot(bytes: &[u8], edit: impl FnOnce(&mut Vec<Vec<u8>>)) -> Vec<u8> {
    let (mut raft_snapshot, mut rest, mut pieces) =
        (bytes[..HEADER].to_vec(), &bytes[HEADER..], Vec::new());
    while let Some(head) = rest.split_off(..8) {
        let length = u32::from_le_bytes(head[..4].try_into().unwrap());
        pieces.push(rest.split_off(..length as usize).unwrap().to_vec());
    }
    edit(&mut pieces);
    for piece in pieces {
        raft_snapshot.extend((piece.len() as u32).to_le_bytes());
        raft_snapshot.extend(crc32fast::hash(&piece).to_le_bytes());
        raft_snapshot.extend(piece);
    }
    raft_snapshot
}
