//! The storage of a table's files: this node's disk, or a bucket. A file is named by its location, is
//! written once, and is durable when its write returns. On a disk, its name is durable after [`sync_folder`].

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt, aws::AmazonS3, path::Path as Key};
use sillage_connector::{fatal, retry};
use sillage_objects::explain;
use sillage_parquet::Source;
use sillage_proto::{Error, Result};

use crate::waiter::Waiter;

/// A larger file is uploaded in parts of this size.
const PART_BYTES: u64 = 8 << 20;
/// How many small files are uploaded at a time.
const AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Files {
    pub waiter: Waiter,
    /// `None` for the disk.
    pub bucket: Option<Bucket>,
}

#[derive(Clone)]
pub struct Bucket {
    pub name: String,
    pub store: AmazonS3,
    /// Where a file waits for its upload.
    pub temp: PathBuf,
}

pub fn disk_error(path: &Path, error: io::Error) -> Error {
    retry(format!(
        "the sync's node cannot use {} ({error}); check its disk, and the folder's owner",
        path.display()
    ))
}

pub fn path_of(location: &str) -> &Path {
    Path::new(
        location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location),
    )
}

/// The last part of a location.
pub fn name_of(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or(location)
}

pub fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|file| file.sync_all()).map_err(|error| disk_error(folder, error))
}

/// The names in a folder, which need not exist.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let list = || {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    };
    match list() {
        Err::<_, io::Error>(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.map_err(|error| disk_error(folder, error)),
    }
}

fn lost(location: &str) -> Error {
    fatal(format!(
        "the lake has lost the file {location}; put it back, or drop its table and run `sillage sync recopy`"
    ))
}

fn open(location: &str) -> Result<File> {
    File::open(path_of(location)).map_err(|error| match error.kind() {
        ErrorKind::NotFound => lost(location),
        _ => disk_error(path_of(location), error),
    })
}

fn read_error(location: &str, error: object_store::Error) -> Error {
    if matches!(error, object_store::Error::NotFound { .. }) {
        lost(location)
    } else {
        explain(error)
    }
}

impl Bucket {
    fn key(&self, location: &str) -> Result<Key> {
        match sillage_objects::split(location)? {
            (name, key) if name == self.name => Ok(key),
            _ => Err(fatal(format!(
                "{location} is outside its table's bucket; drop that table, and run `sillage sync recopy`"
            ))),
        }
    }

    async fn delete(self, locations: Vec<String>) -> Result<()> {
        let keys = locations.iter().map(|own| self.key(own)).collect::<Result<Vec<_>>>()?;
        let deleted = self.store.delete_stream(stream::iter(keys).map(Ok).boxed());
        deleted.try_for_each(async |_| Ok(())).await.map_err(explain)
    }
}

impl Files {
    pub fn read(&self, location: &str) -> Result<Bytes> {
        let Some(bucket) = &self.bucket else {
            let mut bytes = Vec::new();
            open(location)?
                .read_to_end(&mut bytes)
                .map_err(|error| disk_error(path_of(location), error))?;
            return self.waiter.step().map(|()| bytes.into());
        };
        let key = bucket.key(location)?;
        let got = bucket.store.get(&key).and_then(|got| got.bytes());
        self.waiter.wait(got.map_err(|error| read_error(location, error)))
    }

    /// A file of `size` bytes, to be read in parts.
    pub fn source<'a>(&'a self, location: &'a str, size: u64) -> impl Source {
        Parts { files: self, location, size }
    }

    /// Writes small files.
    pub fn write(&self, files: Vec<(String, Vec<u8>)>) -> Result<()> {
        let Some(bucket) = &self.bucket else {
            return files.iter().try_for_each(|(location, bytes)| {
                let mut file = self.create(location)?;
                file.write_all(bytes).map_err(|error| disk_error(path_of(location), error))?;
                self.publish(location, file)
            });
        };
        let put = async |(location, bytes): (String, Vec<u8>)| {
            bucket.store.put(&bucket.key(&location)?, bytes.into()).await.map(drop).map_err(explain)
        };
        self.waiter.wait(stream::iter(files).map(Ok).try_for_each_concurrent(AT_ONCE, put))
    }

    /// Starts a large file, which [`Files::publish`] ends.
    pub fn create(&self, location: &str) -> Result<File> {
        self.waiter.step()?;
        match &self.bucket {
            Some(Bucket { temp, .. }) => {
                tempfile::tempfile_in(temp).map_err(|error| disk_error(temp, error))
            }
            None => File::create_new(path_of(location))
                .map_err(|error| disk_error(path_of(location), error)),
        }
    }

    pub fn publish(&self, location: &str, mut file: File) -> Result<()> {
        let Some(bucket) = &self.bucket else {
            return file.sync_all().map_err(|error| disk_error(path_of(location), error));
        };
        let (key, failed) = (bucket.key(location)?, |error| disk_error(&bucket.temp, error));
        file.rewind().map_err(failed)?;
        let next = || {
            let mut part = Vec::new();
            (&file).take(PART_BYTES).read_to_end(&mut part).map(|_| part).map_err(failed)
        };
        let mut part = next()?;
        if (part.len() as u64) < PART_BYTES {
            return self.write(vec![(location.into(), part)]);
        }
        let mut upload = self.waiter.wait(bucket.store.put_multipart(&key).map_err(explain))?;
        let mut send = || {
            while !part.is_empty() {
                self.waiter
                    .wait(upload.put_part(std::mem::take(&mut part).into()).map_err(explain))?;
                part = next()?;
            }
            self.waiter.wait(upload.complete().map_err(explain)).map(drop)
        };
        send().inspect_err(|_| drop(self.waiter.runtime.spawn(async move { upload.abort().await })))
    }

    /// The locations of the files in a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let names = match &self.bucket {
            None => names_in(path_of(folder))?,
            Some(bucket) => {
                let key = bucket.key(folder)?;
                let listed = self
                    .waiter
                    .wait(bucket.store.list_with_delimiter(Some(&key)).map_err(explain))?;
                listed.objects.iter().map(|own| name_of(own.location.as_ref()).into()).collect()
            }
        };
        Ok(names.into_iter().map(|name| format!("{folder}/{name}")).collect())
    }

    /// Deletes files, which need not exist.
    pub fn delete(&self, locations: Vec<String>) -> Result<()> {
        if let Some(bucket) = self.bucket.clone() {
            return self.waiter.wait(bucket.delete(locations));
        }
        locations.iter().map(|own| path_of(own)).try_for_each(|path| match fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(disk_error(path, error)),
            _ => Ok(()),
        })
    }

    /// Deletes files if it can, even after the run has ended.
    pub fn discard(&self, locations: Vec<String>) {
        match self.bucket.clone() {
            Some(bucket) => drop(self.waiter.runtime.spawn(bucket.delete(locations))),
            None => drop(self.delete(locations)),
        }
    }
}

struct Parts<'a> {
    files: &'a Files,
    location: &'a str,
    size: u64,
}

impl Source for Parts<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let Parts { files: Files { waiter, bucket }, location, .. } = self;
        let Some(bucket) = bucket else {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            open(location)?
                .read_exact_at(&mut bytes, range.start)
                .map_err(|error| disk_error(path_of(location), error))?;
            return Ok(bytes.into());
        };
        waiter.wait(
            bucket
                .store
                .get_range(&bucket.key(location)?, range)
                .map_err(|error| read_error(location, error)),
        )
    }
}
