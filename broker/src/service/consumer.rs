//! `ConsumerService`: named consumers, their leases, pulls, positions and gaps.

use std::time::Duration;

use sillage_capture::{Changes, Position, Selection, token::Token};
use sillage_core::{Command, ConsumerCommand, Outcome, state::ConsumerState};
use sillage_log::{HEALING_LEVEL, Mark, TOPIC_LEVEL, time};
use sillage_proto::{Error, Result, limits, v1::*};
use tonic::{Request, Response};

use super::{
    Answer, Api, RawPage, duration,
    generated::consumer_service_server::ConsumerService,
    group::{accept_group_gap, seek_group},
    pull::{Pull, consumer_in, lease},
    table::id_of_another_call,
};
use crate::{
    lag::describe_consumer as describe,
    node::{Caller, changes},
};

/// How long a holder of shards may be silent: by default, at least, and at most.
const HOLDER_TIMEOUT: (Duration, (Duration, Duration)) =
    (Duration::from_secs(30), (Duration::from_secs(1), Duration::from_secs(3600)));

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
        let (view, topics) = (self.node.reads.own_view(), self.node.reads.topics.clone());
        let read =
            move |changes: &Changes| describe((changes, &topics), &view, &database, consumer);
        self.node.reads.read_changes(read).await
    }

    async fn consumer(&self, caller: &Caller, database: &str, name: &str) -> Result<ConsumerState> {
        consumer_in(self, caller, self.node.reads.keep_up().await?, (database, name)).await
    }

    /// Describes a consumer as it is now.
    async fn described(
        &self,
        caller: &Caller,
        database: String,
        name: &str,
    ) -> Result<Option<Consumer>> {
        let consumer = self.consumer(caller, &database, name).await?;
        self.describe(database, consumer).await.map(Some)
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
            self.node.membership.require_level(HEALING_LEVEL, "gaps").await?;
        }
        let shards = call.shards;
        let holder_timeout = time::span(duration(
            "holder_timeout",
            call.holder_timeout,
            HOLDER_TIMEOUT.0,
            HOLDER_TIMEOUT.1,
        )?);
        if shards as usize > limits::PARTITIONS {
            return Err(Error::limit(
                limits::PARTITIONS,
                "a consumer has up to 1,024 shards; ask for fewer",
            )
            .into());
        } else if shards > 0 && self.consumer(&caller, &database, &name).await.is_err() {
            self.node.membership.require_level(TOPIC_LEVEL, "shards").await?;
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
            let command = ConsumerCommand {
                name,
                lenient: if_not_exists,
                filters,
                accept_gaps,
                shards,
                holder_timeout,
                ..placed
            };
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

    async fn release_consumer(
        &self,
        call: Request<ReleaseConsumerRequest>,
    ) -> Answer<ReleaseConsumerResponse> {
        let (caller, call) = self.caller(call)?;
        let command =
            ConsumerCommand { name: call.name, lease: lease(&call.lease)?, ..Default::default() };
        self.node
            .writes
            .submit(caller.request(call.database, None, Command::ReleaseConsumer(command)))
            .await?;
        Ok(Response::new(ReleaseConsumerResponse {}))
    }

    async fn pull(&self, call: Request<PullRequest>) -> Answer<RawPage> {
        let (caller, call) = self.caller(call)?;
        Ok(Response::new(Pull { api: self, caller, call }.page().await?))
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
        let consumer = self.consumer(&caller, &database, &name).await?;
        if consumer.is_group() {
            let after = match to {
                Some(Start { at: Some(start::At::Oldest(_)) }) => None,
                to => {
                    let instances =
                        self.describe(database.clone(), consumer.clone()).await?.instances;
                    self.resolve(&caller, &database, &instances, None, to)
                        .await?
                        .position
                        .map(|own| own.after)
                }
            };
            seek_group(self, &caller, &database, consumer, after).await?;
            return Ok(Response::new(SeekConsumerResponse {
                consumer: self.described(&caller, database, &name).await?,
            }));
        }
        let ConsumerState { instances, position, .. } = consumer;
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
        let consumer = self.consumer(&caller, &database, &name).await?;
        if consumer.is_group() {
            let lsn = accept_group_gap(self, &caller, &database, &consumer).await?;
            return Ok(Response::new(AcceptGapResponse {
                consumer: self.described(&caller, database, &name).await?,
                lsn,
            }));
        }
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
        Ok(Response::new(GetConsumerResponse {
            consumer: self.described(&caller, database, &name).await?,
        }))
    }

    async fn list_consumers(
        &self,
        call: Request<ListConsumersRequest>,
    ) -> Answer<ListConsumersResponse> {
        let (view, rights, ListConsumersRequest { database }) = self.latest(call).await?;
        self.node.reads.read_log_through(view.lsn.index()).await?;
        let (known, topics) =
            (view.catalog.database(&database)?.clone(), self.node.reads.topics.clone());
        let list = move |changes: &Changes| {
            view.consumers(&database)?
                .into_iter()
                .filter(|consumer| rights.on_consumer(&known, consumer).is_ok())
                .map(|consumer| describe((changes, &topics), &view, &database, consumer))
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
