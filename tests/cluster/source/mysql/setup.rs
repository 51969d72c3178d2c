//! What `check` finds, and how a source logs in.

use sillage_harness::Certificate;

use super::*;

on!(mariadb mysql_8_4: [the_statements_that_check_gives_mend_what_it_finds, a_source_logs_in_as_a_sync_does,
    a_certificate_that_is_made_as_the_manual_says_is_verified]);

async fn the_statements_that_check_gives_mend_what_it_finds(brand: Brand) {
    let flags = ["--binlog-format=MIXED", "--binlog-row-image=MINIMAL", "--binlog-ignore-db=shop"];
    let mut rig = Rig::new(brand, 1, &flags).await;
    rig.run(&format!("{T} CREATE USER cdc@'127.0.0.1'; GRANT INSERT ON shop.* TO cdc@'127.0.0.1'"))
        .await;
    let url = rig.mysql.url_of("shop").replace("root@", "cdc@");
    let job = Job {
        database: "shop".into(),
        name: "shop".into(),
        connection: Some(Connection { url, password: None }),
        kind: Some(job::Kind::Source(SourceSettings { all: true, ..Default::default() })),
    };
    let problems = rig.client.check_job(job.clone()).await.unwrap().problems;
    assert_eq!(problems.len(), 4, "{problems:?}");
    for problem in problems {
        rig.run(problem.fix.split("; --").next().unwrap()).await;
    }
    let problems = rig.client.check_job(job.clone()).await.unwrap().problems;
    assert!(problems.len() == 1 && problems[0].fix.contains("binlog_ignore_db"), "{problems:?}");
    rig.mysql.flags.retain(|flag| !flags.contains(&&flag[..]));
    rig.restart_mysql().await;

    let before = rig.run("SHOW BINARY LOGS").await;
    rig.run("SET GLOBAL read_only = ON").await;
    assert_eq!(rig.client.add_job(job).await.unwrap().problems, []);
    rig.assert_streamed().await;
    assert_eq!(rig.run("SHOW BINARY LOGS").await.len(), before.len());

    rig.run("REVOKE ALL, GRANT OPTION FROM cdc@'127.0.0.1'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc@'127.0.0.1'")
        .await;
    rig.run_unseen("INSERT INTO t VALUES (3, 'c')").await;
    until("the row", async || rig.history("t").await == ["insert 3,c"]).await;
    let refused = rig.cluster.cli(["verify", "shop"]).run().await;
    assert!(refused.failure().contains("denied"), "{}", refused.stderr);
    assert_eq!(rows(&rig.client, "shop.t").await.len(), 3);
}

async fn a_source_logs_in_as_a_sync_does(brand: Brand) {
    let keys = tempfile::tempdir().unwrap();
    sillage_harness::make_certificates(keys.path());
    let folder = keys.path().display();
    let flags =
        [format!("--ssl-cert={folder}/server.crt"), format!("--ssl-key={folder}/server.key")];
    let rig = Rig::new(brand, 1, &[&flags[0], &flags[1]]).await;
    let (user, password) = ("cdc@'127.0.0.1'", "a p@ssword/that is longer than its nonce");
    rig.run(&format!(
        "{T} CREATE USER {user} IDENTIFIED BY '{password}'; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ))
    .await;
    let file = keys.path().join("password");
    std::fs::write(&file, format!("{password}\n")).unwrap();
    // With its cache empty, MySQL wants the password itself.
    let source = async |action: &str, options: &str| {
        rig.run("FLUSH PRIVILEGES").await;
        let url = format!("mariadb://cdc@127.0.0.1:{}/shop?{options}", rig.mysql.port());
        rig.cluster
            .cli(["source", action, "shop", &url, "--all", "--password-file"])
            .arg(&file)
            .run()
            .await
    };
    source("check", "sslmode=disable").await.success();
    rig.run(&format!("ALTER USER {user} REQUIRE SSL")).await;
    assert!(source("check", "sslmode=disable").await.failure().contains("Access denied"));
    source("check", "").await.success();
    assert!(
        source("check", &format!("sslrootcert={folder}/other.crt"))
            .await
            .failure()
            .contains("certificate")
    );
    source("add", &format!("sslrootcert={folder}/server.crt")).await.success();
    rig.run("INSERT INTO t VALUES (3, 'c')").await;
    rig.assert_streamed().await;
}

/// It has no extensions, and the host in its common name.
async fn a_certificate_that_is_made_as_the_manual_says_is_verified(brand: Brand) {
    let keys = tempfile::tempdir().unwrap();
    for name in ["ca", "other"] {
        Certificate::new(name, name).with("basicConstraints=critical,CA:TRUE").make(keys.path());
    }
    Certificate::new("db", "localhost").by("ca").make(keys.path());
    let folder = keys.path().display();
    let flags = [format!("--ssl-cert={folder}/db.crt"), format!("--ssl-key={folder}/db.key")];
    let rig = Rig::new(brand, 1, &[&flags[0], &flags[1]]).await;
    rig.run(T).await;
    let check = async |host: &str, root: &str, mode: &str| {
        let port = rig.mysql.port();
        let url =
            format!("mysql://root@{host}:{port}/shop?sslmode={mode}&sslrootcert={folder}/{root}");
        rig.cluster.cli(["source", "check", "shop", &url, "--all"]).run().await
    };
    check("localhost", "ca.crt", "verify-full").await.success();
    check("127.0.0.1", "ca.crt", "verify-ca").await.success();
    let misnamed = check("127.0.0.1", "ca.crt", "verify-full").await;
    assert!(misnamed.failure().contains("MySQL's certificate is for"));
    assert!(
        check("localhost", "other.crt", "verify-ca").await.failure().contains("is not trusted")
    );
}
