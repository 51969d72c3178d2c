//! Applies the stream. Each transaction becomes one commit, with the changes of columns, the swaps
//! and the new tables that its rows reveal.

use bytes::Bytes;
use sillage_connector::{Side, fatal, key_of};
use sillage_proto::{
    Result, limits,
    v1::{Origin, Row, Truncate, operation::Kind},
};

use super::{Engine, Route, cascade, mirrors, status, store::Store};
use crate::{
    plan::{
        columns::allow_nulls,
        secrets::{add_aliases, suspect},
        selection::Selection,
        window::Touch,
    },
    stored::{MirrorColumn, Record},
    upstream::{Begin, Change, Event, Image, Layout},
};

const REPORT_ROWS: u64 = 100_000;
/// How many of the upstream's records a commit between transactions stores.
const KEPT_IN_A_COMMIT: usize = 128;

/// Applies the events that have arrived, and the rest of a transaction that they begin.
pub async fn drain(engine: &mut Engine<'_>) -> Result<()> {
    while let Some(event) = engine.stream.next()? {
        match event {
            Event::Reached(offset) => {
                let position = &mut engine.store.position;
                position.offset = position.offset.max(offset);
                engine.end = engine.end.max(offset);
            }
            Event::Begin(begin) => transaction(engine, begin).await?,
            Event::Passed(position) => {
                engine.end = engine.end.max(position.offset);
                engine.store.position = position;
            }
            other => {
                let txid = engine.store.position.offset.saturating_sub(1);
                Box::pin(note(engine, other, txid)).await?;
                if engine.store.pending.kept.len() >= KEPT_IN_A_COMMIT {
                    engine.resync().await?;
                }
            }
        }
    }
    Ok(())
}

/// Takes an event that can come inside a transaction or outside.
async fn note(engine: &mut Engine<'_>, event: Event, txid: u64) -> Result<()> {
    match event {
        Event::Altered(table) => find_route(engine, table, txid).await?,
        Event::Unlogged(table, kind, cause) => engine.unlogged(table, kind, &cause),
        Event::Keep(number, bytes) => drop(engine.store.pending.kept.insert(number, bytes)),
        _ => return Err(fatal("the stream has an event out of its place; report this")),
    }
    Ok(())
}

async fn transaction(engine: &mut Engine<'_>, begin: Begin) -> Result<()> {
    engine.end = engine.end.max(begin.offset + 1);
    let position = loop {
        let Some(event) = engine.stream.next()? else {
            engine.stream.fill().await?;
            continue;
        };
        match event {
            Event::Row(table, row) => {
                if !engine.routes.contains_key(&table) {
                    Box::pin(find_route(engine, table, begin.txid)).await?;
                }
                apply(engine, table, &row, begin.txid);
                if engine.store.writer.batch.is_full() {
                    Box::pin(engine.store.writer.spill()).await?;
                }
                if engine.rows >= REPORT_ROWS {
                    status::report(engine);
                }
            }
            Event::Commit(position) => break position,
            Event::Redefined(table) => drop(engine.routes.remove(&table)),
            Event::Truncate(tables) => Box::pin(truncate(engine, tables, begin.txid)).await?,
            Event::Author(mut user, mut context) => {
                user.truncate(user.floor_char_boundary(limits::NAME_CHARS));
                context.truncate(context.floor_char_boundary(limits::CONTEXT_BYTES));
                engine.store.pending.author = (user, context);
            }
            Event::Cascade(own) => {
                cascade::send(engine, own, begin.txid);
                if engine.store.writer.batch.is_full() {
                    Box::pin(engine.store.writer.spill()).await?;
                }
            }
            Event::Reached(_) => {}
            other => Box::pin(note(engine, other, begin.txid)).await?,
        }
    };
    engine.unproven.add(begin.txid, begin.offset);
    (engine.store.position, engine.store.time) = (position, Some(begin.time));
    if !engine.store.has_changes() {
        engine.store.pending.author = Default::default();
        return Ok(());
    }
    let (position, transaction) = (engine.upstream.show(begin.offset), begin.name);
    let origin = Origin { position, time: Some(begin.time), resync: false, transaction };
    engine.store.commit(Some(origin)).await
}

