//! The steps that every request takes on a leader: deduplication by its request id, evaluation
//! against the head, and a commit or a refusal.

use sillage_log::{
    Commit, Index, Receipt,
    time::{self, Micros},
};
use sillage_memory::Memory;
use sillage_proto::{Error, Lsn, Reason};
use sillage_storage::{Result, fault::Fault};

use super::{Environment, Head, MachineOutput, open_streams::Streams, transaction::Transaction};
use crate::{
    Command, Now, Request, Settings,
    evaluate::{self, AtLeader, Budget, Draft, Txn, conflict},
    operations,
    state::State,
};

/// The part of the machine that lives for one reign.
pub struct Leader<T> {
    pub head: Head<T>,
    pub(super) streams: Streams<T>,
    pub(super) settings: Settings,
    pub(super) environment: Environment,
    memory: Memory,
}

impl<T> Leader<T> {
    pub fn new(
        head: Head<T>,
        settings: &Settings,
        environment: Environment,
        memory: Memory,
    ) -> Self {
        Leader { head, streams: Streams::new(), settings: *settings, environment, memory }
    }

    /// Answers the callers whose entries are applied, and aborts idle streams.
    pub fn settle(&mut self, state: &State, now: Now, out: &mut impl MachineOutput<T>) {
        self.head.settle(state.applied(), out);
        self.streams.settle(&mut self.head, state.applied(), now, out);
    }

    /// Whether a paused request can run its next slice now.
    pub fn has_work(&self) -> bool {
        !self.head.is_full() && self.streams.is_running()
    }

    /// The tickets of all callers that have no answer yet.
    pub fn into_waiting(self) -> impl Iterator<Item = T> {
        self.head.into_waiting().chain(self.streams.into_waiting())
    }

    /// The time for the next commit. Commit times decrease only by [`Command::RewindTime`],
    /// whatever the clock does.
    pub(super) fn time(&self, now: Now) -> Micros {
        now.wall.max(self.head.time)
    }

    /// Runs a request that is not part of a stream. If it pauses, its transaction and its ticket
    /// are returned, to go on as a stream.
    pub(super) fn take_whole(
        &mut self,
        state: &State,
        request: Request,
        command: Command,
        ticket: T,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) -> Result<Option<(Transaction, T)>> {
        let mut transaction = self.begin(request);
        let Some(ticket) = self.if_new(state, &transaction, ticket, now, out)? else {
            return Ok(None);
        };
        let may_sweep = matches!(&command, Command::Write(write)
                    if !write.operations.iter().all(|bytes| operations::writes_rows(bytes)));
        if may_sweep {
            transaction.draft.may_stream();
        }
        let rewinds = matches!(command, Command::RewindTime(()));
        match self.evaluate(state, &mut transaction, command, now)? {
            Ok(()) if transaction.draft.is_paused() => return Ok(Some((transaction, ticket))),
            Ok(()) => {
                if rewinds {
                    self.head.rewind(now.wall);
                }
                self.commit(transaction, ticket, now, out);
            }
            Err(error) => self.refuse(transaction, error, ticket, now, out),
        }
        Ok(None)
    }

    pub(super) fn begin(
        &self,
        Request { user, id, database, context, login, .. }: Request,
    ) -> Transaction {
        let receipt = id.map(|id| Receipt {
            key: [user.as_bytes(), &[0], id.token.as_bytes()].concat().into(),
            first_sent: id.first_sent.map(time::floor).unwrap_or_default(),
            ..Receipt::default()
        });
        let draft = Draft::new(self.head.catalog.clone(), self.settings.entry_bytes, &self.memory);
        Transaction {
            database,
            login,
            commit: Commit { user, context, receipt, ..Commit::default() },
            draft,
            is_resumed: false,
            rights_mark: None,
        }
    }

    /// Returns the ticket if the request is new. A retry gets the answer of the first attempt
    /// instead, at once or when that attempt ends.
    pub(super) fn if_new(
        &mut self,
        state: &State,
        transaction: &Transaction,
        ticket: T,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) -> Result<Option<T>> {
        let Some(receipt) = &transaction.commit.receipt else { return Ok(Some(ticket)) };
        let Some(ticket) = self.head.join(&receipt.key, ticket) else { return Ok(None) };
        if let Some(earlier) = self.streams.ticket_of(&receipt.key) {
            let message = "the request was sent again, and that call gets its answer";
            let earlier = std::mem::replace(earlier, ticket);
            out.answer(earlier, Error::new(Reason::Unavailable, message).into());
            return Ok(None);
        }
        match state.outcome_of(receipt, self.time(now)) {
            Ok(None) => return Ok(Some(ticket)),
            // The id is now too old to tell, but the stream was new when it began, and has looked
            // for its id at every part since.
            Err(Fault::Refused(_)) if transaction.is_resumed => return Ok(Some(ticket)),
            Ok(Some(outcome)) => out.answer(ticket, outcome),
            Err(Fault::Refused(error)) => out.answer(ticket, error.into()),
            Err(Fault::Storage(fault)) => return Err(fault),
        }
        Ok(None)
    }

