//! TLS and logins on all three ports. Every node here has a certificate of the CA `ours`.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        self, ClientConfig, RootCertStore,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use sillage_harness::Node;

use crate::support::*;

const PASSWORD: &str = "correct horse";
/// How a client of HTTP/2 begins.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// A folder of `sillage certs`, with a certificate for nodes, `tls`, and one for callers, `app`.
pub struct Ca(PathBuf);

/// A certificate and its key.
type Identity = Option<(PathBuf, PathBuf)>;

impl Ca {
    pub async fn make(cluster: &Cluster, name: &str) -> Ca {
        let folder = cluster.folder().join(name);
        cluster.cli(["certs"]).arg(&folder).run().await.success();
        cluster.cli(["certs", "--client", "app"]).arg(&folder).run().await.success();
        Ca(folder)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn identity(&self, name: &str) -> Identity {
        Some((self.file(&format!("{name}.crt")), self.file(&format!("{name}.key"))))
    }

    pub fn equip(&self, node: &mut Node) {
        for (flag, file) in
            [("--tls-cert", "tls.crt"), ("--tls-key", "tls.key"), ("--tls-ca", "ca.crt")]
        {
            node.flag(flag, self.file(file).display());
        }
        node.env.push(("SILLAGE_ADMIN_PASSWORD".into(), PASSWORD.into()));
    }

    fn client(&self, node: &Node, identity: Identity) -> sillage_client::Builder {
        let builder = Client::builder([node.endpoint()]).tls_ca(self.file("ca.crt"));
        identity.into_iter().fold(builder, |builder, (cert, key)| builder.tls_identity(cert, key))
    }

    pub fn admin(&self, node: &Node) -> Client {
        let builder = self.client(node, self.identity("app")).password("admin", PASSWORD);
        builder.retry_for(sillage_harness::PATIENCE).build().unwrap()
    }

    /// Trusts this CA.
    fn config(&self, identity: Identity) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&self.file("ca.crt"))).unwrap();
        #[expect(deprecated, reason = "the other provider needs cmake to build")]
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let Some((cert, key)) = identity else { return config.with_no_client_auth() };
        let key = PrivateKeyDer::from_pem_file(key).unwrap();
        config.with_client_auth_cert(vec![certificate(&cert)], key).unwrap()
    }

    async fn connect(
        &self,
        address: &str,
        identity: Identity,
    ) -> std::io::Result<tokio_rustls::client::TlsStream<TcpStream>> {
        let connector = TlsConnector::from(Arc::new(self.config(identity)));
        connector.connect("localhost".try_into().unwrap(), TcpStream::connect(address).await?).await
    }

    /// Logs in to the SQL port and runs a query, or says why not.
    async fn sql(
        &self,
        node: &Node,
        mode: SslMode,
        identity: Identity,
        password: &str,
    ) -> Result<(), String> {
        let mut config = tokio_postgres::Config::new();
        config
            .host("127.0.0.1")
            .port(node.sql_port())
            .user("admin")
            .password(password)
            .ssl_mode(mode);
        let connected = config.connect(MakeRustlsConnect::new(self.config(identity))).await;
        let (client, connection) = connected.map_err(|error| format!("{error:?}"))?;
        tokio::spawn(connection);
        assert_eq!(client.query_one("SELECT 'x'", &[]).await.unwrap().get::<_, &str>(0), "x");
        Ok(())
    }
}

fn certificate(path: &Path) -> CertificateDer<'static> {
    CertificateDer::from_pem_file(path).unwrap()
}

async fn secure(nodes: usize, asks_for_certificates: bool) -> (Cluster, Ca) {
    let mut cluster = Cluster::new(BINARY, nodes);
    let ours = Ca::make(&cluster, "ours").await;
    for node in &mut cluster.nodes {
        ours.equip(node);
        if asks_for_certificates {
            node.flag("--tls-client-ca", ours.file("ca.crt").display());
        }
    }
    cluster.found().await;
    (cluster, ours)
}

