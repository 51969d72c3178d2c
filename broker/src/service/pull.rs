//! Pulls a page for the holder of a named consumer.
//!
//! A pull that waits looks every so often whether its lease still holds. For a holder of shards, that is also when
//! the lease is renewed, and shards change hands.

use std::{sync::Arc, time::Duration};

use sillage_capture::{Changes, Position, Query, Selection, Shards, token::Token};
use sillage_core::{
    Command, ConsumerCommand,
    state::{ConsumerState, View},
};
use sillage_log::{Index, Mark};
use sillage_proto::{Error, Result, excerpt, v1::*};
use tokio::time::{Instant, sleep_until};

use super::{Api, RawPage, change};
use crate::node::{Caller, Follow, now};

const LEASE_POLL: Duration = Duration::from_secs(1);
/// The same for a holder of shards, whose timeout can be as short as that.
const SHARE_POLL: Duration = Duration::from_millis(200);

pub fn lease(text: &str) -> Result<Option<Mark>> {
    let not_one = |_| {
        Error::invalid(
            "`lease` is not one; acquire the consumer, and pass on the lease that it gives",
        )
    };
    Ok(Some(Mark::end_of(text.parse().map_err(not_one)?)))
}

/// The consumer with this name, if the caller may use it.
pub async fn consumer_in(
    api: &Api,
    caller: &Caller,
    view: Arc<View>,
    (database, name): (&str, &str),
) -> Result<ConsumerState> {
    let (database, name) = (database.to_owned(), name.to_owned());
    let (rights, known) = (caller.rights(&view)?, view.catalog.database(&database)?.clone());
    let consumer =
        api.node.reads.read_view(view, move |view| view.consumer(&database, &name)).await?;
    rights.on_consumer(&known, &consumer).map(|()| consumer)
}

fn empty_page(position: &Position, rest: Page) -> RawPage {
    let (position, through_lsn) = (position.to_token(), position.after.through().to_string());
    RawPage { page: prost::Message::encode_to_vec(&Page { position, through_lsn, ..rest }).into() }
}

pub struct Pull<'a> {
    pub api: &'a Api,
    pub caller: Caller,
    pub call: PullRequest,
}

