//! The error of an API call: a stable reason, a message that gives the cause and the next step, and
//! named facts for programs. Over gRPC, the error is a status with a `google.rpc.ErrorInfo` detail.

use std::{collections::BTreeMap, fmt};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

pub use crate::v1::ErrorReason as Reason;
use crate::v1::Failure;

const DOMAIN: &str = "sillage";
const REASON_PREFIX: &str = "ERROR_REASON_";
/// The most of a message that is sent. A status travels in HTTP/2 headers, which stock clients cap
/// at 8 KiB, and holds the message twice, once percent-encoded.
const MESSAGE_BYTES: usize = 1000;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// The kind of failure.
    pub reason: Reason,
    /// The cause and the next step, for a person.
    pub message: String,
    /// The facts that `error.proto` lists for the reason.
    pub facts: BTreeMap<String, String>,
}

impl Error {
    /// An error with no facts.
    pub fn new(reason: Reason, message: impl Into<String>) -> Error {
        Error { reason, message: message.into(), facts: BTreeMap::new() }
    }

    /// A malformed request.
    pub fn invalid(message: impl Into<String>) -> Error {
        Error::new(Reason::InvalidRequest, message)
    }

    /// A request that exceeds `limit`, which becomes a fact of the error.
    pub fn limit(limit: impl fmt::Display, message: impl Into<String>) -> Error {
        Error::new(Reason::LimitExceeded, message).with("limit", limit)
    }

    /// No database has this name.
    pub fn unknown_database(name: &str) -> Error {
        let message =
            format!("there is no database {}; list the databases, or create it", excerpt(name));
        Error::new(Reason::UnknownDatabase, message)
    }

    /// No capture instance of `database` has this name.
    pub fn unknown_instance(name: &str, database: &str) -> Error {
        let message = format!(
            "database {} has no capture instance {}; list its instances, or enable capture for the \
             table (the default name is <schema>_<table>)",
            excerpt(database),
            excerpt(name)
        );
        let name = &name[..name.floor_char_boundary(4 * crate::limits::INSTANCE_NAME_CHARS)];
        Error::new(Reason::UnknownInstance, message).with("instance", name)
    }

    /// Adds a fact.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl fmt::Display) -> Error {
        self.facts.insert(name.to_owned(), value.to_string());
        self
    }

    /// The fact `name`, if the error has that fact and it parses as a `T`.
    pub fn fact<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.facts.get(name)?.parse().ok()
    }

    /// Whether the same call may succeed later, or on another node.
    pub fn is_retryable(&self) -> bool {
        self.code() == Code::Unavailable
    }

    /// The SQLSTATE code for SQL clients: the fact `sqlstate`, or else the reason's code.
    pub fn sqlstate(&self) -> &str {
        use Reason::*;
        self.facts.get("sqlstate").map_or(
            match self.reason {
                InvalidRequest | RangeReversed | LsnInFuture => "22023",
                InvalidValue => "22P02",
                LimitExceeded => "54000",
                UnknownDatabase => "3D000",
                UnknownSchema => "3F000",
                UnknownTable => "42P01",
                UnknownColumn => "42703",
                UnknownIndex | UnknownInstance | UnknownConsumer | UnknownMember
                | UnknownFilegroup | UnknownObject | UnknownJob => "42704",
                AlreadyExists => "42710",
                DuplicateKey => "23505",
                ConstraintViolated | CheckFailed => "23514",
                InUse => "2BP01",
                CaptureDisabled | CaptureStopped | NetUnsupported | PositionDiverged
                | ConsumerFenced | RequestTooOld | JobFailed | ConsumerPaused | GapNotAccepted => {
                    "55000"
                }
                LsnExpired | SnapshotExpired => "72000",
                Conflict | TransactionAborted => "40001",
                Locked => "55P03",
                Overloaded => "53000",
                // A write may yet take effect.
                Unavailable => "40003",
                DiskFull => "53100",
                InvalidSql => "42601",
                Unsupported => "0A000",
                Unauthenticated => "28P01",
                PermissionDenied => "42501",
                Canceled => "57014",
                Raised => "P0001",
                Internal | Unspecified => "XX000",
            },
            String::as_str,
        )
    }

    /// The gRPC code of the reason.
    pub fn code(&self) -> Code {
        use Reason::*;
        match self.reason {
            Unspecified => Code::Unknown,
            InvalidRequest | InvalidValue | LimitExceeded | RangeReversed | InvalidSql => {
                Code::InvalidArgument
            }
            UnknownDatabase | UnknownSchema | UnknownTable | UnknownColumn | UnknownIndex
            | UnknownInstance | UnknownConsumer | UnknownMember | UnknownFilegroup
            | UnknownObject | UnknownJob => Code::NotFound,
            AlreadyExists | DuplicateKey => Code::AlreadyExists,
            CheckFailed | InUse | CaptureDisabled | NetUnsupported | PositionDiverged
            | ConsumerFenced | SnapshotExpired | RequestTooOld | CaptureStopped
            | ConstraintViolated | Raised | JobFailed | ConsumerPaused | GapNotAccepted => {
                Code::FailedPrecondition
            }
            LsnInFuture | LsnExpired => Code::OutOfRange,
            TransactionAborted | Conflict => Code::Aborted,
            Unsupported => Code::Unimplemented,
            Unauthenticated => Code::Unauthenticated,
            PermissionDenied => Code::PermissionDenied,
            Canceled => Code::Cancelled,
            Locked | Overloaded | Unavailable => Code::Unavailable,
            DiskFull => Code::ResourceExhausted,
            Internal => Code::Internal,
        }
    }
}

