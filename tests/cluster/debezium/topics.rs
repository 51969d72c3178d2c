//! Topics beside Debezium's embedded engine, both reading one database in each of Debezium's modes.
//!
//! Records are compared field by field, with their schemas, keys and headers. Each difference must be one of those
//! in `listed`, which docs/debezium.md has in words.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json, value::RawValue};

use super::{
    cases::{self, KNOWN},
    engine::{self, Engines},
    listed::{self, Difference},
};
use crate::{source::mysql::types, support::*};

/// A prefix, the flags of `topic add`, and the settings that they stand for.
type Mode = (&'static str, &'static str, &'static str);

const MODES: [Mode; 6] = [
    ("usual", "--schemas --transactions", "provide.transaction.metadata = true"),
    (
        "connect",
        "--schemas --decimals double --times connect",
        "decimal.handling.mode = double\ntime.precision.mode = connect",
    ),
    (
        "bare",
        "--decimals string --times adaptive_time_microseconds --no-tombstones",
        "converter.schemas.enable = false\ndecimal.handling.mode = string\n\
         time.precision.mode = adaptive_time_microseconds\ntombstones.on.delete = false",
    ),
    (
        "iso",
        "--schemas --decimals string --times isostring",
        "decimal.handling.mode = string\ntime.precision.mode = isostring",
    ),
    ("micro", "--schemas --times microseconds", "time.precision.mode = microseconds"),
    ("nano", "--schemas --times nanoseconds", "time.precision.mode = nanoseconds"),
];

const STORY_TABLES: &str = "
    CREATE TABLE story (v varchar(9) NOT NULL, id int, day date, price numeric(6, 2), PRIMARY KEY (price, id, day));
    CREATE TABLE keyless (id int, v varchar(9));
    INSERT INTO story VALUES ('there', 1, '2020-01-02', 1.5); INSERT INTO keyless VALUES (1, 'there')";
const STORY: &str = "BEGIN;
    INSERT INTO story VALUES ('a', 2, '2020-01-02', -2), ('b', 3, '1960-01-02', 0); INSERT INTO keyless VALUES (2, 'a');
    UPDATE story SET v = 'é' WHERE id = 2; UPDATE keyless SET v = NULL WHERE id = 2;
    DELETE FROM story WHERE id = 3; DELETE FROM keyless WHERE id = 1;
    COMMIT; UPDATE story SET id = 9 WHERE id = 1";

/// A schema with its fields by name, so that a path names them.
fn by_name(json: &Json) -> Json {
    let Json::Object(schema) = json else { return json.clone() };
    let named = |field: &Json| (field["field"].as_str().unwrap().to_owned(), by_name(field));
    let entry = |(name, own): (&String, &Json)| match own.as_array() {
        Some(fields) if name == "fields" => {
            (name.clone(), Json::from_iter(fields.iter().map(named)))
        }
        _ => (name.clone(), by_name(own)),
    };
    schema.iter().map(entry).collect()
}

/// `of` is the type of its values.
fn parse(record: &Record, of: &str) -> Json {
    #[derive(serde::Deserialize)]
    struct Value<'a> {
        payload: Option<Box<Value<'a>>>,
        #[serde(borrow)]
        after: Option<&'a RawValue>,
    }
    let read = |text: &String| {
        let json: Json = serde_json::from_str(text).unwrap_or_else(|_| json!(text));
        match json.get("schema") {
            Some(schema) => json!({"schema": by_name(schema), "payload": json["payload"]}),
            None => json!({"payload": json}),
        }
    };
    let headers = Json::from_iter(record.headers.chunks(2).map(|pair| (&pair[0], read(&pair[1]))));
    let mut value = record.payload.as_ref().map(read);
    if let Some((value, text)) = value.as_mut().zip(record.payload.as_ref()) {
        let raw: Value = serde_json::from_str(text).unwrap();
        let (after, of) = (
            raw.payload.map_or(raw.after, |own| own.after),
            if of.starts_with("float") && of != "float8" { "real" } else { of },
        );
        value["payload"]["after"] = after.map(|after| super::read(of, after)).into();
    }
    json!({"key": record.key.as_ref().map(read), "value": value, "headers": headers})
}

