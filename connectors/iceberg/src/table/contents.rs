//! The files of a table's current snapshot, with the changes that its next one is to have.
//!
//! Each row has an *id*, which lasts as long as this structure, and through our own compactions. A file has
//! its rows in the order of their ids, and no two files' ranges of ids overlap. So the index can name a row
//! by its id, and a compaction, which merges only neighbours, leaves the index as it is.
//!
//! A data file's deletes are kept in one file, which each commit that adds to them replaces.

use std::collections::{BTreeMap, HashMap, HashSet};

use roaring::{RoaringBitmap, RoaringTreemap};
use sillage_proto::Result;

use super::{attempt::Attempt, compaction::SMALL_BYTES, data};
use crate::{
    catalog::Loaded,
    spec::{
        manifest::{Content, Entry, Manifest, PARQUET, Status},
        metadata::{Schema, Snapshot},
    },
};

/// A manifest with at least half as many files as this is written again only when it loses one.
const MANIFEST_FILES: usize = 200;
/// How many files of deletes are held in memory before they are written.
const DELETES_AT_ONCE: usize = 32;

/// A file, and the manifest that lists it. A new file has none.
pub struct Listed {
    pub entry: Entry,
    manifest: Option<String>,
}

pub struct DataFile {
    pub listed: Listed,
    pub ids: RoaringTreemap,
    /// The positions of its deleted rows.
    pub deleted: RoaringBitmap,
    has_new_deletes: bool,
}

impl DataFile {
    pub fn new(entry: Entry, ids: RoaringTreemap, deleted: RoaringBitmap) -> DataFile {
        DataFile {
            listed: Listed { entry, manifest: None },
            ids,
            has_new_deletes: !deleted.is_empty(),
            deleted,
        }
    }

    pub fn live_rows(&self) -> u64 {
        self.listed.entry.rows - self.deleted.len()
    }
}

pub fn id_range(first: u64, rows: u64) -> RoaringTreemap {
    let mut ids = RoaringTreemap::new();
    ids.insert_range(first..first + rows);
    ids
}

#[derive(Default)]
pub struct Contents {
    /// By an id that is above those of the file before, and above none of its own.
    pub data: BTreeMap<u64, DataFile>,
    /// Each with the data files that it has deletes of. `None` for deletes that we cannot read.
    deletes: Vec<(Listed, Option<Vec<String>>)>,
    manifests: Vec<Manifest>,
    removed: Vec<Listed>,
    pub next_id: u64,
}

pub fn manifests(loaded: &Loaded, snapshot: &Snapshot) -> Result<Vec<Manifest>> {
    Manifest::read_list(&snapshot.manifest_list, &loaded.files.read(&snapshot.manifest_list)?)
}

impl Contents {
    pub fn read(loaded: &Loaded) -> Result<Contents> {
        let Some(snapshot) = loaded.metadata.current() else { return Ok(Contents::default()) };
        let (mut contents, mut all) = (
            Contents { manifests: manifests(loaded, snapshot)?, ..Contents::default() },
            Vec::new(),
        );
        for manifest in &contents.manifests {
            let entries = manifest.read(&loaded.files.read(&manifest.location)?)?.into_iter();
            all.extend(
                entries.map(|entry| Listed { entry, manifest: Some(manifest.location.clone()) }),
            );
        }
        // Small files become neighbours, so that they can be merged.
        all.sort_by_key(|own| (own.entry.bytes < SMALL_BYTES, own.entry.added.1));
        let mut places = HashMap::new();
        for listed in all.extract_if(.., |own| own.entry.content == Content::Data) {
            let (first, rows) = (contents.next_id, listed.entry.rows);
            if rows > u32::MAX.into() {
                return Err(data::unreadable(&listed.entry.location, "it has too many rows"));
            }
            places.insert(listed.entry.location.clone(), first);
            let file = DataFile {
                listed,
                ids: id_range(first, rows),
                deleted: RoaringBitmap::new(),
                has_new_deletes: false,
            };
            contents.data.insert(first, file);
            contents.next_id += rows.max(1);
        }
        for listed in all {
            let is_known =
                listed.entry.content == Content::PositionDeletes && listed.entry.format == PARQUET;
            let deletes =
                is_known.then(|| data::read_deletes(&loaded.files, &listed.entry)).transpose()?;
            for (of, positions) in deletes.iter().flatten() {
                let file = places.get(of).and_then(|first| contents.data.get_mut(first));
                if let Some(file) =
                    file.filter(|own| own.listed.entry.added.1 <= listed.entry.added.1)
                {
                    file.deleted |= positions;
                    file.deleted.remove_range(file.listed.entry.rows as u32..);
                }
            }
            contents.deletes.push((listed, deletes.map(|all| all.into_keys().collect())));
        }
        Ok(contents)
    }

