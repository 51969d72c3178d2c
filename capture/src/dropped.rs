//! Instances that were dropped while a named consumer may still need their changes.
//!
//! The log reader keeps every dropped instance, apart from the live ones and under its id, as its
//! name is free again. A consumer that has one among its instances reads on up to the drop, with its
//! other instances in step, so no transaction arrives in half. Then it gets the error that any other
//! reader gets at once. Consumers cannot be made of a dropped instance, so once none needs it, none
//! ever will: each node then releases it by itself, and nothing of this is in the log.

use std::sync::Arc;

use sillage_log::{Id, InstanceDef, Mark, time::Micros};
use sillage_proto::{
    Error, Lsn, Reason, name,
    v1::{Start, start},
};
use sillage_storage::fault::Result;

use crate::{Changes, Hold, Position, Selection, catalog::Instance, read::Scope, token::Token};

#[derive(Clone)]
pub(crate) struct Dropped {
    pub instance: Arc<Instance>,
    /// The commit that dropped it.
    pub at: Lsn,
    pub time: Micros,
}

/// An instance that is kept after its drop.
pub struct DroppedInstance {
    /// The name of its database.
    pub database: String,
    /// Its id.
    pub id: Id,
    /// The commit that dropped it.
    pub at: Lsn,
    /// The time of that.
    pub time: Micros,
}

impl Changes {
    /// All that are kept.
    pub fn dropped(&self) -> Vec<DroppedInstance> {
        let catalog = self.catalog.read();
        let all = catalog.databases.values().flat_map(|database| {
            database.dropped.iter().map(|(&id, &Dropped { at, time, .. })| DroppedInstance {
                database: database.name.clone(),
                id,
                at,
                time,
            })
        });
        all.collect()
    }

    /// The definition of one that is kept.
    pub fn dropped_def(&self, database: &str, id: Id) -> Option<InstanceDef> {
        let catalog = self.catalog.read();
        Some(catalog.database(database).ok()?.1.dropped.get(&id)?.instance.def.clone())
    }

    /// Whether a consumer has changes to read before a drop of one of its instances.
    pub fn is_draining(&self, database: &str, hold: &Hold) -> Result<bool> {
        Ok(self.scope_to_drop(database, &hold.instances, hold.after)?.is_some())
    }

    /// Those of a named consumer's instances that are not the ones which its position was given for.
    pub fn dropped_names(&self, selection: &Selection, ids: &[Id]) -> Vec<String> {
        let catalog = self.catalog.read();
        let Ok((_, database)) = catalog.database(&selection.database) else { return Vec::new() };
        let is_live = |name: &str| {
            let live = database.instances.get(&name::fold(name));
            // One that a stopped job has yet to come to is not dropped.
            live.map_or(database.tombstone(name).is_none(), |live| ids.contains(&live.def.id))
        };
        selection.instances.iter().filter(|name| !is_live(name)).cloned().collect()
    }

    /// Has the log reader delete one at its next step.
    pub fn release_dropped(&self, id: Id) {
        self.released.lock().insert(id);
    }

    /// The position that `start` means for a named consumer that is at `current`.
    pub fn resolve_seek(
        &self,
        selection: &Selection,
        current: &Position,
        start: &Start,
        now: Micros,
    ) -> Result<Position> {
        let after = match &start.at {
            Some(start::At::Lsn(lsn)) => Mark::end_of(lsn.parse::<Lsn>()?.previous()),
            Some(start::At::AfterLsn(lsn)) => Mark::end_of(lsn.parse()?),
            Some(start::At::Position(token)) => Position::from_token(token)?.after,
            _ => return self.resolve(selection, start, now),
        };
        let to_drop = self.scope_to_drop(&selection.database, &current.instances, after)?;
        let scope = to_drop.map_or_else(|| self.scope(selection), Ok)?;
        Ok(scope.range(start, None, now)?.start)
    }

    /// The scope of a named consumer that has read `instances` up to `after`.
    pub(crate) fn consumer_scope(
        &self,
        selection: &Selection,
        instances: &[Id],
        after: Mark,
    ) -> Result<Scope> {
        if let Some(scope) = self.scope_to_drop(&selection.database, instances, after)? {
            return Ok(scope);
        }
        let scope = self.scope(selection)?;
        let is_new = |live: &&Arc<Instance>| instances.binary_search(&live.def.id).is_err();
        if let Some(successor) = scope.instances.iter().find(is_new) {
            let catalog = self.catalog.read();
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

    /// These instances up to the last of their drops, if there are changes between `after` and that.
    fn scope_to_drop(&self, database: &str, ids: &[Id], after: Mark) -> Result<Option<Scope>> {
        let catalog = self.catalog.read();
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
        let mut scope = self.scope_of(&catalog, (id, database), own)?;
        drop(catalog);
        scope.frontier = scope.frontier.min(end);
        let mut has_changes = false;
        for table in scope.tables() {
            has_changes |= table.first_after(after)?.is_some_and(|(mark, _)| mark.lsn() <= end);
        }
        Ok(Some(scope).filter(|_| is_whole && has_changes))
    }
}
