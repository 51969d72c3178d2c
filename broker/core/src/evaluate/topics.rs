//! Topics: their definitions, their initial rows, and their milestones.
//!
//! A new topic is not ready. The node that leads then copies its table's rows from a snapshot, chunk by chunk, so
//! no writer of the table waits. A topic's offsets depend on change tables, which the machine cannot read, so its
//! milestones come already worked out.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_log::{Action, Cleanup, Id, InstanceDef, Mark, TOPIC_LEVEL, TopicDef, TopicRule};
use sillage_proto::{
    Error, Reason, excerpt, limits,
    v1::{
        AddTopicsRequest, ChangeSchema, DecimalMode, DropTopicsRequest, EnableCapture,
        EnableDatabaseCapture, Operation, TimeMode, TopicSettings, operation::Kind,
    },
};
use sillage_storage::fault::{Fault, Result};

use super::{
    consumers::guards,
    counters, operations,
    txn::{Lock, Txn},
};
use crate::{
    Preparation, TopicCommand, TopicEdit,
    state::{
        Database, Milestone, Table, TopicPlan,
        cells::{self, Cells},
        keys::{self, Guard, TopicPart},
        unknown_topic,
    },
};

pub fn edit(txn: &mut Txn, command: TopicCommand) -> Result<()> {
    let database = txn.database()?;
    txn.share(Lock::Database(database.id))?;
    txn.draft.level = TOPIC_LEVEL;
    match command.edit.ok_or_else(|| Error::invalid("no change of topics is named"))? {
        TopicEdit::Add(request) => add(txn, &database, request),
        TopicEdit::FollowRule(()) => follow_rule(txn, true),
        TopicEdit::Drop(request) => remove(txn, &database, &request),
        TopicEdit::Prepare(preparation) => prepare(txn, &database, preparation),
        TopicEdit::AcceptGap(request) => {
            let def = find(&database, &request.name)?;
            let accepted = def.accepted.max(Mark::end_of(request.lsn.parse()?));
            define(txn, TopicDef { accepted, ..def });
            Ok(())
        }
    }
}

fn find(database: &Database, name: &str) -> Result<TopicDef, Error> {
    database
        .topics
        .get(name)
        .map(|def| (**def).clone())
        .ok_or_else(|| unknown_topic(database, name))
}

fn define(txn: &mut Txn, def: TopicDef) {
    txn.draft.effect(Action::DefineTopic(Box::new(def)));
}

/// Checks a caller's settings, and fills in the defaults.
fn settle(database: &Database, settings: Option<TopicSettings>) -> Result<TopicSettings, Error> {
    let mut settings = settings.unwrap_or_default();
    let format = settings.format.get_or_insert_default();
    if settings.partitions as usize > limits::PARTITIONS {
        return Err(Error::limit(
            limits::PARTITIONS,
            "a topic has up to 1,024 partitions; ask for fewer",
        ));
    } else if DecimalMode::try_from(format.decimals).is_err()
        || TimeMode::try_from(format.times).is_err()
    {
        return Err(Error::invalid("the mode of decimals or of times is not known; leave it out"));
    } else if settings.prefix.contains(TopicPlan::forbids) {
        let prefix = excerpt(&settings.prefix);
        return Err(Error::invalid(format!(
            "{prefix} cannot be a prefix; use letters, digits, dots, _ and -"
        )));
    }
    format.decimals = format.decimals.max(DecimalMode::Precise.into());
    settings.partitions = settings.partitions.max(1);
    if settings.prefix.is_empty() {
        settings.prefix.clone_from(&database.name);
    }
    Ok(settings)
}

