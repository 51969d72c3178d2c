//! Decides when threads and subscribers are woken. On a busy node a wake-up costs more than the
//! work that follows it, so wake-ups are batched, and none is spent where nobody waits.

use std::{collections::HashMap, time::Duration};

use crossbeam_channel::{Receiver, Sender};
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use sillage_log::Id;
use tokio::{sync::watch, time::Instant};

const LINGER: Duration = Duration::from_millis(5);

/// Several times what a small page costs to make and send.
const GAP_ON_ONE_CORE: Duration = Duration::from_micros(600);

/// How far subscribers may get ahead of the pace.
const BURST: Duration = Duration::from_millis(2);

const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// Lets work gather into a batch for a thread whose progress nobody awaits. A caller that starts to
/// wait for the thread ends the delay at once.
pub struct Linger(Sender<()>, Receiver<()>);

impl Default for Linger {
    fn default() -> Linger {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        Linger(sender, receiver)
    }
}

impl Linger {
    pub fn wait_unless_watched<T>(&self, progress: &watch::Sender<T>) {
        if progress.receiver_count() == 0 {
            let _ = self.1.recv_timeout(LINGER);
        }
    }

    /// Keeps the thread awake for as long as the receiver lives.
    pub fn watch<T>(&self, progress: &watch::Sender<T>) -> watch::Receiver<T> {
        let receiver = progress.subscribe();
        let _ = self.0.try_send(());
        receiver
    }
}

/// Wakes only the readers of the instances that have changed, so idle ones cost a writer little.
/// An instance's signal fires once, by being dropped.
#[derive(Default)]
pub struct Notifier(Mutex<HashMap<Id, watch::Sender<()>>>);

impl Notifier {
    /// Ends at the first notification of one of `instances` after this call.
    pub fn any(&self, instances: &[Id]) -> impl Future<Output = ()> + use<> {
        let mut signals = self.0.lock();
        let notify = |id: &Id| {
            let mut signal = signals.entry(*id).or_default().subscribe();
            async move { _ = signal.changed().await }
        };
        let mut waits: FuturesUnordered<_> = instances.iter().map(notify).collect();
        async move { _ = waits.next().await }
    }

    pub fn notify(&self, instances: impl IntoIterator<Item = Id>) {
        let mut signals = self.0.lock();
        instances.into_iter().for_each(|id| drop(signals.remove(&id)));
    }

    pub fn forget_unwatched(&self) {
        self.0.lock().retain(|_, signal| signal.receiver_count() > 0);
    }
}

/// Spaces out the pages of subscribers that have caught up. A crowd of them then gets fewer and fuller
/// pages, and leaves writers their share of the cores. A few never wait.
pub struct Pacer {
    gap: Duration,
    next: Mutex<Instant>,
}

impl Default for Pacer {
    fn default() -> Pacer {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Pacer { gap: GAP_ON_ONE_CORE / cores as u32, next: Mutex::new(Instant::now()) }
    }
}

impl Pacer {
    /// When the subscriber that has just been sent a page may have its next, if not at once. One that
    /// cannot wait until its turn takes none, or the queue would grow faster than time passes.
    pub fn turn(&self, now: Instant, deadline: Instant) -> Option<Instant> {
        let (mut next, latest) = (self.next.lock(), deadline.min(now + LONGEST_WAIT));
        let booked = now.max(*next) + self.gap;
        if booked > latest + BURST {
            return Some(latest);
        }
        *next = booked;
        (booked > now + BURST).then(|| booked - BURST)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_crowd_takes_turns_and_a_lone_subscriber_never_waits() {
        let (now, gap) = (Instant::now(), Duration::from_millis(1));
        let pacer = Pacer { gap, next: Mutex::new(now) };
        let never = now + 10_000 * gap;
        assert!((0..100).all(|n| pacer.turn(now + n * gap, never).is_none()));
        let later = now + 200 * gap;
        let turns = [(); 4].map(|()| pacer.turn(later, never));
        assert_eq!(turns, [None, None, Some(later + gap), Some(later + 2 * gap)]);

        assert!((0..100).all(|_| pacer.turn(later, later + gap) == Some(later + gap)));
        assert_eq!(pacer.turn(later, never), Some(later + 3 * gap), "the hasty took no turns");
        let last = (0..1000).map(|_| pacer.turn(later, never)).max();
        assert_eq!(last, Some(Some(later + LONGEST_WAIT)));
    }

    #[test]
    fn a_notification_reaches_those_who_listened_for_it_before_and_no_others() {
        let signals = Notifier::default();
        let (both, other) = (signals.any(&[1, 2]), signals.any(&[3]));
        signals.forget_unwatched();
        signals.notify([2]);
        let later = signals.any(&[2]);
        assert_eq!([both, other, later].map(FutureExt::now_or_never), [Some(()), None, None]);
    }
}
