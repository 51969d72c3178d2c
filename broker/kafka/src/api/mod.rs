//! The requests that a broker answers. Each function reads its request and writes its response, field by field, in
//! the order of Kafka's protocol guide.

mod ahead;
mod call;
mod fetch;
mod groups;
mod metadata;
mod offsets;
mod writes;

pub use call::{Call, Server};
use sillage_memory::Lease;
use sillage_proto::{Error, Reason, Result};

use crate::{
    code,
    wire::{Reader, Writer},
};

#[derive(Clone, Copy, PartialEq)]
#[allow(clippy::enum_variant_names)]
pub enum Api {
    Produce = 0,
    Fetch = 1,
    ListOffsets = 2,
    Metadata = 3,
    OffsetCommit = 8,
    OffsetFetch = 9,
    FindCoordinator = 10,
    JoinGroup = 11,
    Heartbeat = 12,
    LeaveGroup = 13,
    SyncGroup = 14,
    DescribeGroups = 15,
    ListGroups = 16,
    SaslHandshake = 17,
    ApiVersions = 18,
    CreateTopics = 19,
    InitProducerId = 22,
    DescribeConfigs = 32,
    SaslAuthenticate = 36,
    DeleteGroups = 42,
}

/// Each request, with its first version and its last. librdkafka reads nothing from a broker that lacks `Produce`.
const OFFERED: [(Api, i16, i16); 20] = [
    (Api::Produce, 3, 8),
    (Api::Fetch, 4, 11),
    (Api::ListOffsets, 1, 5),
    (Api::Metadata, 0, 8),
    (Api::OffsetCommit, 2, 7),
    (Api::OffsetFetch, 1, 5),
    (Api::FindCoordinator, 0, 2),
    (Api::JoinGroup, 0, 5),
    (Api::Heartbeat, 0, 3),
    (Api::LeaveGroup, 0, 3),
    (Api::SyncGroup, 0, 3),
    (Api::DescribeGroups, 0, 4),
    (Api::ListGroups, 0, 2),
    (Api::SaslHandshake, 0, 1),
    (Api::ApiVersions, 0, 3),
    (Api::CreateTopics, 2, 4),
    (Api::InitProducerId, 0, 1),
    (Api::DescribeConfigs, 1, 2),
    (Api::SaslAuthenticate, 0, 1),
    (Api::DeleteGroups, 0, 1),
];

impl Api {
    /// `ApiVersions` has an answer in every version.
    pub fn find(key: i16, version: i16) -> Result<Api> {
        let fits = |(api, first, last): &(Api, i16, i16)| {
            *api as i16 == key && ((first..=last).contains(&&version) || *api == Api::ApiVersions)
        };
        let unknown = || {
            Error::new(
                Reason::Unsupported,
                format!(
                    "the request {key} of version {version} is not offered; let the client ask for the versions"
                ),
            )
        };
        OFFERED.into_iter().find(fits).map(|(api, ..)| api).ok_or_else(unknown)
    }
}

pub fn versions(out: &mut Writer) {
    let each = |out: &mut Writer, (api, first, last): (Api, i16, i16)| {
        _ = out.i16(api as i16).i16(first).i16(last)
    };
    match out.version {
        // In the flexible encoding an array's length is one more, and each struct ends with a count of tagged fields.
        3 => {
            out.i16(code::NONE).i8(OFFERED.len() as i8 + 1);
            for api in OFFERED {
                each(out, api);
                out.i8(0);
            }
            out.i32(0).i8(0);
        }
        version => {
            let is_known = (0..3).contains(&version);
            out.i16(if is_known { code::NONE } else { code::UNSUPPORTED_VERSION })
                .i32(OFFERED.len() as i32);
            OFFERED.into_iter().for_each(|api| each(out, api));
            out.throttle_since(if is_known { 1 } else { i16::MAX });
        }
    }
}

/// Answers a request of a user who has logged in. The lease lasts until the response is sent.
pub async fn answer(
    api: Api,
    call: Call<'_>,
    request: &mut Reader,
    mut response: Writer,
) -> Result<(Writer, Lease)> {
    let out = &mut response;
    match api {
        Api::Fetch => return fetch::fetch(&call, request, response).await,
        Api::ListOffsets => fetch::list_offsets(&call, request, out).await?,
        Api::Metadata => metadata::metadata(&call, request, out).await?,
        Api::FindCoordinator => metadata::find_coordinator(&call, request, out)?,
        Api::DescribeConfigs => metadata::describe_configs(&call, request, out).await?,
        Api::OffsetCommit => offsets::commit(&call, request, out).await?,
        Api::OffsetFetch => offsets::fetch(&call, request, out).await?,
        Api::JoinGroup => groups::join(&call, request, out).await?,
        Api::SyncGroup => groups::sync(&call, request, out).await?,
        Api::Heartbeat => groups::heartbeat(&call, request, out).await?,
        Api::LeaveGroup => groups::leave(&call, request, out).await?,
        Api::DescribeGroups => groups::describe(&call, request, out).await?,
        Api::ListGroups => groups::list(&call, out).await?,
        Api::DeleteGroups => groups::delete(&call, request, out).await?,
        Api::Produce => writes::produce(request, out)?,
        Api::CreateTopics => writes::create_topics(request, out)?,
        Api::InitProducerId => writes::init_producer_id(out),
        Api::ApiVersions | Api::SaslHandshake | Api::SaslAuthenticate => {}
    }
    Ok((response, call.lease))
}
