//! Values arrive exactly, or the sync stops.

use super::{
    Flavor::{PlainPostgres, Sillage, Sqlite},
    *,
};

pub async fn every_type_arrives_by_copy_and_by_stream(pair: Pair) {
    const COLUMNS: &str = "b bit, s smallint, l bigint, f float, d decimal(38,10), n numeric, \
        t text, y varbinary(max), day date, at time, ts datetime2, tz datetimeoffset, \
        u uuid, j json";
    const TEXT: &str = "a'b\\N\t\"😀\n?:x ";
    pair.ours.run(&format!("CREATE TABLE keyed (id int PRIMARY KEY, {COLUMNS})")).await;
    pair.ours.run(&format!("CREATE TABLE heap (id int, {COLUMNS})")).await;
    let full = |id: i64| {
        row![
            id,
            true,
            -32768,
            i64::MIN,
            0.1 + 0.2,
            "1234567890123456789012345678.0123456789",
            "1.10",
            TEXT,
            vec![0u8, 255, 39, 92],
            "0001-01-01",
            "23:59:59.999999",
            "9999-12-31T23:59:59.5",
            "2020-01-01T01:00:00+02:00",
            "0a0b0c0d-0000-4000-8000-000000000001",
            "{\"b\":1,  \"a\":2}"
        ]
    };
    let empty = |id: i64| Row::from_iter([id.into()].into_iter().chain(vec![Value::NULL; 14]));
    let write = |first| {
        let rows = [full(first), empty(first + 1)];
        tx().insert("keyed", rows.clone()).insert("heap", rows.clone()).insert("heap", rows)
    };
    commit(&pair.client, write(1)).await;
    pair.add(all()).await;
    commit(&pair.client, write(3)).await;
    assert_eq!(pair.assert_verifies().await, 12);
    let exact = format!("{},1234567890123456789012345678.0123456789,{TEXT}", i64::MIN);
    assert_eq!(
        pair.theirs.rows("SELECT l, d, t FROM keyed WHERE id IN (1, 3)").await,
        [&*exact; 2]
    );
    let instant = pair.theirs.rows("SELECT tz FROM keyed WHERE id = 3").await.concat();
    assert_says(
        &instant,
        &[if pair.flavor == Sqlite { "01:00:00+02:00" } else { "2019-12-31 23:00:00" }],
    );

    commit(&pair.client, tx().delete("heap", [full(1), empty(2), empty(4), empty(4)])).await;
    pair.ours
        .run(
            "UPDATE heap SET id = 5, f = 1e300 WHERE id = 3; \
        UPDATE keyed SET t = '', y = 0x, f = 5e-324",
        )
        .await;
    pair.assert_rows("SELECT id FROM heap ORDER BY id", &["1", "2", "5", "5"]).await;
}

/// More parameters than a statement takes, and more bytes than a packet or a page.
pub async fn wide_rows_and_large_transactions_are_whole(pair: Pair) {
    let columns = (0..200).map(|at| int(&format!("c{at}")));
    let create = tx().create_table("wide", columns, ["c0"]);
    commit(&pair.client, create.create_table("long", [int("id"), text("v")], ["id"])).await;
    pair.add(all()).await;
    let wide = (0..1000).map(|id| Row::from_iter((0..200).map(|at| Value::from(id * 200 + at))));
    let long = (0..3000).map(|id| row![id, noise(id, 2000)]);
    commit(&pair.client, tx().insert("wide", wide).insert("long", long)).await;
    let long = if pair.flavor == Flavor::Mysql { "`long`" } else { "\"long\"" };
    let count = format!("SELECT (SELECT count(*) FROM wide) + (SELECT count(*) FROM {long})");
    until("the transaction to arrive", async || {
        let seen = pair.theirs.rows(&count).await.concat();
        assert!(seen == "0" || seen == "4000", "a reader saw {seen} rows");
        seen == "4000"
    })
    .await;
    assert_eq!(pair.assert_verifies().await, 4000);
}

