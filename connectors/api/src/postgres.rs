//! Connects to PostgreSQL, for sources and syncs alike. The URL's options have libpq's meanings.

use std::{path::PathBuf, sync::Arc, time::Duration};

use rustls::{
    DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use sillage_proto::{Error, Reason, Result, excerpt, name::TableName};
use tokio_postgres::{Client, Config, config::SslMode};

use crate::Address;

/// Makes every value print in one form, whatever the server's and the user's defaults are.
pub const SETTINGS: [(&str, &str); 7] = [
    ("DateStyle", "ISO,YMD"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("standard_conforming_strings", "on"),
];

/// How much TLS is asked for.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Tls {
    /// None.
    Disable,
    /// If the server has it.
    Prefer,
    /// With any certificate.
    Require,
    /// With a certificate of a known authority.
    VerifyCa,
    /// With one for this host, too.
    VerifyFull,
}

/// What a URL says.
#[derive(Clone)]
pub struct Server {
    /// A name or an address.
    pub host: String,
    /// 5432 unless it names another.
    pub port: u16,
    /// "postgres" unless it names another.
    pub user: String,
    /// Empty if there is none.
    pub password: String,
    /// The database.
    pub database: String,
    /// From `sslmode`.
    pub tls: Tls,
    /// From `sslrootcert`. With none, the public authorities are known.
    pub root: Option<PathBuf>,
}

/// A connection, which closes when this is dropped.
pub struct Connection {
    client: Client,
    task: tokio::task::AbortHandle,
}

impl std::ops::Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl std::ops::DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A failure of PostgreSQL. It is retryable if the server is down, busy or starting, or if the
/// transaction lost to another. The fact `sqlstate` has the server's code, if it gave one.
pub fn error(error: tokio_postgres::Error) -> Error {
    let Some(said) = error.as_db_error() else {
        let cause =
            std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
        return Error::new(
            Reason::Unavailable,
            format!(
                "PostgreSQL cannot be reached ({error}{cause}); check that it runs, and the URL"
            ),
        );
    };
    refusal(said.code().code(), said.message(), said.detail(), said.hint())
}

/// What the server said, as [`error`] gives it.
pub fn refusal(code: &str, message: &str, detail: Option<&str>, hint: Option<&str>) -> Error {
    let passes = ["08", "40", "53", "57", "58", "55P03", "55006", "25006"]
        .iter()
        .any(|start| code.starts_with(start));
    let more: String = detail.into_iter().chain(hint).map(|text| format!(" ({text})")).collect();
    let reason = if passes { Reason::Unavailable } else { Reason::JobFailed };
    Error::new(reason, format!("PostgreSQL says: {message}{more}")).with("sqlstate", code)
}

/// A name as PostgreSQL reads it back.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Server {
    /// Reads a `postgres://` URL.
    pub fn new(address: &Address) -> Result<Server> {
        let (url, path) = (address.url(), address.path());
        let (Some(host), Some(database @ [_, ..])) =
            (url.host_str(), path.as_bytes().strip_prefix(b"/"))
        else {
            return Err(Error::invalid(
                "the URL lacks a host or a database; write postgres://user@host:5432/name",
            ));
        };
        let (mut tls, mut root) = (Tls::Prefer, None);
        for (name, value) in url.query_pairs() {
            match (&*name, &*value) {
                ("sslmode", "disable") => tls = Tls::Disable,
                ("sslmode", "allow" | "prefer") => tls = Tls::Prefer,
                ("sslmode", "require") => tls = Tls::Require,
                ("sslmode", "verify-ca") => tls = Tls::VerifyCa,
                ("sslmode", "verify-full") => tls = Tls::VerifyFull,
                ("sslrootcert", path) => root = (path != "system").then(|| path.into()),
                _ => {
                    let option = excerpt(&format!("{name}={value}"));
                    return Err(Error::invalid(format!(
                        "the URL's option {option} is not known; it takes sslmode and sslrootcert"
                    )));
                }
            }
        }
        Ok(Server {
            host: host.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(5432),
            user: address.user().unwrap_or("postgres".into()),
            password: address.password().unwrap_or_default().into(),
            database: String::from_utf8_lossy(database).into(),
            tls: if root.is_some() && tls == Tls::Require { Tls::VerifyCa } else { tls },
            root,
        })
    }

    /// Connects, with [`SETTINGS`] and no time limits of the server's.
    pub async fn connect(&self) -> Result<Connection> {
        let limits = [("statement_timeout", "0"), ("idle_in_transaction_session_timeout", "0")];
        let options: Vec<_> = SETTINGS
            .iter()
            .chain(&limits)
            .map(|(name, value)| format!("-c {name}={value}"))
            .collect();
        let mut config = Config::new();
        config
            .host(&self.host)
            .port(self.port)
            .user(&self.user)
            .password(&self.password)
            .dbname(&self.database);
        config
            .application_name("sillage")
            .options(options.join(" "))
            .connect_timeout(Duration::from_secs(10));
        config
            .keepalives_idle(Duration::from_secs(15))
            .keepalives_interval(Duration::from_secs(5))
            .keepalives_retries(3);
        config.ssl_mode(match self.tls {
            Tls::Disable => SslMode::Disable,
            Tls::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        let connecting =
            config.connect(tokio_postgres_rustls::MakeRustlsConnect::new(self.tls_config()?));
        let silent = |_| {
            Error::new(
                Reason::Unavailable,
                "PostgreSQL does not answer; check that it runs, and the URL",
            )
        };
        let (client, connection) = tokio::time::timeout(Duration::from_secs(20), connecting)
            .await
            .map_err(silent)?
            .map_err(error)?;
        Ok(Connection { client, task: tokio::spawn(connection).abort_handle() })
    }

    /// Checks as much of the server as `sslmode` asks for.
    pub fn tls_config(&self) -> Result<rustls::ClientConfig> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::new(
                Reason::JobFailed,
                format!("sslrootcert cannot be used ({cause}); give every node that PEM file"),
            )
        };
        let mut roots = RootCertStore::empty();
        match &self.root {
            None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
            Some(path) => {
                _ = roots.add_parsable_certificates(
                    CertificateDer::pem_file_iter(path).map_err(|e| unusable(&e))?.flatten(),
                )
            }
        }
        #[expect(deprecated, reason = "the other provider needs cmake to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let full = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(|e| unusable(&e))?;
        let builder = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|e| unusable(&e))?;
        let verifier = Verifier {
            full,
            checks_authority: self.tls >= Tls::VerifyCa,
            checks_name: self.tls == Tls::VerifyFull,
        };
        Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }
}

