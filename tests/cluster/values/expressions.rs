//! An expression that PostgreSQL takes has the same value and type here, or is refused.
//!
//! Expressions grow from a grammar, in which `{x}` stands for one of the sort `x`. Their leaves are
//! literals, and the columns of a table that both servers have filled by the same statements.

use super::oracle::*;
use crate::support::{BINARY, Cluster, Postgres};

/// Each sort with its leaves, and with its forms.
const SORTS: &[(char, &str, &str)] = &[
    (
        'i',
        "0; 1; 2; 3; -1; -2; 7; 65; 32767::int2; 5::int2; 2147483647; -2147483648; -(2147483648); \
         9007199254740993; 9223372036854775807; NULL::int; i2; i4; i8",
        "({i} + {i}); ({i} - {i}); ({i} * {i}); ({i} / {i}); ({i} % {i}); ({i} & {i}); ({i} | {i}); \
         (- {i}); abs({i}); mod({i}, {i}); ({n})::int; ({n})::int2; CAST({n} AS bigint); ({b})::int; \
         length({s}); char_length({s}); octet_length({s}); length({y}); strpos({s}, {s}); \
         position({s} IN {s}); (({d})::date - ({d})::date); ({s})::int; ({i} + '2'); \
 cardinality(ARRAY[{s}, {s}] || ARRAY[{s}]); (ARRAY[{i}, {i}])[{k}]",
    ),
    (
        'n',
        "0.5; 2.5; -2.5; 1.10; 0.001; 1e3; 1.5e-7; 12345.6789; 99999999999999999999; 0.0; 0.1; \
         'NaN'::numeric; 'Infinity'::numeric; '-inf'::numeric; 0.1::real; 175.265625::real; \
         16777217::real; '1e38'::real; 'NaN'::real; 0.1::float8; '1e23'::float8; '-0'::float8; \
         1e300::float8; 1e-300::float8; 'Infinity'::float8; 'NaN'::float8; 2.5::float8; \
         NULL::numeric; {f}::float8; {r}::real; {i}; {i}; {i}; fixed; exact; single; wide",
        "({n} + {n}); ({n} - {n}); ({n} * {n}); ({n} / {n}); ({n} % {n}); (- {n}); (+ {n}); abs({n}); \
         sign({n}); round({n}); round({n}, {k}); trunc({n}); trunc({n}, {k}); ceil({n}); \
         ceiling({n}); floor({n}); sqrt({n}); power({n}, {k}); power({n}, {n}); ({n})::numeric; \
         ({n})::numeric(7,2); ({n})::decimal(3); ({n})::real; ({n})::float(10); ({n})::float8; \
         (({n})::text)::real; ({n} * '1.5'); extract({p} FROM {d}); extract({p} FROM {t}); \
         date_part('{p}', {d}); date_part('{p}', {t}); {i}",
    ),
    (
        's',
        "''; 'a'; 'a '; ' a'; 'ab'; 'AB'; 'é'; 'Straße'; '12'; '%'; 'a%'; '_b'; 'a\\%'; E'a\\t'; \
         'a'::text; 'a '::text; 'a '::varchar; 'a'::char(3); 'ab '::bpchar; 'abc'::char; \
         NULL::text; NULL; padded; short; free",
        "({s} || {s}); ({s} || {a}); ({a} || {s}); ({a})::text; ({a})::varchar(4); ({a})::varchar; \
         ({a})::char(4); upper({s}); lower({s}); reverse({s}); left({s}, {k}); right({s}, {k}); \
         substr({s}, {k}); substring({s} FROM {k} FOR {k}); substring({s}, {s}); repeat({s}, {k}); \
         replace({s}, {s}, {s}); trim({s}); ltrim({s}, {s}); rtrim({s}); btrim({s}, {s}); \
         trim(TRAILING {s} FROM {s}); concat({a}, {a}); concat_ws({s}, {a}, {a}); chr({i}); \
         ({s} COLLATE \"C\"); ({j} ->> {m}); ({j} -> {m} ->> {m}); quote_ident({s}); \
         array_to_string(ARRAY[{s}, {s}], {s}); (ARRAY[{n}, {n}])::text",
    ),
    (
        'b',
        "true; false; NULL::bool; 'on'::bool; ' F '::boolean; flag",
        "({n} {o} {n}); ({n} {o} {n}); ({n} {o} '0.1'); ({s} {o} {s}); ({s} {o} {s}); ({d} {o} {d}); \
         ({d} {o} '2000-01-01 00:00:00.4'); ({t} {o} {t}); ({y} {o} {y}); ({b} {o} {b}); \
         ({j} = {j}); ({b} AND {b}); ({b} OR {b}); (NOT {b}); ({a} IS NULL); ({a} IS NOT NULL); \
         ({b} IS NOT TRUE); ({b} IS UNKNOWN); ({n} IS DISTINCT FROM {n}); \
         ({s} IS NOT DISTINCT FROM {s}); ({n} IN ({n}, {n})); ({n} NOT IN ({n})); \
         ({s} IN ({s}, {s}, {s})); ({d} IN ({d}, {d})); ({n} BETWEEN {n} AND {n}); \
         ({s} LIKE {s}); ({s} NOT ILIKE {s}); ({s} LIKE {s} ESCAPE 'a'); ({i})::bool; \
         (({n}, {s}) {o} ({n}, {s})); ({s} IN (SELECT {s})); ({n} {o} ALL (SELECT {n})); \
         ({n} {o} ANY (ARRAY[{n}, {n}])); ({s} ~ {x}); ({s} !~* {x}); \
         (now() - {v} {o} now()); ({d} {o} now() - INTERVAL '1 hour')",
    ),
    (
        'd',
        "DATE '2024-02-29'; DATE '2000-01-01'; DATE '0001-01-01'; DATE '9999-12-31'; \
         DATE '0044-03-15 BC'; DATE '12000-01-01'; DATE 'infinity'; TIMESTAMP '-infinity'; \
         TIMESTAMP '2024-01-31 23:59:59.5'; TIMESTAMP '1999-12-31 23:59:59.5'; \
         TIMESTAMP '2011-06-12 10:00:00.1234565'; TIMESTAMP '0001-12-31 12:00:00.25 BC'; \
         TIMESTAMP '2500-06-01 01:02:03.000007'; TIMESTAMPTZ '2024-01-31 23:30:00-05'; \
         TIMESTAMPTZ '2024-03-01 01:00:00.75+05:30'; TIMESTAMPTZ '20000-01-01 00:00:00+02'; \
         '2026/1/5 7:05'::timestamp; NULL::date; born; rounded; moment; instant",
        "({d} + {v}); ({d} - {v}); ({v} + {d}); ({d} + {k}); ({d} - {k}); ({d} + '1'); ({d})::date; \
         ({d})::timestamp; ({d})::timestamp(0); ({d})::timestamptz; ({d})::timestamptz(2); \
         date_trunc('{p}', {d}); (({d})::text)::timestamptz; (({d})::text)::date",
    ),
    (
        't',
        "TIME '00:00'; TIME '24:00:00'; TIME '23:59:59.5'; TIME '7:05:01.0000015'; NULL::time; clock",
        "({t} + {v}); ({t} - {v}); ({t})::time(0); ({d})::time; (({t})::text)::time",
    ),
    (
        'y',
        "'\\x00ff'::bytea; 'ab'::bytea; 'a\\\\\\001'::bytea; '0x2a'::bytea; ''::bytea; blob",
        "({y} || {y}); ({y} || 'x'); substr({y}, {k}, {k}); (({y})::text)::bytea",
    ),
    (
        'j',
        r#"'{"bb": 1e2,"a":[1.10 ,null], "c":{}, "a":"\u00e9\/\n"}'::json; ' -0.0 '::json;
           '[true,"\u001f", []]'::jsonb; '{"a":2.0, "b":10e-1}'::jsonb; '[10]'::jsonb; '0'::jsonb;
           document"#,
        "({j})::jsonb; ({j})::json; ({j} -> {m}); ({j} -> {m} -> {m}); to_json({a}); json_build_object('k', {a}, {k}, {j})",
    ),
    (
        'a',
        "{n}; {n}; {s}; {b}; {d}; {t}; {y}; {j}; 'A0EEBC999C0B4EF8BB6D6BB9BD380A11'::uuid; 1::bit; \
         CAST(1.5 AS money)",
        "{n}; {n}; {n}; {s}; {s}; {b}; {b}; {b}; {d}; {d}; {t}; {y}; {j}",
    ),
    ('k', "0; 1; 2; 3; 5; -1; -2; NULL", ""),
    ('m', "'a'; 'b'; 'bb'; 'c'; ''; 0; 1; 2; -1; -5; NULL::text", ""),
    (
        'x',
        "'^a'; 'b$'; '^(a|ab)$'; '[a-z]+ '; 'a.*b'; '\\d'; '\\w\\w'; '^.$'; '[[:upper:]]'; 'a\\b'; '\\%'; ''",
        "",
    ),
    ('o', "=; <>; <; <=; >; >=", ""),
    (
        'p',
        "year; quarter; month; week; day; hour; minute; second; milliseconds; microseconds; epoch; dow; isodow; doy; m; ms; s",
        "",
    ),
    (
        'v',
        "INTERVAL '1 day'; INTERVAL '1 month'; INTERVAL '-1 day 2 hours'; INTERVAL '1 year 2 mons ago'; \
         INTERVAL '1.5 hours'; INTERVAL '3 days -04:05:06.5'; INTERVAL '90'; INTERVAL '2' HOUR; \
         INTERVAL 'P1M2DT3H'; INTERVAL '1 m'; '2 weeks'::interval; ({k} * INTERVAL '1 mon 1 day')",
        "",
    ),
];

