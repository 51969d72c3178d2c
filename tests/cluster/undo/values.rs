//! Values stay data, whatever they hold, and come back exactly: each type is deleted, updated and inserted, with and
//! without a key.

use super::*;
use crate::source::{mysql::types, values::VALUES};

everywhere!(every_value_comes_back);

/// Text that would end a literal, a block, a statement or a line in some dialect, or in its client.
const HOSTILE: [&str; 8] = [
    "'); DROP TABLE marks; --",
    "\\'\\",
    "$$ $u$ $uu$",
    "a;\nGO\r\n\\q\n",
    "\u{1b}[2J\u{85}é😀",
    ":name `x` \"y\" @@z",
    "%s % %%",
    "NULL",
];

const HOSTED: [(&str, &str); 16] = [
    ("boolean", "true|false"),
    ("bigint", "-9223372036854775808|9223372036854775807"),
    ("real", "0.1|'NaN'|'-0'"),
    ("double precision", "'5e-324'|'-Infinity'|'-0'|0"),
    ("numeric", "1.10|1.1|-1e-30"),
    ("numeric(5,2)", "1"),
    ("char(4)", "'a'|''"),
    ("varchar(4)", "'a '|'a'"),
    ("bytea", "'\\x00ff5c'|''"),
    ("date", "'0001-01-01'"),
    ("time", "'23:59:59.999999'"),
    ("datetime2", "'2011-06-12 10:00:00.123456'"),
    ("timestamptz", "'2026-01-05 10:00+05:45'"),
    ("uuid", "'A0EEBC999C0B4EF8BB6D6BB9BD380A11'"),
    ("json", "'{\"n\":  1e999, \"n\": 1.0}'"),
    ("jsonb", "'[1.10]'|'null'"),
];

async fn every_value_comes_back(engine: Engine) {
    let split = |all: &[(&'static str, &'static str)]| {
        Vec::from_iter(all.iter().map(|(of, list)| (*of, Vec::from_iter(list.split('|')))))
    };
    let (prelude, types) = match engine {
        Engine::Hosted => ("", split(&HOSTED)),
        Engine::Postgres(_) => (
            "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN price AS numeric(5,2); CREATE TYPE pair AS (a int, b text);
             CREATE TABLE filled (id int PRIMARY KEY);",
            VALUES.iter().map(|(of, value, _)| (*of, vec![*value])).chain(split(&[("pair", "ROW(NULL, NULL)"), ("point", "'(0.1,2)'"), ("xml", "'<a/> b'"), ("float8", "'-0'")])).collect(),
        ),
        Engine::Mysql(brand) => {
            let own = if brand == Brand::MariaDb { types::OF_MARIADB } else { &[("json", r#"'[1e15, 0.1, -0.0, "é\\n", {}]'|'null'"#)] };
            // A source learns a label that has an emoji only from a row that is still there.
            let mut all = split(&[types::EDGES, own].concat());
            all.retain(|(of, _)| !of.contains('😀'));
            all.extend(split(&[("enum('a', 'it''s', 'x\\\\y,', '', '1')", "'it''s'|3|4|'1'|'a'"), ("set('a', 'é')", "'a,é'|''")]));
            ("SET sql_mode = 'ALLOW_INVALID_DATES';", all)
        }
    };
    let is_mysql = matches!(engine, Engine::Mysql(_));
    let (odd, quoted) =
        if is_mysql { ("`a``$$;'b`", "`found`") } else { ("\"a\"\"$$;'b\"", "\"found\"") };
    let columns =
        String::from_iter(types.iter().enumerate().map(|(n, own)| format!(", c{n} {}", own.0)));
    let row = |id: usize| {
        let hostile = match is_mysql {
            true => format!(
                "_utf8mb4 x'{}'",
                String::from_iter(HOSTILE[id % 8].bytes().map(|byte| format!("{byte:02x}")))
            ),
            false => format!("'{}'", HOSTILE[id % 8].replace('\'', "''")),
        };
        format!(
            "({id}, {hostile}{})",
            String::from_iter(
                types.iter().map(|own| format!(", {}", own.1.get(id).unwrap_or(&"NULL")))
            )
        )
    };
    let rows = Vec::from_iter((0..9).map(row)).join(", ");
    let identity = if matches!(engine, Engine::Postgres(_)) {
        "; ALTER TABLE bare REPLICA IDENTITY FULL"
    } else {
        ""
    };
    let setup = format!(
        "{prelude} CREATE TABLE {odd} (id int PRIMARY KEY, {quoted} text{columns}); CREATE TABLE bare (id int, {quoted} text{columns});
         INSERT INTO {odd} VALUES {rows}; INSERT INTO bare VALUES {rows}, {rows}{identity}"
    );
    let mut rig = Rig::start(engine, &setup, &["--all"]).await;
    let sum = async |rig: &Rig| {
        if is_mysql { rig.run(&format!("CHECKSUM TABLE {odd}")).await } else { Vec::new() }
    };
    let (before, cleared) =
        (sum(&rig).await, String::from_iter((0..types.len()).map(|n| format!(", c{n} = NULL"))));
    for table in [odd, "bare"] {
        rig.assert_undone(&[table], &format!("DELETE FROM {table}")).await;
        rig.assert_undone(&[table], &format!("UPDATE {table} SET {quoted} = 'plain'{cleared}"))
            .await;
    }
    assert_eq!(sum(&rig).await, before);
    // A script's message names a row with no key by its values.
    let lsn = rig.commit("DELETE FROM bare").await;
    rig.undo(lsn).await;
    assert!(rig.apply(&rig.script(lsn).await.unwrap()).await.unwrap_err().contains("the row (id="));
    assert_eq!(rig.dump(&["bare"]).await.len(), 18);
}
