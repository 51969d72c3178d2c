//! The stated limits: what is at a limit works, and what is past it is refused with that limit.

use std::time::Duration;

use sillage_client::v1::table_service_client::TableServiceClient;

use crate::support::*;

#[track_caller]
fn past_limit<T>(result: Result<T>, limit: usize) {
    let error = refused(result, Reason::LimitExceeded);
    assert_eq!(error.fact("limit"), Some(limit), "{error}");
}

#[tokio::test]
async fn a_transaction_may_reach_each_limit_and_not_pass_it() {
    let (_cluster, client) = start(1).await;
    let columns = |n| (0..n).map(|n| int(&format!("c{n}")));
    let indexed = |n| {
        let index = |n| UniqueIndex { name: format!("i{n}"), columns: vec![format!("c{n}")] };
        tx().operation(Kind::CreateTable(CreateTable {
            table: format!("indexed{n}"),
            columns: columns(n).collect(),
            unique_indexes: (0..n).map(index).collect(),
            ..Default::default()
        }))
    };
    let instance = |n| {
        let (table, instance) = (format!("captured{n}"), "i".repeat(n));
        let create = tx().create_table(&table, columns(1), NONE);
        create.operation(Kind::EnableCapture(EnableCapture {
            table,
            instance,
            ..Default::default()
        }))
    };
    let token = |n| tx().request_id(RequestId { token: "t".repeat(n), ..new_request_id() });
    let cases: [(usize, &dyn Fn(usize) -> Transaction); 7] = [
        (1024, &|n| tx().create_table(&format!("wide{n}"), columns(n), NONE)),
        (64, &indexed),
        (128, &|n| tx().create_table(&"\u{e9}".repeat(n), columns(1), NONE)),
        (128, &|n| tx().create_schema(&"s".repeat(n))),
        (100, &instance),
        (1024, &|n| insert(n as i64, "a").context("c".repeat(n))),
        (128, &token),
    ];
    for (limit, of_size) in cases {
        past_limit(client.write(of_size(limit + 1)).await, limit);
        commit(&client, of_size(limit)).await;
    }

    commit(&client, tx().create_table("k", [text("k")], ["k"])).await;
    commit(&client, tx().insert("k", [row!["k".repeat(4000)]])).await;
    past_limit(client.write(tx().insert("k", [row!["k".repeat(4097)]])).await, 4096);
}

#[tokio::test]
async fn a_row_or_a_request_that_is_too_large_is_refused() {
    let (cluster, client) = start(1).await;
    past_limit(client.write(insert(1, &"x".repeat(64 * MIB + 1))).await, 64 * MIB);

    // Our own client would not send this.
    let request = WriteRequest { context: "x".repeat(128 * MIB + 1), ..Default::default() };
    let answer = TableServiceClient::new(cluster[0].channel()).write(request).await;
    past_limit(answer.map_err(Error::from), 128 * MIB);
    commit(&client, insert(1, "a")).await;
    assert_eq!(history(&client, "dbo_t").await, ["insert 1,a"]);
}

#[tokio::test]
async fn a_read_past_a_limit_is_refused() {
    let (_cluster, client) = start(1).await;
    let oldest = || read(Start::oldest());
    let too_long = Duration::from_secs(301);
    past_limit(client.read_changes(oldest().max_bytes(64 * MIB as u32 + 1)).await, 64 * MIB);
    refused(client.read_changes(oldest().max_rows(0)).await, Reason::InvalidRequest);
    refused(client.read_changes(oldest().max_bytes(0)).await, Reason::InvalidRequest);
    refused(client.read_changes(oldest().wait(too_long)).await, Reason::LimitExceeded);
    refused(client.subscribe(oldest().heartbeat(too_long)).await, Reason::LimitExceeded);
    refused(client.create_snapshot_for(["t"], too_long * 300).await, Reason::LimitExceeded);

    let snapshots = (0..256).map(|_| client.create_snapshot(["t"]));
    let snapshots = futures_util::future::try_join_all(snapshots).await.unwrap();
    past_limit(client.create_snapshot(["t"]).await, 256);
    client.release_snapshot(&snapshots[0].id).await.unwrap();
    client.create_snapshot(["t"]).await.unwrap();
}

#[tokio::test]
async fn a_small_request_that_changes_too_much_is_refused() {
    let (_cluster, client) = start(1).await;
    commit(&client, insert(0, &"x".repeat(4 * MIB))).await;
    // Each change of the key puts the row in the log four times.
    let shift = |tx: Transaction, id: i64| tx.update("t", ["id"], [(row![id], row![id + 1])]);
    past_limit(client.write((0..33).fold(tx(), shift)).await, 512 * MIB);
    commit(&client, shift(tx(), 0)).await;
    assert!(rows(&client, "t").await[0].starts_with("1,"));
}
