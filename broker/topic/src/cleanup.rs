//! What cleanup needs to know of topics: what they and their groups hold back, and the floors that its cuts leave.

use std::collections::BTreeMap;

use sillage_capture::{Hold, Rules};
use sillage_core::state::{Milestone, View};
use sillage_log::{Cleanup, Id, Mark};
use sillage_storage::fault::Result;

use crate::{group::group_place, topic::Topics};

/// Adds the holds of a database's groups, and of its topics that end at a gap.
pub fn add_holds(topics: &Topics, view: &View, rules: &mut Rules) -> Result<()> {
    let database = view.catalog.database(&rules.database)?;
    let consumers =
        if database.topics.is_empty() { Vec::new() } else { view.consumers(&database.name)? };
    for def in database.topics.values() {
        let places =
            consumers.iter().flat_map(|group| group.topics.iter().map(move |own| (group, own)));
        let places = Vec::from_iter(places.filter(|(_, own)| own.topic == def.id));
        let Some(topic) = topics.open(view, database, def) else { continue };
        let (extent, instances) = (topic.extent()?, vec![def.instance]);
        if extent.gap.is_some() {
            rules.holds.push(Hold {
                consumer: String::new(),
                instances: instances.clone(),
                after: extent.through,
            });
        }
        for (group, committed) in places {
            let place = group_place(&topic, &extent, committed)?;
            let after = if place.expired.is_some() { Mark::default() } else { place.after };
            rules.holds.push(Hold {
                consumer: group.name.clone(),
                instances: instances.clone(),
                after,
            });
        }
    }
    Ok(())
}

/// The floor that each topic has after a cleanup which cuts its instance.
pub fn floors(topics: &Topics, view: &View, cleanup: &Cleanup) -> Result<BTreeMap<Id, Milestone>> {
    let mut floors = BTreeMap::new();
    if let Some(database) = view.catalog.database_by_id(cleanup.database) {
        for def in database.topics.values() {
            let cut = cleanup.cuts.iter().find(|cut| cut.table == def.instance);
            if let Some((cut, topic)) = cut.zip(topics.open(view, database, def)) {
                let floor = topic.extent()?.floor;
                // The initial rows go with the first change that follows them.
                let at = Some(topic.milestone_at(cut.through)?).filter(|at| at.mark > floor.mark);
                floors.insert(def.id, (*at.unwrap_or(floor)).clone());
            }
        }
    }
    Ok(floors)
}
