//! SQL on three nodes.

use super::*;

#[tokio::test]
async fn a_follower_takes_sql_and_its_session_outlives_the_leader() {
    let (mut cluster, client) = start(3).await;
    let (leader, follower) = cluster.leader_and_follower().await;
    let (sql, open) = (Sql::open(&cluster[follower]).await, Sql::open(&cluster[follower]).await);
    // Replicas would differ if each ran the default, the trigger or the lookup itself.
    sql.run(
        "CREATE TABLE watched (id int PRIMARY KEY); INSERT INTO watched VALUES (1), (3);
        CREATE TABLE audit (n int IDENTITY PRIMARY KEY, item int, tag uuid DEFAULT newid());
        EXEC sys.sp_cdc_enable_table 'dbo', 'audit', @role_name = NULL,
            @filter = 'item IN (SELECT id FROM watched)'
        GO
        CREATE TRIGGER keep ON t AFTER INSERT AS INSERT INTO audit (item) SELECT id FROM inserted
        GO
        INSERT INTO t VALUES (1, 'a'); INSERT INTO t VALUES (2, 'b'); DELETE FROM watched WHERE id = 1",
    )
    .await;
    assert_eq!(sql.rows("SELECT item FROM audit ORDER BY n").await, ["1", "2"]);
    open.run("BEGIN; SELECT * FROM t; INSERT INTO t VALUES (9, 'stale')").await;

    cluster[leader].kill();
    commit(&client, set(1, "c")).await;
    sql.run("INSERT INTO t VALUES (3, 'd')").await;
    open.refused("COMMIT", "40001").await;
    cluster[leader].start().await;

    let audit = sql.rows("SELECT * FROM audit WHERE item <> 2 ORDER BY n").await;
    assert_eq!(audit.len(), 2);
    for node in &cluster.nodes {
        let sql = Sql::open(node).await;
        assert_eq!(sql.rows("SELECT * FROM t ORDER BY id").await, ["1,c", "2,b", "3,d"]);
        let captured = "EXEC sys.sp_cdc_scan; SELECT n, item, tag FROM cdc.dbo_audit_CT";
        assert_eq!(sql.rows(captured).await, audit, "on {}", node.name);
    }
    assert_replicas_equal(&client).await;
}
