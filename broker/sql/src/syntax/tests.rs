//! Tests of where statements end, and of which reading a text gets. What statements do is tested on
//! real nodes, against PostgreSQL.

use sqlparser::keywords::ALL_KEYWORDS;

use super::{Checked, Kind, Reading, Reading::*, Result};

fn checked(text: &str, reading: Reading) -> Result<Checked> {
    super::Script::check(text, reading, &sillage_memory::Memory::default().lease("it"), |_| Ok(()))
}

fn check(text: &str, reading: Reading) -> Result<(Reading, usize)> {
    checked(text, reading).map(|it| (it.reading, it.statements))
}

/// What the leader is sent for a write.
fn sent(text: &str, reading: Reading) -> Option<String> {
    match checked(text, reading).ok()?.only?.kind {
        Kind::Write(write) => Some(write.respelled.unwrap_or(text.into())),
        _ => None,
    }
}

#[test]
fn no_keyword_in_the_place_of_an_alias_cuts_a_statement_short() {
    let mut taken = 0;
    for word in ALL_KEYWORDS.iter().filter(|word| !word.contains('-')) {
        for text in [
            "DELETE FROM t ? WHERE id = 1",
            "UPDATE t ? SET v = 0 WHERE id = 1",
            "DELETE FROM t USING u ? WHERE id = 1",
            "UPDATE t SET v = 0 FROM u ? JOIN w ON true WHERE id = 1",
            "INSERT INTO t SELECT 1 ? FROM u WHERE id = 1",
            "INSERT INTO t SELECT * FROM (SELECT 1) ? (id) WHERE id = 1",
        ] {
            let text = text.replace('?', word);
            for reading in [Script, Postgres] {
                let Ok((_, statements)) = check(&text, reading) else { continue };
                // This is T-SQL's alone: an INSERT, and a query with no table.
                if reading == Script && text.contains("SELECT (id)") {
                    continue;
                }
                assert_eq!(statements, 1, "{text}");
                let sent = sent(&text, reading).unwrap();
                let plain = |text: &str| text.replace(" AS ", " ").to_uppercase();
                assert_eq!(plain(&sent), plain(&text));
                taken += 1;
            }
        }
    }
    assert!(taken > 10 * ALL_KEYWORDS.len(), "{taken}");
}

#[test]
fn an_end_with_two_readings_is_refused_with_its_remedy() {
    for (text, remedy) in [
        ("UPDATE t SET v = 0 SET id = 9 WHERE id = 1", "commas"),
        ("PRINT 1 UPDATE t SET v = 0 SET context = 'x'", "commas"),
        ("INSERT t VALUES (1) ON CONFLICT (id) DO UPDATE SET v = 0 SET id = 9", "commas"),
        ("CREATE TRIGGER g ON t AFTER INSERT AS UPDATE t SET v = 0 SET nocount = on", "commas"),
        ("ALTER ROLE r SET default_transaction_read_only = on", "semicolon"),
        ("CREATE SCHEMA s CREATE TABLE t (id int)", "semicolon"),
        ("SELECT 1 delete FROM t", "or AS"),
        ("SELECT 1\ndelete FROM t", "or AS"),
        ("PRINT 1 SELECT 1 delete FROM t", "or AS"),
        ("BEGIN; DELETE FROM t commit", "or AS"),
        ("SELECT * FROM t return; DELETE FROM t", "or AS"),
        ("BEGIN; UPDATE t SET v = 0 END", "semicolon"),
        ("DELETE FROM t -- all?\rWHERE id = 1", "line feed"),
        ("DELETE FROM t; SET context = 'a' WHERE id = 1", "WHERE"),
        ("DELETE FROM t; RETURN; nonsense", "expected a statement"),
    ] {
        for reading in [Script, Postgres] {
            let error = check(text, reading).expect_err(text);
            assert!(error.message.contains(remedy), "{text}: {error}");
        }
    }
}

#[test]
fn a_text_with_a_statement_of_t_sql_is_a_script_and_needs_no_semicolons() {
    for (text, statements) in [
        ("BEGIN TRAN DELETE FROM t COMMIT", 3),
        ("DELETE FROM t\nGO\nSELECT a = 1", 2),
        ("DECLARE @a int SELECT @a = 1 DELETE FROM t SELECT 1\nDELETE FROM t", 5),
        ("SET NOCOUNT ON UPDATE t SET v = 0 SET @a = 1", 3),
        ("IF 1 = 1 BEGIN DELETE FROM t END ELSE SELECT * FROM t RETURN", 2),
        ("SELECT * FROM t IF (@a = 1) SELECT 1 PRINT left('a', 1)", 3),
        ("DELETE FROM t EXEC sys.sp_cdc_scan", 2),
        ("DELETE FROM t; CALL sys.sp_cdc_scan()", 2),
    ] {
        for reading in [Script, Postgres] {
            assert_eq!(check(text, reading), Ok((Script, statements)), "{text}");
        }
    }
    let unended = "BEGIN TRANSACTION DELETE FROM t COMMIT";
    assert_eq!(check(unended, Script), Ok((Script, 3)));
    assert!(check(unended, Postgres).unwrap_err().message.contains("semicolon"));
}

#[test]
fn a_spelling_that_postgres_reads_otherwise_is_refused_in_its_reading_alone() {
    for text in [
        "DELETE FROM t RETURNING j['a']",
        "SELECT 5 #a FROM t",
        "SELECT a isnull FROM t",
        "SELECT 'a'\n'b'",
        "SELECT b'1' FROM t",
        "SELECT U&'1' FROM t",
        "SELECT 1_000",
        "SELECT 0x10",
        "SELECT 'a' || 0x10",
        "INSERT INTO t VALUES (x'10')",
        "SELECT user FROM t",
        "DELETE FROM t USING u RETURNING *",
        "WITH a AS (SELECT random()), b AS (SELECT * FROM a) SELECT * FROM b, b c",
        "GRANT SELECT ON ALL TABLES IN SCHEMA s TO r",
        "GRANT ALL PRIVILEGES ON DATABASE main TO r",
        "DELETE FROM t AS where",
        "SELECT a AS \"B\" FROM t ORDER BY b",
        "SELECT (SELECT \"A\".id FROM u a) FROM t \"A\"",
        "WITH \"T\" AS (SELECT 1) SELECT * FROM t",
    ] {
        assert_eq!(check(text, Script), Ok((Script, 1)), "{text}");
        assert!(check(text, Postgres).expect_err(text).message.contains("PostgreSQL"), "{text}");
    }
    for text in [
        "SELECT TOP 1 [a b] AS [c], CAST(0x10 AS bytea) FROM [t] [u] WHERE lsn > 0x10",
        "SELECT \"User\".id AS \"Id\" FROM \"user\" \"User\" ORDER BY id",
    ] {
        assert_eq!(check(text, Postgres), Ok((Postgres, 1)), "{text}");
    }
}

#[test]
fn what_is_sent_to_the_leader_has_one_reading() {
    let text = "INSERT INTO t SELECT vv = 10 FROM u call RETURNING 1::int, id Key";
    assert_eq!(sent(text, Script).unwrap(), text.replace("call", "AS call"));
    assert_eq!(
        sent(text, Postgres).unwrap(),
        "INSERT INTO t SELECT (vv) = 10 FROM u AS call RETURNING 1::int AS \"int4\", id key"
    );
}
