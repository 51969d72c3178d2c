//! Runs the operations of a write, in order. Each operation sees the effects of those before it.
//!
//! An operation is authorized first, then takes its locks, and then goes to the module of its kind.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_proto::{
    Error,
    v1::{Operation, disable_capture::Target, operation::Kind},
};
use sillage_storage::fault::{Fault, Result};

use super::{
    access::{
        authorize::{self, Verdict},
        principals,
    },
    checks::with_fact,
    consumers::retention,
    ddl::{alter, capture, mirrors, schemas, tables, triggers, views},
    rows::{api, cascade, check, filters, mirror, sweep},
    txn::{Lock, Sweep, Txn, Work},
};
use crate::{
    operations::{Images, decode, decoded_bytes},
    state::Table,
};

/// Decodes and runs operations. With `may_pause` it returns after each slice of a [`sweep`], or once
/// a source's request is heavy, and leaves the operations that follow in the draft's backlog.
pub fn run_encoded(txn: &mut Txn, operations: Vec<Bytes>, may_pause: bool) -> Result<()> {
    txn.database()?;
    let (mut rest, is_source) = (VecDeque::from(operations), txn.rights.source.is_some());
    while sweep::run(txn, may_pause).map_err(|fault| of_operation(txn, fault))?
        && !(is_source && mirror::is_heavy(txn))
        && let Some(encoded) = rest.pop_front()
    {
        txn.draft.operations += 1;
        match run_one(txn, &encoded) {
            Ok(None) => {}
            Ok(Some(left)) => rest.push_front(left),
            Err(fault) if is_source => return Err(of_mirror(&encoded, fault)),
            Err(fault) => return Err(of_operation(txn, fault)),
        }
    }
    txn.draft.backlog = rest.into();
    Ok(())
}

/// Names the mirror that refused an operation, so that its source can go on with the others.
fn of_mirror(encoded: &[u8], fault: Fault) -> Fault {
    let table = match decode(encoded).ok().and_then(|operation| operation.kind) {
        Some(Kind::Insert(insert)) => insert.table,
        Some(Kind::Update(update)) => update.table,
        Some(Kind::Delete(delete)) => delete.table,
        Some(Kind::CreateTable(create)) => create.table,
        Some(Kind::AlterTable(alter)) => alter.table,
        Some(Kind::DropTable(drop)) => drop.table,
        Some(Kind::EnableCapture(enable)) => enable.table,
        _ => return fault,
    };
    with_fact(fault, "table", table)
}

/// Runs operations to their end.
pub fn run(txn: &mut Txn, operations: Vec<Operation>) -> Result<()> {
    run_encoded(txn, crate::operations::encode(operations), false)
}

fn of_operation(txn: &Txn, fault: Fault) -> Fault {
    with_fact(fault, "operation", txn.draft.operations - 1)
}

/// Returns what is left of the operation, which runs next.
fn run_one(txn: &mut Txn, encoded: &Bytes) -> Result<Option<Bytes>> {
    if txn.rights.source.is_some()
        && let Some(images) = Images::decode(encoded.clone())?
    {
        txn.draft.make_room(encoded.len())?;
        let Verdict::Run(Some(table)) = prepare(txn, &images.outline())? else { return Ok(None) };
        return Ok(mirror::write(txn, &table, images)?.map(Images::into_bytes));
    }
    txn.draft.make_room(decoded_bytes(encoded))?;
    let unknown = || Error::invalid("an operation has no kind that this release knows; set one");
    let kind = decode(encoded)?.kind.ok_or_else(unknown)?;
    let Verdict::Run(subject) = prepare(txn, &kind)? else { return Ok(None) };
    let left = dispatch(txn, subject, kind)?;
    Ok(left.map(|kind| Operation { kind: Some(kind) }.encode_to_vec().into()))
}

/// Authorizes an operation, and takes its locks.
fn prepare(txn: &mut Txn, kind: &Kind) -> Result<Verdict> {
    let database = txn.database()?;
    let Verdict::Run(subject) = authorize::operation(&txn.rights, &database, kind)? else {
        return Ok(Verdict::Moot);
    };
    if !matches!(kind, Kind::Check(_) | Kind::SetCredentials(_)) {
        txn.share(Lock::Database(database.id))?;
        subject.iter().try_for_each(|table| txn.lock(Lock::Table(table.def.id)))?;
    }
    match kind {
        Kind::Insert(_)
        | Kind::Update(_)
        | Kind::Upsert(_)
        | Kind::Delete(_)
        | Kind::Cascade(_)
        | Kind::Truncate(_) => txn.check_disk()?,
        Kind::Check(_) => {}
        // Rows meet the filters that there were when they were written.
        _ => filters::apply(txn)?,
    }
    Ok(Verdict::Run(subject))
}

fn dispatch(txn: &mut Txn, subject: Option<Arc<Table>>, kind: Kind) -> Result<Option<Kind>> {
    let table = || subject.as_ref().expect("the verdict on this kind names its table");
    let is_source = txn.rights.source.is_some();
    match kind {
        Kind::Delete(delete) if is_source => return mirror::delete(txn, table(), delete),
        Kind::AlterTable(alter) if is_source => return mirrors::alter(txn, table(), alter),
        Kind::Cascade(own) => return cascade::run(txn, own),
        Kind::Insert(insert) => api::insert(txn, table(), insert)?,
        Kind::Update(update) => api::update(txn, table(), update)?,
        Kind::Upsert(upsert) => api::upsert(txn, table(), upsert)?,
        Kind::Delete(delete) => api::delete(txn, table(), delete)?,
        Kind::Check(check) => check::run(txn, table(), check)?,
        Kind::CreateSchema(create) => schemas::create(txn, &create)?,
        Kind::DropSchema(drop) => schemas::remove(txn, &drop)?,
        Kind::CreateTable(create) => tables::create(txn, create)?,
        Kind::DropTable(_) => tables::remove(txn, table())?,
        Kind::EnableDatabaseCapture(_) => capture::enable_database(txn)?,
        Kind::DisableDatabaseCapture(_) => capture::disable_database(txn)?,
        Kind::EnableCapture(enable) => capture::enable(txn, table(), &enable)?,
        Kind::DisableCapture(disable) => match disable.target {
            Some(Target::Instance(name)) => capture::disable_instance(txn, &name)?,
            _ => capture::disable_table(txn, table())?,
        },
        Kind::SetRetention(set) => retention::set(txn, &set)?,
        Kind::Truncate(_) => txn.draft.sweeps.push_back(Sweep::new(table().clone(), Work::Remove)),
        Kind::AlterTable(alter) => alter::run(txn, table(), alter)?,
        Kind::DropIndex(drop) => alter::drop_part(txn, table(), &drop.name)?,
        Kind::CreateTrigger(create) => triggers::create(txn, table(), create)?,
        Kind::DropTrigger(drop) => triggers::remove(txn, table(), &drop)?,
        Kind::CreateView(create) => views::create(txn, create)?,
        Kind::DropView(drop) => views::remove(txn, &drop)?,
        Kind::CreatePrincipal(create) => principals::create(txn, create)?,
        Kind::SetCredentials(set) => principals::set_credentials(txn, set)?,
        Kind::DropPrincipal(drop) => principals::remove(txn, &drop)?,
        Kind::SetMembership(set) => principals::set_membership(txn, &set)?,
        Kind::SetPrivileges(set) => principals::set_privileges(txn, &set)?,
        Kind::SetCaptureJob(set) => {
            capture::set_capture_job(txn, set.job.unwrap_or_default(), set.scan)?
        }
    }
    Ok(None)
}
