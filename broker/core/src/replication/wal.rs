//! The Raft log on disk, as a series of append-only segment files.
//!
//! ```text
//! segment = term_before:u64  (entry | stamp)*         named by its first index; each part a frame
//! entry   = term:u64  index:u64  length:u32  members  data                       (big-endian)
//! ```
//!
//! A segment is synced before the next is made, so only the last segment can have a torn tail. A
//! *stamp* is an empty frame which records that the entries before it were synced, so that damage
//! to those entries is never taken for a torn tail. Zeros may follow the last frame of the last
//! segment.
//!
//! One [`WalWriter`] changes the log, and any thread reads it through the [`Wal`].

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use bytes::{Buf, Bytes};
use parking_lot::{Mutex, RwLock};
use sillage_log::{Index, Log};
use sillage_storage::{
    Dir, Error, Result,
    segment::{self, Format, Writer},
};

use super::Term;
use crate::Settings;

const FORMAT: Format = Format { kind: b"RLOG", version: 1 };
const DRAFT: &str = "segment.new";
const ENTRY_HEAD: usize = 20;

/// An entry of the Raft log.
#[derive(Clone, PartialEq, prost::Message)]
pub struct LogEntry {
    /// The term of the leader that made it.
    #[prost(uint64, tag = "1")]
    pub term: Term,
    /// Its index in the log.
    #[prost(uint64, tag = "2")]
    pub index: Index,
    /// The encoded [`Members`](super::Members) from this entry on. Empty if they do not change.
    #[prost(bytes = "bytes", tag = "3")]
    pub members: Bytes,
    /// An encoded [`Entry`](sillage_log::Entry).
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
}

impl LogEntry {
    fn parse(mut body: Bytes) -> Option<LogEntry> {
        let (term, index) = (body.try_get_u64().ok()?, body.try_get_u64().ok()?);
        let length = body.try_get_u32().ok()? as usize;
        let members = (length <= body.len()).then(|| body.split_to(length))?;
        Some(LogEntry { term, index, members, data: body })
    }

    /// Roughly how many bytes the entry takes in memory.
    fn weight(&self) -> usize {
        128 + self.members.len() + self.data.len()
    }
}

/// The read side of the log, which threads share.
pub struct Wal {
    dir: Dir,
    layout: RwLock<Layout>,
    holds: Mutex<Vec<Weak<Index>>>,
}