    /// Runs a command in the transaction's draft. The outer error is a fault of storage, which
    /// stops the node, and the inner error is a refusal of the request.
    pub(super) fn evaluate(
        &mut self,
        state: &State,
        transaction: &mut Transaction,
        command: Command,
        now: Now,
    ) -> Result<Result<(), Error>> {
        let snapshots = match command {
            Command::CreateSnapshot(_) | Command::HoldState(_) => {
                state.pins().count() + self.head.snapshots_in_flight()
            }
            _ => 0,
        };
        // An empty write only moves commit time on, and needs no user.
        if transaction.login.is_none() && command == Command::Write(Default::default()) {
            return Ok(Ok(()));
        }
        let rights = match transaction.rights() {
            Ok(rights) if transaction.rights_mark.is_some_and(|mark| mark != rights.mark()) => {
                return Ok(Err(conflict("another commit changed a privilege")));
            }
            Ok(rights) => rights,
            Err(error) => return Ok(Err(error)),
        };
        let for_admin = rights.is_admin();
        let budget = Budget::new(&command, self.environment.random.fork());
        let mut txn = Txn {
            lsn: self.head.next_lsn(),
            time: now.after(self.head.time),
            head: &self.head.overlay,
            draft: &mut transaction.draft,
            others: &self.streams.locks(),
            last_id: &mut self.head.last_id,
            database: &transaction.database,
            leader: Some(AtLeader {
                snapshots,
                filegroups: &self.environment.filegroups,
                disk_full: self.environment.disk_full.as_deref(),
                recency: &self.head.recency,
                for_admin,
            }),
            rights,
            driver: &budget,
            firing: Vec::new(),
        };
        let result = evaluate::run(&mut txn, command);
        self.streams.take_wanted_locks(&mut self.head, result.is_ok());
        if let Some(locks) = &mut transaction.draft.locks {
            locks.give_way = !for_admin;
            transaction.rights_mark = transaction.rights().ok().map(|rights| rights.mark());
        }
        match result {
            Ok(()) => Ok(Ok(())),
            Err(Fault::Refused(error)) => Ok(Err(error)),
            Err(Fault::Storage(fault)) => Err(fault),
        }
    }

    /// Adds the transaction to the open group, and returns its LSN. Effects that are too large for
    /// one entry are first proposed as fragments.
    pub(super) fn commit(
        &mut self,
        transaction: Transaction,
        ticket: T,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) -> Lsn {
        let Transaction { mut commit, mut draft, .. } = transaction;
        let (mut chunks, mut bytes) = (draft.take_chunks(), 0);
        let fits = commit.fragments.is_empty()
            && chunks.len() == 1
            && chunks[0].bytes <= 2 * self.settings.entry_bytes;
        if let Some(run) = chunks.pop_if(|_| fits) {
            (bytes, commit.effects) = (run.bytes, run.into_effects());
        }
        chunks
            .into_iter()
            .for_each(|run| self.head.stage(run.into_effects(), &mut commit.fragments, out));
        (commit.time, commit.database) = (self.time(now), draft.database);
        commit.origin = draft.origin.take().map(Box::new);
        let database = draft.database.and_then(|id| draft.catalog.database_by_id(id));
        commit.links_keys = database.is_some_and(|own| {
            !own.topics.is_empty() || own.jobs.values().any(|job| job.node != 0)
        });
        let (user, context) = std::mem::take(&mut draft.author);
        for (own, given) in [(&mut commit.user, user), (&mut commit.context, context)] {
            if !given.is_empty() {
                *own = given;
            }
        }
        self.head.require(draft.level);
        bytes += size_of::<Index>() * commit.fragments.len();

        let lsn = self.head.next_lsn();
        self.head.recency.note(&draft, &self.head.catalog, lsn);
        self.head.catalog = draft.catalog;
        self.head.write(draft.writes);
        if draft.request_bytes > self.settings.entry_bytes {
            self.head.keep(draft.lease);
        }
        self.head.commit(commit, bytes, draft.outcome, ticket);
        self.head.close_if_full(draft.ends_entry, out);
        lsn
    }

    /// Answers with an error. A refusal that a retry would not change is committed and remembered,
    /// like any other outcome. A transient one is answered at once.
    pub(super) fn refuse(
        &mut self,
        transaction: Transaction,
        error: Error,
        ticket: T,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) {
        self.head.release(&transaction.commit.fragments);
        if error.is_retryable() || error.reason == Reason::DiskFull {
            return out.answer(ticket, error.into());
        }
        let keeps_id = transaction.draft.keeps_id && error.reason == Reason::Conflict;
        let commit = Commit {
            time: self.time(now),
            receipt: transaction.commit.receipt.filter(|_| !keeps_id),
            ..Commit::default()
        };
        self.head.commit(commit, 0, error.into(), ticket);
        self.head.close_if_full(false, out);
    }
}
