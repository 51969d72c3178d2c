//! A consumer that is split into shards by key, which its holders share.
//!
//! Each shard has its own position, and at most one holder. A holder reads all its shards as one stream, and a
//! commit moves them all. Shards change hands only while their holder is *idle*, with every change that it was given
//! committed, or once it has been silent for too long. So a key's changes are worked on by one process at a time.
//!
//! A holder's *epoch* changes with its shards, and each position carries it. A position of another epoch means
//! nothing, so a late commit cannot move a shard that its page did not cover.

use prost::Message;
use sillage_capture::{Position, Shards, Share};
use sillage_log::{Mark, time::Micros};
use sillage_proto::{Error, limits};

/// The shards of a consumer, and their holders. It is a stored format.
#[derive(Clone, PartialEq, Message)]
pub struct Sharing {
    /// How long a holder may be silent.
    #[prost(int64, tag = "1")]
    pub timeout: Micros,
    #[prost(message, repeated, tag = "2")]
    shards: Vec<Shard>,
    /// Oldest first.
    #[prost(message, repeated, tag = "3")]
    holders: Vec<Holder>,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Shard {
    #[prost(message, required, tag = "1")]
    committed: Mark,
    /// The lease of its holder.
    #[prost(message, optional, tag = "2")]
    holder: Option<Mark>,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Holder {
    #[prost(message, required, tag = "1")]
    lease: Mark,
    #[prost(message, required, tag = "2")]
    epoch: Mark,
    /// When it last committed, or renewed its lease.
    #[prost(int64, tag = "3")]
    heard: Micros,
}

impl Sharing {
    pub(crate) fn new(count: u32, timeout: Micros, committed: Mark) -> Sharing {
        let shards = vec![Shard { committed, holder: None }; count as usize];
        Sharing { timeout, shards, holders: Vec::new() }
    }

    /// How many shards there are.
    pub fn count(&self) -> u32 {
        self.shards.len() as u32
    }

    /// How many holders have been heard from in time.
    pub fn holders(&self, now: Micros) -> u32 {
        self.holders.iter().filter(|holder| !self.is_silent(holder, now)).count() as u32
    }

    pub(crate) fn least(&self) -> Mark {
        self.shards.iter().map(|shard| shard.committed).min().unwrap_or_default()
    }

    pub(crate) fn has_holder(&self, lease: Mark) -> bool {
        self.holder(lease).is_some()
    }

    fn holder(&self, lease: Mark) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.lease == lease)
    }

    fn is_silent(&self, holder: &Holder, now: Micros) -> bool {
        now.saturating_sub(holder.heard) > self.timeout
    }

    fn own(&self, lease: Mark) -> impl Iterator<Item = &Shard> {
        self.shards.iter().filter(move |shard| shard.holder == Some(lease))
    }

    /// What `position` says, if it is of the holder's epoch.
    fn share(&self, lease: Mark, position: Option<&Position>) -> Option<Share> {
        position?
            .share
            .filter(|share| self.holder(lease).is_some_and(|own| own.epoch == share.epoch))
    }

    /// Whether a holder whose last page ended at `position` has committed all that it was given.
    pub fn is_idle(&self, lease: Mark, position: Option<&Position>) -> bool {
        let delivered = self.share(lease, position).unwrap_or_default().delivered;
        self.own(lease).all(|shard| shard.committed >= delivered)
    }

    /// How many shards a holder is to have.
    fn quota(&self, lease: Mark) -> usize {
        let (count, rank) =
            (self.holders.len().max(1), self.holders.iter().position(|own| own.lease == lease));
        self.shards.len() / count
            + usize::from(rank.is_some_and(|rank| rank < self.shards.len() % count))
    }

    /// Whether a holder has shards to give up or to take.
    pub fn is_unbalanced(&self, lease: Mark) -> bool {
        let (held, quota) = (self.own(lease).count(), self.quota(lease));
        held > quota || (held < quota && self.shards.iter().any(|shard| shard.holder.is_none()))
    }

    /// Whether a holder should renew its lease, which also ends those of silent holders.
    pub fn is_renewal_due(&self, lease: Mark, now: Micros) -> bool {
        let is_due =
            |own: &Holder| own.lease == lease && now.saturating_sub(own.heard) > self.timeout / 4;
        self.holders.iter().any(|own| is_due(own) || self.is_silent(own, now))
    }

    /// Where a holder reads on after a page that ended at `last`, and its shards. `whole` is the consumer's position.
    pub fn next_read(
        &self,
        lease: Mark,
        last: Option<&Position>,
        whole: &Position,
    ) -> (Position, Shards) {
        let committed = |shard: &Shard| (shard.holder == Some(lease)).then_some(shard.committed);
        let shards = Shards { committed: self.shards.iter().map(committed).collect() };
        let position =
            last.filter(|_| self.share(lease, last).is_some()).cloned().unwrap_or_else(|| {
                let epoch = self.holder(lease).map(|holder| holder.epoch).unwrap_or_default();
                let after =
                    self.own(lease).map(|shard| shard.committed).min().unwrap_or(whole.after);
                Position {
                    after,
                    share: Some(Share { epoch, ..Share::default() }),
                    ..whole.clone()
                }
            });
        (position, shards)
    }

    pub(crate) fn join(&mut self, lease: Mark, now: Micros) -> Result<(), Error> {
        self.end_silent(now);
        if self.holders.len() >= limits::PARTITIONS {
            let message =
                "the consumer has 1,024 holders; release one, or wait until one has timed out";
            return Err(Error::limit(limits::PARTITIONS, message));
        }
        self.holders.push(Holder { lease, epoch: lease, heard: now });
        Ok(())
    }

