//! The catalog: databases, schemas, tables, views, capture instances, jobs, topics and users.
//!
//! A catalog is copy-on-write. A change makes a new catalog that shares all unchanged parts, and
//! whoever holds the old one keeps seeing it. Names are looked up *folded*, without regard to case,
//! so no two names in one scope differ only by case.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use sillage_log::{
    Action, Id, InstanceDef, JobDef, MAIN, TopicDef, TopicRule, TriggerDef, ViewDef,
};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1,
};

use super::{Principals, Table};

/// All definitions in the cluster, as of one commit.
#[derive(Clone)]
pub struct Catalog {
    /// By folded name.
    databases: BTreeMap<String, Arc<Database>>,
    /// Users and roles.
    pub principals: Arc<Principals>,
}

/// A database, and the definitions of all that it contains.
#[derive(Clone, Default)]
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
    /// The retentions that were set on the database or on its instances, by the id of either.
    pub retentions: BTreeMap<Id, v1::Retention>,
    /// Whether its capture job is stopped or paced.
    pub capture_job: v1::CaptureJob,
    /// By folded schema and name.
    views: BTreeMap<(String, String), Arc<ViewDef>>,
    /// Its sources and syncs, by folded name.
    pub jobs: BTreeMap<String, Arc<JobDef>>,
    /// Its topics, by name. No two topics of a cluster have one name, and case counts.
    pub topics: BTreeMap<String, Arc<TopicDef>>,
    /// Set if each of its new tables gets a topic.
    pub topic_rule: Option<Arc<TopicRule>>,
    /// Built at first use, and discarded by any change of the database.
    lookups: OnceLock<Lookups>,
}

/// Indexes of a database's definitions, which spare each write a search.
#[derive(Clone, Default)]
struct Lookups {
    tables: BTreeMap<Id, Arc<Table>>,
    /// For each table, the tables that have a foreign key to it.
    children: BTreeMap<Id, Vec<Arc<Table>>>,
    instances: BTreeMap<Id, Arc<InstanceDef>>,
    /// The instances that have a capture filter.
    filtered: Vec<Arc<InstanceDef>>,
}

/// The key of a table or a view in its database.
fn object_key(schema: &str, object: &str) -> (String, String) {
    (name::fold(schema), name::fold(object))
}

impl Default for Catalog {
    fn default() -> Catalog {
        let main = Database::new(MAIN, name::DEFAULT_DATABASE);
        let databases = [(main.name.clone(), Arc::new(main))].into();
        Catalog { databases, principals: Arc::default() }
    }
}

impl Catalog {
    /// All databases, in order of name.
    pub fn databases(&self) -> impl Iterator<Item = &Arc<Database>> {
        self.databases.values()
    }

    /// The database that a request's `database` field names.
    pub fn database(&self, field: &str) -> Result<&Arc<Database>> {
        let wanted = name::database_or_default(field);
        let found = self.databases.get(wanted).or_else(|| self.databases.get(&name::fold(wanted)));
        found.ok_or_else(|| Error::unknown_database(wanted))
    }

    /// The database with this id, if there is one.
    pub fn database_by_id(&self, id: Id) -> Option<&Arc<Database>> {
        self.databases().find(|database| database.id == id)
    }

    /// The topic with this name, and its database.
    pub fn topic(&self, name: &str) -> Option<(&Arc<Database>, &Arc<TopicDef>)> {
        self.databases().find_map(|database| Some((database, database.topics.get(name)?)))
    }

    fn edit(&mut self, id: Id, edit: impl FnOnce(&mut Database)) {
        self.edit_where(|database| database.id == id, edit);
    }

    /// Changes the first database that `is_it` picks, after copying it if another catalog shares
    /// it.
    fn edit_where(&mut self, is_it: impl Fn(&Database) -> bool, edit: impl FnOnce(&mut Database)) {
        if let Some(database) =
            self.databases.values_mut().find(|database| is_it(database)).map(Arc::make_mut)
        {
            database.lookups.take();
            edit(database);
        }
    }

    fn put_instance(&mut self, def: &InstanceDef) {
        let (key, instance) = (name::fold(&def.schema.instance), Arc::new(def.clone()));
        self.edit(def.database, |database| drop(database.instances.insert(key, instance)));
    }

