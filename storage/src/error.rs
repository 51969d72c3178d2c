//! Storage errors. Each message names the file and the remedy.

use std::{
    io,
    path::{Path, PathBuf},
};

/// The result of a storage call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A storage error. After a failed write a node stops, as it cannot know what reached the disk.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused.
    #[error(
        "cannot use {path}: {cause}; mend the disk or its permissions, then start the node again"
    )]
    /// The operating system returned an error.
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A sync failed. The system may since have dropped the written data, so a sync is never
    /// retried.
    #[error("cannot make {path} durable: {cause}; mend the disk, then start the node again")]
    Sync {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The bytes are not those that were written.
    #[error(
        "{path} is damaged: {what}; move this node's data folder aside and start the node again \
         to copy the data from its peers, or restore a backup"
    )]
    /// A file does not hold the bytes that were written.
    Damaged {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with the file.
        what: String,
    },
    /// The code failed, though its files are sound.
    #[error(
        "the store in {path} has met a bug, and its files are sound: {what}; start the node again, \
         and report this"
    )]
    /// A background thread of a store panicked, though the store's files pass their checksums.
    Bug {
        /// The store's folder.
        path: PathBuf,
        /// The panic's message.
        what: String,
    },
    /// The node's configuration lacks a folder that its data needs.
    #[error("{0}")]
    Setup(String),
    /// A later release wrote the file.
    #[error(
        "{path} has format version {found}, and this release reads up to {known}; run a newer sillage"
    )]
    Newer {
        /// The file.
        path: PathBuf,
        /// The file's version.
        found: u32,
        /// The newest version that this release reads.
        known: u32,
    },
}

impl Error {
    /// A damaged file.
    pub fn damaged(path: &Path, what: impl ToString) -> Error {
        Error::Damaged { path: path.to_owned(), what: what.to_string() }
    }

    /// For `map_err`: adds the path to an I/O error. An unexpected end of file counts as damage.
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => Error::damaged(path, "it ends too soon"),
            _ => Error::Io { path: path.to_owned(), cause },
        }
    }

    /// Reclassifies an I/O error as a failed sync.
    #[must_use]
    pub fn in_sync(self) -> Error {
        match self {
            Error::Io { path, cause } => Error::Sync { path, cause },
            other => other,
        }
    }

    /// Whether the disk had no room.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Error::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether the file does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Error::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}
