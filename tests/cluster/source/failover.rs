//! A primary with a real standby. Each commit of the writer adds 1 to `counter`, and inserts that
//! number into `log`, so the server that survives says which commits there were.

use std::cell::Cell;

use tokio_postgres::NoTls;

use super::*;

on_both!(a_source_is_never_the_synchronous_standby);

const TABLES: &str = "
    CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0);
    CREATE TABLE log (n int PRIMARY KEY)";
const COMMIT: &str = "UPDATE counter SET n = n + 1; INSERT INTO log SELECT n FROM counter";

/// Adds a source that knows both servers, and gives its URL.
async fn add_for_both(rig: &Rig, standby: &Postgres) -> String {
    let [first, second] = [&rig.postgres, standby].map(Postgres::port);
    let url = format!("postgres://postgres@127.0.0.1:{first},127.0.0.1:{second}/postgres");
    rig.cluster.cli(["source", "add", "shop", &url, "--all"]).run().await.success();
    rig.until_following().await;
    url
}

/// Commits on whichever server takes writes, for as long as `work` lasts.
async fn under_writes(url: &str, work: impl Future<Output = ()>) {
    let (url, is_done) = (format!("{url}?target_session_attrs=read-write"), Cell::new(false));
    let commit = format!("{COMMIT}; SELECT pg_sleep(0.01)");
    let write = async {
        while !is_done.get() {
            let connect = async || tokio_postgres::connect(&url, NoTls).await.ok();
            let (session, connection) = eventually("a primary", connect).await;
            tokio::spawn(connection);
            while !is_done.get() && session.batch_execute(&commit).await.is_ok() {}
        }
    };
    let work = async {
        work.await;
        is_done.set(true);
    };
    tokio::join!(write, work);
}

async fn count(rig: &Rig) -> u32 {
    rig.run("SELECT n FROM counter").await[0].parse().unwrap()
}

/// Waits for more commits, and gives the number of one of them.
async fn until_more_commits(rig: &Rig) -> u32 {
    let later = count(rig).await + 20;
    until("more commits", async || count(rig).await >= later).await;
    later
}

async fn until_more_are_mirrored(rig: &Rig) {
    let later = until_more_commits(rig).await;
    until("the mirror to have more commits", async || {
        let status = rig.status().await;
        assert_ne!(status.state(), JobState::Stopped, "{}", status.last_error);
        rig.client.get("public.log", row![i64::from(later)]).await.unwrap().is_some()
    })
    .await;
}

/// Promotes the standby, and makes it the rig's server.
async fn promote(rig: &mut Rig, standby: Postgres) {
    (rig.session, rig.postgres) = (standby.connect().await, standby);
    assert_eq!(rig.run("SELECT pg_promote()").await, ["t"]);
}

