//! A log that is purged, reset or another server's, and a replica that takes over.

use super::*;

on!(mariadb mysql_8_0 mysql_8_4 mysql_9: [a_replica_takes_over_with_nothing_lost_or_doubled]);

mod of_each_kind {
    use super::*;
    on!(mariadb mysql_8_0 mysql_9: [a_log_that_is_not_the_one_that_was_read_is_a_gap]);
}

async fn set_url(rig: &Rig, server: &Mysql) {
    rig.cluster
        .cli(["source", "alter", "shop", "--no-wait", "--url", &server.url_of("shop")])
        .run()
        .await
        .success();
}

async fn purge(rig: &Rig) {
    rig.run("FLUSH BINARY LOGS").await;
    // A file that is being read, or has not had its checkpoint, stays.
    until("the purge", async || {
        let files = rig.run("SHOW BINARY LOGS").await;
        rig.run(&format!(
            "PURGE BINARY LOGS TO '{}'",
            files[files.len() - 1].split(',').next().unwrap()
        ))
        .await;
        files.len() == 1
    })
    .await;
}

async fn a_replica_takes_over_with_nothing_lost_or_doubled(brand: Brand) {
    let flags = |id| {
        [&[id, "--log-slave-updates"][..], if brand == Brand::MariaDb { &[][..] } else { &GTIDS }]
            .concat()
    };
    let (first, second) = (flags("--server-id=1"), flags("--server-id=2"));
    let (mut rig, replica) =
        tokio::join!(Rig::new(brand, 1, &first), Mysql::start_logging(brand, &second));
    let (port, theirs) =
        (rig.mysql.port(), MysqlSession::open(replica.port(), "mysql").await.unwrap());
    let follow = match brand {
        Brand::MariaDb => {
            "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'root', MASTER_USE_GTID = slave_pos, MASTER_PORT"
        }
        _ => {
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1, SOURCE_PORT"
        }
    };
    theirs
        .run(&format!(
            "FLUSH BINARY LOGS; SET GLOBAL read_only = ON; {follow} = {port}; START REPLICA"
        ))
        .await;
    let has = async |count: &str| {
        theirs
            .try_run("SELECT count(*) FROM shop.t")
            .await
            .is_ok_and(|rows| rows[0][0].as_deref() == Some(count))
    };
    rig.run(T).await;
    until("the replica", async || has("2").await).await;

    // The copy is read from the replica.
    let url = replica.url_of("shop");
    rig.cluster.cli(["source", "add", "shop", &url, "--all"]).run().await.success();
    rig.run("INSERT INTO t VALUES (3, 'c')").await;
    until("the replica", async || has("3").await).await;
    set_url(&rig, &rig.mysql).await;
    theirs.run("STOP REPLICA SQL_THREAD").await;
    if matches!(brand, Brand::Mysql(8 | 9)) {
        rig.run("SET gtid_next = 'AUTOMATIC:tagged'").await;
    }
    rig.run("INSERT INTO t VALUES (4, 'd')").await;
    rig.settle().await;
    rig.source("pause").await;
    rig.run("ALTER TABLE t ADD w int; INSERT INTO t VALUES (5, 'e', 5)").await;

    set_url(&rig, &replica).await;
    rig.source("resume").await;
    if brand != Brand::MariaDb {
        until("a wait", async || rig.status().await.last_error.contains("has yet to apply")).await;
    }
    theirs.run("START REPLICA").await;
    until("the replica", async || has("5").await).await;
    rig.mysql.kill();
    theirs
        .run("STOP REPLICA; SET GLOBAL read_only = OFF; USE shop; INSERT INTO t VALUES (6, 'f', 6)")
        .await;
    rig.session = theirs;
    rig.assert_streamed().await;
    rig.run_unseen("DELETE FROM t WHERE id = 1").await;
    rig.assert_streamed().await;
    let expected = ["insert 3,c", "insert 4,d", "insert 5,e,5", "insert 6,f,6", "delete 1,a,NULL"];
    assert_eq!(rig.history("t").await, expected);
}

async fn a_log_that_is_not_the_one_that_was_read_is_a_gap(brand: Brand) {
    let (mut rig, twin) = tokio::join!(Rig::start(brand, &[], T), Mysql::start_logging(brand, &[]));
    purge(&rig).await;
    rig.settle().await;
    rig.restart_mysql().await;
    rig.run_unseen("INSERT INTO t VALUES (3, 'c')").await;
    rig.assert_streamed().await;

    // GTIDs prove that a file had nothing more.
    if brand != Brand::Mysql(80) {
        rig.source("pause").await;
        purge(&rig).await;
        rig.source("resume").await;
        rig.assert_streamed().await;
    }
    rig.source("pause").await;
    rig.run("ALTER TABLE t ADD w int FIRST; DELETE FROM t WHERE id = 1").await;
    purge(&rig).await;
    rig.source("resume").await;
    rig.assert_gap("t", 1, "binlog").await;

    let reset =
        if brand == Brand::Mysql(9) { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
    let busy = "UPDATE t SET w = coalesce(w, 0) + 1;".repeat(30);
    rig.source("pause").await;
    until("a reset", async || rig.session.try_run(reset).await.is_ok()).await;
    rig.run(&busy).await;
    rig.source("resume").await;
    rig.assert_gap("t", 2, "no longer the one").await;

    rig.session = twin.session("shop").await;
    rig.run(&format!("{T} ALTER TABLE t ADD w int; {busy} {busy}")).await;
    set_url(&rig, &twin).await;
    rig.assert_gap("t", 3, "").await;
}
