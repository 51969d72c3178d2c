//! The past of a captured table, worked out from its present rows and the changes since.
//!
//! Each change *ends* a version of a row, which its before image holds, *starts* one, or both. A present row
//! ends nowhere. Sorted by row and then by mark, each end pairs with the start before it. An end that has no
//! start belongs to a version that was there before the first of those changes. So with the changes since a
//! commit, the unpaired ends are the table as of that commit, and with all kept changes the pairs are its
//! history. No change before the moment is read, and nothing is stored for this.
//!
//! A row is known by its primary key if that has been the instance's key all along. Otherwise it is known by
//! its values, and equal rows pair in any order.
//!
//! `bounds` decides whether a moment can be had exactly, `shape` gives images the columns of the moment,
//! `events` sorts the starts and ends, `page` serves snapshots, and `commit` reads one commit whole.

mod bounds;
mod commit;
mod events;
mod page;
mod shape;

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use sillage_capture::{Changes, Selection};
use sillage_log::{Id, Mark, time::Micros};
use sillage_memory::Memory;
use sillage_proto::{
    Error, Lsn, Reason,
    v1::{self, ChangeSchema, GapEvent},
};
use sillage_sql::{Flow, Seek};
use sillage_storage::fault::Result;

pub use self::commit::{Captured, TableChanges};
pub(super) use self::page::page;
use self::{
    bounds::Kept,
    events::{Event, Events, Scratch},
    shape::Shape,
};
use super::{Database, Rights, Table, View, cells};

/// Is called for each small piece of work. An error ends the work.
pub type Tick<'a> = &'a dyn Fn() -> Result<()>;

/// A range of the keys that rows are known by, from the first up to but without the second.
type Span = (Vec<u8>, Vec<u8>);

/// A point in the past.
#[derive(Clone, Copy)]
pub struct Moment {
    /// The last commit by then.
    pub lsn: Lsn,
    /// The time that the commit was found by, if it was.
    pub time: Option<Micros>,
}

/// A commit that starts or ends a version.
#[derive(Clone, Copy)]
pub struct Edge {
    /// Its LSN.
    pub lsn: Lsn,
    /// When it committed, at its source if it has one. A heal's commit has no such time.
    pub time: Option<Micros>,
}

/// One version of a row.
pub struct Version<'a> {
    /// What the row is known by. Versions come in the order of this.
    key: &'a [u8],
    /// Its values, for the columns of [`History::schema`].
    pub image: Bytes,
    /// `None` if it is older than the changes that were read.
    pub start: Option<Edge>,
    /// `None` for a present row.
    pub end: Option<Edge>,
}

/// A table as of a moment, or with all the kept versions of its rows.
pub struct History {
    kept: Kept,
    /// The changes after this mark are read.
    after: Mark,
    is_whole: bool,
    shape: Shape,
    scratch: Scratch,
    /// Sorted at first use.
    events: Mutex<Option<Arc<Events>>>,
}

/// The last commit of `view` at a time, and whether a later commit proves that no other can still come
/// before it. For the mirrors of `source`, the time is the source's. They all get the same commit.
pub fn commit_at(
    view: &View,
    changes: &Changes,
    (database, source): (&Database, Option<Id>),
    time: Micros,
) -> Result<(Lsn, bool)> {
    let is_its = |table| {
        source.is_some() && database.table_by_id(table).is_some_and(|own| own.def.source == source)
    };
    let instances = database.instances().filter(|def| is_its(def.table));
    let instances = instances.map(|def| def.schema.instance.clone()).collect();
    let selection = Selection { database: database.name.clone(), instances };
    let (later, is_proven) = changes.first_after(&selection, time)?;
    // The log reader can be ahead of the view, and what it has read since proves nothing about that.
    let later = later.filter(|&later| later <= view.lsn);
    Ok((later.map_or(view.lsn, Lsn::previous), is_proven && later.is_some()))
}

/// Checks that a table has a past, and that `rights` may read it.
pub fn check_readable(database: &Database, table: &Table, rights: &Rights) -> Result<(), Error> {
    bounds::readable(database, table, rights).map(drop)
}

impl History {
    /// The table as of `moment` or, with none, all of its history. `changes` must have captured `view`.
    pub fn open(
        view: &Arc<View>,
        changes: &Changes,
        (database, table): (&Database, &Arc<Table>),
        moment: Option<Moment>,
        (rights, memory): (&Rights, &Memory),
    ) -> Result<History> {
        let kept = Kept::choose(view, changes, (database, table), rights)?;
        moment.map(|moment| kept.check(moment)).transpose()?;
        let after = moment.map_or(kept.reader.kept_after(), |moment| Mark::end_of(moment.lsn));
        let shape = Shape::new(&kept, database, after, moment.is_none());
        let (dir, may_spill) = (changes.temp().clone(), changes.may_spill());
        let scratch = Scratch { dir, may_spill, memory: memory.clone() };
        Ok(History {
            kept,
            after,
            is_whole: moment.is_none(),
            shape,
            scratch,
            events: Mutex::default(),
        })
    }

