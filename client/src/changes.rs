//! Reading changes by range. Reading consumes nothing, so any attempt can be repeated anywhere.

use std::{borrow::Borrow, time::Duration};

use crate::{
    Client, Lsn, Result, Streaming, Timestamp, names, required,
    transport::{Patience, encode},
    v1::*,
    wire_duration,
};

/// Which changes to read, for [`Client::read_changes`], [`Client::read_pages`] and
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
    /// The client adds the database.
    pub(crate) request: ReadChangesRequest,
    pub(crate) heartbeat: Duration,
}

impl Read {
    /// All changes of some capture instances from a start on, with no end.
    pub fn new(instances: impl IntoIterator<Item = impl Into<String>>, from: Start) -> Read {
        let (instances, from) = (names(instances), Some(from));
        let request = ReadChangesRequest { instances, from, ..Default::default() };
        Read { request, heartbeat: Duration::from_secs(5) }
    }

    /// Moves the start, for example to the position of the last page.
    pub fn from(mut self, start: Start) -> Read {
        self.request.from = Some(start);
        self
    }

    /// Ends the range, inclusive.
    pub fn to(mut self, end: End) -> Read {
        self.request.to = Some(end);
        self
    }

    /// All changes, which is the default, or net changes.
    pub fn mode(mut self, mode: ReadMode) -> Read {
        self.request.set_mode(mode);
        self
    }

    /// Leaves out changes or columns: of the filter's instance, or if it names none, of each that
    /// has no filter of its own. A page can then be empty and have `more`.
    pub fn filter(mut self, filter: ChangeFilter) -> Read {
        self.request.filters.push(filter);
        self
    }

    /// How recent a page must be. By default it has all that was committed when the call began.
    pub fn freshness(mut self, freshness: Freshness) -> Read {
        self.request.set_freshness(freshness);
        self
    }

    /// How long to wait for a change when an open range has none, up to 5 minutes. Not for a
    /// subscription, which always waits.
    pub fn wait(mut self, wait: Duration) -> Read {
        self.request.wait = Some(wire_duration(wait));
        self
    }

    /// How often an idle subscription gives an empty page, 5 seconds by default. A node that misses
    /// three of them, and a second more, is left for another.
    pub fn heartbeat(self, heartbeat: Duration) -> Read {
        Read { heartbeat, ..self }
    }

    page_limits!();
}

/// The LSNs that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    /// The lowest LSN that a read of all the instances can start at.
    pub min_lsn: Lsn,
    /// The last commit that enabled capture or had a change captured, in the whole database.
    pub max_lsn: Lsn,
    /// A read can end anywhere up to here. It covers all that was committed when the call began.
    pub frontier_lsn: Lsn,
}

impl Client {
    /// Reads one page of changes. To go on, read from [`Start::position`] of the page's position.
    pub async fn read_changes(&self, read: impl Borrow<Read>) -> Result<Page> {
        let request = &read.borrow().request;
        let head = ReadChangesRequest { database: self.database().into(), ..Default::default() };
        let patience = Patience::changes(request.mode(), request.wait);
        let path = "/sillage.v1.ChangeService/ReadChanges";
        let response: ReadChangesResponse =
            self.nodes.unary(path, encode(&[&head, request])?, patience).await?;
        required(response.page)
    }

    /// Reads page after page, up to the end of the range or until the read has caught up.
    pub fn read_pages(&self, read: Read) -> Streaming<Page> {
        Streaming::paged((self.clone(), read), |(client, read)| async move {
            let page = client.read_changes(&read).await?;
            let next = page.more.then(|| (client, read.from(Start::position(&page.position))));
            Ok((page, next))
        })
    }

    /// Lists the capture instances by name.
    pub async fn list_instances(&self) -> Result<Vec<Instance>> {
        let request = ListInstancesRequest { database: self.database().into() };
        let response: ListInstancesResponse =
            self.call("/sillage.v1.ChangeService/ListInstances", request).await?;
        Ok(response.instances)
    }

    /// Gives the LSNs that can be read from these instances, or from all if none is named.
    pub async fn bounds(
        &self,
        instances: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Bounds> {
        let (database, instances) = (self.database().into(), names(instances));
        let request = GetBoundsRequest { database, instances };
        let response: GetBoundsResponse =
            self.call("/sillage.v1.ChangeService/GetBounds", request).await?;
        Ok(Bounds {
            min_lsn: response.min_lsn.parse()?,
            max_lsn: response.max_lsn.parse()?,
            frontier_lsn: response.frontier_lsn.parse()?,
        })
    }

    /// Finds the captured commit that is nearest to a time on one side, if there is one.
    pub async fn map_time_to_lsn(
        &self,
        relation: TimeRelation,
        time: impl Into<Timestamp>,
    ) -> Result<Option<Lsn>> {
        let (database, time) = (self.database().into(), Some(time.into()));
        let request = MapTimeToLsnRequest { database, relation: relation.into(), time };
        let response: MapTimeToLsnResponse =
            self.call("/sillage.v1.ChangeService/MapTimeToLsn", request).await?;
        response.lsn.map(|lsn| lsn.parse()).transpose()
    }

    /// Gives the time of the captured commit that has exactly this LSN, if there is one.
    pub async fn map_lsn_to_time(&self, lsn: Lsn) -> Result<Option<Timestamp>> {
        let request =
            MapLsnToTimeRequest { database: self.database().into(), lsn: lsn.to_string() };
        let response: MapLsnToTimeResponse =
            self.call("/sillage.v1.ChangeService/MapLsnToTime", request).await?;
        Ok(response.time)
    }

    /// Removes the changes before an LSN now, from these instances or from all if none is named,
    /// and gives their number. Unless forced, it fails with [`Reason::InUse`](crate::Reason::InUse)
    /// rather than make a named consumer expire.
    pub async fn clean_up(
        &self,
        instances: impl IntoIterator<Item = impl Into<String>>,
        before: Lsn,
        force: bool,
    ) -> Result<u64> {
        let (database, instances) = (self.database().into(), names(instances));
        let request = CleanUpRequest { database, instances, before_lsn: before.to_string(), force };
        let response: CleanUpResponse =
            self.call("/sillage.v1.ChangeService/CleanUp", request).await?;
        Ok(response.removed)
    }
}
