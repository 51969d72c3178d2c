//! A query with windows, DISTINCT ON or USING gives the rows and types that it gives in PostgreSQL.
//!
//! Queries grow from a grammar, in which `{x}` stands for one of the sort `x`. Each orders its rows wholly, and orders
//! a window wholly wherever the order of peers would show.

use super::oracle::*;
use crate::support::{BINARY, Cluster, Postgres};

const SORTS: &[(char, &str)] = &[
    (
        'q',
        "SELECT id, {w}, {w} FROM a {h} ORDER BY id; SELECT id, {w} FROM a {h} ORDER BY 2, 1 LIMIT 7; \
         SELECT id, {r} OVER w, {g} OVER (w {p}) FROM a WINDOW w AS ({b} ORDER BY {c}{d}) ORDER BY id; \
         SELECT k, count(*), rank() OVER (ORDER BY count(*){d}), sum(sum(v)) OVER (ORDER BY k) FROM a GROUP BY k ORDER BY k; \
         SELECT * FROM (SELECT id, row_number() OVER ({b} ORDER BY {c}{d}, id) AS n FROM a) q WHERE n = 1 ORDER BY id; \
         SELECT DISTINCT k, {g} OVER (PARTITION BY k) FROM a ORDER BY 1; \
         SELECT DISTINCT ON (k) * FROM a {h} ORDER BY k{d}, {c}{d}, id; \
         SELECT DISTINCT ON (s, v > 2) id, {w} FROM a ORDER BY v > 2, s{d}, id DESC; \
         SELECT DISTINCT ON (1) k % 2, v FROM a ORDER BY 1, v{d}, id OFFSET 1; \
         SELECT k, array_agg(v ORDER BY {c}{d}, id), string_agg(s, '-' ORDER BY id DESC) FROM a GROUP BY k ORDER BY k; \
         SELECT * FROM a {j} b USING ({u}) ORDER BY a.id, b.id; \
         SELECT k, a.k, b.k, b.* FROM a {j} b USING (k) WHERE k {o} 2 ORDER BY a.id, b.id; \
         SELECT k, count(*) FROM a {j} b USING (k) {j} a AS c USING (k) GROUP BY k ORDER BY k; \
         SELECT id, j {e} {m}, j -> 'a' ->> {m} FROM b WHERE j ->> 'n' {o} '2' OR j -> 'n' IS NULL ORDER BY id",
    ),
    (
        'w',
        "{r} OVER ({b} ORDER BY {c}{d}); {g} OVER ({b}); {g} OVER ({b} ORDER BY {c}{d} {p}); \
         {g} OVER ({b} ORDER BY {c}{d}, id {f}); {v} OVER ({b} ORDER BY {c}{d}, id {f}); {v} OVER ({b} ORDER BY id{d})",
    ),
    ('r', "rank(); dense_rank(); percent_rank(); cume_dist()"),
    (
        'g',
        "count(*); count(v); sum(v); sum(n); avg(v); avg(n); min({c}); max({c}); bool_and(v > 1); sum(v) FILTER (WHERE k = 1)",
    ),
    (
        'v',
        "row_number(); ntile({n} + 1); lag({c}); lead({c}, {n}); lag(v, {n}, -1); lag(s, -1); first_value({c}); \
         last_value({c}); nth_value({c}, {n} + 1); array_agg(v); string_agg(s, ',')",
    ),
    (
        'p',
        "; RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING; RANGE CURRENT ROW; GROUPS BETWEEN {n} PRECEDING AND {n} FOLLOWING",
    ),
    (
        'f',
        "; ROWS UNBOUNDED PRECEDING; ROWS {n} PRECEDING; ROWS BETWEEN {n} PRECEDING AND {n} FOLLOWING; \
         ROWS BETWEEN {n} PRECEDING AND {n} PRECEDING; ROWS BETWEEN {n} FOLLOWING AND UNBOUNDED FOLLOWING; \
         ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING; GROUPS {n} PRECEDING",
    ),
    ('b', "; PARTITION BY k; PARTITION BY s, k; PARTITION BY v % 2"),
    ('c', "k; v; s; n; at"),
    ('d', "; ; _DESC; _NULLS FIRST; _DESC NULLS LAST"),
    ('h', "; ; WHERE v > 1; WHERE id < 0"),
    ('j', "JOIN; LEFT JOIN"),
    ('u', "k; id; s; k, s; s, id"),
    ('n', "0; 1; 2; 5"),
    ('o', "=; <; <>"),
    ('e', "->; ->>"),
    ('m', "'a'; 'n'; 0; -1"),
];

fn grow(dice: &mut Dice, sort: char) -> String {
    let form = dice.pick(SORTS.iter().find(|(name, _)| *name == sort).expect("a sort").1);
    let mut parts = form
        .strip_prefix('_')
        .map_or(form.into(), |spaced| format!(" {spaced}"))
        .split('{')
        .map(String::from)
        .collect::<Vec<_>>()
        .into_iter();
    let first = parts.next().unwrap();
    parts.fold(first, |text, part| text + &grow(dice, part.chars().next().unwrap()) + &part[2..])
}

fn tables(dice: &mut Dice) -> String {
    let mut rows = |count: usize, lists: &[&str]| {
        let row = |id| {
            format!(
                "({id}{})",
                String::from_iter(lists.iter().map(|list| format!(", {}", dice.pick(list))))
            )
        };
        Vec::from_iter((0..count).map(row)).join(", ")
    };
    let (k, s) = ("1; 1; 2; 3; NULL", "'a'; 'b'; ''; NULL");
    let documents = r#"'{"a": [1, {"n": null}], "n": 2}'; '{"n": "1", "a": {"a": "é\n"}}'; '[3, "x"]'; '7'; NULL"#;
    format!(
        "CREATE TABLE a (id int PRIMARY KEY, k int, s text, v smallint, n numeric(5,2), at date); INSERT INTO a VALUES {};
         CREATE TABLE b (id bigint PRIMARY KEY, s varchar(3), k bigint, j jsonb); INSERT INTO b VALUES {}",
        rows(24, &[k, s, "0; 1; 2; 3; 7; NULL", "1.5; -2; 0.01; NULL", "'2026-01-05'; '2025-12-31'; NULL"]),
        rows(9, &[s, "1; 2; 4; NULL", documents]),
    )
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_audit_query_gives_what_it_gives_in_postgresql() {
    let (postgres, cluster) = tokio::join!(Postgres::start(), Cluster::start(BINARY, 1));
    let theirs = connect(postgres.port(), Postgres::USER, Postgres::DATABASE).await;
    let (ours, mut tally) =
        (connect(cluster[0].sql_port(), "admin", "main").await, Tally::default());
    let tables = tables(&mut Dice::new(0));
    for server in [&ours, &theirs] {
        text(server, &tables).await.unwrap();
    }
    for seed in seeds(1500) {
        let query = grow(&mut Dice::new(seed), 'q');
        let (got, wanted) = tokio::join!(binary(&ours, &query), binary(&theirs, &query));
        assert!(wanted.is_ok(), "{query}: {wanted:?}");
        tally.judge(&format!("seed {seed}: {query}"), &got, &wanted, true);
    }
    tally.finish(100);
}
