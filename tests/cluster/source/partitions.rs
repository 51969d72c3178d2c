//! Partitioned tables, whose partitions come and go with no word in the stream.

use super::*;

on_both!(partitions_bear_the_name_of_their_root_and_may_come_and_go);

async fn partitions_bear_the_name_of_their_root_and_may_come_and_go(release: Release) {
    let setup = "
        CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
        ALTER TABLE p REPLICA IDENTITY FULL;
        INSERT INTO p VALUES (1, 'a'), (2, 'b')";
    let rig = Rig::start(release, setup).await;
    assert_eq!(rig.client.list_tables().await.unwrap().len(), 1);
    rig.run_each(&[
        "CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20)",
        "UPDATE p SET id = 12 WHERE id = 2",
        "UPDATE p SET v = 'c' WHERE id = 12",
    ])
    .await;
    rig.assert_equal().await;
    assert_eq!(
        history(&rig.client, "public_p").await,
        ["delete 2,b", "insert 12,b", "update 12,b -> 12,c"]
    );

    rig.run("ALTER TABLE p ADD n int DEFAULT 7").await;
    rig.until_rows("public.p", &["1,a,7", "12,c,7"]).await;
    assert!(!rig.changes("public_p").await.iter().any(is_resync));
    rig.run_each(&[
        "CREATE TABLE p3 (n int, v text, id int PRIMARY KEY); INSERT INTO p3 VALUES (0, 'd', 23)",
        "ALTER TABLE p ATTACH PARTITION p3 FOR VALUES FROM (20) TO (30)",
    ])
    .await;
    rig.until_rows("public.p", &["1,a,7", "12,c,7", "23,d,0"]).await;
    rig.run("ALTER TABLE p DETACH PARTITION p1; UPDATE p SET n = 1 WHERE id = 23").await;
    rig.until_rows("public.p", &["12,c,7", "23,d,1"]).await;
    rig.run("TRUNCATE p2").await;
    rig.until_rows("public.p", &["23,d,1"]).await;
    assert!(is_resync(rig.changes("public_p").await.last().unwrap()));

    rig.run_unseen(&[
        "ALTER TABLE p ATTACH PARTITION p1 FOR VALUES FROM (0) TO (10)",
        "UPDATE p SET n = 2 WHERE id = 1",
    ])
    .await;
    rig.until_rows("public.p", &["1,a,2", "23,d,1"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_partition_of_a_keyless_table_needs_full_identity() {
    let rig = Rig::new(Release::OnPath, 1, &[]).await;
    let setup = "
        CREATE TABLE p (id int) PARTITION BY LIST (id); ALTER TABLE p REPLICA IDENTITY FULL;
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)";
    rig.run(setup).await;
    let fix = |name| format!("ALTER TABLE \"public\".\"{name}\" REPLICA IDENTITY FULL;");
    assert!(rig.add(&["--all"]).run().await.failure().contains(&fix("p1")));
    rig.run(&fix("p1")).await;
    rig.add(&["--all"]).run().await.success();

    rig.run("CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (1), (2)")
        .await;
    until("the status to give the fix", async || {
        rig.status().await.tables[0].cause.contains(fix("p2").trim_end_matches(';'))
    })
    .await;
    rig.run("UPDATE p SET id = 2 WHERE id = 2").await;
    rig.run(&format!("{} DELETE FROM p WHERE id = 2", fix("p2"))).await;
    rig.assert_equal().await;
    assert_eq!(rows(&rig.client, "public.p").await, ["1"]);
}
