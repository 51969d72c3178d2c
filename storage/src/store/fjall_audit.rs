//! Checks the bytes that fjall 3 trusts without a checksum, before it opens a store.
//!
//! ```text
//! current = version:u64  xxh3:u128  0                  (of the file v<version>; little-endian)
//! journal = (start  item*  end)*  0*
//! start   = 1  items:u32  seqno:u64
//! item    = 2  kind:u8  compression:u8  keyspace:u64  key:u16  value:u32  stored:u32  bytes
//! end     = 3  checksum:u64  "FJL" 3
//! table   = blocks  "TOC!"  sections:u32  ...  "SFA!"  [18]  toc_offset:u64  [8]
//! ```
//!
//! fjall never checks a version file. A batch's checksum leaves out its seqno, so a flipped bit
//! there lets old values win. It allocates for an item's lengths and a table's sections before it
//! checks them. And it cuts any journal at the first byte that it cannot parse, which in all but
//! the last leaves a hole.

use std::{
    fs::{self, File},
    io::{self, BufReader, ErrorKind, Read},
    path::Path,
    sync::Arc,
};

use bytes::Buf;
use xxhash_rust::xxh3::xxh3_128;

use crate::{Dir, Error, Result, disk::OsDisk};

/// LZ4 cannot expand further.
const MOST_EXPANSION: u64 = 256;
const MOST_SEQNO: u64 = 1 << 62;
const MOST_SECTIONS: u32 = 255;

/// Checks the store at `path`, if there is one.
pub(super) fn audit(path: &Path) -> Result<()> {
    let list = |path: &Path| match Dir::new(Arc::new(OsDisk), path).list() {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        names => names,
    };
    let keyspaces = path.join("keyspaces");
    for keyspace in list(&keyspaces)?.iter().map(|name| keyspaces.join(name)) {
        if keyspace.is_dir() {
            check_version(&keyspace)?;
            let tables = keyspace.join("tables");
            list(&tables)?.iter().try_for_each(|name| check_table(&tables, name))?;
        }
    }

    let number = |name: &String| name.strip_suffix(".jnl")?.parse().ok();
    let mut journals: Vec<u64> = list(path)?.iter().filter_map(number).collect();
    journals.sort();
    let mut least_seqno = 0;
    journals.iter().try_for_each(|number| {
        let is_last = journals.last() == Some(number);
        check_journal(&path.join(format!("{number}.jnl")), is_last, &mut least_seqno)
    })
}

fn check_version(keyspace: &Path) -> Result<()> {
    let read = |name: &str| match fs::read(keyspace.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(Error::io(&keyspace.join(name))),
    };
    // Without it, a crash came while the keyspace was being made.
    let Some(current) = read("current")? else { return Ok(()) };
    let mut fields = &current[..];
    if let (Ok(version), Ok(checksum)) = (fields.try_get_u64_le(), fields.try_get_u128_le())
        && read(&format!("v{version}"))?.is_some_and(|bytes| xxh3_128(&bytes) == checksum)
    {
        return Ok(());
    }
    Err(Error::damaged(keyspace, "its list of tables fails its checksum"))
}

/// A crash can leave a table half written and unlisted, so all else is left for fjall to judge.
fn check_table(tables: &Path, name: &str) -> Result<()> {
    let file = Dir::new(Arc::new(OsDisk), tables).open(name)?;
    let Some(end) = file.size()?.checked_sub(38) else { return Ok(()) };
    let trailer = file.read(end, 38)?;
    let offset = (&trailer[22..]).get_u64_le();
    if trailer.starts_with(b"SFA!") && offset < end {
        let contents = file.read(offset, 8)?;
        if contents.starts_with(b"TOC!") && (&contents[4..]).get_u32_le() > MOST_SECTIONS {
            return Err(Error::damaged(file.path(), "its count of sections is wrong"));
        }
    }
    Ok(())
}

enum Batch {
    Whole {
        seqno: u64,
        bytes: u64,
    },
    /// The end of the file, or the zeros that pad it.
    None,
    Broken,
}

