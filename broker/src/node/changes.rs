//! Serves pages of changes: makes them fresh enough, checks the reader's rights, and waits for
//! more.
//!
//! A page is made only when its reader asks for it, so nothing queues up behind a slow reader.

use std::{sync::Arc, time::Duration};

use sillage_capture::{Changes, EncodedPage, Query, token::Token};
use sillage_core::{Command, Request};
use sillage_log::time::{self, Micros};
use sillage_memory::Lease;
use sillage_proto::{
    Error, Result,
    name::matches,
    v1::{End, Freshness, ReadMode, Start, end, start},
};
use sillage_storage::fault::Fault;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Node, PATIENCE, logins::Caller, now, raft::no_leader, unavailable};

/// How often a range that ends at a time looks whether that time has come.
const CLOCK_POLL: Duration = Duration::from_millis(250);

fn ends_at_a_time(query: &Query) -> bool {
    matches!(query.to, Some(End { at: Some(end::At::Time(_)) }))
}

/// A page, and its share of the node's memory.
pub type LeasedPage = (EncodedPage, Lease);

/// How change tables are read: [`Changes::read`], or [`Changes::pull`].
pub type Reading = fn(&Changes, &Query, Micros) -> Result<EncodedPage, Fault>;

async fn page(
    node: &Node,
    query: &Query,
    read: Reading,
    freshness: Freshness,
) -> Result<LeasedPage> {
    // Only a node that is up to date knows where a time, or the present, lies in the log.
    let needs_latest = ends_at_a_time(query)
        || matches!(
            query.from.at,
            Some(start::At::Now(_) | start::At::Time(_) | start::At::SourceTime(_))
        );
    if freshness == Freshness::Local && !needs_latest {
        // A refusal may only mean that this node is behind.
        if let Ok(page) = local_page(node, query, read, 0).await {
            return Ok(page);
        }
    }
    let time = settle(node, &query.selection.database, &query.from, query.to.as_ref()).await?;
    local_page(node, query, read, time).await
}

async fn local_page(node: &Node, query: &Query, read: Reading, time: Micros) -> Result<LeasedPage> {
    // Such a page is small, and quicker to make than to hand to another thread.
    if node.reads.changes.is_in_memory(query) {
        let page = node.reads.check(read(&node.reads.changes, query, time))?;
        return node.memory.take("the page", page.bytes.len()).map(|lease| (page, lease));
    }
    let is_net = !matches!(query.mode, ReadMode::Unspecified | ReadMode::All);
    let (asked, changes, query) =
        (query.limits, node.reads.changes.clone(), Arc::new(query.clone()));
    let make = move |limits| read(&changes, &Query { limits, ..(*query).clone() }, time);
    node.pages.make_page(asked, is_net, make).await
}

/// Reads page after page.
pub struct Follow {
    node: Arc<Node>,
    caller: Caller,
    query: Query,
    read: Reading,
    freshness: Freshness,
    /// When this reader first saw the node without a leader.
    leaderless_since: Option<Instant>,
    /// Whether its last page had changes, and all that there were.
    is_live: bool,
}

impl Follow {
    pub fn new(
        node: Arc<Node>,
        caller: Caller,
        query: Query,
        read: Reading,
        freshness: Freshness,
    ) -> Follow {
        Follow { node, caller, query, read, freshness, leaderless_since: None, is_live: false }
    }

    /// The next page. If it would be empty, waits up to `wait` for one that is not.
    pub async fn next(&mut self, wait: Duration) -> Result<LeasedPage> {
        let deadline = Instant::now() + wait;
        if self.is_live
            && let Some(turn) = self.node.pages.pacer.turn(Instant::now(), deadline)
        {
            sleep_until(turn).await;
        }
        loop {
            self.check_node()?;
            let mut catalog = self.node.reads.catalog.subscribe();
            let page = page(&self.node, &self.query, self.read, self.freshness).await;
            self.check_rights(page.as_ref().ok().map(|(page, _)| page)).await?;
            let (page, lease) = page?;
            (self.query.from, self.freshness) =
                (Start::position(page.position.to_token()), Freshness::Local);
            self.is_live = page.changes > 0 && !page.more;
            if page.changes > 0 || page.more || page.last || Instant::now() >= deadline {
                return Ok((page, lease));
            }
            drop(lease);
            let is_timed = ends_at_a_time(&self.query);
            let until = if is_timed { deadline.min(Instant::now() + CLOCK_POLL) } else { deadline };
            let node = &self.node;
            let has_news = || node.reads.changes.has_news(&self.query.selection, &page.position);
            let news = node.reads.news(&page.position.instances, has_news);
            tokio::select! {
                biased;
                () = news => {}
                _ = catalog.changed() => {}
                () = sleep_until(until) => {}
                () = node.raft.retired() => {}
                () = node.raft.cut_off() => return Err(no_leader()),
            }
        }
    }

