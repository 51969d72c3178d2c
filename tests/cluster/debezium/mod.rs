//! `changes --format debezium` beside Debezium's embedded engine, both reading one PostgreSQL.
//!
//! Each type has a table, so that a row which the engine skips hides no other type. A row holds a
//! value `v`, and that value in two arrays: `alone`, and `with_null`.

mod cases;
mod engine;
mod listed;
mod topics;

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::{Value as Json, json, value::RawValue};
use tokio_postgres::SimpleQueryMessage;

use self::{
    cases::{Case, DIFFERENCES, KNOWN, UNKNOWN},
    engine::Engines,
};
use crate::support::*;

const RANDOM_ROWS: usize = 25;

type Image<'a> = BTreeMap<String, &'a RawValue>;

/// The rows of events, by table and id.
fn images(events: &str) -> HashMap<(String, usize), Image<'_>> {
    #[derive(Deserialize)]
    struct Event<'a> {
        #[serde(borrow)]
        after: Image<'a>,
        source: Json,
    }
    let image = |line| {
        let Event { after, source } = serde_json::from_str(line).expect(line);
        ((source["table"].as_str().unwrap().into(), after["id"].get().parse().unwrap()), after)
    };
    events.lines().map(image).collect()
}

/// Reads a field, and forgets what is only spelling: a float's digits, and the order of an hstore.
fn read(of: &str, field: &RawValue) -> Json {
    let text = field.get();
    match text.as_bytes()[0] {
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).unwrap();
            items.into_iter().map(|item| read(of, item)).collect()
        }
        b'{' => {
            let fields: Image = serde_json::from_str(text).unwrap();
            fields.into_iter().map(|(name, field)| (name, read(of, field))).collect()
        }
        b'"' if of == "hstore" => {
            let pairs = serde_json::from_str::<String>(text).unwrap();
            json!({"hstore": serde_json::from_str::<Json>(&pairs).unwrap()})
        }
        b'-' | b'0'..=b'9' if text.contains(['.', 'e', 'E']) => match of {
            "real" => json!({"bits": text.parse::<f32>().unwrap().to_bits()}),
            _ => json!({"bits": text.parse::<f64>().unwrap().to_bits()}),
        },
        _ => serde_json::from_str(text).unwrap(),
    }
}

fn is_array(of: &str) -> bool {
    of.ends_with("[]") || of == "ints"
}

fn differences(of: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    DIFFERENCES.iter().filter(move |case| case.0 == of).map(|case| (case.1, case.2))
}

fn create(table: &str, of: &str) -> String {
    let arrays =
        if is_array(of) { String::new() } else { format!(", alone {of}[], with_null {of}[]") };
    format!("CREATE TABLE {table} (id int PRIMARY KEY, v {of}{arrays});")
}

/// The ids count from 0, and those of the [`DIFFERENCES`] come first.
fn fill(table: &str, &(of, edges, random): &Case) -> String {
    let literals = differences(of).map(|(value, _)| value).chain(edges.iter().copied());
    let random =
        std::iter::repeat_n(random.into(), if random.is_empty() { 0 } else { RANDOM_ROWS });
    let values = literals.map(|value| format!("$${value}$$")).chain(["NULL".into()]).chain(random);
    let rows = values.enumerate().map(|(id, value)| format!("({id}, ({value})::{of})"));
    let arrays = if is_array(of) { "" } else { ", ARRAY[v], ARRAY[v, NULL]" };
    format!(
        "WITH drawn(id, v) AS MATERIALIZED (VALUES {}) INSERT INTO {table} SELECT *{arrays} FROM drawn;",
        Vec::from_iter(rows).join(", ")
    )
}

/// What a row is in PostgreSQL, in our events, and in Debezium's.
struct Compared<'a> {
    of: &'a str,
    id: usize,
    printed: Option<&'a str>,
    /// For an interval, its microseconds by PostgreSQL's exact sum with Debezium's month.
    micros: Option<i64>,
    ours: &'a Image<'a>,
    theirs: Option<&'a Image<'a>>,
}

