//! Which tables and columns a target gets, and what happens when they change.

use super::*;

fn on_destructive(setting: OnDestructive) -> AlterJobRequest {
    AlterJobRequest { on_destructive: Some(setting.into()), ..Default::default() }
}

pub async fn added_renamed_and_widened_columns_carry_over(pair: Pair) {
    pair.ours
        .run(
            "CREATE TABLE t (id int PRIMARY KEY, v varchar(2), n smallint NOT NULL); \
        INSERT INTO t VALUES (1, 'a', 1)",
        )
        .await;
    pair.add(all()).await;
    pair.at_once(&[
        "BEGIN; INSERT INTO t VALUES (2, 'b', 2); \
         ALTER TABLE t ADD w text NOT NULL DEFAULT 'it''s'; \
         INSERT INTO t VALUES (3, 'c', 3, 'own'); COMMIT",
        "ALTER TABLE t RENAME COLUMN v TO name; ALTER TABLE t ALTER COLUMN name TYPE varchar(9)",
        "ALTER TABLE t ALTER COLUMN n DROP NOT NULL; \
         ALTER TABLE t ALTER COLUMN n TYPE decimal(30,2)",
        "ALTER TABLE t ALTER COLUMN id TYPE bigint; ALTER TABLE t RENAME TO u",
        "INSERT INTO u VALUES (9000000000, 'longer', NULL, '')",
    ])
    .await;
    let rows = ["1,a,1.00,it's", "2,b,2.00,it's", "3,c,3.00,own", "9000000000,longer,NULL,"];
    pair.assert_rows("SELECT id, name, n, w FROM t ORDER BY id", &rows).await;
    assert_eq!(pair.status().await.out_of_step, "");

    // A recopy skips the events, and so works the columns out by itself.
    pair.control(JobAction::Pause).await;
    pair.ours.run("ALTER TABLE u ADD x int DEFAULT 5; ALTER TABLE u RENAME COLUMN w TO y").await;
    pair.control(JobAction::Recopy).await;
    pair.assert_rows("SELECT x, y FROM t WHERE id = 3", &["5,own"]).await;
}

pub async fn a_destructive_change_follows_the_setting(pair: Pair) {
    pair.ours
        .run(
            "CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int, v varchar(20)); \
        CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1, 2, 3, 'x')",
        )
        .await;
    pair.add(all()).await;
    pair.ours.run("ALTER TABLE t DROP COLUMN a; INSERT INTO t VALUES (4, 5, 'y')").await;
    assert_says(
        &pair.failure(JobState::Stopped).await,
        &["\"a\" of dbo.t was dropped", "--on-destructive"],
    );
    pair.alter(on_destructive(OnDestructive::Keep)).await;
    pair.assert_rows("SELECT * FROM t ORDER BY id", &["1,2,3,x", "4,NULL,5,y"]).await;

    pair.alter(on_destructive(OnDestructive::Stop)).await;
    pair.ours.run("ALTER TABLE t ALTER COLUMN v TYPE varchar(5); ALTER TABLE t ALTER COLUMN b TYPE decimal(5,2)").await;
    pair.ours.run("UPDATE t SET b = 3.25 WHERE id = 1").await;
    pair.assert_rows("SELECT b, v FROM t WHERE id = 1", &["3.25,x"]).await;
    pair.ours
        .run("ALTER TABLE t ALTER COLUMN b TYPE decimal(5,1); ALTER TABLE t DROP COLUMN b")
        .await;
    assert_says(&pair.failure(JobState::Stopped).await, &["from decimal(5,2) to decimal(5,1)"]);
    pair.alter(on_destructive(OnDestructive::Apply)).await;
    pair.assert_rows("SELECT * FROM t ORDER BY id", &["1,2,x", "4,NULL,y"]).await;

    pair.alter(on_destructive(OnDestructive::Stop)).await;
    pair.ours.run("DROP TABLE u; DELETE FROM t WHERE id = 1").await;
    assert_says(&pair.failure(JobState::Stopped).await, &["table dbo.u was dropped"]);
    pair.alter(on_destructive(OnDestructive::Apply)).await;
    pair.assert_rows("SELECT id FROM t", &["4"]).await;
    pair.theirs.run("CREATE TABLE u (is_free int)").await;
}

