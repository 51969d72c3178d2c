//! The requests that a leader has yet to evaluate, and whose turn it is.
//!
//! A source that catches up always has more commits waiting, so those have a queue of their own. The two queues
//! take turns, and a step takes only a few of the sources' commits. So no other request waits behind a backlog,
//! and the rest of the node works on one step's commits while the machine evaluates the next.
//!
//! Neither queue has a bound, so backpressure is up to whoever submits the requests.

use std::collections::VecDeque;

use crate::{Command, Request, Write};

/// About how much of the sources' commits one step takes.
const STEP_BYTES: usize = 128 << 10;
/// What a commit counts for beside its operations.
const COMMIT_BYTES: usize = 512;

pub struct Inbox<T> {
    calls: VecDeque<(Request, T)>,
    /// The sources' whole commits, with their sizes. A source sends nothing else until those are answered.
    commits: VecDeque<(usize, Request, T)>,
    /// How much of them this step has taken.
    taken_bytes: usize,
    is_commits_turn: bool,
}

impl<T> Default for Inbox<T> {
    fn default() -> Inbox<T> {
        let (calls, commits) = Default::default();
        Inbox { calls, commits, taken_bytes: 0, is_commits_turn: false }
    }
}

impl<T> Inbox<T> {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.commits.is_empty()
    }

    pub fn push(&mut self, request: Request, ticket: T) {
        match &request.command {
            Some(Command::Write(Write { operations, stamp: Some(_) })) => {
                let bytes = operations.iter().map(|operation| operation.len()).sum::<usize>();
                self.commits.push_back((COMMIT_BYTES + bytes, request, ticket));
            }
            _ => self.calls.push_back((request, ticket)),
        }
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
        Some((request, ticket))
    }

    /// Empties it.
    pub fn tickets(&mut self) -> impl Iterator<Item = T> {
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
        "ABCDE".chars().for_each(|name| inbox.push(write(Some(Box::default())), name));
        "vwxyz".chars().for_each(|name| inbox.push(write(None), name));
        let mut step = |most| {
            inbox.begin_step();
            String::from_iter(std::iter::from_fn(|| inbox.pop()).take(most).map(|(_, name)| name))
        };
        assert_eq!([step(1), step(1), step(99), step(99)], ["v", "A", "wBxCyDz", "E"]);
    }
}
