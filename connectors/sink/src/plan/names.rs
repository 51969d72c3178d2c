//! Resolves a sync's settings: which tables they mean, what each table and column is called in the
//! target, and which capture instance feeds each table.

use std::{borrow::Cow, collections::BTreeMap};

use sillage_client::Transaction;
use sillage_connector::{JobContext, Patterns, fatal};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, DEFAULT_SCHEMA, TableName},
    v1::{self, Column, Instance, SyncTable, Table, job::Kind},
};

use super::log;
use crate::{
    sink::{STATE_TABLE, SinkInfo},
    stored::{Due, SyncedColumn, SyncedTable, TableRef},
};

/// How many capture instances a table can have.
const INSTANCES: usize = 2;

/// The settings of a sync.
pub fn settings(context: &JobContext) -> Result<&v1::SyncSettings> {
    match &context.job.kind {
        Some(Kind::Sync(sync)) => Ok(sync),
        _ => Err(Error::invalid("the job is no sync; set its field `sync`")),
    }
}

/// The table that a name in the settings means. A name with no schema means the table in "dbo", or
/// else the only table of that name.
pub fn find<'a>(tables: &'a [Table], listed: &str) -> Result<&'a Table> {
    let wanted: TableName = listed.parse()?;
    let is_alike = |table: &&Table| {
        name::matches(&table.schema, &wanted.schema) && name::matches(&table.name, &wanted.table)
    };
    let exact = tables.iter().find(|table| table.full_name() == wanted);
    if let Some(table) = exact.or_else(|| tables.iter().find(is_alike)) {
        return Ok(table);
    }
    let is_bare = format!("{DEFAULT_SCHEMA}.{listed}").parse::<TableName>().is_ok();
    let namesakes = tables.iter().filter(|table| name::matches(&table.name, &wanted.table));
    let advice = match Vec::from_iter(namesakes)[..] {
        [only] if is_bare => return Ok(only),
        [] => "name it as schema.table".into(),
        ref all => {
            let names = Vec::from_iter(all.iter().map(|table| table.full_name().to_string()));
            format!("name it as {}", names.join(" or "))
        }
    };
    let message = format!("there is no table {}; {advice}", excerpt(listed));
    Err(Error::new(Reason::UnknownTable, message))
}

/// Whether `all` means the table of this name.
pub fn is_meant(sync: &v1::SyncSettings, table: &TableName) -> bool {
    sync.all && !is_state(&table.table) && !Patterns::new(&sync.except).matches(table)
}

/// The settings of the table with this listed name, if the sync has that table.
pub fn rules(sync: &v1::SyncSettings, listed: &str) -> Option<SyncTable> {
    let plain = || SyncTable { table: listed.into(), ..SyncTable::default() };
    let meant = || listed.parse().is_ok_and(|name| is_meant(sync, &name)).then(plain);
    sync.tables.iter().find(|rules| rules.table == listed).cloned().or_else(meant)
}

/// Whether a table has a name that syncs use for their state.
pub fn is_state(table: &str) -> bool {
    name::fold(table).starts_with(STATE_TABLE)
}

/// Whether the instance with this schema captures `table`.
pub fn captures(schema: &v1::ChangeSchema, table: &Table) -> bool {
    schema.table_schema == table.schema && schema.table_name == table.name
}

/// A capture instance with all rows and columns of a table. An instance keyed by the primary key is
/// preferred.
pub fn instance_of<'a>(instances: &'a [Instance], table: &Table) -> Option<&'a v1::ChangeSchema> {
    let whole = instances.iter().filter(|own| own.all_columns && own.filter.is_empty());
    let schemas = whole.filter_map(|instance| instance.schema.as_ref());
    schemas
        .filter(|own| !own.keys_only && captures(own, table))
        .min_by_key(|own| own.key != table.primary_key)
}