    /// Checks the caller's rights as of a state that is no older than the page. A refusal to read
    /// tells of the instances too, so it is checked likewise.
    async fn check_rights(&self, page: Option<&EncodedPage>) -> Result<()> {
        let (node, selection) = (&self.node, &self.query.selection);
        let is_admin =
            self.caller.rights(&node.reads.own_view()).is_ok_and(|rights| rights.is_admin());
        if is_admin && self.freshness == Freshness::Local {
            return Ok(());
        }
        let view = node.reads.view_at(node.reads.changes.frontier().index()).await?;
        let rights = self.caller.rights(&view)?;
        let Ok(database) = view.catalog.database(&selection.database).map(|found| &**found) else {
            return page
                .filter(|_| !rights.is_admin())
                .map_or(Ok(()), |_| Err(Error::unknown_database(&selection.database)));
        };
        rights.on_instances(database, &selection.instances)?;
        let ids = page.iter().flat_map(|page| &page.position.instances);
        let changes = &node.reads.changes;
        let dropped = Vec::from_iter(ids.filter_map(|&id| changes.dropped_def(&database.name, id)));
        dropped.iter().try_for_each(|def| rights.on_dropped(database, def))?;
        // A stopped job keeps an instance that the catalog has dropped.
        let is_current = |name: &&String| {
            let is_read = |id| page.is_none_or(|page| page.position.instances.contains(id));
            database.instance(name).is_ok_and(|def| is_read(&def.id))
                || dropped.iter().any(|def| matches(&def.schema.instance, name))
        };
        let gone = selection.instances.iter().find(|name| !is_current(name));
        let Some(gone) = gone.filter(|_| page.is_some() && !rights.is_admin()) else {
            return Ok(());
        };
        let missing = changes.missing_instance(&database.name, gone);
        Err(missing.unwrap_or_else(|| Error::unknown_instance(gone, &database.name)))
    }

    /// Heartbeats must not tell a reader that all is well while its node is cut off.
    fn check_node(&mut self) -> Result<()> {
        if *self.node.raft.retiring.borrow() {
            let message = "the node is stopping; go on from the last position on another";
            return Err(unavailable(message));
        }
        if self.node.raft.leader.borrow().is_some() {
            self.leaderless_since = None;
        } else if self.leaderless_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return Err(no_leader());
        }
        Ok(())
    }
}

/// How far a caller's clock may run ahead before its "now" counts as the future.
const SKEW: Duration = Duration::from_secs(2);

/// Captures all that is committed, and gives a time before which no commit can still come. If
/// one of the ends is a time that has passed, or is about to, it is later than that.
pub async fn settle(node: &Node, database: &str, from: &Start, to: Option<&End>) -> Result<Micros> {
    let from = match from.at {
        Some(start::At::Time(at) | start::At::SourceTime(at)) => Some(at),
        _ => None,
    };
    let to = if let Some(End { at: Some(end::At::Time(at)) }) = to { Some(*at) } else { None };
    let (deadline, near) = (Instant::now() + SKEW + SKEW / 4, now().wall + time::span(SKEW));
    let times: Vec<_> = from.into_iter().chain(to).map(time::ceil).collect();
    if times.is_empty() {
        return node.reads.capture_latest(database).await.map(|()| 0);
    }
    let wanted = times.into_iter().filter(|&time| time <= near).max();
    let mut view = node.reads.catch_up(database).await?;
    while let Some(wanted) =
        wanted.filter(|&wanted| view.time <= wanted && Instant::now() < deadline)
    {
        // An empty commit moves the cluster's time on to the leader's.
        sleep(Duration::from_micros((wanted - now().wall).max(0) as u64)).await;
        let empty = Request::of_cluster("", Command::Write(Default::default()));
        if node.writes.submit(empty).await?.time <= wanted {
            sleep(SKEW / 8).await;
        }
        view = node.reads.catch_up(database).await?;
    }
    Ok(view.time)
}
