//! Simulated time, the seeded random generator, and the record of a run.
//!
//! Time moves only from one event to the next, and events at the same time run in the order in
//! which they were scheduled. All randomness comes from the seed, so a seed decides the whole run.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use fastrand::Rng;
use sillage_log::time::Micros;

use crate::{event::Event, paths::Path, verdict::Violation};

pub const MILLI: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLI;
pub const MINUTE: Micros = 60 * SECOND;
/// The true time at the start of a run.
const EPOCH: Micros = 1_767_225_600 * SECOND;

/// The result of a run.
#[derive(Debug, PartialEq)]
pub struct Report {
    /// The first broken promise, which ended the run.
    pub violation: Option<Violation>,
    /// A hash of every event, log entry and page.
    pub digest: u64,
    /// How often each rare path was reached.
    pub reached: BTreeMap<Path, u64>,
    /// The faults, starts and elections, with their times.
    pub story: Vec<String>,
}

/// What all parts of a run share: the clock, the random generator, the event queue and the record.
pub struct Env {
    pub now: Micros,
    pub random: Rng,
    /// Pending events, by their time and then by the order in which they were scheduled.
    queue: BTreeMap<(Micros, u64), Event>,
    scheduled: u64,
    digest: DefaultHasher,
    reached: BTreeMap<Path, u64>,
    story: Vec<String>,
}

impl Env {
    pub fn new(seed: u64) -> Env {
        let (now, queue, scheduled, digest, reached, story) = Default::default();
        Env { now, random: Rng::with_seed(seed), queue, scheduled, digest, reached, story }
    }

    /// The time by a clock that is right.
    pub fn wall(&self) -> Micros {
        EPOCH + self.now
    }

    pub fn schedule(&mut self, at: Micros, event: Event) {
        self.scheduled += 1;
        self.queue.insert((at, self.scheduled), event);
    }

    /// Takes the next event if it is due by `end`, and advances the clock to it.
    pub fn next_event(&mut self, end: Micros) -> Option<Event> {
        let next = self.queue.first_entry().filter(|next| next.key().0 <= end)?;
        let ((at, number), event) = next.remove_entry();
        self.now = at;
        self.add_to_digest(number);
        Some(event)
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.random.u32(..n) == 0
    }

    /// Counts that the run has taken a rare path.
    pub fn reach(&mut self, path: Path) {
        *self.reached.entry(path).or_default() += 1;
    }

    pub fn reach_if(&mut self, reached: bool, path: Path) {
        if reached {
            self.reach(path);
        }
    }

    #[cfg(test)]
    pub fn has_reached(&self, path: Path) -> bool {
        self.reached.contains_key(&path)
    }

    /// Adds a value, with the present time, to the digest that a replay must match.
    pub fn add_to_digest(&mut self, what: impl Hash) {
        (self.now, what).hash(&mut self.digest);
    }

    /// Adds a line to the story, which is printed if the run fails.
    pub fn tell(&mut self, what: String) {
        self.story.push(format!("{:8.3} {what}", self.now as f64 / SECOND as f64));
    }

    /// Ends the run, and hands over its record.
    pub fn report(&mut self, violation: Option<Violation>) -> Report {
        let (reached, story) = (std::mem::take(&mut self.reached), std::mem::take(&mut self.story));
        Report { violation, digest: self.digest.finish(), reached, story }
    }
}
