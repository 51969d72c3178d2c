//! Reading changes by range. A read consumes nothing, so any attempt can be repeated on any node.

use std::time::Duration;

use crate::{
    Client, Lsn, Result, Streaming,
    transport::{Timeout, encode},
    v1::*,
    wire::{names, page_limits, required, wire_duration},
};

/// Describes which changes to read, for [`Client::read_changes`], [`Client::read_pages`] and
/// [`Client::subscribe`].
///
/// ```
/// use sillage_client::{Lsn, Read, v1::{End, ReadMode, Start}};
///
/// let (last_run, now) = (Lsn::new(40, 0), Lsn::new(97, 0));
/// let read = Read::new(["dbo_orders", "dbo_lines"], Start::after_lsn(last_run))
///     .to(End::lsn(now))
///     .mode(ReadMode::Net);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Read {
    /// The request without its database, which the client adds.
    pub(crate) request: ReadChangesRequest,
    pub(crate) heartbeat: Duration,
}

impl Read {
    /// Reads all changes of the given capture instances, starting at `from`, with no end.
    pub fn new(instances: impl IntoIterator<Item = impl Into<String>>, from: Start) -> Read {
        let (instances, from) = (names(instances), Some(from));
        let request = ReadChangesRequest { instances, from, ..Default::default() };
        Read { request, heartbeat: Duration::from_secs(5) }
    }

    /// Replaces the start, for example with the position of the last page.
    pub fn from(mut self, start: Start) -> Read {
        self.request.from = Some(start);
        self
    }

    /// Sets the end of the range, which is inclusive.
    pub fn to(mut self, end: End) -> Read {
        self.request.to = Some(end);
        self
    }

    /// Chooses between all changes, which is the default, and net changes.
    pub fn mode(mut self, mode: ReadMode) -> Read {
        self.request.set_mode(mode);
        self
    }

    /// Adds a filter, which leaves out changes or columns. A filter applies to the instance that it
    /// names, or if it names none, to every instance that has no filter of its own. With a filter,
    /// a page can be empty and still have `more` set.
    pub fn filter(mut self, filter: ChangeFilter) -> Read {
        self.request.filters.push(filter);
        self
    }

    /// Sets how recent a page must be. By default a page reflects everything that was committed
    /// when the call began.
    pub fn freshness(mut self, freshness: Freshness) -> Read {
        self.request.set_freshness(freshness);
        self
    }

    /// Makes the read a long poll: if the range is still open and has no change yet, the node waits
    /// this long for one, up to 5 minutes. A subscription ignores this, as it always waits.
    pub fn wait(mut self, wait: Duration) -> Read {
        self.request.wait = Some(wire_duration(wait));
        self
    }

    /// Sets how often an idle subscription yields an empty page, every 5 seconds by default. If the
    /// node is silent for three heartbeats and one second more, the subscription fails over.
    pub fn heartbeat(self, heartbeat: Duration) -> Read {
        Read { heartbeat, ..self }
    }

    page_limits!();

    /// Fetches the first page of the range.
    pub(crate) async fn page(&self, client: &Client) -> Result<Page> {
        let head = ReadChangesRequest { database: client.database().into(), ..Default::default() };
        let timeout = Timeout::changes(self.request.mode(), self.request.wait);
        let path = "/sillage.v1.ChangeService/ReadChanges";
        let response: ReadChangesResponse =
            client.nodes.unary(path, encode(&[&head, &self.request])?, timeout).await?;
        required(response.page)
    }

    /// Fetches page after page, each from the position of the page before.
    pub(crate) fn pages(self, client: &Client) -> Streaming<Page> {
        Streaming::paged((client.clone(), self), |(client, read)| async move {
            let page = read.page(&client).await?;
            let next = page.more.then(|| (client, read.from(Start::position(&page.position))));
            Ok((page, next))
        })
    }
}

/// The range of LSNs that can be read, from [`Client::bounds`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    /// The lowest LSN at which a read of all the given instances can start.
    pub min_lsn: Lsn,
    /// The last commit in the whole database that enabled capture or had a change captured.
    pub max_lsn: Lsn,
    /// The highest LSN at which a read can end. It covers everything that was committed when the
    /// call began.
    pub frontier_lsn: Lsn,
}
