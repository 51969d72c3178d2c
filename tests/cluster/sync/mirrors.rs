//! Syncs of mirrors, through what only a source can do to a table. One server is both ends.

use super::*;

/// A source "shop" of the tables that `setup` makes, and a target for it with no sync yet.
async fn start(setup: &str) -> (Rig, Db, Pair) {
    let rig = Rig::start(Flavor::PlainPostgres, 1).await;
    let source = Db::Wire(rig.postgres().connect().await);
    source.run(setup).await;
    let url = rig.postgres().url();
    rig.cluster.cli(["source", "add", "shop", &url, "--all"]).run().await.success();
    let pair = rig.pair_from("shop", "reports").await;
    (rig, source, pair)
}

async fn start_into_mariadb(setup: &str) -> (Rig, Server, Db, Pair) {
    let ((rig, source, pair), mysql) = tokio::join!(start(setup), Server::mysql(Brand::MariaDb));
    let place = mysql.create(Flavor::Mysql, "reports", rig.cluster.folder()).await;
    let pair = Pair { theirs: place.connect().await, place: place.clone(), ..pair }.at(place.url());
    (rig, mysql, source, pair)
}

/// Has the source learn of some changes by a recopy alone.
async fn recopy_after(rig: &Rig, source: &Db, changes: &str) {
    rig.cluster.cli(["source", "pause", "shop"]).run().await.success();
    source.run(changes).await;
    rig.cluster.cli(["source", "recopy", "shop"]).run().await.success();
}

/// Returns once the sync has loaded the altered table again, as a foreign row would stop that load.
async fn alter_by_hand(pair: &Pair, sql: &str) {
    until_mirrored(pair).await;
    pair.settle().await;
    pair.control(JobAction::Pause).await;
    pair.theirs.run(sql).await;
    pair.control(JobAction::Resume).await;
    pair.settle().await;
    let found = pair.client.verify_job(&pair.name, false).await.unwrap();
    assert!(found.tables.iter().all(|table| table.differences == 0), "{found:?}");
}

