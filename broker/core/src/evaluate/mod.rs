//! The leader's evaluation of a request: from what a caller asks to the effects that the log holds.
//!
//! Every decision is taken here, once. An [`Evaluation`] reads the state at the head of the log,
//! with its own writes on top, and changes nothing outside its [`Draft`]. A refusal drops the draft.

mod capture;
mod check;
mod consumer;
mod database;
mod draft;
mod locks;
mod policy;
mod rows;
mod schema;
mod store_row;

use std::sync::Arc;

pub use draft::Draft;
pub use locks::Locks;
use sillage_capture::{
    Fault, Result,
    log::{Action, Id},
    time::Micros,
};
use sillage_proto::{
    Error, Lsn, Reason, excerpt, limits,
    v1::{Operation, operation::Kind},
};

use crate::{
    Command,
    state::{
        Database,
        keys::{Cells, Stored},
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
}

impl Evaluation<'_> {
    pub fn run(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Write(write) => self.operations(write.operations),
            Command::Part(part) => self.operations(part.operations),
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
            Command::DropConsumer(command) => self.drop_consumer(&command),
            Command::CleanUp(command) => self.clean_up(command),
            Command::HoldState(keep_for) => Ok(self.hold(Vec::new(), keep_for)?),
        }
    }

    fn operations(&mut self, operations: Vec<Operation>) -> Result<()> {
        let database = self.database()?.id;
        self.draft.request_bytes = 0;
        self.share(locks::Lock::Database(database))?;
        for operation in operations {
            let ordinal = self.draft.operations;
            self.draft.operations += 1;
            self.operation(operation).map_err(|fault| with_fact(fault, "operation", ordinal))?;
        }
        Ok(())
    }

    fn operation(&mut self, operation: Operation) -> Result<()> {
        let unknown =
            || Error::invalid("an operation has no kind that this release knows; set one");
        let kind = operation.kind.ok_or_else(unknown)?;
        if let (Kind::Insert(_) | Kind::Update(_) | Kind::Upsert(_) | Kind::Delete(_), Some(node)) =
            (&kind, self.disk_full)
        {
            let message = format!(
                "node {node} is short of disk, so no rows are written; free space there, clean up or drop \
                 what is not needed, or stop that node"
            );
            return Err(Error::new(Reason::DiskFull, message).with("node", node).into());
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
            _ => return Err(unknown().into()),
            Kind::SetCaptureJob(set) => {
                self.set_capture_job(set.job.unwrap_or_default(), set.scan)?
            }
        }
        Ok(())
    }

    /// The request's database, as its own effects have left it.
    fn database(&mut self) -> Result<Arc<Database>, Error> {
        let database = self.draft.catalog.database(self.database)?.clone();
        self.draft.database = Some(database.id);
        Ok(database)
    }

    fn new_id(&mut self) -> Result<Id, Error> {
        let spent = || {
            Error::limit(
                Id::MAX,
                "the cluster has made all the objects that it ever can; export to a new one",
            )
        };
        *self.last_id = self.last_id.checked_add(1).ok_or_else(spent)?;
        Ok(*self.last_id)
    }
}

fn with_fact(fault: Fault, name: &str, value: impl std::fmt::Display) -> Fault {
    match fault {
        Fault::Refused(error) => error.with(name, value).into(),
        storage => storage,
    }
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