async fn try_once(builder: sillage_client::Builder) -> Result<(), String> {
    let client = builder.retry_for(Duration::ZERO).build().unwrap();
    client.list_databases().await.map(drop).map_err(|error| error.message)
}

#[track_caller]
fn assert_refused(result: Result<(), String>, cause: &str) {
    assert!(
        result.as_ref().is_err_and(|message| message.contains(cause)),
        "{result:?} lacks {cause:?}"
    );
}

#[tokio::test]
async fn the_api_port_turns_away_no_login_a_wrong_one_and_another_ca() {
    let (cluster, ours) = secure(1, true).await;
    let (node, theirs) = (&cluster[0], Ca::make(&cluster, "theirs").await);
    let (app, right) = (
        || ours.client(node, ours.identity("app")),
        |builder: sillage_client::Builder| builder.password("admin", PASSWORD),
    );
    try_once(right(app())).await.unwrap();
    assert_refused(try_once(app()).await, "needs a login");
    assert_refused(try_once(app().password("admin", "wrong")).await, "is wrong");
    assert_refused(try_once(app().token("not-the-token-of-anyone")).await, "is wrong");
    assert_refused(try_once(right(Client::builder([node.endpoint()]))).await, "only TLS");
    assert_refused(try_once(right(ours.client(node, None))).await, "for a certificate");
    assert_refused(
        try_once(right(ours.client(node, theirs.identity("app")))).await,
        "no Sillage node",
    );
    assert_refused(
        try_once(right(theirs.client(node, ours.identity("app")))).await,
        "UnknownIssuer",
    );

    let login = String::from("Authorization: Basic YWRtaW46Y29ycmVjdCBob3JzZQ==");
    for line in ["GET /metrics", "POST /sillage.v1.ClusterService/GetStatus"] {
        let status = async |identity, login: &str| {
            let socket = ours.connect(&node.endpoint(), identity).await.ok()?;
            let headers = ["Host: localhost", "Content-Type: application/json", login];
            Some(Http::over(socket, line, &headers, "").await?.status)
        };
        assert_eq!(status(ours.identity("app"), &login).await, Some(200));
        assert_eq!(status(ours.identity("app"), "Accept: */*").await, Some(401));
        assert_eq!(
            status(ours.identity("app"), "Authorization: Basic YWRtaW46eA==").await,
            Some(401)
        );
        assert_eq!(status(None, &login).await, Some(401));
        assert_eq!(status(theirs.identity("app"), &login).await, None);
        assert_eq!(Http::send(node, line, &[&login], "").await.status, 401);
    }
    assert_eq!(Http::get(node, "/readyz", &[]).await.status, 200);
}

#[tokio::test]
async fn the_sql_port_turns_away_no_password_a_wrong_one_and_another_ca() {
    let (cluster, ours) = secure(1, true).await;
    let (node, theirs) = (&cluster[0], Ca::make(&cluster, "theirs").await);
    let (app, tls) = (|| ours.identity("app"), SslMode::Require);
    ours.sql(node, tls, app(), PASSWORD).await.unwrap();
    assert_refused(ours.sql(node, tls, app(), "").await, "password authentication failed");
    assert_refused(ours.sql(node, tls, app(), "wrong").await, "password authentication failed");
    assert_refused(ours.sql(node, SslMode::Disable, app(), PASSWORD).await, "only TLS");
    assert_refused(ours.sql(node, tls, None, PASSWORD).await, "for a certificate");
    assert!(ours.sql(node, tls, theirs.identity("app"), PASSWORD).await.is_err());
    assert_refused(theirs.sql(node, tls, app(), PASSWORD).await, "UnknownIssuer");
}

