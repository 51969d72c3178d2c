//! The timing of a call: the timeout of an attempt, the backoff between attempts, and the deadline
//! for giving up.

use std::time::Duration;

use crate::v1::ReadMode;

/// The retry deadlines, counted from a call's first failure.
pub(crate) struct RetryDeadlines {
    pub(crate) retry_for: Duration,
    pub(crate) connect_for: Duration,
}

impl RetryDeadlines {
    pub(super) fn deadline(&self, ever_reached: bool) -> Duration {
        if ever_reached { self.retry_for } else { self.connect_for }
    }
}

/// The time limit of one attempt.
#[derive(Clone, Copy)]
pub(crate) struct Timeout {
    /// The time that the node may spend on the request itself.
    work: Duration,
    /// The length of the long poll that the request asks for, on top of `work`.
    wait: Duration,
}

impl Timeout {
    /// For a small response.
    pub(crate) const QUICK: Timeout = Timeout::seconds(15);
    /// For a change of members or of leader, which can wait for an election.
    pub(crate) const MEMBERS: Timeout = Timeout::seconds(120);
    /// For a page of rows, where a single row can be 64 MiB.
    pub(crate) const PAGE: Timeout = Timeout::seconds(120);
    /// For work that grows with the data, such as sorting a net range.
    pub(crate) const LONG: Timeout = Timeout::seconds(3600);
    /// For a call that can read all the data of a node.
    pub(crate) const ALL_DATA: Timeout = Timeout::seconds(24 * 3600);
    /// For SQL, which has no time limit.
    pub(crate) const UNLIMITED: Timeout = Timeout::seconds(u64::MAX);

    const fn seconds(seconds: u64) -> Timeout {
        Timeout { work: Duration::from_secs(seconds), wait: Duration::ZERO }
    }

    /// For a page of changes. Net changes get longer, as the node has to sort their whole range.
    pub(crate) fn changes(mode: ReadMode, wait: Option<sillage_proto::Duration>) -> Timeout {
        let wait = wait.and_then(|wait| wait.try_into().ok()).unwrap_or_default();
        match mode {
            ReadMode::Unspecified | ReadMode::All => Timeout { wait, ..Timeout::PAGE },
            _ => Timeout { wait, ..Timeout::LONG },
        }
    }

    /// Adds the time to send and apply a request, at 1 MB a second.
    pub(super) fn sending(self, bytes: usize) -> Timeout {
        Timeout { work: self.work.saturating_add(Duration::from_micros(bytes as u64)), ..self }
    }

    pub(crate) fn limit(self) -> Duration {
        self.work.saturating_add(self.wait)
    }

    /// Whether an attempt that failed after `elapsed` had been a healthy long poll until then. If
    /// so, its failure starts a new outage.
    pub(super) fn was_waiting(self, elapsed: Duration) -> bool {
        (Timeout::QUICK.work..self.wait).contains(&elapsed)
    }
}

/// Exponential backoff with jitter, after `failures` failures in an outage that has `lasted` so
/// long. The pause stays short for as long as an election takes. `jitter` is from 0 to 1.
pub(super) fn pause(failures: usize, lasted: Duration, jitter: f64) -> Duration {
    let cap = (lasted / 10).clamp(Duration::from_millis(100), Duration::from_secs(1));
    let doubling = Duration::from_millis(5 << failures.min(8));
    doubling.min(cap).mul_f64(0.5 + jitter / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_and_grow_long_only_in_a_long_outage() {
        let ms = |failures, seconds| pause(failures, Duration::from_secs(seconds), 1.0).as_millis();
        assert_eq!([1, 2, 3, 4, 5, 6].map(|failures| ms(failures, 0)), [10, 20, 40, 80, 100, 100]);
        assert_eq!([ms(30, 5), ms(usize::MAX, 600)], [500, 1000]);
        assert_eq!(pause(1, Duration::ZERO, 0.0).as_millis(), 5);
    }
}
