//! Enables and disables capture.

use std::sync::Arc;

use sillage_log::{Action, Alteration, CaptureSwitch, IndexDef, InstanceDef};
use sillage_proto::{
    Error, Reason, Result, excerpt, limits, name,
    v1::{CaptureJob, ChangeSchema, EnableCapture},
};

use super::{Evaluation, check_name, locks::Lock, schema::taken};
use crate::state::{Database, Table};

impl Evaluation<'_> {
    pub(super) fn enable_database_capture(&mut self) -> Result<()> {
        let database = self.database()?;
        if !database.capture_enabled {
            let timeline = Some(self.new_id()?);
            self.draft
                .effect(Action::SetCapture(CaptureSwitch { database: database.id, timeline }));
        }
        Ok(())
    }

    pub(super) fn disable_database_capture(&mut self) -> Result<()> {
        let database = self.database()?;
        self.lock(Lock::Database(database.id))?;
        self.drop_instances(|_| true)?;
        // A stopped job would keep the log for ever.
        if database.capture_job != CaptureJob::default() {
            self.set_capture_job(CaptureJob::default(), false)?;
        }
        if database.capture_enabled {
            self.draft.effect(Action::SetCapture(CaptureSwitch {
                database: database.id,
                timeline: None,
            }));
        }
        Ok(())
    }

    pub(super) fn captured_database(&mut self) -> Result<Arc<Database>> {
        let database = self.database()?;
        if !database.capture_enabled {
            let message = format!(
                "capture is not enabled for database {}; enable it there first",
                excerpt(&database.name)
            );
            return Err(Error::new(Reason::CaptureDisabled, message).with("number", 22901));
        }
        Ok(database)
    }

    pub(super) fn check_filegroup(&self, wanted: &str) -> Result<()> {
        let Some(known) = self.leader.map(|leader| leader.filegroups) else { return Ok(()) };
        if wanted.is_empty() || known.iter().any(|name| name == wanted) {
            return Ok(());
        }
        let wanted = excerpt(wanted);
        let message = format!(
            "there is no filegroup {wanted}; choose one of {known:?}, or start the nodes with --filegroup"
        );
        Err(Error::new(Reason::UnknownFilegroup, message))
    }

    pub(super) fn enable_capture(
        &mut self,
        table: &Table,
        enable: &EnableCapture,
    ) -> sillage_storage::fault::Result<()> {
        let database = self.captured_database()?;
        self.check_filegroup(&enable.filegroup)?;
        let instance = match enable.instance.as_str() {
            "" => format!("{}_{}", table.def.schema, table.def.name),
            given => given.to_owned(),
        };
        if instance.chars().count() > limits::INSTANCE_NAME_CHARS {
            let message = format!(
                "the instance name {} is over 100 characters; give a shorter one",
                excerpt(&instance)
            );
            return Err(Error::limit(limits::INSTANCE_NAME_CHARS, message)
                .with("number", 22927)
                .into());
        }
        check_name("capture instance", &instance).map_err(|error| error.with("number", 22932))?;
        self.lock(Lock::InstanceName(database.id, name::fold(&instance)))?;
        if let Ok(known) = database.instance(&instance) {
            let is_wanted = enable.if_not_exists && known.table == table.def.id;
            return if is_wanted {
                Ok(())
            } else {
                Err(taken("capture instance", &instance).with("number", 22926).into())
            };
        }
        if database.instances().filter(|other| other.table == table.def.id).count()
            >= limits::INSTANCES_PER_TABLE
        {
            let message =
                format!("table {} has two capture instances; disable one first", table.quoted());
            return Err(Error::limit(limits::INSTANCES_PER_TABLE, message)
                .with("number", 22962)
                .into());
        }

        let mut projection =
            table.places(&enable.columns).map_err(|error| error.with("number", 22942))?;
        projection.sort_unstable();
        let captured = if projection.is_empty() {
            (0..table.def.columns.len() as u32).collect()
        } else {
            projection.clone()
        };
        let (index, key) = choose_key(table, &enable.index, &captured)?;
        if key.is_empty() && (enable.keys_only || enable.supports_net_changes == Some(true)) {
            let message = format!(
                "table {} has no key for net changes, or to keep; give it a primary key, or name a unique index",
                table.quoted()
            );
            return Err(Error::new(Reason::NetUnsupported, message)
                .with("instance", &instance)
                .with("number", 22939)
                .into());
        }
        if !enable.role.is_empty() {
            self.gating_role(&enable.role).map_err(|error| error.with("number", 22938))?;
        }
        let mut def = InstanceDef {
            role: enable.role.clone(),
            filter: enable.filter.trim().to_owned(),
            lookups: Vec::new(),
            owner: self.rights.user().id,
            without_net: enable.supports_net_changes == Some(false),
            id: self.new_id()?,
            database: database.id,
            table: table.def.id,
            schema: ChangeSchema {
                id: self.new_id()?,
                instance,
                table_schema: table.def.schema.clone(),
                table_name: table.def.name.clone(),
                columns: captured
                    .iter()
                    .map(|&place| table.def.columns[place as usize].clone())
                    .collect(),
                key: table.names(key),
                keys_only: enable.keys_only,
                ..Default::default()
            },
            key: key
                .iter()
                .filter_map(|place| captured.binary_search(place).ok())
                .map(|n| n as u32)
                .collect(),
            index: index.map(|index| index.name.clone()).unwrap_or_default(),
            projection,
            filegroup: enable.filegroup.clone(),
        };
        def.lookups = self.check_filter(table, &def)?;
        self.draft.effect(Action::CreateInstance(Box::new(def)));
        Ok(())
    }

    pub(super) fn disable_instance(&mut self, name: &str) -> Result<()> {
        let wanted = self.database()?.instance(name)?.id;
        self.drop_instances(|instance| instance.id == wanted)
    }

    pub(super) fn disable_table_capture(&mut self, table: &Table) -> Result<()> {
        if self.database()?.instances().all(|instance| instance.table != table.def.id) {
            let message =
                format!("table {} has no capture instance; list the instances", table.quoted());
            return Err(Error::new(Reason::UnknownInstance, message).with("number", 22985));
        }
        self.drop_instances(|instance| instance.table == table.def.id)
    }

    /// Has each instance of a table follow its new definition, with an event.
    pub(super) fn announce(
        &mut self,
        table: &Table,
        statement: &str,
        refilter: impl Fn(&str) -> Result<String>,
    ) -> Result<()> {
        let def = &table.def;
        for old in self.database()?.instances().filter(|instance| instance.table == def.id) {
            let has_list = !old.projection.is_empty();
            let was_captured =
                |id: u32| old.schema.columns.binary_search_by_key(&id, |column| column.id).is_ok();
            let columns =
                (0..).zip(&def.columns).filter(|(_, column)| !has_list || was_captured(column.id));
            let (places, columns): (Vec<u32>, Vec<_>) =
                columns.map(|(place, column)| (place, column.clone())).unzip();
            if columns.is_empty() {
                let name = excerpt(&old.schema.instance);
                return Err(Error::new(
                    Reason::InUse,
                    format!("instance {name} captures no other column; disable it first"),
                ));
            }
            let moved = |place: &u32| {
                columns
                    .iter()
                    .position(|column| column.id == old.schema.columns[*place as usize].id)
            };
            let key: Vec<_> = old.key.iter().filter_map(moved).collect();
            let mut schema = ChangeSchema {
                id: self.new_id()?,
                table_name: def.name.clone(),
                key: key.iter().map(|&place| columns[place].name.clone()).collect(),
                columns,
                ..old.schema.clone()
            };
            let added = schema
                .columns
                .last()
                .map(|last| last.id)
                .filter(|&id| !was_captured(id) && !schema.keys_only);
            let fill =
                def.shifts.last().map(|shift| shift.fill.clone()).filter(|fill| !fill.is_null());
            schema.fills.extend(added.zip(fill));
            schema.fills.retain(|id, _| def.columns.iter().any(|column| column.id == *id));
            let instance = InstanceDef {
                schema,
                key: key.into_iter().map(|place| place as u32).collect(),
                projection: if has_list { places } else { Vec::new() },
                filter: refilter(&old.filter)?,
                ..(**old).clone()
            };
            self.draft.effect(Action::AlterInstance(Box::new(Alteration {
                instance,
                statement: statement.into(),
            })));
        }
        Ok(())
    }

    pub(super) fn drop_instances(
        &mut self,
        is_dropped: impl Fn(&InstanceDef) -> bool,
    ) -> Result<()> {
        for instance in self.database()?.instances().filter(|instance| is_dropped(instance)) {
            self.lock(Lock::Table(instance.table))?;
            self.lock(Lock::InstanceName(
                instance.database,
                name::fold(&instance.schema.instance),
            ))?;
            self.draft.effect(Action::DropInstance(instance.id));
        }
        Ok(())
    }
}

