//! A log gets a row for each change, and never loses or rewrites one.

use super::*;

fn log() -> SyncSettings {
    SyncSettings { log: true, ..all() }
}

pub async fn a_log_has_every_change_once_and_outlives_changes_of_schema(pair: Pair) {
    pair.ours.run("CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL, old text); INSERT INTO t VALUES (1, 1, 'o')").await;
    pair.add(log()).await;
    pair.at_once(&[
        "UPDATE t SET v = 2; UPDATE t SET v = 3",
        "UPDATE t SET id = 2",
        "ALTER TABLE t ADD COLUMN z int DEFAULT 7",
        "ALTER TABLE t DROP COLUMN old",
        "INSERT INTO t VALUES (3, 4, 8)",
    ])
    .await;
    let mut expected = vec![
        "snapshot,1,1,o,NULL",
        "update,1,2,o,NULL",
        "update,1,3,o,NULL",
        "delete,1,3,o,NULL",
        "insert,2,3,o,NULL",
        "insert,3,4,NULL,8",
    ];
    pair.assert_rows("SELECT _op, id, v, old, z FROM t ORDER BY _lsn, _seqval", &expected).await;
    assert_eq!(
        pair.theirs
            .rows("SELECT DISTINCT _user FROM t WHERE _op <> 'snapshot' AND _time IS NOT NULL")
            .await,
        ["admin"]
    );

    pair.at_once(&["ALTER TABLE t ALTER COLUMN v TYPE text", "DELETE FROM t WHERE id = 3"]).await;
    pair.assert_rows(
        "SELECT _op, v, v_kept_1 FROM t WHERE id = 3 ORDER BY _lsn",
        &["insert,NULL,4", "update,4,NULL", "delete,4,NULL"],
    )
    .await;

    pair.control(JobAction::Recopy).await;
    expected.extend(["update,2,NULL,NULL,7", "update,3,NULL,NULL,8"]);
    expected.extend(["delete,3,NULL,NULL,8", "gap,NULL,NULL,NULL,NULL", "snapshot,2,NULL,NULL,7"]);
    pair.assert_rows("SELECT _op, id, v_kept_1, old, z FROM t ORDER BY _lsn, _seqval", &expected)
        .await;
}

pub async fn a_log_can_start_empty_and_verify_finds_a_missing_change(pair: Pair) {
    pair.ours.run("CREATE TABLE t (id int, _op text); INSERT INTO t VALUES (1, 'a')").await;
    let settings = SyncSettings { no_initial_rows: true, ..log() };
    let applies = SyncSettings { on_destructive: OnDestructive::Apply.into(), ..settings.clone() };
    assert_says(&findings(&pair.check(applies).await.problems), &["a log keeps"]);
    pair.add(settings).await;
    pair.ours.run("INSERT INTO t VALUES (2, 'b'); DELETE FROM t WHERE id = 1").await;
    pair.assert_rows(
        "SELECT _op, id, _op_ FROM t ORDER BY _lsn, _seqval",
        &["insert,2,b", "delete,1,a"],
    )
    .await;

    pair.ours.run("ALTER TABLE t ADD COLUMN _user int; INSERT INTO t VALUES (3, 'c', 4)").await;
    pair.assert_rows("SELECT _user, _user_ FROM t WHERE id = 3", &["admin,4"]).await;

    pair.theirs.run("DELETE FROM t WHERE id = 1").await;
    assert_eq!(pair.client.verify_job(&pair.name, false).await.unwrap().tables[0].differences, 1);
    assert_says(
        &pair.client.verify_job(&pair.name, true).await.unwrap_err().message,
        &["only appended to"],
    );

    // Nobody has logged the changes in between.
    pair.client.drop_job(&pair.name, false).await.unwrap();
    pair.add(log()).await;
    let ops = ["insert", "insert", "gap", "snapshot", "snapshot"];
    pair.assert_rows("SELECT _op FROM t ORDER BY _lsn, _seqval", &ops).await;
}
