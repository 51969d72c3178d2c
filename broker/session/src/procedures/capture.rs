//! The procedures that enable and disable capture for a database or a table.

use sillage_proto::{
    Reason, excerpt,
    name::{TableName, matches},
    v1::{DisableCapture, EnableCapture, Privilege, disable_capture::Target, operation::Kind},
};
use sillage_sql::syntax::Script;
use sillage_storage::fault::Result;

use super::call::{Call, numbered, refusal};
use crate::system::Rows;

pub const ENABLE: &str = "source_schema! source_name! capture_instance supports_net_changes:int role_name! index_name \
    captured_column_list filegroup_name allow_partition_switch:int filter keys_only:int";

pub fn enable_database(call: &mut Call<'_, '_>) -> Result<Rows> {
    let was_enabled = call.read(|sys, _| Ok(sys.database.capture_enabled))?;
    let rows = call.apply(Kind::EnableDatabaseCapture(Default::default()))?;
    if was_enabled {
        call.cx.notice("capture is enabled for the database already")?;
    }
    Ok(rows)
}

pub fn disable_database(call: &mut Call<'_, '_>) -> Result<Rows> {
    call.apply(Kind::DisableDatabaseCapture(Default::default()))
}

/// Returns the table that `@source_schema` and `@source_name` name, after checking that it exists
/// and that the database has capture enabled.
pub fn source_table(call: &mut Call<'_, '_>) -> Result<String> {
    call.read(|sys, _| Ok(sys.check_enabled()?))?;
    let [schema, table] =
        ["source_schema", "source_name"].map(|name| call.text(name).unwrap_or_default());
    if schema.is_empty() || table.is_empty() {
        let message = "@source_schema or @source_name is NULL or empty; name the table";
        return Err(refusal(22963, message));
    }
    if matches(schema, "cdc") {
        let message = "the tables of the schema cdc cannot be captured; name one of your own";
        return Err(refusal(22974, message));
    }
    let name = TableName::new(schema, table).to_string();
    call.read(|sys, _| {
        Ok(sys.database.table(&name).map(drop).map_err(|error| error.with("number", 22931))?)
    })?;
    Ok(name)
}

pub fn enable_table(call: &mut Call<'_, '_>) -> Result<Rows> {
    let table = source_table(call)?;
    let text = |name| call.trimmed(name);
    if call.text("role_name").is_some() && text("role_name").is_empty() {
        return Err(refusal(22907, "@role_name is empty; name a role, or give NULL for no gate"));
    }
    let columns = call.text("captured_column_list").map(Script::parse_names).transpose();
    let columns = columns.map_err(|_| refusal(22965, "@captured_column_list is no list of names; part them with commas, and close each [ or \""))?;
    if let Some(reserved) = columns.iter().flatten().find(|name| name.starts_with("__$")) {
        let message =
            format!("{} is a column of every change table; leave it out", excerpt(reserved));
        return Err(refusal(22975, message));
    }
    let enable = EnableCapture {
        table,
        instance: text("capture_instance"),
        columns: columns.unwrap_or_default(),
        index: text("index_name"),
        if_not_exists: false,
        filegroup: Some(text("filegroup_name"))
            .filter(|name| !matches(name, "primary"))
            .unwrap_or_default(),
        role: text("role_name"),
        filter: text("filter"),
        keys_only: call.int("keys_only").is_some_and(|flag| flag != 0),
        supports_net_changes: call.int("supports_net_changes").map(|flag| flag != 0),
    };
    call.apply(Kind::EnableCapture(enable)).map_err(|fault| {
        numbered(fault, |reason| (reason == Reason::UnknownFilegroup).then_some(22973))
    })
}

pub fn disable_table(call: &mut Call<'_, '_>) -> Result<Rows> {
    let (table, instance) = (source_table(call)?, call.trimmed("capture_instance"));
    let target = call.read(|sys, rights| {
        let found = sys.database.table(&table)?;
        rights.on_table(Privilege::Control, found)?;
        let mut own = sys.database.instances().filter(|def| def.table == found.def.id).peekable();
        if own.peek().is_none() || matches(&instance, "all") {
            return Ok(Target::Table(table.clone()));
        }
        if own.any(|def| matches(&def.schema.instance, &instance)) {
            return Ok(Target::Instance(instance.clone()));
        }
        let (table, instance) = (found.quoted(), excerpt(&instance));
        let advice = "name one of its own, or 'all'";
        Err(refusal(22960, format!("table {table} has no instance {instance}; {advice}")))
    })?;
    call.apply(Kind::DisableCapture(DisableCapture { target: Some(target) }))
}