impl Compared<'_> {
    /// Gives how many arrays were the same in both.
    fn check(&self, is_known: bool) -> usize {
        let Compared { of, id, printed, .. } = *self;
        let what = format!("{of} {printed:?}: {:?} beside {:?}", self.ours, self.theirs);
        let ours = |name: &str| read(of, self.ours[name]);
        let theirs = |name: &str| Some(read(of, self.theirs?.get(name)?));
        let is_lost = |name| theirs(name).is_none_or(|json| json.is_null() || json == json!([]));

        let difference = differences(of).nth(id);
        if let Some((_, expected)) = difference {
            assert_eq!(self.ours["v"].get(), expected, "{what}");
            assert_ne!(Some(ours("v")), theirs("v"), "no longer a difference: {what}");
        } else if !is_known {
            assert_eq!(ours("v"), json!(printed), "{what}");
            assert!(self.theirs.is_some() && is_lost("v"), "{what}");
        } else if let Some(micros) = self.micros {
            // Debezium sums in floating point, and cuts off the rest.
            assert_eq!(ours("v"), json!(micros), "{what}");
            assert!(theirs("v").unwrap().as_i64().unwrap().abs_diff(micros) <= 1, "{what}");
        } else {
            assert_eq!(Some(ours("v")), theirs("v"), "{what}");
        }
        if is_array(of) {
            return 0;
        }

        let mut same = 0;
        for (name, expected) in
            [("alone", json!([ours("v")])), ("with_null", json!([ours("v"), null]))]
        {
            assert_eq!(ours(name), expected, "{what}");
            let has_null = name == "with_null" || printed.is_none();
            if !is_known || cases::has_no_arrays(of) {
                assert!(printed.is_none() || is_lost(name), "{what}");
            } else if difference.is_none()
                && !cases::spoils_array(of, printed.unwrap_or_default(), has_null)
            {
                assert_eq!(Some(expected), theirs(name), "{what}");
                same += 1;
            }
        }
        same
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, a JDK and Debezium"]
async fn every_type_has_the_form_that_debezium_gives_it() {
    let postgres = Postgres::start_with(Release::OnPath, &["wal_level = logical"]).await;
    let (cluster, session) = (Cluster::start(BINARY, 1).await, postgres.connect().await);
    let run = async |sql: &str| session.simple_query(sql).await.expect(sql);
    let cases = KNOWN.iter().chain(UNKNOWN).enumerate();
    let cases = Vec::from_iter(cases.map(|(place, case)| (format!("t{place}"), case)));

    run(cases::SETUP).await;
    run(&String::from_iter(cases.iter().map(|(table, case)| create(table, case.0)))).await;
    run(engine::BEGIN).await;
    run(engine::PUBLISH).await;
    // The two that docs/debezium.md states.
    let settings = "converter.schemas.enable = false\ndecimal.handling.mode = string";
    let engine = Engines::start([engine::postgres(&postgres, "oracle", settings)]).await;
    cluster.cli(["source", "add", "shop", &postgres.url(), "--all"]).run().await.success();
    let client = cluster.client().with_database("shop");
    let is_following = async || {
        client.list_jobs().await.unwrap().remove(0).status.unwrap().state() == JobState::Following
    };
    until("the source to follow", is_following).await;
    for (table, case) in &cases {
        run(&fill(table, case)).await;
    }
    run(engine::END).await;

    let theirs = engine.records().await.into_iter().filter_map(|record| record.payload);
    let theirs = Vec::from_iter(theirs).join("\n");
    until("the last row", async || rows(&client, "public.done").await.len() == 2).await;
    let changes = cluster.cli(["--database", "shop", "--format", "debezium", "changes"]);
    let output = changes.args(cases.iter().map(|(table, _)| format!("public_{table}"))).run().await;
    let (ours, theirs) = (images(output.success()), images(&theirs));

    let mut rows = 0;
    for (place, (table, (of, ..))) in cases.iter().enumerate() {
        // PostgreSQL's year is Debezium's, but its month is 30 days.
        let micros = match of.starts_with("interval") {
            true => "trunc((extract(epoch FROM v) + extract(month FROM v) * 37800) * 1e6)",
            false => "NULL",
        };
        let (is_known, mut same_arrays) = (place < KNOWN.len(), 0);
        for message in run(&format!("SELECT id, v, {micros} FROM {table}")).await {
            let SimpleQueryMessage::Row(row) = message else { continue };
            let key = (table.clone(), row.get(0).unwrap().parse().unwrap());
            let (printed, micros) = (row.get(1), row.get(2).and_then(|text| text.parse().ok()));
            let (ours, theirs) = (&ours[&key], theirs.get(&key));
            same_arrays +=
                Compared { of, id: key.1, printed, micros, ours, theirs }.check(is_known);
            rows += 1;
        }
        let has_arrays = is_known && !is_array(of) && !cases::has_no_arrays(of);
        assert_eq!(same_arrays > 0, has_arrays, "{of}");
    }
    assert_eq!(ours.len(), rows);
}

#[tokio::test]
async fn what_a_form_leaves_out_is_told_once_for_a_column() {
    let cluster = Cluster::start(BINARY, 1).await;
    let sql = async |text: &str| {
        cluster.cli(["sql", "-c", text]).run().await.success();
    };
    sql("CREATE TABLE t (id int PRIMARY KEY, utc timestamptz, here timestamptz)").await;
    cluster.cli(["capture", "enable", "t"]).run().await.success();
    let row = |id| format!("({id}, '2026-01-05T10:00:00Z', '2026-01-05T12:00:00+02:00')");
    sql(&format!("INSERT INTO t VALUES {}, {}", row(1), row(2))).await;

    let output = cluster.cli(["--format", "debezium", "changes", "dbo_t"]).run().await;
    let at = "2026-01-05T10:00:00.000000Z";
    assert_eq!(output.json()[1]["after"], json!({"id": 2, "utc": at, "here": at}));
    assert_eq!(
        output.stderr,
        "In the column \"here\" of dbo_t, Debezium's form keeps only the time in UTC; --format json \
         has the exact values.\n"
    );
}
