//! Retention: decides which changes to remove.
//!
//! Only the leader decides. Its cuts go through the log, so every node removes the same changes. A
//! cut is always at the end of a commit. The rules are:
//!
//! - A change older than its instance's `max_age` is removed, unless a consumer or a snapshot holds
//!   it.
//! - A hold does not save a change that is older than `max_age + max_hold`, or whose space a size
//!   limit needs.
//! - For a day after a restore nothing is removed by age, or an old backup would lose its history
//!   at once.
//! - A holder that has already lost a change holds nothing, as it must start again from a snapshot.

use std::collections::BTreeMap;

use sillage_log::{Cleanup, Cut, Id, Mark, time::Micros};
use sillage_proto::{Error, Lsn, Reason, excerpt};
use sillage_storage::fault::{Fault, Result};

use crate::{
    catalog::{INDEXES_PER_MICROSECOND, SharedCatalog},
    read::Scope,
    table::ChangeTable,
};

const AFTER_RESTORE: Micros = 24 * 3_600_000_000;

/// The retention settings of an instance or a database.
#[derive(Clone, Copy)]
pub struct Policy {
    /// The age at which a change is removed.
    pub max_age: Micros,
    /// How long past `max_age` a hold can keep a change.
    pub max_hold: Micros,
    /// The most disk space that the changes may take.
    pub max_bytes: Option<u64>,
}

/// A retention hold: a consumer or a snapshot whose unread changes must be kept.
pub struct Hold {
    /// The consumer's name. Empty for a snapshot.
    pub consumer: String,
    /// The instances that are held, by ascending id.
    pub instances: Vec<Id>,
    /// The holder has read up to here.
    pub after: Mark,
}

/// The inputs of one database's cleanup.
pub struct Rules {
    /// The database's name.
    pub database: String,
    /// The database's policy. Its size limit bounds the sum of all instances.
    pub policy: Policy,
    /// The policy of each instance, by id. An instance that is missing uses `policy`.
    pub instances: BTreeMap<Id, Policy>,
    /// The holds on the database's changes.
    pub holds: Vec<Hold>,
}

/// The cleanup that the rules call for at `now`, if any.
pub fn due(shared: &SharedCatalog, rules: &Rules, now: Micros) -> Result<Option<Cleanup>> {
    let scope = Scope::whole_database(shared, &rules.database)?;
    let restored = scope.gaps.last().map(|gap| (gap.before / INDEXES_PER_MICROSECOND) as Micros);
    let ages = restored.is_none_or(|restored| now.saturating_sub(restored) >= AFTER_RESTORE);
    let older_than = |table: &ChangeTable, age: Micros| {
        let time = now.saturating_sub(age);
        match table.oldest()? {
            Some((mark, oldest)) if ages && scope.timeline.true_time(mark, oldest) < time => {
                Ok(scope.timeline.summary_before(time)?.mark.lsn())
            }
            _ => Ok::<_, Fault>(Lsn::ZERO),
        }
    };
    let mut held: BTreeMap<Id, Lsn> = BTreeMap::new();
    for hold in live_holds(&scope, rules) {
        for &id in &hold.instances {
            let least = held.entry(id).or_insert(Lsn::MAX);
            *least = hold.after.through().min(*least);
        }
    }
    let total_size = cut_to_size(&scope, &Vec::from_iter(scope.tables()), rules.policy.max_bytes)?;
    let mut cuts = Vec::new();
    for table in scope.tables() {
        let policy = rules.instances.get(&table.id()).unwrap_or(&rules.policy);
        let aged = older_than(table, policy.max_age)?
            .min(held.get(&table.id()).copied().unwrap_or(Lsn::MAX));
        let capped = older_than(table, policy.max_age.saturating_add(policy.max_hold))?;
        let own_size = cut_to_size(&scope, &[table], policy.max_bytes)?;
        cuts.push(aged.max(capped).max(total_size).max(own_size));
    }
    let cleanup = finish(&scope, rules, &cuts, older_than(&scope.timeline, rules.policy.max_age)?)?;
    Ok(Some(cleanup).filter(|cleanup| !cleanup.cuts.is_empty()))
}