/// Forms that every sort has, with `{_}` for that sort.
const CHOICES: &str = "CASE WHEN {b} THEN {_} ELSE {_} END; CASE {s} WHEN {s} THEN {_} END; \
    coalesce({_}, {_}); nullif({_}, {_}); greatest({_}, {_}); least({_}, {_}, {_}); (SELECT {_}); \
    (SELECT max(x) FROM (SELECT {_} AS x) q); (SELECT sum(x) FROM (SELECT {_} AS x) q); \
    (SELECT avg(x) FROM (SELECT {_} AS x) q); (SELECT {_} WHERE false UNION ALL SELECT {_})";

/// With these, PostgreSQL can fail on a part that we never work out.
const LAZY: [&str; 8] = ["CASE", "coalesce", " AND ", " OR ", " IN ", "WHERE", ", ", "LIKE"];

const TABLE: &str = r#"
CREATE TABLE v (id int PRIMARY KEY, i2 smallint, i4 int, i8 bigint, fixed numeric(7,2),
    exact numeric, single real, wide double precision, padded char(3), short varchar(3), free text,
    flag boolean, born date, rounded timestamp(0), moment timestamp, instant timestamptz(3),
    clock time(1), blob bytea, document jsonb);
INSERT INTO v (id) VALUES (0);
INSERT INTO v VALUES (1, 2.5, -7, 3, 1.005, 1.500, 0.1, 0.1, 'a', 'a ', 'a  ', 't', '2000-01-01',
    '2000-01-01 00:00:00.4', '1999-12-31 23:59:59.9999995', '2024-01-31 23:30:00.0005-05',
    '10:00:00.25', 'a\001', '{"b":1,"a":2}');
