//! [`Fault`], the error of work that can either refuse a request or hit a storage error.

use sillage_proto::{Error, Reason};

/// The result of work that reads or writes storage on a caller's behalf.
pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// A failure, classified by what must happen next.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The request is refused. The caller gets this error, and the node carries on.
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
