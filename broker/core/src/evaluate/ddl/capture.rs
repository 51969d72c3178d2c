//! Capture: turns it on and off for a database, creates and drops instances, and sets the capture
//! job.
//!
//! An instance follows its table's definition. Each change of that gives the instance a new schema
//! version, which readers meet as an event among the changes. Errors carry SQL Server's numbers.

use std::{sync::Arc, time::Duration};

use sillage_log::{Action, Alteration, CaptureJobDef, CaptureSwitch, IndexDef, InstanceDef};
use sillage_proto::{
    Error, Reason, Result, excerpt, limits, name,
    v1::{CaptureJob, ChangeSchema, EnableCapture},
};
use sillage_storage::fault::Fault;

use crate::{
    evaluate::{
        access::principals,
        checks::{check_duration, check_name, taken},
        counters,
        rows::filters,
        txn::{Lock, Txn},
    },
    state::{Database, Table},
};

pub fn enable_database(txn: &mut Txn) -> Result<()> {
    let database = txn.database()?;
    if !database.capture_enabled {
        let timeline = Some(counters::new_id(txn)?);
        txn.draft.effect(Action::SetCapture(CaptureSwitch { database: database.id, timeline }));
    }
    Ok(())
}

pub fn disable_database(txn: &mut Txn) -> Result<()> {
    let database = txn.database()?;
    txn.lock(Lock::Database(database.id))?;
    drop_instances(txn, |_| true)?;
    // A stopped job would keep the log for ever.
    if database.capture_job != CaptureJob::default() {
        set_capture_job(txn, CaptureJob::default(), false)?;
    }
    if database.capture_enabled {
        txn.draft
            .effect(Action::SetCapture(CaptureSwitch { database: database.id, timeline: None }));
    }
    Ok(())
}

fn captured_database(txn: &mut Txn) -> Result<Arc<Database>> {
    let database = txn.database()?;
    if !database.capture_enabled {
        let message = format!(
            "capture is not enabled for database {}; enable it there first",
            excerpt(&database.name)
        );
        return Err(Error::new(Reason::CaptureDisabled, message).with("number", 22901));
    }
    Ok(database)
}

pub fn check_filegroup(txn: &Txn, wanted: &str) -> Result<()> {
    let Some(known) = txn.leader.map(|leader| leader.filegroups) else { return Ok(()) };
    if wanted.is_empty() || known.iter().any(|name| name == wanted) {
        return Ok(());
    }
    let wanted = excerpt(wanted);
    let message = format!(
        "there is no filegroup {wanted}; choose one of {known:?}, or start the nodes with --filegroup"
    );
    Err(Error::new(Reason::UnknownFilegroup, message))
}

