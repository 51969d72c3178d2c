//! Rows and transactions.

use super::*;

on_both!(
    each_transaction_is_one_commit_in_commit_order,
    values_that_the_stream_leaves_out_come_from_the_mirror,
    keys_move_and_equal_rows_are_counted,
    a_generated_column_is_in_both_copy_and_stream_or_in_neither,
);

async fn each_transaction_is_one_commit_in_commit_order(release: Release) {
    let rig = Rig::start(release, &format!("{T} CREATE TABLE u (id int PRIMARY KEY)")).await;
    assert_eq!(rows(&rig.client, "public.t").await, ["1,a", "2,b"]);
    assert!(rig.client.write(tx().insert("public.t", [row![9, "x"]])).await.is_err());

    let first = rig.postgres.connect().await;
    first.batch_execute("BEGIN; INSERT INTO t VALUES (3, 'begun first')").await.unwrap();
    rig.run(
        "UPDATE t SET v = 'c' WHERE id = 1; UPDATE t SET v = 'd' WHERE id = 1; INSERT INTO u \
         VALUES (1)",
    )
    .await;
    let rest = "SAVEPOINT s; DELETE FROM t WHERE id = 2; ROLLBACK TO s; COMMIT";
    first.batch_execute(rest).await.unwrap();
    rig.run("DELETE FROM t WHERE id = 2; TRUNCATE t, u; INSERT INTO t VALUES (1, 'e')").await;
    rig.assert_equal().await;

    let (t, u) = (rig.changes("public_t").await, rig.changes("public_u").await);
    let commits = t.chunk_by(|a, b| a.lsn == b.lsn);
    assert_eq!(
        Vec::from_iter(
            commits.clone().map(|commit| Vec::from_iter(commit.iter().map(describe)).join("; "))
        ),
        [
            "update 1,a -> 1,c; update 1,c -> 1,d",
            "insert 3,begun first",
            "delete 2,b; delete 1,d; delete 3,begun first; insert 1,e"
        ]
    );
    assert_eq!((&u[0].lsn, &u[1].lsn), (&t[0].lsn, &t[3].lsn));
    let origins = Vec::from_iter(commits.map(|commit| commit[0].origin.clone().unwrap()));
    let place = |origin: &Origin| origin.position.parse::<tokio_postgres::types::PgLsn>().unwrap();
    assert!(origins.windows(2).all(|pair| place(&pair[0]) < place(&pair[1])));
    let started = rig.run("SELECT floor(extract(epoch FROM pg_postmaster_start_time()))").await;
    let times = started[0].parse().unwrap()..=t[3].time.unwrap().seconds;
    assert!(
        origins
            .iter()
            .all(|origin| !origin.resync && times.contains(&origin.time.unwrap().seconds))
    );
}

async fn values_that_the_stream_leaves_out_come_from_the_mirror(release: Release) {
    let setup = "
        CREATE TABLE t (id int PRIMARY KEY, n int, big text);
        CREATE TABLE wide_key (id text PRIMARY KEY, n int);
        ALTER TABLE wide_key ALTER id SET STORAGE EXTERNAL;
        CREATE TABLE keyless (n int, big text);
        ALTER TABLE keyless REPLICA IDENTITY FULL";
    let (rig, big, key) = (Rig::start(release, setup).await, noise(1, 20_000), noise(2, 2500));
    rig.run_each(&[
        &format!("INSERT INTO t VALUES (1, 1, '{big}'); UPDATE t SET n = 2"),
        "UPDATE t SET n = 3",
        "UPDATE t SET id = 9",
        &format!(
            "INSERT INTO wide_key VALUES ('{key}', 1); INSERT INTO keyless VALUES (1, '{big}')"
        ),
        "UPDATE wide_key SET n = 2; UPDATE keyless SET n = 2",
    ])
    .await;
    rig.assert_equal().await;
    let short = async |instance| {
        let changes = history(&rig.client, instance).await;
        Vec::from_iter(changes.iter().map(|text| text.replace(&big, "big").replace(&key, "key")))
    };
    assert_eq!(
        short("public_t").await,
        [
            "insert 1,1,big",
            "update 1,1,big -> 1,2,big",
            "update 1,2,big -> 1,3,big",
            "delete 1,3,big",
            "insert 9,3,big"
        ]
    );
    assert_eq!(short("public_wide_key").await, ["insert key,1", "update key,1 -> key,2"]);
    assert_eq!(short("public_keyless").await, ["insert 1,big", "update 1,big -> 2,big"]);
}

