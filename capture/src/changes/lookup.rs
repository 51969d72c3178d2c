//! The calls of [`Changes`] that describe change tables without reading a page: instances, bounds,
//! commits, gaps and statistics.

use std::{collections::BTreeMap, sync::Arc};

use prost::Message;
use sillage_log::{
    Id, Mark,
    time::{self, Micros},
};
use sillage_proto::{
    Error, Lsn, Timestamp,
    v1::{self, GetBoundsResponse, TimeRelation},
};
use sillage_storage::fault::Result;

use super::Changes;
use crate::{
    InstanceHistory, ScanReport, Selection,
    catalog::Instance,
    read::{Scope, first_gap},
    table::{ChangeTable, Cursor, RawChange, Summary},
};

/// Statistics of one change table.
pub struct Traffic {
    /// The number of changes that the table has ever had, including removed changes.
    pub changes: u64,
    /// The commit time of the oldest change that is kept.
    pub oldest: Option<Micros>,
}

impl Changes {
    /// A database's instances with their ids, ordered by name. `retention` is left unset, as this
    /// crate does not know it.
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
                min_lsn: instance.min_lsn(removed.mark).to_string(),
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
    pub fn traffic(&self, database: &str) -> Result<BTreeMap<Id, Traffic>> {
        let scope = Scope::whole_database(&self.catalog, database)?;
        let traffic = |table: &ChangeTable| {
            let oldest = table.oldest()?.map(|(_, time)| time);
            Ok((table.id(), Traffic { changes: table.end().count, oldest }))
        };
        scope.tables().map(traffic).collect()
    }

    /// A database's last captured commit up to `through`, and its instances by ascending id, each
    /// with the schemas that it had by then.
    pub fn histories(&self, database: &str, through: Lsn) -> Result<(Lsn, Vec<InstanceHistory>)> {
        let scope = Scope::whole_database(&self.catalog, database)?;
        let end = Mark::end_of(through.min(scope.frontier));
        let history = |(instance, removed): (&Arc<Instance>, &Summary)| {
            let cut = instance.table.floor().unwrap_or_default().max(removed.mark);
            let versions = instance.versions_at(end).to_vec();
            InstanceHistory { def: instance.def.clone(), min_lsn: instance.min_lsn(cut), versions }
        };
        let last_commit = scope.timeline.summary_at(end)?.mark.lsn();
        Ok((last_commit, scope.instances.iter().zip(&scope.removed).map(history).collect()))
    }

    /// Up to `most` captured commits of a database from `from` on, with their times.
    pub fn commits(&self, database: &str, from: Lsn, most: usize) -> Result<Vec<(Lsn, Micros)>> {
        let (scope, mut commits) = (Scope::whole_database(&self.catalog, database)?, Vec::new());
        let mut cursor = Cursor::new(&scope.timeline, Mark::end_of(from.previous()))?;
        while let Some((mark, time)) = cursor.record().map(|record| (record.mark, record.time))
            && mark.lsn() <= scope.frontier
            && commits.len() < most
        {
            commits.push((mark.lsn(), time));
            cursor.skip_through(mark)?;
        }
        Ok(commits)
    }

    /// The first change of up to `most` commits of an instance, from `from` on, with no images.
    pub fn commit_heads(
        &self,
        selection: &Selection,
        from: Lsn,
        most: usize,
    ) -> Result<Vec<v1::Change>> {
        let (scope, mut heads) = (Scope::named(&self.catalog, selection)?, Vec::new());
        let table = &scope.instances[0].table;
        let mut cursor = Cursor::new(table, Mark::end_of(from.previous()))?;
        while let Some(lsn) = cursor.record().map(|record| record.mark.lsn())
            && lsn <= scope.frontier
            && heads.len() < most
        {
            let head = RawChange { before: None, after: None, ..cursor.change()? }.encode_to_vec();
            heads.push(v1::Change::decode(&head[..]).map_err(|error| table.damaged(error))?);
            cursor.skip_through(Mark::end_of(lsn))?;
        }
        Ok(heads)
    }

    /// The gap events that the instances keep, up to the commit `through`, oldest first.
    pub fn gaps(&self, selection: &Selection, through: Lsn) -> Result<Vec<v1::GapEvent>> {
        let scope = Scope::named(&self.catalog, selection)?;
        let end = Mark::end_of(through.min(scope.frontier));
        let (mut events, mut after) = (Vec::new(), Mark::default());
        while let Some((mark, event)) = first_gap(&scope, after, end)? {
            events.push(event);
            after = mark;
        }
        Ok(events)
    }

    /// This node's scan reports for a database: their sum, and then the latest reports.
    pub fn scan_reports(&self, database: &str) -> Result<Vec<ScanReport>> {
        Ok(self.catalog.read().database(database)?.1.reports.clone())
    }

    /// The error that explains why a database has no instance of this name. `None` if it has one.
    pub fn missing_instance(&self, database: &str, instance: &str) -> Option<Error> {
        self.catalog.read().database(database).and_then(|(_, found)| found.instance(instance)).err()
    }

    /// The range of LSNs that can be read for `selection`. No names mean all instances.
    pub fn bounds(&self, selection: &Selection) -> Result<GetBoundsResponse> {
        let scope = Scope::named_or_all(&self.catalog, &selection.database, &selection.instances)?;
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
        let scope = Scope::whole_database(&self.catalog, database)?;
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

    /// The first captured commit after `time`, and whether it is proven that no commit up to that time can
    /// still come. If `selection` names instances, the time is by the clock of their source.
    pub fn first_after(&self, selection: &Selection, time: Micros) -> Result<(Option<Lsn>, bool)> {
        let scope = Scope::named_or_all(&self.catalog, &selection.database, &selection.instances)?;
        match selection.instances[..] {
            [] => scope.first_commit_from(time.saturating_add(1)).map(|lsn| (lsn, lsn.is_some())),
            _ => scope.first_after_source_time(time),
        }
    }

    /// The time of the commit `lsn`. `None` if the timeline has no such commit.
    pub fn lsn_to_time(&self, database: &str, lsn: Lsn) -> Result<Option<Timestamp>> {
        let timeline = Scope::whole_database(&self.catalog, database)?.timeline;
        let commit = timeline.summary_at(Mark::end_of(lsn))?;
        let is_it = commit.count > timeline.removed().count && commit.mark.lsn() == lsn;
        Ok(is_it.then(|| time::to_timestamp(commit.time)))
    }
}
