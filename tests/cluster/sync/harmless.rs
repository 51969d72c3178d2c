//! What a target has of its own stays, and what others do to our rows there is noticed.

use super::{
    Flavor::{PlainPostgres, Sillage},
    *,
};

pub async fn a_row_keeps_its_own_column_and_children_under_any_key(pair: Pair) {
    pair.ours.run(&format!("{T}; INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")).await;
    pair.add(all()).await;
    // The sync has not seen these yet when the first change comes.
    let own = "CREATE TABLE child (id int PRIMARY KEY, t int, \
        FOREIGN KEY (t) REFERENCES t (id) ON UPDATE CASCADE ON DELETE CASCADE); \
        INSERT INTO child VALUES (1, 1), (3, 3); ALTER TABLE t ADD note int";
    pair.theirs.run(own).await;
    pair.theirs.run("UPDATE t SET note = 10 * id").await;
    pair.ours.run("UPDATE t SET id = id + 1").await;
    let joined = "SELECT t.id, v, note FROM t JOIN child ON child.t = t.id ORDER BY 1";
    pair.assert_rows(joined, &["2,a,10", "4,c,30"]).await;
    if pair.flavor != Sillage {
        pair.control(JobAction::Pause).await;
        pair.ours.run("UPDATE t SET id = id + 1; UPDATE t SET id = 9, v = 'z' WHERE id = 3").await;
        pair.control(JobAction::Recopy).await;
        pair.assert_rows(joined, &["5,c,30", "9,z,10"]).await;
    }
}

