//! Backups in S3. Each is streamed, in both directions, and needs no disk.

use std::{
    io::{self, Read},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, aws::AmazonS3, path::Path};
use sillage_objects::Settings;
use tokio::{
    runtime::{Handle, Runtime},
    task::JoinSet,
    time::timeout,
};

const PART_BYTES: usize = 32 << 20;
/// S3's limit.
const MOST_PARTS: usize = 10_000;
const ABANDON_FOR: Duration = Duration::from_secs(3);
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
    url: String,
    replaces: bool,
    upload: Box<dyn MultipartUpload>,
    part: Vec<u8>,
    sending: JoinSet<object_store::Result<()>>,
    parts: usize,
}

async fn check_free(url: &str) -> Result<()> {
    let (bucket, key) = open_object(url)?;
    match bucket.head(&key).await {
        Ok(_) => Err(anyhow!("{url} exists; name another, or replace it with --force")),
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(explain(error)),
    }
}

impl Draft {
    pub async fn new(url: &str, replaces: bool) -> Result<Draft> {
        let (bucket, key) = open_object(url)?;
        if !replaces {
            check_free(url).await?;
        }
        let upload = bucket.put_multipart(&key).await.map_err(explain)?;
        Ok(Draft {
            url: url.into(),
            replaces,
            upload,
            part: Vec::new(),
            sending: JoinSet::new(),
            parts: 0,
        })
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        // Some servers take only parts of one size.
        while let Some(rest) = bytes.split_off(..PART_BYTES - self.part.len()) {
            self.part.extend_from_slice(rest);
            self.send(PARTS_AT_ONCE - 1).await?;
        }
        self.part.extend_from_slice(bytes);
        Ok(())
    }

    /// Sends the part, and waits until at most `left` are on their way.
    async fn send(&mut self, left: usize) -> Result<()> {
        if !self.part.is_empty() {
            self.parts += 1;
            ensure!(
                self.parts <= MOST_PARTS,
                "the backup is over 312 GiB; pipe `sillage backup -` to a tool that uploads larger parts"
            );
            self.sending.spawn(self.upload.put_part(std::mem::take(&mut self.part).into()));
        }
        while self.sending.len() > left {
            self.sending.join_next().await.transpose()?.transpose().map_err(explain)?;
        }
        Ok(())
    }

    pub async fn finish(&mut self) -> Result<()> {
        self.send(0).await?;
        if !self.replaces {
            check_free(&self.url).await?;
        }
        self.upload.complete().await.map(drop).map_err(explain)
    }

    pub async fn abandon(&mut self) {
        self.sending.shutdown().await;
        let _ = timeout(ABANDON_FOR, self.upload.abort()).await;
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
