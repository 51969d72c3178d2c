//! Scripts that were written for other servers, run as they are.

use super::*;

/// A comment `-- => 4`, or `-- => (1, a) (2, b)`, gives what the statement before it prints.
#[tokio::test]
#[ignore = "needs the script in SILLAGE_TEST_WALKTHROUGH"]
async fn the_walkthrough_gives_its_stated_results() {
    let file = path_from("SILLAGE_TEST_WALKTHROUGH");
    let script = std::fs::read_to_string(&file).unwrap();
    let stated = script.lines().filter_map(|line| line.split_once("-- => "));
    let (printed, queries): (Vec<_>, Vec<_>) = stated.partition(|(sql, _)| sql.contains("PRINT"));
    assert!(!printed.is_empty() && !queries.is_empty(), "the script states no results");

    let cluster = Cluster::start(BINARY, 1).await;
    let output = cluster.cli(["--format", "csv", "sql", "-f"]).arg(file).run().await;
    let mut lines = Vec::from_iter(output.success().lines().filter(|line| !line.is_empty()));
    for (_, text) in printed {
        let mut both = output.stdout.lines().chain(output.stderr.lines());
        assert!(both.any(|line| line == text), "{text:?} was not printed: {output:#?}");
        lines.retain(|line| *line != text);
    }
    let mut lines = lines.into_iter();
    for (_, result) in queries {
        let rows = result.trim_matches(['(', ')']).split(") (");
        let expected = Vec::from_iter(rows.map(|row| row.replace(", ", ",")));
        let after_header = Vec::from_iter(lines.by_ref().skip(1).take(expected.len()));
        assert_eq!(after_header, expected, "in:\n{}", output.stdout);
    }
    assert_eq!(lines.next(), None);
}

#[tokio::test]
#[ignore = "needs the sample data in SILLAGE_TEST_DATA, psql and PostgreSQL"]
async fn psql_loads_chinook_with_the_same_rows_as_in_postgres() {
    let file = path_from("SILLAGE_TEST_DATA").join("chinook.sql");
    let postgres = Postgres::start().await;
    psql(postgres.port(), Postgres::USER, Postgres::DATABASE, file.clone()).await;
    let theirs = Sql::connect(postgres.port(), Postgres::USER, "chinook").await;
    let cluster = Cluster::start(BINARY, 1).await;
    psql(cluster[0].sql_port(), "admin", "main", file).await;
    let ours = Sql::connect(cluster[0].sql_port(), "admin", "chinook").await;

    let mut loaded = 0;
    for table in cluster.client().with_database("chinook").list_tables().await.unwrap() {
        let query = format!("SELECT * FROM {} ORDER BY 1, 2", table.name);
        for (ours, theirs) in ours.rows(&query).await.iter().zip(&theirs.rows(&query).await) {
            // PostgreSQL reads N'Edinburgh ' as padded text, and drops the space. We keep a value whole.
            assert_eq!(*ours, theirs.replace(",Edinburgh,", ",Edinburgh ,"), "in {}", table.name);
            loaded += 1;
        }
    }
    assert_eq!(loaded, 15_607);
    let sales = "SELECT g.name, count(DISTINCT l.invoice_id), sum(l.unit_price * l.quantity)
        FROM genre g JOIN track t ON t.genre_id = g.genre_id
        LEFT JOIN invoice_line l ON l.track_id = t.track_id GROUP BY g.name ORDER BY g.name";
    assert_eq!(ours.rows(sales).await, theirs.rows(sales).await);
    ours.refused("DELETE FROM artist", "23503").await;
}