/// Passes on the places where two values differ. What one of them lacks is `None`.
fn walk(path: &str, both: [Option<&Json>; 2], found: &mut impl FnMut(&str, [Option<&Json>; 2])) {
    match both {
        [Some(Json::Object(ours)), Some(Json::Object(theirs))] => {
            for name in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
                walk(&format!("{path}/{name}"), [ours.get(name), theirs.get(name)], found);
            }
        }
        [ours, theirs] if ours != theirs => found(path, both),
        _ => {}
    }
}

/// `types` has the type of each table but the story's, and `values` the text of its `v` in each row.
fn compare(
    [ours, theirs]: [&[Record]; 2],
    types: &BTreeMap<String, &str>,
    values: &BTreeMap<String, Vec<String>>,
    is_listed: impl Fn(&Difference) -> bool,
) {
    let topics = BTreeSet::from_iter(ours.iter().map(|record| &record.topic));
    let (mut unlisted, mut compared) = (BTreeMap::new(), 0);
    for topic in topics.into_iter().filter(|topic| !topic.ends_with(".done")) {
        let [mode, _, table] = Vec::from_iter(topic.split('.'))[..] else { panic!("{topic}") };
        let [ours, theirs] =
            [ours, theirs].map(|all| Vec::from_iter(all.iter().filter(|own| own.topic == *topic)));
        let of = types.get(table).copied().unwrap_or(table);
        assert!(types.contains_key(table) || ours.len() == theirs.len(), "{topic}");
        for (n, record) in ours.iter().enumerate() {
            // A key's bytes decide its partition.
            let other = match types.contains_key(table) {
                true => theirs.iter().find(|own| own.key == record.key),
                false => Some(&theirs[n]).inspect(|own| assert_eq!(record.key, own.key)),
            };
            let both = [Some(parse(record, of)), other.map(|own| parse(own, of))];
            compared += usize::from(other.is_some());
            walk("", both.each_ref().map(Option::as_ref), &mut |path, [ours, theirs]| {
                let record = both[0].as_ref().unwrap();
                let id = record["key"]["payload"]["id"].as_u64().unwrap_or(0) as usize;
                let value = values.get(table).map_or("", |all| &all[id]);
                if !is_listed(&Difference { of, id, value, record, path, ours, theirs }) {
                    let show = |json: Option<&Json>| {
                        json.map_or("nothing".into(), |json| match path {
                            "" => json["value"]["payload"]["after"].to_string(),
                            _ => json.to_string(),
                        })
                    };
                    let both = format!("{:.150} for {:.150}", show(ours), show(theirs));
                    unlisted
                        .entry(format!("{of} {path}"))
                        .or_insert(BTreeMap::new())
                        .entry(both)
                        .or_insert(mode.to_owned());
                }
            });
        }
    }
    let lines = unlisted.iter().flat_map(|(place, all)| {
        all.iter()
            .take(6)
            .map(move |(both, mode)| format!("{place} of {} in {mode}: {both}\n", all.len()))
    });
    assert!(unlisted.is_empty(), "{}", String::from_iter(lines));
    let of_tables = theirs.iter().filter(|own| !own.topic.ends_with(".transaction"));
    assert_eq!(compared, of_tables.count());
}

async fn add_topics(cluster: &Cluster, url: &str, modes: &[Mode]) {
    cluster.cli(["source", "add", "shop", url, "--all"]).run().await.success();
    let tables = cluster.client().with_database("shop").list_tables().await.unwrap();
    for (prefix, flags, _) in modes {
        let add = cluster.cli(["--database", "shop", "topic", "add", "--prefix", prefix]);
        let tables = tables.iter().map(|table| format!("--table={}", table.full_name()));
        add.args(flags.split(' ')).args(tables).run().await.success();
    }
}

async fn read_topics(cluster: &Cluster, done: &str) -> Vec<Record> {
    let client = cluster.client().with_database("shop");
    until("the last row", async || rows(&client, done).await.len() == 2).await;
    Kcat::of(cluster).read_as("all", "^.*").await
}

