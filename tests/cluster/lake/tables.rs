//! Values, columns and tables.

use super::*;

pub async fn every_type_arrives_by_load_and_by_stream(lake: Lake<'_>) {
    const COLUMNS: &str = "b bit, s smallint, l bigint, f float, d decimal(38,10), e decimal(9,2), n numeric, \
        t text, y varbinary(max), day date, at time, ts datetime2, tz datetimeoffset, u uuid, j json";
    const UUID: &str = "0a0b0c0d-0000-4000-8000-000000000001";
    let (long, big) = (format!("{}😀", "ÿ".repeat(70)), "-1234567890123456789012345678.0123456789");
    lake.ours.run(&format!("CREATE TABLE keyed (id int PRIMARY KEY, {COLUMNS})")).await;
    lake.ours.run(&format!("CREATE TABLE heap (id int, {COLUMNS})")).await;
    let full = |id: i64| {
        let (at, ts, tz) =
            ("23:59:59.999999999", "9999-12-31T23:59:59.5", "2020-01-01T01:00:00+02:00");
        row![
            id,
            true,
            -32768,
            i64::MIN,
            0.1 + 0.2,
            big,
            "1.28",
            "1.10",
            &*long,
            vec![0u8, 255],
            "0001-01-01",
            at,
            ts,
            tz,
            UUID,
            "{\"b\":  1}"
        ]
    };
    let empty = |id: i64| Row::from_iter([id.into()].into_iter().chain(vec![Value::NULL; 15]));
    let write = |first| {
        let rows = [full(first), empty(first + 1)];
        tx().insert("keyed", rows.clone()).insert("heap", rows.clone()).insert("heap", rows)
    };
    commit(&lake.client, write(1)).await;
    lake.add(lake.all()).await;
    commit(&lake.client, write(3)).await;
    assert_eq!(lake.assert_verifies().await, 12);
    let types = "1 id int|2 b boolean|3 s int|4 l long|5 f double|6 d decimal(38, 10)|7 e decimal(9, 2)|8 n string|\
        9 t string|10 y binary|11 day date|12 at string|13 ts timestamp|14 tz timestamptz|15 u string|16 j string";
    assert_eq!(lake.columns("keyed").await.join("|"), types);
    let exact = format!(
        "true,-32768,{},0.30000000000000004,{big},1.28,1.10,{long},0x00ff,0001-01-01,23:59:59.999999999,\
         9999-12-31T23:59:59.500000,2019-12-31T23:00:00,{UUID},{{\"b\":  1}}",
        i64::MIN
    );
    lake.assert_where("keyed", "b s l f d e n t y day at ts tz u j", "s < 0", &[&*exact; 2]).await;
    // A wrong bound would have a reader pass over a file.
    let conditions = [
        format!("t = '{long}'"),
        format!("d = {big}"),
        "e = 1.28".into(),
        "day < '0002-01-01'".into(),
        "f > 0.3".into(),
    ];
    for condition in conditions {
        lake.assert_where("keyed", "id", &condition, &["1", "3"]).await;
    }

    commit(&lake.client, tx().delete("heap", [full(1), empty(2), empty(4), empty(4)])).await;
    lake.ours
        .run("UPDATE heap SET id = 5, f = 'NaN' WHERE id = 3; UPDATE heap SET id = 6 WHERE id = 5")
        .await;
    lake.assert_rows("heap", "id f", &["1,0.30000000000000004", "2,NULL", "6,nan", "6,nan"]).await;
    lake.ours.run("DELETE FROM heap").await;
    lake.assert_rows("heap", "id", &[]).await;
}

/// A transaction of many pages, with rows that move, and a change of schema in its midst.
pub async fn large_transactions_arrive_whole(lake: Lake<'_>) {
    lake.ours.run("CREATE TABLE t (id int PRIMARY KEY, secret int, v text, old int)").await;
    commit(&lake.client, tx().insert("t", (0..1500).map(|id| row![id, 0, noise(id, 1500), id])))
        .await;
    let tables = vec![SyncTable { excluded_columns: names(["secret"]), ..table("t") }];
    lake.add(SyncSettings { tables, on_destructive: OnDestructive::Keep.into(), ..lake.all() })
        .await;
    let moves = "UPDATE t SET id = id + 1500";
    lake.at_once(&[
        moves,
        "ALTER TABLE t DROP COLUMN old",
        moves,
        "DELETE FROM t WHERE id % 2 = 0",
    ])
    .await;
    lake.assert_where("t", "id old", "id > 4496", &["4497,1497", "4499,1499"]).await;
    assert!(
        lake.snapshots("t").await[1]["summary"]
            .get("added-records")
            .is_some_and(|count| count != "750"),
        "it was loaded"
    );
}

