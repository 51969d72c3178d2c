//! Capture filters. Their verdicts are reached here, when a transaction commits, and go into the log
//! with the rows. So a filter can look up other tables, and every replica still captures the same.
//!
//! A delete also passes if its row met the filter before the transaction, so one that comes of deleting
//! what the filter looks up is not lost.
//!
//! A streamed transaction is judged part by part, and any is judged before it changes the catalog.

use std::{borrow::Cow, cell::RefCell};

use bytes::Bytes;
use sillage_log::{Id, InstanceDef};
use sillage_proto::{excerpt, v1::Row};
use sillage_sql::{Binder, Datum, Executor, plan::Expression, syntax::Script};
use sillage_storage::fault::{Fault, Result};

use super::{Draft, Evaluation, Surroundings, check_stored};
use crate::state::{Table, keys};

fn of_instance(instance: &InstanceDef) -> impl Fn(Fault) -> Fault {
    let name = excerpt(&instance.schema.instance);
    move |fault| match fault {
        Fault::Refused(mut error) => {
            error.message = format!("the capture filter of instance {name}: {}", error.message);
            error.into()
        }
        other => other,
    }
}

impl Evaluation<'_> {
    pub(super) fn bind_filter(
        &self,
        table: &Table,
        instance: &InstanceDef,
    ) -> Result<(Expression, Vec<Id>)> {
        let named = RefCell::default();
        let mut host = self.host(Surroundings { named: Some(&named), ..Surroundings::STORED });
        host.rights = Cow::Owned(self.draft.catalog.principals.rights_of(instance.owner));
        let expr = Script::parse_expression(&instance.filter)?;
        Ok((
            Binder::new(&host).condition(&expr, &table.def.name, &table.def.columns)?,
            named.take(),
        ))
    }

    /// Checks that an instance's filter fits its table, and gives the tables that it looks up.
    pub(super) fn check_filter(&self, table: &Table, instance: &InstanceDef) -> Result<Vec<Id>> {
        check_stored("capture filter", &instance.filter)?;
        if instance.filter.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.bind_filter(table, instance).map_err(of_instance(instance))?.1)
    }

    /// Says of each image that there is whether it fails an instance's filter.
    fn fail_filter(
        &self,
        table: &Table,
        instance: &InstanceDef,
        images: &[Option<Bytes>],
    ) -> Result<Vec<bool>> {
        let (test, _) = self.bind_filter(table, instance).map_err(of_instance(instance))?;
        let host = self.host(Surroundings::STORED);
        let run = Executor::new(&host);
        let fails = |image: &Option<Bytes>| {
            let Some(image) = image else { return Ok(false) };
            let row = Datum::from_row(keys::decode::<Row>(image)?, &table.def.columns);
            Ok(!run.value(&test, &row)?.is_true())
        };
        images.iter().map(fails).collect::<Result<_>>().map_err(of_instance(instance))
    }

    /// Notes in the rows that have been written which filters they do not meet.
    pub fn judge(&mut self) -> Result<()> {
        let database = self
            .draft
            .catalog
            .database(self.database)
            .ok()
            .filter(|_| self.draft.unjudged > 0)
            .cloned();
        for (database, instance) in
            database.iter().flat_map(|found| found.filtered().iter().map(move |def| (found, def)))
        {
            let is_its = |table: Id, hidden: bool| table == instance.table && !hidden;
            let Some(table) = database
                .table_by_id(instance.table)
                .filter(|table| self.draft.tables.contains(&table.def.id))
            else {
                continue;
            };
            let rows =
                self.draft.unjudged_rows().filter(|(table, hidden, _)| is_its(*table, *hidden));
            let images: Vec<_> = rows
                .flat_map(|(.., change)| [change.before.clone(), change.after.clone()])
                .collect();
            let mut verdicts = self.fail_filter(table, instance, &images)?;
            let is_lost =
                |n: &usize| verdicts[*n] && images[n + 1].is_none() && !instance.lookups.is_empty();
            let lost: Vec<_> = (0..images.len()).step_by(2).filter(is_lost).collect();
            if !lost.is_empty() {
                let deleted: Vec<_> = lost.iter().map(|&n| images[n].clone()).collect();
                let (draft, rights) = (
                    &mut Draft::new(self.draft.catalog.clone(), 0, self.draft.lease.memory()),
                    self.rights.clone(),
                );
                draft.unlocked = self.draft.unlocked.take();
                let earlier =
                    Evaluation { draft, rights, last_id: &mut 0, firing: Vec::new(), ..*self };
                lost.into_iter()
                    .zip(earlier.fail_filter(table, instance, &deleted)?)
                    .for_each(|(n, fails)| verdicts[n] = fails);
                self.draft.unlocked = draft.unlocked.take();
            }
            let rows =
                self.draft.unjudged_rows().filter(|(table, hidden, _)| is_its(*table, *hidden));
            for ((.., change), fails) in rows.zip(verdicts.chunks(2)) {
                change.omit_before.extend(fails[0].then_some(instance.id));
                change.omit_after.extend(fails[1].then_some(instance.id));
            }
        }
        self.draft.unjudged = 0;
        Ok(())
    }
}
