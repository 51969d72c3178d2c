//! Named consumers: creating them, leasing them, and moving their positions.
//!
//! A consumer's lease is a fencing token. Acquiring the consumer replaces it, and only its holder
//! can commit a position. The leader cannot read change tables, so the node that took
//! the call has already resolved a start, such as a time, into a position, or found the gap to
//! accept.

pub mod groups;
pub mod guards;
mod record;
pub mod retention;
pub mod snapshots;

use record::save;
use sillage_capture::Position;
use sillage_log::{Index, Mark};
use sillage_proto::{Error, Reason, excerpt};
use sillage_storage::fault::Result;

use super::{
    access::authorize::instance_names,
    checks::{check_name, taken},
    txn::Txn,
};
use crate::{
    ConsumerCommand,
    state::{
        ConsumerState, Sharing,
        keys::{self, Guard},
    },
};

fn given(position: Option<Position>) -> Result<Position, Error> {
    position.ok_or_else(|| Error::invalid("no position is given; give that of a page"))
}

fn find(txn: &mut Txn, name: &str) -> Result<ConsumerState> {
    let database = txn.database()?;
    let consumer = ConsumerState::get(txn, &database, name)?;
    consumer.check_not_group()?;
    Ok(consumer)
}

fn place_hold(txn: &mut Txn, resolved_at: Option<Index>) -> Result<()> {
    let database = txn.database()?.id;
    guards::check(txn, database, Guard::Cleanup, resolved_at.unwrap_or(Index::MAX))?;
    guards::pass(txn, database, Guard::Holds);
    Ok(())
}

pub fn create(txn: &mut Txn, command: ConsumerCommand) -> Result<()> {
    check_name("consumer", &command.name)?;
    let (database, position) = (txn.database()?, given(command.position)?);
    let instances = instance_names(&database, &position, None)?;
    let Some(known) = ConsumerState::find(txn, database.id, &command.name)? else {
        place_hold(txn, command.resolved_at)?;
        let ConsumerCommand { name, filters, accept_gaps, .. } = command;
        let owner = txn.rights.user().id;
        let sharing = (command.shards > 0)
            .then(|| Sharing::new(command.shards, command.holder_timeout, position.after));
        let new = ConsumerState {
            name,
            instances,
            position,
            filters,
            owner,
            accept_gaps,
            sharing,
            ..Default::default()
        };
        return save(txn, new);
    };
    if !command.lenient {
        return Err(taken("consumer", &command.name).into());
    }
    known.check_not_group()?;
    if command.shards > 0 && command.shards != known.sharing.as_ref().map_or(0, Sharing::count) {
        let message = format!(
            "consumer {} has another number of shards; leave that out, or name another consumer",
            excerpt(&known.name)
        );
        return Err(Error::new(Reason::AlreadyExists, message).into());
    }
    if !command.filters.is_empty() && command.filters != known.filters {
        let message = format!(
            "consumer {} has other filters; leave them out to use those, or name another consumer",
            excerpt(&known.name)
        );
        return Err(Error::new(Reason::AlreadyExists, message).into());
    }
    if !known.is_as_asked(&instances, &[]) {
        let (name, theirs) = (excerpt(&known.name), excerpt(&known.instances.join(", ")));
        let message =
            format!("consumer {name} reads {theirs}; name those instances, or another consumer");
        return Err(Error::new(Reason::AlreadyExists, message).into());
    }
    if command.accept_gaps && !known.accept_gaps {
        return save(txn, ConsumerState { accept_gaps: true, ..known });
    }
    txn.draft.outcome.consumer = Some(Box::new(known));
    Ok(())
}

pub fn acquire(txn: &mut Txn, command: &ConsumerCommand) -> Result<()> {
    let (mut consumer, lease) = (find(txn, &command.name)?, Mark::end_of(txn.lsn));
    consumer.sharing.iter_mut().try_for_each(|sharing| sharing.join(lease, txn.time))?;
    save(txn, ConsumerState { lease: Some(lease), ..consumer })
}

