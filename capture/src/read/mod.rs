//! Reads of change tables.
//!
//! A read answers from this node's frontier. The caller first waits for the frontier to reach what
//! it needs: an answer that something is unknown or in the future is true only after that.

mod lens;
mod lookup;
mod net;
mod page;
mod plan;
mod range;
mod scope;

use lens::Lens;
pub use lens::{Condition, Filters};
pub use lookup::{Lag, Traffic};
pub use page::{EncodedPage, Limits};
pub(crate) use plan::Plans;
use range::Range;
pub(crate) use scope::Scope;
pub use scope::Selection;
use sillage_log::{Mark, time::Micros};
use sillage_proto::{
    Error, Reason,
    v1::{End, ReadMode, Start, start},
};
use sillage_storage::fault::Result;

use crate::{
    Changes, Position,
    table::{Merge, RawChange},
    token::Token,
};

/// How much a filter leaves out of one page before that ends, so that a call stays short.
const SKIPPED_BYTES: usize = 16 << 20;
const FEW_INSTANCES: usize = 8;

/// Asks for one page.
#[derive(Clone)]
pub struct Query {
    /// What to read.
    pub selection: Selection,
    /// Where to start.
    pub from: Start,
    /// Where to end, if anywhere.
    pub to: Option<End>,
    /// All changes, or net changes.
    pub mode: ReadMode,
    /// The size of the page.
    pub limits: Limits,
    /// What to leave out.
    pub filters: Option<Filters>,
}

impl Changes {
    /// Reads one page. `now` is the time of a commit that has been captured: no commit before that
    /// time can still come. A clock could not say so, as a commit gets its time before it commits.
    pub fn read(&self, query: &Query, now: Micros) -> Result<EncodedPage> {
        self.read_in(query, now, || Ok(self.scope(&query.selection)?))
    }

    /// Reads one page for a named consumer, which starts at a position. It also gets the last
    /// changes of an instance that has been dropped.
    pub fn pull(&self, query: &Query, now: Micros) -> Result<EncodedPage> {
        let Some(start::At::Position(token)) = &query.from.at else { return self.read(query, now) };
        let Position { instances, after, .. } = Position::from_token(token)?;
        self.read_in(query, now, || self.consumer_scope(&query.selection, &instances, after))
    }

    fn read_in(
        &self,
        query: &Query,
        now: Micros,
        scope: impl Fn() -> Result<Scope>,
    ) -> Result<EncodedPage> {
        let mut rounds_left = 3_u8;
        loop {
            let scope = scope()?;
            let range = scope.range(&query.from, query.to.as_ref(), now)?;
            let page = match query.mode {
                ReadMode::Unspecified | ReadMode::All => read_all(&scope, &range, query),
                _ => net::read(&self.plans, &scope, &range, query),
            };
            // The read took no lock. If it was overtaken, the next round gives the error that says
            // so, or starts at what is now the oldest change.
            if !scope.was_overtaken(range.start.after) {
                return page;
            }
            if matches!(query.from.at, Some(start::At::Oldest(_))) && rounds_left == 0 {
                let message = "cleanup removes the oldest changes faster than they can be read; start later, or \
                               read with a named consumer, which holds cleanup back";
                return Err(scope.out_of_bounds(Reason::LsnExpired, message).into());
            }
            rounds_left = rounds_left.saturating_sub(1);
        }
    }

    /// Whether a read only copies the few latest changes of a few instances, which are in memory.
    pub fn is_in_memory(&self, query: &Query) -> bool {
        let Some(start::At::Position(token)) = &query.from.at else { return false };
        let is_plain = matches!(query.mode, ReadMode::Unspecified | ReadMode::All)
            && query.to.is_none()
            && query.filters.is_none()
            && query.selection.instances.len() <= FEW_INSTANCES;
        is_plain
            && Position::from_token(token).is_ok_and(|position| {
                self.scope(&query.selection).is_ok_and(|scope| {
                    scope.tables().all(|table| table.in_memory_after(position.after))
                })
            })
    }

    /// The position that `start` means for `source`.
    pub fn resolve(&self, selection: &Selection, start: &Start, now: Micros) -> Result<Position> {
        Ok(self.scope(selection)?.range(start, None, now)?.start)
    }

    /// Checks that a read of `source` can have these filters.
    pub fn check_filters(&self, selection: &Selection, filters: &Filters) -> Result<()> {
        Lens::all(&self.scope(selection)?, Some(filters), None).map(drop)
    }

    /// Checks that no part of `position` lies in what a restore lost.
    pub fn check_not_lost(&self, position: &Position) -> Result<(), Error> {
        let gaps = &self.catalog.read().gaps;
        let mut marks = position.net.iter().map(|net| net.end).chain([position.after]);
        marks.try_for_each(|mark| range::check_not_lost(gaps, mark.lsn()))
    }

    /// Lets go of the net ranges that nobody has read since the last call.
    pub fn drop_idle_plans(&self) {
        self.plans.drop_idle();
    }
}

fn read_all(scope: &Scope, range: &Range, query: &Query) -> Result<EncodedPage> {
    if range.start.net.is_some() {
        let message = "the position is inside a range of net changes; read the rest of that range \
                       in a net mode, or start again from an LSN";
        return Err(Error::invalid(message).into());
    }
    let lenses = Lens::all(scope, query.filters.as_ref(), None)?;
    let mut page = page::Builder::new(query.limits);
    let mut merge = Merge::new(scope.tables(), range.start.after, range.end)?;
    let (mut payload, mut skipped, mut last) = (Vec::new(), 0, range.start.after);
    while let Some((n, cursor)) = merge.peek()
        && let Some(record) = cursor.record()
    {
        let (lens, is_new_commit) = (&lenses[n], record.mark.lsn() != last.lsn());
        let reached = if skipped > SKIPPED_BYTES && (is_new_commit || page.is_empty()) {
            Some(if is_new_commit { Mark::end_of(last.lsn()) } else { last })
        } else if lens.is_plain() {
            page.push(record.mark, record.schema, record.payload)
        } else {
            let change = RawChange::from_payload(cursor.payload())
                .map_err(|e| lens.instance.table.damaged(e))?;
            let change = lens.pass(change)?.filter(|change| lens.gives(change.kind()));
            skipped += if change.is_none() { record.payload.len() } else { 0 };
            change.and_then(|change| {
                change.write_payload(&mut payload);
                page.push(record.mark, record.schema, &payload)
            })
        };
        if let Some(reached) = reached {
            let position = Position { after: reached, ..range.start.clone() };
            return Ok(page.finish(scope, &lenses, range, position, true));
        }
        last = record.mark;
        merge.advance()?;
    }
    let position = Position { after: range.end.max(range.start.after), ..range.start.clone() };
    Ok(page.finish(scope, &lenses, range, position, false))
}
