//! Decides which tables are walked, and starts their reads.
//!
//! Reads run in two lanes, one read at a time in each: ranges of keys, and whole tables that have no
//! key. Heals take turns, so that a small table does not wait for a large one. The search for drift
//! comes last, and pauses after each read for as long as its share of the server asks.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use prost::Message;
use sillage_connector::key_of;
use sillage_proto::{
    Error, Result,
    v1::{Row, TableComparison},
};
use tokio::{task::AbortHandle, time::Instant};

use super::{
    Engine, Report,
    compare::{self, Arrival, Found},
    survey,
    table::{Purpose, Table, Walk},
    whole,
};
use crate::{
    stored::{Cursor, Phase},
    upstream::{Page, Range},
};

/// How much may be read ahead of the stream.
const WAITING_BYTES: usize = 8 << 20;

pub struct Lanes {
    range: Option<Reading>,
    /// The walk whose table is read whole, and the task that does that.
    whole: Option<(u64, AbortHandle)>,
    /// How many walks there have been.
    walks: u64,
    /// No read for drift starts before this.
    next_drift: Instant,
}

struct Reading {
    number: u32,
    walk: u64,
    began: Instant,
    /// In the mirror's phase, the keys that are asked for, and the mirror's cursor after them.
    asked: Option<(Vec<Row>, Bytes)>,
}

impl Lanes {
    pub fn new() -> Lanes {
        Lanes { range: None, whole: None, walks: 0, next_drift: Instant::now() }
    }
}

/// Starts the walks, the reads and the survey that are due.
pub async fn start(engine: &mut Engine<'_>) -> Result<()> {
    begin_walks(engine);
    let (now, floor) = (Instant::now(), engine.unproven.floor());
    let mut is_awaited = engine.verifying.as_ref().is_some_and(|own| !own.has_begun());
    let (mut next, mut is_whole_wanted) = ([None, None], false);
    for (&number, table) in &engine.store.tables {
        is_awaited |=
            !table.is_surveyed || (!table.record.awaited.is_empty() && now < table.not_before);
        let Some(walk) = &table.walk else { continue };
        let (is_drift, is_read) =
            (walk.purpose == Purpose::Drift, walk.ahead.phase() == Phase::Done);
        is_awaited |= !is_drift && (floor < walk.since || walk.applied.phase() == Phase::Done);
        if engine.lanes.whole.as_ref().is_some_and(|(id, _)| *id == walk.id) {
            is_whole_wanted = walk.outstanding > 0;
        }
        let waits = now < table.not_before || (is_drift && now < engine.lanes.next_drift);
        if table.is_surveyed && floor >= walk.since && !is_read && !waits {
            // A first copy finishes one table before it begins the next.
            let turn = walk.last_read.filter(|_| walk.purpose != Purpose::Copy);
            let best = &mut next[usize::from(table.record.key.is_empty())];
            *best = Some((walk.purpose, turn, number)).into_iter().chain(*best).min();
        }
    }
    survey::start(engine, is_awaited);
    if !is_whole_wanted {
        let ended = engine.lanes.whole.take();
        ended.inspect(|(_, task)| task.abort());
        engine.lanes.whole = next[1].and_then(|(.., number)| whole::start(engine, number));
    }
    let waiting = engine.arrivals.iter().map(|arrival| arrival.bytes).sum::<usize>();
    match next[0] {
        Some((.., number)) if engine.lanes.range.is_none() && waiting < WAITING_BYTES => {
            Box::pin(read(engine, number)).await
        }
        _ => Ok(()),
    }
}

fn begin_walks(engine: &mut Engine) {
    let (now, tables) = (Instant::now(), &mut engine.store.tables);
    let is_drift =
        |table: &Table| table.walk.as_ref().is_some_and(|own| own.purpose == Purpose::Drift);
    let may_drift = engine.settings.drift_percent != Some(0.0) && !tables.values().any(is_drift);
    let is_idle = |table: &Table| {
        let record = &table.record;
        table.walk.is_none()
            && record.heal.is_none()
            && record.unstreamed.is_none()
            && record.id != 0
    };
    let due =
        tables.iter().filter(|(_, table)| may_drift && now >= table.next_round && is_idle(table));
    let age = |table: &Table| table.record.verify_time.map(|time| time.seconds);
    let oldest = due.min_by_key(|(_, table)| age(table)).map(|(number, _)| *number);
    for (&number, table) in tables.iter_mut().filter(|(_, table)| table.refusal.is_none()) {
        let is_asked = engine.verifying.as_ref().is_some_and(|own| own.wants(number));
        if table.record.unstreamed.is_some()
            && table.record.heal.is_none()
            && !is_asked
            && now >= table.next_round
        {
            table.heal("");
            engine.store.pending.records.insert(number);
        }
        let (purpose, cursor) = match &table.record.heal {
            Some(heal) if table.record.is_hidden => (Purpose::Copy, &heal.cursor),
            Some(heal) => (Purpose::Heal, &heal.cursor),
            None if is_asked => (Purpose::Verify, &Cursor::default()),
            None if oldest == Some(number) || is_drift(table) => {
                (Purpose::Drift, &table.record.drift)
            }
            None => {
                table.walk = None;
                continue;
            }
        };
        if table.record.id == 0 || table.walk.as_ref().is_some_and(|walk| walk.purpose == purpose) {
            continue;
        }
        // The comparison of a table with no key counts only if no misfit came before it ended.
        let cursor = if table.record.key.is_empty() { Cursor::default() } else { cursor.clone() };
        engine.lanes.walks += 1;
        table.walk = Some(Walk {
            id: engine.lanes.walks,
            purpose,
            since: engine.store.position.offset,
            touches: Default::default(),
            cascades: Default::default(),
            doubts: None,
            is_spoilt: false,
            proof: Default::default(),
            began: (now, cursor.rows),
            applied: cursor.clone(),
            ahead: cursor,
            outstanding: 0,
            last_read: None,
            is_pinned: false,
            done_after: engine.surveys.begun,
            found: TableComparison { table: table.record.mirror.clone(), ..Default::default() },
        });
    }
}

