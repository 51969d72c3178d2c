//! The calls of `ConsumerService` that mean something else for a Kafka group: a seek, and accepting a gap.

use sillage_core::{
    Command, OffsetCommit, TopicEdit,
    state::{Committed, ConsumerState},
};
use sillage_log::Mark;
use sillage_proto::{Error, Result, excerpt, v1::AcceptTopicGapRequest};

use super::{
    Api,
    topic::{edit_topics, list},
};
use crate::node::Caller;

/// Sets each of a group's offsets to the first record after `after` or, with none, to the oldest.
pub async fn seek_group(
    api: &Api,
    caller: &Caller,
    database: &str,
    group: ConsumerState,
    after: Option<Mark>,
) -> Result<()> {
    let (view, topics) = (api.node.reads.keep_up().await?, api.node.reads.topics.clone());
    let known = view.catalog.database(database)?.clone();
    let find = move || {
        let mut moved = Vec::new();
        for old in group.topics {
            let def = old.topic_in(&known);
            let Some(topic) = def.and_then(|def| topics.open(&view, &known, def)) else { continue };
            let extent = topic.extent()?;
            let at = after.map(|mark| topic.milestone_at(mark.min(extent.through))).transpose()?;
            let offsets = (0..).zip(at.unwrap_or(extent.floor).ends.iter().copied()).collect();
            moved.push(Committed { offsets, metadata: Default::default(), ..old });
        }
        Ok(OffsetCommit { group: group.name, topics: moved, ..OffsetCommit::default() })
    };
    let command = Command::CommitOffsets(Box::new(api.node.reads.read_disk(find).await?));
    api.node.writes.submit(caller.request(database.into(), None, command)).await.map(drop)
}

/// Has each of a group's topics that ends at the first of their gaps accept that, and gives the gap's LSN.
pub async fn accept_group_gap(
    api: &Api,
    caller: &Caller,
    database: &str,
    group: &ConsumerState,
) -> Result<String> {
    let topics = list(api, caller, database).await?.into_iter();
    let own = topics.filter(|topic| group.topics.iter().any(|own| own.name == topic.name));
    let gaps = Vec::from_iter(own.filter_map(|topic| Some((topic.gap?.lsn, topic.name))));
    let first = gaps.iter().map(|(lsn, _)| lsn.clone()).min().ok_or_else(|| {
        let name = excerpt(&group.name);
        Error::invalid(format!(
            "consumer {name} has no gap to accept; see its state in the list of consumers"
        ))
    })?;
    for (lsn, name) in gaps.into_iter().filter(|(lsn, _)| *lsn == first) {
        let accept = AcceptTopicGapRequest { database: database.into(), name, lsn };
        edit_topics(api, caller, database.into(), TopicEdit::AcceptGap(accept)).await?;
    }
    Ok(first)
}
