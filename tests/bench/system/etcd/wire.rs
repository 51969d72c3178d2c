//! The few messages of etcd's v3 API that the benchmark uses, with only the fields that it uses.
//! The tags are those of `etcdserverpb/rpc.proto` and `mvccpb/kv.proto`. A `oneof` of which one case
//! is used is an optional field, which is the same on the wire.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tonic::{Request, Status, Streaming, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

#[derive(Clone, Message)]
pub struct PutRequest {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Clone, Message)]
pub struct TxnRequest {
    #[prost(message, repeated, tag = "2")]
    pub success: Vec<RequestOp>,
}

#[derive(Clone, Message)]
pub struct RequestOp {
    #[prost(message, optional, tag = "2")]
    pub request_put: Option<PutRequest>,
}

#[derive(Message)]
pub struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub limit: i64,
}

#[derive(Message)]
pub struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    pub kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
}

#[derive(Message)]
pub struct WatchRequest {
    #[prost(message, optional, tag = "1")]
    pub create_request: Option<WatchCreateRequest>,
}

#[derive(Message)]
pub struct WatchCreateRequest {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub start_revision: i64,
}

#[derive(Message)]
pub struct WatchResponse {
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}

#[derive(Message)]
pub struct Event {
    #[prost(message, required, tag = "2")]
    pub kv: KeyValue,
}

#[derive(Message)]
pub struct StatusResponse {
    #[prost(message, required, tag = "1")]
    pub header: ResponseHeader,
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    #[prost(uint64, tag = "6")]
    pub raft_term: u64,
}

#[derive(Message)]
pub struct ResponseHeader {
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
}

pub async fn put(channel: &Channel, request: PutRequest) -> Result<(), Status> {
    unary(channel, "/etcdserverpb.KV/Put", request).await
}

pub async fn txn(channel: &Channel, request: TxnRequest) -> Result<(), Status> {
    unary(channel, "/etcdserverpb.KV/Txn", request).await
}

pub async fn range(channel: &Channel, request: RangeRequest) -> Result<RangeResponse, Status> {
    unary(channel, "/etcdserverpb.KV/Range", request).await
}

pub async fn status(channel: &Channel) -> Result<StatusResponse, Status> {
    unary(channel, "/etcdserverpb.Maintenance/Status", ()).await
}

pub async fn watch(
    channel: &Channel,
    create: WatchCreateRequest,
) -> Result<Streaming<WatchResponse>, Status> {
    let request = WatchRequest { create_request: Some(create) };
    let requests = Request::new(stream::iter([request]).chain(stream::pending()));
    let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
    Ok(ready(channel).await?.streaming(requests, path, ProstCodec::default()).await?.into_inner())
}

async fn unary<R: Message + Default + 'static>(
    channel: &Channel,
    path: &'static str,
    request: impl Message + 'static,
) -> Result<R, Status> {
    let (request, path) = (Request::new(request), PathAndQuery::from_static(path));
    Ok(ready(channel).await?.unary(request, path, ProstCodec::default()).await?.into_inner())
}

async fn ready(channel: &Channel) -> Result<Grpc<Channel>, Status> {
    let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(usize::MAX);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    Ok(grpc)
}
