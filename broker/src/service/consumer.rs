//! `ConsumerService`: named consumers, their leases, pulls, positions and gaps.

use std::{sync::Arc, time::Duration};

use sillage_capture::{Changes, Position, Query, Selection, token::Token};
use sillage_core::{
    Command, ConsumerCommand, Outcome,
    state::{ConsumerState, View},
};
use sillage_log::{HEALING_LEVEL, Index, Mark};
use sillage_proto::{Error, Result, excerpt, v1::*};
use tokio::time::{Instant, sleep_until};
use tonic::{Request, Response};

use super::{
    Answer, Api, RawPage, change, generated::consumer_service_server::ConsumerService,
    table::id_of_another_call,
};
use crate::{
    lag::describe_consumer as describe,
    node::{Caller, Follow, changes},
};

/// How often a pull that waits looks whether its lease still holds.
const LEASE_POLL: Duration = Duration::from_secs(1);

fn selection(database: &str, consumer: &ConsumerState) -> Selection {
    Selection { database: database.to_owned(), instances: consumer.instances.clone() }
}

fn lease(text: &str) -> Result<Option<Mark>> {
    let not_one = |_| {
        Error::invalid(
            "`lease` is not one; acquire the consumer, and pass on the lease that it gives",
        )
    };
    Ok(Some(Mark::end_of(text.parse().map_err(not_one)?)))
}

/// What a pull gives while its consumer is paused. `None` if it must go on, so that a transaction or a
/// net range is not left half read.
fn paused_page(consumer: &ConsumerState, call: &PullRequest) -> Result<Option<RawPage>> {
    if !consumer.paused {
        return Ok(None);
    }
    let position = match call.position.is_empty() {
        true => consumer.position.clone(),
        false => Position::from_token(&call.position)?,
    };
    if position.net.is_some() || position.after != Mark::end_of(position.after.lsn()) {
        return Ok(None);
    }
    // An empty page would say that the range holds no more.
    if call.to.is_some() {
        let message = format!("consumer {} is paused; resume it", excerpt(&consumer.name));
        return Err(Error::new(ErrorReason::ConsumerPaused, message));
    }
    let (position, through_lsn) = (position.to_token(), position.after.through().to_string());
    let page = Page { position, through_lsn, consumer_paused: true, ..Page::default() };
    Ok(Some(RawPage { page: prost::Message::encode_to_vec(&page).into() }))
}

impl Api {
    /// Turns `start` into the position of a command. `current` is that of a consumer that seeks.
    async fn resolve(
        &self,
        caller: &Caller,
        database: &str,
        instances: &[String],
        current: Option<Position>,
        start: Option<Start>,
    ) -> Result<ConsumerCommand> {
        let start = start.filter(|start| start.at.is_some());
        let start = start.ok_or_else(|| {
            Error::invalid(
                "no start is named; choose the oldest change, now, an LSN, a time or a snapshot",
            )
        })?;
        let view = self.node.reads.latest_view().await?;
        caller.rights(&view)?.on_instances(view.catalog.database(database)?, instances)?;
        let time = changes::settle(&self.node, database, &start, None).await?;
        let (database, instances) = (database.to_owned(), instances.to_vec());
        let resolve = move |changes: &Changes| {
            let resolved_at = Some(changes.frontier().index());
            let selection = Selection { database, instances };
            let position = match current {
                Some(current) => changes.resolve_seek(&selection, &current, &start, time)?,
                None => changes.resolve(&selection, &start, time)?,
            };
            Ok(ConsumerCommand { position: Some(position), resolved_at, ..Default::default() })
        };
        self.node.reads.read_changes(resolve).await
    }

    /// The consumer that a command gave, with its lease.
    async fn given(
        &self,
        database: String,
        outcome: Outcome,
    ) -> Result<(Option<Consumer>, Option<Mark>)> {
        let consumer = *outcome.consumer.ok_or_else(id_of_another_call)?;
        self.node.reads.read_log_through(outcome.commit.unwrap_or_default().lsn().index()).await?;
        let lease = consumer.lease;
        Ok((Some(self.describe(database, consumer).await?), lease))
    }