/// A guard that keeps the log from being trimmed past an index.
pub struct Hold(#[expect(dead_code, reason = "the log watches it")] Arc<Index>);

/// The in-memory index of the segment files, and a cache of the newest entries.
#[derive(Default)]
struct Layout {
    /// Oldest first, and never empty.
    segments: VecDeque<Segment>,
    /// Where each term starts, from the entry before the first on.
    terms: Vec<(Index, Term)>,
    /// The entries that change the members.
    member_changes: Vec<Index>,
    /// The cache of the newest entries.
    recent: VecDeque<LogEntry>,
    recent_bytes: usize,
}

struct Segment {
    first: Index,
    /// The file offset at which each entry starts, and then the offset at which the last one ends.
    bounds: Vec<u32>,
}

fn segment_name(first: Index) -> String {
    format!("{first:016x}.log")
}

impl Segment {
    fn next(&self) -> Index {
        self.first + self.bounds.len() as u64 - 1
    }

    fn end(&self) -> u64 {
        self.bounds.last().copied().unwrap_or_default().into()
    }
}

impl Layout {
    fn last_segment(&self) -> &Segment {
        self.segments.back().expect("a log has a segment")
    }

    fn term(&self, index: Index) -> Option<Term> {
        let known = self.segments[0].first - 1..self.last_segment().next();
        let run = self.terms.partition_point(|(start, _)| *start <= index).checked_sub(1)?;
        known.contains(&index).then(|| self.terms[run].1)
    }

    fn push(&mut self, entry: &LogEntry, end: u64) {
        if self.terms.last().is_none_or(|(_, term)| *term != entry.term) {
            self.terms.push((entry.index, entry.term));
        }
        if !entry.members.is_empty() {
            self.member_changes.push(entry.index);
        }
        self.segments.back_mut().expect("a log has a segment").bounds.push(end as u32);
    }

    /// Adds the segment in `file`, and gives the end of its last whole frame.
    fn load(&mut self, file: &sillage_storage::File, first: Index) -> Result<u64> {
        FORMAT.check(file)?;
        let wrong = |what: &str| Error::damaged(file.path(), what);
        let (mut head, start) = segment::read(file, segment::START)?;
        let term_before = head.try_get_u64().map_err(|_| wrong("its first record is short"))?;
        match self.segments.back() {
            None => self.terms.push((first - 1, term_before)),
            Some(last) if last.next() == first && self.term(first - 1) == Some(term_before) => {}
            Some(_) => return Err(wrong("the part of the log before it is missing")),
        }
        self.segments.push_back(Segment { first, bounds: vec![start as u32] });
        segment::recover(file, |offset, body| {
            if offset >= start && !body.is_empty() {
                let end = segment::frame_end(offset, body.len());
                let entry = LogEntry::parse(body).filter(|e| e.index == self.last_segment().next());
                self.push(&entry.ok_or_else(|| wrong("an entry is out of place"))?, end);
            }
            Ok(())
        })
    }
}

impl Wal {
    /// The index of the oldest entry or, if the log is empty, of the next to be appended.
    pub fn first(&self) -> Index {
        self.layout.read().segments[0].first
    }

    /// The index of the newest entry.
    pub fn last(&self) -> Index {
        self.layout.read().last_segment().next() - 1
    }

    /// The term of an entry. It is known from the entry before the first up to the last.
    pub fn term(&self, index: Index) -> Option<Term> {
        self.layout.read().term(index)
    }

    /// The size of the entries from `index` on.
    pub fn bytes_from(&self, index: Index) -> u64 {
        let layout = self.layout.read();
        let part = |segment: &Segment| {
            let skipped = segment.bounds.get(index.saturating_sub(segment.first) as usize);
            skipped.map_or(0, |&start| segment.end() - u64::from(start))
        };
        layout.segments.iter().map(part).sum()
    }

    /// The second newest entry that changes the members.
    pub(super) fn earlier_member_change(&self) -> Option<Index> {
        self.layout.read().member_changes.iter().rev().nth(1).copied()
    }

    /// Keeps the log from its present first entry on, until the guard is dropped.
    pub fn hold(&self) -> Hold {
        let mut holds = self.holds.lock();
        let hold = Arc::new(self.first());
        holds.push(Arc::downgrade(&hold));
        Hold(hold)
    }

    /// Reads entries from `from` up to, but without, `to`, of about `most_bytes` in all. Returns at
    /// least one entry, and may stop at the end of a segment.
    pub fn entries(&self, from: Index, to: Index, most_bytes: usize) -> Result<Vec<LogEntry>> {
        let layout = self.layout.read();
        if from < layout.segments[0].first || from >= to.min(layout.last_segment().next()) {
            return Err(self.damaged(from, "it is missing"));
        }
        if let Some(skip) = layout.recent.front().and_then(|oldest| from.checked_sub(oldest.index))
        {
            let mut bytes = 0;
            let fits = |entry: &&LogEntry| {
                bytes += entry.weight();
                entry.index == from || (entry.index < to && bytes <= most_bytes)
            };
            return Ok(layout.recent.range(skip as usize..).take_while(fits).cloned().collect());
        }
        let segment =
            &layout.segments[layout.segments.partition_point(|other| other.first <= from) - 1];
        let (low, high) = (from - segment.first, to.min(segment.next()) - segment.first);
        let bounds = &segment.bounds[low as usize..=high as usize];
        let count = bounds[1..].partition_point(|end| (end - bounds[0]) as usize <= most_bytes);
        let (name, start, end) = (segment_name(segment.first), bounds[0], bounds[count.max(1)]);
        drop(layout);
        let bodies = segment::read_span(&self.dir.open(&name)?, start.into(), end.into())?;
        let entries = (from..).zip(bodies.into_iter().filter(|body| !body.is_empty()));
        let parse = |(index, body)| {
            let entry = LogEntry::parse(body).filter(|entry| entry.index == index);
            entry.ok_or_else(|| self.damaged(index, "it is out of place"))
        };
        entries.map(parse).collect()
    }
}

impl Log for Wal {
    fn data(&self, index: Index) -> Result<Bytes> {
        let entry = self.entries(index, index.saturating_add(1), 0)?.pop();
        entry.map(|entry| entry.data).ok_or_else(|| self.damaged(index, "it is missing"))
    }

    fn damaged(&self, index: Index, what: &str) -> Error {
        Error::damaged(self.dir.path(), format!("entry {index} cannot be used, as {what}"))
    }
}

/// The only writer of a log.
pub struct WalWriter {
    wal: Arc<Wal>,
    writer: Writer,
    segment_bytes: u64,
    cache_bytes: usize,
    needs_stamp: bool,
    /// The size of the last segment's file, if zeros follow its frames.
    zeroed_to: u64,
}

impl WalWriter {
    /// Creates an empty segment in `dir`, which continues a log after the entry `index` of `term`.
    pub fn format(dir: &Dir, index: Index, term: Term) -> Result<()> {
        let mut writer = Writer::create(dir.create(DRAFT)?, FORMAT);
        writer.append(&[&term.to_be_bytes()]);
        writer.sync()?;
        dir.rename(DRAFT, &segment_name(index + 1))
    }

    /// Opens the log in `dir`, and drops its torn tail.
    pub fn open(dir: &Dir, settings: &Settings) -> Result<WalWriter> {
        let first_of = |name: &String| Index::from_str_radix(name.strip_suffix(".log")?, 16).ok();
        let mut layout = Layout::default();
        let mut last: Option<(sillage_storage::File, u64)> = None;
        for first in dir.list()?.iter().filter_map(first_of).filter(|&first| first > 0) {
            if let Some((file, end)) = last.filter(|(file, end)| file.size().ok() != Some(*end)) {
                return Err(segment::bad_frame(&file, end));
            }
            let file = dir.open(&segment_name(first))?;
            last = Some((file.clone(), layout.load(&file, first)?));
        }
        let (file, _) = last.ok_or_else(|| Error::damaged(dir.path(), "it holds no log"))?;
        // The cut also syncs what an earlier process wrote and never did.
        let writer = Writer::cut(file, layout.last_segment().end())?;
        dir.sync()?;
        let wal = Arc::new(Wal {
            dir: dir.clone(),
            layout: RwLock::new(layout),
            holds: Mutex::default(),
        });
        let (segment_bytes, cache_bytes) = (settings.log_segment_bytes, settings.log_cache_bytes);
        let mut opened =
            WalWriter { wal, writer, segment_bytes, cache_bytes, needs_stamp: true, zeroed_to: 0 };
        opened.stamp()?;
        Ok(opened)
    }

    /// The log that it writes.
    pub fn wal(&self) -> &Arc<Wal> {
        &self.wal
    }

    /// Durably appends entries. They replace any entries from the index of the first of them on.
    pub fn append(&mut self, entries: impl IntoIterator<Item = LogEntry>) -> Result<()> {
        let mut entries = entries.into_iter().peekable();
        let Some(first) = entries.peek().map(|entry| entry.index) else { return Ok(()) };
        assert!((self.wal.first()..=self.wal.last() + 1).contains(&first), "the log has no holes");
        if first <= self.wal.last() {
            self.truncate(first)?;
        }
        if self.writer.end() >= self.segment_bytes
            && self.wal.layout.read().last_segment().first < first
        {
            self.start_segment(first)?;
        }
        let (start, mut written) = (self.writer.end(), Vec::new());
        for entry in entries {
            let mut head = [0; ENTRY_HEAD];
            head[..8].copy_from_slice(&entry.term.to_be_bytes());
            head[8..16].copy_from_slice(&entry.index.to_be_bytes());
            head[16..].copy_from_slice(&(entry.members.len() as u32).to_be_bytes());
            self.writer.append(&[&head, &entry.members, &entry.data]);
            written.push((entry, self.writer.end()));
        }
        self.write_zeros_ahead(self.writer.end() - start)?;
        self.writer.sync()?;
        self.needs_stamp = true;

        let layout = &mut *self.wal.layout.write();
        for (entry, end) in written {
            layout.push(&entry, end);
            layout.recent_bytes += entry.weight();
            layout.recent.push_back(entry);
        }
        while let Some(old) = layout.recent.pop_front_if(|_| layout.recent_bytes > self.cache_bytes)
        {
            layout.recent_bytes -= old.weight();
        }
        Ok(())
    }

    /// A sync that need not grow the file takes half the time, so small appends go over zeros.
    fn write_zeros_ahead(&mut self, appended: u64) -> Result<()> {
        let (end, ahead) = (self.writer.end(), self.segment_bytes / 16);
        if end > self.zeroed_to && appended < ahead / 16 {
            self.writer.file().write(end, &vec![0; ahead as usize])?;
            self.zeroed_to = end + ahead;
        }
        Ok(())
    }

    /// Records that the last entries were synced.
    pub fn stamp(&mut self) -> Result<()> {
        if std::mem::take(&mut self.needs_stamp) {
            self.writer.append(&[]);
            self.writer.flush()?;
        }
        Ok(())
    }

    fn start_segment(&mut self, first: Index) -> Result<()> {
        Writer::cut(self.writer.file().clone(), self.writer.end())?;
        self.zeroed_to = 0;
        let term_before = self.wal.term(first - 1).expect("the log ends just before");
        WalWriter::format(&self.wal.dir, first - 1, term_before)?;
        let file = self.wal.dir.open(&segment_name(first))?;
        let size = file.size()?;
        self.writer = Writer::append_to(file, size);
        self.wal.layout.write().segments.push_back(Segment { first, bounds: vec![size as u32] });
        Ok(())
    }

    /// Drops the entries from `index` on. Files go newest first, so that a crash leaves no hole.
    fn truncate(&mut self, index: Index) -> Result<()> {
        let (dir, layout) = (&self.wal.dir, &mut *self.wal.layout.write());
        while let Some(segment) = layout.segments.pop_back_if(|segment| segment.first > index) {
            dir.remove(&segment_name(segment.first))?;
            dir.sync()?;
        }
        let segment = layout.segments.back_mut().expect("the index is in the log");
        segment.bounds.truncate((index - segment.first) as usize + 1);
        self.writer = Writer::cut(dir.open(&segment_name(segment.first))?, segment.end())?;
        self.zeroed_to = 0;
        layout.terms.retain(|(start, _)| *start < index);
        layout.member_changes.retain(|change| *change < index);
        while let Some(dropped) = layout.recent.pop_back_if(|entry| entry.index >= index) {
            layout.recent_bytes -= dropped.weight();
        }
        Ok(())
    }

    /// Removes the segments that lie wholly before `index` and before every [`Hold`], but keeps at
    /// least the newest `spare_bytes` of the log.
    pub fn trim(&mut self, index: Index, spare_bytes: u64) -> Result<()> {
        let mut holds = self.wal.holds.lock();
        holds.retain(|hold| hold.strong_count() > 0);
        let index =
            holds.iter().filter_map(Weak::upgrade).fold(index, |least, hold| least.min(*hold));
        while let Some(next) = { self.wal.layout.read().segments.get(1).map(|second| second.first) }
        {
            if next > index || self.wal.bytes_from(next) < spare_bytes {
                break;
            }
            let mut layout = self.wal.layout.write();
            let oldest = layout.segments.pop_front().expect("there are two");
            let run = layout.terms.partition_point(|(start, _)| *start < next) - 1;
            layout.terms.drain(..run);
            layout.member_changes.retain(|change| *change >= next);
            drop(layout);
            self.wal.dir.remove(&segment_name(oldest.first))?;
            self.wal.dir.sync()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sillage_storage::disk::MemoryDisk;

    use super::*;

    fn contents(wal: &Wal) -> Vec<LogEntry> {
        let mut entries: Vec<LogEntry> = Vec::new();
        while let next = wal.first() + entries.len() as u64
            && next <= wal.last()
        {
            entries.extend(wal.entries(next, Index::MAX, 300).unwrap());
        }
        assert!(entries.iter().all(|entry| wal.term(entry.index) == Some(entry.term)));
        entries
    }

    #[test]
    fn a_power_cut_keeps_what_was_appended_and_brings_back_nothing_that_was_replaced() {
        let settings =
            Settings { log_segment_bytes: 300, log_cache_bytes: 500, ..Settings::default() };
        for seed in 0..200 {
            // Only with large segments do these entries count as small.
            let settings = Settings { log_segment_bytes: 300 << (seed % 2 * 9), ..settings };
            let (mut random, disk) = (fastrand::Rng::with_seed(seed), MemoryDisk::default());
            let dir = Dir::new(Arc::new(disk.clone()), "/");
            WalWriter::format(&dir, 0, 0).unwrap();
            let mut writer = WalWriter::open(&dir, &settings).unwrap();
            let (mut model, mut kept) = (Vec::new(), 0);
            disk.fail_after(random.u32(..150));
            for term in 1.. {
                kept = random.usize(kept.max(model.len().saturating_sub(9))..=model.len());
                let entry = |n| {
                    let data = vec![term as u8; random.usize(..60)].into();
                    LogEntry { term, index: (kept + n) as u64, members: Bytes::new(), data }
                };
                let next = [&model[..kept], &(1..5).map(entry).collect::<Vec<_>>()].concat();
                let done = writer.append(next[kept..].to_vec());
                if done.is_ok() {
                    model = next.clone();
                }
                if done
                    .and_then(|()| writer.stamp())
                    .and_then(|()| writer.trim(kept as u64, 200))
                    .is_ok()
                {
                    assert_eq!(contents(writer.wal()), model[writer.wal().first() as usize - 1..]);
                    continue;
                }
                disk.cut_power(&mut random);
                let wal = WalWriter::open(&dir, &settings).unwrap().wal().clone();
                let (found, skip) = (contents(&wal), wal.first() as usize - 1);
                assert!(wal.last() as usize >= if model == next { model.len() } else { kept });
                assert!(
                    model[skip..].starts_with(&found) || next[skip..].starts_with(&found),
                    "{seed}"
                );
                break;
            }
        }
    }
}
