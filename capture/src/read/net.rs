//! Pages of net changes. The range's plan names the last change of each key, and a page fetches
//! those changes and rewrites each as its key's net change.

use bytes::Bytes;
use sillage_log::Mark;
use sillage_proto::{
    Error, Reason, excerpt,
    v1::{ChangeKind, ReadMode},
};
use sillage_storage::fault::Result;

use super::{
    EncodedPage, PlanCache, Query, Scope, Transform, page::Builder, plan::Step, range::Range,
};
use crate::{
    catalog::Instance,
    position::{NetProgress, Position},
    table::{Cursor, RawChange},
};

pub fn read(plans: &PlanCache, scope: &Scope, range: &Range, query: &Query) -> Result<EncodedPage> {
    let after = range.start.after;
    let NetProgress { end, reached } =
        range.start.net.unwrap_or(NetProgress { end: range.end.max(after), reached: after });
    if range.start.net.is_some() && range.closed && range.end < end {
        let message = format!(
            "the position is inside a net range that ends at {}; read to there, or leave the end open",
            end.lsn()
        );
        return Err(Error::invalid(message).into());
    }

    scope.instances.iter().try_for_each(|instance| check_key(instance, after, end))?;
    let transforms = Transform::all(scope, query.filters.as_ref(), (after, end), true)?;
    let filters = query.filters.as_ref().map_or(&[][..], |filters| &filters.list);
    let plan = plans.get(scope, (&transforms, filters), after, end)?;
    let mut cursors: Vec<Option<Cursor<'_>>> = scope.tables().map(|_| None).collect();
    let (mut page, mut payload) = (Builder::new(query.limits), Vec::new());
    for block in plan.blocks_after(reached) {
        for step in Step::all(&block?).filter(|step| step.mark > reached) {
            let table = &scope.instances[step.instance].table;
            let cursor = match &mut cursors[step.instance] {
                Some(cursor) => cursor,
                empty => empty.insert(Cursor::new(table, step.mark.just_before())?),
            };
            cursor.skip_through(step.mark.just_before())?;
            let missing = || table.damaged(format!("a change at {} is missing", step.mark.lsn()));
            cursor.record().filter(|record| record.mark == step.mark).ok_or_else(missing)?;
            let mut change =
                transforms[step.instance].apply(cursor.change()?)?.ok_or_else(missing)?;
            make_net(&mut change, &step, query.mode);
            change.write_payload(&mut payload);
            if let Some(reached) = page.push(step.mark, change.schema_id, &payload) {
                let position =
                    Position { net: Some(NetProgress { end, reached }), ..range.start.clone() };
                return Ok(page.finish(scope, &transforms, range, position, true));
            }
        }
    }
    Ok(page.finish(scope, &transforms, range, scope.position(end), range.closed && end < range.end))
}

/// Checks that the instance has one and the same key all through the range.
fn check_key(instance: &Instance, after: Mark, end: Mark) -> Result<(), Error> {
    let name = &instance.def.schema.instance;
    let refusal = |what: &str| {
        let message = format!("instance {} {what}", excerpt(name));
        Error::new(Reason::NetUnsupported, message).with("instance", name)
    };
    if let Some(lsn) = instance.last_key_change(after, end) {
        let what = format!(
            "gets another key at {lsn}, so no net range can span that; load a snapshot and start \
             after it, or read all its changes"
        );
        return Err(refusal(&what).with("lsn", lsn));
    }
    let (cause, advice) = match instance.version_at(end).key[..] {
        [] => ("has no key", "give the table a primary key"),
        _ if instance.def.without_net => {
            ("was enabled without them", "enable one that supports them")
        }
        _ => return Ok(()),
    };
    Err(refusal(&format!("{cause}, so it has no net changes; read all its changes, or {advice}")))
}

/// Turns a key's last change into its net change.
fn make_net(change: &mut RawChange, step: &Step<'_>, mode: ReadMode) {
    let merged = mode == ReadMode::NetWithMerge
        && matches!(step.kind, ChangeKind::Insert | ChangeKind::Update);
    change.set_kind(if merged { ChangeKind::Upsert } else { step.kind });
    if merged || step.kind == ChangeKind::Insert {
        change.before = None;
    } else if let Some(before) = step.before {
        change.before = Some(Bytes::copy_from_slice(before));
    }
    change.update_mask.clear();
    change.other_key = None;
    if mode == ReadMode::NetWithMask && step.kind == ChangeKind::Update {
        change.update_mask.extend_from_slice(step.mask);
    }
}
