//! What an operator or an auditor asks of a node: the overview, the metrics, a pause, a row's history.

use std::time::Duration;

use serde_json::json;

use crate::support::*;

/// The value of the one series whose line starts so.
fn series(metrics: &str, start: &str) -> Option<f64> {
    let line = metrics.lines().find_map(|line| line.strip_prefix("sillage_")?.strip_prefix(start));
    line.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

#[tokio::test]
async fn the_overview_status_and_metrics_tell_what_is_behind_and_why() {
    let (mut cluster, client) = start(3).await;
    client.create_consumer("a \"b\"\\", ["dbo_t"], Start::oldest()).await.unwrap();
    let target = format!("sqlite://{}", cluster.folder().join("r.db").display());
    cluster.cli(["sync", "add", "r", &target, "--all"]).run().await.success();
    assert_eq!(client.overview().await.unwrap().problems, []);
    rusqlite::Connection::open(cluster.folder().join("r.db"))
        .unwrap()
        .execute_batch("DROP TABLE t")
        .unwrap();
    commit(&client, insert(1, "a").insert("t", [row![2, "b"]])).await;
    client.pause_consumer("a \"b\"\\", true).await.unwrap();
    let (leader, follower) = cluster.leader_and_follower().await;
    let last = 3 - leader - follower;
    cluster[last].kill();

    let node = &cluster[follower];
    let overview = eventually("the sync to stop", async || {
        Some(node.client().overview().await.unwrap())
            .filter(|overview| overview.problems.len() == 3)
    })
    .await;
    let found = overview.problems.iter().map(|one| (one.severity(), one.subject(), &*one.name));
    assert_eq!(
        Vec::from_iter(found),
        [
            (Severity::Error, Subject::Node, &*cluster[last].name),
            (Severity::Error, Subject::Sync, "r"),
            (Severity::Warning, Subject::Consumer, "a \"b\"\\"),
        ]
    );
    let text = node.cli(["status"]).run().await;
    assert!(
        text.success().starts_with(&format!("error: node {}: ", cluster[last].name)),
        "{text:?}"
    );
    let status = node.cli(["status", "--format", "json"]).run().await.json().remove(0);
    assert_eq!(status["problems"][1]["remedy"], overview.problems[1].remedy);
    let kinds = status["flow"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| json!([one["kind"], one["lag_changes"]]));
    assert_eq!(
        Vec::from_iter(kinds),
        [json!(["instance", null]), json!(["sync", 2]), json!(["consumer", 2])]
    );

    let metrics = Http::get(node, "/metrics", &[]).await.body;
    for (start, value) in [
        ("is_leader", 0.0),
        ("instance_changes_total{", 2.0),
        (r#"consumer_lag_changes{consumer="a \"b\"\\",database="main"}"#, 2.0),
        (r#"consumer_paused{consumer="a "#, 1.0),
        (r#"job_state{database="main",kind="sync",name="r",state="following"}"#, 0.0),
        (&format!("member_up{{member=\"{}\"}}", cluster[last].name), 0.0),
    ] {
        assert_eq!(series(&metrics, start), Some(value), "{start} in {metrics}");
    }
    let week = 7.0 * 86_400.0;
    let (lag, left) =
        (series(&metrics, "consumer_lag_seconds{"), series(&metrics, "consumer_expiry_seconds{"));
    assert!((lag.unwrap() + left.unwrap() - week).abs() < 0.01, "{lag:?} {left:?}");
    assert!(series(&metrics, "fsync_duration_seconds_count") > Some(0.0));
    let of_leader = Http::get(&cluster[leader], "/metrics", &[]).await.body;
    assert!(series(&of_leader, "commit_duration_seconds_count") > Some(0.0));

    cluster[leader].kill();
    let node = &cluster[follower];
    let alone = eventually("no leader", async || {
        Some(node.client().overview().await.unwrap())
            .filter(|one| one.problems[0].subject() == Subject::Cluster)
    })
    .await;
    assert_eq!(alone.databases[0].consumers.len(), 2);
    assert_eq!(series(&Http::get(node, "/metrics", &[]).await.body, "has_leader"), Some(0.0));
}

#[tokio::test]
async fn the_role_monitor_sees_the_flow_and_no_row() {
    let (cluster, client) = start(1).await;
    client.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap();
    let script = "CREATE USER eye TOKEN 'the-token-of-the-eye'; CREATE USER monitor2 TOKEN 'the-token-of-another';
        CREATE ROLE monitor; GRANT monitor TO eye; ALTER USER admin PASSWORD 'x'";
    cluster.cli(["sql", "-c", script]).run().await.success();
    let [eye, other] =
        ["the-eye", "another"].map(|who| format!("Authorization: Bearer the-token-of-{who}"));
    for path in ["/metrics", "/console/chart.svg?series=lag_time"] {
        let status = async |headers: &[&str]| Http::get(&cluster[0], path, headers).await.status;
        assert_eq!(
            [status(&[]).await, status(&[&other]).await, status(&[&eye]).await],
            [401, 403, 200]
        );
    }
    let eye = Client::builder(cluster.endpoints()).token("the-token-of-the-eye").build().unwrap();
    let main = eye.overview().await.unwrap().databases.remove(0);
    assert_eq!((main.instances.len(), main.consumers.len()), (1, 1));
    refused(eye.read_changes(read(Start::oldest())).await, Reason::PermissionDenied);
}

#[tokio::test]
async fn a_paused_consumer_gets_nothing_and_misses_nothing() {
    let (mut cluster, client) = start(1).await;
    client.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap();
    let mut held = client.acquire_consumer("c").await.unwrap();
    commit(&client, insert(1, "a").insert("t", [row![2, "b"]])).await;
    let mut got = vec![held.pull(Pull::new().max_rows(1)).await.unwrap()];
    cluster.cli(["consumer", "pause", "c"]).run().await.success();
    let last = commit(&client, insert(3, "c")).await;
    got.push(held.pull(Pull::new().max_rows(1)).await.unwrap());
    assert_eq!(describe_pages(&got), ["insert 1,a", "insert 2,b"], "a transaction is finished");

    held.commit(&got[1].position).await.unwrap();
    cluster[0].kill();
    cluster[0].start().await;
    let empty = held.pull(Pull::new().wait(Duration::from_millis(50))).await.unwrap();
    assert!(empty.consumer_paused && empty.changes.is_empty() && empty.position == got[1].position);
    refused(held.pull(Pull::new().to(End::lsn(last))).await, Reason::ConsumerPaused);

    let (page, resumed) = tokio::join!(
        held.pull(Pull::new().wait(sillage_harness::PATIENCE)),
        client.pause_consumer("c", false)
    );
    assert!(!resumed.unwrap().paused);
    assert_eq!(describe_pages(&[page.unwrap()]), ["insert 3,c"]);
}

#[tokio::test]
async fn history_gives_one_rows_changes_across_schema_changes() {
    let cluster = Cluster::start(BINARY, 1).await;
    let script = "CREATE TABLE t (a text, n numeric, v int, PRIMARY KEY (n, a));
        EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = NULL;
        INSERT INTO t VALUES ('x'' OR 1=1', -1.50, 1), ('x', -1.50, 2), ('x'' OR 1=1', 2, 3);
        ALTER TABLE t RENAME COLUMN a TO b; UPDATE t SET v = v + 10; DELETE FROM t";
    cluster.cli(["sql", "-c", script]).run().await.success();
    let history = |key: &[&str]| cluster.cli(["--format", "json", "history", "T"]).args(key).run();
    let lines = history(&["-1.5", "x' OR 1=1"]).await.json();
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| json!([
            line["op"],
            line["user"],
            line["after"]["v"]
        ]))),
        [
            json!(["insert", "admin", 1]),
            json!(["schema", "admin", null]),
            json!(["update", "admin", 11]),
            json!(["delete", "admin", null])
        ]
    );
    assert!(history(&["7", "x"]).await.stderr.contains("keeps no change of that row"));
    assert!(history(&["7"]).await.failure().contains("\"n, b\""));
    assert!(history(&["seven", "x"]).await.failure().contains("does not fit"));

    let script = "CREATE TABLE u (id int PRIMARY KEY, n int)";
    cluster.cli(["sql", "-c", script]).run().await.success();
    cluster
        .cli(["capture", "enable", "u", "--instance", "a", "--filter", "n > 5"])
        .run()
        .await
        .success();
    let of_u = || cluster.cli(["--format", "json", "history", "u", "1"]).run();
    assert!(of_u().await.stderr.contains("not whole: a has a filter"));
    cluster.cli(["capture", "enable", "u"]).run().await.success();
    cluster
        .cli(["sql", "-c", "INSERT INTO u VALUES (1, 9); UPDATE u SET n = 0"])
        .run()
        .await
        .success();
    assert_eq!(
        Vec::from_iter(of_u().await.json().iter().map(|line| line["op"].clone())),
        ["insert", "update"]
    );
}

#[tokio::test]
async fn changes_print_in_debeziums_envelope() {
    let (cluster, client) = start(1).await;
    let lsn = commit(&client, insert(1, "a")).await;
    commit(&client, set(1, "b").delete("t", [row![1]])).await;
    let debezium = |words: &[&str]| cluster.cli(["--format", "debezium"]).args(words).run();
    let lines = debezium(&["changes", "dbo_t"]).await.json();
    let [a, b] = ["a", "b"].map(|v| json!({"id": 1, "v": v}));
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| json!([line["op"], line["before"], line["after"]]))),
        [json!(["c", null, a]), json!(["u", a, b]), json!(["d", b, null])]
    );
    let source = &lines[0]["source"];
    assert_eq!(
        json!([source["db"], source["schema"], source["table"], source["commit_lsn"]]),
        json!(["main", "dbo", "t", lsn.to_string()])
    );
    assert!(
        debezium(&["changes", "dbo_t", "--net", "--merge"]).await.failure().contains("no upsert")
    );
    assert!(debezium(&["status"]).await.failure().contains("only for `sillage changes`"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_slot_of_a_paused_source_is_seen_to_grow() {
    let postgres = Postgres::start_with(Release::OnPath, &["wal_level = logical"]).await;
    let (cluster, session) = (Cluster::start(BINARY, 1).await, postgres.connect().await);
    session.batch_execute("CREATE TABLE t (id int PRIMARY KEY, v text)").await.unwrap();
    cluster.cli(["source", "add", "shop", &postgres.url(), "--all"]).run().await.success();
    cluster.cli(["source", "pause", "shop"]).run().await.success();
    let fill = "INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 10000) n";
    session.batch_execute(fill).await.unwrap();
    until("the slot to hold the rows", async || {
        series(&Http::get(&cluster[0], "/metrics", &[]).await.body, "source_slot_bytes{")
            > Some(1e7)
    })
    .await;
    let shop = cluster.client().overview().await.unwrap().databases.remove(1);
    assert_eq!(shop.instances[0].source, "shop");
}
