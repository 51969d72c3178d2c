//! Why a node stops.

use std::{io, path::PathBuf};

/// Why a node could not start, or could not go on. Each message gives the next step.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Its settings cannot work.
    #[error("{0}")]
    Usage(String),
    /// Another process has its data folder.
    #[error("another sillage is running on {0}; stop it, or give this one another --data folder")]
    FolderInUse(PathBuf),
    /// It cannot listen.
    #[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
    Listen {
        /// The address.
        address: String,
        /// The flag that sets it.
        flag: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// Its storage failed.
    #[error(transparent)]
    Storage(#[from] sillage_storage::Error),
    /// The cluster would not have it.
    #[error("cannot join the cluster: {0}")]
    Join(String),
    /// It is a member no more.
    #[error(
        "this node was removed from its cluster; to join again, start it on an empty --data folder"
    )]
    Removed,
    /// It has a bug, or the system has run out of something.
    #[error("{0}; start the node again")]
    Internal(String),
}

impl Failure {
    pub(crate) fn internal(cause: impl ToString) -> Failure {
        Failure::Internal(cause.to_string())
    }
}