pub fn enable(txn: &mut Txn, table: &Table, enable: &EnableCapture) -> Result<(), Fault> {
    let database = captured_database(txn)?;
    check_filegroup(txn, &enable.filegroup)?;
    let instance = match enable.instance.as_str() {
        "" => format!("{}_{}", table.def.schema, table.def.name),
        given => given.to_owned(),
    };
    if instance.chars().count() > limits::INSTANCE_NAME_CHARS {
        let message = format!(
            "the instance name {} is over 100 characters; give a shorter one",
            excerpt(&instance)
        );
        let error = Error::limit(limits::INSTANCE_NAME_CHARS, message);
        return Err(error.with("number", 22927).into());
    }
    check_name("capture instance", &instance).map_err(|error| error.with("number", 22932))?;
    txn.lock(Lock::InstanceName(database.id, name::fold(&instance)))?;
    if let Ok(known) = database.instance(&instance) {
        if enable.if_not_exists && known.table == table.def.id {
            return Ok(());
        }
        return Err(taken("capture instance", &instance).with("number", 22926).into());
    }
    let others = database.instances().filter(|other| other.table == table.def.id);
    if others.count() >= limits::INSTANCES_PER_TABLE {
        let message =
            format!("table {} has two capture instances; disable one first", table.quoted());
        let error = Error::limit(limits::INSTANCES_PER_TABLE, message);
        return Err(error.with("number", 22962).into());
    }

    let mut projection =
        table.places(&enable.columns).map_err(|error| error.with("number", 22942))?;
    projection.sort_unstable();
    let captured = if projection.is_empty() {
        (0..table.def.columns.len() as u32).collect()
    } else {
        projection.clone()
    };
    let (index, key) = choose_key(table, &enable.index, &captured)?;
    if key.is_empty() && (enable.keys_only || enable.supports_net_changes == Some(true)) {
        let message = format!(
            "table {} has no key for net changes, or to keep; give it a primary key, or name a unique index",
            table.quoted()
        );
        let error = Error::new(Reason::NetUnsupported, message).with("instance", &instance);
        return Err(error.with("number", 22939).into());
    }
    if !enable.role.is_empty() {
        principals::gating_role(txn, &enable.role).map_err(|error| error.with("number", 22938))?;
    }
    let columns = captured.iter().map(|&place| table.def.columns[place as usize].clone());
    let key_among_captured = key.iter().filter_map(|place| captured.binary_search(place).ok());
    let mut def = InstanceDef {
        role: enable.role.clone(),
        filter: enable.filter.trim().to_owned(),
        lookups: Vec::new(),
        owner: txn.rights.user().id,
        without_net: enable.supports_net_changes == Some(false),
        id: counters::new_id(txn)?,
        database: database.id,
        table: table.def.id,
        schema: ChangeSchema {
            id: counters::new_id(txn)?,
            instance,
            table_schema: table.def.schema.clone(),
            table_name: table.def.name.clone(),
            columns: columns.collect(),
            key: table.names(key),
            keys_only: enable.keys_only,
            ..Default::default()
        },
        key: key_among_captured.map(|n| n as u32).collect(),
        index: index.map(|index| index.name.clone()).unwrap_or_default(),
        projection,
        filegroup: enable.filegroup.clone(),
    };
    def.lookups = filters::check(txn, table, &def)?;
    txn.draft.effect(Action::CreateInstance(Box::new(def)));
    Ok(())
}

pub fn disable_instance(txn: &mut Txn, name: &str) -> Result<()> {
    let wanted = txn.database()?.instance(name)?.id;
    drop_instances(txn, |instance| instance.id == wanted)
}

pub fn disable_table(txn: &mut Txn, table: &Table) -> Result<()> {
    if txn.database()?.instances().all(|instance| instance.table != table.def.id) {
        let message =
            format!("table {} has no capture instance; list the instances", table.quoted());
        return Err(Error::new(Reason::UnknownInstance, message).with("number", 22985));
    }
    drop_instances(txn, |instance| instance.table == table.def.id)
}

/// Has each instance of a table follow its new definition, with an event.
pub fn announce(
    txn: &mut Txn,
    table: &Table,
    statement: &str,
    refilter: impl Fn(&str) -> Result<String>,
) -> Result<()> {
    let def = &table.def;
    for old in txn.database()?.instances().filter(|instance| instance.table == def.id) {
        let has_list = !old.projection.is_empty();
        let was_captured =
            |id: u32| old.schema.columns.binary_search_by_key(&id, |column| column.id).is_ok();
        let columns =
            (0..).zip(&def.columns).filter(|(_, column)| !has_list || was_captured(column.id));
        let (places, columns): (Vec<u32>, Vec<_>) =
            columns.map(|(place, column)| (place, column.clone())).unzip();
        if columns.is_empty() {
            let name = excerpt(&old.schema.instance);
            let message = format!("instance {name} captures no other column; disable it first");
            return Err(Error::new(Reason::InUse, message));
        }
        let moved = |place: &u32| {
            columns.iter().position(|column| column.id == old.schema.columns[*place as usize].id)
        };
        let captured = |place: &u32| places.binary_search(place).ok();
        // A mirror's key can change, and an instance that lacks a part of the new one has none.
        let key: Vec<_> = match def.source {
            Some(_) => Option::from_iter(def.primary_key.iter().map(captured)).unwrap_or_default(),
            None => old.key.iter().filter_map(moved).collect(),
        };
        let mut schema = ChangeSchema {
            id: counters::new_id(txn)?,
            table_name: def.name.clone(),
            key: key.iter().map(|&place| columns[place].name.clone()).collect(),
            columns,
            ..old.schema.clone()
        };
        let last = schema.columns.last().map(|last| last.id);
        let added = last.filter(|&id| !was_captured(id) && !schema.keys_only);
        let fill = def.shifts.last().map(|shift| shift.fill.clone()).filter(|fill| !fill.is_null());
        schema.fills.extend(added.zip(fill));
        schema.fills.retain(|id, _| def.columns.iter().any(|column| column.id == *id));
        let instance = InstanceDef {
            schema,
            key: key.into_iter().map(|place| place as u32).collect(),
            projection: if has_list { places } else { Vec::new() },
            filter: refilter(&old.filter)?,
            ..(**old).clone()
        };
        let alteration = Alteration { instance, statement: statement.into() };
        txn.draft.effect(Action::AlterInstance(Box::new(alteration)));
    }
    Ok(())
}

