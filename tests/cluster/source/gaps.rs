//! What can put a gap in the stream is noticed and told of, and the heal emits only the differences.

use std::{fs, path::Path, process::Command};

use super::*;

on_both!(
    a_slot_that_cannot_give_every_change_is_a_gap_and_a_heal,
    a_table_that_leaves_the_stream_is_healed_alone
);

async fn a_slot_that_cannot_give_every_change_is_a_gap_and_a_heal(release: Release) {
    let mut rig = Rig::start(release, &format!("{T} INSERT INTO t VALUES (3, 'same')")).await;
    let slot = rig.run("SELECT slot_name FROM pg_replication_slots").await.remove(0);
    let drop_slot = format!("SELECT pg_drop_replication_slot('{slot}')");
    let writes = "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'x' WHERE id = 2; INSERT INTO t \
                  VALUES (4, 'd')";
    rig.run_unseen(&[writes, &drop_slot]).await;
    rig.assert_gap("public_t", 1, "is gone").await;
    let mut changes = rig.history("public_t").await;
    changes.sort();
    assert_eq!(changes, ["delete 1,a", "insert 4,d", "update 2,b -> 2,x"]);
    assert!(rig.changes("public_t").await.iter().all(is_resync));

    let write = "UPDATE t SET v = v || '+'";
    let create = format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')");
    rig.run_unseen(&[write, &drop_slot, &create]).await;
    rig.assert_gap("public_t", 2, "is past the position").await;
    rig.run_unseen(&[
        write,
        &format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"),
    ])
    .await;
    rig.assert_gap("public_t", 3, "is past the position").await;

    let (limit, switch) = ("ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_switch_wal()");
    rig.run_unseen(&[
        limit,
        "SELECT pg_reload_conf()",
        write,
        switch,
        "CHECKPOINT",
        write,
        switch,
        "CHECKPOINT",
    ])
    .await;
    rig.assert_gap("public_t", 4, "has lost its WAL").await;

    rig.source("pause").await;
    rig.run_each(&["ALTER SYSTEM RESET max_slot_wal_keep_size", write]).await;
    rig.postgres.put("standby.signal", "");
    rig.restart_postgres().await;
    rig.run("SELECT pg_promote()").await;
    rig.source("resume").await;
    // The slot has come along to the new timeline, so nothing is missed.
    rig.assert_equal().await;
    assert_eq!(rig.gaps("public_t").await.len(), 4);

    let other = Postgres::start_with(release, &["wal_level = logical"]).await;
    other.connect().await.batch_execute(T).await.unwrap();
    rig.cluster
        .cli(["source", "alter", "shop", "--no-wait", "--url", &other.url()])
        .run()
        .await
        .success();
    let error = rig.assert_stops("another PostgreSQL cluster").await;
    assert!(error.ends_with("run `sillage source recopy shop`"), "{error}");
    rig.source("recopy").await;
    rig.assert_gap("public_t", 5, "another PostgreSQL cluster").await;
    assert_eq!(rows(&rig.client, "public.t").await, ["1,a", "2,b"]);
}

async fn a_table_that_leaves_the_stream_is_healed_alone(release: Release) {
    let rig = Rig::start(
        release,
        &format!("{T} CREATE TABLE u AS SELECT 1 id; ALTER TABLE u ADD PRIMARY KEY (id)"),
    )
    .await;
    let name = rig.run("SELECT pubname FROM pg_publication WHERE pubupdate").await.remove(0);
    let alter = format!("ALTER PUBLICATION {name}");
    rig.run(&format!("{alter} DROP TABLE t; DELETE FROM t WHERE id = 1; {alter} ADD TABLE t"))
        .await;
    rig.assert_gap("public_t", 1, "not published").await;
    assert_eq!(rig.gaps("public_u").await, NONE);
    rig.run_unseen(&[&format!("DROP PUBLICATION {name}"), "INSERT INTO t VALUES (3, 'c')"]).await;
    rig.assert_gap("public_t", 2, "publication").await;

    let swap = "
        CREATE TABLE t_new (v text, id int PRIMARY KEY); INSERT INTO t_new VALUES ('b', 2), ('new', 3);
        DROP TABLE t; ALTER TABLE t_new RENAME TO t";
    rig.run(swap).await;
    rig.until_rows("public.t", &["2,b", "3,new"]).await;
    rig.run("DROP TABLE u").await;
    until("the mirror to end", async || rig.client.list_tables().await.unwrap().len() == 1).await;
    rig.run("INSERT INTO t VALUES ('d', 4)").await;
    rig.assert_equal().await;
    assert_eq!(
        rig.history("public_t").await,
        ["delete 1,a", "insert 3,c", "update 3,c -> 3,new", "insert 4,d"]
    );
}

