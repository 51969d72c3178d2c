//! Stopping, starting and pacing the capture of a database.

use crate::support::*;

async fn job(cluster: &Cluster, command: &str) {
    cluster.cli(["capture", "job"]).args(command.split(' ')).run().await.success();
}

async fn backlog_bytes(client: &Client) -> u64 {
    let captures = client.status().await.unwrap().captures;
    captures.iter().find(|capture| capture.database == "main").unwrap().backlog_bytes
}

#[tokio::test]
async fn while_the_job_is_stopped_writes_go_on_and_none_is_lost_even_in_a_crash() {
    let (mut cluster, client) = start(3).await;
    let other = client.with_database("other");
    client.create_database("other").await.unwrap();
    commit(&other, captured_table("t")).await;
    commit(&client, insert(1, "a")).await;
    job(&cluster, "stop").await;
    let uncaptured = commit(&client, insert(2, "b")).await;
    commit(&other, insert(9, &noise(9, 100_000))).await;
    client.create_consumer("late", ["dbo_t"], Start::now()).await.unwrap();
    commit(&client, set(1, "c")).await;
    cluster.kill_all();
    cluster.start_all().await;

    for client in cluster.nodes.iter().map(|node| node.client()) {
        let page = client.read_changes(read(Start::oldest())).await.unwrap();
        assert_eq!(describe_pages([&page]), ["insert 1,a"]);
        assert!(page.capture_stopped && page.through_lsn < uncaptured.to_string());
        assert_eq!(rows(&client, "t").await, ["1,c", "2,b"]);
        assert_eq!(history(&client.with_database("other"), "dbo_t").await.len(), 1);
        assert!(backlog_bytes(&client).await > 50_000);
    }
    refused(client.clean_up(NONE, uncaptured.next(), true).await, Reason::CaptureStopped);

    let mut waiting = client.subscribe(read(Start::lsn(uncaptured))).await.unwrap().changes();
    job(&cluster, "start").await;
    let woken = within("the backlog", waiting.try_next()).await.unwrap().unwrap();
    assert_eq!(describe(&woken.change), "insert 2,b");
    for client in cluster.nodes.iter().map(|node| node.client()) {
        let page = client.read_changes(read(Start::oldest())).await.unwrap();
        assert_eq!(describe_pages([&page]), ["insert 1,a", "insert 2,b", "update 1,a -> 1,c"]);
        assert!(!page.capture_stopped);
        assert_eq!(backlog_bytes(&client).await, 0);
    }
    let mut late = client.acquire_consumer("late").await.unwrap();
    assert_eq!(describe_pages(&late.pull(Pull::new()).await), ["update 1,a -> 1,c"]);
    assert_replicas_equal(&client).await;
}

#[tokio::test]
async fn a_stopped_job_captures_its_backlog_only_when_told_to_scan() {
    let (_cluster, client) = start(1).await;
    let job = CaptureJob { stopped: true, ..Default::default() };
    let (stop, scan) = (|| tx().set_capture_job(job), tx().scan_and_set_capture_job(job));
    for transaction in [stop(), insert(1, "a"), scan, insert(2, "b"), stop()] {
        commit(&client, transaction).await;
    }
    assert_eq!(history(&client, "dbo_t").await, ["insert 1,a"]);
}

#[tokio::test]
async fn a_paced_job_captures_everything_and_a_new_pace_applies_at_once() {
    let (cluster, client) = start(1).await;
    job(&cluster, "tune --polling-interval 50ms --max-transactions 2").await;
    for id in 0..10 {
        commit(&client, insert(id, "a")).await;
    }
    assert_eq!(history(&client, "dbo_t").await.len(), 10);

    job(&cluster, "tune --polling-interval 1h").await;
    for id in 10..20 {
        commit(&client, insert(id, "a")).await;
    }
    let local = read(Start::oldest()).freshness(Freshness::Local);
    assert!(changes(&client, local).await.len() < 20);
    assert_eq!(within("a latest read", history(&client, "dbo_t")).await.len(), 20);

    commit(&client, insert(20, "a")).await;
    commit(&client, tx().set_capture_job(CaptureJob::default())).await;
    let local = read(Start::oldest()).freshness(Freshness::Local);
    within("the backlog", async { while changes(&client, local.clone()).await.len() < 21 {} })
        .await;
}
