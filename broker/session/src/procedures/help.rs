//! The procedures that describe instances.

use sillage_capture::InstanceHistory;
use sillage_sql::Datum;
use sillage_storage::fault::Result;

use super::{Call, capture, numbered, refusal};
use crate::system::{Builtins, COLUMN_TYPES, Rows, column_types, datums};

pub const INSTANCES: &str = "source_schema source_table capture_instance object_id:long source_object_id:long start_lsn:lsn \
    end_lsn:lsn supports_net_changes:flag has_drop_pending:flag role_name index_name filegroup_name create_date:time \
    index_column_list captured_column_list";
pub const HISTORY: &str = "source_schema source_table capture_instance required_column_update:flag ddl_command ddl_lsn:lsn ddl_time:time";

pub fn column_names() -> String {
    format!(
        "source_schema source_table capture_instance column_name column_id:int column_ordinal:int {COLUMN_TYPES}"
    )
}

/// A row that starts with the names of an instance.
fn named(instance: &InstanceHistory, rest: impl IntoIterator<Item = Vec<Datum>>) -> Vec<Datum> {
    let schema = instance.schema();
    datums![&*schema.table_schema, &*schema.table_name, &*schema.instance]
        .into_iter()
        .chain(rest.into_iter().flatten())
        .collect()
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> Option<String> {
    names
        .map(|name| format!("[{}]", name.replace(']', "]]")))
        .reduce(|all, name| all + ", " + &name)
}

pub fn instances(call: &mut Call<'_, '_>) -> Result<Rows> {
    let table = match (call.text("source_schema"), call.text("source_name")) {
        (None, None) => None,
        (Some(_), Some(_)) => Some(capture::source(call)?),
        _ => {
            return Err(refusal(
                22972,
                "only one of @source_schema and @source_name is given; give both, or neither",
            ));
        }
    };
    call.look(|it, rights| {
        let table =
            table.map(|name| it.database.table(&name).map(|table| table.def.id)).transpose()?;
        let wanted = it
            .readable(rights)?
            .into_iter()
            .filter(|instance| table.is_none_or(|id| id == instance.def.table));
        let row = |instance: &InstanceHistory| {
            let schema = instance.schema();
            let lists = datums![
                list(schema.key.iter()),
                list(schema.columns.iter().map(|column| &column.name))
            ];
            named(
                instance,
                [datums![instance.def.id, instance.def.table], it.instance_facts(instance), lists],
            )
        };
        Ok(wanted.map(row).collect())
    })
}

fn of_instance(call: &mut Call<'_, '_>, rows: fn(&InstanceHistory) -> Rows) -> Result<Rows> {
    let name = call.text("capture_instance").unwrap_or_default().trim_end().to_owned();
    call.look(|it, rights| it.instance(&name, rights).map(rows))
        .map_err(|fault| numbered(fault, |_| Some(22981)))
}

pub fn captured_columns(call: &mut Call<'_, '_>) -> Result<Rows> {
    of_instance(call, |instance| {
        let columns = (1..).zip(crate::system::all_columns(instance));
        columns
            .map(|(n, (column, _))| {
                named(instance, [datums![&*column.name, column.id, n], column_types(&column)])
            })
            .collect()
    })
}

pub fn history(call: &mut Call<'_, '_>) -> Result<Rows> {
    of_instance(call, |instance| {
        Builtins::alterations(instance).map(|row| named(instance, [row])).collect()
    })
}
