//! Lets a named consumer drain an instance that has been dropped.
//!
//! The log reader keeps a dropped instance under its id, apart from the live instances, as the name
//! is free again. A consumer of that instance reads on up to the drop, with its other instances in
//! step, so that no transaction is delivered in part. After that the consumer gets the error that
//! every other reader gets at once.
//!
//! No new consumer can be made of a dropped instance, so once no consumer needs the instance, none
//! ever will. Each node therefore releases it independently, with no entry in the log.

use std::sync::Arc;

use sillage_log::{Id, Mark};
use sillage_proto::{Error, Reason, name};
use sillage_storage::fault::Result;

use super::{Scope, Selection};
use crate::catalog::{Dropped, Instance, SharedCatalog};

/// The scope of a named consumer that has read `instances` up to `after`.
pub fn consumer_scope(
    shared: &SharedCatalog,
    selection: &Selection,
    instances: &[Id],
    after: Mark,
) -> Result<Scope> {
    if let Some(scope) = draining_scope(shared, &selection.database, instances, after)? {
        return Ok(scope);
    }
    let scope = Scope::named(shared, selection)?;
    let is_new = |live: &&Arc<Instance>| instances.binary_search(&live.def.id).is_err();
    if let Some(successor) = scope.instances.iter().find(is_new) {
        let catalog = shared.read();
        let database = catalog.database(&selection.database)?.1;
        if let Some(gone) = database.tombstone(&successor.def.schema.instance) {
            let message = format!(
                "{}, and another has its name; load a snapshot of that one, and start after it",
                gone.cause()
            );
            return Err(Error::new(Reason::PositionDiverged, message).into());
        }
    }
    Ok(scope)
}

/// The scope of the instances `ids`, ending at the last of their drops. `None` unless one of them
/// is dropped, all are still kept, and there are changes between `after` and that end.
pub fn draining_scope(
    shared: &SharedCatalog,
    database: &str,
    ids: &[Id],
    after: Mark,
) -> Result<Option<Scope>> {
    let catalog = shared.read();
    let (id, database) = catalog.database(database)?;
    let dropped = Vec::from_iter(ids.iter().filter_map(|id| database.dropped.get(id)));
    let Some(last_drop) = dropped.iter().map(|dropped| dropped.at).max() else {
        return Ok(None);
    };
    let all = database.instances.values().chain(database.dropped.values().map(|d| &d.instance));
    let (own, others): (Vec<_>, Vec<_>) =
        all.cloned().partition(|instance| ids.binary_search(&instance.def.id).is_ok());
    // The consumer lacks the changes of an instance that has taken one of the names.
    let takes_over = |new: &Instance, old: &Dropped| {
        new.start >= old.at
            && name::matches(&new.def.schema.instance, &old.instance.def.schema.instance)
    };
    let successors = others.iter().filter(|new| dropped.iter().any(|old| takes_over(new, old)));
    let end = successors.fold(last_drop, |end, new| end.min(new.start));
    let is_whole = own.len() == ids.len();
    let mut scope = Scope::new(shared.history, &catalog, (id, database), own)?;
    drop(catalog);
    scope.frontier = scope.frontier.min(end);
    let mut has_changes = false;
    for table in scope.tables() {
        has_changes |= table.first_after(after)?.is_some_and(|(mark, _)| mark.lsn() <= end);
    }
    Ok(Some(scope).filter(|_| is_whole && has_changes))
}
