//! Creates, reshapes, reveals and drops mirrors, in the open transaction. The stream and a survey
//! both do that, whichever learns of a change first.

use sillage_connector::MirrorView;
use sillage_proto::{
    limits,
    name::{RESERVED_SCHEMAS, TableName, check_name, fold, matches},
    v1::{
        AlterTable, DropTable, EnableCapture, EnableDatabaseCapture, alter_table::Action,
        operation::Kind,
    },
};

use super::{Engine, table::Table};
use crate::{
    plan::{columns, secrets::Rules},
    stored::{Field, Heal, Record},
    upstream::Shape,
};

/// How many names of ended mirrors are kept, and how many former records.
const ENDED: usize = 256;

/// Why no mirror can have this name, if none can.
pub fn name_problem(name: &TableName) -> Option<String> {
    if RESERVED_SCHEMAS.contains(&&*fold(&name.schema)) {
        return Some(format!(
            "its schema has a name that is reserved here; leave it out, as with --except '{}.*'",
            name.schema
        ));
    }
    let is_valid = check_name("schema", &name.schema).and(check_name("table", &name.table)).is_ok();
    let cause =
        "its name has a control character, or a space at an end; leave it out, or rename it";
    (!is_valid).then(|| cause.into())
}

/// The records that have secret columns.
pub fn guarded(engine: &Engine) -> Vec<Record> {
    let records = engine.store.tables.values().map(|table| &table.record);
    let records = records.chain(&engine.store.state.former);
    records.filter(|record| record.fields.iter().any(Field::is_secret)).cloned().collect()
}

/// Creates a mirror, and returns its number, or else why there can be none.
///
/// A table that `is_late` has appeared since the settings were given. Its mirror is visible from the
/// start, so that consumers get every event that it has ever had.
pub fn create(
    engine: &mut Engine,
    shape: &Shape,
    guarded: &[Record],
    view: &dyn MirrorView,
    is_late: bool,
) -> Result<u32, String> {
    let (name, mirror) = (&shape.name, shape.name.to_string());
    name_problem(name).or_else(|| engine.refusal(&mirror)).map_or(Ok(()), Err)?;
    if engine.store.find(|table| matches(&table.record.mirror, &mirror)).is_some() {
        return Err("another table has its name, apart from case; leave one of them out".into());
    } else if view.is_taken(name) {
        return Err("a table or a view of its name is in the way here; drop that".into());
    }
    let rules = Rules::new(&mirror, shape, &engine.selection, guarded, is_late);
    let (mut record, operations) = columns::create(name, shape, &rules)?;
    record.heal = Some(Heal::new("it is new"));
    record.recopies = engine.table_recopies.get(&fold(&mirror)).copied().unwrap_or_default();
    record.is_hidden = true;
    let former = &mut engine.store.state.former;
    engine.store.pending.has_state |= former.extract_if(.., |own| own.mirror == mirror).count() > 0;
    let number = engine.store.tables.last_key_value().map_or(0, |(last, _)| last + 1);
    engine.store.writer.batch.extend(operations);
    engine.store.tables.insert(number, Table::new(record));
    engine.store.pending.records.insert(number);
    engine.routes.remove(&shape.id);
    if is_late && !engine.released.contains(&shape.id) {
        reveal(engine, number, view);
    }
    Ok(number)
}

/// Has the commit say that a mirror can be read, and enables its capture if it was hidden.
pub fn reveal(engine: &mut Engine, number: u32, view: &dyn MirrorView) {
    let store = &mut engine.store;
    store.pending.reveal.push(number);
    let record = &mut store.edit(number).record;
    let (table, id) = (record.mirror.clone(), record.id);
    let (true, Ok(name)) = (std::mem::take(&mut record.is_hidden), table.parse::<TableName>())
    else {
        return;
    };
    let mut instance = format!("{}_{}", name.schema, name.table);
    // "a_b.c" and "a.b_c" have one default name. The one that came first keeps it.
    let is_taken =
        view.captured_by(&instance).is_some() || store.pending.instances.contains(&fold(&instance));
    if is_taken || instance.chars().count() > limits::INSTANCE_NAME_CHARS {
        let start: String = instance.chars().take(limits::INSTANCE_NAME_CHARS - 21).collect();
        instance = format!("{start}_{id}");
    }
    store.pending.instances.insert(fold(&instance));
    store.writer.batch.push(Kind::EnableDatabaseCapture(EnableDatabaseCapture {}));
    let enable = EnableCapture { table, instance, ..Default::default() };
    store.writer.batch.push(Kind::EnableCapture(enable));
}

