//! Jobs, which are sources and syncs: their definitions in the catalog, and the commits of sources.
//!
//! A source's run begins with a claim, whose LSN is the run's fencing token. Each commit then
//! carries that token and the next sequence number, and stores the source's position along with its
//! rows. A commit takes effect only on top of its predecessor in the same run, so many can be in
//! flight, a failed one fails all that follow, and an earlier leader's run is shut out.

use prost::Message;
use sillage_log::{Action, Id, JobDef, Mark, TableDef};
use sillage_proto::{Error, Reason, excerpt, name, v1::Privilege};
use sillage_storage::fault::Result;

use super::{
    access::authorize,
    counters,
    ddl::{define, tables},
    operations,
    rows::sweep,
    txn::{Lock, Sweep, Txn},
};
use crate::{
    JobEdit, Stamp,
    state::{SourceCheckpoint, cells::Cells, keys},
};

fn superseded() -> Error {
    Error::new(
        Reason::Unavailable,
        "the source was paused, or an earlier commit of it failed; it goes on from its stored position",
    )
}

pub fn edit(txn: &mut Txn, JobEdit { def, remove }: JobEdit) -> Result<()> {
    let database = txn.database()?;
    txn.share(Lock::Database(database.id))?;
    let known = database.jobs.get(&name::fold(&def.job.name));
    if known.map_or((0, 0), |known| (known.id, known.revision)) != (def.id, def.revision) {
        let message = format!("job {} has just been changed; try again", excerpt(&def.job.name));
        return Err(Error::new(Reason::Conflict, message).into());
    }
    if remove {
        return delete(txn, def.id);
    }
    let id = if known.is_some() { def.id } else { counters::new_id(txn)? };
    let (revision, since) = (def.revision + 1, txn.lsn.index());
    let def = JobDef { id, database: database.id, revision, since, ..def };
    txn.draft.effect(Action::DefineJob(Box::new(def)));
    Ok(())
}

/// A source's mirrors become ordinary tables, but for those whose copy is not done.
fn delete(txn: &mut Txn, id: Id) -> Result<()> {
    for table in txn.database()?.tables().filter(|table| table.def.source == Some(id)) {
        txn.lock(Lock::Table(table.def.id))?;
        match table.def.hidden {
            true => tables::remove(txn, table)?,
            false => drop(define::table(txn, TableDef { source: None, ..table.next_version() })?),
        }
    }
    keys::source(id).into_iter().for_each(|key| txn.draft.set_cell(key, None));
    txn.draft.effect(Action::DropJob(id));
    Ok(())
}

fn checkpoint(txn: &mut Txn, source: Id) -> Result<SourceCheckpoint> {
    txn.database()?.job(source).filter(|def| !def.paused).ok_or_else(superseded)?;
    let stored = txn.cell(&keys::source(source)[0])?;
    Ok(keys::decode(&stored.map(|stored| stored.body).unwrap_or_default())?)
}

fn save_checkpoint(txn: &mut Txn, source: Id, checkpoint: &SourceCheckpoint) {
    let [key, _] = keys::source(source);
    txn.draft.set_cell(key, Some(checkpoint.encode_to_vec().into()));
}

pub fn claim_source(txn: &mut Txn, source: Id) -> Result<()> {
    let claimed =
        SourceCheckpoint { run: Mark::end_of(txn.lsn), sequence: 0, ..checkpoint(txn, source)? };
    save_checkpoint(txn, source, &claimed);
    Ok(())
}

/// Runs a source's transaction, or a part of one.
pub fn commit_source(
    txn: &mut Txn,
    stamp: Stamp,
    operations: Vec<bytes::Bytes>,
    commits: bool,
) -> Result<()> {
    let stored = checkpoint(txn, stamp.source)?;
    if (stored.run, stored.sequence + 1) != (stamp.run, stamp.sequence) {
        return Err(superseded().into());
    }
    txn.rights.source = Some(stamp.source);
    operations::run_encoded(txn, operations, false)?;
    if let Some(table) = &stamp.drain {
        drain(txn, table)?;
    }
    if !commits {
        return Ok(());
    }
    for name in &stamp.reveal {
        let database = txn.database()?;
        let table = authorize::altered(&txn.rights, &database, name)?;
        txn.lock(Lock::Table(table.def.id))?;
        define::table(txn, TableDef { hidden: false, ..table.next_version() })?;
    }
    let Stamp { run, sequence, position, .. } = stamp;
    save_checkpoint(txn, stamp.source, &SourceCheckpoint { run, sequence, position });
    if stamp.state.is_some() {
        let [_, key] = keys::source(stamp.source);
        txn.draft.set_cell(key, stamp.state);
    }
    txn.draft.origin = stamp.origin;
    Ok(())
}

/// Removes the next rows of a table. A part that finds none has emptied it.
fn drain(txn: &mut Txn, name: &str) -> Result<()> {
    let database = txn.database()?;
    let table = authorize::table(&txn.rights, &database, name, Privilege::Delete)?;
    txn.lock(Lock::Table(table.def.id))?;
    let resumed = txn.draft.draining.take().filter(|sweep| sweep.is_of(&table));
    let (mut sweep, before) =
        (resumed.unwrap_or_else(|| Sweep::emptying(table)), txn.draft.outcome.deleted);
    let _ = sweep::slice(txn, &mut sweep)?;
    txn.draft.drained = txn.draft.outcome.deleted - before;
    txn.draft.draining = Some(sweep).filter(|_| txn.draft.drained > 0);
    Ok(())
}