    async fn describe(&self, database: String, consumer: ConsumerState) -> Result<Consumer> {
        let view = self.node.reads.own_view();
        let read = move |changes: &Changes| describe(changes, &view, &database, consumer);
        self.node.reads.read_changes(read).await
    }

    /// Checks that no member would forget that a consumer accepts gaps.
    async fn check_members_know_gaps(&self) -> Result<()> {
        let members = self.node.membership.survey().await;
        let Some(member) = self.node.membership.first_below(&members, HEALING_LEVEL) else {
            return Ok(());
        };
        let message = format!(
            "member {} is down or runs a release that knows no gaps; start it with this release, or \
             create the consumer without accepting gaps",
            member.name
        );
        Err(Error::new(ErrorReason::Unsupported, message))
    }

    /// Checks a lease as of the entry `index`, or later.
    async fn check_lease(
        &self,
        caller: &Caller,
        call: &PullRequest,
        index: Index,
    ) -> Result<ConsumerState> {
        let view = self.node.reads.view_at(index).await?;
        let consumer = self.consumer_in(caller, view, &call.database, &call.name).await?;
        consumer.check_lease(lease(&call.lease)?).map(|()| consumer)
    }

    async fn consumer(&self, caller: &Caller, database: &str, name: &str) -> Result<ConsumerState> {
        self.consumer_in(caller, self.node.reads.keep_up().await?, database, name).await
    }

    async fn consumer_in(
        &self,
        caller: &Caller,
        view: Arc<View>,
        database: &str,
        name: &str,
    ) -> Result<ConsumerState> {
        let (database, name) = (database.to_owned(), name.to_owned());
        let (rights, known) = (caller.rights(&view)?, view.catalog.database(&database)?.clone());
        let consumer =
            self.node.reads.read_view(view, move |view| view.consumer(&database, &name)).await?;
        rights.on_consumer(&known, &consumer).map(|()| consumer)
    }
}

#[tonic::async_trait]
impl ConsumerService for Api {
    async fn create_consumer(
        &self,
        call: Request<CreateConsumerRequest>,
    ) -> Answer<CreateConsumerResponse> {
        let (caller, call) = self.caller(call)?;
        let CreateConsumerRequest { database, name, instances, if_not_exists, filters, .. } = call;
        let accept_gaps = call.accept_gaps;
        if accept_gaps
            && !self.consumer(&caller, &database, &name).await.is_ok_and(|known| known.accept_gaps)
        {
            self.check_members_know_gaps().await?;
        }
        let resolve = |start| self.resolve(&caller, &database, &instances, None, start);
        let compute = || async {
            let placed = match resolve(call.start.clone()).await {
                // Where an existing consumer was first to start may have expired long since.
                Err(error)
                    if if_not_exists
                        && error.reason == ErrorReason::LsnExpired
                        && self.consumer(&caller, &database, &name).await.is_ok() =>
                {
                    resolve(Some(Start::now())).await?
                }
                placed => placed?,
            };
            if let Some(filters) = sillage_core::read_filters(filters.clone()) {
                let selection =
                    Selection { database: database.clone(), instances: instances.clone() };
                let check = move |changes: &Changes| changes.check_filters(&selection, &filters);
                self.node.reads.read_changes(check).await?;
            }
            let (name, filters) = (name.clone(), filters.clone());
            let command =
                ConsumerCommand { name, lenient: if_not_exists, filters, accept_gaps, ..placed };
            let command = Command::CreateConsumer(command);
            Ok(caller.request(database.clone(), call.request_id.clone(), command))
        };
        let consumer = match self.node.writes.submit_computed(compute).await {
            // An existing consumer can have the last changes of a dropped instance to read.
            Err(error) if if_not_exists && error.reason == ErrorReason::UnknownInstance => {
                let known = self.consumer(&caller, &database, &name).await.ok();
                let known = known.filter(|known| known.is_as_asked(&instances, &filters));
                Some(self.describe(database, known.ok_or(error)?).await?)
            }
            outcome => self.given(database, outcome?).await?.0,
        };
        Ok(Response::new(CreateConsumerResponse { consumer }))
    }

