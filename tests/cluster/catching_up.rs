//! Nodes that are behind: what they serve meanwhile, and the Raft snapshot that they get once the log that
//! they lack is gone.

use crate::support::*;

const COPYING: &str = "copying its data";

/// Writes to a table that is not captured, until the running nodes have dropped the start of their
/// logs.
async fn outrun_the_log(client: &Client) {
    commit(client, tx().create_table("filler", [int("id"), text("v")], ["id"])).await;
    let (filler, mut written) = (noise(0, 2 * MIB), 0);
    until("the logs to be trimmed", async || {
        if written < 100 * MIB {
            commit(client, tx().insert("filler", [row![1, &*filler]])).await;
            commit(client, tx().delete("filler", [row![1]])).await;
            written += 2 * filler.len();
        }
        let members = client.status().await.unwrap().nodes;
        let mut reports = members.iter().filter_map(|member| member.report.as_ref());
        reports.all(|report| report.log_bytes as usize + 8 * MIB < written)
    })
    .await;
}

#[tokio::test]
async fn a_node_that_is_behind_sends_nothing_from_before_a_position() {
    let (mut cluster, client) = start(3).await;
    commit(&client, insert(1, "a")).await;
    cluster[2].stop().await;
    commit(&client, insert(2, "b")).await;
    let position = client.read_changes(read(Start::oldest())).await.unwrap().position;
    commit(&client, insert(3, "c")).await;

    // Alone, it cannot catch up, nor tell whether the position is in the future.
    cluster.kill_all();
    cluster[2].spawn();
    let resume = read(Start::position(position)).freshness(Freshness::Local);
    cluster[2].client().status().await.unwrap();
    refused(cluster[2].impatient_client().read_changes(&resume).await, Reason::Unavailable);
    let behind = cluster[2].client();
    let (resumed, ()) = tokio::join!(behind.subscribe(resume), cluster.start_all());
    let first = within("a change", resumed.unwrap().changes().try_next()).await.unwrap().unwrap();
    assert_eq!(describe(&first.change), "insert 3,c");
}

#[tokio::test]
async fn a_node_far_behind_and_a_new_one_get_all_by_a_raft_snapshot_while_writes_go_on() {
    let (mut cluster, client) = start(3).await;
    commit(&client, captured_table("u").insert("u", [row![1, "cleaned"]])).await;
    cluster[2].kill();
    let mark = commit(&client, tx().insert("u", [row![2, "read"]])).await;
    client.clean_up(["dbo_u"], mark, false).await.unwrap();
    let position = client.create_consumer("c", ["dbo_u"], Start::now()).await.unwrap().position;
    let once = tx().insert("u", [row![3, "unread"]]).request_id(new_request_id());
    let done = client.write(&once).await.unwrap();
    outrun_the_log(&client).await;

    let (joiner, ledger) = (add_joiner(&mut cluster), Ledger::default());
    let behind = cluster[2].client();
    let resume = Read::new(["dbo_u"], Start::position(position)).freshness(Freshness::Local);
    let catch_up = async { tokio::join!(behind.subscribe(resume), cluster.start_all()).0 };
    let mut resumed = ledger.write_during(&client, catch_up).await.unwrap().changes();
    let first = within("a change", resumed.try_next()).await.unwrap().unwrap();
    assert_eq!(describe(&first.change), "insert 3,unread");
    until_voters(&cluster, 4).await;
    assert_replicas_equal(&client).await;

    for node in [2, joiner] {
        assert!(cluster[node].log().contains(COPYING));
        cluster[node].kill();
        cluster[node].start().await;
        let client = cluster[node].client();
        client.transfer_leadership(Some(&cluster[node].name)).await.unwrap();
        assert_eq!(client.write(&once).await, Ok(done));
        assert_eq!(history(&client, "dbo_u").await, ["insert 2,read", "insert 3,unread"]);
        assert_eq!(client.get_consumer("c").await.unwrap().lag_changes, 1);
        ledger.assert_held_by(&client).await;
    }
}

#[tokio::test]
async fn the_backlog_of_a_stopped_job_is_kept_in_the_log_and_reaches_a_new_node_in_its_raft_snapshot()
 {
    let (mut cluster, client) = start(1).await;
    outrun_the_log(&client).await;
    commit(&client, tx().set_capture_job(CaptureJob { stopped: true, ..Default::default() })).await;
    commit(&client, insert(1, "a")).await;
    cluster[0].stop().await;
    let joiner = add_joiner(&mut cluster);
    cluster.start_all().await;
    assert!(cluster[joiner].log().contains(COPYING));
    assert_eq!(history(&cluster[joiner].client(), "dbo_t").await, NONE);
    commit(&client, tx().set_capture_job(CaptureJob::default())).await;
    for node in &cluster.nodes {
        assert_eq!(history(&node.client(), "dbo_t").await, ["insert 1,a"]);
    }
}
