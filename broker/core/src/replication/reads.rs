//! Barriers for linearizable reads, by Raft's ReadIndex.
//!
//! Callers share ReadIndex requests: an answer serves every caller that was waiting when its
//! request was sent, however late the answer comes.
//!
//! Raft matches heartbeat replies to a request by the request's context, so no context is ever used
//! twice, on any node. Otherwise an old reply could confirm a leader that has since been deposed.
//! For the same reason a leader takes each request once, however often the network delivers it.

use std::collections::BTreeMap;

use bytes::Buf;
use sillage_log::Index;

/// A request that has no answer after this many ticks is sent again.
const RETRY_TICKS: u64 = 3;
/// A caller that has no answer after this many ticks is told so.
const GIVE_UP_TICKS: u64 = 40;

/// The callers that wait for a barrier on this node, and the requests that are sent for them.
pub struct Reads<T> {
    /// The first part of every context. It is random for each start of each node.
    prefix: u128,
    /// The number of the last request, which is the second part of its context.
    requests: u64,
    ticks: u64,
    /// Each caller, with the tick at which it came and the number of the first request sent after
    /// it.
    waiting: Vec<(T, u64, u64)>,
    /// The tick at which the request in flight was sent.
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

    /// Whether a leader may take a peer's request, which must be newer than all that it has taken
    /// with the same prefix.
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

    /// Removes the callers that the request with this context serves, and pairs each with `index`.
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
