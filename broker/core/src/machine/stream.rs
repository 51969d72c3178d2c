//! Runs streamed transactions, which are staged in the log part by part.
//!
//! A stream's effects are proposed as *fragments*, entries that mean nothing until a commit lists
//! them. So a stream lives only in the leader's memory, and ends with the reign. Its writes to
//! tables never enter the head's overlay. Instead, its locks keep other transactions away from
//! those tables until its commit is applied.
//!
//! A request that sweeps a large table pauses, and becomes a stream too. The leader then runs one
//! slice of it in each step, while its caller waits.

use sillage_proto::{Error, Reason, limits};
use sillage_storage::{Result, store::Key};

use super::{
    MachineOutput,
    leader::Leader,
    open_streams::{Running, Stream, aborted},
    transaction::Transaction,
};
use crate::{
    Command, Now, Outcome, Part, Request,
    state::{State, cells, keys},
};

impl<T> Leader<T> {
    /// Begins a transaction for a stream's first part, or takes the open one for a later part.
    fn resume(&mut self, request: Request, part: &Part) -> Result<Transaction, Error> {
        if part.ordinal == 0 {
            let mut transaction = self.begin(request);
            transaction.draft.may_stream();
            // A caller that starts again has given up on its earlier stream, and on its locks.
            let own = transaction.receipt_key();
            self.streams.abort_if(&mut self.head, |number, other| {
                number == part.stream || (own.is_some() && other.transaction.receipt_key() == own)
            });
            if self.streams.open.len() >= limits::STREAMS {
                let message = "32 streamed transactions are open; try again when one has ended";
                let displaced = self.streams.displaced(transaction.rights()?.is_admin());
                let displaced = displaced.ok_or_else(|| Error::new(Reason::Overloaded, message))?;
                self.streams.abort(&mut self.head, displaced);
            }
            return Ok(transaction);
        }
        self.streams.abort_if(&mut self.head, |number, stream| {
            number == part.stream && (stream.next_part != part.ordinal || stream.running.is_some())
        });
        let mut stream = self.streams.open.remove(&part.stream).ok_or_else(aborted)?;
        stream.transaction.draft.rebase(&self.head.catalog);
        Ok(Transaction { is_resumed: true, ..stream.transaction })
    }

    /// Runs one part of a stream.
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

    /// Turns a request that has paused into a stream of its own.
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

    /// Runs one more slice of the paused request that has waited longest.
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
        let command = Command::Part(Part {
            operations,
            commit,
            stamp: draft.stamp.take(),
            ..Part::default()
        });
        self.run_stream(state, (number, Stream { ran: now.steady, ..stream }), command, now, out)
    }

    /// Evaluates a part or a slice, and then commits the stream, refuses it or keeps it open.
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
            // A source's checkpoint does enter the overlay, as no lock keeps a later run from
            // reading it.
            let sources = Key::from(keys::SOURCES)..Key::from(&cells::after(keys::SOURCES)[..]);
            draft.writes.retain(|key, _| sources.contains(key));
            let mut locks = draft.locks.take().unwrap_or_default();
            locks.give_way = false;
            let lsn = self.commit(stream.transaction, ticket, now, out);
            self.streams.ending.push((lsn.index(), locks));
            return Ok(());
        }
        out.answer(ticket, Outcome::default());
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
