//! Adds, drops, renames and retypes columns.
//!
//! In a table with a primary key, adding or dropping a column rewrites no row. Each row records the
//! table version that it was written under, and the later [`Shift`]s are applied when it is read.

use std::{collections::BTreeSet, ops::ControlFlow, sync::Arc};

use sillage_log::{IndexDef, InstanceDef, Shift, TableDef};
use sillage_proto::{
    Error, Reason, excerpt, limits, name,
    v1::{AlterColumn, Column, ColumnType, RenameColumn, Row, TypeKind as T, Value},
};
use sillage_sql::{
    Datum, Executor,
    error::misuse,
    syntax::Script,
    value::{Casting, can_cast, cast},
};
use sillage_storage::fault::{Fault, Result};

use super::{capture, define};
use crate::{
    evaluate::{
        checks::{check_name, check_stored, taken},
        counters,
        host::{SqlHost, Surroundings},
        rows::{defaults, filters, writes},
        txn::Txn,
    },
    state::{Table, keys, rows::Found},
};

/// The columns that can be added to a table, or dropped, in its life.
const MOST_SHIFTS: usize = 4096;

fn is_integer(kind: T) -> bool {
    matches!(kind, T::Int16 | T::Int32 | T::Int64)
}

/// Whether equal values of two kinds have one form in a key.
pub fn sort_alike(a: T, b: T) -> bool {
    a == b || (is_integer(a) && is_integer(b))
}

fn check(column: &Column) -> Result<(), Error> {
    check_name("column", &column.name)?;
    check_stored("default", &column.default_expression)?;
    check_stored("name of the default", &column.default_name)?;
    check_stored("name of the source's type", &column.source_type)?;
    let problem = match (column.column_type().validate(), column.identity) {
        (Err(error), _) => error.message,
        _ if column.name.starts_with(name::RESERVED_PREFIX) => {
            "names that start with __$ are reserved; rename it".into()
        }
        (_, Some(_))
            if !is_integer(column.column_type().kind())
                || !column.default_expression.is_empty() =>
        {
            "an identity is an integer with no default; make it so".into()
        }
        (_, Some(identity)) if identity.step == Some(0) => {
            "the step of its identity is 0; give another".into()
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("column {}: {problem}", excerpt(&column.name)))
        .with("column", &column.name))
}

/// Gives a table more columns.
pub fn append(def: &mut TableDef, columns: Vec<Column>) -> Result<(), Error> {
    if def.columns.len() + columns.len() > limits::COLUMNS {
        let message = "a table has up to 1,024 columns; split it in two";
        return Err(Error::limit(limits::COLUMNS, message));
    }
    let mut names: BTreeSet<_> =
        def.columns.iter().map(|column| name::fold(&column.name)).collect();
    for column in columns {
        check(&column)?;
        if !names.insert(name::fold(&column.name)) {
            let message = format!(
                "column {}: another has this name, apart from case; rename it",
                excerpt(&column.name)
            );
            let error = Error::invalid(message).with("column", &column.name);
            return Err(error.with("sqlstate", "42701"));
        }
        def.last_column += 1;
        let not_null = column.not_null || column.identity.is_some();
        def.columns.push(Column { id: def.last_column, not_null, ..column });
    }
    match def.columns.iter().filter(|column| column.identity.is_some()).count() {
        _ if def.columns.is_empty() => {
            Err(Error::invalid("the table has no columns; give it at least one"))
        }
        0 | 1 => Ok(()),
        _ => Err(Error::invalid("the table has two identities; keep one")),
    }
}

fn shift(def: &mut TableDef, dropped: Option<u32>, fill: Value) -> Result<(), Error> {
    if def.shifts.len() >= MOST_SHIFTS
        || prost::Message::encoded_len(&fill) > limits::STORED_SQL_BYTES
    {
        let message = "a table can gain or lose 4,096 columns in all, each with a default of up to 64 KiB; copy it into a new one";
        return Err(Error::limit(MOST_SHIFTS, message));
    }
    def.shifts.push(Shift { version: def.version, dropped, fill });
    Ok(())
}

fn in_use(table: &Table, place: usize, by: &str, advice: &str) -> Fault {
    let column = excerpt(&table.def.columns[place].name);
    let message = format!("column {column} of {} is part of {by}; {advice}", table.quoted());
    Error::new(Reason::InUse, message).into()
}

/// The first key or index that has this column. With `keys_only`, a plain index does not count.
fn indexed_by(table: &Table, place: usize, keys_only: bool) -> Option<String> {
    let def = &table.def;
    let indexes =
        def.indexes.iter().filter(|index| !keys_only || !index.shared || index.reference.is_some());
    let mut all = [(&def.primary_key_name, &def.primary_key)]
        .into_iter()
        .chain(indexes.map(|index| (&index.name, &index.columns)));
    all.find(|(_, places)| places.contains(&(place as u32)))
        .map(|(name, _)| format!("the key or index {}", excerpt(name)))
}