pub async fn a_row_with_no_key_keeps_its_own_column(pair: Pair) {
    pair.ours
        .run("CREATE TABLE t (id int, v varchar(20)); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
        .await;
    pair.theirs.run("CREATE TABLE t (id int, v varchar(20), note int)").await;
    if pair.flavor == Sillage {
        return assert_says(
            &findings(&pair.check(all()).await.problems),
            &["no key", "of its own"],
        );
    }
    pair.add(all()).await;
    pair.theirs.run("UPDATE t SET note = 10 * id").await;
    pair.ours.run("UPDATE t SET v = 'z'").await;
    pair.assert_rows("SELECT v, note FROM t ORDER BY id", &["z,10", "z,20"]).await;
}

pub async fn a_column_of_the_target_is_never_taken_over(pair: Pair) {
    pair.ours.run(&format!("{T}; INSERT INTO t VALUES (1, 'a')")).await;
    pair.add(SyncSettings { on_destructive: OnDestructive::Apply.into(), ..all() }).await;
    pair.theirs
        .run("ALTER TABLE t ADD early int DEFAULT 1; ALTER TABLE t ADD note int DEFAULT 7")
        .await;
    pair.ours.run("ALTER TABLE t ADD early int NOT NULL DEFAULT 1").await;
    pair.assert_rows("SELECT early FROM t", &["1"]).await;
    pair.ours.run("ALTER TABLE t ADD note int NOT NULL DEFAULT 2").await;
    assert_says(&pair.failure(JobState::Stopped).await, &["\"note\"", "values of its own"]);
    pair.theirs.run("ALTER TABLE t RENAME COLUMN note TO own").await;
    pair.control(JobAction::Resume).await;
    pair.assert_rows("SELECT own, note FROM t", &["7,2"]).await;
}

pub async fn a_kept_column_makes_way_for_its_successor(pair: Pair) {
    pair.ours
        .run(
            "CREATE TABLE t (id int PRIMARY KEY, a int, b float); INSERT INTO t VALUES (1, 2, 3.5)",
        )
        .await;
    pair.add(SyncSettings { on_destructive: OnDestructive::Keep.into(), ..all() }).await;
    pair.ours
        .run("ALTER TABLE t DROP COLUMN a; ALTER TABLE t ADD a text NOT NULL DEFAULT 'new'")
        .await;
    pair.ours
        .run("ALTER TABLE t ALTER COLUMN b TYPE bigint; UPDATE t SET b = 9007199254740993")
        .await;
    pair.assert_rows(
        "SELECT a_kept_1, a, b FROM t WHERE b_kept_1 = 3.5",
        &["2,new,9007199254740993"],
    )
    .await;
}

pub async fn a_write_that_misses_its_row_heals_ours_and_spares_theirs(pair: Pair) {
    pair.ours
        .run(&format!("{T}; INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')"))
        .await;
    pair.add(all()).await;
    pair.theirs.run("DELETE FROM t WHERE id < 3").await;
    pair.at_once(&["UPDATE t SET v = 'A' WHERE id = 1", "DELETE FROM t WHERE id = 4"]).await;
    pair.assert_rows(ALL_OF_T, &["1,A", "2,b", "3,c"]).await;

    pair.theirs.run("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9, 'theirs')").await;
    pair.ours.run("UPDATE t SET v = 'Z' WHERE id = 1").await;
    assert_says(&pair.failure(JobState::Stopped).await, &["already has the row (9)"]);
    assert_eq!(pair.theirs.rows(ALL_OF_T).await, ["2,b", "3,c", "9,theirs"]);
}

pub async fn rows_with_columns_of_their_own_trade_unique_values(pair: Pair) {
    let create =
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL UNIQUE, v varchar(20) NOT NULL UNIQUE)";
    pair.ours
        .run(&format!("{create}; INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c')"))
        .await;
    pair.theirs.run(&format!("{create}; ALTER TABLE t ADD note int")).await;
    pair.add(all()).await;
    pair.theirs.run("UPDATE t SET note = 10 * id").await;
    pair.ours
        .run(
            "UPDATE t SET n = n % 3 + 1, v = CASE v WHEN 'a' THEN 'b' WHEN 'b' THEN 'a' ELSE v END",
        )
        .await;
    pair.assert_rows("SELECT n, v, note FROM t ORDER BY id", &["2,b,10", "3,a,20", "1,c,30"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_postgres_does_behind_a_write_is_noticed() {
    let rig = Rig::start(PlainPostgres, 1).await;
    let pair = rig.pair("shop").await;
    pair.ours
        .run("CREATE TABLE t (id int PRIMARY KEY, v text, n int); INSERT INTO t VALUES (1, 'a', 1)")
        .await;
    pair.theirs.run("CREATE UNLOGGED TABLE t (id int PRIMARY KEY, v text, n int GENERATED ALWAYS AS IDENTITY)").await;
    assert_says(&findings(&pair.check(all()).await.problems), &["not logged", "SET LOGGED"]);
    pair.theirs.run("ALTER TABLE t SET LOGGED").await;
    pair.add(all()).await;

    // No write of ours would meet these.
    for harm in ["TRUNCATE t", "ALTER TABLE t DROP v, ADD v text"] {
        pair.theirs.run(harm).await;
        until("the row to come back", async || pair.theirs.rows(ALL_OF_T).await == ["1,a"]).await;
    }

    let shout = "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS \
        'BEGIN new.v = upper(new.v); RETURN new; END'; \
        CREATE TRIGGER shout BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION shout(); UPDATE t SET v = v";
    pair.theirs.run(shout).await;
    until("a note", async || findings(&pair.status().await.notes).contains("\"shout\"")).await;
    let repair = pair.client.verify_job(&pair.name, true).await;
    assert_says(&repair.unwrap_err().message, &["still differ after the repair"]);

    pair.theirs.run("DROP TRIGGER shout ON t").await;
    pair.ours.run("UPDATE t SET n = 2").await;
    assert_says(&pair.failure(JobState::Stopped).await, &["\"n\" has to change and cannot be set"]);
    pair.theirs.run("ALTER TABLE t ALTER n SET GENERATED BY DEFAULT").await;
    pair.control(JobAction::Resume).await;
    pair.assert_rows("SELECT v, n FROM t", &["a,2"]).await;
}

async fn mysql_keeps_what_its_columns_have(brand: Brand) {
    let rig = Rig::start_on(Flavor::Mysql, Server::mysql(brand).await, 1).await;
    let pair = rig.pair("shop").await;
    let rule = if brand == Brand::MariaDb { "innodb_force" } else { "sql_require" };
    pair.theirs.run(&format!("SET GLOBAL {rule}_primary_key = ON")).await;
    let ours = "CREATE TABLE t (id int PRIMARY KEY, v varchar(20)); CREATE TABLE u (id int PRIMARY KEY, t int); \
        CREATE TABLE heap (id int); CREATE TABLE f (v float PRIMARY KEY); INSERT INTO f VALUES (0.1); INSERT INTO t VALUES (1, 'a'); INSERT INTO heap VALUES (1), (1)";
    pair.ours.run(ours).await;
    let theirs = "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, v varchar(20) DEFAULT 'it''s' COMMENT 'kept', \
        seen timestamp NOT NULL DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP); \
        CREATE TABLE f (v float PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY, t int, CONSTRAINT own FOREIGN KEY (t) REFERENCES t (id))";
    pair.theirs.run(theirs).await;
    pair.theirs.run("CREATE USER ada@'127.0.0.1'; GRANT SELECT ON shop.* TO ada@'127.0.0.1'").await;
    let url = pair.url.replace("root@", "ada@");
    let pair = pair.at(url);
    pair.theirs.run(&pair.check(all()).await.problems[0].fix).await;
    pair.add(all()).await;
    pair.at_once(&[
        "ALTER TABLE t ADD w int NOT NULL DEFAULT 5; ALTER TABLE t ALTER COLUMN v TYPE text",
        "ALTER TABLE t ALTER COLUMN id TYPE bigint; ALTER TABLE u ALTER COLUMN t TYPE bigint",
        "INSERT INTO t VALUES (9000000000, 'b', 6); INSERT INTO u VALUES (1, 9000000000)",
    ])
    .await;
    pair.assert_rows("SELECT w, year(seen) FROM t ORDER BY id", &["5,2020", "6,2020"]).await;
    pair.theirs.run("INSERT INTO t (w) VALUES (0)").await;
    assert_eq!(pair.theirs.rows("SELECT id, v FROM t WHERE w = 0").await, ["9000000001,it's"]);
    assert_says(&pair.theirs.rows("SHOW CREATE TABLE t").await[0], &["COMMENT 'kept'"]);
    assert_says(
        &pair.theirs.rows("SHOW CREATE TABLE u").await[0],
        &["CONSTRAINT `own` FOREIGN KEY"],
    );
}

#[tokio::test]
#[ignore = "needs MariaDB and MySQL"]
async fn mariadb_and_mysql_keep_what_their_columns_have() {
    tokio::join!(
        mysql_keeps_what_its_columns_have(Brand::MariaDb),
        mysql_keeps_what_its_columns_have(Brand::Mysql(8))
    );
}
