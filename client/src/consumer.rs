//! Named consumers. The cluster stores each consumer's committed position. The process that holds a
//! consumer reads ahead of that position, continuing from the last page that it pulled, and commits
//! a page's position once it has processed the page. The holder's lease is a fencing token.

use std::{borrow::Borrow, time::Duration};

use bytes::Bytes;

use crate::{
    Client, Lsn, Result,
    encoded::{EncodedPage, EncodedPull},
    new_request_id,
    transport::{Timeout, encode},
    v1::*,
    wire::{names, page_limits, required, wire_duration},
};

/// Describes a consumer for [`Client::create_consumer_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct NewConsumer {
    /// The request without its database and request id, which the client adds.
    pub(crate) request: CreateConsumerRequest,
}

impl NewConsumer {
    /// A consumer named `name` that reads all changes of the given capture instances from `start`.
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

    /// Adds a filter that applies to every pull. See [`Read::filter`](crate::Read::filter).
    pub fn filter(mut self, filter: ChangeFilter) -> NewConsumer {
        self.request.filters.push(filter);
        self
    }

    /// Makes the consumer read on at every gap, where its pulls of all changes would fail with
    /// [`Reason::GapNotAccepted`](crate::Reason::GapNotAccepted). With
    /// [`if_not_exists`](Self::if_not_exists), this also applies to a consumer that exists.
    pub fn accept_gaps(mut self) -> NewConsumer {
        self.request.accept_gaps = true;
        self
    }

    /// Splits the consumer by key into shards, which all who acquire it share. Each holder pulls and commits as
    /// usual, and gets the changes of its own shards. Shards change hands between a commit and the next pull.
    pub fn shards(mut self, count: u32) -> NewConsumer {
        self.request.shards = count;
        self
    }

    /// Sets how long a holder of shards may go without a pull or a commit before it loses them. The default is 30 seconds.
    pub fn holder_timeout(mut self, timeout: Duration) -> NewConsumer {
        self.request.holder_timeout = Some(wire_duration(timeout));
        self
    }

    /// Accepts an existing consumer unchanged, if it has this name and the same instances. If
    /// filters are given, the existing consumer must have the same filters too.
    pub fn if_not_exists(mut self) -> NewConsumer {
        self.request.if_not_exists = true;
        self
    }
}

/// The options of [`HeldConsumer::pull`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Pull {
    /// The request without the consumer, lease and position, which the holder adds.
    request: PullRequest,
}

impl Pull {
    /// Pulls a page of all changes, and does not wait if there are none.
    pub fn new() -> Pull {
        Pull::default()
    }

    /// Chooses between all changes, which is the default, and net changes.
    pub fn mode(mut self, mode: ReadMode) -> Pull {
        self.request.set_mode(mode);
        self
    }

    /// Sets the end of the range, which is inclusive.
    pub fn to(mut self, end: End) -> Pull {
        self.request.to = Some(end);
        self
    }

    /// Makes the pull a long poll: if there is no change yet, the node waits this long for one, up
    /// to 5 minutes.
    pub fn wait(mut self, wait: Duration) -> Pull {
        self.request.wait = Some(wire_duration(wait));
        self
    }

    page_limits!();
}

/// A consumer that this process holds, from [`Client::acquire_consumer`]. Once the consumer is
/// acquired again or moved by a seek, pulls and commits through this handle fail with
/// [`Reason::ConsumerFenced`](crate::Reason::ConsumerFenced).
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
    /// The position of the last page pulled. If it is empty, the next pull starts at the committed
    /// position.
    pulled: String,
}

impl HeldConsumer {
    pub(crate) async fn acquire(client: &Client, name: &str) -> Result<HeldConsumer> {
        let (database, name) = (client.database().into(), name.into());
        let request = AcquireConsumerRequest { database, name, request_id: Some(new_request_id()) };
        let response = client.call(&request).await?;
        Ok(HeldConsumer {
            client: client.clone(),
            consumer: required(response.consumer)?,
            lease: response.lease.parse()?,
            pulled: String::new(),
        })
    }

    /// The consumer's description at the time when it was acquired.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// This holder's lease, which is a fencing token: a later holder's lease is always greater, so
    /// a downstream system can use it to refuse writes from an earlier holder.
    pub fn lease(&self) -> Lsn {
        self.lease
    }

    /// Reads the next page. The first pull starts after the committed position, and each later pull
    /// after the page before it. Pulling commits nothing, and is cancel safe: no page is lost.
    pub async fn pull(&mut self, pull: impl Borrow<Pull>) -> Result<Page> {
        let page = required(self.ask::<PullResponse>(pull.borrow()).await?.page)?;
        self.pulled.clone_from(&page.position);
        Ok(page)
    }

    /// As [`HeldConsumer::pull`], but gives the changes beside the page, each still an encoded [`Change`].
    pub async fn pull_encoded(&mut self, pull: impl Borrow<Pull>) -> Result<(Page, Vec<Bytes>)> {
        let EncodedPage { rest, changes } =
            required(self.ask::<EncodedPull>(pull.borrow()).await?.page)?;
        self.pulled.clone_from(&rest.position);
        Ok((rest, changes))
    }

    async fn ask<R: prost::Message + Default + 'static>(
        &self,
        Pull { request }: &Pull,
    ) -> Result<R> {
        let head = PullRequest {
            database: self.client.database().into(),
            name: self.consumer.name.clone(),
            lease: self.lease.to_string(),
            position: self.pulled.clone(),
            ..Default::default()
        };
        let timeout = Timeout::changes(request.mode(), request.wait);
        let path = "/sillage.v1.ConsumerService/Pull";
        self.client.nodes.unary(path, encode(&[&head, request])?, timeout).await
    }

    /// Ends the lease. The shards of a consumer that has some pass to its other holders at once.
    pub async fn release(self) -> Result<()> {
        let (database, name) = (self.client.database().into(), self.consumer.name);
        self.client
            .call(&ReleaseConsumerRequest { database, name, lease: self.lease.to_string() })
            .await
            .map(drop)
    }

    /// Makes the next pull start at the committed position again.
    pub fn rewind(&mut self) {
        self.pulled.clear();
    }

    /// Commits the position of a page, and returns once a majority of the nodes has stored it. A
    /// position that is behind the committed position changes nothing.
    pub async fn commit(&self, position: &str) -> Result<()> {
        let request = CommitPositionRequest {
            database: self.client.database().into(),
            name: self.consumer.name.clone(),
            lease: self.lease.to_string(),
            position: position.into(),
        };
        self.client.call(&request).await.map(drop)
    }
}
