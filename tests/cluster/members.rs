//! Nodes that come and go: joining, leaving, replicas, emptied disks, strangers and planned stops.

use std::fs;

use crate::support::*;

async fn member(client: &Client, name: &str) -> Option<Node> {
    client.status().await.unwrap().nodes.into_iter().find(|node| node.name == name)
}

#[tokio::test]
async fn one_node_grows_to_three_under_writes_and_can_then_be_lost() {
    let (mut cluster, _) = start(1).await;
    let joiners = [add_joiner(&mut cluster), add_joiner(&mut cluster)];
    let (client, ledger) = (cluster.client(), Ledger::default());
    let grow = async {
        cluster.start_all().await;
        until_voters(&cluster, 3).await;
        cluster[0].kill();
    };
    ledger.write_during(&client, grow).await;
    for joiner in joiners {
        ledger.assert_held_by(&cluster[joiner].client()).await;
    }
}

#[tokio::test]
async fn a_node_with_an_emptied_disk_rejoins_under_a_new_id() {
    let (mut cluster, client) = start(3).await;
    let ledger = Ledger::default();
    // The first node founded the cluster, and must not found another.
    let old = client.status().await.unwrap();
    let replace = async {
        cluster[0].kill();
        fs::remove_dir_all(&cluster[0].data).unwrap();
        cluster[0].start().await;
        until_voters(&cluster, 3).await;
        cluster[1].kill();
    };
    ledger.write_during(&client, replace).await;
    let new = cluster[0].client().status().await.unwrap();
    assert_eq!((new.cluster_id, new.nodes.len()), (old.cluster_id, 3));
    assert_ne!(new.nodes[0].id, old.nodes[0].id);
    ledger.assert_held_by(&cluster[0].client()).await;
}

#[tokio::test]
async fn a_node_of_another_cluster_is_turned_away() {
    let ((mut ours, client), (mut theirs, stranger)) = tokio::join!(start(3), start(3));
    for id in 0..20 {
        commit(&stranger, insert(id, "theirs")).await;
    }
    theirs.kill_all();
    ours[2].kill();
    let own_folder = std::mem::replace(&mut ours[2].data, theirs[2].data.clone());
    ours[2].spawn();
    until("a warning", async || ours[2].log().contains("belongs to another cluster")).await;
    commit(&client, insert(1, "ours")).await;
    assert_eq!(member(&client, "n3").await.unwrap().role(), NodeRole::Unreachable);
    assert_ne!(ours[2].health("").await, Some(true));

    ours[2].kill();
    ours[2].data = own_folder;
    tokio::join!(ours.start_all(), theirs.start_all());
    assert_eq!(history(&ours[2].client(), "dbo_t").await, ["insert 1,ours"]);
    assert_eq!(history(&theirs[2].client(), "dbo_t").await.len(), 20);
}

#[tokio::test]
async fn a_joiner_cannot_take_the_name_of_a_running_member() {
    let (mut cluster, client) = start(1).await;
    let twin = add_joiner(&mut cluster);
    cluster[twin].name = "n1".into();
    cluster[twin].spawn();
    assert_eq!(cluster[twin].exited().await.code(), Some(1));
    assert!(cluster[twin].log().contains("give this node another --name"));
    assert_eq!(client.status().await.unwrap().nodes.len(), 1);
}

#[tokio::test]
async fn a_replica_serves_pages_and_is_never_needed_for_a_majority() {
    let (mut cluster, client) = start(1).await;
    let replica = add_joiner(&mut cluster);
    cluster[replica].flags.push("--replica".into());
    let (at_replica, ledger) = (cluster[replica].client(), Ledger::default());
    let come_and_go = async {
        cluster[replica].start().await;
        cluster[replica].kill();
    };
    ledger.write_during(&client, come_and_go).await;
    cluster[replica].start().await;
    ledger.assert_held_by(&at_replica).await;
    commit(&at_replica, set(0, "passed on")).await;
    assert_eq!(member(&client, "n2").await.unwrap().seat(), Seat::Replica);
    refused(client.transfer_leadership(Some("n2")).await, Reason::InUse);
    assert_replicas_equal(&client).await;

    let all = changes(&client, read(Start::oldest())).await;
    cluster[0].kill();
    assert_eq!(changes(&at_replica, read(Start::oldest()).freshness(Freshness::Local)).await, all);
}

