//! The gRPC services of `sillage.v1`, one file for each, and the service that peers call.
//!
//! A service holds no state: it turns a call into a request for the leader, or into a read of this
//! node. The caller has logged in before the call arrives here. The leader checks the rights of a
//! request, but the service itself must check the rights of a read.

mod catalog;
mod change;
mod cluster;
mod consumer;
mod gate;
mod group;
mod health;
mod job;
mod monitor;
pub mod peer;
mod pull;
mod room;
mod sql;
mod table;
mod topic;

use std::{sync::Arc, time::Duration};

use sillage_core::{
    Command, Request,
    state::{Rights, View},
};
use sillage_memory::{Lease, Leased};
use sillage_proto::{Error, Reason, limits, v1::RequestId};
use tonic::{Response, Status, service::Routes};
use tower::Layer;

use crate::{
    Failure,
    jobs::Jobs,
    monitor::Monitor,
    node::{Caller, LeasedPage, Node},
};

#[allow(clippy::doc_lazy_continuation)]
mod generated {
    tonic::include_proto!("sillage.v1");
}

pub use room::{Held, Room};

type Answer<T> = Result<Response<T>, Status>;

/// Any response whose one field is a `Page`, with that page left as bytes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RawPage {
    #[prost(bytes = "bytes", tag = "1")]
    page: bytes::Bytes,
}

impl From<LeasedPage> for RawPage {
    fn from((page, lease): LeasedPage) -> RawPage {
        RawPage { page: bytes::Bytes::from_owner(Leased { bytes: page.bytes, lease }) }
    }
}

/// An answer that keeps a lease until it has been encoded.
fn leased<T>(message: T, lease: Lease) -> Answer<T> {
    let mut answer = Response::new(message);
    answer.extensions_mut().insert(Arc::new(lease));
    Ok(answer)
}

#[derive(Clone)]
pub struct Api {
    pub node: Arc<Node>,
    pub jobs: Arc<Jobs>,
    pub monitor: Arc<Monitor>,
}

impl Api {
    /// Who makes a call, and its message.
    fn caller<T>(&self, call: tonic::Request<T>) -> Result<(Caller, T), Error> {
        let (_, mut extensions, message) = call.into_parts();
        let stranger = || Error::new(Reason::Internal, "the call has not logged in; report this");
        Ok((extensions.remove().ok_or_else(stranger)?, message))
    }

    /// The latest state, the caller's rights in it, and the call's message.
    async fn latest<T>(&self, call: tonic::Request<T>) -> Result<(Arc<View>, Rights, T), Error> {
        let (caller, message) = self.caller(call)?;
        let view = self.node.reads.latest_view().await?;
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

/// All the services, behind their gate.
pub type Services = gate::Gated<Routes>;

/// With no `api`, they serve health and tell other callers to come back.
pub async fn services(api: Option<Api>) -> Result<Services, Failure> {
    use generated::{
        catalog_service_server::CatalogServiceServer, change_service_server::ChangeServiceServer,
        cluster_service_server::ClusterServiceServer,
        consumer_service_server::ConsumerServiceServer, job_service_server::JobServiceServer,
        monitor_service_server::MonitorServiceServer, sql_service_server::SqlServiceServer,
        table_service_server::TableServiceServer, topic_service_server::TopicServiceServer,
    };
    let routes = health::routes(api.as_ref().map(|api| api.node.clone())).await?;
    let Some(api) = api else { return Ok(gate::Gate::closed().layer(routes.prepare())) };
    let gate = gate::Gate::open(&api.node.memory);
    let most = limits::REQUEST_BYTES;
    let routes = routes
        .add_service(TableServiceServer::new(api.clone()).max_decoding_message_size(most))
        .add_service(SqlServiceServer::new(api.clone()).max_decoding_message_size(most))
        .add_service(JobServiceServer::new(api.clone()))
        .add_service(CatalogServiceServer::new(api.clone()))
        .add_service(ChangeServiceServer::new(api.clone()))
        .add_service(ConsumerServiceServer::new(api.clone()))
        .add_service(TopicServiceServer::new(api.clone()))
        .add_service(MonitorServiceServer::new(api.clone()))
        .add_service(ClusterServiceServer::new(api));
    Ok(gate.layer(routes.prepare()))
}
