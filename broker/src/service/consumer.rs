//! `ConsumerService`.

use std::time::Duration;

use sillage_capture::{Changes, Fault, Mark, Position, Source, time, token::Token};
use sillage_core::{Command, ConsumerCommand, state::ConsumerState};
use sillage_proto::{Error, Result, v1::*};
use tonic::{Request, Response};

use super::{
    Answer, Api, RawPage, change, generated::consumer_service_server::ConsumerService, request,
    table::id_of_another_call,
};
use crate::node::{Follow, now};

fn source(database: &str, consumer: &ConsumerState) -> Source {
    Source { database: database.to_owned(), instances: consumer.instances.clone() }
}

fn lease(text: &str) -> Result<Option<Mark>> {
    let not_one = |_| {
        Error::invalid(
            "`lease` is not one; acquire the consumer, and pass on the lease that it gives",
        )
    };
    Ok(Some(Mark::end_of(text.parse().map_err(not_one)?)))
}

fn describe(changes: &Changes, database: &str, consumer: ConsumerState) -> Result<Consumer, Fault> {
    let (lag, problem) = match changes.lag(&source(database, &consumer), &consumer.position) {
        Ok(lag) => (lag, String::new()),
        Err(Fault::Refused(error)) => (Default::default(), error.message),
        Err(fault) => return Err(fault),
    };
    let age = Duration::from_micros(
        lag.since.map_or(0, |since| now().wall.saturating_sub(since).max(0) as u64),
    );
    Ok(Consumer {
        name: consumer.name,
        instances: consumer.instances,
        position: consumer.position.to_token(),
        through_lsn: consumer.position.after.through().to_string(),
        update_time: Some(time::to_timestamp(consumer.update_time)),
        lag_changes: lag.changes,
        lag_time: age.try_into().ok(),
        problem,
    })
}

impl Api {
    async fn resolve(&self, source: Source, start: Option<Start>) -> Result<Option<Position>> {
        let start = start.filter(|start| start.at.is_some());
        let start = start.ok_or_else(|| {
            Error::invalid(
                "no start is named; choose the oldest change, now, an LSN, a time or a snapshot",
            )
        })?;
        self.0
            .read_latest(move |changes| changes.resolve(&source, &start, now().wall))
            .await
            .map(Some)
    }

    /// Runs a command that gives a consumer, and gives that with its lease.
    async fn run(
        &self,
        database: String,
        id: Option<RequestId>,
        command: Command,
    ) -> Result<(Option<Consumer>, Option<Mark>)> {
        let outcome = self.0.submit(request(database.clone(), id, command)).await?;
        let consumer = *outcome.consumer.ok_or_else(id_of_another_call)?;
        self.0.capture_through(outcome.commit.unwrap_or_default().lsn().index()).await?;
        let lease = consumer.lease;
        Ok((
            Some(self.0.read_changes(move |changes| describe(changes, &database, consumer)).await?),
            lease,
        ))
    }

    async fn consumer(&self, database: &str, name: &str) -> Result<ConsumerState> {
        let (view, database, name) =
            (self.0.catch_up().await?, database.to_owned(), name.to_owned());
        self.0.read_view(view, move |view| view.consumer(&database, &name)).await
    }
}

#[tonic::async_trait]
impl ConsumerService for Api {
    async fn create_consumer(
        &self,
        call: Request<CreateConsumerRequest>,
    ) -> Answer<CreateConsumerResponse> {
        let CreateConsumerRequest { database, name, instances, start, if_not_exists, request_id } =
            call.into_inner();
        let position = match self
            .resolve(Source { database: database.clone(), instances: instances.clone() }, start)
            .await
        {
            // Where an existing consumer was first to start may have expired long since.
            Err(error)
                if if_not_exists
                    && error.reason == ErrorReason::LsnExpired
                    && self.consumer(&database, &name).await.is_ok() =>
            {
                self.resolve(Source { database: database.clone(), instances }, Some(Start::now()))
                    .await?
            }
            position => position?,
        };
        let command = ConsumerCommand { name, position, lease: None, lenient: if_not_exists };
        let (consumer, _) =
            self.run(database, request_id, Command::CreateConsumer(command)).await?;
        Ok(Response::new(CreateConsumerResponse { consumer }))
    }

