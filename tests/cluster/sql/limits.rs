//! Deep, huge and broken SQL gets an error, and the node goes on.

use sillage_proto::limits::{SQL_BYTES, SQL_TOKENS, STORED_SQL_BYTES};

use super::*;

/// `core`, inside `depth` pairs of `open` and `close`.
fn nest(open: &str, core: &str, close: &str, depth: usize) -> String {
    format!("{}{core}{}", open.repeat(depth), close.repeat(depth))
}

#[tokio::test]
async fn deep_sql_is_refused_wherever_it_is_taken() {
    const DEEP: usize = 20_000;
    let (cluster, client, sql) = start_sql().await;
    let parentheses = nest("(", "1", ")", DEEP);
    for text in [
        format!("SELECT {parentheses}"),
        format!("SELECT {}", nest("(SELECT ", "1", ")", DEEP)),
        format!("SELECT {}", nest("abs(", "1", ")", DEEP)),
        format!("SELECT {}", nest("CASE WHEN 1 = 1 THEN ", "1", " END", DEEP)),
        format!("SELECT {}", nest("NOT ", "true", "", DEEP)),
        format!("SELECT {}", nest("- ", "1", "", DEEP)),
        format!("SELECT {}", nest("", "1", " + 1", DEEP)),
        format!("SELECT {}", nest("", "1", "::int", DEEP)),
        format!("SELECT 1 WHERE {}", nest("", "1 = 1", " OR 1 = 1", DEEP)),
        format!("SELECT * FROM {}", nest("(SELECT * FROM ", "t", ") x", DEEP)),
        format!("CREATE TABLE u (id int DEFAULT {parentheses})"),
        nest("", "SELECT 1", " UNION ALL SELECT 1", DEEP),
        nest("IF 1 = 1 ", "PRINT 'x'", "", DEEP),
        nest("IF 1 = 1 BEGIN ", "PRINT 'x';", " END;", DEEP),
    ] {
        sql.refused(&text, "54").await;
    }
    sql.refused(&format!("SELECT 1 FROM t{}", " JOIN t ON 1 = 1".repeat(DEEP)), "").await;
    assert!(sql.0.prepare(&format!("SELECT {parentheses}")).await.is_err());

    let condition = format!("id = {}", nest("(", "1", ")", 5000));
    let enable = "EXEC sys.sp_cdc_enable_table 'dbo', 't', 'deep', @role_name = NULL";
    sql.refused(&format!("{enable}, @filter = '{condition}'"), "54").await;
    let read = filters::request(ChangeFilter { condition, ..Default::default() });
    let caller = Caller::new(&cluster[0]);
    refused(caller.call::<()>("ChangeService/ReadChanges", read).await, Reason::LimitExceeded);

    // A view that reads itself is refused when it is made, or when it is read.
    let cycle = "CREATE VIEW a AS SELECT 1 AS n; CREATE VIEW b AS SELECT n FROM a";
    sql.run(cycle).await;
    sql.refused("CREATE OR REPLACE VIEW a AS SELECT n FROM b; SELECT * FROM a", "").await;

    assert_eq!(sql.rows(&format!("SELECT {}", nest("(", "1", ")", 100))).await, ["1"]);
    assert_eq!(sql.rows(&format!("SELECT {}", nest("", "1", " + 1", 900))).await, ["901"]);
    commit(&client, insert(1, "alive")).await;
}

#[tokio::test]
async fn huge_text_and_huge_results_are_refused() {
    let (cluster, client, sql) = start_sql().await;
    let caller = Caller::new(&cluster[0]);
    for text in [
        format!("SELECT '{}'", "x".repeat(SQL_BYTES)),
        format!("SELECT 1 WHERE 1 IN (1{})", ",1".repeat(SQL_TOKENS)),
        format!("CREATE VIEW wide AS SELECT '{}' AS v", "x".repeat(STORED_SQL_BYTES)),
        "SELECT repeat('x', 2000000000)".into(),
        "SELECT repeat('x', 1000000) || i FROM generate_series(1, 100000) AS g (i) ORDER BY 1"
            .into(),
    ] {
        let error = refused(caller.execute(statement(text)).await, Reason::LimitExceeded);
        assert!(error.facts.contains_key("limit"), "{error}");
    }
    sql.refused("SELECT 1e999999999 * 1e999999999", "").await;
    commit(&client, insert(1, "alive")).await;
}

#[tokio::test]
async fn a_statement_that_is_cut_anywhere_gets_an_answer() {
    let (_cluster, client, sql) = start_sql().await;
    for text in [
        "SELECT TOP 1 [v], N'é', 0x0A, CAST(id AS decimal(9,2)) /* c */ FROM t WHERE id IN (1, 2)",
        "EXEC sys.sp_cdc_enable_table 'dbo', 't', @captured_column_list = '[id]', @role_name = NULL",
        "SELECT * FROM CHANGETABLE(CHANGES t, sys.fn_cdc_get_max_lsn()) AS c",
        "CREATE TRIGGER g ON t AFTER DELETE AS BEGIN IF 1 = 0 RAISERROR('no', 16, 1); END",
        "DECLARE @a int = 1, @b text; ALTER ROLE r ADD MEMBER u",
    ] {
        for (end, _) in text.char_indices() {
            if let Err(error) = sql.try_run(&text[..end]).await {
                assert_ne!(error.code().code(), "XX000", "`{}`: {error}", &text[..end]);
            }
        }
    }
    commit(&client, insert(1, "alive")).await;
}
