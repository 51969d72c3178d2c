//! Shows a transaction's tables, views and built-in variables to the SQL binder and executor.
//!
//! Names are resolved here, so this is also where a query's `SELECT` rights are checked and its
//! reads are recorded.

use std::{
    borrow::Cow,
    cell::RefCell,
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use bytes::Bytes;
use sillage_log::Id;
use sillage_memory::Memory;
use sillage_proto::{
    Error, Reason, limits,
    name::matches,
    v1::{ColumnType, Privilege, TypeKind, Value},
};
use sillage_sql::{
    CHANGETABLE, Datum, Flow, FromItem, Function, Handle, Host, Key, Owner, Relation, Scan, Seek,
    Sink, Variables, error::instead, syntax::Name,
};
use sillage_storage::fault::Result;

use super::txn::{System, Txn};
use crate::{
    request::sql::deferred,
    state::{Database, Rights, Table, cells, keys, rows::Found},
};

/// What SQL sees beside the catalog.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// `None` in a default, a check constraint or a capture filter.
    pub variables: Option<&'a Variables>,
    /// In a trigger: the rows of `inserted`, and of `deleted`.
    pub transition: Option<&'a [Arc<Transition>; 2]>,
    /// Collects the tables that the SQL names.
    pub named: Option<&'a RefCell<Vec<Id>>>,
}

impl<'a> Surroundings<'a> {
    pub const STORED: Surroundings<'static> =
        Surroundings { variables: None, transition: None, named: None };

    pub fn of(variables: &'a Variables) -> Surroundings<'a> {
        Surroundings { variables: Some(variables), ..Surroundings::STORED }
    }

    pub fn in_trigger(variables: &'a Variables, transition: &'a [Arc<Transition>; 2]) -> Self {
        Surroundings { transition: Some(transition), ..Surroundings::of(variables) }
    }
}

/// Rows that a statement has added to a table, or taken from it.
pub struct Transition {
    pub table: Arc<Table>,
    pub rows: Vec<Bytes>,
}

/// A transaction as the [`Host`] of one SQL statement or expression.
pub struct SqlHost<'a> {
    txn: &'a Txn<'a>,
    around: Surroundings<'a>,
    pub rights: Cow<'a, Rights>,
}

/// A table for SQL. Its first key is its primary key, which has no columns if it has none.
pub fn relation(table: &Arc<Table>) -> Arc<Relation> {
    let key = |places: &[u32], unique, skips_nulls| Key {
        columns: places.iter().map(|&n| n as usize).collect(),
        unique,
        skips_nulls,
    };
    let primary = key(&table.def.primary_key, !table.def.primary_key.is_empty(), false);
    // A table that has link indexes has no others, so the rest keep their places.
    let indexes = table.def.indexes.iter().filter(|index| !index.is_link);
    let indexes = indexes.map(|index| key(&index.columns, !index.shared, !index.shared));
    let keys = [primary].into_iter().chain(indexes).collect();
    let columns = table.def.columns.clone();
    Arc::new(Relation { columns, keys, parameters: None, handle: table.clone() })
}

impl<'a> SqlHost<'a> {
    pub fn new(txn: &'a Txn, around: Surroundings<'a>) -> SqlHost<'a> {
        SqlHost { txn, around, rights: Cow::Borrowed(&txn.rights) }
    }

    fn database(&self, name: &Name) -> Result<&Database> {
        let database = self.txn.draft.catalog.database(self.txn.database)?;
        Ok(name.check_database(&database.name).map(|()| &**database)?)
    }

    fn rights(&self, definer: Option<Owner>) -> Cow<'_, Rights> {
        let principals = &self.txn.draft.catalog.principals;
        definer.map_or(Cow::Borrowed(&self.rights), |owner| Cow::Owned(principals.rights_of(owner)))
    }

    /// The system's relations and functions. SQL that is stored with a table must also run on the
    /// leader, which has none, so it is refused them everywhere.
    fn system(&self, name: &Name) -> Result<&dyn System> {
        let is_stored = self.around.variables.is_none() || self.around.transition.is_some();
        let what = || format!("{name} in a trigger, a filter or a constraint");
        let absent = || instead(what(), "use it in a statement");
        match self.txn.driver.system() {
            _ if is_stored => Err(absent().into()),
            system => Ok(system.ok_or_else(|| deferred(absent()))?),
        }
    }

    fn seek(
        &self,
        table: &Table,
        seek: &Seek<'_>,
        visit: &mut dyn FnMut(Found) -> Result<Flow>,
    ) -> Result<Flow> {
        let index = seek.key.checked_sub(1).map(|place| &table.def.indexes[place]);
        let equal: Vec<Value> = seek.equal.iter().map(Datum::to_value).collect();
        // No key is this long, so one that is cut short bounds the same rows or more.
        let entry = |last: Option<&Datum>| {
            let last = last.map(Datum::to_value);
            let mut entry = table.entry(index, equal.iter().chain(&last)).unwrap_or_default();
            let is_whole = entry.len() <= 2 * limits::KEY_BYTES;
            entry.truncate(2 * limits::KEY_BYTES);
            (entry, is_whole)
        };
        let (prefix, _) = entry(None);
        if equal.len() == table.key_places(index).len() && index.is_none_or(|index| !index.shared) {
            let found = match index {
                Some(_) => table.follow(self.txn, &prefix)?,
                None => table.row_at(self.txn, prefix.into())?,
            };
            return found.map_or(Ok(ControlFlow::Continue(())), visit);
        }
        let edge = |bound: Bound<&Datum>, is_high: bool| match bound {
            Bound::Unbounded if is_high => cells::after(&prefix),
            Bound::Unbounded => prefix.clone(),
            Bound::Included(value) | Bound::Excluded(value) => {
                let (entry, is_whole) = entry(Some(value));
                let takes_it = !is_whole || matches!(bound, Bound::Included(_));
                if takes_it == is_high { cells::after(&entry) } else { entry }
            }
        };
        table.walk(self.txn, index, (&edge(seek.low, false), &edge(seek.high, true)), visit)
    }
}

