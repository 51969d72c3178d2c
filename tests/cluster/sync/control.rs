//! Checking, verifying, recopying and dropping a sync.

use super::*;

pub async fn verify_finds_differences_and_repairs_them(pair: Pair) {
    pair.ours
        .run(&format!("{T}; INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, '0')"))
        .await;
    pair.add(all()).await;
    pair.theirs
        .run(
            "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'B' WHERE id = 2; \
        INSERT INTO t VALUES (9, 'z')",
        )
        .await;
    let writes = async {
        for n in 1.. {
            commit(&pair.client, set(4, &n.to_string())).await;
        }
    };
    let verifications = async {
        for repair in [false, true] {
            let verified = pair.client.verify_job(&pair.name, repair).await.unwrap();
            let found = verified.tables[0].first.iter();
            let found =
                Vec::from_iter(found.map(|one| (one.kind(), line(one.key.as_ref().unwrap()))));
            use DifferenceKind::*;
            assert_eq!(found, [(Missing, "1".into()), (Changed, "2".into()), (Extra, "9".into())]);
            assert_eq!(verified.repaired, repair);
        }
        pair.assert_rows("SELECT v FROM t WHERE id <> 4 ORDER BY id", &["a", "b", "c"]).await;
    };
    tokio::select! {
        () = writes => unreachable!(),
        () = verifications => {}
    }
}

pub async fn rows_that_only_the_target_has_go_on_request(pair: Pair) {
    pair.ours.run(&format!("{T}; INSERT INTO t VALUES (1, 'a'), (2, 'b')")).await;
    pair.theirs.run(&format!("{T}; INSERT INTO t VALUES (1, 'old'), (9, 'theirs')")).await;
    let report = pair.client.add_job(pair.job(all())).await.unwrap();
    assert_says(&findings(&report.warnings), &["has rows"]);
    assert_says(&pair.failure(JobState::Stopped).await, &["already has the row (9)", "recopy"]);
    assert_eq!(pair.theirs.rows(ALL_OF_T).await, ["1,old", "9,theirs"]);
    pair.control(JobAction::Recopy).await;
    pair.assert_rows(ALL_OF_T, &["1,a", "2,b"]).await;

    let state = state_table(&pair).await;
    pair.client.drop_job(&pair.name, false).await.unwrap();
    assert_eq!(pair.client.list_consumers().await.unwrap(), []);
    assert_eq!(pair.theirs.rows(ALL_OF_T).await, ["1,a", "2,b"]);
    match pair.flavor {
        Flavor::Sillage => pair.theirs.run(&format!("CREATE TABLE {state} (is_free int)")).await,
        _ => assert_eq!(pair.theirs.rows("SELECT job FROM sillage_sync").await, NONE),
    }
}

pub async fn a_table_that_is_dropped_there_takes_a_recopy(pair: Pair) {
    pair.ours.run(T).await;
    pair.add(all()).await;
    pair.theirs.run("DROP TABLE t").await;
    pair.ours.run("INSERT INTO t VALUES (1, 'a')").await;
    assert_says(&pair.failure(JobState::Stopped).await, &["no longer has", "sillage sync recopy"]);
    pair.control(JobAction::Recopy).await;
    pair.assert_rows(ALL_OF_T, &["1,a"]).await;
}

pub async fn state_table(pair: &Pair) -> String {
    let Some(rest) = pair.url.strip_prefix("sillage://") else { return "sillage_sync".into() };
    let (endpoint, database) = rest.split_once('/').unwrap();
    let tables =
        Client::new([endpoint]).unwrap().with_database(database).list_tables().await.unwrap();
    tables
        .into_iter()
        .map(|table| table.name)
        .find(|name| name.starts_with("sillage_sync"))
        .unwrap()
}

