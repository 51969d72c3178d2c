//! `sp_rename` and the procedures for role members: T-SQL's spelling of ALTER TABLE and GRANT.

use sillage_proto::{
    Error,
    name::{DEFAULT_SCHEMA, TableName},
    v1::{AlterTable, RenameColumn, alter_table::Action, operation::Kind},
};
use sillage_sql::{
    error::unsupported,
    syntax::{self, Script},
};
use sillage_storage::fault::Result;

use super::call::Call;
use crate::system::Rows;

pub fn rename(call: &mut Call<'_, '_>) -> Result<Rows> {
    let [old, name, kind] = ["objname", "newname", "objtype"]
        .map(|name| call.text(name).unwrap_or_default().to_owned());
    let old = Script::parse_name(&old)?;
    let (table, action) = match (&*kind.to_uppercase(), &old.schema) {
        ("COLUMN", Some(table)) => {
            let schema = old.database.as_deref().unwrap_or(DEFAULT_SCHEMA);
            let table = TableName::new(schema, table);
            (table, Action::RenameColumn(RenameColumn { column: old.name, name }))
        }
        ("COLUMN", None) => {
            return Err(Error::invalid("@objname has no table; write 'table.column'").into());
        }
        ("" | "OBJECT", _) => {
            old.check_database(&call.cx.session.database)?;
            (old.table(), Action::RenameTo(name))
        }
        (other, _) => return Err(unsupported(format!("sp_rename of the kind {other}")).into()),
    };
    let (table, action) = (table.to_string(), Some(action));
    call.apply(Kind::AlterTable(AlterTable { table, action, ..AlterTable::default() }))
}

pub fn membership(call: &mut Call<'_, '_>, revoke: bool) -> Result<Rows> {
    let [role, member] = ["rolename", "membername"].map(|name| call.text(name).unwrap_or_default());
    call.apply(syntax::membership(role, member, revoke))
}
