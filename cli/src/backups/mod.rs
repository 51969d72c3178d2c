//! Where backups are kept: in files, or in S3. A place that ends with `/` is a *series*, in which each backup is
//! named by its time. A backup gets its name only once it is whole.

mod disk;
mod s3;

use std::{io::Read, path::PathBuf};

use anyhow::{Context, Result};
use jiff::{Timestamp, civil::DateTime};

/// The name of a backup in a series, in UTC.
const NAME: &str = "sillage-%Y%m%dT%H%M%SZ.backup";

/// A backup's file or object, or a series.
#[derive(Clone)]
pub struct Place {
    path: PathBuf,
}

/// A backup that is being written. Dropping it leaves nothing on a disk; in S3, [`Draft::abandon`] does that.
pub enum Draft {
    Disk(disk::Draft),
    S3(Box<s3::Draft>),
}

impl From<PathBuf> for Place {
    fn from(path: PathBuf) -> Place {
        Place { path }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A URL can have keys before an @.
        match self
            .url()
            .and_then(|url| url.rsplit_once('@').filter(|_| sillage_objects::split(url).is_err()))
        {
            Some((_, rest)) => f.write_str(rest),
            None => self.path.display().fmt(f),
        }
    }
}

impl Place {
    fn url(&self) -> Option<&str> {
        self.path.to_str().filter(|text| text.contains("://"))
    }

    pub fn is_series(&self) -> bool {
        self.path.as_os_str().as_encoded_bytes().ends_with(b"/")
    }

    /// The place of a series' backup of this moment.
    pub fn next(&self) -> Place {
        self.path.join(Timestamp::now().strftime(NAME).to_string()).into()
    }

    /// The backups of a series, oldest first.
    async fn backups(&self) -> Result<Vec<Place>> {
        let mut names = match self.url() {
            Some(url) => s3::list(url).await?,
            None => disk::list(&self.path)?,
        };
        names.retain(|name| {
            DateTime::strptime(NAME, name)
                .is_ok_and(|time| time.strftime(NAME).to_string() == *name)
        });
        names.sort();
        Ok(names.into_iter().map(|name| self.path.join(name).into()).collect())
    }

    /// The newest backup of a series.
    pub async fn newest(&self) -> Result<Place> {
        self.backups()
            .await?
            .pop()
            .with_context(|| format!("{self} has no backup that is named by its time; name a file"))
    }

    /// Deletes the oldest backups of a series, so that `keep` are left, `new` among them.
    pub async fn prune(&self, new: &Place, keep: usize) -> Result<()> {
        let others = self.backups().await?.into_iter().filter(|own| own.path != new.path);
        for old in others.rev().skip(keep - 1) {
            match old.url() {
                Some(url) => s3::delete(url).await?,
                None => std::fs::remove_file(&old.path)
                    .with_context(|| format!("cannot delete {old}"))?,
            }
        }
        if self.url().is_none() { disk::delete_stale_drafts(&self.path) } else { Ok(()) }
    }

    /// Starts a backup. With `replaces`, it may take the place of another.
    pub async fn create(&self, replaces: bool) -> Result<Draft> {
        Ok(match self.url() {
            Some(url) => Draft::S3(s3::Draft::new(url, replaces).await?.into()),
            None => Draft::Disk(disk::Draft::new(&self.path, replaces)?),
        })
    }

    /// A reader, for a thread outside `runtime`.
    pub fn open(&self, runtime: &tokio::runtime::Runtime) -> Result<Box<dyn Read>> {
        Ok(match self.url() {
            Some(url) => Box::new(s3::Download::new(url, runtime)?),
            None => Box::new(std::fs::File::open(&self.path)?),
        })
    }
}

impl Draft {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Draft::Disk(own) => own.write(bytes),
            Draft::S3(own) => own.write(bytes).await,
        }
    }

    pub async fn finish(&mut self) -> Result<()> {
        match self {
            Draft::Disk(own) => own.finish(),
            Draft::S3(own) => own.finish().await,
        }
    }

    pub async fn abandon(&mut self) {
        if let Draft::S3(own) = self {
            own.abandon().await;
        }
    }
}