/// Changes the rows that are older than a column, and neither the stream nor any mark of the table.
const DRIFT: &str = "UPDATE pg_attribute SET attmissingval = (SELECT attmissingval FROM pg_attribute WHERE attname =";

/// A source whose mirror has the row `1,7`, which is `1,8` in its table.
async fn drifted(drift_percent: &str) -> Rig {
    let rig = Rig::new(Release::OnPath, 1, &[]).await;
    rig.run(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
        ALTER TABLE t ADD drifting int DEFAULT 7; INSERT INTO t VALUES (2, 0);
        CREATE TABLE donor (); ALTER TABLE donor ADD eight int DEFAULT 8, ADD nine int DEFAULT 9",
    )
    .await;
    rig.add(&["--table", "t", "--drift-percent", drift_percent]).run().await.success();
    rig.run(&format!("{DRIFT} 'eight') WHERE attname = 'drifting'")).await;
    rig
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn drift_is_found_and_healed_with_no_person() {
    let rig = drifted("50").await;
    // The first search begins half a minute after the copy.
    tokio::time::sleep(std::time::Duration::from_secs(25)).await;
    rig.until_rows("public.t", &["1,8", "2,0"]).await;
    assert_eq!(rig.history("public_t").await, ["update 1,7 -> 1,8"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn verify_lists_the_keys_that_differ_and_repair_mends_them() {
    let rig = drifted("0").await;
    let found = rig.cluster.cli(["--format", "csv", "verify", "shop"]).run().await;
    assert!(
        found.failure().contains("1 difference") && found.stdout.contains("public.t,changed,1")
    );
    // A difference that has been found is healed, whoever found it.
    rig.until_rows("public.t", &["1,8", "2,0"]).await;
    rig.run(&format!("{DRIFT} 'nine') WHERE attname = 'drifting'")).await;
    rig.cluster.cli(["verify", "shop", "--repair"]).run().await.success();
    rig.assert_equal().await;
    assert_eq!(rig.history("public_t").await, ["update 1,7 -> 1,8", "update 1,8 -> 1,9"]);
    assert!(rig.changes("public_t").await.iter().all(is_resync));
    rig.until_true("SELECT count(*) = 1 FROM pg_replication_slots").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_whose_files_were_put_back_is_noticed_though_it_has_its_slot() {
    let mut rig = Rig::start(Release::OnPath, T).await;
    let (data, saved) = (rig.postgres.data(), rig.cluster.folder().join("saved"));
    let copy = |from: &Path, to: &Path| {
        assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success())
    };
    let filler = "SELECT pg_switch_wal(); CREATE TABLE filler (); DROP TABLE filler";
    for (gaps, after_restore, cause) in
        [(1, &[][..], "before the position"), (2, &[filler; 2], "has other commits")]
    {
        rig.source("pause").await;
        rig.postgres.kill();
        copy(&data, &saved);
        rig.restart_postgres().await;
        rig.run_each(&[filler, "DELETE FROM t"]).await;
        rig.source("resume").await;
        rig.until_rows("public.t", &[]).await;

        rig.source("pause").await;
        rig.postgres.kill();
        fs::remove_dir_all(&data).unwrap();
        copy(&saved, &data);
        fs::remove_dir_all(&saved).unwrap();
        rig.restart_postgres().await;
        rig.run_each(after_restore).await;
        rig.source("resume").await;
        rig.assert_gap("public_t", gaps, cause).await;
        assert_eq!(rows(&rig.client, "public.t").await, ["1,a", "2,b"]);
    }
}
