//! The failures that stop a node, each with the message that its operator reads.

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
    /// It would be open to the network.
    #[error("{}", exposed(*lacks_tls, *lacks_secret))]
    Exposed {
        /// A port beyond loopback has no certificate.
        lacks_tls: bool,
        /// "admin" has no password or token.
        lacks_secret: bool,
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

fn exposed(lacks_tls: bool, lacks_secret: bool) -> String {
    let mut message = String::from("a node that listens beyond loopback needs TLS and a password.");
    if lacks_tls {
        message += "\n  For TLS, run `sillage certs tls --host HOST,...`, and add\n    \
                    --tls-cert tls/tls.crt --tls-key tls/tls.key --tls-ca tls/ca.crt";
    }
    if lacks_secret {
        message +=
            "\n  For the password of admin, set SILLAGE_ADMIN_PASSWORD or --admin-password-file";
    }
    message + "\n  On a network that you trust, --insecure does without both"
}

impl Failure {
    pub(crate) fn internal(cause: impl ToString) -> Failure {
        Failure::Internal(cause.to_string())
    }
}
