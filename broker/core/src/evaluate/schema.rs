//! Creates and drops schemas and tables.

use sillage_log::{Action, SchemaDef, TableDef};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1::{CreateSchema, CreateTable, DropSchema, Index},
};

use super::{Evaluation, check_name, columns, locks::Lock};
use crate::state::{Database, Table};

/// Kept for what SQL shows of the cluster itself.
const RESERVED_SCHEMAS: [&str; 4] = ["cdc", "sys", "pg_catalog", "information_schema"];

pub fn taken(what: &str, name: &str) -> Error {
    let message = format!(
        "there is already a {what} named {}; choose another name, or drop it first",
        excerpt(name)
    );
    let sqlstate = match what {
        "table" | "view" | "index" => "42P07",
        "schema" => "42P06",
        "database" => "42P04",
        "column" => "42701",
        _ => "42710",
    };
    Error::new(Reason::AlreadyExists, message).with("sqlstate", sqlstate)
}

pub fn unknown_schema(database: &Database, name: &str) -> Error {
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
            return Err(unknown_schema(&database, &drop.name));
        }
        if folded == name::DEFAULT_SCHEMA {
            return Err(Error::new(
                Reason::InUse,
                "every database has the schema \"dbo\"; drop its tables instead",
            ));
        }
        let views = database.views().map(|def| TableName::new(&def.view.schema, &def.view.name));
        if let Some(held) = database
            .tables()
            .map(|table| table.name())
            .chain(views)
            .find(|held| name::matches(&held.schema, &folded))
        {
            let message = format!(
                "the schema still holds {}; drop its tables and views first",
                excerpt(&held.to_string())
            );
            return Err(Error::new(Reason::InUse, message));
        }
        self.forget_schema_grants(database.id, &folded)?;
        self.draft.effect(Action::DropSchema(SchemaDef { database: database.id, name: folded }));
        Ok(())
    }

    pub(super) fn lock_table_name(&mut self, database: &Database, name: &TableName) -> Result<()> {
        self.share(Lock::SchemaName(database.id, name::fold(&name.schema)))?;
        self.lock(Lock::TableName(database.id, name::fold(&name.schema), name::fold(&name.table)))
    }

    /// Checks that a table or a view can get this name, and gives its schema's own spelling.
    pub(super) fn claim_name(&mut self, database: &Database, name: &TableName) -> Result<String> {
        check_name("table", &name.table)?;
        self.lock_table_name(database, name)?;
        let used =
            database.find_table(name).map(|_| "table").or(database.find_view(name).map(|_| "view"));
        used.map_or(Ok(()), |what| Err(taken(what, &name.to_string())))?;
        let schema = database.schemas.get(&name::fold(&name.schema));
        schema.cloned().ok_or_else(|| unknown_schema(database, &name.schema))
    }

    pub(super) fn create_table(
        &mut self,
        create: CreateTable,
    ) -> sillage_storage::fault::Result<()> {
        let (database, name) = (self.database()?, create.table.parse::<TableName>()?);
        let mut def = TableDef {
            schema: self.claim_name(&database, &name)?,
            database: database.id,
            name: name.table,
            version: 1,
            owner: self.rights.user().id,
            source: self.rights.source,
            hidden: self.rights.source.is_some(),
            ..TableDef::default()
        };
        columns::append(&mut def, create.columns)?;
        def.id = self.new_id()?;
        if !create.primary_key.is_empty() {
            def = self.with_primary_key(
                def,
                Index { name: create.primary_key_name, columns: create.primary_key },
            )?;
        }
        for index in create.unique_indexes {
            def =
                self.with_index(def, Index { name: index.name, columns: index.columns }, false)?;
        }
        def = create
            .indexes
            .into_iter()
            .try_fold(def, |def, index| self.with_index(def, index, true))?;
        def = create.checks.into_iter().try_fold(def, |def, check| self.with_check(def, check))?;
        def = create
            .foreign_keys
            .into_iter()
            .try_fold(def, |def, key| self.with_reference(def, key))?;
        self.lock(Lock::Table(def.id))?;
        let table = self.define(def)?;
        self.start_counters(&table);
        Ok(())
    }

    /// Puts a definition in the catalog, once the SQL in it is found to fit.
    pub(super) fn define(
        &mut self,
        def: TableDef,
    ) -> sillage_storage::fault::Result<std::sync::Arc<Table>> {
        let name = TableName::new(&def.schema, &def.name).to_string();
        self.draft.effect(Action::DefineTable(Box::new(def)));
        let table = self.database()?.table(&name)?.clone();
        (0..table.def.columns.len())
            .try_for_each(|place| self.default_of(&table, place).map(drop))?;
        self.checks_of(&table).map(|_| table)
    }

    pub(super) fn drop_table(&mut self, table: &Table) -> Result<()> {
        let database = self.database()?;
        self.lock_table_name(&database, &table.name())?;
        let id = table.def.id;
        let child = database.children(id).iter().find(|child| child.def.id != id);
        let filter =
            database.filtered().iter().find(|def| def.table != id && def.lookups.contains(&id));
        let needs = (child.map(|child| format!("a foreign key of {}; drop that", child.quoted())))
            .or(filter.map(|def| {
                format!("the filter of instance {}; disable that", excerpt(&def.schema.instance))
            }));
        if let Some(needs) = needs {
            return Err(Error::new(
                Reason::InUse,
                format!("table {} is needed by {needs} first", table.quoted()),
            ));
        }
        self.drop_instances(|instance| instance.table == id)?;
        self.draft.effect(Action::DropTable(id));
        Ok(())
    }
}
