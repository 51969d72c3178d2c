//! Deletes the files of ours that no snapshot has, and that none can get: those of expired snapshots, and
//! those of commits that have failed.
//!
//! A file that is named for a sequence number which the table has not reached may yet be committed, so it
//! stays. Any other stays if a snapshot has it. A snapshot of ours has only its parent's files and its own,
//! which are named for it. So only those of other engines have to be read, and those whose parent is gone.

use std::collections::HashSet;

use sillage_proto::Result;

use super::{attempt::origins, contents::manifests};
use crate::{catalog::Loaded, files::name_of};

/// Our files of a table, each with the sequence number and the snapshot that it is named for.
fn ours(Loaded { metadata, files, .. }: &Loaded) -> Result<Vec<(String, (i64, i64))>> {
    let (origin, mut all) = (origins(metadata), Vec::new());
    for folder in ["data", "metadata"].iter().filter(|_| metadata.may_delete_files()) {
        let listed = files.list(&format!("{}/{folder}", metadata.location))?;
        all.extend(listed.into_iter().filter_map(|own| origin(&own).map(|origin| (own, origin))));
    }
    Ok(all)
}

pub fn sweep(loaded: &Loaded) -> Result<()> {
    let Loaded { metadata, files, .. } = loaded;
    let kept = HashSet::<i64>::from_iter(metadata.snapshots.iter().map(|own| own.snapshot_id));
    let mut spare = ours(loaded)?;
    spare.retain(|(_, (sequence, snapshot))| {
        *sequence <= metadata.last_sequence_number && !kept.contains(snapshot)
    });
    let (origin, mut needed) = (origins(metadata), HashSet::new());
    for snapshot in metadata.snapshots.iter().filter(|_| !spare.is_empty()) {
        let is_ours =
            origin(&snapshot.manifest_list).is_some_and(|own| own.1 == snapshot.snapshot_id);
        // An engine that expires a parent can take it out of its child, or name an earlier one there.
        let parent = snapshot.parent_snapshot_id.and_then(|id| metadata.snapshot(id));
        if is_ours && parent.is_some_and(|own| own.sequence_number + 1 == snapshot.sequence_number)
        {
            continue;
        }
        needed.insert(name_of(&snapshot.manifest_list).to_owned());
        for manifest in manifests(loaded, snapshot)? {
            if needed.insert(name_of(&manifest.location).to_owned()) {
                let entries = manifest.read(&files.read(&manifest.location)?)?;
                needed.extend(entries.iter().map(|own| name_of(&own.location).to_owned()));
            }
        }
    }
    files.delete(
        spare.into_iter().map(|own| own.0).filter(|own| !needed.contains(name_of(own))).collect(),
    )
}

/// Deletes all our files of a table that has been dropped.
pub fn purge(loaded: &Loaded) -> Result<()> {
    loaded.files.delete(ours(loaded)?.into_iter().map(|own| own.0).collect())
}
