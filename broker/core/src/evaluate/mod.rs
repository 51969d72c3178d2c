//! The leader's evaluation of a request: from what a caller asks to the effects that the log holds.
//!
//! Every decision is taken here, once. An [`Evaluation`] reads the state at the head of the log,
//! with its own writes on top, and changes nothing outside its [`Draft`]. A refusal drops the draft.
//! A SQL transaction runs the same code on a snapshot, which then stands in for the head.

mod access;
mod alter;
mod capture;
mod check;
mod columns;
mod constraints;
mod consumer;
mod counters;
mod database;
mod defaults;
mod draft;
mod filters;
mod host;
mod locks;
mod policy;
mod prepared;
mod references;
mod rows;
mod schema;
mod statement;
mod store_row;
mod tasks;
mod triggers;
mod views;

use std::sync::Arc;

pub use draft::Draft;
pub use host::Surroundings;
pub use locks::Locks;
pub use prepared::Recency;
use sillage_capture::{
    Fault, Result,
    log::{Action, Id},
    time::Micros,
};
use sillage_proto::{
    Error, Lsn, Reason, excerpt, limits,
    v1::{Operation, Privilege, operation::Kind},
};

use crate::{
    Command, Counter, Driver, Reserve,
    state::{
        Database, Rights,
        cells::{Batch, Cells},
        keys::Stored,
    },
};

/// Evaluates one request, or one part of a streamed transaction.
pub struct Evaluation<'a> {
    /// The state at the head of the log.
    pub head: &'a dyn Cells,
    pub draft: &'a mut Draft,
    /// The locks of the other streamed transactions.
    pub others: &'a [&'a Locks],
    pub last_id: &'a mut Id,
    /// The database, as the caller named it.
    pub database: &'a str,
    /// The LSN of the commit, unless it turns out too large for an entry.
    pub lsn: Lsn,
    pub time: Micros,
    /// `None` on a snapshot.
    pub leader: Option<AtLeader<'a>>,
    /// Those of the caller or, in a trigger, of its owner.
    pub rights: Rights,
    pub driver: &'a dyn Driver,
    /// The triggers that are running, the outermost first.
    pub firing: Vec<triggers::Firing>,
}

/// What only the leader knows.
#[derive(Clone, Copy)]
pub struct AtLeader<'a> {
    pub recency: &'a Recency,
    /// How many table snapshots are held.
    pub snapshots: usize,
    /// The names of the leader's filegroups.
    pub filegroups: &'a [String],
    /// The name of a voter that is short of disk.
    pub disk_full: Option<&'a str>,
}

impl Cells for Evaluation<'_> {
    fn cell(&self, key: &[u8]) -> sillage_storage::Result<Option<Stored>> {
        self.draft.written(key)?.map_or_else(|| self.head.cell(key), Ok)
    }

    fn batch(&self, from: &[u8], to: &[u8], most: usize) -> sillage_storage::Result<Batch<Stored>> {
        self.draft.over(self.head.batch(from, to, most)?, (from, to), most)
    }
}

