//! Finds the commit that a time means, and takes snapshots of the past.
//!
//! A time is settled once no commit up to it can still arrive. A later commit proves that. Where there is
//! none, the leader's clock does for hosted tables, and for mirrors the source's word that it has come so far.

use std::{sync::Arc, time::Duration};

use sillage_capture::{SnapshotId, token::Token};
use sillage_core::{
    Command, CreateSnapshot, Request,
    state::{
        Rights, View,
        past::{self, History, Moment},
    },
};
use sillage_log::{
    Id, Mark,
    time::{self, Micros},
};
use sillage_proto::{
    Error, Lsn, Reason, Result, excerpt,
    v1::{self, JobState, ListJobsRequest, ListJobsResponse, Start, create_snapshot_request::At},
};
use tokio::time::{Instant, sleep};

use crate::{
    jobs::Jobs,
    node::{Node, changes::settle, now},
    peer::{self, wire::JobRequest},
};

/// How long a source is waited for, to come as far as a time.
const SOURCE_PATIENCE: Duration = Duration::from_secs(10);
const SOURCE_POLL: Duration = Duration::from_millis(100);

async fn look(
    node: &Node,
    database: &str,
    source: Option<Id>,
    time: Micros,
) -> Result<(Arc<View>, Lsn, bool)> {
    let (view, name) = (node.reads.catch_up(database).await?, database.to_owned());
    let find = move |changes: &_| {
        let (lsn, is_proven) =
            past::commit_at(&view, changes, (view.catalog.database(&name)?, source), time)?;
        Ok((view, lsn, is_proven))
    };
    node.reads.read_changes(find).await
}

/// The last commit at `time`, by the clock of `source` or else the cluster's, and a view that has it.
pub async fn commit_at(
    jobs: &Arc<Jobs>,
    database: &str,
    source: Option<Id>,
    time: Micros,
) -> Result<(Arc<View>, Lsn)> {
    let (node, at, deadline) =
        (&jobs.node, time::to_timestamp(time), Instant::now() + SOURCE_PATIENCE);

    let mut is_settled = false;
    loop {
        let (view, lsn, is_proven) = look(node, database, source, time).await?;
        let future =
            |what: String| Err(Error::new(Reason::LsnInFuture, what).with("max_lsn", view.lsn));
        if is_proven || is_settled {
            return Ok((view, lsn));
        }
        let job = source.and_then(|id| view.catalog.database(database).ok()?.job(id));
        let is_near = time <= now().wall + time::span(SOURCE_PATIENCE) / 2;
        let Some(job) = job.filter(|_| is_near) else {
            is_settled =
                source.is_none() && settle(node, database, &Start::time(at), None).await? > time;
            if is_settled {
                continue;
            }
            return future(format!(
                "{at} is in the future; name an earlier time, or an LSN up to {}",
                view.lsn
            ));
        };
        let list = JobRequest::List(ListJobsRequest { database: Some(database.into()) });
        let list = peer::decode::<ListJobsResponse>(jobs.ask_leader(list).await?)?.jobs.into_iter();
        let mut own =
            list.filter(|entry| entry.job.as_ref().is_some_and(|own| own.name == job.job.name));
        let status = own.find_map(|entry| entry.status).unwrap_or_default();
        is_settled = status.reached_time.is_some_and(|reached| time::floor(reached) > time);
        let is_idle = matches!(status.state(), JobState::Paused | JobState::Stopped);
        if !is_settled && (is_idle || Instant::now() > deadline) {
            let (name, state) =
                (excerpt(&job.job.name), if is_idle { "does not run" } else { "lags" });
            return future(format!(
                "source {name} {state}, and may lack transactions from before {at}; let it catch up, or \
                 name an earlier time, or an LSN up to {}",
                view.lsn
            ));
        } else if !is_settled {
            sleep(SOURCE_POLL).await;
        }
    }
}

/// The tables as of a moment, as the API describes them. Fails unless each can be read then.
async fn describe(
    node: &Arc<Node>,
    (view, rights): (Arc<View>, &Rights),
    (database, tables): (&str, &[String]),
    moment: Moment,
) -> Result<Vec<v1::Table>> {
    node.reads.capture_through(database, view.lsn.index()).await?;
    let (database, tables) = (view.catalog.database(database)?.clone(), tables.to_vec());
    let (rights, memory) = (rights.clone(), node.memory.clone());
    let describe = move |changes: &_| {
        let open = |name: &String| {
            let table = (&*database, database.table(name)?);
            Ok(History::open(&view, changes, table, Some(moment), (&rights, &memory))?
                .describe(&database))
        };
        tables.iter().map(open).collect()
    };
    node.reads.read_changes(describe).await
}

/// Takes a snapshot now, which shows its tables as of `at`. `request` lacks its command.
pub async fn snapshot(
    jobs: &Arc<Jobs>,
    request: Request,
    mut create: CreateSnapshot,
    (at, rights): (At, &Rights),
) -> Result<v1::Snapshot> {
    let (node, name) = (&jobs.node, request.database.clone());
    let view = node.reads.latest_view().await?;
    let (database, mut sources) = (view.catalog.database(&name)?, Vec::new());
    for table in &create.tables {
        past::check_readable(database, database.table(table)?, rights)?;
        sources.push(database.table(table)?.def.source);
    }
    sources.dedup();
    let (view, moment) = match (at, &sources[..]) {
        (At::Lsn(lsn), _) => (view, Moment { lsn: lsn.parse()?, time: None }),
        (At::Time(at), [] | [_]) => {
            let (view, lsn) =
                commit_at(jobs, &name, sources.pop().flatten(), time::floor(at)).await?;
            (view, Moment { lsn, time: Some(time::floor(at)) })
        }
        (At::Time(_), _) => {
            let message = "the tables have different clocks, as they are not all hosted or all of one \
                           source; name an LSN, or take a snapshot for each";
            return Err(Error::invalid(message));
        }
    };
    let tables = describe(node, (view, rights), (&name, &create.tables), moment).await?;
    let at = Mark::end_of(moment.lsn);
    create.past = Some(at);
    let request = Request { command: Some(Command::CreateSnapshot(create)), ..request };
    let taken = node.writes.submit(request).await?.commit;
    let id = SnapshotId { history: node.reads.changes.history(), at, taken }.to_token();
    Ok(v1::Snapshot { id, lsn: moment.lsn.to_string(), tables })
}