#[tokio::test]
#[ignore = "needs PostgreSQL, kcat, a JDK and Debezium"]
async fn those_of_postgres_are_debeziums() {
    let postgres = Postgres::start_with(Release::OnPath, &["wal_level = logical"]).await;
    let (cluster, session) = (Cluster::start_with_kafka(BINARY, 1).await, postgres.connect().await);
    let run = async |sql: &str| session.batch_execute(sql).await.expect(sql);
    let types =
        BTreeMap::from_iter(KNOWN.iter().enumerate().map(|(n, case)| (format!("t{n}"), case.0)));
    let whole =
        "ALTER TABLE story REPLICA IDENTITY FULL; ALTER TABLE keyless REPLICA IDENTITY FULL";
    for sql in [cases::SETUP, STORY_TABLES, whole, engine::BEGIN, engine::PUBLISH] {
        run(sql).await;
    }
    run(&String::from_iter(types.iter().map(|(table, of)| super::create(table, of)))).await;
    let engines =
        Engines::start(MODES.map(|(prefix, _, more)| engine::postgres(&postgres, prefix, more)))
            .await;
    add_topics(&cluster, &postgres.url(), &MODES).await;

    let mut values = BTreeMap::new();
    for (n, case) in KNOWN.iter().enumerate() {
        run(&super::fill(&format!("t{n}"), case)).await;
        let query = format!(
            "SELECT CASE WHEN v IS NULL THEN 'null' ELSE concat(v) END FROM t{n} ORDER BY id"
        );
        let rows = session.query(&query, &[]).await.unwrap();
        values.insert(format!("t{n}"), rows.iter().map(|row| row.get(0)).collect());
    }
    for sql in [STORY, engine::END] {
        run(sql).await;
    }
    let (theirs, ours) = tokio::join!(engines.records(), read_topics(&cluster, "public.done"));
    compare([&ours, &theirs], &types, &values, listed::of_postgres);
}

#[tokio::test]
#[ignore = "needs MySQL, kcat, a JDK and Debezium"]
async fn those_of_mysql_are_debeziums() {
    let flags = [
        "--sql-mode=ALLOW_INVALID_DATES",
        "--default-time-zone=+07:00",
        "--gtid-mode=ON",
        "--enforce-gtid-consistency=ON",
    ];
    let mysql = Mysql::start_logging(Brand::Mysql(8), &flags).await;
    let (cluster, session) =
        (Cluster::start_with_kafka(BINARY, 1).await, mysql.session("shop").await);
    let more = [("boolean", "0|1|5"), ("point", "POINT(1.5, 2)")];
    let cases =
        Vec::from_iter([types::EDGES, types::OF_MYSQL, &more].concat().into_iter().enumerate());
    let types = BTreeMap::from_iter(cases.iter().map(|(n, case)| (format!("t{n}"), case.0)));
    for (table, of) in &types {
        session.run(&format!("CREATE TABLE {table} (id int PRIMARY KEY, v {of})")).await;
    }
    for sql in [STORY_TABLES, engine::BEGIN] {
        session.run(sql).await;
    }
    let settings = MODES
        .iter()
        .enumerate()
        .map(|(n, (prefix, _, more))| engine::mysql(&mysql, (n, prefix), more));
    let engines = Engines::start(settings).await;
    add_topics(&cluster, &mysql.url_of("shop"), &MODES).await;

    let (mut random, mut printed) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    for (n, (of, edges)) in &cases {
        let drawn =
            (0..if *of == "point" { 0 } else { 12 }).map(|_| types::literal(&mut random, of));
        let values = edges.split('|').chain(["NULL"]).map(String::from).chain(drawn);
        let rows = Vec::from_iter(values.enumerate().map(|(id, value)| format!("({id}, {value})")));
        let rows = rows.join(", ").replace("NOW(6)", "TIMESTAMP '2020-01-02 03:04:05.123456'");
        session.run(&format!("INSERT INTO t{n} VALUES {rows}")).await;
        let query =
            format!("SELECT IFNULL(CONVERT(v USING utf8mb4), 'null') FROM t{n} ORDER BY id");
        printed.insert(format!("t{n}"), session.run(&query).await);
    }
    for sql in [STORY, engine::END] {
        session.run(sql).await;
    }
    let (theirs, ours) = tokio::join!(engines.records(), read_topics(&cluster, "shop.done"));
    compare([&ours, &theirs], &types, &printed, listed::of_mysql);
}
