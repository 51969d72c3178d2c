//! A temporary file that is appended to and read anywhere. A commit's rows and its script wait in one each, so
//! that memory holds only a few words for each row.

use std::{fs::File, io::Write, os::unix::fs::FileExt, path::Path};

use prost::Message;
use sillage_proto::{
    Error, Reason, Result,
    v1::{Row, Value},
};

const BUFFER_BYTES: usize = 256 << 10;

/// Where some bytes lie.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    start: u64,
    length: u32,
}

pub struct Spool {
    file: File,
    written: u64,
    /// What follows the bytes in the file.
    tail: Vec<u8>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::new(
        Reason::Unavailable,
        format!(
            "a temporary file has failed ({error}); check the node's disk, or try another node"
        ),
    )
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Spool> {
        Ok(Spool {
            file: tempfile::tempfile_in(folder).map_err(failed)?,
            written: 0,
            tail: Vec::new(),
        })
    }

    pub fn add(&mut self, bytes: &[u8]) -> Result<Span> {
        let span = Span {
            start: self.written + self.tail.len() as u64,
            length: bytes.len().try_into().map_err(failed)?,
        };
        self.tail.extend_from_slice(bytes);
        if self.tail.len() >= BUFFER_BYTES {
            self.file.write_all(&self.tail).map_err(failed)?;
            self.written += std::mem::take(&mut self.tail).len() as u64;
        }
        Ok(span)
    }

    pub fn read(&self, Span { start, length }: Span) -> Result<Vec<u8>> {
        if let Some(start) = start.checked_sub(self.written) {
            return Ok(self.tail[start as usize..][..length as usize].into());
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, start).map(|()| bytes).map_err(failed)
    }

    pub fn add_row(&mut self, values: &[Value]) -> Result<Span> {
        self.add(&Row { values: values.into() }.encode_to_vec())
    }

    pub fn row(&self, span: Option<Span>) -> Result<Option<Vec<Value>>> {
        span.map(|span| Ok(Row::decode(&self.read(span)?[..]).map_err(failed)?.values)).transpose()
    }
}
