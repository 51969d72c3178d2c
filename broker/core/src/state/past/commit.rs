//! One commit, with all that it did to each captured table, for a caller that means to take it back.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use sillage_capture::{Changes, RawChange};
use sillage_log::{Id, Mark, image, time::Micros};
use sillage_memory::Memory;
use sillage_proto::{
    Error, Lsn, Reason, excerpt,
    v1::{ChangeKind, Origin, Value},
};
use sillage_storage::fault::Result;

use super::{
    History, Moment,
    bounds::{self, Kept},
};
use crate::state::{Database, Rights, Table, View};

/// A commit whose changes are all known, with every column that their tables have today.
pub struct Captured {
    /// The time at which it committed here.
    pub time: Micros,
    /// Where it came from, if a source made it.
    pub origin: Option<Origin>,
    /// The tables that it changed. There is at least one.
    pub tables: Vec<TableChanges>,
    /// The tables whose every change at that time is known, be they changed or not.
    pub covered: Vec<Id>,
}

/// The changes that one commit made to one table.
pub struct TableChanges {
    kept: Kept,
    lsn: Lsn,
    /// The place in the commit's images of each of today's columns that it had.
    places: Vec<u32>,
    /// What existing rows got in the columns that have been added since, encoded.
    fills: Vec<u8>,
}

fn refusal(lsn: Lsn, why: &str) -> Error {
    Error::new(Reason::Unsupported, format!("commit {lsn} cannot be undone exactly, as {why}"))
}

const BY_HAND: &str = "read the old rows with FOR SYSTEM_TIME, and write back what you need";

impl Captured {
    /// Finds the commit `lsn`, if `rights` may read all of it. `changes` must have captured `view`.
    pub fn find(
        view: &Arc<View>,
        changes: &Changes,
        database: &Database,
        lsn: Lsn,
        rights: &Rights,
    ) -> Result<Captured> {
        let (before, after) = (Mark::end_of(lsn.previous()), Mark::end_of(lsn));
        let (mut head, mut changed, mut covered, mut expired) =
            (None, Vec::new(), Vec::new(), Vec::new());
        for def in database.instances() {
            let Some(table) = database.table_by_id(def.table) else { continue };
            let reader = bounds::reader(view, changes, def)?;
            if reader.kept_after() > before {
                expired.push(def.table);
                continue;
            }
            reader.read((before, after), |_, time, _, change| {
                changed.push(table);
                head = Some((time, change));
                ControlFlow::Break(())
            })?;
            if bounds::lack(table, def).is_none() && reader.origin().0 < lsn {
                covered.push(def.table);
            }
        }
        changed.sort_by_key(|table| table.def.id);
        changed.dedup_by_key(|table| table.def.id);
        let Some((time, head)) = head else {
            let name = excerpt(&database.name);
            let message = format!(
                "database {name} keeps no change at {lsn}; take the LSN of a commit from `sillage changes`"
            );
            return Err(Error::new(
                if expired.is_empty() { Reason::InvalidRequest } else { Reason::LsnExpired },
                message,
            )
            .into());
        };
        let of_table =
            |table| TableChanges::new(Kept::choose(view, changes, (database, table), rights)?, lsn);
        let tables = changed.into_iter().map(of_table).collect::<Result<Vec<_>>>()?;
        let origin = head
            .decoded_origin()
            .map_err(|error| Error::new(Reason::Internal, error.to_string()))?;
        if origin.as_ref().is_some_and(|origin| origin.resync) {
            return Err(refusal(
                lsn,
                "it is a heal, and no transaction of the source; name one of those",
            )
            .into());
        } else if expired.iter().any(|table| !covered.contains(table)) {
            let why = format!(
                "cleanup has removed the changes of another table from that time; {BY_HAND}"
            );
            return Err(refusal(lsn, &why).into());
        }
        Ok(Captured { time, origin, tables, covered })
    }
}

impl TableChanges {
    fn new(kept: Kept, lsn: Lsn) -> Result<TableChanges> {
        kept.check(Moment { lsn: lsn.previous(), time: None })?;
        let (table, then) = (&kept.table, kept.reader.version_at(Mark::end_of(lsn)));
        if then.since.lsn() == lsn {
            return Err(refusal(
                lsn,
                &format!("it has altered table {}; {BY_HAND}", table.quoted()),
            )
            .into());
        } else if table.def.source.is_some() {
            kept.check_in_step(lsn)?;
        }
        let today = kept.reader.version_at(kept.end());
        let (mut places, mut fills) = (Vec::new(), Vec::new());
        for now in &table.def.columns {
            let known = then.schema.columns.iter().position(|own| own.id == now.id);
            let is_plain =
                !now.not_null && now.default_expression.is_empty() && now.identity.is_none();
            let fill = today.schema.fills.get(&now.id).or(is_plain.then_some(&Value::NULL));
            match (known.map(|place| &then.schema.columns[place]), fill) {
                (Some(own), _)
                    if (own.r#type, &own.source_type) == (now.r#type, &now.source_type) =>
                {
                    places.extend(known.map(|place| place as u32));
                }
                // Columns are added at the end.
                (None, Some(fill)) => image::put(fill, &mut fills),
                _ => {
                    let (column, table) = (excerpt(&now.name), table.quoted());
                    let why = format!(
                        "column {column} of {table} has been retyped since, or added with a value for each row; {BY_HAND}"
                    );
                    return Err(refusal(lsn, &why).into());
                }
            }
        }
        Ok(TableChanges { kept, lsn, places, fills })
    }

    /// An image of the commit's time, with today's columns.
    fn today(&self, then: &[u8]) -> Bytes {
        let mut row = Vec::with_capacity(then.len() + self.fills.len());
        image::pick(then, &self.places, &mut row);
        row.extend(&self.fills);
        row.into()
    }

    /// The table, as it is today.
    pub fn table(&self) -> &Arc<Table> {
        &self.kept.table
    }

    /// Visits each change in order, with its number in the commit, and its images before and after.
    pub fn each(&self, mut visit: impl FnMut(u64, [Option<Bytes>; 2]) -> Result<()>) -> Result<()> {
        let (span, mut visited) =
            ((Mark::end_of(self.lsn.previous()), Mark::end_of(self.lsn)), Ok(()));
        self.kept.reader.read(span, |mark, _, _, change: RawChange| {
            if !matches!(change.kind(), ChangeKind::Schema | ChangeKind::Gap) {
                let images = [change.before, change.after];
                visited = visit(mark.seqval(), images.map(|own| own.map(|own| self.today(&own))));
            }
            if visited.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        visited
    }

    /// Visits every row that the table had just after the commit.
    pub fn each_row_after(
        &self,
        (changes, database): (&Changes, &Database),
        with: (&Rights, &Memory),
        mut visit: impl FnMut(&[u8]),
    ) -> Result<()> {
        let (moment, table) = (Moment { lsn: self.lsn, time: None }, (database, &self.kept.table));
        let history = History::open(&self.kept.view, changes, table, Some(moment), with)?;
        let used = Vec::from_iter(
            (0..history.schema().columns.len() as u32).map(|n| self.places.contains(&n)),
        );
        let scanned = history.scan(None, &used, &|| Ok(()), &mut |version| {
            visit(&self.today(&version.image));
            Ok(ControlFlow::Continue(()))
        });
        scanned.map(drop)
    }
}
