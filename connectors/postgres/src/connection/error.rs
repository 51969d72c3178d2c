//! Turns the failures of PostgreSQL, and of the way to it, into errors that say whether to retry.

use std::{fmt::Display, io};

use rustls::AlertDescription;
use sillage_connector::{fatal, retry};
use sillage_proto::{Error, Reason, Result};
use tokio_postgres::{Row, types::FromSql};

/// Converts a failure of PostgreSQL. It is retryable if the server is down, busy or starting, if it
/// refused the login, or if the transaction lost a conflict. The fact `sqlstate` has the server's
/// code, if it gave one.
pub fn error(error: tokio_postgres::Error) -> Error {
    let Some(said) = error.as_db_error() else {
        let cause =
            std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
        return unreachable(format!("{error}{cause}"));
    };
    refusal(said.code().code(), said.message(), said.detail(), said.hint())
}

/// Converts the fields of an ErrorResponse, as [`error`] does.
pub fn refusal(code: &str, message: &str, detail: Option<&str>, hint: Option<&str>) -> Error {
    let transient = ["08", "28", "40", "53", "57", "58", "55P03", "55006", "25006"];
    let passes = transient.iter().any(|start| code.starts_with(start));
    let more: String = detail.into_iter().chain(hint).map(|text| format!(" ({text})")).collect();
    let reason = if passes { Reason::Unavailable } else { Reason::JobFailed };
    Error::new(reason, format!("PostgreSQL says: {message}{more}")).with("sqlstate", code)
}

/// Reads one value of a row.
pub fn get<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(error)
}

pub fn unreachable(cause: impl Display) -> Error {
    retry(format!("PostgreSQL cannot be reached ({cause}); check that it runs, and the URL"))
}

/// The server has broken the protocol.
pub fn malformed(what: impl Display) -> Error {
    fatal(format!(
        "PostgreSQL sent {what}; check that the URL names the server itself, and not a pooler"
    ))
}

/// Converts a failure of a socket, or of TLS on it.
pub fn broken(error: io::Error) -> Error {
    use AlertDescription::*;
    if let Some(error) = sillage_tls::distrusted("PostgreSQL", &error) {
        return error;
    }
    retry(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        None => format!("the connection to PostgreSQL broke ({error}); check that it runs"),
        Some(rustls::Error::AlertReceived(
            alert @ (BadCertificate
            | UnsupportedCertificate
            | CertificateRevoked
            | CertificateExpired
            | CertificateUnknown
            | CertificateRequired
            | UnknownCA),
        )) => format!(
            "PostgreSQL refuses the client certificate ({alert:?}); give in sslcert a valid one \
             that the server's ssl_ca_file trusts"
        ),
        Some(cause) => format!(
            "TLS with PostgreSQL failed ({cause}); see the server's log, and check its TLS versions, \
             ciphers and key"
        ),
    })
}

/// A failed attempt to connect.
pub struct Failure {
    pub error: Error,
    pub next: Next,
}

/// What to try after a [`Failure`].
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    /// The same host with TLS or without, if `sslmode` leaves that. Otherwise nothing.
    Transport,
    Host,
    Nothing,
}

impl Next {
    pub fn after(self, error: Error) -> Failure {
        Failure { error, next: self }
    }
}

impl From<Error> for Failure {
    /// A server that says no has the last word, unless it is only starting or stopping.
    fn from(error: Error) -> Failure {
        let has_refused = error.facts.contains_key("sqlstate") && error.sqlstate() != "57P03";
        Failure { error, next: if has_refused { Next::Transport } else { Next::Host } }
    }
}
