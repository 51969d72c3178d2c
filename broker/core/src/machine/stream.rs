//! Streamed transactions, which are staged in the log part by part.
//!
//! Their effects go out as fragments, which mean nothing until a commit lists them. So a stream
//! lives only in the memory of its reign, and ends with it. Its writes never reach the head's
//! overlay: its locks keep everyone from them until they are applied.
//!
//! A request that sweeps a large table becomes a stream too. The leader then runs it on, a slice in
//! each step, and its caller waits.

use std::collections::BTreeMap;

use sillage_log::{Index, time::Micros};
use sillage_proto::{Error, Reason, limits};
use sillage_storage::{Result, store::Key};

use super::{
    MachineOutput,
    leader::{Leader, Transaction},
};
use crate::{
    Command, Now, Outcome, Part, Request,
    evaluate::Locks,
    state::{State, cells, keys},
};

const IDLE: Micros = sillage_log::time::span(limits::STREAM_IDLE);

pub struct Streams<T> {
    open: BTreeMap<u64, Stream<T>>,
    /// The locks of those that have committed, with the entry that ends them.
    ending: Vec<(Index, Locks)>,
    /// The callers whose requests were aborted while they ran.
    aborted: Vec<T>,
}

struct Stream<T> {
    transaction: Transaction,
    next_part: u64,
    /// When it last ran, by the steady clock.
    ran: Micros,
    /// Set while its last request has not run to its end.
    running: Option<Running<T>>,
}

struct Running<T> {
    ticket: T,
    /// Whether the request ends the transaction.
    commits: bool,
}

impl<T> Stream<T> {
    fn locks(&self) -> Option<&Locks> {
        self.transaction.draft.locks.as_ref()
    }
}

fn aborted() -> Error {
    let message = "the transaction was aborted: the leader changed, no part came for 30 seconds, \
                   or it had to give way, as to an administrator; send it again from its start, \
                   with the same request id";
    Error::new(Reason::TransactionAborted, message)
}

impl<T> Streams<T> {
    pub fn new() -> Streams<T> {
        Streams { open: BTreeMap::new(), ending: Vec::new(), aborted: Vec::new() }
    }

    pub fn locks(&self) -> Vec<&Locks> {
        let open = self.open.values().filter_map(Stream::locks);
        open.chain(self.ending.iter().map(|(_, locks)| locks)).collect()
    }

    /// Whether a request has yet to run to its end.
    pub fn is_running(&self) -> bool {
        self.open.values().any(|stream| stream.running.is_some())
    }

    /// The caller's place in the running request that will commit this receipt, if one will.
    pub fn ticket_of(&mut self, receipt: &[u8]) -> Option<&mut T> {
        self.open.values_mut().find_map(|stream| {
            let running = stream.running.as_mut().filter(|running| running.commits)?;
            (stream.transaction.receipt_key()? == receipt).then_some(&mut running.ticket)
        })
    }

    /// All who still wait.
    pub fn into_waiting(self) -> impl Iterator<Item = T> {
        let running = self.open.into_values().filter_map(|stream| stream.running);
        running.map(|running| running.ticket).chain(self.aborted)
    }

    /// The stream whose seat a newcomer gets when all are taken: one that writes no table or, for
    /// an administrator, any that gives way. It is the idlest of the user who has the most.
    fn displaced(&self, for_admin: bool) -> Option<u64> {
        let rank = |(&number, stream): (&u64, &Stream<T>)| {
            let locks = stream.locks().filter(|locks| locks.give_way)?;
            let user = &stream.transaction.commit.user;
            let seats = self.open.values().filter(|other| other.transaction.commit.user == *user);
            let is_reader = !locks.holds_any_table();
            (is_reader || for_admin).then(|| (is_reader, seats.count(), -stream.ran, number))
        };
        self.open.iter().filter_map(rank).max().map(|(.., number)| number)
    }
}

impl<T> Leader<T> {
    pub(super) fn settle_streams(
        &mut self,
        applied: Index,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) {
        self.streams.ending.retain(|(index, _)| *index > applied);
        // While the head is full, parts wait in the inbox through no fault of their senders.
        if self.head.is_full() {
            let waiting = self.streams.open.values_mut().filter(|stream| stream.running.is_none());
            waiting.for_each(|stream| stream.ran = now.steady);
        }
        self.abort_if(|_, stream| stream.running.is_none() && now.steady - stream.ran > IDLE);
        self.streams.aborted.drain(..).for_each(|ticket| out.answer(ticket, aborted().into()));
    }

    pub(super) fn abort(&mut self, number: u64) {
        self.abort_if(|other, _| other == number);
    }

    /// Aborts the streams whose locks an evaluation needed, if that has succeeded.
    pub(super) fn take_wanted_locks(&mut self, has_succeeded: bool) {
        self.abort_if(|_, stream| {
            stream.locks().is_some_and(|locks| locks.are_wanted.take()) && has_succeeded
        });
    }

    fn abort_if(&mut self, is_over: impl Fn(u64, &Stream<T>) -> bool) {
        let Streams { open, aborted, .. } = &mut self.streams;
        for (_, stream) in open.extract_if(.., |number, stream| is_over(*number, stream)) {
            self.head.release(&stream.transaction.commit.fragments);
            aborted.extend(stream.running.map(|running| running.ticket));
        }
    }

