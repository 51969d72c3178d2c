//! Table snapshots, and Seamless: a snapshot plus the changes after it is the table.

use std::{cell::Cell, time::Duration};

use crate::support::*;

#[tokio::test]
async fn a_snapshot_goes_on_at_any_node_even_a_restarted_one() {
    let (mut cluster, client) = start(3).await;
    let held = Vec::from_iter((1..=9).map(|id| row![id, "old"]));
    let lsn = commit(&client, captured_table("u").insert("t", held.clone())).await;
    let snapshot = client.create_snapshot(["u", "t"]).await.unwrap();
    assert!(snapshot.tables.iter().map(|table| &table.name).eq(["u", "t"]));
    let later =
        commit(&client, set(9, "new").delete("t", [row![5]]).insert("u", [row![1, "new"]])).await;
    assert!((lsn..later).contains(&snapshot.lsn.parse().unwrap()));

    let read = |token: &str| SnapshotRead::new(&snapshot.id, "t").max_rows(4).page_token(token);
    let first = cluster[0].client().read_snapshot(read("")).try_next().await.unwrap().unwrap();
    assert_eq!(first.rows, held[..4]);
    cluster[0].kill();
    cluster[0].start().await;
    for node in &cluster.nodes {
        let rest = snapshot_rows(&node.client(), read(&first.next_page_token)).await.unwrap();
        assert_eq!(rest, held[4..]);
    }
    assert_eq!(snapshot_rows(&client, SnapshotRead::new(&snapshot.id, "u")).await, Ok(vec![]));

    commit(&client, tx().drop_table("t")).await;
    assert_eq!(snapshot_rows(&client, read("")).await, Ok(held));
}

#[tokio::test]
async fn a_snapshot_that_is_gone_says_so() {
    let (mut cluster, client) = start(1).await;
    commit(&client, captured_table("u").insert("t", [row![1, "a"]])).await;
    let read = async |id: &str, table| snapshot_rows(&client, SnapshotRead::new(id, table)).await;
    refused(client.create_snapshot(NONE).await, Reason::InvalidRequest);
    refused(client.create_snapshot(["nowhere"]).await, Reason::UnknownTable);
    refused(read("junk", "t").await, Reason::InvalidRequest);

    let released = client.create_snapshot(["t"]).await.unwrap().id;
    refused(read(&released, "u").await, Reason::UnknownTable);
    client.release_snapshot(&released).await.unwrap();
    client.release_snapshot(&released).await.unwrap();
    refused(read(&released, "t").await, Reason::SnapshotExpired);

    // Every read renews it, so the pauses between reads have to grow.
    let unread = client.create_snapshot_for(["t"], Duration::from_secs(1)).await.unwrap().id;
    let mut pause = Duration::from_millis(600);
    let expired = eventually("an unread snapshot to expire", async || {
        pause *= 2;
        tokio::time::sleep(pause).await;
        read(&unread, "t").await.err()
    });
    assert_eq!(expired.await.reason, Reason::SnapshotExpired);

    // After a restart it is either lost or as it was, and never the table of today.
    let lost = client.create_snapshot(["t"]).await.unwrap().id;
    commit(&client, set(1, "b")).await;
    cluster[0].stop().await;
    cluster[0].start().await;
    match read(&lost, "t").await {
        Ok(rows) => assert_eq!(rows, [row![1, "a"]]),
        gone => drop(refused(gone, Reason::SnapshotExpired)),
    }
}

#[tokio::test]
async fn under_constant_writes_no_row_is_in_both_the_copy_and_the_stream_or_in_neither() {
    let (cluster, client) = start(3).await;
    let (written, copied) = (Cell::new(0), Cell::new(false));
    let write = async |node: usize| {
        let (client, mut lsns) = (cluster[node].client(), Vec::new());
        while !copied.get() {
            let id = written.replace(written.get() + 1);
            lsns.push(commit(&client, insert(id, "a")).await);
        }
        lsns
    };
    let copy = async |node: usize| {
        let (client, enough) = (cluster[node].client(), written.get() + 20);
        until("more writes", async || written.get() >= enough).await;
        let snapshot = client.create_snapshot(["t"]).await.unwrap();
        let rows = SnapshotRead::new(&snapshot.id, "t").max_rows(10);
        let rows = snapshot_rows(&client, rows).await.unwrap();
        let read = read(Start::snapshot(&snapshot.id)).heartbeat(Duration::from_millis(10));
        let mut stream = client.subscribe(read.max_rows(3)).await.unwrap();
        let mut pages = Vec::new();
        while pages.len() < 20 {
            pages.push(stream.try_next().await.unwrap().unwrap());
        }
        (snapshot.lsn.parse::<Lsn>().unwrap(), rows, pages)
    };
    let copy_on_each_node = async {
        let copies = [copy(0).await, copy(1).await, copy(2).await];
        copied.set(true);
        copies
    };
    let (a, b, copies) = tokio::join!(write(0), write(1), copy_on_each_node);

    let written_through = |end: Lsn| a.iter().chain(&b).filter(|&&lsn| lsn <= end).count();
    for (lsn, rows, mut followed) in copies {
        assert_eq!(rows.len(), written_through(lsn));
        let mut replica = Replica::default();
        replica.load("t", &rows);
        followed.extend(pages(&client, read(Start::position(&followed[19].position))).await);
        for page in followed {
            replica.apply(&page);
            // A progress mark comes only after every change up to it.
            assert_eq!(replica.rows("t").len(), written_through(page.through_lsn.parse().unwrap()));
        }
        replica.assert_equals(&client, "t").await;
    }
}
