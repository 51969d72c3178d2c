//! Surveys the catalog for all that the stream does not report, and brings the mirrors to it.
//!
//! A survey takes effect once the stream has reached its watermark. The stream may by then have told
//! of a later change of a table, and the survey leaves that table to the next. A walk that has read
//! everything ends only with a survey that began afterwards, and found its table unchanged.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::FutureExt;
use sillage_proto::{Result, name::TableName};
use tokio::time::Instant;

use super::{
    Engine, Report, mirrors,
    store::now,
    table::{CASCADE, Purpose, Table},
};
use crate::{
    plan::{
        binding::{Bound, Fate, bind},
        fingerprint,
        secrets::add_aliases,
    },
    stored::{Heal, Phase},
    upstream::{Description, IfNew, Survey, Watermark, lost},
};

/// The least pause between two surveys, and that pause in surveys' durations.
const PACE: (Duration, u32) = (Duration::from_secs(1), 30);
/// The same while something waits for a survey.
const HURRIED_PACE: (Duration, u32) = (Duration::from_millis(40), 1);
/// How long a walk waits for the writers that would make it walk again.
const WRITERS_PATIENCE: Duration = Duration::from_secs(1);
/// How many mirrors one commit defines, so that it holds up no other writer for long.
const MIRRORS_IN_A_COMMIT: usize = 32;

pub struct Surveys {
    /// How many have begun, and the number, from 1, of the last that has taken effect.
    pub begun: u64,
    pub applied: u64,
    /// The tables that `all` would add.
    pub unselected: Vec<TableName>,
    /// When the last survey that has taken effect began. The stream has had every commit before that.
    pub reached: Option<SystemTime>,
    /// The survey that is under way: when it began, and the tables that were followed then.
    running: Option<(Instant, BTreeSet<u64>)>,
    /// The oldest that waits for the stream. A stream that lags would never reach the newest.
    waiting: Option<(u64, SystemTime, BTreeSet<u64>, Survey)>,
    /// When the last ended, and how long it took.
    last: (Instant, Duration),
    /// What the mirrors have been brought to, if nothing was left undone.
    settled: Option<Arc<Vec<Description>>>,
}

impl Surveys {
    pub fn new() -> Surveys {
        let (begun, applied, unselected, reached, running, waiting, settled) = Default::default();
        let last = (Instant::now(), Duration::ZERO);
        Surveys { begun, applied, unselected, reached, running, waiting, last, settled }
    }
}

/// Starts a survey, if one is due.
pub fn start(engine: &mut Engine, is_awaited: bool) {
    let surveys = &mut engine.surveys;
    let (pause, share) = if is_awaited && surveys.waiting.is_none() { HURRIED_PACE } else { PACE };
    let is_due =
        surveys.begun == 0 || surveys.last.0.elapsed() >= pause.max(surveys.last.1 * share);
    if surveys.running.is_some() || !is_due {
        return;
    }
    let followed = BTreeSet::from_iter(engine.store.tables.values().map(|table| table.record.id));
    let ids = Vec::from_iter(followed.iter().copied());
    (surveys.begun, surveys.running) = (surveys.begun + 1, Some((Instant::now(), followed)));
    let (upstream, reports) = (engine.upstream.clone(), engine.reports.clone());
    let survey =
        async move { drop(reports.send(Report::Survey(upstream.survey(ids).await)).await) };
    engine.spawn(survey.boxed());
}

pub fn receive(engine: &mut Engine, survey: Survey) {
    let Some((began, followed)) = engine.surveys.running.take() else { return };
    engine.surveys.last = (Instant::now(), began.elapsed());
    engine.end = engine.end.max(survey.watermark.offset);
    engine.unproven.prove(&survey.watermark);
    let walks = engine.store.tables.values_mut().flat_map(|table| &mut table.walk);
    for walk in walks.filter(|walk| walk.last_read.is_none()) {
        walk.touches.prove(&survey.watermark);
        walk.cascades.prove(&survey.watermark);
        walk.proof.clone_from(&survey.watermark);
    }
    engine.surveys.waiting.get_or_insert((
        engine.surveys.begun,
        SystemTime::now() - began.elapsed(),
        followed,
        survey,
    ));
}

