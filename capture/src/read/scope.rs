//! The instances of one read, and the frontier that it reads up to.

use std::sync::Arc;

use sillage_log::{Id, Mark};
use sillage_proto::{Error, Lsn, Reason, Result};

use crate::{
    Changes, Position,
    catalog::{Catalog, Database, Gap, Instance},
    table::{ChangeTable, Summary},
};

/// Names the instances of a read.
#[derive(Clone)]
pub struct Selection {
    /// Their database.
    pub database: String,
    /// Their names.
    pub instances: Vec<String>,
}

pub struct Scope {
    pub history: u64,
    pub database: Id,
    /// How far the database has been captured.
    pub frontier: Lsn,
    /// How far the log has been read. It is further only if the job is stopped or paced.
    pub committed: Lsn,
    pub stopped: bool,
    pub gaps: Arc<[Gap]>,
    pub timeline: Arc<ChangeTable>,
    /// By ascending id, and never empty for a read.
    pub instances: Vec<Arc<Instance>>,
    /// What cleanup had removed of each, as of the frontier.
    pub removed: Vec<Summary>,
    /// The database's dropped instances that are still kept.
    pub dropped: Vec<Id>,
}

fn check_history(own: u64, history: u64) -> Result<()> {
    if history == own {
        return Ok(());
    }
    let message = "the position or snapshot comes from another cluster; check the endpoints, or \
                   load a new snapshot from this one";
    Err(Error::new(Reason::PositionDiverged, message))
}

impl Changes {
    /// Checks that a token's `history` is this node's.
    pub fn check_history(&self, history: u64) -> Result<()> {
        check_history(self.history, history)
    }

    pub(crate) fn scope(&self, selection: &Selection) -> Result<Scope> {
        if selection.instances.is_empty() {
            return Err(Error::invalid("no capture instance is named; name at least one"));
        }
        self.scope_or_all(selection)
    }

    /// As [`Changes::scope`], but no names mean all instances of the database.
    pub(crate) fn scope_or_all(&self, selection: &Selection) -> Result<Scope> {
        let catalog = self.catalog.read();
        let (id, database) = catalog.database(&selection.database)?;
        let instances = match selection.instances.as_slice() {
            [] => database.instances.values().cloned().collect(),
            names => {
                names.iter().map(|name| database.instance(name).cloned()).collect::<Result<_>>()?
            }
        };
        self.scope_of(&catalog, (id, database), instances)
    }

    pub(crate) fn scope_of(
        &self,
        catalog: &Catalog,
        (id, database): (Id, &Database),
        mut instances: Vec<Arc<Instance>>,
    ) -> Result<Scope> {
        instances.sort_by_key(|instance| instance.def.id);
        instances.dedup_by_key(|instance| instance.def.id);
        Ok(Scope {
            history: self.history,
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
}

impl Scope {
    pub fn tables(&self) -> impl Iterator<Item = &ChangeTable> {
        self.instances.iter().map(|instance| &*instance.table)
    }

    pub fn position(&self, after: Mark) -> Position {
        let instances = self.instances.iter().map(|instance| instance.def.id).collect();
        Position { history: self.history, instances, after, net: None }
    }

    /// The lowest LSN at which all the instances can be read.
    pub fn min_lsn(&self) -> Lsn {
        let starts = self.instances.iter().map(|instance| instance.start);
        starts.chain(self.last_removed().map(Lsn::next)).max().unwrap_or(self.frontier)
    }

    /// The last commit that one of the instances has lost changes of.
    pub fn last_removed(&self) -> Option<Lsn> {
        self.removed
            .iter()
            .filter(|removed| removed.count > 0)
            .map(|removed| removed.mark.lsn())
            .max()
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

    pub fn check_history(&self, history: u64) -> Result<()> {
        check_history(self.history, history)
    }

    /// Checks that `position` was given for these instances.
    pub fn check_position(&self, position: &Position) -> Result<()> {
        self.check_history(position.history)?;
        if position.instances.iter().eq(self.instances.iter().map(|instance| &instance.def.id)) {
            return Ok(());
        }
        let message = "the position is of other capture instances, or of one that has been dropped \
                       and enabled again since; name the instances that it was given for, or load a \
                       snapshot and start after that";
        Err(Error::new(Reason::PositionDiverged, message))
    }
}
