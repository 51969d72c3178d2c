//! The streamed transactions that are open on a leader, and the locks that they hold.
//!
//! A stream is aborted when it has been idle for too long, when another request may take its locks,
//! or when a new stream needs its slot. Once a stream commits, its locks are kept until that commit
//! is applied.

use std::collections::BTreeMap;

use sillage_log::{Index, time::Micros};
use sillage_proto::{Error, Reason, limits};

use super::{Head, MachineOutput, transaction::Transaction};
use crate::{Now, evaluate::Locks};

const IDLE: Micros = sillage_log::time::span(limits::STREAM_IDLE);

pub struct Streams<T> {
    /// By the stream's number.
    pub open: BTreeMap<u64, Stream<T>>,
    /// The locks of streams that have committed, each with the index of the entry that holds the
    /// commit.
    pub ending: Vec<(Index, Locks)>,
    /// The callers whose requests were aborted while they ran.
    aborted: Vec<T>,
}

pub struct Stream<T> {
    pub transaction: Transaction,
    /// The ordinal that its next part must have.
    pub next_part: u64,
    /// When it last ran, by the steady clock.
    pub ran: Micros,
    /// Set while its last request has not run to its end.
    pub running: Option<Running<T>>,
}

/// A request that is being evaluated, or has paused between two slices.
pub struct Running<T> {
    pub ticket: T,
    /// Whether the request ends the transaction.
    pub commits: bool,
}

impl<T> Stream<T> {
    fn locks(&self) -> Option<&Locks> {
        self.transaction.draft.locks.as_ref()
    }
}

/// The answer to a part of a stream that is no longer open.
pub fn aborted() -> Error {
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

    /// Whether any stream has a request that has yet to run to its end.
    pub fn is_running(&self) -> bool {
        self.open.values().any(|stream| stream.running.is_some())
    }

    /// The ticket of the running request that will commit this receipt, if there is such a request.
    pub fn ticket_of(&mut self, receipt: &[u8]) -> Option<&mut T> {
        self.open.values_mut().find_map(|stream| {
            let running = stream.running.as_mut().filter(|running| running.commits)?;
            (stream.transaction.receipt_key()? == receipt).then_some(&mut running.ticket)
        })
    }

    /// The tickets of all callers that have no answer yet.
    pub fn into_waiting(self) -> impl Iterator<Item = T> {
        let running = self.open.into_values().filter_map(|stream| stream.running);
        running.map(|running| running.ticket).chain(self.aborted)
    }

    /// The stream to evict for a new one when all slots are taken. Only a stream whose locks give
    /// way is evicted, and only an administrator evicts one that writes a table. The choice prefers
    /// streams that write no table, then the user with the most streams, then the idlest stream.
    pub fn displaced(&self, for_admin: bool) -> Option<u64> {
        let rank = |(&number, stream): (&u64, &Stream<T>)| {
            let locks = stream.locks().filter(|locks| locks.give_way)?;
            let user = &stream.transaction.commit.user;
            let seats = self.open.values().filter(|other| other.transaction.commit.user == *user);
            let is_reader = !locks.holds_any_table();
            (is_reader || for_admin).then(|| (is_reader, seats.count(), -stream.ran, number))
        };
        self.open.iter().filter_map(rank).max().map(|(.., number)| number)
    }

    /// Frees the locks of applied commits, aborts idle streams, and answers aborted callers.
    pub fn settle(
        &mut self,
        head: &mut Head<T>,
        applied: Index,
        now: Now,
        out: &mut impl MachineOutput<T>,
    ) {
        self.ending.retain(|(index, _)| *index > applied);
        // While the head is full, parts wait in the inbox through no fault of their senders.
        if head.is_full() {
            let waiting = self.open.values_mut().filter(|stream| stream.running.is_none());
            waiting.for_each(|stream| stream.ran = now.steady);
        }
        self.abort_if(head, |_, stream| stream.running.is_none() && now.steady - stream.ran > IDLE);
        self.aborted.drain(..).for_each(|ticket| out.answer(ticket, aborted().into()));
    }

    pub fn abort(&mut self, head: &mut Head<T>, number: u64) {
        self.abort_if(head, |other, _| other == number);
    }

    /// Aborts the streams whose locks the last evaluation needed, if that evaluation succeeded.
    pub fn take_wanted_locks(&mut self, head: &mut Head<T>, has_succeeded: bool) {
        self.abort_if(head, |_, stream| {
            stream.locks().is_some_and(|locks| locks.are_wanted.take()) && has_succeeded
        });
    }

    /// Aborts the streams that `is_over` picks. Waiting callers are answered by the next `settle`.
    pub fn abort_if(&mut self, head: &mut Head<T>, is_over: impl Fn(u64, &Stream<T>) -> bool) {
        for (_, stream) in self.open.extract_if(.., |number, stream| is_over(*number, stream)) {
            head.release(&stream.transaction.commit.fragments);
            self.aborted.extend(stream.running.map(|running| running.ticket));
        }
    }
}
