//! Chooses the instance that a table's past is read from, and refuses the moments that it cannot give exactly.
//!
//! An LSN names a state of the table here, which the changes since always lead back to. It is still refused
//! across a gap, where they are not the source's. A time of a mirror names a state of the *source*. A heal
//! finds a difference at some time after it arose, so no time before a heal that changed rows is known.

use std::{ops::ControlFlow, sync::Arc};

use sillage_capture::{Changes, InstanceReader};
use sillage_log::{
    InstanceDef, Mark,
    time::{Micros, to_timestamp},
};
use sillage_proto::{Error, Lsn, Reason, excerpt, v1::Privilege};
use sillage_storage::fault::Result;

use super::Moment;
use crate::state::{Database, Rights, Table, View};

/// The present rows of a table, and the changes that have led to them.
pub struct Kept {
    pub view: Arc<View>,
    pub table: Arc<Table>,
    pub reader: InstanceReader,
}

/// What an instance lacks of its table, if anything.
pub fn lack(table: &Table, def: &InstanceDef) -> Option<&'static str> {
    // A list cannot tell whether it had a column that is gone.
    let lists_all = def.projection.len() == table.def.columns.len()
        && table.def.shifts.iter().all(|shift| shift.dropped.is_none());
    match def {
        _ if !def.filter.is_empty() => Some("captures only the rows that meet its filter"),
        _ if def.schema.keys_only => Some("captures only keys"),
        _ if !def.projection.is_empty() && !lists_all => Some("captures only some columns"),
        _ => None,
    }
}

/// The instances that have all of a table, and that `rights` may read. There is at least one.
pub fn readable<'a>(
    database: &'a Database,
    table: &Table,
    rights: &Rights,
) -> Result<Vec<&'a Arc<InstanceDef>>, Error> {
    rights.on_table(Privilege::Select, table)?;
    let own = || database.instances().filter(|def| def.table == table.def.id);
    let whole = || own().filter(|def| lack(table, def).is_none());
    let allowed = Vec::from_iter(whole().filter(|def| rights.on_changes(database, def).is_ok()));
    if !allowed.is_empty() {
        return Ok(allowed);
    }
    let Some(unfit) = own().next() else {
        let message = format!(
            "table {} is not captured, so it has no past; enable capture, and it has one from then on",
            table.quoted()
        );
        return Err(Error::new(Reason::CaptureDisabled, message));
    };
    whole().chain([unfit]).try_for_each(|def| rights.on_changes(database, def))?;
    let message = format!(
        "instance {} {}, so no moment of table {} is valid; enable one of all its rows and columns",
        excerpt(&unfit.schema.instance),
        lack(table, unfit).unwrap_or_default(),
        table.quoted()
    );
    Err(Error::new(Reason::Unsupported, message).with("instance", &unfit.schema.instance))
}

/// The reader of an instance, which has every commit of `view`.
pub fn reader(view: &View, changes: &Changes, def: &InstanceDef) -> Result<InstanceReader, Error> {
    let reader = changes.instance_reader(def.database, def.id, &def.schema.instance);
    reader.filter(|reader| reader.frontier() >= Mark::end_of(view.lsn)).ok_or_else(|| {
        let message = "the past needs every change up to now, and the capture job is stopped or its \
                       instance has just been disabled; start the job";
        Error::new(Reason::CaptureStopped, message)
    })
}

impl Kept {
    /// Takes the instance whose changes reach furthest back.
    pub fn choose(
        view: &Arc<View>,
        changes: &Changes,
        (database, table): (&Database, &Arc<Table>),
        rights: &Rights,
    ) -> Result<Kept> {
        let instances = readable(database, table, rights)?;
        table.check_readable()?;
        let readers = instances.iter().map(|def| reader(view, changes, def));
        let readers = readers.collect::<Result<Vec<_>, _>>()?.into_iter();
        let reader = readers.min_by_key(InstanceReader::origin).expect("there is at least one");
        Ok(Kept { view: view.clone(), table: table.clone(), reader })
    }

    /// The end of the last commit that the rows have.
    pub fn end(&self) -> Mark {
        Mark::end_of(self.view.lsn)
    }

    /// The marks of the gap events after a mark.
    pub fn gaps(&self, after: Mark) -> impl Iterator<Item = Mark> {
        let all =
            std::iter::successors(self.reader.gap_after(after), |&gap| self.reader.gap_after(gap));
        all.take_while(|&gap| gap <= self.end())
    }

    /// An error about the table's past, which is valid from the commit `least` on.
    pub fn refusal(&self, reason: Reason, least: Lsn, what: &str) -> Error {
        let gap = self.gaps(Mark::default()).last().map(Mark::lsn).unwrap_or_default();
        let (min, max) = (least.max(gap).max(self.reader.origin().0), self.view.lsn);
        let message =
            format!("table {} {what} (the valid range is {min} to {max})", self.table.quoted());
        Error::new(reason, message).with("min_lsn", min).with("max_lsn", max)
    }

    pub fn check(&self, Moment { lsn, time }: Moment) -> Result<()> {
        let (origin, since) = self.reader.origin();
        let refuse = |reason, what: String| Err(self.refusal(reason, Lsn::ZERO, &what).into());
        if lsn.index() > self.view.lsn.index() {
            return refuse(
                Reason::LsnInFuture,
                format!("has no commit at {lsn} yet; name an earlier LSN"),
            );
        } else if lsn < origin || time.is_some_and(|time| time < since) {
            let since = to_timestamp(since);
            let what = format!("keeps no history from before {since}; name a later moment");
            return refuse(Reason::LsnExpired, what);
        }
        self.reader.check_not_lost(lsn)?;
        if let Some(gap) = self.gaps(Mark::end_of(lsn)).last() {
            let gap = self.reader.gap_event(gap)?;
            return refuse(Reason::LsnExpired, format!("has had {gap}; name a moment after that"));
        }
        if time.is_some() && self.table.def.source.is_some() {
            self.check_in_step(lsn)
        } else {
            Ok(())
        }
    }

    /// Checks that nothing shows a mirror to have differed from its source since the commit `lsn`.
    pub fn check_in_step(&self, lsn: Lsn) -> Result<()> {
        let advice = "to read the mirror as it was, name an LSN";
        if self.table.def.has_gap || self.table.def.has_misfit {
            let what =
                format!("is being healed, so what its source held is not known yet; {advice}");
            return Err(self.refusal(Reason::Unavailable, Lsn::ZERO, &what).into());
        }
        let Some((healed, time)) = self.last_heal(lsn)? else { return Ok(()) };
        let time = to_timestamp(time);
        let what = format!(
            "differed from its source until a heal at {time}, so what that held before is not known; {advice}"
        );
        Err(self.refusal(Reason::LsnExpired, Lsn::ZERO, &what).with("healed_lsn", healed).into())
    }

    /// The last commit after `lsn` in which a heal has changed rows, and its time.
    fn last_heal(&self, lsn: Lsn) -> Result<Option<(Lsn, Micros)>> {
        let (mut last, mut seen) = (None, Lsn::ZERO);
        self.reader.read((Mark::end_of(lsn), self.end()), |mark, time, _, change| {
            if mark.lsn() != seen && (change.before.is_some() || change.after.is_some()) {
                seen = mark.lsn();
                if change
                    .decoded_origin()
                    .map_or(true, |origin| origin.is_some_and(|own| own.resync))
                {
                    last = Some((seen, time));
                }
            }
            ControlFlow::Continue(())
        })?;
        Ok(last)
    }
}