fn check_journal(path: &Path, is_last: bool, least_seqno: &mut u64) -> Result<()> {
    let file = File::options().read(true).write(true).open(path).map_err(Error::io(path))?;
    let size = file.metadata().map_err(Error::io(path))?.len();
    let (mut reader, mut offset) = (BufReader::with_capacity(1 << 16, &file), 0);
    loop {
        let damaged = |what| Error::damaged(path, format!("the batch at byte {offset} is {what}"));
        let batch = match read_batch(&mut reader, size - offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Batch::Broken,
            batch => batch.map_err(Error::io(path))?,
        };
        match batch {
            Batch::Whole { seqno, bytes } if (*least_seqno..MOST_SEQNO).contains(&seqno) => {
                (*least_seqno, offset) = (seqno + 1, offset + bytes);
            }
            Batch::Whole { .. } => return Err(damaged("out of order")),
            Batch::None => return Ok(()),
            // As for a torn tail: the log gives the lost batches again, or the node says it cannot.
            Batch::Broken if is_last => {
                return file
                    .set_len(offset)
                    .and_then(|()| file.sync_all())
                    .map_err(Error::io(path));
            }
            Batch::Broken => return Err(damaged("broken")),
        }
    }
}

/// Passes over one batch. The file has `left` more bytes.
fn read_batch(reader: &mut BufReader<&File>, left: u64) -> io::Result<Batch> {
    let mut start = [0; 13];
    reader.read_exact(&mut start[..left.min(13) as usize])?;
    if start[0] != 1 {
        return Ok(if start == [0; 13] { Batch::None } else { Batch::Broken });
    }
    let mut fields = &start[1..];
    let (items, seqno) = (fields.get_u32_le(), fields.get_u64_le());
    let (mut item, mut end) = ([0; 21], [0; 13]);
    let mut bytes = (start.len() + end.len()) as u64;
    for _ in 0..items {
        reader.read_exact(&mut item)?;
        let mut lengths = &item[11..];
        let key = u64::from(lengths.get_u16_le());
        let (value, stored) = (u64::from(lengths.get_u32_le()), u64::from(lengths.get_u32_le()));
        bytes += item.len() as u64 + key + stored;
        let is_sound = match item[..3] {
            [2, 0..=2, 0] => value == stored,
            [2, 0..=2, 1] => value <= stored * MOST_EXPANSION,
            _ => false,
        };
        if !is_sound || bytes > left {
            return Ok(Batch::Broken);
        }
        reader.seek_relative((key + stored) as i64)?;
    }
    reader.read_exact(&mut end)?;
    let is_whole = end[0] == 3 && end.ends_with(b"FJL\x03");
    Ok(if is_whole { Batch::Whole { seqno, bytes } } else { Batch::Broken })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Engines, OsEngines};

    /// A closed store that has set one key three times, and where each batch starts.
    fn store() -> (tempfile::TempDir, Dir, Vec<usize>) {
        let temp = tempfile::tempdir().unwrap();
        let dir = Dir::new(Arc::new(OsDisk), temp.path());
        let store = OsEngines.store(&dir).unwrap();
        for value in [vec![1], vec![2; 50_000], vec![3]] {
            store.write(vec![("key".into(), Some(value.into())), ("gone".into(), None)]).unwrap();
        }
        store.sync().unwrap();
        let journal = dir.open("0.jnl").unwrap().read(0, 1000).unwrap();
        let ends = (0..journal.len()).filter(|&at| journal[..at].ends_with(b"FJL\x03"));
        (temp, dir, [0].into_iter().chain(ends).collect())
    }

    fn value(dir: &Dir) -> Result<u8> {
        Ok(OsEngines.store(dir)?.get(b"key")?.unwrap()[0])
    }

    #[test]
    fn a_lowered_seqno_does_not_bring_an_old_value_back() {
        let (_temp, dir, starts) = store();
        assert_eq!(value(&dir).unwrap(), 3);
        dir.open("0.jnl").unwrap().write(starts[2] as u64 + 5, &[0]).unwrap();
        assert!(matches!(value(&dir), Err(Error::Damaged { .. })));
    }

    #[test]
    fn a_wrong_count_of_sections_allocates_nothing() {
        let (_temp, dir, _) = store();
        let tables = dir.child("keyspaces/0/tables");
        let table = tables.open(&tables.list().unwrap()[0]).unwrap();
        let bytes = table.read(0, table.size().unwrap() as usize).unwrap();
        let contents = bytes.windows(4).rposition(|word| word == b"TOC!").unwrap();
        table.write(contents as u64 + 7, &[0xFF]).unwrap();
        assert!(matches!(value(&dir), Err(Error::Damaged { .. })));
    }

    #[test]
    fn only_the_last_journal_may_end_in_a_broken_batch() {
        let (_temp, dir, starts) = store();
        dir.open("0.jnl").unwrap().write(starts[2] as u64 + 33, &[0xFF]).unwrap();
        dir.create("1.jnl").unwrap();
        assert!(matches!(value(&dir), Err(Error::Damaged { .. })));
        dir.remove("1.jnl").unwrap();
        assert_eq!(value(&dir).unwrap(), 2);
    }
}
