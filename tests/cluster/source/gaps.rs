//! What can put a gap in the stream is noticed, and a recopy or a repair emits only the
//! differences.

use std::{fs, path::Path, process::Command};

use super::*;

on_both!(
    a_slot_that_cannot_give_every_change_stops_the_source,
    a_table_that_leaves_the_stream_stops_the_source
);

async fn a_slot_that_cannot_give_every_change_stops_the_source(release: Release) {
    let mut rig = Rig::start(release, &format!("{T} INSERT INTO t VALUES (3, 'same')")).await;
    let slot = rig.run("SELECT slot_name FROM pg_replication_slots").await.remove(0);
    let drop_slot = format!("SELECT pg_drop_replication_slot('{slot}')");
    let writes = "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'x' WHERE id = 2; INSERT INTO t \
                  VALUES (4, 'd')";
    rig.run_unseen(&[writes, &drop_slot]).await;
    rig.assert_recopy_mends("is gone").await;
    let changes = rig.changes("public_t").await;
    assert_eq!(
        Vec::from_iter(changes.iter().map(describe)),
        ["delete 1,a", "update 2,b -> 2,x", "insert 4,d"]
    );
    assert!(changes.iter().all(|change| is_resync(change) && change.lsn == changes[0].lsn));

    let write = "UPDATE t SET v = v || '+'";
    let create = format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')");
    rig.run_unseen(&[write, &drop_slot, &create]).await;
    rig.assert_recopy_mends("is past the position").await;
    rig.run_unseen(&[
        write,
        &format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"),
    ])
    .await;
    rig.assert_recopy_mends("is past the position").await;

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
    rig.assert_recopy_mends("has lost its WAL").await;

    rig.source("pause").await;
    rig.run_each(&["ALTER SYSTEM RESET max_slot_wal_keep_size", write]).await;
    rig.postgres.put("standby.signal", "");
    rig.restart_postgres().await;
    rig.run("SELECT pg_promote()").await;
    rig.source("resume").await;
    rig.assert_recopy_mends("from timeline 1 to 2").await;

    let other = Postgres::start_with(release, &["wal_level = logical"]).await;
    other.connect().await.batch_execute(T).await.unwrap();
    rig.cluster
        .cli(["source", "alter", "shop", "--no-wait", "--url", &other.url()])
        .run()
        .await
        .success();
    rig.assert_recopy_mends("another PostgreSQL cluster").await;
    assert_eq!(rows(&rig.client, "public.t").await, ["1,a", "2,b"]);
}

async fn a_table_that_leaves_the_stream_stops_the_source(release: Release) {
    let rig = Rig::start(
        release,
        &format!("{T} CREATE TABLE u AS SELECT 1 id; ALTER TABLE u ADD PRIMARY KEY (id)"),
    )
    .await;
    let name = rig.run("SELECT pubname FROM pg_publication").await.remove(0);
    let alter = format!("ALTER PUBLICATION {name}");
    rig.run(&format!("{alter} DROP TABLE t; DELETE FROM t WHERE id = 1; {alter} ADD TABLE t"))
        .await;
    rig.assert_recopy_mends("taken out of the publication").await;
    rig.run_unseen(&[&format!("DROP PUBLICATION {name}"), "INSERT INTO t VALUES (3, 'c')"]).await;
    rig.assert_recopy_mends("has been dropped or altered").await;

    let swap = "
        CREATE TABLE t_new (v text, id int PRIMARY KEY); INSERT INTO t_new VALUES ('b', 2), ('new', 3);
        DROP TABLE t; ALTER TABLE t_new RENAME TO t";
    rig.run(swap).await;
    rig.assert_recopy_mends("has been replaced").await;
    rig.run("DROP TABLE u").await;
    rig.assert_recopy_mends("public.u has been dropped").await;
    rig.run("INSERT INTO t VALUES ('d', 4)").await;
    rig.assert_equal().await;
    assert_eq!(
        history(&rig.client, "public_t").await,
        ["delete 1,a", "insert 3,c", "update 3,c -> 3,new", "insert 4,d"]
    );
    assert_eq!(rows(&rig.client, "public.u").await, ["1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn verify_lists_the_keys_that_differ_and_repair_mends_them() {
    let setup = "
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE t (id int PRIMARY KEY, v mood); INSERT INTO t VALUES (1, 'sad'), (2, 'glad')";
    let rig = Rig::start(Release::OnPath, setup).await;
    // This changes rows, and neither the stream nor any table's entry in the catalog.
    rig.run("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'").await;
    let found = rig.cluster.cli(["--format", "csv", "verify", "shop"]).run().await;
    assert!(
        found.failure().contains("1 difference") && found.stdout.contains("public.t,changed,1")
    );
    rig.cluster.cli(["verify", "shop", "--repair"]).run().await.success();
    rig.assert_equal().await;
    let changes = rig.changes("public_t").await;
    assert_eq!(Vec::from_iter(changes.iter().map(describe)), ["update 1,sad -> 1,blue"]);
    assert!(is_resync(&changes[0]));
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
    for (after_restore, cause) in
        [(&[][..], "before the position"), (&[filler; 2], "has other commits")]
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
        rig.assert_stops(cause).await;
        rig.source("resume").await;
        rig.assert_recopy_mends(cause).await;
        assert_eq!(rows(&rig.client, "public.t").await, ["1,a", "2,b"]);
    }
}
