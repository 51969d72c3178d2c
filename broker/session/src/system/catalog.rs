//! The catalog views of `sys` and `information_schema`. Each lists only the tables and views on
//! which the user has a privilege.

use std::collections::BTreeSet;

use sillage_core::state::Rights;
use sillage_proto::v1::{Column, Privilege};
use sillage_sql::Relation;

use super::{
    builtins::Builtins,
    capture::{COLUMN_TYPES, column_types},
    rows::{datums, flag, listing, optional, schema_id},
};

/// Finds a view by its lower-case, schema-qualified name.
pub fn view(sys: &Builtins<'_>, name: &str, rights: &Rights) -> Option<Relation> {
    let database = &sys.database;
    let tables =
        || database.tables().filter(|table| rights.sees(table).is_ok()).map(|table| &table.def);
    let views = || database.views().filter(|view| rights.on_view(Privilege::Select, view).is_ok());
    let columns = || {
        tables().flat_map(|def| {
            (1..).zip(&def.columns).map(move |(n, column): (i32, &Column)| (def, n, column))
        })
    };
    Some(match name {
        "sys.databases" => {
            let all = sys.catalog.databases();
            let rows = all.map(|each| datums![&*each.name, each.id, flag(each.capture_enabled)]);
            listing("name database_id:long is_cdc_enabled:flag", rows.collect())
        }
        "sys.schemas" => listing(
            "name schema_id:long",
            database.schemas.values().map(|name| datums![&**name, schema_id(name)]).collect(),
        ),
        "sys.tables" => {
            let captured = BTreeSet::from_iter(database.instances().map(|instance| instance.table));
            let rows = tables().map(|def| {
                let is_tracked = flag(captured.contains(&def.id));
                datums![&*def.name, def.id, schema_id(&def.schema), &*def.schema, is_tracked]
            });
            let names = "name object_id:long schema_id:long schema_name is_tracked_by_cdc:flag";
            listing(names, rows.collect())
        }
        "sys.views" => {
            let rows = views()
                .map(|def| datums![&*def.view.name, def.id, &*def.view.schema, &*def.view.query]);
            listing("name object_id:long schema_name definition", rows.collect())
        }
        "sys.triggers" => {
            let triggers =
                tables().flat_map(|def| def.triggers.iter().map(|each| (def.id, &each.trigger)));
            let rows = triggers.map(|(id, each)| datums![&*each.name, id, &*each.body]);
            listing("name parent_id:long definition", rows.collect())
        }
        "sys.columns" => {
            let rows = columns().map(|(def, _, column)| {
                let is_identity = flag(column.identity.is_some());
                datums![def.id, &*column.name, column.id, flag(!column.not_null), is_identity]
            });
            let names = "object_id:long name column_id:int is_nullable:flag is_identity:flag";
            listing(names, rows.collect())
        }
        "information_schema.tables" => {
            let own = tables()
                .map(|def| datums![&*database.name, &*def.schema, &*def.name, "BASE TABLE"]);
            let views = views()
                .map(|def| datums![&*database.name, &*def.view.schema, &*def.view.name, "VIEW"]);
            listing("table_catalog table_schema table_name table_type", own.chain(views).collect())
        }
        "information_schema.columns" => {
            let rows = columns().map(|(def, n, column)| {
                let default = optional(&column.default_expression);
                let nullable = if column.not_null { "NO" } else { "YES" };
                let table = datums![&*database.name, &*def.schema, &*def.name];
                [table, datums![&*column.name, n, default, nullable], column_types(column)].concat()
            });
            let names = "table_catalog table_schema table_name column_name ordinal_position:int column_default is_nullable";
            listing(&format!("{names} {COLUMN_TYPES}"), rows.collect())
        }
        _ => return None,
    })
}