/// The key of an instance that captures the columns at the ascending places `captured`.
fn choose_key<'a>(
    table: &'a Table,
    index: &str,
    captured: &[u32],
) -> Result<(Option<&'a IndexDef>, &'a [u32])> {
    let is_captured =
        |places: &[u32]| places.iter().all(|place| captured.binary_search(place).is_ok());
    let is_not_null = |index: &&IndexDef| {
        index.columns.iter().all(|&place| table.def.columns[place as usize].not_null)
    };
    let mut keys = Vec::new();
    if !index.is_empty() && name::matches(index, &table.def.primary_key_name) {
        keys.push((None, &table.def.primary_key[..]));
    } else if index.is_empty() {
        keys.extend(
            Some((None, &table.def.primary_key[..])).filter(|(_, places)| !places.is_empty()),
        );
        keys.extend(
            table
                .unique_indexes()
                .filter(is_not_null)
                .map(|index| (Some(index), &index.columns[..])),
        );
    } else {
        let is_shared = table.def.indexes.iter().any(|other| name::matches(&other.name, index));
        let unfit = |error: Error| error.with("number", if is_shared { 22929 } else { 22928 });
        let index =
            Some(table.index(index).map_err(unfit)?).filter(is_not_null).ok_or_else(|| {
                Error::invalid(format!(
                    "unique index {} allows NULL, so it cannot be a key; name one that does not",
                    excerpt(index)
                ))
            })?;
        keys.push((Some(index), &index.columns[..]));
    }
    let Some(&(_, first)) = keys.first() else { return Ok((None, &[])) };
    keys.into_iter().find(|(_, places)| is_captured(places)).ok_or_else(|| {
        let columns = excerpt(&table.names(first).join(", "));
        Error::invalid(format!(
            "the column list holds neither the key of {} nor a unique index; add {columns}",
            table.quoted()
        ))
        .with("number", 22943)
    })
}
