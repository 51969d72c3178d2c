//! Guards against a wall clock that is wrong for a while.
//!
//! Cleanup measures the age of changes by a [`CleanupClock`], which distrusts a jump of the wall
//! clock until the jump has persisted, so a briefly wrong clock purges no changes. The time that a
//! node was down counts as a jump too, as the two look the same.
//!
//! Commit times, in contrast, follow the wall clock forward at once and do not follow it back. A
//! wrong clock can therefore leave them in the future, until a [`Rewind`].

use prost::Message;
use sillage_log::time::Micros;

use crate::{CLOCK_TOLERANCE, Now};

const HOUR: Micros = 3_600_000_000;

/// How long a jump must persist before it is believed: an eighth of its size, from an hour to three
/// days, but no longer than the jump itself.
fn doubt(jump: Micros) -> Micros {
    (jump / 8).clamp(HOUR, 72 * HOUR).min(jump)
}

/// The most recent setting back of commit time. It is a stored format.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Rewind {
    /// The time that commits had reached.
    #[prost(int64, tag = "1")]
    pub from: Micros,
    /// The time that commits continued from.
    #[prost(int64, tag = "2")]
    pub to: Micros,
}

/// What a [`CleanupClock`] keeps across a restart. It is a stored format.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct SavedClock {
    /// The time that the clock believed when it was saved.
    #[prost(sfixed64, required, tag = "1")]
    pub believed: Micros,
    /// How long the jump that was in doubt had persisted by then.
    #[prost(sfixed64, required, tag = "2")]
    pub stood: Micros,
}

/// The wall clock, except that a jump counts only after it has persisted.
#[derive(Default)]
pub struct CleanupClock {
    /// How far the wall clock is believed to be ahead of the steady one.
    offset: Option<Micros>,
    /// When the jump that is in doubt was first seen, by the steady clock.
    jumped_at: Option<Micros>,
}

impl CleanupClock {
    /// Continues from what an earlier process saved.
    pub fn resume(saved: SavedClock, now: Now) -> CleanupClock {
        CleanupClock {
            offset: Some(saved.believed.saturating_sub(now.steady)),
            jumped_at: Some(now.steady.saturating_sub(saved.stood)),
        }
    }

    /// What a later process needs to [resume](Self::resume).
    pub fn save(&mut self, now: Now) -> SavedClock {
        let believed = now.wall - self.jump(now);
        SavedClock { believed, stood: self.jumped_at.map_or(0, |since| now.steady - since) }
    }

    /// The size of the jump that is in doubt, or 0 if the wall clock is believed.
    pub fn jump(&mut self, now: Now) -> Micros {
        let offset = now.wall - now.steady;
        let jump = offset.saturating_sub(*self.offset.get_or_insert(offset));
        let size = jump.saturating_abs();
        if size > CLOCK_TOLERANCE
            && now.steady.saturating_sub(*self.jumped_at.get_or_insert(now.steady)) < doubt(size)
        {
            return jump;
        }
        (self.offset, self.jumped_at) = (Some(offset), None);
        0
    }

    /// The time for cleanup, which is the earlier of the wall clock's and the believed time.
    pub fn read(&mut self, now: Now) -> Micros {
        now.wall - self.jump(now).max(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: Micros = 365 * 24 * HOUR;

    fn at(steady: Micros, offset: Micros) -> Now {
        Now { wall: steady + offset, steady }
    }

    #[test]
    fn a_jump_forward_counts_only_once_it_has_stood() {
        let mut clock = CleanupClock::default();
        let mut read = |steady, offset| clock.read(at(steady, offset)) - steady;
        assert_eq!(read(0, 1000), 1000);
        assert_eq!(read(5, 7 * HOUR), 1000);
        assert_eq!(read(10, 1001), 1001);
        assert_eq!(read(HOUR, 7 * HOUR), 1001);
        assert_eq!(read(2 * HOUR, 7 * HOUR), 7 * HOUR);
        assert_eq!(read(3 * HOUR, 0), 0);
    }

    #[test]
    fn a_year_is_doubted_for_three_days_of_running_however_often_the_node_restarts() {
        let mut saved = CleanupClock::default().save(at(0, YEAR));
        for run in 0..4 {
            let offset = 2 * YEAR + run * 23 * HOUR;
            let mut clock = CleanupClock::resume(saved, at(0, offset));
            assert_eq!(clock.read(at(0, offset)), YEAR + run * 23 * HOUR);
            saved = clock.save(at(23 * HOUR, offset));
        }
        assert_eq!(saved, SavedClock { believed: 2 * YEAR + 92 * HOUR, stood: 0 });
    }

    #[test]
    fn a_clock_that_was_behind_for_a_while_leaves_nothing_in_doubt() {
        let mut clock = CleanupClock::default();
        let jumps = [(0, 2 * YEAR), (HOUR, YEAR), (9 * HOUR, YEAR), (10 * HOUR, 2 * YEAR)];
        assert_eq!(
            jumps.map(|(steady, offset)| clock.jump(at(steady, offset))),
            [0, -YEAR, -YEAR, 0]
        );
    }
}
