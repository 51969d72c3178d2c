//! `TableService`: writes, reads of rows, and snapshots of tables.

use std::time::Duration;

use bytes::Bytes;
use sillage_capture::{Limits, SnapshotId, token::Token};
use sillage_core::{Command, CreateSnapshot, Part, Write, operations};
use sillage_log::time;
use sillage_memory::Memory;
use sillage_proto::{Error, Reason, limits, v1::*};
use tokio::time::timeout;
use tonic::{Request, Response, Streaming};

use super::{Answer, Api, duration, generated::table_service_server::TableService, leased};
use crate::{
    node::{Caller, Rows, WriteStream, snapshots},
    peer::wire::SnapshotRead,
    secrets,
};

const DEFAULT_KEEP: Duration = Duration::from_secs(3600);

pub(super) fn id_of_another_call() -> Error {
    Error::invalid(
        "the request id was used before, for another kind of call; give each request its own",
    )
}

/// A `WriteRequest` or a `WriteStreamRequest`, with its operations left as bytes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RawWrite {
    #[prost(string, tag = "1")]
    database: String,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    operations: Vec<Bytes>,
    #[prost(message, optional, tag = "3")]
    request_id: Option<RequestId>,
    #[prost(string, tag = "4")]
    context: String,
    /// Only the part of a stream has it.
    #[prost(bool, tag = "5")]
    commit: bool,
}

/// A `WriteManyRequest`, likewise.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RawWrites {
    #[prost(message, repeated, tag = "1")]
    writes: Vec<RawWrite>,
}

async fn hashed(memory: &Memory, encoded: Vec<Bytes>) -> Result<Vec<Bytes>, Error> {
    if encoded.iter().all(|operation| operations::writes_rows(operation)) {
        return Ok(encoded);
    }
    let bytes = encoded.iter().map(|operation| operations::decoded_bytes(operation)).sum();
    let _lease = memory.take("the request", bytes)?;
    let decoded = encoded.into_iter().map(|operation| operations::decode(&operation));
    let mut decoded = decoded.collect::<Result<Vec<_>, _>>()?;
    // Encoded again in any case, as a field that a later one replaces could hold a secret.
    if !secrets::has_secrets(&mut decoded) {
        return Ok(operations::encode(decoded));
    }
    let hashing = tokio::task::spawn_blocking(move || {
        secrets::hash_secrets(&mut decoded).map(|()| operations::encode(decoded))
    });
    hashing.await.map_err(|error| Error::new(Reason::Internal, error.to_string()))?
}

async fn to_request(
    memory: &Memory,
    caller: &Caller,
    write: RawWrite,
) -> Result<sillage_core::Request, Error> {
    let RawWrite { database, operations, request_id, context, .. } = write;
    let command =
        Command::Write(Write { operations: hashed(memory, operations).await?, stamp: None });
    Ok(sillage_core::Request { context, ..caller.request(database, request_id, command) })
}

#[tonic::async_trait]
impl TableService for Api {
    async fn write(&self, call: Request<RawWrite>) -> Answer<WriteResponse> {
        let (caller, write) = self.caller(call)?;
        let outcome =
            self.node.writes.submit(to_request(&self.node.memory, &caller, write).await?).await?;
        Ok(Response::new(WriteResponse { commit: Some(outcome.to_commit()) }))
    }

    async fn write_many(&self, call: Request<RawWrites>) -> Answer<WriteManyResponse> {
        let (caller, RawWrites { writes }) = self.caller(call)?;
        if writes.len() > limits::WRITES_PER_CALL {
            let message = "a call takes up to 256 transactions; send them in several";
            return Err(Error::limit(limits::WRITES_PER_CALL, message).into());
        }
        let busy = |_| {
            Error::new(Reason::Overloaded, "this node has more writes than it can take; try again")
        };
        let _seats =
            self.node.writes.shared_writes.try_acquire_many(writes.len() as u32).map_err(busy)?;
        // One after another, as hashing a password takes a thread.
        let mut requests = Vec::with_capacity(writes.len());
        for write in writes {
            requests.push(to_request(&self.node.memory, &caller, write).await);
        }
        // Waiting for a lock would hold up the others' answers.
        let write =
            async |request: Result<_, Error>| self.node.writes.submit_unless_locked(request?).await;
        let outcomes = self.node.writes.together(requests.into_iter().map(write)).await;
        let results = outcomes.into_iter().map(|outcome| WriteResult {
            outcome: Some(match outcome {
                Ok(outcome) => write_result::Outcome::Commit(outcome.to_commit()),
                Err(error) => write_result::Outcome::Failure(error.into()),
            }),
        });
        Ok(Response::new(WriteManyResponse { results: results.collect() }))
    }

