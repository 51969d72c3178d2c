//! `sillage.v1.Change` with its row images left encoded. Both types have the same wire format.

use bytes::Bytes;
use prost::{DecodeError, Message, encoding};
use sillage_proto::{
    Timestamp,
    v1::{ChangeKind, Gap, Origin},
};

/// The tag of `Page.changes`.
const CHANGES: u32 = 1;

/// A change. Each field means what it does in `sillage.v1.Change`.
#[derive(Clone, PartialEq, Message)]
#[allow(missing_docs)]
pub struct RawChange {
    #[prost(bytes = "bytes", tag = "1")]
    pub lsn: Bytes,
    #[prost(uint64, tag = "2")]
    pub seqval: u64,
    #[prost(message, required, tag = "3")]
    pub time: Timestamp,
    #[prost(uint32, tag = "4")]
    pub schema_id: u32,
    #[prost(enumeration = "ChangeKind", tag = "5")]
    pub kind: i32,
    #[prost(bytes = "bytes", optional, tag = "6")]
    pub before: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub after: Option<Bytes>,
    #[prost(bytes = "vec", tag = "8")]
    pub update_mask: Vec<u8>,
    #[prost(bytes = "bytes", tag = "9")]
    pub user: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    pub context: Bytes,
    #[prost(string, tag = "11")]
    pub statement: String,
    #[prost(bytes = "bytes", optional, tag = "12")]
    pub origin: Option<Bytes>,
    #[prost(message, optional, boxed, tag = "13")]
    pub gap: Option<Box<Gap>>,
    #[prost(bytes = "bytes", optional, tag = "14")]
    pub other_key: Option<Bytes>,
}

/// Whether changes of this kind are about a whole table, and not about a row.
pub fn is_event(kind: ChangeKind) -> bool {
    matches!(kind, ChangeKind::Schema | ChangeKind::Gap)
}

impl RawChange {
    /// Where its commit came from, if a source made that.
    pub fn decoded_origin(&self) -> Result<Option<Origin>, DecodeError> {
        self.origin.clone().map(Origin::decode).transpose()
    }

    /// Replaces `payload` with this change, encoded as an element of `Page.changes`.
    pub fn write_payload(&self, payload: &mut Vec<u8>) {
        payload.clear();
        encoding::message::encode(CHANGES, self, payload);
    }

    pub(crate) fn from_payload(mut payload: Bytes) -> Result<RawChange, DecodeError> {
        encoding::decode_key(&mut payload)?;
        RawChange::decode_length_delimited(payload)
    }
}
