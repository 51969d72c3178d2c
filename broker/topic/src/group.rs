//! Where a Kafka group stands in a topic: how far it is behind, and what it holds back from cleanup.

use sillage_core::state::{Committed, Milestone};
use sillage_log::{Mark, time::Micros};
use sillage_storage::fault::Result;

use crate::topic::{Extent, Topic};

/// A group's place in one topic.
pub struct GroupPlace {
    /// How many records it has yet to read.
    pub lag: u64,
    /// It has read every record up to this mark.
    pub after: Mark,
    /// The time of the oldest record that it has yet to read.
    pub since: Option<Micros>,
    /// A partition in which cleanup has removed such a record.
    pub expired: Option<u32>,
}

/// Finds the place of a group with these offsets.
pub fn group_place(topic: &Topic, extent: &Extent, committed: &Committed) -> Result<GroupPlace> {
    let (floor, end) = (&extent.floor.ends, &extent.end.ends);
    let expired = committed
        .offsets
        .iter()
        .find(|(partition, offset)| floor.get(**partition as usize) > Some(offset));
    let next = Vec::from_iter((0..end.len()).map(|partition| {
        let offset =
            committed.offsets.get(&(partition as u32)).or(committed.first_ends.get(partition));
        offset.copied().unwrap_or(0).max(floor[partition])
    }));
    let unread = next.iter().zip(end).map(|(next, end)| end.saturating_sub(*next));
    let lag = unread.fold(0, u64::saturating_add).min(extent.end.records - extent.floor.records);
    let is_read =
        |milestone: &Milestone| milestone.ends.iter().zip(&next).all(|(end, next)| end <= next);
    let run = if lag > 0 { topic.seek(is_read)? } else { None };
    let first = run
        .as_ref()
        .and_then(|run| run.slots.iter().find(|slot| slot.end() > next[slot.partition as usize]));
    let before = |mark: Mark| if mark == topic.def.start { mark } else { mark.just_before() };
    Ok(GroupPlace {
        lag,
        after: first.map_or(extent.through.max(extent.end.mark), |slot| before(slot.mark)),
        since: first.map(|slot| slot.time),
        expired: expired.map(|(partition, _)| *partition),
    })
}