pub async fn many_short_strings_arrive_with_their_nulls(lake: Lake<'_>) {
    lake.ours.run("CREATE TABLE t (id int PRIMARY KEY, a text NOT NULL, b text)").await;
    let row = |id: i64| row![id, format!("é{id:08}"), (id % 3 > 0).then(|| format!("{id:>12}"))];
    commit(&lake.client, tx().insert("t", (0..21_000).map(row))).await;
    lake.add(lake.all()).await;
    let last = ["é00020997,NULL", "é00020998,       20998", "é00020999,       20999"];
    lake.assert_where("t", "a b", "id > 20996", &last).await;
}

pub async fn columns_keep_their_ids_through_changes_of_schema(lake: Lake<'_>) {
    lake.ours
        .run("CREATE TABLE t (id int PRIMARY KEY, a text NOT NULL, b text, d decimal(5,2), n int)")
        .await;
    lake.ours.run("INSERT INTO t VALUES (1, 'a', 'b', 1.5, 7), (2, 'c', 'd', 2, 8)").await;
    lake.add(SyncSettings { on_destructive: OnDestructive::Apply.into(), ..lake.all() }).await;
    lake.at_once(&[
        "UPDATE t SET n = 9 WHERE id = 2",
        "ALTER TABLE t RENAME COLUMN a TO x",
        "ALTER TABLE t RENAME COLUMN b TO a",
        "ALTER TABLE t ALTER COLUMN x DROP NOT NULL",
        "ALTER TABLE t ALTER COLUMN id TYPE bigint",
        "ALTER TABLE t ALTER COLUMN d TYPE decimal(20,2)",
        "ALTER TABLE t ADD COLUMN z int DEFAULT 5",
        "INSERT INTO t VALUES (5000000000, NULL, 'e', 123456789012.5, 1, 6)",
        "DELETE FROM t WHERE id = 1",
    ])
    .await;
    lake.assert_rows(
        "t",
        "id x a d n z",
        &["2,c,d,2.00,9,5", "5000000000,NULL,e,123456789012.50,1,6"],
    )
    .await;
    assert_eq!(
        lake.columns("t").await,
        ["1 id long", "2 x string", "3 a string", "4 d decimal(20, 2)", "5 n int", "6 z int"]
    );

    // Iceberg has neither of these retypes, and a dropped column must not come back under its name.
    for sql in [
        "ALTER COLUMN d TYPE decimal(24,4)",
        "ALTER COLUMN n TYPE text",
        "DROP COLUMN a",
        "ADD COLUMN a text",
    ] {
        lake.ours.run(&format!("ALTER TABLE t {sql}")).await;
        lake.assert_verifies().await;
    }
    lake.assert_rows("t", "id d n a", &["2,2.0000,9,NULL", "5000000000,123456789012.5000,1,NULL"])
        .await;
    assert_eq!(
        lake.columns("t").await,
        ["1 id long", "2 x string", "7 d decimal(24, 4)", "8 n string", "6 z int", "9 a string"]
    );
}

pub async fn a_kept_column_keeps_its_values_under_any_key(lake: Lake<'_>) {
    lake.ours.run("CREATE TABLE t (id int PRIMARY KEY, v int, old text)").await;
    lake.ours.run("INSERT INTO t VALUES (1, 1, 'one'), (2, 2, 'two'), (3, 3, 'three')").await;
    lake.add(lake.all()).await;
    lake.ours.run("ALTER TABLE t DROP COLUMN old").await;
    assert_says(&lake.failure(JobState::Stopped).await, &["would lose data"]);
    lake.alter(AlterJobRequest {
        on_destructive: Some(OnDestructive::Keep.into()),
        ..Default::default()
    })
    .await;
    lake.ours.run("UPDATE t SET v = v * 10; UPDATE t SET id = id + 1; INSERT INTO t VALUES (1, 0); DELETE FROM t WHERE id = 3").await;
    let expected = ["1,0,NULL", "2,10,one", "4,30,three"];
    lake.assert_rows("t", "id v old", &expected).await;
    lake.control(JobAction::Recopy).await;
    lake.assert_rows("t", "id v old", &expected).await;
    assert_eq!(lake.columns("t").await, ["1 id int", "2 v int", "3 old string"]);
}