impl Evaluation<'_> {
    pub fn run(&mut self, command: Command) -> Result<()> {
        self.draft.request_bytes = 0;
        self.command(command)?;
        self.judge()
    }

    fn command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Statement(statement) => self.statement(statement),
            Command::Prepared(prepared)
            | Command::Part(crate::Part { prepared: Some(prepared), .. }) => self.replay(*prepared),
            Command::Reserve(reserve) => {
                self.draft.outcome.reserved = self.reserve(reserve)?;
                Ok(())
            }
            Command::Write(crate::Write { operations, stamp: Some(stamp) }) => {
                self.mirror(*stamp, operations, true)
            }
            Command::Part(crate::Part { operations, commit, stamp: Some(stamp), .. }) => {
                self.mirror(*stamp, operations, commit)
            }
            Command::EditTask(edit) => self.edit_task(*edit),
            Command::ClaimSource(source) => self.claim_source(source),
            Command::Write(write) => self.encoded_operations(write.operations),
            Command::Part(part) => self.encoded_operations(part.operations),
            Command::Abort(_) => Ok(()),
            Command::CreateDatabase(lenient) => Ok(self.create_database(lenient)?),
            Command::DropDatabase(lenient) => Ok(self.drop_database(lenient)?),
            Command::CreateSnapshot(snapshot) => Ok(self.create_snapshot(&snapshot)?),
            Command::ReleaseSnapshot(at) => {
                self.draft.effect(Action::ReleaseSnapshot(at));
                Ok(())
            }
            Command::CreateConsumer(command) => self.create_consumer(command),
            Command::AcquireConsumer(command) => self.acquire_consumer(&command),
            Command::CommitPosition(command) => self.commit_position(command),
            Command::SeekConsumer(command) => self.seek_consumer(command),
            Command::PauseConsumer(command) => self.pause_consumer(&command),
            Command::DropConsumer(command) => self.drop_consumer(&command),
            Command::CleanUp(command) => self.clean_up(command),
            Command::HoldState(keep_for) => Ok(self.hold(Vec::new(), keep_for)?),
        }
    }

    fn encoded_operations(&mut self, operations: Vec<bytes::Bytes>) -> Result<()> {
        self.operations(operations.into_iter().map(|bytes| crate::operations::decode(&bytes)))
    }

    pub fn operations(
        &mut self,
        operations: impl Iterator<Item = Result<Operation, Error>>,
    ) -> Result<()> {
        let database = self.database()?.id;
        self.share(locks::Lock::Database(database))?;
        for operation in operations {
            let ordinal = self.draft.operations;
            self.draft.operations += 1;
            let done =
                operation.map_err(Fault::from).and_then(|operation| self.operation(operation));
            done.map_err(|fault| with_fact(fault, "operation", ordinal))?;
        }
        Ok(())
    }

    fn operation(&mut self, operation: Operation) -> Result<()> {
        let unknown =
            || Error::invalid("an operation has no kind that this release knows; set one");
        let kind = operation.kind.ok_or_else(unknown)?;
        match kind {
            Kind::Insert(_)
            | Kind::Update(_)
            | Kind::Upsert(_)
            | Kind::Delete(_)
            | Kind::Truncate(_) => self.check_disk()?,
            Kind::Check(_) => {}
            // Rows meet the filters that there were when they were written.
            _ => self.judge()?,
        }
        match kind {
            Kind::Insert(insert) => self.insert(insert)?,
            Kind::Update(update) => self.update(update)?,
            Kind::Upsert(upsert) => self.upsert(upsert)?,
            Kind::Delete(delete) => self.delete(delete)?,
            Kind::Check(check) => self.check(check)?,
            Kind::CreateSchema(create) => self.create_schema(&create)?,
            Kind::DropSchema(drop) => self.drop_schema(&drop)?,
            Kind::CreateTable(create) => self.create_table(create)?,
            Kind::DropTable(drop) => self.drop_table(&drop)?,
            Kind::EnableDatabaseCapture(_) => self.enable_database_capture()?,
            Kind::DisableDatabaseCapture(_) => self.disable_database_capture()?,
            Kind::EnableCapture(enable) => self.enable_capture(&enable)?,
            Kind::DisableCapture(disable) => self.disable_capture(&disable)?,
            Kind::SetRetention(set) => self.set_retention(&set)?,
            Kind::Truncate(truncate) => self.truncate(&truncate.table)?,
            Kind::AlterTable(alter) => self.alter_table(alter)?,
            Kind::DropIndex(drop) => self.drop_index(drop)?,
            Kind::CreateTrigger(create) => self.create_trigger(create)?,
            Kind::DropTrigger(drop) => self.drop_trigger(&drop)?,
            Kind::CreateView(create) => self.create_view(create)?,
            Kind::DropView(drop) => self.drop_view(&drop)?,
            Kind::CreatePrincipal(create) => self.create_principal(create)?,
            Kind::SetCredentials(set) => self.set_credentials(set)?,
            Kind::DropPrincipal(drop) => self.drop_principal(&drop)?,
            Kind::SetMembership(set) => self.set_membership(&set)?,
            Kind::SetPrivileges(set) => self.set_privileges(&set)?,
            Kind::SetCaptureJob(set) => {
                self.set_capture_job(set.job.unwrap_or_default(), set.scan)?
            }
        }
        Ok(())
    }

    fn check_disk(&self) -> Result<(), Error> {
        let Some(node) = self.leader.and_then(|leader| leader.disk_full) else { return Ok(()) };
        let message = format!(
            "node {node} is short of disk, so no rows are written; free space there, clean up or drop \
             what is not needed, or stop that node"
        );
        Err(Error::new(Reason::DiskFull, message).with("node", node))
    }

    /// The request's database, which the caller must own.
    fn owned_database(&mut self) -> Result<Arc<Database>, Error> {
        let database = self.database()?;
        self.rights.on_database(Privilege::Control, &database).map(|()| database)
    }

    /// The request's database, as its own effects have left it.
    fn database(&mut self) -> Result<Arc<Database>, Error> {
        let database = self.draft.catalog.database(self.database)?.clone();
        self.draft.database = Some(database.id);
        Ok(database)
    }

    fn new_id(&mut self) -> Result<Id, Error> {
        let reserve = Reserve { counter: Counter::Ids.into(), count: 1, ..Reserve::default() };
        Ok(self.reserve(reserve)? as Id)
    }
}

fn with_fact(fault: Fault, name: &str, value: impl std::fmt::Display) -> Fault {
    match fault {
        Fault::Refused(error) => error.with(name, value).into(),
        storage => storage,
    }
}

/// Checks the size of SQL that is to be stored.
fn check_stored(what: &str, sql: &str) -> Result<(), Error> {
    match sql.len() {
        ..=limits::STORED_SQL_BYTES => Ok(()),
        _ => Err(Error::limit(
            limits::STORED_SQL_BYTES,
            format!("the {what} is over 64 KiB; shorten it"),
        )),
    }
}

fn unknown_object(what: &str, name: &str) -> Error {
    Error::new(
        Reason::UnknownObject,
        format!("there is no {what} {}; check the name", excerpt(name)),
    )
}

/// Checks the name of a new object, which is a `what`.
fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.chars().count() > limits::NAME_CHARS {
        let message =
            format!("the {what} name {} is over 128 characters; shorten it", excerpt(name));
        return Err(Error::limit(limits::NAME_CHARS, message));
    }
    if name.is_empty() || name.trim() != name || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{} cannot name a {what}; give a name with no control characters, and no spaces at its ends",
            excerpt(name)
        )));
    }
    Ok(())
}
