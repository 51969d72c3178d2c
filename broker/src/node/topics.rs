//! The leader's upkeep of topics: it adds those that a database's rule calls for, makes new ones ready, stores
//! milestones, and drops those whose changes are gone. Each step can be cut off, and is then done again.

use std::{sync::Arc, time::Duration};

use sillage_core::{
    Command, CreateSnapshot, Preparation, Request, TopicCommand, TopicEdit,
    state::{Database, TopicPlan, View},
};
use sillage_log::{Mark, TopicDef, time};
use sillage_proto::{Result, v1::DropTopicsRequest};
use sillage_topic::InitialCopy;
use tokio::time::sleep;

use super::{Node, unavailable};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How long the snapshot of a copy holds cleanup back, if its node is lost.
const HOLD: Duration = Duration::from_secs(3600);

pub fn command(edit: TopicEdit) -> Command {
    Command::EditTopics(Box::new(TopicCommand { edit: Some(edit) }))
}

async fn submit(node: &Node, database: &Database, edit: TopicEdit) -> Result<()> {
    node.writes.submit(Request::of_cluster(&database.name, command(edit))).await.map(drop)
}

fn note(database: &Database, done: Result<()>) {
    done.unwrap_or_else(|error| {
        tracing::debug!(database = database.name, "a topic's upkeep is put off: {error}")
    });
}

/// A copy can take long, so the other upkeep goes on beside it.
pub async fn run(node: &Node) {
    let copies = async {
        loop {
            let mut catalog = node.reads.catalog.subscribe();
            let view = node.reads.own_view();
            for database in view.catalog.databases().filter(|_| node.raft.leads()) {
                for def in database.topics.values().filter(|def| !def.is_ready) {
                    note(database, make_ready(node, database, def).await);
                }
            }
            drop(view);
            sleep(LOOK_EVERY / 20).await;
            let _ = tokio::time::timeout(LOOK_EVERY, catalog.changed()).await;
        }
    };
    let upkeep = async {
        loop {
            sleep(LOOK_EVERY).await;
            let view = node.reads.own_view();
            let databases = view
                .catalog
                .databases()
                .filter(|own| !own.topics.is_empty() || own.topic_rule.is_some());
            for database in databases.filter(|_| node.raft.leads()) {
                note(database, tend(node, &view, database).await);
            }
        }
    };
    tokio::join!(copies, upkeep);
}

async fn make_ready(node: &Node, database: &Database, def: &TopicDef) -> Result<()> {
    let table =
        database.instance_by_id(def.instance).and_then(|own| database.table_by_id(own.table));
    let Some(table) = table.filter(|_| !database.capture_job.stopped) else { return Ok(()) };
    if def.settings.no_initial_rows {
        return copy(node, database, def, node.reads.own_view()).await;
    }
    table.check_readable()?;
    let create = CreateSnapshot {
        tables: vec![table.name().to_string()],
        keep_for: time::span(HOLD),
        past: None,
    };
    let at: Mark = node
        .writes
        .submit(Request::of_cluster(&database.name, Command::CreateSnapshot(create)))
        .await?
        .commit
        .unwrap_or_default();
    node.reads.view_at(at.lsn().index()).await?;
    let copied = match node.reads.pins.view(at.lsn()) {
        Some(snapshot) => copy(node, database, def, snapshot).await,
        None => Err(unavailable("the snapshot is lost")),
    };
    node.writes
        .submit(Request::of_cluster(&database.name, Command::ReleaseSnapshot(at)))
        .await
        .and(copied)
}

async fn copy(node: &Node, database: &Database, def: &TopicDef, snapshot: Arc<View>) -> Result<()> {
    node.reads.capture_through(&database.name, snapshot.lsn.index()).await?;
    let reader = node.reads.topics.reader(def).filter(|own| own.frontier().lsn() >= snapshot.lsn);
    let mut copy =
        InitialCopy::new(def, snapshot, reader.ok_or_else(|| unavailable("capture has stopped"))?);
    while node.raft.leads() {
        let step;
        (step, copy) = node.reads.read_disk(move || Ok((copy.step()?, copy))).await?;
        let checked = || async {
            let checked_at = node.reads.keep_up().await?.lsn.index();
            copy.check_kept()?;
            let edit = TopicEdit::Prepare(Preparation { checked_at, ..step.clone() });
            Ok(Request::of_cluster(&database.name, command(edit)))
        };
        node.writes.submit_computed(checked).await?;
        if step.floor.is_some() {
            break;
        }
    }
    Ok(())
}

async fn tend(node: &Node, view: &Arc<View>, database: &Arc<Database>) -> Result<()> {
    node.reads.read_log_through(view.lsn.index()).await?;
    let is_gone = |def: &&Arc<TopicDef>| {
        database.instance_by_id(def.instance).is_none()
            && (!def.is_ready || node.reads.topics.reader(def).is_none())
    };
    let names =
        Vec::from_iter(database.topics.values().filter(is_gone).map(|def| def.name.clone()));
    if !names.is_empty() {
        submit(
            node,
            database,
            TopicEdit::Drop(DropTopicsRequest { names, if_exists: true, ..Default::default() }),
        )
        .await?;
    }
    if TopicPlan::due(&view.catalog, database).any(|(_, plan)| plan.is_ok()) {
        submit(node, database, TopicEdit::FollowRule(())).await?;
    }
    let (topics, view, own) = (node.reads.topics.clone(), view.clone(), database.clone());
    let count = move || {
        let mut due = Vec::new();
        for topic in own.topics.values().filter_map(|def| topics.open(&view, &own, def)) {
            let (milestones, TopicDef { name, id, start, .. }) =
                (topic.unstored(&topic.extent()?)?, topic.def);
            if !milestones.is_empty() {
                due.push(Preparation {
                    name: name.clone(),
                    topic: *id,
                    start: *start,
                    milestones,
                    ..Preparation::default()
                });
            }
        }
        Ok(due)
    };
    for preparation in node.reads.read_disk(count).await? {
        submit(node, database, TopicEdit::Prepare(preparation)).await?;
    }
    Ok(())
}
