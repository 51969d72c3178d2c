//! Stock drivers. What does not concern capture also runs against PostgreSQL.

use std::{
    pin::pin,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::{error::SqlState, types::Type};

use super::*;

const PSQL_ROWS: &str = "1|tab\there|1.50\n2||\n3|a, \"b\"|0.25\n23505\n25P02\n3\n";

async fn use_tokio_postgres(Sql(mut client): Sql) {
    let table = "CREATE TABLE kinds (id int PRIMARY KEY, small smallint, big bigint, flag boolean,
        ratio double precision, name text, raw bytea, at timestamp, fee numeric(5,2))";
    client.batch_execute(table).await.unwrap();
    let insert = "INSERT INTO kinds VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 1.5)";
    let insert = client.prepare(insert).await.unwrap();
    assert_eq!(insert.params()[..4], [Type::INT4, Type::INT2, Type::INT8, Type::BOOL]);
    let (name, raw) = ("'); DROP TABLE kinds; --", &[0_u8, 255][..]);
    let at = UNIX_EPOCH + Duration::from_micros(1_700_000_000_000_001);
    for id in 1..=3 {
        let values: [&(dyn tokio_postgres::types::ToSql + Sync); 8] =
            [&id, &None::<i16>, &i64::MIN, &true, &0.1_f64, &name, &raw, &at];
        assert_eq!(client.execute(&insert, &values).await.unwrap(), 1);
    }
    let select = "SELECT *, fee::text AS exact FROM kinds WHERE id = $1";
    let row = client.query_one(select, &[&2]).await.unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2)), (2, None::<i16>, i64::MIN));
    assert_eq!((row.get(3), row.get(4), row.get(5)), (true, 0.1_f64, name));
    assert_eq!((row.get(6), row.get(7), row.get("exact")), (raw, at, "1.50"));
    assert_eq!(row.columns()[8].type_(), &Type::NUMERIC);

    let duplicate = client.execute("INSERT INTO kinds (id) VALUES ($1)", &[&1]).await;
    assert_eq!(duplicate.unwrap_err().code(), Some(&SqlState::UNIQUE_VIOLATION));
    let unknown = client.prepare("SELECT nowhere FROM kinds").await;
    assert_eq!(unknown.unwrap_err().code(), Some(&SqlState::UNDEFINED_COLUMN));

    // A message may end inside a row, and a bad row undoes the rows before it.
    for (parts, copied) in [(["4\ta\n5\t", "\\N\n"], Some(2)), (["6\tb\n", "x\tc\n"], None)] {
        let mut sink = pin!(client.copy_in("COPY kinds (id, name) FROM STDIN").await.unwrap());
        for part in parts {
            sink.send(Bytes::from(part)).await.unwrap();
        }
        assert_eq!(sink.finish().await.ok(), copied);
    }

    let transaction = client.transaction().await.unwrap();
    let portal = transaction.bind("SELECT id FROM kinds ORDER BY id", &[]).await.unwrap();
    for expected in [&[1, 2, 3][..], &[4, 5]] {
        let rows = transaction.query_portal(&portal, 3).await.unwrap();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get::<_, i32>(0))), expected);
    }
    transaction.commit().await.unwrap();
}

#[tokio::test]
async fn tokio_postgres_binds_copies_and_reads_changes() {
    let (cluster, client, sql) = start_sql().await;
    within("the driver", use_tokio_postgres(Sql::open(&cluster[0]).await)).await;

    let lsn = commit(&client, insert(1, "a")).await.to_bytes();
    sql.run("EXEC sys.sp_cdc_scan").await;
    let changes = "SELECT __$start_lsn, __$operation, v
        FROM cdc.fn_cdc_get_all_changes_dbo_t($1, $1, $2)";
    let row = sql.0.query_one(changes, &[&&lsn[..], &"all"]).await.unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2)), (&lsn[..], 2, "a"));
}

#[tokio::test]
#[ignore = "needs psql"]
async fn psql_copies_rows_and_sees_sqlstates() {
    let cluster = Cluster::start(BINARY, 1).await;
    let rows = psql(cluster[0].sql_port(), "admin", "main", sql_path("drivers/psql.sql")).await;
    assert_eq!(rows, PSQL_ROWS);
}

async fn psycopg(port: u16, user: &str, database: &str, case: &str) {
    let mut python = libpq(path_from("SILLAGE_TEST_PYTHON"), port, user, database);
    let output = stdout(python.arg(sql_path("drivers/with_psycopg.py")).arg(case)).await;
    assert_eq!(output, format!("{case} passed\n"));
}

#[tokio::test]
#[ignore = "needs a Python with psycopg 3 in SILLAGE_TEST_PYTHON"]
async fn psycopg_binds_copies_and_reads_changes() {
    let cluster = Cluster::start(BINARY, 1).await;
    for case in ["portable", "capture"] {
        psycopg(cluster[0].sql_port(), "admin", "main", case).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, psql, and a Python with psycopg 3 in SILLAGE_TEST_PYTHON"]
async fn postgres_passes_the_portable_cases() {
    let postgres = Postgres::start().await;
    let (port, user, database) = (postgres.port(), Postgres::USER, Postgres::DATABASE);
    within("the driver", use_tokio_postgres(Sql::connect(port, user, database).await)).await;
    assert_eq!(psql(port, user, database, sql_path("drivers/psql.sql")).await, PSQL_ROWS);
    psycopg(port, user, database, "portable").await;
}
