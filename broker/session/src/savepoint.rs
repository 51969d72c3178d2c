//! SAVEPOINT, RELEASE and ROLLBACK TO.
//!
//! A rollback undoes the writes, definitions and settings since the savepoint, and revives a transaction that
//! has failed since. What was read stays on record, so the commit is still serializable.

use sillage_proto::{Error, excerpt, limits, name::matches};
use sillage_sql::error::misuse;
use sillage_storage::fault::Result;

use crate::{
    context::Context,
    session::{Savepoint, Session, Status},
};

fn check_inside(session: &Session) -> Result<()> {
    if matches!(session.status, Status::Idle) || session.implicit.is_some() {
        return Err(misuse("25P01", "a savepoint needs a transaction; BEGIN first").into());
    }
    Ok(())
}

/// The place of the latest savepoint of this name.
fn find(session: &Session, name: &str) -> Result<usize> {
    check_inside(session)?;
    let found = session.savepoints.iter().rposition(|own| matches(&own.name, name));
    let message = || {
        format!(
            "the transaction has no savepoint {}; name one that it has, or ROLLBACK",
            excerpt(name)
        )
    };
    Ok(found.ok_or_else(|| misuse("3B001", message()))?)
}

pub fn set(cx: &mut Context<'_>, name: &str) -> Result<()> {
    check_inside(cx.session)?;
    sillage_proto::name::check_name("savepoint", name)?;
    if cx.session.savepoints.len() == limits::SAVEPOINTS {
        return Err(Error::limit(
            limits::SAVEPOINTS,
            "the transaction has 100,000 savepoints; RELEASE some",
        )
        .into());
    }
    let settings = cx.session.settings.clone();
    let work = cx.with_transaction(|txn, _, _| {
        txn.save(name.len() + size_of::<Savepoint>() + settings.bytes())
    })?;
    let read_only = cx.session.is_read_only();
    cx.session.savepoints.push(Savepoint { name: name.into(), work, settings, read_only });
    cx.done("SAVEPOINT", None, None)
}

pub fn release(cx: &mut Context<'_>, name: &str) -> Result<()> {
    let place = find(cx.session, name)?;
    cx.session.savepoints.truncate(place);
    cx.done("RELEASE", None, None)
}

pub fn roll_back(cx: &mut Context<'_>, name: &str) -> Result<()> {
    let session = &mut *cx.session;
    let place = find(session, name)?;
    if let Status::Open { transaction, .. } | Status::Failed(_, transaction) = &mut session.status
        && let Some(mut revived) = transaction.take()
    {
        session.savepoints.truncate(place + 1);
        let saved = &session.savepoints[place];
        revived.restore(&saved.work);
        session.settings = saved.settings.clone();
        session.status = Status::Open { read_only: saved.read_only, transaction: Some(revived) };
    }
    session.check_not_failed()?;
    cx.done("ROLLBACK", None, None)
}