/// Returns whether a survey has taken effect.
pub async fn apply_if_reached(engine: &mut Engine<'_>) -> Result<bool> {
    let offset = engine.store.position.offset;
    match engine.surveys.waiting.take_if(|(.., survey)| survey.watermark.offset <= offset) {
        Some((number, began, followed, survey)) => {
            Box::pin(apply(engine, number, &followed, survey)).await?;
            engine.surveys.reached = Some(began);
            Ok(true)
        }
        None => Ok(false),
    }
}

async fn apply(
    engine: &mut Engine<'_>,
    number: u64,
    followed: &BTreeSet<u64>,
    survey: Survey,
) -> Result<()> {
    let Survey { watermark, tables, unselected, lost: cause } = survey;
    cause.map(lost).map_or(Ok(()), Err)?;
    let is_settled = |table: &Table| table.is_surveyed && table.refusal.is_none();
    let is_same = engine.surveys.settled.as_ref().is_some_and(|old| Arc::ptr_eq(old, &tables));
    if !(is_same && engine.obstacles.is_empty() && engine.store.tables.values().all(is_settled)) {
        rebind(engine, &tables, followed, &watermark).await?;
    }
    (engine.surveys.settled, engine.surveys.unselected) = (Some(tables), unselected);
    for number in Vec::from_iter(engine.store.tables.keys().copied()) {
        let awaited = &engine.store.tables[&number].record.awaited;
        if !awaited.is_empty() && awaited.iter().all(|&txid| watermark.sees(txid)) {
            let table = engine.store.edit(number);
            (table.record.awaited, table.not_before) = (Vec::new(), Instant::now());
            table.heal("a transaction had written to it from before it was published");
        }
    }
    end_walks(engine, number).await?;
    (engine.surveys.applied, engine.trusted) = (number, (watermark.offset, now()));
    engine.resync().await
}

async fn rebind(
    engine: &mut Engine<'_>,
    tables: &[Description],
    followed: &BTreeSet<u64>,
    watermark: &Watermark,
) -> Result<()> {
    let (mut numbers, mut bound) = (Vec::new(), Vec::new());
    for (&number, Table { record, reshaped_in, .. }) in &engine.store.tables {
        let is_unknown = record.id != 0 && !followed.contains(&record.id);
        let is_ahead = is_unknown || reshaped_in.is_some_and(|txid| !watermark.sees(txid));
        numbers.push(number);
        bound.push(Bound { name: record.mirror.parse()?, table: record.id, is_ahead });
    }
    let (fates, new) = bind(&bound, tables, &engine.selection, &engine.store.state.ended);
    let guarded = mirrors::guarded(engine);
    // Names are freed first.
    for (&number, fate) in numbers.iter().zip(&fates) {
        let table = engine.store.tables.get_mut(&number);
        match (fate, table.filter(|table| table.record.is_orphan)) {
            (Fate::Ends, Some(orphan)) => orphan.is_surveyed = true,
            (Fate::Ends | Fate::Removed, _) => mirrors::remove(engine, number, *fate == Fate::Ends),
            _ => {}
        }
    }
    for (number, fate) in numbers.into_iter().zip(fates) {
        match fate {
            Fate::Follows(n) | Fate::Renamed(n) => {
                if fate == Fate::Renamed(n) {
                    mirrors::rename(engine, number, &tables[n].shape.name);
                }
                mirrors::reshape(engine, number, &tables[n].shape, &guarded);
                inspect(engine, number, &tables[n]);
            }
            Fate::Waits => engine.store.edit(number).is_surveyed = false,
            Fate::Ends | Fate::Removed => {}
        }
    }
    engine.obstacles.clear();
    create(engine, new.into_iter().map(|n| &tables[n]).collect(), tables).await?;
    if engine.store.state.settings.as_ref() != Some(engine.settings) {
        engine.store.state.settings = Some(engine.settings.clone());
        engine.store.pending.has_state = true;
    }
    Ok(())
}

