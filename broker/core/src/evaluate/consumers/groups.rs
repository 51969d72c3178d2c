//! Kafka groups: their rosters and their offsets.
//!
//! A coordinator keeps a group's members in memory, and for a moment two nodes can both take themselves for it.
//! The stored roster decides between them: its generation only rises, and only its members can commit.

use prost::Message;
use sillage_log::TOPIC_LEVEL;
use sillage_proto::{Error, Reason, excerpt};
use sillage_storage::fault::Result;

use super::{guards, record::save};
use crate::{
    OffsetCommit,
    evaluate::{
        checks::{check_name, taken},
        txn::Txn,
    },
    state::{
        Committed, ConsumerState, Roster,
        keys::{self, Guard},
        unknown_topic,
    },
};

fn fenced(group: &str, cause: &str) -> Error {
    Error::new(Reason::ConsumerFenced, format!("group {} {cause}", excerpt(group)))
}

pub fn save_roster(txn: &mut Txn, roster: &Roster) -> Result<()> {
    match Roster::find(txn, &roster.group)? {
        Some(stored) if stored == *roster => {}
        Some(stored) if stored.generation >= roster.generation => {
            return Err(fenced(&roster.group, "has rebalanced elsewhere; join it again").into());
        }
        _ => {
            let stored = (!roster.members.is_empty()).then(|| roster.encode_to_vec().into());
            txn.draft.set_cell(keys::roster(&roster.group), stored);
        }
    }
    txn.draft.level = TOPIC_LEVEL;
    Ok(())
}

pub fn check_empty(txn: &mut Txn, group: &str) -> Result<()> {
    Roster::find(txn, group)?
        .map_or(Ok(()), |_| Err(fenced(group, "has members; stop them first").into()))
}

pub fn commit_offsets(txn: &mut Txn, commit: OffsetCommit) -> Result<()> {
    let (database, OffsetCommit { group, member, generation, topics }) = (txn.database()?, commit);
    check_name("consumer", &group)?;
    let admits = |roster: Roster| {
        roster.generation <= generation && roster.members.iter().any(|own| own.id == member)
    };
    if member.is_empty() {
        check_empty(txn, &group)?;
    } else if !Roster::find(txn, &group)?.is_some_and(admits) {
        return Err(fenced(&group, "has rebalanced; join it again").into());
    }
    let mut consumer = match ConsumerState::find(txn, database.id, &group)? {
        Some(known) if known.is_group() && known.name == group => known,
        Some(known) => return Err(taken("consumer", &known.name).into()),
        None => ConsumerState { name: group, owner: txn.rights.user().id, ..Default::default() },
    };
    let is_current = |own: &Committed| own.topic_in(&database).is_some();
    consumer.topics.retain(is_current);
    let mut holds_more = false;
    for given in topics {
        if !is_current(&given) {
            return Err(unknown_topic(&database, &given.name).into());
        }
        let place = consumer.topics.binary_search_by(|own| own.name.cmp(&given.name));
        let Ok(place) = place.inspect_err(|&place| consumer.topics.insert(place, given.clone()))
        else {
            holds_more = true;
            continue;
        };
        let known = &mut consumer.topics[place];
        for (partition, offset) in given.offsets {
            holds_more |= known.offsets.insert(partition, offset).is_none_or(|old| offset < old);
            known.metadata.remove(&partition);
        }
        known.metadata.extend(given.metadata);
    }
    if holds_more {
        guards::pass(txn, database.id, Guard::Holds);
    }
    if consumer.is_group() {
        save(txn, consumer)?;
    }
    (txn.draft.outcome.consumer, txn.draft.level) = (None, TOPIC_LEVEL);
    Ok(())
}
