//! Chinook reaches each kind of target, both an empty one and one that has its foreign keys.

use tokio::process::Command;

use super::*;

/// The tables of the script with its foreign keys inside them, as SQLite cannot add one later.
/// Parents come first, as all but SQLite need that.
fn definitions(script: &str, flavor: Flavor) -> Vec<String> {
    let order = "artist album employee customer genre media_type track invoice invoice_line \
                 playlist playlist_track";
    let after = |head: String| {
        script.split(&head).skip(1).map(|rest| rest.split(';').next().unwrap()).collect::<Vec<_>>()
    };
    let define = |name: &str| {
        let columns = after(format!("CREATE TABLE {name}\n"))[0].strip_suffix(')').unwrap();
        let keys: String =
            after(format!("ALTER TABLE {name} ADD")).iter().map(|key| format!(",{key}")).collect();
        let sql = format!("CREATE TABLE {name} {columns}{keys})");
        // MySQL's TIMESTAMP begins in 1970.
        if flavor == Flavor::Mysql { sql.replace("TIMESTAMP", "DATETIME") } else { sql }
    };
    order.split(' ').map(define).collect()
}

async fn chinook_arrives(flavor: Flavor) {
    let data = std::env::var_os("SILLAGE_TEST_DATA").expect("SILLAGE_TEST_DATA is not set");
    let file = std::path::Path::new(&data).join("chinook.sql");
    let rig = Rig::start(flavor, 1).await;
    let mut psql = Command::new("psql");
    psql.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).kill_on_drop(true);
    psql.args(["--host=127.0.0.1", &format!("--port={}", rig.cluster[0].sql_port())]);
    psql.args([
        "--username=admin",
        "--dbname=main",
        "--no-psqlrc",
        "--set=ON_ERROR_STOP=1",
        "--file",
    ]);
    let output = within("psql", psql.arg(&file).output()).await.expect("psql on the PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let pairs = [rig.pair_from("chinook", "bare").await, rig.pair_from("chinook", "linked").await];
    let tables = definitions(&std::fs::read_to_string(&file).unwrap().replace('\r', ""), flavor);
    assert_eq!(tables.concat().matches("FOREIGN KEY").count(), 11);
    for table in &tables {
        pairs[1].theirs.run(table).await;
    }
    for pair in &pairs {
        pair.add(all()).await;
        assert_eq!(pair.assert_verifies().await, 15_607);
    }
    pairs[0]
        .ours
        .run(
            "BEGIN; INSERT INTO artist VALUES (900, 'Ærø'); \
        INSERT INTO album VALUES (900, 'New', 900); \
        UPDATE track SET album_id = 900, unit_price = 1.49 WHERE album_id = 1; \
        DELETE FROM album WHERE album_id = 1; \
        DELETE FROM invoice_line WHERE invoice_id < 100; \
        DELETE FROM invoice WHERE invoice_id < 100; COMMIT",
        )
        .await;
    let sales = "SELECT r.artist_id, r.name, count(*) FROM artist r \
        JOIN album a ON a.artist_id = r.artist_id \
        JOIN track t ON t.album_id = a.album_id JOIN invoice_line l ON l.track_id = t.track_id \
        GROUP BY r.artist_id, r.name ORDER BY r.artist_id";
    let expected = pairs[0].ours.rows(sales).await;
    assert!(expected.last().unwrap().starts_with("900,Ærø,"));
    for pair in &pairs {
        pair.assert_verifies().await;
        assert_eq!(pair.theirs.rows(sales).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs the sample data in SILLAGE_TEST_DATA, and psql"]
async fn chinook_reaches_sqlite() {
    chinook_arrives(Flavor::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs the sample data in SILLAGE_TEST_DATA, and psql"]
async fn chinook_reaches_another_cluster() {
    chinook_arrives(Flavor::Sillage).await;
}

#[tokio::test]
#[ignore = "needs the sample data in SILLAGE_TEST_DATA, psql and PostgreSQL"]
async fn chinook_reaches_postgres() {
    chinook_arrives(Flavor::Postgres).await;
    chinook_arrives(Flavor::PlainPostgres).await;
}

#[tokio::test]
#[ignore = "needs the sample data in SILLAGE_TEST_DATA, psql, and MariaDB or MySQL"]
async fn chinook_reaches_mysql() {
    chinook_arrives(Flavor::Mysql).await;
}
