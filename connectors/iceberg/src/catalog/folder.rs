//! A lake in a folder, laid out as Iceberg's Hadoop catalog is. A table's metadata is the highest
//! `SCHEMA/TABLE/metadata/vN.metadata.json`, and `version-hint.text` tells readers its N.
//!
//! A commit links the next number, which fails if another engine has taken that. It also holds a lock on the
//! folder, as a deposed run could otherwise take a number whose file has long been deleted.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use sillage_connector::{fatal, retry};
use sillage_proto::Result;
use sillage_sink::{Access, TableRef};

use super::{Catalog, Loaded, conflict};
use crate::{
    files::{Files, disk_error, names_in, path_of, sync_folder},
    spec::metadata::{Metadata, Schema, Update},
    waiter::Waiter,
};

const HINT: &str = "version-hint.text";
/// Where a file is written before it gets its name. Only the lock's holder uses it.
const DRAFT: &str = ".sillage-draft";
/// The property that has a file's own number if we wrote it. Another engine carries it into a later number.
const WRITTEN_AS: &str = "sillage.metadata-version";
/// How many earlier versions stay.
const VERSIONS: usize = 100;
const LOCK_FOR: Duration = Duration::from_secs(10);

pub struct Folder {
    root: PathBuf,
    files: Files,
    access: Access,
}

/// A name as that of a folder. A sign that a path, a URL or a pattern would take as its own becomes `_xHH`.
fn escaped(name: &str) -> String {
    let one = |(at, sign): (usize, char)| {
        let is_escape =
            |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        let is_special = sign.is_ascii_control()
            || r"/\:?#%*[]{}".contains(sign)
            || (at == 0 && sign == '.')
            || name[at..].strip_prefix("_x").is_some_and(is_escape);
        if is_special { format!("_x{:02X}", sign as u32) } else { sign.into() }
    };
    name.char_indices().map(one).collect()
}

fn file_of(folder: &Path, version: u64) -> PathBuf {
    folder.join(format!("v{version}.metadata.json"))
}

fn version_of(name: &str) -> Option<u64> {
    name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok()
}

fn folder_of(loaded: &Loaded) -> PathBuf {
    path_of(&loaded.metadata.location).join("metadata")
}

/// Writes a file whole, and gives it its name by `place`.
fn write(
    folder: &Path,
    bytes: &[u8],
    place: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let draft = folder.join(DRAFT);
    // One that was left by a crash can be a link to a version.
    let _ = fs::remove_file(&draft);
    let mut file = File::create_new(&draft)?;
    let placed = file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| place(&draft));
    let _ = fs::remove_file(&draft);
    placed.and_then(|()| File::open(folder)?.sync_all())
}

fn write_hint(folder: &Path, version: u64) -> Result<()> {
    let replace = |name: &str, bytes: &[u8]| {
        write(folder, bytes, |draft| fs::rename(draft, folder.join(name)))
    };
    let (text, sum) = (version.to_string(), format!(".{HINT}.crc"));
    let mut written = replace(HINT, text.as_bytes());
    // Hadoop keeps a checksum beside a hint that it has written: its bytes for each sum, and the sums.
    if folder.join(&sum).exists() {
        let bytes =
            [*b"crc\0", 512u32.to_be_bytes(), crc32fast::hash(text.as_bytes()).to_be_bytes()];
        written = written.and_then(|()| replace(&sum, bytes.as_flattened()));
    }
    written.map_err(|error| disk_error(folder, error))
}

/// Removes a version, if we wrote it.
fn remove_version(folder: &Path, version: u64) {
    let path = file_of(folder, version);
    let json = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    if json
        .is_some_and(|json| json["properties"][WRITTEN_AS].as_str() == Some(&version.to_string()))
    {
        let _ = fs::remove_file(path);
    }
}

impl Folder {
    /// The lake's own folder is made if it is missing, but not the folder above, which may be a disk that is
    /// not mounted.
    pub fn open(root: &Path, access: Access, waiter: Waiter) -> Result<Folder> {
        let (above, name) = root
            .parent()
            .zip(root.file_name())
            .ok_or_else(|| fatal("the URL names no folder; write it as iceberg:///data/lake"))?;
        let above = above.canonicalize().map_err(|error| {
            retry(format!("the sync's node has no folder {} ({error}); create it", above.display()))
        })?;
        let root = root.canonicalize().unwrap_or_else(|_| above.join(name));
        let nearest = if root.exists() { &root } else { &above };
        tempfile::tempfile_in(nearest).map_err(|error| disk_error(nearest, error))?;
        if root.to_str().is_none_or(|text| text.contains(['?', '#', '*'])) {
            return Err(fatal(
                "readers cannot open a folder whose path has a ?, a # or a *; choose another",
            ));
        }
        Ok(Folder { root, files: Files { waiter, bucket: None }, access })
    }

    fn location(&self, name: &TableRef) -> PathBuf {
        self.root.join(escaped(&name.schema)).join(escaped(&name.table))
    }