    /// The transaction that `part` goes on with.
    fn resume(&mut self, request: Request, part: &Part) -> Result<Transaction, Error> {
        if part.ordinal == 0 {
            let mut transaction = self.begin(request);
            transaction.draft.may_stream();
            // A caller that starts again has given up on its earlier stream, and on its locks.
            let own = transaction.receipt_key();
            self.abort_if(|number, other| {
                number == part.stream || (own.is_some() && other.transaction.receipt_key() == own)
            });
            if self.streams.open.len() >= limits::STREAMS {
                let message = "32 streamed transactions are open; try again when one has ended";
                let displaced = self.streams.displaced(transaction.rights()?.is_admin());
                self.abort(displaced.ok_or_else(|| Error::new(Reason::Overloaded, message))?);
            }
            return Ok(transaction);
        }
        self.abort_if(|number, stream| {
            number == part.stream && (stream.next_part != part.ordinal || stream.running.is_some())
        });
        let mut stream = self.streams.open.remove(&part.stream).ok_or_else(aborted)?;
        stream.transaction.draft.rebase(&self.head.catalog);
        Ok(Transaction { is_resumed: true, ..stream.transaction })
    }

    pub(super) fn take_part(
        &mut self,
        state: &State,
        request: Request,
        part: Part,
        ticket: T,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) -> Result<()> {
        let transaction = match self.resume(request, &part) {
            Ok(transaction) => transaction,
            Err(error) => {
                out.answer(ticket, error.into());
                return Ok(());
            }
        };
        let Some(ticket) = self.if_new(state, &transaction, ticket, now, out)? else {
            self.head.release(&transaction.commit.fragments);
            return Ok(());
        };
        let running = Some(Running { ticket, commits: part.commit });
        let stream = Stream { transaction, next_part: part.ordinal + 1, ran: now.steady, running };
        self.run_stream(state, (part.stream, stream), Command::Part(part), now, out)
    }

    /// Goes on with a request that has paused, as a stream of its own.
    pub(super) fn adopt(
        &mut self,
        transaction: Transaction,
        ticket: T,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) -> Result<()> {
        let running = Some(Running { ticket, commits: true });
        let stream = Stream { transaction, next_part: 0, ran: now.steady, running };
        let number = self.environment.random.u64(..);
        self.stage(number, stream, out)
    }

    /// Runs one more slice of the request that has waited longest for one.
    pub fn run_paused(
        &mut self,
        state: &State,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) -> Result<()> {
        let running = self.streams.open.iter().filter(|(_, stream)| stream.running.is_some());
        let next = running.min_by_key(|(_, stream)| stream.ran).map(|(number, _)| *number);
        let Some((number, mut stream)) = next.and_then(|n| self.streams.open.remove_entry(&n))
        else {
            return Ok(());
        };
        let draft = &mut stream.transaction.draft;
        draft.rebase(&self.head.catalog);
        let (operations, commit) = (
            std::mem::take(&mut draft.backlog),
            stream.running.as_ref().is_some_and(|running| running.commits),
        );
        let command = Command::Part(Part { operations, commit, ..Part::default() });
        self.run_stream(state, (number, Stream { ran: now.steady, ..stream }), command, now, out)
    }

    fn run_stream(
        &mut self,
        state: &State,
        (number, mut stream): (u64, Stream<T>),
        command: Command,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) -> Result<()> {
        let evaluated = self.evaluate(state, &mut stream.transaction, command, now)?;
        let draft = &mut stream.transaction.draft;
        let has_ended = evaluated.is_err() || !draft.is_paused();
        let Some(Running { ticket, commits }) = stream.running.take_if(|_| has_ended) else {
            return self.stage(number, stream, out);
        };
        if let Err(error) = evaluated {
            self.refuse(stream.transaction, error, ticket, now, out);
            return Ok(());
        }
        if commits {
            // No lock keeps a later run of a source from its progress.
            let sources = Key::from(keys::SOURCES)..Key::from(&cells::after(keys::SOURCES)[..]);
            draft.writes.retain(|key, _| sources.contains(key));
            let mut locks = draft.locks.take().unwrap_or_default();
            locks.give_way = false;
            let lsn = self.commit(stream.transaction, ticket, now, out);
            self.streams.ending.push((lsn.index(), locks));
            return Ok(());
        }
        let mut outcome = Outcome::default();
        outcome.deleted = std::mem::take(&mut draft.drained);
        out.answer(ticket, outcome);
        self.stage(number, stream, out)
    }

    /// Moves a stream's effects to the log and its writes to disk, and keeps it open.
    fn stage(
        &mut self,
        number: u64,
        mut stream: Stream<T>,
        out: &mut impl MachineOutput<T>,
    ) -> Result<()> {
        let Transaction { draft, commit, .. } = &mut stream.transaction;
        for run in draft.take_full_chunks() {
            self.head.stage(run.into_effects(), &mut commit.fragments, out);
        }
        if draft.write_bytes >= self.settings.stage_bytes {
            draft.spill(|| self.environment.engines.scratch(&self.environment.temp))?;
        }
        draft.end_request();
        self.streams.open.insert(number, stream);
        Ok(())
    }
}
