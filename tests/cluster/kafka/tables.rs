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
        ("topic add --table t --prefix p --partitions 100000", "1024"),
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

#[tokio::test]
#[ignore = "needs kcat"]
async fn a_later_table_loses_no_row_though_initial_rows_were_not_asked_for() {
    let (cluster, client, kcat) = start(1).await;
    commit(&client, insert(1, "old")).await;
    run(&cluster, "topic add --all --no-initial-rows").await;
    sql(&cluster, "CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (7)").await;
    until("the new table's topic", async || listed(&client).await.len() == 2).await;
    assert_eq!(kcat.read(TOPIC).await, []);
    assert_eq!(kcat.read("main.dbo.later").await[0].value()["after"]["id"], 7);
}

/// Each column is `NOT NULL`, and takes each of these types in turn, from its own place on.
const RETYPES: [(&str, &str); 10] = [
    ("int", "7"),
    ("text", "'x'"),
    ("numeric(6, 2)", "1.25"),
    ("numeric(6)", "'NaN'"),
    ("bool", "true"),
    ("bytea", "'ab'"),
    ("float8", "0.5"),
    ("int[]", "'{{1}}'"),
    ("timestamp", "'2020-01-02'"),
    ("point", "'(1,2)'"),
];

#[tokio::test]
#[ignore = "needs PostgreSQL, kcat, a JDK and Debezium"]
async fn every_record_fits_its_schema_through_changes_of_type() {
    let postgres = Postgres::start_with(Release::OnPath, &["wal_level = logical"]).await;
    let (cluster, session) = (Cluster::start_with_kafka(BINARY, 1).await, postgres.connect().await);
    let (kcat, count) = (Kcat::of(&cluster), RETYPES.len());
    let columns = RETYPES
        .iter()
        .enumerate()
        .map(|(n, (of, value))| format!(", c{n} {of} NOT NULL DEFAULT {value}"));
    let create = format!(
        "CREATE TABLE t (id int PRIMARY KEY{}); INSERT INTO t VALUES (1)",
        String::from_iter(columns)
    );
    session.batch_execute(&create).await.unwrap();
    run(&cluster, &format!("source add shop {} --all", postgres.url())).await;
    run(&cluster, "topic add --database shop --all --schemas").await;
    // These steps take each column from one type to several others.
    let mut turned = 0;
    for step in 1..=4 {
        turned += step;
        let alter = |n| {
            let (of, value) = RETYPES[(n + turned) % count];
            format!("ALTER c{n} DROP DEFAULT, ALTER c{n} TYPE {of} USING {value}")
        };
        session
            .batch_execute(&format!(
                "ALTER TABLE t {}",
                Vec::from_iter((0..count).map(alter)).join(", ")
            ))
            .await
            .unwrap();
        until("the heal", async || kcat.offset("shop.public.t", 0, -1).await > step as i64).await;
    }
    let records = kcat.read("shop.public.t").await;
    assert!(records[1].headers[1].contains(r#""c2":"1.25""#), "{:?}", records[1].headers);
    let java = Java::compile("Convert", include_str!("programs/Convert.java")).await;
    let values = records.iter().map(|record| record.payload.as_ref().unwrap());
    let output = within("Convert", java.command().args(values).output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