async fn keys_move_and_equal_rows_are_counted(release: Release) {
    let setup = format!(
        "{T} ALTER TABLE t REPLICA IDENTITY FULL;
        CREATE TABLE keyless (a int, b text);
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        ALTER TABLE keyless REPLICA IDENTITY FULL;
        ALTER TABLE deferred REPLICA IDENTITY FULL;
        CREATE TABLE indexed (id int PRIMARY KEY, code jsonb NOT NULL UNIQUE);
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code_key;
        INSERT INTO keyless VALUES (1, NULL), (1, NULL), (2, NULL), (2, NULL);
        INSERT INTO deferred VALUES (1), (2);
        INSERT INTO indexed VALUES (1, '1'), (2, '2')"
    );
    let rig = Rig::start(release, &setup).await;
    rig.run_each(&[
        "UPDATE t SET id = 9 WHERE id = 1",
        "UPDATE t SET v = v; DELETE FROM t WHERE id = 2",
        "DELETE FROM keyless WHERE ctid = '(0,1)'; UPDATE keyless SET b = 'x' WHERE a = 2",
        "UPDATE deferred SET id = id + 1",
        "UPDATE indexed SET code = '3' WHERE id = 1; DELETE FROM indexed WHERE id = 2",
    ])
    .await;
    rig.assert_equal().await;
    assert_eq!(history(&rig.client, "public_t").await, ["delete 1,a", "insert 9,a", "delete 2,b"]);
    assert_eq!(rows(&rig.client, "public.keyless").await, ["1,NULL", "2,x", "2,x"]);
    assert_eq!(rig.client.get_table("public.t").await.unwrap().primary_key, ["id"]);
    assert_eq!(rig.client.get_table("public.indexed").await.unwrap().primary_key, ["code"]);
}

async fn a_generated_column_is_in_both_copy_and_stream_or_in_neither(release: Release) {
    let rig = Rig::new(release, 1, &[]).await;
    let setup = "
        CREATE TABLE t (id int PRIMARY KEY, b int GENERATED ALWAYS AS (a * 2) STORED, a int);
        ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t (id, a) VALUES (1, 1)";
    rig.run(setup).await;
    let added = rig.add(&["--all"]).run().await;
    added.success();
    rig.run("UPDATE t SET a = 5").await;
    rig.assert_equal().await;
    let is_streamed =
        rig.run("SELECT current_setting('server_version_num')::int >= 180000").await == ["t"];
    let expected = if is_streamed { "update 1,2,1 -> 1,10,5" } else { "update 1,1 -> 1,5" };
    assert_eq!(history(&rig.client, "public_t").await, [expected]);
    assert_eq!(
        added.stderr.contains("generated column \"b\" of public.t is left out"),
        !is_streamed
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_of_a_copy_share_their_lsns_and_each_comes_once() {
    let setup = "CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL";
    let mut rig = Rig::start(Release::OnPath, setup).await;
    let copy = "COPY t FROM PROGRAM 'seq 1000'";
    rig.run(copy).await;
    rig.assert_equal().await;
    // The crash takes the slot back, so the first copy is sent again.
    rig.source("pause").await;
    rig.run(copy).await;
    rig.restart_postgres().await;
    rig.source("resume").await;
    rig.assert_equal().await;
    let changes = rig.changes("public_t").await;
    let sizes = changes.chunk_by(|a, b| a.lsn == b.lsn).map(<[_]>::len);
    assert_eq!(Vec::from_iter(sizes), [1000, 1000]);
}
