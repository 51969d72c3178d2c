//! Targets that are locked or restored, and the nodes that run syncs.

use super::*;

/// `holder` is how the status names whoever has the lock.
async fn a_locked_target_shows_everywhere(flavor: Flavor, holder: &str) {
    let rig = Rig::start(flavor, 1).await;
    let pair = rig.pair("main").await;
    pair.ours.run(T).await;
    pair.add(all()).await;
    let lock = pair.place.lock("t").await.unwrap();
    pair.ours.run("ALTER TABLE t ADD w int; INSERT INTO t VALUES (1, 'a', 1)").await;
    assert_says(&pair.failure(JobState::Blocked).await, &["a lock", holder]);
    let JobStatus { lag_changes, tables, .. } = pair.status().await;
    assert!(lag_changes >= Some(1));
    assert!(tables.iter().all(|own| own.state() != TableState::Following), "{tables:?}");
    // The sync's DDL keeps no reader waiting behind it.
    assert_eq!(pair.theirs.rows(ALL_OF_T).await, NONE);
    let run = async |args: &[&str]| rig.cluster.cli(args).run().await;
    assert_says(run(&["sync", "list"]).await.success(), &["blocked"]);
    let status = run(&["status"]).await;
    assert_says(&(status.stdout + &status.stderr), &["it is blocked"]);
    assert_says(run(&["verify", "main"]).await.failure(), &["a lock"]);
    run(&["sync", "pause", "main"]).await.success();
    run(&["sync", "resume", "main"]).await.success();
    drop(lock);
    pair.assert_rows(ALL_OF_T, &["1,a"]).await;

    let _lock = pair.place.lock("t").await.unwrap();
    pair.ours.run("DELETE FROM t").await;
    let dropped = run(&["sync", "drop", "main"]).await;
    if flavor == Flavor::Sqlite {
        assert_says(dropped.failure(), &["locked", "force"]);
        assert_says(&run(&["sync", "drop", "main", "--force"]).await.stderr, &["Left behind"]);
    }
    assert_eq!(pair.client.list_jobs().await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_sync_behind_a_lock_is_blocked_and_still_answers() {
    tokio::join!(
        a_locked_target_shows_everywhere(Flavor::Postgres, "idle in transaction"),
        a_locked_target_shows_everywhere(Flavor::Mysql, "connection"),
        a_locked_target_shows_everywhere(Flavor::Sqlite, "")
    );
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_table_under_the_ddl_of_another_is_not_taken_for_a_changed_one() {
    let rig = Rig::start(Flavor::Mysql, 1).await;
    let pair = rig.pair("shop").await;
    pair.ours.run(T).await;
    pair.add(all()).await;
    pair.theirs.run("CREATE TABLE z (id int)").await;
    // The statement has its lock on `t` while it waits for the one on `z`.
    let lock = pair.place.lock("z").await.unwrap();
    let rename = pair.theirs.run("RENAME TABLE t TO u, u TO t, z TO zz");
    let watch = async {
        let probe = async || Some(pair.status().await.last_error).filter(|own| !own.is_empty());
        let error = eventually("the sync to meet the lock", probe).await;
        drop(lock);
        error
    };
    assert_says(&tokio::join!(rename, watch).1, &["concurrent DDL"]);
    commit(&pair.client, insert(1, "a")).await;
    pair.assert_rows(ALL_OF_T, &["1,a"]).await;
}

#[tokio::test]
async fn calls_that_race_for_a_sync_all_succeed() {
    let rig = Rig::start(Flavor::Sqlite, 1).await;
    let pair = rig.pair("shop").await;
    pair.ours.run(T).await;
    pair.add(all()).await;
    for _ in 0..5 {
        let actions = [JobAction::Pause, JobAction::Recopy, JobAction::Pause];
        futures_util::future::join_all(actions.map(|action| pair.control(action))).await;
    }
    pair.control(JobAction::Resume).await;
    assert_eq!(pair.assert_verifies().await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_is_restored_catches_up() {
    let rig = Rig::start(Flavor::Postgres, 1).await;
    let (pair, admin) = (rig.pair("shop").await, Db::Wire(rig.postgres().connect().await));
    pair.ours.run("CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'a')").await;
    pair.add(all()).await;
    admin.run("ALTER DATABASE shop ALLOW_CONNECTIONS false").await;
    admin
        .run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'shop'")
        .await;
    admin.run("CREATE DATABASE backup TEMPLATE shop").await;
    admin.run("ALTER DATABASE shop ALLOW_CONNECTIONS true").await;
    pair.ours
        .run("INSERT INTO t VALUES (2, 'b'); ALTER TABLE t ADD w int; CREATE TABLE u (id int)")
        .await;
    pair.assert_verifies().await;

    admin.run("DROP DATABASE shop (FORCE)").await;
    pair.ours.run("INSERT INTO t VALUES (3, 'c', 3); INSERT INTO u VALUES (1)").await;
    until("it to be missed", async || pair.status().await.last_error.contains("CREATE DATABASE"))
        .await;
    admin.run("ALTER DATABASE backup RENAME TO shop").await;
    assert_eq!(pair.assert_verifies().await, 4);
    assert_eq!(pair.place.connect().await.rows(ALL_OF_T).await, ["1,a", "2,b", "3,c"]);
}

#[tokio::test]
async fn a_file_that_is_put_back_catches_up() {
    let rig = Rig::start(Flavor::Sqlite, 1).await;
    let (pair, file) = (rig.pair("shop").await, rig.cluster.folder().join("shop.db"));
    let [backup, spare] = ["backup", "spare"].map(|name| file.with_extension(name));
    pair.ours.run("CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'a')").await;
    pair.add(all()).await;
    pair.theirs.run(&format!("VACUUM INTO '{}'", backup.display())).await;
    for (id, is_renamed) in [(2, true), (3, false)] {
        commit(&pair.client, insert(id, "b")).await;
        pair.assert_verifies().await;
        std::fs::copy(&backup, if is_renamed { &spare } else { &file }).unwrap();
        if is_renamed {
            std::fs::rename(&spare, &file).unwrap();
        }
        let count = async || pair.theirs.rows("SELECT count(*) FROM t").await.concat();
        until("the rows to come again", async || count().await == id.to_string()).await;
    }
    pair.assert_rows(ALL_OF_T, &["1,a", "2,b", "3,b"]).await;
}

#[tokio::test]
async fn syncs_spread_and_move_and_a_file_stays_with_its_node() {
    let mut rig = Rig::start(Flavor::Sillage, 3).await;
    let mut pairs = vec![rig.pair_from("main", "file").await];
    pairs[0].url = format!("sqlite://{}", rig.cluster.folder().join("shop.db").display());
    pairs[0].ours.run(T).await;
    for name in ["second", "third"] {
        pairs.push(rig.pair_from("main", name).await);
    }
    let mut nodes = Vec::new();
    for pair in &pairs {
        pair.add(all()).await;
        nodes.push(pair.status().await.node);
    }
    assert_eq!(std::collections::BTreeSet::from_iter(&nodes).len(), 3, "{nodes:?}");
    let place =
        |name: &String| rig.cluster.nodes.iter().position(|node| node.name == *name).unwrap();
    let [of_file, of_second] = [place(&nodes[0]), place(&nodes[1])];

    rig.cluster[of_file].kill();
    commit(&pairs[0].client, insert(1, "a")).await;
    assert_says(&pairs[0].failure(JobState::Blocked).await, &[&nodes[0], "does not answer"]);
    rig.cluster[of_file].start().await;
    assert_eq!(pairs[0].assert_verifies().await, 1);

    rig.cluster[of_second].kill();
    commit(&pairs[0].client, insert(2, "b")).await;
    for pair in &pairs {
        assert_eq!(pair.assert_verifies().await, 2);
    }
    assert_eq!(pairs[0].status().await.node, nodes[0]);
    assert_ne!(pairs[1].status().await.node, nodes[1]);
}
