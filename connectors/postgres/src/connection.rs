//! Connects to PostgreSQL, for sources and syncs alike. The URL's options mean what they do in
//! libpq.

use std::{path::PathBuf, sync::Arc, time::Duration};

use rustls::{
    DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use sillage_connector::{Address, fatal, join, retry};
use sillage_proto::{Error, Reason, Result, excerpt, name::TableName};
use tokio_postgres::{Client, Config, Row, config::SslMode, types::FromSql};

/// Session settings that make every value print in one form, whatever the defaults of the server
/// and the user.
pub const SETTINGS: [(&str, &str); 7] = [
    ("DateStyle", "ISO,YMD"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("standard_conforming_strings", "on"),
];

/// The URL's `sslmode`, from the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Tls {
    /// No TLS.
    Disable,
    /// TLS if the server offers it.
    Prefer,
    /// TLS, with any certificate.
    Require,
    /// TLS, with a certificate from a trusted authority.
    VerifyCa,
    /// As `VerifyCa`, and the certificate must name the host.
    VerifyFull,
}

/// The connection parameters in a URL.
#[derive(Clone)]
pub struct Server {
    /// A name or an address.
    pub host: String,
    /// 5432 by default.
    pub port: u16,
    /// "postgres" by default.
    pub user: String,
    /// Empty if there is none.
    pub password: String,
    /// The database.
    pub database: String,
    /// From `sslmode`.
    pub tls: Tls,
    /// From `sslrootcert`. With none, the public authorities are trusted.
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

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Converts a failure of PostgreSQL. It is retryable if the server is down, busy or starting, or if
/// the transaction lost a conflict. The fact `sqlstate` has the server's code, if it gave one.
pub fn error(error: tokio_postgres::Error) -> Error {
    let Some(said) = error.as_db_error() else {
        let cause =
            std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
        return retry(format!(
            "PostgreSQL cannot be reached ({error}{cause}); check that it runs, and the URL"
        ));
    };
    refusal(said.code().code(), said.message(), said.detail(), said.hint())
}

/// Converts the fields of an ErrorResponse, as [`error`] does.
pub fn refusal(code: &str, message: &str, detail: Option<&str>, hint: Option<&str>) -> Error {
    let transient = ["08", "40", "53", "57", "58", "55P03", "55006", "25006"];
    let passes = transient.iter().any(|start| code.starts_with(start));
    let more: String = detail.into_iter().chain(hint).map(|text| format!(" ({text})")).collect();
    let reason = if passes { Reason::Unavailable } else { Reason::JobFailed };
    Error::new(reason, format!("PostgreSQL says: {message}{more}")).with("sqlstate", code)
}

/// Reads one value of a row.
pub fn get<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(error)
}

impl Server {
    /// Reads a `postgres://` URL.
    pub fn new(address: &Address) -> Result<Server> {
        let (host, database) = address.host_and_database("postgres://user@host:5432/name")?;
        let (mut tls, mut root) = (Tls::Prefer, None);
        for (name, value) in address.url().query_pairs() {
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
            port: address.url().port().unwrap_or(5432),
            user: address.user().unwrap_or("postgres".into()),
            password: address.password().unwrap_or_default().into(),
            database,
            tls: if root.is_some() && tls == Tls::Require { Tls::VerifyCa } else { tls },
            root,
        })
    }

    /// Connects with [`SETTINGS`], and with the server's statement and idle-transaction timeouts
    /// off.
    pub async fn connect(&self) -> Result<Connection> {
        let limits = [("statement_timeout", "0"), ("idle_in_transaction_session_timeout", "0")];
        let options =
            join(SETTINGS.iter().chain(&limits), " ", |(name, to)| format!("-c {name}={to}"));
        let mut config = Config::new();
        config
            .host(&self.host)
            .port(self.port)
            .user(&self.user)
            .password(&self.password)
            .dbname(&self.database)
            .application_name("sillage")
            .options(options)
            .connect_timeout(Duration::from_secs(10))
            .keepalives_idle(Duration::from_secs(15))
            .keepalives_interval(Duration::from_secs(5))
            .keepalives_retries(3);
        config.ssl_mode(match self.tls {
            Tls::Disable => SslMode::Disable,
            Tls::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        let tls = tokio_postgres_rustls::MakeRustlsConnect::new(self.tls_config()?);
        let silent = |_| retry("PostgreSQL does not answer; check that it runs, and the URL");
        let answer = tokio::time::timeout(Duration::from_secs(20), config.connect(tls)).await;
        let (client, connection) = answer.map_err(silent)?.map_err(error)?;
        Ok(Connection { client, task: tokio::spawn(connection).abort_handle() })
    }

    /// A TLS configuration that verifies as much of the server as `sslmode` asks for.
    pub fn tls_config(&self) -> Result<rustls::ClientConfig> {
        let unusable = |cause: &dyn std::fmt::Display| {
            fatal(format!("sslrootcert cannot be used ({cause}); give every node that PEM file"))
        };
        let mut roots = RootCertStore::empty();
        match &self.root {
            None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
            Some(path) => {
                let certificates = CertificateDer::pem_file_iter(path).map_err(|e| unusable(&e))?;
                roots.add_parsable_certificates(certificates.flatten());
            }
        }
        #[expect(deprecated, reason = "the other provider needs cmake to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let full = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let full = full.build().map_err(|e| unusable(&e))?;
        let builder = rustls::ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().map_err(|e| unusable(&e))?;
        let checks_authority = self.tls >= Tls::VerifyCa;
        let checks_name = self.tls == Tls::VerifyFull;
        let verifier = Arc::new(Verifier { full, checks_authority, checks_name });
        Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
    }
}

impl Connection {
    /// As [`RemoteTables::identity`](sillage_connector::RemoteTables::identity).
    pub async fn identity(&self) -> Result<String> {
        let sql = "SELECT 'postgres:' || system_identifier || ':' || current_database() FROM pg_control_system()";
        self.query_one(sql, &[]).await.and_then(|row| row.try_get(0)).map_err(error)
    }

    /// The ancestors and descendants of `tables`, by partitioning or inheritance, as
    /// "schema.table".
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
        let name = |row| Ok(TableName::new(get::<&str>(row, 0)?, get::<&str>(row, 1)?).to_string());
        let rows = self.query(sql, &[&schemas, &tables]).await.map_err(error)?;
        rows.iter().map(name).collect()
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