#[tokio::test]
async fn a_check_reports_every_problem_and_changes_nothing() {
    let rig = Rig::start(Flavor::Sqlite, 1).await;
    let mut pair = rig.pair("shop").await;
    for name in ["a", "b", "c", "d", "e"] {
        pair.ours.run(&T.replace(" t ", &format!(" {name} "))).await;
    }
    let tables = vec![
        table("missing"),
        SyncTable { excluded_columns: names(["id"]), ..table("a") },
        SyncTable { condition: "nothing > 1".into(), ..table("b") },
        SyncTable { target: "d".into(), ..table("c") },
    ];
    let problems = findings(&pair.check(SyncSettings { tables, ..all() }).await.problems);
    assert_says(
        &problems,
        &["no table \"missing\"", "in the key of dbo.a", "condition on dbo.b", "would both be d"],
    );
    assert!(!rig.cluster.folder().join("shop.db").exists());
    assert_eq!(pair.client.list_instances().await.unwrap(), []);

    pair.theirs.run("CREATE TABLE e (id int, more int NOT NULL)").await;
    let problems = findings(&pair.check(all()).await.problems);
    assert_says(
        &problems,
        &["lacks the column \"v\"", "no primary key", "\"more\" of e needs a value"],
    );

    let closed = sillage_harness::Port::reserve();
    let unreachable = |scheme| format!("{scheme}://ada:s3cret@127.0.0.1:{}/shop", closed.number());
    for (url, cause) in [
        (unreachable("postgres"), "cannot be reached"),
        (unreachable("mariadb"), "cannot be reached"),
        (unreachable("oracle"), "cannot write to"),
        ("sqlite://shop.db".into(), "absolute path"),
    ] {
        pair.url = url;
        let problems = findings(&pair.check(all()).await.problems);
        assert!(problems.contains(cause) && !problems.contains("s3cret"), "{problems}");
    }
}

#[tokio::test]
async fn a_check_says_which_tables_are_meant() {
    let rig = Rig::start(Flavor::Sqlite, 1).await;
    let pair = rig.pair("shop").await;
    let setup = "CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.t (id int); \
        CREATE TABLE a.u (id int); CREATE TABLE b.u (id int); CREATE TABLE sillage_sync (id int)";
    pair.ours.run(setup).await;
    let tables = ["t", "u", "dbo.t"].map(table).into();
    let report = pair.check(SyncSettings { tables, ..Default::default() }).await;
    assert_eq!(report.tables[0], "a.t");
    assert_says(&findings(&report.problems), &["name it as a.u or b.u", "name it as a.t"]);
    assert_says(&findings(&pair.check(all()).await.warnings), &["dbo.sillage_sync is left out"]);
}

#[tokio::test]
async fn a_sync_that_would_feed_itself_is_refused() {
    let rig = Rig::start(Flavor::Sqlite, 1).await;
    let (mut there, mut back) = (rig.pair("there").await, rig.pair("back").await);
    let url = |database| format!("sillage://{}/{database}", rig.cluster[0].endpoint());
    there.ours.run(T).await;
    there.url = url("THERE");
    assert_says(&findings(&there.check(all()).await.problems), &["would feed itself"]);
    (there.url, back.url) = (url("back"), url("there"));
    there.add(all()).await;
    assert_says(
        &findings(&back.check(all()).await.problems),
        &["its own source, through the job there"],
    );
}

#[tokio::test]
async fn the_command_line_adds_and_verifies_and_lost_changes_are_made_up_for() {
    let rig = Rig::start(Flavor::Sqlite, 1).await;
    let pair = rig.pair("main").await;
    pair.ours.run(&format!("{T}; INSERT INTO t VALUES (1, 'a'), (4242, 'b')")).await;
    let run = async |args: &[&str]| rig.cluster.cli(args).run().await;
    run(&["sync", "add", "main", &pair.url, "--all"]).await.success();
    assert_eq!(pair.theirs.rows(ALL_OF_T).await, ["1,a", "4242,b"]);
    pair.theirs.run("DELETE FROM t WHERE id > 1").await;
    let differs = run(&["verify", "main"]).await;
    assert_says(&format!("{}{}", differs.failure(), differs.stdout), &["4242"]);
    run(&["verify", "main", "--repair"]).await.success();
    run(&["verify", "main"]).await.success();

    commit(
        &pair.client,
        tx().disable_capture("dbo_t").insert("t", [row![2, "unseen"]]).enable_capture("t"),
    )
    .await;
    pair.assert_rows(ALL_OF_T, &["1,a", "2,unseen", "4242,b"]).await;
}

pub async fn a_transaction_arrives_whole_though_one_of_its_tables_is_dropped(pair: Pair) {
    pair.ours.run(&format!("{T}; CREATE TABLE b (id int PRIMARY KEY)")).await;
    pair.add(SyncSettings { on_destructive: OnDestructive::Keep.into(), ..all() }).await;
    pair.control(JobAction::Pause).await;
    pair.at_once(&["INSERT INTO t VALUES (1, 'a')", "INSERT INTO b VALUES (1)"]).await;
    pair.ours.run("DROP TABLE b").await;
    pair.ours.run("INSERT INTO t VALUES (2, 'b')").await;
    pair.control(JobAction::Resume).await;
    pair.assert_rows(ALL_OF_T, &["1,a", "2,b"]).await;
    assert_eq!(pair.theirs.rows("SELECT id FROM b").await, ["1"]);
}