pub fn release(txn: &mut Txn, command: &ConsumerCommand) -> Result<()> {
    let mut consumer = find(txn, &command.name)?;
    let Some(lease) = command.lease.filter(|_| consumer.check_lease(command.lease).is_ok()) else {
        return Ok(());
    };
    consumer.sharing.iter_mut().for_each(|sharing| sharing.leave(lease));
    save(txn, ConsumerState { lease: None, ..consumer })
}

pub fn renew_share(txn: &mut Txn, command: &ConsumerCommand) -> Result<()> {
    let mut consumer = find(txn, &command.name)?;
    consumer.check_lease(command.lease)?;
    command.position.iter().try_for_each(|position| check_own(txn, &consumer, position))?;
    if let Some((sharing, lease)) = consumer.sharing.as_mut().zip(command.lease) {
        sharing.renew(lease, command.position.as_ref(), Mark::end_of(txn.lsn), txn.time);
    }
    save(txn, consumer)
}

fn check_own(txn: &Txn, consumer: &ConsumerState, position: &Position) -> Result<(), Error> {
    let is_its_own = (position.history, &position.instances, position.share.is_some())
        == (consumer.position.history, &consumer.position.instances, consumer.sharing.is_some());
    if is_its_own && position.after.lsn() < txn.lsn {
        return Ok(());
    }
    let message = format!(
        "the position is not one of consumer {}; commit that of a page that it pulled",
        excerpt(&consumer.name)
    );
    Err(Error::new(Reason::PositionDiverged, message))
}

pub fn commit_position(txn: &mut Txn, command: ConsumerCommand) -> Result<()> {
    let (mut consumer, position) = (find(txn, &command.name)?, given(command.position)?);
    consumer.check_lease(command.lease)?;
    check_own(txn, &consumer, &position)?;
    match consumer.sharing.as_mut().zip(command.lease) {
        Some((sharing, lease)) => sharing.commit(lease, &position, txn.time),
        None if position.is_past(&consumer.position) => consumer.position = position,
        None => return Ok(()),
    }
    save(txn, consumer)?;
    txn.draft.outcome.consumer = None;
    Ok(())
}

pub fn seek(txn: &mut Txn, command: ConsumerCommand) -> Result<()> {
    let (consumer, position) = (find(txn, &command.name)?, given(command.position)?);
    let database = txn.database()?;
    let instances = instance_names(&database, &position, Some(&consumer))?;
    place_hold(txn, command.resolved_at)?;
    let sharing =
        consumer.sharing.map(|old| Sharing::new(old.count(), old.timeout, position.after));
    save(
        txn,
        ConsumerState { instances, position, lease: None, accepted: None, sharing, ..consumer },
    )
}

pub fn accept_gap(txn: &mut Txn, command: ConsumerCommand) -> Result<()> {
    let consumer = find(txn, &command.name)?;
    // From further back, accepting this gap would also accept earlier ones that nobody has seen.
    if given(command.position)?.after > consumer.position.after {
        let message = "the consumer was moved while its gap was looked up; try again";
        return Err(Error::new(Reason::Locked, message).into());
    }
    if command.gap.is_none() {
        let name = excerpt(&consumer.name);
        let message =
            format!("consumer {name} has no gap to accept; see its state in the list of consumers");
        return Err(Error::invalid(message).into());
    }
    save(txn, ConsumerState { accepted: consumer.accepted.max(command.gap), ..consumer })
}

pub fn pause(txn: &mut Txn, command: &ConsumerCommand) -> Result<()> {
    let (consumer, database) = (find(txn, &command.name)?, txn.database()?);
    if consumer.is_of_sync(&database) {
        let message = "the consumer belongs to a sync; pause or resume that instead";
        return Err(Error::new(Reason::InUse, message).into());
    }
    save(txn, ConsumerState { paused: command.paused, ..consumer })
}

pub fn remove(txn: &mut Txn, command: &ConsumerCommand) -> Result<()> {
    let database = txn.database()?;
    if !command.lenient || ConsumerState::find(txn, database.id, &command.name)?.is_some() {
        let consumer = ConsumerState::get(txn, &database, &command.name)?;
        if consumer.is_group() {
            groups::check_empty(txn, &consumer.name)?;
        }
        txn.draft.set_cell(keys::consumer(database.id, &consumer.name), None);
    }
    Ok(())
}
