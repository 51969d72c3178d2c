//! Barriers for linearizable reads, by Raft's ReadIndex.
//!
//! One request is in flight at a time, for all who were waiting when it was sent. Raft matches
//! heartbeat replies to a request by its context, so no context is ever used twice, on any node:
//! an old reply would otherwise confirm a leader that has been deposed since. For the same
//! reason a leader takes each request once, however often the network delivers it.

use std::collections::BTreeMap;

use bytes::Buf;
use sillage_capture::log::Index;

/// A request that has no answer after this many ticks is sent again.
const RETRY_TICKS: u64 = 3;
/// A caller that has no answer after this many ticks is told so.
const GIVE_UP_TICKS: u64 = 40;

pub struct Reads<T> {
    /// Random, for each start of each node.
    prefix: u128,
    requests: u64,
    ticks: u64,
    /// Each caller, with the tick at which it came. The first `covered` are in the request.
    waiting: Vec<(T, u64)>,
    covered: usize,
    sent_at: Option<u64>,
    /// The last request of each prefix that this node has taken as the leader of this term.
    taken: BTreeMap<u128, u64>,
}

impl<T> Reads<T> {
    pub fn new(prefix: u128) -> Reads<T> {
        let (waiting, taken) = Default::default();
        Reads { prefix, requests: 0, ticks: 0, waiting, covered: 0, sent_at: None, taken }
    }

    pub fn add(&mut self, ticket: T) {
        self.waiting.push((ticket, self.ticks));
    }

    /// Lets a tick pass, and gives the callers that have waited too long.
    pub fn tick(&mut self) -> Vec<T> {
        self.ticks += 1;
        self.sent_at.take_if(|sent_at| self.ticks - *sent_at >= RETRY_TICKS);
        let late = self.waiting.partition_point(|(_, came)| self.ticks - came >= GIVE_UP_TICKS);
        self.covered = self.covered.saturating_sub(late);
        self.waiting.drain(..late).map(|(ticket, _)| ticket).collect()
    }

    /// Gives up on the request in flight, as its leader has gone.
    pub fn restart(&mut self) {
        self.sent_at = None;
        self.taken.clear();
    }

    /// Whether a leader may take a peer's request. It may only if it has taken no later one.
    pub fn admit(&mut self, mut context: &[u8]) -> bool {
        let (Ok(prefix), Ok(number)) = (context.try_get_u128(), context.try_get_u64()) else {
            return false;
        };
        let last = self.taken.entry(prefix).or_default();
        number > std::mem::replace(last, number.max(*last))
    }

    /// The context of a request to send now, if one is due.
    pub fn request(&mut self) -> Option<Vec<u8>> {
        if self.waiting.is_empty() || self.sent_at.is_some() {
            return None;
        }
        self.requests += 1;
        (self.covered, self.sent_at) = (self.waiting.len(), Some(self.ticks));
        Some(self.context())
    }

    fn context(&self) -> Vec<u8> {
        [&self.prefix.to_be_bytes()[..], &self.requests.to_be_bytes()].concat()
    }

    /// The callers for whom `index` is the answer.
    pub fn answer(&mut self, context: &[u8], index: Index) -> Vec<(T, Index)> {
        if context != self.context() {
            return Vec::new();
        }
        self.sent_at = None;
        let covered = std::mem::take(&mut self.covered);
        self.waiting.drain(..covered).map(|(ticket, _)| (ticket, index)).collect()
    }
}
