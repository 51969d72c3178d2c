//! Backups in S3. Each is streamed, in both directions, and needs no disk.

use std::io::{self, Read};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart, aws::AmazonS3, path::Path};
use sillage_objects::Settings;
use tokio::runtime::{Handle, Runtime};

/// An upload has at most 10,000 parts, which makes 312 GiB.
const PART_BYTES: usize = 32 << 20;
const MOST_BYTES: usize = 10_000 * PART_BYTES;
const PARTS_AT_ONCE: usize = 2;

/// Only its message, so that it never passes for an error of the cluster.
fn explain(error: object_store::Error) -> anyhow::Error {
    anyhow!(sillage_objects::explain(error).message)
}

fn open(url: &str) -> Result<(AmazonS3, Path)> {
    let opened = sillage_objects::split(url)
        .and_then(|(bucket, key)| Ok((Settings::default().bucket(bucket)?, key)));
    opened.map_err(|error| anyhow!(error.message))
}

fn open_object(url: &str) -> Result<(AmazonS3, Path)> {
    let (bucket, key) = open(url)?;
    ensure!(!key.is_root(), "{url} is a bucket; add a name, or a /");
    Ok((bucket, key))
}

pub struct Draft {
    upload: WriteMultipart,
    bytes: usize,
}

impl Draft {
    pub async fn new(url: &str, replaces: bool) -> Result<Draft> {
        let (bucket, key) = open_object(url)?;
        if !replaces {
            match bucket.head(&key).await {
                Ok(_) => {
                    return Err(anyhow!("{url} exists; name another, or replace it with --force"));
                }
                Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(explain(error)),
            }
        }
        let upload = bucket.put_multipart(&key).await.map_err(explain)?;
        Ok(Draft { upload: WriteMultipart::new_with_chunk_size(upload, PART_BYTES), bytes: 0 })
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len();
        ensure!(
            self.bytes <= MOST_BYTES,
            "the backup is over 312 GiB; pipe `sillage backup -` to a tool that uploads larger parts"
        );
        self.upload.wait_for_capacity(PARTS_AT_ONCE).await.map_err(explain)?;
        self.upload.write(bytes);
        Ok(())
    }

    pub async fn finish(self) -> Result<()> {
        self.upload.finish().await.map(drop).map_err(explain)
    }

    pub async fn abandon(self) {
        let _ = self.upload.abort().await;
    }
}

pub async fn list(url: &str) -> Result<Vec<String>> {
    let (bucket, key) = open(url)?;
    let listed = bucket.list_with_delimiter(Some(&key)).await.map_err(explain)?;
    Ok(listed.objects.iter().filter_map(|own| own.location.filename().map(Into::into)).collect())
}

pub async fn delete(url: &str) -> Result<()> {
    let (bucket, key) = open_object(url)?;
    bucket.delete(&key).await.map_err(explain)
}

pub struct Download {
    runtime: Handle,
    parts: BoxStream<'static, object_store::Result<Bytes>>,
    part: Bytes,
}

impl Download {
    pub fn new(url: &str, runtime: &Runtime) -> Result<Download> {
        let (bucket, key) = open_object(url)?;
        let parts = runtime.block_on(bucket.get(&key)).map_err(explain)?.into_stream();
        Ok(Download { runtime: runtime.handle().clone(), parts, part: Bytes::new() })
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.part.is_empty() {
            let Some(part) = self.runtime.block_on(self.parts.next()) else { return Ok(0) };
            self.part = part.map_err(|error| io::Error::other(explain(error)))?;
        }
        let count = self.part.len().min(buffer.len());
        buffer[..count].copy_from_slice(&self.part.split_to(count));
        Ok(count)
    }
}
