//! The gRPC services of `sillage.v1`. They turn calls into the node's requests and reads, and hold
//! no state. Each call logs in first. The leader checks the rights of a request, and a service those
//! of a read.

mod catalog;
mod change;
mod cluster;
mod consumer;
mod gate;
mod health;
mod job;
mod sql;
mod table;

use std::{sync::Arc, time::Duration};

use sillage_capture::EncodedPage;
use sillage_core::{
    Command, Request,
    state::{Rights, View},
};
use sillage_proto::{Error, limits, v1::RequestId};
use tonic::{Response, Status, service::Routes, transport::server::TcpIncoming};

use crate::{
    Failure, life,
    node::{Caller, Node},
};

#[allow(clippy::doc_lazy_continuation)]
mod generated {
    tonic::include_proto!("sillage.v1");
}

type Answer<T> = Result<Response<T>, Status>;

/// Any response whose one field is a `Page`, with that page left as bytes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RawPage {
    #[prost(bytes = "bytes", tag = "1")]
    page: bytes::Bytes,
}

impl From<EncodedPage> for RawPage {
    fn from(page: EncodedPage) -> RawPage {
        RawPage { page: page.bytes.into() }
    }
}

#[derive(Clone)]
struct Api(Arc<Node>, Arc<crate::jobs::Jobs>);

impl Api {
    /// Who makes a call, and its message.
    async fn caller<T>(&self, call: tonic::Request<T>) -> Result<(Caller, T), Error> {
        let ends = call.remote_addr().zip(call.local_addr());
        let is_local = ends.is_some_and(|(theirs, own)| {
            theirs.ip().to_canonical().is_loopback() || theirs.ip() == own.ip()
        });
        let (metadata, _, message) = call.into_parts();
        Ok((
            self.0
                .log_in(metadata.get("authorization").map(|value| value.as_bytes()), is_local)
                .await?,
            message,
        ))
    }

    /// The latest state, the caller's rights in it, and the call's message.
    async fn latest<T>(&self, call: tonic::Request<T>) -> Result<(Arc<View>, Rights, T), Error> {
        let (caller, message) = self.caller(call).await?;
        let view = self.0.latest_view().await?;
        caller.rights(&view).map(|rights| (view, rights, message))
    }

    /// The message of a call that only a member of "sysadmin" may make.
    async fn of_admin<T>(&self, call: tonic::Request<T>) -> Result<T, Error> {
        let (_, rights, message) = self.latest(call).await?;
        rights.require_admin().map(|()| message)
    }
}

impl Caller {
    fn request(&self, database: String, id: Option<RequestId>, command: Command) -> Request {
        Request {
            user: self.name.clone(),
            login: Some(self.login),
            id,
            database,
            context: String::new(),
            command: Some(command),
        }
    }
}

/// The duration in the field `name`, or `default`.
fn duration(
    name: &str,
    given: Option<sillage_proto::Duration>,
    default: Duration,
    range: (Duration, Duration),
) -> Result<Duration, Error> {
    let duration = given.map_or(Ok(default), Duration::try_from);
    let advice = || {
        format!("`{name}` must be from {:?} to {:?}; set it so, or leave it out", range.0, range.1)
    };
    match duration {
        Ok(duration) if duration > range.1 => Err(Error::limit(range.1.as_secs(), advice())),
        Ok(duration) if duration >= range.0 => Ok(duration),
        _ => Err(Error::invalid(advice())),
    }
}

/// Serves calls until the node retires and they have ended.
pub async fn serve(node: Arc<Node>, jobs: Arc<crate::jobs::Jobs>, incoming: TcpIncoming) {
    use generated::{
        catalog_service_server::CatalogServiceServer, change_service_server::ChangeServiceServer,
        cluster_service_server::ClusterServiceServer,
        consumer_service_server::ConsumerServiceServer, job_service_server::JobServiceServer,
        sql_service_server::SqlServiceServer, table_service_server::TableServiceServer,
    };
    let api = Api(node.clone(), jobs);
    let serve = async {
        let routes = health::routes(Some(node.clone()))
            .await?
            .add_service(
                TableServiceServer::new(api.clone())
                    .max_decoding_message_size(limits::REQUEST_BYTES),
            )
            .add_service(
                SqlServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES),
            )
            .add_service(JobServiceServer::new(api.clone()))
            .add_service(CatalogServiceServer::new(api.clone()))
            .add_service(ChangeServiceServer::new(api.clone()))
            .add_service(ConsumerServiceServer::new(api.clone()))
            .add_service(ClusterServiceServer::new(api));
        serve_routes(routes, gate::Gate::open(), incoming, node.retired()).await
    };
    serve.await.unwrap_or_else(|failure| node.fail(failure));
}

/// Serves health, and tells other callers to come back.
pub async fn serve_while_joining(incoming: TcpIncoming) -> Result<(), Failure> {
    serve_routes(
        health::routes(None).await?,
        gate::Gate::closed(),
        incoming,
        std::future::pending(),
    )
    .await
}

async fn serve_routes(
    routes: Routes,
    gate: gate::Gate,
    incoming: TcpIncoming,
    until: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let server =
        life::server().layer(gate).serve_with_incoming_shutdown(routes.prepare(), incoming, until);
    server.await.map_err(Failure::internal)
}