#[tokio::test]
async fn the_peer_port_takes_only_a_nodes_certificate_of_its_own_ca() {
    let (cluster, ours) = secure(1, false).await;
    let (address, theirs) = (cluster[0].peer_address(), Ca::make(&cluster, "theirs").await);
    // A server that takes the connection answers with its own settings, a frame of type 4.
    async fn speaks(mut socket: impl AsyncReadExt + AsyncWriteExt + Unpin) -> bool {
        let mut frame = [0; 9];
        socket.write_all(PREFACE).await.is_ok()
            && socket.read_exact(&mut frame).await.is_ok()
            && frame[3] == 4
    }
    for (identity, passes) in [
        (ours.identity("tls"), true),
        (None, false),
        (ours.identity("app"), false),
        (theirs.identity("tls"), false),
    ] {
        let socket = ours.connect(&address, identity.clone()).await.unwrap();
        assert_eq!(within("an answer", speaks(socket)).await, passes, "{identity:?}");
    }
    assert!(!within("an answer", speaks(TcpStream::connect(&address).await.unwrap())).await);
}

#[tokio::test]
async fn a_cluster_under_tls_grows_syncs_and_changes_its_ca_without_a_restart() {
    let (mut cluster, ours) = secure(3, true).await;
    let client = ours.admin(&cluster[1]);
    commit(&client, captured_table("t").insert("t", [row![1, "a"]])).await;
    client.create_database("copy").await.unwrap();

    let (next, old) = (Ca::make(&cluster, "next").await, certificate(&ours.file("tls.crt")));
    let shown = async |node: &Node, ca: &Ca| {
        let socket = ca.connect(&node.endpoint(), None).await.ok()?;
        Some(socket.get_ref().1.peer_certificates()?[0].clone())
    };
    let trusting_old = Ca(cluster.folder().join("old"));
    fs::create_dir(&trusting_old.0)
        .and_then(|()| fs::copy(ours.file("ca.crt"), trusting_old.file("ca.crt")))
        .unwrap();
    // A key that does not fit the certificate, as between two copies, changes nothing.
    fs::copy(next.file("tls.key"), ours.file("tls.key")).unwrap();
    until("a warning", async || {
        assert_eq!(shown(&cluster[0], &trusting_old).await.as_ref(), Some(&old));
        cluster[0].log().contains("the old certificates stay in use")
    })
    .await;
    // Nor does one that the peers would refuse.
    fs::copy(next.file("tls.crt"), ours.file("tls.crt")).unwrap();
    until("a warning", async || {
        assert_eq!(shown(&cluster[0], &trusting_old).await.as_ref(), Some(&old));
        cluster[0].log().contains("stay in use: peers would refuse")
    })
    .await;
    fs::copy(next.file("ca.crt"), ours.file("ca.crt")).unwrap();
    let new = Some(certificate(&next.file("tls.crt")));
    for node in &cluster.nodes {
        until("the new certificate", async || shown(node, &next).await == new).await;
    }
    commit(&client, insert(2, "b")).await;

    let joiner = add_joiner(&mut cluster);
    next.equip(&mut cluster[joiner]);
    cluster[joiner].start().await;
    let client = next.admin(&cluster[joiner]);
    commit(&client, insert(3, "c")).await;
    next.sql(&cluster[0], SslMode::Require, next.identity("app"), PASSWORD).await.unwrap();

    let url = format!(
        "sillage://admin:correct%20horse@{}/copy?sslrootcert={}",
        cluster[joiner].endpoint(),
        next.file("ca.crt").display()
    );
    let add = cluster[joiner].cli(["sync", "add", "copy", &url, "--all"]);
    add.env("SILLAGE_TLS_CA", next.file("ca.crt"))
        .env("SILLAGE_PASSWORD", PASSWORD)
        .run()
        .await
        .success();
    assert_eq!(rows(&client.with_database("copy"), "t").await, ["1,a", "2,b", "3,c"]);
}

