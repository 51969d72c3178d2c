//! No reader passes a gap in the source unknowingly.

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL and kcat"]
async fn a_topic_ends_at_a_gap_until_that_is_accepted() {
    let postgres = Postgres::start_with(Release::OnPath, &["wal_level = logical"]).await;
    let (cluster, session) = (Cluster::start_with_kafka(BINARY, 1).await, postgres.connect().await);
    let (client, kcat) = (cluster.client().with_database("shop"), Kcat::of(&cluster));
    let (topic, there) = ("shop.public.t", async |sql| session.batch_execute(sql).await);
    there("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
        .await
        .unwrap();
    run(&cluster, &format!("source add shop {} --all", postgres.url())).await;
    run(&cluster, "topic add --database shop --all").await;
    run(&cluster, "topic add --database shop --table public.t --prefix easy --accept-gaps").await;
    assert_eq!(described(&kcat.read_as("audit", topic).await), ["r 1,a"]);

    run(&cluster, "source pause shop").await;
    there("UPDATE t SET v = 'missed'").await.unwrap();
    let drop_slot = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
    until("the slot to be idle", async || there(drop_slot).await.is_ok()).await;
    run(&cluster, "source resume shop").await;
    until("the heal", async || rows(&client, "public.t").await == ["1,missed"]).await;

    assert_eq!(kcat.offset(topic, 0, -1).await, 1);
    let error = kcat.records(&["-G", "audit", topic]).await.unwrap_err();
    assert!(error.contains("Unknown broker error"), "{error}");
    let status = cluster.cli(["status"]).run().await.stdout;
    let remedy = format!("sillage topic accept-gap {topic} --database shop");
    assert!(status.contains(&remedy), "{status}");
    let metrics = Http::get(&cluster[0], "/metrics", &[]).await.body;
    assert!(
        metrics
            .contains(&format!("sillage_topic_blocked{{database=\"shop\",topic=\"{topic}\"}} 1")),
        "{metrics}"
    );
    assert_eq!(described(&kcat.read("easy.public.t").await), ["r 1,a", "u 1,missed"]);

    run(&cluster, &remedy["sillage ".len()..]).await;
    let healed = kcat.read_as("audit", topic).await;
    assert_eq!(described(&healed), ["u 1,missed"]);
    assert_eq!(healed[0].value()["source"]["snapshot"], "incremental");
}
