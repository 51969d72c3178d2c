//! Topics as their tables change, come and go.

use super::*;

async fn listed(client: &Client) -> Vec<String> {
    let ready = client.list_topics().await.unwrap().into_iter().filter(|topic| topic.ready);
    ready.map(|topic| topic.name).collect()
}

#[tokio::test]
async fn topics_are_added_listed_and_dropped() {
    let (cluster, client, _) = start(1).await;
    sql(&cluster, "CREATE TABLE \"odd näme\" (id int PRIMARY KEY); INSERT INTO t VALUES (1, 'a')")
        .await;
    let added = cluster.cli(["topic", "add", "--all", "--partitions", "3"]).run().await;
    assert!(
        added.stderr.contains(&format!("bootstrap.servers={}", cluster.kafka_servers())),
        "{added:?}"
    );
    assert_eq!(listed(&client).await, ["main.dbo.odd_n_me", TOPIC]);
    assert_eq!(client.list_topics().await.unwrap()[1].records, 1);
    run(&cluster, "topic add --all --partitions 3").await;

    for (words, cause) in [
        ("topic add --table t --partitions 4", "with other settings"),
        ("topic add --table nothing", "nothing"),
        ("topic add --table t --prefix p --partitions 100000", "partitions"),
        ("topic drop nothing", "nothing"),
        ("topic accept-gap main.dbo.t", "no gap"),
    ] {
        let output = cluster.cli(words.split(' ')).run().await;
        assert!(output.failure().contains(cause), "{output:?}");
    }
    sql(&cluster, "CREATE TABLE later (id int PRIMARY KEY)").await;
    until("the new table's topic", async || listed(&client).await.len() == 3).await;
    run(&cluster, "topic drop --all").await;
    assert_eq!(listed(&client).await, NONE);
    assert_eq!(history(&client, "dbo_t").await, ["insert 1,a"]);
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn each_record_has_the_columns_of_its_time() {
    let (cluster, client, kcat) = start(1).await;
    commit(&client, insert(1, "a")).await;
    run(&cluster, "topic add --table t").await;
    run(&cluster, "topic add --table t --prefix short --no-initial-rows --no-tombstones").await;
    for statement in [
        "ALTER TABLE t ADD COLUMN w int",
        "INSERT INTO t VALUES (2, 'b', 7)",
        "ALTER TABLE t DROP COLUMN v",
        "ALTER TABLE t RENAME TO u",
        "UPDATE u SET id = 3 WHERE id = 2",
    ] {
        sql(&cluster, statement).await;
    }
    let all = kcat.read_as("reader", TOPIC).await;
    assert_eq!(described(&all), ["r 1,a", "c 2,b,7", "d 2,7", r#"tombstone {"id":2}"#, "c 3,7"]);
    assert_eq!(all[4].headers, ["__debezium.oldkey", r#"{"id":2}"#]);
    assert_eq!(described(&kcat.read("short.dbo.t").await), ["c 2,b,7", "d 2,7", "c 3,7"]);

    sql(&cluster, "DELETE FROM u WHERE id = 1").await;
    sql(&cluster, "DROP TABLE u").await;
    assert_eq!(
        described(&kcat.read_as("reader", TOPIC).await),
        ["d 1,null", r#"tombstone {"id":1}"#]
    );
    until("the topics to go with their table", async || listed(&client).await.is_empty()).await;
}
