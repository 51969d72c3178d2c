//! The calls that read changes: by range, as a subscription, or through a named consumer.

use std::borrow::Borrow;

use crate::{
    Bounds, Client, HeldConsumer, Lsn, NewConsumer, PageBytes, Read, Result, Streaming, Timestamp,
    new_request_id, parts, subscription,
    v1::*,
    wire::{names, required},
};

/// # Changes
impl Client {
    /// Reads one page of changes. For the next page, start at [`Start::position`] of this page's
    /// position.
    pub async fn read_changes(&self, read: impl Borrow<Read>) -> Result<Page> {
        read.borrow().page(self).await
    }

    /// Reads page after page, until the range ends or the read has caught up.
    pub fn read_pages(&self, read: Read) -> Streaming<Page> {
        read.pages(self)
    }

    /// Streams changes as they are committed, until the end of the range if it has one.
    ///
    /// The stream has backpressure: pages arrive only as fast as they are taken. While there are no
    /// changes, each [heartbeat](Read::heartbeat) brings an empty page with a fresh position. If
    /// the node fails or falls silent, the stream resumes on another node from its last position.
    ///
    /// The call returns once the first page has arrived, so [`Start::now`] is fixed by then.
    pub async fn subscribe(&self, read: Read) -> Result<Streaming<Page>> {
        subscription::open(self, read).await
    }

    /// Like [`Client::subscribe`], but zero-copy: values borrow from the bytes of each page, which
    /// is much faster than decoding them into a [`Page`].
    ///
    /// ```no_run
    /// use sillage_client::{Client, Read, ValueRef, v1::Start};
    ///
    /// # async fn example(client: Client) -> sillage_client::Result<()> {
    /// let read = Read::new(["dbo_orders"], Start::oldest());
    /// let mut pages = client.subscribe_in_place(read).await?;
    /// while let Some(page) = pages.try_next().await? {
    ///     for change in page.changes() {
    ///         for value in change?.after.into_iter().flat_map(|row| row.values()) {
    ///             if let ValueRef::Text(text) = value? {
    ///                 println!("{text}");
    ///             }
    ///         }
    ///     }
    ///     println!("go on from {}", page.details().position);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn subscribe_in_place(&self, read: Read) -> Result<Streaming<PageBytes>> {
        subscription::open(self, read).await
    }

    /// Lists the capture instances, sorted by name.
    pub async fn list_instances(&self) -> Result<Vec<Instance>> {
        Ok(self.call(&ListInstancesRequest { database: self.database().into() }).await?.instances)
    }

    /// Returns the range of LSNs that can be read from `instances`, or from all capture instances
    /// if the list is empty.
    pub async fn bounds(
        &self,
        instances: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Bounds> {
        let (database, instances) = (self.database().into(), names(instances));
        let response = self.call(&GetBoundsRequest { database, instances }).await?;
        Ok(Bounds {
            min_lsn: response.min_lsn.parse()?,
            max_lsn: response.max_lsn.parse()?,
            frontier_lsn: response.frontier_lsn.parse()?,
        })
    }

    /// Returns the LSN of the captured commit that is nearest to `time`, on the side that
    /// `relation` names, or `None` if there is no such commit.
    pub async fn map_time_to_lsn(
        &self,
        relation: TimeRelation,
        time: impl Into<Timestamp>,
    ) -> Result<Option<Lsn>> {
        let (database, time) = (self.database().into(), Some(time.into()));
        let request = MapTimeToLsnRequest { database, relation: relation.into(), time };
        self.call(&request).await?.lsn.map(|lsn| lsn.parse()).transpose()
    }

    /// Returns the time of the captured commit that has exactly this LSN, if there is one.
    pub async fn map_lsn_to_time(&self, lsn: Lsn) -> Result<Option<Timestamp>> {
        let (database, lsn) = (self.database().into(), lsn.to_string());
        Ok(self.call(&MapLsnToTimeRequest { database, lsn }).await?.time)
    }

    /// Streams the SQL script that takes the commit `lsn` back, and runs none of it. For a commit of a source, it
    /// is in that database's dialect. A commit that cannot be undone exactly is refused before any SQL comes.
    pub async fn undo(&self, lsn: Lsn) -> Result<Streaming<UndoResponse>> {
        parts::open(self, &UndoRequest { database: self.database().into(), lsn: lsn.to_string() })
            .await
    }

    /// Removes the changes before the LSN `before` from `instances`, or from all capture instances
    /// if the list is empty, and returns how many were removed. If that would make a named consumer
    /// expire, the call fails with [`Reason::InUse`](crate::Reason::InUse) unless `force` is set.
    pub async fn clean_up(
        &self,
        instances: impl IntoIterator<Item = impl Into<String>>,
        before: Lsn,
        force: bool,
    ) -> Result<u64> {
        let (database, instances) = (self.database().into(), names(instances));
        let request = CleanUpRequest { database, instances, before_lsn: before.to_string(), force };
        Ok(self.call(&request).await?.removed)
    }
}

