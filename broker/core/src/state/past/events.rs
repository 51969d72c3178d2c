//! The starts and ends of versions, sorted by row and then by mark, on disk where memory is short.
//!
//! ```text
//! item = key  mark[18]  kind:u8  time:i64  layout:u32  image  length of the key:u32
//! ```
//!
//! No key is a prefix of another, so items sort by key first. Within one change, the end comes first.

use std::ops::ControlFlow;

use bytes::{Buf, BufMut, Bytes};
use sillage_capture::RawChange;
use sillage_log::{
    Mark,
    time::{self, Micros},
};
use sillage_memory::{Lease, Memory};
use sillage_proto::{Error, Lsn, Reason};
use sillage_storage::{
    Dir,
    fault::Result,
    sort::{Sorted, Sorter},
};

use super::{
    Edge, Span, Tick,
    bounds::Kept,
    shape::{Image, Layout, Shape},
};
use crate::state::cells;

/// How much of a sort stays in memory.
const SORT_BYTES: usize = 8 << 20;

const END: u8 = 0;
const START: u8 = 1;
const PRESENT: u8 = 2;

/// Stands for a commit that has no time at its source.
const UNTIMED: Micros = Micros::MIN;

/// What a sort may use.
pub struct Scratch {
    pub dir: Dir,
    pub may_spill: bool,
    pub memory: Memory,
}

/// The start or the end of a version.
pub struct Event {
    pub key: Bytes,
    /// `None` for a present row.
    pub edge: Option<Edge>,
    /// The version that ends. `None` for a start.
    pub ended: Option<Image>,
}

/// The events of the rows in one range of keys.
pub struct Events {
    span: Span,
    sorted: Sorted,
    _lease: Lease,
}

struct Builder<'a> {
    sorter: Sorter,
    bytes: usize,
    lease: Lease,
    scratch: &'a Scratch,
}

impl Builder<'_> {
    fn push(
        &mut self,
        key: &[u8],
        (mark, kind, time): (Mark, u8, Micros),
        image: &Image,
    ) -> Result<()> {
        let (Layout::Schema(layout) | Layout::Shifts(layout)) = image.0;
        let mut head = [0; Mark::BYTES + 13];
        let mut rest = &mut head[..];
        rest.put_slice(&mark.to_bytes());
        rest.put_u8(kind);
        rest.put_i64(time);
        rest.put_u32(layout);
        let image = if kind == START { &[][..] } else { &image.1 };
        self.bytes += 64 + key.len() + image.len();
        if self.bytes > SORT_BYTES && !self.scratch.may_spill {
            let message = "this node is stopping, or has no disk to go back over so many changes; try \
                           another node, or a later moment";
            return Err(Error::new(Reason::Unavailable, message).into());
        }
        // The merge holds a frame of each run, and the result has an index.
        self.lease.cover(2 * self.bytes.min(SORT_BYTES) + self.bytes / 64 + 3 * image.len())?;
        Ok(self.sorter.push(&[key, &head, image, &(key.len() as u32).to_be_bytes()])?)
    }
}

/// When a change committed, at its source if it has one.
fn time_of(change: &RawChange, own: Micros) -> Micros {
    match change.decoded_origin() {
        Ok(None) => own,
        Ok(Some(origin)) => origin.time.filter(|_| !origin.resync).map_or(UNTIMED, time::floor),
        Err(_) => UNTIMED,
    }
}

impl Events {
    /// Sorts the events of the changes after a mark. Rows that have no key are sorted in with them.
    pub fn sort(
        kept: &Kept,
        shape: &Shape,
        (after, span): (Mark, Span),
        scratch: &Scratch,
        tick: Tick<'_>,
    ) -> Result<Events> {
        let sorter = Sorter::new(scratch.dir.clone(), SORT_BYTES);
        let lease = scratch.memory.lease("the past of the table");
        let (mut builder, mut commit) =
            (Builder { sorter, bytes: 0, lease, scratch }, (Lsn::ZERO, UNTIMED));
        let mut add = |mark: Mark, time, change: RawChange| {
            tick()?;
            if commit.0 != mark.lsn() {
                commit = (mark.lsn(), time_of(&change, time));
            }
            for (kind, image) in [(END, change.before), (START, change.after)] {
                let Some(image) = image.map(|image| (Layout::Schema(change.schema_id), image))
                else {
                    continue;
                };
                let key = shape.key(&kept.table, &image)?;
                if (&span.0..&span.1).contains(&&key) {
                    builder.push(&key, (mark, kind, commit.1), &image)?;
                }
            }
            Ok(())
        };
        let mut added: Result<()> = Ok(());
        kept.reader.read((after, kept.end()), |mark, time, _, change| {
            added = add(mark, time, change);
            if added.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        added?;
        if !shape.has_key {
            let rows = kept.table.prefix(None);
            let _ = cells::walk(&*kept.view.store, (&rows, &cells::after(&rows)), |_, stored| {
                tick()?;
                let image = shape.of_row(kept, stored);
                let place = (Mark::end_of(Lsn::MAX), PRESENT, UNTIMED);
                builder
                    .push(&shape.key(&kept.table, &image)?, place, &image)
                    .map(ControlFlow::Continue)
            })?;
        }
        let sorted = builder.sorter.finish()?;
        builder.lease.resize(sorted.memory_bytes())?;
        Ok(Events { span, sorted, _lease: builder.lease })
    }

    pub fn covers(&self, span: &Span) -> bool {
        self.span.0 <= span.0 && span.1 <= self.span.1
    }

    pub fn within<'a>(&'a self, span: &'a Span) -> impl Iterator<Item = Result<Event>> + 'a {
        let events = self.sorted.from(&span.0).map(|item| {
            let mut item = item?;
            let key_bytes = item.split_off(item.len() - 4).get_u32() as usize;
            let (key, mark, kind) =
                (item.split_to(key_bytes), Mark::take(&mut item), item.get_u8());
            let (time, layout) = (item.get_i64(), item.get_u32());
            let edge = Edge { lsn: mark.lsn(), time: Some(time).filter(|&time| time != UNTIMED) };
            Ok(match kind {
                START => Event { key, edge: Some(edge), ended: None },
                END => Event { key, edge: Some(edge), ended: Some((Layout::Schema(layout), item)) },
                _ => Event { key, edge: None, ended: Some((Layout::Shifts(layout), item)) },
            })
        });
        events.take_while(|event| event.as_ref().map_or(true, |event: &Event| event.key < span.1))
    }
}
