//! Other writers and readers of a target, and leaders that freeze.

use super::*;

/// The lease and the position in the target decide, whatever a run believes.
pub async fn only_the_latest_lease_writes(pair: Pair) {
    pair.ours.run("CREATE TABLE t (id int, v varchar(20))").await;
    pair.add(all()).await;
    let state = control::state_table(&pair).await;
    let earlier = pair.theirs.rows(&format!("SELECT lsn FROM {state}")).await.concat();
    pair.theirs.run(&format!("UPDATE {state} SET lease = '{}'", Lsn::MAX)).await;
    commit(&pair.client, insert(1, "once")).await;
    pair.failure(JobState::Retrying).await;
    assert_eq!(pair.theirs.rows(ALL_OF_T).await, NONE);
    pair.theirs.run(&format!("UPDATE {state} SET lease = ''")).await;
    pair.assert_rows(ALL_OF_T, &["1,once"]).await;

    // As after a commit whose answer was lost, the consumer is behind the target.
    pair.control(JobAction::Pause).await;
    pair.client.seek_consumer(&format!("sync.{}", pair.name), Start::oldest()).await.unwrap();
    pair.control(JobAction::Resume).await;
    pair.assert_rows(ALL_OF_T, &["1,once"]).await;

    // As after a restore of the target, it is ahead.
    pair.control(JobAction::Pause).await;
    pair.theirs.run(&format!("DELETE FROM t; UPDATE {state} SET lsn = '{earlier}'")).await;
    pair.control(JobAction::Resume).await;
    pair.assert_rows(ALL_OF_T, &["1,once"]).await;
}

/// The leader is frozen inside a target transaction, which the test holds up with a row lock.
async fn a_frozen_leader_is_shut_out(flavor: Flavor, is_waiting: &str) {
    let mut rig = Rig::start(flavor, 3).await;
    let pair = rig.pair("shop").await;
    pair.ours.run(&format!("{T}; CREATE TABLE u (id int); INSERT INTO t VALUES (1, 'a')")).await;
    pair.add(all()).await;
    let onlooker = rig.pair("onlooker").await.theirs;
    pair.theirs.run("BEGIN; UPDATE t SET v = 'held'").await;
    commit(&pair.client, set(1, "b").insert("u", [row![1]])).await;
    until("the sync to wait for the row", async || !onlooker.rows(is_waiting).await.is_empty())
        .await;
    let leader = rig.cluster.leader().await;
    rig.cluster[leader].pause();
    pair.theirs.run("ROLLBACK").await;
    until("the next leader to write", async || pair.theirs.rows(ALL_OF_T).await == ["1,b"]).await;
    rig.cluster[leader].resume();
    commit(&pair.client, tx().insert("u", [row![2]])).await;
    pair.assert_rows("SELECT id FROM u ORDER BY id", &["1", "2"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_frozen_leader_is_shut_out_of_postgres() {
    a_frozen_leader_is_shut_out(Flavor::Postgres, "SELECT 1 FROM pg_locks WHERE NOT granted").await;
}

#[tokio::test]
#[ignore = "needs MariaDB or MySQL"]
async fn a_frozen_leader_is_shut_out_of_mysql() {
    let is_waiting = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'UPDATE `t`%'";
    a_frozen_leader_is_shut_out(Flavor::Mysql, is_waiting).await;
}

#[tokio::test]
async fn sqlite_waits_for_a_writer_and_trims_its_log_after_a_reader() {
    let rig = Rig::start(Flavor::Sqlite, 1).await;
    let (pair, file) = (rig.pair("shop").await, rig.cluster.folder().join("shop.db"));
    commit(&pair.client, captured_table("t")).await;
    pair.add(all()).await;
    let log_bytes = || std::fs::metadata(file.with_extension("db-wal")).map_or(0, |log| log.len());

    let other = open(&file);
    other.execute_batch("BEGIN; CREATE TEMP TABLE seen AS SELECT * FROM t").unwrap();
    commit(&pair.client, tx().insert("t", (1..=100).map(|id| row![id, noise(id, 100_000)]))).await;
    pair.settle().await;
    assert!(log_bytes() > 8 * MIB as u64);
    assert_says(&rig.cluster[0].log(), &["a reader keeps SQLite's log growing"]);
    other.execute_batch("COMMIT").unwrap();
    commit(&pair.client, delete(1)).await;
    until("the log to shrink", async || log_bytes() < MIB as u64).await;

    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    commit(&pair.client, delete(2)).await;
    assert_says(&pair.failure(JobState::Blocked).await, &["a lock"]);
    until("the lag to show", async || pair.status().await.lag_changes >= Some(1)).await;
    other.execute_batch("COMMIT").unwrap();
    assert_eq!(pair.assert_verifies().await, 98);
}
