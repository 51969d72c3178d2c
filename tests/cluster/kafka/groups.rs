//! A group is a named consumer.

use super::*;

#[tokio::test]
#[ignore = "needs kcat"]
async fn a_group_is_replicated_is_listed_and_holds_cleanup_back() {
    let (mut cluster, client, kcat) = start(3).await;
    run(&cluster, "topic add --table t --partitions 2").await;
    commit(&client, insert(1, "a").insert("t", [row![2, "b"]])).await;
    assert_eq!(kcat.read_as("billing", TOPIC).await.len(), 2);
    let lsn = commit(&client, delete(1)).await;

    let group = client.get_consumer("billing").await.unwrap();
    assert_eq!((group.lag_changes, group.topics), (2, names([TOPIC])));
    assert!(run(&cluster, "consumer list").await.contains("billing"));
    let metrics = Http::get(&cluster[0], "/metrics", &[]).await.body;
    assert!(
        metrics.contains("sillage_consumer_lag_changes{consumer=\"billing\",database=\"main\"} 2"),
        "{metrics}"
    );
    let cleanup = cluster.cli(["cleanup", "--before", "now"]).run().await;
    assert!(cleanup.failure().contains("billing"), "{cleanup:?}");
    assert!(client.acquire_consumer("billing").await.is_err());

    let leader = cluster.leader().await;
    cluster[leader].kill();
    let rest = ["d 1,a", r#"tombstone {"id":1}"#];
    assert_eq!(described(&kcat.read_as("billing", TOPIC).await), rest);
    assert_eq!(client.get_consumer("billing").await.unwrap().lag_changes, 0);
    run(&cluster, &format!("consumer seek billing --from {lsn}")).await;
    assert_eq!(described(&kcat.read_as("billing", TOPIC).await), rest);
    run(&cluster, "cleanup --before now").await;

    commit(&client, insert(3, "c")).await;
    run(&cluster, "cleanup --before now --force").await;
    assert_ne!(client.get_consumer("billing").await.unwrap().problem, "");
    let strict = kcat
        .clone()
        .set("auto.offset.reset=error")
        .set("session.timeout.ms=3000")
        .set("heartbeat.interval.ms=300");
    let error = strict.records(&["-G", "billing", TOPIC]).await.unwrap_err();
    assert!(error.contains("out of range"), "{error}");
    // It has failed without leaving.
    until("its session to end", async || {
        client.get_consumer("billing").await.unwrap().holders == 0
    })
    .await;
    run(&cluster, "consumer drop billing").await;
}
