//! Reads of change tables.
//!
//! A read answers from this node's frontier. The caller first waits for the frontier to reach what
//! it needs: an answer that something is unknown or in the future is true only after that.

mod lookup;
mod net;
mod page;
mod plan;
mod range;
mod scope;

pub use lookup::Lag;
pub use page::{EncodedPage, Limits};
pub(crate) use plan::Plans;
use range::Range;
pub(crate) use scope::Scope;
pub use scope::Source;
use sillage_proto::{
    Error, Reason,
    v1::{End, ReadMode, Start, start},
};

use crate::{Changes, Position, Result, table::Merge, time::Micros};

/// Asks for one page.
#[derive(Clone)]
pub struct Query {
    /// What to read.
    pub source: Source,
    /// Where to start.
    pub from: Start,
    /// Where to end, if anywhere.
    pub to: Option<End>,
    /// All changes, or net changes.
    pub mode: ReadMode,
    /// The size of the page.
    pub limits: Limits,
}

impl Changes {
    /// Reads one page. `now` is the time of a commit that has been captured: no commit before that
    /// time can still come. A clock could not say so, as a commit gets its time before it commits.
    pub fn read(&self, query: &Query, now: Micros) -> Result<EncodedPage> {
        let mut rounds_left = 3_u8;
        loop {
            let scope = self.scope(&query.source)?;
            let range = scope.range(&query.from, query.to.as_ref(), now)?;
            let page = match query.mode {
                ReadMode::Unspecified | ReadMode::All => read_all(&scope, &range, query.limits),
                mode => net::read(&self.plans, &scope, &range, mode, query.limits),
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

    /// The position that `start` means for `source`.
    pub fn resolve(&self, source: &Source, start: &Start, now: Micros) -> Result<Position> {
        Ok(self.scope(source)?.range(start, None, now)?.start)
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

fn read_all(scope: &Scope, range: &Range, limits: Limits) -> Result<EncodedPage> {
    if range.start.net.is_some() {
        let message = "the position is inside a range of net changes; read the rest of that range \
                       in a net mode, or start again from an LSN";
        return Err(Error::invalid(message).into());
    }
    let mut page = page::Builder::new(limits);
    let mut merge = Merge::new(scope.tables(), range.start.after, range.end)?;
    while let Some(record) = merge.peek().and_then(|(_, cursor)| cursor.record()) {
        if let Some(reached) = page.push(record.mark, record.schema, record.payload) {
            let position = Position { after: reached, ..range.start.clone() };
            return Ok(page.finish(scope, range, position, true));
        }
        merge.advance()?;
    }
    let position = Position { after: range.end.max(range.start.after), ..range.start.clone() };
    Ok(page.finish(scope, range, position, false))
}
