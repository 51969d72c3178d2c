//! `TopicService`: adds, lists and drops topics.

use sillage_core::{TopicEdit, state::unknown_topic};
use sillage_log::TOPIC_LEVEL;
use sillage_proto::{Error, Result, v1::*};
use tonic::{Request, Response};

use super::{Answer, Api, generated::topic_service_server::TopicService};
use crate::{
    lag::describe_topics,
    node::{Caller, topics},
};

pub async fn edit_topics(
    api: &Api,
    caller: &Caller,
    database: String,
    edit: TopicEdit,
) -> Result<()> {
    api.node.writes.submit(caller.request(database, None, topics::command(edit))).await.map(drop)
}

pub async fn list(api: &Api, caller: &Caller, database: &str) -> Result<Vec<Topic>> {
    let (view, topics) = (api.node.reads.keep_up().await?, api.node.reads.topics.clone());
    let (rights, database) = (caller.rights(&view)?, view.catalog.database(database)?.clone());
    api.node
        .reads
        .read_disk(move || describe_topics(&topics, &view, &database, Some(&rights)))
        .await
}

#[tonic::async_trait]
impl TopicService for Api {
    async fn add_topics(&self, call: Request<AddTopicsRequest>) -> Answer<AddTopicsResponse> {
        let (caller, call) = self.caller(call)?;
        self.node.membership.require_level(TOPIC_LEVEL, "topics").await?;
        edit_topics(self, &caller, call.database.clone(), TopicEdit::Add(call)).await?;
        Ok(Response::new(AddTopicsResponse {}))
    }

    async fn list_topics(&self, call: Request<ListTopicsRequest>) -> Answer<ListTopicsResponse> {
        let (caller, ListTopicsRequest { database }) = self.caller(call)?;
        Ok(Response::new(ListTopicsResponse { topics: list(self, &caller, &database).await? }))
    }

    async fn drop_topics(&self, call: Request<DropTopicsRequest>) -> Answer<DropTopicsResponse> {
        let (caller, call) = self.caller(call)?;
        self.node.membership.require_level(TOPIC_LEVEL, "topics").await?;
        edit_topics(self, &caller, call.database.clone(), TopicEdit::Drop(call)).await?;
        Ok(Response::new(DropTopicsResponse {}))
    }

    async fn accept_topic_gap(
        &self,
        call: Request<AcceptTopicGapRequest>,
    ) -> Answer<AcceptTopicGapResponse> {
        let (caller, call) = self.caller(call)?;
        let (lsn, view) = (call.lsn.parse()?, self.node.reads.latest_view().await?);
        let (database, topics) =
            (view.catalog.database(&call.database)?, list(self, &caller, &call.database).await?);
        let def =
            database.topics.get(&call.name).ok_or_else(|| unknown_topic(database, &call.name))?;
        caller.rights(&view)?.on_topic(database, def)?;
        // A later LSN would accept gaps that nobody has seen.
        let is_it = |topic: &Topic| {
            topic.name == call.name
                && topic.gap.as_ref().is_some_and(|gap| gap.lsn.parse() == Ok(lsn))
        };
        if def.accepted.lsn() < lsn && !topics.iter().any(is_it) {
            let message = format!(
                "topic {} does not end at a gap at {lsn}; see its state in the list of topics",
                call.name
            );
            return Err(Error::invalid(message).into());
        }
        edit_topics(self, &caller, call.database.clone(), TopicEdit::AcceptGap(call)).await?;
        Ok(Response::new(AcceptTopicGapResponse {}))
    }
}