/// By `verify`, and by the rows themselves.
async fn assert_mirrored(rig: &Rig) {
    rig.assert_equal().await;
    for table in ["counter", "log"] {
        let theirs = rig.run(&format!("SELECT * FROM {table} ORDER BY 1")).await;
        assert_eq!(rows(&rig.client, &format!("public.{table}")).await, theirs);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_failover_slot_leaves_no_gap() {
    let mut rig = Rig::new(Release::Newest, 1, &["synchronized_standby_slots = standby"]).await;
    rig.run(TABLES).await;
    let settings =
        ["wal_level = logical", "sync_replication_slots = on", "hot_standby_feedback = on"];
    let standby = rig.postgres.start_standby(&settings).await;
    let url = add_for_both(&rig, &standby).await;
    under_writes(&url, async {
        let session = standby.connect().await;
        until("the standby to have the slot", async || {
            // The standby keeps its copy only once the slot has moved past such a record.
            rig.run("SELECT pg_log_standby_snapshot()").await;
            let ready = "SELECT FROM pg_replication_slots \
                         WHERE synced AND NOT temporary AND invalidation_reason IS NULL";
            !session.query(ready, &[]).await.unwrap().is_empty()
        })
        .await;
        until_more_are_mirrored(&rig).await;
        rig.postgres.kill();
        promote(&mut rig, standby).await;
        until_more_are_mirrored(&rig).await;
    })
    .await;
    assert_mirrored(&rig).await;

    let commits = 1..=count(&rig).await;
    let inserts = Vec::from_iter(commits.clone().map(|n| format!("insert {n}")));
    let updates = Vec::from_iter(commits.map(|n| format!("update 1,{} -> 1,{n}", n - 1)));
    for (instance, expected) in [("public_log", inserts), ("public_counter", updates)] {
        let changes = rig.changes(instance).await;
        assert_eq!(Vec::from_iter(changes.iter().map(describe)), expected);
        assert!(!changes.iter().any(is_resync));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_failover_that_loses_the_slot_is_told_and_healed() {
    let mut rig = Rig::new(Release::OnPath, 1, &[]).await;
    rig.run(TABLES).await;
    let standby = rig.postgres.start_standby(&["wal_level = logical"]).await;
    let url = add_for_both(&rig, &standby).await;
    under_writes(&url, async {
        until_more_are_mirrored(&rig).await;
        // Frozen, the source is sure to miss commits of the new primary.
        rig.cluster[0].pause();
        rig.postgres.kill();
        promote(&mut rig, standby).await;
        until_more_commits(&rig).await;
        rig.cluster[0].resume();
        until_more_are_mirrored(&rig).await;
    })
    .await;
    assert_mirrored(&rig).await;
    rig.run(COMMIT).await;
    assert_mirrored(&rig).await;

    for instance in ["public_counter", "public_log"] {
        let changes = rig.changes(instance).await;
        let is_gap = |change: &Change| change.kind() == ChangeKind::Gap;
        let (before, rest) = changes.split_at(changes.iter().position(is_gap).expect("a gap"));
        let gap = rest[0].gap.as_ref().unwrap();
        assert!(!gap.cause.is_empty() && !gap.from_position.is_empty(), "{gap:?}");
        assert!(!before.is_empty() && !before.iter().any(is_resync));
        assert!(!rest[1..].iter().any(is_gap), "{instance} has two gaps");
        assert!(!is_resync(rest.last().unwrap()));
        // A streamed update can bring the counter up to date, but nothing streams the missed rows.
        assert!(instance == "public_counter" || rest[1..].iter().any(is_resync));
    }
}

async fn a_source_is_never_the_synchronous_standby(release: Release) {
    const SYNCHRONOUS: &str =
        "SELECT application_name FROM pg_stat_replication WHERE sync_state <> 'async'";
    // With a timeout, the server would in the end stop waiting for a frozen source.
    let mut rig = Rig::new(release, 1, &["wal_sender_timeout = 0"]).await;
    rig.run(TABLES).await;
    // Of two standbys that match, the server prefers that which connected first.
    rig.add(&["--all"]).run().await.success();
    let mut standby = rig.postgres.start_standby(&["wal_level = logical"]).await;
    rig.run_each(&["ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()"])
        .await;
    rig.until_true(&format!("SELECT 'standby' IN ({SYNCHRONOUS})")).await;
    rig.source("pause").await;
    rig.source("resume").await;

    for _ in 0..3 {
        within("a commit", rig.run(COMMIT)).await;
        assert_mirrored(&rig).await;
        assert_eq!(rig.run(SYNCHRONOUS).await, ["standby"]);
    }
    rig.cluster[0].pause();
    within("commits beside a frozen source", rig.run_each(&[COMMIT; 20])).await;
    rig.cluster[0].resume();
    assert_mirrored(&rig).await;

    // Nor does it stand in, which would pass commits as safe that no standby has.
    standby.kill();
    rig.until_true("SELECT 'standby' NOT IN (SELECT application_name FROM pg_stat_replication)")
        .await;
    assert_eq!(rig.run(SYNCHRONOUS).await, NONE);
}
