//! Every type arrives exactly, and the same by copy as by stream.

use super::*;

on_both!(every_value_is_the_same_by_copy_by_stream_and_as_a_fill);

/// A type, a value in SQL, and what the mirror has.
pub const VALUES: &[(&str, &str, &str)] = &[
    ("bool", "false", "false"),
    ("int2", "-32768", "-32768"),
    ("int8", "9007199254740993", "9007199254740993"),
    ("float4", "0.1", "0.1"),
    ("float8", "0.30000000000000004", "0.30000000000000004"),
    ("float8", "'NaN'", "NaN"),
    ("float8", "'-Infinity'", "-Infinity"),
    ("numeric", "'NaN'", "NaN"),
    ("numeric", "'Infinity'", "Infinity"),
    ("numeric", "1e-30", "0.000000000000000000000000000001"),
    ("numeric", "1.10", "1.10"),
    (
        "numeric(60,1)",
        "1e58 + 0.1",
        "10000000000000000000000000000000000000000000000000000000000.1",
    ),
    ("numeric(2,-3)", "12345", "12000"),
    ("money", "'-92233720368547758.08'", "-92233720368547758.08"),
    ("date", "'infinity'", "infinity"),
    ("date", "'0044-03-15 BC'", "0044-03-15 BC"),
    ("date", "'12000-01-01'", "12000-01-01"),
    ("time", "'24:00'", "24:00:00"),
    ("time", "'10:00:00.25'", "10:00:00.25"),
    ("timetz", "'10:00+02'", "10:00:00+02"),
    ("timestamp", "'2011-06-12 10:00:00.000001'", "2011-06-12T10:00:00.000001"),
    ("timestamp", "'-infinity'", "-infinity"),
    ("timestamptz", "'1500-01-01 00:00 Europe/Paris'", "1499-12-31T23:50:39Z"),
    ("timestamptz", "'0044-03-15 00:00+00 BC'", "0044-03-15 00:00:00+00 BC"),
    ("interval", "'1 mon -2 days'", "1 mon -2 days"),
    ("text", "E'a\\tb\\n\\\\N\\r\\b\\f''é'", "a\tb\n\\N\r\u{8}\u{c}'é"),
    ("text", "''", ""),
    ("text", "'null'", "null"),
    ("char(8)", "'ab'", "ab      "),
    ("bytea", "'\\x00ff5c'", "0x00FF5C"),
    ("uuid", "'A0EEBC999C0B4EF8BB6D6BB9BD380A11'", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("jsonb", "'null'", "null"),
    (
        "json",
        "'{\"n\":  1234567890123456789, \"n\": 1e999}'",
        "{\"n\":  1234567890123456789, \"n\": 1e999}",
    ),
    ("int[]", "NULL", "NULL"),
    ("int[]", "'{}'", "{}"),
    ("int[]", "'{1,NULL}'", "{1,NULL}"),
    ("text[]", "'{{a,\"b c\"},{\"NULL\",NULL}}'", "{{a,\"b c\"},{\"NULL\",NULL}}"),
    ("mood", "'sad'", "sad"),
    ("mood[]", "'{sad}'", "{sad}"),
    ("price", "1.5", "1.50"),
    ("price[]", "'{1.5}'", "{1.50}"),
    ("int4range", "'[1,3]'", "[1,4)"),
    ("regclass", "'filled'", "public.filled"),
];

async fn every_value_is_the_same_by_copy_by_stream_and_as_a_fill(release: Release) {
    let hostile = [
        "DateStyle = 'German'",
        "IntervalStyle = iso_8601",
        "extra_float_digits = -5",
        "bytea_output = escape",
    ];
    let rig = Rig::new(release, 1, &hostile).await;
    let columns = |prefix: &str| {
        let column = |(n, (of, value, _)): (usize, &(&str, &str, &str))| {
            format!("{prefix} c{n} {of} DEFAULT {value}")
        };
        Vec::from_iter(VALUES.iter().enumerate().map(column)).join(", ")
    };
    let setup = format!(
        "ALTER ROLE postgres SET TimeZone = 'Asia/Kathmandu';
        CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN price AS numeric(10,2);
        CREATE TABLE filled (id int PRIMARY KEY); INSERT INTO filled VALUES (1);
        CREATE TABLE t (id int PRIMARY KEY, {0}); INSERT INTO t VALUES (1);
        CREATE TABLE keyless (id int, {0}); INSERT INTO keyless VALUES (1);
        ALTER TABLE keyless REPLICA IDENTITY FULL",
        columns("")
    );
    rig.run(&setup).await;
    rig.add(&["--all"]).run().await.success();
    rig.run("INSERT INTO t VALUES (2); UPDATE keyless SET id = 2").await;
    rig.run(&format!("ALTER TABLE filled {}", columns("ADD"))).await;

    let row = |id| format!("{id},{}", Vec::from_iter(VALUES.iter().map(|value| value.2)).join(","));
    rig.until_rows("public.filled", &[&row(1)]).await;
    assert_eq!(rows(&rig.client, "public.t").await, [row(1), row(2)]);
    assert_eq!(rows(&rig.client, "public.keyless").await, [row(2)]);
    rig.assert_equal().await;

    let columns = rig.client.get_table("public.t").await.unwrap().columns;
    for (of, ours, theirs) in [
        ("money", "decimal(19,2)", "money"),
        ("char(8)", "text(8)", "character(8)"),
        ("mood", "text", "text;enum"),
        ("price", "decimal(10,2)", "numeric(10,2)"),
        ("price[]", "text", "numeric(10,2)[]"),
    ] {
        let column = &columns[1 + VALUES.iter().position(|value| value.0 == of).unwrap()];
        assert_eq!(column.column_type().to_string(), ours);
        assert_eq!(column.source_type, format!("postgres:{theirs}"));
    }
}
