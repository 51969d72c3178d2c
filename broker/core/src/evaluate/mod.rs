//! Evaluation: the leader turns what a caller asks for into the effects that the Raft log holds.
//!
//! Every decision about a write is made here, once: rights, constraints, defaults, cascades,
//! triggers and capture filters. Replicas only apply the results. Evaluation reads the state at the
//! head of the log through a [`Txn`], and changes nothing but that transaction's [`Draft`], so
//! refusing a request is just dropping its draft. An interactive SQL transaction runs the same code
//! over a snapshot, and is validated when it commits (see [`prepared`]).
//!
//! Each layer uses only those below it:
//!
//! ```text
//! this file             one arm for each command
//! jobs, topics          sources and syncs; topics
//! prepared              the commit of a SQL transaction
//! operations            one arm for each operation of a write
//! ddl, consumers        definitions and capture; consumers, retention and snapshots
//! rows, access          row writes, with constraints and triggers; users and rights
//! host, counters        tables as SQL reads them; ids and identities
//! txn, checks           the context, with its locks and reads; shared errors
//! ```

mod access;
mod checks;
mod consumers;
mod counters;
mod ddl;
mod host;
mod jobs;
pub mod operations;
mod prepared;
pub mod rows;
mod topics;
mod txn;

use access::authorize;
use consumers::{groups, retention, snapshots};
use ddl::databases;
pub use host::{SqlHost, Surroundings};
use rows::filters;
use sillage_log::Action;
use sillage_storage::fault::{Fault, Result};
pub use txn::{
    AtLeader, Budget, Draft, Driver, Locks, ReadSet, Recency, Savepoint, System, Txn, conflict,
};

use crate::{Command, Part, Write, state::cells::Cells};

/// Evaluates a command, and leaves its effects and its outcome in the draft.
pub fn run(txn: &mut Txn, command: Command) -> Result<()> {
    let state = (&*txn.draft.catalog, &*txn as &dyn Cells);
    authorize::command(&txn.rights, state, txn.database, &command)?;
    let commits = matches!(command, Command::Part(Part { commit: true, .. }));
    let done = dispatch(txn, command).and_then(|()| filters::apply(txn));
    // A refusal can follow from a stale read, as a commit can.
    let is_settled = match &done {
        Ok(()) => commits && !txn.draft.is_paused(),
        Err(Fault::Refused(error)) => !error.is_retryable(),
        Err(_) => false,
    };
    if is_settled { txn.validate_reads().and(done) } else { done }
}

fn dispatch(txn: &mut Txn, command: Command) -> Result<()> {
    match command {
        Command::Statement(statement) => rows::run_statement(txn, statement),
        Command::Prepared(prepared) | Command::Part(Part { prepared: Some(prepared), .. }) => {
            prepared::commit(txn, *prepared)
        }
        Command::Reserve(reserve) => {
            txn.draft.outcome.reserved = counters::reserve(txn, reserve)?;
            Ok(())
        }
        Command::Write(Write { operations, stamp: Some(stamp) }) => {
            jobs::commit_whole(txn, stamp, operations)
        }
        Command::Part(Part { operations, commit, stamp: Some(stamp), .. }) => {
            jobs::commit_part(txn, stamp, operations, commit)
        }
        Command::EditJob(edit) => jobs::edit(txn, *edit),
        Command::ClaimSource(source) => jobs::claim_source(txn, source),
        Command::Write(write) => operations::run_encoded(txn, write.operations, true),
        Command::Part(part) => operations::run_encoded(txn, part.operations, true),
        Command::Abort(_) => Ok(()),
        Command::RewindTime(()) => {
            txn.draft.effect(Action::RewindTime(()));
            Ok(())
        }
        Command::CreateDatabase(lenient) => Ok(databases::create(txn, lenient)?),
        Command::DropDatabase(lenient) => Ok(databases::remove(txn, lenient)?),
        Command::CreateSnapshot(snapshot) => Ok(snapshots::create(txn, &snapshot)?),
        Command::ReleaseSnapshot(at) => {
            txn.draft.effect(Action::ReleaseSnapshot(at));
            Ok(())
        }
        Command::CreateConsumer(command) => consumers::create(txn, command),
        Command::AcquireConsumer(command) => consumers::acquire(txn, &command),
        Command::CommitPosition(command) => consumers::commit_position(txn, command),
        Command::SeekConsumer(command) => consumers::seek(txn, command),
        Command::PauseConsumer(command) => consumers::pause(txn, &command),
        Command::AcceptGap(command) => consumers::accept_gap(txn, command),
        Command::DropConsumer(command) => consumers::remove(txn, &command),
        Command::RenewShare(command) => consumers::renew_share(txn, &command),
        Command::ReleaseConsumer(command) => consumers::release(txn, &command),
        Command::EditTopics(command) => topics::edit(txn, *command),
        Command::CommitOffsets(commit) => groups::commit_offsets(txn, *commit),
        Command::SaveRoster(roster) => groups::save_roster(txn, &roster),
        Command::SaveJob(stamp) => jobs::save(txn, *stamp),
        Command::CleanUp(mut command) => {
            topics::raise_floors(txn, &command.cleanup, std::mem::take(&mut command.floors))?;
            retention::clean_up(txn, command)
        }
        Command::HoldState(keep_for) => {
            Ok(snapshots::hold(txn, sillage_log::SnapshotDef { keep_for, ..Default::default() })?)
        }
    }
}
