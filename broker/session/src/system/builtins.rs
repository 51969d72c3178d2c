//! What the system views, functions and procedures read during one statement: the catalog and the
//! change tables, both as of the transaction's snapshot.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use sillage_capture::{Changes, InstanceHistory};
use sillage_core::{
    Transaction,
    state::{Catalog, Database, Rights, Table, View},
};
use sillage_log::{Id, time::Micros};
use sillage_proto::{Error, Lsn, Reason, excerpt, name::matches, v1::Privilege};
use sillage_sql::{CHANGETABLE, error::misuse, syntax::Name};
use sillage_storage::fault::Result;

use super::objects::Objects;
use crate::{cluster::Cluster, settings::Settings};

type Moments = BTreeMap<(Option<Id>, Micros), (Arc<View>, Lsn)>;

/// The state behind the system objects, for one statement.
pub struct Builtins<'a> {
    pub cluster: &'a dyn Cluster,
    pub catalog: Arc<Catalog>,
    pub database: Arc<Database>,
    /// The transaction's snapshot.
    pub view: Arc<View>,
    pub settings: &'a Settings,
    /// The commit that each time has been found to mean, for a source or for hosted tables.
    pub moments: RefCell<Moments>,
    objects: RefCell<BTreeMap<Id, Rc<Objects>>>,
    /// Whether a view is being bound to find its columns.
    pub is_binding_view: Cell<bool>,
    /// What the client is to be told once the statement has run.
    pub notices: RefCell<BTreeSet<String>>,
    /// Whether an implicit transaction has written to a captured table.
    has_uncommitted_changes: bool,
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
        transaction: &Transaction,
        database: &str,
        settings: &'a Settings,
        is_implicit: bool,
    ) -> Result<Builtins<'a>> {
        let catalog = transaction.catalog().clone();
        let database = catalog.database(database)?.clone();
        Ok(Builtins {
            cluster,
            catalog,
            database,
            view: transaction.view().clone(),
            settings,
            moments: RefCell::default(),
            objects: RefCell::default(),
            is_binding_view: Cell::default(),
            notices: RefCell::default(),
            has_uncommitted_changes: is_implicit && transaction.has_changes(),
            captured: OnceCell::new(),
        })
    }

    /// What `pg_catalog` shows to a user.
    pub fn objects(&self, rights: &Rights) -> Rc<Objects> {
        let find = || {
            Rc::new(Objects::new(
                &self.database,
                rights,
                self.settings.search_path(&rights.user().name),
            ))
        };
        self.objects.borrow_mut().entry(rights.user().id).or_insert_with(find).clone()
    }

    /// Fails unless capture is enabled for the database.
    pub fn check_enabled(&self) -> Result<(), Error> {
        if self.database.capture_enabled {
            return Ok(());
        }
        let name = excerpt(&self.database.name);
        let message =
            format!("capture is not enabled for database {name}; EXEC sys.sp_cdc_enable_db");
        Err(Error::new(Reason::CaptureDisabled, message).with("number", 22901))
    }

    /// The database's changes. The first call waits for the log reader to reach the snapshot,
    /// unless the capture job is stopped.
    pub fn captured(&self) -> Result<&Captured<'a>> {
        if let Some(known) = self.captured.get() {
            return Ok(known);
        }
        self.check_enabled()?;
        let name = &self.database.name;
        let changes = self.cluster.changes(name, self.view.lsn.index())?;
        let (max_lsn, mut instances) = changes.histories(name, self.view.lsn)?;
        instances.retain(|found| {
            let current = self.database.instance(&found.def.schema.instance);
            current.is_ok_and(|def| def.id == found.def.id)
        });
        Ok(self.captured.get_or_init(|| Captured { changes, max_lsn, instances }))
    }

    /// The capture instances that the user may read.
    pub fn readable(&self, rights: &Rights) -> Result<Vec<&InstanceHistory>> {
        let may_read = |it: &&InstanceHistory| rights.on_changes(&self.database, &it.def).is_ok();
        Ok(self.captured()?.instances.iter().filter(may_read).collect())
    }

    /// Finds a capture instance by name, and checks that the user may read it.
    pub fn instance(&self, name: &str, rights: &Rights) -> Result<&InstanceHistory> {
        let (captured, database) = (self.captured()?, &self.database.name);
        let found =
            captured.instances.iter().find(|instance| matches(&instance.def.schema.instance, name));
        let found = found.ok_or_else(|| {
            let explained = captured.changes.missing_instance(database, name);
            explained.unwrap_or_else(|| Error::unknown_instance(name, database))
        })?;
        rights.on_changes(&self.database, &found.def).map_err(|error| error.with("number", 229))?;
        Ok(found)
    }

    /// Fails if the capture job is stopped, because change tracking promises every committed
    /// change.
    pub fn check_running(&self) -> Result<(), Error> {
        let message =
            "change tracking needs the capture job, which is stopped; EXEC sys.sp_cdc_start_job";
        if self.database.capture_job.stopped {
            Err(Error::new(Reason::CaptureStopped, message))
        } else {
            Ok(())
        }
    }

    /// The instance behind a table's change tracking, which is one that keeps only keys.
    pub fn tracking(&self, table: &Table, rights: &Rights) -> Result<&InstanceHistory> {
        rights.on_table(Privilege::Select, table)?;
        let found =
            self.database.instances().find(|def| def.table == table.def.id && def.schema.keys_only);
        let message = format!(
            "table {} has no change tracking; ALTER TABLE it with ENABLE CHANGE_TRACKING",
            table.quoted()
        );
        self.check_running()?;
        let def = found.ok_or_else(|| Error::new(Reason::UnknownInstance, message))?;
        self.instance(&def.schema.instance, rights)
    }

    /// Refuses to read changes after an uncommitted write of an implicit transaction: the client
    /// would expect to see that write's changes, which are not captured yet.
    pub fn check_current(&self, name: &Name) -> Result<()> {
        if !self.has_uncommitted_changes {
            return Ok(());
        }
        let (schema, own) = (name.schema.as_deref().unwrap_or_default(), name.name.to_lowercase());
        let reads_changes = schema == CHANGETABLE
            || (schema.eq_ignore_ascii_case("cdc")
                && (own.ends_with("_ct") || own.ends_with("_commits") || own.starts_with("fn_")))
            || ["fn_cdc_get_max_lsn", "change_tracking_current_version"].contains(&&*own);
        if reads_changes { self.check_no_writes() } else { Ok(()) }
    }

    /// As [`Builtins::check_current`], for what is known to read changes.
    pub fn check_no_writes(&self) -> Result<()> {
        let message = "changes are read after a write that has yet to commit, as a query string or a \
                       batch is one transaction; put COMMIT between the two";
        if self.has_uncommitted_changes { Err(misuse("25001", message).into()) } else { Ok(()) }
    }
}