pub async fn a_value_that_does_not_fit_stops_the_sync(pair: Pair) {
    pair.ours.run("CREATE TABLE t (id int PRIMARY KEY, v text, f float)").await;
    pair.theirs
        .run(match pair.flavor {
            Sqlite => "CREATE TABLE t (id int PRIMARY KEY, v NUMERIC, f REAL)",
            _ => "CREATE TABLE t (id int PRIMARY KEY, v varchar(3), f double precision)",
        })
        .await;
    assert_says(&findings(&pair.add(all()).await.warnings), &["\"v\"", "may not hold"]);
    let mut unfit = vec![("v", row![7, "0070", 0.0])];
    match pair.flavor {
        Flavor::Postgres | PlainPostgres => unfit.push(("v", row![7, "a\0", 0.0])),
        Flavor::Mysql => unfit.push(("f", row![7, "a", f64::NAN])),
        Sqlite | Sillage => {}
    }
    for (column, row) in unfit {
        commit(&pair.client, tx().upsert("t", [row![1, "new", 1.0], row])).await;
        let column = format!("column \"{column}\"");
        assert_says(&pair.failure(JobState::Stopped).await, &[&column, "(7) of dbo.t", "recopy"]);
        assert_eq!(pair.theirs.rows("SELECT id FROM t").await, NONE);
        pair.ours.run("DELETE FROM t").await;
        pair.control(JobAction::Recopy).await;
        pair.settle().await;
    }
    if pair.flavor != Flavor::Mysql {
        commit(
            &pair.client,
            tx().insert("t", [row![1, "a", f64::NAN], row![2, "b", f64::INFINITY]]),
        )
        .await;
        pair.assert_rows("SELECT f FROM t WHERE id = 1", &["NaN"]).await;
    }
}

pub async fn keys_that_differ_in_case_or_spaces_stay_apart(pair: Pair) {
    pair.ours.run("CREATE TABLE t (k text, d decimal(30,0), v int, PRIMARY KEY (k, d))").await;
    let lax = match pair.flavor {
        Flavor::Mysql => Some("varchar(9)"),
        Sqlite => Some("text COLLATE NOCASE"),
        _ => None,
    };
    if let Some(lax) = lax {
        pair.theirs
            .run(&format!("CREATE TABLE t (k {lax}, d decimal(30,0), v int, PRIMARY KEY (k, d))"))
            .await;
        assert_says(
            &findings(&pair.check(all()).await.problems),
            &["takes different texts for equal", "COLLATE"],
        );
        pair.theirs.run("DROP TABLE t").await;
    }
    let (d, next) = ("100000000000000000000000000001", "100000000000000000000000000002");
    let rows = [row!["k", d, 1], row!["K", d, 2], row!["k ", d, 3], row!["K", next, 4]];
    commit(&pair.client, tx().insert("t", rows)).await;
    pair.add(all()).await;
    pair.ours.run("DELETE FROM t WHERE v = 2; UPDATE t SET v = 5 WHERE v = 3").await;
    pair.assert_rows("SELECT k, v FROM t ORDER BY v", &["k,1", "K,4", "k ,5"]).await;
}

