//! The times of a call: how long an attempt may take, the pause after it, and when to give up.

use std::time::Duration;

use crate::v1::ReadMode;

/// The retry deadlines, counted from a call's first failure.
pub(crate) struct Retry {
    pub(crate) retry_for: Duration,
    pub(crate) connect_for: Duration,
}

impl Retry {
    pub(super) fn deadline(&self, ever_reached: bool) -> Duration {
        if ever_reached { self.retry_for } else { self.connect_for }
    }
}

/// How long one attempt may take.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    work: Duration,
    /// The long poll that the request asks for.
    wait: Duration,
}

impl Patience {
    /// For a small answer.
    pub(crate) const QUICK: Patience = Patience::seconds(15);
    /// For a change of members or of leader, which can wait for an election.
    pub(crate) const MEMBERS: Patience = Patience::seconds(120);
    /// For rows, of which one can be 64 MiB.
    pub(crate) const PAGE: Patience = Patience::seconds(120);
    /// For work that grows with the data, such as sorting a net range.
    pub(crate) const LONG: Patience = Patience::seconds(3600);
    /// For reading all that a node has.
    pub(crate) const ALL_DATA: Patience = Patience::seconds(24 * 3600);
    /// For SQL, which takes as long as it takes.
    pub(crate) const UNLIMITED: Patience = Patience::seconds(u64::MAX);

    const fn seconds(seconds: u64) -> Patience {
        Patience { work: Duration::from_secs(seconds), wait: Duration::ZERO }
    }

    /// For a page of changes.
    pub(crate) fn changes(mode: ReadMode, wait: Option<sillage_proto::Duration>) -> Patience {
        let wait = wait.and_then(|wait| wait.try_into().ok()).unwrap_or_default();
        match mode {
            ReadMode::Unspecified | ReadMode::All => Patience { wait, ..Patience::PAGE },
            _ => Patience { wait, ..Patience::LONG },
        }
    }

    /// Adds the time to send and apply a request, at 1 MB a second.
    pub(super) fn sending(self, bytes: usize) -> Patience {
        Patience { work: self.work.saturating_add(Duration::from_micros(bytes as u64)), ..self }
    }

    pub(crate) fn limit(self) -> Duration {
        self.work.saturating_add(self.wait)
    }

    /// Whether an attempt that failed after `elapsed` had been a healthy long poll, so that its
    /// failure starts a new outage.
    pub(super) fn was_waiting(self, elapsed: Duration) -> bool {
        (Patience::QUICK.work..self.wait).contains(&elapsed)
    }
}

/// The pause after the `failures`th failure of an outage that has `lasted` so long. It stays short
/// for the time that an election takes. `jitter` is from 0 to 1.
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