/// Gives a mirror the columns and the key of `shape`, which may be of another table than it has
/// followed. Returns whether its record has changed.
pub fn reshape(engine: &mut Engine, number: u32, shape: &Shape, guarded: &[Record]) -> bool {
    let old = engine.store.tables[&number].record.clone();
    let (mut record, rules) =
        (old.clone(), Rules::new(&old.mirror, shape, &engine.selection, guarded, false));
    let evolved = match engine.refusal(&old.mirror) {
        Some(cause) => Err(cause),
        None => columns::evolve(&mut record, shape, &rules),
    };
    let Some(table) = engine.store.tables.get_mut(&number) else { return false };
    table.refusal = evolved.as_ref().err().cloned();
    let Some(evolution) = evolved.ok().filter(|_| record != old) else { return false };

    let table = engine.store.edit(number);
    (table.record, table.walk) = (record, None);
    match evolution.heal {
        _ if old.id != shape.id => table.heal_anew("another table has taken its name"),
        Some(cause) if evolution.is_rekeyed || evolution.is_mistyped => table.heal_anew(cause),
        Some(cause) => table.heal(cause),
        None => {}
    }
    engine.store.pending.mistyped.extend(evolution.is_mistyped.then_some(number));
    engine.store.writer.batch.extend(evolution.operations);
    engine.routes.remove(&old.id);
    if old.id != shape.id {
        take_over(engine, number, old.id, shape);
    }
    true
}

/// The rest of a mirror's move from the table `old` to that of `shape`.
fn take_over(engine: &mut Engine, number: u32, old: u64, shape: &Shape) {
    let was_streamed = shape.is_covered || engine.released.remove(&shape.id);
    engine.released.insert(old);
    engine.routes.remove(&shape.id);
    let mut others = engine.store.tables.iter();
    let other =
        others.find(|(n, table)| **n != number && table.record.id == shape.id).map(|(n, _)| *n);
    if let Some(other) = other {
        let other = engine.store.edit(other);
        (other.record.id, other.is_surveyed) = (0, false);
        other.heal_anew("its table has taken another mirror's name");
    }
    let record = &mut engine.store.edit(number).record;
    (record.coverage, record.marks, record.is_orphan) = Default::default();
    if other.is_none() && !was_streamed {
        let gap = engine.gap("another table took its name before that was published", false);
        engine.store.miss(number, gap);
    }
}

/// Gives a mirror its table's new name, in the same schema.
pub fn rename(engine: &mut Engine, number: u32, name: &TableName) {
    let record = &mut engine.store.edit(number).record;
    let table = std::mem::replace(&mut record.mirror, name.to_string());
    let action = Some(Action::RenameTo(name.table.clone()));
    let rename = AlterTable { table, action, ..Default::default() };
    engine.store.writer.batch.push(Kind::AlterTable(rename));
}

/// Drops a mirror. If it `has_ended` with its table, a later table of its name is mirrored again.
pub fn remove(engine: &mut Engine, number: u32, has_ended: bool) {
    let store = &mut engine.store;
    let Some(Table { record, .. }) = store.tables.remove(&number) else { return };
    store.pending.records.insert(number);
    if has_ended {
        store.state.ended.retain(|name| *name != record.mirror);
        store.state.ended.push(record.mirror.clone());
        store.state.ended.drain(..store.state.ended.len().saturating_sub(ENDED));
        store.pending.has_state = true;
    }
    if record.fields.iter().any(Field::is_secret) {
        store.state.former.push(Record { is_former: true, marks: Vec::new(), ..record.clone() });
        store.state.former.drain(..store.state.former.len().saturating_sub(ENDED));
        store.pending.has_state = true;
    }
    store.writer.batch.push(Kind::DropTable(DropTable { table: record.mirror, if_exists: true }));
    engine.routes.remove(&record.id);
    engine.released.insert(record.id);
}
