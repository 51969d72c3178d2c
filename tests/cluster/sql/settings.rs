//! A setting is honoured or refused, whether it comes with SET or with the connection.

use super::{wire::Wire, *};

const WRITES: [&str; 11] = [
    "INSERT INTO t VALUES (2, 'b')",
    "UPDATE t SET v = 'b'",
    "DELETE FROM t",
    "TRUNCATE t",
    "COPY t FROM STDIN",
    "DROP TABLE t",
    "CREATE VIEW w AS SELECT 1 AS n",
    "CREATE ROLE r",
    "CALL sys.sp_cdc_disable_db()",
    "EXEC sp_rename 't', 'u'",
    "IF 1 = 1 DELETE FROM t",
];

async fn connect(cluster: &Cluster, settings: &[&str]) -> Result<Wire, String> {
    let settings = [&["user", "admin"], settings].concat();
    let (wire, answer) = Wire::connect(cluster[0].sql_port(), &settings).await;
    answer.error.map_or(Ok(wire), |(_, message)| Err(message))
}

#[tokio::test]
async fn read_only_holds_in_every_spelling_for_every_write() {
    let (cluster, client, sql) = start_sql().await;
    commit(&client, insert(1, "a")).await;
    let mut ways = vec![
        (vec![], "BEGIN READ ONLY".to_owned()),
        (vec![], "START TRANSACTION READ ONLY".into()),
        (vec![], "BEGIN; SET TRANSACTION READ ONLY; SET TRANSACTION NOT DEFERRABLE".into()),
        (vec![], "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY".into()),
        (vec!["default_transaction_read_only", "yes"], "RESET ALL".into()),
        (vec!["options", "-c default_transaction_read_only=1"], "DISCARD ALL".into()),
        (vec!["options", "--default-transaction-read-only=true"], String::new()),
        (
            vec!["options", "-ctransaction_read_only=on"],
            "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE".into(),
        ),
    ];
    for yes in ["on", "true", "1", "'t'", "YES"] {
        ways.push((vec![], format!("BEGIN; SET LOCAL transaction_read_only = {yes}")));
        ways.push((vec![], format!("SET default_transaction_read_only TO {yes}")));
    }
    for (settings, text) in ways {
        let mut wire = connect(&cluster, &settings).await.unwrap();
        for write in WRITES {
            assert_eq!(wire.query(&text).await.error, None);
            assert_eq!(wire.query(write).await.sqlstate(), "25006", "{settings:?} {text}: {write}");
            wire.query("ROLLBACK").await;
        }
    }
    sql.refused("SET transaction_read_only = true; DELETE FROM t", "25006").await;
    sql.refused("SET default_transaction_read_only = 1; DELETE FROM t", "25006").await;
    let script = statement("SET default_transaction_read_only = 1 CREATE DATABASE other");
    let error = Caller::new(&cluster[0]).execute(script).await.unwrap_err();
    assert_eq!(error.sqlstate(), "25006");
    assert_eq!(rows(&client, "t").await, ["1,a"]);
}

#[tokio::test]
async fn a_setting_that_would_change_results_is_refused() {
    let (cluster, _, sql) = start_sql().await;
    for (name, value) in [
        ("skip_triggers", "on"),
        ("timezone", "Europe/Berlin"),
        ("DateStyle", "German"),
        ("IntervalStyle", "iso_8601"),
        ("role", "reader"),
        ("session_authorization", "reader"),
        ("standard_conforming_strings", "off"),
        ("extra_float_digits", "0"),
        ("bytea_output", "escape"),
        ("transform_null_equals", "on"),
        ("default_transaction_read_only", "maybe"),
    ] {
        sql.refused(&format!("SET {name} = '{value}'"), "").await;
        for settings in [[name, value], ["options", &format!("-c {name}={value}")]] {
            let message = connect(&cluster, &settings).await.err().expect(name);
            assert!(message.to_lowercase().contains(&name.to_lowercase()), "{message}");
        }
    }
    // As asyncpg, lib/pq and JDBC connect.
    for settings in [
        &["client_encoding", "'utf-8'"][..],
        &["datestyle", "ISO, MDY", "extra_float_digits", "2", "options", "-c jit=off"],
        &["DateStyle", "ISO", "TimeZone", "Etc/UTC", "extra_float_digits", "3"],
    ] {
        connect(&cluster, settings).await.unwrap();
    }
}

#[tokio::test]
async fn in_the_zone_that_jdbc_names_nothing_runs_that_depends_on_it() {
    let (cluster, _, sql) = start_sql().await;
    sql.run("CREATE TABLE visits (at timestamptz, day date DEFAULT current_date)").await;
    let mut wire = connect(&cluster, &["TimeZone", "Europe/Berlin"]).await.unwrap();
    for text in [
        "INSERT INTO visits VALUES (now(), '2026-01-05'), (NULL, NULL)",
        "SELECT *, day + 1 FROM visits WHERE at <= now() OR at IS NULL ORDER BY at",
        "SELECT count(at), max(at) FROM visits",
    ] {
        assert_eq!(wire.query(text).await.error, None, "{text}");
    }
    let dependent = [
        "SELECT current_date",
        "SELECT at::text FROM visits",
        "SELECT date_trunc('day', at) FROM visits",
        "SELECT '2026-01-05'::timestamptz",
        "SELECT at FROM visits UNION SELECT day FROM visits",
        "DELETE FROM visits WHERE at < '2026-01-05'",
        "UPDATE visits SET day = at",
        "INSERT INTO visits (at) VALUES (now())",
    ];
    for text in dependent {
        assert_eq!(wire.query(text).await.sqlstate(), "0A000", "{text}");
    }
    wire.query("SET TIME ZONE 'UTC'").await;
    assert_eq!(wire.query(&dependent.join(";")).await.error, None);
}

#[tokio::test]
async fn a_timeout_ends_a_statement_and_a_local_setting_its_transaction() {
    let (cluster, _, sql) = start_sql().await;
    let mut wire = connect(&cluster, &["options", "-c statement_timeout=20ms"]).await.unwrap();
    let endless = "SELECT count(*) FROM generate_series(1, 9000000000000)";
    assert_eq!(wire.query(endless).await.sqlstate(), "57014");

    sql.run("SET context = 'kept'").await;
    assert_eq!(sql.rows("SET LOCAL context = 'local'; SHOW context").await, ["local"]);
    sql.refused("SET context = 'undone'; SELECT 1 / 0", "22012").await;
    assert_eq!(sql.rows("SHOW context").await, ["kept"]);
}
