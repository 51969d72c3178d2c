//! Creates and drops schemas and tables.

use std::collections::BTreeSet;

use sillage_capture::log::{Action, IndexDef, SchemaDef, TableDef};
use sillage_proto::{
    Error, Reason, Result, excerpt, limits,
    name::{self, TableName},
    v1::{Column, CreateSchema, CreateTable, DropSchema, DropTable, TypeKind},
};

use super::{Evaluation, check_name, locks::Lock};
use crate::state::{Database, Table};

/// Kept for what SQL shows of the cluster itself.
const RESERVED_SCHEMAS: [&str; 4] = ["cdc", "sys", "pg_catalog", "information_schema"];
const RESERVED_PREFIX: &str = "__$";

pub fn taken(what: &str, name: &str) -> Error {
    let message = format!(
        "there is already a {what} named {}; choose another name, or drop it first",
        excerpt(name)
    );
    Error::new(Reason::AlreadyExists, message)
}

fn unknown_schema(database: &Database, name: &str) -> Error {
    let message = format!(
        "database {} has no schema {}; check the name, or create it",
        excerpt(&database.name),
        excerpt(name)
    );
    Error::new(Reason::UnknownSchema, message)
}

impl Evaluation<'_> {
    pub(super) fn create_schema(&mut self, create: &CreateSchema) -> Result<()> {
        check_name("schema", &create.name)?;
        let (database, folded) = (self.database()?, name::fold(&create.name));
        if RESERVED_SCHEMAS.contains(&folded.as_str()) {
            return Err(Error::invalid(format!(
                "the schema name {folded:?} is reserved; choose another"
            )));
        }
        let (exists, lock) =
            (database.schemas.contains_key(&folded), Lock::SchemaName(database.id, folded));
        // Two imports may both bring a schema, as the effect does nothing the second time.
        match (create.if_not_exists, exists) {
            (true, _) => self.share(lock)?,
            (false, false) => self.lock(lock)?,
            (false, true) => return Err(taken("schema", &create.name)),
        }
        if !exists {
            self.draft.effect(Action::CreateSchema(SchemaDef {
                database: database.id,
                name: create.name.clone(),
            }));
        }
        Ok(())
    }

    pub(super) fn drop_schema(&mut self, drop: &DropSchema) -> Result<()> {
        let (database, folded) = (self.database()?, name::fold(&drop.name));
        self.lock(Lock::SchemaName(database.id, folded.clone()))?;
        if !database.schemas.contains_key(&folded) {
            return if drop.if_exists {
                Ok(())
            } else {
                Err(unknown_schema(&database, &drop.name))
            };
        }
        if folded == name::DEFAULT_SCHEMA {
            return Err(Error::new(
                Reason::InUse,
                "every database has the schema \"dbo\"; drop its tables instead",
            ));
        }
        if let Some(table) =
            database.tables().find(|table| name::matches(&table.def.schema, &folded))
        {
            let message =
                format!("the schema still holds {}; drop its tables first", table.quoted());
            return Err(Error::new(Reason::InUse, message));
        }
        self.draft.effect(Action::DropSchema(SchemaDef { database: database.id, name: folded }));
        Ok(())
    }

    fn lock_table_name(&mut self, database: &Database, name: &TableName) -> Result<()> {
        self.share(Lock::SchemaName(database.id, name::fold(&name.schema)))?;
        self.lock(Lock::TableName(database.id, name::fold(&name.schema), name::fold(&name.table)))
    }

    pub(super) fn create_table(&mut self, create: CreateTable) -> Result<()> {
        let (database, name) = (self.database()?, create.table.parse::<TableName>()?);
        check_name("table", &name.table)?;
        self.lock_table_name(&database, &name)?;
        if database.find_table(&name).is_some() {
            return if create.if_not_exists {
                Ok(())
            } else {
                Err(taken("table", &name.to_string()))
            };
        }
        let schema = database
            .schemas
            .get(&name::fold(&name.schema))
            .ok_or_else(|| unknown_schema(&database, &name.schema))?;
        if create.unique_indexes.len() > limits::INDEXES {
            return Err(Error::limit(
                limits::INDEXES,
                "a table has up to 64 unique indexes; leave some out",
            ));
        }
        let mut table = Table::new(TableDef {
            columns: checked_columns(create.columns)?,
            id: self.new_id()?,
            database: database.id,
            schema: schema.clone(),
            name: name.table,
            version: 1,
            ..TableDef::default()
        });
        table.def.primary_key = key_places(&table, &create.primary_key)?;
        for &place in &table.def.primary_key {
            table.def.columns[place as usize].not_null = true;
        }
        for index in create.unique_indexes {
            check_name("unique index", &index.name)?;
            if table.index(&index.name).is_ok() || index.columns.is_empty() {
                let name = excerpt(&index.name);
                return Err(Error::invalid(format!(
                    "unique index {name} needs a name of its own and at least one column"
                )));
            }
            let columns = key_places(&table, &index.columns)?;
            table.def.indexes.push(IndexDef { id: self.new_id()?, name: index.name, columns });
        }
        self.lock(Lock::Table(table.def.id))?;
        self.draft.effect(Action::CreateTable(Box::new(table.def)));
        Ok(())
    }

    pub(super) fn drop_table(&mut self, drop: &DropTable) -> Result<()> {
        let (database, name) = (self.database()?, drop.table.parse()?);
        self.lock_table_name(&database, &name)?;
        if drop.if_exists && database.find_table(&name).is_none() {
            return Ok(());
        }
        let table = self.locked_table(&drop.table)?.def.id;
        self.drop_instances(|instance| instance.table == table)?;
        self.draft.effect(Action::DropTable(table));
        Ok(())
    }
}

fn checked_columns(mut columns: Vec<Column>) -> Result<Vec<Column>> {
    if columns.len() > limits::COLUMNS {
        return Err(Error::limit(
            limits::COLUMNS,
            "a table has up to 1,024 columns; split it in two",
        ));
    }
    if columns.is_empty() {
        return Err(Error::invalid("the table has no columns; give it at least one"));
    }
    let mut names = BTreeSet::new();
    for (id, column) in (1..).zip(&mut columns) {
        check_name("column", &column.name)?;
        let problem = match column.column_type().validate() {
            Err(error) => error.message,
            Ok(()) if column.name.starts_with(RESERVED_PREFIX) => {
                "names that start with __$ are reserved; rename it".into()
            }
            Ok(()) if !names.insert(name::fold(&column.name)) => {
                "another has this name, apart from case; rename it".into()
            }
            Ok(()) => {
                column.id = id;
                continue;
            }
        };
        return Err(Error::invalid(format!("column {}: {problem}", excerpt(&column.name)))
            .with("column", &column.name));
    }
    Ok(columns)
}

fn key_places(table: &Table, columns: &[String]) -> Result<Vec<u32>> {
    let places = table.places(columns)?;
    let mut columns = places.iter().map(|&place| &table.def.columns[place as usize]);
    match columns.find(|column| column.column_type().kind() == TypeKind::Json) {
        Some(json) => Err(Error::invalid(format!(
            "column {} is JSON, which cannot be part of a key; make it text",
            excerpt(&json.name)
        ))),
        None => Ok(places),
    }
}