#[tokio::test]
async fn beyond_loopback_a_node_needs_tls_and_a_password_or_to_be_told_otherwise() {
    let mut cluster = Cluster::new(BINARY, 1);
    let ours = Ca::make(&cluster, "ours").await;
    let data = cluster[0].data.clone();
    let serve = |cluster: &Cluster, open: &str| {
        let address = |flag| if flag == open { "0.0.0.0:0" } else { "127.0.0.1:0" };
        let ports = ["--listen", "--peer-listen", "--sql-listen"].map(|flag| [flag, address(flag)]);
        cluster
            .cli(["serve", "--peer-address", "127.0.0.1:1", "--data"])
            .arg(&data)
            .args(ports.concat())
    };
    let with_tls = |serve: sillage_harness::Cli| {
        serve
            .env("SILLAGE_TLS_CERT", ours.file("tls.crt"))
            .env("SILLAGE_TLS_KEY", ours.file("tls.key"))
            .env("SILLAGE_TLS_CA", ours.file("ca.crt"))
    };
    let lacks = async |serve: sillage_harness::Cli| {
        let output = serve.run().await;
        assert!(output.failure().contains("--insecure"), "{output:?}");
        ["sillage certs", "SILLAGE_ADMIN_PASSWORD"].map(|advice| output.stderr.contains(advice))
    };
    assert_eq!(lacks(serve(&cluster, "--listen")).await, [true, true]);
    assert_eq!(lacks(serve(&cluster, "--peer-listen")).await, [true, false]);
    assert_eq!(
        lacks(serve(&cluster, "--sql-listen").env("SILLAGE_ADMIN_PASSWORD", "x")).await,
        [true, false]
    );
    assert_eq!(lacks(with_tls(serve(&cluster, "--sql-listen"))).await, [false, true]);

    // With data, it is the stored secret that counts.
    cluster[0].start().await;
    cluster[0].stop().await;
    assert_eq!(lacks(with_tls(serve(&cluster, "--listen"))).await, [false, true]);
    let comes_up = async |serve: sillage_harness::Cli| {
        let mut node = serve.spawn();
        let mut lines = tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(
            node.stderr.take().unwrap(),
        ));
        while !within("a line", lines.next_line())
            .await
            .unwrap()
            .expect("a node that runs")
            .contains("INFO ready")
        {}
        node.kill().await.unwrap();
    };
    comes_up(serve(&cluster, "--listen").arg("--insecure")).await;
    comes_up(with_tls(serve(&cluster, "--listen")).env("SILLAGE_ADMIN_PASSWORD", "first")).await;
    comes_up(with_tls(serve(&cluster, "--listen"))).await;

    cluster[0].flag("--admin-password", "second").start().await;
    let log_in =
        |password| try_once(Client::builder(cluster.endpoints()).password("admin", password));
    log_in("first").await.unwrap();
    assert_refused(log_in("second").await, "is wrong");
}

