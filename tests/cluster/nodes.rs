//! Processes: founding, crashes, mistakes at the start, and what a node says of itself.

use std::{fs, process::Command};

use crate::support::*;

/// Starts a node that must give up, and gives what it said.
async fn last_words(cluster: &mut Cluster, node: usize) -> String {
    cluster[node].spawn();
    assert_eq!(cluster[node].exited().await.code(), Some(1));
    cluster[node].log()
}

#[tokio::test]
async fn every_acknowledged_write_outlives_a_kill_of_all_nodes() {
    for nodes in [1, 3] {
        let (mut cluster, client) = start(nodes).await;
        let ledger = Ledger::default();
        for _ in 0..2 {
            let crash = async {
                cluster.kill_all();
                cluster.start_all().await;
            };
            ledger.write_during(&client, crash).await;
        }
        for node in &cluster.nodes {
            ledger.assert_held_by(&node.client()).await;
        }
    }
}

#[tokio::test]
async fn deleting_the_sled_folder_loses_nothing() {
    let (mut cluster, client) = start(1).await;
    client.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap();
    let mut held = client.acquire_consumer("c").await.unwrap();
    let mut commits = Vec::new();
    for killed in [false, true] {
        // Each is a block of its own in the change table.
        for _ in 0..10 {
            let id = commits.len() as i64;
            commits.push(client.write(insert(id, &noise(id, 70_000))).await.unwrap());
        }
        let page = held.pull(Pull::new().max_rows(3)).await.unwrap();
        held.commit(&page.position).await.unwrap();
        client.clean_up(NONE, commits[2].lsn, false).await.unwrap();
        let observe = async || {
            let consumer = client.get_consumer("c").await.unwrap();
            let consumer = (consumer.position, consumer.lag_changes);
            (consumer, history(&client, "dbo_t").await, rows(&client, "t").await)
        };
        let before = observe().await;

        if killed {
            cluster[0].kill()
        } else {
            cluster[0].stop().await
        }
        fs::remove_dir_all(cluster[0].data.join("sled")).unwrap();
        cluster[0].start().await;
        assert!(observe().await == before);
        for done in &commits[2..] {
            let by_time = client.map_time_to_lsn(TimeRelation::LargestLessThanOrEqual, done.time);
            assert_eq!(by_time.await, Ok(Some(done.lsn)));
            let page = client.read_changes(read(Start::lsn(done.lsn)).max_rows(1)).await.unwrap();
            assert_eq!(page.changes[0].lsn, done.lsn.to_string());
        }
    }
}

#[tokio::test]
async fn a_data_folder_is_for_one_process_of_one_name() {
    let (mut cluster, client) = start(1).await;
    let second = cluster.add();
    cluster[second].data = cluster[0].data.clone();
    assert!(last_words(&mut cluster, second).await.contains("another sillage is running"));
    commit(&client, insert(1, "a")).await;
    cluster[0].stop().await;
    assert!(last_words(&mut cluster, second).await.contains("is the data folder of node n1"));
    cluster[0].start().await;
    assert_eq!(rows(&client, "t").await, ["1,a"]);
}

#[tokio::test]
async fn a_folder_of_other_files_is_left_alone() {
    let mut cluster = Cluster::new(BINARY, 1);
    let data = cluster[0].data.clone();
    fs::create_dir(&data).unwrap();
    fs::write(data.join("thesis.txt"), "mine").unwrap();
    assert!(last_words(&mut cluster, 0).await.contains("thesis.txt"));
    assert_eq!(fs::read_dir(&data).unwrap().count(), 1);
}

