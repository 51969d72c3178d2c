//! Which tables a source follows as they come and go, and how it keeps from harming their writers.

use super::*;

on_both!(
    all_means_later_tables_too_but_for_the_exceptions,
    a_table_that_is_gone_has_its_last_changes_under_its_last_columns,
    a_reader_follows_a_publication_that_another_has_made,
    a_change_has_the_author_that_its_application_names,
    a_source_is_no_synchronous_standby,
    a_column_that_may_be_the_excluded_one_stays_out,
    an_heir_lacks_the_excluded_column_whatever_that_was_called_meanwhile
);

async fn mirrors(rig: &Rig) -> Vec<String> {
    let tables = rig.client.list_tables().await.unwrap();
    let mut names = Vec::from_iter(tables.into_iter().map(|table| table.name));
    names.sort();
    names
}

async fn all_means_later_tables_too_but_for_the_exceptions(release: Release) {
    let rig = Rig::new(release, 1, &[]).await;
    rig.run(&format!("{T} CREATE TABLE tmp_a (n int)")).await;
    rig.add(&["--all", "--except", "tmp_*"]).run().await.success();
    rig.run_unseen(&[
        "CREATE TABLE tmp_b (id int PRIMARY KEY); CREATE TABLE outbox (id int PRIMARY KEY)",
        "INSERT INTO outbox VALUES (1); INSERT INTO tmp_b VALUES (1)",
        "DELETE FROM outbox",
    ])
    .await;
    rig.assert_equal().await;
    assert_eq!(mirrors(&rig).await, ["outbox", "t"]);
    assert_eq!(rig.history("public_outbox").await, ["insert 1", "delete 1"]);

    let source = |args: &[&str]| rig.cluster.cli(["source"]).args(args);
    source(&["recopy", "shop", "--table", "t"]).run().await.success();
    assert!(source(&["status", "shop"]).run().await.success().contains("public.outbox"));
    source(&["alter", "shop", "--remove-table", "t"]).run().await.success();
    rig.run("INSERT INTO t VALUES (3, 'c')").await;
    rig.assert_equal().await;
    assert_eq!(mirrors(&rig).await, ["outbox"]);
    assert_eq!(rig.gaps("public_outbox").await, NONE);

    let take_back = |pattern| source(&["alter", "shop", "--remove-except", pattern]);
    assert!(take_back("tmp").run().await.failure().contains("public.tmp_*, public.t"));
    take_back("public.t").run().await.success();
    rig.assert_equal().await;
    assert_eq!(mirrors(&rig).await, ["outbox", "t"]);
}

async fn a_table_that_is_gone_has_its_last_changes_under_its_last_columns(release: Release) {
    let table = "CREATE TABLE t (a int, b int, c int); ALTER TABLE t REPLICA IDENTITY FULL";
    let rig = Rig::start(release, &format!("{table}; INSERT INTO t VALUES (1, 2, 3)")).await;
    rig.run_unseen(&[
        "ALTER TABLE t RENAME b TO x; UPDATE t SET x = 4",
        "ALTER TABLE t DROP a, ADD d int; UPDATE t SET d = 5",
        "DROP TABLE t; CREATE TABLE t (x int, c int, d int); ALTER TABLE t REPLICA IDENTITY FULL",
    ])
    .await;
    rig.assert_equal().await;
    assert_eq!(rig.gaps("public_t").await, NONE);
    let changes = rig.changes("public_t").await;
    let updates = changes.iter().filter(|own| own.before.is_some() && own.after.is_some());
    assert_eq!(updates.count(), 2);
}

