//! Named consumers. The cluster stores the committed position; a holder reads ahead of it from the
//! last page that it pulled, and commits when it has dealt with a page.

use std::{borrow::Borrow, time::Duration};

use crate::{
    Client, Lsn, Result, names, new_request_id, required,
    transport::{Patience, encode},
    v1::*,
    wire_duration,
};

/// What [`Client::create_consumer_with`] creates.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewConsumer {
    /// The client adds the database and the request id.
    request: CreateConsumerRequest,
}

impl NewConsumer {
    /// A consumer of all changes of some capture instances.
    pub fn new(
        name: &str,
        instances: impl IntoIterator<Item = impl Into<String>>,
        start: Start,
    ) -> NewConsumer {
        let (name, instances, start) = (name.into(), names(instances), Some(start));
        NewConsumer {
            request: CreateConsumerRequest { name, instances, start, ..Default::default() },
        }
    }

    /// As [`Read::filter`](crate::Read::filter), for every pull of the consumer.
    pub fn filter(mut self, filter: ChangeFilter) -> NewConsumer {
        self.request.filters.push(filter);
        self
    }

    /// Takes a consumer of the same instances that has this name as it is. If filters are given,
    /// it must have those too.
    pub fn if_not_exists(mut self) -> NewConsumer {
        self.request.if_not_exists = true;
        self
    }
}

/// What [`HeldConsumer::pull`] asks for.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Pull {
    /// The holder adds who it is, and where.
    request: PullRequest,
}

impl Pull {
    /// A page of all changes, without waiting.
    pub fn new() -> Pull {
        Pull::default()
    }

    /// All changes, which is the default, or net changes.
    pub fn mode(mut self, mode: ReadMode) -> Pull {
        self.request.set_mode(mode);
        self
    }

    /// Ends the range, inclusive.
    pub fn to(mut self, end: End) -> Pull {
        self.request.to = Some(end);
        self
    }

    /// How long to wait for a change when there is none, up to 5 minutes.
    pub fn wait(mut self, wait: Duration) -> Pull {
        self.request.wait = Some(wire_duration(wait));
        self
    }

    page_limits!();
}

/// A consumer that this process holds, from [`Client::acquire_consumer`]. Once it is acquired again
/// or moved by a seek, calls fail with [`Reason::ConsumerFenced`](crate::Reason::ConsumerFenced).
///
/// ```no_run
/// use std::time::Duration;
/// use sillage_client::{Client, Pull, v1::Start};
///
/// # async fn example(client: Client) -> sillage_client::Result<()> {
/// client.create_consumer_if_not_exists("warehouse", ["dbo_orders"], Start::oldest()).await?;
/// let mut consumer = client.acquire_consumer("warehouse").await?;
/// loop {
///     let page = consumer.pull(Pull::new().wait(Duration::from_secs(30))).await?;
///     println!("{} changes", page.changes.len());
///     consumer.commit(&page.position).await?;
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct HeldConsumer {
    client: Client,
    consumer: Consumer,
    lease: Lsn,
    /// The position of the last page. Empty reads on from the committed position.
    pulled: String,
}

impl HeldConsumer {
    /// The consumer as it was when it was acquired.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// The lease. A later holder's is greater, so a target can use it to refuse an earlier holder.
    pub fn lease(&self) -> Lsn {
        self.lease
    }

    /// Reads the page after the last one pulled, or at first after the committed position. It
    /// commits nothing, and can be cancelled without losing a page.
    pub async fn pull(&mut self, pull: impl Borrow<Pull>) -> Result<Page> {
        let request = &pull.borrow().request;
        let head = PullRequest {
            database: self.client.database().into(),
            name: self.consumer.name.clone(),
            lease: self.lease.to_string(),
            position: self.pulled.clone(),
            ..Default::default()
        };
        let patience = Patience::changes(request.mode(), request.wait);
        let path = "/sillage.v1.ConsumerService/Pull";
        let response: PullResponse =
            self.client.nodes.unary(path, encode(&[&head, request])?, patience).await?;
        let page = required(response.page)?;
        self.pulled.clone_from(&page.position);
        Ok(page)
    }

    /// Makes the next pull start at the committed position again.
    pub fn rewind(&mut self) {
        self.pulled.clear();
    }

