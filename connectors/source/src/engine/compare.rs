//! Compares a range that has been read with the mirror, and commits the differences.
//!
//! Nobody sees a hidden mirror, so its ranges are written as they come, even ahead of the stream. The
//! changes that the stream then brings again end where the table does.

use std::{collections::HashSet, sync::Arc, time::Duration};

use prost::Message;
use sillage_connector::{Difference, MirrorView, key_of, list_difference};
use sillage_proto::{EncodedRow, Error, Result, excerpt, v1::Row};
use tokio::{sync::oneshot, time::Instant};

use super::{
    Engine, cascade,
    table::{Purpose, Table},
};
use crate::{
    plan::{columns::allow_nulls, window::Touches},
    stored::{Cursor, MirrorColumn, Phase},
    upstream::{BUSY, Watermark},
};

const BUSY_PAUSE: Duration = Duration::from_millis(200);
const FAILURE_PAUSE: Duration = Duration::from_secs(2);
/// How many rows the search for drift reads between two commits of its cursor.
const DRIFT_SAVE_ROWS: u64 = 100_000;

/// A read that waits for the stream.
pub struct Arrival {
    pub number: u32,
    pub walk: u64,
    pub watermark: Watermark,
    pub bytes: usize,
    pub found: Found,
    /// The walk's cursor after it.
    pub cursor: Cursor,
}

/// What a comparison of a whole table needs: the mirror, and the changes that its read did not see.
pub type Pinned = (Arc<dyn MirrorView>, Touches);

pub enum Found {
    /// Rows of the table.
    Rows(Vec<Row>),
    /// Keys of the mirror, and those of them that the table has.
    Keys(Vec<Row>, Vec<Row>),
    /// A read of the whole table has begun.
    Whole(oneshot::Sender<Pinned>),
}

/// Notes that a table could not be read, and when to try again.
pub fn fail(table: &mut Table, error: &Error) {
    let is_busy = error.facts.contains_key(BUSY);
    table.not_before = Instant::now() + if is_busy { BUSY_PAUSE } else { FAILURE_PAUSE };
    table.failure = (!is_busy).then(|| error.message.clone());
    // Another table may have its turn.
    if table.walk.take_if(|walk| walk.purpose == Purpose::Drift && !is_busy).is_some() {
        table.end_round(Duration::ZERO);
    }
}

/// Turns values into their stored form.
pub fn admit<'a>(row: &mut Row, columns: impl Iterator<Item = &'a MirrorColumn>) -> Result<()> {
    columns.zip(&mut row.values).try_for_each(|(own, value)| {
        own.column.admit(value).map_err(|mut error| {
            error.message = format!("column {}: {error}", excerpt(&own.column.name));
            error
        })
    })
}

/// Returns whether any read has taken effect.
pub async fn apply_reached(engine: &mut Engine<'_>) -> Result<bool> {
    let mut has_applied = false;
    while let Some(arrival) = next_reached(engine) {
        Box::pin(apply(engine, arrival)).await?;
        has_applied = true;
    }
    Ok(has_applied)
}

fn next_reached(engine: &mut Engine) -> Option<Arrival> {
    let is_reached = |arrival: &Arrival| {
        let table = engine.store.tables.get(&arrival.number);
        let is_blind =
            table.is_none_or(|table| table.record.is_hidden && !table.record.key.is_empty());
        is_blind || arrival.watermark.offset <= engine.store.position.offset
    };
    engine.arrivals.remove(engine.arrivals.iter().position(is_reached)?)
}

