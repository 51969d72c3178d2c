//! Faithful: a table as of a moment is what it was then, or the read is refused. The simulation checks that under
//! faults. Here are SQL, snapshots, the command line, rights, and the times of a real source.

use tokio_postgres::Client as Session;

use crate::{
    support::*,
    values::oracle::{connect, text as answer},
};

/// The rows of a text's last statement.
async fn query(client: &Client, sql: &str) -> Result<Vec<String>> {
    Ok(client.sql(sql).await?.last().unwrap().rows.iter().map(line).collect())
}

async fn write(client: &Client, sql: &str) -> Lsn {
    client.sql(sql).await.expect(sql).last().unwrap().lsn.expect(sql)
}

async fn as_of(client: &Client, table: &str, moment: impl ToString) -> Result<Vec<String>> {
    query(
        client,
        &format!(
            "SELECT * FROM {table} FOR SYSTEM_TIME AS OF '{}' ORDER BY 1, 2",
            moment.to_string()
        ),
    )
    .await
}

#[tokio::test]
async fn every_commit_of_a_generated_history_reads_as_it_did_by_sql_and_by_snapshot() {
    let (cluster, writer) = start(3).await;
    let reader = cluster[2].client();
    for seed in 0..2 {
        let (random, name, mut seen) =
            (&mut fastrand::Rng::with_seed(seed), &format!("g{seed}"), Vec::new());
        let key = if seed % 2 == 0 { "PRIMARY KEY" } else { "" };
        write(&writer, &format!("CREATE TABLE {name} (id int {key}, v int)")).await;
        commit(&writer, tx().enable_capture(name)).await;
        for step in 0..40 {
            let (a, b) = (random.u8(..8), random.u8(..8));
            let statement = match random.u8(..12) {
                0..4 => format!("INSERT INTO {name} (id, v) VALUES ({a}, {b}), ({a} + 8, {b})"),
                4..6 => format!("UPDATE {name} SET v = v + 1 WHERE id > {a}"),
                6 => format!("UPDATE {name} SET id = 15 - id"),
                7 => format!("DELETE FROM {name} WHERE id % 4 = {a} % 4"),
                8 => format!(
                    "BEGIN; DELETE FROM {name} WHERE id = {a}; INSERT INTO {name} (id) VALUES ({a}); UPDATE {name} SET v = 0 WHERE id = {a}; COMMIT"
                ),
                9 => format!("ALTER TABLE {name} ADD c{step} text DEFAULT 'x{b}'"),
                10 if a == 0 => format!("TRUNCATE {name}"),
                _ => format!("UPDATE {name} SET v = NULL WHERE id = {a}"),
            };
            if let Some(lsn) =
                writer.sql(&*statement).await.ok().and_then(|results| results.last()?.lsn)
            {
                seen.push((
                    lsn,
                    query(&writer, &format!("SELECT * FROM {name} ORDER BY 1, 2")).await.unwrap(),
                ));
            }
        }
        assert!(seen.len() > 15);
        let sorted = |mut rows: Vec<String>| {
            rows.sort();
            rows
        };
        for (lsn, rows) in seen {
            assert_eq!(
                sorted(as_of(&reader, name, lsn).await.unwrap()),
                sorted(rows.clone()),
                "seed {seed} at {lsn}"
            );
            let one = format!("SELECT * FROM {name} FOR SYSTEM_TIME AS OF {lsn} WHERE id = 3");
            let due = rows.iter().filter(|row| row.starts_with("3,")).cloned().collect();
            assert_eq!(sorted(query(&reader, &one).await.unwrap()), sorted(due));
            let versions = format!(
                "SELECT count(*) FROM {name} FOR SYSTEM_TIME ALL WHERE __$start_lsn <= {lsn} AND (__$end_lsn > {lsn} OR __$end_lsn IS NULL)"
            );
            assert_eq!(query(&reader, &versions).await.unwrap(), [rows.len().to_string()]);
            let snapshot = reader
                .create_snapshot_at([name], create_snapshot_request::At::Lsn(lsn.to_string()))
                .await
                .unwrap();
            let held = snapshot_rows(&writer, SnapshotRead::new(&snapshot.id, name).max_rows(3))
                .await
                .unwrap();
            assert_eq!(sorted(held.iter().map(line).collect()), sorted(rows));
            reader.release_snapshot(&snapshot.id).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_time_an_export_a_view_and_a_parameter_name_the_same_moment() {
    let (cluster, client) = start(1).await;
    commit(&client, captured_table("u").insert("u", [row![1, "x"]])).await;
    let lsn = commit(&client, insert(1, "a")).await;
    let time = client.map_lsn_to_time(lsn).await.unwrap().unwrap();
    write(&client, "CREATE VIEW pairs AS SELECT t.v, u.v AS w FROM t JOIN u USING (id)").await;
    write(&client, "BEGIN; UPDATE t SET v = 'b'; UPDATE u SET v = 'y'; COMMIT").await;
    write(&client, "EXEC sp_rename 't.v', 'renamed', 'COLUMN'").await;
    for moment in [lsn.to_string(), time.to_string()] {
        assert_eq!(as_of(&client, "pairs", &moment).await.unwrap(), ["a,x"]);
        let export = cluster.cli(["--format", "csv", "export", "t", "--at", &moment]).run().await;
        assert_eq!(export.success(), "id,v\n1,a\n");
    }
    let session = connect(cluster[0].sql_port(), "admin", "main").await;
    let row = session
        .query_one("SELECT v FROM u FOR SYSTEM_TIME AS OF $1::bytea", &[&&lsn.to_bytes()[..]])
        .await
        .unwrap();
    assert_eq!(row.get::<_, &str>(0), "x");
    assert_eq!(
        query(&client, "SELECT * FROM u FOR SYSTEM_TIME AS OF now()").await.unwrap(),
        ["1,y"]
    );
    let late = query(&client, "SELECT * FROM u alias FOR SYSTEM_TIME AS OF now()").await;
    assert!(late.unwrap_err().message.contains("follows an alias"));
    let all = "SELECT v, __$start_lsn < __$end_lsn, __$end_time > now() - interval '1 hour' FROM u FOR SYSTEM_TIME ALL ORDER BY v";
    assert_eq!(query(&client, all).await.unwrap(), ["x,true,true", "y,NULL,NULL"]);

    // The changes after a snapshot of the past lead to the present.
    let snapshot =
        client.create_snapshot_at(["u"], create_snapshot_request::At::Time(time)).await.unwrap();
    assert_eq!(
        changes(&client, Read::new(["dbo_u"], Start::snapshot(&snapshot.id))).await,
        ["update 1,x -> 1,y"]
    );
}

#[tokio::test]
async fn a_moment_that_cannot_be_had_exactly_is_refused_with_the_bounds() {
    let (cluster, client) = start(1).await;
    let first = commit(&client, tx().insert("t", [row![1, "a"], row![2, "b"]])).await;
    let second = commit(&client, set(1, "c")).await;
    let third = commit(&client, delete(1)).await;
    refused(as_of(&client, "t", "2001-01-01 00:00Z").await, Reason::LsnExpired);
    refused(as_of(&client, "t", "2999-01-01 00:00Z").await, Reason::LsnInFuture);
    refused(as_of(&client, "t", Lsn::new(1 << 40, 0)).await, Reason::LsnInFuture);
    client.clean_up(NONE, third, false).await.unwrap();
    let error = refused(as_of(&client, "t", first).await, Reason::LsnExpired);
    assert_eq!(error.facts["min_lsn"], second.to_string());
    assert_eq!(as_of(&client, "t", second).await.unwrap(), ["1,c", "2,b"]);

    // A dropped column is kept by the rows that have not been written since, and by nothing else.
    write(&client, "ALTER TABLE t DROP COLUMN v").await;
    assert_eq!(as_of(&client, "t", second).await.unwrap(), ["1,c", "2,b"]);
    write(&client, "DELETE FROM t").await;
    assert_eq!(refused(as_of(&client, "t", second).await, Reason::LsnExpired).facts["column"], "v");
    assert_eq!(
        query(&client, &format!("SELECT id FROM t FOR SYSTEM_TIME AS OF {second}")).await.unwrap(),
        ["1", "2"]
    );

    let now = "SELECT * FROM part FOR SYSTEM_TIME AS OF now()";
    write(&client, "CREATE TABLE part (id int PRIMARY KEY, v int); CREATE USER ada; GRANT SELECT ON part TO ada").await;
    refused(query(&client, now).await, Reason::CaptureDisabled);
    let enable = "EXEC sys.sp_cdc_enable_table 'dbo', 'part', @capture_instance =";
    for (name, lack) in
        [("a", "@filter = 'v > 0'"), ("b", "@captured_column_list = 'id'"), ("c", "@keys_only = 1")]
    {
        write(&client, &format!("{enable} '{name}', @role_name = NULL, {lack}")).await;
        refused(query(&client, now).await, Reason::Unsupported);
        write(&client, &format!("EXEC sys.sp_cdc_disable_table 'dbo', 'part', '{name}'")).await;
    }

    write(&client, &format!("{enable} 'gated', @role_name = 'auditors'")).await;
    let lsn = write(&client, "INSERT INTO part VALUES (1, 1)").await;
    let ada = connect(cluster[0].sql_port(), "ada", "main").await;
    for denied in [
        now,
        "SELECT * FROM part FOR SYSTEM_TIME ALL",
        &format!("SELECT id FROM t FOR SYSTEM_TIME AS OF {lsn}"),
    ] {
        assert!(answer(&ada, denied).await.unwrap_err().starts_with("42501"), "{denied}");
    }
    write(&client, "GRANT auditors TO ada").await;
    assert_eq!(answer(&ada, now).await.unwrap().len(), 1);
}

async fn clock(session: &Session) -> String {
    session.query_one("SELECT clock_timestamp()::text", &[]).await.unwrap().get(0)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_time_of_a_mirror_is_its_sources_and_none_reaches_across_a_gap() {
    let (postgres, cluster) = tokio::join!(
        Postgres::start_with(Release::OnPath, &["wal_level = logical"]),
        Cluster::start(BINARY, 1)
    );
    let (session, client) = (postgres.connect().await, cluster.client().with_database("shop"));
    let source = async |action| cluster.cli(["source", action, "shop"]).run().await.success().len();
    session
        .batch_execute("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)")
        .await
        .unwrap();
    cluster.cli(["source", "add", "shop", &postgres.url(), "--all"]).run().await.success();
    until("the copy", async || query(&client, "SELECT v FROM public.t").await.is_ok()).await;

    // All of these commits arrive long after their times.
    source("pause").await;
    let mut times = Vec::new();
    for _ in 0..5 {
        times.push(clock(&session).await);
        session.batch_execute("UPDATE t SET v = v + 1").await.unwrap();
    }
    times.push(clock(&session).await);
    assert!(
        refused(as_of(&client, "public.t", &times[2]).await, Reason::LsnInFuture)
            .message
            .contains("does not run")
    );
    source("resume").await;
    for (v, time) in times.iter().enumerate() {
        assert_eq!(as_of(&client, "public.t", time).await.unwrap(), [format!("1,{v}")]);
    }

    source("pause").await;
    let drop_slot = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
    until("the slot to be free", async || session.batch_execute(drop_slot).await.is_ok()).await;
    session.batch_execute("UPDATE t SET v = 9").await.unwrap();
    source("resume").await;
    until("the heal", async || query(&client, "SELECT v FROM public.t").await.unwrap() == ["9"])
        .await;
    assert!(
        refused(as_of(&client, "public.t", &times[2]).await, Reason::LsnExpired)
            .message
            .contains("gap")
    );
    refused(
        query(&client, "SELECT * FROM public.t FOR SYSTEM_TIME ALL").await,
        Reason::GapNotAccepted,
    );
    until("the present", async || {
        as_of(&client, "public.t", clock(&session).await).await.is_ok_and(|rows| rows == ["1,9"])
    })
    .await;
}