    pub(crate) fn leave(&mut self, lease: Mark) {
        self.holders.retain(|holder| holder.lease != lease);
        self.shards.iter_mut().for_each(|shard| _ = shard.holder.take_if(|own| *own == lease));
    }

    fn end_silent(&mut self, now: Micros) {
        let silent =
            Vec::from_iter(self.holders.iter().filter(|own| self.is_silent(own, now)).copied());
        silent.iter().for_each(|holder| self.leave(holder.lease));
    }

    fn hear(&mut self, lease: Mark, now: Micros) {
        self.holders.iter_mut().filter(|own| own.lease == lease).for_each(|own| own.heard = now);
    }

    pub(crate) fn commit(&mut self, lease: Mark, position: &Position, now: Micros) {
        self.hear(lease, now);
        if self.share(lease, Some(position)).is_some() {
            for shard in self.shards.iter_mut().filter(|shard| shard.holder == Some(lease)) {
                shard.committed = shard.committed.max(position.after);
            }
        }
    }

    /// Renews a lease in the commit `at`. An idle holder also moves on to its last page, and gets its quota.
    pub(crate) fn renew(&mut self, lease: Mark, last: Option<&Position>, at: Mark, now: Micros) {
        self.hear(lease, now);
        self.end_silent(now);
        if !self.is_idle(lease, last) {
            return;
        }
        last.iter().for_each(|position| self.commit(lease, position, now));
        if !self.is_unbalanced(lease) {
            return;
        }
        let (held, quota) = (self.own(lease).count(), self.quota(lease));
        let (from, to) = if held > quota { (Some(lease), None) } else { (None, Some(lease)) };
        let moved = self.shards.iter_mut().filter(|shard| shard.holder == from);
        moved.take(held.abs_diff(quota)).for_each(|shard| shard.holder = to);
        self.holders.iter_mut().filter(|own| own.lease == lease).for_each(|own| own.epoch = at);
    }
}

#[cfg(test)]
mod tests {
    use sillage_proto::Lsn;

    use super::*;

    const SHARDS: usize = 5;

    fn mark(number: u64) -> Mark {
        Mark::end_of(Lsn::new(number, 0))
    }

    #[derive(Default)]
    struct Process {
        lease: Mark,
        /// The positions of its pages, any of which it may commit, again too.
        pages: Vec<Position>,
    }

    /// The change `n` is of the shard `n % SHARDS`. A process works on a page as it pulls that.
    #[test]
    fn no_change_is_passed_over_and_none_comes_twice_unless_a_holder_is_lost() {
        for seed in 0..200 {
            let (random, has_crashes) = (&mut fastrand::Rng::with_seed(seed), seed % 2 == 0);
            let (mut sharing, mut processes) =
                (Sharing::new(SHARDS as u32, 1000, mark(0)), Vec::<Process>::new());
            let (mut done, mut now) = (std::collections::BTreeSet::new(), 0);
            for step in 1..600 {
                let (at, is_calm) = (mark(1_000_000 + step), step > 500);
                let which =
                    if is_calm { step as usize } else { random.usize(..) } % processes.len().max(1);
                match if is_calm { 9 } else { random.u8(..16) } {
                    choice if processes.is_empty() || (choice == 0 && processes.len() < 7) => {
                        sharing.join(at, now).unwrap();
                        processes.push(Process { lease: at, ..Process::default() });
                    }
                    1 if has_crashes => {
                        processes.remove(which);
                        now += 1001;
                        processes.iter().for_each(|own| sharing.hear(own.lease, now));
                    }
                    2..8 => {
                        let Process { lease, pages } = &processes[which];
                        random
                            .choice(pages)
                            .iter()
                            .for_each(|page| sharing.commit(*lease, page, now));
                    }
                    _ => {
                        let Process { lease, pages } = &mut processes[which];
                        pages
                            .last()
                            .filter(|_| is_calm)
                            .iter()
                            .for_each(|page| sharing.commit(*lease, page, now));
                        sharing.renew(*lease, pages.last(), at, now);
                        let (mut position, shards) =
                            sharing.next_read(*lease, pages.last(), &Position::default());
                        let from = position.after.lsn().index();
                        position.after = mark(from + random.u64(..9));
                        for change in from + 1..=position.after.lsn().index() {
                            if shards.committed[change as usize % SHARDS]
                                .is_some_and(|own| mark(change) > own)
                            {
                                assert!(
                                    done.insert(change) || has_crashes,
                                    "{change} came twice: seed {seed}"
                                );
                                let earlier =
                                    change.checked_sub(SHARDS as u64).filter(|own| *own > 0);
                                assert!(
                                    earlier.is_none_or(|own| done.contains(&own)),
                                    "seed {seed}"
                                );
                                position.share.as_mut().unwrap().delivered = position.after;
                            }
                        }
                        pages.push(position);
                    }
                }
            }
            let held = Vec::from_iter(processes.iter().map(|own| sharing.own(own.lease).count()));
            assert_eq!(held.iter().sum::<usize>(), SHARDS, "seed {seed}");
            assert!(held.iter().max().unwrap() - held.iter().min().unwrap() <= 1, "seed {seed}");
            assert!((1..=sharing.least().lsn().index()).all(|change| done.contains(&change)));
        }
    }
}