pub async fn a_table_that_is_made_anew_is_never_passed_over(pair: Pair) {
    let remake = |key: &str, rows: &str| {
        format!(
            "BEGIN; DROP TABLE IF EXISTS t; CREATE TABLE t (id int, v int, PRIMARY KEY ({key})); \
             INSERT INTO t VALUES {rows}; COMMIT"
        )
    };
    pair.ours.run(&remake("id", "(1, 1)")).await;
    pair.add(SyncSettings { on_destructive: OnDestructive::Keep.into(), ..all() }).await;
    pair.ours.run(&remake("id, v", "(1, 1), (1, 2)")).await;
    assert_says(&pair.failure(JobState::Stopped).await, &["dbo.t was made anew", "apply"]);
    pair.alter(on_destructive(OnDestructive::Apply)).await;
    pair.assert_rows("SELECT * FROM t ORDER BY v", &["1,1", "1,2"]).await;

    // This time the sync sees the table go before another comes.
    pair.ours.run("CREATE TABLE u (id int PRIMARY KEY)").await;
    pair.alter(AlterJobRequest { sync_tables: vec![table("u")], ..Default::default() }).await;
    pair.settle().await;
    pair.at_once(&["DROP TABLE t; INSERT INTO u VALUES (1)"]).await;
    pair.assert_rows("SELECT * FROM u", &["1"]).await;
    pair.ours.run(&remake("v", "(3, 3)")).await;
    pair.assert_rows("SELECT * FROM t", &["3,3"]).await;

    pair.alter(on_destructive(OnDestructive::Keep)).await;
    pair.at_once(&["DROP TABLE t; INSERT INTO u VALUES (2)"]).await;
    pair.assert_rows("SELECT * FROM t", &["3,3"]).await;
    pair.ours.run(&remake("v", "(4, 4)")).await;
    assert!(pair.client.verify_job(&pair.name, false).await.is_err());
    assert_says(&pair.failure(JobState::Stopped).await, &["a new one of that name", "recopy"]);
    pair.control(JobAction::Recopy).await;
    pair.assert_rows("SELECT * FROM t", &["4,4"]).await;
}

pub async fn tables_columns_and_rows_are_filtered_and_named(pair: Pair) {
    pair.ours
        .run(
            "CREATE SCHEMA shop; CREATE TABLE shop.later (id int PRIMARY KEY); \
        CREATE TABLE t (id int PRIMARY KEY, secret text, total int); \
        INSERT INTO t VALUES (1, 's', 5), (2, 's', 50), (3, 's', 500); \
        INSERT INTO shop.later VALUES (1)",
        )
        .await;
    let rules = SyncTable {
        target: "orders".into(),
        excluded_columns: names(["SECRET"]),
        column_names: [("total".into(), "amount".into())].into(),
        condition: "total > 10 AND secret = 's'".into(),
        ..table("t")
    };
    let schemas = [("shop".into(), "copy".into())].into();
    pair.add(SyncSettings { tables: vec![rules], schemas, ..Default::default() }).await;
    pair.assert_rows("SELECT * FROM orders ORDER BY id", &["2,50", "3,500"]).await;
    pair.ours.run("UPDATE t SET total = 55 - total WHERE id < 3").await;
    pair.alter(AlterJobRequest { sync_tables: vec![table("shop.later")], ..Default::default() })
        .await;
    pair.ours.run("INSERT INTO shop.later VALUES (2)").await;
    pair.assert_rows("SELECT id, amount FROM orders ORDER BY id", &["1,50", "3,500"]).await;
    let is_flat = matches!(pair.flavor, Flavor::Sqlite | Flavor::Mysql);
    let later = if is_flat { "copy_later" } else { "\"copy\".later" };
    pair.assert_rows(&format!("SELECT id FROM {later} ORDER BY id"), &["1", "2"]).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_mysql_table_gets_as_many_columns_as_innodb_allows() {
    let rig = Rig::start(Flavor::Mysql, 1).await;
    let pair = rig.pair("shop").await;
    let columns = String::from_iter((1..=1017).map(|at| format!(", c{at} int")));
    pair.ours.run(&format!("CREATE TABLE t (id int PRIMARY KEY{columns})")).await;
    assert_says(&findings(&pair.check(all()).await.problems), &["1018 columns", "room for 1017"]);
    pair.ours.run("ALTER TABLE t DROP COLUMN c1; INSERT INTO t (id, c1017) VALUES (1, 2)").await;
    pair.add(all()).await;
    pair.assert_rows("SELECT c1017 FROM t", &["2"]).await;
}