impl From<Error> for Failure {
    fn from(Error { reason, message, facts }: Error) -> Failure {
        Failure { reason: reason.into(), message, facts }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Error {
        Error { reason: failure.reason(), message: failure.message, facts: failure.facts }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        let code = error.code();
        let reason = error.reason.as_str_name().trim_start_matches(REASON_PREFIX);
        let facts: std::collections::HashMap<_, _> = error.facts.into_iter().collect();
        let message = &error.message[..error.message.floor_char_boundary(MESSAGE_BYTES)];
        Status::with_error_details(
            code,
            message,
            ErrorDetails::with_error_info(reason, DOMAIN, facts),
        )
    }
}

impl From<Status> for Error {
    /// A status that Sillage did not write and that tells of a broken connection or a timeout
    /// becomes [`Reason::Unavailable`].
    fn from(status: Status) -> Error {
        if let Some(info) = status.get_details_error_info().filter(|info| info.domain == DOMAIN) {
            let reason = Reason::from_str_name(&format!("{REASON_PREFIX}{}", info.reason));
            let unknown = match status.code() {
                Code::Unavailable => Reason::Unavailable,
                _ => Reason::Unspecified,
            };
            return Error {
                reason: reason.unwrap_or(unknown),
                message: status.message().to_owned(),
                facts: info.metadata.into_iter().collect(),
            };
        }
        let cause =
            std::iter::successors(std::error::Error::source(&status), |e| e.source()).last();
        let reason = match status.code() {
            Code::Unavailable | Code::Cancelled | Code::DeadlineExceeded => Reason::Unavailable,
            _ if cause.is_some() => Reason::Unavailable,
            // tonic uses this code for a message over the size limit.
            Code::OutOfRange => Reason::LimitExceeded,
            _ => Reason::Unspecified,
        };
        Error::new(reason, cause.map_or_else(|| status.message().to_owned(), ToString::to_string))
    }
}

/// Quotes the start of a user's text for a message, with control characters escaped.
pub fn excerpt(text: &str) -> String {
    const CHARS: usize = 100;
    match text.char_indices().nth(CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// An error's message up to its first semicolon, for a caller that has a better next step to give.
pub fn cause_of(message: &str) -> &str {
    message.split_once("; ").map_or(message, |(cause, _)| cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_crosses_grpc_whole() {
        let error =
            Error::new(Reason::LsnExpired, "too old").with("min_lsn", crate::Lsn::new(7, 0));
        let status = Status::from(error.clone());
        assert_eq!(status.code(), Code::OutOfRange);
        assert_eq!(status.get_details_error_info().unwrap().reason, "LSN_EXPIRED");
        assert_eq!(Error::from(status), error);
    }

    #[test]
    fn only_a_broken_connection_is_retried() {
        let broken = Status::from_error(Box::new(std::io::Error::other("connection reset")));
        assert!(Error::from(broken).is_retryable());
        assert!(!Error::from(Status::unimplemented("no such call")).is_retryable());
    }
}
