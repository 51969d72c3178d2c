//! What a binlog can hold beside plain rows, and what it can lack.

use std::{fs, time::Duration};

use super::*;

on!(mariadb mysql_8_0 mysql_8_4 mysql_9: [only_what_is_committed_arrives, a_write_without_its_rows_is_healed]);

mod of_two {
    use super::*;
    on!(mariadb mysql_8_4: [compressed_events_arrive, damage_is_an_error, a_crash_with_no_fsync_is_suspected]);
}

mod of_mysql {
    use super::*;
    on!(mysql_8_0 mysql_9: [a_partial_update_of_json_arrives, a_read_waits_for_a_commit_that_is_logged]);
}

fn xa(name: &str, id: i32) -> String {
    format!(
        "XA START '{name}'; INSERT INTO t VALUES ({id}, '{name}'); XA END '{name}'; XA PREPARE '{name}';"
    )
}

async fn only_what_is_committed_arrives(brand: Brand) {
    let mut rig = Rig::start(brand, &[], T).await;
    rig.run(&format!("{} XA ROLLBACK 'no'; {} XA COMMIT 'yes'", xa("no", 3), xa("yes", 4))).await;
    rig.run(
        "XA START 'one'; INSERT INTO t VALUES (5, 'one'); XA END 'one'; XA COMMIT 'one' ONE PHASE",
    )
    .await;
    rig.run("BEGIN; INSERT INTO t VALUES (6, 'kept'); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT").await;
    let mut expected = vec!["insert 4,yes", "insert 5,one", "insert 6,kept"];
    // A write of another engine cannot be taken back, so the log has the rollback itself.
    if brand != Brand::Mysql(9) {
        rig.run("CREATE TABLE my (id int) ENGINE = MyISAM").await;
        rig.settle().await;
        rig.run(
            "BEGIN; UPDATE t SET v = 'c' WHERE id = 1; SAVEPOINT a; INSERT INTO t VALUES (7, 'no'); SAVEPOINT b; \
             INSERT INTO my VALUES (1); DELETE FROM t; ROLLBACK TO b; ROLLBACK TO A; DELETE FROM t WHERE id = 2; COMMIT; \
             BEGIN; DELETE FROM t; INSERT INTO my VALUES (2); ROLLBACK",
        )
        .await;
        expected.extend(["update 1,a -> 1,c", "delete 2,b"]);
    }

    let others = [rig.mysql.session("shop").await, rig.mysql.session("shop").await];
    others[0].run(&xa("late", 8)).await;
    others[1].run(&xa("never", 9)).await;
    rig.run("FLUSH BINARY LOGS; INSERT INTO t VALUES (10, 'early')").await;
    rig.settle().await;
    rig.cluster[0].kill();
    others[0].run("XA COMMIT 'late'").await;
    others[1].run("XA ROLLBACK 'never'").await;
    rig.cluster[0].start().await;
    rig.assert_streamed().await;
    expected.extend(["insert 10,early", "insert 8,late"]);
    assert_eq!(rig.history("t").await, expected);
}

async fn a_write_without_its_rows_is_healed(brand: Brand) {
    let setup = format!(
        "{T} CREATE TABLE audit (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY, n int DEFAULT 7, b text); \
         CREATE TRIGGER noted AFTER DELETE ON t FOR EACH ROW INSERT INTO audit VALUES (old.id); \
         INSERT INTO other VALUES (1, 1, 'b'); CREATE DATABASE apart; CREATE TABLE apart.t (id int)"
    );
    let rig = Rig::start(brand, &[], &setup).await;
    rig.run(
        "SET binlog_row_image = 'MINIMAL'; UPDATE other SET n = 2; UPDATE other SET id = 2; \
         SET binlog_row_image = 'NOBLOB'; UPDATE other SET n = 3; SET binlog_row_image = 'MINIMAL'; DELETE FROM other",
    )
    .await;
    rig.assert_streamed().await;
    let history = rig.history("other").await;
    assert_eq!([&history[0], history.last().unwrap()], ["update 1,1,b -> 1,2,b", "delete 2,3,b"]);
    rig.run("INSERT INTO other (id) VALUES (3); SET binlog_row_image = 'FULL'").await;
    rig.assert_gap("other", 1, "without all its columns").await;

    rig.run("SET binlog_format = 'STATEMENT'; USE apart; INSERT INTO t VALUES (1); USE shop").await;
    rig.settle().await;
    assert_eq!(rig.gaps("t").await, NONE);
    rig.run("/* a note */ DELETE FROM `shop`.t WHERE id = 1").await;
    rig.assert_gap("t", 1, "logged as a statement").await;
    rig.assert_gap("audit", 1, "may have reached it").await;
    assert_eq!(rig.gaps("other").await.len(), 1);
}

async fn compressed_events_arrive(brand: Brand) {
    let rig = Rig::start(brand, &[], "CREATE TABLE t (id int PRIMARY KEY, v longblob)").await;
    rig.run(match brand {
        Brand::MariaDb => "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
        _ => "SET binlog_transaction_compression = ON",
    })
    .await;
    rig.run(
        "ALTER TABLE t ADD w int; BEGIN; INSERT INTO t VALUES (-1, REPEAT('x', 9000), 1), (-2, 'b', 2); \
         UPDATE t SET w = 3; DELETE FROM t WHERE id = -2; COMMIT",
    )
    .await;
    // It stays larger than a packet's frame.
    let noise = vec!["RANDOM_BYTES(1024)"; 64].join(", ");
    rig.run(&format!("INSERT INTO t SELECT n, CONCAT({noise}), n FROM {}", numbers(270))).await;
    let events = rig
        .run(&format!("SHOW BINLOG EVENTS IN '{}' LIMIT 40", last_file(&rig).await))
        .await
        .concat();
    assert!(
        events.contains("Transaction_payload") || events.contains("Update_rows_compressed"),
        "{events}"
    );
    rig.settle().await;
    let changes = rig.changes("t").await;
    assert!(changes.len() == 276 && !changes.iter().any(is_resync), "{}", changes.len());
}