impl Pull<'_> {
    /// The consumer as of `view`, if the lease holds there.
    async fn held(&self, view: Arc<View>) -> Result<ConsumerState> {
        let consumer =
            consumer_in(self.api, &self.caller, view, (&self.call.database, &self.call.name))
                .await?;
        consumer.check_lease(lease(&self.call.lease)?).map(|()| consumer)
    }

    async fn held_at(&self, index: Index) -> Result<ConsumerState> {
        self.held(self.api.node.reads.view_at(index).await?).await
    }

    /// What a pull from `position` gives while its consumer is paused. `None` if it must go on, so that a
    /// transaction or a net range is not left half read.
    fn paused_page(
        &self,
        consumer: &ConsumerState,
        position: &Position,
    ) -> Result<Option<RawPage>> {
        if !consumer.paused
            || position.net.is_some()
            || position.after != Mark::end_of(position.after.lsn())
        {
            return Ok(None);
        }
        // An empty page would say that the range holds no more.
        if self.call.to.is_some() {
            let message = format!("consumer {} is paused; resume it", excerpt(&consumer.name));
            return Err(Error::new(ErrorReason::ConsumerPaused, message));
        }
        Ok(Some(empty_page(position, Page { consumer_paused: true, ..Page::default() })))
    }

    async fn follow(
        &self,
        consumer: &ConsumerState,
        from: &Position,
        shards: Option<Shards>,
    ) -> Result<Follow> {
        let (call, reads) = (&self.call, &self.api.node.reads);
        let selection =
            Selection { database: call.database.clone(), instances: consumer.instances.clone() };
        let from = Some(Start::position(from.to_token()));
        let query = change::query(
            selection,
            from,
            call.to.clone(),
            call.mode,
            call.limits,
            consumer.filters.clone(),
        )?;
        let gap_stop = consumer.gap_stop(reads.own_view().catalog.database(&call.database)?);
        reads.capture_through(&call.database, reads.changes.frontier().index()).await?;
        let query = Query { gap_stop, shards, ..query };
        Ok(Follow::new(
            self.api.node.clone(),
            self.caller.clone(),
            query,
            Changes::pull,
            Freshness::Local,
        ))
    }

    pub async fn page(&self) -> Result<RawPage> {
        let (reads, wait) = (&self.api.node.reads, change::wait(self.call.wait)?);
        lease(&self.call.lease)?;
        let mut consumer = self.held(reads.keep_up().await?).await?;
        let last = Some(&self.call.position).filter(|token| !token.is_empty());
        let (last, deadline) =
            (last.map(|token| Position::from_token(token)).transpose()?, Instant::now() + wait);
        if consumer.sharing.is_some() {
            return self.shared_page(consumer, last, deadline).await;
        }
        while let Some(page) =
            self.paused_page(&consumer, last.as_ref().unwrap_or(&consumer.position))?
        {
            if Instant::now() >= deadline {
                return Ok(page);
            }
            sleep_until(deadline.min(Instant::now() + LEASE_POLL)).await;
            consumer = self.held(reads.keep_up().await?).await?;
        }
        let from = last.unwrap_or(consumer.position.clone());
        let mut follow = self.follow(&consumer, &from, None).await?;
        let fenced = async {
            loop {
                tokio::time::sleep(LEASE_POLL).await;
                self.held_at(0).await?;
            }
        };
        let page = tokio::select! {
            page = follow.next(deadline.saturating_duration_since(Instant::now())) => page?,
            fenced = fenced => return fenced,
        };
        if wait.is_zero() {
            return Ok(page.into());
        }
        // It may have been taken over or paused during the wait, and before the page's changes.
        let consumer = self.held_at(page.0.position.after.lsn().index()).await?;
        Ok(self.paused_page(&consumer, &from)?.unwrap_or_else(|| page.into()))
    }

    async fn shared_page(
        &self,
        mut consumer: ConsumerState,
        mut last: Option<Position>,
        deadline: Instant,
    ) -> Result<RawPage> {
        if !matches!(self.call.mode(), ReadMode::Unspecified | ReadMode::All) {
            let message = "a consumer with shards gives no net changes; pull all changes, or use a consumer with none";
            return Err(Error::new(ErrorReason::Unsupported, message));
        }
        let lease = lease(&self.call.lease)?.unwrap_or_default();
        let sharing = |consumer: &ConsumerState| consumer.sharing.clone().unwrap_or_default();
        loop {
            let (until, mut known) = (Instant::now() + SHARE_POLL, sharing(&consumer));
            if known.is_unbalanced(lease) && !known.is_idle(lease, last.as_ref()) {
                // It gets no more until it has committed, and its lease is not renewed meanwhile.
                sleep_until(until).await;
                return Ok(empty_page(
                    &last.unwrap_or_default(),
                    Page { more: true, ..Page::default() },
                ));
            } else if known.is_unbalanced(lease) || known.is_renewal_due(lease, now().wall) {
                let (name, position) = (consumer.name.clone(), last.clone());
                let renew = Command::RenewShare(ConsumerCommand {
                    name,
                    lease: Some(lease),
                    position,
                    ..Default::default()
                });
                let outcome = self
                    .api
                    .node
                    .writes
                    .submit(self.caller.request(self.call.database.clone(), None, renew))
                    .await?;
                let index = outcome.commit.unwrap_or_default().lsn().index();
                self.api.node.reads.read_log_through(index).await?;
                consumer = self.held_at(index).await?;
                known = sharing(&consumer);
            }
            let (from, shards) = known.next_read(lease, last.as_ref(), &consumer.position);
            if let Some(page) = self.paused_page(&consumer, &from)? {
                if Instant::now() >= deadline {
                    return Ok(page);
                }
                sleep_until(deadline.min(until)).await;
                consumer = self.held_at(0).await?;
                continue;
            }
            let mut follow = self.follow(&consumer, &from, Some(shards)).await?;
            let (page, memory) =
                follow.next(deadline.min(until).saturating_duration_since(Instant::now())).await?;
            consumer = self.held_at(page.position.after.lsn().index()).await?;
            if self.paused_page(&consumer, &from)?.is_some() {
                continue;
            } else if page.changes > 0 || page.more || page.last || Instant::now() >= deadline {
                return Ok((page, memory).into());
            }
            last = Some(page.position);
        }
    }
}