/// Rows with no primary key are filed by their images, so those are stored anew.
fn reshape(txn: &mut Txn, old: &Arc<Table>, def: TableDef, statement: &str) -> Result<Arc<Table>> {
    let table = if def.primary_key.is_empty() {
        define::rebuild(txn, old, def)?
    } else {
        define::table(txn, def)?
    };
    capture::announce(txn, &table, statement, |filter| Ok(filter.into()))?;
    Ok(table)
}

pub fn add(txn: &mut Txn, old: &Arc<Table>, column: Column, statement: &str) -> Result<()> {
    let (mut def, place) = (old.next_version(), old.def.columns.len());
    append(&mut def, vec![column])?;
    let default = defaults::default_of(txn, &Table::new(def.clone()), place)?;
    let is_per_row = def.columns[place].identity.is_some()
        || default.as_ref().is_some_and(|value| value.is_volatile());
    let fill = default
        .filter(|_| !is_per_row)
        .map(|value| Executor::new(&SqlHost::new(txn, Surroundings::STORED)).value(&value, &[]));
    let fill = Datum::from(fill.transpose()?).to_stored(&def.columns[place])?;
    let needs_values = fill.is_null() && def.columns[place].not_null;
    shift(&mut def, None, fill)?;
    let table = reshape(txn, old, def, statement)?;
    if is_per_row {
        if table.def.columns[place].identity.is_some() {
            txn.draft.passed.remove(&table.def.id);
            counters::start(txn, &table);
        }
        let found = writes::all_rows(txn, &table, 2)?;
        let rows = found.iter().map(|found| keys::decode(&found.stored.body));
        let mut rows = rows.collect::<Result<Vec<Row>, _>>()?;
        defaults::fill(txn, &table, &mut rows, |_, other| other == place)?;
        let mut batch = writes::open(txn, &table, [false; 3])?;
        return writes::rewrite_all(txn, &mut batch, found.into_iter().zip(rows));
    }
    if needs_values { verify_all(txn, &table) } else { Ok(()) }
}

pub fn remove(txn: &mut Txn, old: &Arc<Table>, place: usize, statement: &str) -> Result<()> {
    let mut checks = defaults::checks_of(txn, old)?.into_iter().zip(&old.def.checks);
    let check = checks.find(|(test, _)| test.columns().contains(&place));
    let check = check.map(|(_, check)| format!("check constraint {}", excerpt(&check.name)));
    if let Some(by) = indexed_by(old, place, false).or(check) {
        return Err(in_use(old, place, &by, "drop that first"));
    }
    let mut def = old.next_version();
    def.columns.remove(place);
    append(&mut def, Vec::new())?;
    let places =
        def.indexes.iter_mut().flat_map(|index| &mut index.columns).chain(&mut def.primary_key);
    places.for_each(|other| *other -= u32::from(*other as usize > place));
    shift(&mut def, Some(place as u32), Value::NULL)?;
    reshape(txn, old, def, statement).map(drop)
}

pub fn rename(txn: &mut Txn, old: &Table, rename: RenameColumn, statement: &str) -> Result<()> {
    let (mut def, place) = (old.next_version(), old.place(&rename.column)?);
    if old.place(&rename.name).is_ok_and(|other| other != place) {
        return Err(taken("column", &rename.name).into());
    }
    let from = std::mem::replace(&mut def.columns[place].name, rename.name.clone());
    check(&def.columns[place])?;
    let follow = |sql: &str| Script::rename(sql, &old.def.name, &from, &rename.name);
    for check in &mut def.checks {
        check.condition = follow(&check.condition)?;
    }
    let table = define::table(txn, def)?;
    Ok(capture::announce(txn, &table, statement, follow)?)
}

