//! A REST catalog: its logins, and commits whose fate is unknown.

use std::sync::{Arc, Mutex};

use sillage_harness::Seaweed;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{history::*, *};

#[tokio::test]
#[ignore = "needs pyiceberg, DuckDB and SeaweedFS"]
async fn lost_answers_late_commits_and_a_frozen_writer_lose_and_double_nothing() {
    let outside = Outside::start().await;
    let mut cluster = start_for(&outside, 3).await;
    let mut lake = Lake::in_catalog(&cluster, "shop", &outside).await;
    // The nodes have no keys, so these come from the catalog.
    lake.sync.url = format!("iceberg+http://app:oauth-s3cret@{}", outside.gateway);
    let writer = Writer::new(&lake).await;
    lake.add(lake.all()).await;
    let log = add_log(&cluster, &lake).await;
    let trouble = async |kind: &str, lake: &Lake<'_>, table: &str| {
        outside.call("trouble", json!({"kind": kind, "table": lake.place(table)})).await
    };
    let strike = async |kind, lake: &Lake<'_>, table| {
        lake.settle().await;
        trouble(kind, lake, table).await;
        writer.write(&lake.client).await;
        until("the commit to come", async || trouble("planned", lake, table).await == false).await;
    };
    for lake in [&lake, &log] {
        strike("lose", lake, "a").await;
        // It comes after its successor.
        strike("hold", lake, "b").await;
        lake.settle().await;
        assert_eq!(trouble("release", lake, "b").await, 409);
        // It comes while the next run is starting, or has started.
        strike("hold", lake, "heap").await;
        trouble("release", lake, "heap").await;
    }

    let name = lake.status().await.node;
    let frozen = cluster.nodes.iter().position(|node| node.name == name).unwrap();
    lake.sync.client = cluster[(frozen + 1) % 3].client().with_database("shop");
    let freeze = async {
        let seen = lake.snapshots("a").await.len();
        until("a commit", async || lake.snapshots("a").await.len() > seen).await;
        cluster[frozen].pause();
        until("another node to go on", async || {
            let status = lake.status().await;
            status.node != name && status.state() == JobState::Following
        })
        .await;
        cluster[frozen].resume();
        lake.settle().await;
    };
    writer.during(&lake.client, freeze).await;
    lake.settle().await;
    assert_exactly_once(&cluster, &writer, [&lake, &log]).await;

    let check = async |url: String| {
        let output = cluster
            .cli(["--database", "shop", "sync", "check", "other", &url, "--all"])
            .run()
            .await;
        assert!(
            !format!("{}{}", output.stdout, output.stderr).contains("s3cret"),
            "{}",
            output.stderr
        );
        output
    };
    let gateway = &outside.gateway;
    check(format!("iceberg+http://{gateway}?token=bearer-s3cret")).await.success();
    for (url, cause) in [
        (format!("iceberg+http://{gateway}?token=wrong-s3cret"), "401"),
        (format!("iceberg+http://app:wrong%2Bs3cret@{gateway}"), "does not give a token"),
        (format!("iceberg+http://app@{gateway}"), "--password-file"),
        (format!("iceberg+http://{gateway}?sigv4=s3"), "no keys for S3"),
        (format!("iceberg+http://{gateway}?secret=s3cret"), "unknown option"),
    ] {
        assert_says(check(url).await.failure(), &[cause]);
    }
    // This catalog takes any signature, and its S3 does not.
    let url = outside.signed_url().replace(Seaweed::SECRET, "wrong-s3cret");
    lake.alter(AlterJobRequest {
        connection: Some(Connection { url, password: None }),
        ..Default::default()
    })
    .await;
    writer.write(&lake.client).await;
    assert_says(&lake.failure(JobState::Retrying).await, &["S3 refuses", "SignatureDoesNotMatch"]);
    assert!(cluster.nodes.iter().all(|node| !node.log().contains("s3cret")));
    assert!(!cluster.cli(["sync", "list"]).run().await.success().contains("s3cret"));
}

#[tokio::test]
async fn a_url_that_cannot_work_is_refused_before_anything_is_sent() {
    let (cluster, _) = start(1).await;
    let folder = cluster.folder().display();
    for (url, cause) in [
        ("iceberg://data/lake".into(), "three slashes"),
        (format!("iceberg://{folder}/no/lake"), "has no folder"),
        (format!("iceberg://{folder}/lake?warehouse=a"), "unknown option"),
        (format!("iceberg://{folder}/lake?keep-snapshots=soon"), "no length of time"),
        ("iceberg+http://catalog.invalid".into(), "--allow-http"),
    ] {
        assert_says(
            cluster.cli(["sync", "add", "lake", &url, "--all"]).run().await.failure(),
            &[cause],
        );
    }
}

/// A server that refuses every request, with its address and the first lines that it has got.
async fn refuser() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, lines) = (listener.local_addr().unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let got = lines.clone();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = [0; 8192];
            let length = socket.read(&mut request).await.unwrap();
            let line = request[..length].split(|byte| *byte == b'\r').next().unwrap();
            got.lock().unwrap().push(String::from_utf8_lossy(line).into());
            let answer = "HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
            socket.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    (address.to_string(), lines)
}

#[tokio::test]
async fn a_proxy_gets_nothing_that_is_meant_for_this_machine() {
    let ((proxy, proxied), (server, served)) = (refuser().await, refuser().await);
    let mut cluster = Cluster::new(BINARY, 1);
    let env = [
        ("HTTP_PROXY", format!("http://{proxy}")),
        ("NO_PROXY", String::new()),
        ("AWS_ENDPOINT_URL", format!("http://{server}")),
        ("AWS_ACCESS_KEY_ID", "id".into()),
        ("AWS_SECRET_ACCESS_KEY", "s3cret".into()),
    ];
    cluster[0].env.extend(env.clone().map(|(name, value)| (name.into(), value)));
    cluster.found().await;
    let check = async |host: &str| {
        let url = format!("iceberg+http://{host}?token=s3cret");
        cluster.cli(["sync", "check", "lake", &url, "--all", "--allow-http"]).run().await.failure();
    };
    check(&server).await;
    cluster.cli(["backup", "s3://bucket/one"]).envs(&env).run().await.failure();
    assert_eq!(*proxied.lock().unwrap(), NONE);
    assert_says(&served.lock().unwrap().concat(), &["GET /v1/config", " /bucket"]);

    check("catalog.invalid").await;
    assert_says(&proxied.lock().unwrap().concat(), &["GET http://catalog.invalid/v1/config"]);
}
