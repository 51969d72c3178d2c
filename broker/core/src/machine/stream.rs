//! Streamed transactions, which are staged in the log part by part.
//!
//! Their effects go out as fragments, which mean nothing until a commit lists them. So a stream
//! lives only in the memory of its reign, and ends with it. Its writes never reach the head's
//! overlay: its locks keep everyone from them until they are applied.

use std::collections::BTreeMap;

use sillage_capture::{log::Index, time::Micros};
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

const IDLE: Micros = sillage_capture::time::span(limits::STREAM_IDLE);

#[derive(Default)]
pub struct Streams {
    open: BTreeMap<u64, Stream>,
    /// The locks of those that have committed, with the entry that ends them.
    ending: Vec<(Index, Locks)>,
}

struct Stream {
    transaction: Transaction,
    next_part: u64,
    /// When the last part came, by the steady clock.
    heard: Micros,
}

impl Streams {
    pub fn locks(&self) -> Vec<&Locks> {
        let open = self.open.values().filter_map(|stream| stream.transaction.draft.locks.as_ref());
        open.chain(self.ending.iter().map(|(_, locks)| locks)).collect()
    }
}

impl<T> Leader<T> {
    pub(super) fn settle_streams(&mut self, applied: Index, now: Now) {
        self.streams.ending.retain(|(index, _)| *index > applied);
        // While the head is full, parts wait in the inbox through no fault of their senders.
        if self.head.is_full() {
            self.streams.open.values_mut().for_each(|stream| stream.heard = now.steady);
        }
        self.abort_if(|_, stream| now.steady - stream.heard > IDLE);
    }

    pub(super) fn abort(&mut self, number: u64) {
        self.abort_if(|other, _| other == number);
    }

    fn abort_if(&mut self, is_over: impl Fn(u64, &Stream) -> bool) {
        for (_, stream) in
            self.streams.open.extract_if(.., |number, stream| is_over(*number, stream))
        {
            self.head.release(&stream.transaction.commit.fragments);
        }
    }

    /// The transaction that `part` goes on with.
    fn resume(&mut self, request: Request, part: &Part) -> Result<Transaction, Error> {
        if part.ordinal == 0 {
            let mut transaction = self.begin(request);
            transaction.draft.locks = Some(Locks::default());
            // A caller that starts again has given up on its earlier stream, and on its locks.
            let key = |transaction: &Transaction| {
                transaction.commit.receipt.as_ref().map(|receipt| receipt.key.clone())
            };
            let own = key(&transaction);
            self.abort_if(|number, other| {
                number == part.stream || (own.is_some() && key(&other.transaction) == own)
            });
            if self.streams.open.len() >= limits::STREAMS {
                let message = "32 streamed transactions are open; try again when one has ended";
                return Err(Error::new(Reason::Overloaded, message));
            }
            return Ok(transaction);
        }
        self.abort_if(|number, stream| number == part.stream && stream.next_part != part.ordinal);
        let mut stream = self.streams.open.remove(&part.stream).ok_or_else(|| {
            let message = "the transaction was aborted by a change of leader, or by 30 seconds \
                           without a part; send it again from its start, with the same request id";
            Error::new(Reason::TransactionAborted, message)
        })?;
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
        let mut transaction = match self.resume(request, &part) {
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
        let (number, next_part, is_last) = (part.stream, part.ordinal + 1, part.commit);
        if let Err(error) = self.evaluate(state, &mut transaction, Command::Part(part), now)? {
            self.refuse(transaction, error, ticket, now, out);
            return Ok(());
        }
        let draft = &mut transaction.draft;
        if is_last {
            // No lock keeps a later run of a source from its progress.
            let sources = Key::from(keys::SOURCES)..Key::from(&cells::after(keys::SOURCES)[..]);
            draft.writes.retain(|key, _| sources.contains(key));
            let locks = draft.locks.take().unwrap_or_default();
            let lsn = self.commit(transaction, ticket, now, out);
            self.streams.ending.push((lsn.index(), locks));
            return Ok(());
        }
        let mut outcome = Outcome::default();
        outcome.deleted = std::mem::take(&mut draft.drained);
        out.answer(ticket, outcome);
        for run in draft.take_full_runs() {
            self.head.stage(run.into_effects(), &mut transaction.commit.fragments, out);
        }
        if draft.write_bytes >= self.settings.stage_bytes {
            draft.spill(|| self.site.engines.scratch(&self.site.temp))?;
        }
        self.streams.open.insert(number, Stream { transaction, next_part, heard: now.steady });
        Ok(())
    }
}
