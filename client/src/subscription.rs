//! Subscriptions. The request always starts at the position of the last page that was handed out,
//! so sending it to another node skips and repeats nothing.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::time::timeout;
use tonic::Status;

use crate::{
    Client, Error, PageBytes, Read, Result, Streaming,
    in_place::malformed,
    required,
    transport::{Patience, encode},
    v1::*,
    wire_duration,
};

impl Client {
    /// Follows changes as they are committed, up to the end of the range if it has one. Pages come
    /// only as fast as they are taken, and an empty one with a fresh position comes at each
    /// [heartbeat](Read::heartbeat). If the node fails or falls silent, another goes on from there.
    ///
    /// It returns once the first page has come, so [`Start::now`] is fixed by then.
    pub async fn subscribe(&self, read: Read) -> Result<Streaming<Page>> {
        self.subscribe_as(read).await
    }

    /// As [`Client::subscribe`], but values are borrowed from each page and not copied out of it,
    /// which is much faster.
    ///
    /// ```no_run
    /// use sillage_client::{Client, Read, ValueRef, v1::Start};
    ///
    /// # async fn example(client: Client) -> sillage_client::Result<()> {
    /// let mut pages = client.subscribe_in_place(Read::new(["dbo_orders"], Start::oldest())).await?;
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
        self.subscribe_as(read).await
    }

    async fn subscribe_as<P: Form>(&self, read: Read) -> Result<Streaming<P>> {
        let Read { request, heartbeat } = read;
        let request = SubscribeRequest {
            database: self.database().into(),
            instances: request.instances,
            from: request.from,
            to: request.to,
            mode: request.mode,
            limits: request.limits,
            freshness: request.freshness,
            heartbeat: Some(wire_duration(heartbeat)),
            filters: request.filters,
        };
        let (link, first) = Link::open(self, &request).await?;
        let silence = heartbeat.saturating_mul(3).saturating_add(Duration::from_secs(1));
        let mut subscription = Subscription { client: self.clone(), request, silence, link };
        let first = subscription.hand_out(first)?;
        let rest = stream::try_unfold(subscription, |mut subscription| async move {
            Ok(subscription.next().await?.map(|page| (page, subscription)))
        });
        Ok(Streaming::new(stream::iter([Ok(first)]).chain(rest)))
    }
}

/// A form in which a page is handed out.
trait Form: Sized + Send + 'static {
    fn read(bytes: Bytes) -> Result<Self>;
    fn position(&self) -> &str;
}

impl Form for Page {
    fn read(bytes: Bytes) -> Result<Page> {
        Page::decode(&bytes[..]).map_err(|_| malformed())
    }

    fn position(&self) -> &str {
        &self.position
    }
}

impl Form for PageBytes {
    fn read(bytes: Bytes) -> Result<PageBytes> {
        PageBytes::new(bytes)
    }

    fn position(&self) -> &str {
        &self.details().position
    }
}

/// A `SubscribeResponse`, with its page left as bytes.
#[derive(Message)]
struct Delivery {
    #[prost(bytes = "bytes", optional, tag = "1")]
    page: Option<Bytes>,
}

struct Subscription {
    client: Client,
    request: SubscribeRequest,
    /// How long the node may send nothing. A first page gets longer, so one that is just slow to
    /// make still arrives.
    silence: Duration,
    link: Link,
}

impl Subscription {
    async fn next<P: Form>(&mut self) -> Result<Option<P>> {
        let message = timeout(self.silence, self.link.pages.message()).await;
        let page = match message.map(|message| message.map_err(Error::from)) {
            Ok(Ok(Some(response))) => required(response.page)?,
            Ok(Ok(None)) if self.request.to.is_some() => return Ok(None),
            Ok(Err(error)) if !error.is_retryable() => return Err(error),
            Ok(Ok(None) | Err(_)) | Err(_) => {
                self.client.nodes.leave(self.link.place);
                let (link, page) = Link::open(&self.client, &self.request).await?;
                self.link = link;
                page
            }
        };
        self.hand_out(page).map(Some)
    }

    fn hand_out<P: Form>(&mut self, page: Bytes) -> Result<P> {
        P::read(page).inspect(|page| self.request.from = Some(Start::position(page.position())))
    }
}

/// The stream from one node.
struct Link {
    place: usize,
    pages: tonic::Streaming<Delivery>,
}

impl Link {
    /// A node counts as working only once its first page has come.
    async fn open(client: &Client, request: &SubscribeRequest) -> Result<(Link, Bytes)> {
        let bytes = &encode(&[request])?;
        let attempt = |place| async move {
            let (node, path) = (client.nodes.node(place), "/sillage.v1.ChangeService/Subscribe");
            let mut pages = node.open::<Delivery>(path, bytes.clone()).await?;
            let first = pages.message().await?;
            let first = first.ok_or_else(|| Status::unavailable("the stream had no first page"))?;
            Ok((Link { place, pages }, required(first.page)?))
        };
        client.nodes.retry(Patience::changes(request.mode(), None), attempt).await
    }
}