pub fn alter(txn: &mut Txn, old: &Table, alter: AlterColumn, statement: &str) -> Result<()> {
    let (mut def, place) = (old.next_version(), old.place(&alter.column)?);
    let (was, column) = (&old.def.columns[place], &mut def.columns[place]);
    column.r#type = alter.r#type.or(column.r#type);
    column.not_null = alter.not_null.unwrap_or(column.not_null);
    if alter.default_expression.is_some() {
        column.default_name = alter.default_name;
    }
    column.default_expression =
        alter.default_expression.unwrap_or_else(|| was.default_expression.clone());
    // The name of the old type would be taken for the new one's.
    let is_stale = alter.r#type.is_some() && !was.is_open() && txn.rights.source.is_none();
    let kept = || if is_stale { String::new() } else { was.source_type.clone() };
    column.source_type = alter.source_type.unwrap_or_else(kept);
    check(column)?;
    let (from, to) = (was.column_type(), column.column_type());
    let is_stricter = column.not_null && !was.not_null;
    // A source converts nothing. It replaces the old values with its upstream's.
    let converts = txn.rights.source.is_none() && from != to;
    if converts && !can_cast(from.kind(), to.kind(), Casting::Explicit) {
        let message = format!("{from} cannot be cast to {to}; add a column, and fill it");
        return Err(misuse("42804", message).into());
    }
    // An index is made anew for another order, unless something else knows it by its id.
    let (database, is_reordered) = (txn.database()?, !sort_alike(from.kind(), to.kind()));
    let remade: Vec<_> = def
        .indexes
        .extract_if(.., |index| is_reordered && index.columns.contains(&(place as u32)))
        .collect();
    let is_known = |index: &IndexDef| {
        let mut references = database.children(def.id).iter().flat_map(|child| child.references());
        index.reference.is_some()
            || references.any(|(_, reference)| reference.index == Some(index.id))
    };
    let has_key = |instance: &Arc<InstanceDef>| {
        instance.table == def.id && instance.schema.key.contains(&was.name)
    };
    let (is_primary, keys_instance) =
        (def.primary_key.contains(&(place as u32)), database.instances().any(has_key));
    if is_reordered
        && (is_primary
            || keys_instance
            || remade.iter().any(is_known)
            || (to.kind() == T::Json && !remade.is_empty()))
    {
        let by = indexed_by(old, place, false).unwrap_or_default();
        return Err(in_use(old, place, &by, "drop that first, or keep the kind of its type"));
    }
    if !def.columns[place].not_null && (is_primary || keys_instance || was.identity.is_some()) {
        let by = "a key or an identity, which takes no NULL";
        return Err(in_use(old, place, by, "leave it NOT NULL"));
    }
    for instance in database.filtered().iter().filter(|_| is_reordered) {
        let is_read = instance.lookups.contains(&def.id)
            || (instance.table == def.id
                && filters::bind(txn, old, instance)?.0.columns().contains(&place));
        if is_read {
            let name = excerpt(&instance.schema.instance);
            let by = format!("what the capture filter of instance {name} reads");
            let advice = "disable that first, or keep the kind of its type";
            return Err(in_use(old, place, &by, advice));
        }
    }
    let table = define::table(txn, def)?;
    capture::announce(txn, &table, statement, |filter| Ok(filter.into()))?;
    if converts {
        convert(txn, &table, place, from, to)?;
    }
    if converts || is_stricter {
        verify_all(txn, &table)?;
    }
    for index in remade {
        let mut def = txn.database()?.table(&table.name().to_string())?.next_version();
        def.indexes.push(IndexDef { id: counters::new_id(txn)?, ..index });
        define::fill_index(txn, def)?;
    }
    Ok(())
}

/// Updates the rows whose value in a column is another in its new type.
fn convert(
    txn: &mut Txn,
    table: &Arc<Table>,
    place: usize,
    from: ColumnType,
    to: ColumnType,
) -> Result<()> {
    let (column, mut changed, mut bytes) = (&table.def.columns[place], Vec::new(), 0);
    let _ = table.each_row(txn, |found| {
        let mut row: Row = keys::decode(&found.stored.body)?;
        let old = Datum::from_stored(row.values[place].clone(), from);
        let is_foreign =
            old.as_text().is_some() && !matches!(from.kind(), T::Text | T::Uuid | T::Json);
        let kept =
            Some(old.clone()).filter(|old| is_foreign && column.admit(&mut old.to_value()).is_ok());
        let new = kept
            .map_or_else(|| cast(old, to, Casting::Assignment), Ok)
            .and_then(|new| new.to_stored(column))
            .map_err(|mut error| {
                let (name, table) = (excerpt(&column.name), table.quoted());
                error.message = format!("column {name} of {table}: {}", error.message);
                error.with("column", &column.name)
            })?;
        if std::mem::replace(&mut row.values[place], new) != row.values[place] {
            if let Some(by) = indexed_by(table, place, true) {
                let advice = "its values would change, so drop that first";
                return Err(in_use(table, place, &by, advice));
            }
            bytes += 128 + 2 * found.stored.body.len();
            changed.push((found, row));
        }
        txn.check_size(bytes).map(ControlFlow::Continue)
    })?;
    let mut batch = writes::open(txn, table, [false; 3])?;
    writes::rewrite_all(txn, &mut batch, changed)
}

/// Checks that every row meets its table's definition.
pub fn verify_all(txn: &Txn, table: &Table) -> Result<()> {
    let checks = defaults::checks_of(txn, table)?;
    let verify =
        |found: Found| defaults::verify(txn, table, &checks, &keys::decode(&found.stored.body)?);
    table.each_row(txn, |found| verify(found).map(ControlFlow::Continue)).map(drop)
}