    async fn acquire_consumer(
        &self,
        call: Request<AcquireConsumerRequest>,
    ) -> Answer<AcquireConsumerResponse> {
        let AcquireConsumerRequest { database, name, request_id } = call.into_inner();
        let command = Command::AcquireConsumer(ConsumerCommand { name, ..Default::default() });
        let (consumer, lease) = self.run(database, request_id, command).await?;
        let lease = lease.ok_or_else(id_of_another_call)?.lsn().to_string();
        Ok(Response::new(AcquireConsumerResponse { consumer, lease }))
    }

    async fn pull(&self, call: Request<PullRequest>) -> Answer<RawPage> {
        let call = call.into_inner();
        let (lease, wait) = (lease(&call.lease)?, change::wait(call.wait)?);
        let consumer = self.consumer(&call.database, &call.name).await?;
        consumer.check_lease(lease)?;
        let from = Start::position(if call.position.is_empty() {
            consumer.position.to_token()
        } else {
            call.position
        });
        let query = change::query(
            source(&call.database, &consumer),
            Some(from),
            call.to,
            call.mode,
            call.limits,
        )?;
        let page = Follow::new(self.0.clone(), query, Freshness::Local).next(wait).await?;
        if !wait.is_zero() {
            // It may have been taken over during the wait, and before the page's changes.
            let view = self.0.view_at(page.position.after.lsn().index()).await?;
            self.0
                .read_view(view, move |view| view.consumer(&call.database, &call.name))
                .await?
                .check_lease(lease)?;
        }
        Ok(Response::new(page.into()))
    }

    async fn commit_position(
        &self,
        call: Request<CommitPositionRequest>,
    ) -> Answer<CommitPositionResponse> {
        let call = call.into_inner();
        let (lease, position) = (lease(&call.lease)?, Some(Position::from_token(&call.position)?));
        let command = ConsumerCommand { name: call.name, position, lease, lenient: false };
        self.0.submit(request(call.database, None, Command::CommitPosition(command))).await?;
        Ok(Response::new(CommitPositionResponse {}))
    }

    async fn seek_consumer(
        &self,
        call: Request<SeekConsumerRequest>,
    ) -> Answer<SeekConsumerResponse> {
        let SeekConsumerRequest { database, name, to, request_id } = call.into_inner();
        let position =
            self.resolve(source(&database, &self.consumer(&database, &name).await?), to).await?;
        let command =
            Command::SeekConsumer(ConsumerCommand { name, position, ..Default::default() });
        Ok(Response::new(SeekConsumerResponse {
            consumer: self.run(database, request_id, command).await?.0,
        }))
    }

    async fn get_consumer(&self, call: Request<GetConsumerRequest>) -> Answer<GetConsumerResponse> {
        let GetConsumerRequest { database, name } = call.into_inner();
        let consumer = self.consumer(&database, &name).await?;
        let consumer =
            self.0.read_changes(move |changes| describe(changes, &database, consumer)).await?;
        Ok(Response::new(GetConsumerResponse { consumer: Some(consumer) }))
    }

    async fn list_consumers(
        &self,
        call: Request<ListConsumersRequest>,
    ) -> Answer<ListConsumersResponse> {
        let (view, database) = (self.0.catch_up().await?, call.into_inner().database);
        let list = move |changes: &Changes| {
            view.consumers(&database)?
                .into_iter()
                .map(|consumer| describe(changes, &database, consumer))
                .collect()
        };
        Ok(Response::new(ListConsumersResponse { consumers: self.0.read_changes(list).await? }))
    }

    async fn drop_consumer(
        &self,
        call: Request<DropConsumerRequest>,
    ) -> Answer<DropConsumerResponse> {
        let DropConsumerRequest { database, name, if_exists, request_id } = call.into_inner();
        let command = ConsumerCommand { name, lenient: if_exists, ..Default::default() };
        self.0.submit(request(database, request_id, Command::DropConsumer(command))).await?;
        Ok(Response::new(DropConsumerResponse {}))
    }
}