    async fn acquire_consumer(
        &self,
        call: Request<AcquireConsumerRequest>,
    ) -> Answer<AcquireConsumerResponse> {
        let (caller, AcquireConsumerRequest { database, name, request_id }) = self.caller(call)?;
        let command = Command::AcquireConsumer(ConsumerCommand { name, ..Default::default() });
        let outcome =
            self.node.writes.submit(caller.request(database.clone(), request_id, command)).await?;
        let (consumer, lease) = self.given(database, outcome).await?;
        let lease = lease.ok_or_else(id_of_another_call)?.lsn().to_string();
        Ok(Response::new(AcquireConsumerResponse { consumer, lease }))
    }

    async fn pull(&self, call: Request<PullRequest>) -> Answer<RawPage> {
        let (caller, call) = self.caller(call)?;
        let (lease, wait) = (lease(&call.lease)?, change::wait(call.wait)?);
        let mut consumer = self.consumer(&caller, &call.database, &call.name).await?;
        consumer.check_lease(lease)?;
        let deadline = Instant::now() + wait;
        while let Some(page) = paused_page(&consumer, &call)? {
            if Instant::now() >= deadline {
                return Ok(Response::new(page));
            }
            sleep_until(deadline.min(Instant::now() + LEASE_POLL)).await;
            consumer = self.consumer(&caller, &call.database, &call.name).await?;
            consumer.check_lease(lease)?;
        }
        let from = Start::position(if call.position.is_empty() {
            consumer.position.to_token()
        } else {
            call.position.clone()
        });
        let query = change::query(
            selection(&call.database, &consumer),
            Some(from),
            call.to.clone(),
            call.mode,
            call.limits,
            consumer.filters.clone(),
        )?;
        let gap_stop =
            consumer.gap_stop(self.node.reads.own_view().catalog.database(&call.database)?);
        let query = Query { gap_stop, ..query };
        let frontier = self.node.reads.changes.frontier().index();
        self.node.reads.capture_through(&call.database, frontier).await?;
        let mut follow =
            Follow::new(self.node.clone(), caller.clone(), query, Changes::pull, Freshness::Local);
        let fenced = async {
            loop {
                tokio::time::sleep(LEASE_POLL).await;
                self.check_lease(&caller, &call, 0).await?;
            }
        };
        let page = tokio::select! {
            page = follow.next(deadline.saturating_duration_since(Instant::now())) => page?,
            fenced = fenced => return fenced,
        };
        if !wait.is_zero() {
            // It may have been taken over or paused during the wait, and before the page's changes.
            let now = self.check_lease(&caller, &call, page.0.position.after.lsn().index()).await?;
            // The page's start is that of the call, whatever has been committed since.
            if let Some(page) =
                paused_page(&ConsumerState { paused: now.paused, ..consumer }, &call)?
            {
                return Ok(Response::new(page));
            }
        }
        Ok(Response::new(page.into()))
    }

    async fn commit_position(
        &self,
        call: Request<CommitPositionRequest>,
    ) -> Answer<CommitPositionResponse> {
        let (caller, call) = self.caller(call)?;
        let (lease, position) = (lease(&call.lease)?, Position::from_token(&call.position)?);
        self.node.reads.changes.check_not_lost(&position)?;
        let position = Some(position);
        let command = ConsumerCommand { name: call.name, position, lease, ..Default::default() };
        let request = caller.request(call.database, None, Command::CommitPosition(command));
        self.node.writes.submit(request).await?;
        Ok(Response::new(CommitPositionResponse {}))
    }

