//! Changes of schema behind the reader, and without the log.

use super::*;

on!(mariadb mysql_8_0 mysql_8_4 mysql_9: [each_row_is_read_with_the_schema_of_its_time]);

mod of_two {
    use super::*;
    on!(mariadb mysql_8_4: [a_tools_swap_needs_no_person, what_the_log_lacks_is_found_in_the_catalog, a_temporary_table_is_not_taken_for_its_namesake]);
}

async fn columns(rig: &Rig, table: &str) -> Vec<String> {
    let columns = rig.client.get_table(table).await.unwrap().columns;
    columns.iter().map(|column| format!("{} {}", column.name, column.column_type())).collect()
}

async fn each_row_is_read_with_the_schema_of_its_time(brand: Brand) {
    let setup =
        "CREATE TABLE t (id int PRIMARY KEY, a int, e enum('x', 'y')); CREATE TABLE gone (id int)";
    let rig = Rig::start(brand, &[], setup).await;
    rig.run_unseen(
        "INSERT INTO t VALUES (1, -1, 'y'); ALTER TABLE t DROP a, ADD b int unsigned NOT NULL DEFAULT 7 FIRST;
         INSERT INTO t VALUES (4294967295, 2, 'x'); FLUSH TABLES; CREATE USER someone; GRANT SELECT ON shop.* TO someone;
         CREATE VIEW seen AS SELECT 1 one; RENAME TABLE seen TO viewed; ANALYZE TABLE t; OPTIMIZE TABLE t;
         SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'; SET NAMES latin1;
         ALTER TABLE \"shop\".\"t\" /*!50100 CHANGE e \"f g\" enum('x', 'y', 'a\\', 'é') */ -- DROP b
         /*!999999 , DROP b */, ALGORITHM = COPY; SET sql_mode = DEFAULT; SET NAMES utf8mb4;
         INSERT INTO t VALUES (0, 3, 3), (0, 4, 4); DROP TABLE gone;
         CREATE TABLE made AS SELECT id FROM t WHERE id < 3; CREATE TABLE alike LIKE t; INSERT INTO alike SELECT * FROM t;
         TRUNCATE alike; CREATE UNIQUE INDEX once ON alike (b); DROP INDEX once ON alike",
    )
    .await;
    rig.assert_streamed().await;
    let expected = ["insert 1,-1,y", "insert 2,x,4294967295", "insert 3,a\\,0", "insert 4,Ã©,0"];
    assert_eq!(rig.history("t").await, expected);
    assert_eq!(columns(&rig, "shop.t").await, ["id int32", "f g text", "b int64"]);
    assert_eq!((rig.history("made").await.len(), rig.history("alike").await.len()), (2, 8));
    assert_eq!(rig.client.list_tables().await.unwrap().len(), 3);

    rig.run(
        "SET sql_mode = ''; ALTER TABLE t MODIFY b tinyint, ADD at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP; \
         ALTER TABLE made PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (2), PARTITION q VALUES LESS THAN (9))",
    )
    .await;
    rig.assert_equal().await;
    rig.run("ALTER TABLE made DROP PARTITION p").await;
    rig.assert_equal().await;
    assert_eq!((rig.gaps("t").await.len(), rig.gaps("made").await.len()), (0, 0));
    rig.assert_understood();
}

/// The statements are those that the two tools send.
async fn a_tools_swap_needs_no_person(brand: Brand) {
    let rig = Rig::new(brand, 1, &[]).await;
    rig.run(&format!("{T} ALTER TABLE t ADD secret text; UPDATE t SET secret = 'hidden'")).await;
    rig.add(&["--all", "--exclude", "t.secret"]).run().await.success();
    rig.run(
        "create /* gh-ost */ table `shop`.`_t_ghc` (id bigint unsigned auto_increment, hint varchar(64) charset ascii \
         not null, primary key(id), unique key hint_uidx(hint)) auto_increment=256; \
         create /* gh-ost */ table `shop`.`_t_gho` like `shop`.`t`; \
         alter /* gh-ost */ table `shop`.`_t_gho` ADD w int NOT NULL DEFAULT 5 AFTER id; \
         INSERT INTO _t_ghc (hint) VALUES ('heartbeat'); INSERT INTO t VALUES (3, 'c', 'hidden'); \
         INSERT IGNORE INTO _t_gho (id, v, secret) SELECT * FROM t; \
         create /* gh-ost */ table `shop`.`_t_del` (id int auto_increment primary key) comment='ghost-cut-over-sentry'",
    )
    .await;
    rig.assert_streamed().await;
    assert_eq!(rig.client.list_tables().await.unwrap().len(), 1);
    rig.run(
        "drop /* gh-ost */ table if exists `shop`.`_t_del`; \
         rename /* gh-ost */ table `shop`.`t` to `shop`.`_t_del`, `shop`.`_t_gho` to `shop`.`t`; \
         UPDATE t SET w = 6 WHERE id = 1; DROP TABLE _t_ghc",
    )
    .await;
    rig.assert_streamed().await;
    rig.run_unseen(
        "CREATE TABLE `shop`.`_t_new` (id int NOT NULL, w int NOT NULL DEFAULT '5', v varchar(20), secret text, \
         PRIMARY KEY (id)) ENGINE=InnoDB; ALTER TABLE `shop`.`_t_new` MODIFY id bigint NOT NULL, DROP v; \
         CREATE TRIGGER pt_osc_shop_t_ins AFTER INSERT ON t FOR EACH ROW REPLACE INTO _t_new VALUES (NEW.id, NEW.w, NEW.secret); \
         INSERT INTO t VALUES (4, 4, 'd', 'hidden'); INSERT LOW_PRIORITY IGNORE INTO _t_new SELECT id, w, secret FROM t; \
         RENAME TABLE `shop`.`t` TO `shop`.`_t_old`, `shop`.`_t_new` TO `shop`.`t`; DROP TABLE IF EXISTS `shop`.`_t_old`; \
         DELETE FROM t WHERE id = 2",
    )
    .await;
    rig.assert_streamed().await;
    assert_eq!(
        rig.history("t").await,
        ["insert 3,c", "update 1,a,5 -> 1,a,6", "insert 4,d,4", "delete 2,5"]
    );
    assert_eq!(rig.client.list_tables().await.unwrap().len(), 1);
}

