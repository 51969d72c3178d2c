//! The calls that manage topics, which Kafka's clients read.

use crate::{Client, Lsn, Result, v1::*, wire::names};

/// # Topics
impl Client {
    /// Gives each of `tables` a topic. A topic can be read once it is listed as ready.
    pub async fn add_topics(
        &self,
        tables: impl IntoIterator<Item = impl Into<String>>,
        settings: TopicSettings,
    ) -> Result<()> {
        let (database, tables) = (self.database().into(), names(tables));
        self.call(&AddTopicsRequest { database, tables, all: false, settings: Some(settings) })
            .await
            .map(drop)
    }

    /// Gives every table a topic, and each table that the database gets later.
    pub async fn add_all_topics(&self, settings: TopicSettings) -> Result<()> {
        let (database, tables) = (self.database().into(), Vec::new());
        self.call(&AddTopicsRequest { database, tables, all: true, settings: Some(settings) })
            .await
            .map(drop)
    }

    /// Lists the topics that the caller may read, sorted by name.
    pub async fn list_topics(&self) -> Result<Vec<Topic>> {
        Ok(self.call(&ListTopicsRequest { database: self.database().into() }).await?.topics)
    }

    /// Drops topics. This does not remove any changes.
    pub async fn drop_topics(
        &self,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<()> {
        let request = DropTopicsRequest {
            database: self.database().into(),
            names: names(topics),
            ..Default::default()
        };
        self.call(&request).await.map(drop)
    }

    /// Drops every topic of the database, whose later tables then get none.
    pub async fn drop_all_topics(&self) -> Result<()> {
        self.call(&DropTopicsRequest {
            database: self.database().into(),
            all: true,
            ..Default::default()
        })
        .await
        .map(drop)
    }

    /// Lets all readers of a topic go on past the gap that it ends at, whose LSN is `gap`.
    pub async fn accept_topic_gap(&self, name: &str, gap: Lsn) -> Result<()> {
        let (database, name) = (self.database().into(), name.into());
        self.call(&AcceptTopicGapRequest { database, name, lsn: gap.to_string() }).await.map(drop)
    }
}
