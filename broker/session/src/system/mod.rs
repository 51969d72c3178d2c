//! What SQL shows beside hosted tables: the schemas `cdc`, `sys` and `information_schema`.
//!
//! A statement sees changes as of its snapshot, as it does tables. It first waits for the log reader
//! to come that far, unless the capture job is stopped.

mod capture;
mod catalog;
mod change_rows;
mod functions;
mod scans;

use std::{cell::OnceCell, ops::ControlFlow, sync::Arc};

pub use capture::{COLUMN_TYPES, column_types};
pub use change_rows::all_columns;
use sillage_capture::{Changes, InstanceHistory};
use sillage_core::{
    System, Transaction,
    state::{Catalog, Database, Rights},
};
use sillage_proto::{
    Error, Lsn, Reason, excerpt,
    name::matches,
    v1::{Column, TypeKind as T},
};
use sillage_sql::{CHANGETABLE, Datum, Flow, Function, Handle, Relation, Scan, Sink, syntax::Name};
use sillage_storage::fault::Result;

use crate::Cluster;

pub type Rows = Vec<Vec<Datum>>;

/// Makes a row of anything that converts to values.
macro_rules! datums {
    ($($value:expr),* $(,)?) => { vec![$(sillage_sql::Datum::from($value)),*] };
}
pub(crate) use datums;

pub const NULL: Datum = Datum::Null;

/// A flag, as SQL Server's `bit` reads in a result.
pub fn flag(is_set: bool) -> i32 {
    is_set.into()
}

/// NULL for empty text.
pub fn optional(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// Reads names with types, such as `id:int name`. A name alone is text.
pub fn typed(list: &str) -> impl Iterator<Item = (&str, T)> {
    list.split_whitespace().map(|item| match item.split_once(':') {
        None => (item, T::Text),
        Some((name, "flag")) => (name, T::Int16),
        Some((name, "int")) => (name, T::Int32),
        Some((name, "long")) => (name, T::Int64),
        Some((name, "time")) => (name, T::Timestamp),
        Some((name, _)) => (name, T::Bytes),
    })
}

pub fn columns(list: &str) -> Vec<Column> {
    typed(list).map(|(name, kind)| Column::new(name, kind)).collect()
}

fn listing(list: &str, rows: Rows) -> Relation {
    Relation { columns: columns(list), keys: Vec::new(), parameters: None, handle: Arc::new(rows) }
}

/// Reads an LSN. `None` for NULL.
pub fn lsn(value: &Datum) -> Result<Option<Lsn>, Error> {
    let read = |bytes: &[u8]| {
        let advice = || {
            Error::invalid(format!("{} is not an LSN; give 10 bytes", excerpt(&value.to_string())))
        };
        bytes.try_into().map(Lsn::from_bytes).map_err(|_| advice())
    };
    value.as_bytes().map(read).transpose()
}

/// All of it, for one statement.
pub struct Builtins<'a> {
    pub cluster: &'a dyn Cluster,
    catalog: Arc<Catalog>,
    pub database: Arc<Database>,
    snapshot: Lsn,
    captured: OnceCell<Captured<'a>>,
}

/// A database's changes as of the snapshot.
pub struct Captured<'a> {
    pub changes: &'a Changes,
    pub max_lsn: Lsn,
    pub instances: Vec<InstanceHistory>,
}

impl<'a> Builtins<'a> {
    pub fn new(
        cluster: &'a dyn Cluster,
        work: &Transaction,
        database: &str,
    ) -> Result<Builtins<'a>> {
        let catalog = work.catalog().clone();
        let database = catalog.database(database)?.clone();
        Ok(Builtins {
            cluster,
            catalog,
            database,
            snapshot: work.view().lsn,
            captured: OnceCell::new(),
        })
    }

    pub fn check_enabled(&self) -> Result<(), Error> {
        if self.database.capture_enabled {
            return Ok(());
        }
        let message = format!(
            "capture is not enabled for database {}; EXEC sys.sp_cdc_enable_db",
            excerpt(&self.database.name)
        );
        Err(Error::new(Reason::CaptureDisabled, message).with("number", 22901))
    }

    pub fn captured(&self) -> Result<&Captured<'a>> {
        if let Some(known) = self.captured.get() {
            return Ok(known);
        }
        self.check_enabled()?;
        let name = &self.database.name;
        let changes = self.cluster.changes(name, self.snapshot.index())?;
        let (max_lsn, mut instances) = changes.histories(name, self.snapshot)?;
        instances.retain(|found| {
            self.database
                .instance(&found.def.schema.instance)
                .is_ok_and(|def| def.id == found.def.id)
        });
        Ok(self.captured.get_or_init(|| Captured { changes, max_lsn, instances }))
    }

    /// The instances that the user may read.
    pub fn readable(&self, rights: &Rights) -> Result<Vec<&InstanceHistory>> {
        let instances = self.captured()?.instances.iter();
        Ok(instances
            .filter(|instance| rights.on_changes(&self.database, &instance.def).is_ok())
            .collect())
    }

    /// An instance that the user may read.
    pub fn instance(&self, name: &str, rights: &Rights) -> Result<&InstanceHistory> {
        let (captured, database) = (self.captured()?, &self.database.name);
        let found =
            captured.instances.iter().find(|instance| matches(&instance.def.schema.instance, name));
        let missing = || {
            captured
                .changes
                .missing_instance(database, name)
                .unwrap_or_else(|| Error::unknown_instance(name, database))
        };
        let found = found.ok_or_else(missing)?;
        rights.on_changes(&self.database, &found.def).map_err(|error| error.with("number", 229))?;
        Ok(found)
    }
}

impl System for Builtins<'_> {
    fn relation(&self, name: &Name, rights: &Rights) -> Result<Option<Relation>> {
        let (schema, table) =
            (name.schema.as_deref().unwrap_or_default().to_lowercase(), name.name.to_lowercase());
        match schema.as_str() {
            CHANGETABLE => self.tracked_changes(&name.name, rights).map(Some),
            "cdc" => self
                .capture_catalog(&table, rights)?
                .map_or_else(|| self.change_relation(&table, rights), |found| Ok(Some(found))),
            "sys" if table.starts_with("dm_cdc_") => self.scan_view(&table, rights),
            _ => Ok(self.catalog_view(&format!("{schema}.{table}"), rights)),
        }
    }

    fn function(&self, name: &Name, rights: &Rights) -> Result<Option<Function>> {
        Ok(functions::find(name, rights))
    }

    fn scan(&self, scan: &Scan<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        if let Some(source) = scan.relation.handle.downcast_ref() {
            return self.scan_changes(source, scan, sink);
        }
        for row in scan.relation.handle.downcast_ref::<Rows>().into_iter().flatten() {
            if sink(row.clone())?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn call(&self, function: &Handle, arguments: &[Datum]) -> Result<Datum> {
        functions::call(self, function, arguments)
    }
}
