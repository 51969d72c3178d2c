//! The calls of [`Changes`] that serve pages, and those that serve named consumers.
//!
//! A named consumer differs from other readers in two ways: it can still drain an instance that has
//! been dropped, and it stops at a gap. See `read::draining` and `read::gaps`.

use sillage_log::{Id, InstanceDef, Mark, time::Micros};
use sillage_proto::{
    Error, Lsn, name,
    v1::{GapEvent, ReadMode, Start, start},
};
use sillage_storage::fault::Result;

use super::Changes;
use crate::{
    Hold, Position,
    catalog::Dropped,
    read::{
        self, EncodedPage, Filters, Query, Scope, Selection, Transform, consumer_scope,
        draining_scope,
    },
    token::Token,
};

/// The most instances of a read that [`Changes::is_in_memory`] accepts.
const FEW_INSTANCES: usize = 8;

/// The changes that a consumer has yet to read.
#[derive(Clone, Default)]
pub struct Lag {
    /// The number of unread changes.
    pub changes: u64,
    /// For each instance that has unread changes, the commit time of the oldest.
    pub since: Vec<(Id, Micros)>,
}

/// An instance that is kept after its drop, as a named consumer may still need it.
pub struct DroppedInstance {
    /// The name of the instance's database.
    pub database: String,
    /// The instance's id.
    pub id: Id,
    /// The commit that dropped the instance.
    pub at: Lsn,
    /// The time of that commit.
    pub time: Micros,
}

impl Changes {
    fn scope(&self, selection: &Selection) -> Result<Scope, Error> {
        Scope::named(&self.catalog, selection)
    }

    /// Reads one page. `now` must be the time of a captured commit, which proves that no earlier
    /// commit can still arrive. A clock cannot prove that, as a commit is given its time before it
    /// commits.
    pub fn read(&self, query: &Query, now: Micros) -> Result<EncodedPage> {
        read::page(&self.plans, query, now, || Ok(self.scope(&query.selection)?))
    }

    /// Reads one page for a named consumer, which starts at a position. Unlike [`Changes::read`],
    /// this also returns the last changes of a dropped instance.
    pub fn pull(&self, query: &Query, now: Micros) -> Result<EncodedPage> {
        let Some(start::At::Position(token)) = &query.from.at else { return self.read(query, now) };
        let Position { instances, after, .. } = Position::from_token(token)?;
        read::page(&self.plans, query, now, || {
            consumer_scope(&self.catalog, &query.selection, &instances, after)
        })
    }

    /// Whether `query` is cheap: it only copies the latest changes of a few instances from memory.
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

    /// The position that `start` means for `selection`.
    pub fn resolve(&self, selection: &Selection, start: &Start, now: Micros) -> Result<Position> {
        Ok(self.scope(selection)?.range(start, None, now)?.start)
    }

    /// Checks that `filters` are valid for a read of `selection`.
    pub fn check_filters(&self, selection: &Selection, filters: &Filters) -> Result<()> {
        let scope = self.scope(selection)?;
        let now = Mark::end_of(scope.frontier);
        Transform::all(&scope, Some(filters), (now, now), false).map(drop)
    }

    /// Checks that no part of `position` lies in the history that a restore lost.
    pub fn check_not_lost(&self, position: &Position) -> Result<(), Error> {
        let gaps = &self.catalog.read().gaps;
        let mut marks = position.net.iter().map(|net| net.end).chain([position.after]);
        marks.try_for_each(|mark| read::check_not_lost(gaps, mark.lsn()))
    }

    /// Evicts the plans of the net ranges that nobody has read since the last call.
    pub fn drop_idle_plans(&self) {
        self.plans.drop_idle();
    }

    /// Sets whether net ranges may spill to disk. While they may not, cached plans are dropped, and
    /// a range that outgrows memory fails.
    pub fn allow_spilling(&self, allowed: bool) {
        self.plans.allow_spilling(allowed);
    }

    /// Whether work that outgrows memory may go on in [`Changes::temp`].
    pub fn may_spill(&self) -> bool {
        self.plans.may_spill()
    }

    /// Whether a read from `position` would return anything but an empty page. Reads no disk.
    pub fn has_news(&self, selection: &Selection, position: &Position) -> bool {
        let Ok(scope) = self.scope(selection) else { return true };
        scope.check_position(position).is_err()
            || (scope.frontier > position.after.through()
                && scope.tables().any(|table| table.end().mark > position.after))
    }

    /// Every dropped instance that is still kept.
    pub fn dropped(&self) -> Vec<DroppedInstance> {
        let catalog = self.catalog.read();
        let mut all = Vec::new();
        for database in catalog.databases.values() {
            for (&id, &Dropped { at, time, .. }) in &database.dropped {
                all.push(DroppedInstance { database: database.name.clone(), id, at, time });
            }
        }
        all
    }

    /// The definition of a dropped instance that is still kept.
    pub fn dropped_def(&self, database: &str, id: Id) -> Option<InstanceDef> {
        let catalog = self.catalog.read();
        Some(catalog.database(database).ok()?.1.dropped.get(&id)?.instance.def.clone())
    }

    /// Whether one of a consumer's instances is dropped, with changes left to read before the drop.
    pub fn is_draining(&self, database: &str, hold: &Hold) -> Result<bool> {
        Ok(draining_scope(&self.catalog, database, &hold.instances, hold.after)?.is_some())
    }

    /// The names in `selection` whose instances have been dropped, and perhaps replaced, since a
    /// consumer's position was given for the instances `ids`.
    pub fn dropped_names(&self, selection: &Selection, ids: &[Id]) -> Vec<String> {
        let catalog = self.catalog.read();
        let Ok((_, database)) = catalog.database(&selection.database) else { return Vec::new() };
        let is_live = |name: &str| {
            let live = database.instances.get(&name::fold(name));
            // An instance that a stopped capture job has yet to reach is not dropped.
            live.map_or(database.tombstone(name).is_none(), |live| ids.contains(&live.def.id))
        };
        selection.instances.iter().filter(|name| !is_live(name)).cloned().collect()
    }

    /// Tells the log reader to delete a dropped instance at its next step.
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
        let draining =
            draining_scope(&self.catalog, &selection.database, &current.instances, after)?;
        let scope = draining.map_or_else(|| self.scope(selection), Ok)?;
        Ok(scope.range(start, None, now)?.start)
    }

    /// The first gap after a named consumer's `position`, and after the mark `accepted`.
    pub fn next_gap(
        &self,
        selection: &Selection,
        position: &Position,
        accepted: Mark,
    ) -> Result<Option<GapEvent>> {
        let scope = consumer_scope(&self.catalog, selection, &position.instances, position.after)?;
        let (after, end) = (position.after.max(accepted), Mark::end_of(scope.frontier));
        Ok(read::first_gap(&scope, after, end)?.map(|(_, event)| event))
    }

    /// The changes after a named consumer's `position`, or the error that its read would get.
    pub fn lag(&self, selection: &Selection, position: &Position) -> Result<Lag> {
        let scope = consumer_scope(&self.catalog, selection, &position.instances, position.after)?;
        let range = scope.range(&Start::position(position.to_token()), None, 0)?;
        let mut lag = Lag::default();
        for table in scope.tables() {
            let (from, to) = (table.summary_at(position.after)?, table.summary_at(range.end)?);
            if to.count > from.count {
                lag.changes += to.count - from.count;
                let oldest = table.first_after(position.after)?;
                lag.since.extend(oldest.map(|(_, time)| (table.id(), time)));
            }
        }
        Ok(lag)
    }
}
