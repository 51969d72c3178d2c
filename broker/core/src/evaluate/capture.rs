//! Enables and disables capture.

use std::sync::Arc;

use sillage_capture::log::{Action, CaptureSwitch, IndexDef, InstanceDef};
use sillage_proto::{
    Error, Reason, Result, excerpt, limits, name,
    v1::{CaptureJob, ChangeSchema, DisableCapture, EnableCapture, disable_capture::Target},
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
        if database.job != CaptureJob::default() {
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
            return Err(Error::new(Reason::CaptureDisabled, message));
        }
        Ok(database)
    }

    pub(super) fn enable_capture(&mut self, enable: &EnableCapture) -> Result<()> {
        let (table, database) = (self.locked_table(&enable.table)?, self.captured_database()?);
        if !enable.filegroup.is_empty() && !self.filegroups.contains(&enable.filegroup) {
            let (wanted, known) = (excerpt(&enable.filegroup), self.filegroups);
            let message = format!(
                "there is no filegroup {wanted}; choose one of {known:?}, or start the nodes with --filegroup"
            );
            return Err(Error::new(Reason::UnknownFilegroup, message));
        }
        let instance = match enable.instance.as_str() {
            "" => format!("{}_{}", table.def.schema, table.def.name),
            given => given.to_owned(),
        };
        if instance.chars().count() > limits::INSTANCE_NAME_CHARS {
            let message = format!(
                "the instance name {} is over 100 characters; give a shorter one",
                excerpt(&instance)
            );
            return Err(Error::limit(limits::INSTANCE_NAME_CHARS, message));
        }
        check_name("capture instance", &instance)?;
        self.lock(Lock::InstanceName(database.id, name::fold(&instance)))?;
        if let Ok(known) = database.instance(&instance) {
            let is_wanted = enable.if_not_exists && known.table == table.def.id;
            return if is_wanted { Ok(()) } else { Err(taken("capture instance", &instance)) };
        }
        if database.instances().filter(|other| other.table == table.def.id).count()
            >= limits::INSTANCES_PER_TABLE
        {
            let message =
                format!("table {} has two capture instances; disable one first", table.quoted());
            return Err(Error::limit(limits::INSTANCES_PER_TABLE, message));
        }

        let mut projection = table.places(&enable.columns)?;
        projection.sort_unstable();
        let captured = if projection.is_empty() {
            (0..table.def.columns.len() as u32).collect()
        } else {
            projection.clone()
        };
        let (index, key) = choose_key(&table, &enable.index, &captured)?;
        let def = InstanceDef {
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
        self.draft.effect(Action::CreateInstance(Box::new(def)));
        Ok(())
    }

    pub(super) fn disable_capture(&mut self, disable: &DisableCapture) -> Result<()> {
        match &disable.target {
            Some(Target::Instance(name)) => {
                let id = self.database()?.instance(name)?.id;
                self.drop_instances(|instance| instance.id == id)
            }
            Some(Target::Table(name)) => {
                let table = self.locked_table(name)?;
                if self.database()?.instances().all(|instance| instance.table != table.def.id) {
                    let message = format!(
                        "table {} has no capture instance; list the instances",
                        table.quoted()
                    );
                    return Err(Error::new(Reason::UnknownInstance, message));
                }
                self.drop_instances(|instance| instance.table == table.def.id)
            }
            None => Err(Error::invalid("nothing to disable is named; name an instance or a table")),
        }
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
    if index.is_empty() {
        keys.extend(
            Some((None, &table.def.primary_key[..])).filter(|(_, places)| !places.is_empty()),
        );
        keys.extend(
            table
                .def
                .indexes
                .iter()
                .filter(is_not_null)
                .map(|index| (Some(index), &index.columns[..])),
        );
    } else {
        let index = Some(table.index(index)?).filter(is_not_null).ok_or_else(|| {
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
    })
}