async fn a_reader_follows_a_publication_that_another_has_made(release: Release) {
    let rig = Rig::new(release, 1, &[]).await;
    rig.run(&format!(
        "{T} CREATE TABLE u (id int PRIMARY KEY); CREATE ROLE reader LOGIN REPLICATION;
        GRANT SELECT ON t, u TO reader; CREATE PUBLICATION \"The DBA's\" FOR TABLE t"
    ))
    .await;
    let url = rig.postgres.url().replace("postgres@", "reader@");
    let add = || rig.cluster.cli(["source", "add", "shop", &url, "--publication", "The DBA's"]);
    assert!(add().args(["--table", "u"]).run().await.failure().contains("ADD TABLE"));
    add().arg("--all").run().await.success();
    rig.run("UPDATE t SET v = 'c' WHERE id = 2").await;
    rig.assert_equal().await;
    assert_eq!(rig.history("public_t").await, ["update 2,b -> 2,c"]);

    rig.run("INSERT INTO u VALUES (1); ALTER PUBLICATION \"The DBA's\" ADD TABLE u").await;
    rig.assert_equal().await;
    assert_eq!(rows(&rig.client, "public.u").await, ["1"]);
    rig.source("drop").await;
    assert_eq!(rig.run("SELECT pubname FROM pg_publication").await, ["The DBA's"]);
}

async fn a_change_has_the_author_that_its_application_names(release: Release) {
    let rig = Rig::start(release, T).await;
    let say = |text: &str| format!("SELECT pg_logical_emit_message(true, 'sillage', '{text}')");
    let author = say(r#"{"user": "ada", "context": "ticket 7"}"#);
    rig.run_each(&[
        &format!("DELETE FROM t WHERE id = 1; {author}"),
        &say("a transaction with no change"),
        "DELETE FROM t",
    ])
    .await;
    rig.assert_equal().await;
    let changes = rig.changes("public_t").await;
    assert_eq!((&*changes[0].user, &*changes[0].context), ("ada", "ticket 7"));
    assert!(changes[1].user != "ada" && changes[1].context.is_empty());
}

async fn a_source_is_no_synchronous_standby(release: Release) {
    let settings = ["synchronous_standby_names = '*'", "synchronous_commit = local"];
    let rig = Rig::new(release, 1, &settings).await;
    rig.run(T).await;
    rig.add(&["--all"]).run().await.success();
    let end = rig.run("DELETE FROM t; SELECT pg_current_wal_insert_lsn()").await.remove(0);
    rig.until_true(&format!("SELECT confirmed_flush_lsn > '{end}' FROM pg_replication_slots"))
        .await;
    rig.until_true("SELECT sync_state = 'async' FROM pg_stat_replication").await;
}

async fn a_column_that_may_be_the_excluded_one_stays_out(release: Release) {
    let rig = Rig::new(release, 1, &[]).await;
    rig.run("CREATE TABLE t (id int PRIMARY KEY, ssn text); INSERT INTO t VALUES (1, 'secret')")
        .await;
    rig.add(&["--all", "--exclude", "t.ssn"]).run().await.success();
    rig.run(
        "CREATE TABLE n (id int PRIMARY KEY, tax_id text); INSERT INTO n VALUES (2, 'secret');
        DROP TABLE t; ALTER TABLE n RENAME TO t",
    )
    .await;
    rig.assert_equal().await;
    assert_eq!(rows(&rig.client, "public.t").await, ["2"]);
    let notes = rig.status().await.notes;
    assert!(notes.iter().any(|note| note.fix.contains("--include public.t.tax_id")), "{notes:?}");
    rig.cluster
        .cli(["source", "alter", "shop", "--include", "public.t.tax_id"])
        .run()
        .await
        .success();
    rig.until_rows("public.t", &["2,secret"]).await;
}

async fn an_heir_lacks_the_excluded_column_whatever_that_was_called_meanwhile(release: Release) {
    let rig = Rig::new(release, 1, &[]).await;
    rig.run("CREATE TABLE t (id int PRIMARY KEY, ssn text)").await;
    rig.add(&["--all", "--exclude", "t.ssn"]).run().await.success();
    rig.run_unseen(&[
        "ALTER TABLE t RENAME ssn TO a; CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (t);
        ALTER TABLE t ADD ssn text; INSERT INTO heir VALUES (1, 'secret')",
        "ALTER TABLE t RENAME a TO b",
    ])
    .await;
    rig.assert_equal().await;
    assert_eq!(rig.history("public_heir").await, ["insert 1"]);
}
