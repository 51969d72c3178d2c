//! An external merge sort of byte strings, in bounded memory. Items that do not fit are spilled as
//! sorted runs to one unnamed file, and the runs are merged as they are read back.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

use bytes::{Buf, BufMut, Bytes};

use crate::{
    Dir, File, Result,
    segment::{self, Format, Writer},
};

const FORMAT: Format = Format { kind: b"SORT", version: 1 };
/// The merge holds one frame of each run.
const FRAME_BYTES: usize = 32 << 10;

/// Collects items in any order, and returns them sorted.
pub struct Sorter {
    dir: Dir,
    memory_bytes: usize,
    arena: Vec<u8>,
    items: Vec<Item>,
    spill: Option<Writer>,
    runs: Vec<Range<u64>>,
}

struct Item {
    /// The item's first 16 bytes, which settle most comparisons without touching the arena.
    lead: u128,
    start: usize,
    end: usize,
}

impl Sorter {
    /// A sorter that holds about `memory_bytes` in memory, and spills the rest into `dir`.
    pub fn new(dir: Dir, memory_bytes: usize) -> Sorter {
        Sorter { dir, memory_bytes, arena: vec![], items: vec![], spill: None, runs: vec![] }
    }

    /// Adds one item: `parts`, concatenated.
    pub fn push(&mut self, parts: &[&[u8]]) -> Result<()> {
        let start = self.arena.len();
        parts.iter().for_each(|part| self.arena.put_slice(part));
        let mut lead = [0; 16];
        let length = lead.len().min(self.arena.len() - start);
        lead[..length].copy_from_slice(&self.arena[start..start + length]);
        self.items.push(Item { lead: u128::from_be_bytes(lead), start, end: self.arena.len() });
        if self.arena.len() + self.items.len() * size_of::<Item>() >= self.memory_bytes {
            self.spill_run()?;
        }
        Ok(())
    }

    fn sort(&mut self) {
        let bytes = |item: &Item| &self.arena[item.start..item.end];
        self.items
            .sort_unstable_by(|a, b| a.lead.cmp(&b.lead).then_with(|| bytes(a).cmp(bytes(b))));
    }

    fn spill_run(&mut self) -> Result<()> {
        self.sort();
        let writer = match &mut self.spill {
            Some(writer) => writer,
            None => self.spill.insert(Writer::create(self.dir.create_unnamed()?, FORMAT)),
        };
        let (start, mut frame) = (writer.end(), Vec::new());
        for (n, item) in self.items.iter().enumerate() {
            frame.put_u32_le((item.end - item.start) as u32);
            frame.put_slice(&self.arena[item.start..item.end]);
            if frame.len() >= FRAME_BYTES || n + 1 == self.items.len() {
                writer.append(&[&frame]);
                writer.flush()?;
                frame.clear();
            }
        }
        self.runs.push(start..writer.end());
        self.arena.clear();
        self.items.clear();
        Ok(())
    }

    /// Visits all items in ascending order.
    pub fn drain(mut self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if self.spill.is_some() {
            self.spill_run()?;
        }
        let Some(spill) = self.spill.take() else {
            self.sort();
            return self.items.iter().try_for_each(|item| visit(&self.arena[item.start..item.end]));
        };
        let reader = |unread| RunReader { unread, frame: Bytes::new() };
        let mut runs: Vec<_> = self.runs.iter().cloned().map(reader).collect();
        drop(self);
        let mut heads = BinaryHeap::new();
        for (n, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(spill.file())?.map(|item| Reverse((item, n))));
        }
        while let Some(Reverse((item, n))) = heads.pop() {
            visit(&item)?;
            heads.extend(runs[n].next(spill.file())?.map(|item| Reverse((item, n))));
        }
        Ok(())
    }
}

/// Reads one spilled run, a frame at a time.
struct RunReader {
    unread: Range<u64>,
    frame: Bytes,
}

impl RunReader {
    fn next(&mut self, file: &File) -> Result<Option<Bytes>> {
        if self.frame.is_empty() {
            if self.unread.is_empty() {
                return Ok(None);
            }
            (self.frame, self.unread.start) = segment::read(file, self.unread.start)?;
        }
        let length = self.frame.get_u32_le() as usize;
        Ok(Some(self.frame.split_to(length)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::disk::MemoryDisk;

    #[test]
    fn any_memory_limit_gives_the_same_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut items: Vec<Vec<u8>> =
            (0..5000).map(|_| (0..random.usize(..40)).map(|_| random.u8(..2)).collect()).collect();
        let mut results = Vec::new();
        for memory_bytes in [1, 3000, 100_000, usize::MAX] {
            let dir = Dir::new(Arc::new(MemoryDisk::default()), "/");
            let (mut sorter, mut sorted) = (Sorter::new(dir, memory_bytes), Vec::new());
            items.iter().for_each(|item| sorter.push(&[item]).unwrap());
            let keep = |item: &[u8]| {
                sorted.push(item.to_vec());
                Ok(())
            };
            sorter.drain(keep).unwrap();
            results.push(sorted);
        }
        items.sort();
        assert!(results.iter().all(|sorted| *sorted == items));
    }
}
