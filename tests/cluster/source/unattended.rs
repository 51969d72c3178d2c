//! Which tables a source follows as they come and go, and how it keeps from harming their writers.

use super::*;

on_both!(
    all_means_later_tables_too_but_for_the_exceptions,
    a_table_that_is_gone_has_its_last_changes_under_its_last_columns,
    a_reader_follows_a_publication_that_another_has_made,
    a_change_has_the_author_that_its_application_names,
    a_source_is_no_synchronous_standby,
    a_table_that_loses_its_identity_while_it_is_being_published_is_not,
    no_update_fails_while_a_table_that_has_lost_its_key_is_busy,
    a_secret_stays_out_of_the_next_mirror_of_its_table_or_its_name,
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
    take_back("t").run().await.success();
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
    rig.run("ALTER PUBLICATION \"The DBA's\" OWNER TO reader").await;
    rig.assert_equal().await;
    assert_eq!(rig.gaps("public_t").await, NONE);

    let publish = |kinds| format!("ALTER PUBLICATION \"The DBA's\" SET (publish = '{kinds}')");
    let (off, on) = (publish("update"), publish("insert, update, delete, truncate"));
    rig.run_unseen(&[&off, "INSERT INTO t VALUES (7, 'x'); DELETE FROM t WHERE id = 7", &on]).await;
    rig.assert_gap("public_t", 1, "its publication was edited").await;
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

async fn no_update_fails_while_a_table_that_has_lost_its_key_is_busy(release: Release) {
    let rig = Rig::start(release, &format!("{T} CREATE TABLE u (id int PRIMARY KEY)")).await;
    let (builder, writer) = (rig.postgres.connect().await, rig.postgres.connect().await);
    writer.batch_execute("BEGIN; ALTER TABLE t DROP CONSTRAINT t_pkey").await.unwrap();
    let commit = async {
        rig.until_true("SELECT count(*) > 0 FROM pg_locks WHERE mode ~ 'ShareUp' AND NOT granted")
            .await;
        writer.batch_execute("COMMIT").await
    };
    tokio::try_join!(builder.batch_execute("BEGIN; LOCK t IN SHARE UPDATE EXCLUSIVE MODE"), commit)
        .unwrap();
    until("an update", async || rig.session.batch_execute("UPDATE t SET v = 'c'").await.is_ok())
        .await;
    rig.run("INSERT INTO u VALUES (1), (2)").await;
    writer.batch_execute("BEGIN; DELETE FROM u WHERE id = 1").await.unwrap();
    rig.until_rows("public.t", &["1,c", "2,c"]).await;

    builder.batch_execute("ALTER TABLE t ADD PRIMARY KEY (id); COMMIT").await.unwrap();
    rig.until_true("SELECT count(*) = 1 FROM pg_publication WHERE pubupdate").await;
    writer.batch_execute("COMMIT").await.unwrap();
    rig.until_rows("public.u", &["2"]).await;
    rig.assert_equal().await;
    assert_eq!(rig.history("public_u").await, ["insert 1", "insert 2", "delete 1"]);
    assert_eq!(rig.gaps("public_u").await.len(), 1);
}

async fn a_table_that_loses_its_identity_while_it_is_being_published_is_not(release: Release) {
    let rig = Rig::start(release, T).await;
    // One trigger holds the source's statement until the table is unfit, and one notes its effect.
    let triggers = "CREATE TABLE published (); CREATE FUNCTION watch() RETURNS event_trigger
        LANGUAGE plpgsql AS $$ DECLARE u regclass = to_regclass('public.u'); BEGIN
            WHILE (SELECT relreplident = 'd' FROM pg_class WHERE oid = u) LOOP PERFORM pg_sleep(0.1); END LOOP;
            INSERT INTO public.published SELECT FROM pg_publication_rel WHERE prrelid = u;
        END $$;
        CREATE EVENT TRIGGER holding ON ddl_command_start WHEN TAG IN ('ALTER PUBLICATION') EXECUTE FUNCTION watch();
        CREATE EVENT TRIGGER noting ON ddl_command_end WHEN TAG IN ('ALTER PUBLICATION') EXECUTE FUNCTION watch()";
    rig.run_each(&[triggers, "CREATE TABLE u (id int PRIMARY KEY)"]).await;
    rig.until_true("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").await;
    rig.run("ALTER TABLE u REPLICA IDENTITY NOTHING").await;
    let is_unfit =
        |own: &TableStatus| own.table == "public.u" && own.cause.contains("no replica identity");
    until("the survey", async || rig.status().await.tables.iter().any(is_unfit)).await;
    assert_eq!(rig.run("SELECT count(*) FROM published").await, ["0"]);
}

async fn a_secret_stays_out_of_the_next_mirror_of_its_table_or_its_name(release: Release) {
    let rig = Rig::new(release, 1, &[]).await;
    let table = |secret| {
        format!("CREATE TABLE u (id int PRIMARY KEY, {secret} text); INSERT INTO u VALUES (1, 's')")
    };
    rig.run(&format!("{T} {}", table("ssn"))).await;
    rig.add(&["--all", "--exclude", "u.ssn"]).run().await.success();
    rig.run("ALTER TABLE u RENAME ssn TO a").await;
    rig.assert_equal().await;
    let alter = |args: [&str; 2]| rig.cluster.cli(["source", "alter", "shop"]).args(args);
    let removed = alter(["--remove-table", "u"]).run().await;
    assert!(removed.stderr.contains("dropped, with their changes: public.u"), "{}", removed.stderr);
    rig.run("ALTER TABLE u RENAME a TO b").await;
    alter(["--remove-except", "u"]).run().await.success();
    rig.assert_equal().await;
    assert_eq!(rows(&rig.client, "public.u").await, ["1"]);

    rig.run("DROP TABLE u").await;
    until("the mirror to end", async || mirrors(&rig).await == ["t"]).await;
    rig.run(&table("c")).await;
    rig.assert_equal().await;
    assert_eq!(rows(&rig.client, "public.u").await, ["1"]);
    assert!(alter(["--exclude", "t.v"]).run().await.stderr.contains("captured already"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_column_that_is_generated_from_an_excluded_one_stays_out() {
    let rig = Rig::new(Release::Newest, 1, &[]).await;
    let generated = |name, from| format!("{name} text GENERATED ALWAYS AS (upper({from})) STORED");
    rig.run(&format!("CREATE TABLE t (id int PRIMARY KEY, ssn text, {})", generated("a", "ssn")))
        .await;
    let add = || rig.add(&["--all", "--exclude", "t.ssn"]);
    assert!(add().run().await.failure().contains("may hold what an excluded column does"));
    add().args(["--exclude", "t.a"]).run().await.success();
    let (secret, plain) = (generated("b", "ssn"), generated("c", "id::text"));
    rig.run(&format!("ALTER TABLE t ADD {secret}, ADD {plain}; INSERT INTO t VALUES (1, 's')"))
        .await;
    rig.assert_equal().await;
    assert_eq!(rig.history("public_t").await, ["schema ", "insert 1,1"]);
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
