//! What a URL means. The newest psql is the oracle: each case says what must happen, and both psql
//! and `sillage source check` are held to it.

use std::{env, fs, path::PathBuf};

use sillage_harness::{Certificate, Port};
use tokio::{
    net::{TcpListener, TcpStream, UnixListener},
    process::Command,
};

use self::Outcome::*;
use super::*;

on_both!(no_default_of_the_server_ends_or_bends_a_session);

const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";
const FOR_DB: &str = "subjectAltName=DNS:db.test";
/// Each user but `postgres` is let in in one way.
const HBA: &str = "
    host all postgres 127.0.0.1/32 trust
    hostssl all only_tls 127.0.0.1/32 trust
    hostnossl all only_plain 127.0.0.1/32 trust
    host all scram 127.0.0.1/32 scram-sha-256
    host all md5 127.0.0.1/32 md5
    host all clear 127.0.0.1/32 password
    hostssl all holder 127.0.0.1/32 cert";
const USERS: &str = "
    SET scram_iterations = 16;
    CREATE USER only_tls SUPERUSER; CREATE USER only_plain SUPERUSER; CREATE USER holder SUPERUSER;
    CREATE USER scram SUPERUSER PASSWORD 's3+cret'; CREATE USER clear SUPERUSER PASSWORD 's3+cret';
    SET password_encryption = md5; CREATE USER md5 SUPERUSER PASSWORD 's3+cret'";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Plain,
    Tls,
    /// With these words in our error.
    Refused(&'static str),
    /// As `Refused`, where psql connects.
    Stricter(&'static str),
}

/// A server with no TLS yet, and a node. For it and for psql, the system trusts only `ca.crt`.
struct Bench {
    postgres: Postgres,
    cluster: Cluster,
    closed: Port,
}

impl Bench {
    async fn start() -> Bench {
        let settings = ["wal_level = logical", "log_connections = on", "max_wal_senders = 20"];
        let postgres = Postgres::start_with(Release::Newest, &settings).await;
        let mut bench =
            Bench { postgres, cluster: Cluster::new(BINARY, 1), closed: Port::reserve() };
        bench.make(&[Certificate::new("ca", "ca").with(AUTHORITY)]);
        bench.make(&[Certificate::new("other", "other").with(AUTHORITY)]);
        bench.postgres.put("ca.crt", bench.read("ca.crt"));
        bench.postgres.connect().await.batch_execute(&format!("{T} {USERS}")).await.unwrap();
        bench.cluster[0].env = bench.system_trust().into();
        bench.cluster.found().await;
        bench
    }

    fn system_trust(&self) -> [(String, String); 2] {
        let folder = self.cluster.folder().display();
        fs::create_dir_all(format!("{folder}/empty")).unwrap();
        [("SSL_CERT_FILE", "ca.crt"), ("SSL_CERT_DIR", "empty")]
            .map(|(name, path)| (name.into(), format!("{folder}/{path}")))
    }

    fn make(&self, certificates: &[Certificate]) {
        certificates.iter().for_each(|certificate| certificate.make(self.cluster.folder()));
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.cluster.folder().join(file)).unwrap()
    }

    /// Has the server show these certificates, of which the first is its own.
    async fn show(&self, chain: &[&str]) {
        let file = format!("{}.crt", chain.join("_"));
        let certificates = chain.iter().map(|name| self.read(&format!("{name}.crt")));
        self.postgres.put(&file, String::from_iter(certificates));
        self.postgres.put("server.key", self.read(&format!("{}.key", chain[0])));
        self.postgres.put("pg_hba.conf", HBA);
        let session = self.postgres.connect().await;
        for setting in ["ssl = on", "ssl_ca_file = 'ca.crt'", &format!("ssl_cert_file = '{file}'")]
        {
            session.batch_execute(&format!("ALTER SYSTEM SET {setting}")).await.unwrap();
        }
        session.batch_execute("SELECT pg_reload_conf()").await.unwrap();
        until("the server to load its certificate", async || {
            let shown = self.postgres.connect().await.query_one("SHOW ssl_cert_file", &[]).await;
            shown.unwrap().get::<_, &str>(0) == file
        })
        .await;
    }

    /// A case is a URL with no scheme, or only its options. `DB` is the server's host, port and
    /// database, and `DIR` the folder of the certificates.
    fn url(&self, case: &str) -> String {
        let case = if case.starts_with('?') { format!("postgres@DB{case}") } else { case.into() };
        format!("postgres://{case}")
            .replace("DB", "127.0.0.1:PORT/postgres")
            .replace("NAMED", "hostaddr=127.0.0.1&sslmode=verify-full&host")
            .replace("ROOT", "sslrootcert=DIR")
            .replace("PORT", &self.postgres.port().to_string())
            .replace("CLOSED", &self.closed.number().to_string())
            .replace("DIR", self.cluster.folder().to_str().unwrap())
    }

    /// Whether psql uses TLS, or why it does not connect.
    async fn psql(&self, url: &str) -> Result<bool, String> {
        let programs = PathBuf::from(env::var_os("SILLAGE_TEST_NEWEST_POSTGRES").unwrap());
        let said = Command::new(programs.join("psql"))
            .env_clear()
            .env("HOME", self.cluster.folder())
            .envs(self.system_trust())
            .args(["-XwAtc", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", url])
            .output();
        let said = within("psql", said).await.unwrap();
        match said.status.success() {
            true => Ok(said.stdout == b"t\n"),
            false => Err(String::from_utf8_lossy(&said.stderr).into()),
        }
    }

    /// Whether a check uses TLS, by the server's log of both kinds of connection, or why it fails.
    async fn check(&self, url: &str) -> Result<bool, String> {
        let before = self.postgres.log().len();
        let said = self.cluster.cli(["source", "check", "shop", url, "--all"]).run().await;
        let printed = format!("{}{}", said.stdout, said.stderr);
        assert!(!printed.replace("client_secret", "").contains("cret"), "{printed}");
        if !said.status.success() {
            said.failure();
            return Err(printed);
        }
        let log = self.postgres.log().split_off(before);
        assert!(log.contains("replication connection authorized"), "{url}: {log}");
        let encrypted = log.matches("SSL enabled").count();
        assert!([0, log.matches("connection authorized").count()].contains(&encrypted), "{log}");
        Ok(encrypted > 0)
    }

    async fn assert(&self, cases: &[(&str, Outcome)]) {
        let mut faults = Vec::new();
        for &(case, expected) in cases {
            let url = self.url(case);
            let (theirs, ours) = (self.psql(&url).await, self.check(&url).await);
            let is_right = match (expected, &theirs, &ours) {
                (Plain, Ok(false), Ok(false)) | (Tls, Ok(true), Ok(true)) => true,
                (Refused(cause), Err(_), Err(said)) | (Stricter(cause), Ok(_), Err(said)) => {
                    said.contains(cause)
                }
                _ => false,
            };
            if !is_right {
                faults
                    .push(format!("{case}: not {expected:?}\n psql: {theirs:?}\n ours: {ours:?}"));
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_sslmode_falls_back_as_in_psql() {
    let bench = Bench::start().await;
    let no_tls = Refused("offers no TLS");
    let cases = [
        ("?sslmode=allow", Plain),
        ("?sslmode=prefer", Plain),
        ("?sslmode=require", no_tls),
        ("?ssl=true", no_tls),
        ("?sslrootcert=system", no_tls),
        ("?sslmode=require&sslnegotiation=direct", Refused("no direct TLS")),
    ];
    bench.assert(&cases).await;

    bench.make(&[Certificate::new("db", "db").by("ca").with(FOR_DB)]);
    bench.show(&["db"]).await;
    let untrusted = Refused("which is not trusted");
    let cases = [
        ("postgres@DB", Tls),
        ("?sslmode=disable", Plain),
        ("?sslmode=allow", Plain),
        ("?sslmode=require", Tls),
        ("?sslmode=", Refused("sslmode cannot be")),
        ("only_tls@DB?sslmode=disable", Refused("pg_hba.conf")),
        ("only_tls@DB?sslmode=allow", Tls),
        ("only_plain@DB?sslmode=prefer", Plain),
        ("only_plain@DB?sslmode=require", Refused("pg_hba.conf")),
        ("?ROOT/ca.crt", Tls),
        ("?ROOT/other.crt", Plain),
        ("only_tls@DB?ROOT/other.crt", untrusted),
        ("?sslmode=require&ROOT/ca.crt", Tls),
        ("?sslmode=require&ROOT/other.crt", untrusted),
        ("?sslmode=require&ROOT/absent.crt", Stricter("absent.crt")),
        ("?sslmode=verify-ca", Refused("no authority")),
        ("?sslmode=verify-ca&ROOT/ca.crt", Tls),
        ("?sslmode=verify-ca&ROOT/other.crt", untrusted),
        ("?sslmode=verify-ca&ROOT/ca.key", Refused("no certificate")),
        ("?sslmode=verify-full&ROOT/ca.crt", Refused("and not for")),
        ("?NAMED=db.test&ROOT/ca.crt&sslsni=0", Tls),
        ("?NAMED=&ROOT/ca.crt", Refused("no name")),
        ("?NAMED=db.test&sslrootcert=system", Tls),
        ("?sslrootcert=system", Refused("and not for")),
        ("?sslrootcert=system&sslmode=require", Refused("too weak")),
        ("?sslmode=require&sslnegotiation=direct", Tls),
        ("?sslnegotiation=direct", Refused("too weak")),
        ("?sslmode=require&ssl_min_protocol_version=TLSv1.3", Tls),
    ];
    bench.assert(&cases).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_certificate_is_trusted_as_in_psql() {
    let bench = Bench::start().await;
    let db = |name| Certificate::new(name, "db.test");
    let authority = |name| Certificate::new(name, name).with(AUTHORITY);
    let fenced = format!("{AUTHORITY}\nnameConstraints=permitted;DNS:elsewhere.test");
    let last = format!("{AUTHORITY},pathlen:0");
    bench.make(&[
        authority("middle").by("ca"),
        authority("fenced").by("ca").with(&fenced),
        authority("last").by("ca").with(&last),
        authority("beyond").by("last"),
        Certificate { days: -1, ..authority("lapsed") },
        Certificate::new("old_root", "old_root"),
        Certificate::new("twin", "ca").with(AUTHORITY),
        Certificate::new("leaf", "leaf").by("ca").with("basicConstraints=CA:FALSE"),
        Certificate::new("old_leaf", "old_leaf").by("ca"),
    ]);
    let (untrusted, misnamed) = (Refused("which is not trusted"), Refused("and not for"));
    let unfit = Refused("may not sign it");
    let wildcard = "subjectAltName=DNS:*.test";
    // Each is shown with its issuers, and checked for db.test against one root.
    let cases: &[(Certificate, &[&str], &str, Outcome)] = &[
        (db("v1").by("ca"), &[], "ca", Tls),
        (Certificate { key: "rsa:2048", ..db("rsa").by("ca") }, &[], "ca", Tls),
        (db("v1_stranger").by("other"), &["other"], "ca", untrusted),
        (db("v1_of_twin").by("twin"), &[], "ca", untrusted),
        (db("v3_of_twin").by("twin").with(FOR_DB), &[], "ca", untrusted),
        (db("v1_deep").by("middle"), &["middle"], "ca", Tls),
        (db("v3_deep").by("middle").with(FOR_DB), &["middle"], "ca", Tls),
        (db("v1_of_old_root").by("old_root"), &[], "old_root", Tls),
        (db("v1_of_leaf").by("leaf"), &["leaf"], "ca", unfit),
        (db("v1_of_old_leaf").by("old_leaf"), &["old_leaf"], "ca", unfit),
        (db("v1_too_deep").by("beyond"), &["beyond", "last"], "ca", unfit),
        (db("v1_fenced").by("fenced"), &["fenced"], "ca", Refused("constraints")),
        (
            db("cn_fenced").by("fenced").with("basicConstraints=CA:FALSE"),
            &["fenced"],
            "ca",
            Refused("constraints"),
        ),
        (db("v3_fenced").by("fenced").with(FOR_DB), &["fenced"], "ca", Refused("NameConstraint")),
        (Certificate { days: -1, ..db("v1_expired").by("ca") }, &[], "ca", Refused("expired")),
        (db("v3_of_lapsed").by("lapsed").with(FOR_DB), &[], "lapsed", Refused("expired")),
        (db("own_v1"), &[], "own_v1", Tls),
        (db("own_root").with(AUTHORITY), &[], "own_root", Tls),
        (db("own_twin").with(AUTHORITY), &[], "own_root", untrusted),
        (
            db("client").by("ca").with("extendedKeyUsage=clientAuth"),
            &[],
            "ca",
            Refused("not for servers"),
        ),
        (Certificate::new("v1_misnamed", "other.test").by("ca"), &[], "ca", misnamed),
        (db("cn_overruled").by("ca").with("subjectAltName=DNS:other.test"), &[], "ca", misnamed),
        (db("cn_beside_ip").by("ca").with("subjectAltName=IP:127.0.0.1"), &[], "ca", Tls),
        (db("wild").by("ca").with(wildcard), &[], "ca", Tls),
    ];
    for &(certificate, issuers, root, expected) in cases {
        bench.make(&[certificate]);
        bench.show(&[&[certificate.name], issuers].concat()).await;
        let case = format!("?NAMED=db.test&ROOT/{root}.crt&application_name={}", certificate.name);
        bench.assert(&[(&case, expected)]).await;
    }
    bench.assert(&[("?NAMED=a.db.test&ROOT/ca.crt", misnamed)]).await;
    bench.show(&["cn_beside_ip"]).await;
    bench.assert(&[("?sslrootcert=system", Tls)]).await;
    for name in ["v1", "rsa"] {
        bench.show(&[name]).await;
        bench.assert(&[("?sslmode=require&ssl_max_protocol_version=TLSv1.2", Tls)]).await;
    }
    bench.show(&["own_root"]).await;
    bench.assert(&[("?NAMED=db.test&sslrootcert=system", untrusted)]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_login_is_made_or_refused_as_in_psql() {
    let bench = Bench::start().await;
    bench.make(&[
        Certificate::new("db", "db").by("ca"),
        Certificate::new("holder", "holder").by("ca"),
        Certificate::new("stranger", "holder").by("other"),
    ]);
    let encrypt = "pkey -in holder.key -aes128 -passout pass:s3cret -out locked.key".split(' ');
    let encrypted =
        Command::new("openssl").current_dir(bench.cluster.folder()).args(encrypt).status();
    assert!(encrypted.await.unwrap().success());
    bench.show(&["db"]).await;
    let (forbidden, unbound) = (Refused("require_auth forbids"), Refused("channel_binding"));
    let cases = [
        ("scram:s3+cret@DB?channel_binding=require", Tls),
        ("scram:s3+cret@DB?channel_binding=disable", Tls),
        ("scram@DB?password=s3+cret&sslmode=disable", Plain),
        ("scram:s3+cret@DB?channel_binding=require&sslmode=disable", unbound),
        ("clear:s3+cret@DB?channel_binding=require", unbound),
        ("?channel_binding=require", unbound),
        ("scram:s4cret@DB", Refused("password authentication failed")),
        ("scram@DB", Refused("there is none")),
        ("scram:s3+cret@DB?require_auth=md5,scram-sha-256", Tls),
        ("md5:s3+cret@DB?require_auth=!password", Tls),
        ("clear:s3+cret@DB", Tls),
        ("clear:s3+cret@DB?require_auth=!password", forbidden),
        ("?require_auth=scram-sha-256", forbidden),
        ("?require_auth=none,!md5", Refused("require_auth cannot be")),
        ("holder@DB?sslcert=DIR/holder.crt&sslkey=DIR/holder.key&sslpassword=s3cret", Tls),
        ("holder@DB", Refused("client certificate")),
        (
            "holder@DB?sslcert=DIR/holder.crt&sslkey=DIR/holder.key&sslcertmode=disable",
            Refused("client certificate"),
        ),
        (
            "holder@DB?sslcert=DIR/stranger.crt&sslkey=DIR/stranger.key",
            Refused("refuses the client certificate"),
        ),
        ("holder@DB?sslcert=DIR/holder.crt&sslkey=DIR/db.key", Refused("not the key of")),
        (
            "holder@DB?sslcert=DIR/holder.crt&sslkey=DIR/locked.key&sslpassword=s3cret",
            Stricter("sslpassword"),
        ),
    ];
    bench.assert(&cases).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn hosts_and_options_are_read_as_in_psql() {
    let bench = Bench::start().await;
    let port = bench.postgres.port();
    let unix = UnixListener::bind(bench.cluster.folder().join(format!(".s.PGSQL.{port}"))).unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = unix.accept().await {
            let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mute = format!("postgres@{},DB?connect_timeout=2", mute.local_addr().unwrap());
    let folder = bench.cluster.folder().to_str().unwrap();
    let escaped = String::from_iter(folder.bytes().map(|byte| format!("%{byte:02x}")));
    let escaped = format!("postgres@{escaped}:PORT/postgres");
    let cases = [
        ("postgres@127.0.0.1:CLOSED,DB", Plain),
        ("postgres@127.0.0.1:CLOSED,DB?load_balance_hosts=random", Plain),
        ("postgres@127.0.0.1:CLOSED,127.0.0.1:CLOSED/postgres", Refused("cannot be reached")),
        (&mute, Plain),
        ("/?host=127.0.0.1,127.0.0.1&port=CLOSED,PORT&user=postgres&dbname=postgres", Plain),
        ("postgres@127.0.0.1:PORT", Plain),
        ("absent@127.0.0.1:CLOSED/absent?port=PORT&user=postgres&dbname=postgres", Plain),
        ("postgres@:PORT/postgres?hostaddr=127.0.0.1", Plain),
        ("postgres@/postgres?host=DIR&port=PORT&sslmode=require", Plain),
        (&escaped, Plain),
        ("?port=PORT,PORT", Refused("different lengths")),
        ("?hostaddr=db.test", Refused("hostaddr cannot be")),
        ("?target_session_attrs=read-write&gssencmode=disable&client_encoding=utf-8", Plain),
        ("?target_session_attrs=standby", Refused("target_session_attrs")),
        ("?keepalives=1&keepalives_idle=30&keepalives_interval=5&tcp_user_timeout=9000", Plain),
        ("?keepalives_count=many", Refused("keepalives_count")),
        ("?options=-c%20work_mem%3D8MB&fallback_application_name=feed", Plain),
        ("?options=-c%20absent%3D1", Refused("absent")),
        ("?application_name=a%00b", Refused("NUL")),
        ("?gssencmode=require", Refused("gssencmode")),
        ("?pgbouncer=true", Refused("pgbouncer")),
        ("?sslcrl=DIR/absent", Stricter("sslcrl")),
        ("?client_encoding=LATIN1", Stricter("client_encoding")),
        ("?oauth_client_secret=s3cret", Stricter("oauth_client_secret")),
        ("?password=s3&cret", Refused("does not read")),
    ];
    bench.assert(&cases).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_source_lands_on_the_primary_and_waits_while_there_is_none() {
    let mut rig = Rig::new(Release::OnPath, 1, &[]).await;
    rig.run(T).await;
    let mut standby = Postgres::start().await;
    standby.put("standby.signal", "");
    standby.restart().await;
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", standby.port(), rig.postgres.port());
    let url = format!("postgres://postgres@{hosts}/postgres");
    let secret = format!("{url}?sslpassword=s3cret");
    rig.cluster.cli(["source", "add", "shop", &secret, "--all"]).run().await.success();
    rig.until_rows("public.t", &["1,a", "2,b"]).await;
    let listed = rig.cluster.cli(["source", "list", "--format", "json"]).run().await;
    assert!(listed.success().contains(&format!("\"{url}\"")), "{}", listed.stdout);

    // A sync goes where it is told, and then objects to a standby.
    rig.run("CREATE SCHEMA copy").await;
    let primary_first = format!("127.0.0.1:{},127.0.0.1:{}", rig.postgres.port(), standby.port());
    for (hosts, wanted, is_standby) in [
        (&hosts, "any", true),
        (&hosts, "primary", false),
        (&hosts, "read-write", false),
        (&primary_first, "standby", true),
        (&primary_first, "read-only", true),
        (&primary_first, "prefer-standby", true),
        (&format!("127.0.0.1:{}", rig.postgres.port()), "prefer-standby", false),
    ] {
        let url = format!("postgres://postgres@{hosts}/postgres?target_session_attrs={wanted}");
        let said = rig.cluster.cli(["--database", "shop", "sync", "check", "copy", &url]);
        let said = said.args(["--table", "t", "--rename-schema", "public=copy"]).run().await;
        let objects = format!("{}{}", said.stdout, said.stderr).contains("the target is a standby");
        assert_eq!((objects, said.status.success()), (is_standby, !is_standby), "{said:?}");
    }

    rig.postgres.kill();
    until_retrying(&rig, "only standbys answer").await;
    rig.restart_postgres().await;
    rig.run("INSERT INTO t VALUES (3, 'c')").await;
    rig.until_rows("public.t", &["1,a", "2,b", "3,c"]).await;
}

async fn until_retrying(rig: &Rig, cause: &str) {
    until(cause, async || {
        let status = rig.status().await;
        assert_ne!(status.state(), JobState::Stopped, "{}", status.last_error);
        status.last_error.contains(cause)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rotated_password_is_picked_up() {
    let mut rig = Rig::new(Release::OnPath, 1, &[]).await;
    rig.run_each(&[T, "CREATE USER ada SUPERUSER PASSWORD 'first'"]).await;
    let hba = "host all postgres 127.0.0.1/32 trust\nhost all ada 127.0.0.1/32 scram-sha-256";
    rig.postgres.put("pg_hba.conf", hba);
    rig.restart_postgres().await;
    let file = rig.cluster.folder().join("password");
    let url = rig.postgres.url().replace("postgres@", "ada@");
    let source = |action| {
        rig.cluster
            .cli(["source", action, "shop", &url, "--all", "--password-file"])
            .arg(&file)
            .run()
    };
    assert!(source("check").await.failure().contains("cannot read the password"));
    fs::write(&file, "first").unwrap();
    source("add").await.success();

    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'ada'";
    rig.run_each(&["ALTER USER ada PASSWORD 'second'", end, "DELETE FROM t WHERE id = 1"]).await;
    until_retrying(&rig, "password authentication failed").await;
    fs::remove_file(&file).unwrap();
    until_retrying(&rig, "cannot read the password").await;
    fs::write(&file, "second").unwrap();
    rig.until_rows("public.t", &["2,b"]).await;
}

async fn no_default_of_the_server_ends_or_bends_a_session(release: Release) {
    let rig = Rig::new(release, 1, &[]).await;
    // The target's default records the settings of the sync's session.
    let limits = "FROM pg_settings WHERE name IN ('statement_timeout', 'lock_timeout', \
        'idle_in_transaction_session_timeout', 'idle_session_timeout', 'transaction_timeout')";
    let setup = format!(
        "CREATE TABLE t (id int PRIMARY KEY, v date); INSERT INTO t VALUES (1, '2026-01-02');
         CREATE USER ada SUPERUSER; CREATE SCHEMA copy;
         CREATE FUNCTION seen() RETURNS text LANGUAGE sql AS $$ SELECT concat_ws(' ', max(setting),
             current_setting('TimeZone'), current_setting('work_mem')) {limits} $$;
         CREATE TABLE copy.t (id int PRIMARY KEY, v date, seen text DEFAULT public.seen());
         ALTER USER ada SET default_transaction_read_only = on"
    );
    rig.run(&setup).await;
    for limit in rig.run(&format!("SELECT name {limits}")).await {
        rig.run(&format!("ALTER USER ada SET {limit} = '1s'")).await;
    }
    let options = "-c DateStyle=German -c TimeZone=Asia/Tokyo -c lock_timeout=1 -c work_mem=5MB";
    let options = options.replace(' ', "%20").replace('=', "%3D");
    let url = rig.postgres.url().replace("postgres@", "ada@");
    let url = format!("{url}?options={options}&application_name=feed");
    let writable = format!("{url}&target_session_attrs=read-write");
    let said = rig.cluster.cli(["source", "check", "shop", &writable, "--table", "t"]).run().await;
    assert!(format!("{}{}", said.stdout, said.failure()).contains("is read-only"), "{said:?}");

    rig.cluster.cli(["source", "add", "shop", &url, "--table", "t"]).run().await.success();
    let sync = ["--database", "shop", "sync", "add", "copy", &url, "--all"];
    rig.cluster.cli(sync).args(["--rename-schema", "public=copy"]).run().await.success();
    rig.run("INSERT INTO t VALUES (2, '2026-03-04')").await;
    rig.until_true("SELECT count(*) = 2 FROM copy.t").await;
    let copied = rig.run("SELECT * FROM copy.t ORDER BY id").await;
    assert_eq!(copied, ["1,2026-01-02,0 UTC 5MB", "2,2026-03-04,0 UTC 5MB"]);

    let kinds = "SELECT count(DISTINCT backend_type) = 2 FROM pg_stat_activity \
        WHERE application_name LIKE 'feed%' AND backend_start < now() - interval '2s'";
    rig.until_true(kinds).await;
    assert!(!rig.postgres.log().contains("timeout"), "{}", rig.postgres.log());
}

/// The kernel's table of sockets shows which timer runs, and in how many hundredths of a second.
#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn both_kinds_of_socket_probe_a_silent_peer() {
    const KEEPALIVE: &str = "02:";
    let rig = Rig::start(Release::OnPath, T).await;
    rig.until_following().await;
    for kind in ["client backend", "walsender"] {
        let ports = format!(
            "SELECT upper(lpad(to_hex(client_port), 4, '0')) FROM pg_stat_activity \
             WHERE application_name LIKE 'sillage%' AND backend_type = '{kind}'"
        );
        let due = eventually("a keepalive timer", async || {
            let port = rig.run(&ports).await.pop()?;
            let ends = format!(":{port} 0100007F:{:04X} 01 ", rig.postgres.port());
            let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
            let timer = sockets.split_once(&ends)?.1.split(' ').nth(1)?;
            u64::from_str_radix(timer.strip_prefix(KEEPALIVE)?, 16).ok()
        });
        assert!(due.await <= 600, "{kind}");
    }
}
