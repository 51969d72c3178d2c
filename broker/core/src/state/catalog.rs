//! Databases, schemas, tables and capture instances. A catalog is a value: a change makes a new
//! one, and whoever holds the old one keeps it. No two names in one place differ only by case.

use std::{collections::BTreeMap, sync::Arc};

use sillage_capture::log::{Action, Id, IndexDef, InstanceDef, MAIN, TableDef};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1,
};

/// All that exists.
#[derive(Clone)]
pub struct Catalog {
    /// By folded name.
    databases: BTreeMap<String, Arc<Database>>,
}

/// A database.
#[derive(Clone)]
pub struct Database {
    /// Its id.
    pub id: Id,
    /// Its name.
    pub name: String,
    /// Whether its tables can have instances.
    pub capture_enabled: bool,
    /// The names of its schemas, by folded name.
    pub schemas: BTreeMap<String, String>,
    /// By folded schema and name.
    tables: BTreeMap<(String, String), Arc<Table>>,
    /// By folded name.
    instances: BTreeMap<String, Arc<InstanceDef>>,
    /// Its own and those of its instances, by id, where one was set.
    pub retentions: BTreeMap<Id, v1::Retention>,
    /// How it is captured.
    pub job: v1::CaptureJob,
}

/// A table.
pub struct Table {
    /// Its definition.
    pub def: TableDef,
    /// The places of its columns, by folded name.
    places: BTreeMap<String, usize>,
}

impl Default for Catalog {
    fn default() -> Catalog {
        let main = Database::new(MAIN, name::DEFAULT_DATABASE);
        Catalog { databases: [(main.name.clone(), Arc::new(main))].into() }
    }
}

impl Catalog {
    /// By name.
    pub fn databases(&self) -> impl Iterator<Item = &Arc<Database>> {
        self.databases.values()
    }

    /// The database that a request's `database` field names.
    pub fn database(&self, field: &str) -> Result<&Arc<Database>> {
        let wanted = name::database_or_default(field);
        let found = self.databases.get(wanted).or_else(|| self.databases.get(&name::fold(wanted)));
        found.ok_or_else(|| Error::unknown_database(wanted))
    }

    fn edit(&mut self, is_it: impl Fn(&Database) -> bool, edit: impl FnOnce(&mut Database)) {
        self.databases.values_mut().find(|database| is_it(database)).map(Arc::make_mut).map(edit);
    }

    /// Follows an effect.
    pub fn apply(&mut self, action: &Action) {
        match action {
            Action::CreateDatabase(def) => {
                self.databases
                    .insert(name::fold(&def.name), Arc::new(Database::new(def.id, &def.name)));
            }
            Action::DropDatabase(id) => self.databases.retain(|_, database| database.id != *id),
            Action::CreateSchema(def) => self.edit(
                |database| database.id == def.database,
                |database| {
                    _ = database.schemas.entry(name::fold(&def.name)).or_insert(def.name.clone())
                },
            ),
            Action::DropSchema(def) => self.edit(
                |database| database.id == def.database,
                |database| drop(database.schemas.remove(&name::fold(&def.name))),
            ),
            Action::CreateTable(def) => {
                let key = (name::fold(&def.schema), name::fold(&def.name));
                let table = Arc::new(Table::new((**def).clone()));
                self.edit(
                    |database| database.id == def.database,
                    |database| drop(database.tables.insert(key, table)),
                );
            }
            Action::DropTable(id) => self.edit(
                |database| database.tables().any(|table| table.def.id == *id),
                |database| database.tables.retain(|_, table| table.def.id != *id),
            ),
            Action::SetCapture(switch) => self.edit(
                |database| database.id == switch.database,
                |database| database.capture_enabled = switch.timeline.is_some(),
            ),
            Action::CreateInstance(def) => {
                let (key, instance) = (name::fold(&def.schema.instance), Arc::new((**def).clone()));
                self.edit(
                    |database| database.id == def.database,
                    |database| drop(database.instances.insert(key, instance)),
                );
            }
            Action::DropInstance(id) => self.edit(
                |database| database.instances().any(|instance| instance.id == *id),
                |database| {
                    database.instances.retain(|_, instance| instance.id != *id);
                    database.retentions.remove(id);
                },
            ),
            Action::SetRetention(def) => self.edit(
                |database| database.id == def.database,
                |database| _ = database.retentions.insert(def.object, def.retention),
            ),
            Action::SetJob(def) => {
                self.edit(|database| database.id == def.database, |database| database.job = def.job)
            }
            Action::Rows(_)
            | Action::CleanUp(_)
            | Action::Cells(_)
            | Action::HoldSnapshot(_)
            | Action::ReleaseSnapshot(_) => {}
        }
    }
}