async fn what_the_log_lacks_is_found_in_the_catalog(brand: Brand) {
    let setup =
        format!("{T} CREATE DATABASE staging; CREATE TABLE staging.t (id int PRIMARY KEY, n int)");
    let rig = Rig::start(brand, &[], &setup).await;
    rig.run_unseen("SET sql_log_bin = 0; ALTER TABLE t ADD a int DEFAULT 1 FIRST; SET sql_log_bin = 1; DELETE FROM t WHERE id = 1")
        .await;
    rig.assert_gap("t", 1, "in doubt").await;
    rig.run("SET sql_log_bin = 0; CREATE TABLE quiet (id int); INSERT INTO quiet VALUES (1); SET sql_log_bin = 1").await;
    until("its mirror", async || rig.client.get_table("shop.quiet").await.is_ok()).await;
    rig.run_unseen("DROP TABLE t; RENAME TABLE staging.t TO t; INSERT INTO t VALUES (7, 7)").await;
    rig.assert_gap("t", 2, "").await;
}

async fn a_temporary_table_is_not_taken_for_its_namesake(brand: Brand) {
    let rig = Rig::start(brand, &[], T).await;
    rig.run(
        "SET binlog_format = 'STATEMENT'; CREATE TEMPORARY TABLE t (id int, v int); TRUNCATE t; ALTER TABLE t DROP v; \
         CREATE INDEX i ON t (id); ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME TO t; DROP TABLE t; \
         SET binlog_format = 'ROW'; INSERT INTO t VALUES (3, 'c')",
    )
    .await;
    rig.assert_streamed().await;
    assert_eq!(rig.changes("t").await.len(), 1);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadbs_own_tables_are_mirrored_or_said_not_to_be() {
    let setup = "CREATE TABLE tokens (id int PRIMARY KEY, secret text)";
    let rig = Rig::new(Brand::MariaDb, 1, &[]).await;
    rig.run(setup).await;
    rig.add(&["--all", "--exclude", "tokens.secret"]).run().await.success();
    rig.run(
        "CREATE TABLE stays (id int, s date, e date, PERIOD FOR p (s, e), PRIMARY KEY (id, p WITHOUT OVERLAPS)); \
         INSERT INTO stays VALUES (1, '2020-01-01', '2021-01-01'); CREATE SEQUENCE s; SELECT NEXTVAL(s); \
         UPDATE stays FOR PORTION OF p FROM '2020-03-01' TO '2020-04-01' SET id = 2; \
         CREATE TABLE hashed (id int PRIMARY KEY, v text UNIQUE, e enum(x'61', 0x62)); INSERT INTO hashed VALUES (1, 'a', 2); \
         SET binlog_alter_two_phase = ON; ALTER TABLE hashed ADD w int, FORCE; UPDATE hashed SET w = 1; \
         CREATE TABLE tokens_new (id int PRIMARY KEY, secret_renamed text, secret_more int)",
    )
    .await;
    rig.assert_streamed().await;
    assert_eq!(columns(&rig, "shop.tokens_new").await, ["id int32"]);

    rig.run("ALTER TABLE hashed DROP INDEX v, ADD SYSTEM VERSIONING; UPDATE hashed SET w = 2")
        .await;
    until("the comparison", async || rows(&rig.client, "shop.hashed").await == ["1,a,b,2"]).await;
    until("the table to be named", async || {
        rig.status().await.out_of_step.contains("system versioning")
    })
    .await;
}
