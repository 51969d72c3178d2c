//! Stops a named consumer of all changes at a gap that it has not accepted.
//!
//! The consumer stops before the gap's whole commit, so it never gets a part of a transaction, and
//! accepting that commit accepts the gap in all its instances. Each change table lists the marks of
//! its gap events, so finding the next one reads no changes.

use sillage_log::Mark;
use sillage_proto::{Error, excerpt, name::shell_word, v1::GapEvent};
use sillage_storage::fault::Result;

use super::{Scope, range::Range};
use crate::{catalog::Instance, table::Cursor};

/// Which gaps a consumer stops at.
#[derive(Clone)]
pub struct GapStop {
    /// The consumer's name.
    pub consumer: String,
    /// It has accepted the gaps up to here.
    pub accepted: Mark,
}

impl GapStop {
    /// The error of a pull that has come to `event`.
    pub fn refusal(&self, database: &str, event: &GapEvent) -> Error {
        let (name, database) = (shell_word(&self.consumer), shell_word(database));
        event.refusal(
            &format!("consumer {} waits at", excerpt(&self.consumer)),
            &format!("to go on, run `sillage consumer accept-gap {name} --database {database}`"),
        )
    }
}

/// The first gap event of `scope` after `after`, up to `end`, and its mark.
pub fn first_gap(scope: &Scope, after: Mark, end: Mark) -> Result<Option<(Mark, GapEvent)>> {
    let each = scope.instances.iter().filter_map(|one| Some((one.table.gap_after(after)?, one)));
    let first = each.min_by_key(|(mark, _)| *mark).filter(|(mark, _)| *mark <= end);
    first.map(|(mark, instance)| Ok((mark, gap_event(instance, mark)?))).transpose()
}

/// The gap event at `mark`. It lacks the interval if cleanup has removed that.
pub fn gap_event(instance: &Instance, mark: Mark) -> Result<GapEvent> {
    let cursor = Cursor::new(&instance.table, mark.just_before())?;
    let is_kept = cursor.record().is_some_and(|record| record.mark == mark);
    let gap = if is_kept { cursor.change()?.gap } else { None };
    let (instance, lsn) = (instance.def.schema.instance.clone(), mark.lsn().to_string());
    Ok(GapEvent { instance, lsn, gap: gap.map(|gap| *gap) })
}

/// The part of `range` before the first gap that `stop` stops at, or `None` if there is no such gap.
/// Fails if no change is left before the gap.
pub fn before_gap(
    scope: &Scope,
    range: &Range,
    stop: &GapStop,
    database: &str,
) -> Result<Option<Range>> {
    let after = range.start.after;
    let Some((mark, event)) = first_gap(scope, after.max(stop.accepted), range.end)? else {
        return Ok(None);
    };
    let end = Mark::end_of(mark.lsn().previous());
    for table in scope.tables() {
        if table.first_after(after)?.is_some_and(|(first, _)| first <= end) {
            return Ok(Some(Range { start: range.start.clone(), end, closed: false }));
        }
    }
    Err(stop.refusal(database, &event).into())
}
