//! Questions about change tables that need no page: bounds, times and lag.

use sillage_log::{
    Id, Mark,
    time::{self, Micros},
};
use sillage_proto::{
    Error, Lsn, Timestamp,
    v1::{self, GetBoundsResponse, Start, TimeRelation},
};
use sillage_storage::fault::Result;

use super::{Scope, Selection};
use crate::{Changes, InstanceHistory, Position, ScanReport, token::Token};

/// What lies after a position.
#[derive(Clone, Default)]
pub struct Lag {
    /// How many changes.
    pub changes: u64,
    /// For each instance that has some, the commit time of its oldest.
    pub since: Vec<(Id, Micros)>,
}

/// What has gone through a change table.
pub struct Traffic {
    /// How many changes, the removed ones too.
    pub changes: u64,
    /// The commit time of the oldest that is kept.
    pub oldest: Option<Micros>,
}

impl Changes {
    pub(crate) fn whole_database(&self, database: &str) -> Result<Scope> {
        Ok(self.scope_or_all(&Selection { database: database.to_owned(), instances: Vec::new() })?)
    }

    /// The instances of a database by name, with their ids. Their retention is not known here.
    pub fn instances(&self, database: &str) -> Result<Vec<(Id, v1::Instance)>> {
        let catalog = self.catalog.read();
        let (_, database) = catalog.database(database)?;
        let instances: Vec<_> = database.instances.values().cloned().collect();
        let frontier = Mark::end_of(catalog.frontier_of(database));
        drop(catalog);
        let mut described = Vec::new();
        for instance in instances {
            let (removed, end) = (instance.table.removed(), instance.table.summary_at(frontier)?);
            let description = v1::Instance {
                schema: Some(instance.def.schema.clone()),
                index: instance.def.index.clone(),
                all_columns: instance.def.projection.is_empty(),
                min_lsn: instance.start.max(removed.mark.lsn().next()).to_string(),
                last_lsn: (end.count > 0).then(|| end.mark.lsn().to_string()),
                create_time: Some(time::to_timestamp(instance.create_time)),
                changes: end.count - removed.count,
                bytes: instance.table.bytes_after(removed.mark)? + instance.table.tail_bytes(),
                retention: None,
                filegroup: instance.def.filegroup.clone(),
                role: instance.def.role.clone(),
                filter: instance.def.filter.clone(),
                supports_net_changes: instance.def.supports_net_changes(),
            };
            described.push((instance.def.id, description));
        }
        Ok(described)
    }

    /// The traffic of a database's instances, by id.
    pub fn traffic(&self, database: &str) -> Result<std::collections::BTreeMap<Id, Traffic>> {
        let scope = self.whole_database(database)?;
        let traffic = |table: &crate::table::ChangeTable| {
            let oldest = table.oldest()?.map(|(_, time)| time);
            Ok((table.id(), Traffic { changes: table.end().count, oldest }))
        };
        scope.tables().map(traffic).collect()
    }

    /// A database's last captured commit up to `through`, and its instances by ascending id with the
    /// schemas that they had by then.
    pub fn histories(&self, database: &str, through: Lsn) -> Result<(Lsn, Vec<InstanceHistory>)> {
        let scope = self.whole_database(database)?;
        let end = Mark::end_of(through.min(scope.frontier));
        let history = |(instance, removed): (
            &std::sync::Arc<crate::catalog::Instance>,
            &crate::table::Summary,
        )| {
            let cut = instance.table.floor().unwrap_or_default().max(removed.mark);
            let versions = instance.versions_at(end).to_vec();
            InstanceHistory {
                def: instance.def.clone(),
                min_lsn: instance.start.max(cut.lsn().next()),
                versions,
            }
        };
        Ok((
            scope.timeline.summary_at(end)?.mark.lsn(),
            scope.instances.iter().zip(&scope.removed).map(history).collect(),
        ))
    }

    /// Up to `most` captured commits of a database from `from` on, with their times.
    pub fn commits(&self, database: &str, from: Lsn, most: usize) -> Result<Vec<(Lsn, Micros)>> {
        let (scope, mut commits) = (self.whole_database(database)?, Vec::new());
        let mut cursor = crate::table::Cursor::new(&scope.timeline, Mark::end_of(from.previous()))?;
        while let Some((mark, time)) = cursor.record().map(|record| (record.mark, record.time))
            && mark.lsn() <= scope.frontier
            && commits.len() < most
        {
            commits.push((mark.lsn(), time));
            cursor.skip_through(mark)?;
        }
        Ok(commits)
    }

    /// What this node's log reader has done for a database: the sum, and then the latest steps.
    pub fn scan_reports(&self, database: &str) -> Result<Vec<ScanReport>> {
        Ok(self.catalog.read().database(database)?.1.reports.clone())
    }

    /// Why a database has no instance of this name.
    pub fn missing_instance(&self, database: &str, instance: &str) -> Option<Error> {
        self.catalog.read().database(database).and_then(|(_, found)| found.instance(instance)).err()
    }

    /// The LSNs that can be read.
    pub fn bounds(&self, selection: &Selection) -> Result<GetBoundsResponse> {
        let scope = self.scope_or_all(selection)?;
        let max = scope.timeline.summary_at(Mark::end_of(scope.frontier))?.mark.lsn();
        Ok(GetBoundsResponse {
            min_lsn: scope.min_lsn().min(max.next()).to_string(),
            max_lsn: max.to_string(),
            frontier_lsn: scope.frontier.to_string(),
        })
    }

    /// The captured commit that is nearest to `at`, on the side that `relation` names.
    pub fn time_to_lsn(
        &self,
        database: &str,
        relation: TimeRelation,
        at: Timestamp,
    ) -> Result<Option<Lsn>> {
        let scope = self.whole_database(database)?;
        let last_before = |time| {
            let last = scope.timeline.summary_before(time)?.mark.min(Mark::end_of(scope.frontier));
            let last = scope.timeline.summary_at(last)?;
            Ok((last.count > scope.timeline.removed().count).then(|| last.mark.lsn()))
        };
        let (from, after) = (time::ceil(at), time::floor(at).saturating_add(1));
        match relation {
            TimeRelation::LargestLessThan => last_before(from),
            TimeRelation::LargestLessThanOrEqual => last_before(after),
            TimeRelation::SmallestGreaterThan => scope.first_commit_from(after),
            TimeRelation::SmallestGreaterThanOrEqual => scope.first_commit_from(from),
            TimeRelation::Unspecified => {
                Err(Error::invalid("`relation` is not set; choose one of the four").into())
            }
        }
    }

    /// The time of the captured commit `lsn`.
    pub fn lsn_to_time(&self, database: &str, lsn: Lsn) -> Result<Option<Timestamp>> {
        let timeline = self.whole_database(database)?.timeline;
        let commit = timeline.summary_at(Mark::end_of(lsn))?;
        let is_it = commit.count > timeline.removed().count && commit.mark.lsn() == lsn;
        Ok(is_it.then(|| time::to_timestamp(commit.time)))
    }

    /// What lies after `position`, or why a named consumer's read from there would fail.
    pub fn lag(&self, selection: &Selection, position: &Position) -> Result<Lag> {
        let scope = self.consumer_scope(selection, &position.instances, position.after)?;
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

    /// Whether a read from `position` would give anything but an empty page. It reads no disk.
    pub fn has_news(&self, selection: &Selection, position: &Position) -> bool {
        let Ok(scope) = self.scope(selection) else { return true };
        scope.check_position(position).is_err()
            || (scope.frontier > position.after.through()
                && scope.tables().any(|table| table.end().mark > position.after))
    }
}