/// # Named consumers
impl Client {
    /// Creates a consumer that reads the given capture instances from `start`.
    pub async fn create_consumer(
        &self,
        name: &str,
        instances: impl IntoIterator<Item = impl Into<String>>,
        start: Start,
    ) -> Result<Consumer> {
        self.create_consumer_with(NewConsumer::new(name, instances, start)).await
    }

    /// Like [`Client::create_consumer`], but if a consumer with this name and the same instances
    /// exists, returns that consumer unchanged.
    pub async fn create_consumer_if_not_exists(
        &self,
        name: &str,
        instances: impl IntoIterator<Item = impl Into<String>>,
        start: Start,
    ) -> Result<Consumer> {
        self.create_consumer_with(NewConsumer::new(name, instances, start).if_not_exists()).await
    }

    /// Creates a consumer with further options, such as filters.
    pub async fn create_consumer_with(&self, consumer: NewConsumer) -> Result<Consumer> {
        let (database, request_id) = (self.database().into(), Some(new_request_id()));
        let request = CreateConsumerRequest { database, request_id, ..consumer.request };
        required(self.call(&request).await?.consumer)
    }

    /// Makes the caller the holder of a consumer. This fences off the previous holder, whose pulls
    /// and commits are refused from then on. A consumer with [shards](NewConsumer::shards) keeps its other holders.
    pub async fn acquire_consumer(&self, name: &str) -> Result<HeldConsumer> {
        HeldConsumer::acquire(self, name).await
    }

    /// Moves a consumer's committed position, forwards or backwards. This fences off the current
    /// holder, which must acquire the consumer again.
    pub async fn seek_consumer(&self, name: &str, to: Start) -> Result<Consumer> {
        let (database, name, to) = (self.database().into(), name.into(), Some(to));
        let request =
            SeekConsumerRequest { database, name, to, request_id: Some(new_request_id()) };
        required(self.call(&request).await?.consumer)
    }

    /// Pauses or resumes a consumer. While it is paused, its pulls return no changes.
    pub async fn pause_consumer(&self, name: &str, paused: bool) -> Result<Consumer> {
        let (database, name) = (self.database().into(), name.into());
        required(self.call(&PauseConsumerRequest { database, name, paused }).await?.consumer)
    }

    /// Lets a consumer read past the gap that it waits at, and returns that gap's LSN. Fails if the
    /// consumer has no gap to accept.
    pub async fn accept_gap(&self, name: &str) -> Result<Lsn> {
        let (database, name) = (self.database().into(), name.into());
        let request = AcceptGapRequest { database, name, request_id: Some(new_request_id()) };
        self.call(&request).await?.lsn.parse()
    }

    /// Describes a consumer, including its lag.
    pub async fn get_consumer(&self, name: &str) -> Result<Consumer> {
        let request = GetConsumerRequest { database: self.database().into(), name: name.into() };
        required(self.call(&request).await?.consumer)
    }

    /// Lists the consumers with their lag, sorted by name.
    pub async fn list_consumers(&self) -> Result<Vec<Consumer>> {
        Ok(self.call(&ListConsumersRequest { database: self.database().into() }).await?.consumers)
    }

    /// Drops a consumer. This does not remove any changes.
    pub async fn drop_consumer(&self, name: &str) -> Result<()> {
        self.send_drop_consumer(name, false).await
    }

    /// Like [`Client::drop_consumer`], but does nothing if the consumer does not exist.
    pub async fn drop_consumer_if_exists(&self, name: &str) -> Result<()> {
        self.send_drop_consumer(name, true).await
    }

    async fn send_drop_consumer(&self, name: &str, if_exists: bool) -> Result<()> {
        let (database, name) = (self.database().into(), name.into());
        let request_id = Some(new_request_id());
        self.call(&DropConsumerRequest { database, name, if_exists, request_id }).await.map(drop)
    }
}
