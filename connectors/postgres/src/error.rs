//! Sorts failures by what happens next: a retry, a recopy, or another step of a person's.

use std::fmt::Display;

use sillage_proto::{Error, Reason, cause_of};

/// The fact that marks an error as one that a recopy mends.
const RECOPY: &str = "recopy";

/// The source cannot go on from its position without a gap or a guess.
pub fn needs_recopy(cause: impl Into<String>) -> Error {
    Error::new(Reason::JobFailed, cause).with(RECOPY, true)
}

/// A person has to take the step that the message names.
pub fn stopped(message: impl Into<String>) -> Error {
    Error::new(Reason::JobFailed, message)
}

/// Another try may work.
pub fn passing(message: impl Into<String>) -> Error {
    Error::new(Reason::Unavailable, message)
}

pub fn broken(cause: impl Display) -> Error {
    passing(format!("the connection to PostgreSQL broke ({cause}); check that it runs"))
}

pub fn malformed(what: impl Display) -> Error {
    stopped(format!(
        "PostgreSQL sent {what}; check that the URL names the server itself, and not a pooler"
    ))
}

/// What a refusal of the mirrors means while the stream is followed.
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

/// Gives the error that ends a run its next step.
pub fn explain(mut error: Error, source: &str) -> Error {
    use Reason::*;
    if error.facts.contains_key(RECOPY) {
        error.message += &format!("; run `sillage source recopy {source}`");
    } else if matches!(error.reason, TransactionAborted | Conflict | SnapshotExpired | DiskFull) {
        error.reason = Unavailable;
    }
    error
}