impl Connection {
    /// As [`End::identity`](crate::End::identity) has it.
    pub async fn identity(&self) -> Result<String> {
        let sql = "SELECT 'postgres:' || system_identifier || ':' || current_database() FROM pg_control_system()";
        self.query_one(sql, &[]).await.and_then(|row| row.try_get(0)).map_err(error)
    }

    /// The tables above and below these, by partitioning or inheritance, as "schema.table".
    pub async fn relatives(&self, tables: &[TableName]) -> Result<Vec<String>> {
        let sql = "
            WITH RECURSIVE own(oid) AS (
                SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                JOIN unnest($1::text[], $2::text[]) w(s, t)
                    ON nspname = s::name AND relname = t::name),
            up(oid) AS (TABLE own UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = oid),
            down(oid) AS (
                TABLE own UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = oid)
            SELECT nspname::text, relname::text FROM (TABLE up UNION TABLE down EXCEPT TABLE own) k
            JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace";
        let (schemas, tables): (Vec<_>, Vec<_>) =
            tables.iter().map(|name| (&name.schema, &name.table)).unzip();
        let name = |row: &tokio_postgres::Row| {
            Ok(TableName::new(row.try_get::<_, &str>(0)?, row.try_get::<_, &str>(1)?).to_string())
        };
        let rows = self.query(sql, &[&schemas, &tables]).await.map_err(error)?;
        rows.iter().map(|row| name(row).map_err(error)).collect()
    }
}

/// Checks as much of a certificate as `sslmode` asks for.
#[derive(Debug)]
struct Verifier {
    full: Arc<WebPkiServerVerifier>,
    checks_authority: bool,
    checks_name: bool,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        use rustls::{CertificateError::*, Error::InvalidCertificate};
        match self.full.verify_server_cert(own, chain, name, ocsp, now) {
            Err(InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if !self.checks_name =>
            {
                Ok(ServerCertVerified::assertion())
            }
            Err(_) if !self.checks_authority => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.full.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.full.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.full.supported_verify_schemes()
    }
}