impl Database {
    fn new(id: Id, name: &str) -> Database {
        let schemas = [(name::DEFAULT_SCHEMA.to_owned(), name::DEFAULT_SCHEMA.to_owned())].into();
        let (tables, instances, retentions, job) = Default::default();
        Database {
            id,
            name: name.to_owned(),
            capture_enabled: false,
            schemas,
            tables,
            instances,
            retentions,
            job,
        }
    }

    /// By schema and name.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    /// By name.
    pub fn instances(&self) -> impl Iterator<Item = &Arc<InstanceDef>> {
        self.instances.values()
    }

    /// The table with this name, if there is one.
    pub fn find_table(&self, name: &TableName) -> Option<&Arc<Table>> {
        self.tables.get(&(name::fold(&name.schema), name::fold(&name.table)))
    }

    /// The table that a request names.
    pub fn table(&self, text: &str) -> Result<&Arc<Table>> {
        let wanted: TableName = text.parse()?;
        self.find_table(&wanted).ok_or_else(|| {
            let elsewhere =
                self.tables().find(|table| name::matches(&table.def.name, &wanted.table));
            let advice = match elsewhere {
                Some(table) => format!("did you mean {}?", excerpt(&table.name().to_string())),
                None => "list its tables, or create it".to_owned(),
            };
            let (database, table) = (excerpt(&self.name), excerpt(&wanted.to_string()));
            Error::new(
                Reason::UnknownTable,
                format!("database {database} has no table {table}; {advice}"),
            )
        })
    }

    /// The instance with this name.
    pub fn instance(&self, wanted: &str) -> Result<&Arc<InstanceDef>> {
        self.instances
            .get(&name::fold(wanted))
            .ok_or_else(|| Error::unknown_instance(wanted, &self.name))
    }

    /// For the API.
    pub fn describe(&self) -> v1::Database {
        let schemas = self.schemas.values().cloned().collect();
        v1::Database {
            name: self.name.clone(),
            capture_enabled: self.capture_enabled,
            schemas,
            retention: Some(self.retention()),
            capture_job: Some(self.job),
        }
    }
}

impl Table {
    pub(crate) fn new(def: TableDef) -> Table {
        let places =
            def.columns.iter().enumerate().map(|(n, column)| (name::fold(&column.name), n));
        Table { places: places.collect(), def }
    }

    /// Its name with its schema.
    pub fn name(&self) -> TableName {
        TableName::new(&self.def.schema, &self.def.name)
    }

    /// Its name, for a message.
    pub(crate) fn quoted(&self) -> String {
        excerpt(&self.name().to_string())
    }

    /// The place of a column.
    pub(crate) fn place(&self, column: &str) -> Result<usize> {
        let place = self.places.get(column).or_else(|| self.places.get(&name::fold(column)));
        place.copied().ok_or_else(|| {
            let message = format!(
                "table {} has no column {}; describe the table to see its columns",
                self.quoted(),
                excerpt(column)
            );
            Error::new(Reason::UnknownColumn, message)
        })
    }

    /// The places of some columns, none of which may come twice.
    pub(crate) fn places(&self, columns: &[String]) -> Result<Vec<u32>> {
        let mut seen = vec![false; self.def.columns.len()];
        let place = |column: &String| match self.place(column)? {
            place if std::mem::replace(&mut seen[place], true) => Err(Error::invalid(format!(
                "column {} is named twice; name it once",
                excerpt(column)
            ))),
            place => Ok(place as u32),
        };
        columns.iter().map(place).collect()
    }

    pub(crate) fn names(&self, places: &[u32]) -> Vec<String> {
        places.iter().map(|&place| self.def.columns[place as usize].name.clone()).collect()
    }

    pub(crate) fn index(&self, wanted: &str) -> Result<&IndexDef> {
        self.def.indexes.iter().find(|index| name::matches(&index.name, wanted)).ok_or_else(|| {
            let message = format!(
                "table {} has no unique index {}; describe the table to see its indexes",
                self.quoted(),
                excerpt(wanted)
            );
            Error::new(Reason::UnknownIndex, message)
        })
    }

    /// For the API.
    pub fn describe(&self) -> v1::Table {
        let index = |index: &IndexDef| v1::UniqueIndex {
            name: index.name.clone(),
            columns: self.names(&index.columns),
        };
        v1::Table {
            schema: self.def.schema.clone(),
            name: self.def.name.clone(),
            columns: self.def.columns.clone(),
            primary_key: self.names(&self.def.primary_key),
            unique_indexes: self.def.indexes.iter().map(index).collect(),
            id: self.def.id.into(),
            version: self.def.version,
            ..Default::default()
        }
    }
}
