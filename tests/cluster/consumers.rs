//! Named consumers: their starts, their stored positions, their lag and who holds them.

use std::time::{Duration, SystemTime};

use crate::support::*;

/// Takes a consumer over, and gives the page after its committed position.
async fn next_page(client: &Client, name: &str) -> Vec<String> {
    let mut held = client.acquire_consumer(name).await.unwrap();
    describe_pages([&held.pull(Pull::new()).await.unwrap()])
}

#[tokio::test]
async fn a_consumer_is_created_at_or_moved_to_any_start() {
    let (_cluster, client) = start(1).await;
    commit(&client, insert(1, "a")).await;
    let position = client.read_changes(read(Start::oldest())).await.unwrap().position;
    let second = client.write(insert(2, "b")).await.unwrap();
    let snapshot = client.create_snapshot(["t"]).await.unwrap();
    commit(&client, insert(3, "c")).await;
    client.create_consumer("moved", ["dbo_t"], Start::now()).await.unwrap();

    let all = ["insert 1,a", "insert 2,b", "insert 3,c"];
    for (name, start, skipped) in [
        ("oldest", Start::oldest(), 0),
        ("now", Start::now(), 3),
        ("lsn", Start::lsn(second.lsn), 1),
        ("after", Start::after_lsn(second.lsn), 2),
        ("time", Start::time(second.time), 1),
        ("position", Start::position(position), 1),
        ("snapshot", Start::snapshot(snapshot.id), 2),
    ] {
        let created = client.create_consumer(name, ["dbo_t"], start.clone()).await.unwrap();
        let moved = client.seek_consumer("moved", start).await.unwrap();
        assert_eq!([created.lag_changes, moved.lag_changes], [3 - skipped as u64; 2], "{name}");
        assert_eq!(next_page(&client, name).await, all[skipped..], "{name}");
        assert_eq!(next_page(&client, "moved").await, all[skipped..], "{name}");
    }
    let listed = client.list_consumers().await.unwrap().into_iter().map(|consumer| consumer.name);
    assert!(listed.eq(["after", "lsn", "moved", "now", "oldest", "position", "snapshot", "time"]));
}

#[tokio::test]
async fn only_a_commit_moves_a_consumer_and_only_forward() {
    let (_cluster, client) = start(1).await;
    let first = client.write(insert(1, "a")).await.unwrap();
    commit(&client, tx().insert("t", [row![2, "b"], row![3, "c"]])).await;
    for name in ["c", "other"] {
        client.create_consumer(name, ["dbo_t"], Start::oldest()).await.unwrap();
    }
    let mut held = client.acquire_consumer("c").await.unwrap();
    let one = Pull::new().max_rows(1);
    let (a, b) = (held.pull(&one).await.unwrap(), held.pull(&one).await.unwrap());
    let least_age = SystemTime::try_from(first.time).unwrap().elapsed().unwrap();
    let unmoved = client.get_consumer("c").await.unwrap();
    assert_eq!(unmoved.lag_changes, 3);
    assert!(Duration::try_from(unmoved.lag_time.unwrap()).unwrap() >= least_age);

    held.commit(&b.position).await.unwrap();
    held.commit(&a.position).await.unwrap();
    let inside = client.get_consumer("c").await.unwrap();
    assert_eq!(
        (inside.position, inside.through_lsn, inside.lag_changes),
        (b.position, b.through_lsn, 1)
    );
    held.rewind();
    let rest = held.pull(Pull::new()).await.unwrap();
    assert_eq!(describe_pages([&rest]), ["insert 3,c"]);
    held.commit(&rest.position).await.unwrap();
    let done = client.get_consumer("c").await.unwrap();
    assert_eq!((done.lag_changes, done.lag_time.unwrap_or_default()), (0, Default::default()));

    let waiting = within("a pull", held.pull(Pull::new().wait(Duration::from_secs(300))));
    let (woken, _) = tokio::join!(waiting, commit(&client, insert(4, "d")));
    assert_eq!(describe_pages(&woken), ["insert 4,d"]);
    client.drop_consumer("c").await.unwrap();
    refused(held.pull(one).await, Reason::UnknownConsumer);
    assert_eq!(next_page(&client, "other").await.len(), 4);
}

