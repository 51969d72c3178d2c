//! How often a lake commits, and what it keeps.

use std::fs;

use super::*;

pub async fn commits_are_paced_and_an_idle_table_has_none(lake: Lake<'_>) {
    lake.ours.run("CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE idle (id int)").await;
    lake.add(SyncSettings { commit_every: seconds(3600), ..lake.all() }).await;
    let (idle, first) =
        (lake.try_metadata("idle").await, commit(&lake.client, insert(0, "a")).await);
    lake.settle().await;
    for id in 1..20 {
        commit(&lake.client, insert(id, "a")).await;
    }
    until("the lag to show", async || lake.status().await.lag_changes == Some(19)).await;
    let lsns = async || {
        Vec::from_iter(
            lake.snapshots("t")
                .await
                .iter()
                .map(|own| own["summary"]["sillage.lsn"].as_str().unwrap().to_owned()),
        )
    };
    assert!(matches!(&lsns().await[..], [_, last] if *last >= first.to_string()));
    assert_eq!(lake.status().await.state(), JobState::Following);

    // A verification does not wait for the hour.
    let verified = lake.client.verify_job(&lake.name, false).await.unwrap();
    assert_eq!(verified.tables.iter().map(|own| own.rows + own.differences).sum::<u64>(), 20);
    assert_eq!(lsns().await[2..], [verified.lsn]);
    assert_eq!(lake.try_metadata("idle").await, idle);
}

pub async fn files_and_snapshots_stay_few(mut lake: Lake<'_>) {
    lake.sync.url += "&keep-snapshots=0s";
    lake.ours.run("CREATE TABLE t (id int PRIMARY KEY, v text)").await;
    commit(&lake.client, tx().insert("t", (0..400).map(|id| row![id, "a"]))).await;
    lake.add(SyncSettings { commit_every: millis(0), ..lake.all() }).await;
    let theirs =
        ["data/sillage-1.parquet", "metadata/5f0c6c1e-8f3b-8c57-9d6e-000000000001-m0.avro"];
    let theirs = Vec::from_iter(
        lake.folder_of("t").iter().flat_map(|folder| theirs.map(|own| folder.join(own))),
    );
    theirs.iter().for_each(|path| fs::write(path, "").unwrap());
    let rounds = if lake.folder.is_some() { 110 } else { 25 };
    for round in 0..rounds {
        let update = |id: i64| (row![id % 400], row![round.to_string()]);
        commit(
            &lake.client,
            insert(1000 + round, "n").update("t", ["v"], [round * 37, round * 37 + 1].map(update)),
        )
        .await;
        lake.settle().await;
    }
    lake.assert_where("t", "v", "id = 37", &["1"]).await;
    let count = |snapshot: &Json, name: &str| {
        snapshot["summary"][name].as_str().unwrap().parse::<i64>().unwrap()
    };
    let is_tended = |last: &Json| {
        count(last, "total-data-files") <= 8
            && count(last, "total-position-deletes") * 10 <= count(last, "total-records")
    };
    let snapshots = eventually("upkeep", async || {
        Some(lake.snapshots("t").await).filter(|all| all.last().is_some_and(is_tended))
    })
    .await;
    let total = |name: &str| count(&snapshots[snapshots.len() - 1], name);
    assert!(snapshots.len() <= 3, "{snapshots:?}");
    assert_eq!(
        (total("total-records") - total("total-position-deletes"), total("total-equality-deletes")),
        (400 + rounds, 0)
    );
    if let Some(folder) = lake.folder_of("t") {
        let count = |part| fs::read_dir(folder.join(part)).unwrap().count();
        until("a sweep", async || count("data") <= 24 && count("metadata") <= 115).await;
        assert!(theirs.iter().all(|path| path.exists()));
    }
    if lake.outside.is_some() {
        lake.until_unused("t", theirs.len()).await;
    }
}

/// As pyiceberg expires a snapshot: it takes that out of its child too.
#[tokio::test]
async fn a_snapshot_whose_parent_is_forgotten_keeps_the_files_that_it_has_inherited() {
    let cluster = Cluster::start(BINARY, 1).await;
    let lake = Lake::in_folder(&cluster, "shop", None).await;
    lake.ours
        .run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
        .await;
    lake.add(lake.all()).await;
    commit(&lake.client, insert(2, "a")).await;
    lake.settle().await;
    lake.control(JobAction::Pause).await;
    let (mut metadata, mut last) =
        (lake.try_metadata("t").await.unwrap(), lake.snapshots("t").await.pop().unwrap());
    last.as_object_mut().unwrap().remove("parent-snapshot-id").unwrap();
    metadata["snapshots"] = json!([last]);
    fs::write(lake.folder_of("t").unwrap().join("metadata/v4.metadata.json"), metadata.to_string())
        .unwrap();
    lake.control(JobAction::Resume).await;
    commit(&lake.client, insert(3, "a")).await;
    assert_eq!((lake.assert_verifies().await, lake.snapshots("t").await.len()), (3, 2));
}
