//! Waiting for changes: long polls and subscriptions.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use sillage_client::{Event, RowRef, Streaming, v1::change_service_client::ChangeServiceClient};

use crate::support::*;

/// Longer than a test waits, so a call that is not woken fails it.
const FOR_EVER: Duration = Duration::from_secs(300);

async fn take(stream: &mut Streaming<Event>, count: usize) -> Vec<String> {
    let changes = stream.take(count).map_ok(|event| describe(&event.change)).try_collect();
    within("changes", changes).await.unwrap()
}

#[tokio::test]
async fn a_long_poll_waits_for_a_change_of_its_own_instances() {
    let (cluster, client) = start(3).await;
    let before = commit(&client, captured_table("u")).await;
    let (short, began) = (Duration::from_millis(200), Instant::now());
    let idle = client.read_changes(read(Start::now()).wait(short)).await.unwrap();
    assert!(idle.changes.is_empty() && began.elapsed() >= short);

    let follower = cluster[cluster.leader_and_follower().await.1].client();
    let poll = follower.read_changes(read(Start::after_lsn(before)).wait(FOR_EVER));
    let write = async {
        for id in 0..10 {
            commit(&client, tx().insert("u", [row![id, "not ours"]])).await;
        }
        commit(&client, insert(1, "a")).await
    };
    let (page, _) = tokio::join!(within("the poll", poll), write);
    assert_eq!(describe_pages(&page), ["insert 1,a"]);

    let closed = read(Start::oldest()).to(End::lsn(before)).wait(FOR_EVER);
    assert_eq!(within("a closed range", client.read_changes(closed)).await.unwrap().changes, []);
}

#[tokio::test]
async fn a_subscription_begins_at_once_beats_while_idle_and_ends_with_its_range() {
    let (_cluster, client) = start(1).await;
    let end = commit(&client, insert(1, "a")).await;
    let mut idle =
        client.subscribe(read(Start::now()).heartbeat(Duration::from_millis(10))).await.unwrap();
    let mut woken =
        client.subscribe(read(Start::now()).heartbeat(FOR_EVER)).await.unwrap().changes();
    let elsewhere = commit(&client, captured_table("u").insert("u", [row![1, "not ours"]])).await;
    until("a fresh position", async || {
        let page = idle.try_next().await.unwrap().unwrap();
        assert_eq!(page.changes, []);
        page.through_lsn >= elsewhere.to_string()
    })
    .await;
    commit(&client, insert(2, "b")).await;
    assert_eq!(take(&mut woken, 1).await, ["insert 2,b"]);

    let closed = client.subscribe(read(Start::oldest()).to(End::lsn(end))).await.unwrap();
    assert_eq!(take(&mut closed.changes(), usize::MAX).await, ["insert 1,a"]);
}

#[tokio::test]
async fn a_subscription_skips_and_repeats_nothing_when_its_node_dies_or_freezes() {
    let (mut cluster, _) = start(3).await;
    let leader = cluster.leader().await;
    let [next, last] = [1, 2].map(|n| (leader + n) % 3);
    let read = read(Start::oldest()).max_rows(2).heartbeat(Duration::from_millis(100));
    let mut stream = cluster.client_from(leader).subscribe(read).await.unwrap().changes();
    let writer = cluster[last].client();
    let write = async |from: i64| {
        commit(&writer, tx().insert("t", (from..from + 5).map(|id| row![id, "a"]))).await
    };
    write(0).await;
    let mut seen = take(&mut stream, 3).await;
    cluster[leader].kill();
    write(5).await;
    seen.extend(take(&mut stream, 5).await);
    cluster[leader].start().await;
    cluster[next].pause();
    write(10).await;
    seen.extend(take(&mut stream, 7).await);
    assert_eq!(seen, Vec::from_iter((0..15).map(|id| format!("insert {id},a"))));
}

#[tokio::test]
async fn pages_in_place_hold_the_same_changes_and_go_on_when_their_node_dies() {
    let (mut cluster, client) = start(3).await;
    let leader = cluster.leader().await;
    let reader = cluster.client_from(leader);
    let mut pages = reader.subscribe_in_place(read(Start::oldest())).await.unwrap();
    let mut seen = Vec::new();
    for write in [insert(1, "a"), set(1, "\u{e9}"), delete(1)] {
        commit(&client, write).await;
        let count = seen.len();
        while seen.len() == count {
            let page = within("a page", pages.try_next()).await.unwrap().unwrap();
            for change in page.changes().map(Result::unwrap) {
                let whole = change.to_change().unwrap();
                let copy = |row: RowRef<'_>| {
                    row.values().map(|value| Value::from(value.unwrap())).collect()
                };
                assert_eq!(
                    (change.before.map(copy), change.after.map(copy)),
                    (whole.before.clone(), whole.after.clone())
                );
                assert_eq!(page.details().schemas[0].id, change.schema_id);
                seen.push(whole);
            }
        }
        if count == 0 {
            cluster[leader].kill();
        }
    }
    assert_eq!(seen, raw_changes(&client, read(Start::oldest())).await);
}

#[tokio::test]
async fn a_stalled_reader_holds_up_nobody_and_loses_nothing() {
    const ROWS: i64 = 120;
    let (cluster, client) = start(1).await;
    let (instances, from) = (names(["dbo_t"]), Some(Start::oldest()));
    let request = SubscribeRequest { instances, from, ..Default::default() };
    let mut stock = ChangeServiceClient::new(cluster[0].channel());
    let mut stalled = stock.subscribe(request).await.unwrap().into_inner();
    let mut lively = client.subscribe(read(Start::oldest())).await.unwrap().changes();

    // 24 MB is more than the windows and buffers on the way can hold.
    for id in 0..ROWS {
        let lsn = commit(&client, insert(id, &noise(id, 200_000))).await;
        let event = within("a change", lively.try_next()).await.unwrap().unwrap();
        assert_eq!(event.change.lsn, lsn.to_string());
    }
    let (mut replica, mut sizes) = (Replica::default(), Vec::new());
    while sizes.iter().sum::<usize>() < ROWS as usize {
        let page = within("a page", stalled.message()).await.unwrap().unwrap().page.unwrap();
        replica.apply(&page);
        sizes.push(page.changes.len());
    }
    replica.assert_equals(&client, "t").await;
    // A node that had queued a page for each commit would have sent no full ones.
    assert!(sizes.contains(&5), "{sizes:?}");
}

#[tokio::test]
async fn a_node_with_no_leader_ends_its_subscriptions_and_serves_only_local_reads() {
    let (mut cluster, client) = start(3).await;
    commit(&client, insert(1, "a")).await;
    let lonely = cluster[0].impatient_client();
    let beating = read(Start::oldest()).heartbeat(Duration::from_millis(100));
    let mut stream = lonely.subscribe(beating).await.unwrap().changes();
    assert_eq!(take(&mut stream, 1).await, ["insert 1,a"]);
    cluster[1].kill();
    cluster[2].kill();

    let (ended, latest, row) = tokio::join!(
        within("the end of the stream", stream.try_next()),
        lonely.read_changes(read(Start::oldest())),
        lonely.get("t", row![1])
    );
    refused(ended, Reason::Unavailable);
    refused(latest, Reason::Unavailable);
    refused(row, Reason::Unavailable);
    let local = read(Start::oldest()).freshness(Freshness::Local);
    assert_eq!(changes(&lonely, local).await, ["insert 1,a"]);
}
