//! The path of results to the client, with the buffering that makes a transparent retry possible.
//!
//! While an implicit transaction may still be retried, its results are held here. Results that
//! overflow the buffer are sent, and recorded in a digest. A retry must reproduce exactly the
//! results that were sent, or it fails with a conflict.
//!
//! The outbox also enforces `statement_timeout`.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use sillage_proto::{
    Error, Reason, Result,
    v1::{Column, sql_result::Kind},
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::client::Client;

/// How many bytes of results are held before they are sent anyway.
const HELD_BYTES: usize = 64 << 10;

/// The count and hash of a sequence of results.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Digest {
    count: u64,
    hash: u64,
}

impl Digest {
    fn add(&mut self, result: &Kind) {
        let mut bytes = Vec::with_capacity(result.encoded_len());
        result.encode(&mut bytes);
        *self = Digest { count: self.count + 1, hash: xxh3_64_with_seed(&bytes, self.hash) };
    }
}

/// The results of a transaction that may be retried.
#[derive(Default)]
struct Held {
    results: Vec<Kind>,
    bytes: usize,
    /// The columns of the rows that come next.
    columns: Vec<Column>,
    /// The results that the client has been sent.
    sent: Digest,
    /// The prefix of `sent` that the current attempt has produced.
    produced: Digest,
}

/// The results of one text, on their way to the client.
pub struct Outbox<'a> {
    pub client: &'a dyn Client,
    /// `None` while results go straight to the client.
    held: RefCell<Option<Held>>,
    /// When the running statement times out.
    deadline: Cell<Option<Instant>>,
}

impl<'a> Outbox<'a> {
    pub fn new(client: &'a dyn Client) -> Outbox<'a> {
        Outbox { client, held: RefCell::default(), deadline: Cell::default() }
    }

    /// Starts the clock for the next statement.
    pub fn set_timeout(&self, time: Option<Duration>) {
        self.deadline.set(time.map(|time| Instant::now() + time));
    }

    /// Starts to hold results. `sent` covers the earlier texts of the transaction.
    pub fn hold(&self, sent: Digest) {
        self.held.replace(Some(Held { sent, produced: sent, ..Held::default() }));
    }

    /// Discards the held results, as the transaction starts over.
    pub fn rewind(&self) {
        if let Some(held) = &mut *self.held.borrow_mut() {
            *held = Held { sent: held.sent, ..Held::default() };
        }
    }

    /// Whether the current attempt has reproduced every result that the client has been sent.
    pub fn has_caught_up(&self) -> bool {
        self.held.borrow().as_ref().is_none_or(|held| held.produced == held.sent)
    }

    /// Drops the last statement's `Done`, so that a failed commit is reported in its place.
    pub fn retract_done(&self) {
        if let Some(held) = &mut *self.held.borrow_mut() {
            held.results.pop_if(|last| matches!(last, Kind::Done(_)));
        }
    }

    /// Sends the held results and stops holding. Their statements may have committed, so a cancel
    /// is ignored. Returns the digest of all that the transaction has sent.
    pub fn release(&self) -> Result<Digest> {
        let Held { results, mut sent, .. } = self.held.take().unwrap_or_default();
        for result in results {
            sent.add(&result);
            self.client.confirm(result)?;
        }
        Ok(sent)
    }

    /// Sends or buffers a result. During a retry, a result that was sent before is only compared.
    pub fn send(&self, result: Kind) -> Result<()> {
        let Some(held) = &mut *self.held.borrow_mut() else { return self.client.send(result) };
        match &result {
            Kind::Columns(given) => held.columns.clone_from(&given.columns),
            Kind::Rows(given) => self.client.check_rows(&held.columns, &given.rows)?,
            Kind::Done(_) | Kind::Notice(_) => {}
        }
        if held.produced != held.sent {
            held.produced.add(&result);
            if held.produced.count < held.sent.count || held.produced == held.sent {
                return Ok(());
            }
            return Err(Error::new(Reason::Conflict, "the results have changed; run it again"));
        }
        held.bytes += size_of::<Kind>() + result.encoded_len();
        held.results.push(result);
        if held.bytes > HELD_BYTES {
            held.bytes = 0;
            for result in held.results.drain(..) {
                held.sent.add(&result);
                held.produced = held.sent;
                self.client.send(result)?;
            }
        }
        Ok(())
    }

    /// Fails once the text is canceled or the statement has timed out.
    pub fn check_canceled(&self) -> Result<()> {
        if self.deadline.get().is_some_and(|deadline| Instant::now() > deadline) {
            let message = "the statement took longer than statement_timeout, and wrote nothing; \
                           raise that, or do less";
            return Err(Error::new(Reason::Canceled, message));
        }
        self.client.check_canceled()
    }
}