fn add(txn: &mut Txn, database: &Database, request: AddTopicsRequest) -> Result<()> {
    let settings = settle(database, request.settings)?;
    if request.all != request.tables.is_empty() {
        return Err(Error::invalid("either tables or all must be named; choose one").into());
    }
    for name in &request.tables {
        let (table, current) = (database.table_in_any_schema(name)?, txn.database()?);
        let known = current.topics.get(&TopicPlan::name_of(table, &settings));
        let is_same = |def: &Arc<TopicDef>| {
            def.settings == settings
                && current.instance_by_id(def.instance).is_some_and(|own| own.table == table.def.id)
        };
        if !known.is_some_and(is_same) {
            create(txn, table, &settings)?;
        }
    }
    match &database.topic_rule {
        _ if !request.all => return Ok(()),
        Some(rule) if rule.settings.as_ref() != Some(&settings) => {
            let message = "all tables of the database get topics already, with other settings; name tables, or drop all topics first";
            return Err(Error::new(Reason::AlreadyExists, message).into());
        }
        _ => {}
    }
    let own = database.topics.values().filter(|def| def.settings.prefix == settings.prefix);
    let mut served =
        Vec::from_iter(own.filter_map(|def| Some(database.instance_by_id(def.instance)?.table)));
    served.sort_unstable();
    let rule = TopicRule { database: database.id, settings: Some(settings), served };
    txn.draft.effect(Action::SetTopicRule(Box::new(rule)));
    follow_rule(txn, database.topic_rule.is_some())
}

/// A table that can have no topic is passed over, and the list of topics says why. One that comes later
/// starts with its rows, which may have been written before it was captured.
fn follow_rule(txn: &mut Txn, is_later: bool) -> Result<()> {
    let (catalog, database) = (txn.draft.catalog.clone(), txn.database()?);
    let Some(mut rule) = database.topic_rule.as_deref().cloned() else { return Ok(()) };
    let mut settings = rule.settings.clone().unwrap_or_default();
    settings.no_initial_rows &= !is_later;
    for (table, plan) in TopicPlan::due(&catalog, &database) {
        if plan.is_ok_and(|plan| txn.draft.catalog.topic(&plan.name).is_none()) {
            create(txn, table, &settings)?;
            rule.served.push(table.def.id);
        }
    }
    rule.served.retain(|id| database.table_by_id(*id).is_some());
    rule.served.sort_unstable();
    txn.draft.effect(Action::SetTopicRule(Box::new(rule)));
    Ok(())
}

fn enable_capture(txn: &mut Txn, table: &Table) -> Result<Arc<InstanceDef>> {
    let mut instance = format!("{}_{}", table.def.schema, table.def.name);
    if instance.chars().count() > limits::INSTANCE_NAME_CHARS
        || txn.database()?.instance(&instance).is_ok()
    {
        instance = format!("topic_{}", table.def.id);
    }
    let enable = EnableCapture {
        table: table.name().to_string(),
        instance: instance.clone(),
        ..Default::default()
    };
    let kinds = [
        Kind::EnableDatabaseCapture(EnableDatabaseCapture::default()),
        Kind::EnableCapture(enable),
    ];
    let needed = kinds.into_iter().skip(txn.database()?.capture_enabled.into());
    let encoded = crate::operations::encode(needed.map(|kind| Operation { kind: Some(kind) }));
    operations::run_encoded(txn, encoded, false)?;
    Ok(txn.database()?.instance(&instance)?.clone())
}

fn create(txn: &mut Txn, table: &Table, settings: &TopicSettings) -> Result<()> {
    let database = txn.database()?;
    let TopicPlan { name, instance } =
        TopicPlan::of(&txn.draft.catalog, &database, table, settings)?;
    let source = table.def.source.and_then(|id| database.job(id));
    let upstream = source.map(|def| def.identity.clone()).unwrap_or_default();
    drop(database);
    let instance = instance.map_or_else(|| enable_capture(txn, table), Ok)?;
    let name_reused = if txn.cell(&keys::topic_name(&name))?.is_some() { txn.time } else { 0 };
    txn.draft.set_cell(keys::topic_name(&name), Some(Bytes::new()));
    let schema =
        ChangeSchema { columns: Vec::new(), fills: BTreeMap::new(), ..instance.schema.clone() };
    let def = TopicDef {
        id: counters::new_id(txn)?,
        database: table.def.database,
        name,
        instance: instance.id,
        first_instance: InstanceDef { schema, ..(*instance).clone() },
        settings: settings.clone(),
        upstream,
        start: Mark::end_of(txn.lsn),
        name_reused,
        ..TopicDef::default()
    };
    define(txn, def);
    Ok(())
}

