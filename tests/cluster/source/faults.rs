//! Crashes, load and size. Nothing is lost or doubled, and the slot frees what is safe to free.

use std::{cell::Cell, env, fs};

use super::*;

on_both!(no_commit_is_lost_or_doubled_whoever_crashes, a_transaction_of_any_size_is_one_commit);

/// The rows of the large transaction. From [`FULL_SIZE`] on, three nodes have their memory checked.
const ROWS: &str = "SILLAGE_TEST_SOURCE_ROWS";
const FULL_SIZE: u64 = 5_000_000;
/// The rows of a mebibyte each that one transaction deletes.
const WIDE_ROWS: &str = "SILLAGE_TEST_SOURCE_WIDE_ROWS";

fn peak_mib(node: &sillage_harness::Node) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

async fn no_commit_is_lost_or_doubled_whoever_crashes(release: Release) {
    let mut rig = Rig::new(release, 3, &[]).await;
    let setup = "
        CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0);
        CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL;
        CREATE TABLE late (n int PRIMARY KEY)";
    rig.run(setup).await;
    let (url, is_done) = (rig.postgres.url(), Cell::new(false));
    let write = async {
        let step = "UPDATE counter SET n = n + 1; INSERT INTO log SELECT n FROM counter; INSERT \
                    INTO late SELECT n FROM counter; SELECT pg_sleep(0.005)";
        while !is_done.get() {
            let Ok((session, connection)) =
                tokio_postgres::connect(&url, tokio_postgres::NoTls).await
            else {
                continue;
            };
            tokio::spawn(connection);
            while !is_done.get() && session.batch_execute(step).await.is_ok() {}
        }
    };
    let disturb = async {
        rig.add(&["--table", "counter", "--table", "log"]).run().await.success();
        rig.assert_equal().await;
        let leader = rig.cluster.leader().await;
        rig.cluster[leader].kill();
        rig.cluster[leader].start().await;
        rig.assert_equal().await;
        rig.cluster.cli(["source", "alter", "shop", "--table", "late"]).run().await.success();
        rig.assert_equal().await;
        let position = rig.status().await.position;
        until("more commits", async || rig.status().await.position != position).await;
        rig.restart_postgres().await;
        until("the source to be back", async || rig.client.verify_job("shop", false).await.is_ok())
            .await;
        is_done.set(true);
    };
    tokio::join!(write, disturb);
    rig.assert_equal().await;

    let (counts, log) = (rig.changes("public_counter").await, rig.changes("public_log").await);
    let number = |change: &Change| {
        change.after.as_ref().unwrap().values.last().unwrap().as_integer().unwrap()
    };
    assert!(counts.windows(2).all(|pair| number(&pair[0]) + 1 == number(&pair[1])));
    assert_eq!(
        rig.run("SELECT n FROM counter").await,
        [number(counts.last().unwrap()).to_string()]
    );
    let commits = |changes: &[Change]| {
        Vec::from_iter(changes.iter().map(|one| (one.lsn.clone(), number(one))))
    };
    // Each table's changes begin when its copy ends.
    for other in [log, rig.changes("public_late").await] {
        let (counts, other) = (commits(&counts), commits(&other));
        assert!(!other.is_empty() && (counts.ends_with(&other) || other.ends_with(&counts)));
    }
}

