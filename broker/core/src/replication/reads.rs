//! Barriers for linearizable reads, by Raft's ReadIndex.
//!
//! A request serves all who were waiting when it was sent, however late its answer comes. Raft matches
//! heartbeat replies to a request by its context, so no context is ever used twice, on any node:
//! an old reply would otherwise confirm a leader that has been deposed since. For the same
//! reason a leader takes each request once, however often the network delivers it.

use std::collections::BTreeMap;

use bytes::Buf;
use sillage_log::Index;

/// A request that has no answer after this many ticks is sent again.
const RETRY_TICKS: u64 = 3;
/// A caller that has no answer after this many ticks is told so.
const GIVE_UP_TICKS: u64 = 40;

pub struct Reads<T> {
    /// Random, for each start of each node.
    prefix: u128,
    requests: u64,
    ticks: u64,
    /// Each caller, with the tick at which it came and the first request that was sent after that.
    waiting: Vec<(T, u64, u64)>,
    sent_at: Option<u64>,
    /// The last request of each prefix that this node has taken as the leader of this term.
    taken: BTreeMap<u128, u64>,
}

impl<T> Reads<T> {
    pub fn new(prefix: u128) -> Reads<T> {
        let (waiting, taken) = Default::default();
        Reads { prefix, requests: 0, ticks: 0, waiting, sent_at: None, taken }
    }

    pub fn add(&mut self, ticket: T) {
        self.waiting.push((ticket, self.ticks, self.requests + 1));
    }

    /// Lets a tick pass, and gives the callers that have waited too long.
    pub fn tick(&mut self) -> Vec<T> {
        self.ticks += 1;
        self.sent_at.take_if(|sent_at| self.ticks - *sent_at >= RETRY_TICKS);
        let late = self.waiting.partition_point(|(_, came, _)| self.ticks - came >= GIVE_UP_TICKS);

        self.waiting.drain(..late).map(|(ticket, ..)| ticket).collect()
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
        self.sent_at = Some(self.ticks);
        Some(self.context())
    }

    fn context(&self) -> Vec<u8> {
        [&self.prefix.to_be_bytes()[..], &self.requests.to_be_bytes()].concat()
    }

    /// The callers for whom `index` is the answer.
    pub fn answer(&mut self, mut context: &[u8], index: Index) -> Vec<(T, Index)> {
        let is_own = context.try_get_u128() == Ok(self.prefix);
        let request = context.try_get_u64().ok().filter(|_| is_own).unwrap_or(0);
        self.sent_at.take_if(|_| request == self.requests);
        let covered = self.waiting.partition_point(|(.., first)| *first <= request);
        self.waiting.drain(..covered).map(|(ticket, ..)| (ticket, index)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_answer_serves_those_who_came_before_its_request_and_no_others() {
        let mut reads = Reads::new(7);
        reads.add("early");
        let first = reads.request().unwrap();
        reads.add("late");
        (0..RETRY_TICKS).for_each(|_| assert!(reads.tick().is_empty()));
        let second = reads.request().unwrap();
        assert_eq!(reads.answer(&first, 10), [("early", 10)]);
        assert_eq!(reads.answer(&first, 10), []);
        assert_eq!(reads.answer(&second, 11), [("late", 11)]);
    }
}