async fn create(
    engine: &mut Engine<'_>,
    mut tables: Vec<&Description>,
    all: &[Description],
) -> Result<()> {
    let earlier = engine.store.state.settings.as_ref().map(crate::Selection::new);
    // A table's exclusions must be known by the time that its heirs are made.
    tables.sort_by_key(|table| table.shape.relatives.len());
    let mut guarded = mirrors::guarded(engine);
    for record in &mut guarded {
        let own = all.iter().filter(|own| own.shape.id == record.id);
        let now =
            Vec::from_iter(own.flat_map(|own| &own.shape.columns).map(|own| own.field.clone()));
        add_aliases(record, &now, &[]);
    }
    for some in tables.chunks(MIRRORS_IN_A_COMMIT) {
        engine.resync().await?;
        let view = engine.store.writer.view().await?;
        for table in some {
            let name = &table.shape.name;
            let is_late = earlier.as_ref().is_some_and(|own| own.selects(name, table.is_ordinary));
            match mirrors::create(engine, &table.shape, &guarded, &*view, is_late) {
                Ok(number) => {
                    inspect(engine, number, table);
                    let record = &engine.store.tables[&number].record;
                    guarded.extend(
                        record.fields.iter().any(|own| own.is_secret()).then(|| record.clone()),
                    );
                }
                Err(cause) => {
                    let own = table.unstreamed.clone().filter(|_| table.shape.columns.is_empty());
                    engine.obstacles.insert(name.to_string(), own.unwrap_or(cause));
                }
            }
        }
    }
    Ok(())
}

/// Heals a table unless its fingerprint proves that the stream has had all its changes.
fn inspect(engine: &mut Engine, number: u32, now: &Description) {
    let Some(table) = engine.store.tables.get_mut(&number) else { return };
    (table.is_surveyed, table.reshaped_in) = (true, None);
    (table.total_rows, table.notes) = (now.rows, now.notes.clone());
    let old = table.record.clone();
    let verdict = fingerprint::compare(&mut table.record, &now.marks);
    (table.record.coverage, table.record.unstreamed) =
        (now.coverage.clone(), now.unstreamed.clone());
    if verdict > IfNew::Harmless || old.unstreamed != now.unstreamed {
        table.heal("it has changed in a way that the stream does not show");
    }
    if verdict == IfNew::HealAfterWriters && !now.writers.is_empty() {
        table.record.awaited.extend(&now.writers);
        table.not_before = Instant::now() + WRITERS_PATIENCE;
    }
    if table.record != old {
        engine.store.pending.records.insert(number);
    }
    if fingerprint::has_gap(&old.coverage, &now.coverage) {
        let has_ended = now.unstreamed.is_none();
        let cause = "it was not published for a while, or its publication was edited";
        let cause = now.unstreamed.as_deref().unwrap_or(cause);
        let gap = engine.gap(cause, has_ended);
        engine.store.miss(number, gap);
    }
}

/// Ends the walks that had read everything before the survey `survey` began.
async fn end_walks(engine: &mut Engine<'_>, survey: u64) -> Result<()> {
    let is_done = |table: &Table| {
        let walk = table.walk.as_ref().filter(|walk| walk.applied.phase() == Phase::Done);
        table.is_surveyed && walk.is_some_and(|walk| walk.done_after < survey)
    };
    let done = engine.store.tables.iter().filter(|(_, table)| is_done(table));
    for some in Vec::from_iter(done.map(|(number, _)| *number)).chunks(MIRRORS_IN_A_COMMIT) {
        engine.resync().await?;
        let view = engine.store.writer.view().await?;
        engine.heal_misfits();
        for &number in some {
            let table = engine.store.edit(number);
            let Some(walk) = table.walk.take() else { continue };
            (table.record.verify_time, table.record.drift) = (now(), Default::default());
            table.end_round(walk.began.0.elapsed());
            if let Some(heal) = table.record.heal.take() {
                let Heal { cause, again, is_requested, after_cascade, suspected, .. } = heal;
                table.record.heal = match (again, cause == CASCADE) {
                    (true, false) => Some(Heal { is_requested, suspected, ..Heal::new(cause) }),
                    (true, true) => Some(Heal { suspected, ..Heal::new("it may have changed") }),
                    (false, _) => after_cascade.then(|| Heal::new(CASCADE)),
                };
                table.copied_rows = walk.applied.rows;
                table.has_gap &= again || table.record.coverage.inserts.is_empty();
                mirrors::reveal(engine, number, &*view);
            } else if let (Purpose::Verify, Some(verifying)) = (walk.purpose, &mut engine.verifying)
            {
                if walk.found.differences > 0 && !verifying.asked.repair {
                    table.heal("it was found to differ from its mirror");
                }
                verifying.found(number, walk.found);
            }
        }
    }
    Ok(())
}