/// The transaction that creates a capture instance for each of `tables` that has no usable one.
pub fn capture_missing(instances: &[Instance], tables: &[Table]) -> Transaction {
    let mut enable = Transaction::new();
    let names = instances.iter().filter_map(|own| Some(own.schema.as_ref()?.instance.clone()));
    let mut taken = Vec::from_iter(names);
    for table in tables.iter().filter(|own| instance_of(instances, own).is_none()) {
        let mut instance = format!("{}_{}", table.schema, table.name);
        if instance.chars().count() > sillage_proto::limits::INSTANCE_NAME_CHARS
            || taken.iter().any(|other| name::matches(other, &instance))
        {
            instance = format!("sync_{}", table.id);
        }
        taken.push(instance.clone());
        let table = table.full_name().to_string();
        let one = v1::EnableCapture { table, instance, if_not_exists: true, ..Default::default() };
        enable =
            enable.enable_database_capture().operation(v1::operation::Kind::EnableCapture(one));
    }
    enable
}

/// The key of the capture instance that feeds a table, or that would.
pub fn key<'a>(instances: &'a [Instance], table: &'a Table) -> Result<&'a [String]> {
    if let Some(instance) = instance_of(instances, table) {
        return Ok(&instance.key);
    }
    let schemas = instances.iter().filter_map(|instance| instance.schema.as_ref());
    match schemas.filter(|own| captures(own, table)).count() {
        ..INSTANCES => Ok(default_key(table)),
        _ => Err(fatal(format!(
            "{} has two capture instances, and neither has all of its rows and columns; \
             disable one",
            table.full_name()
        ))),
    }
}

/// The key that an instance would get if it were enabled now.
fn default_key(table: &Table) -> &[String] {
    let is_required = |own: &String| table.columns.iter().any(|c| c.name == *own && c.not_null);
    let index = table.unique_indexes.iter().find(|index| index.columns.iter().all(is_required));
    index.filter(|_| table.primary_key.is_empty()).map_or(&table.primary_key, |own| &own.columns)
}

fn target_name(
    info: &SinkInfo,
    sync: &v1::SyncSettings,
    rules: &SyncTable,
    table: &Table,
) -> Result<TableRef> {
    let mapped = sync.schemas.iter().find(|(ours, _)| name::matches(ours, &table.schema));
    let mapped = mapped.map(|(_, theirs)| theirs);
    let own = if rules.target.is_empty() { &table.name } else { &rules.target };
    let name = match (&info.default_schema, mapped) {
        (None, Some(prefix)) if rules.target.is_empty() => {
            TableRef { schema: String::new(), table: format!("{prefix}_{own}") }
        }
        (None, _) => TableRef { schema: String::new(), table: own.clone() },
        (Some(_), _) if rules.target.contains('.') => {
            let TableName { schema, table } = rules.target.parse()?;
            TableRef { schema, table }
        }
        (Some(default), _) => {
            let unmapped = if table.schema == DEFAULT_SCHEMA { default } else { &table.schema };
            TableRef { schema: mapped.unwrap_or(unmapped).clone(), table: own.clone() }
        }
    };
    if is_state(&name.table) {
        return Err(fatal(format!("syncs keep their state in {name}; use --rename-table")));
    }
    check_name(info, &name.table, "--rename-table")?;
    if info.default_schema.is_some() {
        check_name(info, &name.schema, "--rename-schema")?;
    }
    Ok(name)
}

/// Refuses a name that the target cannot have. `option` says how to choose another.
pub fn check_name(info: &SinkInfo, name: &str, option: &str) -> Result<()> {
    if (info.refuses_name)(name) || name.is_empty() || name.contains('\0') {
        let name = excerpt(name);
        return Err(fatal(format!("the target cannot have the name {name}; use {option}")));
    }
    Ok(())
}

/// The target's name for a column that is new to the sync, or `None` if it is left out.
pub fn column_name<'a>(
    rules: &'a SyncTable,
    all: &[Column],
    column: &'a Column,
) -> Option<Cow<'a, str>> {
    let names = all.iter().map(|column| &*column.name);
    let means =
        |text| name::position(names.clone(), text).is_some_and(|at| all[at].id == column.id);
    let mapped = rules.column_names.iter().find(|(ours, _)| means(ours));
    let is_out = rules.excluded_columns.iter().any(|excluded| means(excluded));
    (!is_out)
        .then(|| mapped.map_or_else(|| log::default_name(all, column), |(_, theirs)| theirs.into()))
}

