//! Jobs, which are sources and syncs: their definitions in the catalog, and the commits of sources.
//!
//! A source's run begins with a claim, whose LSN is the run's fencing token. Each commit then
//! carries that token and the next sequence number, and stores the source's position along with its
//! rows. A commit takes effect only on top of its predecessor in the same run, so many can be in
//! flight, a failed one fails all that follow, and an earlier leader's run is shut out.
//!
//! Only a streamed transaction can pause. So a whole commit that turns out to need a pause is refused
//! with the fact [`RESEND`], as are those behind it, and the node sends them again as streams.

use std::ops::ControlFlow;

use bytes::Bytes;
use prost::Message;
use sillage_log::{Action, GapDef, HEALING_LEVEL, Id, JobDef, Mark, TableDef};
use sillage_proto::{Error, Reason, excerpt, name};
use sillage_storage::fault::{Fault, Result};

use super::{
    access::authorize,
    counters,
    ddl::{define, tables},
    operations,
    txn::{Lock, Txn},
};
use crate::{
    JobEdit, RESEND, Stamp,
    state::{
        SourceCheckpoint,
        cells::{self, Cells},
        keys,
    },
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
            false => {
                let (source, indexes) = Default::default();
                define::table(txn, TableDef { source, indexes, ..table.next_version() })?;
            }
        }
    }
    let (mut stored, records) = (keys::source(id).to_vec(), keys::source_records(id));
    let _ = cells::walk(txn, (&records, &cells::after(&records)), |key, _| {
        stored.push(key);
        Ok::<_, Fault>(ControlFlow::Continue(()))
    })?;
    stored.into_iter().for_each(|key| txn.draft.set_cell(key, None));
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

/// Stores a job's state and records, for the run that has claimed the job last.
pub fn save(txn: &mut Txn, stamp: Stamp) -> Result<()> {
    if checkpoint(txn, stamp.source)?.run != stamp.run {
        return Err(superseded().into());
    }
    store(txn, stamp);
    Ok(())
}

/// Runs a source's transaction that is not streamed.
pub fn commit_whole(txn: &mut Txn, stamp: Box<Stamp>, operations: Vec<Bytes>) -> Result<()> {
    commit_part(txn, stamp, operations, true)?;
    if txn.draft.is_paused() {
        let error = Error::new(Reason::Overloaded, "the commit is large; stream it");
        return Err(error.with(RESEND, true).into());
    }
    Ok(())
}

/// Runs a part of a source's transaction, or the next slice of a part that has paused.
pub fn commit_part(
    txn: &mut Txn,
    stamp: Box<Stamp>,
    operations: Vec<Bytes>,
    commits: bool,
) -> Result<()> {
    let stored = checkpoint(txn, stamp.source)?;
    if stored.run != stamp.run {
        return Err(superseded().into());
    } else if stored.sequence + 1 != stamp.sequence {
        return Err(superseded().with(RESEND, true).into());
    }
    txn.rights.source = Some(stamp.source);
    operations::run_encoded(txn, operations, true)?;
    if txn.draft.is_paused() {
        txn.draft.stamp = Some(stamp);
    } else if commits {
        mark_mirrors(txn, &stamp)?;
        store(txn, *stamp);
    }
    Ok(())
}

/// Records which mirrors are in step, and which have had a misfit or a gap.
fn mark_mirrors(txn: &mut Txn, stamp: &Stamp) -> Result<()> {
    let redefine = |txn: &mut Txn, name: &str, change: fn(&mut TableDef)| {
        let database = txn.database()?;
        let table = authorize::altered(&txn.rights, &database, name)?;
        let mut def = table.def.clone();
        change(&mut def);
        if def != table.def {
            txn.lock(Lock::Table(def.id))?;
            define::table(txn, TableDef { version: def.version + 1, ..def })?;
        }
        Ok::<_, Fault>(())
    };
    for name in &stamp.reveal {
        redefine(txn, name, |def| {
            (def.hidden, def.is_mistyped, def.has_misfit, def.has_gap) = Default::default()
        })?;
    }
    for name in &stamp.mistyped {
        redefine(txn, name, |def| def.is_mistyped = true)?;
    }
    for id in std::mem::take(&mut txn.draft.misfits) {
        let table = txn.database()?.table_by_id(id).map(|table| table.name().to_string());
        let Some(name) = table else { continue };
        redefine(txn, &name, |def| def.has_misfit = true)?;
        txn.draft.outcome.misfits.push(name);
    }
    for (name, gap) in &stamp.gaps {
        redefine(txn, name, |def| def.has_gap = true)?;
        let table = txn.database()?.table(name)?.def.id;
        txn.draft.effect(Action::NoteGap(Box::new(GapDef { table, gap: gap.clone() })));
    }
    Ok(())
}

fn store(txn: &mut Txn, stamp: Stamp) {
    let Stamp { source, run, sequence, position, .. } = stamp;
    save_checkpoint(txn, source, &SourceCheckpoint { run, sequence, position });
    if stamp.state.is_some() {
        let [_, key] = keys::source(source);
        txn.draft.set_cell(key, stamp.state);
    }
    for (number, record) in stamp.records {
        let key = keys::join(&[&keys::source_records(source), &number.to_be_bytes()]);
        txn.draft.set_cell(key, Some(record).filter(|record| !record.is_empty()));
    }
    (txn.draft.origin, txn.draft.author) = (stamp.origin, (stamp.user, stamp.context));
    txn.draft.level = HEALING_LEVEL;
}