/// The cleanup that removes the changes of `instances` before the LSN `before`, and their number.
pub fn before(
    shared: &SharedCatalog,
    rules: &Rules,
    instances: &[String],
    before: Lsn,
    force: bool,
) -> Result<(Option<Cleanup>, u64)> {
    let named = Scope::named_or_all(shared, &rules.database, instances)?;
    let (scope, through) = (Scope::whole_database(shared, &rules.database)?, before.previous());
    if through.index() > scope.committed.index() {
        let what = format!("nothing is committed at {before} yet; name an earlier LSN");
        return Err(named.out_of_bounds(Reason::LsnInFuture, &what).into());
    }
    if through.index() > scope.frontier.index() {
        let message = format!(
            "the database is captured up to {} only; start its job, or name an earlier LSN",
            scope.frontier
        );
        return Err(Error::new(Reason::CaptureStopped, message).into());
    }
    let (mut cuts, mut count) = (Vec::new(), 0);
    let holds: Vec<_> =
        live_holds(&scope, rules).filter(|hold| !force && !hold.consumer.is_empty()).collect();
    for (table, removed) in scope.tables().zip(&scope.removed) {
        let is_named = named.tables().any(|other| other.id() == table.id());
        let cut = if is_named { through } else { Lsn::ZERO };
        let last = table.summary_at(Mark::end_of(cut))?;
        let would_expire =
            |hold: &Hold| hold.instances.contains(&table.id()) && hold.after < last.mark;
        if let Some(hold) = holds.iter().find(|hold| would_expire(hold)) {
            let message = format!(
                "consumer {} has read up to {} only, and would expire; name an earlier LSN, or force it",
                excerpt(&hold.consumer),
                hold.after.through()
            );
            return Err(Error::new(Reason::InUse, message).into());
        }
        count += last.count - removed.count;
        cuts.push(cut);
    }
    let mut cleanup = finish(&scope, rules, &cuts, through)?;
    let through = Mark::end_of(through.min(scope.frontier));
    for table in named.tables().filter(|table| table.floor() < Some(through)) {
        cleanup.cuts.retain(|cut| cut.table != table.id());
        cleanup.cuts.push(Cut { table: table.id(), through, is_floor: true });
    }
    Ok((Some(cleanup).filter(|cleanup| !cleanup.cuts.is_empty()), count))
}

/// The holds whose holders have lost no change, and so can still read on.
fn live_holds<'a>(scope: &'a Scope, rules: &'a Rules) -> impl Iterator<Item = &'a Hold> {
    rules.holds.iter().filter(|hold| is_live(scope, hold))
}

fn is_live(scope: &Scope, hold: &Hold) -> bool {
    hold.instances.iter().all(|id| {
        let place = scope.instances.binary_search_by_key(id, |instance| instance.def.id);
        place.map_or(scope.dropped.contains(id), |place| scope.removed[place].mark <= hold.after)
    })
}

/// The earliest cut after which `tables` take no more than `most` bytes together.
fn cut_to_size(scope: &Scope, tables: &[&ChangeTable], most: Option<u64>) -> Result<Lsn> {
    let Some(most) = most else { return Ok(Lsn::ZERO) };
    let fits = |index| {
        let sizes =
            tables.iter().map(|table| table.bytes_after(Mark::end_of(Lsn::new(index, u16::MAX))));
        sizes.sum::<Result<u64, _>>().map(|bytes| bytes <= most)
    };
    if fits(0)? {
        return Ok(Lsn::ZERO);
    }
    let (mut too_low, mut enough) = (0, scope.frontier.index());
    while too_low + 1 < enough {
        let middle = too_low.midpoint(enough);
        *(if fits(middle)? { &mut enough } else { &mut too_low }) = middle;
    }
    Ok(Lsn::new(enough, u16::MAX))
}

/// Builds the cleanup from one cut for each table of `scope`, leaving out cuts that remove nothing.
/// The timeline is cut at the latest of `cuts` and `timeline`, but always keeps the commit of every
/// change that stays.
fn finish(scope: &Scope, rules: &Rules, cuts: &[Lsn], timeline: Lsn) -> Result<Cleanup> {
    let expired =
        rules.holds.iter().filter(|hold| !hold.consumer.is_empty() && !is_live(scope, hold));
    let mut cleanup = Cleanup {
        database: scope.database,
        captured: scope.frontier.index(),
        cuts: Vec::new(),
        expired: expired.map(|hold| hold.consumer.clone()).collect(),
    };
    let mut cut = |table: &ChangeTable, through: Lsn| {
        let through = Mark::end_of(through.min(scope.frontier));
        let oldest = table.oldest()?;
        if oldest.is_none_or(|(oldest, _)| oldest > through) {
            return Ok(oldest);
        }
        cleanup.cuts.push(Cut { table: table.id(), through, is_floor: false });
        table.first_after(through)
    };
    let mut timeline = cuts.iter().fold(timeline, |latest, cut| latest.max(*cut));
    for (table, through) in scope.tables().zip(cuts) {
        timeline =
            cut(table, *through)?.map_or(timeline, |(kept, _)| timeline.min(kept.lsn().previous()));
    }
    cut(&scope.timeline, timeline)?;
    Ok(cleanup)
}