    /// Updates the catalog for one effect of a commit. Effects on data are ignored.
    pub fn apply(&mut self, action: &Action) {
        match action {
            Action::CreateDatabase(def) => {
                self.databases
                    .insert(name::fold(&def.name), Arc::new(Database::new(def.id, &def.name)));
            }
            Action::DropDatabase(id) => self.databases.retain(|_, database| database.id != *id),
            Action::CreateSchema(def) => self.edit(def.database, |database| {
                _ = database.schemas.entry(name::fold(&def.name)).or_insert(def.name.clone())
            }),
            Action::DropSchema(def) => self.edit(def.database, |database| {
                drop(database.schemas.remove(&name::fold(&def.name)))
            }),
            Action::DefineTable(def) => {
                let key = object_key(&def.schema, &def.name);
                let table = Arc::new(Table::new((**def).clone()));
                self.edit(def.database, |database| {
                    if def.version > 1 {
                        database.tables.retain(|_, other| other.def.id != def.id);
                    }
                    database.tables.insert(key, table);
                });
            }
            Action::DropTable(id) => self.edit_where(
                |database| database.tables().any(|table| table.def.id == *id),
                |database| database.tables.retain(|_, table| table.def.id != *id),
            ),
            Action::SetCapture(switch) => self.edit(switch.database, |database| {
                database.capture_enabled = switch.timeline.is_some()
            }),
            Action::CreateInstance(def) => self.put_instance(def),
            Action::AlterInstance(alteration) => self.put_instance(&alteration.instance),
            Action::DefineView(def) => {
                let key = object_key(&def.view.schema, &def.view.name);
                self.edit(def.database, |database| {
                    drop(database.views.insert(key, Arc::new((**def).clone())))
                });
            }
            Action::DefineJob(def) => self.edit(def.database, |database| {
                drop(database.jobs.insert(name::fold(&def.job.name), Arc::new((**def).clone())))
            }),
            Action::DropJob(id) => self.edit_where(
                |database| database.job(*id).is_some(),
                |database| database.jobs.retain(|_, def| def.id != *id),
            ),
            Action::DropView(id) => self.edit_where(
                |database| database.views().any(|view| view.id == *id),
                |database| database.views.retain(|_, view| view.id != *id),
            ),
            Action::DefinePrincipal(def) => {
                Arc::make_mut(&mut self.principals).put((**def).clone())
            }
            Action::DropPrincipal(id) => Arc::make_mut(&mut self.principals).remove(*id),
            Action::DropInstance(id) => self.edit_where(
                |database| database.instances().any(|instance| instance.id == *id),
                |database| {
                    database.instances.retain(|_, instance| instance.id != *id);
                    database.retentions.remove(id);
                },
            ),
            Action::SetRetention(def) => self.edit(def.database, |database| {
                _ = database.retentions.insert(def.object, def.retention)
            }),
            Action::SetCaptureJob(def) => {
                self.edit(def.database, |database| database.capture_job = def.job)
            }
            Action::DefineTopic(def) => self.edit(def.database, |database| {
                drop(database.topics.insert(def.name.clone(), Arc::new((**def).clone())))
            }),
            Action::DropTopic(id) => self.edit_where(
                |database| database.topics.values().any(|def| def.id == *id),
                |database| database.topics.retain(|_, def| def.id != *id),
            ),
            Action::SetTopicRule(rule) => self.edit(rule.database, |database| {
                database.topic_rule = rule.settings.is_some().then(|| Arc::new((**rule).clone()))
            }),
            Action::Rows(_)
            | Action::DropInitialRows(_)
            | Action::CleanUp(_)
            | Action::Cells(_)
            | Action::RewindTime(())
            | Action::NoteGap(_)
            | Action::HoldSnapshot(_)
            | Action::ReleaseSnapshot(_) => {}
        }
    }
}

impl Database {
    fn new(id: Id, name: &str) -> Database {
        let schemas = [(name::DEFAULT_SCHEMA.to_owned(), name::DEFAULT_SCHEMA.to_owned())].into();
        Database { id, name: name.to_owned(), schemas, ..Database::default() }
    }

