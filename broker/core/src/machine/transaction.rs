//! A transaction on the leader, from its first request to its commit.

use sillage_log::Commit;
use sillage_proto::{Error, Reason};

use crate::{
    evaluate::Draft,
    state::{Login, Rights},
};

/// A transaction that has begun.
pub struct Transaction {
    pub database: String,
    pub login: Option<Login>,
    /// The commit that it will become, still without its time and its effects.
    pub commit: Commit,
    pub draft: Draft,
    /// Whether it is a stream past its first part.
    pub is_resumed: bool,
    /// For a stream, the hash of its user's rights after its last part. The stream conflicts if
    /// another commit changes those rights.
    pub rights_mark: Option<u64>,
}

impl Transaction {
    pub fn receipt_key(&self) -> Option<&[u8]> {
        self.commit.receipt.as_ref().map(|receipt| &receipt.key[..])
    }

    /// The rights of the transaction's user. A request that names no user is refused.
    pub fn rights(&self) -> Result<Rights, Error> {
        let message =
            "the request names no user, as from a node of an earlier release; upgrade every node";
        let login = self.login.ok_or_else(|| Error::new(Reason::Unauthenticated, message))?;
        self.draft.catalog.principals.rights(login)
    }
}
