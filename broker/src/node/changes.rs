//! Pages of changes: how fresh they are, and waiting for more. A page is made only when its reader
//! asks, so nothing queues up behind a slow one.

use std::{sync::Arc, time::Duration};

use sillage_capture::{EncodedPage, Query, token::Token};
use sillage_proto::{
    Result,
    v1::{End, Freshness, ReadMode, Start, end, start},
};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Node, PATIENCE, unavailable, writes::no_leader};

/// How often a range that ends at a time looks whether that time has come.
const CLOCK_POLL: Duration = Duration::from_millis(250);

fn ends_at_a_time(query: &Query) -> bool {
    matches!(query.to, Some(End { at: Some(end::At::Time(_)) }))
}

impl Node {
    async fn page(&self, query: &Query, freshness: Freshness) -> Result<EncodedPage> {
        // Only a node that is up to date knows where a time, or the present, lies in the log.
        let needs_latest = ends_at_a_time(query)
            || matches!(query.from.at, Some(start::At::Now(_) | start::At::Time(_)));
        if freshness == Freshness::Local && !needs_latest {
            // A refusal may only mean that this node is behind.
            if let Ok(page) = self.local_page(query, 0).await {
                return Ok(page);
            }
        }
        let time = self.settle(&query.source.database, &query.from, query.to.as_ref()).await?;
        self.local_page(query, time).await
    }

    async fn local_page(&self, query: &Query, time: i64) -> Result<EncodedPage> {
        let turn = match query.mode {
            ReadMode::Unspecified | ReadMode::All => None,
            _ => self.net_readers.clone().acquire_owned().await.ok(),
        };
        let query = query.clone();
        self.read_changes(move |changes| {
            let _turn = turn;
            changes.read(&query, time)
        })
        .await
    }

    /// Ends once this node has gone without a leader for too long to be worth waiting on.
    async fn cut_off(&self) {
        let mut leader = self.leader.subscribe();
        loop {
            let _ = leader.wait_for(Option::is_none).await;
            if timeout(PATIENCE, leader.wait_for(Option::is_some)).await.is_err() {
                return;
            }
        }
    }
}

/// Reads page after page.
pub struct Follow {
    node: Arc<Node>,
    query: Query,
    freshness: Freshness,
    /// When this reader first saw the node without a leader.
    leaderless_since: Option<Instant>,
}

impl Follow {
    pub fn new(node: Arc<Node>, query: Query, freshness: Freshness) -> Follow {
        Follow { node, query, freshness, leaderless_since: None }
    }

    /// The next page. If it would be empty, waits up to `wait` for one that is not.
    pub async fn next(&mut self, wait: Duration) -> Result<EncodedPage> {
        let deadline = Instant::now() + wait;
        loop {
            self.check_node()?;
            let page = self.node.page(&self.query, self.freshness).await?;
            (self.query.from, self.freshness) =
                (Start::position(page.position.to_token()), Freshness::Local);
            if page.changes > 0 || page.more || page.last || Instant::now() >= deadline {
                return Ok(page);
            }
            let until = if ends_at_a_time(&self.query) {
                deadline.min(Instant::now() + CLOCK_POLL)
            } else {
                deadline
            };
            let (node, mut frontier) = (&self.node, self.node.frontier.subscribe());
            let news = async {
                while !node.changes.has_news(&self.query.source, &page.position)
                    && frontier.changed().await.is_ok()
                {}
            };
            tokio::select! {
                biased;
                () = news => {}
                () = sleep_until(until) => {}
                () = node.retired() => {}
                () = node.cut_off() => return Err(no_leader()),
            }
        }
    }

    /// Heartbeats must not tell a reader that all is well while its node is cut off.
    fn check_node(&mut self) -> Result<()> {
        if *self.node.retiring.borrow() {
            return Err(unavailable(
                "the node is stopping; go on from the last position on another",
            ));
        }
        if self.node.leader.borrow().is_some() {
            self.leaderless_since = None;
        } else if self.leaderless_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return Err(no_leader());
        }
        Ok(())
    }
}
