//! `ChangeService`.

use std::time::Duration;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use sillage_capture::{Limits, Query, Source};
use sillage_proto::{Error, Lsn, limits, v1::*};
use tonic::{Request, Response, Status};

use super::{Answer, Api, RawPage, duration, generated::change_service_server::ChangeService};
use crate::node::Follow;

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(5);
const LEAST_HEARTBEAT: Duration = Duration::from_millis(10);

/// A value from a later release must not be read as the default.
fn known<E: TryFrom<i32>>(field: &str, number: i32) -> Result<E, Error> {
    E::try_from(number).map_err(|_| {
        Error::invalid(format!(
            "this release knows no `{field}` {number}; choose another, or upgrade the cluster"
        ))
    })
}

pub(super) fn query(
    source: Source,
    from: Option<Start>,
    to: Option<End>,
    mode: i32,
    limits: Option<PageLimits>,
) -> Result<Query, Error> {
    Ok(Query {
        source,
        from: from.unwrap_or_default(),
        to,
        mode: known("mode", mode)?,
        limits: Limits::new(limits)?,
    })
}

pub(super) fn wait(given: Option<sillage_proto::Duration>) -> Result<Duration, Error> {
    duration("wait", given, Duration::ZERO, (Duration::ZERO, limits::WAIT))
}

#[tonic::async_trait]
impl ChangeService for Api {
    async fn read_changes(&self, call: Request<ReadChangesRequest>) -> Answer<RawPage> {
        let call = call.into_inner();
        let source = Source { database: call.database, instances: call.instances };
        let query = query(source, call.from, call.to, call.mode, call.limits)?;
        let mut follow = Follow::new(self.0.clone(), query, known("freshness", call.freshness)?);
        Ok(Response::new(follow.next(wait(call.wait)?).await?.into()))
    }

    type SubscribeStream = BoxStream<'static, Result<RawPage, Status>>;

    async fn subscribe(&self, call: Request<SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        let call = call.into_inner();
        let heartbeat = duration(
            "heartbeat",
            call.heartbeat,
            DEFAULT_HEARTBEAT,
            (LEAST_HEARTBEAT, limits::WAIT),
        )?;
        let source = Source { database: call.database, instances: call.instances };
        let query = query(source, call.from, call.to, call.mode, call.limits)?;
        let mut follow = Follow::new(self.0.clone(), query, known("freshness", call.freshness)?);
        let busy = |_| {
            Error::new(
                ErrorReason::Overloaded,
                "this node serves 10,000 subscriptions; try another, or add a replica",
            )
        };
        let seat = self.0.subscriptions.clone().try_acquire_owned().map_err(busy)?;
        let first = follow.next(Duration::ZERO).await?;
        let rest = stream::try_unfold(
            (follow, first.last, seat),
            move |(mut follow, ended, seat)| async move {
                if ended {
                    return Ok(None);
                }
                let page = follow.next(heartbeat).await?;
                let ended = page.last;
                Ok(Some((page.into(), (follow, ended, seat))))
            },
        );
        Ok(Response::new(stream::iter([Ok(first.into())]).chain(rest).boxed()))
    }

    async fn list_instances(
        &self,
        call: Request<ListInstancesRequest>,
    ) -> Answer<ListInstancesResponse> {
        let name = call.into_inner().database;
        let database = self.0.catch_up(&name).await?.catalog.database(&name)?.clone();
        let instances = self.0.read_changes(move |changes| changes.instances(&name)).await?;
        let with_retention = |(id, instance)| Instance {
            retention: database.retentions.get(&id).copied(),
            ..instance
        };
        let instances = instances.into_iter().map(with_retention).collect();
        Ok(Response::new(ListInstancesResponse { instances }))
    }

    async fn get_bounds(&self, call: Request<GetBoundsRequest>) -> Answer<GetBoundsResponse> {
        let GetBoundsRequest { database, instances } = call.into_inner();
        Ok(Response::new(
            self.0
                .read_latest(database, |changes, database| {
                    changes.bounds(&Source { database, instances })
                })
                .await?,
        ))
    }

    async fn map_time_to_lsn(
        &self,
        call: Request<MapTimeToLsnRequest>,
    ) -> Answer<MapTimeToLsnResponse> {
        let MapTimeToLsnRequest { database, relation, time } = call.into_inner();
        let time = time.ok_or_else(|| Error::invalid("`time` is not set; set it"))?;
        let relation = known("relation", relation)?;
        let lsn = self
            .0
            .read_latest(database, move |changes, database| {
                changes.time_to_lsn(&database, relation, time)
            })
            .await?;
        Ok(Response::new(MapTimeToLsnResponse { lsn: lsn.map(|lsn| lsn.to_string()) }))
    }

    async fn map_lsn_to_time(
        &self,
        call: Request<MapLsnToTimeRequest>,
    ) -> Answer<MapLsnToTimeResponse> {
        let (lsn, database) = (call.get_ref().lsn.parse::<Lsn>()?, call.into_inner().database);
        let time = self
            .0
            .read_latest(database, move |changes, database| changes.lsn_to_time(&database, lsn))
            .await?;
        Ok(Response::new(MapLsnToTimeResponse { time }))
    }

    async fn clean_up(&self, call: Request<CleanUpRequest>) -> Answer<CleanUpResponse> {
        let CleanUpRequest { database, instances, before_lsn, force } = call.into_inner();
        let removed =
            self.0.clean_up_before(&database, &instances, before_lsn.parse()?, force).await?;
        Ok(Response::new(CleanUpResponse { removed }))
    }
}
