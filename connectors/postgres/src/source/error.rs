//! Sorts a source's failures by what comes next: a retry, a recopy, or another step by a person.

use std::fmt::Display;

use sillage_connector::{fatal, retry};
use sillage_proto::{Error, Reason, cause_of};

/// The fact that marks an error as needing a recopy.
const RECOPY: &str = "recopy";

/// The source cannot go on from its position without a gap or a guess.
pub fn needs_recopy(cause: impl Into<String>) -> Error {
    fatal(cause).with(RECOPY, true)
}

/// A lost connection, which is retried.
pub fn broken(cause: impl Display) -> Error {
    retry(format!("the connection to PostgreSQL broke ({cause}); check that it runs"))
}

/// The server has broken the protocol.
pub fn malformed(what: impl Display) -> Error {
    fatal(format!(
        "PostgreSQL sent {what}; check that the URL names the server itself, and not a pooler"
    ))
}

/// Reinterprets an error from following the stream: if a mirror refuses a change, it has diverged
/// from its table.
pub fn refused(error: Error) -> Error {
    use Reason::*;
    let cause = cause_of(&error.message);
    match error.reason {
        CheckFailed | DuplicateKey | ConstraintViolated | InvalidValue | LimitExceeded => {
            needs_recopy(format!("a change does not fit its mirror: {cause}"))
        }
        _ => error,
    }
}

/// Finishes the error that ends a run: names the recopy command if one is needed, and makes passing
/// failures of this cluster retryable.
pub fn explain(mut error: Error, source: &str) -> Error {
    use Reason::*;
    if error.facts.contains_key(RECOPY) {
        error.message += &format!("; run `sillage source recopy {source}`");
    } else if matches!(error.reason, TransactionAborted | Conflict | SnapshotExpired | DiskFull) {
        error.reason = Unavailable;
    }
    error
}
