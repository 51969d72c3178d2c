//! Capture filters, which decide the changes that an instance captures.
//!
//! The leader applies them when a transaction commits, and writes each verdict into the log beside
//! its row. So a filter can look up other tables, while the log reader reads no table and every
//! replica captures the same changes. A delete also passes if its row passed before the transaction
//! began, so a cascade from a row that the filter looks up is still captured.
//!
//! Filters are also applied after each part of a streamed transaction, and before any change of the
//! catalog, so a row meets the filters that existed when it was written.

use std::{borrow::Cow, cell::RefCell};

use bytes::Bytes;
use sillage_log::{Id, InstanceDef};
use sillage_proto::{excerpt, v1::Row};
use sillage_sql::{Binder, Datum, Executor, plan::Expression, syntax::Script};
use sillage_storage::fault::{Fault, Result};

use crate::{
    evaluate::{
        checks::{about, check_stored},
        host::{SqlHost, Surroundings},
        txn::{Draft, Txn},
    },
    state::{Table, keys},
};

fn of_instance(instance: &InstanceDef) -> impl Fn(Fault) -> Fault {
    let name = excerpt(&instance.schema.instance);
    move |fault| about(&format!("the capture filter of instance {name}"), fault)
}

pub fn bind(txn: &Txn, table: &Table, instance: &InstanceDef) -> Result<(Expression, Vec<Id>)> {
    let named = RefCell::default();
    let mut host = SqlHost::new(txn, Surroundings { named: Some(&named), ..Surroundings::STORED });
    host.rights = Cow::Owned(txn.draft.catalog.principals.rights_of(instance.owner));
    let expr = Script::parse_expression(&instance.filter)?;
    Ok((Binder::new(&host).condition(&expr, &table.def.name, &table.def.columns)?, named.take()))
}

/// Checks that an instance's filter fits its table, and gives the tables that it looks up.
pub fn check(txn: &Txn, table: &Table, instance: &InstanceDef) -> Result<Vec<Id>> {
    check_stored("capture filter", &instance.filter)?;
    if instance.filter.is_empty() {
        return Ok(Vec::new());
    }
    Ok(bind(txn, table, instance).map_err(of_instance(instance))?.1)
}

/// Whether each image fails an instance's filter. An absent image does not.
fn failures(
    txn: &Txn,
    table: &Table,
    instance: &InstanceDef,
    images: &[Option<Bytes>],
) -> Result<Vec<bool>> {
    let (test, _) = bind(txn, table, instance).map_err(of_instance(instance))?;
    let host = SqlHost::new(txn, Surroundings::STORED);
    let run = Executor::new(&host);
    let fails = |image: &Option<Bytes>| {
        let Some(image) = image else { return Ok(false) };
        let row = Datum::from_row(keys::decode::<Row>(image)?, &table.def.columns);
        Ok(!run.value(&test, &row)?.is_true())
    };
    images.iter().map(fails).collect::<Result<_>>().map_err(of_instance(instance))
}

/// Notes in the rows that have been written which filters they do not meet.
pub fn apply(txn: &mut Txn) -> Result<()> {
    txn.draft.filterings += 1;
    let database =
        txn.draft.catalog.database(txn.database).ok().filter(|_| txn.draft.unfiltered > 0).cloned();
    for (database, instance) in
        database.iter().flat_map(|found| found.filtered().iter().map(move |def| (found, def)))
    {
        let is_its = |table: Id, hidden: bool| table == instance.table && !hidden;
        let Some(table) = database
            .table_by_id(instance.table)
            .filter(|table| txn.draft.tables.contains(&table.def.id))
        else {
            continue;
        };
        let rows = txn.draft.unfiltered_rows().filter(|(table, hidden, _)| is_its(*table, *hidden));
        let images: Vec<_> =
            rows.flat_map(|(.., change)| [change.before.clone(), change.after.clone()]).collect();
        let mut verdicts = failures(txn, table, instance, &images)?;
        let is_lost =
            |n: &usize| verdicts[*n] && images[n + 1].is_none() && !instance.lookups.is_empty();
        let lost: Vec<_> = (0..images.len()).step_by(2).filter(is_lost).collect();
        if !lost.is_empty() {
            let deleted: Vec<_> = lost.iter().map(|&n| images[n].clone()).collect();
            let draft = &mut Draft::new(txn.draft.catalog.clone(), 0, txn.draft.lease.memory());
            let rights = txn.rights.clone();
            draft.unlocked = txn.draft.unlocked.take();
            let earlier = Txn { draft, rights, last_id: &mut 0, firing: Vec::new(), ..*txn };
            lost.into_iter()
                .zip(failures(&earlier, table, instance, &deleted)?)
                .for_each(|(n, fails)| verdicts[n] = fails);
            txn.draft.unlocked = draft.unlocked.take();
        }
        let rows = txn.draft.unfiltered_rows().filter(|(table, hidden, _)| is_its(*table, *hidden));
        for ((.., change), fails) in rows.zip(verdicts.chunks(2)) {
            change.omit_before.extend(fails[0].then_some(instance.id));
            change.omit_after.extend(fails[1].then_some(instance.id));
        }
    }
    txn.draft.unfiltered = 0;
    Ok(())
}