    /// All tables, in order of schema and name.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    /// All capture instances, in order of name.
    pub fn instances(&self) -> impl Iterator<Item = &Arc<InstanceDef>> {
        self.instances.values()
    }

    /// All views, in order of schema and name.
    pub fn views(&self) -> impl Iterator<Item = &Arc<ViewDef>> {
        self.views.values()
    }

    /// The source or sync with this id, if there is one.
    pub fn job(&self, id: Id) -> Option<&Arc<JobDef>> {
        self.jobs.values().find(|def| def.id == id)
    }

    /// The view with this name, if there is one.
    pub fn find_view(&self, name: &TableName) -> Option<&Arc<ViewDef>> {
        self.views.get(&object_key(&name.schema, &name.table))
    }

    /// The table that has the trigger of this name, and the trigger's place among its triggers.
    pub(crate) fn find_trigger(&self, name: &TableName) -> Option<(&Arc<Table>, usize)> {
        let mut tables = self.tables().filter(|own| name::matches(&own.def.schema, &name.schema));
        tables.find_map(|table| {
            let is_it = |def: &TriggerDef| name::matches(&def.trigger.name, &name.table);
            Some((table, table.def.triggers.iter().position(is_it)?))
        })
    }

    fn lookups(&self) -> &Lookups {
        self.lookups.get_or_init(|| {
            let mut lookups = Lookups::default();
            for table in self.tables() {
                lookups.tables.insert(table.def.id, table.clone());
                for (_, reference) in table.references() {
                    let children = lookups.children.entry(reference.table).or_default();
                    if children.last().is_none_or(|last| last.def.id != table.def.id) {
                        children.push(table.clone());
                    }
                }
            }
            lookups.instances.extend(self.instances().map(|def| (def.id, def.clone())));
            lookups.filtered.extend(self.instances().filter(|def| !def.filter.is_empty()).cloned());
            lookups
        })
    }

    /// The table with this id, if there is one.
    pub fn table_by_id(&self, id: Id) -> Option<&Arc<Table>> {
        self.lookups().tables.get(&id)
    }

    /// The instance with this id, if there is one.
    pub fn instance_by_id(&self, id: Id) -> Option<&Arc<InstanceDef>> {
        self.lookups().instances.get(&id)
    }

    /// The tables that have a foreign key to `parent`.
    pub(crate) fn children(&self, parent: Id) -> &[Arc<Table>] {
        self.lookups().children.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// The instances that have a capture filter.
    pub(crate) fn filtered(&self) -> &[Arc<InstanceDef>] {
        &self.lookups().filtered
    }

    /// Whether a table or a view has this name.
    pub fn has_relation(&self, name: &TableName) -> bool {
        self.find_table(name).is_some() || self.find_view(name).is_some()
    }

    /// Whether a schema has this name.
    pub fn has_schema(&self, name: &str) -> bool {
        self.schemas.contains_key(&name::fold(name))
    }

    /// The table with this name, if there is one.
    pub fn find_table(&self, name: &TableName) -> Option<&Arc<Table>> {
        self.tables.get(&object_key(&name.schema, &name.table))
    }

    /// The table that a request names. The error suggests what may have been meant.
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
            let message = format!("database {database} has no table {table}; {advice}");
            Error::new(Reason::UnknownTable, message)
        })
    }

    /// The same, but a name with no schema also means the only table of that name.
    pub(crate) fn table_in_any_schema(&self, text: &str) -> Result<&Arc<Table>> {
        self.table(text).or_else(|error| {
            let bare: TableName = format!("x.{text}").parse().map_err(|_| error.clone())?;
            let mut namesakes =
                self.tables().filter(|own| name::matches(&own.def.name, &bare.table));
            namesakes.next().filter(|_| namesakes.next().is_none()).ok_or(error)
        })
    }

    /// The instance with this name.
    pub fn instance(&self, wanted: &str) -> Result<&Arc<InstanceDef>> {
        self.instances
            .get(&name::fold(wanted))
            .ok_or_else(|| Error::unknown_instance(wanted, &self.name))
    }
}
