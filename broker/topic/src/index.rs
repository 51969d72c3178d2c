//! The milestones that a node knows of one topic.
//!
//! The first is the floor, and the last is the topic's end as far as this node has counted. In between lie the stored
//! milestones, which are far apart, and the ends of the runs that have been read since. A search starts at the last
//! milestone before what it wants, so it reads one run, or at worst the runs between two stored milestones.

use std::sync::Arc;

use sillage_core::state::{Milestone, View};
use sillage_log::{Id, Mark};
use sillage_storage::Result;

/// About the most memory of the milestones that are not stored. They are then forgotten.
const LEARNT_BYTES: usize = 1 << 20;

pub struct Index {
    /// In order, and never empty.
    known: Vec<Arc<Milestone>>,
    /// How many there were when they were last loaded.
    loaded: usize,
}

impl Index {
    pub fn new(floor: Milestone) -> Index {
        Index { known: vec![Arc::new(floor)], loaded: 0 }
    }

    pub fn floor(&self) -> &Arc<Milestone> {
        &self.known[0]
    }

    pub fn end(&self) -> &Arc<Milestone> {
        &self.known[self.known.len() - 1]
    }

    pub fn all(&self) -> &[Arc<Milestone>] {
        &self.known
    }

    /// The last milestone that meets `is_before`, which must hold up to some milestone and not after. If none does, the floor.
    pub fn last(&self, is_before: impl Fn(&Milestone) -> bool) -> &Arc<Milestone> {
        &self.known[self.known.partition_point(|own| is_before(own)).saturating_sub(1)]
    }

    /// Notes the end of a run. Those inside it are of no more use.
    pub fn learn(&mut self, from: &Milestone, to: &Arc<Milestone>) {
        let after = |milestone: &Milestone| {
            self.known.partition_point(|own| own.place() <= milestone.place())
        };
        let inside = after(from)..after(to);
        self.known.splice(inside, [to.clone()]);
    }

    /// Takes the floor of `view` and, when it has learnt too many, the stored milestones up to `through` in their place.
    pub fn refresh(
        &mut self,
        view: &View,
        topic: Id,
        floor: Milestone,
        through: Mark,
    ) -> Result<()> {
        if floor.place() > self.floor().place() {
            self.known.retain(|own| own.place() > floor.place());
            self.known.insert(0, Arc::new(floor));
        }
        let each = size_of::<Milestone>() + size_of_val(&self.floor().ends[..]);
        if self.loaded == 0 || self.known.len() > self.loaded + LEARNT_BYTES / each {
            let (end, stored) = (self.end().clone(), view.milestones(topic, self.floor())?);
            self.known.truncate(1);
            self.known.extend(stored.into_iter().filter(|own| own.mark <= through).map(Arc::new));
            if end.place() > self.end().place() {
                self.known.push(end);
            }
            self.loaded = self.known.len();
        }
        Ok(())
    }
}
