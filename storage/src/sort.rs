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
/// How much of a frame's first item the index of a [`Sorted`] keeps.
const INDEXED_BYTES: usize = 256;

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

    /// Keeps all items in ascending order, to be read many times.
    pub fn finish(self) -> Result<Sorted> {
        let (dir, mut sorted, mut frame) = (self.dir.clone(), Sorted::default(), Vec::new());
        self.drain(|item| {
            if frame.len() >= FRAME_BYTES {
                let writer = match &mut sorted.file {
                    Some(writer) => writer,
                    None => sorted.file.insert(Writer::create(dir.create_unnamed()?, FORMAT)),
                };
                writer.append(&[&frame]);
                writer.flush()?;
                sorted.index.push((indexed(item).into(), writer.end()));
                frame.clear();
            }
            frame.put_u32_le(item.len() as u32);
            frame.put_slice(item);
            Ok(())
        })?;
        Ok(Sorted { last_frame: frame.into(), ..sorted })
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

fn indexed(item: &[u8]) -> &[u8] {
    &item[..item.len().min(INDEXED_BYTES)]
}

/// Items in ascending order. All but the last frame of them lie in an unnamed file.
#[derive(Default)]
pub struct Sorted {
    file: Option<Writer>,
    /// For each frame but the first, the start of its first item, and its offset.
    index: Vec<(Box<[u8]>, u64)>,
    last_frame: Bytes,
}

impl Sorted {
    /// About how much memory it holds.
    pub fn memory_bytes(&self) -> usize {
        self.last_frame.len() + self.index.len() * (INDEXED_BYTES + 32)
    }

    /// The items that are not below `least`.
    pub fn from<'a>(&'a self, least: &'a [u8]) -> impl Iterator<Item = Result<Bytes>> + 'a {
        let below = self.index.partition_point(|(first, _)| **first < *indexed(least));
        let start = self.index[..below].last().map_or(segment::START, |(_, offset)| *offset);
        let end = self.file.as_ref().map_or(start, Writer::end);
        let mut stored = RunReader { unread: start..end, frame: Bytes::new() };
        let mut last = self.last_frame.clone();
        let stored =
            std::iter::from_fn(move || stored.next(self.file.as_ref()?.file()).transpose());
        let last = std::iter::from_fn(move || (!last.is_empty()).then(|| Ok(take_item(&mut last))));
        stored.chain(last).skip_while(move |item| item.as_ref().is_ok_and(|item| **item < *least))
    }
}

fn take_item(frame: &mut Bytes) -> Bytes {
    let length = frame.get_u32_le() as usize;
    frame.split_to(length)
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
        Ok(Some(take_item(&mut self.frame)))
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
