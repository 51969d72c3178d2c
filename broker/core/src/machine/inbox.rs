//! The requests that a leader has yet to evaluate, and whose turn it is.
//!
//! A source that catches up always has more commits waiting, so those have a queue of their own. The two queues
//! take turns, and a step takes only a few of the sources' commits. So no other request waits behind a backlog,
//! and the rest of the node works on one step's commits while the machine evaluates the next.
//!
//! Neither queue has a bound, so backpressure is up to whoever submits the requests.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;

use crate::{Command, Request, Write};

/// About how much of the sources' commits one step takes.
const STEP_BYTES: usize = 128 << 10;
/// What a commit counts for beside its operations.
const COMMIT_BYTES: usize = 512;

/// A source's commit that waits behind a backlog.
pub struct Upcoming {
    pub(super) database: String,
    pub(super) operations: Vec<Bytes>,
    /// Where it starts among all the commits that the inbox has had, in bytes.
    place: usize,
    front: Arc<AtomicUsize>,
}

impl Upcoming {
    /// Whether the machine's next step takes it, if none has yet.
    pub(super) fn is_near(&self) -> bool {
        self.place < self.front.load(Relaxed) + STEP_BYTES
    }
}

pub struct Inbox<T> {
    calls: VecDeque<(Request, T)>,
    /// The sources' whole commits, with their sizes. A source sends nothing else until those are answered.
    commits: VecDeque<(usize, Request, T)>,
    /// The places of the first of them, and of the next to come.
    front: Arc<AtomicUsize>,
    back: usize,
    /// How much of them this step has taken.
    taken_bytes: usize,
    is_commits_turn: bool,
}

impl<T> Default for Inbox<T> {
    fn default() -> Inbox<T> {
        let (calls, commits, front) = Default::default();
        Inbox { calls, commits, front, back: 0, taken_bytes: 0, is_commits_turn: false }
    }
}

impl<T> Inbox<T> {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.commits.is_empty()
    }

    pub fn push(&mut self, request: Request, ticket: T) -> Option<Upcoming> {
        let Some(Command::Write(Write { operations, stamp: Some(_) })) = &request.command else {
            self.calls.push_back((request, ticket));
            return None;
        };
        let upcoming = (self.back >= self.front.load(Relaxed) + STEP_BYTES).then(|| Upcoming {
            database: request.database.clone(),
            operations: operations.clone(),
            place: self.back,
            front: self.front.clone(),
        });
        let bytes = COMMIT_BYTES + operations.iter().map(|own| own.len()).sum::<usize>();
        self.back += bytes;
        self.commits.push_back((bytes, request, ticket));
        upcoming
    }

    pub fn begin_step(&mut self) {
        self.taken_bytes = 0;
    }

    /// The next request of this step.
    pub fn pop(&mut self) -> Option<(Request, T)> {
        let is_due =
            self.taken_bytes < STEP_BYTES && (self.is_commits_turn || self.calls.is_empty());
        let Some((bytes, request, ticket)) = self.commits.pop_front_if(|_| is_due) else {
            return self.calls.pop_front().inspect(|_| self.is_commits_turn = true);
        };
        (self.taken_bytes, self.is_commits_turn) = (self.taken_bytes + bytes, false);
        self.front.fetch_add(bytes, Relaxed);
        Some((request, ticket))
    }

    /// Empties it.
    pub fn tickets(&mut self) -> impl Iterator<Item = T> {
        self.front.store(self.back, Relaxed);
        let commits = self.commits.drain(..).map(|(.., ticket)| ticket);
        self.calls.drain(..).map(|(_, ticket)| ticket).chain(commits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_waits_for_no_backlog_and_a_source_for_no_crowd() {
        let mut inbox = Inbox::default();
        let write = |stamp| {
            let operations = vec![vec![0; STEP_BYTES / 3].into()];
            Request {
                command: Some(Command::Write(Write { operations, stamp })),
                ..Request::default()
            }
        };
        let upcoming =
            ['A', 'B', 'C', 'D', 'E'].map(|name| inbox.push(write(Some(Box::default())), name));
        let [None, None, None, Some(d), Some(e)] = upcoming else { panic!("D and E wait") };
        assert!("vwxyz".chars().all(|name| inbox.push(write(None), name).is_none()));
        let mut step = |most| {
            inbox.begin_step();
            String::from_iter(std::iter::from_fn(|| inbox.pop()).take(most).map(|(_, name)| name))
        };
        assert_eq!([step(1), step(1)], ["v", "A"]);
        assert!(d.is_near() && !e.is_near());
        assert_eq!([step(99), step(99)], ["wBxCyDz", "E"]);
    }
}
