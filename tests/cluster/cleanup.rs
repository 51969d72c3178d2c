//! Cleanup on demand, and Gapless: a reader gets every change of its range, or is told it cannot.

use std::cell::Cell;

use crate::support::*;

#[tokio::test]
async fn the_change_at_the_mark_stays_and_a_reader_before_it_expires_even_after_a_crash() {
    let (mut cluster, client) = start(3).await;
    commit(&client, insert(1, "a")).await;
    let last_removed = client.write(insert(2, "b")).await.unwrap();
    let mark = commit(&client, delete(1)).await;
    commit(&client, insert(3, "c")).await;
    let pages = pages(&client, read(Start::oldest()).max_rows(1)).await;
    assert_eq!(client.clean_up(["dbo_t"], mark, false).await, Ok(2));
    cluster.kill_all();
    cluster.start_all().await;

    for client in cluster.nodes.iter().map(|node| node.client()) {
        let min = client.bounds(["dbo_t"]).await.unwrap().min_lsn;
        assert!(last_removed.lsn < min && min <= mark);
        let resumed = |page: usize| Start::position(&pages[page].position);
        for from in [resumed(1), Start::lsn(mark), Start::lsn(min), Start::oldest()] {
            assert_eq!(changes(&client, read(from)).await, ["delete 1,a", "insert 3,c"]);
        }
        for from in [resumed(0), Start::lsn(last_removed.lsn), Start::time(last_removed.time)] {
            let error = refused(client.read_changes(read(from)).await, Reason::LsnExpired);
            assert_eq!((error.fact("min_lsn"), &*error.facts["instance"]), (Some(min), "dbo_t"));
        }
    }
    assert_eq!(client.clean_up(["dbo_t"], mark, false).await, Ok(0));
    assert_eq!(rows(&client, "t").await, ["2,b", "3,c"]);
}

#[tokio::test]
async fn readers_that_race_cleanup_get_whole_pages_or_an_error_and_never_skip() {
    const COMMITS: i64 = 40;
    let (cluster, client) = start(3).await;
    let mut lsns = Vec::new();
    for n in 0..COMMITS {
        let rows = (5 * n..5 * n + 5).map(|id| row![id, noise(id, 10_000)]);
        lsns.push(commit(&client, tx().insert("t", rows)).await);
    }
    let cleaned = Cell::new(0);
    let clean = async {
        for (n, &lsn) in lsns.iter().enumerate() {
            client.clean_up(NONE, lsn, false).await.unwrap();
            cleaned.set(n);
        }
    };
    // Always at the very commit that goes next.
    let chase = async |node: usize, mode| {
        let client = cluster[node].client();
        while cleaned.get() + 1 < lsns.len() {
            let n = cleaned.get();
            match client.read_changes(read(Start::lsn(lsns[n])).mode(mode).max_rows(10)).await {
                Ok(page) => {
                    let ids =
                        page.changes.iter().map(|change| &change.after.as_ref().unwrap().values[0]);
                    assert!(ids.filter_map(Value::as_integer).eq((5 * n as i64..).take(10)));
                }
                expired => drop(refused(expired, Reason::LsnExpired)),
            }
        }
    };
    tokio::join!(clean, chase(0, ReadMode::All), chase(1, ReadMode::All), chase(2, ReadMode::Net));
    assert_eq!(history(&client, "dbo_t").await.len(), 5);
}

#[tokio::test]
async fn cleanup_spares_other_instances_and_strands_a_consumer_only_by_force() {
    let (cluster, client) = start(1).await;
    commit(&client, captured_table("u").insert("u", [row![1, "a"]])).await;
    client.create_consumer("slow", ["dbo_t"], Start::oldest()).await.unwrap();
    commit(&client, insert(1, "a")).await;
    let mark = commit(&client, insert(2, "b")).await;
    let future = Lsn::new(mark.index() + 1_000_000, 0);
    refused(client.clean_up(NONE, future, true).await, Reason::LsnInFuture);
    refused(client.clean_up(["dbo_x"], mark, true).await, Reason::UnknownInstance);

    let cleanup =
        || cluster.cli(["cleanup", "dbo_t", "--format", "json", "--before", &mark.to_string()]);
    assert!(cleanup().run().await.failure().contains("consumer \"slow\""));
    assert_eq!(cleanup().arg("--force").run().await.json()[0]["removed"], 1);
    assert_eq!(history(&client, "dbo_t").await, ["insert 2,b"]);
    assert_eq!(history(&client, "dbo_u").await, ["insert 1,a"]);
    let stranded = cluster.cli(["changes", "dbo_t", "--consumer", "slow"]).run().await;
    assert!(stranded.failure().contains("sillage export") && stranded.stdout.is_empty());
}