fn remove(txn: &mut Txn, database: &Database, request: &DropTopicsRequest) -> Result<()> {
    if request.all != request.names.is_empty() {
        return Err(Error::invalid("either topics or all must be named; choose one").into());
    }
    for name in request.names.iter().chain(database.topics.keys().filter(|_| request.all)) {
        match find(database, name) {
            Err(_) if request.if_exists => {}
            def => txn.draft.effect(Action::DropTopic(def?.id)),
        }
    }
    if request.all {
        let rule = TopicRule { database: database.id, ..TopicRule::default() };
        txn.draft.effect(Action::SetTopicRule(Box::new(rule)));
    }
    Ok(())
}

fn put_floor(txn: &mut Txn, topic: Id, floor: &Milestone) {
    txn.draft.set_cell(
        keys::topic_part(topic, TopicPart::Floor, &[]),
        Some(floor.encode_to_vec().into()),
    );
}

fn prepare(txn: &mut Txn, database: &Database, preparation: Preparation) -> Result<()> {
    let Preparation { name, topic, start, rows, floor, checked_at, milestones } = preparation;
    let mut def = find(database, &name)?;
    let is_upkeep = rows.is_empty() && floor.is_none() && start == def.start;
    if def.id != topic || start < def.start || (def.is_ready && !is_upkeep) {
        let message = format!("topic {name} has just been changed; try again");
        return Err(Error::new(Reason::Conflict, message).into());
    }
    if !def.is_ready {
        txn.check_disk()?;
        def.chunks = if start == def.start { def.chunks } else { 0 };
        for chunk in rows {
            let key = keys::topic_part(topic, TopicPart::Rows, &def.chunks.to_be_bytes());
            txn.draft.set_cell(key, Some(chunk.encode_to_vec().into()));
            def.chunks += 1;
        }
        if let Some(floor) = &floor {
            guards::check(txn, database.id, Guard::Cleanup, checked_at)?;
            guards::pass(txn, database.id, Guard::Holds);
            put_floor(txn, topic, floor);
        }
        define(txn, TopicDef { start, is_ready: floor.is_some(), ..def });
    }
    if let Some(floor) = Milestone::floor(txn, topic)? {
        for milestone in milestones.iter().filter(|own| own.place() > floor.place()) {
            txn.draft.set_cell(milestone.key(topic), Some(milestone.encode_to_vec().into()));
        }
    }
    Ok(())
}

/// Gives each topic that a cleanup cuts its new floor, and removes what lies before that.
pub fn raise_floors(
    txn: &mut Txn,
    cleanup: &Cleanup,
    floors: BTreeMap<Id, Milestone>,
) -> Result<()> {
    let is_cut = |def: &&Arc<TopicDef>| {
        def.is_ready && cleanup.cuts.iter().any(|cut| cut.table == def.instance)
    };
    for def in txn.database()?.topics.values().filter(is_cut) {
        let unknown =
            || Error::new(Reason::Locked, "cleanup crossed a change of topics; try again");
        let (old, new) =
            Milestone::floor(txn, def.id)?.zip(floors.get(&def.id)).ok_or_else(unknown)?;
        if new.place() <= old.place() {
            continue;
        }
        let (first, last) = (keys::topic_part(def.id, TopicPart::Milestones, &[]), new.key(def.id));
        let mut passed = Vec::new();
        let _ = cells::walk(txn, (&first, &cells::after(&last)), |key, _| {
            passed.push(key);
            Ok::<_, Fault>(ControlFlow::Continue(()))
        })?;
        passed.into_iter().for_each(|key| txn.draft.set_cell(key, None));
        put_floor(txn, def.id, new);
        if old.chunk < def.chunks {
            txn.draft.effect(Action::DropInitialRows(def.id));
        }
        txn.draft.level = TOPIC_LEVEL;
    }
    Ok(())
}