pub async fn a_value_that_does_not_fit_blocks_only_its_table(lake: Lake<'_>) {
    lake.ours.run("CREATE TABLE t (id int PRIMARY KEY, at datetime2); CREATE TABLE u (id int PRIMARY KEY)").await;
    lake.ours.run("INSERT INTO t VALUES (1, '2020-01-01')").await;
    lake.add(lake.all()).await;
    commit(
        &lake.client,
        tx().insert("t", [row![42, "2020-01-01T00:00:00.000000001"]]).insert("u", [row![1]]),
    )
    .await;
    let blocked = async || {
        lake.status().await.tables.into_iter().find(|own| own.state() == TableState::Blocked)
    };
    let option = format!("text={}.t.at", lake.name);
    assert_says(
        &eventually("a blocked table", blocked).await.cause,
        &["\"at\"", "\"42\"", "microsecond", &option],
    );

    lake.ours.run("CREATE TABLE w (id int PRIMARY KEY); INSERT INTO u VALUES (2)").await;
    until("the other tables to go on", async || {
        let status = lake.status().await;
        status.tables.iter().filter(|own| own.state() == TableState::Following).count() == 2
            && status.state() == JobState::Healing
            && lake.snapshots("u").await.pop().unwrap()["summary"]["total-records"] == "2"
    })
    .await;
    assert_says(
        &lake.client.verify_job(&lake.name, false).await.unwrap_err().message,
        &["not in step"],
    );

    let connection = Some(Connection { url: format!("{}&{option}", lake.url), password: None });
    lake.alter(AlterJobRequest { connection, ..Default::default() }).await;
    lake.assert_rows("t", "id at", &["1,2020-01-01T00:00:00", "42,2020-01-01T00:00:00.000000001"])
        .await;
}

pub async fn tables_columns_and_rows_are_filtered_and_named(lake: Lake<'_>) {
    lake.ours.run("CREATE TABLE t (id int PRIMARY KEY, v int, secret text); INSERT INTO t VALUES (1, 1, 's'), (2, 20, 's')").await;
    let rules = SyncTable {
        target: "big".into(),
        condition: "v >= 10".into(),
        excluded_columns: names(["secret"]),
        column_names: [("v".into(), "Größe-1.a".into())].into(),
        ..table("t")
    };
    lake.add(SyncSettings { all: false, tables: vec![rules], ..lake.all() }).await;
    lake.ours
        .run("UPDATE t SET v = 21 - v + 9 * (2 - id); INSERT INTO t VALUES (3, 30, 's')")
        .await;
    lake.assert_rows("big", "id Größe-1.a", &["1,29", "3,30"]).await;
    assert_eq!(lake.columns("big").await, ["1 id int", "2 Größe-1.a int"]);
}

pub async fn a_dropped_table_follows_the_setting(lake: Lake<'_>) {
    lake.ours.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int); INSERT INTO t VALUES (1)").await;
    lake.add(SyncSettings { on_destructive: OnDestructive::Apply.into(), ..lake.all() }).await;
    let theirs = lake.folder_of("u").map(|own| own.join("data/theirs.parquet"));
    theirs.iter().for_each(|path| std::fs::write(path, "").unwrap());
    lake.ours.run("INSERT INTO u VALUES (1)").await;
    lake.at_once(&[
        "DROP TABLE t",
        "DROP TABLE u",
        "CREATE TABLE t (name text PRIMARY KEY)",
        "INSERT INTO t VALUES ('a')",
    ])
    .await;
    lake.assert_rows("t", "name", &["a"]).await;
    assert_eq!(lake.try_metadata("u").await, None);
    if let Some(theirs) = theirs {
        let left = |folder| {
            Vec::from_iter(
                std::fs::read_dir(lake.folder_of("u").unwrap().join(folder))
                    .unwrap()
                    .map(|own| own.unwrap().path()),
            )
        };
        assert_eq!((left("data"), left("metadata")), (vec![theirs], vec![]));
    }
}

pub async fn a_second_sync_takes_a_table_over_only_on_request(lake: Lake<'_>) {
    lake.ours.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    lake.add(lake.all()).await;
    let twin = Job { name: "twin".into(), ..lake.job(lake.all()) };
    assert_says(
        &findings(&lake.client.check_job(twin).await.unwrap().problems),
        &["writes", "already"],
    );
    assert_eq!(lake.client.drop_job(&lake.name, false).await.unwrap(), "");

    lake.ours.run("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3)").await;
    let report = lake.client.add_job(lake.job(lake.all())).await.unwrap();
    assert_says(&findings(&report.warnings), &["has rows"]);
    assert_says(
        &lake.failure(JobState::Stopped).await,
        &["has not written, 1 in all", "sync recopy"],
    );
    assert_eq!(lake.snapshots("t").await.len(), 1);
    lake.control(JobAction::Recopy).await;
    lake.assert_rows("t", "id", &["2", "3"]).await;
}