pub fn drop_instances(txn: &mut Txn, is_dropped: impl Fn(&InstanceDef) -> bool) -> Result<()> {
    for instance in txn.database()?.instances().filter(|instance| is_dropped(instance)) {
        txn.lock(Lock::Table(instance.table))?;
        txn.lock(Lock::InstanceName(instance.database, name::fold(&instance.schema.instance)))?;
        txn.draft.effect(Action::DropInstance(instance.id));
    }
    Ok(())
}

/// The key of an instance that captures the columns at the ascending places `captured`.
fn choose_key<'a>(
    table: &'a Table,
    index: &str,
    captured: &[u32],
) -> Result<(Option<&'a IndexDef>, &'a [u32])> {
    let is_captured =
        |places: &[u32]| places.iter().all(|place| captured.binary_search(place).is_ok());
    let is_not_null = |index: &&IndexDef| {
        index.columns.iter().all(|&place| table.def.columns[place as usize].not_null)
    };
    let mut keys = Vec::new();
    if !index.is_empty() && name::matches(index, &table.def.primary_key_name) {
        keys.push((None, &table.def.primary_key[..]));
    } else if index.is_empty() {
        let primary = &table.def.primary_key[..];
        keys.extend((!primary.is_empty()).then_some((None, primary)));
        let unique = table.unique_indexes().filter(is_not_null);
        keys.extend(unique.map(|index| (Some(index), &index.columns[..])));
    } else {
        let is_shared = table.def.indexes.iter().any(|other| name::matches(&other.name, index));
        let unfit = |error: Error| error.with("number", if is_shared { 22929 } else { 22928 });
        let index =
            Some(table.index(index).map_err(unfit)?).filter(is_not_null).ok_or_else(|| {
                Error::invalid(format!(
                    "unique index {} allows NULL, so it cannot be a key; name one that does not",
                    excerpt(index)
                ))
            })?;
        keys.push((Some(index), &index.columns[..]));
    }
    let Some(&(_, first)) = keys.first() else { return Ok((None, &[])) };
    keys.into_iter().find(|(_, places)| is_captured(places)).ok_or_else(|| {
        let columns = excerpt(&table.names(first).join(", "));
        Error::invalid(format!(
            "the column list holds neither the key of {} nor a unique index; add {columns}",
            table.quoted()
        ))
        .with("number", 22943)
    })
}

pub fn set_capture_job(txn: &mut Txn, mut job: CaptureJob, scan: bool) -> Result<(), Error> {
    let database = captured_database(txn)?.id;
    let (interval, most) = (job.polling_interval, limits::POLLING_INTERVAL);
    check_duration("polling_interval", interval, Duration::ZERO, most, "from 0 to a day")?;
    job.polling_interval.take_if(|pause| *pause == Default::default());
    if job.max_transactions == Some(0) {
        return Err(Error::invalid("`max_transactions` must be from 1; raise it, or leave it out"));
    }
    txn.draft.effect(Action::SetCaptureJob(CaptureJobDef { database, job, scan }));

    Ok(())
}
