//! The leader's evaluation of a request: from what a caller asks to the effects that the log holds.
//!
//! Every decision is taken here, once. An [`Evaluation`] reads the state at the head of the log,
//! with its own writes on top, and changes nothing outside its [`Draft`]. A refusal drops the draft.
//! A SQL transaction runs the same code on a snapshot, which then stands in for the head.

mod access;
mod alter;
mod authorize;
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
mod jobs;
mod locks;
mod policy;
mod prepared;
mod reads;
mod references;
mod rows;
mod schema;
mod statement;
mod store_row;
mod sweep;
mod triggers;
mod views;

use std::sync::Arc;

use authorize::Verdict;
pub use draft::Draft;
pub use host::Surroundings;
pub use locks::Locks;
pub use prepared::Recency;
pub use reads::{ReadSet, conflict};
use sillage_log::{Action, Id, time::Micros};
use sillage_proto::{
    Error, Lsn, Reason, excerpt, limits,
    v1::{Operation, disable_capture::Target, operation::Kind},
};
use sillage_storage::fault::{Fault, Result};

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
    /// What `now()` gives.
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
    /// Whether the caller is an administrator, to whom others' locks give way.
    pub for_admin: bool,
}

impl Cells for Evaluation<'_> {
    fn cell(&self, key: &[u8]) -> sillage_storage::Result<Option<Stored>> {
        if let Some(own) = self.draft.written(key)? {
            return Ok(own);
        }
        self.head.cell(key).inspect(|found| self.note_read(key, &[], found.iter().count()))
    }

    fn batch(&self, from: &[u8], to: &[u8], most: usize) -> sillage_storage::Result<Batch<Stored>> {
        let batch = self.head.batch(from, to, most)?;
        self.note_read(from, batch.rest.as_deref().unwrap_or(to), batch.cells.len());
        self.draft.over(batch, (from, to), most)
    }
}

impl Evaluation<'_> {
    pub fn run(&mut self, command: Command) -> Result<()> {
        let state = (&*self.draft.catalog, &*self as &dyn Cells);
        authorize::command(&self.rights, state, self.database, &command)?;
        let commits = matches!(command, Command::Part(crate::Part { commit: true, .. }));
        let done = self.command(command).and_then(|()| self.judge());
        // A refusal can follow from a stale read, as a commit can.
        let is_settled = match &done {
            Ok(()) => commits && !self.draft.is_paused(),
            Err(Fault::Refused(error)) => !error.is_retryable(),
            Err(_) => false,
        };
        if is_settled { self.validate_reads().and(done) } else { done }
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
            Command::EditJob(edit) => self.edit_job(*edit),
            Command::ClaimSource(source) => self.claim_source(source),
            Command::Write(write) => self.encoded_operations(write.operations, true),
            Command::Part(part) => self.encoded_operations(part.operations, true),
            Command::Abort(_) => Ok(()),
            Command::RewindTime(()) => {
                self.draft.effect(Action::RewindTime(()));
                Ok(())
            }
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

    /// If it `may_pause` in a sweep, the operations after that are left in the draft's backlog.
    fn encoded_operations(&mut self, operations: Vec<bytes::Bytes>, may_pause: bool) -> Result<()> {
        self.database()?;
        let mut rest = operations.into_iter();
        while self.sweep(may_pause).map_err(|fault| self.of_operation(fault))? {
            let Some(encoded) = rest.next() else { return Ok(()) };
            self.draft.operations += 1;
            let done = self.draft.make_room(crate::operations::decoded_bytes(&encoded));
            let decoded = done.and_then(|()| crate::operations::decode(&encoded));
            let done = decoded.map_err(Fault::from).and_then(|decoded| self.operation(decoded));
            done.map_err(|fault| self.of_operation(fault))?;
        }
        self.draft.backlog = rest.collect();
        Ok(())
    }

    pub fn operations(&mut self, operations: Vec<Operation>) -> Result<()> {
        self.encoded_operations(crate::operations::encode(operations), false)
    }

    fn of_operation(&self, fault: Fault) -> Fault {
        with_fact(fault, "operation", self.draft.operations - 1)
    }

    fn operation(&mut self, operation: Operation) -> Result<()> {
        let unknown =
            || Error::invalid("an operation has no kind that this release knows; set one");
        let (kind, database) = (operation.kind.ok_or_else(unknown)?, self.database()?);
        let Verdict::Run(subject) = authorize::operation(&self.rights, &database, &kind)? else {
            return Ok(());
        };
        if !matches!(kind, Kind::Check(_) | Kind::SetCredentials(_)) {
            self.share(locks::Lock::Database(database.id))?;
            subject.iter().try_for_each(|table| self.lock(locks::Lock::Table(table.def.id)))?;
        }
        let table = || subject.as_ref().expect("the verdict on this kind names its table");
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
            Kind::Insert(insert) => self.insert(table(), insert)?,
            Kind::Update(update) => self.update(table(), update)?,
            Kind::Upsert(upsert) => self.upsert(table(), upsert)?,
            Kind::Delete(delete) => self.delete(table(), delete)?,
            Kind::Check(check) => self.check(table(), check)?,
            Kind::CreateSchema(create) => self.create_schema(&create)?,
            Kind::DropSchema(drop) => self.drop_schema(&drop)?,
            Kind::CreateTable(create) => self.create_table(create)?,
            Kind::DropTable(_) => self.drop_table(table())?,
            Kind::EnableDatabaseCapture(_) => self.enable_database_capture()?,
            Kind::DisableDatabaseCapture(_) => self.disable_database_capture()?,
            Kind::EnableCapture(enable) => self.enable_capture(table(), &enable)?,
            Kind::DisableCapture(disable) => match disable.target {
                Some(Target::Instance(name)) => self.disable_instance(&name)?,
                _ => self.disable_table_capture(table())?,
            },
            Kind::SetRetention(set) => self.set_retention(&set)?,
            Kind::Truncate(_) => {
                self.draft.sweeps.push_back(sweep::Sweep::emptying(table().clone()))
            }
            Kind::AlterTable(alter) => self.alter_table(table(), alter)?,
            Kind::DropIndex(drop) => self.drop_part(table(), &drop.name)?,
            Kind::CreateTrigger(create) => self.create_trigger(table(), create)?,
            Kind::DropTrigger(drop) => self.drop_trigger(table(), &drop)?,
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