#[tokio::test]
async fn a_founding_mistake_is_named() {
    let mut cluster = Cluster::new(BINARY, 3);
    let [a, b, c] = [0, 1, 2].map(|node| cluster[node].peer_address());
    cluster[0].flag("--initial-cluster", format!("n1={a},n1={b}"));
    assert!(last_words(&mut cluster, 0).await.contains("a name or an address twice"));

    let misnamed = format!("n2={b},n4={c}");
    cluster[2].flag("--initial-cluster", format!("n3={c},n1={a}")).spawn();
    cluster[1].flag("--initial-cluster", misnamed);
    assert!(last_words(&mut cluster, 1).await.contains("is named n3, not n4"));

    let taken = std::net::TcpListener::bind(cluster[0].endpoint()).unwrap();
    cluster[0].flags.clear();
    assert!(last_words(&mut cluster, 0).await.contains("choose another address with --listen"));
    drop(taken);
}

#[tokio::test]
async fn founders_wait_for_each_other() {
    let mut cluster = Cluster::new(BINARY, 3);
    let founders = cluster.initial_cluster();
    for node in &mut cluster.nodes {
        node.flag("--initial-cluster", &founders);
    }
    cluster[0].spawn();
    cluster[1].spawn();
    until("a reminder", async || cluster[0].log().contains("waiting for n3")).await;
    assert_eq!(cluster[0].health("liveness").await, Some(true));
    assert_eq!(cluster[0].health("").await, Some(false));
    refused(cluster[0].impatient_client().list_tables().await, Reason::Unavailable);

    cluster.start_all().await;
    let first = cluster[0].client().status().await.unwrap();
    for node in &cluster.nodes {
        let status = node.client().status().await.unwrap();
        assert_eq!((&status.cluster_id, &status.node), (&first.cluster_id, &node.name));
        let members =
            status.nodes.iter().map(|node| format!("{}={}", node.name, node.peer_address));
        assert_eq!(Vec::from_iter(members).join(","), founders);
    }
}

#[tokio::test]
async fn with_no_majority_a_node_is_alive_but_not_ready_and_status_says_why() {
    let (mut cluster, client) = start(3).await;
    cluster[1].kill();
    cluster[2].kill();
    until("n1 to be unready", async || cluster[0].health("").await == Some(false)).await;
    assert_eq!(cluster[0].health("liveness").await, Some(true));
    let status = eventually("n1 to know of no leader", async || {
        client.status().await.ok().filter(|status| status.leader.is_none())
    });
    let roles =
        Vec::from_iter(status.await.nodes.iter().map(|node| (node.role(), node.report.is_some())));
    let gone = (NodeRole::Unreachable, false);
    assert_eq!(roles, [(NodeRole::Candidate, true), gone, gone]);

    cluster[1].start().await;
    cluster[0].ready().await;
    commit(&client, insert(1, "a")).await;
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_writes_and_reads_by_reflection_alone() {
    let (cluster, _) = start(1).await;
    let grpcurl = |request: &str, what: &str| {
        let mut command = Command::new("grpcurl");
        command.args(["-plaintext", "-d", request, &cluster[0].endpoint(), what]);
        let output = command.output().expect("grpcurl on the PATH");
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let row = r#"{"values": [{"integerValue": 1}, {"textValue": "from grpcurl"}]}"#;
    let write = format!(r#"{{"operations": [{{"insert": {{"table": "t", "rows": [{row}]}}}}]}}"#);
    let read = r#"{"instances": ["dbo_t"], "from": {"oldest": {}}}"#;
    for (request, what, succeeds, expected) in [
        ("", "list", true, "sillage.v1.ConsumerService"),
        ("", "describe", true, "rpc Subscribe"),
        ("{}", "grpc.health.v1.Health/Check", true, "\"SERVING\""),
        (&write, "sillage.v1.TableService/Write", true, "\"lsn\": \"0x"),
        (&write, "sillage.v1.TableService/Write", false, "\"reason\": \"DUPLICATE_KEY\""),
        (read, "sillage.v1.ChangeService/ReadChanges", true, "from grpcurl"),
    ] {
        let (succeeded, output) = grpcurl(request, what);
        assert!(succeeded == succeeds && output.contains(expected), "{what}: {output}");
    }
}