async fn read(engine: &mut Engine<'_>, number: u32) -> Result<()> {
    let table = &engine.store.tables[&number];
    let Some(walk) = &table.walk else { return Ok(()) };
    let (id, read, mut range, mut asked) =
        (walk.id, table.read(), Range::After(walk.ahead.after.clone()), None);
    if walk.ahead.phase() == Phase::Mirror {
        let (mirror, cursor) = (table.record.mirror.clone(), walk.ahead.after.clone());
        engine.resync().await?;
        let (rows, next) = engine.store.writer.view().await?.scan(&mirror, cursor).await?;
        let keys = Vec::from_iter(rows.iter().map(|row| key_of(&read.key, row)));
        (range, asked) = match keys.is_empty() {
            true => (Range::After(Bytes::new()), None),
            false => (Range::Keys(keys.clone()), Some((keys, next))),
        };
    }
    let began = Instant::now();
    if let Some(walk) = engine.store.tables.get_mut(&number).and_then(|table| table.walk.as_mut()) {
        (walk.outstanding, walk.last_read) = (walk.outstanding + 1, Some(began));
    }
    engine.lanes.range = Some(Reading { number, walk: id, began, asked });
    let (upstream, reports) = (engine.upstream.clone(), engine.reports.clone());
    let task =
        async move { drop(reports.send(Report::Page(upstream.read(read, range).await)).await) };
    engine.spawn(task.boxed());
    Ok(())
}

/// Makes the search for drift pause after a read that took `took`.
pub fn pace(engine: &mut Engine, took: Duration) {
    let share = engine.settings.drift_percent.unwrap_or(1.0) / 100.0;
    let pause = Duration::try_from_secs_f64(took.as_secs_f64() / share - took.as_secs_f64());
    engine.lanes.next_drift =
        Instant::now() + pause.unwrap_or_default().min(Duration::from_secs(1 << 24));
}

/// Queues a range that has been read, until the stream has reached it.
pub fn receive(engine: &mut Engine, page: Result<Page, Error>) {
    let Some(Reading { number, walk: id, began, asked }) = engine.lanes.range.take() else {
        return;
    };
    let Some(table) = engine.store.tables.get_mut(&number) else { return };
    let Some(walk) = table.walk.as_mut().filter(|walk| walk.id == id) else { return };
    let purpose = walk.purpose;
    match page {
        Ok(Page { watermark, rows, next }) => {
            let bytes = rows.iter().map(Message::encoded_len).sum::<usize>();
            let (phase, ahead) =
                (if asked.is_some() { Phase::Mirror } else { Phase::Table }, &mut walk.ahead);
            let (found, after) = match asked {
                Some((keys, after)) => (Found::Keys(keys, rows), after),
                None => {
                    (ahead.rows, ahead.bytes) =
                        (ahead.rows + rows.len() as u64, ahead.bytes + bytes as u64);
                    (Found::Rows(rows), next)
                }
            };
            (ahead.phase, ahead.after) = (phase as i32 + i32::from(after.is_empty()), after);
            let cursor = ahead.clone();
            if walk.outstanding == 1 {
                walk.proof.clone_from(&watermark);
            }
            table.failure = None;
            engine.end = engine.end.max(watermark.offset);
            engine.arrivals.push_back(Arrival {
                number,
                walk: id,
                watermark,
                bytes,
                found,
                cursor,
            });
        }
        Err(error) => {
            walk.outstanding -= 1;
            compare::fail(table, &error);
        }
    }
    if purpose == Purpose::Drift {
        pace(engine, began.elapsed());
    }
}