    /// Stores the position of a page, on a majority of the nodes. One behind the stored position
    /// changes nothing.
    pub async fn commit(&self, position: &str) -> Result<()> {
        let request = CommitPositionRequest {
            database: self.client.database().into(),
            name: self.consumer.name.clone(),
            lease: self.lease.to_string(),
            position: position.into(),
        };
        let CommitPositionResponse {} =
            self.client.call("/sillage.v1.ConsumerService/CommitPosition", request).await?;
        Ok(())
    }
}

impl Client {
    /// Creates a consumer of some capture instances.
    pub async fn create_consumer(
        &self,
        name: &str,
        instances: impl IntoIterator<Item = impl Into<String>>,
        start: Start,
    ) -> Result<Consumer> {
        self.create_consumer_with(NewConsumer::new(name, instances, start)).await
    }

    /// As [`Client::create_consumer`], but a consumer of the same instances that has this name is
    /// given as it is.
    pub async fn create_consumer_if_not_exists(
        &self,
        name: &str,
        instances: impl IntoIterator<Item = impl Into<String>>,
        start: Start,
    ) -> Result<Consumer> {
        self.create_consumer_with(NewConsumer::new(name, instances, start).if_not_exists()).await
    }

    /// Creates a consumer in any form, such as one with filters.
    pub async fn create_consumer_with(&self, consumer: NewConsumer) -> Result<Consumer> {
        let (database, request_id) = (self.database().into(), Some(new_request_id()));
        let request = CreateConsumerRequest { database, request_id, ..consumer.request };
        let response: CreateConsumerResponse =
            self.call("/sillage.v1.ConsumerService/CreateConsumer", request).await?;
        required(response.consumer)
    }

    /// Takes a consumer over. From then on, the pulls and commits of its earlier holder are refused.
    pub async fn acquire_consumer(&self, name: &str) -> Result<HeldConsumer> {
        let (database, name) = (self.database().into(), name.into());
        let request = AcquireConsumerRequest { database, name, request_id: Some(new_request_id()) };
        let response: AcquireConsumerResponse =
            self.call("/sillage.v1.ConsumerService/AcquireConsumer", request).await?;
        Ok(HeldConsumer {
            client: self.clone(),
            consumer: required(response.consumer)?,
            lease: response.lease.parse()?,
            pulled: String::new(),
        })
    }

    /// Moves a consumer anywhere. Its holder must acquire it again.
    pub async fn seek_consumer(&self, name: &str, to: Start) -> Result<Consumer> {
        let (database, name, to) = (self.database().into(), name.into(), Some(to));
        let request =
            SeekConsumerRequest { database, name, to, request_id: Some(new_request_id()) };
        let response: SeekConsumerResponse =
            self.call("/sillage.v1.ConsumerService/SeekConsumer", request).await?;
        required(response.consumer)
    }

    /// Pauses a consumer, so that its pulls give nothing, or resumes it.
    pub async fn pause_consumer(&self, name: &str, paused: bool) -> Result<Consumer> {
        let request =
            PauseConsumerRequest { database: self.database().into(), name: name.into(), paused };
        let response: PauseConsumerResponse =
            self.call("/sillage.v1.ConsumerService/PauseConsumer", request).await?;
        required(response.consumer)
    }

    /// Describes a consumer, with its lag.
    pub async fn get_consumer(&self, name: &str) -> Result<Consumer> {
        let request = GetConsumerRequest { database: self.database().into(), name: name.into() };
        let response: GetConsumerResponse =
            self.call("/sillage.v1.ConsumerService/GetConsumer", request).await?;
        required(response.consumer)
    }

    /// Lists the consumers by name, with their lag.
    pub async fn list_consumers(&self) -> Result<Vec<Consumer>> {
        let request = ListConsumersRequest { database: self.database().into() };
        let response: ListConsumersResponse =
            self.call("/sillage.v1.ConsumerService/ListConsumers", request).await?;
        Ok(response.consumers)
    }

    /// Drops a consumer. Its changes stay.
    pub async fn drop_consumer(&self, name: &str) -> Result<()> {
        self.send_drop_consumer(name, false).await
    }

    /// As [`Client::drop_consumer`], but does nothing if it does not exist.
    pub async fn drop_consumer_if_exists(&self, name: &str) -> Result<()> {
        self.send_drop_consumer(name, true).await
    }

    async fn send_drop_consumer(&self, name: &str, if_exists: bool) -> Result<()> {
        let (database, name) = (self.database().into(), name.into());
        let request_id = Some(new_request_id());
        let request = DropConsumerRequest { database, name, if_exists, request_id };
        let DropConsumerResponse {} =
            self.call("/sillage.v1.ConsumerService/DropConsumer", request).await?;
        Ok(())
    }
}