/// The columns are those of a mirror. The second table is there already, as `pg_dump` makes it.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_gets_its_own_types_back() {
    let rig = Rig::start(Flavor::Postgres, 1).await;
    let pair = rig.pair("shop").await;
    let cases = [
        ("numeric", TypeKind::Decimal, "NaN"),
        ("money", TypeKind::Decimal, "-1234.50"),
        ("date", TypeKind::Date, "0044-03-15 BC"),
        ("timestamp(3) with time zone", TypeKind::TimestampTz, "infinity"),
        ("time without time zone", TypeKind::Time, "24:00:00"),
        ("real", TypeKind::Float64, "0.1"),
        ("character(4)", TypeKind::Text, "ab  "),
        ("integer[]", TypeKind::Text, "{1,NULL}"),
        ("bit(3)", TypeKind::Text, "101"),
        ("jsonb", TypeKind::Json, "{\"a\": 1.50}"),
        ("public.mood[]", TypeKind::Text, "{glad}"),
        ("text", TypeKind::Text, "glad"),
        ("public.lacking", TypeKind::Text, "(1,2)"),
    ];
    let columns = cases.iter().enumerate().map(|(at, (theirs, kind, _))| Column {
        source_type: format!("postgres:{theirs}"),
        ..Column::new(format!("c{at}"), *kind)
    });
    let row = Row::from_iter(cases.map(|(_, _, value)| value.into()));
    let create =
        tx().create_table("made", columns.clone(), NONE).create_table("found", columns, NONE);
    let insert = || tx().insert("made", [row.clone()]).insert("found", [row.clone()]);
    commit(&pair.client, create).await;
    commit(&pair.client, insert()).await;
    let found = "CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN numbers AS integer[]; \
        CREATE TABLE found (c0 numeric, c1 money, c2 date, c3 timestamptz, c4 time, c5 real, \
        c6 char(4), c7 numbers, c8 bit(3), c9 jsonb, c10 mood[], c11 mood, c12 text)";
    pair.theirs.run(found).await;
    pair.add(all()).await;
    commit(&pair.client, insert()).await;
    pair.settle().await;
    commit(&pair.client, tx().delete("made", [row.clone()]).delete("found", [row])).await;
    let printed = cases.map(|(_, _, value)| value).join(",").replace("-1234.50", "-$1,234.50");
    pair.assert_rows("SELECT * FROM made", &[&printed]).await;
    pair.assert_rows("SELECT * FROM found", &[&printed]).await;
    let types = "SELECT pg_typeof(c7), pg_typeof(c10), pg_typeof(c12) FROM made";
    assert_eq!(pair.theirs.rows(types).await, ["integer[],mood[],text"]);
}

/// Most columns travel in PostgreSQL's binary form, and as text once one value has none.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_finds_a_row_however_its_key_travelled() {
    let rig = Rig::start(Flavor::Postgres, 1).await;
    let pair = rig.pair("shop").await;
    let columns = "ts datetime2 PRIMARY KEY, tz datetimeoffset, n bigint, f float, u uuid";
    pair.ours.run(&format!("CREATE TABLE t ({columns})")).await;
    let theirs = "CREATE DOMAIN small AS smallint CHECK (VALUE < 9); CREATE TABLE t \
        (ts timestamp PRIMARY KEY, tz timestamptz, n small, f float8, u uuid)";
    pair.theirs.run(theirs).await;
    pair.add(all()).await;
    const UUID: &str = "0a0b0c0d-0000-4000-8000-000000000001";
    let at = |time: &str, n: i64| row![time, format!("{time}+02:00"), n, -0.0, UUID];
    let [early, late] = ["1999-12-31T23:59:59.999999", "2038-01-19T03:14:08.000001"];
    commit(&pair.client, tx().insert("t", [at(early, -1), at(late, 2)])).await;
    let all_rows = "SELECT ts, tz AT TIME ZONE 'UTC', n, f, u FROM t ORDER BY ts";
    let first = format!("1999-12-31 23:59:59.999999,1999-12-31 21:59:59.999999,-1,-0,{UUID}");
    let second = format!("2038-01-19 03:14:08.000001,2038-01-19 01:14:08.000001,2,-0,{UUID}");
    pair.assert_rows(all_rows, &[&first, &second]).await;

    commit(
        &pair.client,
        tx().insert("t", [at("1066-10-14T09:00:00", 3), at("2000-01-01T00:00:00", 4)]),
    )
    .await;
    pair.settle().await;
    pair.ours.run("UPDATE t SET n = n + 1").await;
    pair.assert_rows("SELECT n FROM t ORDER BY ts", &["4", "0", "5", "3"]).await;
    pair.ours.run("DELETE FROM t WHERE n IN (0, 5)").await;
    pair.assert_rows("SELECT n FROM t ORDER BY ts", &["4", "3"]).await;
}
