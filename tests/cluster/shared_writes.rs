//! Transactions that share a call.

use futures_util::future::join_all;
use sillage_client::v1::{table_service_client::TableServiceClient, write_result::Outcome};

use crate::support::*;

fn request(table: &str, row: Row) -> WriteRequest {
    let insert = Insert { table: table.into(), columns: Vec::new(), rows: vec![row] };
    WriteRequest {
        database: "main".into(),
        operations: vec![Operation { kind: Some(Kind::Insert(insert)) }],
        request_id: Some(new_request_id()),
        context: String::new(),
    }
}

/// Has a stream lock the new table `held`.
async fn lock(cluster: &Cluster, client: &Client) -> sillage_client::WriteStream {
    commit(client, captured_table("held")).await;
    let stream = client.write_stream(tx().insert("held", [row![0, "stream"]])).await.unwrap();
    let probe = cluster[0].impatient_client();
    until("a lock", async || {
        let probed = probe.write(tx().delete("held", [row![-1]])).await;
        probed.is_err_and(|error| error.reason == Reason::Locked)
    })
    .await;
    stream
}

#[tokio::test]
async fn each_has_its_own_outcome_which_a_retry_gets_again() {
    let (cluster, client) = start(3).await;
    commit(&client, insert(1, "old")).await;
    let _stream = lock(&cluster, &client).await;
    let writes = vec![
        request("t", row![2, "a"]),
        request("t", row![1, "again"]),
        request("held", row![1, "a"]),
        request("nowhere", row![1]),
        request("t", row![3, "b"]),
    ];
    let mut answers = Vec::new();
    for node in &cluster.nodes {
        let call = WriteManyRequest { writes: writes.clone() };
        let answer = TableServiceClient::new(node.channel()).write_many(call).await.unwrap();
        answers.push(answer.into_inner().results);
    }
    let outcomes = answers[0].iter().map(|result| match result.outcome.as_ref().unwrap() {
        Outcome::Commit(commit) => Ok(commit.inserted),
        Outcome::Failure(failure) => Err(failure.reason()),
    });
    assert_eq!(
        Vec::from_iter(outcomes),
        [Ok(1), Err(Reason::DuplicateKey), Err(Reason::Locked), Err(Reason::UnknownTable), Ok(1)]
    );
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_eq!(rows(&client, "t").await, ["1,old", "2,a", "3,b"]);
}

#[tokio::test]
async fn a_call_takes_256_and_refuses_all_of_more() {
    let (cluster, client) = start(1).await;
    let mut service = TableServiceClient::new(cluster[0].channel());
    let call = |count| WriteManyRequest {
        writes: (0..count).map(|id| request("t", row![id, "a"])).collect(),
    };
    refused(service.write_many(call(257)).await.map_err(Into::into), Reason::LimitExceeded);
    assert_eq!(rows(&client, "t").await, NONE);
    service.write_many(call(256)).await.unwrap();
    assert_eq!(rows(&client, "t").await.len(), 256);
}

#[tokio::test]
async fn the_client_gives_each_caller_its_answer_and_a_lock_holds_up_only_its_own() {
    let (cluster, client) = start(1).await;
    let stream = lock(&cluster, &client).await;
    let batch = |n: i64| tx().insert("t", (0..n).map(|k| row![100 * n + k, "a"]));
    let others = async {
        let done = join_all((1..=50).map(|n| client.write(batch(n)))).await;
        let inserted = done.into_iter().map(|done| done.unwrap().inserted);
        assert_eq!(Vec::from_iter(inserted), Vec::from_iter(1..=50));
        stream.commit().await.unwrap().lsn
    };
    let (unlocked, waiter, wrong) = tokio::join!(
        others,
        commit(&client, tx().insert("held", [row![1, "waiter"]])),
        client.write(tx().insert("t", [row!["one", "a"]]))
    );
    assert!(unlocked < waiter);
    assert_eq!(refused(wrong, Reason::InvalidValue).facts["column"], "id");
}

#[tokio::test]
async fn writes_that_shared_a_call_with_a_lost_node_take_effect_once() {
    let (mut cluster, _) = start(3).await;
    let leader = cluster.leader().await;
    let client = cluster.client_from(leader);
    let writer = async |first: i64| {
        for id in first..first + 40 {
            commit(&client, insert(id, "a")).await;
        }
    };
    let fault = async {
        until("some rows", async || !rows(&client, "t").await.is_empty()).await;
        cluster[leader].kill();
    };
    tokio::join!(join_all((0..50).map(|n| writer(40 * n))), fault);
    assert_eq!(history(&client, "dbo_t").await.len(), 2000);
}