INSERT INTO v VALUES (2, -3, 65, -9007199254740993, 0.1::real, 0.1::float8 + 0.2, 1e10 / 3, 0.1::real,
    'ab    ', 'b'::char(3), 12.5::real, 'no', '0044-03-15 BC', '1999-12-31 23:59:59.5',
    '0001-01-01 00:00:00 BC', DATE '2024-02-29', '00:00', '\x', '[1.0e1]')"#;

fn grow(dice: &mut Dice, sort: char, depth: usize) -> String {
    let (_, leaves, forms) = match sort {
        'f' => return format!("'{:e}'", f64::from_bits(dice.bits())),
        'r' => return format!("'{:e}'", f32::from_bits(dice.bits() as u32)),
        _ => SORTS.iter().find(|(name, ..)| *name == sort).expect("a sort"),
    };
    let (form, depth) = match dice.below(8) {
        _ if depth == 0 || forms.is_empty() => (dice.pick(leaves), 0),
        _ if sort == 'a' => (dice.pick(forms), depth),
        0 | 1 => (dice.pick(CHOICES), depth - 1),
        _ => (dice.pick(forms), depth - 1),
    };
    let (mut text, mut rest) = (String::new(), form);
    while let [first, ..] = rest.as_bytes() {
        let used = match rest.as_bytes() {
            [b'{', name, b'}', ..] => {
                let own = if *name == b'_' { sort } else { char::from(*name) };
                let depth = dice.below(depth + 1).max(dice.below(depth + 1));
                text += &grow(dice, own, depth);
                3
            }
            _ => {
                let length = first.leading_ones().max(1) as usize;
                text += &rest[..length];
                length
            }
        };
        rest = &rest[used..];
    }
    text
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_expression_means_what_it_means_in_postgresql_or_is_refused() {
    let (postgres, cluster) = (Postgres::start().await, Cluster::start(BINARY, 1).await);
    // Text sorts by code point, and letters of any alphabet have a case.
    let database = "CREATE DATABASE oracle TEMPLATE template0 LC_COLLATE 'C' LC_CTYPE 'C.UTF-8'";
    postgres.connect().await.batch_execute(database).await.unwrap();
    let theirs = connect(postgres.port(), Postgres::USER, "oracle").await;
    let ours = connect(cluster[0].sql_port(), "admin", "main").await;
    let (mut tally, all) = (Tally::default(), "SELECT * FROM v ORDER BY id");
    for server in [&ours, &theirs] {
        text(server, TABLE).await.unwrap();
    }
    tally.judge(all, &text(&ours, all).await, &text(&theirs, all).await, true);
    tally.judge(all, &binary(&ours, all).await, &binary(&theirs, all).await, true);

    for seed in seeds(4000) {
        let dice = &mut Dice::new(seed);
        let depth = 1 + dice.below(3);
        let expression = grow(dice, 'a', depth);
        let query = format!("SELECT {expression} FROM v WHERE id = {}", dice.below(5).div_ceil(2));
        let what = format!("seed {seed}: {query}");
        let (got, wanted) = tokio::join!(text(&ours, &query), text(&theirs, &query));
        let must_fail = wanted.as_ref().is_err_and(|error| error.starts_with("22"))
            && !LAZY.iter().any(|word| expression.contains(word));
        if must_fail && got.is_ok() {
            tally.faults.push(format!("{what}\n      ours: {got:?}\n    theirs: {wanted:?}"));
        }
        if tally.judge(&what, &got, &wanted, false) {
            let (got, wanted) = tokio::join!(binary(&ours, &query), binary(&theirs, &query));
            tally.answered -= 1;
            tally.judge(&what, &got, &wanted, true);
        }
    }
    tally.finish(90);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_decimal_to_a_fractional_power_has_postgresqls_digits() {
    const BASES: &str = "2.0; 100.0; 10.0; 1000; 0.25; 1.0; 0.9; 1.1; 1.05; 0.9999; 1.0000001; \
        0.001; 12345.6789; 99999999999999999999; 0.0; 1.234567890123456789012345";
    const EXPONENTS: &str = "0.5; -0.5; 1.5; 2.5; -3.25; 0.001; (1.0 / 3); (1.0 / 12); 7.75";
    let (postgres, cluster) = (Postgres::start().await, Cluster::start(BINARY, 1).await);
    let theirs = connect(postgres.port(), Postgres::USER, "postgres").await;
    let (ours, mut tally) =
        (connect(cluster[0].sql_port(), "admin", "main").await, Tally::default());
    for seed in seeds(500) {
        let dice = &mut Dice::new(seed);
        let mut number = |known, whole| match dice.below(2) {
            0 => dice.pick(known).to_owned(),
            _ => format!("{}.{}1", dice.below(whole), dice.below(1000)),
        };
        let query = format!("SELECT power({}, {})", number(BASES, 2000), number(EXPONENTS, 8));
        let (got, wanted) = tokio::join!(text(&ours, &query), text(&theirs, &query));
        tally.judge(&format!("seed {seed}: {query}"), &got, &wanted, true);
    }
    tally.finish(90);
}
