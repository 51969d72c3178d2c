//! Pages of all changes: the instances' change tables, merged in the order of the log. With no
//! filter, each stored payload is copied into the page without being decoded.

use sillage_log::Mark;
use sillage_proto::Error;
use sillage_storage::fault::Result;

use super::{EncodedPage, Query, Scope, Transform, gaps, page::Builder, range::Range};
use crate::{Position, table::Merge};

/// A page ends once its filters have skipped this much, so that a call stays short.
const SKIPPED_BYTES: usize = 16 << 20;

pub fn read(scope: &Scope, range: &Range, query: &Query) -> Result<EncodedPage> {
    if range.start.net.is_some() {
        let message = "the position is inside a range of net changes; read the rest of that range \
                       in a net mode, or start again from an LSN";
        return Err(Error::invalid(message).into());
    }
    let cut = match &query.gap_stop {
        Some(stop) => gaps::before_gap(scope, range, stop, &query.selection.database)?,
        None => None,
    };
    let range = cut.as_ref().unwrap_or(range);
    let span = (range.start.after, range.end.max(range.start.after));
    let transforms = Transform::all(scope, query.filters.as_ref(), span, false)?;
    let mut page = Builder::new(query.limits);
    let mut merge = Merge::new(scope.tables(), range.start.after, range.end)?;
    let (mut payload, mut skipped, mut last) = (Vec::new(), 0, range.start.after);
    while let Some((n, cursor)) = merge.peek()
        && let Some(record) = cursor.record()
    {
        let (transform, is_new_commit) = (&transforms[n], record.mark.lsn() != last.lsn());
        let reached = if skipped > SKIPPED_BYTES && (is_new_commit || page.is_empty()) {
            Some(if is_new_commit { Mark::end_of(last.lsn()) } else { last })
        } else if let Some(shards) = &query.shards
            && !shards.wants(transform.instance, record.mark, &cursor.change()?)?
        {
            skipped += record.payload.len();
            None
        } else if transform.is_plain() {
            page.push(record.mark, record.schema, record.payload)
        } else {
            let change = transform.apply(cursor.change()?)?;
            let change = change.filter(|change| transform.keeps_kind(change.kind()));
            skipped += if change.is_none() { record.payload.len() } else { 0 };
            change.and_then(|change| {
                change.write_payload(&mut payload);
                page.push(record.mark, record.schema, &payload)
            })
        };
        if let Some(reached) = reached {
            let position = Position { after: reached, ..range.start.clone() };
            return Ok(page.finish(scope, &transforms, range, position, true));
        }
        last = record.mark;
        merge.advance()?;
    }
    let position = Position { after: range.end.max(range.start.after), ..range.start.clone() };
    // At a gap there is more, so that a reader which only catches up learns of it.
    Ok(page.finish(scope, &transforms, range, position, cut.is_some()))
}
