//! Cleanup by age and by size, and how far consumers hold it back.

use crate::support::*;

/// Keeps changes for a second, and for `hold` seconds more if they are held.
fn brief(hold: i64) -> Retention {
    Retention { max_age: seconds(1), max_hold: seconds(hold), max_bytes: None }
}

async fn until_history(client: &Client, instance: &str, expected: &[&str]) {
    until("cleanup", async || history(client, instance).await == expected).await;
}

/// Waits for a cleanup that takes all that is now committed and not held. The change of a table
/// that nobody reads shows it.
async fn until_all_is_due(client: &Client) {
    commit(client, captured_table("canary").insert("canary", [row![1, "a"]])).await;
    until_history(client, "dbo_canary", &[]).await;
    commit(client, tx().drop_table("canary")).await;
}

#[tokio::test]
async fn changes_go_by_the_age_of_their_instance_or_else_of_their_database() {
    let (cluster, client) = start(3).await;
    let default = client.list_databases().await.unwrap()[0].retention.unwrap();
    assert_eq!((default.max_age, default.max_bytes), (seconds(3 * 86_400), None));
    commit(&client, captured_table("u").insert("u", [row![1, "a"]]).insert("t", [row![1, "a"]]))
        .await;
    for limits in ["--instance dbo_u --max-age 1d", "--max-age 1s"] {
        cluster.cli(["retention", "set"]).args(limits.split(' ')).run().await.success();
    }
    for node in &cluster.nodes {
        until_history(&node.client(), "dbo_t", &[]).await;
        assert_eq!(history(&node.client(), "dbo_u").await, ["insert 1,a"]);
    }
    cluster.cli(["retention", "reset", "--instance", "dbo_u"]).run().await.success();
    until_history(&client, "dbo_u", &[]).await;
    assert_eq!(rows(&client, "u").await, ["1,a"]);

    for too_little in [
        Retention { max_age: seconds(0), ..default },
        Retention { max_hold: seconds(-1), ..default },
        Retention { max_bytes: Some(1000), ..default },
    ] {
        refused(client.write(tx().set_retention(None, too_little)).await, Reason::InvalidRequest);
    }
}

#[tokio::test]
async fn a_reader_of_a_quiet_table_never_expires() {
    let (_cluster, client) = start(1).await;
    commit(&client, insert(1, "a")).await;
    let idle = client.read_changes(read(Start::oldest())).await.unwrap();
    client.create_consumer("idle", ["dbo_t"], Start::position(&idle.position)).await.unwrap();
    commit(&client, tx().set_retention(None, brief(0))).await;
    until_all_is_due(&client).await;

    // Every change table is empty now.
    let bounds = client.bounds(NONE).await.unwrap();
    assert_eq!(
        changes(&client, read(Start::lsn(bounds.min_lsn)).to(End::lsn(bounds.max_lsn))).await,
        NONE
    );
    let later = client.read_changes(read(Start::position(&idle.position))).await.unwrap();
    assert!(later.changes.is_empty() && later.through_lsn > idle.through_lsn);

    commit(&client, insert(2, "b").set_retention(None, Retention::default())).await;
    assert_eq!(changes(&client, read(Start::position(idle.position))).await, ["insert 2,b"]);
    let mut held = client.acquire_consumer("idle").await.unwrap();
    assert_eq!(describe_pages(&held.pull(Pull::new()).await), ["insert 2,b"]);
}