/// Finds the mirror of a table as of the stream's place, and gives it the table's columns.
async fn find_route(engine: &mut Engine<'_>, id: u64, txid: u64) -> Result<()> {
    let follower = engine.store.follower(id);
    let known = follower.map(|number| &engine.store.tables[&number].record);
    let layout = engine.stream.layout(id, txid, known).await?;
    let (name, mut guarded) = (layout.shape.name.to_string(), mirrors::guarded(engine));
    if follower.is_none() && !guarded.is_empty() {
        let now = engine.stream.fields(id).await?;
        let twins = Vec::from_iter(layout.shape.columns.iter().filter_map(|own| {
            Some((&now.iter().find(|now| now.id == own.field.id)?.name, &own.field.name))
        }));
        for record in &mut guarded {
            add_aliases(record, &engine.stream.fields(record.id).await?, &twins);
            // A relative's column whose id is a guess can have been any, if it has been renamed.
            if !layout.is_sure && layout.shape.relatives.contains(&record.id) {
                let renamed = layout.shape.columns.iter().map(|own| &own.field.name);
                suspect(record, renamed.filter(|name| !twins.contains(&(name, name))).cloned());
            }
        }
    }
    let (number, has_changed) =
        match engine.store.find(|table| table.record.mirror == name).or(follower) {
            Some(number) => {
                (Some(number), mirrors::reshape(engine, number, &layout.shape, &guarded))
            }
            None if is_new(engine, &layout) => {
                let view = engine.store.writer.view().await?;
                (mirrors::create(engine, &layout.shape, &guarded, &*view, true).ok(), true)
            }
            None => (None, false),
        };
    let route = number.map(|number| {
        let marks = &engine.store.tables[&number].record.marks;
        let new =
            Vec::from_iter(layout.marks.iter().filter(|own| marks.binary_search(own).is_err()));
        if has_changed || !new.is_empty() {
            let table = engine.store.edit(number);
            (table.reshaped_in, table.is_surveyed) = (Some(txid), false);
            table.record.marks.extend(new);
            table.record.marks.sort_unstable();
        }
        let cell = |own: &MirrorColumn| {
            let place = layout.shape.columns.iter().position(|other| other.field.id == own.id);
            layout.cells.get(place?).copied().flatten()
        };
        let cells = Vec::from_iter(engine.store.tables[&number].record.columns.iter().map(cell));
        Route { number, is_sure: layout.is_sure && !cells.contains(&None), cells }
    });
    engine.routes.insert(id, route);
    Ok(())
}

/// Whether a table that the stream knows before any survey does gets a mirror.
fn is_new(engine: &Engine, layout: &Layout) -> bool {
    let (name, state) = (&layout.shape.name, &engine.store.state);
    let Some((now, earlier)) = layout.current_name.as_ref().zip(state.settings.as_ref()) else {
        return false;
    };
    // A table that is about to take a mirror's name has no events of its own.
    let is_successor = now != name
        && (state.ended.contains(&now.to_string())
            || engine.store.find(|table| table.record.mirror == now.to_string()).is_some());
    !is_successor
        && engine.selection.selects(name, true)
        && Selection::new(earlier).selects(name, true)
}

/// Children are emptied first, for the sake of consumers that have the same foreign keys.
async fn truncate(engine: &mut Engine<'_>, tables: Vec<u64>, txid: u64) -> Result<()> {
    for id in engine.stream.children_first(tables).await? {
        if !engine.routes.contains_key(&id) {
            find_route(engine, id, txid).await?;
        }
        let Some(Some(Route { number, .. })) = engine.routes.get(&id) else { continue };
        let (number, table) = (*number, engine.store.edit(*number));
        table.walk = None;
        match (table.refusal.clone(), table.record.mirror.clone()) {
            (Some(cause), _) => miss(engine, number, &cause),
            (None, table) => engine.store.writer.batch.push(Kind::Truncate(Truncate { table })),
        }
    }
    Ok(())
}

fn miss(engine: &mut Engine, number: u32, cause: &str) {
    let gap = engine.gap(cause, false);
    engine.store.miss(number, gap);
}

fn apply(engine: &mut Engine, id: u64, row: &Bytes, txid: u64) {
    let Some(Some(Route { number, cells, is_sure })) = engine.routes.get(&id) else { return };
    let (number, table) = (*number, &engine.store.tables[number]);
    let change = match &table.refusal {
        Some(cause) => Err(cause.clone()),
        None => engine.stream.decode(row, &table.record, cells).map_err(|error| error.message),
    };
    if !is_sure {
        engine.store.edit(number).heal("the stream left open which columns it meant");
    }
    engine.rows += 1;
    if let Err(cause) = change.and_then(|change| write(&mut engine.store, number, change, txid)) {
        miss(engine, number, &cause);
    }
}

