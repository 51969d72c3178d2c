//! The system objects that SQL shows beside hosted tables: the schemas `cdc`, `sys` and
//! `information_schema`. This module resolves a name to the submodule that serves it.
//!
//! A statement sees changes as of its snapshot, just as it sees tables. So it first waits for the
//! log reader to reach the snapshot, unless the capture job is stopped.

mod builtins;
mod capture;
mod catalog;
mod change_rows;
mod functions;
mod rows;
mod scans;

pub use builtins::Builtins;
pub use capture::{COLUMN_TYPES, all_columns, alterations, column_types, instance_facts};
pub use functions::VERSION;
pub(crate) use rows::{Rows, columns, datums, flag, lsn, typed};
use sillage_core::{System, state::Rights};
use sillage_sql::{CHANGETABLE, Datum, Flow, Function, Handle, Relation, Scan, Sink, syntax::Name};
use sillage_storage::fault::Result;

impl System for Builtins<'_> {
    fn relation(&self, name: &Name, rights: &Rights) -> Result<Option<Relation>> {
        self.check_current(name)?;
        let (schema, table) =
            (name.schema.as_deref().unwrap_or_default().to_lowercase(), name.name.to_lowercase());
        match schema.as_str() {
            CHANGETABLE => change_rows::tracked(self, &name.name, rights).map(Some),
            "cdc" => capture::view(self, &table, rights)?
                .map_or_else(|| change_rows::find(self, &table, rights), |found| Ok(Some(found))),
            "sys" if table.starts_with("dm_cdc_") => scans::view(self, &table, rights),
            _ => Ok(catalog::view(self, &format!("{schema}.{table}"), rights)),
        }
    }

    fn function(&self, name: &Name, rights: &Rights) -> Result<Option<Function>> {
        self.check_current(name)?;
        Ok(functions::find(name, rights))
    }

    fn scan(&self, scan: &Scan<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        if let Some(source) = scan.relation.handle.downcast_ref() {
            return change_rows::scan(self, source, scan, sink);
        }
        for row in scan.relation.handle.downcast_ref::<Rows>().into_iter().flatten() {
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
