//! Computes a net range once, as a *plan* that all pages of the range share.
//!
//! A plan lists, in the order of the log, the last change of each key that has a net effect, and
//! what a page must alter in that change. Building a plan takes two external sorts: by key, to fold
//! each key's changes, and then by mark. A plan is only a cache, as any node builds the same plan
//! from its own change tables.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use prost::encoding::encode_varint;
use sillage_log::{Id, Mark, image};
use sillage_proto::{
    Error, Reason,
    v1::{ChangeFilter, ChangeKind},
};
use sillage_storage::{
    Dir, Result, fault,
    segment::{self, Format, Writer},
    sort::Sorter,
};

use super::{Scope, Transform};
use crate::{
    Tuning,
    table::{Merge, is_event},
};

const FORMAT: Format = Format { kind: b"PLAN", version: 1 };
/// How many plans a node caches. Each plan holds at most one file and one block of memory.
const CACHED_PLANS: usize = 64;
/// How many cached plans are built at a time. Each build holds the memory of two sorts.
const BUILDERS: usize = 2;

/// One entry of a plan: a key's last change, and the net change to make of it.
pub struct Step<'a> {
    pub mark: Mark,
    /// The instance's position in the scope.
    pub instance: usize,
    pub kind: ChangeKind,
    pub mask: &'a [u8],
    /// The row before the range, for an update that folds several changes.
    pub before: Option<&'a [u8]>,
}

