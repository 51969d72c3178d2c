//! The check, the login, and what a source leaves behind.

use std::fs;

use super::*;

on_both!(
    the_check_gives_every_fix_and_changes_nothing,
    tls_and_scram_guard_both_connections,
    a_source_that_is_dropped_leaves_nothing
);

const LEFT: &str = "
    SELECT (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM pg_publication)
        + (SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'sillage%') = 0";

async fn the_check_gives_every_fix_and_changes_nothing(release: Release) {
    let mut rig = Rig::new(release, 1, &["wal_level = replica"]).await;
    let setup = "
        CREATE ROLE reader LOGIN; CREATE SCHEMA s;
        CREATE TABLE s.\"No Key\" (a int); INSERT INTO s.\"No Key\" SELECT generate_series(1, 1000); ANALYZE;
        CREATE UNLOGGED TABLE loose (id int PRIMARY KEY); ALTER TABLE loose ENABLE ROW LEVEL SECURITY;
        CREATE TABLE unnamed (a int)";
    rig.run(setup).await;
    let tables = ["s.no key", "loose"]
        .map(|table| SourceTable { table: table.into(), ..Default::default() });
    let job = Job {
        database: "shop".into(),
        name: "shop".into(),
        connection: Some(Connection {
            url: rig.postgres.url().replace("postgres@", "reader@"),
            password: None,
        }),
        kind: Some(job::Kind::Source(SourceSettings {
            tables: tables.into(),
            ..Default::default()
        })),
    };
    let report = rig.client.add_job(job.clone()).await.unwrap();
    assert_eq!(report.tables, ["public.loose", "s.No Key"]);
    assert!(report.rows == Some(1000) && report.bytes > Some(8000), "{report:?}");
    assert!(rig.client.list_jobs().await.unwrap().is_empty());
    rig.until_true(LEFT).await;

    for problem in &report.problems {
        rig.run(problem.fix.split(';').next().unwrap()).await;
    }
    rig.restart_postgres().await;
    assert_eq!(rig.client.add_job(job).await.unwrap().problems, []);
    rig.run("UPDATE s.\"No Key\" SET a = 0 WHERE a = 1; UPDATE unnamed SET a = 0").await;
    rig.assert_equal().await;
    assert_eq!(
        rig.run("SELECT DISTINCT tablename FROM pg_publication_tables ORDER BY 1").await,
        ["No Key", "loose"]
    );
    rig.source("drop").await;
    rig.until_true(LEFT).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_virtual_column_under_full_identity_is_never_published() {
    let rig = Rig::new(Release::Newest, 1, &[]).await;
    rig.run(
        "CREATE TABLE t (a int, b int GENERATED ALWAYS AS (a) VIRTUAL); ALTER TABLE t REPLICA \
         IDENTITY FULL",
    )
    .await;
    let refused = rig.add(&["--all", "--table", "absent"]).run().await;
    assert!(
        refused.failure().contains("virtual column \"b\"")
            && refused.failure().contains("no table public.absent")
    );
    rig.run("UPDATE t SET a = 1").await;
}

async fn tls_and_scram_guard_both_connections(release: Release) {
    const PASSWORD: &str = "s3 cr/et";
    let mut rig = Rig::new(release, 1, &[]).await;
    let folder = rig.cluster.folder().to_owned();
    rig.postgres.certify(&folder);
    rig.postgres.put(
        "pg_hba.conf",
        "host all postgres 127.0.0.1/32 trust\nhostssl all ada 127.0.0.1/32 scram-sha-256",
    );
    rig.run_each(&[
        T,
        &format!("CREATE ROLE ada LOGIN SUPERUSER PASSWORD '{PASSWORD}'"),
        "ALTER SYSTEM SET ssl = on",
    ])
    .await;
    rig.restart_postgres().await;

    let add = async |options: &str, password: &str| {
        let url = format!("{}?{options}", rig.postgres.url().replace("postgres@", "ada@"));
        let file = folder.join("password");
        fs::write(&file, password).unwrap();
        rig.cluster
            .cli(["source", "add", "shop", &url, "--all", "--password-file"])
            .arg(file)
            .run()
            .await
    };
    let trusting =
        |name| format!("sslmode=verify-full&sslrootcert={}/{name}.crt", folder.display());
    assert!(add("sslmode=disable", PASSWORD).await.failure().contains("pg_hba.conf"));
    assert!(add(&trusting("other"), PASSWORD).await.failure().contains("certificate"));
    let refused = add("sslmode=require", "s3 wrong").await;
    assert!(
        refused.failure().contains("password authentication failed")
            && !refused.stderr.contains("s3 ")
    );
    add(&trusting("server"), PASSWORD).await.success();
    rig.run("INSERT INTO t VALUES (3, 'c')").await;
    rig.assert_equal().await;
    assert_eq!(history(&rig.client, "public_t").await, ["insert 3,c"]);
    assert!(!rig.cluster[0].log().contains(PASSWORD));
}

async fn a_source_that_is_dropped_leaves_nothing(release: Release) {
    let rig = Rig::new(release, 1, &[]).await;
    rig.run(T).await;
    let open = rig.postgres.connect().await;
    open.batch_execute("BEGIN; INSERT INTO t VALUES (3, 'c')").await.unwrap();
    rig.add(&["--all", "--no-wait"]).run().await.success();
    rig.until_true("SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'")
        .await;
    rig.source("drop").await;
    rig.until_true(LEFT).await;

    rig.add(&["--all", "--no-wait"]).run().await.success();
    let pid: i32 = open.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
    until("the status to name the transaction", async || {
        rig.status().await.last_error.contains(&format!("process {pid} "))
    })
    .await;
    open.batch_execute("COMMIT").await.unwrap();
    rig.assert_equal().await;
    rig.source("drop").await;
    rig.until_true(LEFT).await;
    assert_eq!(rows(&rig.client, "public.t").await, ["1,a", "2,b", "3,c"]);

    let again = rig.add(&["--all"]).run().await;
    assert!(again.failure().contains("public.t of database shop is in the way"));
    let drop = again.failure().rsplit('\'').nth(1).unwrap();
    rig.cluster.cli(["--database", "shop", "sql", "-c", drop]).run().await.success();
    rig.add(&["--all", "--no-wait"]).run().await.success();
}
