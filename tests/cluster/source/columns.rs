//! Changes of columns, which the stream tells of late, by name only, or not at all.

use super::*;

on_both!(columns_follow_however_far_the_stream_lags, what_the_stream_cannot_carry_is_healed);

async fn columns_follow_however_far_the_stream_lags(release: Release) {
    let setup = "
        CREATE TABLE t (id int PRIMARY KEY, a varchar(2) NOT NULL, b text, old int);
        INSERT INTO t VALUES (1, 'a', 'b', 0)";
    let rig = Rig::start(release, setup).await;
    rig.run("ALTER TABLE t ADD c int DEFAULT 7").await;
    rig.until_rows("public.t", &["1,a,b,0,7"]).await;
    rig.run_unseen(&[
        "INSERT INTO t VALUES (2, 'a', 'b', 0, 2)",
        "ALTER TABLE t DROP old, ADD d text NOT NULL DEFAULT 'it''s'; UPDATE t SET c = 8 \
         WHERE id = 1",
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b",
        "ALTER TABLE t ALTER b TYPE varchar(9), ALTER d DROP NOT NULL; INSERT INTO t VALUES \
         (3, 'long', 'b', 3, NULL)",
        "UPDATE t SET d = 'set' WHERE id = 3; ALTER TABLE t ALTER d SET NOT NULL",
        "ALTER TABLE t ADD e int; ALTER TABLE t ALTER e SET DEFAULT 1; ALTER TABLE t RENAME \
         TO renamed",
    ])
    .await;
    rig.assert_equal().await;
    let columns = ["id int32", "b text(9)", "a text", "c int32", "d text", "e int32"];
    assert_eq!(rig.columns("public.t").await, columns);
    assert_eq!(
        rows(&rig.client, "public.t").await,
        ["1,a,b,8,it's,NULL", "2,a,b,2,it's,NULL", "3,long,b,3,set,NULL"]
    );
    assert!(!rig.changes("public_t").await.iter().any(is_resync));

    // A wider type may hide new values, which a comparison then finds.
    rig.run(
        "ALTER TABLE renamed ALTER id TYPE bigint, ALTER c TYPE bigint USING c * 10; DELETE FROM \
         renamed WHERE id > 1",
    )
    .await;
    rig.until_rows("public.t", &["1,a,b,80,it's,NULL"]).await;
    assert_eq!(rig.columns("public.t").await[0], "id int64");
    assert!(is_resync(rig.changes("public_t").await.last().unwrap()));
}

async fn what_the_stream_cannot_carry_is_healed(release: Release) {
    let rig = Rig::start(release, T).await;
    rig.run("ALTER TABLE t ADD n serial").await;
    rig.assert_equal().await;
    assert_eq!(rows(&rig.client, "public.t").await, ["1,a,1", "2,b,2"]);

    rig.run(
        "ALTER TABLE t ALTER v TYPE int USING ascii(v), ALTER n TYPE int2; UPDATE t SET n = 0 \
         WHERE id = 1",
    )
    .await;
    rig.assert_equal().await;
    assert_eq!(rig.columns("public.t").await, ["id int32", "v int32", "n int16"]);

    rig.run_unseen(&["ALTER TABLE t DROP n, ADD n int2", "UPDATE t SET n = 6 WHERE id = 1"]).await;
    rig.assert_equal().await;
    assert_eq!(rows(&rig.client, "public.t").await, ["1,97,6", "2,98,NULL"]);

    rig.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)").await;
    rig.assert_equal().await;
    assert_eq!(rig.client.get_table("public.t").await.unwrap().primary_key, ["v"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_excluded_column_never_reaches_the_cluster() {
    let rig = Rig::new(Release::OnPath, 1, &[]).await;
    rig.run(
        "CREATE TABLE t (id int PRIMARY KEY, card text, v text); INSERT INTO t VALUES (1, \
         'secret', 'a')",
    )
    .await;
    let refused =
        rig.add(&["--all", "--exclude", "public.t.id", "--exclude", "t.crad"]).run().await;
    assert!(
        refused.failure().contains("part of its key") && refused.failure().contains("\"crad\"")
    );
    rig.add(&["--all", "--exclude", "public.t.CARD"]).run().await.success();
    rig.run_each(&[
        "UPDATE t SET card = 'other'",
        "ALTER TABLE t RENAME card TO number; INSERT INTO t VALUES (2, 'secret', 'b')",
    ])
    .await;
    rig.assert_equal().await;
    rig.source("recopy").await;
    assert_eq!(rows(&rig.client, "public.t").await, ["1,a", "2,b"]);
    assert_eq!(history(&rig.client, "public_t").await, ["insert 2,b"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_recopy_emits_each_difference_once_whatever_became_of_the_columns() {
    let setup = "
        CREATE TABLE t (id numeric PRIMARY KEY, v uuid NOT NULL, d numeric(3,1), old int);
        INSERT INTO t VALUES (1.10, gen_random_uuid(), 1.5, 0), (2.2, gen_random_uuid(), NULL, 0);
        CREATE TABLE keyless (a text, b int); ALTER TABLE keyless REPLICA IDENTITY FULL;
        INSERT INTO keyless VALUES ('1', 1), ('1', 1), (NULL, 2)";
    let rig = Rig::start(Release::OnPath, setup).await;
    let id = async || rig.client.get_table("public.t").await.unwrap().columns[1].id;
    let before = id().await;
    rig.source("pause").await;
    rig.run(
        "ALTER TABLE t ALTER v TYPE int USING floor(id), ALTER d TYPE numeric(5,2),
            DROP old, ADD n serial;
        UPDATE t SET id = 1.1 WHERE v = 1;
        ALTER TABLE keyless ALTER a TYPE int USING a::int + 1, ADD c text DEFAULT 'x'",
    )
    .await;
    rig.source("recopy").await;
    rig.assert_equal().await;
    assert_eq!(rows(&rig.client, "public.t").await, ["1.1,1,1.50,1", "2.2,2,NULL,2"]);
    assert_eq!(id().await, before);
    assert_eq!(rig.gaps("public_t").await, NONE);
    let kinds =
        rig.changes("public_keyless").await.into_iter().filter(is_resync).map(|own| own.kind());
    let (gone, come): (Vec<_>, Vec<_>) = kinds.partition(|kind| *kind == ChangeKind::Delete);
    assert_eq!((gone.len(), come.len()), (3, 3));
    assert!(rig.history("public_t").await.iter().all(|own| !own.contains("1,NULL")));
}