impl<'a> Step<'a> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_slice(&self.mark.to_bytes());
        out.put_u32(self.instance as u32);
        out.put_u8(self.kind as u8);
        out.put_u8(self.mask.len() as u8);
        out.put_slice(self.mask);
        out.put_slice(self.before.unwrap_or_default());
    }

    fn read(mut bytes: &'a [u8]) -> Step<'a> {
        let (mark, instance) = (Mark::take(&mut bytes), bytes.get_u32() as usize);
        let kind = ChangeKind::try_from(i32::from(bytes.get_u8())).unwrap_or_default();
        let mask_length = usize::from(bytes.get_u8());
        let (mask, before) = bytes.split_at(mask_length);
        Step { mark, instance, kind, mask, before: Some(before).filter(|image| !image.is_empty()) }
    }

    /// The steps of one block of a plan.
    pub fn all(mut block: &'a [u8]) -> impl Iterator<Item = Step<'a>> {
        std::iter::from_fn(move || {
            let length = block.try_get_u32().ok()? as usize;
            block.split_off(..length).map(Step::read)
        })
    }
}

/// Accumulates the changes of one key.
#[derive(Default)]
struct Fold {
    key: Vec<u8>,
    changes: u64,
    existed: bool,
    before: Vec<u8>,
    mask: Vec<u8>,
    last: (Mark, usize, ChangeKind),
}

impl Fold {
    fn add(&mut self, key: &[u8], change: &Step<'_>) {
        if self.changes == 0 {
            key.clone_into(&mut self.key);
            self.existed = change.kind != ChangeKind::Insert;
            change.before.unwrap_or_default().clone_into(&mut self.before);
            change.mask.clone_into(&mut self.mask);
        }
        self.mask.iter_mut().zip(change.mask).for_each(|(all, one)| *all |= one);
        self.last = (change.mark, change.instance, change.kind);
        self.changes += 1;
    }

    /// Ends the current key, and adds its step to `steps` if the key has a net effect.
    fn finish(
        &mut self,
        transforms: &[Transform<'_>],
        steps: &mut Sorter,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        let (changes, (mark, instance, last)) = (std::mem::take(&mut self.changes), self.last);
        let kind = match (self.existed, last != ChangeKind::Delete) {
            _ if changes == 0 => return Ok(()),
            _ if is_event(last) => last,
            (false, false) => return Ok(()),
            (false, true) => ChangeKind::Insert,
            (true, false) => ChangeKind::Delete,
            (true, true) => ChangeKind::Update,
        };
        if !transforms[instance].keeps_kind(kind) {
            return Ok(());
        }
        let before = (kind == ChangeKind::Update && changes > 1).then_some(&self.before[..]);
        buffer.clear();
        Step { mark, instance, kind, mask: &self.mask, before }.put(buffer);
        steps.push(&[buffer])
    }
}

/// The steps of a net range, in blocks. The last block stays in memory, so a small plan has no
/// file.
#[derive(Default)]
pub struct Plan {
    file: Option<Writer>,
    /// The last mark and the offset of each block in the file.
    spilled: Vec<(Mark, u64)>,
    last_block: Bytes,
}

impl Plan {
    fn make(
        scope: &Scope,
        transforms: &[Transform<'_>],
        after: Mark,
        end: Mark,
        plans: &PlanCache,
    ) -> fault::Result<Plan> {
        let (spill, tuning, mut bytes) = (&plans.spill, plans.tuning, 0);
        let mut by_key = Sorter::new(spill.clone(), tuning.sort_bytes);
        let (mut key, mut item) = (Vec::new(), Vec::new());
        let mut merge = Merge::new(scope.tables(), after, end)?;
        while let Some((n, cursor)) = merge.peek() {
            let instance = &scope.instances[n];
            let change = cursor.change()?;
            let mark = cursor.record().map(|record| record.mark).unwrap_or_default();
            key.clear();
            encode_varint(n as u64, &mut key);
            // All schema events of an instance share a key, and each gap event has its own. No row
            // has one of those.
            match change.after.as_ref().or(change.before.as_ref()) {
                Some(row) => image::pick(row, &instance.version(change.schema_id)?.key, &mut key),
                None if change.gap.is_some() => key.extend([1].into_iter().chain(mark.to_bytes())),
                None => key.push(0),
            }
            merge.advance()?;
            let Some(change) = transforms[n].apply(change)? else { continue };
            item.clear();
            let (kind, mask, before) =
                (change.kind(), &change.update_mask, change.before.as_deref());
            Step { mark, instance: n, kind, mask, before }.put(&mut item);
            // No key is a prefix of another, so items sort by key and then by mark.
            by_key.push(&[&key, &item, &(key.len() as u32).to_be_bytes()])?;
            bytes += key.len() + item.len();
            if bytes > tuning.sort_bytes && !plans.may_spill() {
                let message = "this node is stopping, or has no disk to work out so large a net range; try \
                               another node, or a shorter range";
                return Err(Error::new(Reason::Unavailable, message).into());
            }
        }

        let mut by_mark = Sorter::new(spill.clone(), tuning.sort_bytes);
        let mut fold = Fold::default();
        by_key.drain(|sorted| {
            let (sorted, mut key_length) = sorted.split_at(sorted.len() - 4);
            let (key, change) = sorted.split_at(key_length.get_u32() as usize);
            if key != fold.key {
                fold.finish(transforms, &mut by_mark, &mut item)?;
            }
            fold.add(key, &Step::read(change));
            Ok(())
        })?;
        fold.finish(transforms, &mut by_mark, &mut item)?;

        let (mut plan, mut block) = (Plan::default(), Vec::new());
        by_mark.drain(|step| {
            block.put_u32(step.len() as u32);
            block.put_slice(step);
            if block.len() >= tuning.block_bytes {
                let file = match &mut plan.file {
                    Some(file) => file,
                    None => plan.file.insert(Writer::create(spill.create_unnamed()?, FORMAT)),
                };
                plan.spilled.push((Step::read(step).mark, file.append(&[&block])));
                file.flush()?;
                block.clear();
            }
            Ok(())
        })?;
        Ok(Plan { last_block: block.into(), ..plan })
    }

    /// The plan's blocks, from the block that holds the first step after `mark`.
    pub fn blocks_after(&self, mark: Mark) -> impl Iterator<Item = Result<Bytes>> {
        let spilled = &self.spilled[self.spilled.partition_point(|(last, _)| *last <= mark)..];
        let read =
            |file: &Writer, offset| segment::read(file.file(), offset).map(|(block, _)| block);
        let spilled =
            spilled.iter().filter_map(move |(_, offset)| Some(read(self.file.as_ref()?, *offset)));
        spilled.chain([Ok(self.last_block.clone())])
    }
}

/// The plans of the net ranges that are being read.
pub struct PlanCache {
    spill: Dir,
    tuning: Tuning,
    /// The least recently used first.
    kept: Mutex<Vec<CacheEntry>>,
    builders: [Mutex<()>; BUILDERS],
    may_spill: AtomicBool,
}

struct CacheEntry {
    range: (Vec<Id>, Vec<ChangeFilter>, Mark, Mark),
    /// Locked while the plan is built, so that a retried read waits and starts no second build.
    plan: Arc<Mutex<Option<Arc<Plan>>>>,
    /// Whether the plan has been asked for since the last [`PlanCache::drop_idle`].
    used: bool,
}

impl PlanCache {
    pub fn new(spill: Dir, tuning: Tuning) -> PlanCache {
        let (kept, builders) = Default::default();
        PlanCache { spill, tuning, kept, builders, may_spill: true.into() }
    }

    /// The plan for the changes of `scope` after `after`, up to `end`.
    pub fn get(
        &self,
        scope: &Scope,
        (transforms, filters): (&[Transform<'_>], &[ChangeFilter]),
        after: Mark,
        end: Mark,
    ) -> fault::Result<Arc<Plan>> {
        let make = || Plan::make(scope, transforms, after, end, self).map(Arc::new);
        // A reader that keeps up asks for many tiny ranges. They must not evict, or wait for, a
        // large plan.
        if scope.tables().all(|table| table.in_memory_after(after)) {
            return make();
        }
        let range = (scope.position(after).instances, filters.to_vec(), after, end);
        let slot = {
            let mut kept = self.kept.lock();
            let found = kept.iter().position(|kept| kept.range == range);
            let slot = found.map_or_else(Arc::default, |at| kept.remove(at).plan);
            kept.push(CacheEntry { range, plan: slot.clone(), used: true });
            if kept.len() > CACHED_PLANS {
                // Evict the oldest plan that is cheap to rebuild, or else the oldest of all.
                let cheap = |kept: &CacheEntry| {
                    let slot = kept.plan.try_lock();
                    slot.is_some_and(|plan| plan.as_ref().is_some_and(|plan| plan.file.is_none()))
                };
                let evicted = kept.iter().position(cheap).unwrap_or(0);
                kept.remove(evicted);
            }
            slot
        };
        let mut slot = slot.lock();
        if let Some(plan) = &*slot {
            return Ok(plan.clone());
        }
        let free = self.builders.iter().find_map(Mutex::try_lock);
        let _turn =
            free.unwrap_or_else(|| self.builders[end.lsn().index() as usize % BUILDERS].lock());
        Ok(slot.insert(make()?).clone())
    }

    pub fn may_spill(&self) -> bool {
        self.may_spill.load(Ordering::Relaxed)
    }

    pub fn allow_spilling(&self, allowed: bool) {
        self.may_spill.store(allowed, Ordering::Relaxed);
        if !allowed {
            self.kept.lock().clear();
        }
    }

    pub fn drop_idle(&self) {
        self.kept.lock().retain_mut(|kept| std::mem::take(&mut kept.used) || kept.plan.is_locked());
    }
}
