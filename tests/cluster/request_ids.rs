//! Once: a write that is sent again with its request id takes effect once. The writes go to a table
//! with no key, where a second effect would show as a second row.

use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;

use crate::support::*;

async fn start_with_tally() -> (Cluster, Client) {
    let (cluster, client) = start(3).await;
    commit(&client, tx().create_table("tally", [int("n")], NONE).enable_capture("tally")).await;
    (cluster, client)
}

fn count(n: i64) -> Transaction {
    tx().insert("tally", [row![n]]).request_id(new_request_id())
}

#[tokio::test]
async fn a_retry_gets_the_first_answer_on_any_node_and_after_any_crash() {
    let (mut cluster, client) = start_with_tally().await;
    let (write, clients) = (count(1), [0, 1, 2].map(|n| cluster[n].client()));
    let answers = try_join_all(clients.iter().map(|client| client.write(&write))).await.unwrap();
    assert_eq!(answers, [answers[0]; 3]);

    let refusal = count(2).check_exists("t", row![1]);
    let first_refusal = refused(client.write(&refusal).await, Reason::CheckFailed);
    commit(&client, insert(1, "now the check would hold")).await;

    let leader = cluster.leader().await;
    cluster[leader].kill();
    assert_eq!(client.write(&write).await, Ok(answers[0]));
    cluster.kill_all();
    cluster.start_all().await;
    assert_eq!(client.write(&write).await, Ok(answers[0]));
    assert_eq!(client.write(&refusal).await, Err(first_refusal));
    assert_eq!(rows(&client, "tally").await, ["1"]);
}

#[tokio::test]
async fn a_write_whose_answer_was_lost_with_its_leader_takes_effect_once() {
    let (mut cluster, client) = start_with_tally().await;
    let leader = cluster.leader().await;
    let followers = [1, 2].map(|n| (leader + n) % 3);
    let (write, at_leader) = (count(1), cluster[leader].impatient_client());

    // The entry waits in the sockets of the frozen followers, so it may commit under the next leader.
    followers.iter().for_each(|&follower| cluster[follower].pause());
    let (first, retry) = tokio::join!(at_leader.write(&write), at_leader.write(&write));
    refused(first, Reason::Unavailable);
    refused(retry, Reason::Unavailable);
    cluster[leader].kill();
    followers.iter().for_each(|&follower| cluster[follower].resume());

    let done = client.write(&write).await.unwrap();
    cluster[leader].start().await;
    for node in &cluster.nodes {
        assert_eq!(node.client().write(&write).await, Ok(done));
        assert_eq!(history(&node.client(), "dbo_tally").await, ["insert 1"]);
    }
}

#[tokio::test]
async fn a_malformed_request_id_is_refused() {
    let (_cluster, client) = start(1).await;
    let next_week = SystemTime::now() + Duration::from_secs(7 * 86_400);
    for id in [
        RequestId { token: String::new(), ..new_request_id() },
        RequestId { first_sent: None, ..new_request_id() },
        RequestId { first_sent: Some(next_week.into()), ..new_request_id() },
    ] {
        refused(client.write(insert(1, "a").request_id(id)).await, Reason::InvalidRequest);
    }
    assert_eq!(rows(&client, "t").await, NONE);
}