    async fn seek_consumer(
        &self,
        call: Request<SeekConsumerRequest>,
    ) -> Answer<SeekConsumerResponse> {
        let (caller, SeekConsumerRequest { database, name, to, request_id }) = self.caller(call)?;
        let ConsumerState { instances, position, .. } =
            self.consumer(&caller, &database, &name).await?;
        let compute = || async {
            let current = Some(position.clone());
            let placed = self.resolve(&caller, &database, &instances, current, to.clone()).await?;
            let command = ConsumerCommand { name: name.clone(), ..placed };
            Ok(caller.request(database.clone(), request_id.clone(), Command::SeekConsumer(command)))
        };
        let outcome = self.node.writes.submit_computed(compute).await?;
        Ok(Response::new(SeekConsumerResponse { consumer: self.given(database, outcome).await?.0 }))
    }

    async fn pause_consumer(
        &self,
        call: Request<PauseConsumerRequest>,
    ) -> Answer<PauseConsumerResponse> {
        let (caller, PauseConsumerRequest { database, name, paused }) = self.caller(call)?;
        let command =
            Command::PauseConsumer(ConsumerCommand { name, paused, ..Default::default() });
        let outcome =
            self.node.writes.submit(caller.request(database.clone(), None, command)).await?;
        let (consumer, _) = self.given(database, outcome).await?;
        Ok(Response::new(PauseConsumerResponse { consumer }))
    }

    async fn accept_gap(&self, call: Request<AcceptGapRequest>) -> Answer<AcceptGapResponse> {
        let (caller, AcceptGapRequest { database, name, request_id }) = self.caller(call)?;
        // With no gap the leader is still asked, as it may know the request for a retry.
        let compute = || async {
            let consumer = self.consumer(&caller, &database, &name).await?;
            let position = Some(consumer.position.clone());
            let gap = self.describe(database.clone(), consumer).await?.gap;
            let gap = gap.map(|event| event.lsn.parse()).transpose()?.map(Mark::end_of);
            let command =
                ConsumerCommand { name: name.clone(), position, gap, ..Default::default() };
            Ok(caller.request(database.clone(), request_id.clone(), Command::AcceptGap(command)))
        };
        let outcome = self.node.writes.submit_computed(compute).await?;
        let accepted = outcome.consumer.as_ref().and_then(|consumer| consumer.accepted);
        let lsn = accepted.ok_or_else(id_of_another_call)?.lsn().to_string();
        let (consumer, _) = self.given(database, outcome).await?;
        Ok(Response::new(AcceptGapResponse { consumer, lsn }))
    }

    async fn get_consumer(&self, call: Request<GetConsumerRequest>) -> Answer<GetConsumerResponse> {
        let (caller, GetConsumerRequest { database, name }) = self.caller(call)?;
        let consumer = self.consumer(&caller, &database, &name).await?;
        let consumer = self.describe(database, consumer).await?;
        Ok(Response::new(GetConsumerResponse { consumer: Some(consumer) }))
    }

    async fn list_consumers(
        &self,
        call: Request<ListConsumersRequest>,
    ) -> Answer<ListConsumersResponse> {
        let (view, rights, ListConsumersRequest { database }) = self.latest(call).await?;
        self.node.reads.read_log_through(view.lsn.index()).await?;
        let known = view.catalog.database(&database)?.clone();
        let list = move |changes: &Changes| {
            view.consumers(&database)?
                .into_iter()
                .filter(|consumer| rights.on_consumer(&known, consumer).is_ok())
                .map(|consumer| describe(changes, &view, &database, consumer))
                .collect()
        };
        let consumers = self.node.reads.read_changes(list).await?;
        Ok(Response::new(ListConsumersResponse { consumers }))
    }

    async fn drop_consumer(
        &self,
        call: Request<DropConsumerRequest>,
    ) -> Answer<DropConsumerResponse> {
        let (caller, DropConsumerRequest { database, name, if_exists, request_id }) =
            self.caller(call)?;
        let command = ConsumerCommand { name, lenient: if_exists, ..Default::default() };
        let request = caller.request(database, request_id, Command::DropConsumer(command));
        self.node.writes.submit(request).await?;
        Ok(Response::new(DropConsumerResponse {}))
    }
}