    /// Fails if the table has deletes that we cannot apply, so that its rows are unknown.
    pub fn check_known(&self) -> Result<()> {
        let unknown = self.deletes.iter().find(|own| own.1.is_none());
        unknown.map_or(Ok(()), |own| {
            Err(data::unreadable(&own.0.entry.location, "it has no position deletes in Parquet"))
        })
    }

    /// Deletes a row, and returns whether it was there.
    pub fn delete(&mut self, id: u64) -> bool {
        let file = self
            .data
            .range_mut(..=id)
            .next_back()
            .map(|own| own.1)
            .filter(|own| own.ids.contains(id));
        file.is_some_and(|file| {
            file.has_new_deletes = true;
            file.deleted.insert(file.ids.rank(id) as u32 - 1)
        })
    }

    pub fn remove(&mut self, first: u64) {
        self.removed.extend(self.data.remove(&first).map(|own| own.listed));
    }

    /// Removes every file of deletes, as all the rows that they were of have gone.
    pub fn clear_deletes(&mut self) {
        self.removed.extend(self.deletes.drain(..).map(|own| own.0));
    }

    fn write_deletes(&mut self, attempt: &mut Attempt) -> Result<()> {
        let emptied = self.data.iter().filter(|own| own.1.live_rows() == 0).map(|own| *own.0);
        Vec::from_iter(emptied).into_iter().for_each(|first| self.remove(first));
        let settled = self
            .data
            .values()
            .filter(|own| !own.has_new_deletes)
            .map(|own| &own.listed.entry.location);
        let settled = HashSet::<&String>::from_iter(settled);
        let is_spent = |own: &mut (Listed, Option<Vec<String>>)| {
            own.1.as_ref().is_some_and(|all| all.iter().all(|of| !settled.contains(of)))
        };
        self.removed.extend(self.deletes.extract_if(.., is_spent).map(|own| own.0));
        let mut changed = Vec::from_iter(self.data.values_mut().filter(|own| own.has_new_deletes));
        for some in changed.chunks_mut(DELETES_AT_ONCE) {
            let mut files = Vec::new();
            for DataFile { listed, deleted, has_new_deletes, .. } in
                some.iter_mut().map(|own| &mut **own)
            {
                let (entry, bytes) =
                    data::encode_deletes(attempt, &listed.entry.location, deleted)?;
                files.push((entry.location.clone(), bytes));
                self.deletes.push((
                    Listed { entry, manifest: None },
                    Some(vec![listed.entry.location.clone()]),
                ));
                *has_new_deletes = false;
            }
            attempt.files.write(files)?;
        }
        Ok(())
    }

