//! A queue of rows that spills to disk. All but the newest rows are in an unnamed temporary file,
//! which cannot outlive the process.

use std::{
    fs::File,
    io,
    mem::take,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use prost::Message;
use sillage_connector::fatal;
use sillage_proto::{Result, v1::Row};

/// Small, as a sync has several spools for each table.
const BLOCK_BYTES: usize = 256 << 10;

pub struct Spool {
    folder: PathBuf,
    file: Option<Arc<File>>,
    /// The offset and the length of each block that is still to be read.
    blocks: std::collections::VecDeque<(u64, usize)>,
    file_bytes: u64,
    /// The encoded rows that do not fill a block yet.
    tail: Vec<u8>,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten();
    done.map_err(|cause| fatal(format!("rows cannot be set aside: {cause}; check the node's disk")))
}

impl Spool {
    pub fn new(folder: &Path) -> Spool {
        let (file, blocks, file_bytes, tail) = Default::default();
        Spool { folder: folder.into(), file, blocks, file_bytes, tail }
    }

    /// Returns a spool with all the rows, and leaves this spool empty.
    pub fn take(&mut self) -> Spool {
        std::mem::replace(self, Spool::new(&self.folder))
    }

    pub async fn push(&mut self, row: &Row) -> Result<()> {
        self.tail.extend(row.encode_length_delimited_to_vec());
        if self.tail.len() < BLOCK_BYTES {
            return Ok(());
        }
        let (block, offset) = (take(&mut self.tail), self.file_bytes);
        self.blocks.push_back((offset, block.len()));
        self.file_bytes += block.len() as u64;
        let (file, folder) = (self.file.clone(), self.folder.clone());
        let write = move || {
            let file = match file {
                Some(file) => file,
                None => Arc::new(tempfile::tempfile_in(folder)?),
            };
            file.write_all_at(&block, offset).map(|()| file)
        };
        self.file = Some(blocking(write).await?);
        Ok(())
    }

    /// Removes and returns the oldest block of rows.
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        let stored = self.blocks.pop_front().zip(self.file.clone());
        let mut block = if stored.is_none() { take(&mut self.tail) } else { Vec::new() };
        if stored.is_none() && block.is_empty() {
            return Ok(None);
        }
        let read = move || {
            if let Some(((offset, length), file)) = stored {
                block.resize(length, 0);
                file.read_exact_at(&mut block, offset)?;
            }
            let (mut rest, mut rows) = (&block[..], Vec::new());
            while !rest.is_empty() {
                rows.push(Row::decode_length_delimited(&mut rest)?);
            }
            Ok(Some(rows))
        };
        blocking(read).await
    }
}
