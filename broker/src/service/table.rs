//! `TableService`.

use std::time::Duration;

use sillage_capture::{SnapshotId, time, token::Token};
use sillage_core::{Command, CreateSnapshot, Write};
use sillage_proto::{Error, Reason, limits, v1::*};
use tokio::time::timeout;
use tonic::{Request, Response, Streaming};

use super::{Answer, Api, USER, duration, generated::table_service_server::TableService, request};
use crate::node::WriteStream;

const DEFAULT_KEEP: Duration = Duration::from_secs(3600);

pub(super) fn id_of_another_call() -> Error {
    Error::invalid(
        "the request id was used before, for another kind of call; give each request its own",
    )
}

#[tonic::async_trait]
impl TableService for Api {
    async fn write(&self, call: Request<WriteRequest>) -> Answer<WriteResponse> {
        let WriteRequest { database, operations, request_id, context } = call.into_inner();
        let request = sillage_core::Request {
            context,
            ..request(database, request_id, Command::Write(Write { operations }))
        };
        Ok(Response::new(WriteResponse { commit: Some(self.0.submit(request).await?.to_commit()) }))
    }

    async fn write_stream(
        &self,
        call: Request<Streaming<WriteStreamRequest>>,
    ) -> Answer<WriteStreamResponse> {
        let (mut parts, mut stream) = (call.into_inner(), WriteStream::new(self.0.clone()));
        let aborted = |why: &str| {
            let message = format!(
                "{why}, so nothing was written; send the transaction again, and set `commit` on its last part"
            );
            Error::new(Reason::TransactionAborted, message)
        };
        loop {
            let part = timeout(limits::STREAM_IDLE, parts.message())
                .await
                .map_err(|_| aborted("no part came for 30 seconds"))??;
            let WriteStreamRequest { database, operations, request_id, context, commit } =
                part.ok_or_else(|| aborted("the stream ended"))?;
            let header = sillage_core::Request {
                user: USER.into(),
                id: request_id,
                database,
                context,
                command: None,
            };
            let outcome = stream.send(header, operations, commit).await?;
            if outcome.commit.is_some() {
                return Ok(Response::new(WriteStreamResponse {
                    commit: Some(outcome.to_commit()),
                }));
            }
        }
    }

    async fn get(&self, call: Request<GetRequest>) -> Answer<GetResponse> {
        let view = self.0.latest_view().await?;
        Ok(Response::new(self.0.read_view(view, |view| view.get(call.into_inner())).await?))
    }

    async fn scan(&self, call: Request<ScanRequest>) -> Answer<ScanResponse> {
        let view = self.0.latest_view().await?;
        Ok(Response::new(self.0.read_view(view, |view| view.scan(call.into_inner())).await?))
    }

    async fn create_snapshot(
        &self,
        call: Request<CreateSnapshotRequest>,
    ) -> Answer<CreateSnapshotResponse> {
        let CreateSnapshotRequest { database, tables, keep_for, request_id } = call.into_inner();
        let keep_for = time::span(duration(
            "keep_for",
            keep_for,
            DEFAULT_KEEP,
            (Duration::from_secs(1), limits::SNAPSHOT_KEEP),
        )?);
        let outcome = self
            .0
            .submit(request(
                database,
                request_id,
                Command::CreateSnapshot(CreateSnapshot { tables, keep_for }),
            ))
            .await?;
        let at =
            outcome.commit.filter(|_| !outcome.tables.is_empty()).ok_or_else(id_of_another_call)?;
        let id = SnapshotId { history: self.0.changes.history(), at }.to_token();
        let snapshot = Snapshot { id, lsn: at.lsn().to_string(), tables: outcome.tables };
        Ok(Response::new(CreateSnapshotResponse { snapshot: Some(snapshot) }))
    }

    async fn read_snapshot(
        &self,
        call: Request<ReadSnapshotRequest>,
    ) -> Answer<ReadSnapshotResponse> {
        Ok(Response::new(self.0.read_snapshot(call.into_inner()).await?))
    }

    async fn release_snapshot(
        &self,
        call: Request<ReleaseSnapshotRequest>,
    ) -> Answer<ReleaseSnapshotResponse> {
        let at = self.0.snapshot_id(&call.get_ref().snapshot)?.at;
        let outcome =
            self.0.submit(request(String::new(), None, Command::ReleaseSnapshot(at))).await?;
        self.0.view_at(outcome.commit.unwrap_or_default().lsn().index()).await?;
        Ok(Response::new(ReleaseSnapshotResponse {}))
    }
}