#[tokio::test]
async fn failed_logins_shut_out_new_connections_of_that_user_on_both_ports() {
    let (cluster, ours) = secure(1, false).await;
    let (node, open) = (&cluster[0], ours.admin(&cluster[0]));
    open.list_databases().await.unwrap();
    let is_limited = |result: Result<(), String>| {
        result.is_err_and(|message| message.contains("too many logins"))
    };
    let grpc =
        async |user, password| try_once(ours.client(node, None).password(user, password)).await;
    until("the limit", async || is_limited(grpc("admin", "guess").await)).await;
    // One more try comes free every few seconds, and a wrong one uses it up.
    until("the right password to be refused too", async || {
        assert!(ours.sql(node, SslMode::Require, None, "guess").await.is_err());
        is_limited(grpc("admin", PASSWORD).await)
            && is_limited(ours.sql(node, SslMode::Require, None, PASSWORD).await)
    })
    .await;
    assert_refused(grpc("ada", "guess").await, "is wrong");
    open.list_databases().await.unwrap();
    until("the limit to pass", async || grpc("admin", PASSWORD).await.is_ok()).await;
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_and_strangers_lose_their_seats() {
    let mut cluster = Cluster::new(BINARY, 1);
    cluster[0].flag("--max-connections", 4).start().await;
    let client = cluster.client();
    client.list_databases().await.unwrap();
    let mut silent = Vec::new();
    for _ in 0..8 {
        let mut socket = TcpStream::connect(cluster[0].endpoint()).await.unwrap();
        // The first speaks, but never logs in.
        socket.write_all(if silent.is_empty() { PREFACE } else { b"" }).await.unwrap();
        silent.push(socket);
    }
    until("a warning", async || cluster[0].log().contains("--max-connections")).await;
    client.list_databases().await.unwrap();
    for socket in &mut silent {
        let _ = within("the node to hang up", socket.read_to_end(&mut Vec::new())).await;
    }
    cluster.client().list_databases().await.unwrap();
}

#[tokio::test]
async fn a_certificate_that_is_about_to_expire_is_a_problem_and_renewing_keeps_its_hosts() {
    let (cluster, ours) = secure(1, false).await;
    let (client, certs) = (ours.admin(&cluster[0]), || cluster.cli(["certs"]).arg(&ours.0));
    let problems = async || client.overview().await.unwrap().problems;
    certs().args(["--host", "db.test,10.1.2.3", "--days", "3"]).run().await.success();
    until("a warning", async || {
        problems().await.iter().any(|one| one.cause.contains("certificate expires"))
    })
    .await;
    let renewed = certs().run().await;
    assert!(
        renewed
            .stderr
            .starts_with("For 10.1.2.3, 127.0.0.1, ::1, db.test, localhost, sillage-peer\n"),
        "{renewed:?}"
    );
    until("no warning", async || problems().await.is_empty()).await;
}

#[tokio::test]
async fn guesses_are_limited_with_no_leader_too() {
    let (mut cluster, ours) = secure(2, false).await;
    cluster[1].kill();
    let guess = async || {
        let client =
            ours.client(&cluster[0], None).password("admin", "guess").retry_for(Duration::ZERO);
        client.build().unwrap().status().await.unwrap_err().message
    };
    let answers = futures_util::future::join_all((0..20).map(|_| guess())).await;
    assert!(answers.iter().any(|answer| answer.contains("too many logins")), "{answers:?}");
}

#[tokio::test]
async fn a_killed_node_that_finds_no_peer_still_knows_a_new_secret() {
    const TOKEN: &str = "a-token-of-some-length";
    let (mut cluster, client) = start(2).await;
    let list = cluster[0].data.join("data-1/state/current");
    let before = std::fs::read(&list).unwrap();
    commit(&client, tx().set_token("admin", TOKEN)).await;
    until("the tables to be synced", async || std::fs::read(&list).unwrap() != before).await;
    (0..2).for_each(|node| cluster[node].kill());
    cluster[0].spawn();
    let alone = || Client::builder(&cluster.endpoints()[..1]).retry_for(Duration::ZERO);
    let (known, stranger) = (alone().token(TOKEN).build().unwrap(), alone().build().unwrap());
    until("the node to answer", async || known.status().await.is_ok()).await;
    assert!(stranger.status().await.is_err());
}

#[tokio::test]
#[ignore = "needs root, to act as another user"]
async fn a_peer_port_with_no_tls_is_closed_to_other_users_of_the_machine() {
    let (mut cluster, client) = start(3).await;
    let stranger = cluster.add();
    let (folder, endpoint) = (tempfile::tempdir().unwrap(), cluster[0].endpoint());
    std::os::unix::fs::chown(&folder, Some(65534), None).unwrap();
    let node = &mut cluster[stranger];
    // That user may not be able to reach the build.
    node.binary = folder.path().join("sillage");
    std::fs::copy(BINARY, &node.binary).unwrap();
    node.data = folder.path().join("data");
    node.prefix = names(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]);
    node.flag("--join", endpoint).spawn();
    let is_refused =
        |node: &sillage_harness::Node| node.log().contains("does not belong to this node's user");
    until("a refusal", async || cluster.nodes.iter().any(is_refused)).await;
    assert_eq!(client.status().await.unwrap().nodes.len(), 3);

    // Nor does a member send anything to a port that such a user listens on.
    let node = &mut cluster[stranger];
    node.kill();
    node.flags = names(["--standby", "--insecure"]);
    node.spawn();
    let address = node.peer_address();
    until("its port", async || tokio::net::TcpStream::connect(&address).await.is_ok()).await;
    let added = cluster.cli(["member", "add", &address]).run().await;
    assert!(added.failure().contains("no node answers"));
}