#[tokio::test]
async fn consumers_net_ranges_and_snapshots_hold_what_they_have_yet_to_read() {
    let (_cluster, client) = start(1).await;
    client.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap();
    let mut held = client.acquire_consumer("c").await.unwrap();
    commit(&client, insert(1, "a").set_retention(None, brief(3600))).await;
    let first = held.pull(Pull::new()).await.unwrap();
    commit(&client, insert(2, "b")).await;
    let snapshot = client.create_snapshot(["t"]).await.unwrap();
    commit(&client, insert(3, "c")).await;

    held.commit(&first.position).await.unwrap();
    let net = Pull::new().mode(ReadMode::Net).max_rows(1);
    let half = held.pull(&net).await.unwrap();
    held.commit(&half.position).await.unwrap();
    until_all_is_due(&client).await;
    assert_eq!(history(&client, "dbo_t").await, ["insert 2,b", "insert 3,c"]);

    let rest = held.pull(&net).await.unwrap();
    assert_eq!(describe_pages([&half, &rest]), ["insert 2,b", "insert 3,c"]);
    held.commit(&rest.position).await.unwrap();
    until_all_is_due(&client).await;
    assert_eq!(history(&client, "dbo_t").await, ["insert 3,c"]);
    client.release_snapshot(&snapshot.id).await.unwrap();
    until_history(&client, "dbo_t", &[]).await;
}

#[tokio::test]
async fn past_the_cap_a_stalled_consumer_expires_visibly_and_comes_back_by_a_snapshot() {
    let (_cluster, client) = start(1).await;
    for name in ["lively", "stalled"] {
        client.create_consumer(name, ["dbo_t"], Start::oldest()).await.unwrap();
    }
    let mut stalled = client.acquire_consumer("stalled").await.unwrap();
    let mut lively = client.acquire_consumer("lively").await.unwrap();
    commit(&client, insert(1, "a")).await;
    let page = lively.pull(Pull::new()).await.unwrap();
    lively.commit(&page.position).await.unwrap();
    commit(&client, tx().set_retention(None, brief(1))).await;
    until_history(&client, "dbo_t", &[]).await;

    refused(stalled.pull(Pull::new()).await, Reason::LsnExpired);
    let consumers = client.list_consumers().await.unwrap();
    assert!(consumers[0].problem.is_empty() && consumers[1].problem.contains("snapshot"));

    commit(&client, tx().set_retention(None, brief(3600))).await;
    let (snapshot, mut replica) =
        (client.create_snapshot(["t"]).await.unwrap(), Replica::default());
    commit(&client, set(1, "b")).await;
    replica.load("t", &snapshot_rows(&client, SnapshotRead::new(&snapshot.id, "t")).await.unwrap());
    client.seek_consumer("stalled", Start::snapshot(snapshot.id)).await.unwrap();
    let mut back = client.acquire_consumer("stalled").await.unwrap();
    replica.apply(&back.pull(Pull::new()).await.unwrap());
    replica.assert_equals(&client, "t").await;
    assert_eq!(describe_pages(&lively.pull(Pull::new()).await), ["update 1,a -> 1,b"]);
}

#[tokio::test]
async fn the_size_limit_outranks_holds_and_the_disk_comes_back_on_every_node() {
    let (cluster, client) = start(3).await;
    client.create_consumer("stalled", ["dbo_t"], Start::oldest()).await.unwrap();
    let mut last = Lsn::ZERO;
    for id in 0..100 {
        last = commit(&client, insert(id, &noise(id, 250_000))).await;
    }
    let on_disk = |node: usize| bytes_under(&cluster[node].data.join("data-1/changes"));
    until("the change tables to be written", async || (0..3).all(|n| on_disk(n) > 20 * MIB)).await;

    let limit = Retention { max_bytes: Some(MIB as u64), ..Retention::default() };
    commit(&client, tx().set_retention(None, limit)).await;
    // Space comes back a file of 8 MiB at a time.
    until("the disk to come back", async || (0..3).all(|n| on_disk(n) < 10 * MIB)).await;
    let instance = &client.list_instances().await.unwrap()[0];
    assert!(instance.bytes <= MIB as u64 && instance.changes >= 3, "{instance:?}");
    let kept = raw_changes(&client, read(Start::oldest())).await;
    assert_eq!(
        (kept.len() as u64, &kept.last().unwrap().lsn),
        (instance.changes, &last.to_string())
    );
    assert_ne!(client.get_consumer("stalled").await.unwrap().problem, "");
    assert_replicas_equal(&client).await;
}