/// The rules for a table that replaces the dropped table `former`. It keeps the renames and
/// exclusions of `former`, whose columns may have been renamed since the rules were written.
pub fn inherit(
    rules: &SyncTable,
    former: Option<&SyncedTable>,
    table: &Table,
) -> Result<SyncTable> {
    let mut rules = rules.clone();
    let Some(former) = former else { return Ok(rules) };
    let has = |own: &str| table.columns.iter().any(|column| name::matches(&column.name, own));
    let old = || former.columns.iter().map(|own| &own.name).chain(former.excluded_names.values());
    let new = table.columns.iter().find(|new| old().all(|old| !name::matches(old, &new.name)));
    if let Some((lost, new)) = former.excluded_names.values().find(|own| !has(own)).zip(new) {
        return Err(fatal(format!(
            "{} was made anew without the excluded column {}, which may now be {}; drop the sync, \
             and add it again with the columns to exclude",
            rules.table,
            excerpt(lost),
            excerpt(&new.name)
        )));
    }
    let renamed = former.columns.iter().filter(|own| own.name != own.target);
    rules.column_names.extend(renamed.map(|own| (own.name.clone(), own.target.clone())));
    rules.column_names.retain(|own, _| has(own));
    rules.excluded_columns.extend(former.excluded_names.values().cloned());
    rules.excluded_columns.retain(|own| has(own));
    Ok(rules)
}

/// The state of a table that has not been loaded yet. Its `instance` is still empty.
pub fn new_table(
    info: &SinkInfo,
    sync: &v1::SyncSettings,
    rules: &SyncTable,
    table: &Table,
    key: &[String],
) -> Result<SyncedTable> {
    let ours = table.full_name();
    for named in rules.excluded_columns.iter().chain(rules.column_names.keys()) {
        if name::position(table.columns.iter().map(|column| &*column.name), named).is_none() {
            let named = excerpt(named);
            return Err(fatal(format!("{ours} has no column {named}; name one that it has")));
        }
    }
    let (mut columns, mut excluded) = (Vec::<SyncedColumn>::new(), BTreeMap::new());
    let (all, key) = match sync.log {
        true => (&log::columns(&table.columns), &*log::key()),
        false => (&table.columns, key),
    };
    for column in all {
        match column_name(rules, all, column).as_deref() {
            Some(target) if columns.iter().any(|own| name::matches(&own.target, target)) => {
                let name = excerpt(target);
                let why =
                    format!("two columns of {ours} would be called {name}; use --rename-column");
                return Err(fatal(why));
            }
            Some(target) => {
                check_name(info, target, "--rename-column")?;
                columns.push(SyncedColumn::new(column, target));
            }
            None => drop(excluded.insert(column.id, column.name.clone())),
        }
    }
    if columns.is_empty() {
        let cause = format!("all columns of {ours} are left out; leave the table out instead");
        return Err(fatal(cause));
    }
    Ok(SyncedTable {
        listed: rules.table.clone(),
        id: table.id,
        instance: String::new(),
        target: target_name(info, sync, rules, table)?,
        key: key_ids(&columns, key).map_err(|name| {
            fatal(format!("{} is in the key of {ours}; do not leave it out", excerpt(name)))
        })?,
        columns,
        excluded: excluded.keys().copied().collect(),
        excluded_names: excluded,
        kept: Vec::new(),
        due: Some(Due::default()),
        fingerprint: Vec::new(),
        ahead: None,
        logged_after: None,
    })
}

/// The ids of the key's columns, or the name of one that is left out.
pub fn key_ids<'a>(columns: &[SyncedColumn], key: &'a [String]) -> Result<Vec<u32>, &'a String> {
    let id = |name: &'a String| {
        columns.iter().find(|own| own.name == *name).map(|own| own.id).ok_or(name)
    };
    key.iter().map(id).collect()
}

/// Lists each table that `all` has found under the name that it has now, which frees the old name.
pub fn relist(sync: &v1::SyncSettings, synced: &mut [SyncedTable], ours: &[Table]) {
    let names = BTreeMap::from_iter(ours.iter().map(|own| (own.id, own.full_name())));
    let is_named = |listed: &str| sync.tables.iter().any(|rules| rules.table == listed);
    for table in synced.iter_mut().filter(|own| !is_named(&own.listed)) {
        let now =
            names.get(&table.id).filter(|name| is_meant(sync, name)).map(TableName::to_string);
        if let Some(now) = now.filter(|now| !is_named(now)) {
            table.listed = now;
        }
    }
}