    fn lock(&self, folder: &Path) -> Result<File> {
        let (file, began) =
            (File::open(folder).map_err(|error| disk_error(folder, error))?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return self.files.waiter.step().map(|()| file),
                Err(TryLockError::Error(error)) => return Err(disk_error(folder, error)),
                Err(_) if began.elapsed() < LOCK_FOR => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                Err(_) => {
                    return Err(retry(format!(
                        "another process has locked {}; end it",
                        folder.display()
                    )));
                }
            }
        }
    }

    fn latest(&self, name: &TableRef) -> Result<Option<Loaded>> {
        let (location, folder) = (self.location(name), self.location(name).join("metadata"));
        let names = Vec::from_iter(
            names_in(&folder)?
                .into_iter()
                .filter(|own| own.contains(".metadata.json") && !own.starts_with('.')),
        );
        let refuse =
            |why: String| fatal(format!("{name} {why}; move it away, or use --rename-table"));
        let versions = names.iter().map(|own| version_of(own)).collect::<Option<Vec<_>>>();
        let versions = versions.ok_or_else(|| refuse("is a table of another catalog".into()))?;
        let Some(version) = versions.into_iter().max() else { return Ok(None) };
        let path = file_of(&folder, version);
        let json =
            serde_json::from_slice(&fs::read(&path).map_err(|error| disk_error(&path, error))?);
        let metadata = Metadata::parse(
            name,
            json.map_err(|error| refuse(format!("has damaged metadata ({error})")))?,
        )?;
        // Writing would go to the folder that it was copied from.
        if path_of(&metadata.location).canonicalize().ok() != location.canonicalize().ok() {
            return Err(refuse(format!(
                "was made in {}, and names its files by that path",
                metadata.location
            )));
        }
        Ok(Some(Loaded { metadata, files: self.files.clone(), version, at: Instant::now() }))
    }

    fn publish(&self, name: &TableRef, mut metadata: Metadata, version: u64) -> Result<Loaded> {
        let folder = self.location(name).join("metadata");
        metadata.properties.insert(WRITTEN_AS.into(), version.to_string());
        let bytes =
            serde_json::to_vec(&metadata).map_err(|error| disk_error(&folder, error.into()))?;
        write(&folder, &bytes, |draft| fs::hard_link(draft, file_of(&folder, version))).map_err(
            |error| {
                if error.kind() == ErrorKind::AlreadyExists {
                    conflict(name)
                } else {
                    disk_error(&folder, error)
                }
            },
        )?;
        write_hint(&folder, version)?;
        Ok(Loaded { metadata, files: self.files.clone(), version, at: Instant::now() })
    }
}

impl Catalog for Folder {
    fn identity(&self) -> String {
        format!("iceberg:{}", self.root.display())
    }

    fn load(&self, name: &TableRef) -> Result<Option<Loaded>> {
        let Some(loaded) = self.latest(name)? else { return Ok(None) };
        let folder = folder_of(&loaded);
        let hint =
            fs::read_to_string(folder.join(HINT)).ok().and_then(|text| text.trim().parse().ok());
        if hint == Some(loaded.version) || self.access == Access::Existing {
            return Ok(Some(loaded));
        }
        // A crash has come between a version and its hint.
        let (_lock, loaded) = (self.lock(&folder)?, self.latest(name)?);
        loaded.iter().try_for_each(|own| write_hint(&folder, own.version)).map(|()| loaded)
    }

    fn seems_current(&self, loaded: &Loaded) -> bool {
        let folder = folder_of(loaded);
        loaded.at.elapsed() < LOCK_FOR
            && file_of(&folder, loaded.version).exists()
            && !file_of(&folder, loaded.version + 1).exists()
    }

    fn create(&self, name: &TableRef, schema: Schema) -> Result<()> {
        let location = self.location(name);
        for folder in ["data", "metadata"].map(|own| location.join(own)) {
            fs::create_dir_all(&folder).map_err(|error| disk_error(&folder, error))?;
        }
        location.ancestors().take(4).try_for_each(sync_folder)?;
        let _lock = self.lock(&location.join("metadata"))?;
        if self.latest(name)?.is_none() {
            self.publish(name, Metadata::new(location.display().to_string(), schema), 1)?;
        }
        Ok(())
    }

    fn commit(&self, name: &TableRef, base: &Loaded, update: Update) -> Result<Loaded> {
        let folder = folder_of(base);
        sync_folder(&folder.with_file_name("data")).and_then(|()| sync_folder(&folder))?;
        let _lock = self.lock(&folder)?;
        let is_base = |own: &Loaded| {
            own.version == base.version && own.metadata.table_uuid == base.metadata.table_uuid
        };
        let mut metadata =
            self.latest(name)?.filter(is_base).ok_or_else(|| conflict(name))?.metadata;
        let earlier = json!({"timestamp-ms": metadata.last_updated_ms, "metadata-file": file_of(&folder, base.version)});
        metadata.metadata_log.push(earlier);
        metadata.metadata_log.drain(..metadata.metadata_log.len().saturating_sub(VERSIONS));
        metadata.apply(update);
        let loaded = self.publish(name, metadata, base.version + 1)?;
        let old = (1..=base.version.saturating_sub(VERSIONS as u64)).rev();
        let old = old.take_while(|&version| file_of(&folder, version).exists()).take(4);
        old.filter(|_| loaded.metadata.may_delete_files())
            .for_each(|version| remove_version(&folder, version));
        Ok(loaded)
    }

    fn remove(&self, name: &TableRef, loaded: &Loaded) -> Result<()> {
        let folder = folder_of(loaded);
        let _lock = self.lock(&folder)?;
        let mut versions =
            Vec::from_iter(names_in(&folder)?.iter().filter_map(|own| version_of(own)));
        versions.sort_unstable();
        for version in versions {
            remove_version(&folder, version);
            // Another engine's is not ours to delete, and must not pass for the table.
            let (path, aside) = (
                file_of(&folder, version),
                format!("dropped-{}-v{version}.json", loaded.metadata.table_uuid),
            );
            if path.exists() {
                fs::rename(&path, folder.join(escaped(&aside)))
                    .map_err(|error| disk_error(&path, error))?;
            }
        }
        let _ = fs::remove_file(self.location(name).join("metadata").join(HINT));
        sync_folder(&folder)
    }
}
