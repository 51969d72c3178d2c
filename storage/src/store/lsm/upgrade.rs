//! Migrates a store's files to the current [`layout`], and records that in the file `layout`. A
//! store without that file may hold large values unsplit, in the same blocks as other keys.

use std::{ops::Bound::Unbounded, sync::Arc};

use super::{files::Files, flush, item::fault, layout, memtable::MemtablePool, tree::Tree};
use crate::{Dir, Result, disk::OsDisk, segment::Format, store::Batch, whole};

const FORMAT: Format = Format { kind: b"ROWS", version: 1 };
const NAME: &str = "layout";
/// An unsplit value up to this size is not worth rewriting the store for, as its block can be
/// cached.
const OVERSIZED_BYTES: usize = 8 * layout::PIECE_BYTES;

/// Migrates the store if needed. No step changes the store's logical contents, so after a crash the
/// migration simply starts again.
pub fn upgrade(tree: &Tree, pool: &Arc<MemtablePool>) -> Result<()> {
    let dir = Dir::new(Arc::new(OsDisk), tree.path());
    if whole::read::<()>(&dir, NAME, FORMAT)?.is_some() {
        return Ok(());
    }
    let files = tree.files()?;
    if has_oversized_value(&files)? {
        cut_values(tree, &files, pool)?;
        drop(files);
        tree.compact_all()?;
    }
    whole::write(&dir, NAME, FORMAT, &())
}

/// Whether any file holds an oversized value. An overwritten value counts, as it is still in its
/// block.
fn has_oversized_value(files: &Files) -> Result<bool> {
    for file in files.iter() {
        for item in file.table().iter() {
            if item.map_err(fault(files.path()))?.value.len() > OVERSIZED_BYTES {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn cut_values(tree: &Tree, files: &Files, pool: &Arc<MemtablePool>) -> Result<()> {
    let mut pairs = files.stored_range(layout::stored_span((Unbounded, Unbounded)))?;
    loop {
        let memtable = pool.create();
        for pair in pairs.by_ref() {
            let (key, value) = pair?;
            if value.len() > layout::PIECE_BYTES
                && memtable.append(&Batch::from_iter([(layout::plain_key(key), Some(value))]))
            {
                break;
            }
        }
        if memtable.length() == 0 {
            return Ok(());
        }
        tree.add_run(flush::run(&memtable.contents(), &*tree.files()?)?, Default::default())?;
        while tree.compact()? {}
    }
}
