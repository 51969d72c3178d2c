//! What a real database exports of seeded rows is imported as those rows.

use futures_util::TryStreamExt;
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};

use super::{import, run};
use crate::support::*;

const PIECES: [&str; 18] = [
    "a", "n", "N", "é", " ", ",", ";", "|", "\t", "\n", "\r", "\"", "\\", "\\N", "NULL", "0", "'",
    "\x08",
];
const VALUES: &str = "-1250.50, '2026-01-05 10:00:00.25'";

fn notes() -> Vec<Option<String>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let note = |_| {
        let pieces = (rng.u8(..5) > 0).then(|| rng.usize(..5))?;
        Some((0..pieces).map(|_| PIECES[rng.usize(..PIECES.len())]).collect())
    };
    (0..300).map(note).collect()
}

/// Imports `file` into a new table and into one that exists, with these options for each.
async fn assert_imports(cluster: &Cluster, number: usize, file: &str, [new, old]: [&str; 2]) {
    let create = format!(
        "CREATE TABLE old{number} (id int PRIMARY KEY, note text, price numeric(8,2), at timestamp)"
    );
    cluster.cli(["sql", "-c", &create]).run().await.success();
    let expected = notes().into_iter().enumerate().map(|(id, note)| {
        json!({"id": id, "note": note, "price": "-1250.50", "at": "2026-01-05T10:00:00.25"})
    });
    let expected: Vec<Value> = expected.collect();
    for (table, options) in [("new", format!("--create --key id {new}")), ("old", old.into())] {
        import(cluster, format!("{table}{number} - {options}").trim_end(), file).await.success();
        let rows = run(cluster, &format!("export {table}{number} --format json")).await.json();
        assert_eq!(rows, expected, "{table}{number}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_postgres_copies_out_is_imported() {
    let (cluster, postgres) = tokio::join!(Cluster::start(BINARY, 1), Postgres::start());
    let client = postgres.connect().await;
    let create = "CREATE TABLE t (id int, note text, price numeric(8,2), at timestamp)";
    client.batch_execute(create).await.unwrap();
    let insert = format!("INSERT INTO t VALUES ($1, $2, {VALUES})");
    for (id, note) in (0_i32..).zip(notes()) {
        client.execute(&insert, &[&id, &note]).await.unwrap();
    }
    let formats = ["FORMAT text", "DELIMITER '|'", "FORMAT csv, NULL '\\N', FORCE_QUOTE (note)"];
    for (number, format) in formats.into_iter().enumerate() {
        let copy = client.copy_out(&format!("COPY t TO STDOUT (HEADER, {format})")).await.unwrap();
        let file = copy.try_collect::<Vec<_>>().await.unwrap().concat();
        assert_imports(&cluster, number, str::from_utf8(&file).unwrap(), ["", ""]).await;
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn what_mysql_writes_into_an_outfile_is_imported() {
    let folder = tempfile::tempdir().unwrap();
    let flags = vec![format!("--secure-file-priv={}", folder.path().display())];
    let (cluster, mysql) =
        tokio::join!(Cluster::start(BINARY, 1), Mysql::start_with(Brand::MariaDb, flags));
    let mut client = mysql.connect(None).await.unwrap();
    let create = "CREATE DATABASE d CHARSET utf8mb4; USE d; SET NAMES utf8mb4; \
                  CREATE TABLE t (id int, note text, price decimal(8,2), at datetime(2))";
    client.query_drop(create).await.unwrap();
    let insert = format!("INSERT INTO t VALUES (?, ?, {VALUES})");
    client.exec_batch(insert, notes().into_iter().enumerate()).await.unwrap();
    let formats = [
        "",
        "FIELDS ENCLOSED BY '\"'",
        "FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"'",
        "FIELDS TERMINATED BY ';' ENCLOSED BY '\"' LINES TERMINATED BY '\\r\\n'",
    ];
    for (number, format) in formats.into_iter().enumerate() {
        let path = folder.path().join(number.to_string());
        let select = format!("SELECT * FROM t INTO OUTFILE '{}' {format}", path.display());
        client.query_drop(select).await.unwrap();
        let file = std::fs::read_to_string(path).unwrap();
        let options = ["--no-header --columns id,note,price,at", "--no-header"];
        assert_imports(&cluster, number, &file, options).await;
    }
}
