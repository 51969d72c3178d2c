//! Subscriptions, and their failover.
//!
//! The stored request always starts at the position of the last page that was delivered to the
//! caller, so sending it again to another node skips and repeats nothing.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::time::timeout;
use tonic::Status;

use crate::{
    Client, Error, PageBytes, Read, Result, Streaming,
    in_place::malformed,
    transport::{Timeout, encode},
    v1::*,
    wire::{required, wire_duration},
};

/// Subscribes, and returns once the first page has arrived.
pub(crate) async fn open<P: DecodePage>(client: &Client, read: Read) -> Result<Streaming<P>> {
    let Read { request, heartbeat } = read;
    let request = SubscribeRequest {
        database: client.database().into(),
        instances: request.instances,
        from: request.from,
        to: request.to,
        mode: request.mode,
        limits: request.limits,
        freshness: request.freshness,
        heartbeat: Some(wire_duration(heartbeat)),
        filters: request.filters,
    };
    let (stream, first) = NodeStream::open(client, &request).await?;
    let silence = heartbeat.saturating_mul(3).saturating_add(Duration::from_secs(1));
    let mut subscription = Subscription { client: client.clone(), request, silence, stream };
    let first = subscription.deliver(first)?;
    let rest = stream::try_unfold(subscription, |mut subscription| async move {
        Ok(subscription.next().await?.map(|page| (page, subscription)))
    });
    Ok(Streaming::new(stream::iter([Ok(first)]).chain(rest)))
}

/// A type in which pages are delivered: decoded in full, or left in place.
pub(crate) trait DecodePage: Sized + Send + 'static {
    fn decode_page(bytes: Bytes) -> Result<Self>;
    fn position(&self) -> &str;
}

impl DecodePage for Page {
    fn decode_page(bytes: Bytes) -> Result<Page> {
        Page::decode(&bytes[..]).map_err(|_| malformed())
    }

    fn position(&self) -> &str {
        &self.position
    }
}

impl DecodePage for PageBytes {
    fn decode_page(bytes: Bytes) -> Result<PageBytes> {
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
    /// How long the node may be silent before the subscription fails over. The first page from a
    /// node has a longer timeout, so a page that is merely slow to produce still arrives.
    silence: Duration,
    stream: NodeStream,
}

impl Subscription {
    async fn next<P: DecodePage>(&mut self) -> Result<Option<P>> {
        let message = timeout(self.silence, self.stream.pages.message()).await;
        let page = match message.map(|message| message.map_err(Error::from)) {
            Ok(Ok(Some(response))) => required(response.page)?,
            Ok(Ok(None)) if self.request.to.is_some() => return Ok(None),
            Ok(Err(error)) if !error.is_retryable() => return Err(error),
            Ok(Ok(None) | Err(_)) | Err(_) => {
                self.client.nodes.fail_over(self.stream.index);
                let (stream, page) = NodeStream::open(&self.client, &self.request).await?;
                self.stream = stream;
                page
            }
        };
        self.deliver(page).map(Some)
    }

    /// Decodes a page, and moves the start of the stored request past it.
    fn deliver<P: DecodePage>(&mut self, page: Bytes) -> Result<P> {
        P::decode_page(page)
            .inspect(|page| self.request.from = Some(Start::position(page.position())))
    }
}

/// The stream of pages from the node at `index`.
struct NodeStream {
    index: usize,
    pages: tonic::Streaming<Delivery>,
}

impl NodeStream {
    /// Opens a stream, and returns it with its first page. A node counts as working only once that
    /// page has arrived.
    async fn open(client: &Client, request: &SubscribeRequest) -> Result<(NodeStream, Bytes)> {
        let bytes = &encode(&[request])?;
        let attempt = |index| async move {
            let (node, path) = (client.nodes.node(index), "/sillage.v1.ChangeService/Subscribe");
            let mut pages = node.server_streaming::<Delivery>(path, bytes.clone()).await?;
            let first = pages.message().await?;
            let first = first.ok_or_else(|| Status::unavailable("the stream had no first page"))?;
            Ok((NodeStream { index, pages }, required(first.page)?))
        };
        client.nodes.retry(Timeout::changes(request.mode(), None), attempt).await
    }
}
