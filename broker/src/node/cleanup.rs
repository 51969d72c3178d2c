//! Runs cleanup, which removes the changes that retention has let go.
//!
//! What to remove is computed from this node's change tables, and sent to the leader as a request.
//! The leader rejects that request if a consumer, a snapshot or another cleanup has crossed it, and
//! it is then computed again.

use std::sync::Arc;

use sillage_capture::{Changes, Rules};
use sillage_core::{CleanUp, Command, Request, state::View};
use sillage_log::{Cleanup, time::Micros};
use sillage_proto::{Lsn, Reason, Result};
use sillage_storage::fault::Fault;
use tokio::time::Instant;

use super::{Node, PATIENCE, now, reads::Reads};

/// The rules of a database, with the holds of its topics and groups.
fn rules(reads: &Reads, view: &View, database: &str) -> Result<Rules, Fault> {
    let mut rules = view.rules(database, &reads.pins)?;
    sillage_topic::add_holds(&reads.topics, view, &mut rules).map(|()| rules)
}

async fn submit(node: &Node, view: &Arc<View>, database: &str, cleanup: Cleanup) -> Result<Lsn> {
    let (topics, own) = (node.reads.topics.clone(), view.clone());
    let count = move || Ok((sillage_topic::floors(&topics, &own, &cleanup)?, cleanup));
    let (floors, cleanup) = node.reads.read_disk(count).await?;
    let command = Command::CleanUp(CleanUp { cleanup, rules_at: view.lsn.index(), floors });
    let outcome = node.writes.submit(Request::of_cluster(database, command)).await?;
    Ok(outcome.commit.unwrap_or_default().lsn())
}

/// What is due at `time` in each database.
async fn due(node: &Node, view: &Arc<View>, time: Micros) -> Result<Vec<(String, Cleanup)>> {
    let (view, reads) = (view.clone(), node.reads.clone());
    let find = move |changes: &Changes| {
        let mut due = Vec::new();
        for database in view.catalog.databases().filter(|database| database.capture_enabled) {
            let rules = rules(&reads, &view, &database.name);
            match rules.and_then(|rules| changes.cleanup_due(&rules, time)) {
                Ok(cleanup) => due.extend(cleanup.map(|cleanup| (database.name.clone(), cleanup))),
                // The log reader may not know the database yet.
                Err(Fault::Refused(_)) => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(due)
    };
    node.reads.read_changes(find).await
}

/// The time that at least half of the members who answer have reached. So one clock that is
/// ahead removes nothing early, and one that is behind holds nothing up.
async fn agreed_time(node: &Node, own: Micros) -> Micros {
    let members = node.membership.survey().await;
    let mut clocks: Vec<_> =
        members.into_iter().filter_map(|(_, greeting)| greeting?.clock).collect();
    clocks.sort_unstable();
    clocks.get(clocks.len().saturating_sub(1) / 2).map_or(own, |&middle| middle.min(own))
}

pub async fn run_due(node: &Node) {
    let own = node.membership.cleanup_clock.lock().read(now());
    let run = async {
        if !node.raft.leads() || due(node, &node.reads.own_view(), own).await?.is_empty() {
            return Ok(());
        }
        let (time, view) = (agreed_time(node, own).await, node.reads.own_view());
        for (database, cleanup) in due(node, &view, time).await? {
            if let Err(error) = submit(node, &view, &database, cleanup).await {
                tracing::debug!(database, "cleanup is put off: {error}");
            }
        }
        Ok::<_, sillage_proto::Error>(())
    };
    run.await.unwrap_or_else(|error| tracing::warn!("cleanup failed: {error}"));
}

/// Lets go of the dropped instances that no named consumer has to read, or can hold any longer.
pub async fn release_dropped(node: &Node) {
    let (view, mut dropped) = (node.reads.own_view(), node.reads.changes.dropped());
    dropped.retain(|one| one.at <= view.lsn);
    if dropped.is_empty() {
        return;
    }
    let (reads, time) = (node.reads.clone(), node.membership.cleanup_clock.lock().read(now()));
    let release = node.reads.read_changes(move |changes| {
        for one in dropped {
            let Ok(database) = view.catalog.database(&one.database) else { continue };
            let mut is_needed = false;
            for hold in rules(&reads, &view, &one.database)?.holds {
                is_needed |= !hold.consumer.is_empty()
                    && hold.instances.contains(&one.id)
                    && changes.is_draining(&one.database, &hold)?;
            }
            if !is_needed || time.saturating_sub(one.time) > database.longest_hold(one.id) {
                changes.release_dropped(one.id);
            }
        }
        Ok(())
    });
    release.await.unwrap_or_else(|error| tracing::debug!("a release is put off: {error}"));
    let _ = node.reads.wake_reader.try_send(());
}

/// Removes the changes before an LSN, and counts them.
pub async fn run_before(
    node: &Node,
    database: &str,
    instances: &[String],
    before: Lsn,
    force: bool,
) -> Result<u64> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let view = node.reads.catch_up(database).await?;
        let (rules_of, reads, name, instances) =
            (view.clone(), node.reads.clone(), database.to_owned(), instances.to_vec());
        let plan = node.reads.read_changes(move |changes| {
            changes.cleanup_before(&rules(&reads, &rules_of, &name)?, instances, before, force)
        });
        let (Some(cleanup), count) = plan.await? else { return Ok(0) };
        match submit(node, &view, database, cleanup).await {
            Err(error) if error.reason == Reason::Locked && Instant::now() < deadline => {}
            lsn => return node.reads.read_log_through(lsn?.index()).await.map(|()| count),
        }
    }
}
