//! Changes a table that has rows, and readers. What is added must hold of the rows that are there,
//! and nothing goes that a foreign key, an instance or a capture filter needs.

use std::sync::Arc;

use sillage_log::TableDef;
use sillage_proto::{
    Error, Reason, excerpt,
    name::{TableName, matches},
    v1::{AlterTable, DropIndex, Index, alter_table::Action},
};
use sillage_storage::fault::{Fault, Result};

use super::{Evaluation, constraints::has_part, store_row::Pen, sweep::Sweep, unknown_object};
use crate::state::{Database, Table, keys};

const STATEMENT_BYTES: usize = 4096;

/// The change in SQL, for one that has an event.
fn describe(table: &Table, action: &Action) -> String {
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let change = match action {
        Action::AddColumn(column) => {
            format!("ADD {} {}", quoted(&column.name), column.column_type().sql_name())
        }
        Action::DropColumn(column) => format!("DROP COLUMN {}", quoted(column)),
        Action::RenameColumn(rename) => {
            format!("RENAME COLUMN {} TO {}", quoted(&rename.column), quoted(&rename.name))
        }
        Action::RenameTo(name) => format!("RENAME TO {}", quoted(name)),
        Action::AlterColumn(alter) => {
            let default = |sql: &str| {
                if sql.is_empty() { "DROP DEFAULT".into() } else { format!("SET DEFAULT {sql}") }
            };
            let changes = (alter.r#type.map(|of| format!("TYPE {}", of.sql_name())).into_iter())
                .chain(
                    alter
                        .not_null
                        .map(|set| if set { "SET NOT NULL" } else { "DROP NOT NULL" }.into()),
                )
                .chain(alter.default_expression.as_deref().map(default));
            Vec::from_iter(
                changes.map(|change| format!("ALTER COLUMN {} {change}", quoted(&alter.column))),
            )
            .join(", ")
        }
        _ => String::new(),
    };
    let text =
        format!("ALTER TABLE {}.{} {change}", quoted(&table.def.schema), quoted(&table.def.name));
    text[..text.floor_char_boundary(STATEMENT_BYTES)].into()
}

/// Whether what an action adds is there, or what it drops is not.
fn is_done(table: &Table, action: &Action) -> bool {
    match action {
        Action::AddColumn(column) => table.place(&column.name).is_ok(),
        Action::DropColumn(column) => table.place(column).is_err(),
        Action::AddPrimaryKey(_) => !table.def.primary_key.is_empty(),
        Action::AddUniqueIndex(index) => has_part(&table.def, &index.name),
        Action::AddIndex(index) => has_part(&table.def, &index.name),
        Action::AddCheck(check) => has_part(&table.def, &check.name),
        Action::AddForeignKey(key) => has_part(&table.def, &key.name),
        Action::DropConstraint(name) => !has_part(&table.def, name),
        Action::RenameColumn(_) | Action::AlterColumn(_) | Action::RenameTo(_) => false,
    }
}

impl Evaluation<'_> {
    pub(super) fn alter_table(&mut self, old: &Arc<Table>, alter: AlterTable) -> Result<()> {
        let action = alter
            .action
            .ok_or_else(|| Error::invalid("no change of the table is named; set one"))?;
        if alter.statement.len() > STATEMENT_BYTES {
            return Err(
                Error::limit(STATEMENT_BYTES, "`statement` is over 4 KiB; shorten it").into()
            );
        }
        if alter.lenient && is_done(old, &action) {
            return Ok(());
        }
        let statement =
            &if alter.statement.is_empty() { describe(old, &action) } else { alter.statement };
        let def = old.next_version();
        match action {
            Action::AddColumn(column) => self.add_column(old, column, statement)?,
            Action::DropColumn(column) => self.drop_column(old, old.place(&column)?, statement)?,
            Action::RenameColumn(rename) => self.rename_column(old, rename, statement)?,
            Action::AlterColumn(alter) => self.alter_column(old, alter, statement)?,
            Action::RenameTo(name) => self.rename_table(old, name, statement)?,
            Action::AddPrimaryKey(key) => {
                let def =
                    self.with_primary_key(def, Index { name: key.name, columns: key.columns })?;
                self.verify_all(&Table::new(def.clone()))?;
                self.rebuild(old, def)?;
            }
            Action::AddUniqueIndex(index) => {
                let def = self.with_index(
                    def,
                    Index { name: index.name, columns: index.columns },
                    false,
                )?;
                self.fill_index(def)?;
            }
            Action::AddIndex(index) => {
                let def = self.with_index(def, index, true)?;
                self.fill_index(def)?;
            }
            Action::AddForeignKey(key) => {
                let def = self.with_reference(def, key)?;
                self.fill_index(def)?;
            }
            Action::AddCheck(check) => {
                let def = self.with_check(def, check)?;
                let table = self.define(def)?;
                self.verify_all(&table)?;
            }
            Action::DropConstraint(name) => self.drop_part(old, &name)?,
        }
        self.check_filters(old)
    }

    /// Checks that the capture filters which read a table still fit it.
    fn check_filters(&mut self, altered: &Table) -> Result<()> {
        let (database, id) = (self.database()?, altered.def.id);
        for instance in
            database.filtered().iter().filter(|def| def.table == id || def.lookups.contains(&id))
        {
            let Some(table) = database.table_by_id(instance.table) else { continue };
            match self.check_filter(table, instance) {
                Err(Fault::Refused(error)) if !error.is_retryable() => {
                    let (table, name) = (altered.quoted(), excerpt(&instance.schema.instance));
                    let message = format!(
                        "the capture filter of instance {name} needs {table} as it is; disable that instance first"
                    );
                    return Err(Error::new(Reason::InUse, message).into());
                }
                other => drop(other?),
            }
        }
        Ok(())
    }

    fn rename_table(&mut self, old: &Table, name: String, statement: &str) -> Result<()> {
        let database = self.database()?;
        self.lock_table_name(&database, &old.name())?;
        super::check_name("table", &name)?;
        if !matches(&name, &old.def.name) {
            self.claim_name(&database, &TableName::new(&old.def.schema, &name))?;
        }
        let table = self.define(TableDef { name, ..old.next_version() })?;
        Ok(self.announce(&table, statement, |filter| Ok(filter.into()))?)
    }

    /// Stores every row anew under another definition. Nothing is captured.
    pub(super) fn rebuild(&mut self, old: &Arc<Table>, def: TableDef) -> Result<Arc<Table>> {
        let rows = self.all_rows(old, 2)?;
        let images: Vec<_> = rows
            .iter()
            .map(|found| keys::Stored { version: old.def.version, ..found.stored.clone() })
            .collect();
        let mut pen = Pen { hidden: true, ..self.open(old, [false; 3])? };
        rows.into_iter().try_for_each(|found| self.remove_row(&mut pen, found))?;
        let table = self.define(def)?;
        let mut pen = Pen { hidden: true, ..self.open(&table, [false; 3])? };
        for stored in images {
            self.add_row(&mut pen, &keys::decode(&table.upgrade(stored).body)?)?;
        }
        Ok(table)
    }

    /// Defines a table whose last index is new. A sweep then enters its rows there.
    pub(super) fn fill_index(&mut self, def: TableDef) -> Result<()> {
        let table = self.define(def)?;
        let index = table.def.indexes.last().map(|index| index.id);
        self.draft.sweeps.extend(index.map(|index| Sweep::filling(table, index)));
        Ok(())
    }

    pub(super) fn drop_part(&mut self, old: &Arc<Table>, name: &str) -> Result<()> {
        if !has_part(&old.def, name) {
            return Err(unknown_object(
                &format!("constraint or index of {} named", old.quoted()),
                name,
            )
            .into());
        }
        let (database, mut def) = (self.database()?, old.next_version());
        let is_primary = matches(name, &def.primary_key_name);
        let index = def.indexes.extract_if(.., |index| matches(&index.name, name)).next();
        def.checks.retain(|check| !matches(&check.name, name));
        for column in def.columns.iter_mut().filter(|column| matches(&column.default_name, name)) {
            (column.default_expression, column.default_name) = Default::default();
        }
        let refers = |child: &&Arc<Table>| {
            let is_it = |wanted: Option<_>| {
                if is_primary {
                    wanted.is_none()
                } else {
                    index.as_ref().is_some_and(|index| wanted == Some(index.id))
                }
            };
            child
                .references()
                .any(|(_, reference)| reference.table == def.id && is_it(reference.index))
        };
        let child = database.children(def.id).iter().find(refers);
        let keyed = database.instances().find(|instance| {
            instance.table == def.id
                && !instance.key.is_empty()
                && matches(&instance.index, if is_primary { "" } else { name })
        });
        let needs = (child
            .map(|child| format!("a foreign key of {} refers to it; drop that", child.quoted())))
        .or(keyed.map(|def| {
            format!("it is the key of instance {}; disable that", excerpt(&def.schema.instance))
        }));
        if let Some(needs) = needs {
            return Err(Error::new(
                Reason::InUse,
                format!("{} cannot be dropped, as {needs} first", excerpt(name)),
            )
            .into());
        }
        match is_primary {
            true => self.rebuild(
                old,
                TableDef { primary_key: Vec::new(), primary_key_name: String::new(), ..def },
            ),
            false => self.define(def),
        }
        .map(drop)
    }
}

/// The table that has the index to drop. `None` if there is none, and that is no error.
pub fn table_with_index<'a>(
    database: &'a Database,
    DropIndex { name, table, if_exists, schema }: &DropIndex,
) -> Result<Option<&'a Arc<Table>>, Error> {
    let mut tables = match table.as_str() {
        "" if schema.is_empty() => database.tables().collect(),
        "" if !database.has_schema(schema) => {
            return Err(super::schema::unknown_schema(database, schema));
        }
        "" => database.tables().filter(|table| matches(&table.def.schema, schema)).collect(),
        table => vec![database.table(table)?],
    };
    tables.retain(|table| {
        let mut indexes = table.def.indexes.iter();
        indexes.any(|index| index.reference.is_none() && matches(&index.name, name))
    });
    let name = excerpt(name);
    match tables[..] {
        [table] => Ok(Some(table)),
        [] if *if_exists => Ok(None),
        [] => Err(Error::new(
            Reason::UnknownIndex,
            format!(
                "there is no index {name}; name its schema, or describe the table to see its indexes"
            ),
        )),
        _ => Err(Error::invalid(format!(
            "many tables have an index {name}; name the table, with ON"
        ))),
    }
}