async fn a_transaction_of_any_size_is_one_commit(release: Release) {
    let count: u64 = env::var(ROWS).map_or(20_000, |rows| rows.parse().expect(ROWS));
    let rig = Rig::new(
        release,
        if count < FULL_SIZE { 1 } else { 3 },
        &["wal_sender_timeout = 5s", "logical_decoding_work_mem = 64kB"],
    )
    .await;
    rig.run("CREATE TABLE t (id int PRIMARY KEY, v text)").await;
    rig.add(&["--all"]).run().await.success();
    let fill = format!(
        "BEGIN; INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, {count}) n;
        SAVEPOINT s; INSERT INTO t SELECT -n, 'undone' FROM generate_series(1, 5000) n; ROLLBACK TO s; COMMIT"
    );
    let mut changes =
        rig.client.subscribe(Read::new(["public_t"], Start::oldest())).await.unwrap().changes();
    for (transaction, kind) in [(&*fill, ChangeKind::Insert), ("DELETE FROM t", ChangeKind::Delete)]
    {
        rig.run(transaction).await;
        let (mut lsn, mut seen) = (None, 0);
        while seen < count {
            // The wait grows with the size, so only the source's own state can end it.
            let Ok(next) =
                tokio::time::timeout(std::time::Duration::from_secs(1), changes.try_next()).await
            else {
                let status = rig.status().await;
                assert_eq!(status.state(), JobState::Following, "{}", status.last_error);
                continue;
            };
            let change = next.unwrap().unwrap().change;
            assert_eq!(change.kind(), kind);
            assert_eq!(*lsn.get_or_insert_with(|| change.lsn.clone()), change.lsn);
            seen += 1;
        }
    }
    assert_eq!(rows(&rig.client, "public.t").await, NONE);
    assert!(!rig.postgres.log().contains("replication timeout"));
    for node in rig.cluster.nodes.iter().filter(|_| count >= FULL_SIZE) {
        assert_eq!(rows(&node.client().with_database("shop"), "public.t").await, NONE);
        let peak_mib = peak_mib(node);
        println!("the peak memory of {} was {peak_mib} MiB", node.name);
        assert!(peak_mib < 512, "{peak_mib} MiB");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Linux"]
async fn wide_rows_are_estimated_and_then_deleted_in_bounded_memory() {
    let count: u64 = env::var(WIDE_ROWS).map_or(200, |rows| rows.parse().expect(WIDE_ROWS));
    let rig = Rig::new(Release::OnPath, 1, &["autovacuum = off"]).await;
    rig.run(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, v text COMPRESSION lz4);
        INSERT INTO t SELECT n, v FROM generate_series(1, {count}) n, repeat('x', {MIB}) v"
    ))
    .await;
    let added = rig.add(&["--all"]).run().await;
    let estimate = added.stderr.split_once(&format!("about {count} rows and ")).unwrap().1;
    let mib: f64 = estimate.split_once(" MiB").expect(estimate).0.parse().unwrap();
    assert!((1.0..1.1).contains(&(mib / count as f64)), "{estimate}");

    let before = peak_mib(&rig.cluster[0]);
    let read = Read::new(["public_t"], Start::oldest());
    let mut changes = rig.client.subscribe(read).await.unwrap().changes();
    rig.run("DELETE FROM t").await;
    within("the first delete", changes.try_next()).await.unwrap();
    drop(changes);
    rig.until_rows("public.t", &[]).await;
    let after = peak_mib(&rig.cluster[0]);
    println!("the node's peak memory went from {before} to {after} MiB");
    assert!(after < before + 100, "from {before} to {after} MiB");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_idle_slot_advances_but_never_past_what_a_majority_has() {
    let mut rig = Rig::new(Release::OnPath, 3, &[]).await;
    rig.run(T).await;
    rig.add(&["--all"]).run().await.success();
    rig.run("CREATE DATABASE other").await;
    let end = rig.run("SELECT pg_current_wal_flush_lsn()").await.remove(0);
    rig.until_true(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"))
        .await;
    until("no lag", async || rig.status().await.lag_bytes == Some(0)).await;

    let leader = rig.cluster.leader().await;
    (0..3).filter(|&node| node != leader).for_each(|node| rig.cluster[node].kill());
    let before = rig
        .run("INSERT INTO t VALUES (3, 'c'); SELECT pg_current_wal_insert_lsn()")
        .await
        .remove(0);
    rig.until_true("SELECT NOT active FROM pg_replication_slots").await;
    let is_held = format!("SELECT confirmed_flush_lsn <= '{before}' FROM pg_replication_slots");
    assert_eq!(rig.run(&is_held).await, ["t"]);
    rig.cluster.kill_all();
    rig.cluster.start_all().await;
    rig.assert_equal().await;
    assert_eq!(history(&rig.client, "public_t").await, ["insert 3,c"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_that_is_logged_and_not_yet_visible_comes_once() {
    let settings = ["synchronous_standby_names = absent", "synchronous_commit = local"];
    let rig = Rig::new(Release::OnPath, 1, &settings).await;
    rig.run(T).await;
    let held = async |statements: &str, is_awaited: &str| {
        let (session, statements) =
            (rig.postgres.connect().await, format!("SET synchronous_commit = on; {statements}"));
        let release = async {
            rig.until_true(
                "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
            )
            .await;
            rig.add(&["--all", "--no-wait"]).run().await.success();
            rig.until_true(&format!(
                "SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name LIKE 'sillage%' \
                 AND {is_awaited}"
            ))
            .await;
            rig.run(
                "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
            )
            .await;
        };
        tokio::join!(session.batch_execute(&statements), release).0.unwrap();
        rig.assert_equal().await;
    };
    held("INSERT INTO t VALUES (3, 'c')", "wait_event = 'transactionid'").await;
    held(
        "ALTER TABLE t ADD n int DEFAULT 7; INSERT INTO t VALUES (4, 'd', 0)",
        "query = 'ROLLBACK'",
    )
    .await;
    assert_eq!(rows(&rig.client, "public.t").await, ["1,a,7", "2,b,7", "3,c,7", "4,d,0"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_that_breaks_off_stays_hidden_and_goes_on_where_it_was() {
    let mut rig = Rig::new(Release::OnPath, 3, &[]).await;
    let setup = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, \
                 repeat('x', 1000) FROM generate_series(1, 100000) n";
    let holder = rig.postgres.connect().await;
    rig.run(setup).await;
    rig.add(&["--all", "--no-wait"]).run().await.success();
    until("some rows", async || rig.status().await.copied_rows > 20_000).await;
    // A lock keeps the copy from its next range, so a new leader can only show rows that were kept.
    holder.batch_execute("BEGIN; LOCK t").await.unwrap();
    for is_killed in [false, true] {
        let leader = rig.cluster.leader().await;
        if is_killed {
            rig.cluster[leader].kill();
        } else {
            rig.cluster.cli(["member", "transfer"]).run().await.success();
        }
        assert_ne!(rig.cluster.leader().await, leader);
        let table = eventually("a status", async || rig.status().await.tables.pop()).await;
        assert!(table.state() == TableState::Copying && table.rows > 0, "{table:?}");
        assert!(rig.client.list_tables().await.unwrap().is_empty());
    }
    holder.batch_execute("DELETE FROM t WHERE id > 2; COMMIT").await.unwrap();
    rig.restart_postgres().await;
    rig.assert_equal().await;
    assert_eq!(rows(&rig.client, "public.t").await.len(), 2);
}
