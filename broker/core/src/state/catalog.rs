//! Databases, schemas, tables, views, capture instances and users. A catalog is a value: a change makes a new
//! one, and whoever holds the old one keeps it. No two names in one place differ only by case.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use sillage_log::{Action, Id, InstanceDef, JobDef, MAIN, TriggerDef, ViewDef};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1,
};

use super::{Principals, Table};

/// All that exists.
#[derive(Clone)]
pub struct Catalog {
    /// By folded name.
    databases: BTreeMap<String, Arc<Database>>,
    /// Users and roles.
    pub principals: Arc<Principals>,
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
    pub capture_job: v1::CaptureJob,
    /// As `tables`.
    views: BTreeMap<(String, String), Arc<ViewDef>>,
    /// Its sources and syncs, by folded name.
    pub jobs: BTreeMap<String, Arc<JobDef>>,
    links: OnceLock<Links>,
}

/// What a write must know of a database, worked out once.
#[derive(Clone, Default)]
struct Links {
    tables: BTreeMap<Id, Arc<Table>>,
    /// The tables that have a foreign key to each.
    children: BTreeMap<Id, Vec<Arc<Table>>>,
    /// The instances that have a capture filter.
    filtered: Vec<Arc<InstanceDef>>,
}

impl Default for Catalog {
    fn default() -> Catalog {
        let main = Database::new(MAIN, name::DEFAULT_DATABASE);
        Catalog {
            databases: [(main.name.clone(), Arc::new(main))].into(),
            principals: Arc::default(),
        }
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
        if let Some(database) =
            self.databases.values_mut().find(|database| is_it(database)).map(Arc::make_mut)
        {
            database.links.take();
            edit(database);
        }
    }

    fn put_instance(&mut self, def: &InstanceDef) {
        let (key, instance) = (name::fold(&def.schema.instance), Arc::new(def.clone()));
        self.edit(
            |database| database.id == def.database,
            |database| drop(database.instances.insert(key, instance)),
        );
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
            Action::DefineTable(def) => {
                let key = (name::fold(&def.schema), name::fold(&def.name));
                let table = Arc::new(Table::new((**def).clone()));
                self.edit(
                    |database| database.id == def.database,
                    |database| {
                        if def.version > 1 {
                            database.tables.retain(|_, other| other.def.id != def.id);
                        }
                        database.tables.insert(key, table);
                    },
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
            Action::CreateInstance(def) => self.put_instance(def),
            Action::AlterInstance(alteration) => self.put_instance(&alteration.instance),
            Action::DefineView(def) => {
                let key = (name::fold(&def.view.schema), name::fold(&def.view.name));
                self.edit(
                    |database| database.id == def.database,
                    |database| drop(database.views.insert(key, Arc::new((**def).clone()))),
                );
            }
            Action::DefineJob(def) => self.edit(
                |database| database.id == def.database,
                |database| {
                    drop(database.jobs.insert(name::fold(&def.job.name), Arc::new((**def).clone())))
                },
            ),
            Action::DropJob(id) => self.edit(
                |database| database.job(*id).is_some(),
                |database| database.jobs.retain(|_, def| def.id != *id),
            ),
            Action::DropView(id) => self.edit(
                |database| database.views().any(|view| view.id == *id),
                |database| database.views.retain(|_, view| view.id != *id),
            ),
            Action::DefinePrincipal(def) => {
                Arc::make_mut(&mut self.principals).put((**def).clone())
            }
            Action::DropPrincipal(id) => Arc::make_mut(&mut self.principals).remove(*id),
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
            Action::SetCaptureJob(def) => self.edit(
                |database| database.id == def.database,
                |database| database.capture_job = def.job,
            ),
            Action::Rows(_)
            | Action::CleanUp(_)
            | Action::Cells(_)
            | Action::RewindTime(())
            | Action::HoldSnapshot(_)
            | Action::ReleaseSnapshot(_) => {}
        }
    }
}

impl Database {
    fn new(id: Id, name: &str) -> Database {
        let schemas = [(name::DEFAULT_SCHEMA.to_owned(), name::DEFAULT_SCHEMA.to_owned())].into();
        let (tables, instances, retentions, capture_job, views, jobs, links) = Default::default();
        Database {
            id,
            name: name.to_owned(),
            capture_enabled: false,
            schemas,
            tables,
            instances,
            retentions,
            capture_job,
            views,
            jobs,
            links,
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

    /// By schema and name.
    pub fn views(&self) -> impl Iterator<Item = &Arc<ViewDef>> {
        self.views.values()
    }

    /// The source or sync with this id, if there is one.
    pub fn job(&self, id: Id) -> Option<&Arc<JobDef>> {
        self.jobs.values().find(|def| def.id == id)
    }

    /// The view with this name, if there is one.
    pub fn find_view(&self, name: &TableName) -> Option<&Arc<ViewDef>> {
        self.views.get(&(name::fold(&name.schema), name::fold(&name.table)))
    }

    /// The table that has the trigger of this name, and the trigger's place in it.
    pub(crate) fn find_trigger(&self, name: &TableName) -> Option<(&Arc<Table>, usize)> {
        let mut tables = self.tables().filter(|own| name::matches(&own.def.schema, &name.schema));
        tables.find_map(|table| {
            let is_it = |def: &TriggerDef| name::matches(&def.trigger.name, &name.table);
            Some((table, table.def.triggers.iter().position(is_it)?))
        })
    }

    fn links(&self) -> &Links {
        self.links.get_or_init(|| {
            let mut links = Links::default();
            for table in self.tables() {
                links.tables.insert(table.def.id, table.clone());
                for (_, reference) in table.references() {
                    let children = links.children.entry(reference.table).or_default();
                    if children.last().is_none_or(|last| last.def.id != table.def.id) {
                        children.push(table.clone());
                    }
                }
            }
            links.filtered.extend(self.instances().filter(|def| !def.filter.is_empty()).cloned());
            links
        })
    }

    /// The table with this id, if there is one.
    pub fn table_by_id(&self, id: Id) -> Option<&Arc<Table>> {
        self.links().tables.get(&id)
    }

    /// The tables that have a foreign key to `parent`.
    pub(crate) fn children(&self, parent: Id) -> &[Arc<Table>] {
        self.links().children.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// The instances that have a capture filter.
    pub(crate) fn filtered(&self) -> &[Arc<InstanceDef>] {
        &self.links().filtered
    }

    pub(crate) fn has_schema(&self, name: &str) -> bool {
        self.schemas.contains_key(&name::fold(name))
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
                _ if self.find_view(&wanted).is_some() => {
                    "that is a view, so name its table".to_owned()
                }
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
            capture_job: Some(self.capture_job),
        }
    }
}
