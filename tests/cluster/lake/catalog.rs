//! A REST catalog: its logins, and commits whose fate is unknown.

use sillage_harness::Seaweed;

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
