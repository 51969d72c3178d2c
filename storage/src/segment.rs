//! Segment files: append-only files of checksummed frames. This is a stored format.
//!
//! ```text
//! file  = "SLGE"  kind[4]  version:u32  crc:u32   frame*
//! frame = length:u32  synced:u48  body_crc:u32  head_crc:u32  body      (little-endian)
//! ```
//!
//! `head_crc` also covers the frame's offset, so a frame is valid only where it was written.
//!
//! `synced` is how much of the file was durable when the frame was written. Recovery uses that to
//! tell a torn tail from corruption: an invalid frame is corrupt if a later frame records that it
//! had been synced, and is otherwise the torn end of the file.

use bytes::{Buf, BufMut, Bytes};

use crate::{Error, File, Result};

/// The offset of the first frame.
pub const START: u64 = 16;
const HEAD: usize = 18;
const MAGIC: &[u8; 4] = b"SLGE";

/// What a file holds, and the newest version of that format.
#[derive(Clone, Copy)]
pub struct Format {
    /// Four letters that name the kind of file.
    pub kind: &'static [u8; 4],
    /// The format's version, from 1.
    pub version: u32,
}

impl Format {
    /// The bytes that start a file.
    pub fn header(self) -> Vec<u8> {
        let mut header = [&MAGIC[..], self.kind, &self.version.to_le_bytes()].concat();
        header.put_u32_le(crc32fast::hash(&header));
        header
    }

    /// The version that `header` names, if it starts this kind of file.
    pub fn version_of(self, header: &[u8]) -> Option<u32> {
        let version = header.get(8..)?.try_get_u32_le().ok()?;
        (header == Format { version, ..self }.header()).then_some(version)
    }

    /// Checks that `file` is of this kind, and of a version that this release reads.
    pub fn check(self, file: &File) -> Result<()> {
        let foreign = || Error::damaged(file.path(), "it does not start as this kind of file does");
        let found = self.version_of(&file.read(0, START as usize)?).ok_or_else(foreign)?;
        if found > self.version {
            return Err(Error::Newer { path: file.path().into(), found, known: self.version });
        }
        Ok(())
    }
}

/// Appends frames to a file. They are buffered until a flush.
pub struct Writer {
    file: File,
    buffer: Vec<u8>,
    flushed: u64,
    synced: u64,
}

impl Writer {
    /// Starts an empty file.
    pub fn create(file: File, format: Format) -> Writer {
        Writer { file, buffer: format.header(), flushed: 0, synced: 0 }
    }

    /// Continues a file at `end`, which is its size. New frames claim nothing to be synced until
    /// the next sync.
    pub fn append_to(file: File, end: u64) -> Writer {
        Writer { file, buffer: Vec::new(), flushed: end, synced: 0 }
    }

    /// Durably truncates the file at `end`, and continues there.
    pub fn cut(file: File, end: u64) -> Result<Writer> {
        file.truncate(end)?;
        file.sync()?;
        Ok(Writer { synced: end, ..Writer::append_to(file, end) })
    }

    /// The file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The offset of the next frame.
    pub fn end(&self) -> u64 {
        self.flushed + self.buffer.len() as u64
    }

    /// Buffers one frame whose body is `parts`, concatenated, and returns the frame's offset.
    pub fn append(&mut self, parts: &[&[u8]]) -> u64 {
        let (offset, start) = (self.end(), self.buffer.len());
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let mut crc = crc32fast::Hasher::new();
        parts.iter().for_each(|part| crc.update(part));
        self.buffer.put_u32_le(length.try_into().expect("a frame is under 4 GiB"));
        self.buffer.put_uint_le(self.synced, 6);
        self.buffer.put_u32_le(crc.finalize());
        self.buffer.put_u32_le(head_crc(&self.buffer[start..], offset));
        parts.iter().for_each(|part| self.buffer.put_slice(part));
        offset
    }

    /// Hands the buffered frames to the operating system.
    pub fn flush(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.file.write(self.flushed, &self.buffer)?;
            self.flushed = self.end();
            self.buffer.clear();
            self.buffer.shrink_to(1 << 20);
        }
        Ok(())
    }

    /// Makes all frames durable.
    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        self.file.sync()?;
        self.synced = self.flushed;
        Ok(())
    }
}

fn head_crc(fields: &[u8], offset: u64) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(fields);
    crc.update(&offset.to_le_bytes());
    crc.finalize()
}

struct Head {
    length: usize,
    synced: u64,
    body_crc: u32,
}

impl Head {
    fn parse(bytes: &[u8], offset: u64) -> Option<Head> {
        let mut fields = bytes.get(..HEAD)?;
        let head = Head {
            length: fields.get_u32_le() as usize,
            synced: fields.get_uint_le(6),
            body_crc: fields.get_u32_le(),
        };
        let valid =
            head.synced <= offset && fields.get_u32_le() == head_crc(&bytes[..HEAD - 4], offset);
        valid.then_some(head)
    }
}

