//! The connection to a target: what it asks for, and what happens when it breaks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;

pub async fn a_missing_database_or_an_unknown_certificate_is_named(mut pair: Pair) {
    if matches!(pair.flavor, Flavor::Sqlite | Flavor::Sillage) {
        // These create theirs.
        pair.ours.run(T).await;
        pair.url += "_absent";
        pair.add(all()).await;
        return;
    }
    let url = pair.url.clone();
    pair.url = format!("{url}_absent");
    assert!(pair.check(all()).await.problems[0].fix.starts_with("CREATE DATABASE"));
    pair.url = format!("{url}?sslmode=verify-full");
    let found = findings(&pair.check(all()).await.problems);
    assert!(["TLS", "SSL", "certificate"].iter().any(|word| found.contains(word)), "{found}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_target_that_demands_tls_is_written_through_it() {
    let (cluster, client) = start(1).await;
    commit(&client, insert(1, "a")).await;
    let mut postgres = Postgres::start().await;
    postgres.certify(cluster.folder());
    let rules = "host all postgres 127.0.0.1/32 trust\nhostssl all ada 127.0.0.1/32 trust";
    postgres.put("pg_hba.conf", rules);
    postgres.put("postgresql.auto.conf", "ssl = on");
    postgres.restart().await;
    let theirs = Db::Wire(postgres.connect().await);
    theirs.run("CREATE ROLE ada LOGIN SUPERUSER").await;
    let add = async |name: &str| {
        let (url, folder) =
            (postgres.url().replace("postgres@", "ada@"), cluster.folder().display());
        let url = format!("{url}?sslmode=verify-full&sslrootcert={folder}/{name}.crt");
        cluster.cli(["sync", "add", "out", &url, "--all"]).run().await
    };
    assert_says(add("other").await.failure(), &["certificate"]);
    add("server").await.success();
    assert_eq!(theirs.rows(ALL_OF_T).await, ["1,a"]);
}

#[tokio::test]
#[ignore = "needs MariaDB or MySQL"]
async fn a_mysql_that_demands_tls_is_written_through_it() {
    let (cluster, client) = start(1).await;
    commit(&client, insert(1, "a")).await;
    sillage_harness::make_certificates(cluster.folder());
    let folder = cluster.folder().display();
    let flags =
        [format!("--ssl-cert={folder}/server.crt"), format!("--ssl-key={folder}/server.key")];
    let mysql = Mysql::start_with(Brand::MariaDb, flags.into()).await;
    let theirs = Db::Mysql(Box::new(mysql.connect(None).await.unwrap().into()));
    let ada = "ada@'127.0.0.1'";
    theirs.run(&format!("CREATE USER {ada} REQUIRE SSL; GRANT ALL ON *.* TO {ada}")).await;
    theirs.run("CREATE DATABASE shop; USE shop").await;
    let add = async |options: &str| {
        let url = format!("mysql://ada@127.0.0.1:{}/shop?{options}", mysql.port());
        cluster.cli(["sync", "add", "out", &url, "--all"]).run().await
    };
    assert_says(add("sslmode=disable").await.failure(), &["Access denied"]);
    assert_says(add(&format!("sslrootcert={folder}/other.crt")).await.failure(), &["certificate"]);
    add(&format!("sslmode=verify-full&sslrootcert={folder}/server.crt")).await.success();
    cluster.cli(["sync", "drop", "out"]).run().await.success();
    add("").await.success();
    assert_eq!(theirs.rows(ALL_OF_T).await, ["1,a"]);
}

/// Passes a connection on. While `is_armed`, it ends at a COMMIT, which the server may yet get.
async fn relay(mut near: TcpStream, port: u16, is_armed: Arc<AtomicBool>, arrives: bool) {
    let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let (mut asked, mut answered) = ([0; 8192], [0; 8192]);
    loop {
        let passed = tokio::select! {
            Ok(n @ 1..) = far.read(&mut answered) => near.write_all(&answered[..n]).await,
            read = near.read(&mut asked) => {
                let Ok(n @ 1..) = read else { return };
                if asked[..n].ends_with(b"\x0bCOMMIT\0") && is_armed.swap(false, SeqCst) {
                    if arrives {
                        far.write_all(&asked[..n]).await.unwrap();
                        assert!(far.read(&mut answered).await.unwrap() > 0);
                    }
                    return;
                }
                far.write_all(&asked[..n]).await
            }
        };
        let Ok(()) = passed else { return };
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_link_that_is_cut_during_a_commit_neither_loses_nor_doubles() {
    let rig = Rig::start(Flavor::Postgres, 1).await;
    for (name, arrives) in [("lost", false), ("unanswered", true)] {
        let (mut pair, port) = (rig.pair(name).await, rig.postgres().port());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        pair.url = pair.url.replace(&format!("127.0.0.1:{port}"), &address);
        let is_armed = Arc::new(AtomicBool::new(false));
        let shared = is_armed.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, port, shared.clone(), arrives));
            }
        });
        // With no key, a row that came twice would show.
        pair.ours.run("CREATE TABLE t (v int)").await;
        pair.add(all()).await;
        is_armed.store(true, SeqCst);
        pair.ours.run("INSERT INTO t VALUES (1)").await;
        pair.assert_rows("SELECT v FROM t", &["1"]).await;
        assert!(!is_armed.load(SeqCst));
    }
}
