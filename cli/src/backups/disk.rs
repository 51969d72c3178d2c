//! Backups in files. Each goes to a temporary file, which is renamed only once it is complete and synced. So a
//! failed backup does not damage an older one of the same name.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;

const DRAFT: &str = ".sillage-backup-";
/// A draft that has not grown for this long is that of a process which was killed.
const STALE: Duration = Duration::from_secs(3600);

pub struct Draft {
    /// It has mode 0600, and is deleted when dropped.
    file: Option<NamedTempFile>,
    path: PathBuf,
    replaces: bool,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

impl Draft {
    pub fn new(path: &Path, replaces: bool) -> Result<Draft> {
        let (shown, folder) = (path.display(), folder_of(path));
        if let Ok(existing) = fs::symlink_metadata(path) {
            // The rename would replace a device or a link, instead of writing through it.
            ensure!(
                existing.is_file(),
                "{shown} is not a regular file; name one, a folder with a / at its end, or - for stdout"
            );
            ensure!(replaces, "{shown} exists; name another file, or replace it with --force");
        }
        ensure!(folder.is_dir(), "there is no folder {}; make it first", folder.display());
        let file =
            (tempfile::Builder::new().prefix(DRAFT).tempfile_in(folder)).map_err(|error| {
                anyhow!("cannot make a file in {}: {}", folder.display(), error.kind())
            })?;
        Ok(Draft { file: Some(file), path: path.into(), replaces })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let file = self.file.as_mut().expect("it is not finished").as_file_mut();
        file.write_all(bytes).map_err(|error| anyhow!("cannot write the backup: {error}"))
    }

    pub fn finish(&mut self) -> Result<()> {
        let (file, path) = (self.file.take().expect("it is not finished"), &self.path);
        let save = || {
            file.as_file().sync_all()?;
            if self.replaces { file.persist(path) } else { file.persist_noclobber(path) }?;
            File::open(folder_of(path))?.sync_all()
        };
        save().with_context(|| format!("cannot save the backup as {}", path.display()))
    }
}

pub fn list(folder: &Path) -> Result<Vec<String>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
}

pub fn delete_stale_drafts(folder: &Path) -> Result<()> {
    for path in
        list(folder)?.iter().filter(|name| name.starts_with(DRAFT)).map(|name| folder.join(name))
    {
        let age = fs::metadata(&path)
            .and_then(|own| own.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age >= STALE) {
            fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?;
        }
    }
    Ok(())
}
