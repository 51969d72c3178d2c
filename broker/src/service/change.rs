//! `ChangeService`: pages and subscriptions of changes, their bounds, times and LSNs, cleanup, and undo.

use std::time::Duration;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use sillage_capture::{Changes, Limits, Query, Selection};
use sillage_core::state::View;
use sillage_proto::{Error, Lsn, limits, v1::*};
use sillage_storage::fault::Fault;
use tonic::{Request, Response, Status};

use super::{Answer, Api, RawPage, duration, generated::change_service_server::ChangeService};
use crate::{
    node::{Follow, cleanup},
    undo,
};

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
    selection: Selection,
    from: Option<Start>,
    to: Option<End>,
    mode: i32,
    limits: Option<PageLimits>,
    filters: Vec<ChangeFilter>,
) -> Result<Query, Error> {
    Ok(Query {
        selection,
        from: from.unwrap_or_default(),
        to,
        mode: known("mode", mode)?,
        limits: Limits::new(limits)?,
        filters: sillage_core::read_filters(filters),
        gap_stop: None,
        shards: None,
    })
}

pub(super) fn wait(given: Option<sillage_proto::Duration>) -> Result<Duration, Error> {
    duration("wait", given, Duration::ZERO, (Duration::ZERO, limits::WAIT))
}

impl Api {
    /// Reads a database's change tables once they hold all that `view` does.
    async fn captured<T: Send + 'static>(
        &self,
        view: &View,
        database: String,
        read: impl FnOnce(&Changes, String) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        self.node.reads.capture_through(&database, view.lsn.index()).await?;
        self.node.reads.read_changes(|changes| read(changes, database)).await
    }
}

#[tonic::async_trait]
impl ChangeService for Api {
    async fn read_changes(&self, call: Request<ReadChangesRequest>) -> Answer<RawPage> {
        let (caller, call) = self.caller(call)?;
        let selection = Selection { database: call.database, instances: call.instances };
        let query = query(selection, call.from, call.to, call.mode, call.limits, call.filters)?;
        let freshness = known("freshness", call.freshness)?;
        let mut follow = Follow::new(self.node.clone(), caller, query, Changes::read, freshness);
        Ok(Response::new(follow.next(wait(call.wait)?).await?.into()))
    }

    type SubscribeStream = BoxStream<'static, Result<RawPage, Status>>;

    async fn subscribe(&self, call: Request<SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        let (caller, call) = self.caller(call)?;
        let range = (LEAST_HEARTBEAT, limits::WAIT);
        let heartbeat = duration("heartbeat", call.heartbeat, DEFAULT_HEARTBEAT, range)?;
        let selection = Selection { database: call.database, instances: call.instances };
        let query = query(selection, call.from, call.to, call.mode, call.limits, call.filters)?;
        let freshness = known("freshness", call.freshness)?;
        let mut follow = Follow::new(self.node.clone(), caller, query, Changes::read, freshness);
        let message = "this node serves 10,000 subscriptions; try another, or add a replica";
        let busy = |_| Error::new(ErrorReason::Overloaded, message);
        let seat = self.node.subscriptions.clone().try_acquire_owned().map_err(busy)?;
        let first = follow.next(Duration::ZERO).await?;
        let rest = stream::try_unfold(
            (follow, first.0.last, seat),
            move |(mut follow, ended, seat)| async move {
                if ended {
                    return Ok(None);
                }
                let page = follow.next(heartbeat).await?;
                let ended = page.0.last;
                Ok(Some((page.into(), (follow, ended, seat))))
            },
        );
        Ok(Response::new(stream::iter([Ok(first.into())]).chain(rest).boxed()))
    }

    async fn list_instances(
        &self,
        call: Request<ListInstancesRequest>,
    ) -> Answer<ListInstancesResponse> {
        let (view, rights, ListInstancesRequest { database: name }) = self.latest(call).await?;
        let database = view.catalog.database(&name)?;
        let is_readable = |(id, instance): &(u32, Instance)| {
            let schema = instance.schema.as_ref();
            let def = schema.and_then(|schema| database.instance(&schema.instance).ok());
            rights.is_admin()
                || def.is_some_and(|def| def.id == *id && rights.on_changes(database, def).is_ok())
        };
        let instances =
            self.captured(&view, name, |changes, name| changes.instances(&name)).await?;
        let with_retention = |(id, instance)| Instance {
            retention: database.retentions.get(&id).copied(),
            ..instance
        };
        let instances = instances.into_iter().filter(is_readable).map(with_retention).collect();
        Ok(Response::new(ListInstancesResponse { instances }))
    }

    async fn get_bounds(&self, call: Request<GetBoundsRequest>) -> Answer<GetBoundsResponse> {
        let (view, rights, GetBoundsRequest { database, instances }) = self.latest(call).await?;
        rights.on_instances(view.catalog.database(&database)?, &instances)?;
        let bounds =
            |changes: &Changes, database| changes.bounds(&Selection { database, instances });
        Ok(Response::new(self.captured(&view, database, bounds).await?))
    }

    async fn map_time_to_lsn(
        &self,
        call: Request<MapTimeToLsnRequest>,
    ) -> Answer<MapTimeToLsnResponse> {
        let (view, _, MapTimeToLsnRequest { database, relation, time }) = self.latest(call).await?;
        let time = time.ok_or_else(|| Error::invalid("`time` is not set; set it"))?;
        let relation = known("relation", relation)?;
        let map = move |changes: &Changes, name: String| changes.time_to_lsn(&name, relation, time);
        let lsn = self.captured(&view, database, map).await?;
        Ok(Response::new(MapTimeToLsnResponse { lsn: lsn.map(|lsn| lsn.to_string()) }))
    }

    async fn map_lsn_to_time(
        &self,
        call: Request<MapLsnToTimeRequest>,
    ) -> Answer<MapLsnToTimeResponse> {
        let (view, _, call) = self.latest(call).await?;
        let (lsn, database) = (call.lsn.parse::<Lsn>()?, call.database);
        let map = move |changes: &Changes, name: String| changes.lsn_to_time(&name, lsn);
        let time = self.captured(&view, database, map).await?;
        Ok(Response::new(MapLsnToTimeResponse { time }))
    }

    type UndoStream = BoxStream<'static, Result<UndoResponse, Status>>;

    async fn undo(&self, call: Request<UndoRequest>) -> Answer<Self::UndoStream> {
        let (view, rights, UndoRequest { database, lsn }) = self.latest(call).await?;
        let script = undo::script(&self.jobs, (view, rights), &database, lsn.parse()?).await?;
        let parts = stream::try_unfold(script, |mut script| async move {
            Ok(script.next_part()?.map(|part| (part, script)))
        });
        Ok(Response::new(parts.boxed()))
    }

    async fn clean_up(&self, call: Request<CleanUpRequest>) -> Answer<CleanUpResponse> {
        let (view, rights, CleanUpRequest { database, instances, before_lsn, force }) =
            self.latest(call).await?;
        let known = view.catalog.database(&database)?;
        if let Err(denied) = rights.on_database(Privilege::Control, known) {
            instances.first().ok_or(denied)?;
            instances
                .iter()
                .try_for_each(|name| rights.owns_instance(known, known.instance(name)?))?;
        }
        let removed =
            cleanup::run_before(&self.node, &database, &instances, before_lsn.parse()?, force)
                .await?;
        Ok(Response::new(CleanUpResponse { removed }))
    }
}
