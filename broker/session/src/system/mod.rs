//! The system objects that SQL shows beside hosted tables: the schemas `cdc`, `sys`,
//! `information_schema` and `pg_catalog`, and the past of tables. This module resolves a name to the submodule that serves it.
//!
//! A statement sees changes as of its snapshot, just as it sees tables. So it first waits for the
//! log reader to reach the snapshot, unless the capture job is stopped.

mod builtins;
mod capture;
mod catalog;
mod change_rows;
mod functions;
mod objects;
mod past;
mod postgres;
mod rows;
mod scans;

pub use builtins::Builtins;
pub use capture::{COLUMN_TYPES, all_columns, alterations, column_types, instance_facts};
pub use functions::VERSION;
pub(crate) use rows::{Rows, columns, datums, flag, lsn, typed};
use sillage_core::{
    System,
    state::{Rights, Table, past::Tick},
};
use sillage_sql::{
    CHANGETABLE, Datum, Flow, Function, Handle, Host, Relation, Scan, Sink, When, syntax::Name,
};
use sillage_storage::fault::Result;

impl System for Builtins<'_> {
    fn relation(&self, name: &Name, rights: &Rights, host: &dyn Host) -> Result<Option<Relation>> {
        self.check_current(name)?;
        let (schema, table) =
            (name.schema.as_deref().unwrap_or_default().to_lowercase(), name.name.to_lowercase());
        match schema.as_str() {
            CHANGETABLE => change_rows::tracked(self, &name.name, rights).map(Some),
            "cdc" => capture::view(self, &table, rights)?
                .map_or_else(|| change_rows::find(self, &table, rights), |found| Ok(Some(found))),
            "pg_catalog" => postgres::view(self, &table, rights, host),
            "sys" if table.starts_with("dm_cdc_") => scans::view(self, &table, rights),
            _ => Ok(catalog::view(self, &format!("{schema}.{table}"), rights)),
        }
    }

    fn past(&self, table: &Table, when: When, rights: &Rights) -> Result<Relation> {
        past::relation(self, table, when, rights)
    }

    fn function(&self, name: &Name, rights: &Rights) -> Result<Option<Function>> {
        self.check_current(name)?;
        Ok(functions::find(name, rights).or_else(|| postgres::function(name, rights)))
    }

    fn scan(&self, scan: &Scan<'_>, tick: Tick<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        if let Some(source) = scan.relation.handle.downcast_ref() {
            return change_rows::scan(self, source, scan, sink);
        } else if let Some(rows) = scan.relation.handle.downcast_ref() {
            return past::scan(rows, scan, tick, sink);
        }
        let mut rows = scan.relation.handle.downcast_ref::<Rows>().map_or(&[][..], Vec::as_slice);
        // A listing that has a key is sorted by its first column.
        if let Some(wanted) = scan.seek.as_ref().and_then(|seek| seek.equal.first()) {
            rows = &rows[rows.partition_point(|row| row[0] < *wanted)
                ..rows.partition_point(|row| row[0] <= *wanted)];
        }
        for row in rows {
            if sink(row.clone())?.is_break() {
                return Ok(Flow::Break(()));
            }
        }
        Ok(Flow::Continue(()))
    }

    fn call(&self, function: &Handle, arguments: &[Datum]) -> Result<Datum> {
        functions::call(self, function, arguments)
    }
}