#[tokio::test]
async fn a_takeover_or_a_seek_fences_the_holder_on_every_node() {
    let (mut cluster, client) = start(3).await;
    commit(&client, insert(1, "a")).await;
    client.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap();
    let (leader, follower) = cluster.leader_and_follower().await;
    let mut first = cluster[follower].client().acquire_consumer("c").await.unwrap();
    let page = first.pull(Pull::new()).await.unwrap();
    let mut second = cluster.client_from(leader).acquire_consumer("c").await.unwrap();
    assert!(second.lease() > first.lease());
    refused(first.pull(Pull::new()).await, Reason::ConsumerFenced);

    cluster[leader].kill();
    refused(first.commit(&page.position).await, Reason::ConsumerFenced);
    assert_eq!(second.pull(Pull::new()).await.unwrap().changes, page.changes);
    second.commit(&page.position).await.unwrap();

    client.seek_consumer("c", Start::oldest()).await.unwrap();
    refused(second.commit(&page.position).await, Reason::ConsumerFenced);
    assert_eq!(next_page(&client, "c").await, ["insert 1,a"]);
}

#[tokio::test]
async fn starts_and_positions_outlive_a_kill_of_all_nodes() {
    let (mut cluster, client) = start(3).await;
    commit(&client, tx().insert("t", [row![1, "a"], row![2, "b"], row![3, "c"]])).await;
    client.create_consumer("unread", ["dbo_t"], Start::now()).await.unwrap();
    client.create_consumer("net", ["dbo_t"], Start::oldest()).await.unwrap();
    let mut held = client.acquire_consumer("net").await.unwrap();
    let net = Pull::new().mode(ReadMode::Net);
    let page = held.pull(net.clone().max_rows(2)).await.unwrap();
    held.commit(&page.position).await.unwrap();
    commit(&client, set(3, "d")).await;

    cluster.kill_all();
    cluster.start_all().await;
    assert_eq!(next_page(&client, "unread").await, ["update 3,c -> 3,d"]);
    held.rewind();
    assert_eq!(describe_pages(&held.pull(&net).await), ["insert 3,c"]);
    assert_eq!(describe_pages(&held.pull(&net).await), ["update 3,c -> 3,d"]);
}

#[tokio::test]
async fn a_consumer_of_a_replaced_instance_stops_until_it_is_moved() {
    let (_cluster, client) = start(1).await;
    client.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap();
    let mut held = client.acquire_consumer("c").await.unwrap();
    commit(&client, tx().disable_capture("dbo_t").enable_capture("t")).await;
    commit(&client, insert(1, "a")).await;
    refused(held.pull(Pull::new()).await, Reason::PositionDiverged);
    assert_ne!(client.list_consumers().await.unwrap()[0].problem, "");
    assert_eq!(client.seek_consumer("c", Start::oldest()).await.unwrap().problem, "");
    assert_eq!(next_page(&client, "c").await, ["insert 1,a"]);
}

#[tokio::test]
async fn a_mistaken_call_is_refused() {
    let (_cluster, client) = start(1).await;
    let lsn = commit(&client, captured_table("u").insert("t", [row![1, "a"]])).await;
    let create =
        async |name, instance, start| client.create_consumer(name, [instance], start).await;
    create("c", "dbo_t", Start::oldest()).await.unwrap();
    refused(create("c", "dbo_t", Start::now()).await, Reason::AlreadyExists);
    refused(create("", "dbo_t", Start::oldest()).await, Reason::InvalidRequest);
    refused(create("d", "dbo_x", Start::oldest()).await, Reason::UnknownInstance);
    refused(create("d", "dbo_t", Start::lsn(Lsn::ZERO)).await, Reason::LsnExpired);
    let future = Start::lsn(Lsn::new(lsn.index() + 1_000_000, 0));
    refused(client.seek_consumer("c", future).await, Reason::LsnInFuture);
    refused(client.acquire_consumer("d").await, Reason::UnknownConsumer);
    refused(client.drop_consumer("d").await, Reason::UnknownConsumer);
    client.drop_consumer_if_exists("d").await.unwrap();
    let again =
        async |instance| client.create_consumer_if_not_exists("c", [instance], Start::now()).await;
    refused(again("dbo_u").await, Reason::AlreadyExists);

    let foreign = client.read_changes(Read::new(["dbo_u"], Start::now())).await.unwrap().position;
    let held = client.acquire_consumer("c").await.unwrap();
    refused(held.commit(&foreign).await, Reason::PositionDiverged);
    assert_eq!(again("dbo_t").await.unwrap().lag_changes, 1);
}