async fn last_file(rig: &Rig) -> String {
    rig.run("SHOW BINARY LOGS").await.pop().unwrap().split(',').next().unwrap().into()
}

async fn damage_is_an_error(brand: Brand) {
    let rig = Rig::start(brand, &[], T).await;
    rig.source("pause").await;
    rig.run("INSERT INTO t VALUES (3, 'before'); INSERT INTO t VALUES (4, 'target')").await;
    let file = rig.mysql.data().join(last_file(&rig).await);
    rig.run("FLUSH BINARY LOGS; INSERT INTO t VALUES (5, 'after')").await;
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes.windows(6).rposition(|own| own == b"target").unwrap();
    bytes[at] = b'T';
    fs::write(&file, bytes).unwrap();
    rig.source("resume").await;
    let stopped = async || Some(rig.status().await).filter(|now| now.state() == JobState::Stopped);
    let error = eventually("a stop", stopped).await.last_error;
    assert!(
        error.contains("is damaged") && error.contains("sillage source recopy shop"),
        "{error}"
    );
    assert!(rig.history("t").await.iter().all(|change| change == "insert 3,before"));
    rig.source("recopy").await;
    rig.assert_gap("t", 1, "is damaged").await;
}

/// The write without the log stands for one that the log has lost.
async fn a_crash_with_no_fsync_is_suspected(brand: Brand) {
    let mut rig =
        Rig::start(brand, &["--sync-binlog=0"], &format!("{T} CREATE TABLE u (id int)")).await;
    rig.run("SET sql_log_bin = 0; INSERT INTO t VALUES (3, 'c')").await;
    rig.restart_mysql().await;
    rig.assert_gap("t", 1, "has crashed").await;
    assert_eq!(rig.gaps("u").await, NONE);
}

async fn a_partial_update_of_json_arrives(brand: Brand) {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, a json, v int, b json, KEY ((CAST(a->'$.n' AS UNSIGNED ARRAY)))); \
        INSERT INTO t SELECT 1, d, 0, d FROM (SELECT JSON_OBJECT('n', JSON_ARRAY(1), 'pad', REPEAT('x', 900), \
        'a b', JSON_OBJECT('k', 'some long text'), 'l', JSON_ARRAY(1, 2, 3, 4, 'some long text')) d) own";
    let rig = Rig::start(brand, &[], setup).await;
    rig.run("SET binlog_row_value_options = 'PARTIAL_JSON'").await;
    for change in [
        "JSON_SET(b, '$.\"a b\".k', 0.05, '$.l[last]', 'short')",
        "JSON_REMOVE(b, '$.l[1]', '$.\"a b\"')",
        "JSON_SET(b, '$.new', 1, '$.l[last-1]', 2e0)",
        "JSON_SET(b, '$.l[9]', JSON_ARRAY(NULL), '$.l[0][0]', TRUE)",
        "JSON_REPLACE(b, '$.absent', 1)",
    ] {
        rig.run(&format!("UPDATE t SET b = {change}, v = v + 1")).await;
        rig.assert_streamed().await;
    }
    let events =
        rig.run(&format!("SHOW BINLOG EVENTS IN '{}'", last_file(&rig).await)).await.concat();
    assert!(events.contains("Update_rows_partial"), "{events}");
}

/// The delay keeps each commit in the log, and invisible, for a second.
async fn a_read_waits_for_a_commit_that_is_logged(brand: Brand) {
    let setup = format!("{T} CREATE TABLE heap (v int); INSERT INTO heap VALUES (0)");
    let rig = Rig::start(brand, &["--sync-binlog=0"], &setup).await;
    rig.run("SET GLOBAL binlog_group_commit_sync_delay = 1000000").await;
    for round in 1..4 {
        let write =
            format!("BEGIN; UPDATE t SET v = '{round}'; INSERT INTO heap VALUES (0); COMMIT");
        let heal = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            rig.source("recopy").await
        };
        tokio::join!(rig.run(&write), heal);
    }
    rig.assert_streamed().await;
    assert_eq!(rig.history("heap").await, ["insert 0"; 3]);
}

#[tokio::test]
#[ignore = "needs MySQL, and 15 GB of disk"]
async fn huge_transaction_takes_its_file_past_4_gib() {
    let setup = format!(
        "{T} CREATE DATABASE apart; CREATE TABLE apart.big (v longblob) ENGINE = BLACKHOLE"
    );
    let mut rig = Rig::start(Brand::Mysql(8), &[], &setup).await;
    rig.run(&format!(
        "BEGIN; INSERT INTO t VALUES (3, 'first'); INSERT INTO apart.big SELECT REPEAT('x', 1 << 20) FROM {}; \
         INSERT INTO t VALUES (4, 'last'); COMMIT; INSERT INTO t VALUES (5, 'next')",
        numbers(4200)
    ))
    .await;
    let sizes = rig.run("SHOW BINARY LOGS").await;
    assert!(
        sizes.iter().any(|own| own.split(',').nth(1).unwrap().parse::<u64>().unwrap() > 1 << 32)
    );
    rig.cluster[0].kill();
    rig.cluster[0].start().await;
    rig.assert_streamed().await;
    assert_eq!(rig.history("t").await, ["insert 3,first", "insert 4,last", "insert 5,next"]);
}
