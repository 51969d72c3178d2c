//! The table of unary RPCs: each request type has its path, its response type and its timeout.
//!
//! Streaming RPCs are not listed, nor are those whose request is assembled from several messages.
//! Their callers name the path themselves.

use prost::Message;

use super::retry::Timeout;
use crate::v1::*;

/// The request message of a unary RPC.
pub(crate) trait Rpc: Message {
    type Response: Message + Default + 'static;
    /// The gRPC path, as `/package.Service/Method`.
    const PATH: &str;
    /// The time limit of one attempt.
    const TIMEOUT: Timeout;
}

macro_rules! rpcs {
    ($($path:literal: $request:ty => $response:ty, $timeout:ident;)*) => {$(
        impl Rpc for $request {
            type Response = $response;
            const PATH: &str = concat!("/sillage.v1.", $path);
            const TIMEOUT: Timeout = Timeout::$timeout;
        }
    )*};
}

rpcs! {
    "CatalogService/CreateDatabase": CreateDatabaseRequest => CreateDatabaseResponse, QUICK;
    "CatalogService/DropDatabase": DropDatabaseRequest => DropDatabaseResponse, QUICK;
    "CatalogService/ListDatabases": ListDatabasesRequest => ListDatabasesResponse, QUICK;
    "CatalogService/ListTables": ListTablesRequest => ListTablesResponse, QUICK;
    "CatalogService/GetTable": GetTableRequest => GetTableResponse, QUICK;
    "CatalogService/ListViews": ListViewsRequest => ListViewsResponse, QUICK;
    "CatalogService/ListPrincipals": ListPrincipalsRequest => ListPrincipalsResponse, QUICK;

    "TableService/Get": GetRequest => GetResponse, PAGE;
    "TableService/Scan": ScanRequest => ScanResponse, PAGE;
    "TableService/CreateSnapshot": CreateSnapshotRequest => CreateSnapshotResponse, QUICK;
    "TableService/ReadSnapshot": ReadSnapshotRequest => ReadSnapshotResponse, PAGE;
    "TableService/ReleaseSnapshot": ReleaseSnapshotRequest => ReleaseSnapshotResponse, QUICK;

    "ChangeService/ListInstances": ListInstancesRequest => ListInstancesResponse, QUICK;
    "ChangeService/GetBounds": GetBoundsRequest => GetBoundsResponse, QUICK;
    "ChangeService/MapTimeToLsn": MapTimeToLsnRequest => MapTimeToLsnResponse, QUICK;
    "ChangeService/MapLsnToTime": MapLsnToTimeRequest => MapLsnToTimeResponse, QUICK;
    "ChangeService/CleanUp": CleanUpRequest => CleanUpResponse, QUICK;

    "ConsumerService/CreateConsumer": CreateConsumerRequest => CreateConsumerResponse, QUICK;
    "ConsumerService/AcquireConsumer": AcquireConsumerRequest => AcquireConsumerResponse, QUICK;
    "ConsumerService/ReleaseConsumer": ReleaseConsumerRequest => ReleaseConsumerResponse, QUICK;
    "ConsumerService/CommitPosition": CommitPositionRequest => CommitPositionResponse, QUICK;
    "ConsumerService/SeekConsumer": SeekConsumerRequest => SeekConsumerResponse, QUICK;
    "ConsumerService/PauseConsumer": PauseConsumerRequest => PauseConsumerResponse, QUICK;
    "ConsumerService/AcceptGap": AcceptGapRequest => AcceptGapResponse, QUICK;
    "ConsumerService/GetConsumer": GetConsumerRequest => GetConsumerResponse, QUICK;
    "ConsumerService/ListConsumers": ListConsumersRequest => ListConsumersResponse, QUICK;
    "ConsumerService/DropConsumer": DropConsumerRequest => DropConsumerResponse, QUICK;

    "TopicService/AddTopics": AddTopicsRequest => AddTopicsResponse, PAGE;
    "TopicService/ListTopics": ListTopicsRequest => ListTopicsResponse, PAGE;
    "TopicService/DropTopics": DropTopicsRequest => DropTopicsResponse, QUICK;
    "TopicService/AcceptTopicGap": AcceptTopicGapRequest => AcceptTopicGapResponse, PAGE;

    "JobService/CheckJob": CheckJobRequest => CheckJobResponse, ALL_DATA;
    "JobService/AddJob": AddJobRequest => AddJobResponse, ALL_DATA;
    "JobService/AlterJob": AlterJobRequest => AlterJobResponse, ALL_DATA;
    "JobService/ListJobs": ListJobsRequest => ListJobsResponse, QUICK;
    "JobService/ControlJob": ControlJobRequest => ControlJobResponse, ALL_DATA;
    "JobService/DropJob": DropJobRequest => DropJobResponse, ALL_DATA;
    "JobService/VerifyJob": VerifyJobRequest => VerifyJobResponse, ALL_DATA;

    "ClusterService/GetStatus": GetStatusRequest => GetStatusResponse, QUICK;
    "ClusterService/AddMember": AddMemberRequest => AddMemberResponse, MEMBERS;
    "ClusterService/RemoveMember": RemoveMemberRequest => RemoveMemberResponse, MEMBERS;
    "ClusterService/TransferLeadership":
        TransferLeadershipRequest => TransferLeadershipResponse, MEMBERS;
    "ClusterService/CompareReplicas": CompareReplicasRequest => CompareReplicasResponse, ALL_DATA;

    "MonitorService/GetOverview": GetOverviewRequest => GetOverviewResponse, QUICK;
}