#[tokio::test]
async fn a_leader_that_is_asked_to_stop_hands_over_first() {
    // No election could end as soon as the old leader does.
    let mut cluster = Cluster::new(BINARY, 3);
    for node in &mut cluster.nodes {
        node.flag("--election-timeout", 4000);
    }
    cluster.found().await;
    let client = cluster.client();
    commit(&client, captured_table("t")).await;
    let ledger = Ledger::default();
    let stop = async {
        let leader = cluster.leader().await;
        cluster[leader].stop().await;
        let status = cluster[(leader + 1) % 3].client().status().await.unwrap();
        assert!(status.nodes.iter().any(|node| node.role() == NodeRole::Leader), "{status:?}");
    };
    ledger.write_during(&client, stop).await;
    ledger.assert_held_by(&client).await;
}

#[tokio::test]
async fn members_are_added_given_the_lead_and_removed_under_writes() {
    let (mut cluster, _) = start(3).await;
    let standby = cluster.add();
    cluster[standby].flags.push("--standby".into());
    let (client, ledger) = (cluster.client(), Ledger::default());
    let replace_the_leader = async {
        cluster[standby].spawn();
        until("n4 to wait", async || cluster[standby].health("").await == Some(false)).await;
        cluster.cli(["member", "add", &cluster[standby].peer_address()]).run().await.success();
        until_voters(&cluster, 4).await;
        assert_eq!(client.transfer_leadership(Some("n4")).await.unwrap(), "n4");
        let moved = cluster.cli(["member", "transfer", "n1", "--format", "json"]).run().await;
        assert_eq!(moved.json()[0]["leader"], "n1");
        cluster[1].cli(["member", "remove", "n1"]).run().await.success();
        cluster[0].exited().await;
    };
    ledger.write_during(&client, replace_the_leader).await;
    assert!(cluster[0].log().contains("was removed from its cluster"));
    let listed = cluster.cli(["member", "list", "--format", "json"]).run().await.json();
    assert_eq!(Vec::from_iter(listed.iter().map(|member| &member["name"])), ["n2", "n3", "n4"]);
    ledger.assert_held_by(&cluster[standby].client()).await;
    assert_replicas_equal(&client).await;
}

#[tokio::test]
async fn a_change_of_members_that_would_do_harm_is_refused() {
    let ((mut cluster, client), (other, _)) = tokio::join!(start(3), start(1));
    refused(client.add_member(&other[0].peer_address(), false).await, Reason::InUse);
    refused(client.remove_member("n9").await, Reason::UnknownMember);
    refused(other.client().remove_member("n1").await, Reason::InUse);

    let (leader, down) = cluster.leader_and_follower().await;
    let up = 3 - leader - down;
    cluster[down].kill();
    assert_eq!(client.compare_replicas().await.unwrap().verdict(), Verdict::Incomplete);
    cluster.cli(["member", "compare"]).run().await.failure();
    refused(client.transfer_leadership(Some(&cluster[down].name)).await, Reason::InUse);
    refused(client.remove_member(&cluster[up].name).await, Reason::InUse);

    // It learns of its removal when it comes back.
    client.remove_member(&cluster[down].name).await.unwrap();
    cluster[down].spawn();
    cluster[down].exited().await;
    assert!(cluster[down].log().contains("was removed from its cluster"));
    commit(&client, insert(1, "a")).await;
}

#[tokio::test]
async fn the_leader_compares_the_replicas_by_itself() {
    let mut cluster = Cluster::new(BINARY, 3);
    for node in &mut cluster.nodes {
        node.flag("--compare-every", "1s");
    }
    cluster.found().await;
    let client = cluster.client();
    let lsn = commit(&client, captured_table("t").insert("t", [row![1, "a"]])).await;
    let comparison = eventually("a comparison", async || {
        client.status().await.unwrap().comparison.filter(|made| made.lsn > lsn.to_string())
    });
    assert_eq!(comparison.await.verdict(), Verdict::Equal);
}

#[tokio::test]
async fn the_node_that_began_alone_founds_no_second_cluster_when_it_is_emptied() {
    let (mut cluster, client) = start(1).await;
    commit(&client, insert(1, "a")).await;
    let id = client.status().await.unwrap().cluster_id;
    let joiner = [add_joiner(&mut cluster), add_joiner(&mut cluster)][0];
    cluster.start_all().await;
    until_voters(&cluster, 3).await;
    cluster[0].kill();
    commit(&cluster[joiner].client(), insert(2, "b")).await;
    fs::remove_dir_all(&cluster[0].data).unwrap();
    cluster[0].start().await;
    assert_eq!(client.status().await.unwrap().cluster_id, id);
    assert_eq!(rows(&client, "t").await, ["1,a", "2,b"]);
}