    async fn write_stream(
        &self,
        call: Request<Streaming<RawWrite>>,
    ) -> Answer<WriteStreamResponse> {
        let ((caller, mut parts), mut stream) =
            (self.caller(call)?, WriteStream::new(self.node.clone()));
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
            let RawWrite { database, operations, request_id, context, commit } =
                part.ok_or_else(|| aborted("the stream ended"))?;
            let header = sillage_core::Request {
                user: caller.name.clone(),
                login: Some(caller.login),
                id: request_id,
                database,
                context,
                command: None,
            };
            let operations = hashed(&self.node.memory, operations).await?;
            let outcome =
                stream.send(header, Part { operations, commit, ..Part::default() }).await?;
            if outcome.commit.is_some() {
                return Ok(Response::new(WriteStreamResponse {
                    commit: Some(outcome.to_commit()),
                }));
            }
        }
    }

    async fn get(&self, call: Request<GetRequest>) -> Answer<GetResponse> {
        let (view, rights, call) = self.latest(call).await?;
        let table = view.catalog.database(&call.database)?.table(&call.table)?;
        rights.on_table(Privilege::Select, table)?;
        table.check_readable()?;
        let get = move |_| view.get(call.clone()).map(|message| Rows { message });
        let (Rows { message: row }, lease) =
            self.node.pages.make_page(Limits::new(None)?.within(1), false, get).await?;
        leased(row, lease)
    }

    async fn scan(&self, call: Request<ScanRequest>) -> Answer<ScanResponse> {
        let (view, rights, call) = self.latest(call).await?;
        let table = view.catalog.database(&call.database)?.table(&call.table)?;
        rights.on_table(Privilege::Select, table)?;
        table.check_readable()?;
        let asked = Limits::new(call.limits)?;
        let scan = move |limits: Limits| {
            view.scan(ScanRequest { limits: Some(limits.to_message()), ..call.clone() })
                .map(|message| Rows { message })
        };
        let (Rows { message: page }, lease) = self.node.pages.make_page(asked, false, scan).await?;
        leased(page, lease)
    }

    async fn create_snapshot(
        &self,
        call: Request<CreateSnapshotRequest>,
    ) -> Answer<CreateSnapshotResponse> {
        let (caller, CreateSnapshotRequest { database, tables, keep_for, request_id, at }) =
            self.caller(call)?;
        let keep_for = time::span(duration(
            "keep_for",
            keep_for,
            DEFAULT_KEEP,
            (Duration::from_secs(1), limits::SNAPSHOT_KEEP),
        )?);
        let create = CreateSnapshot { tables, keep_for, past: None };
        let request = caller.request(database, request_id, Command::CreateSnapshot(create.clone()));
        if let Some(at) = at {
            let rights = caller.rights(&*self.node.reads.latest_view().await?)?;
            let snapshot =
                crate::past::snapshot(&self.jobs, request, create, (at, &rights)).await?;
            return Ok(Response::new(CreateSnapshotResponse { snapshot: Some(snapshot) }));
        }
        let outcome = self.node.writes.submit(request).await?;
        let at =
            outcome.commit.filter(|_| !outcome.tables.is_empty()).ok_or_else(id_of_another_call)?;
        let id =
            SnapshotId { history: self.node.reads.changes.history(), at, taken: None }.to_token();
        let snapshot = Snapshot { id, lsn: at.lsn().to_string(), tables: outcome.tables };
        Ok(Response::new(CreateSnapshotResponse { snapshot: Some(snapshot) }))
    }

    async fn read_snapshot(
        &self,
        call: Request<ReadSnapshotRequest>,
    ) -> Answer<sillage_proto::EncodedRows> {
        let (caller, request) = self.caller(call)?;
        let (page, lease) =
            snapshots::read(&self.node, SnapshotRead { request, login: caller.login }).await?;
        leased(page, lease)
    }

    async fn release_snapshot(
        &self,
        call: Request<ReleaseSnapshotRequest>,
    ) -> Answer<ReleaseSnapshotResponse> {
        let (caller, call) = self.caller(call)?;
        let (at, rights) = (
            self.node.reads.snapshot_id(&call.snapshot)?.pin(),
            caller.rights(&*self.node.reads.latest_view().await?)?,
        );
        // One that this node cannot vouch for is left to expire.
        if !rights.is_admin() && !self.node.reads.pins.check_readable(at.lsn(), &rights)? {
            return Ok(Response::new(ReleaseSnapshotResponse {}));
        }
        let outcome = self
            .node
            .writes
            .submit(caller.request(String::new(), None, Command::ReleaseSnapshot(at)))
            .await?;
        self.node.reads.view_at(outcome.commit.unwrap_or_default().lsn().index()).await?;
        Ok(Response::new(ReleaseSnapshotResponse {}))
    }
}