async fn apply(engine: &mut Engine<'_>, arrival: Arrival) -> Result<()> {
    let Arrival { number, walk: id, watermark, found, cursor, .. } = arrival;
    let is_current = |table: &&Table| table.walk.as_ref().is_some_and(|walk| walk.id == id);
    let Some(table) = engine.store.tables.get(&number).filter(is_current) else { return Ok(()) };
    let view = match found {
        Found::Rows(_) | Found::Keys(..) if table.record.is_hidden => None,
        _ => {
            engine.resync().await?;
            let view = engine.store.writer.view().await?;
            engine.heal_misfits();
            Some(view)
        }
    };
    cascade::await_reports(&mut engine.store).await?;
    let Some(table) = engine.store.tables.get_mut(&number) else { return Ok(()) };
    let Some(walk) = table.walk.as_mut().filter(|walk| walk.id == id) else { return Ok(()) };
    walk.touches.prove(&watermark);
    walk.cascades.prove(&watermark);
    walk.proof = watermark;
    let (record, key) = (&table.record, Vec::from_iter(table.record.key_places()));
    let is_plain = view.is_none() && walk.touches.is_empty() && walk.cascades.is_empty();
    let expected = match found {
        Found::Whole(pin) => {
            walk.is_pinned = true;
            view.map(|view| pin.send((view, std::mem::take(&mut walk.touches))));
            return Ok(());
        }
        Found::Rows(rows) if is_plain => {
            Ok(Vec::from_iter(rows.into_iter().map(|row| (Row::default(), Some(row)))))
        }
        Found::Rows(rows) => {
            let keyed = |mut row| {
                admit(&mut row, record.columns.iter()).map(|()| (key_of(&key, &row), Some(row)))
            };
            rows.into_iter().map(keyed).collect()
        }
        Found::Keys(asked, present) => {
            let columns = || key.iter().map(|&place| &record.columns[place]);
            let stored = |mut key| admit(&mut key, columns()).map(|()| key.encode_to_vec());
            present.into_iter().map(stored).collect::<Result<HashSet<_>>>().map(|present| {
                let extra = asked.into_iter().filter(|key| !present.contains(&key.encode_to_vec()));
                extra.map(|key| (key, None)).collect()
            })
        }
    };
    let mut expected = match expected {
        Ok(expected) => expected,
        Err(error) => {
            fail(table, &error);
            table.walk = None;
            return Ok(());
        }
    };
    if !walk.touches.is_empty() {
        walk.touches.correct(&mut expected);
    }
    let is_sure = walk.cascades.is_empty() || walk.cascades.correct(&mut expected, &walk.touches);
    let (rows_before, mut differences) = (walk.applied.rows, Vec::new());
    (walk.applied, walk.outstanding) = (cursor.clone(), walk.outstanding - 1);
    match view {
        Some(view) => {
            let mirror = record.mirror.clone();
            while !expected.is_empty() {
                let keys = expected.iter().map(|(key, _)| key.clone()).collect();
                let ours = view.rows(&mirror, keys).await?;
                differences.extend(
                    expected
                        .drain(..ours.len())
                        .zip(ours)
                        .filter_map(|(theirs, ours)| difference(&key, theirs.1, ours)),
                );
            }
        }
        None => {
            let blind = |(key, row): (Row, Option<Row>)| {
                row.map_or(Difference::Extra(key), Difference::Missing)
            };
            differences.extend(expected.into_iter().map(blind));
        }
    }
    if !is_sure && table.record.heal.is_some() {
        engine.store.edit(number).heal("");
    }
    mend(engine, number, differences);
    advance(engine, number, rows_before);
    engine.resync().await
}

/// The mirror's side of a difference is only its key, as the row can be large.
fn difference(key: &[usize], theirs: Option<Row>, ours: Option<Row>) -> Option<Difference> {
    match (theirs, ours) {
        (Some(origin), None) => Some(Difference::Missing(origin)),
        (None, Some(copy)) => Some(Difference::Extra(key_of(key, &copy))),
        // Equal bytes, as NaN is not equal to itself.
        (Some(origin), Some(copy)) if origin.encode_to_vec() != copy.encode_to_vec() => {
            Some(Difference::Changed { copy: key_of(key, &copy), origin })
        }
        _ => None,
    }
}

/// Does with differences what the table's walk is for. The mirror's side of each is its key.
pub fn mend(engine: &mut Engine, number: u32, differences: Vec<Difference>) {
    let repairs = engine.verifying.as_ref().is_some_and(|verifying| verifying.asked.repair);
    let store = &mut engine.store;
    let Some(Table { record, walk: Some(walk), has_gap, .. }) = store.tables.get_mut(&number)
    else {
        return;
    };
    let heal = record.heal.as_mut().filter(|_| !differences.is_empty());
    if let Some(gap) = heal.and_then(|heal| heal.suspected.take())
        && !std::mem::replace(has_gap, true)
    {
        store.pending.gaps.insert(number, gap);
    }
    if walk.purpose == Purpose::Drift && !differences.is_empty() {
        tracing::warn!(table = record.mirror, "the mirror has drifted, and is healed");
        return store.edit(number).heal("it has drifted from its mirror");
    }
    let key = Vec::from_iter(record.key_places());
    for difference in differences {
        if walk.purpose == Purpose::Verify {
            let own = match &difference {
                Difference::Missing(row) => key_of(&key, row),
                Difference::Extra(key) | Difference::Changed { copy: key, .. } => key.clone(),
            };
            list_difference(&mut walk.found, &difference, || own);
            if !repairs {
                continue;
            }
        }
        let batch = &mut store.writer.batch;
        let mut encode = |new: Row| {
            let new = EncodedRow::from(&new);
            batch.extend(allow_nulls(record, new.nulls()));
            new
        };
        match difference {
            Difference::Missing(row) => {
                let row = encode(row);
                batch.insert(&record.mirror, &row)
            }
            Difference::Extra(key) => batch.delete(&record.mirror, &(&key).into()),
            Difference::Changed { copy, origin } => {
                let origin = encode(origin);
                batch.update(&record.mirror, Vec::new(), &(&copy).into(), &origin)
            }
        }
        store.pending.records.insert(number);
        engine.rows += 1;
    }
}

/// Stores how far a walk has come, which had done `rows_before` rows at its last step.
pub fn advance(engine: &mut Engine, number: u32, rows_before: u64) {
    let Some(Table { record, walk: Some(walk), .. }) = engine.store.tables.get_mut(&number) else {
        return;
    };
    (walk.done_after, walk.found.rows) = (engine.surveys.begun, walk.applied.rows);
    match (&mut record.heal, walk.purpose) {
        (Some(heal), _) => heal.cursor = walk.applied.clone(),
        (None, Purpose::Drift) if walk.applied.phase() != Phase::Done => {
            record.drift = walk.applied.clone();
            if rows_before / DRIFT_SAVE_ROWS == walk.applied.rows / DRIFT_SAVE_ROWS {
                return;
            }
        }
        _ => return,
    }
    engine.store.pending.records.insert(number);
}