    /// The columns of its versions: those of the moment, or else today's.
    pub fn schema(&self) -> &ChangeSchema {
        &self.shape.shown.schema
    }

    pub(super) fn is_as_of(&self, mark: Mark) -> bool {
        self.after == mark
    }

    /// The table as the API describes it: with the columns and the key of the moment, and no constraints.
    pub fn describe(&self, database: &Database) -> v1::Table {
        let v1::Table { schema, name, id, version, source, .. } =
            self.kept.table.describe(database);
        let (columns, primary_key) = (self.schema().columns.clone(), self.schema().key.clone());
        v1::Table { schema, name, id, version, source, columns, primary_key, ..Default::default() }
    }

    /// The places of the key that it can seek by. Empty if there is none.
    pub fn key(&self) -> &[u32] {
        if self.shape.has_key { &self.shape.shown.key } else { &[] }
    }

    /// The first gap among the changes that it reads.
    pub fn gap(&self) -> Result<Option<GapEvent>> {
        let first = self.kept.gaps(self.after).next();
        first.map(|mark| self.kept.reader.gap_event(mark)).transpose()
    }

    /// Visits the versions that `seek` asks for, in the order of their keys. It fails at a version that
    /// has lost the value of a column that is `used`.
    pub fn scan(
        &self,
        seek: Option<&Seek<'_>>,
        used: &[bool],
        tick: Tick<'_>,
        visit: &mut dyn FnMut(Version<'_>) -> Result<Flow>,
    ) -> Result<Flow> {
        let span = seek.map_or_else(|| self.everything(), |seek| self.kept.table.span(None, seek));
        self.versions(&*self.events(&span, tick)?, &span, used, tick, visit)
    }

    fn everything(&self) -> Span {
        let rows = self.kept.table.prefix(None);
        (rows.clone(), cells::after(&rows))
    }

    /// The first scan sorts only the events that it needs, as most statements make no second one.
    fn events(&self, span: &Span, tick: Tick<'_>) -> Result<Arc<Events>> {
        let mut known = self.events.lock();
        let span = match &*known {
            Some(events) if events.covers(span) => return Ok(events.clone()),
            Some(_) => self.everything(),
            None => span.clone(),
        };
        let events =
            Events::sort(&self.kept, &self.shape, (self.after, span), &self.scratch, tick)?;
        Ok(known.insert(Arc::new(events)).clone())
    }

    fn versions(
        &self,
        events: &Events,
        span: &Span,
        used: &[bool],
        tick: Tick<'_>,
        visit: &mut dyn FnMut(Version<'_>) -> Result<Flow>,
    ) -> Result<Flow> {
        let (mut key, mut starts) = (Bytes::new(), Vec::<Edge>::new());
        let lease = self.scratch.memory.lease("the past of the table");
        let mut pair = |event: Event| {
            tick()?;
            if event.key != key {
                self.check_paired(&starts)?;
                key = event.key;
            }
            let Some(image) = event.ended else {
                starts.extend(event.edge);
                return Ok(lease.cover(2 * size_of_val(&starts[..])).map(Flow::Continue)?);
            };
            let (start, end) = (starts.pop(), event.edge);
            // Nobody has seen a version that its own commit replaced.
            let is_seen = |start: Edge| self.is_whole && end.is_none_or(|end| end.lsn != start.lsn);
            if !start.is_none_or(is_seen) {
                return Ok(Flow::Continue(()));
            }
            let image = self.shape.show(&self.kept, image, used)?;
            visit(Version { key: &key, image, start, end })
        };
        let mut events = events.within(span).peekable();
        let mut pair_through = |row: Option<Event>| {
            let is_due = |next: &Result<Event>| match (next, &row) {
                (Ok(next), Some(row)) => next.key <= row.key,
                _ => true,
            };
            while let Some(event) = events.next_if(is_due) {
                if pair(event?)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            row.map_or(Ok(Flow::Continue(())), &mut pair)
        };
        // With no key, the present rows have been sorted among the events.
        let present = (&span.0[..], if self.shape.has_key { &span.1[..] } else { &[] });
        let flow = cells::walk(&*self.kept.view.store, present, |key, stored| {
            pair_through(Some(Event {
                key,
                edge: None,
                ended: Some(self.shape.of_row(&self.kept, stored)),
            }))
        })?;
        if flow.is_break() || pair_through(None)?.is_break() {
            return Ok(Flow::Break(()));
        }
        self.check_paired(&starts).map(Flow::Continue)
    }

    /// A version that has started has either ended, or is a present row.
    fn check_paired(&self, starts: &[Edge]) -> Result<()> {
        let Some(start) = starts.first() else { return Ok(()) };
        let message = format!(
            "the rows of {} lack one that its change at {} has written; report this",
            self.kept.table.quoted(),
            start.lsn
        );
        Err(Error::new(Reason::Internal, message).into())
    }
}