/// Splits the first frame off `bytes`, which start at `offset`. Returns its body if it is valid.
fn take_frame(bytes: &mut Bytes, offset: u64) -> Option<Bytes> {
    let head = Head::parse(bytes, offset)?;
    let body = bytes.get(HEAD..HEAD + head.length)?;
    (crc32fast::hash(body) == head.body_crc)
        .then(|| bytes.split_to(HEAD + head.length).split_off(HEAD))
}

/// The end of the frame at `offset` whose body has `length` bytes.
pub fn frame_end(offset: u64, length: usize) -> u64 {
    offset + (HEAD + length) as u64
}

/// The error for an invalid frame at `offset`.
pub fn bad_frame(file: &File, offset: u64) -> Error {
    Error::damaged(file.path(), format!("the record at byte {offset} fails its checksum"))
}

/// The body of the frame at `offset`, and the offset of the next frame.
pub fn read(file: &File, offset: u64) -> Result<(Bytes, u64)> {
    let head =
        Head::parse(&file.read(offset, HEAD)?, offset).ok_or_else(|| bad_frame(file, offset))?;
    let body = file.read(offset + HEAD as u64, head.length)?;
    if crc32fast::hash(&body) != head.body_crc {
        return Err(bad_frame(file, offset));
    }
    Ok((body.into(), frame_end(offset, head.length)))
}

/// The bodies of the frames that fill `start..end`, in one read.
pub fn read_span(file: &File, start: u64, end: u64) -> Result<Vec<Bytes>> {
    let mut bytes = Bytes::from(file.read(start, (end - start) as usize)?);
    let mut bodies = Vec::new();
    while !bytes.is_empty() {
        let offset = end - bytes.len() as u64;
        bodies.push(take_frame(&mut bytes, offset).ok_or_else(|| bad_frame(file, offset))?);
    }
    Ok(bodies)
}

/// Visits the offset and body of each frame in a file that a crash may have torn. Returns the end
/// of the last valid frame. The whole file is read into memory.
pub fn recover(file: &File, mut visit: impl FnMut(u64, Bytes) -> Result<()>) -> Result<u64> {
    let size = file.size()?.max(START);
    let mut bytes = Bytes::from(file.read(START, (size - START) as usize)?);
    loop {
        let offset = size - bytes.len() as u64;
        let Some(body) = take_frame(&mut bytes, offset) else {
            let was_synced = (1..bytes.len()).any(|skip| {
                Head::parse(&bytes[skip..], offset + skip as u64)
                    .is_some_and(|head| head.synced > offset)
            });
            return if was_synced { Err(bad_frame(file, offset)) } else { Ok(offset) };
        };
        visit(offset, body)?;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Dir, disk::MemoryDisk};

    const FORMAT: Format = Format { kind: b"TEST", version: 1 };

    fn writer(disk: &MemoryDisk) -> (Dir, Writer) {
        let dir = Dir::new(Arc::new(disk.clone()), "/");
        let writer = Writer::create(dir.create("file").unwrap(), FORMAT);
        dir.sync().unwrap();
        (dir, writer)
    }

    fn recovered(file: &File) -> Result<Vec<Bytes>> {
        FORMAT.check(file)?;
        let mut bodies = Vec::new();
        recover(file, |_, body| {
            bodies.push(body);
            Ok(())
        })?;
        Ok(bodies)
    }

    #[test]
    fn a_power_cut_leaves_every_synced_frame_and_no_torn_one() {
        for seed in 0..300 {
            let (mut random, disk) = (fastrand::Rng::with_seed(seed), MemoryDisk::default());
            let (dir, mut writer) = writer(&disk);
            let bodies: Vec<Bytes> = (0..8).map(|n| vec![n; random.usize(..50)].into()).collect();
            let synced = random.usize(..8);
            for (n, body) in bodies.iter().enumerate() {
                if n == synced {
                    writer.sync().unwrap();
                }
                writer.append(&[body]);
            }
            writer.flush().unwrap();
            disk.cut_power(&mut random);
            let found = recovered(&dir.open("file").unwrap()).unwrap();
            assert!(found.len() >= synced && bodies.starts_with(&found), "seed {seed}");
        }
    }

    #[test]
    fn any_flipped_byte_before_the_last_sync_is_damage() {
        let (_, mut writer) = writer(&MemoryDisk::default());
        writer.append(&[b"one"]);
        writer.append(&[b"two"]);
        writer.sync().unwrap();
        let end = writer.append(&[b"three"]);
        writer.sync().unwrap();
        let file = writer.file();
        for offset in 0..end {
            let byte = file.read(offset, 1).unwrap()[0];
            file.write(offset, &[byte ^ 0x10]).unwrap();
            assert!(matches!(recovered(file), Err(Error::Damaged { .. })), "byte {offset}");
            file.write(offset, &[byte]).unwrap();
        }
        assert_eq!(read_span(file, START, end).unwrap(), ["one", "two"]);
        assert_eq!(read(file, end).unwrap(), ("three".into(), writer.end()));
    }

    #[test]
    fn a_newer_version_is_named() {
        let (_, mut writer) = writer(&MemoryDisk::default());
        writer.flush().unwrap();
        let older = Format { version: 0, ..FORMAT };
        assert!(matches!(older.check(writer.file()), Err(Error::Newer { found: 1, known: 0, .. })));
    }
}