async fn until_mirrored(pair: &Pair) {
    let found = pair.client.verify_job("shop", false).await.unwrap();
    assert!(found.tables.iter().all(|table| table.differences == 0), "{found:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn new_types_and_keys_arrive_whole_and_an_excluded_column_never_does() {
    let setup = "CREATE TABLE t (id text PRIMARY KEY, card text, v text NOT NULL, at timestamp); \
        INSERT INTO t VALUES ('1', '4242', '07', '2020-01-01'); \
        CREATE TABLE u (id int PRIMARY KEY)";
    let (rig, source, pair) = start(setup).await;
    let tables = vec![SyncTable { excluded_columns: names(["card"]), ..table("t") }];
    pair.add(SyncSettings { tables, ..all() }).await;
    pair.theirs.run("CREATE INDEX own ON t (v)").await;
    source.run("ALTER TABLE t RENAME card TO pan; UPDATE t SET pan = '4343'").await;
    until_mirrored(&pair).await;
    pair.settle().await;

    let retype = "ALTER TABLE t ALTER pan TYPE bigint USING pan::bigint, \
        ALTER v TYPE int USING v::int, ALTER at TYPE timestamptz";
    recopy_after(&rig, &source, retype).await;
    assert_says(&pair.failure(JobState::Stopped).await, &["\"v\" of public.t went from text to"]);
    assert_eq!(pair.theirs.rows("SELECT * FROM t").await, ["1,07,2020-01-01 00:00:00"]);
    let apply = Some(OnDestructive::Apply.into());
    pair.alter(AlterJobRequest { on_destructive: apply, ..Default::default() }).await;
    pair.assert_rows("SELECT * FROM t", &["1,7,2020-01-01 00:00:00+00"]).await;
    pair.theirs.run("DROP INDEX own").await;

    recopy_after(&rig, &source, "ALTER TABLE t DROP pan, ADD pan int DEFAULT 1").await;
    pair.assert_rows("SELECT * FROM t", &["1,7,2020-01-01 00:00:00+00"]).await;

    let rekey = "ALTER TABLE t DROP at, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v); \
        INSERT INTO t VALUES ('1', 8, 2); INSERT INTO u VALUES (1)";
    recopy_after(&rig, &source, rekey).await;
    pair.assert_rows("SELECT * FROM t ORDER BY v", &["1,7", "1,8"]).await;
    assert_eq!(pair.assert_verifies().await, 3);

    let hidden =
        "ALTER TABLE t RENAME pan TO number; ALTER TABLE t ALTER id TYPE int USING id::int";
    recopy_after(&rig, &source, hidden).await;
    until_mirrored(&pair).await;
    pair.assert_rows("SELECT * FROM t WHERE id = 1 ORDER BY v", &["1,7", "1,8"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_type_with_no_cast_reaches_other_kinds_of_target_and_one_that_skips_it() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, v uuid NOT NULL); \
        INSERT INTO t VALUES (1, gen_random_uuid())";
    let (rig, source, pair) = start(setup).await;
    let apply = || SyncSettings { on_destructive: OnDestructive::Apply.into(), ..all() };
    pair.add(apply()).await;
    pair.control(JobAction::Pause).await;
    let (file, node) = (rig.cluster.folder().join("file.db"), rig.cluster[0].endpoint());
    let urls = [format!("sqlite://{}", file.display()), format!("sillage://{node}/copy")];
    let mut others = Vec::new();
    for (name, url) in ["file", "copy"].into_iter().zip(urls) {
        let other = rig.pair_from("shop", name).await.at(url);
        other.add(apply()).await;
        others.push(other);
    }
    recopy_after(&rig, &source, "ALTER TABLE t ALTER v TYPE int USING 7").await;
    for other in others {
        assert_eq!(other.assert_verifies().await, 1);
    }
    pair.control(JobAction::Recopy).await;
    pair.assert_rows("SELECT v + 1 FROM t", &["8"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_truncate_meets_foreign_keys_and_spaces_stay() {
    const TABLES: &str = "CREATE TABLE parent (id int PRIMARY KEY, v bpchar); \
        CREATE TABLE child (id int PRIMARY KEY REFERENCES parent); \
        CREATE TABLE grandchild (id int PRIMARY KEY REFERENCES child)";
    let (_rig, source, pair) = start(TABLES).await;
    pair.theirs.run(TABLES).await;
    pair.add(all()).await;
    let fill = "INSERT INTO parent VALUES (1, 'a  '); INSERT INTO child VALUES (1); \
        INSERT INTO grandchild VALUES (1)";
    source.run(fill).await;
    until_mirrored(&pair).await;
    pair.assert_rows("SELECT v FROM parent", &["a  "]).await;
    pair.theirs.run("UPDATE parent SET v = 'a'").await;
    let found = pair.client.verify_job(&pair.name, false).await.unwrap();
    assert_eq!(found.tables.iter().map(|table| table.differences).sum::<u64>(), 1);

    source.run("TRUNCATE parent CASCADE").await;
    until_mirrored(&pair).await;
    pair.assert_rows("SELECT v FROM parent", &[]).await;
}

/// The target is as `pg_dump` makes it.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_of_the_schema_follows_heals_and_retypes_or_says_what_to_do() {
    const TABLES: &str = "CREATE TYPE mood AS ENUM ('glad'); \
        CREATE TABLE z (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v mood); \
        CREATE TABLE a (id int PRIMARY KEY, z int REFERENCES z DEFERRABLE INITIALLY DEFERRED)";
    let (rig, source, pair) = start(TABLES).await;
    pair.theirs.run(TABLES).await;
    pair.add(all()).await;
    rig.cluster.cli(["source", "pause", "shop"]).run().await.success();
    source.run("INSERT INTO z (v) VALUES ('glad'), ('glad'); INSERT INTO a VALUES (1, 1)").await;
    source.run("SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots").await;
    source.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots").await;
    rig.cluster.cli(["source", "resume", "shop"]).run().await.success();
    until("the rows", async || pair.theirs.rows("SELECT z FROM a").await == ["1"]).await;

    source.run("ALTER TABLE z ALTER v TYPE text; UPDATE z SET v = 'sad'").await;
    until_mirrored(&pair).await;
    pair.assert_rows("SELECT DISTINCT v FROM z", &["sad"]).await;

    source.run("UPDATE z SET id = DEFAULT WHERE id = 2").await;
    assert_says(
        &pair.failure(JobState::Stopped).await,
        &["(2) of public.z", "generated by default"],
    );
    pair.theirs.run("ALTER TABLE z ALTER id SET GENERATED BY DEFAULT").await;
    pair.control(JobAction::Resume).await;
    pair.assert_rows("SELECT id FROM z ORDER BY id", &["1", "3"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_time_may_gain_a_zone_and_not_lose_one() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, at timestamp); \
        INSERT INTO t VALUES (1, '2020-01-01')";
    let (_rig, source, pair) = start(setup).await;
    pair.add(all()).await;
    source.run("ALTER TABLE t ALTER at TYPE timestamptz").await;
    until_mirrored(&pair).await;
    pair.assert_rows("SELECT at FROM t", &["2020-01-01 00:00:00+00"]).await;
    source.run("SET TimeZone = 'Asia/Tokyo'; ALTER TABLE t ALTER at TYPE timestamp").await;
    assert_says(&pair.failure(JobState::Stopped).await, &["from timestamptz to timestamp,"]);
    assert_eq!(pair.theirs.rows("SELECT at FROM t").await, ["2020-01-01 00:00:00+00"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn mysql_goes_without_a_new_key_only_if_that_is_too_long() {
    let setup = "CREATE TABLE wide (id text, n int); INSERT INTO wide VALUES (repeat('a', 2000), 5); \
        CREATE TABLE t (id int); INSERT INTO t VALUES (1); \
        ALTER TABLE wide REPLICA IDENTITY FULL; ALTER TABLE t REPLICA IDENTITY FULL";
    let (_rig, _mysql, source, pair) = start_into_mariadb(setup).await;
    pair.add(all()).await;
    let indexes = "SELECT table_name, index_name FROM information_schema.statistics \
        WHERE table_schema = 'reports' AND index_name IN ('PRIMARY', 'sillage_key') \
        AND table_name IN ('t', 'wide') ORDER BY 1";
    source.run("ALTER TABLE wide ADD PRIMARY KEY (id)").await;
    until("the index", async || pair.theirs.rows(indexes).await == ["wide,sillage_key"]).await;

    alter_by_hand(&pair, "ALTER TABLE wide ADD own int; UPDATE wide SET own = 1").await;
    for is_repair in [true, false] {
        pair.theirs.run("INSERT INTO wide (id, n) SELECT id, 0 FROM wide").await;
        match is_repair {
            true => assert!(pair.client.verify_job(&pair.name, true).await.unwrap().repaired),
            false => pair.control(JobAction::Recopy).await,
        }
        pair.assert_rows("SELECT n, own FROM wide", &["5,1"]).await;
    }

    pair.settle().await;
    pair.theirs.run("INSERT INTO t VALUES (9), (9)").await;
    source.run("ALTER TABLE t ADD PRIMARY KEY (id)").await;
    assert_says(&pair.failure(JobState::Stopped).await, &["Duplicate entry '9'"]);
    pair.theirs.run("DELETE FROM t WHERE id = 9").await;
    pair.control(JobAction::Resume).await;
    pair.assert_rows(indexes, &["t,PRIMARY", "wide,sillage_key"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_key_that_mysql_has_refused_costs_no_row_its_own_column() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 10)";
    let (_rig, _mysql, source, pair) = start_into_mariadb(setup).await;
    pair.add(all()).await;
    alter_by_hand(&pair, "ALTER TABLE t ADD own int; UPDATE t SET own = 7").await;
    pair.theirs.run("INSERT INTO t VALUES (9, 10, 0)").await;
    source.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)").await;
    assert_says(&pair.failure(JobState::Stopped).await, &["Duplicate entry"]);
    source.run("UPDATE t SET id = 5").await;
    until_mirrored(&pair).await;
    pair.control(JobAction::Recopy).await;
    assert_says(&pair.failure(JobState::Stopped).await, &["without their own columns"]);
    assert_eq!(pair.theirs.rows("SELECT own FROM t WHERE id = 1").await, ["7"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn keep_keeps_each_value_that_a_new_type_would_lose() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, a text, b varchar(9), c varchar(9)); \
        INSERT INTO t VALUES (1, '007', 'long', 'c')";
    let (_rig, source, pair) = start(setup).await;
    pair.add(SyncSettings { on_destructive: OnDestructive::Keep.into(), ..all() }).await;
    let retype = "ALTER TABLE t ALTER a TYPE int USING a::int, \
        ALTER b TYPE varchar(2) USING left(b, 2), ALTER c TYPE varchar(2)";
    source.run(retype).await;
    until_mirrored(&pair).await;
    pair.assert_rows("SELECT * FROM t", &["1,007,long,c,7,lo"]).await;
    pair.assert_rows("SELECT a_kept_1, a FROM t", &["007,7"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_later_partition_of_a_table_that_all_has_found_is_a_loop() {
    let (rig, source, pair) =
        start("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id)").await;
    source.run("CREATE TABLE later PARTITION OF p DEFAULT").await;
    let pair = pair.at(rig.postgres().url());
    for (target, is_loop) in [("later", true), ("apart", false)] {
        let tables = vec![SyncTable { target: target.into(), ..table("p") }];
        let found = pair.check(SyncSettings { tables, ..Default::default() }).await.problems;
        assert_eq!(findings(&found).contains("feed its own source"), is_loop, "{found:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_target_that_shares_rows_with_the_source_is_a_loop() {
    let rig = Rig::start(Flavor::Postgres, 1).await;
    let (source, url) = (Db::Wire(rig.postgres().connect().await), rig.postgres().url());
    let setup = "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); \
        CREATE TABLE q (id int PRIMARY KEY) PARTITION BY LIST (id); \
        CREATE TABLE q1 PARTITION OF q FOR VALUES IN (1); \
        CREATE TABLE q2 PARTITION OF q FOR VALUES IN (2); \
        CREATE TABLE base (id int PRIMARY KEY); \
        CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (base)";
    source.run(setup).await;
    let add = rig.cluster.cli(["source", "add", "shop", &url]);
    add.args(["--table", "p", "--table", "q1", "--table", "heir"]).run().await.success();
    source.run("CREATE TABLE later PARTITION OF p DEFAULT").await;
    let pair = rig.pair_from("shop", "back").await.at(url);
    for (target, is_loop) in [("later", true), ("q", true), ("base", true), ("q2", false)] {
        let tables = vec![SyncTable { target: target.into(), ..table("p") }];
        let found = pair.check(SyncSettings { tables, ..Default::default() }).await.problems;
        assert_eq!(
            findings(&found).contains("feed its own source"),
            is_loop,
            "{target}: {found:?}"
        );
    }
}
