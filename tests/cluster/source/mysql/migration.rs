//! From MySQL into other databases, through a source and a sync.

use std::{cell::Cell, time::Duration};

use super::*;
use crate::sync::server::{Db, Flavor, Server};

on!(mysql_8_4: [traffic_through_kills_leaves_postgres_equal, chinook_is_read_in_postgres, odd_values_reach_each_target]);

async fn sync(rig: &Rig, name: &str, url: &str, flags: &[&str]) {
    rig.cluster
        .cli(["--database", "shop", "sync", "add", name, url, "--all"])
        .args(flags)
        .run()
        .await
        .success();
}

async fn verify(rig: &Rig, name: &str) {
    rig.settle().await;
    let found =
        eventually("a comparison", async || rig.client.verify_job(name, false).await.ok()).await;
    assert!(
        !found.tables.is_empty() && found.tables.iter().all(|own| own.differences == 0),
        "{found:?}"
    );
}

/// The transactions are those of sysbench's `oltp_write_only`, and each also counts itself.
async fn traffic_through_kills_leaves_postgres_equal(brand: Brand) {
    const ROWS: usize = 2000;
    let (mut rig, postgres) = tokio::join!(Rig::new(brand, 3, &[]), Postgres::start());
    rig.run(&format!(
        "CREATE TABLE sbtest (id int AUTO_INCREMENT PRIMARY KEY, k int NOT NULL DEFAULT 0, c char(120) NOT NULL, \
         pad char(60) NOT NULL, KEY (k)); INSERT INTO sbtest SELECT n + 1, n, SHA2(n, 256), MD5(n) FROM {}; \
         CREATE TABLE done (id int AUTO_INCREMENT PRIMARY KEY)",
        numbers(ROWS)
    ))
    .await;
    rig.add(&["--all"]).run().await.success();
    sync(&rig, "copy", &postgres.url(), &[]).await;
    let (port, commits, is_over) = (rig.mysql.port(), Cell::new(0), Cell::new(false));
    let write = async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        while !is_over.get() {
            let session = MysqlSession::open(port, "shop").await;
            while let (Ok(session), false) = (&session, is_over.get()) {
                let [a, b, c] = [(); 3].map(|()| random.usize(1..=ROWS));
                let sql = format!(
                    "BEGIN; UPDATE sbtest SET k = k + 1 WHERE id = {a}; UPDATE sbtest SET c = SHA2(RAND(), 256) WHERE id = {b}; \
                     DELETE FROM sbtest WHERE id = {c}; INSERT INTO sbtest VALUES ({c}, {a}, 'new', 'pad'); \
                     INSERT INTO done VALUES (); COMMIT; DO SLEEP(0.02)"
                );
                let Ok(_) = session.try_run(&sql).await else { break };
                commits.set(commits.get() + 1);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let harm = async {
        for round in 0..5 {
            let wanted = commits.get() + 100;
            until("more commits", async || commits.get() >= wanted).await;
            if round % 2 == 1 {
                rig.restart_mysql().await;
            } else if round < 4 {
                let leader = rig.cluster.leader().await;
                rig.cluster[leader].kill();
                rig.cluster[leader].start().await;
            }
        }
        is_over.set(true);
    };
    tokio::join!(write(1), write(2), write(3), harm);
    verify(&rig, "copy").await;
    rig.assert_streamed().await;
    let (target, all) =
        (Db::Wire(postgres.connect().await), "SELECT * FROM shop.sbtest ORDER BY id");
    assert_eq!(target.rows(all).await, rig.run(all).await);
    let done = rig.run("SELECT CONCAT('insert ', id) FROM done ORDER BY id").await;
    let mut came = rig.history("done").await;
    came.sort_by_key(|change| (change.len(), change.clone()));
    assert!(came == done && done.len() >= commits.get());
}

async fn chinook_is_read_in_postgres(brand: Brand) {
    let data = std::env::var_os("SILLAGE_TEST_DATA").expect("SILLAGE_TEST_DATA is not set");
    let script = std::fs::read_to_string(std::path::Path::new(&data).join("chinook.sql")).unwrap();
    let (rig, postgres) = tokio::join!(Rig::new(brand, 1, &[]), Postgres::start());
    // MySQL's TIMESTAMP begins in 1970.
    let script = script[script.find("CREATE TABLE").unwrap()..].replace("TIMESTAMP", "DATETIME");
    rig.run("SET sql_mode = 'NO_BACKSLASH_ESCAPES'").await;
    rig.run(script.replace("ON DELETE NO ACTION", "ON DELETE CASCADE").trim_end()).await;
    rig.run("SET sql_mode = DEFAULT").await;
    rig.add(&["--all"]).run().await.success();
    sync(&rig, "copy", &postgres.url(), &[]).await;
    assert_eq!(
        rig.client
            .verify_job("copy", false)
            .await
            .unwrap()
            .tables
            .iter()
            .map(|own| own.rows)
            .sum::<u64>(),
        15_607
    );
    rig.run("DELETE FROM artist WHERE name IN ('Iron Maiden', 'U2'); UPDATE track SET unit_price = 1.49 WHERE genre_id = 2").await;
    verify(&rig, "copy").await;
    rig.assert_streamed().await;
    let sales = "SELECT r.artist_id, r.name, sum(t.unit_price * l.quantity), max(i.invoice_date) FROM shop.artist r \
        JOIN shop.album a USING (artist_id) JOIN shop.track t USING (album_id) JOIN shop.invoice_line l USING (track_id) \
        JOIN shop.invoice i USING (invoice_id) GROUP BY r.artist_id, r.name ORDER BY r.artist_id";
    let (target, expected) = (Db::Wire(postgres.connect().await), rig.run(sales).await);
    assert!(expected.len() > 100 && target.rows(sales).await == expected);
    let lines = "SELECT count(*) FROM shop.invoice_line";
    assert!(target.rows(lines).await == rig.run(lines).await && rig.run(lines).await != ["2240"]);
}

async fn odd_values_reach_each_target(brand: Brand) {
    let setup = "CREATE TABLE t (k varchar(9) PRIMARY KEY, u bigint unsigned, b bit(1), y year, t time(1), f float, \
        e enum('a', 'b'), s set('a', 'b'), j json, g point, at timestamp(3) NULL, x binary(2)); \
        INSERT INTO t VALUES ('a', 18446744073709551615, 1, 0, '-100:00:02.5', 0.1, 'b', 'a,b', '{\"a\": 1.5}', POINT(1, 2), \
        '2020-01-01 01:02:03.5', x'07'); CREATE TABLE zero (d date PRIMARY KEY, at datetime(2), z timestamp NULL); \
        INSERT INTO zero VALUES ('0000-00-00', '2021-00-05 01:02:03.5', 0), ('0000-01-01', '0000-01-01', 0)";
    let rig = Rig::start(brand, &["--sql-mode="], setup).await;
    let mut servers = Vec::new();
    for flavor in [Flavor::Postgres, Flavor::Mysql, Flavor::Sqlite, Flavor::Sillage] {
        let (server, name) =
            (Server::start(flavor).await, format!("{flavor:?}").to_lowercase() + "_copy");
        let place = server.create(flavor, &name, rig.cluster.folder()).await;
        // PostgreSQL has no such dates.
        let except = if flavor == Flavor::Postgres { &["--except", "shop.zero"][..] } else { &[] };
        sync(&rig, &name, &place.url(), except).await;
        servers.push((server, name, place));
    }
    rig.run(
        "INSERT INTO t (k, t) VALUES ('b', '12:00:00'), ('c', '838:59:59'); UPDATE t SET k = 'A' WHERE k = 'a'; \
         UPDATE zero SET d = '2021-02-00' WHERE d = 0",
    )
    .await;
    for (_, name, _) in &servers {
        verify(&rig, name).await;
    }
    let found = servers[0]
        .2
        .connect()
        .await
        .rows("SELECT k, u, b, y, t, f, e, s, j -> 'a', x FROM shop.t WHERE b")
        .await;
    assert_eq!(found, ["A,18446744073709551615,t,0,-100:00:02.5,0.1,b,a,b,1.5,\\x0700"]);
    let found =
        servers[1].2.connect().await.rows("SELECT d, at FROM zero ORDER BY d DESC LIMIT 1").await;
    assert_eq!(found, ["2021-02-00,2021-00-05 01:02:03.500000"]);
}
