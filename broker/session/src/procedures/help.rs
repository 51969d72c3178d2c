//! The procedures that describe capture instances: their settings, columns and DDL history.

use sillage_capture::InstanceHistory;
use sillage_sql::Datum;
use sillage_storage::fault::Result;

use super::{
    call::{Call, numbered, refusal},
    capture,
};
use crate::system::{
    COLUMN_TYPES, Rows, all_columns, alterations, column_types, datums, instance_facts,
};

pub const INSTANCES: &str = "source_schema source_table capture_instance object_id:long source_object_id:long start_lsn:lsn \
    end_lsn:lsn supports_net_changes:flag has_drop_pending:flag role_name index_name filegroup_name create_date:time \
    index_column_list captured_column_list";
pub const HISTORY: &str = "source_schema source_table capture_instance required_column_update:flag ddl_command ddl_lsn:lsn ddl_time:time";

pub fn column_names() -> String {
    format!(
        "source_schema source_table capture_instance column_name column_id:int column_ordinal:int {COLUMN_TYPES}"
    )
}

/// A row that starts with an instance's source schema, source table and name.
fn named(instance: &InstanceHistory, rest: impl IntoIterator<Item = Vec<Datum>>) -> Vec<Datum> {
    let schema = instance.schema();
    let names = datums![&*schema.table_schema, &*schema.table_name, &*schema.instance];
    names.into_iter().chain(rest.into_iter().flatten()).collect()
}

/// Formats names as `[a], [b]`, or as NULL if there are none.
fn list<'a>(names: impl Iterator<Item = &'a String>) -> Option<String> {
    let quoted = names.map(|name| format!("[{}]", name.replace(']', "]]")));
    quoted.reduce(|all, name| all + ", " + &name)
}

pub fn instances(call: &mut Call<'_, '_>) -> Result<Rows> {
    let table = match (call.text("source_schema"), call.text("source_name")) {
        (None, None) => None,
        (Some(_), Some(_)) => Some(capture::source_table(call)?),
        _ => {
            let message =
                "only one of @source_schema and @source_name is given; give both, or neither";
            return Err(refusal(22972, message));
        }
    };
    call.read(|sys, rights| {
        let table =
            table.map(|name| sys.database.table(&name).map(|table| table.def.id)).transpose()?;
        let readable = sys.readable(rights)?.into_iter();
        let wanted = readable.filter(|instance| table.is_none_or(|id| id == instance.def.table));
        let row = |instance: &InstanceHistory| {
            let schema = instance.schema();
            let ids = datums![instance.def.id, instance.def.table];
            let columns = list(schema.columns.iter().map(|column| &column.name));
            let lists = datums![list(schema.key.iter()), columns];
            named(instance, [ids, instance_facts(sys, instance), lists])
        };
        Ok(wanted.map(row).collect())
    })
}

fn of_instance(call: &mut Call<'_, '_>, rows: fn(&InstanceHistory) -> Rows) -> Result<Rows> {
    let name = call.trimmed("capture_instance");
    call.read(|sys, rights| sys.instance(&name, rights).map(rows))
        .map_err(|fault| numbered(fault, |_| Some(22981)))
}

pub fn captured_columns(call: &mut Call<'_, '_>) -> Result<Rows> {
    of_instance(call, |instance| {
        let rows = (1..).zip(all_columns(instance)).map(|(n, (column, _))| {
            named(instance, [datums![&*column.name, column.id, n], column_types(&column)])
        });
        rows.collect()
    })
}

pub fn history(call: &mut Call<'_, '_>) -> Result<Rows> {
    of_instance(call, |instance| alterations(instance).map(|row| named(instance, [row])).collect())
}
