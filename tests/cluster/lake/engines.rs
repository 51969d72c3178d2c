//! A lake that Spark writes too.

use super::*;

#[tokio::test]
#[ignore = "needs Spark, pyiceberg, DuckDB and SeaweedFS"]
async fn another_engines_compaction_is_followed_and_its_writes_are_healed_or_spared() {
    let (outside, cluster) = (Outside::start().await, Cluster::start(BINARY, 1).await);
    let mut lake = Lake::in_folder(&cluster, "shop", Some(&outside)).await;
    lake.sync.url += "keep-snapshots=0s";
    let spark = async |statements: &[&str]| {
        lines(
            outside
                .call("spark_sql", json!({"folder": lake.folder, "statements": statements}))
                .await,
        )
    };
    let step = async |sql: &str| {
        lake.ours.run(sql).await;
        lake.assert_verifies().await;
        lake.snapshots("t").await.pop().unwrap()["summary"].clone()
    };
    lake.ours
        .run("CREATE TABLE t (id int PRIMARY KEY, v text, d decimal(20,2), at timestamptz)")
        .await;
    commit(
        &lake.client,
        tx().insert("t", (0..100).map(|id| row![id, "a", "1.50", "2020-01-01T00:00:00Z"])),
    )
    .await;
    lake.add(lake.all()).await;
    step("UPDATE t SET v = 'b' WHERE id < 3").await;

    spark(&["CALL lake.system.rewrite_data_files(table => 'shop.t', options => map('rewrite-all', 'true'))"]).await;
    let is_sparks =
        |path: &std::path::PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("0000");
    let files = std::fs::read_dir(lake.folder_of("t").unwrap().join("data")).unwrap();
    let theirs = Vec::from_iter(files.map(|own| own.unwrap().path()).filter(is_sparks));
    // It has found the row in Spark's file, and has not loaded the table.
    assert_eq!(step("DELETE FROM t WHERE id = 1").await["added-position-deletes"], "1");

    spark(&[
        "ALTER TABLE lake.shop.t ADD COLUMN note string",
        "UPDATE lake.shop.t SET note = 'mine', v = 'wrong' WHERE id = 2",
    ])
    .await;
    step("UPDATE t SET id = 200 WHERE id = 50").await;
    step("UPDATE t SET id = 201, d = 2 WHERE id = 2").await;
    lake.assert_where("t", "id v d note", "id > 200", &["201,b,2.00,mine"]).await;
    assert_eq!(
        spark(&["SELECT count(*), sum(d), count(note) FROM lake.shop.t"]).await,
        ["99,149.00,1"]
    );

    spark(&["INSERT INTO lake.shop.t VALUES (500, 'theirs', NULL, NULL, NULL)"]).await;
    assert_says(&lake.failure(JobState::Stopped).await, &["has not written, 1 in all"]);
    lake.control(JobAction::Recopy).await;
    step("DELETE FROM t WHERE id > 0").await;
    step("INSERT INTO t (id) VALUES (1)").await;
    lake.assert_rows("t", "id", &["0", "1"]).await;
    assert!(!theirs.is_empty() && theirs.iter().all(|path| path.exists()));
}
