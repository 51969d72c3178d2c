//! TLS, logins and rights on the Kafka port.

use super::*;
use crate::security::Ca;

pub const PASSWORD: &str = "corr=ct,horse";

/// One node with TLS, where "ann" may read the topic, which has one record, and "eve" may not. Gives the CA's file too.
pub async fn secure() -> (Cluster, Client, String) {
    let mut cluster = Cluster::new(BINARY, 1);
    let ca = Ca::make(&cluster, "certs").await;
    ca.equip(&mut cluster[0]);
    cluster[0].serve_kafka();
    cluster.found().await;
    let admin = ca.admin(&cluster[0]);
    commit(&admin, captured_table("t")).await;
    let users = ["ann", "bob", "eve"]
        .iter()
        .fold(tx(), |all, user| all.create_user(user).set_password(user, PASSWORD));
    commit(
        &admin,
        ["ann", "bob"].iter().fold(users, |all, user| all.grant(&RIGHTS, Some("t"), user)),
    )
    .await;
    admin.add_topics(["t"], TopicSettings::default()).await.unwrap();
    until("the topic", async || admin.list_topics().await.unwrap()[0].ready).await;
    commit(&admin, insert(1, "secret")).await;
    (cluster, admin, ca.file("ca.crt").display().to_string())
}

const RIGHTS: [Privilege; 1] = [Privilege::Select];

#[tokio::test]
#[ignore = "needs kcat"]
async fn only_those_who_may_read_a_table_read_its_topic() {
    let (cluster, admin, ca) = secure().await;
    let tls = Kcat::of(&cluster).set(format!("ssl.ca.location={ca}"));
    let login = |protocol: &str, mechanism: &str, user: &str, password: &str| {
        let settings = [
            ("security.protocol", protocol),
            ("sasl.mechanism", mechanism),
            ("sasl.username", user),
            ("sasl.password", password),
        ];
        settings.iter().fold(tls.clone(), |kcat, (name, value)| kcat.set(format!("{name}={value}")))
    };
    let [ann, bob, eve] =
        ["ann", "bob", "eve"].map(|user| login("SASL_SSL", "SCRAM-SHA-256", user, PASSWORD));
    let refusal = async |kcat: &Kcat, args: &[&str]| {
        kcat.run(&[&["-m", "2", "-e"], args].concat()).await.unwrap_err()
    };
    let read = ["-C", "-t", TOPIC];
    assert_eq!(described(&ann.read_as("hers", TOPIC).await), ["c 1,secret"]);
    assert_eq!(login("SASL_SSL", "PLAIN", "ann", PASSWORD).read(TOPIC).await.len(), 1);

    assert!(refusal(&eve, &read).await.contains("Topic authorization failed"));
    assert!(eve.run(&["-L"]).await.unwrap().contains(" 0 topics"));
    assert!(refusal(&bob, &["-G", "hers", TOPIC]).await.contains("Group authorization failed"));
    refusal(&tls.clone().set("security.protocol=SSL"), &read).await;
    assert!(cluster[0].log().contains("needs a login"));
    refusal(&tls, &read).await;
    refusal(&login("SASL_PLAINTEXT", "PLAIN", "ann", PASSWORD), &read).await;
    for (mechanism, user) in
        [("PLAIN", "bob"), ("SCRAM-SHA-256", "bob"), ("SCRAM-SHA-256", "nobody")]
    {
        refusal(&login("SASL_SSL", mechanism, user, "wrong"), &read).await;
    }

    // A reader that waits gets nothing that is written once its right is gone.
    let out = cluster.folder().join("out");
    let mut reader = ann.command(&["-C", "-u", "-t", TOPIC]);
    let mut reader = reader
        .stderr(std::process::Stdio::null())
        .stdout(std::fs::File::create(&out).unwrap())
        .spawn()
        .unwrap();
    let printed = || std::fs::read_to_string(&out).unwrap();
    until("the first record", async || printed().contains("secret")).await;
    commit(&admin, tx().revoke(&RIGHTS, Some("t"), "ann")).await;
    commit(&admin, insert(2, "later")).await;
    assert!(!within("the reader to fail", reader.wait()).await.unwrap().success());
    assert!(!printed().contains("later"));
}

#[tokio::test]
async fn a_port_beyond_loopback_needs_tls() {
    let mut cluster = Cluster::new(BINARY, 1);
    cluster[0].flag("--kafka-listen", "0.0.0.0:0").spawn();
    assert!(!cluster[0].exited().await.success());
    let log = cluster[0].log();
    assert!(log.contains("beyond loopback needs TLS and a password"), "{log}");
}
