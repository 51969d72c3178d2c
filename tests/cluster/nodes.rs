//! Processes: founding, crashes, mistakes at the start, and what a node says of itself.

use std::{cell::RefCell, fs, process::Command};

use futures_util::future::join_all;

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
        let acknowledged = RefCell::new(Vec::new());
        let write = async |writer: i64| {
            for id in (writer..400).step_by(8) {
                let lsn = commit(&client, insert(id, "a")).await;
                acknowledged.borrow_mut().push((lsn.to_string(), format!("insert {id},a")));
            }
        };
        let crash = async {
            for after in [50, 150] {
                until("writes", async || acknowledged.borrow().len() >= after).await;
                cluster.kill_all();
                cluster.start_all().await;
            }
        };
        tokio::join!(join_all((0..8).map(write)), crash);

        let mut acknowledged = acknowledged.into_inner();
        acknowledged.sort();
        for node in &cluster.nodes {
            let changes = raw_changes(&node.client(), read(Start::oldest())).await;
            let seen = changes.iter().map(|change| (change.lsn.clone(), describe(change)));
            assert_eq!(Vec::from_iter(seen), acknowledged);
            assert!(changes.is_sorted_by_key(|c| c.time.map(|time| (time.seconds, time.nanos))));
            assert_eq!(rows(&node.client(), "t").await.len(), 400);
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
