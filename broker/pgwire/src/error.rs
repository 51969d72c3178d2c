//! Constructors for the errors that the protocol layer raises itself.

use sillage_proto::{Error, Reason};

/// An error with an explicit SQLSTATE, for when no [`Reason`] maps to the code that drivers expect.
pub fn coded(sqlstate: &str, message: impl Into<String>) -> Error {
    Error::invalid(message).with("sqlstate", sqlstate)
}

/// The client has broken the protocol.
pub fn violation(message: impl Into<String>) -> Error {
    coded("08P01", message)
}

pub fn unsupported(message: impl Into<String>) -> Error {
    Error::new(Reason::Unsupported, message)
}

/// Prefixes an error's message with where it happened.
pub fn at(place: &str, mut error: Error) -> Error {
    error.message = format!("{place}: {}", error.message);
    error
}
