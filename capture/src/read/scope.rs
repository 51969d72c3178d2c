//! The scope of a read: its instances and its frontier, taken from the catalog under one lock. The
//! rest of the read works from the scope, and does not hold that lock.

use std::sync::Arc;

use sillage_log::{Id, Mark};
use sillage_proto::{Error, Lsn, Reason, Result};

use crate::{
    catalog::{Catalog, Database, Gap, Instance, SharedCatalog},
    position::{Position, check_history},
    table::{ChangeTable, Summary},
};

/// Names the instances of a read.
#[derive(Clone)]
pub struct Selection {
    /// The name of the database.
    pub database: String,
    /// The names of the instances.
    pub instances: Vec<String>,
}

/// Some instances of one database, as the catalog had them at one moment.
pub struct Scope {
    pub history: u64,
    pub database: Id,
    /// How far the database has been captured.
    pub frontier: Lsn,
    /// How far the log has been read. Past `frontier` only while the database has a lane.
    pub committed: Lsn,
    /// Whether the capture job is stopped.
    pub stopped: bool,
    pub gaps: Arc<[Gap]>,
    pub timeline: Arc<ChangeTable>,
    /// By ascending id, and never empty for a read.
    pub instances: Vec<Arc<Instance>>,
    /// For each instance, the last change that cleanup had removed when the scope was taken.
    pub removed: Vec<Summary>,
    /// The database's dropped instances that are still kept.
    pub dropped: Vec<Id>,
}

impl Scope {
    /// The scope of the instances in `selection`, which must name at least one.
    pub fn named(shared: &SharedCatalog, selection: &Selection) -> Result<Scope> {
        if selection.instances.is_empty() {
            return Err(Error::invalid("no capture instance is named; name at least one"));
        }
        Scope::named_or_all(shared, &selection.database, &selection.instances)
    }

    /// The scope of all live instances of a database.
    pub fn whole_database(shared: &SharedCatalog, database: &str) -> Result<Scope> {
        Scope::named_or_all(shared, database, &[])
    }

    /// The scope of the instances in `names`, or of all live instances if `names` is empty.
    pub fn named_or_all(shared: &SharedCatalog, database: &str, names: &[String]) -> Result<Scope> {
        let catalog = shared.read();
        let (id, database) = catalog.database(database)?;
        let instances = match names {
            [] => database.instances.values().cloned().collect(),
            _ => {
                names.iter().map(|name| database.instance(name).cloned()).collect::<Result<_>>()?
            }
        };
        Scope::new(shared.history, &catalog, (id, database), instances)
    }

    pub(super) fn new(
        history: u64,
        catalog: &Catalog,
        (id, database): (Id, &Database),
        mut instances: Vec<Arc<Instance>>,
    ) -> Result<Scope> {
        instances.sort_by_key(|instance| instance.def.id);
        instances.dedup_by_key(|instance| instance.def.id);
        Ok(Scope {
            history,
            database: id,
            frontier: catalog.frontier_of(database),
            committed: catalog.frontier,
            stopped: database.is_stopped(),
            gaps: catalog.gaps.clone(),
            timeline: database.timeline()?.clone(),
            removed: instances.iter().map(|instance| instance.table.removed()).collect(),
            dropped: database.dropped.keys().copied().collect(),
            instances,
        })
    }

    pub fn tables(&self) -> impl Iterator<Item = &ChangeTable> {
        self.instances.iter().map(|instance| &*instance.table)
    }

    pub fn position(&self, after: Mark) -> Position {
        let instances = self.instances.iter().map(|instance| instance.def.id).collect();
        Position { history: self.history, instances, after, net: None, share: None }
    }

    /// The lowest LSN at which all the instances can be read.
    pub fn min_lsn(&self) -> Lsn {
        let starts = self.instances.iter().map(|instance| instance.start);
        starts.chain(self.last_removed().map(Lsn::next)).max().unwrap_or(self.frontier)
    }

    /// The last commit of which cleanup has removed a change from any of the instances.
    pub fn last_removed(&self) -> Option<Lsn> {
        let lost = self.removed.iter().filter(|removed| removed.count > 0);
        lost.map(|removed| removed.mark.lsn()).max()
    }

    /// Whether a read from `after` may have been overtaken by cleanup, or by a drop.
    pub fn was_overtaken(&self, after: Mark) -> bool {
        self.tables().any(|table| table.is_dropped() || table.removed().mark > after)
    }

    /// Adds the valid bounds to an error about a range.
    pub fn out_of_bounds(&self, reason: Reason, what: &str) -> Error {
        let (min, max) = (self.min_lsn(), self.committed);
        let message = format!("{what} (the valid range is {min} to {max})");
        Error::new(reason, message).with("min_lsn", min).with("max_lsn", max)
    }

    /// Checks that `position` was given for these instances.
    pub fn check_position(&self, position: &Position) -> Result<()> {
        check_history(self.history, position.history)?;
        if position.instances.iter().eq(self.instances.iter().map(|instance| &instance.def.id)) {
            return Ok(());
        }
        let message = "the position is of other capture instances, or of one that has been dropped \
                       and enabled again since; name the instances that it was given for, or load a \
                       snapshot and start after that";
        Err(Error::new(Reason::PositionDiverged, message))
    }
}
