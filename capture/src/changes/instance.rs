//! Reads one instance by its id, change by change, for a caller that keeps its own marks.

use std::{ops::ControlFlow, sync::Arc};

use sillage_log::{Id, Mark, time::Micros};
use sillage_proto::{Error, Lsn, Reason, v1::GapEvent};
use sillage_storage::fault::Result;

use super::Changes;
use crate::{
    INDEXES_PER_MICROSECOND, Version,
    catalog::{Gap, Instance},
    read::{check_not_lost, gap_event},
    table::{Cursor, RawChange},
};

/// An instance, live or dropped, as far as it was captured when this was made.
pub struct InstanceReader {
    instance: Arc<Instance>,
    frontier: Lsn,
    restores: Arc<[Gap]>,
}

impl Changes {
    /// `None` if the instance is not kept, or a stopped capture job has yet to come to it.
    pub fn instance_reader(
        &self,
        database: Id,
        instance: Id,
        name: &str,
    ) -> Option<InstanceReader> {
        let catalog = self.catalog.read();
        let database = catalog.databases.get(&database)?;
        let live = database.instance(name).ok().filter(|live| live.def.id == instance);
        let instance = live.or_else(|| Some(&database.dropped.get(&instance)?.instance))?.clone();
        Some(InstanceReader {
            instance,
            frontier: catalog.frontier_of(database),
            restores: catalog.gaps.clone(),
        })
    }
}

impl InstanceReader {
    /// The end of the last commit that is captured.
    pub fn frontier(&self) -> Mark {
        Mark::end_of(self.frontier)
    }

    /// The table has every change of the instance after this mark.
    pub fn kept_after(&self) -> Mark {
        self.instance.table.removed().mark
    }

    /// The earliest commit since which the table has every change, and a time from which it has them all.
    pub fn origin(&self) -> (Lsn, Micros) {
        let removed = self.instance.table.removed();
        (self.instance.start.max(removed.mark.lsn()), self.instance.create_time.max(removed.time))
    }

    /// The mark of the table's last change, which can lie past the frontier.
    pub fn end(&self) -> Mark {
        self.instance.table.end().mark
    }

    /// Whether all changes after `mark` are in memory, and so are few.
    pub fn is_in_memory_after(&self, mark: Mark) -> bool {
        self.instance.table.in_memory_after(mark)
    }

    /// The version of the schema that a change at `mark` has.
    pub fn version_at(&self, mark: Mark) -> &Version {
        self.instance.version_at(mark)
    }

    /// The versions of the schema that have begun by `mark`, oldest first.
    pub fn versions_at(&self, mark: Mark) -> &[Arc<Version>] {
        self.instance.versions_at(mark)
    }

    /// The mark of the first gap event that is kept and captured after `mark`.
    pub fn gap_after(&self, mark: Mark) -> Option<Mark> {
        self.instance.table.gap_after(mark).filter(|gap| *gap <= self.frontier())
    }

    /// The gap event at a mark.
    pub fn gap_event(&self, mark: Mark) -> Result<GapEvent> {
        gap_event(&self.instance, mark)
    }

    /// Checks that `lsn` does not lie in the history that a restore lost.
    pub fn check_not_lost(&self, lsn: Lsn) -> Result<(), Error> {
        check_not_lost(&self.restores, lsn)
    }

    /// When the cluster was last restored before the commit of `mark`, if it has been.
    pub fn restore_before(&self, mark: Mark) -> Option<Micros> {
        let last = self.restores.iter().rfind(|restore| restore.before <= mark.lsn().index());
        last.map(|restore| (restore.before / INDEXES_PER_MICROSECOND) as Micros)
    }

    /// Visits the changes after `after`, up to `through`, each with its mark, its time and its size. Fails if
    /// cleanup has overtaken the read.
    pub fn read(
        &self,
        (after, through): (Mark, Mark),
        mut visit: impl FnMut(Mark, Micros, usize, RawChange) -> ControlFlow<()>,
    ) -> Result<()> {
        let table = &self.instance.table;
        let mut cursor = Cursor::new(table, after)?;
        while let Some(record) = cursor.record().filter(|record| record.mark <= through) {
            let mark = record.mark;
            if visit(mark, record.time, record.size(), cursor.change()?).is_break() {
                break;
            }
            cursor.skip_through(mark)?;
        }
        if table.is_dropped() || table.removed().mark > after {
            let message = "cleanup has just removed the changes that were being read; try again";
            return Err(Error::new(Reason::Unavailable, message).into());
        }
        Ok(())
    }
}
