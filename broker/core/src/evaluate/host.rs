//! Shows a transaction's tables, views and built-in variables to the SQL binder and executor.
//!
//! Names are resolved here, so this is also where a query's `SELECT` rights are checked and its
//! reads are recorded.

use std::{borrow::Cow, cell::RefCell, ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use sillage_log::Id;
use sillage_memory::Memory;
use sillage_proto::{
    Error, Reason,
    name::{DEFAULT_SCHEMA, fold, matches},
    v1::{ColumnType, Privilege, TypeKind},
};
use sillage_sql::{
    CHANGETABLE, Datum, Flow, FromItem, Function, Handle, Host, Key, Owner, Relation, Scan, Seek,
    Sink, Variables, When, error::instead, syntax::Name,
};
use sillage_storage::fault::Result;

use super::txn::{System, Txn};
use crate::{
    request::sql::deferred,
    state::{Database, Rights, Table, keys, rows::Found},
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

    /// Whether the SQL is that of a trigger, a filter, a default or a constraint.
    fn is_stored(&self) -> bool {
        self.around.variables.is_none() || self.around.transition.is_some()
    }

    /// The system's relations and functions. SQL that is stored with a table must also run on the
    /// leader, which has none, so it is refused them everywhere.
    fn system(&self, name: &Name) -> Result<&dyn System> {
        let what = || format!("{name} in a trigger, a filter or a constraint");
        let absent = || instead(what(), "use it in a statement");
        match self.txn.driver.system() {
            _ if self.is_stored() => Err(absent().into()),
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
        let (from, to) = table.span(index, seek);
        let is_whole = seek.equal.len() == table.key_places(index).len();
        let found = match index {
            Some(index) if is_whole && !index.shared => table.follow(self.txn, &from)?,
            None if is_whole => table.row_at(self.txn, from.into())?,
            _ => return table.walk(self.txn, index, (&from, &to), visit),
        };
        found.map_or(Ok(ControlFlow::Continue(())), visit)
    }
}

impl Host for SqlHost<'_> {
    fn resolve(&self, name: &Name, definer: Option<Owner>, when: Option<When>) -> Result<FromItem> {
        let (database, rights) = (self.database(name)?, self.rights(definer));
        let timeless = || match when {
            Some(_) => Err(instead(format!("FOR SYSTEM_TIME of {name}"), "name a captured table")),
            None => Ok(()),
        };
        let side = ["inserted", "deleted"]
            .iter()
            .position(|side| name.schema.is_none() && matches(side, &name.name));
        if let Some((side, sides)) = side.zip(self.around.transition).filter(|_| definer.is_none())
        {
            timeless()?;
            let (columns, handle) = (sides[side].table.def.columns.clone(), sides[side].clone());
            let relation = Relation { columns, keys: Vec::new(), parameters: None, handle };
            return Ok(FromItem::Relation(Arc::new(relation)));
        }
        let mut wanted = name.table();
        // PostgreSQL's catalog needs no schema, but a user's own table of such a name comes first.

        if name.schema.is_none()
            && fold(&name.name).starts_with("pg_")
            && !database.has_relation(&wanted)
        {
            wanted.schema = "pg_catalog".into();
        }
        let system_schemas = ["cdc", "sys", "information_schema", "pg_catalog", CHANGETABLE];
        if system_schemas.iter().any(|own| matches(own, &wanted.schema)) {
            let message = format!(
                "there is no {name}; see the SQL reference for the system views that there are"
            );
            timeless()?;
            let name = &Name { schema: Some(wanted.schema), ..name.clone() };
            let found = self.system(name)?.relation(name, &rights, self)?;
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
        if let Some(when) = when {
            let past = self.system(name)?.past(table, when, &rights)?;
            return Ok(FromItem::Relation(Arc::new(past)));
        }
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
            "current_database" | "current_catalog" | "db_name" => {
                (database.name.as_str().into(), TypeKind::Text)
            }
            "current_schema" if self.is_stored() => (DEFAULT_SCHEMA.into(), TypeKind::Text),
            "scope_identity" | "lastval" => {
                (self.variable("@@identity").map(|(value, _)| value).into(), TypeKind::Int64)
            }
            "trigger_nestlevel" => (Datum::Int(self.txn.firing.len() as i64), TypeKind::Int32),
            _ if name.schema.is_none() && self.is_stored() => return Ok(None),
            _ => return self.system(name)?.function(name, &self.rights(definer)),
        };
        let (handle, result) = (Arc::new(value), result.into());
        Ok(Some(Function { parameters: Vec::new(), optional: 0, result, handle }))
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
            return self.txn.driver.system().expect("it gave the relation").scan(
                scan,
                &|| self.tick(),
                sink,
            );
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
