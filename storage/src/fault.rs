//! The two ways in which work fails.

use sillage_proto::{Error, Reason};

/// The result of work that reads or writes storage on a caller's behalf.
pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// Sorted by what happens next.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The caller gets this answer, and the node goes on.
    #[error(transparent)]
    Refused(#[from] Error),
    /// The node's storage failed.
    #[error(transparent)]
    Storage(#[from] crate::Error),
}

impl From<Fault> for Error {
    /// After a storage fault another node may still serve the call.
    fn from(fault: Fault) -> Error {
        match fault {
            Fault::Refused(error) => error,
            Fault::Storage(error) => Error::new(Reason::Unavailable, error.to_string()),
        }
    }
}