    /// Writes the deletes, the manifests and their list, and completes the snapshot's summary.
    pub fn write(
        &mut self,
        attempt: &mut Attempt,
        table: (&Schema, i32),
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        self.write_deletes(attempt)?;
        let (removed, unused): (Vec<_>, Vec<_>) =
            self.removed.drain(..).partition(|own| own.manifest.is_some());
        attempt.files.delete(unused.into_iter().map(|own| own.entry.location).collect())?;
        let data = self.data.values_mut().map(|own| &mut own.listed);
        let mut live = Vec::from_iter(data.chain(self.deletes.iter_mut().map(|own| &mut own.0)));
        summarize(snapshot, &live, &removed);

        let mut sizes = HashMap::<String, usize>::new();
        live.iter()
            .flat_map(|own| &own.manifest)
            .for_each(|of| *sizes.entry(of.clone()).or_default() += 1);
        removed.iter().flat_map(|own| &own.manifest).for_each(|of| _ = sizes.remove(of));
        sizes.retain(|_, size| *size >= MANIFEST_FILES / 2);
        self.manifests.retain(|own| sizes.contains_key(&own.location));
        live.retain(|own| own.manifest.as_ref().is_none_or(|of| !sizes.contains_key(of)));

        let mut files = Vec::new();
        for is_data in [true, false] {
            let is_of_kind = |own: &Listed| (own.entry.content == Content::Data) == is_data;
            let mut own = Vec::from_iter(live.extract_if(.., |own| is_of_kind(own)));
            let mut gone = Vec::from_iter(
                removed
                    .iter()
                    .filter(|own| is_of_kind(own))
                    .map(|own| (Status::Deleted, &own.entry)),
            );
            let mut chunks = own.chunks_mut(MANIFEST_FILES);
            while let Some(some) = chunks.next().or((!gone.is_empty()).then_some(&mut [])) {
                let status = |own: &Listed| {
                    if own.manifest.is_some() { Status::Existing } else { Status::Added }
                };
                let entries = Vec::from_iter(
                    some.iter()
                        .map(|own| (status(own), &own.entry))
                        .chain(std::mem::take(&mut gone)),
                );
                let (manifest, bytes) =
                    Manifest::write(attempt.manifest(), table, snapshot, &entries)?;
                some.iter_mut().for_each(|own| own.manifest = Some(manifest.location.clone()));
                files.push((manifest.location.clone(), bytes));
                self.manifests.push(manifest);
            }
        }
        snapshot.manifest_list = attempt.manifest_list();
        files.push((
            snapshot.manifest_list.clone(),
            Manifest::write_list(snapshot, &self.manifests)?,
        ));
        attempt.files.write(files)
    }
}

/// Adds the counts by which engines plan, and the operation unless the summary has one.
fn summarize(snapshot: &mut Snapshot, live: &[&mut Listed], removed: &[Listed]) {
    let total = Vec::from_iter(live.iter().map(|own| &own.entry));
    let added =
        Vec::from_iter(live.iter().filter(|own| own.manifest.is_none()).map(|own| &own.entry));
    let removed = Vec::from_iter(removed.iter().map(|own| &own.entry));
    let is_data = |own: &&Entry| own.content == Content::Data;
    let operation =
        match (added.iter().all(is_data) && removed.is_empty(), added.iter().any(is_data)) {
            (true, _) => "append",
            (false, true) => "overwrite",
            (false, false) => "delete",
        };
    snapshot.summary.entry("operation".into()).or_insert(operation.into());
    for (entries, of_data, of_others) in
        [(total, "total", "total"), (added, "added", "added"), (removed, "deleted", "removed")]
    {
        let rows = |content| {
            entries.iter().filter(|own| own.content == content).map(|own| own.rows).sum::<u64>()
        };
        let data_files = entries.iter().copied().filter(is_data).count() as u64;
        let counts = [
            (of_data, "data-files", data_files),
            (of_data, "records", rows(Content::Data)),
            (of_others, "delete-files", entries.len() as u64 - data_files),
            (of_others, "position-deletes", rows(Content::PositionDeletes)),
            (of_others, "equality-deletes", rows(Content::EqualityDeletes)),
            (of_others, "files-size", entries.iter().map(|own| own.bytes).sum()),
        ];
        let shown = counts.into_iter().filter(|&(which, _, count)| which == "total" || count > 0);
        snapshot.summary.extend(
            shown.map(|(which, what, count)| (format!("{which}-{what}"), count.to_string())),
        );
    }
}