impl Host for SqlHost<'_> {
    fn resolve(&self, name: &Name, definer: Option<Owner>) -> Result<FromItem> {
        let (database, rights) = (self.database(name)?, self.rights(definer));
        let side = ["inserted", "deleted"]
            .iter()
            .position(|side| name.schema.is_none() && matches(side, &name.name));
        if let Some((side, sides)) = side.zip(self.around.transition).filter(|_| definer.is_none())
        {
            let (columns, handle) = (sides[side].table.def.columns.clone(), sides[side].clone());
            let relation = Relation { columns, keys: Vec::new(), parameters: None, handle };
            return Ok(FromItem::Relation(Arc::new(relation)));
        }
        let wanted = name.table();
        let system_schemas = ["cdc", "sys", "information_schema", "pg_catalog", CHANGETABLE];
        if system_schemas.iter().any(|own| matches(own, &wanted.schema)) {
            let message = format!(
                "there is no {name}; see the SQL reference for the system views that there are"
            );
            let found = self.system(name)?.relation(name, &rights)?;
            let found = found.ok_or_else(|| Error::new(Reason::UnknownTable, message))?;
            return Ok(FromItem::Relation(Arc::new(found)));
        }
        if let Some(def) = database.find_view(&wanted) {
            if self.around.named.is_some() {
                return Err(instead("a view in a capture filter", "name its tables").into());
            }
            rights.on_view(Privilege::Select, def)?;
            return Ok(FromItem::View {
                query: def.view.query.clone(),
                columns: def.view.columns.clone(),
                given: def.given.clone(),
                owner: def.owner,
            });
        }
        let table = database.table(&wanted.to_string())?;
        rights.on_table(Privilege::Select, table)?;
        self.txn.read_table(table.def.id)?;
        self.around.named.inspect(|named| named.borrow_mut().push(table.def.id));
        Ok(FromItem::Relation(relation(table)))
    }

    fn function(&self, name: &Name, definer: Option<Owner>) -> Result<Option<Function>> {
        let (database, caller) = (self.database(name)?, &self.txn.rights);
        let (value, result): (Datum, _) = match name.name.to_lowercase().as_str() {
            "current_user" | "session_user" | "system_user" | "user" | "user_name"
            | "suser_name" | "suser_sname" => (
                self.txn.firing_for().unwrap_or(&caller.user().name).as_str().into(),
                TypeKind::Text,
            ),
            "current_database" | "db_name" => (database.name.as_str().into(), TypeKind::Text),
            "current_schema" => (sillage_proto::name::DEFAULT_SCHEMA.into(), TypeKind::Text),
            "scope_identity" | "lastval" => {
                (self.variable("@@identity").map(|(value, _)| value).into(), TypeKind::Int64)
            }
            "trigger_nestlevel" => (Datum::Int(self.txn.firing.len() as i64), TypeKind::Int32),
            _ if name.schema.is_none()
                && self.around.variables.is_none_or(|_| self.around.transition.is_some()) =>
            {
                return Ok(None);
            }
            _ => return self.system(name)?.function(name, &self.rights(definer)),
        };
        let handle = Arc::new(value);
        Ok(Some(Function { parameters: Vec::new(), last_optional: false, result, handle }))
    }

    fn variable(&self, name: &str) -> Option<(Datum, ColumnType)> {
        self.around.variables?.get(name)
    }

    fn scan(&self, scan: &Scan<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        let (handle, columns) = (&scan.relation.handle, &scan.relation.columns);
        if let Some(Transition { rows, .. }) = handle.downcast_ref() {
            for row in rows {
                if sink(Datum::from_row(keys::decode(row)?, columns))?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            return Ok(ControlFlow::Continue(()));
        }
        let Some(table) = handle.downcast_ref::<Table>() else {
            return self.txn.driver.system().expect("it gave the relation").scan(scan, sink);
        };
        table.check_readable()?;
        let mut visit = |found: Found| {
            (0..found.stored.body.len() >> 10).try_for_each(|_| self.tick())?;
            let mut row = Datum::from_row(keys::decode(&found.stored.body)?, columns);
            row.extend(scan.locate.then(|| found.key[..].into()));
            sink(row)
        };
        match &scan.seek {
            Some(seek) => self.seek(table, seek, &mut visit),
            None => table.each_row(self.txn, visit),
        }
    }

    fn call(&self, function: &Handle, arguments: &[Datum]) -> Result<Datum> {
        match function.downcast_ref::<Datum>() {
            Some(value) => Ok(value.clone()),
            None => {
                self.txn.driver.system().expect("it gave the function").call(function, arguments)
            }
        }
    }

    fn now(&self) -> i64 {
        self.txn.time
    }

    fn random(&self) -> u128 {
        self.txn.driver.random()
    }

    fn memory(&self) -> Memory {
        self.txn.draft.lease.memory().clone()
    }

    fn tick(&self) -> Result<()> {
        self.txn.driver.tick()
    }
}