/// Adds a change to the batch, or says why it cannot.
fn write(store: &mut Store, number: u32, change: Change, txid: u64) -> Result<(), String> {
    let Store { tables, writer, pending, .. } = store;
    let Some(table) = tables.get_mut(&number) else { return Ok(()) };
    let lacks_key = match &change {
        Change::Insert(new) => {
            !new.unknown.is_empty() && table.record.key_places().any(|at| new.unknown.contains(&at))
        }
        Change::Update(key, _) | Change::Delete(key) => !key.unknown.is_empty(),
    };
    if lacks_key {
        return Err("the stream has a change of it without the row's key".into());
    }
    if let Change::Insert(new) | Change::Update(_, new) = &change {
        let is_insert = matches!(change, Change::Insert(_));
        let is_given = |place: &usize| is_insert || !new.unknown.contains(place);
        let loosened = allow_nulls(&mut table.record, new.row.nulls().filter(is_given));
        if !loosened.is_empty() {
            pending.records.insert(number);
            writer.batch.extend(loosened);
        }
    }
    if let Some(walk) = table.walk.as_mut().filter(|walk| !walk.is_pinned && !walk.proof.sees(txid))
        && !touches(&table.record, &change).into_iter().all(|touch| walk.touches.add(txid, touch))
    {
        table.walk = None;
    }
    // A row that moves without all its values is lost if the heal has not brought it yet.
    if let (Change::Update(key, new), Some(heal)) = (&change, &table.record.heal)
        && !new.unknown.is_empty()
        && !heal.again
        && new_key(&table.record, key, new) != key.row.decode()
    {
        table.heal("");
        pending.records.insert(number);
    }
    let (batch, record) = (&mut writer.batch, &table.record);
    match change {
        Change::Insert(new) => batch.insert(&record.mirror, &new.row),
        Change::Delete(key) => batch.delete(&record.mirror, &key.row),
        Change::Update(key, new) if new.unknown.is_empty() => {
            batch.update(&record.mirror, Vec::new(), &key.row, &new.row)
        }
        Change::Update(key, Image { row, unknown }) => {
            let given = (0..).zip(row.decode().values).filter(|(at, _)| !unknown.contains(at));
            let (names, values): (Vec<_>, Vec<_>) =
                given.map(|(at, value)| (record.columns[at].column.name.clone(), value)).unzip();
            if !names.is_empty() {
                batch.update(&record.mirror, names, &key.row, &(&Row { values }).into());
            }
        }
    }
    Ok(())
}

/// The key of a row after an update, with the old values where the update has none.
fn new_key(record: &Record, old: &Image, new: &Image) -> Row {
    let (old, values) = (old.row.decode().values, new.row.decode().values);
    let value = |(at, old)| if new.unknown.contains(&at) { old } else { values[at].clone() };
    match record.key.is_empty() {
        true => (0..).zip(old).map(value).collect(),
        false => record.key_places().zip(old).map(value).collect(),
    }
}

/// A change as a walk must remember it, with its values in their stored form.
fn touches(record: &Record, change: &Change) -> Vec<Touch> {
    let places = Vec::from_iter(record.key_places());
    let stored = |mut key: Row| {
        for (n, value) in key.values.iter_mut().enumerate() {
            // The mirror refuses the change, if a value does not fit.
            let _ = record.columns[places.get(n).copied().unwrap_or(n)].column.admit(value);
        }
        key
    };
    let (old, new) = match change {
        Change::Insert(new) => (None, Some(stored(key_of(&places, &new.row.decode())))),
        Change::Update(key, new) => {
            (Some(stored(key.row.decode())), Some(stored(new_key(record, key, new))))
        }
        Change::Delete(key) => (Some(stored(key.row.decode())), None),
    };
    match (change, old, new) {
        (_, old, new) if places.is_empty() => {
            let old = old.map(|row| Touch::Row(Side::Copy, row));
            old.into_iter().chain(new.map(|row| Touch::Row(Side::Origin, row))).collect()
        }
        (Change::Update(_, image), Some(old), Some(new))
            if old == new && !image.unknown.is_empty() =>
        {
            let given = image.row.decode().values.into_iter().enumerate();
            let mut values = Vec::from_iter(given.filter(|(at, _)| !image.unknown.contains(at)));
            values.iter_mut().for_each(|(at, value)| drop(record.columns[*at].column.admit(value)));
            vec![Touch::Values(old, values)]
        }
        (_, old, new) => {
            let old = old.filter(|old| Some(old) != new.as_ref());
            old.into_iter().chain(new).map(Touch::Key).collect()
        }
    }
}
