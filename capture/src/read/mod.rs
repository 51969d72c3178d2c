//! Turns a [`Query`] into a page of changes.
//!
//! A read takes a [`Scope`] from the catalog, resolves the query's two ends to a range of marks,
//! and fills a page with `all` changes or `net` changes, each passed through its instance's
//! [`Transform`].
//!
//! A read does not lock out cleanup. It is optimistic: when the page is done, it checks whether
//! cleanup or a drop overtook it, and if so it starts again.

mod all;
mod draining;
mod gaps;
mod net;
mod page;
mod plan;
mod range;
mod scope;
mod shards;
mod transform;

use sillage_log::time::Micros;
use sillage_proto::{
    Reason,
    v1::{End, ReadMode, Start, start},
};
use sillage_storage::fault::Result;

pub use self::{
    draining::{consumer_scope, draining_scope},
    gaps::{GapStop, first_gap, gap_event},
    page::{EncodedPage, Limits},
    plan::PlanCache,
    range::check_not_lost,
    scope::{Scope, Selection},
    shards::Shards,
    transform::{Condition, Filters, Transform},
};

/// A request for one page.
#[derive(Clone)]
pub struct Query {
    /// The instances to read.
    pub selection: Selection,
    /// Where to start.
    pub from: Start,
    /// Where to end, if anywhere.
    pub to: Option<End>,
    /// All changes, or net changes.
    pub mode: ReadMode,
    /// The size of the page.
    pub limits: Limits,
    /// The rows, columns and kinds of change to keep. `None` keeps all.
    pub filters: Option<Filters>,
    /// For a named consumer, the gaps that it stops at. `None` reads on at every gap.
    pub gap_stop: Option<GapStop>,
    /// For a holder of a consumer's shards, which those are. `None` keeps every key.
    pub shards: Option<Shards>,
}

/// Reads one page. `scope` is called again for each attempt.
pub fn page(
    plans: &PlanCache,
    query: &Query,
    now: Micros,
    scope: impl Fn() -> Result<Scope>,
) -> Result<EncodedPage> {
    let mut rounds_left = 3_u8;
    loop {
        let scope = scope()?;
        let range = scope.range(&query.from, query.to.as_ref(), now)?;
        let page = match query.mode {
            ReadMode::Unspecified | ReadMode::All => all::read(&scope, &range, query),
            _ => net::read(plans, &scope, &range, query),
        };
        // If the read was overtaken, the next round either fails with the error that says so, or
        // starts at what is now the oldest change.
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
