//! The way of one request through a leader: its id, its evaluation, and its commit.

use sillage_capture::{
    Fault,
    log::{Commit, Index, Receipt},
    time::{self, Micros},
};
use sillage_proto::{Error, Lsn, Reason};
use sillage_storage::Result;

use super::{Head, MachineOutput, Site, stream::Streams};
use crate::{
    Budget, Command, Now, Outcome, Request, Settings,
    evaluate::{AtLeader, Draft, Evaluation},
    state::{ADMIN, Login, State},
};

pub struct Leader<T> {
    pub head: Head<T>,
    pub(super) streams: Streams,
    pub(super) settings: Settings,
    pub(super) site: Site,
}

/// A transaction that has begun.
pub struct Transaction {
    pub database: String,
    pub login: Option<Login>,
    /// Its commit, but for the time and the effects.
    pub commit: Commit,
    pub draft: Draft,
    /// Whether it is a stream past its first part.
    pub is_resumed: bool,
}

impl<T> Leader<T> {
    pub fn new(head: Head<T>, settings: &Settings, site: Site) -> Leader<T> {
        Leader { head, streams: Streams::default(), settings: *settings, site }
    }

    pub fn settle(&mut self, state: &State, now: Now, out: &mut impl MachineOutput<T>) {
        self.head.settle(state.applied(), out);
        self.settle_streams(state.applied(), now);
    }

    /// Commit times never decrease, whatever the clock does.
    pub(super) fn time(&self, now: Now) -> Micros {
        now.wall.max(self.head.time)
    }

    pub fn take(
        &mut self,
        state: &State,
        mut request: Request,
        ticket: T,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) -> Result<()> {
        let unknown = || {
            Error::invalid(
                "the leader runs a release that does not know this call; upgrade every node",
            )
        };
        match request.validate().and_then(|()| request.command.take().ok_or_else(unknown)) {
            Err(error) => out.answer(ticket, error.into()),
            Ok(Command::Abort(stream)) => {
                self.abort(stream);
                out.answer(ticket, Outcome::default());
            }
            Ok(Command::Part(part)) => self.take_part(state, request, part, ticket, now, out)?,
            Ok(command) => {
                let mut transaction = self.begin(request);
                let Some(ticket) = self.if_new(state, &transaction, ticket, now, out)? else {
                    return Ok(());
                };
                match self.evaluate(state, &mut transaction, command, now)? {
                    Ok(()) => drop(self.commit(transaction, ticket, now, out)),
                    Err(error) => self.refuse(transaction, error, ticket, now, out),
                }
            }
        }
        Ok(())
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
        let draft = Draft::new(self.head.catalog.clone(), self.settings.entry_bytes);
        Transaction {
            database,
            login,
            commit: Commit { user, context, receipt, ..Commit::default() },
            draft,
            is_resumed: false,
        }
    }

    /// Gives the ticket back if the request is new. One that was made before gets the same answer.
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
        match state.outcome_of(receipt, self.time(now)) {
            Ok(None) => return Ok(Some(ticket)),
            // A stream was new when it began, and has looked for its id at every part since.
            Err(Fault::Refused(_)) if transaction.is_resumed => return Ok(Some(ticket)),
            Ok(Some(outcome)) => out.answer(ticket, outcome),
            Err(Fault::Refused(error)) => out.answer(ticket, error.into()),
            Err(Fault::Storage(fault)) => return Err(fault),
        }
        Ok(None)
    }

    /// The inner error is a refusal.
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
        let principals = &transaction.draft.catalog.principals;
        let rights = match principals
            .rights(transaction.login.unwrap_or(Login { user: ADMIN, secret: None }))
        {
            Ok(rights) => rights,
            Err(error) => return Ok(Err(error)),
        };
        let budget = Budget::new(&command, self.site.random.fork());
        let mut evaluation = Evaluation {
            lsn: self.head.next_lsn(),
            time: self.time(now),
            head: &self.head.overlay,
            draft: &mut transaction.draft,
            others: &self.streams.locks(),
            last_id: &mut self.head.last_id,
            database: &transaction.database,
            leader: Some(AtLeader {
                snapshots,
                filegroups: &self.site.filegroups,
                disk_full: self.site.disk_full.as_deref(),
                recency: &self.head.recency,
            }),
            rights,
            driver: &budget,
            firing: Vec::new(),
        };
        match evaluation.run(command) {
            Ok(()) => Ok(Ok(())),
            Err(Fault::Refused(error)) => Ok(Err(error)),
            Err(Fault::Storage(fault)) => Err(fault),
        }
    }

    /// Commits, and gives the LSN.
    pub(super) fn commit(
        &mut self,
        transaction: Transaction,
        ticket: T,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) -> Lsn {
        let Transaction { mut commit, mut draft, .. } = transaction;
        let (mut runs, mut bytes) = (draft.take_runs(), 0);
        let fits = commit.fragments.is_empty()
            && runs.len() == 1
            && runs[0].bytes <= 2 * self.settings.entry_bytes;
        if let Some(run) = runs.pop_if(|_| fits) {
            (bytes, commit.effects) = (run.bytes, run.into_effects());
        }
        runs.into_iter()
            .for_each(|run| self.head.stage(run.into_effects(), &mut commit.fragments, out));
        (commit.time, commit.database) = (self.time(now), draft.database);
        commit.origin = draft.origin.take().map(Box::new);
        bytes += size_of::<Index>() * commit.fragments.len();

        let lsn = self.head.next_lsn();
        self.head.recency.note(&draft, &self.head.catalog, lsn);
        self.head.catalog = draft.catalog;
        self.head.write(draft.writes);
        self.head.commit(commit, bytes, draft.outcome, ticket);
        self.head.close_if_full(draft.ends_entry, out);
        lsn
    }

    /// A refusal that a retry would not change is committed and remembered, as any outcome is.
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
        let commit = Commit {
            time: self.time(now),
            receipt: transaction.commit.receipt.filter(|_| !transaction.draft.keeps_id),
            ..Commit::default()
        };
        self.head.commit(commit, 0, error.into(), ticket);
        self.head.close_if_full(false, out);
    }
}
