//! Decides what to remove. Only the leader does; its cuts go through the log, so every node removes
//! the same changes. A cut is always the end of a commit.
//!
//! A change goes when it is older than its instance's age, unless someone holds it. It goes in any
//! case when it is older than the age and the hold together, or when the size limit needs its room.
//! For a day after a restore nothing goes by age, or an old backup would lose its history at once.
//! A holder that has already lost a change holds nothing: it must start again from a snapshot.

use std::collections::BTreeMap;

use sillage_log::{Cleanup, Cut, Id, Mark, time::Micros};
use sillage_proto::{Error, Lsn, Reason, excerpt};
use sillage_storage::fault::Result;

use crate::{Changes, INDEXES_PER_MICROSECOND, Selection, read::Scope, table::ChangeTable};

const AFTER_RESTORE: Micros = 24 * 3_600_000_000;

/// How long, and how much, an instance or a database keeps.
#[derive(Clone, Copy)]
pub struct Policy {
    /// The age at which a change goes.
    pub max_age: Micros,
    /// How much longer it can be held.
    pub max_hold: Micros,
    /// The most disk.
    pub max_bytes: Option<u64>,
}

/// Someone who has yet to read changes.
pub struct Hold {
    /// The name of a consumer. Empty for a snapshot.
    pub consumer: String,
    /// Its instances, by ascending id.
    pub instances: Vec<Id>,
    /// It has read up to here.
    pub after: Mark,
}

/// What cleanup of one database goes by.
pub struct Rules {
    /// The database's name.
    pub database: String,
    /// Its own. The size bounds the sum of its instances.
    pub policy: Policy,
    /// Those of its instances.
    pub instances: BTreeMap<Id, Policy>,
    /// Who holds changes.
    pub holds: Vec<Hold>,
}

impl Changes {
    /// What is due at `now`, if anything is.
    pub fn cleanup_due(&self, rules: &Rules, now: Micros) -> Result<Option<Cleanup>> {
        let scope = self.whole_database(&rules.database)?;
        let restored =
            scope.gaps.last().map(|gap| (gap.before / INDEXES_PER_MICROSECOND) as Micros);
        let ages = restored.is_none_or(|restored| now.saturating_sub(restored) >= AFTER_RESTORE);
        let older_than = |table: &ChangeTable, age: Micros| {
            let time = now.saturating_sub(age);
            match table.oldest()? {
                Some((mark, oldest)) if ages && scope.timeline.true_time(mark, oldest) < time => {
                    Ok(scope.timeline.summary_before(time)?.mark.lsn())
                }
                _ => Ok::<_, sillage_storage::fault::Fault>(Lsn::ZERO),
            }
        };
        let mut held: BTreeMap<Id, Lsn> = BTreeMap::new();
        for hold in live_holds(&scope, rules) {
            for &id in &hold.instances {
                let least = held.entry(id).or_insert(Lsn::MAX);
                *least = hold.after.through().min(*least);
            }
        }
        let shared = cut_to_size(&scope, scope.tables().collect(), rules.policy.max_bytes)?;
        let mut cuts = Vec::new();
        for table in scope.tables() {
            let policy = rules.instances.get(&table.id()).unwrap_or(&rules.policy);
            let aged = older_than(table, policy.max_age)?
                .min(held.get(&table.id()).copied().unwrap_or(Lsn::MAX));
            let capped = older_than(table, policy.max_age.saturating_add(policy.max_hold))?;
            cuts.push(aged.max(capped).max(shared).max(cut_to_size(
                &scope,
                vec![table],
                policy.max_bytes,
            )?));
        }
        let cleanup =
            finish(&scope, rules, &cuts, older_than(&scope.timeline, rules.policy.max_age)?)?;
        Ok(Some(cleanup).filter(|cleanup| !cleanup.cuts.is_empty()))
    }

    /// What it takes to remove the changes of some instances before `before`, and how many they
    /// are. Unless forced, it refuses to make a consumer expire.
    pub fn cleanup_before(
        &self,
        rules: &Rules,
        instances: Vec<String>,
        before: Lsn,
        force: bool,
    ) -> Result<(Option<Cleanup>, u64)> {
        let named =
            self.scope_or_all(&Selection { database: rules.database.clone(), instances })?;
        let (scope, through) = (self.whole_database(&rules.database)?, before.previous());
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
            let cut = if named.tables().any(|other| other.id() == table.id()) {
                through
            } else {
                Lsn::ZERO
            };
            let last = table.summary_at(Mark::end_of(cut))?;
            if let Some(hold) = holds
                .iter()
                .find(|hold| hold.instances.contains(&table.id()) && hold.after < last.mark)
            {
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
}

/// The holds of those who can still read on.
fn live_holds<'a>(scope: &'a Scope, rules: &'a Rules) -> impl Iterator<Item = &'a Hold> {
    rules.holds.iter().filter(|hold| is_live(scope, hold))
}

fn is_live(scope: &Scope, hold: &Hold) -> bool {
    hold.instances.iter().all(|id| {
        let place = scope.instances.binary_search_by_key(id, |instance| instance.def.id);
        place.map_or(scope.dropped.contains(id), |place| scope.removed[place].mark <= hold.after)
    })
}

/// The least cut after which the tables take no more than `most` bytes together.
fn cut_to_size(scope: &Scope, tables: Vec<&ChangeTable>, most: Option<u64>) -> Result<Lsn> {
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

/// Leaves out the cuts that remove nothing, and cuts the timeline up to the latest of them and
/// `timeline`. That keeps the commit of every change that stays.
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
